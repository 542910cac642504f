"""`precision="auto"` takes bf16 only for a model that it does not harm.

The CPU stands in for a device that has it.
"""

import pytest
import torch
from transformers import AutoModelForSequenceClassification

import kit
from kit import objectives as o
from kit import pretraining
from kit.rewards.model import RewardModel
from tests.pretraining.test_sentence_pairs import tokenizer_of
from tests.spying import one_step, same_weights
from tests.tiny import ROWS, tiny_lm, tiny_tokenizer

TERM = kit.Term(o.nll, ROWS)
FORMATS = ("auto", "fp32", "bf16")


@pytest.fixture(autouse=True)
def native_bf16(monkeypatch):
    monkeypatch.setattr("kit.model.base.fast_dtype", lambda device: torch.bfloat16)


def fragile_lm(**options):
    """Its keys share a huge part, as Pythia's do, beside which bf16 loses their differences."""
    lm = tiny_lm("gpt2", **options)
    for block in lm.model.transformer.h:
        block.attn.c_attn.bias.data[16:32] = 1000
    return lm


@pytest.mark.parametrize(("make", "chosen"), [(tiny_lm, "bf16"), (fragile_lm, "fp32")])
def test_auto_gives_the_gradient_of_the_format_that_it_names(make, chosen):
    run, grads = one_step(make(), TERM)
    assert (run.settings["precision"], run.settings["computed_in"]) == ("auto", chosen)
    assert f"cpu in {chosen}." in run.heading()
    for precision in ("fp32", "bf16"):
        other, expected = one_step(make(), TERM, precision=precision)
        assert other.settings["computed_in"] == precision
        assert same_weights(grads, expected) == (precision == chosen)


def test_a_16_bit_checkpoint_is_tried_by_its_fp32_copy():
    assert one_step(fragile_lm(dtype=torch.bfloat16), TERM)[0].settings["computed_in"] == "fp32"


@pytest.mark.parametrize(
    ("dtype", "precision", "chosen"),
    [
        (torch.bfloat16, "auto", "bf16"),
        (torch.bfloat16, "fp32", "bf16"),
        (torch.float16, "fp32", "fp16"),
    ],
)
def test_beside_16_bit_frozen_weights_a_run_never_claims_fp32(dtype, precision, chosen):
    run, _ = one_step(fragile_lm(dtype=dtype), TERM, trainable="mlp", precision=precision)
    assert run.settings["computed_in"] == chosen


def test_every_kind_of_model_can_be_tried_even_with_a_short_context():

    config = tiny_lm(num_labels=1).model.config
    models = [
        tiny_lm("gpt2", max_position_embeddings=16),
        RewardModel(AutoModelForSequenceClassification.from_config(config), tiny_tokenizer()),
        pretraining.from_scratch(tokenizer_of(), layers=1, width=16, max_length=16, device="cpu"),
    ]
    assert all(0 < model.rounding(torch.bfloat16) < 0.05 for model in models)


@pytest.mark.parametrize(("make", "chosen"), [(tiny_lm, "bf16"), (fragile_lm, "fp32")])
def test_an_evaluation_takes_the_format_that_the_trial_allows(make, chosen):
    lm, data = make(), {"forget": ROWS}
    reports = {x: kit.evaluate(lm, data, precision=x, max_new_tokens=4) for x in FORMATS}
    assert [each.about["computed_in"] for each in reports.values()] == [chosen, "fp32", "bf16"]
    assert reports["auto"].splits == reports[chosen].splits
    assert reports["fp32"].splits != reports["bf16"].splits
    assert lm.products is None


def test_bf16_reaches_scoring_decoding_and_a_runs_evaluations():
    lm, seen = tiny_lm(), set()
    _ = lm.capabilities
    layer = lm.model.model.layers[0].mlp.up_proj
    with layer.register_forward_hook(lambda _, args, out: seen.add(out.dtype)):
        rough = kit.evaluate(lm, {"forget": ROWS}, precision="bf16", max_new_tokens=4)
    exact = kit.evaluate(lm, {"forget": ROWS}, precision="fp32", max_new_tokens=0)
    assert seen == {torch.bfloat16}
    assert rough.metrics["forget_loss"] == pytest.approx(exact.metrics["forget_loss"], rel=0.01)
    for given, used in [("auto", "bf16"), ("fp32", "fp32")]:
        run = kit.unlearn(lm, {"forget": ROWS}, "ga", steps=1, precision=given, max_new_tokens=0)[1]
        assert run.report.about["computed_in"] == run.report.original.about["computed_in"] == used
    with pytest.raises(kit.InputError, match="Unknown precision"):
        kit.evaluate(lm, {"forget": ROWS}, precision="fp8")
