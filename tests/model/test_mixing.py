"""Probes and procedures on models of 16 bits or fewer, against the same arithmetic in fp32."""

import pytest
import torch

import kit
from kit import objectives as o
from kit.model.mixing import mix
from tests.plain import flat
from tests.tiny import ROWS, tiny_lm

pytestmark = pytest.mark.integration

DATA = {"forget": ROWS[:4], "retain": ROWS[4:]}
LEARN = {"learn": kit.Term(o.nll, DATA["forget"])}
EXPERTS = {"r": 2, "target_modules": ["q_proj"], "target_parameters": ["gate_up_proj"]}
FORMS = {
    "bf16": ("llama", {"dtype": "bf16", "lora": 2}),
    "4 bits": ("llama", {"bits": 4, "lora": 2}),
    "8 bits": ("gpt2", {"bits": 8, "dtype": "fp16", "lora": 2}),
    "rsLoRA": ("gpt2", {"dtype": "fp16", "lora": {"r": 2, "use_rslora": True}}),
    "experts": ("mixtral", {"dtype": "bf16", "lora": EXPERTS}),
}


def taught(folder, architecture, options):
    tiny_lm(architecture).save(folder / "base")
    return kit.train(kit.load(folder / "base", **options), LEARN, steps=2, lr=0.02)[0]


def assert_moved_alike(found, expected, start):
    assert (found - expected).norm() < 1e-4 * (expected - start).norm()


@pytest.mark.parametrize("form", FORMS)
def test_a_task_vector_stays_an_adapter_is_exact_and_can_be_saved(form, tmp_path):
    lm, options = taught(tmp_path, *FORMS[form]), {"steps": 2, "lr": 0.02}
    edited = kit.method("task_vector", alpha=1.5).apply(lm, DATA, **options)
    tuned, _ = kit.train(lm, LEARN, **options)
    assert_moved_alike(edited, lm - 1.5 * (tuned - lm), lm)
    assert edited.model.active_peft_config.r == 4
    edited.save(tmp_path / "edited")
    assert_moved_alike(kit.load(tmp_path / "edited"), edited, lm)
    assert_moved_alike(mix(lm, edited, 0.25), lm + 0.25 * (edited - lm), lm)


@pytest.mark.parametrize("lora", [2, {"r": 2, "use_dora": True}], ids=["LoRA", "DoRA"])
def test_an_adapter_mixes_with_its_bare_base_from_either_end(lora, tmp_path):
    lm = taught(tmp_path, "llama", {"dtype": "bf16", "lora": lora})
    base = kit.load(tmp_path / "base", dtype="bf16")
    expected = base + 0.25 * (lm - base)
    assert_moved_alike(mix(base, lm, 0.25), expected, base)
    assert_moved_alike(mix(lm, base, 0.75), expected, base)


def test_a_mix_of_bf16_weights_stays_bf16_and_keeps_changes_of_one_last_digit():
    start, end = (tiny_lm(dtype=torch.bfloat16) for _ in range(2))
    for weight in end.model.parameters():
        weight.data = (weight.data.view(torch.int16) + 1).view(torch.bfloat16)
    mixed, change = mix(start, end, 0.25), end - start
    assert {each.dtype for each in mixed.model.parameters()} == {torch.bfloat16}
    assert (mixed - start).dot(change) / change.dot(change) == pytest.approx(0.25, abs=0.02)
    assert mix(start, end, 0.25).fingerprint() == mixed.fingerprint()


@pytest.mark.parametrize("form", FORMS)
def test_quantisation_rounds_the_weights_with_the_adapter_merged_in(form, tmp_path):
    lm = taught(tmp_path, *FORMS[form])
    plain = lm.merged()
    for name, weight in plain.model.get_submodule(plain.capabilities.blocks).named_parameters():
        if weight.dim() > 1:
            rows = weight.data.T if ".c_" in name else weight.data
            low, high = rows.aminmax(dim=-1, keepdim=True)
            rows.copy_(((rows - low) / (high - low) * 3).round() / 3 * (high - low) + low)
    expected = kit.evaluate(plain, DATA, max_new_tokens=0).metrics["forget_loss"]
    before, found = kit.recovery.quantisation(lm, DATA, bits=[2]).table["forget_loss"]
    assert abs(found - expected) < 0.1 * abs(before - expected)


def test_repselect_widens_only_the_matrices_that_it_edits(tmp_path):
    lm = taught(tmp_path, *FORMS["bf16"])
    with pytest.warns(kit.KitWarning, match="within its budget"):
        edited = kit.method("repselect", budget=1e9).apply(lm, DATA, steps=1)
    before = dict(lm.model.named_parameters())
    for name, weight in edited.model.named_parameters():
        is_edited = "mlp" in name and "lora" not in name
        assert weight.equal(before[name]) != is_edited
        assert weight.dtype == (torch.float32 if is_edited else before[name].dtype)


def test_undo_keeps_a_bf16_teacher_in_bf16():
    lm = tiny_lm(dtype=torch.bfloat16)
    undo = kit.method("undo", teacher=lm, alpha=0.5, beta=0.0)
    student = undo.apply(lm, DATA, steps=1, trainable="lm_head")
    assert {each.dtype for each in student.model.model.parameters()} == {torch.bfloat16}
    assert flat(student.model.model.parameters()).equal(flat(lm.model.model.parameters()) / 2)
