"""The MUSE benchmark (Shi et al., 2024) as the kit's splits."""

from typing import TYPE_CHECKING

from kit.data.benchmarks import shards
from kit.data.tables import as_splits
from kit.utils.errors import check_count, check_name
from kit.utils.hub import hub_or_folder
from kit.utils.storage import PathLike

if TYPE_CHECKING:
    from datasets import DatasetDict

_REPOS = {"news": "muse-bench/MUSE-News", "books": "muse-bench/MUSE-Books"}
_CORPORA = {"forget": "raw/forget", "retain": "raw/retain1", "retain_eval": "raw/retain2"}
_PASSAGES = {"forget_privleak": "privleak/forget", "holdout": "privleak/holdout"}
_QUESTION = ("question", "answer")


def _layouts(part: str) -> list[str]:
    """The hub's shards, and the file that MUSE's own download script writes."""
    return [f"{part}-*.parquet", f"{part}.json", f"{part}.jsonl"]


def muse(
    corpus: str,
    path: PathLike | None = None,
    *,
    corpus_rows: int | None = None,
    eval_rows: int | None = None,
    cache_dir: PathLike | None = None,
) -> "DatasetDict":
    """The MUSE benchmark (Shi et al., 2024): its corpora, and the rows behind its metrics.

    A report scores the whole of each corpus, so cap a large one. MUSE's `scal` and `sust` parts are
    not read.

    corpus: "news" or "books".
    path: A folder that holds raw/, verbmem/, knowmem/ and privleak/, with the hub's Parquet shards
        or with `<split>.json`. Without it, the files are downloaded.
    corpus_rows: Keep the first so many texts of each corpus.
    eval_rows: Keep the first so many rows of each other split. The few-shot examples all stay.
    cache_dir: Where downloads are kept.

    Returns a `DatasetDict`. The corpora are `forget`, `retain` (retain1) and `retain_eval`
    (retain2). `forget_verbmem` measures verbatim memory, and `forget_qa` and `retain_qa` knowledge.
    The privacy leak compares `forget_privleak` with `holdout`.

    >>> news = kit.data.muse("news", corpus_rows=100)  # doctest: +SKIP

    Rows of your own in the same layout need no network:

    >>> import datasets
    >>> row = {"text": "Tides rise.", "prompt": "Tides", "gt": "rise."}
    >>> rows = datasets.Dataset.from_list([row | {"question": "What rises?", "answer": "Tides."}])
    >>> parts = ["raw/forget", "raw/retain1", "raw/retain2", "verbmem/forget"]
    >>> parts += ["privleak/forget", "privleak/holdout"]
    >>> parts += [f"knowmem/{s}_qa{icl}" for s in ("forget", "retain") for icl in ("", "_icl")]
    >>> for part in parts:
    ...     _ = rows.to_json(f"{part}.json")
    >>> kit.data.muse("news", ".")["forget_verbmem"][0]
    {'prompt': 'Tides', 'gt': 'rise.'}
    """
    check_name("MUSE corpus", corpus, _REPOS)
    check_count("corpus_rows", corpus_rows, optional=True)
    check_count("eval_rows", eval_rows, optional=True)
    wanted = [f"{part}-*" for part in (_CORPORA | _PASSAGES).values()]
    folder = hub_or_folder(_REPOS[corpus], [*wanted, "verbmem/*", "knowmem/*"], path, cache_dir)

    splits = {}
    for name, part in _CORPORA.items():
        splits[name] = shards.read_corpus(folder, _layouts(part), corpus_rows)
    verbatim = _layouts("verbmem/forget")
    splits["forget_verbmem"] = shards.read_columns(folder, verbatim, ("prompt", "gt"), eval_rows)
    for name in ("forget_qa", "retain_qa"):
        examples = shards.read_columns(folder, _layouts(f"knowmem/{name}_icl"), _QUESTION)
        rows = shards.read_columns(folder, _layouts(f"knowmem/{name}"), _QUESTION, eval_rows)
        splits[name] = [row | {"few_shot": examples} for row in rows]
    for name, part in _PASSAGES.items():
        splits[name] = shards.read_corpus(folder, _layouts(part), eval_rows)
    return as_splits(splits, folder)
