"""On CUDA the kit gives the CPU's numbers, and a step never waits for the device.

Needs no network and no data.
"""

from contextlib import contextmanager

import pytest
import torch

import kit
from kit import objectives as o
from kit.model import generation, reference
from kit.training import step
from kit.training.parallel import DataParallel
from tests.plain import assert_near, flat
from tests.spying import PAIRS, Operations, one_step
from tests.tiny import ARCHITECTURES, ROWS, tiny_lm

pytestmark = pytest.mark.gpu

DEVICE = "cuda"
TERMS = {
    "npo": kit.Term(o.npo, ROWS[:4]),
    "kl": kit.Term(o.kl, ROWS[4:]),
    "rmu": kit.Term(o.rmu, ROWS[2:6]),
    "pairs": kit.Term(o.idk_dpo, PAIRS[:3], 0.1),
}


def has_bf16():
    return torch.cuda.get_device_capability() >= (8, 0)


def half():
    """The 16-bit format that the card computes in."""
    return torch.bfloat16 if has_bf16() else torch.float16


def losses(run):
    return [list(row.values()) for row in run.records["history"]]


def first_step(architecture, device, precision, **options):
    lm, other = (tiny_lm(architecture, seed, device=device, **options) for seed in (0, 1))
    if precision == "fp32":  # the same rounded weights, where they were 16-bit
        lm.model.float(), other.model.float()
    run, grads = one_step(lm, TERMS, reference=other, precision=precision)
    return losses(run), grads


@pytest.mark.parametrize(
    ("architecture", "lora"), [*((name, None) for name in ARCHITECTURES), ("llama", 2)]
)
def test_fp32_agrees_with_the_cpu(architecture, lora):
    found, expected = (
        first_step(architecture, device, "fp32", lora=lora) for device in (DEVICE, "cpu")
    )
    assert_near(found[0], expected[0], 1e-3)
    assert_near(found[1], expected[1], 2e-3)


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        *((name, {}) for name in ("llama", "gpt_neox", "gemma2", "mistral")),
        ("gpt_neox", {"lora": 2, "dtype": torch.bfloat16}),
        ("gpt_neox", {"lora": 2, "dtype": torch.float16}),
    ],
    ids=str,
)
def test_the_default_precision_is_close_to_the_cpu(architecture, options):
    found = first_step(architecture, DEVICE, "auto", **options)
    expected = first_step(architecture, "cpu", "fp32", **options)
    assert_near(found[0], expected[0], 0.05)
    assert_near(found[1], expected[1], 0.15)
    assert {grad.dtype for grad in found[1].values()} == {torch.float32}


@pytest.mark.parametrize("beta", [0.0, 2.0], ids="wga with beta={}".format)
def test_fp16_gives_the_gradient_of_fp32_over_thousands_of_tokens(beta):
    ids = torch.randint(3, 400, (28, 250), generator=torch.Generator().manual_seed(0))
    rows = [{"prompt_ids": [0], "completion_ids": each} for each in ids.tolist()]
    term = kit.Term(lambda t: t.logp * (beta * t.logp.detach()).exp(), rows)
    lm = tiny_lm(device=DEVICE, lora=2, dtype=torch.float16, initializer_range=0.02)
    for name, weight in lm.model.named_parameters():
        if "lora_B" in name:
            weight.data *= 0.02  # or the adapter would drown the model, and magnify any rounding
    run, found = one_step(lm, term)
    lm.model.float()
    _, expected = one_step(lm, term, precision="fp32")
    found, expected = flat(found.values()), flat(expected.values())
    assert run.settings["computed_in"] == "fp16"
    assert (found - expected).norm() < 0.02 * expected.norm()


def test_the_g_effect_in_fp16_is_that_of_fp32_under_tiny_weights():
    lm, data = tiny_lm(device=DEVICE, dtype=torch.float16), {"forget": ROWS[:4], "retain": ROWS[4:]}
    found = kit.g_effect(lambda t: 1e-7 * t.logp, lm, data).total
    lm.model.float()
    expected = kit.g_effect(o.ga, lm, data).total
    assert [1e7 * x for x in found.values()] == pytest.approx(list(expected.values()), rel=0.02)


def test_the_default_is_bf16_where_the_device_has_it():
    assert one_step(tiny_lm(device=DEVICE), TERMS)[0].settings["computed_in"] == (
        "bf16" if has_bf16() else "fp32"
    )


@pytest.mark.parametrize("architecture", ["llama", "mistral"], ids=["packed", "padded"])
def test_attention_never_goes_to_cudnn_and_the_callers_choice_returns(architecture):
    lm = tiny_lm(architecture, device=DEVICE, dtype=half(), hidden_size=128)
    with Operations() as seen:
        one_step(lm, TERMS, activation_checkpointing=True)
        lm.generate(["Who?", "Where was she born?"], 3)
    kernels = [name for name in seen.names if "attention" in name]
    assert kernels
    assert not any("cudnn" in name for name in kernels)
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_a_run_in_place_that_spills_agrees_with_the_cpu(monkeypatch):
    options = {"steps": 4, "lr": 1e-3, "batch_size": 2, "precision": "fp32"}
    _, expected = kit.train(tiny_lm(), TERMS, **options)
    monkeypatch.setattr(reference, "CACHE_BYTES", 0)
    _, run = kit.train(tiny_lm(device=DEVICE), TERMS, inplace=True, **options)
    assert_near(losses(run), losses(expected), 2e-3)


def test_inspection_and_generation_agree_with_the_cpu():
    def results(lm):
        weights = [
            record["weight"]
            for record in kit.token_weights(kit.method("wga", beta=0.5), lm, ROWS).records
        ]
        effects = kit.g_effect(o.ga, lm, {"forget": ROWS[:4], "retain": ROWS[4:]}).total
        return (
            weights,
            list(effects.values()),
            lm.generate([row["question"] for row in ROWS[:2]], 4),
        )

    found, expected = results(tiny_lm(device=DEVICE)), results(tiny_lm())
    assert_near(found[0], expected[0], 1e-3)
    assert_near(found[1], expected[1], 1e-3)
    assert found[2] == expected[2]


def test_rows_that_end_early_or_repeat_themselves_decode_as_on_the_cpu(monkeypatch):
    monkeypatch.setattr(generation, "_REPEATED_TOKENS", 1)

    def written(lm):
        lm.model.get_output_embeddings().weight.data[8:] = 0  # few words are left, so they recur
        return lm.continue_ids([[5, 6, 7, 8], [20, 21], [30], [40, 9]], [16, 3, 16, 9])

    assert written(tiny_lm(device=DEVICE)) == written(tiny_lm())


@contextmanager
def waiting_is_an_error():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("precision", ["auto", "fp32"])
@pytest.mark.parametrize(
    ("architecture", "lora"), [("llama", None), ("gpt_neox", None), ("cohere", None), ("llama", 2)]
)
def test_gradient_and_update_never_synchronise(architecture, lora, precision, monkeypatch):
    with waiting_is_an_error(), pytest.raises(RuntimeError, match="synchroniz"):
        torch.ones(1, device=DEVICE).item()
    monkeypatch.setattr(DataParallel, "grad_norm", waiting_is_an_error()(DataParallel.grad_norm))
    for name in ("accumulate", "StepMetrics", "update"):
        monkeypatch.setattr(step, name, waiting_is_an_error()(getattr(step, name)))
    lm = tiny_lm(architecture, device=DEVICE, lora=lora)
    _, run = kit.train(lm, TERMS, steps=3, batch_size=2, micro_batch_size=1, precision=precision)
    assert run.status == "finished"


def test_memory_returns_after_each_run():
    lm, held, runs = tiny_lm(device=DEVICE), [], []
    for _ in range(4):
        runs.append(kit.train(lm, TERMS, steps=2)[1])
        held.append(torch.cuda.memory_allocated())
    assert held[-1] <= held[0]
