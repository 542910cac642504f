import json
import runpy

import pytest
import yaml

import kit
from tests import pair_models
from tests.data.test_ftpo_data import row
from tests.paths import ROOT

main = runpy.run_path(str(ROOT / "data_recipes" / "pairs.py"))["main"]
LIMIT = {"finetune_max_seq_length": 40}


def write_rows(path, rows):
    path.write_text("".join(json.dumps(one) + "\n" for one in rows), encoding="utf-8")


@pytest.fixture
def run(tmp_path):
    folder = tmp_path / "run"
    folder.mkdir()
    write_rows(folder / "iter_9_ftpo_pairs.jsonl", [row(" sea")] * 9)
    write_rows(folder / "iter_10_ftpo_pairs.jsonl", [row(" cat")] * 9)
    pairs = [
        {"prompt": f"Q{n}", "chosen": "a", "rejected": "b" * (1 if n else 99)} for n in range(9)
    ]
    write_rows(folder / "dpo_pairs_dataset.jsonl", pairs)
    return folder


def build(run, **settings):
    return kit.data.antislop(run, LIMIT | settings, tokenizer=pair_models.tokenizer())


@pytest.mark.parametrize(("suffix", "dump"), [("yaml", yaml.safe_dump), ("json", json.dumps)])
@pytest.mark.parametrize(
    "mode", ["ftpo", "dpo", "dpo_final_token", "orpo_final_token", "kto_final_token"]
)
def test_each_mode(run, tmp_path, mode, suffix, dump):
    words = pair_models.tokenizer()
    words.save_pretrained(tmp_path / "model")
    config = LIMIT | {
        "finetune_mode": mode,
        "finetune_max_train_examples": 5,
        "model_id": str(tmp_path / "model"),
    }
    config |= {"finetune_ftpo_dataset": "", "finetune_base_model_id": None, "finetune_lora_r": 8}
    (run / f"run_config.{suffix}").write_text(dump(config), encoding="utf-8")
    main([str(run), "--out", str(tmp_path / "out")])
    rows = kit.data.read(tmp_path / "out" / "train.jsonl").to_list()

    prompt, (cat, red, mat, dog) = (
        {"prompt_ids": words.encode("<s> we saw")},
        words.encode(" cat red mat dog"),
    )
    if mode == "dpo":
        assert [(one["chosen"], one["rejected"]) for one in rows] == [("a", "b")] * 5
    elif mode == "ftpo":
        assert rows == [prompt | {"chosen_ids": [red, mat, dog], "rejected_token_id": cat}] * 5
    elif mode == "kto_final_token":
        assert rows == [prompt | {"completion_ids": [t], "label": t == dog} for t in (dog, cat)] * 2
    else:
        assert rows == [prompt | {"chosen_ids": [dog], "rejected_ids": [cat]}] * 5
    assert len(kit.LM(pair_models.model(words), words).encoder.encode(rows)) == len(rows)


@pytest.mark.parametrize(
    "setting",
    [
        {"finetune_ftpo_dataset": "iter_9_ftpo_pairs.jsonl"},
        {"finetune_max_seq_length": 4},
        {"finetune_max_train_examples": 3},
        {"finetune_shuffle_seed": 0},
        {"ftpo_sample_rejected_regularisation_strength": 0},
        {"ftpo_sample_chosen_regularisation_strength": 1},
        {"ftpo_sample_min_chosen_tokens": 2},
    ],
)
def test_each_key_changes_the_rows(run, setting):
    rare = [row(" sea", [" far", " ran", " art"])] * 3 + [
        row(" rain", context="<s> we saw art"),
        row(chosen="ab"),
    ]
    write_rows(run / "iter_11_ftpo_pairs.jsonl", [row()] * 20 + rare)
    assert build(run, **setting).to_list() != build(run).to_list()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"finetune_max_seq_length": None}, "is required"),
        ({"finetune_mode": "ppo"}, "Unknown finetune_mode"),
        ({"finetune_max_train_examples": "all"}, "max_rows must be .* not 'all'"),
        ({"finetune_ftpo_dataset": "gone.jsonl"}, "gone.jsonl"),
        ({"finetune_mode": "kto_final_token", "finetune_max_train_examples": 1}, "two rows"),
    ],
)
def test_bad_configs(run, settings, message):
    with pytest.raises(kit.InputError, match=message):
        build(run, **settings)


def test_a_misspelt_key_warns(run):
    with pytest.warns(
        kit.KitWarning, match="Did you mean 'ftpo_sample_chosen_regularisation_strength'"
    ):
        build(run, ftpo_sample_chosen_regularization_strength=0.5)


def test_command_line_options(run, tmp_path):
    pair_models.tokenizer().save_pretrained(tmp_path / "model")
    (tmp_path / "mine.yml").write_text("finetune_max_seq_length: 40\n", encoding="utf-8")
    arguments = [str(run), "--out", str(tmp_path / "out"), "--tokenizer", str(tmp_path / "model")]
    with pytest.raises(SystemExit, match="0 config files"):
        main(arguments)
    arguments += ["--config", str(tmp_path / "mine.yml"), "--mode", "dpo", "--validation", "0.25"]
    main(arguments)
    assert [
        len(kit.data.read(tmp_path / "out" / f"{name}.jsonl")) for name in ("train", "validation")
    ] == [6, 2]
    with pytest.raises(SystemExit, match="exists"):
        main(arguments)
