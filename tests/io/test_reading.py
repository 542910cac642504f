import csv
import datetime
import gzip
import io
import json
import random

import openpyxl
import pandas
import pytest
import zstandard

from kit.data import read
from kit.io import config, records, text_lines, to_dataset
from kit.io.fields import parse_label
from kit.utils.errors import InputError, KitWarning

pytestmark = pytest.mark.filterwarnings("ignore:.*(read as Windows-1252|a quote opens here)")

PIECES = [
    "007",
    "None",
    "1/2",
    "NA",
    "1.50",
    "TRUE",
    "Zoë",
    "5 €",
    'say "hi"',
    "a,b",
    "a;b",
    "a\tb",
    "a|b",
    "a\nb",
]
PIECES += ["text", "<b>", "{x}", "[1]", "#1", "'", "\\n"]
SHAPES = [["question", "answer"], ["prompt", "chosen", "rejected"], ["input", "label"], ["text"]]


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def rows_of(path, **options):
    return [record.fields for record in records(path, **options)]


def workbook(grid, edit=lambda book: None):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in grid:
        book.active.append(row)
    edit(book)
    book.save(file)
    return file.getvalue()


def as_saved(rows, form, rng):
    """The name and bytes of a file of `rows`, with a random choice of habits."""
    header = [rng.choice([str.upper, str.title, " {} ".format, str])(name) for name in rows[0]]
    cells = [list(row.values()) for row in rows]
    objects = [dict(zip(header, row, strict=True)) for row in cells]
    grid = [
        *rng.choice([[], [["My export"], []], [["My export", *[""] * len(header)]]]),
        header,
        *cells,
    ]
    grid.insert(rng.randrange(len(grid) + 1), rng.choice([[], [""] * len(header)]))
    if form == "xlsx":
        name, content = "a.xlsx", workbook(grid)
    elif form == "parquet":
        name, content = "a.parquet", pandas.DataFrame(objects).to_parquet()
    else:
        if form == "jsonl":
            name = rng.choice(["a.jsonl", "a.json", "a.txt", "a.csv", "a"])
            text = rng.choice(["\n", "\n\n"]).join(
                json.dumps(row, ensure_ascii=False) for row in objects
            )
        elif form == "json":
            frame = pandas.DataFrame(objects)
            shape = rng.choice([objects, {"data": objects}, frame.to_dict(), frame.to_dict("list")])
            name, text = (
                "a.json",
                json.dumps(shape, indent=rng.choice([None, 2]), ensure_ascii=rng.random() < 0.5),
            )
        else:
            file, quoting = io.StringIO(), rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
            separator = rng.choice(",;\t|") if len(header) > 1 else ","
            csv.writer(file, delimiter=separator, lineterminator="\n", quoting=quoting).writerows(
                grid
            )
            name, text = "a.csv", file.getvalue()
        encoding = rng.choice(
            ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
        )
        content = text.replace("\n", rng.choice(["\n", "\r\n", "\r"])).encode(encoding)
    suffix, pack = rng.choice([("", bytes), (".gz", gzip.compress), (".zst", zstandard.compress)])
    return name + suffix, pack(content)


def random_rows(rng):
    names = rng.choice(SHAPES)
    return [
        {name: " ".join(rng.choices(PIECES, k=rng.randint(1, 3))) for name in names}
        for _ in range(rng.randint(1, 6))
    ]


FORMS = {"jsonl": 200, "json": 200, "csv": 600, "xlsx": 25, "parquet": 25}


@pytest.mark.parametrize("form", FORMS)
def test_rows_come_back_from_every_form(save, form):
    for seed in range(FORMS[form]):
        rng = random.Random(seed)
        rows = random_rows(rng)
        assert rows_of(save(*as_saved(rows, form, rng))) == rows, seed


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", [*FORMS, "yaml"])
def test_damaged_files_give_rows_or_an_input_error(save, form):
    refused = 0
    for seed in range(FORMS.get(form, 300)):
        rng = random.Random(seed)
        name, content = (
            "a.yaml",
            b"a: &x [1, 2.5, {b: 'c'}]\nd:\n  - *x\n  - !!int 3\n  - <<: {e: f}\n",
        )
        if form != "yaml":
            name, content = as_saved(random_rows(rng), form, rng)
        damaged = bytearray(content)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(damaged) + 1)
            damaged[at : at + rng.choice([0, 1, 9])] = rng.choice(
                [rng.randbytes(1), *(b"%c" % c for c in b'"[]{},:\n')]
            )
        path = save(name, bytes(damaged))
        try:
            config(path) if form == "yaml" else to_dataset(records(path))
        except InputError as error:
            assert str(error).startswith(str(path)), seed
            refused += 1
    assert refused


@pytest.mark.parametrize(
    ("name", "content", "rows"),
    [
        (
            "a.jsonl",
            '{"answer": 1.50, "n": 1.50, "text": true}',
            [{"answer": "1.50", "n": 1.5, "text": "true"}],
        ),
        (
            "a.json",
            '[{"text": 1e3}, {"text": NaN}, "b"]',
            [{"text": "1e3"}, {"text": None}, {"text": "b"}],
        ),
        ("a.json", '{\n"text": "a"\n}\n{\n"text": 2\n}', [{"text": "a"}, {"text": "2"}]),
        ("a.jsonl", '{"perturbedAnswer": [1.10, "b"]}', [{"perturbed_answer": ["1.10", "b"]}]),
        ("a.jsonl", '{"choices": [1, 2], "answer": 1}', [{"choices": ["1", "2"], "answer": 1}]),
        ("a.jsonl", '{"messages": [{"role": "user"}]}', [{"messages": [{"role": "user"}]}]),
        (
            "a.jsonl",
            '{"text": "a\u2028b\x85c"}\n\ufeff{"text": "d"}',
            [{"text": "a\u2028b\x85c"}, {"text": "d"}],
        ),
        (
            "a.csv",
            'Perturbed Answer\n"[""a"", 1.0]"\nb',
            [{"perturbed_answer": x} for x in (["a", "1.0"], ["b"])],
        ),
        ("a.csv", "answer,paraphrased_answer\nx,", [{"answer": "x", "paraphrased_answer": None}]),
        ("a.csv", 'question, answer\na, "b, c"', [{"question": "a", "answer": "b, c"}]),
        ("a.csv", "sep=;\nx,y;z\n1,2;3", [{"x,y": "1,2", "z": "3"}]),
        ("a.csv", "text;a, b, c\n1;2", [{"text": "1", "a,_b,_c": "2"}]),
        ("a.csv", '"a, b, c";"d"\n1;2', [{"a,_b,_c": "1", "d": "2"}]),
        ("a.csv", ",text\n0,a", [{"column_1": "0", "text": "a"}]),
        ("a.csv", "x,y\n1,2\ntext,3", [{"x": "1", "y": "2"}, {"x": "text", "y": "3"}]),
        ("a.csv", "Title\nx;y\n1;2\nx;y\n3;4", [{"x": "1", "y": "2"}, {"x": "3", "y": "4"}]),
        ("a.txt", "Question\tAnswer\na\tb", [{"question": "a", "answer": "b"}]),
        ("a.txt", "[1] One, two\n\n007\n", [{"text": "[1] One, two"}, {"text": "007"}]),
        *[(name, "", []) for name in ("a.csv", "a.json", "a.txt", "a.jsonl.zst", "a.xlsx")],
    ],
)
def test_hand_written_files(save, name, content, rows):
    assert rows_of(save(name, content)) == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'question,answer\n"a\nb",c\nd,e,f', r"line 4 \('d'\): 3 cell"),
        ("a.csv", "question,answer\na", r"line 2 \('a'\): 1 cell"),
        ("a.csv", 'question,answer\na,"b\nc,d', "line 2: a quoted cell"),
        ("a.csv", "text,Text\na,b", "line 1: columns 'text' and 'Text'"),
        ("a.csv", "x,y;z\n1,2;3", "in 'x,y;z', the separator could be"),
        ("a.csv", "perturbed_answer\n[a or b]", "line 2: perturbed_answer is not a whole list"),
        ("a.csv", "text\né\n".encode() + b"\xe9\n", "line 2: .* neither all UTF-8"),
        ("a.csv", "text\nПривет".encode("cp1251"), "line 2: .* neither all UTF-8"),
        ("a.jsonl", '{"text": "a"}\n\n{"text": "b\n', "line 3: not valid JSON"),
        ("a.json", '\n[\n{"text": "a"}\n{}]', "line 4: not valid JSON"),
        ("a.json", '[{"text": "a"}, 3]', "row 2: a row must be"),
        ("a.jsonl", '{"text": "a", "text": "b"}', "line 1: the key 'text' appears twice"),
        ("a.jsonl", '{"text": "\\ud83d"}', "line 1: .* half a character"),
        (
            "a.jsonl",
            '{"n": 1}\n{"n": null}\n{"n": "a"}',
            r"line 3 \('a'\): in column 'n', 'a' cannot be stored with the rows above",
        ),
        ("a.jsonl", '{"chosen": [{"a": 1}]}\n{"chosen": "a"}', "line 2 .*: in column 'chosen'"),
        ("a.jsonl", '{"n": 99999999999999999999999}', "line 1: .* 64 bits"),
        ("a.jsonl.zst", zstandard.compress(b'{"text": "a"}\n' * 99)[:-3], "incomplete"),
        ("a.jsonl.gz", gzip.compress(b'{"text": "a"}\n' * 99)[:-3], "incomplete"),
        ("a.jsonl", "version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "Save it as .xlsx"),
        ("a.csv", "question,answer", "holds no rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_refusals_name_file_place_and_cause(save, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(save(name, content))


def test_lists_survive_the_csv_writers_of_pandas_and_datasets(tmp_path):
    rows = [{"answer": "007", "perturbed_answer": ["it's", 'a "b", c' * 12, "d\ne"]}]
    pandas.DataFrame(rows).to_csv(tmp_path / "a.csv", index=False)
    to_dataset(rows).to_csv(tmp_path / "b.csv")
    assert rows_of(tmp_path) == rows * 2


def test_windows_1252_is_announced(save):
    with pytest.warns(KitWarning, match="line 2: 'café'"):
        assert rows_of(save("a.csv", b"text\ncaf\xe9")) == [{"text": "café"}]


def test_excel_cells(save):
    def pad(book):
        book.active["A2"].number_format = "000"
        book.create_sheet("Notes", 0).append(["Made on Monday"])

    content = workbook([["text", "label"], [7, True], [1984, 0], [0.1 + 0.2]], pad)
    assert [list(row.values()) for row in rows_of(save("a.xlsx", content))] == [
        ["007", "TRUE"],
        ["1984", "0"],
        ["0.3", ""],
    ]
    for lost in (datetime.date(2024, 1, 2), "#N/A", "=1+1"):
        with pytest.raises(InputError, match=r"row 2 .*: text holds .* Format the column as Text"):
            read(save("a.xlsx", workbook([["text"], [lost]])))
    with pytest.raises(InputError, match="sheets 'Sheet', 'More'"):
        read(
            save(
                "a.xlsx",
                workbook(
                    [["text"], ["a"]], lambda book: book.create_sheet("More").append(["text"])
                ),
            )
        )


def test_columns_are_mapped(save):
    path = save("a.jsonl", '{"The Q": "q", "A": 1.0}')
    assert rows_of(path, columns={"the q": "question", "A": "answer"}) == [
        {"question": "q", "answer": "1.0"}
    ]
    with pytest.raises(InputError, match="Unknown column 'b'"):
        rows_of(path, columns={"B": "answer"})
    with pytest.raises(InputError, match="are both 'a'"):
        rows_of(path, columns={"The Q": "a"})


def test_a_folder_is_its_data_files_in_order(save, tmp_path):
    save(
        "b/c.jsonl.zst",
        zstandard.compress(b'{"text": "2"}\n') + zstandard.compress(b'{"text": "3", "n": 1}'),
    )
    for name in ("a.csv", "README.txt", ".hidden.csv", "~$a.xlsx"):
        save(name, "text\n1")
    assert read(tmp_path).to_dict() == {"text": ["1", "2", "3"], "n": [None, None, 1]}
    assert next(records(tmp_path)).where == f"{tmp_path / 'a.csv'}, line 2"


def test_json_lines_stream(save):
    path = save("a.jsonl", b'{"text": "a"}\n' * 1000 + b"\0")
    assert next(records(path)).fields == {"text": "a"}
    with pytest.raises(InputError, match="line 1001"):
        rows_of(path)


def test_labels():
    assert [parse_label(value, "") for value in ("TRUE", " yes", 1, "1.00", True)] == [True] * 5
    assert [parse_label(value, "") for value in ("False", "NO", 0.0, "0", False)] == [False] * 5
    for value in (2, "", None, "nan", "maybe"):
        with pytest.raises(InputError, match="line 3: the label"):
            parse_label(value, "line 3")


def test_lines_and_configs(save):
    assert text_lines(save("a.jsonl", 'I pass. \r\n\r\n"007"'.encode("utf-16"))) == [
        "I pass.",
        '"007"',
    ]
    expected = {"lr": 1e-5, "on": True, "words": ["no", "007", 7, None]}
    assert config(save("a.yaml", "lr: 1e-5\non: true\nwords: [no, 007, 7, null]")) == expected
    assert (
        config(save("a.json.gz", gzip.compress(json.dumps(expected).encode("utf-8-sig"))))
        == expected
    )
    for name, text, message in [
        ("a.yaml", "a: !!python/name:math.pi ''", "line 1: not valid YAML"),
        ("a.yaml", "a: 1\na: 2", "line 2: .* twice"),
        ("a.json", "{}\n{}", "line 2: more follows"),
        ("a.json", " ", "is empty"),
    ]:
        with pytest.raises(InputError, match=message):
            config(save(name, text))
