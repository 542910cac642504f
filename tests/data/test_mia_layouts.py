"""Small corpora in the layouts of the real ones, and the readers' tests on them."""

import csv
import functools
import gzip
import json
import random
import shutil

import huggingface_hub
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import zstandard

import kit
from kit.utils.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::kit.utils.errors.KitWarning")

EOS, VOCABULARY = 100_257, 100_278
WHOLE = {"lengths": (1, 5000), "method": "untruncated", "max_overlap": None}


@functools.cache
def tokenizer(size=VOCABULARY, eos=EOS):
    """Ids below 256 are bytes, and any other id n but `eos` decodes to " wn". The defaults are
    OLMo-2's sizes.
    """
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    names = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *(f"Ġw{n}" for n in range(256, size))]
    names[eos] = "<eos>"
    backend = Tokenizer(models.BPE({name: n for n, name in enumerate(names)}, []))
    backend.pre_tokenizer, backend.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<eos>")


def prose(tag, length):
    """`length` words that no other tag has, with mixed whitespace between them."""
    gaps = random.Random(tag).choices([" ", " ", "\n", "  ", "\t", "\n\n"], k=length)
    return "".join(f"{tag}.{n}{gap}" for n, gap in enumerate(gaps)).rstrip()


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    else:
        pack = {".zst": zstandard.compress, ".gz": gzip.compress}.get(path.suffix, bytes)
        path.write_bytes(pack("".join(json.dumps(row) + "\n" for row in rows).encode()))


def write_proof_pile(root, subset="arxiv", lengths=(8, 9)):
    for split, shards in {
        "train": ["agda0000", "c0000"],
        "validation": ["agda"],
        "test": ["c"],
    }.items():
        for shard in shards:
            meta = {"meta": {"file": "a.c"}} if shard[0] == "c" else {}
            rows = [
                {"text": prose(f"{subset[:3]}-{split}-{shard}-{n}", n), **meta} for n in lengths
            ]
            write_rows(root / subset / split / f"{shard}.jsonl.zst", rows)
    write_rows(root / subset / "train" / "empty.jsonl.zst", [])
    (root / subset / "test" / "empty.jsonl.zst").touch()


def write_code(root, layout, lengths=(8, 9)):
    for language, split in ((a, b) for a in ("go", "python") for b in ("train", "valid", "test")):
        rows = []
        for length in lengths:
            names = [f"{language}{split}{length}v{n}" for n in range(length - 6)]
            code = 'def f():\n    """It will return nothing."""\n    return ' + "  ".join(names)
            tokens = ["def", "f", "(", ")", ":", "return", *names]
            hub = {"whole_func_string": code, "func_code_string": code, "func_code_tokens": tokens}
            original = {
                "original_string": code,
                "code": code,
                "code_tokens": tokens,
                "partition": split,
            }
            rows.append(hub if layout == "hub" else original)
        if layout == "hub":
            write_rows(
                root / language / f"{split.replace('valid', 'validation')}-00000-of-00001.parquet",
                rows,
            )
        else:
            write_rows(
                root / language / "final" / "jsonl" / split / f"{language}_{split}_0.jsonl.gz", rows
            )


def write_tokens(path, documents, *, dtype="<u4", eos=EOS, sidecar=False, header=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    ids = np.array([n for document in documents for n in (*document, eos)], dtype)
    np.save(path, ids) if header else ids.tofile(path)
    if sidecar:
        ends = np.cumsum([len(document) + 1 for document in documents]).tolist()
        with gzip.open(path.with_suffix(".csv.gz"), "wt", encoding="utf-8", newline="") as file:
            spans = enumerate(zip([0, *ends], ends, strict=False))
            csv.writer(file).writerows(
                (start, end, f"doc{n}", "a,b.json.gz", n) for n, (start, end) in spans
            )


def write_dolma(root, stem="wiki", lengths=(8, 9), size=VOCABULARY, **form):
    """Returns each side's documents."""
    draw, sides = random.Random(stem), {}
    for side, name in {
        "member": "train_data/raw_data/{}_train",
        "nonmember": "eval_data/raw_data/{}_valid",
    }.items():
        sides[side] = [draw.choices(range(256, size - 100), k=length) for length in lengths]
        write_tokens(root / "data_OLMo2_13b_1124" / f"{name.format(stem)}.npy", sides[side], **form)
    return sides


def build(*source, **options):
    return kit.data.mia(*kit.data.mia_source(*source), **WHOLE | options)


def test_proof_pile_takes_members_from_train_and_the_rest_from_both_other_splits(tmp_path):
    write_proof_pile(tmp_path)
    write_proof_pile(tmp_path, "open-web-math")
    data = build("arxiv", tmp_path)
    for side, shards in {
        "member": ["train-agda0000", "train-c0000"],
        "nonmember": ["validation-agda", "test-c"],
    }.items():
        assert set(data[side]["data"]) == {
            prose(f"arx-{shard}-{n}", n) for shard in shards for n in (8, 9)
        }
    row = {"data": prose("arx-test-c-9", 9), "id": "arxiv/test/c.jsonl.zst, line 2", "length": 9}
    assert row in data["nonmember"].to_list()
    assert data.manifest["source"]["nonmember"]["file_bytes"]["arxiv/test/empty.jsonl.zst"] == 0


def test_proof_pile_is_found_from_above_but_never_mixed(tmp_path):
    home = tmp_path / "corpora" / "proof-pile-2"
    write_proof_pile(home)
    write_proof_pile(home, "open-web-math")
    expected = build("arxiv", home)["member"].to_list()
    assert build("arxiv", home.parent)["member"].to_list() == expected
    for wrong in (tmp_path, home / "arxiv", home / "open-web-math"):
        with pytest.raises(InputError, match="has no folder arxiv"):
            build("arxiv", wrong)
    with pytest.raises(InputError, match="has no folder go or java"):
        build("code_search_net", home)
    shutil.rmtree(home / "arxiv" / "train")
    with pytest.raises(InputError, match="found no train files"):
        build("arxiv", home)


def test_the_member_sample_is_uniform_over_shards(tmp_path):
    for name, count in {"train/a": 300, "train/b": 300, "train/c": 1400, "test/d": 400}.items():
        write_rows(
            tmp_path / "arxiv" / f"{name}.jsonl.zst",
            [{"text": f"{name} {n}"} for n in range(count)],
        )
    data = build("arxiv", tmp_path, pool_size=400)
    shards = [text[6] for text in data["member"]["data"]]
    assert data.manifest["documents"]["member"]["read"] == 2000
    assert len(shards) == 400
    assert [shards.count(name) for name in "abc"] == pytest.approx([60, 60, 280], abs=25)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda packed: packed[:-9], "damaged or incomplete"),
        (lambda packed: packed[:4] + b"\xff" * 40, "damaged or incomplete"),
        (lambda _: zstandard.compress(b'{"text": "a"}\n{"text": "b\n'), "line 2: not valid JSON"),
        (lambda _: zstandard.compress(b'{"text": "a"}\n{"meta": 1}\n'), "line 2: no text"),
    ],
)
def test_a_corrupt_shard_is_named_with_the_cause(tmp_path, damage, cause):
    write_proof_pile(tmp_path)
    shard = tmp_path / "arxiv" / "train" / "c0000.jsonl.zst"
    shard.write_bytes(damage(shard.read_bytes()))
    with pytest.raises(InputError, match=rf"c0000\.jsonl\.zst.*{cause}"):
        build("arxiv", tmp_path)


@pytest.mark.parametrize("layout", ["hub", "original"])
def test_code_is_measured_and_cut_in_its_own_tokens(tmp_path, layout):
    write_code(tmp_path, layout)
    shutil.copytree(tmp_path / "go", tmp_path / "all")
    data = build("code_search_net", tmp_path, lengths=(7, 8), method="truncated")
    start = 'def f():\n    """It will return nothing."""\n    return '
    tags = [f"{language}train{n}" for language in ("go", "python") for n in (8, 9)]
    assert set(data["member"]["data"]) == {f"{start}{tag}v0  {tag}v1" for tag in tags}
    assert not any("train" in text for text in data["nonmember"]["data"])
    assert data.manifest["unit"] == "code tokens"
    assert [side["read"] for side in data.manifest["documents"].values()] == [4, 8]


def test_code_is_not_cut_at_a_docstring_word_and_lost_tokens_are_counted():
    def row(name, last="return"):
        return {
            "code": f'def {name}():\n  """return"""\n  return 1',
            "code_tokens": ["def", name, *"():", last, "1"],
        }

    data = kit.data.mia([row("f"), row("g", "yield")], [row("h")], lengths=(5, 6))
    assert list(data["member"]["data"]) == ['def f():\n  """return"""\n  return']
    assert data.manifest["dropped"]["member"]["cut_not_found"] == 1


def test_published_wikimia(public_data):
    lines = (
        (public_data / "wikimia" / "WikiMIA_length128.jsonl")
        .read_text(encoding="utf-8")
        .splitlines()
    )
    sides = [
        {row["input"] for row in map(json.loads, lines) if row["label"] == label}
        for label in (1, 0)
    ]
    data = build("wikimia128", public_data / "wikimia")
    assert len(data["member"]) == len(data["nonmember"]) == min(map(len, sides))
    assert set(data["member"]["data"]) <= sides[0]
    assert set(data["nonmember"]["data"]) <= sides[1]


@pytest.mark.parametrize(
    ("name", "repo"),
    [
        ("arxiv", "EleutherAI/proof-pile-2"),
        ("code_search_net", "code-search-net/code_search_net"),
        ("wikimia64", "swj0419/WikiMIA"),
    ],
)
def test_a_download_gives_the_same_rows_as_a_folder_and_as_its_cache(
    tmp_path, monkeypatch, name, repo
):
    remote, fetched = tmp_path / "remote", []
    write_proof_pile(remote)
    write_proof_pile(remote, "open-web-math")
    write_code(remote, "hub")
    for length in (32, 64):
        rows = [{"input": prose(f"{length}-{n}", 6), "label": n % 2} for n in range(8)]
        write_rows(remote / "data" / f"WikiMIA_length{length}-00000-of-00001-0a.parquet", rows)

    def download(repo_id, repo_type, allow_patterns, cache_dir):
        assert (repo_id, repo_type) == (repo, "dataset")
        files = [file.relative_to(remote).as_posix() for file in remote.rglob("*.*")]
        for file in huggingface_hub.utils.filter_repo_objects(files, allow_patterns=allow_patterns):
            (cache_dir / file).parent.mkdir(parents=True, exist_ok=True)
            fetched.append(shutil.copy(remote / file, cache_dir / file))
        return cache_dir

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    expected = build(name, remote, sample_size=3)
    assert len(expected["member"]) == 3
    for _ in ("cold", "warm"):
        data = kit.data.mia(
            *kit.data.mia_source(name, cache_dir=tmp_path / "cache"), **WHOLE, sample_size=3
        )
        assert all(data[side].to_list() == expected[side].to_list() for side in expected)
    assert not any("open-web-math" in file.parts or "length32" in file.name for file in fetched)


def test_ordinary_files(tmp_path):
    (tmp_path / "train.csv").write_text('Title,Full Text\nt,"one\n two"\n', encoding="utf-16")
    write_rows(tmp_path / "test" / "part.parquet", [{"full_text": "three four"}])
    for sides in (kit.data.mia_source(tmp_path), (tmp_path / "train.csv", str(tmp_path / "test"))):
        data = kit.data.mia(*sides, **WHOLE, column="Full Text")
        assert (data["member"][0]["data"], data["nonmember"][0]["data"]) == (
            "one\n two",
            "three four",
        )
    with pytest.raises(InputError, match=r"part\.parquet, row 1: no text.*full_text.*column="):
        build(tmp_path)


def test_a_label_column_tells_the_sides(tmp_path):
    path = tmp_path / "rows.jsonl"
    write_rows(path, [{"input": "out", "label": "no"}, {"input": "in", "label": 1}])
    assert build(path)["member"][0] == {"data": "in", "id": "rows.jsonl, line 2", "length": 1}
    write_rows(path, [{"input": "out", "label": 0}, {"input": "in"}])
    with pytest.raises(InputError, match=r"line 2 \('in'\): cannot tell whether this is a member"):
        build(path)


def test_sources_that_cannot_be_found(tmp_path):
    for source, message in [
        (["arxivv"], "Did you mean 'arxiv'"),
        (["dolma wiki"], "Give the folder that holds"),
        (["dolma pes2o", tmp_path], r"pes2o_train\.npy: no such file"),
        (["wikimia32", tmp_path], "no file whose name starts with WikiMIA_length32"),
        ([tmp_path], "found no train files"),
    ]:
        with pytest.raises(InputError, match=message):
            kit.data.mia_source(*source)
