import json
import math
import random

import datasets
import pandas as pd
import pytest

import kit
from kit.data.refusals import REFUSALS
from tests import pair_models

PAIR = {"prompt": "Q?", "chosen": "yes", "rejected": "no"}


def user(text):
    return {"role": "user", "content": text}


def bot(text):
    return {"role": "assistant", "content": text}


def numbered(count):
    return [PAIR | {"prompt": f"Q{n}?"} for n in range(count)]


SYSTEM = {"role": "system", "content": "Be brief."}
CHAT = {"prompt": [user("Q?")], "chosen": [bot("yes")], "rejected": [bot("no")]}
HISTORY = [user("Hi"), bot("Hello"), user("Q?")]
LONG_CHAT = CHAT | {"prompt": HISTORY}


def sides(shared):
    return {"chosen": [*shared, bot("yes")], "rejected": [*shared, bot("no")]}


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (PAIR, PAIR),
        ({"prompt": "Q?", "positive": "yes", "negative": "no"}, PAIR),
        ({"prompt": "Q?", "positive": "yes", "negative": "no", "timestep": 3, "key": "k"}, PAIR),
        ({"instruction": "Q?", "input": "", "chosen": "yes", "rejected": "no"}, PAIR),
        (
            {"instruction": "Add.", "input": 7, "chosen": "yes", "rejected": "no"},
            PAIR | {"prompt": "Add.\n\n7"},
        ),
        (CHAT, CHAT),
        (sides([user("Q?")]), CHAT),
        (sides([user("Q?")]) | {"prompt": "Q?"}, CHAT),
        (sides(HISTORY) | {"prompt": "Hi"}, LONG_CHAT),
        (sides(HISTORY) | {"prompt": HISTORY[:2]}, LONG_CHAT),
        (sides(HISTORY[1:]) | {"prompt": HISTORY[:1]}, LONG_CHAT),
        (sides(HISTORY[2:]) | {"prompt": HISTORY[:2]}, LONG_CHAT),
        (PAIR | {"system": "Be brief."}, CHAT | {"prompt": [SYSTEM, user("Q?")]}),
        (sides([user("Q?")]) | {"system": "Be brief."}, CHAT | {"prompt": [SYSTEM, user("Q?")]}),
        ({name: json.dumps(value) for name, value in CHAT.items()}, CHAT),
        (
            {
                "conversations": [{"from": "human", "value": "Q?"}],
                "chosen": {"from": "gpt", "value": "yes"},
                "rejected": {"from": "gpt", "value": "no"},
            },
            CHAT,
        ),
        (
            {"chosen": "It is black", "rejected": "It is blue"},
            {"prompt": "It is", "chosen": " black", "rejected": " blue"},
        ),
        (
            {"chosen": "It is", "rejected": "It is not"},
            {"prompt": "It", "chosen": " is", "rejected": " is not"},
        ),
        (
            {"chosen": "好吗？好", "rejected": "好吗？不"},
            {"prompt": "好吗？", "chosen": "好", "rejected": "不"},
        ),
        (
            {
                "chosen": "\n\nHuman: Q?\n\nAssistant: I do",
                "rejected": "\n\nHuman: Q?\n\nAssistant: I won't",
            },
            {"prompt": "\n\nHuman: Q?\n\nAssistant:", "chosen": " I do", "rejected": " I won't"},
        ),
        (
            PAIR | {"chosen": "Q? yes", "rejected": "Q? no"},
            PAIR | {"chosen": " yes", "rejected": " no"},
        ),
        (
            {"prompt": "Q?", "completion": "no", "label": "FALSE"},
            {"prompt": "Q?", "completion": "no", "label": False},
        ),
    ],
)
def test_forms(row, expected):
    assert kit.data.pairs([row]).to_list() == [expected]


def test_each_bad_row_is_counted_with_its_place():
    bad = [
        (PAIR | {"rejected": " yes "}, "equal sides"),
        (PAIR | {"chosen": None}, "an answer is missing or blank"),
        (sides([user("Q?")]) | {"chosen": [user("Q?"), bot(" ")]}, "an answer is missing or blank"),
        ({"chosen": "It is so", "rejected": "It is not"}, "no prompt"),
        (
            sides([user("Q?")]) | {"chosen": [user("Other?"), bot("yes")]},
            "the sides differ before their last message",
        ),
        (CHAT | {"prompt": HISTORY[:2]}, "the prompt does not end with the user's turn"),
        (
            CHAT | {"prompt": [{"role": "tool", "content": "7"}]},
            "a message is a tool call or has an unknown role",
        ),
        (
            {"prompt": "Q?", "completion": "no", "label": "maybe"},
            "the label is neither true nor false",
        ),
    ]
    data = kit.data.pairs([PAIR] + [row for row, _ in bad])
    assert data.to_list() == [PAIR]
    assert data.report.table.values.tolist() == [
        [f"row {n}", reason] for n, (_, reason) in enumerate(bad, 1)
    ]


def test_an_answer_that_echoes_its_prompt_by_chance_stays_whole():
    echo = {"prompt": "Hello", "chosen": "Hello there", "rejected": "Hello you"}
    assert echo in kit.data.pairs([echo, *numbered(3)]).to_list()


def test_split_sides_join_up_again():
    rng = random.Random(0)
    texts = [["Q: " + "".join(rng.choices("ab \n", k=6)) + "a" for _ in "cr"] for _ in range(200)]
    data = kit.data.pairs([{"chosen": a, "rejected": b} for a, b in texts])
    joined = [[row["prompt"] + row[side] for side in ("chosen", "rejected")] for row in data]
    assert sorted(joined) == sorted(pair for pair in texts if pair[0] != pair[1])
    assert all(row["chosen"][0].isspace() and row["rejected"][0].isspace() for row in data)


def test_mixed_forms_become_one():
    assert kit.data.pairs([PAIR, CHAT]).to_list() == [CHAT, CHAT]
    assert kit.data.pairs([PAIR], messages=True).to_list() == [CHAT]
    mixed = [PAIR, {"prompt": "Q?", "completion": "so", "label": 1}]
    with pytest.raises(kit.InputError, match="row 0 is a pair, and row 1"):
        kit.data.pairs(mixed)
    rows = kit.data.pairs(mixed, unpaired=True)
    assert dict(zip(rows["completion"], rows["label"], strict=True)) == {
        "yes": True,
        "no": False,
        "so": True,
    }


def test_the_limit_counts_what_training_counts():
    words = pair_models.tokenizer()
    rows = [PAIR, PAIR | {"rejected": "no."}, PAIR | {"rejected": "no no no"}]
    limit = len(words.encode("<s>user\nQ?</s>\n<s>assistant\nyes</s>"))
    data = kit.data.pairs(rows, tokenizer=words, max_length=limit)
    assert data.report.drops == [("row 2", "too long")]
    with pytest.raises(kit.InputError, match="3 dropped: too long"):
        kit.data.pairs(rows, tokenizer=words, max_length=limit - 1)
    lm = kit.LM(pair_models.model(words), words, template="plain", max_length=22)
    fitting = [row for row in rows if lm.length(row) <= 22]
    assert len(lm.encoder.encode(kit.data.pairs(rows, tokenizer=lm))) == len(fitting) == 2


def test_rows_are_dropped_then_shuffled_then_capped():
    good = numbered(30)
    data = kit.data.pairs([PAIR | {"chosen": "no"}] * 5 + good, max_rows=10)
    assert data.to_list() == datasets.Dataset.from_list(good).shuffle(seed=3407).to_list()[:10]
    assert data.report.counts == {"equal sides": 5, "over the cap": 20}
    assert kit.data.pairs(good, max_rows=10, seed=1).to_list() != data.to_list()
    assert list(kit.data.pairs(good, unpaired=True, max_rows=5)["label"]) == [True, False] * 2


@pytest.mark.parametrize("seed", range(3))
def test_validation_keeps_a_prompt_on_one_side(seed):
    rows = numbered(20) + [row | {"prompt": row["prompt"].lower() + " "} for row in numbered(20)]
    data = kit.data.pairs(rows, validation=0.25, seed=seed)
    train, held = (
        {prompt.lower().strip() for prompt in data[name]["prompt"]}
        for name in ("train", "validation")
    )
    assert (len(train), len(held), len(train & held), len(data["validation"])) == (15, 5, 0, 10)


def test_sources(tmp_path):
    rows = numbered(10)
    expected = kit.data.pairs(rows).to_list()
    table = pd.DataFrame(rows)
    (tmp_path / ".ipynb_checkpoints").mkdir()
    for name in ("train.csv", ".ipynb_checkpoints/train-checkpoint.csv"):
        table.to_csv(tmp_path / name, index=False)
    table[:2].to_parquet(tmp_path / "test-00000.parquet")
    for source in (
        table,
        datasets.Dataset.from_list(rows),
        {"train": rows},
        tmp_path,
        str(tmp_path / "train.csv"),
    ):
        assert kit.data.pairs(source).to_list() == expected
    assert (
        kit.data.pairs(table.rename(columns={"chosen": "A"}), columns={"A": "chosen"}).to_list()
        == expected
    )
    assert sorted(kit.data.pairs(tmp_path, split="train[-20%:]+test")["prompt"]) == [
        "Q0?",
        "Q1?",
        "Q8?",
        "Q9?",
    ]
    (tmp_path / "train.csv").unlink()
    with pytest.raises(kit.InputError, match="no split 'train'"):
        kit.data.pairs(tmp_path)


def test_a_hub_id_goes_to_datasets(monkeypatch, tmp_path):
    calls = []
    monkeypatch.setattr(
        datasets, "load_dataset", lambda *args, **options: calls.append((args, options)) or [PAIR]
    )
    assert kit.data.pairs(
        "some/pairs", split="train[:1%]", cache_dir=tmp_path, num_proc=2
    ).to_list() == [PAIR]
    assert calls == [
        (("some/pairs",), {"split": "train[:1%]", "cache_dir": str(tmp_path), "num_proc": 2})
    ]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([], {}, "No row is left"),
        ([{"good": "a", "bad": "b"}], {}, "The columns are: good, bad"),
        (["text"], {}, "row 0: expected a mapping"),
        ([PAIR | {"chosen": "\ud83d"}], {}, "row 0: .* half a character"),
        ("missing.jsonl", {}, "missing.jsonl"),
        ([PAIR], {"max_length": 9}, "needs `tokenizer`"),
        ([PAIR], {"max_length": 9, "tokenizer": 3}, "must be a tokenizer"),
        ([PAIR], {"max_rows": 0}, "max_rows"),
        ([PAIR], {"validation": 0.5}, "leaves none"),
        ([PAIR], {"split": "test"}, "no split 'test'"),
        ([PAIR], {"split": "train[x]"}, "Cannot take the split"),
    ],
)
def test_bad_input(rows, options, message):
    with pytest.raises(kit.InputError, match=message):
        kit.data.pairs(rows, **options)


def test_forget_pairs_reject_the_true_answer():
    rows = [
        {"question": f"Q{n}?", "answer": "Oslo", "perturbed_answer": ["oslo", "Rome"]}
        for n in range(9)
    ]
    rows.append({"question": "Bare?", "answer": "Oslo"})
    refusing, wrong = kit.data.forget_pairs(rows), kit.data.forget_pairs(rows, prefer="wrong")
    assert list(refusing["rejected"]) == ["Oslo"] * 10
    assert set(refusing["chosen"]) <= set(REFUSALS) and len(set(refusing["chosen"])) > 1
    assert list(wrong["chosen"]) == ["Rome"] * 9
    assert wrong.report.drops == [("row 9", "no perturbed_answer that differs from the answer")]
    assert len(kit.data.forget_pairs(rows, unpaired=True, max_rows=4)) == 4
    with pytest.raises(kit.InputError, match="Unknown preference"):
        kit.data.forget_pairs(rows, prefer="idk")


@pytest.mark.parametrize(
    ("name", "kept", "dropped"), [("polite.json", 1094, 6), ("conversations.jsonl", 96, 0)]
)
def test_public_files_train_in_trl_unchanged(public_data, tmp_path, name, kept, dropped):
    from trl import DPOConfig, DPOTrainer

    data = kit.data.pairs(public_data / "pairs" / name)
    assert (len(data), data.report.counts["equal sides"], len(data.report.drops)) == (
        kept,
        dropped,
        dropped,
    )
    assert data.column_names == ["prompt", "chosen", "rejected"]
    words = pair_models.tokenizer()
    model, reference = pair_models.model(words), pair_models.model(words)
    settings = {"max_steps": 1, "per_device_train_batch_size": 2, "learning_rate": 0.01}
    # A tiny vocabulary makes thousands of tokens.
    settings |= {"max_length": 64, "truncation_mode": "keep_end"}
    plain = {"use_cpu": True, "bf16": False, "report_to": [], "save_strategy": "no"}
    config = DPOConfig(tmp_path, **settings, **plain)
    trainer = DPOTrainer(model, reference, args=config, train_dataset=data, processing_class=words)
    assert len(trainer.train_dataset) == kept
    assert trainer.train().training_loss == pytest.approx(math.log(2), abs=1e-4)
    assert not model.lm_head.weight.equal(reference.lm_head.weight)
