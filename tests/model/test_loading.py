"""Checkpoints as others publish them, quantised bases, and set-ups that the kit must refuse or
name.
"""

import io
import json
import os
import shutil
import sys
import warnings

import peft
import pytest
import sentencepiece
import torch
import transformers
from huggingface_hub import constants

import kit
from kit.__main__ import main
from kit.model.parameters import read
from tests.spying import same_weights, weights
from tests.tiny import ROWS, tiny_lm, tiny_model, tiny_tokenizer

NLL = {"nll": kit.Term(kit.objectives.nll, ROWS[:2])}
NPO = {"npo": kit.Term(kit.objectives.npo, ROWS[:2])}


def logp(lm):
    return kit.score(lm, ROWS[:2]).table.logp.tolist()


@pytest.fixture
def base(tmp_path):
    tiny_lm().save(tmp_path / "base")
    return tmp_path / "base"


@pytest.fixture
def pickled(tmp_path):
    """A checkpoint with .bin weights and no tokenizer."""
    model = tiny_model()
    model.config.save_pretrained(tmp_path / "pickled")
    torch.save(model.state_dict(), tmp_path / "pickled" / "pytorch_model.bin")
    return tmp_path / "pickled"


@pytest.mark.parametrize("architecture", ["phi", "qwen2", "gpt2", "gpt_neox", "llama"])
def test_a_folder_with_no_tokenizer_needs_one_named(architecture, base, tmp_path):
    tiny_model(architecture).save_pretrained(tmp_path / "bare")
    with pytest.raises(kit.InputError, match=r"tokenizer=.*--tokenizer"):
        kit.load(tmp_path / "bare")
    for tokenizer in (base, tiny_tokenizer()):
        assert logp(kit.load(tmp_path / "bare", tokenizer=tokenizer)) == pytest.approx(
            logp(tiny_lm(architecture))
        )


def test_a_tokenizer_that_is_too_large_for_the_model_is_refused(base, tmp_path):
    tiny_model(vocabulary=100).save_pretrained(tmp_path / "small")
    with pytest.raises(kit.InputError, match="400 tokens and the model 100"):
        kit.load(tmp_path / "small", tokenizer=base)


def test_a_folder_whose_only_tokenizer_file_is_sentencepieces_loads(tmp_path):
    file, texts = io.BytesIO(), [text for row in ROWS for text in row.values()]
    options = {"vocab_size": 350, "model_type": "bpe", "byte_fallback": True, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_writer=file, **options
    )
    tiny_model().save_pretrained(tmp_path)
    (tmp_path / "tokenizer.model").write_bytes(file.getvalue())
    (tmp_path / "tokenizer_config.json").write_text(
        '{"tokenizer_class": "LlamaTokenizer"}', encoding="utf-8"
    )
    expected = sentencepiece.SentencePieceProcessor(model_proto=file.getvalue()).encode(texts[3])
    assert kit.load(tmp_path).encoder.ids(texts[3]) == expected


def test_an_adapter_on_pickled_weights_is_saved_and_opened_on_request(pickled, base, tmp_path):
    with pytest.raises(kit.InputError, match=r"allow_pickle=True \(--allow-pickle\)"):
        kit.load(pickled, tokenizer=base)
    lm, _ = kit.train(kit.load(pickled, tokenizer=base, lora=2, allow_pickle=True), NLL, steps=1)
    lm.save(tmp_path / "adapter", merge=False)
    with pytest.raises(kit.InputError, match="allow_pickle"):
        kit.load(tmp_path / "adapter")
    assert logp(kit.load(tmp_path / "adapter", allow_pickle=True)) == logp(lm)


@pytest.mark.parametrize("allow_pickle", [False, True])
def test_a_hub_repository_of_pickles_is_never_sent_for_conversion(
    allow_pickle, pickled, monkeypatch
):
    """The hub is played by the folder: transformers takes its path for hub names, and finds only
    these files.
    """
    library, asked, before = transformers.modeling_utils, [], dict(os.environ)

    def served(name, file, **options):
        return str(pickled / file) if (pickled / file).exists() else None

    monkeypatch.setattr(library, "cached_file", served)
    monkeypatch.setattr(
        library, "has_file", lambda name, file, **options: served(name, file) is not None
    )
    monkeypatch.setattr(library, "is_offline_mode", lambda: False)
    monkeypatch.setattr(
        library, "auto_conversion", lambda *args, **options: pytest.fail("conversion was requested")
    )
    monkeypatch.setattr(library, "Thread", lambda **options: asked.append(options))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    options = {"offline": False, "allow_pickle": allow_pickle, "config": tiny_model().config}
    options["generation_config"] = transformers.GenerationConfig()
    if allow_pickle:
        assert read(transformers.LlamaForCausalLM, "someone/pickled", **options).num_parameters()
    else:
        with pytest.raises(OSError, match="safetensors"):
            read(transformers.LlamaForCausalLM, "someone/pickled", **options)
    assert not asked and dict(os.environ) == before


def test_the_command_takes_a_tokenizer_pickles_and_bits(pickled, base, tmp_path):
    (tmp_path / "forget.json").write_text(json.dumps(ROWS[:2]), encoding="utf-8")
    flags = [
        "--model",
        pickled,
        "--tokenizer",
        base,
        "--allow-pickle",
        "--bits",
        4,
        "--lora",
        2,
        "--save-adapter",
    ]
    flags += [
        "--forget",
        tmp_path / "forget.json",
        "--method",
        "ga",
        "--steps",
        1,
        "--max-new-tokens",
        0,
    ]
    assert main(["unlearn", *map(str, flags), "--out", str(tmp_path / "out")]) == 0
    assert kit.load(tmp_path / "out" / "model", allow_pickle=True).model.is_loaded_in_4bit


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("setup", ["added tokens", "quantised base", "on the hub", "dora"])
def test_an_adapter_that_peft_saved_opens(setup, base, tmp_path, monkeypatch):
    if setup == "quantised base":
        kit.load(base, bits=4).model.save_pretrained(base := tmp_path / "packed")
        tiny_tokenizer().save_pretrained(base)
    lm, name = kit.load(base), tmp_path / "adapter"
    if setup == "added tokens":
        lm.tokenizer.add_tokens(["Paris"])
        lm.tokenizer.add_tokens(["France?"])
        lm.model.resize_token_embeddings(len(lm.tokenizer), mean_resizing=False)
        lm.tokenizer.save_pretrained(name)
    options = {"init_lora_weights": False, "use_dora": setup == "dora", "task_type": "CAUSAL_LM"}
    adapted = peft.get_peft_model(
        lm.model, peft.LoraConfig(r=2, target_modules="all-linear", **options)
    )
    adapted.save_pretrained(name)
    if setup == "on the hub":
        repo = tmp_path / "models--someone--adapter"
        shutil.move(name, repo / "snapshots" / ("0" * 40))
        (repo / "refs").mkdir()
        (repo / "refs" / "main").write_text("0" * 40, encoding="utf-8")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        name = "someone/adapter"
    opened = kit.load(name)
    assert logp(opened) == pytest.approx(logp(kit.LM(adapted, lm.tokenizer)), abs=1e-5)
    for merge in (True, False):
        opened.save(tmp_path / f"saved {merge}", merge=merge)
        assert logp(kit.load(tmp_path / f"saved {merge}")) == pytest.approx(logp(opened), abs=1e-4)


@pytest.mark.parametrize("bits", [4, 8])
def test_a_quantised_base_is_shared_counted_whole_and_left_as_it_was(bits, base):
    lm = kit.load(base, bits=bits, lora=2)
    before = logp(lm)
    trained, run = kit.train(lm, NPO, steps=2, lr=0.05)
    assert run.history["npo"][1] < run.history["npo"][0] and logp(lm) == before
    packed = [name for name, p in lm.model.named_parameters() if not p.is_floating_point()]
    assert len(packed) == 14 and all(
        trained.model.get_parameter(n) is lm.model.get_parameter(n) for n in packed
    )
    assert lm.size == kit.load(base, lora=2).size
    table = kit.recovery.quantisation(trained, {"forget": ROWS[:2]}, bits=[16]).summary
    assert list(table["forget_prob"]) == pytest.approx([table["forget_prob"].iloc[0]] * 2, rel=0.05)


def test_a_cpu_with_avx512_does_not_repack_the_weights(base, monkeypatch):
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: True)
    lm = kit.load(base, bits=4, lora=2)
    before = lm.fingerprint()
    assert logp(lm) and lm.fingerprint() == before


@pytest.mark.parametrize("bits", [4, 8])
def test_an_adapter_on_a_quantised_base_notices_that_the_base_has_changed(bits, base, tmp_path):
    lm, other = kit.load(base, bits=bits, lora=2), tiny_lm()
    lm.save(tmp_path / "adapter", merge=False)
    other.model.model.layers[1].mlp.up_proj.weight.data[0].neg_()
    other.save(base)
    with pytest.raises(kit.InputError, match=r"up_proj\.weight differs"):
        lm.save(tmp_path / "again", merge=False)
    with pytest.raises(kit.InputError, match="trained on other weights"):
        kit.load(tmp_path / "adapter")


def test_bad_uses_of_bits_are_explained(base, monkeypatch):
    with pytest.raises(kit.InputError, match="bits must be 4 or 8"):
        kit.load(base, bits=16)
    for lora, trainable in ((None, None), (2, "mlp")):
        with pytest.raises(kit.InputError, match=r"cannot be trained.*lora="):
            kit.train(kit.load(base, bits=4, lora=lora), NLL, steps=1, trainable=trainable)
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)
    with pytest.raises(kit.InputError, match="pip install bitsandbytes"):
        kit.load(base, bits=4)


def test_an_offloaded_model_is_refused(base, tmp_path):
    places = {"model": "cpu", "lm_head": "disk"}
    model = transformers.AutoModelForCausalLM.from_pretrained(
        base, device_map=places, offload_folder=tmp_path / "disk"
    )
    with pytest.raises(kit.InputError, match=r"offloaded.*bits=4"):
        kit.LM(model, tiny_tokenizer())


def test_bf16_on_a_cpu_is_refused_over_frozen_fp16_weights_and_works_if_all_train(base):
    with pytest.raises(kit.InputError, match="frozen float16"):
        kit.train(kit.load(base, dtype="fp16", lora=2), NPO, steps=1, precision="bf16")
    _, run = kit.train(kit.load(base, dtype="fp16"), NPO, steps=1, precision="bf16")
    assert (run.status, run.settings["computed_in"]) == ("finished", "bf16")


@pytest.mark.parametrize(
    ("variable", "harmless", "value", "message"),
    [
        (
            "MIXED_PRECISION",
            "no",
            "bf16",
            r"mixed precision \(bf16\) is ignored: this run is in fp32",
        ),
        ("GRADIENT_ACCUMULATION_STEPS", "1", "4", r"gradient accumulation \(4\) is ignored"),
        ("DYNAMO_BACKEND", "NO", "INDUCTOR", r"compile backend \(inductor\) is ignored"),
    ],
)
def test_a_launchers_setting_is_named_as_ignored(variable, harmless, value, message, monkeypatch):
    monkeypatch.setenv(f"ACCELERATE_{variable}", value)
    with pytest.warns(kit.KitWarning, match=message):
        launched, _ = kit.train(tiny_lm(), NLL, steps=1)
    monkeypatch.setenv(f"ACCELERATE_{variable}", harmless)
    with warnings.catch_warnings(action="error", category=kit.KitWarning):
        plain, _ = kit.train(tiny_lm(), NLL, steps=1)
    assert same_weights(weights(launched), weights(plain))


@pytest.mark.parametrize("options", [{}, {"lora": 2}, {"dtype": "bf16"}])
@pytest.mark.parametrize(
    "edit", [lambda p: p.mul_(0.5), lambda p: p.data.mul_(0.5), lambda p: p.view(-1)[:1].fill_(9)]
)
def test_changing_a_trained_copy_in_place_spares_the_original_and_the_reverse(options, edit, base):
    for edited in (0, 1):
        lm = kit.load(base, **options)
        pair = (
            lm,
            kit.train(lm, NLL, steps=1, trainable=None if "lora" in options else "layers.1.mlp")[0],
        )
        before = [weights(each) for each in pair]
        with torch.no_grad():
            for parameter in pair[edited].model.parameters():
                edit(parameter)
        assert [
            same_weights(weights(each), old) for each, old in zip(pair, before, strict=True)
        ] == [
            edited,
            not edited,
        ]


def test_a_base_stays_shared_through_training_scoring_and_saving_an_adapter(base, tmp_path):
    lm = kit.load(base, lora=2)
    trained, _ = kit.train(lm, NPO, steps=1)
    (
        trained.generate(["Who?"], 2),
        trained.fingerprint(),
        trained.save(tmp_path / "adapter", merge=False),
    )
    address = torch._C._data_address
    own = [
        n
        for n, p in trained.model.named_parameters()
        if address(p) != address(lm.model.get_parameter(n))
    ]
    assert own and all("lora_" in name for name in own)


def test_adapters_that_peft_ties_together_are_refused_before_training(tmp_path):
    tiny_lm(tie_word_embeddings=True).save(tmp_path)
    lm = kit.load(
        tmp_path, lora={"r": 2, "target_modules": ["embed_tokens"], "ensure_weight_tying": True}
    )
    with pytest.raises(kit.InputError, match="ensure_weight_tying=True"):
        kit.unlearn(lm, {"forget": ROWS[:2]}, "ga", steps=1, report=False)
