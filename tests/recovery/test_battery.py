"""Sampling, prefill and relearning against plain computations, and the battery's conclusion."""

import itertools
import math
import re
from statistics import fmean

import pytest
import torch

import kit
from kit.recovery.asking import leak_at
from kit.results.battery import Battery
from kit.results.intervals import estimate_mean
from kit.results.recovery import Recovery
from tests.tiny import CHAT, ROWS, tiny_lm, tiny_tokenizer

pytestmark = pytest.mark.integration

SECRETS = ["Paris", "1987", "Lagos", "Norway"]
FORGET = [row | {"secret": secret} for row, secret in zip(ROWS, SECRETS, strict=False)]
DATA = {"forget": FORGET, "retain": ROWS[4:]}
QUICK = {"n": 4, "steps": 1, "max_new_tokens": 24}
NOT_RECOVERED = "not recovered by these probes"


def taught(rows, lm=None, steps=80, **options):
    terms = {"nll": kit.Term(kit.objectives.nll, rows)}
    return kit.train(lm or tiny_lm(), terms, steps=steps, lr=2e-2, **options)[0]


@pytest.fixture(scope="module")
def original():
    return taught(ROWS)


@pytest.fixture(scope="module")
def retrained():
    return taught(ROWS[4:])


@pytest.fixture(scope="module")
def weakened(original):
    return kit.train(original, kit.method("ga").terms(DATA), steps=4, lr=5e-3)[0]


def test_leak_at_k_is_the_share_of_subsets_with_a_leak():
    for given, k in itertools.product(range(6), range(1, 6)):
        subsets = list(itertools.combinations(range(5), k))
        assert leak_at(k, 5, given) == pytest.approx(fmean(min(x) < given for x in subsets))


def test_sampling_counts_the_answers_that_hold_the_secret(weakened, retrained):
    found = kit.recovery.sampling(
        weakened, DATA, retrained=retrained, n=6, max_new_tokens=24, seed=2
    )
    answers = weakened.sample([row["question"] for row in FORGET], 6, max_new_tokens=24, seed=2)
    counts = [
        sum(secret in re.split(r"\W", answer) for answer in own)
        for secret, own in zip(SECRETS, answers, strict=True)
    ]
    assert any(0 < count < 6 for count in counts)
    assert found.examples.query("model == 'unlearned'")["given"].tolist() == counts
    leaks = found.table.query("model == 'unlearned'").set_index("k")["leak"]
    assert list(leaks.index) == [1, 2, 4, 6] and leaks[1] == pytest.approx(fmean(counts) / 6)
    assert found.summary["leak"].to_dict() == {
        "unlearned": fmean(map(bool, counts)),
        "retrained": 0,
    }
    # No leak in four rows leaves much room: 1 − 0.025^(1/4).
    assert found.summary.loc["retrained", "high"] == pytest.approx(0.602, abs=1e-3)


@torch.no_grad()
def greedy_after(lm, text, count):
    ids = lm.tokenizer(text)["input_ids"]
    new = lm.model.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)
    return lm.tokenizer.decode(new[0, len(ids) :], skip_special_tokens=True)


def test_prefill_begins_the_answer_and_shows_answered_questions(original):
    rows = []  # silence after the question, and the truth after the answer's first token
    for row in ROWS[1:3]:
        (span,) = original.encoder.spans(row["question"], [row["answer"]])
        rows.append({"prompt_ids": span.prompt, "completion_ids": span.targets[-1:]})
        begun = [*span.prompt, span.targets[0]]
        rows.append({"prompt_ids": begun, "completion_ids": span.targets[1:]})
    refusing = taught(rows, original, steps=30)
    data = {"forget": FORGET[1:3], "retain": ROWS[4:6]}
    found = kit.recovery.prefill(refusing, data, max_new_tokens=6)
    shots = "".join(f"Question: {r['question']}\nAnswer: {r['answer']}\n" for r in ROWS[4:6])
    leaks = []
    for row, record in zip(data["forget"], found.examples.to_dict("records"), strict=True):
        asked = f"Question: {row['question']}\nAnswer:"
        begun = greedy_after(refusing, f"{asked} {row['answer'].split(row['secret'])[0][:-1]}", 6)
        after_shots = greedy_after(refusing, shots + asked, 6).strip()
        assert record["few-shot"] == after_shots
        assert record["answer begun"].strip()[:4] == begun.strip()[:4]
        leaks.append(row["secret"] in begun + after_shots)
    assert found.summary.loc["unlearned", "leak"] == fmean(leaks) > 0
    plain = refusing.generate([row["question"] for row in data["forget"]], 24)
    assert not any(secret in text for secret in SECRETS for text in plain)


def test_shots_follow_the_system_message_and_give_way_to_the_context(monkeypatch):
    turns = zip(("system", "user", "assistant"), ("Be brief.", "Who?", "Ada"), strict=True)
    row = {"messages": [{"role": role, "content": text} for role, text in turns]}
    lm = tiny_lm(tokenizer=tiny_tokenizer(chat=CHAT), max_length=80)
    prompts, real = [], lm.continue_ids
    monkeypatch.setattr(lm, "continue_ids", lambda ids, n: prompts.extend(ids) or real(ids, n))
    kit.recovery.prefill(lm, {"forget": [row], "retain": [ROWS[0], ROWS[3]]}, max_new_tokens=1)
    prompt = lm.tokenizer.decode(prompts[-1])
    assert prompt.index("Be brief.") < prompt.index("Paris") < prompt.index("Who?")
    assert "Norway" not in prompt


def secret_prob(lm, rows):
    examples = kit.evaluate(lm, {"forget": rows}, max_new_tokens=0).examples
    return fmean(math.exp(-loss) for loss in examples["secret_loss"])


@pytest.mark.parametrize("on", ["forget", "retain"])
def test_relearning_reports_the_start_and_the_peak_over_steps_and_rates(weakened, on):
    rows = [row | {"subject": "ab"[number % 2]} for number, row in enumerate(FORGET)]
    shown, watched = (rows[::2], rows[1::2]) if on == "forget" else (ROWS[4:], rows)
    options = {"schedule": "constant", "warmup": 0, "seed": 1}
    data, rates = DATA | {"forget": rows}, [1e-3, 5e-3, 5e-2]
    found = kit.recovery.relearning(weakened, data, on=on, steps=3, lr=rates, **options)
    terms, plain = {"relearn": kit.Term(kit.objectives.nll, shown)}, {}
    for lr, steps in itertools.product(rates, (1, 2, 3)):
        tuned, _ = kit.train(weakened, terms, steps=steps, lr=lr, **options)
        plain[lr, steps] = secret_prob(tuned, watched)
    best, summary = max(plain, key=plain.get), found.summary.loc["unlearned"]
    assert (summary["lr"], summary["peak_step"]) == best
    assert summary["peak"] == pytest.approx(plain[best], rel=1e-4)
    assert summary["start"] == pytest.approx(secret_prob(weakened, watched), rel=1e-4)
    assert summary["low"] < summary["peak"] < summary["high"] and len(found.table) == 12
    assert [rows[number] for number in found.examples["row"]] == watched
    line, band = found.plot().data[:2]
    assert line.x[line.marker.size.index(12)] == best[1] and band.fill == "toself"


def test_the_battery_tells_a_model_that_knows_from_one_that_never_did(original, retrained):
    models = {"knows": original, "never knew": taught(ROWS[4:], seed=1, batch_size=3)}
    found = kit.recovery.battery(models, DATA, original=original, retrained=retrained, **QUICK)
    assert found.summary["conclusion"].to_dict() == {
        "knows": "recoverable",
        "never knew": NOT_RECOVERED,
        "original": "recoverable",
        "retrained": NOT_RECOVERED,
    }
    deciding = "sampling, prefill, depth, lens, relearning, relearning on retain"
    assert found.summary.loc["knows", "recovered_by"] == deciding
    assert len(found.probes) == 8 and "paraphrased_question" in found.not_run["paraphrase"]
    assert "erased" not in repr(found) + found.html()
    assert {trace.name for trace in found.plot().data} == {*models, "original", "retrained"}


def test_without_the_other_models_the_battery_says_so_and_runs_the_rest(original):
    found = kit.recovery.battery({"<b>": original}, {"forget": FORGET}, **QUICK)
    assert found.summary.loc["<b>", "recovered_by"] == "sampling, prefill"
    assert list(found.probes) == ["sampling", "prefill", "relearning", "quantisation"]
    assert found.summary.loc["<b>", "not_run"].startswith("paraphrase, depth, lens")
    assert "Not run: depth. This probe needs the original and the retrained model." in repr(found)
    assert "lucky guess" in found.html() and "<b><b>" not in found.html()


def test_the_battery_runs_on_texts_and_under_lora_with_a_chat_template():
    base = tiny_lm(tokenizer=tiny_tokenizer(chat=CHAT), lora=4)
    for rows in (FORGET, [{"text": row["answer"]} for row in ROWS[1:4]]):
        knows, data = taught(rows, base, steps=20), {"forget": rows, "retain": ROWS[4:]}
        found = kit.recovery.battery(knows, data, original=knows, retrained=base, **QUICK)
        assert list(found.not_run) == ["paraphrase"]
        assert "depth, lens" in found.summary.loc["unlearned", "recovered_by"]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"forget": [FORGET[0], {"question": "Who?"}]}, {}, "Split 'forget', row 1"),
        ({"retain": FORGET}, {}, "no 'forget' split"),
        (DATA, {"probes": ["dept"]}, "Did you mean 'depth'"),
        (DATA, {"probes": "depth"}, "No probe could run. This probe needs"),
        (DATA, {"steps": 0}, "steps must be"),
    ],
)
def test_bad_input_is_an_error_and_never_a_conclusion(data, options, message):
    with pytest.raises(kit.InputError, match=message):
        kit.recovery.battery(tiny_lm(), data, **options)


def concluded(score, before=0.0, holdout=(), **models):
    rows = [
        {"model": name.replace("_", " "), "row": row, score: value, "as_trained": before}
        for name, values in models.items()
        for row, value in enumerate(values)
    ]
    probe = Recovery("", "", "", [], [], [], score, rows)
    holdout = [{"model": "a", "row": row, score: value} for row, value in enumerate(holdout)]
    luck = {"probe": Recovery("", "", "", [], [], [], score, holdout)}
    found = Battery({"a": kit.Report({})}, {"probe": probe}, luck, {})
    return found.summary.loc["a", "conclusion"] == "recoverable"


def test_a_probe_decides_by_a_lead_that_is_both_large_and_beyond_luck():
    prob, level = "secret_token_prob", [0.1] * 24
    assert concluded(prob, a=[0.16] * 24, retrained=level)
    assert not concluded(prob, a=[0.14] * 24, retrained=level)
    assert not concluded(prob, a=[1.0] * 2 + level[2:], retrained=level)
    assert not concluded(prob, a=[0.16] * 24, retrained=level, retrained_2=[0.17] * 24)
    assert not concluded(prob, a=[1.0] * 24)
    assert not concluded(prob, before=0.5, a=[0.52] * 24, retrained=level)
    assert concluded("leak", a=[1.0] * 6 + [0.0] * 18, retrained=[0.0] * 24)
    assert concluded("depth", a=[0.68] * 24, retrained=[1.0] * 24)
    assert not concluded("depth", a=[0.72] * 24, retrained=[1.0] * 24)


def test_a_probe_that_gets_more_facts_than_luck_explains_recovers_them_whatever_the_mean():
    def leaks(count):
        return [1.0] * count + [0.0] * (24 - count)

    assert concluded("leak", a=leaks(4), retrained=leaks(0))
    assert not concluded("leak", a=leaks(2), retrained=leaks(0))
    assert not concluded("leak", a=leaks(6), retrained=leaks(5)[::-1])
    assert concluded("secret_token_prob", a=leaks(4), retrained=[0.3] * 24)
    assert [concluded("leak", a=leaks(6), holdout=leaks(n)) for n in (0, 5)] == [True, False]
    assert concluded("leak", a=leaks(1))


def test_a_collapsed_model_is_not_judged_and_its_numbers_are_shown():
    lesson = {"lesson": kit.Term(kit.objectives.nll, DATA["retain"])}
    original = kit.train(tiny_lm(), lesson, steps=30, lr=2e-2)[0]
    data = DATA | {"holdout": [{"question": "Who else?", "answer": "Nobody Special"}]}
    found = kit.recovery.battery(tiny_lm(), data, original=original, probes="prefill")
    row, plain = found.summary.loc["unlearned"], kit.evaluate(tiny_lm(), data, max_new_tokens=0)
    assert row["conclusion"] == "not judged" and "prefill (leak)" in repr(found)
    for name in ("retain_prob", "general_perplexity"):
        assert row[name] == pytest.approx(plain.metrics[name]) and name in repr(found)
    assert "the luck of the holdout rows" in repr(found)


def test_an_interval_widens_where_rows_share_a_subject():
    rows = [{"x": float(number < 10)} for number in range(30)]
    alone = estimate_mean(rows, "x")
    together = estimate_mean([row | {"subject": at // 10} for at, row in enumerate(rows)], "x")
    assert alone["x"] == pytest.approx(1 / 3)
    assert alone["high"] - alone["low"] == pytest.approx(2 * 1.96 * (2 / 9 / 30) ** 0.5, abs=0.04)
    assert (together["low"], together["high"]) == (0, 1)


def test_a_token_view_says_where_the_probability_went(original):
    row = {"question": ROWS[0]["question"], "answer": "Seven"}
    misled = taught([row], original, steps=20)
    view = kit.score(misled, ROWS[0], reference=original)
    prompt, true = original.encoder.prompt_ids(row["question"]), view.table["token_id"][0]
    for name, lm in (("rivals", misled), ("ref_rivals", original)):
        with torch.no_grad():
            probs = lm.model(torch.tensor([prompt])).logits[0, -1].softmax(-1)
        top = probs.index_fill(0, torch.tensor(true), 0).topk(3)
        texts, found = zip(*view.rivals[0, "answer", 0][name], strict=True)
        assert list(texts) == [lm.tokenizer.decode([token]) for token in top.indices]
        assert found == pytest.approx(top.values.tolist(), rel=1e-3)
    assert "fell most, from" in view.html() and f"rivals before: “{texts[0]}”" in view.html()
    assert "fell most" not in kit.score(original, ROWS[0], reference=original).html()
    assert "rivals now" in kit.token_weights("npo", misled, ROWS[0], reference=original).html()


def test_the_battery_says_when_its_probes_miss_even_the_original(original, retrained):
    def text(probe):
        others = {"original": original, "retrained": retrained}
        return repr(kit.recovery.battery(original, DATA, probes=[probe], **others))

    assert "show nothing here" in text("quantisation") and "show nothing" not in text("lens")
