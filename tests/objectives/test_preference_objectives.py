import math
from functools import partial

import pytest
import torch

import kit
from kit import objectives
from kit.core.outputs import ModelShape, Outputs
from kit.core.rows import ANSWER, Example, Span
from kit.core.tokens import Tokens
from kit.model.scoring import scorer
from tests.preference_cases import FTPO, LABELLED, PAIRS, assert_same, gradient, step
from tests.tiny import ROWS, tiny_lm

SINGLE, COUPLES = list(kit.data.final_token(FTPO)), list(kit.data.final_token(FTPO, unpaired=True))
CASES = {
    "dpo": (objectives.dpo, PAIRS),
    "orpo": (objectives.orpo, PAIRS),
    "kto": (objectives.kto, LABELLED),
    "ftpo": (objectives.ftpo, FTPO),
    "final dpo": (objectives.dpo, SINGLE),
    "final orpo": (objectives.orpo, SINGLE),
    "final kto": (objectives.kto, COUPLES),
}


def tokens(rows, sides, vocabulary=6):
    """`t` of one-token rows, from each side's values under the model and the reference."""
    examples = [
        Example(number, row, dict.fromkeys(sides, Span((0,), (row.get("rejected_token_id", 0),))))
        for number, row in enumerate(rows)
    ]
    outputs = {
        side: tuple(Outputs(None, lambda x: x, values) for values in both)
        for side, both in sides.items()
    }
    return Tokens(examples, outputs, ModelShape(0, vocabulary, vocabulary, torch.device("cpu")))


def next_logits(lm, rows):
    return torch.stack([lm.model(torch.tensor([row["prompt_ids"]])).logits[0, -1] for row in rows])


def test_ftpo_gives_the_hand_values():
    z = torch.tensor([[1, 0, 2, 4, -1, 0.5], [3, 0, 1, 0, 0, -2]])
    z0 = torch.tensor([[3.0, 0, 1, 1, 0, 0], [0, 0, 0, 0, 1, 0]])
    rows = [
        {"chosen_ids": [1, 2, 3], "rejected_token_id": 0},
        {"chosen_ids": [0], "rejected_token_id": 1},
    ]
    t = tokens(rows, {ANSWER: ({"final": z}, {"final": z0})})
    parts = objectives.ftpo(t)
    preference = parts["preference"].mean().item()
    target, rest = (
        (parts[name].values.sum() / parts[name].counts.sum()).item() for name in ("target", "rest")
    )
    assert [preference, target / 0.05, rest / 0.4] == pytest.approx(
        [0.617536, 2.5, 1.208333], abs=1e-6
    )
    assert preference + target + rest == pytest.approx(1.225870, abs=1e-6)
    assert t.noted["accuracy"].tolist() == pytest.approx([2 / 3, 1])
    assert t.noted["margin"].tolist() == pytest.approx([1, 3])


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
def test_ftpo_trains_on_the_gradient_of_a_plain_computation(architecture):
    lm, reference = tiny_lm(architecture), tiny_lm(architecture, seed=1)
    preference, target, rest = [], [], []
    for row, z, z0 in zip(
        FTPO, next_logits(lm, FTPO), next_logits(reference, FTPO).detach(), strict=True
    ):
        d, named = (
            z[row["chosen_ids"]] - z[row["rejected_token_id"]],
            [*row["chosen_ids"], row["rejected_token_id"]],
        )
        preference.append((((1.5 - d) / 1.5).clamp(0, 1) * (1.5 - d).exp().log1p()).mean())
        target.append(((z - z0)[named].abs() - 0.2).clamp(min=0) ** 2)
        rest.append((z - z0)[[token for token in range(len(z)) if token not in named]] ** 2)
    loss = (
        torch.stack(preference).mean()
        + 0.3 * torch.cat(target).mean()
        + 0.7 * torch.cat(rest).mean()
    )
    loss.backward()
    ftpo = partial(objectives.ftpo, margin=1.5, tolerance=0.2, target_weight=0.3, rest_weight=0.7)
    expected = gradient(lm.model.parameters())
    assert_same(*step(lm, ftpo, FTPO, reference=reference), loss.item(), expected)


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "bloom"])
def test_final_token_orpo_trains_on_the_gradient_of_a_plain_computation(architecture):
    lm = tiny_lm(architecture)
    p = next_logits(lm, SINGLE).softmax(1)
    chosen, rejected = (
        p.gather(1, torch.tensor([row[s] for row in SINGLE]))
        for s in ("chosen_ids", "rejected_ids")
    )
    loss = (-chosen.log() - 0.1 * (chosen.logit() - rejected.logit()).sigmoid().log()).mean()
    loss.backward()
    expected = gradient(lm.model.parameters())
    assert_same(*step(lm, objectives.orpo, SINGLE), loss.item(), expected)


@pytest.mark.parametrize("case", CASES)
def test_micro_batching_changes_nothing(case):
    lm, reference = tiny_lm(), tiny_lm(seed=1)
    whole, expected = step(lm, *CASES[case], reference=reference)
    for size in (1, 2, 4):
        run, found = step(lm, *CASES[case], reference=reference, micro_batch_size=size)
        assert_same(run, found, whole.history["term"][0], expected)
        assert run.details.iloc[0].to_dict() == pytest.approx(
            whole.details.iloc[0].to_dict(), abs=1e-4
        )


@pytest.mark.parametrize(("case", "loss"), [("dpo", math.log(2)), ("kto", 0.5), ("final kto", 0.5)])
def test_the_loss_at_the_reference(case, loss):
    assert step(tiny_lm(), *CASES[case])[0].history["term"][0] == pytest.approx(loss, abs=1e-5)


@pytest.mark.parametrize("name", ["dpo", "orpo", "kto", "ftpo", "reward"])
def test_finite_near_probability_one_and_zero(name):
    ends = torch.tensor([0, -1e-9, -1e4])
    a, b = (x.clone().requires_grad_() for x in torch.cartesian_prod(ends, ends).T)
    rows = [
        {"label": at % 2 == 0, "chosen_ids": [1], "rejected_token_id": 0} for at in range(len(a))
    ]
    reference = {"logp": torch.full_like(a, -1.0), "final": torch.zeros(len(a), 3)}
    sides = {
        "chosen": ({"logp": a, "final": a[:, None]}, reference),
        "rejected": ({"logp": b, "final": b[:, None]}, reference),
        ANSWER: ({"logp": a + b, "final": torch.stack([a, b, a], 1)}, reference),
    }
    result = getattr(objectives, name)(tokens(rows, sides))
    parts = result.values() if isinstance(result, dict) else [result]
    loss = sum((part.values if isinstance(part, kit.Part) else part).sum() for part in parts)
    loss.backward()
    assert loss.isfinite()
    assert torch.cat([a.grad, b.grad]).isfinite().all()


@pytest.mark.parametrize("numbers", [[0], [0, 0], [0, 1, 2], [1, 2, 4], [0, 3]], ids=str)
def test_kto_on_odd_batches_pairs_no_row_with_itself(numbers):
    rows, models = [LABELLED[number] for number in numbers], [tiny_lm(), tiny_lm(seed=1)]
    others = [] if len(set(numbers)) == 1 else [rows[-1], *rows[:-1]]
    crossed = [
        row | {"completion": other["completion"]} for row, other in zip(rows, others, strict=False)
    ]
    # In one of the two directions the mean log-ratio is above 0, so a wrong pairing would show.
    for lm, reference in (models, models[::-1]):
        run, found = step(lm, objectives.kto, rows, reference=reference)
        ratios = [
            kit.score(lm, row, reference=reference).table.eval("logp - ref_logp").sum()
            for row in crossed
        ]
        assert run.details["term_baseline"][0] == pytest.approx(
            max(0, sum(ratios) / len(rows)), abs=1e-4
        )
        assert math.isfinite(run.history["term"][0])
        assert found.isfinite().all()
        assert found.any()


def test_kto_in_place_equals_kto_on_a_copy():
    terms, options = (
        {"kto": kit.Term(objectives.kto, LABELLED)},
        {"steps": 4, "batch_size": 3, "lr": 0.01},
    )
    copied, in_place = (
        kit.train(tiny_lm(), terms, inplace=each, **options)[1] for each in (False, True)
    )
    assert list(in_place.history["kto"]) == pytest.approx(list(copied.history["kto"]), abs=1e-5)


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
@pytest.mark.parametrize(("case", "sides"), [("ftpo", 1), ("final dpo", 2), ("final orpo", 2)])
def test_final_token_methods_run_the_head_at_the_last_token(monkeypatch, architecture, case, sides):
    lm, positions = tiny_lm(architecture), []
    project, linear = scorer.Scorer.project, scorer.LinearLogits.logp
    monkeypatch.setattr(
        scorer.Scorer, "project", lambda self, x: positions.append(len(x)) or project(self, x)
    )
    monkeypatch.setattr(
        scorer.LinearLogits, "logp", lambda x, ids: positions.append(len(ids)) or linear(x, ids)
    )
    step(lm, *CASES[case])
    assert set(positions) == {sides * len(FTPO)}


def test_final_token_pairs_beside_a_retain_term():
    lm, options = tiny_lm(), {"steps": 1, "batch_size": 8}
    terms = {"pairs": kit.Term(objectives.orpo, SINGLE), "retain": kit.Term(objectives.nll, ROWS)}
    together = kit.train(lm, terms, **options)[1].history
    for name, term in terms.items():
        assert together[name][0] == pytest.approx(
            kit.train(lm, {name: term}, **options)[1].history[name][0]
        )


def test_dpo_weighs_both_sides():
    lm, reference = tiny_lm(), tiny_lm(seed=1)
    table = kit.token_weights(objectives.dpo, lm, PAIRS, reference=reference).table
    sums = table.assign(ratio=table.logp - table.ref_logp).groupby(["side", "row"]).ratio.sum()
    size = 0.1 / (1 + (0.1 * (sums["chosen"] - sums["rejected"])).map(math.exp))
    expected = table.row.map(size) * table.side.map({"chosen": -1, "rejected": 1})
    assert list(table.weight) == pytest.approx(list(expected), abs=1e-6)


def test_orpo_weighs_both_sides():
    table = kit.token_weights(objectives.orpo, tiny_lm(), PAIRS).table
    groups = table.groupby(["side", "row"]).logp
    p, lengths = groups.mean().map(math.exp), groups.size()
    odds = p / (1 - p)
    # Weights are on the scale of the first part, the NLL, which is divided by the number of chosen
    # tokens.
    pull = (
        0.1
        * odds["rejected"]
        / (odds["chosen"] + odds["rejected"])
        * lengths["chosen"].sum()
        / len(PAIRS)
    )
    for token in table.itertuples():
        size = pull[token.row] / (1 - p[token.side, token.row]) / lengths[token.side, token.row]
        assert token.weight == pytest.approx(
            -1 - size if token.side == "chosen" else size, abs=1e-5
        )


def test_ftpo_shows_its_loss_and_no_partial_weight():
    table = kit.token_weights(objectives.ftpo, tiny_lm(), FTPO).table
    assert "weight" not in table
    assert table.loss.mean() == pytest.approx(
        step(tiny_lm(), objectives.ftpo, FTPO)[0].history["term"][0]
    )


@pytest.mark.parametrize(
    ("objective", "rows", "message"),
    [
        (objectives.dpo, ROWS, "no 'chosen' side"),
        (objectives.kto, PAIRS, "unpaired=True"),
        (objectives.kto, [row | {"label": "false"} for row in LABELLED], "not 'false'"),
        (objectives.ftpo, ROWS, "chosen_ids"),
        (objectives.reward, PAIRS, "kit.rewards.load"),
        (partial(objectives.dpo, beta=0), PAIRS, "beta must be above 0"),
        (partial(objectives.ftpo, margin=0), FTPO, "margin must be above 0"),
    ],
)
def test_wrong_rows_and_settings_are_named(objective, rows, message):
    with pytest.raises(kit.InputError, match=message):
        step(tiny_lm(), objective, rows)


def test_scored_prompts_takes_only_pairs_and_a_model():
    with pytest.raises(kit.InputError, match="row 0: expected a pair"):
        kit.data.scored_prompts(ROWS, tiny_lm())
    with pytest.raises(kit.InputError, match="must come from"):
        kit.data.scored_prompts(PAIRS, tiny_lm().tokenizer)
