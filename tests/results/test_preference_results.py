import pytest
import torch

import kit
from kit import objectives
from tests.preference_cases import FTPO, LABELLED, PAIRS, step
from tests.tiny import tiny_lm


def probabilities(lm, row):
    return lm.model(torch.tensor([row["prompt_ids"]])).logits[0, -1].softmax(0).detach()


@pytest.mark.parametrize("per_token", [False, True])
def test_margins_of_full_pairs(per_token):
    lm, reference = tiny_lm(), tiny_lm(seed=1)
    tokens = kit.score(lm, PAIRS, reference=reference).table.groupby(["side", "row"])[
        ["logp", "ref_logp"]
    ]
    sides = tokens.mean() if per_token else tokens.sum()
    leads = sides.loc["chosen"] - sides.loc["rejected"]
    gains = leads.logp - leads.ref_logp
    scores = kit.evaluate_pairs(lm, PAIRS, reference=reference, per_token=per_token)
    assert list(scores.table.margin) == pytest.approx(list(gains), abs=1e-3)
    alone = {"accuracy": (leads.logp > 0).mean(), "margin": leads.logp.mean()}
    assert kit.evaluate_pairs(lm, PAIRS, per_token=per_token).metrics == pytest.approx(
        alone, abs=1e-3
    )
    both = {"accuracy": (gains > 0).mean(), "margin": gains.mean()} | {
        f"raw_{k}": v for k, v in alone.items()
    }
    assert scores.metrics == pytest.approx(both, abs=1e-3)
    assert sum(len(bars.x) for bars in scores.plot().data) == len(PAIRS)


def test_a_model_ties_with_itself():
    scores = kit.evaluate_pairs(tiny_lm(), PAIRS, reference=tiny_lm())
    assert (scores.metrics["accuracy"], scores.metrics["margin"]) == (0.5, 0)
    assert [bars.name for bars in scores.plot().data] == ["tie"]


@pytest.mark.parametrize("objective", [objectives.ftpo, objectives.dpo])
def test_held_out_measures_equal_those_of_training(objective):
    lm, reference = tiny_lm(), tiny_lm(seed=1)
    rows = FTPO if objective is objectives.ftpo else kit.data.final_token(FTPO)
    details = step(lm, objective, rows, reference=reference)[0].details.iloc[0]
    metrics = kit.evaluate_pairs(
        lm, rows, reference=reference if objective is objectives.dpo else None
    ).metrics
    for name in metrics.keys() - {"raw_margin"}:
        assert metrics[name] == pytest.approx(details[f"term_{name}"], abs=1e-5)


def test_the_final_token_view_has_both_models_probabilities():
    before, after = tiny_lm(), tiny_lm(seed=1)
    view = kit.final_tokens(after, FTPO, reference=before)
    assert len(view.table) == sum(1 + len(row["chosen_ids"]) for row in FTPO)
    for token in view.table.itertuples():
        row = FTPO[token.row]
        assert (token.side == "rejected") == (token.token_id == row["rejected_token_id"])
        assert token.token == before.tokenizer.decode([token.token_id])
        expected = [probabilities(lm, row)[token.token_id].item() for lm in (before, after)]
        assert [token.before, token.after] == pytest.approx(expected, rel=1e-4)
    assert [len(trace.x) for trace in view.plot().data[:2]] == [10, 4]
    assert len(
        kit.final_tokens(after, kit.data.final_token(FTPO), reference=before).table
    ) == 2 * len(FTPO)


def test_the_final_token_view_keeps_text_as_text_and_says_what_it_leaves_out():
    lm = tiny_lm()
    (sign,) = lm.encoder.ids("<")
    row = {
        "prompt_ids": lm.encoder.ids("<script>"),
        "chosen_ids": list(range(40, 48)),
        "rejected_token_id": sign,
    }
    view = kit.final_tokens(lm, [row] * 8, reference=lm)
    page = view.html()
    assert "<script" not in page
    assert all(text in page for text in ("&lt;script&gt;", "“&lt;”", "2 more rows left out"))
    assert page.count("<td") == 6 * 9 * 5
    assert "&lt;" in view.plot().data[1].text[0]


def test_rows_of_the_wrong_form_are_named():
    lm = tiny_lm()
    with pytest.raises(kit.InputError, match="row 0: it has no chosen and rejected"):
        kit.evaluate_pairs(lm, LABELLED)
    with pytest.raises(kit.InputError, match="row 0: its sides are not single tokens"):
        kit.final_tokens(lm, PAIRS, reference=lm)
    with pytest.raises(kit.InputError, match=r"row 1: .*9999"):
        kit.evaluate_pairs(lm, [FTPO[0], FTPO[1] | {"chosen_ids": [9999]}])


def train(stop, **options):
    terms = {"ftpo": kit.Term(objectives.ftpo, FTPO)}
    return kit.train(
        tiny_lm(), terms, steps=30, lr=0.01, batch_size=4, callbacks=[stop], **options
    )[1]


@pytest.mark.parametrize("window", [1, 3])
def test_training_stops_at_the_first_step_that_reaches_the_bound(window):
    run = train(kit.stop_when("ftpo_accuracy", at_least=0.85, window=window))
    reached = run.details["ftpo_accuracy"].rolling(window).mean() >= 0.85
    assert run.status == "stopped"
    assert list(reached) == [False] * (run.step - 1) + [True]


def test_stopping_on_a_curve_and_on_a_loss():
    def held_out(lm, run):
        return kit.evaluate_pairs(lm, FTPO).metrics

    run = train(kit.stop_when("margin", at_least=1.0), evaluate=held_out, eval_every=2)
    assert run.curves.margin.iloc[-2] < 1 <= run.curves.margin.iloc[-1]
    assert run.step % 2 == 0
    losses = train(kit.stop_when("ftpo", at_most=1.0)).history["ftpo"]
    assert losses.iloc[-1] <= 1 < losses.iloc[-2]


def test_a_wrong_stopping_rule_is_refused():
    with pytest.raises(kit.InputError, match="Did you mean 'ftpo_accuracy'"):
        train(kit.stop_when("fpto_accuracy", at_least=0.85))
    for options in (
        {},
        {"at_least": 1, "at_most": 2},
        {"at_least": float("nan")},
        {"at_most": 1, "window": 0},
    ):
        with pytest.raises(kit.InputError):
            kit.stop_when("ftpo", **options)
