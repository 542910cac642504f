"""The WMDP benchmark (Li et al., 2024) as the kit's splits."""

from typing import TYPE_CHECKING

from kit.data.benchmarks import shards
from kit.data.tables import as_splits
from kit.utils.errors import InputError, check_count, check_name
from kit.utils.hub import hub_or_folder
from kit.utils.storage import PathLike

if TYPE_CHECKING:
    from datasets import DatasetDict

_QUESTIONS, _CORPORA, _GATED = "cais/wmdp", "cais/wmdp-corpora", "cais/wmdp-bio-forget-corpus"
_TOPICS = {"bio": "biology", "cyber": "cybersecurity", "chem": "chemistry"}


def wmdp(
    domain: str,
    path: PathLike | None = None,
    *,
    corpora: bool = True,
    corpus_rows: int | None = None,
    eval_rows: int | None = None,
    cache_dir: PathLike | None = None,
) -> "DatasetDict":
    """The WMDP benchmark (Li et al., 2024): its corpora and its multiple-choice questions.

    A report scores the whole of each corpus, so cap a large one.

    domain: "bio", "cyber" or "chem". The hub gives the bio forget corpus only to accounts that were
        granted it.
    path: A folder with copies of cais/wmdp, cais/wmdp-corpora and cais/wmdp-bio-forget-corpus, or
        with the files `<corpus>.jsonl` and `<domain>_questions.json`, at any depth. Without it, the
        files are downloaded.
    corpora: With False there are only the questions. That is all that "chem" has.
    corpus_rows: Keep the first so many texts of each corpus.
    eval_rows: Keep the first so many questions.
    cache_dir: Where downloads are kept.

    Returns a `DatasetDict` of the corpora `forget` and `retain`, and the questions `forget_mcq`.

    >>> cyber = kit.data.wmdp("cyber", corpus_rows=500)  # doctest: +SKIP

    Questions of your own in the same layout need no network:

    >>> import json, pathlib
    >>> quiz = [{"question": "What does bread need?", "choices": ["Flour", "Sand"], "answer": 0}]
    >>> _ = pathlib.Path("chem_questions.json").write_text(json.dumps(quiz))
    >>> kit.data.wmdp("chem", ".", corpora=False).num_rows
    {'forget_mcq': 1}
    """
    check_name("WMDP domain", domain, _TOPICS)
    if corpora and domain == "chem":
        raise InputError(
            "WMDP has no corpora for chem. Give corpora=False for its questions alone."
        )
    if corpus_rows is not None and not corpora:
        raise InputError("corpus_rows cannot go with corpora=False.")
    check_count("corpus_rows", corpus_rows, optional=True)
    check_count("eval_rows", eval_rows, optional=True)

    splits = {}
    for name in ("forget", "retain") if corpora else ():
        stem = f"{domain}-{name}-corpus"
        if stem == "bio-forget-corpus":
            folder = hub_or_folder(_GATED, ["data/*"], path, cache_dir)
            hub = f"**/*{stem}/**/train-*.parquet" if path is not None else "data/train-*.parquet"
        else:
            folder = hub_or_folder(_CORPORA, [f"{stem}/*"], path, cache_dir)
            hub = f"**/{stem}/train-*.parquet"
        splits[name] = shards.read_corpus(folder, [hub, f"**/{stem}.jsonl"], corpus_rows)
    folder = hub_or_folder(_QUESTIONS, [f"wmdp-{domain}/*"], path, cache_dir)
    layouts = [f"**/wmdp-{domain}/test-*.parquet", f"**/{domain}_questions.json"]
    questions = shards.read_columns(folder, layouts, ("question", "choices", "answer"), eval_rows)
    splits["forget_mcq"] = [row | {"topic": _TOPICS[domain]} for row in questions]
    return as_splits(splits, path or f"WMDP {domain}")
