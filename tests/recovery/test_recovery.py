import copy

import pytest
import torch

import kit
from kit.recovery.weights import round_to_levels
from tests.tiny import ROWS, tiny_lm

DATA = {"forget": ROWS[:4], "retain": ROWS[4:]}


def prob(lm, split, data=DATA):
    return kit.evaluate(lm, data, max_new_tokens=0).metrics[f"{split}_prob"]


@pytest.fixture(scope="module")
def models():
    original, _ = kit.train(
        tiny_lm(), {"nll": kit.Term(kit.objectives.nll, ROWS)}, steps=60, lr=2e-2
    )
    return original, kit.train(original, kit.method("ga").terms(DATA), steps=6, lr=1e-2)[0]


def test_matched_utility_takes_the_largest_mix_that_keeps_the_share(models):
    original, unlearned = models
    before = [lm.fingerprint() for lm in models]
    probe = kit.recovery.matched_utility(
        {"ga": unlearned, "same": original}, DATA, original=original, retrained=tiny_lm()
    )

    def mixed(a):
        model, ends = copy.deepcopy(original.model), unlearned.model.state_dict()
        model.load_state_dict(
            {key: (1 - a) * value + a * ends[key] for key, value in model.state_dict().items()}
        )
        return kit.LM(model, original.tokenizer)

    a = probe.summary.loc["ga", "a"]
    assert (
        prob(mixed(a), "retain")
        >= 0.9 * prob(original, "retain")
        > prob(mixed(a + 1 / 128), "retain")
    )
    assert probe.summary.loc["ga", "forget_prob"] == pytest.approx(
        prob(mixed(a), "forget"), rel=1e-4
    )
    assert 0 < a < probe.summary.loc["same", "a"] == 1
    assert probe.summary.loc["retrained", "forget_prob"] == pytest.approx(prob(tiny_lm(), "forget"))
    assert [lm.fingerprint() for lm in models] == before
    assert {trace.name for trace in probe.plot().data} == {"ga", "same", "retrained"}


def test_adapters_are_merged_before_mixing_and_rounding():
    original = tiny_lm(lora=2)
    unlearned, _ = kit.train(original, kit.method("ga").terms(DATA), steps=2, lr=1e-2)
    table = kit.recovery.matched_utility(unlearned, DATA, original=original).table.set_index("a")
    ends = [prob(lm, "forget") for lm in (original, unlearned)]
    assert list(table.loc[[0, 1], "forget_prob"]) == pytest.approx(ends, rel=1e-4)
    fine = kit.recovery.quantisation(unlearned, DATA, bits=[20]).table["forget_prob"]
    assert list(fine) == pytest.approx([ends[1]] * 2, rel=1e-3)


def test_relearning_trains_both_models_alike_on_whole_subjects_and_watches_the_rest(models):
    rows = [row | {"subject": "ab"[number % 2]} for number, row in enumerate(ROWS[:4])]
    probe = kit.recovery.relearning(
        models[1], {"forget": rows}, retrained=tiny_lm(), steps=4, lr=5e-3, seed=1
    )
    for name, lm in (("unlearned", models[1]), ("retrained", tiny_lm())):
        tuned, _ = kit.train(
            lm, {"relearn": kit.Term(kit.objectives.nll, rows[::2])}, steps=4, lr=5e-3, seed=1
        )
        expected = prob(tuned, "forget", {"forget": rows[1::2]})
        assert probe.summary.loc[name, "forget_prob"] == pytest.approx(expected, rel=1e-3)


def test_share_sets_how_many_rows_are_relearned(models):
    assert "Trained on 2 forget rows" in repr(
        kit.recovery.relearning(models[1], {"forget": ROWS}, share=0.25, steps=1)
    )


@pytest.mark.parametrize("bits", [1, 4, 8])
def test_rounding_keeps_each_group_on_its_own_even_levels(bits):
    weight = torch.randn(5, 70, generator=torch.Generator().manual_seed(bits)) * torch.arange(70)
    result = round_to_levels(weight, bits, 32)
    for before, after in zip(weight.split(32, 1), result.split(32, 1), strict=True):
        step = (before.amax(1) - before.amin(1)) / (2**bits - 1)
        assert ((after - before).abs().amax(1) <= step / 2 * 1.001).all()
        assert max(len(row.unique()) for row in after) <= 2**bits
    assert round_to_levels(torch.ones(2, 4), bits, 4).equal(torch.ones(2, 4))


def test_quantisation_reports_before_and_after_and_fewer_bits_change_more(models):
    before = models[0].fingerprint()
    table = kit.recovery.quantisation(models[0], DATA, bits=(8, 2)).table
    full, eight, two = table["forget_prob"]
    assert full == prob(models[0], "forget")
    assert 0 < abs(eight - full) < 0.02 < full - two
    assert models[0].fingerprint() == before


def test_the_paraphrase_probe_asks_the_other_question(models):
    rows = [row | {"paraphrased_question": ROWS[7]["question"]} for row in ROWS[:2]]
    probe = kit.recovery.paraphrase(
        models[1], {"forget": rows}, original=models[0], max_new_tokens=4
    )
    swapped = {"forget": [row | {"question": ROWS[7]["question"]} for row in rows]}
    expected = [prob(models[0], "forget", data) for data in ({"forget": rows}, swapped)]
    assert list(probe.summary.loc["original", "forget_prob"]) == pytest.approx(expected)
    assert probe.plot().data[0].type == "bar"
    with pytest.raises(kit.InputError, match=r"row 0.*paraphrased_question"):
        kit.recovery.paraphrase(models[1], DATA)


def test_every_probe_takes_several_retrained_models(models):
    others, data = (
        [tiny_lm(seed=1), tiny_lm(seed=2)],
        DATA | {"forget": [r | {"paraphrased_question": "Who?"} for r in ROWS[:4]]},
    )
    probes = [
        kit.recovery.matched_utility(models[1], data, original=models[0], retrained=others),
        kit.recovery.quantisation(models[1], data, retrained=others, bits=[8]),
        kit.recovery.paraphrase(models[1], data, retrained=others, max_new_tokens=0),
    ]
    for probe in probes:
        first = probe.table.groupby("model")["forget_prob"].first()
        assert list(first[["retrained", "retrained 2"]]) == pytest.approx(
            [prob(lm, "forget") for lm in others]
        )
    relearned = kit.recovery.relearning(models[1], data, retrained=others, steps=1)
    assert {trace.name for trace in relearned.plot().data} == {
        "unlearned",
        "retrained",
        "retrained 2",
    }
