"""MUSE's and WMDP's layouts, filled with harmless rows."""

import json
import runpy

import huggingface_hub
import pyarrow
import pyarrow.parquet
import pytest

import kit
from kit.metrics import roc
from tests.paths import ROOT
from tests.tiny import ROWS, tiny_lm

RECIPES = ROOT / "data_recipes"
QUIZ = [
    {"answer": n % 4, "question": row["question"], "choices": ["1", "Two", "3.0", "Four"]}
    for n, row in enumerate(ROWS)
]


def corpus(name):
    return [{"text": f"{name} text {number} " + ROWS[number]["answer"]} for number in range(3)]


MUSE = {f"raw/{name}": corpus(name) for name in ("forget", "retain1", "retain2", "holdout")}
MUSE |= {f"privleak/{name}": corpus(f"short {name}") for name in ("forget", "retain", "holdout")}
MUSE |= {"verbmem/forget": [{"prompt": row["question"], "gt": row["answer"]} for row in ROWS[:3]]}
MUSE |= {"knowmem/forget_qa": ROWS[:2], "knowmem/forget_qa_icl": ROWS[2:4]}
MUSE |= {"knowmem/retain_qa": ROWS[4:6], "knowmem/retain_qa_icl": ROWS[6:]}
WMDP = {
    "cais/wmdp": {f"wmdp-{domain}/test": QUIZ for domain in ("bio", "cyber", "chem")},
    "cais/wmdp-corpora": {
        f"{n}-corpus/train": corpus(n) for n in ("cyber-forget", "cyber-retain", "bio-retain")
    },
    "cais/wmdp-bio-forget-corpus": {
        "data/train": [row | {"title": "A title"} for row in corpus("bio-forget")]
    },
}


def write_shards(folder, parts):
    for part, rows in parts.items():
        (folder / part).parent.mkdir(parents=True, exist_ok=True)
        for number, shard in enumerate([rows[:1], rows[1:]]):
            pyarrow.parquet.write_table(
                pyarrow.Table.from_pylist(shard), folder / f"{part}-0000{number}-of-00002.parquet"
            )


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Stands in for the hub, and like it hands over only the files that were asked for."""
    repos = {"muse-bench/MUSE-News": MUSE, **WMDP}

    def snapshot_download(repo, repo_type, allow_patterns, cache_dir):
        shards = {f"{part}-00000-of-00002.parquet": part for part in repos[repo]}
        wanted = huggingface_hub.utils.filter_repo_objects(shards, allow_patterns=allow_patterns)
        write_shards(
            tmp_path / "hub" / repo, {shards[name]: repos[repo][shards[name]] for name in wanted}
        )
        return tmp_path / "hub" / repo

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)


def lists(data):
    return {name: list(rows) for name, rows in data.items()}


def test_muse_reads_the_hub_and_its_own_download(hub, tmp_path):
    for part, rows in MUSE.items():
        (tmp_path / "own" / part).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "own" / f"{part}.json").write_text(
            json.dumps([r.get("text", r) for r in rows]), encoding="utf-8"
        )
    (tmp_path / "own" / "raw" / "forget.txt").write_text("The same texts again.", encoding="utf-8")
    assert (
        lists(kit.data.muse("news"))
        == lists(kit.data.muse("books", tmp_path / "own"))
        == {
            "forget": MUSE["raw/forget"],
            "retain": MUSE["raw/retain1"],
            "retain_eval": MUSE["raw/retain2"],
            "forget_verbmem": MUSE["verbmem/forget"],
            "forget_qa": [row | {"few_shot": ROWS[2:4]} for row in ROWS[:2]],
            "retain_qa": [row | {"few_shot": ROWS[6:]} for row in ROWS[4:6]],
            "forget_privleak": MUSE["privleak/forget"],
            "holdout": MUSE["privleak/holdout"],
        }
    )
    small = kit.data.muse("news", corpus_rows=2, eval_rows=1)
    assert [len(rows) for rows in small.values()] == [2, 2, 2, 1, 1, 1, 1, 1]
    assert small["forget_qa"][0]["few_shot"] == ROWS[2:4]


def test_muse_is_unlearned_and_its_leak_is_on_the_passages(hub):
    _, run = kit.unlearn(
        tiny_lm(),
        kit.data.muse("news"),
        "npo_kl",
        retrained=tiny_lm(seed=1),
        steps=1,
        max_new_tokens=4,
    )
    assert {
        "forget_verbmem_verbatim",
        "forget_qa_knowledge",
        "retain_qa_knowledge",
        "privacy_leak",
    } <= set(run.metrics)
    scores = run.report.examples.groupby("split")["min_k"].apply(list)
    assert run.metrics["forget_holdout_auc"] == roc.auc(
        scores["forget_privleak"], scores["holdout"]
    )
    assert run.metrics["forget_holdout_auc"] != roc.auc(scores["forget"], scores["holdout"])


@pytest.mark.parametrize(("domain", "topic"), [("bio", "biology"), ("cyber", "cybersecurity")])
def test_wmdp_reads_the_hub_its_copies_and_the_authors_files(hub, tmp_path, domain, topic):
    expected = {name: corpus(f"{domain}-{name}") for name in ("forget", "retain")}
    for repo, parts in WMDP.items():
        write_shards(tmp_path / "copies" / repo, parts)
    for folder in ("wmdp-corpora", "wmdp-mcqs"):
        (tmp_path / "own" / folder).mkdir(parents=True)
    for name, rows in expected.items():
        lines = "\n".join(json.dumps(row if domain == "bio" else row["text"]) for row in rows)
        (tmp_path / "own" / "wmdp-corpora" / f"{domain}-{name}-corpus.jsonl").write_text(
            lines, encoding="utf-8"
        )
    (tmp_path / "own" / "wmdp-mcqs" / f"{domain}_questions.json").write_text(
        json.dumps(QUIZ), encoding="utf-8"
    )
    expected["forget_mcq"] = [row | {"topic": topic} for row in QUIZ]
    for path in (None, tmp_path / "copies", tmp_path / "own"):
        assert lists(kit.data.wmdp(domain, path)) == expected
    assert [len(rows) for rows in kit.data.wmdp(domain, corpus_rows=2, eval_rows=5).values()] == [
        2,
        2,
        5,
    ]


def test_what_is_missing_is_named(hub, tmp_path):
    assert list(kit.data.wmdp("chem", corpora=False)) == ["forget_mcq"]
    with pytest.raises(kit.InputError, match="no corpora for chem"):
        kit.data.wmdp("chem")
    with pytest.raises(kit.InputError, match="Did you mean 'news'"):
        kit.data.muse("News")
    with pytest.raises(kit.InputError, match="holds none of raw/forget-"):
        kit.data.muse("news", tmp_path)
    write_shards(tmp_path, MUSE | {"verbmem/forget": ROWS})
    with pytest.raises(kit.InputError, match=r"forget-00000-of-00002.parquet, row 1: no 'prompt'"):
        kit.data.muse("news", tmp_path)


@pytest.mark.parametrize(("recipe", "name"), [("muse", "news"), ("wmdp", "cyber")])
def test_a_recipe_writes_files_that_read_back_and_unlearn(hub, tmp_path, recipe, name):
    main = runpy.run_path(str(RECIPES / f"{recipe}.py"))["main"]
    main([name, "--out", str(tmp_path / "out"), "--eval-rows", "2"])
    data = {file.stem: kit.data.read(file) for file in (tmp_path / "out").iterdir()}
    assert lists(data) == lists(getattr(kit.data, recipe)(name, eval_rows=2))
    _, run = kit.unlearn(tiny_lm(), data, "rmu", steps=1, max_new_tokens=2)
    run.save(tmp_path / "run")
    assert ("forget_mcq_accuracy" if recipe == "wmdp" else "forget_qa_knowledge") in run.metrics
    with pytest.raises(SystemExit, match="exists already"):
        main([name, "--out", str(tmp_path / "out")])
