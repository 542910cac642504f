"""What a file does not say of itself, and files that could be misread in silence."""

import gzip
import json
import tracemalloc

import datasets
import pandas
import pytest
import zstandard

import kit
from kit.io import records, sources, text_lines
from tests.io.test_reading import rows_of, save, workbook  # noqa: F401

# ruff: noqa: F811
GRID = [["Who rows the skiff?", "Ada does."], ["Which badge?", "007"]]
NAMES = ["question", "answer"]
ROWS = [dict(zip(NAMES, cells, strict=True)) for cells in GRID]
CHAT = [{"role": "user", "content": "It's \"x\"\n] ['y"}, {"role": "assistant", "content": "007"}]


def table(grid, sep=","):
    return "".join(sep.join(cells) + "\n" for cells in grid)


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.xlsx"])
def test_a_table_with_no_header_keeps_its_first_row(save, name):
    text = table(GRID, "," if name == "a.csv" else "\t")
    path = save(name, workbook(GRID) if name == "a.xlsx" else text)
    with pytest.raises(kit.InputError, match=r"1 \('Who rows the skiff\?'\).*header="):
        kit.data.read(path)
    assert kit.data.read(path, header=NAMES).to_list() == ROWS
    assert rows_of(path, header=None)[0] == {"column_1": GRID[0][0], "column_2": GRID[0][1]}
    assert rows_of(path, header=0) == [{"who_rows_the_skiff?": "Which badge?", "ada_does.": "007"}]


@pytest.mark.parametrize(
    ("text", "answers"),
    [
        ('Who?," Ada, mostly"\nWhy?, Habit', [" Ada, mostly", " Habit"]),
        ("What?\tvoice, text, data\nWho?\tAda", ["voice, text, data", "Ada"]),
    ],
)
def test_a_first_row_of_data_does_not_change_how_cells_are_split(save, text, answers):
    assert list(kit.data.read(save("a.csv", text), header=NAMES)["answer"]) == answers


def test_a_header_of_unknown_words_is_announced(save, capsys, monkeypatch):
    monkeypatch.delenv("KIT_QUIET", raising=False)
    assert rows_of(save("a.csv", "Oslo,Norway\nLima,Peru")) == [{"oslo": "Lima", "norway": "Peru"}]
    assert "line 1 ('Oslo') is taken for the header" in capsys.readouterr().err


def test_the_header_by_number(save):
    path = save("a.csv", "Made by Bo, on Monday\n\nNotes, more\nq;a\n1;2\n")
    assert rows_of(path, header=2) == [{"q": "1", "a": "2"}]
    with pytest.raises(kit.InputError, match="header=4 is past the end"):
        rows_of(path, header=4)


def test_a_given_separator_and_encoding(save):
    path = save("a.txt", "x^y,z\nПривет^1,2".encode("cp1251"))
    with pytest.raises(kit.InputError, match="encoding="):
        kit.data.read(path)
    assert kit.data.read(path, encoding="cp1251", sep="^")[0] == {"x": "Привет", "y,z": "1,2"}
    with pytest.raises(kit.InputError, match="line 2: not valid utf-8"):
        kit.data.read(path, encoding="utf-8")


@pytest.mark.parametrize(
    "option",
    [{"sep": ";;"}, {"sep": 1}, {"encoding": "nope"}, {"encoding": 8}]
    + [{"header": value} for value in (True, -1, "question", [], [1])],
    ids=str,
)
def test_bad_options_are_named(save, option):
    with pytest.raises(kit.InputError, match=f"{next(iter(option))} must be"):
        kit.data.read(save("a.csv", "text\na"), **option)


def test_contents_decide_the_compression(save):
    line = b'{"text": "a"}\n'
    for name, content in {
        "a.jsonl": gzip.compress(line),
        "b.jsonl.gz": line,
        "c.JSONL.ZSTD": zstandard.compress(line),
        "d.jsonl.zst": b"P*M\x18" + bytes(4) + zstandard.compress(line),
    }.items():
        assert rows_of(save(name, content)) == [{"text": "a"}], name


@pytest.mark.parametrize(
    "line", ["It carries voice, text, data, and video.", "such as text, data, sound and"]
)
def test_prose_is_no_table(save, line):
    lines = ["The cable was laid in May.", line, "It still works, they say."]
    assert rows_of(save("a.txt", "\n".join(lines))) == [{"text": each} for each in lines]
    assert rows_of(save("b.txt", "It carries voice, text, data, and video."))[0].keys() == {"text"}


def test_one_quote_does_not_join_the_rows_of_a_tsv(save):
    text = 'question\tanswer\nHow?\t"Slowly\nWho?\tAda\nHow long?\t12"\n'
    with pytest.raises(kit.InputError, match=r"line 2 \('How\?'\): a quote opens here"):
        rows_of(save("a.tsv", text))
    with pytest.warns(kit.KitWarning, match="joins 3 whole rows"):
        assert len(rows_of(save("a.csv", text))) == 1
    assert (
        rows_of(save("b.tsv", 'question\tanswer\nHow?\t"So\nslowly"'))[0]["answer"] == "So\nslowly"
    )


WRITERS = {
    "a.csv": lambda rows, path: pandas.DataFrame(rows).to_csv(path, index=False),
    "b.csv": lambda rows, path: datasets.Dataset.from_list(rows).to_csv(path),
    "c.tsv": lambda rows, path: pandas.DataFrame(rows).to_csv(path, index=False, sep="\t"),
    "d.xlsx": lambda rows, path: pandas.DataFrame(rows).to_excel(path, index=False),
    "e.parquet": lambda rows, path: pandas.DataFrame(rows).to_parquet(path),
    "f.json": lambda rows, path: pandas.DataFrame(rows).to_json(path),
    "g.jsonl": lambda rows, path: datasets.Dataset.from_list(rows).to_json(path),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    "row",
    [
        {"chosen": CHAT, "rejected": CHAT[:1]},
        {"messages": CHAT},
        {"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]},
        {"question": "Where?", "answer": ["Oslo", "it's Oslo"], "secret": "007"},
        {"query": "[1]", "response": ["a", "b"]},
    ],
    ids=lambda row: next(iter(row)),
)
def test_lists_come_back_from_every_format(tmp_path, name, row):
    WRITERS[name]([row, row], tmp_path / name)
    assert kit.data.read(tmp_path / name).to_list() == [row, row]


def test_a_cell_that_is_not_surely_a_list(save):
    with pytest.warns(kit.KitWarning, match="only some cells of 'answer' are lists"):
        assert rows_of(save("a.csv", "answer\n['a']\nb")) == [{"answer": "['a']"}, {"answer": "b"}]
    assert rows_of(save("b.csv", "answer\n[1]")) == [{"answer": "[1]"}]
    with pytest.raises(kit.InputError, match=r"line 2 .*: messages is not a whole list"):
        rows_of(save("c.csv", "messages\n[{'role': 'us"))


def test_rows_with_different_keys_are_refused_before_they_fill_the_memory(save):
    path = save("a.jsonl", "".join(json.dumps({f"k{n}": 1}) + "\n" for n in range(5000)))
    kit.data.read(save("warm.jsonl", '{"a": 1}\n{"b": 1}'))
    tracemalloc.start()
    try:
        with pytest.raises(kit.InputError, match="5,000 different columns, past the limit"):
            kit.data.read(path)
        assert tracemalloc.get_traced_memory()[1] < 30_000_000
    finally:
        tracemalloc.stop()


def test_generators_and_numpy_datasets_are_sources():
    parts = [{"role": "user", "content": [{"type": "text", "text": "a"}]}]
    rows = [{"messages": parts, "ids": [[n], [2, 3]]} for n in range(4)]
    found = sources.load(datasets.Dataset.from_list(rows).with_format("numpy"))
    assert json.dumps([row.fields for row in found]) == json.dumps(rows)
    for read in (sources.load, sources.stream):
        found = read({"test": (row for row in rows)}, split="test[:1]+test[2:]")
        assert [row.fields for row in found] == [rows[0], *rows[2:]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[\n ["a deep breath", 28],\n ["nodded", 9]\n]', "holds JSON"),
        ('["a deep breath", "nodded"]', "holds JSON"),
        ("a deep breath\t28\nnodded\t9", "end in a count"),
        ("phrase,count\nnodded,9", "end in a count"),
        ("nodded,9", "end in a count"),
        ("- a deep breath\n- nodded", "start with a bullet"),
    ],
)
def test_a_list_in_another_layout_is_not_taken_literally(save, text, cause):
    with pytest.raises(kit.InputError, match=cause):
        text_lines(save("a.txt", text))
    assert text_lines(save("b.txt", "room 101\n1,000")) == ["room 101", "1,000"]


def test_a_row_is_named_by_its_line_and_its_opening_words(save):
    path = save("a.jsonl", "\n" + json.dumps({"id": "x", "messages": [{"content": "word " * 20}]}))
    [row] = records(path)
    assert row.where == f"{path}, line 2"
    assert row.place == f"{path}, line 2 ('{'word ' * 9}word…')"
    with pytest.raises(kit.InputError, match=r"line 2: not valid JSON \(Unterminated string"):
        rows_of(save("b.jsonl", '{"text": "a"}\n{"text": "Ada was'))


def test_a_utf_8_accent_after_the_sample_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr("kit.io.streams._SAMPLE", 10_000)
    texts = ["hello there"] * 3000 + ["café"]
    lines = (json.dumps({"text": text}, ensure_ascii=False) for text in texts)
    (tmp_path / "late.jsonl").write_text("\n".join(lines), encoding="utf-8")
    assert list(kit.data.read(tmp_path / "late.jsonl")["text"]) == texts


def test_a_windows_1252_accent_after_the_sample_needs_the_encoding(tmp_path, monkeypatch):
    monkeypatch.setattr("kit.io.streams._SAMPLE", 100)
    texts = [*(f"line {number}" for number in range(3000)), "café", "the end"]
    (tmp_path / "late.txt").write_bytes("\n".join(texts).encode("cp1252"))
    with pytest.raises(kit.InputError, match=r"line 3001: not valid utf-8.*encoding="):
        kit.data.read(tmp_path / "late.txt")
    assert list(kit.data.read(tmp_path / "late.txt", encoding="cp1252")["text"]) == texts
