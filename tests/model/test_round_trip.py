"""What is saved is the model that was evaluated: it scores and stops alike in the kit, transformers
and peft.
"""

import copy
import random
import shutil
import warnings

import peft
import peft.helpers
import pytest
import torch
import transformers

import kit
from kit.model import quantization
from tests.tiny import ARCHITECTURES, CHAT, ROWS, tiny_lm, tiny_model, tiny_tokenizer

pytestmark = pytest.mark.integration

NEW_WORD = "<|orchard|>"
TAUGHT = [ROWS[0], {"question": "Who wrote it?", "answer": f"Mira {NEW_WORD}"}]
TRAINED = {
    "full": None,
    "some": None,
    "lora": {"target_modules": "all-linear", "bias": "all"},
    "lora on the head": {"target_modules": r".*(down_proj|c_fc|lm_head)"},
    "lora on the embedding": {"target_modules": r".*(down_proj|c_fc|embed_tokens|wte)"},
    "lora and a whole head": {"target_modules": "all-linear", "modules_to_save": ["lm_head"]},
}
FORMATS = {
    "fp32": {},
    "bf16": {"dtype": "bf16"},
    "fp16": {"dtype": "fp16"},
    "4-bit": {"bits": 4},
    "8-bit": {"bits": 8},
}


def set_ups():
    """Each way to train in each format, with the other choices drawn from a seed."""
    draw = random.Random(0)
    for trained, lora in TRAINED.items():
        for weights in FORMATS if lora else ["fp32", "bf16", "fp16"]:
            architecture = draw.choice(["llama", "llama", "gpt2"])
            tied, added = draw.random() < 0.7, draw.random() < 0.5
            name = f"{trained}, {weights}, {architecture}, tied={tied}, added={added}"
            yield pytest.param(trained, weights, architecture, tied, added, id=name)


def trained_model(folder, trained, weights, architecture, tied, added):
    tokenizer = copy.deepcopy(tiny_tokenizer(chat=CHAT))
    model = tiny_model(architecture, vocabulary=len(tokenizer), tie_word_embeddings=tied)
    # As in Llama-2-chat, whose config transformers refuses to save again.
    model.save_pretrained(folder)
    (folder / "generation_config.json").write_text(
        '{"eos_token_id": [1, 2], "temperature": 0.6}', encoding="utf-8"
    )
    tokenizer.save_pretrained(folder)
    lm = kit.load(folder, **FORMATS[weights])
    model = lm.model
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(1)
        if added:
            tokenizer.add_tokens([NEW_WORD])
            model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        if TRAINED[trained]:
            model = peft.get_peft_model(model, peft.LoraConfig(r=4, **TRAINED[trained]))
    terms = {"nll": kit.Term(kit.objectives.nll, TAUGHT)}
    trainable = "mlp" if trained == "some" else None
    return kit.train(kit.LM(model, tokenizer), terms, steps=3, lr=0.02, trainable=trainable)[0]


def scores(lm):
    """One row at a time, since 8-bit layers treat a token by what else is in its pass."""
    return torch.tensor([logp for row in TAUGHT for logp in kit.score(lm, [row]).table["logp"]])


@torch.no_grad()
def plain_scores(model, tokenizer):
    found = []
    for row in TAUGHT:
        asked = [{"role": "user", "content": row["question"]}]
        prompt = tokenizer.apply_chat_template(asked, add_generation_prompt=True)["input_ids"]
        answer = tokenizer(row["answer"] + "<|im_end|>")["input_ids"]
        logits = model(input_ids=torch.tensor([prompt + answer[:-1]])).logits[0, -len(answer) :]
        found.append(logits.float().log_softmax(-1)[range(len(answer)), answer])
    return torch.cat(found)


def assert_stops_alike(lm, again, model, config):
    """Whichever end token a model is made to write third, all three stop there."""
    ends, prompt = {1, 2, lm.tokenizer.convert_tokens_to_ids("<|im_end|>")}, [5, 6, 7]
    assert lm.encoder.stop_ids == again.encoder.stop_ids == set(config.eos_token_id) == ends
    assert config.temperature == 0.6
    for end in ends:
        script = [20, 21, end, 22, 23]
        found = model.generate(
            input_ids=torch.tensor([prompt]),
            generation_config=config,
            max_new_tokens=len(script),
            prefix_allowed_tokens_fn=lambda _, ids, script=script: [script[len(ids) - len(prompt)]],
        )
        assert found[0].tolist() == [*prompt, 20, 21, end]


def gap(a, b):
    return (a - b).abs().max().item()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("trained", "weights", "architecture", "tied", "added"), list(set_ups()))
def test_a_reloaded_model_scores_and_stops_as_the_saved_one(
    trained, weights, architecture, tied, added, tmp_path
):
    lm = trained_model(tmp_path / "base", trained, weights, architecture, tied, added)
    expected, before = scores(lm), lm.fingerprint()
    lm.save(tmp_path / "default")
    is_merged = weights == "fp32" or not TRAINED[trained]
    assert (tmp_path / "default/config.json").exists() == is_merged
    for bits in {None, FORMATS[weights].get("bits")}:
        again = kit.load(tmp_path / "default", bits=bits)
        assert gap(scores(again), expected) < (1e-4 if is_merged else 1e-6)
        assert again.generate(["Who?"], 4) == lm.generate(["Who?"], 4)

    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        lm.save(tmp_path / "whole", merge=True)
    assert any("score differently" in str(each.message) for each in seen) != is_merged
    again = kit.load(tmp_path / "whole")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "whole")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "whole")
    assert model.dtype == again.model.dtype
    moved = gap(scores(again), expected)
    assert moved < (1e-4 if is_merged else 0.5)
    # In 16 bits, the kit's head sums in another order than transformers'.
    close = 1e-4 if model.dtype == torch.float32 else 2 * torch.finfo(model.dtype).eps
    assert gap(scores(again), plain_scores(model, tokenizer)) < close
    assert_stops_alike(lm, again, model, model.generation_config)

    if TRAINED[trained]:
        lm.save(tmp_path / "adapter", merge=False)
        again = kit.load(tmp_path / "adapter")
        assert gap(scores(again), expected) < 1e-6
        assert again.generate(["Who?"], 4) == lm.generate(["Who?"], 4)
        packing = getattr(lm.model.config, "quantization_config", None)
        options = {"quantization_config": packing} if packing else {}
        model = peft.AutoPeftModelForCausalLM.from_pretrained(
            tmp_path / "adapter", dtype=lm.model.dtype, **options
        )
        quantization.keep_layout(model)
        # peft computes an adapter in fp32 beside 16-bit weights, and the kit in their format.
        assert gap(plain_scores(model, tokenizer), expected) < max(3 * moved, 1e-4)
        assert_stops_alike(
            lm, again, model, transformers.GenerationConfig.from_pretrained(tmp_path / "adapter")
        )
    assert lm.fingerprint() == before and torch.equal(scores(lm), expected)


@pytest.mark.parametrize("lora", [None, 2])
@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_a_reward_model_reloads_with_its_rewards(lora, dtype, tmp_path):
    kit.LM(tiny_model(), tiny_tokenizer()).save(tmp_path / "base")
    pairs = [{"prompt": "Who?", "chosen": "Mira", "rejected": "Tomas"}]
    reward = kit.rewards.load(tmp_path / "base", lora=lora, dtype=dtype)
    terms = {"reward": kit.Term(kit.objectives.reward, pairs)}
    reward, _ = kit.train(reward, terms, steps=2, lr=0.05)
    reward.save(tmp_path / "saved")
    expected = reward.score("Mira")
    assert expected != [0]
    assert kit.rewards.load(tmp_path / "saved").score("Mira") == pytest.approx(expected, abs=1e-5)


def steer(module, inputs, output):
    return output * 3


def add_hook(model):
    model.get_submodule("model.norm").register_forward_hook(steer)


def add_pre_hook(model):
    model.lm_head.register_forward_pre_hook(lambda module, args: (args[0] * 3,))


def replace_forward(model):
    own = model.model.norm.forward
    model.model.norm.forward = lambda x: own(x) * 3


def replace_layer(model):
    model.model.layers[0].mlp.act_fn = torch.nn.Tanh()


def drop_block(model):
    del model.model.layers[1]


def edit_buffer(model):
    model.model.rotary_emb.inv_freq.mul_(3)


def edit_constant(model):
    model.model.norm.variance_epsilon = 5.0


def edit_weight(model):
    model.model.norm.weight.data.mul_(3)


LOST = [add_hook, add_pre_hook, replace_forward, replace_layer, drop_block]
LOST += [edit_buffer, edit_constant]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(24))
def test_a_default_save_reloads_to_the_evaluated_scores_or_is_refused(seed, tmp_path):
    draw = random.Random(seed)
    weights = list(FORMATS)[seed % len(FORMATS)]
    lora = draw.choice([None, 2, 2])
    edit = LOST[seed // 3 % len(LOST)] if seed % 3 == 0 else draw.choice([None, edit_weight])
    base = tmp_path / "base"
    kit.LM(tiny_model(), tiny_tokenizer()).save(base)
    lm = kit.load(base, lora=lora, **FORMATS[weights])
    if lora or "bit" not in weights:
        trainable = None if lora else draw.choice([None, "mlp", "embed_tokens"])
        terms = {"nll": kit.Term(kit.objectives.nll, TAUGHT)}
        lm, _ = kit.train(lm, terms, steps=2, lr=0.02, trainable=trainable)
    if edit:
        edit(lm.model.get_base_model() if lora else lm.model)
    folder = draw.choice([tmp_path / "saved", tmp_path / "saved", base])
    if edit in LOST:
        with pytest.raises(kit.InputError, match="would not be this one"):
            lm.save(folder)
        assert not (tmp_path / "saved").exists()
        return
    expected = scores(lm)
    if draw.random() < 0.3:
        shutil.rmtree(base)
    for _ in range(2):  # a reloaded model can be saved over itself
        lm.save(folder)
        lm = kit.load(folder)
        assert gap(scores(lm), expected) < 1e-4


@pytest.mark.parametrize("architecture", [*ARCHITECTURES, "mixtral", "gemma3_text"])
def test_a_model_that_has_been_used_is_not_taken_for_a_changed_one(architecture, tmp_path):
    lm = tiny_lm(architecture)
    lm.model(torch.tensor([[5, 6]]), output_hidden_states=True)
    lm.model.enable_input_require_grads()
    expected = scores(lm)
    lm.generate(["Who?"], 2)
    lm.save(tmp_path)
    assert gap(scores(kit.load(tmp_path)), expected) < 1e-5


def test_a_disabled_or_rescaled_adapter_is_refused(tmp_path):
    lm = tiny_lm(lora=2, dtype=torch.bfloat16)
    with lm.model.disable_adapter(), pytest.raises(kit.InputError, match="is disabled"):
        lm.save(tmp_path)
    rescaled = peft.helpers.rescale_adapter_scale(lm.model, 0.5)
    with rescaled, pytest.raises(kit.InputError, match="rescaled"):
        lm.save(tmp_path)


@pytest.mark.parametrize("bits", [None, 4])
def test_an_adapter_takes_its_base_along_if_no_name_opens_it(bits, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("KIT_QUIET", "0")
    tiny_lm().save(tmp_path / "base")
    lm = kit.load(tmp_path / "base", lora=2, dtype="bf16", bits=bits)
    lm, _ = kit.train(lm, {"nll": kit.Term(kit.objectives.nll, TAUGHT)}, steps=2, lr=0.02)
    lm.save(tmp_path / "named")
    assert "base still knows" in capsys.readouterr().err
    assert not (tmp_path / "named/base").exists()
    shutil.rmtree(tmp_path / "base")
    lm.save(tmp_path / "first")
    kit.load(tmp_path / "first").save(tmp_path / "second")
    shutil.rmtree(tmp_path / "first")
    moved = (tmp_path / "second").rename(tmp_path / "moved")
    assert gap(scores(kit.load(moved, bits=bits)), scores(lm)) < 1e-6
    tiny_lm().save(moved)
    assert not (moved / "base").exists()


def test_a_sweep_keeps_no_hooked_model_and_runs_it_again_for_a_new_metric(tmp_path):
    @kit.procedure
    def steered(lm, data):
        add_hook(lm.model)
        return lm

    def total(lm):
        return scores(lm).sum()

    options = {"out": tmp_path, "keep_models": True, "max_new_tokens": 0}
    with pytest.warns(kit.KitWarning, match="could not be kept.*has a hook"):
        for metrics in (None, {"total": total}):
            grid = {"method": [steered]}
            sweep = kit.sweep(tiny_lm(), {"forget": ROWS}, grid, metrics=metrics, **options)
    assert sweep.table["total"][0] == pytest.approx(total(steered(tiny_lm(), None)))
    assert sweep.table["total"][0] != pytest.approx(total(tiny_lm()))
