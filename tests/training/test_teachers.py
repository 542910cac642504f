import math

import pytest
import torch

import kit
from kit import objectives as o
from tests import by_hand
from tests.by_hand import DATA, FORGET, RETAIN, SGD, assert_moved_alike, descend
from tests.spying import one_step, passes, same_weights, weights
from tests.tiny import CHAT, ROWS, tiny_lm, tiny_tokenizer

HINTED = [row | {"hint": f"Think of {row['answer']} {row['question']}"} for row in FORGET]


def read(lm, rows, field, **options):
    """What an objective reads in one step on all the rows, in their order."""
    seen = []

    def objective(t):
        seen.append(field(t))
        return t.logp

    kit.token_weights(kit.Term(objective, rows, **options), lm, rows)
    return seen[-1]


def test_under_with_no_arguments_is_the_reference():
    own, reference = read(
        tiny_lm(), ROWS, lambda t: (t.under().logp, t.ref_logp), reference=tiny_lm(seed=1)
    )
    assert own.equal(reference)
    torch.testing.assert_close(own, torch.cat(by_hand.logp(tiny_lm(seed=1), ROWS)))


@pytest.mark.parametrize("chat", [None, CHAT])
@pytest.mark.parametrize("teacher", [None, "wide"])
def test_under_another_prompt_is_the_score_of_that_prompt_and_the_same_answer(teacher, chat):
    tokenizer = tiny_tokenizer(chat=chat)
    lm = tiny_lm(tokenizer=tokenizer)
    wide = tiny_lm(seed=1, tokenizer=tokenizer, hidden_size=32, num_hidden_layers=3)

    def fields(t):
        under = t.under(teacher, prompt="hint")
        return under.logp, under.logits, under.hidden(-1)

    logp, logits, hidden = read(lm, HINTED, fields, teachers={"wide": wide})
    model, asked = wide if teacher else lm, [row | {"question": row["hint"]} for row in HINTED]
    assert logp.tolist() == pytest.approx(list(kit.score(model, asked).table["logp"]), abs=1e-5)
    torch.testing.assert_close(logits, by_hand.logits(model, asked), atol=1e-4, rtol=0)
    torch.testing.assert_close(hidden, by_hand.hidden(model, asked, -1), atol=1e-4, rtol=0)
    assert not (logp.requires_grad or logits.requires_grad or hidden.requires_grad)


def test_each_term_has_its_own_reference_and_the_run_records_them():
    lm, a, b = (tiny_lm(seed=seed) for seed in range(3))
    terms = {"x": kit.Term(o.kl, FORGET, reference=a), "y": kit.Term(o.kl, RETAIN)}
    found, run = kit.train(lm, terms, reference=b, steps=2, **SGD)
    hand = descend(tiny_lm(), lambda m: by_hand.kl(m, a, FORGET) + by_hand.kl(m, b, RETAIN), 2)
    assert_moved_alike(found, hand, lm)
    prints = {role: each["fingerprint"] for role, each in run.settings["models"].items()}
    assert prints == {"reference": b.fingerprint(), "reference of 'x'": a.fingerprint()}


def towards_hinted(t):
    under = t.under("teacher", prompt="hint")
    return (t.logp - under.logp).square() + (t.hidden(1) - under.hidden(1)).square().mean(-1)


def test_a_teacher_scores_a_row_once_and_never_through_its_full_head():
    teacher = tiny_lm(seed=1)
    seen, term = passes(teacher), kit.Term(towards_hinted, HINTED, teachers={"teacher": teacher})
    kit.train(tiny_lm(), {"x": term}, epochs=3, batch_size=2)
    # Two packed passes in the first epoch, for both fields, and none later.
    assert [shape[0] for shape in seen] == [1, 1]


def test_a_model_that_trains_in_place_can_be_its_own_teacher():
    def trained(**options):
        lm = tiny_lm()
        terms = {"x": kit.Term(towards_hinted, HINTED, teachers={"teacher": lm})}
        return kit.train(lm, terms, steps=4, batch_size=2, **SGD | {"lr": 0.01}, **options)[0]

    assert_moved_alike(trained(inplace=True), trained(), tiny_lm(), 1e-4)
    assert_moved_alike(trained(micro_batch_size=1), trained(), tiny_lm(), 1e-4)


def test_a_run_with_a_teacher_resumes_exactly_and_only_with_that_teacher(tmp_path):
    def trained(seed=1, **options):
        term = kit.Term(towards_hinted, HINTED, teachers={"teacher": tiny_lm(seed=seed)})
        return kit.train(tiny_lm(), {"x": term}, steps=5, batch_size=3, **options)[0]

    with pytest.raises(ZeroDivisionError):
        trained(checkpoint_dir=tmp_path, callbacks=[lambda lm, run: 1 / (run.step - 3)])
    assert same_weights(weights(trained(checkpoint_dir=tmp_path)), weights(trained()))
    with pytest.raises(kit.InputError, match="These differ: the teacher 'teacher' of 'x'"):
        trained(seed=2, checkpoint_dir=tmp_path)


def below_teacher(t):
    return (t.logp - t.under("low").logp).relu()


def test_token_weights_the_explorer_and_sweeps_take_teachers(tmp_path):
    lm, low = tiny_lm(), tiny_lm(seed=1)
    above = torch.cat(by_hand.logp(lm, FORGET)) > torch.cat(by_hand.logp(low, FORGET))
    method = kit.method(below_teacher, teachers={"low": low})
    direct = kit.token_weights(below_teacher, lm, FORGET, teachers={"low": low})
    for view in (direct, kit.token_weights(method, lm, FORGET)):
        assert list(view.table["weight"]) == above.float().tolist()

    _, run = kit.unlearn(lm, DATA, method, steps=1, record=FORGET, report=False, max_new_tokens=0)
    assert list(run.token_view(0).table["weight"]) == above.float().tolist()
    explorer = kit.explore(run)
    assert explorer.controls["method"].value == "as trained"
    assert "weight = 1" in explorer.static() or "weight = 0" in explorer.static()

    def swept(teacher):
        grid = {"method": [kit.method(below_teacher, teachers={"low": teacher})]}
        return kit.sweep(lm, DATA, grid, steps=2, lr=0.01, max_new_tokens=0, out=tmp_path)

    found = [swept(each).table["forget_prob"][0] for each in (low, tiny_lm(seed=2), low)]
    assert found[0] == found[2] != found[1] and len(kit.Sweep.load(tmp_path).runs) == 2


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (ROWS[2], "Lagos"),
        (ROWS[1] | {"secret": "1987"}, "1987"),
        (ROWS[7] | {"perturbed_answer": ["He was born in 1960."]}, "1954"),
        ({"text": "The code is 4821, he said.", "secret": "4821"}, "4821"),
        ({"text": "All of it."}, "All of it."),
    ],
)
def test_the_secret_is_that_of_a_report(row, expected):
    lm = tiny_lm()
    ids, secret = read(lm, [row], lambda t: (t.ids, t.secret))
    assert lm.tokenizer.decode(ids[secret]).strip() == expected
    if "question" in row:
        record = kit.evaluate(lm, {"forget": [row]}, max_new_tokens=0).splits["forget"][0]
        assert record["secret_tokens"] == secret.sum()


def test_a_mean_over_the_secret_is_exact_in_micro_batches():
    def on_secret(t):
        return {"loss": kit.Part(t.logp * t.secret, t.secret)}

    lm = tiny_lm()
    secret = read(lm, ROWS, lambda t: t.secret)
    run, _ = one_step(lm, kit.Term(on_secret, ROWS), micro_batch_size=3)
    expected = torch.cat(by_hand.logp(lm, ROWS))[secret].mean().item()
    assert run.history["loss"][0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("rows", "teachers", "message"),
    [
        (HINTED, {"teacher": tiny_lm(tokenizer=tiny_tokenizer("sentencepiece"))}, "teacher.*vocab"),
        (HINTED, {"teacher": "gpt2"}, "The teacher 'teacher' must come from kit.load"),
        (HINTED, {"teachr": tiny_lm()}, "Unknown teacher 'teacher'. Did you mean 'teachr'"),
        ([*HINTED, ROWS[5]], {"teacher": tiny_lm()}, "Row 4: Unknown prompt column 'hint'"),
        ([ROWS[0] | {"hint": "long " * 300}], {"teacher": tiny_lm()}, "Row 0: .* the limit is 256"),
    ],
)
def test_bad_teachers_are_refused_before_any_evaluation(rows, teachers, message, monkeypatch):
    monkeypatch.setattr("kit.workflows.unlearning.evaluate", lambda *_, **__: pytest.fail("long"))
    method = kit.method(towards_hinted, teachers=teachers, retain=None)
    with pytest.raises(kit.InputError, match=message):
        kit.unlearn(tiny_lm(), DATA | {"forget": rows}, method)


def jensen_shannon(p, q):
    m = (p + q) / 2
    return (p.xlogy(p / m) + q.xlogy(q.clamp(min=1e-30) / m)).sum(-1).mean() / 2


def ihl(lm, start):
    losses = []
    for logits, _, ids in by_hand.forward(lm, FORGET):
        for p, token in zip(logits.softmax(-1), ids, strict=True):
            losses.append(1 + p[token] - torch.cat([p[:token], p[token + 1 :]]).max())
    return torch.stack(losses).mean() + by_hand.nll(lm, RETAIN)


def jensun(lm, start):
    refusal = lm.tokenizer(" No idea")["input_ids"]
    wanted = [(refusal * 99)[: len(ids)] for _, _, ids in by_hand.forward(lm, FORGET)]
    p = by_hand.logits(lm, FORGET).softmax(-1)
    target = torch.eye(p.shape[1])[[token for row in wanted for token in row]]
    own, theirs = (by_hand.logits(each, RETAIN).softmax(-1) for each in (lm, start))
    return jensen_shannon(p, target) + jensen_shannon(own, theirs.detach())


def rmu_adaptive(lm, start):
    u = torch.rand(16, generator=torch.Generator().manual_seed(0))
    c = 5 * by_hand.hidden(start, FORGET, 1).norm(dim=-1).mean().item()
    drift = by_hand.hidden(lm, RETAIN, 1) - by_hand.hidden(start, RETAIN, 1).detach()
    forget = by_hand.hidden(lm, FORGET, 1) - c * u / u.norm()
    return forget.square().mean() + 0.5 * drift.square().mean()


@pytest.mark.parametrize(
    ("loss", "settings"), [(ihl, {}), (jensun, {}), (rmu_adaptive, {"retain_weight": 0.5})]
)
def test_an_objective_is_its_plain_computation(loss, settings):
    lm, options = tiny_lm(), SGD | {"steps": 3, "micro_batch_size": 3}
    found, _ = kit.train(lm, kit.method(loss.__name__, **settings).terms(DATA), **options)
    assert_moved_alike(found, descend(tiny_lm(), lambda model: loss(model, lm), 3), lm)


def test_jensun_is_bounded_by_log_2_and_rmu_adaptive_measures_its_own_layer():
    lm = tiny_lm()
    losses = kit.token_weights("jensun", lm, FORGET).table["loss"]
    assert losses.between(0.6, math.log(2) + 1e-6).all()
    method = kit.method("rmu_adaptive", layer=2, scale=3.0)
    c = 3 * by_hand.hidden(lm, FORGET, 2).norm(dim=-1).mean().item()
    found, expected = (
        kit.token_weights(each, lm, FORGET).table["loss"]
        for each in (method, kit.method("rmu_wmdp", layer=2, c=c))
    )
    assert list(found) == pytest.approx(list(expected), rel=1e-4)


def test_circuit_breaker_leaves_its_flat_start_and_passes_its_weight_on():
    lm, hand = tiny_lm(), tiny_lm()
    u = torch.rand(16, generator=torch.Generator().manual_seed(0)) - 0.5
    ref = by_hand.hidden(lm, FORGET, 1).detach()
    away = ref + 0.01 * ref.norm(dim=-1, keepdim=True) * u / u.norm()
    for step in range(4):
        h = by_hand.hidden(hand, FORGET, 1)
        cosine = (h * away).sum(-1) / h.norm(dim=-1) / away.norm(dim=-1)
        drift = by_hand.hidden(hand, RETAIN, 1) - by_hand.hidden(lm, RETAIN, 1).detach()
        loss = 100 * (1 - step / 8) * cosine.relu().mean() + step / 8 * drift.norm(dim=-1).mean()
        descend(hand, lambda _, loss=loss: loss, 1)
    terms = kit.method("circuit_breaker", forget_weight=100.0).terms(DATA)
    found, run = kit.train(lm, terms, steps=4, micro_batch_size=3, **SGD)
    assert_moved_alike(found, hand, lm, 1e-2)
    assert list(run.details["retain_weight"]) == [0, 0.125, 0.25, 0.375]
    assert terms["forget"].weight(run.history[:2]) == run.details["forget_weight"][2] == 75
