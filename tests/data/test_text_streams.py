"""The text builder, and perplexity during a run."""

import copy
import itertools
import json
import math
import random

import datasets
import pytest
import torch

import kit
from tests.tiny import tiny_lm, tiny_tokenizer

ROWS = [{"text": f"Text {number}" + " of the town" * (number % 5)} for number in range(300)]


def texts(rows):
    return [row["text"] for row in rows]


@pytest.fixture
def folder(tmp_path):
    for name, rows in {"train-00": ROWS[:150], "train-01": ROWS[150:], "test": ROWS[:7]}.items():
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    return tmp_path


def test_a_seeded_two_percent_are_held_out(folder):
    data = kit.data.text(folder)
    assert len(data["validation"]) == 6
    assert sorted(texts(data["train"]) + texts(data["validation"])) == sorted(texts(ROWS))
    assert texts(kit.data.text(ROWS)["validation"]) == texts(data["validation"])
    assert texts(kit.data.text(ROWS, seed=1)["validation"]) != texts(data["validation"])
    assert texts(kit.data.text(folder, split="train[:1%]+test", validation=0)["train"]) == texts(
        ROWS[:3] + ROWS[:7]
    )


def test_a_stream_holds_out_by_row_number_and_shuffles_each_epoch(folder):
    data = kit.data.text(folder, streaming=True)
    held = [0, 98, 99, 196, 198, 294, 297]
    assert list(data["validation"]) == [ROWS[number] for number in held]
    first = texts(data["train"])
    assert sorted(first) == sorted(
        row["text"] for number, row in enumerate(ROWS) if number not in held
    )
    assert (
        texts(data["train"])
        == first
        != texts(kit.data.text(folder, streaming=True, seed=1)["train"])
    )
    data["train"].set_epoch(1)
    assert texts(data["train"]) != first and sorted(texts(data["train"])) == sorted(first)
    ordered = kit.data.text(folder, streaming=True, split="train[5:9]+test", validation=0, buffer=1)
    assert list(ordered) == ["train"] and list(ordered["train"]) == ROWS[5:9] + ROWS[:7]


class Endless:
    read = 0

    def __iter__(self):
        for self.read in itertools.count(1):
            yield {"text": f"Text {self.read}"}


def test_a_stream_reads_no_further_than_its_buffer():
    source = Endless()
    rows = kit.data.text(source, streaming=True, validation=0, buffer=20)["train"]
    assert len(set(texts(itertools.islice(rows, 5)))) == 5
    assert source.read == 25


@pytest.mark.parametrize("streaming", [False, True])
def test_the_hub_is_asked_for_the_config_and_split(
    folder, monkeypatch, tmp_path_factory, streaming
):
    real, asked, cache = datasets.load_dataset, {}, tmp_path_factory.mktemp("cache")

    def load_dataset(repo, name, **options):
        asked.update(options, repo=repo, name=name)
        return real("json", data_files={"test": str(folder / "test.jsonl")}, **options)

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    data = kit.data.text(
        "some/corpus",
        config="en",
        split="test[:4]",
        validation=0,
        streaming=streaming,
        cache_dir=cache,
    )
    assert sorted(texts(data["train"])) == texts(ROWS[:4])
    assert (asked["repo"], asked["name"], asked.get("streaming", False)) == (
        "some/corpus",
        "en",
        streaming,
    )


@pytest.mark.parametrize("seed", range(6))
def test_packing_scores_every_token_once_and_cutting_keeps_each_start(seed):
    rng = random.Random(seed)
    tokenizer, length, rows = tiny_tokenizer(), rng.randint(2, 20), rng.sample(ROWS, 9)
    whole = [[0, *tokenizer(row["text"])["input_ids"], 1] for row in rows]
    options = {"length": length, "validation": 0} | (
        {"streaming": True, "buffer": 1} if seed % 2 else {}
    )
    packed = list(kit.data.text(rows, tokenizer, pack=True, **options)["train"])
    assert [0, *(token for row in packed for token in row["completion_ids"])] == list(
        itertools.chain(*whole)
    )
    assert all(len(row["completion_ids"]) == length - 1 for row in packed[:-1])
    assert all(b["prompt_ids"] == a["completion_ids"][-1:] for a, b in itertools.pairwise(packed))
    cut = kit.data.text(rows, tokenizer, **options)["train"]
    assert [row["prompt_ids"] + row["completion_ids"] for row in cut] == [
        ids[:length] for ids in whole
    ]


def test_an_eos_is_scored_when_it_is_also_the_pad_and_the_start():

    tokenizer = copy.deepcopy(tiny_tokenizer())
    tokenizer.pad_token = tokenizer.bos_token = tokenizer.eos_token
    rows = kit.data.text(ROWS[:5], tokenizer, length=16, pack=True, validation=0)["train"]
    assert kit.score(tiny_lm(tokenizer=tokenizer), rows).table["token_id"].tolist().count(1) == 5


def test_blank_rows_are_counted(monkeypatch, capsys):
    monkeypatch.setenv("KIT_QUIET", "0")
    rows = [{"body": "a"}, {"body": " "}, {"body": None}, {"body": "b"}]
    assert texts(kit.data.text(rows, columns={"body": "text"}, validation=0)["train"]) == ["a", "b"]
    assert "Left out 2 blank row(s), the first at row 1" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ([{"body": "a"}], {"streaming": True}, "row 0: no column 'text' of strings among .'body"),
        ([{"text": ["a"]}], {}, "row 0: no column 'text' of strings"),
        (ROWS[:1], {}, "leaves none to train on"),
        ([], {"streaming": True}, "holds no text"),
        (ROWS, {"pack": True}, "give both a tokenizer"),
        (ROWS, {"buffer": 5}, "needs streaming=True"),
        (ROWS, {"validation": 1}, "below 1"),
        (ROWS, {"config": "en"}, "this source is local"),
        (ROWS, {"streaming": True, "split": "train[:1%]"}, "slice it by row"),
        (ROWS, {"streaming": True, "validation": 0.1}, "98 or 99"),
        (ROWS, {"streaming": True, "num_proc": 2}, "num_proc"),
        (iter(ROWS), {"streaming": True}, "generator only once"),
    ],
)
def test_what_cannot_work_is_refused(source, options, message):
    with pytest.raises(kit.InputError, match=message):
        kit.data.text(source, **options)


def test_perplexity_is_weighted_by_token():
    lm, rows, losses = tiny_lm(), ROWS[:5], []
    for row in rows:
        ids = torch.tensor([0, *lm.tokenizer(row["text"])["input_ids"], 1])
        losses += torch.nn.functional.cross_entropy(
            lm.model(ids[None]).logits[0, :-1], ids[1:], reduction="none"
        ).tolist()
    expected = pytest.approx(math.exp(sum(losses) / len(losses)), rel=1e-5)
    assert kit.track_perplexity(rows, tokens=None)(lm) == {"perplexity": expected}
    ids = kit.data.text(rows, lm.tokenizer, length=99, validation=0)["train"]
    assert kit.evaluate(lm, {"a": ids}, max_new_tokens=0).metrics["a_perplexity"] == expected
    first = kit.track_perplexity(iter(rows), tokens=9)
    # The second has its own encoder, and the rows cannot be read again.
    for model in (lm, tiny_lm()):
        assert first(model)["perplexity"] == pytest.approx(math.exp(sum(losses[:9]) / 9), rel=1e-5)
    assert kit.track_perplexity(Endless(), tokens=50)(lm)["perplexity"] > 1


def test_a_stream_of_unknown_length_trains_for_whole_epochs(folder):
    lm = tiny_lm()
    data = kit.data.text(folder, lm.tokenizer, length=32, pack=True, streaming=True)
    terms, watch = (
        {"text": kit.Term(kit.objectives.nll, data["train"])},
        kit.track_perplexity(data["validation"]),
    )
    _, run = kit.train(lm, terms, epochs=2, lr=2e-2, batch_size=16, evaluate=watch)
    assert run.step == 2 * math.ceil(len(list(data["train"])) / 16)
    assert run.curves["perplexity"].iloc[-1] < run.curves["perplexity"].iloc[0] / 4


@pytest.mark.parametrize("length", [3, 8])
def test_every_packed_window_opens_with_the_bos_that_the_tokenizer_adds(length):
    tokenizer = tiny_tokenizer(adds="<s> $A")
    packed = kit.data.text(ROWS[:9], tokenizer, length=length, pack=True, validation=0)["train"]
    whole = [token for row in ROWS[:9] for token in (*tokenizer(row["text"])["input_ids"], 1)]
    assert [token for row in packed for token in row["completion_ids"]] == whole[1:]
    assert all(
        row["prompt_ids"][0] == 0 and len(row["prompt_ids"] + row["completion_ids"]) <= length
        for row in packed
    )
