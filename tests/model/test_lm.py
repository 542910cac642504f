"""Loading, saving, generating and fingerprints."""

import json
import shutil

import pytest
import torch
import transformers

import kit
from kit.model import generation
from tests import plain
from tests.paths import FIXTURES
from tests.plain import assert_near
from tests.spying import passes, same_weights, weights
from tests.tiny import ARCHITECTURES, CHAT, ROWS, tiny_lm, tiny_tokenizer

NLL = {"loss": kit.Term(kit.objectives.nll, ROWS)}
PHI = kit.Template("Question: {prompt}\n", "Answer: {answer}")


def logp(lm):
    return kit.score(lm, ROWS).table.logp.tolist()


def load(path, **options):
    return kit.load(path, device="cpu", **options)


@pytest.fixture
def folder(tmp_path):
    tiny_lm().save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_batched_decoding_in_rounds_equals_one_token_at_a_time(architecture, monkeypatch):
    monkeypatch.setattr(generation, "_FIRST_ROUND", 2)
    lm, prompts, budgets = (
        tiny_lm(architecture),
        [[5, 6, 7, 8, 9], [20, 21], [30], [40]],
        [3, 5, 4, 0],
    )
    expected = [
        plain.greedy(lm.model, prompt, most, 1)
        for prompt, most in zip(prompts, budgets, strict=True)
    ]
    assert lm.continue_ids(prompts, budgets) == expected


@pytest.mark.parametrize(
    "options", [{}, {"template": PHI}, {"tokenizer": tiny_tokenizer(chat=CHAT)}]
)
def test_a_taught_model_generates_its_answers_and_stops(options):
    rows = [ROWS[0], ROWS[2]]
    lm, _ = kit.train(
        tiny_lm(**options), {"a": kit.Term(kit.objectives.nll, rows)}, steps=30, lr=0.04
    )
    # A checkpoint's own decoding settings must not apply.
    lm.model.generation_config.update(
        do_sample=True, temperature=9.0, repetition_penalty=50.0, min_new_tokens=20
    )
    assert lm.generate(row["question"] for row in rows) == [row["answer"] for row in rows]
    assert lm.generate(ROWS[2]["question"], max_new_tokens=0) == [""]
    assert lm.model.generation_config.repetition_penalty == 50.0


def test_decoding_stops_at_the_models_last_position():
    lm, prompts = tiny_lm("gpt2", max_position_embeddings=16), [[5] * 14, [6, 7]]
    assert lm.continue_ids(prompts, [99, 99]) == [
        plain.greedy(lm.model, p, 16 - len(p), 1) for p in prompts
    ]


def test_sampling_is_seeded_and_leaves_the_random_state_alone():
    lm, state = tiny_lm(), torch.get_rng_state()
    first, again, other = (lm.sample_ids([5], 3, 4, seed=seed) for seed in (0, 0, 1))
    assert first == again != other and torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["Who", " was" * 40],), "Prompt 1 is"),
        (([ROWS[0]],), "Prompt 0 must be text"),
        (("Who", -1), "max_new_tokens"),
    ],
)
def test_bad_prompts_are_named(arguments, message):
    with pytest.raises(kit.InputError, match=message):
        tiny_lm(max_length=32).generate(*arguments)


@pytest.mark.parametrize(
    "options",
    [
        {"template": PHI, "max_length": 64},
        {"architecture": "gpt2"},
        {
            "tokenizer": tiny_tokenizer(chat=CHAT),
            "template": kit.Template(system="Hé", chat_kwargs={"a": 1}),
        },
    ],
)
def test_a_saved_model_loads_with_its_template_and_fingerprint(options, tmp_path):
    lm = tiny_lm(**options)
    lm.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (loaded.template, loaded.max_length) == (lm.template, lm.max_length)
    assert logp(loaded) == logp(lm) and loaded.fingerprint() == lm.fingerprint()
    assert (
        load(tmp_path / "model", template="plain").encoder.prompt_text("q")
        == "Question: q\nAnswer:"
    )


def test_lora_is_merged_into_a_folder_that_plain_transformers_opens(tmp_path):
    lm = tiny_lm(lora=2)
    before = weights(lm)
    lm.save(tmp_path / "model")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    found = plain.forward(
        model, transformers.AutoTokenizer.from_pretrained(tmp_path / "model"), ROWS
    )
    assert_near(found.logp[found.mask], logp(lm))
    assert same_weights(weights(lm), before)


def test_small_updates_to_a_bf16_model_survive_saving(tmp_path):
    trained, _ = kit.train(tiny_lm(dtype=torch.bfloat16), NLL, steps=1, lr=1e-5, trainable="mlp")
    assert len(trained.generate(["Who?"], 2)) == 1
    trained.save(tmp_path / "model")
    opened = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "model", dtype="float32")
    assert same_weights(
        dict(opened.named_parameters()), {name: p.float() for name, p in weights(trained).items()}
    )


def test_load_gives_fp32_with_dropout_off_unless_asked(tmp_path):
    tiny_lm("gpt2", dtype=torch.bfloat16).save(tmp_path / "model")
    assert load(tmp_path / "model").model.dtype == torch.bfloat16
    (tmp_path / "model" / "kit.json").unlink()  # as a checkpoint from elsewhere
    wide, narrow = load(tmp_path / "model"), load(tmp_path / "model", dtype="bf16")
    assert (wide.model.dtype, narrow.model.dtype) == (torch.float32, torch.bfloat16)
    assert not any(module.training for module in wide.model.modules())
    assert_near(logp(narrow), logp(wide), 0.02)


def test_a_token_that_is_added_later_changes_the_fingerprint(folder):
    lm = load(folder)
    before = lm.fingerprint()
    lm.tokenizer.add_tokens(["Tenbrook"])
    assert lm.fingerprint() != before


def test_a_new_adapter_changes_nothing_and_starts_the_same_each_time(folder):
    first, second, wider = (load(folder, lora=lora) for lora in (2, {"r": 2}, True))
    assert logp(first) == pytest.approx(logp(load(folder)))
    assert first.fingerprint() == second.fingerprint() != wider.fingerprint()
    assert all(p.requires_grad == ("lora_" in name) for name, p in first.model.named_parameters())


def test_the_stored_format_opens(folder):
    shutil.copy(FIXTURES / "model" / "kit.json", folder)
    assert (load(folder).template, load(folder).max_length) == (PHI, 64)


@pytest.mark.parametrize(
    ("edit", "message"), [({"version": 2}, "format version 2"), ({"template": 3}, "is damaged")]
)
def test_unreadable_settings_are_explained(folder, edit, message):
    file = folder / "kit.json"
    file.write_text(json.dumps(json.loads(file.read_bytes()) | edit), encoding="utf-8")
    with pytest.raises(kit.InputError, match=message):
        load(folder)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "int3"}, "Unknown dtype"),
        ({"device": "abacus"}, "no device 'abacus'"),
        ({"template": "chatml"}, "Unknown template"),
        ({"max_length": 999}, "context of 256"),
        ({"max_length": 0}, "context of 256"),
        ({"lora": {"rank": 2}}, "cannot be applied"),
    ],
)
def test_bad_load_options_are_explained(folder, options, message):
    with pytest.raises(kit.InputError, match=message):
        kit.load(folder, **options)


def test_a_folder_with_no_model_is_explained(tmp_path):
    with pytest.raises(kit.InputError, match="Cannot load the model"):
        load(tmp_path)


def test_pickled_weights_are_read_only_on_request(folder):
    torch.save(tiny_lm().model.state_dict(), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(kit.InputError, match="safetensors"):
        load(folder)
    assert logp(load(folder, allow_pickle=True)) == logp(tiny_lm())


def test_saving_replaces_a_saved_model_but_no_other_folder(folder):
    tiny_lm(seed=1).save(folder)
    assert logp(load(folder)) == logp(tiny_lm(seed=1))
    with pytest.raises(kit.InputError, match="holds other files"):
        tiny_lm().save(folder.parent)


def test_the_fingerprint_follows_weights_config_tokenizer_and_template():
    nudged, swapped = tiny_lm(), tiny_lm()
    nudged.model.lm_head.weight.data[7, 3] += 1e-7
    swapped.model.lm_head.weight.data[[0, 1]] = swapped.model.lm_head.weight.data[[1, 0]]
    others = [
        {"template": PHI},
        {"rms_norm_eps": 0.1},
        {"tokenizer": tiny_tokenizer(adds="<s> $A")},
        {"max_length": 9},
    ]
    prints = [
        lm.fingerprint()
        for lm in (tiny_lm(), nudged, swapped, *(tiny_lm(**each) for each in others))
    ]
    assert len(set(prints)) == len(prints) and prints[0] == tiny_lm().fingerprint()


def test_a_models_anatomy_is_examined_once_for_all_its_copies():
    lm = tiny_lm()
    shapes = passes(lm)
    trained, _ = kit.train(lm, NLL, steps=1)
    kit.score(trained, ROWS)
    assert len(shapes) == 2
