"""Checkpoints that do not fit, that are stored in other formats, or that are a hub's revisions."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from huggingface_hub import constants
from safetensors.torch import load_file, save_file

import kit
from kit.__main__ import main
from tests import plain
from tests.model.families import family_model
from tests.plain import assert_near
from tests.tiny import ROWS, tiny_lm, tiny_model, tiny_tokenizer

TOKENIZER = tiny_tokenizer()
NLL = {"learn": kit.Term(kit.objectives.nll, ROWS[1:2])}


def scores(lm):
    return torch.tensor(kit.score(lm, ROWS[1:2]).table["logp"].tolist())


def plain_scores(model):
    found = plain.forward(model, TOKENIZER, ROWS[1:2])
    return found.logp[found.mask]


def saved(model, folder):
    model.save_pretrained(folder)
    TOKENIZER.save_pretrained(folder)
    return folder


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_bytes()) | changes), encoding="utf-8")


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"num_hidden_layers": 3}, "layers.2.input_layernorm"),
        ({"num_hidden_layers": 1}, "layers.1.input_layernorm"),
        ({"intermediate_size": 8}, "layers.0.mlp.down_proj"),
    ],
)
def test_weights_that_are_missing_left_over_or_of_another_shape_are_refused(change, key, tmp_path):
    edit_json(saved(tiny_model(), tmp_path) / "config.json", **change)
    with pytest.raises(kit.InputError, match=f"does not fit a LlamaForCausalLM: model.{key}"):
        kit.load(tmp_path)


def test_a_wrappers_weights_beside_a_text_config_are_refused(tmp_path):
    whole = family_model("gemma3")
    whole.config.text_config.save_pretrained(saved(whole, tmp_path))
    with pytest.raises(kit.InputError, match="does not fit a Gemma3ForCausalLM"):
        kit.load(tmp_path)


def test_an_old_checkpoints_attention_mask_is_no_fault(tmp_path):
    file = saved(tiny_model(), tmp_path) / "model.safetensors"
    save_file(load_file(file) | {"model.layers.0.self_attn.masked_bias": torch.ones(())}, file)
    assert_near(scores(kit.load(tmp_path)), plain_scores(tiny_model()))


def test_a_bert_without_one_of_its_heads_is_refused(tmp_path):
    config = transformers.BertConfig(
        vocab_size=400, hidden_size=8, num_hidden_layers=1, num_attention_heads=1
    )
    with pytest.raises(kit.InputError, match="does not fit a BertForPreTraining"):
        kit.pretraining.load(saved(transformers.BertForMaskedLM(config), tmp_path))


@pytest.mark.filterwarnings("ignore:Found (missing|unexpected) adapter keys")
@pytest.mark.parametrize("targets", [["q_proj"], ["q_proj", "k_proj", "v_proj"]])
def test_an_adapter_with_a_key_too_many_or_too_few_is_refused(targets, tmp_path):
    lm = kit.load(
        saved(tiny_model(), tmp_path / "base"), lora={"target_modules": ["q_proj", "k_proj"]}
    )
    lm.model.save_pretrained(tmp_path / "adapter")
    edit_json(tmp_path / "adapter" / "adapter_config.json", target_modules=targets)
    with pytest.raises(kit.InputError, match=r"does not fit a LlamaForCausalLM.*[kv]_proj"):
        kit.load(tmp_path / "adapter")


def test_dropout_on_experts_is_refused_and_named_targets_are_left_to_peft(tmp_path):
    folder = saved(family_model("gpt_oss"), tmp_path)
    with pytest.raises(kit.InputError, match=r"cannot be applied.*lora_dropout"):
        kit.load(folder, lora={"lora_dropout": 0.1})
    lm = kit.load(folder, lora={"lora_dropout": 0.1, "target_modules": ["q_proj"]})
    assert all("q_proj" in name for name, p in lm.model.named_parameters() if p.requires_grad)


def test_no_kernel_is_asked_for_and_pickles_are_not_blamed(tmp_path, monkeypatch):
    folder = saved(tiny_model(), tmp_path)
    assert not kit.load(folder).model.use_kernels

    def fail(*_, **__):
        raise OSError("The disk has gone.")

    monkeypatch.setattr(transformers.LlamaForCausalLM, "from_pretrained", fail)
    with pytest.raises(kit.InputError, match="The disk has gone") as caught:
        kit.load(folder)
    assert "pickle" not in str(caught.value)


def test_gpt_oss_is_unpacked_from_mxfp4(tmp_path, monkeypatch):
    model = family_model("gpt_oss", hidden_size=32, intermediate_size=32)
    file = saved(model, tmp_path / "base") / "model.safetensors"
    tensors = load_file(file)
    for name, weight in model.named_parameters():
        if weight.dim() == 3:
            # A byte holds two weights, here 0.5 and -1, and a scale is 2 ** (125 - 127).
            blocks = (len(weight), weight.shape[2], 1)
            tensors[f"{name}_blocks"] = torch.full((*blocks, 16), 0xA1, dtype=torch.uint8)
            tensors[f"{name}_scales"] = torch.full(blocks, 125, dtype=torch.uint8)
            weight.data[:, 0::2], weight.data[:, 1::2] = 0.125, -0.25
            del tensors[name]
    save_file(tensors, file)
    edit_json(tmp_path / "base" / "config.json", quantization_config={"quant_method": "mxfp4"})
    asked, kind = [], transformers.quantizers.quantizer_mxfp4.Mxfp4HfQuantizer
    monkeypatch.setattr(
        kind, "validate_environment", lambda self, **_: asked.append(self.quantization_config)
    )
    lm = kit.load(tmp_path / "base", lora=2)
    assert_near(scores(lm), plain_scores(model))
    taught, _ = kit.train(lm, NLL, steps=1, lr=0.01)
    taught.save(tmp_path / "adapter", merge=False)
    assert_near(scores(kit.load(tmp_path / "adapter")), scores(taught))
    assert asked and all(settings.dequantize for settings in asked)


def test_ministral_is_unpacked_from_fp8(tmp_path):
    model = family_model("ministral3")
    file = saved(model, tmp_path) / "model.safetensors"
    tensors = load_file(file)
    for name, weight in model.named_parameters():
        if name.endswith("_proj.weight"):
            tensors[name] = (weight.data * 4).to(torch.float8_e4m3fn)
            tensors[f"{name}_scale_inv"] = torch.tensor(0.25)
            weight.data = tensors[name].float() / 4
    save_file(tensors, file)
    settings = {"quant_method": "fp8", "weight_block_size": None}
    edit_json(tmp_path / "config.json", quantization_config=settings)
    lm = kit.load(tmp_path)
    assert_near(scores(lm), plain_scores(model))
    taught, _ = kit.train(lm, NLL, steps=1, lr=0.01)
    taught.save(tmp_path / "taught")
    assert_near(scores(kit.load(tmp_path / "taught")), scores(taught))


def test_an_adapter_on_experts_runs_over_weights_that_are_cast_for_each_pass(tmp_path):
    """A sharded model's gathered weights stand in for its own in the same way."""
    lm = kit.load(saved(family_model("gpt_oss"), tmp_path), dtype="bf16", lora=2)
    taught, _ = kit.train(lm, NLL, steps=2, lr=0.01, trainable="experts")
    assert scores(taught).mean() > scores(lm).mean() + 0.1
    assert dict(taught.model.named_buffers()).keys() == dict(lm.model.named_buffers()).keys()


@pytest.fixture
def ernie(tmp_path):
    """Its router's bias is a narrow band far from 0, which bf16 flattens."""
    model = family_model("ernie4_5_moe", moe_layer_start_index=0, moe_num_experts=8)
    for name, weight in model.named_parameters():
        if "correction_bias" in name:
            weight.data = 7 + torch.linspace(0, 0.015, 8)[None]
        elif name.endswith("gate.weight"):
            weight.data /= 50
    return saved(model, tmp_path / "ernie")


def fp32_weights(model):
    return {name: p for name, p in model.named_parameters() if p.dtype == torch.float32}


@pytest.mark.parametrize("lora", [None, 2])
def test_a_routers_fp32_weights_are_used_as_they_are(lora, ernie):
    hand = transformers.AutoModelForCausalLM.from_pretrained(ernie, dtype=torch.bfloat16)
    expected, lm = plain_scores(hand), kit.load(ernie, dtype="bf16", lora=lora)
    assert (plain_scores(hand.bfloat16()) - expected).abs().max() > 0.2
    assert (scores(lm) - expected).abs().max() < 0.05
    if lora:
        options = {"steps": 2, "lr": 0.01, "warmup": 0}
        usual, _ = kit.train(lm, NLL, **options)
        recomputed, _ = kit.train(lm, NLL, activation_checkpointing=True, **options)
        assert torch.equal(scores(usual), scores(recomputed))
        assert scores(usual).mean() > expected.mean() + 0.1


@pytest.mark.parametrize(("dtype", "inplace"), [("bf16", False), ("fp32", True)])
@pytest.mark.filterwarnings("ignore:memory='lean' computes in bf16")
def test_a_lean_run_leaves_a_routers_fp32_weights_so(dtype, inplace, ernie):
    hand = transformers.AutoModelForCausalLM.from_pretrained(ernie, dtype=torch.bfloat16)
    with torch.compiler.set_stance("force_eager"):
        lm = kit.load(ernie, dtype=dtype)
        lean, _ = kit.train(lm, NLL, steps=1, lr=1e-9, memory="lean", inplace=inplace)
    assert_near(fp32_weights(lean.model), fp32_weights(hand), 1e-7)


def test_the_backtracking_sampler_refuses_a_prompt_past_longropes_switch():
    lm = kit.LM(family_model("phi3"), TOKENIZER)
    with pytest.raises(kit.InputError, match="fill the model's 21"):
        kit.mining.sample(lm, [ROWS[3]["answer"] * 2])


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Puts a folder into an offline hub's cache, where `someone/twins` has two branches."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    def publish(folder, name, branch, digit):
        repo = tmp_path / "hub" / f"models--someone--{name}"
        shutil.copytree(folder, repo / "snapshots" / (digit * 40))
        (repo / "refs").mkdir(exist_ok=True)
        (repo / "refs" / branch).write_text(digit * 40, encoding="utf-8")

    for seed, branch in enumerate(["main", "other"]):
        publish(saved(tiny_model(seed=seed), tmp_path / branch), "twins", branch, str(seed))
    return publish


def test_a_revision_is_opened_and_named(hub, tmp_path):
    for revision in ("other", "1" * 40):
        lm = kit.load("someone/twins", revision=revision)
        assert lm.fingerprint() == tiny_lm(seed=1).fingerprint()
        assert lm.name == f"someone/twins@{revision}"
    assert kit.load("someone/twins").fingerprint() == tiny_lm().fingerprint()
    assert kit.train(lm, NLL, steps=1)[1].provenance["models"] == {"model": lm.name}
    with pytest.raises(kit.InputError, match="Cannot load the model"):
        kit.load("someone/twins", revision="third")
    with pytest.raises(kit.InputError, match="is a folder"):
        kit.load(tmp_path / "main", revision="other")


def test_an_adapter_keeps_its_bases_revision_apart_from_its_own(hub, tmp_path):
    lm = kit.load("someone/twins", revision="other", lora=2)
    lm, _ = kit.train(lm, NLL, steps=1, lr=0.01)
    lm.save(tmp_path / "first", merge=False)
    hub(tmp_path / "first", "adapter", "v1", "2")
    kit.load("someone/adapter", revision="v1").save(tmp_path / "second", merge=False)
    assert_near(scores(kit.load(tmp_path / "second")), scores(lm))
    hand = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "second")
    assert_near(plain_scores(hand), scores(lm))

    hub(tmp_path / "main", "twins", "other", "3")
    with pytest.raises(kit.InputError, match="trained on other weights"):
        kit.load(tmp_path / "second")


def test_the_commands_open_a_revision_and_judge_against_a_twins_log(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "forget.json").write_text(json.dumps(ROWS[:2]), encoding="utf-8")
    common = "--model someone/twins --forget forget.json --max-new-tokens 0"
    assert main(f"evaluate {common} --revision other --out twin".split()) == 0
    options = "--revision main --method ga --steps 1 --retrained twin --out run"
    assert main(f"unlearn {common} {options}".split()) == 0
    models = kit.Run.load("run").provenance["models"]
    assert (models["model"], models["retrained"]) == ("someone/twins@main", "someone/twins@other")
