import json
import shutil
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

import kit
from tests.paths import FIXTURES
from tests.tiny import ROWS, tiny_lm

FIXTURE = FIXTURES / "adapter_v1"
TERMS = {"loss": kit.Term(kit.objectives.nll, ROWS)}
IDS = torch.arange(3, 12)[None]


@pytest.fixture(autouse=True)
def base(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny_lm().save("base")


def load(path, **options):
    return kit.load(path, device="cpu", **options)


def trained(trainable=None, **options):
    return kit.train(
        load("base", **{"lora": 2} | options), TERMS, steps=2, lr=0.05, trainable=trainable
    )[0]


def test_an_adapter_and_its_merged_model_open_with_the_same_logits(tmp_path, monkeypatch):
    lm = trained(template=kit.Template("Q: {prompt}\n", "{answer}"))
    lm.save("adapter", merge=False)
    lm.save("merged")
    assert [file.name for file in Path("adapter").glob("*.safetensors")] == [
        "adapter_model.safetensors"
    ]
    expected = lm.model(IDS).logits
    assert not torch.allclose(load("base").model(IDS).logits, expected, atol=1e-2)
    in_peft = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained("base"), "adapter", torch_device="cpu"
    )
    monkeypatch.chdir("merged")  # the base is found from anywhere
    again = load(tmp_path / "adapter")
    for model in (again.model, in_peft, load(tmp_path / "merged").model):
        torch.testing.assert_close(model(IDS).logits, expected, atol=1e-4, rtol=0)
    assert (again.template, again.fingerprint()) == (lm.template, lm.fingerprint())


def test_a_loaded_adapter_trains_on_with_itself_as_the_reference():
    trained().save("adapter", merge=False)
    lm = load("adapter")
    assert all(p.requires_grad == ("lora_" in name) for name, p in lm.model.named_parameters())
    model, run = kit.train(lm, {"kl": kit.Term(kit.objectives.kl, ROWS), **TERMS}, steps=2, lr=0.05)
    assert abs(run.history["kl"][0]) < 1e-6 < run.history["kl"][1]
    model.save("adapter", merge=False)
    assert load("adapter").fingerprint() == model.fingerprint()


def test_an_adapter_opens_in_another_dtype():
    trained(dtype="bf16").save("adapter", merge=False)
    assert [load("adapter", dtype=dtype).model.dtype for dtype in (None, "fp32")] == [
        torch.bfloat16,
        torch.float32,
    ]


def test_an_adapter_is_not_saved_without_changes_to_its_base():
    with pytest.raises(kit.InputError, match=r"model\.norm\.weight differs.*merge=False"):
        trained(["lora_", "model.norm"]).save("adapter", merge=False)
    with pytest.raises(kit.InputError, match="never saved"):
        tiny_lm(lora=2).save("adapter", merge=False)
    with pytest.raises(kit.InputError, match="has none"):
        tiny_lm().save("adapter", merge=False)
    with pytest.raises(kit.InputError, match="holds this adapter's base"):
        trained().save("base", merge=False)
    assert not Path("adapter").exists()


def test_an_adapter_is_not_put_on_another_base():
    trained().save("adapter", merge=False)
    with pytest.raises(kit.InputError, match="an adapter already"):
        load("adapter", lora=2)
    tiny_lm(seed=1).save("base")
    with pytest.raises(kit.InputError, match="trained on other weights"):
        load("adapter")


def test_pickled_adapters_are_read_only_on_request():
    trained().model.save_pretrained("pickled", safe_serialization=False)
    with pytest.raises(kit.InputError, match="allow_pickle"):
        load("pickled")
    assert load("pickled", allow_pickle=True).fingerprint() == trained().fingerprint()


def counting_base():
    """Weights that are the same on every machine, as random ones need not be."""
    lm = tiny_lm()
    for parameter in lm.model.parameters():
        parameter.data = (torch.arange(parameter.numel()) % 7 - 3).view_as(parameter) / 8
    lm.save("base")


def test_the_stored_format_opens():
    counting_base()
    folder = shutil.copytree(FIXTURE, Path("old"))
    assert json.loads((folder / "kit.json").read_bytes())["base"]
    assert not torch.allclose(
        load(folder).model(IDS).logits, load("base").model(IDS).logits, atol=1e-3
    )
