import gzip

import pytest

import kit
from kit.data.membership import token_files
from kit.utils.errors import InputError
from tests.data.test_mia_layouts import build, tokenizer, write_dolma, write_rows, write_tokens

pytestmark = pytest.mark.filterwarnings("ignore::kit.utils.errors.KitWarning")


def spelled(ids):
    return "".join(f" w{n}" for n in ids)


@pytest.mark.parametrize("chunk", [7, 1 << 22])
@pytest.mark.parametrize(
    "form", [{}, {"sidecar": True}, {"header": True}, {"header": True, "sidecar": True}]
)
def test_token_windows_never_straddle_documents(tmp_path, monkeypatch, form, chunk):
    monkeypatch.setattr(token_files, "CHUNK", chunk)
    sides = write_dolma(tmp_path, lengths=(3, 4, 5, 6, 9, 10, 11, 30), **form)
    data = build("dolma wiki", tmp_path, tokenizer=tokenizer(), lengths=(5, 10), method="truncated")
    for side, documents in sides.items():
        expected = {(spelled(ids[:10]), len(ids[:10])) for ids in documents if len(ids) >= 5}
        assert {(row["data"], row["length"]) for row in data[side]} == expected
    label = "doc2" if "sidecar" in form else "9"
    assert f"data_OLMo2_13b_1124/train_data/raw_data/wiki_train.npy:{label}" in data["member"]["id"]


def test_a_sidecar_tells_documents_apart_with_no_end_of_text_id(tmp_path):
    for name, first in {"train": 300, "valid": 400}.items():
        write_tokens(tmp_path / f"{name}.npy", [[first], [first + 1]], eos=999, sidecar=True)
    assert set(build(tmp_path, tokenizer=tokenizer())["member"]["data"]) == {
        " w300 w999",
        " w301 w999",
    }
    (tmp_path / "train.csv.gz").unlink()
    with pytest.raises(InputError, match=r"train\.npy: no sidecar and no end-of-text id"):
        build(tmp_path, tokenizer=tokenizer())


def test_older_token_files_are_uint16_and_need_their_own_tokenizer(tmp_path):
    sides = write_dolma(tmp_path, size=1000, dtype="<u2", eos=999, sidecar=True)
    data = build("dolma wiki", tmp_path, tokenizer=tokenizer(1000, 999), dtype="uint16")
    assert set(data["member"]["data"]) == set(map(spelled, sides["member"]))
    with pytest.raises(
        InputError, match=r"wiki_valid\.npy: dtype uint16 cannot hold a vocabulary of 100278"
    ):
        build("dolma wiki", tmp_path, tokenizer=tokenizer(), dtype="uint16")


@pytest.mark.parametrize("sidecar", [False, True])
@pytest.mark.parametrize(
    ("form", "dtype", "cause"),
    [
        (
            {"dtype": "<u2", "eos": 999, "size": 1000, "lengths": (9, 9)},
            None,
            "the dtype is wrong",
        ),
        ({"dtype": "<u2", "eos": 999, "size": 1000}, None, "Wrong dtype, or cut short"),
        ({}, "uint16", "dtype is uint32"),
        ({"header": True}, "uint16", "uint16 ids, got dtype uint32"),
        ({"header": True, "dtype": "<f4"}, None, "got dtype float32"),
    ],
)
def test_a_wrong_dtype_is_named_with_the_file(tmp_path, form, dtype, cause, sidecar):
    write_dolma(tmp_path, sidecar=sidecar, **form)
    with pytest.raises(InputError, match=rf"wiki_valid\.npy.*{cause}"):
        build("dolma wiki", tmp_path, tokenizer=tokenizer(), dtype=dtype)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(b"start,end,id,src,loc\n"), "line 1: expected start,end"),
        (gzip.compress(b"0,9,a,s,0\n5,19,b,s,1\n"), "line 2: tokens 5 to 19 overlap"),
        (gzip.compress(b"0,20,a,s,0\n"), "line 1: tokens 0 to 20"),
        (gzip.compress(b"0,9,a,s,0\n"), "spans end at token 9"),
        (gzip.compress(b"0,9,a,s,0\n9,19,b,s,1\n")[:-10], "damaged or incomplete"),
    ],
    ids=["header", "overlap", "outside", "short", "cut"],
)
def test_a_bad_sidecar_is_named_with_the_cause(tmp_path, content, cause):
    write_dolma(tmp_path)
    next(tmp_path.rglob("wiki_train.npy")).with_suffix(".csv.gz").write_bytes(content)
    with pytest.raises(InputError, match=rf"wiki_train\.csv\.gz.*{cause}"):
        build("dolma wiki", tmp_path, tokenizer=tokenizer())


def test_model_tokens_are_not_cut_inside_a_character(tmp_path):
    texts = {"train": "ab\n€c", "test": "x  yzw"}  # a token a byte, and the euro sign has three
    for name, text in texts.items():
        write_tokens(tmp_path / f"{name}.npy", [tokenizer()(text)["input_ids"]])
    for sides in ([[text] for text in texts.values()], kit.data.mia_source(tmp_path)):
        data = kit.data.mia(*sides, lengths=(2, 5), tokenizer=tokenizer())
        assert [(split[0]["data"], split[0]["length"]) for split in data.values()] == [
            ("ab\n", 3),
            ("x  yz", 5),
        ]
        assert data.manifest["unit"] == "model tokens"


def test_files_beside_token_files_are_not_skipped_silently(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("KIT_QUIET")
    write_tokens(tmp_path / "train" / "a.npy", [[300]], sidecar=True)
    write_rows(tmp_path / "train" / "b.jsonl", [{"text": "b"}])
    write_tokens(tmp_path / "test" / "a.npy", [[301]])
    build(tmp_path, tokenizer=tokenizer())
    assert "skipped 1 other file(s), such as b.jsonl" in capsys.readouterr().err
    with pytest.raises(InputError, match="`column` is for rows"):
        build(tmp_path, tokenizer=tokenizer(), column="text")


def test_an_empty_token_file_has_no_documents_unless_its_sidecar_lists_some(tmp_path):
    write_tokens(tmp_path / "train" / "a.npy", [[300]])
    write_tokens(tmp_path / "test" / "a.npy", [[301]])
    write_tokens(tmp_path / "train" / "b.npy", [[302]], sidecar=True)
    (tmp_path / "train" / "b.npy").write_bytes(b"")
    with pytest.raises(InputError, match=r"b\.csv\.gz, line 1: tokens 0 to 2"):
        build(tmp_path, tokenizer=tokenizer())
    (tmp_path / "train" / "b.csv.gz").unlink()
    assert list(build(tmp_path, tokenizer=tokenizer())["member"]["data"]) == [" w300"]
