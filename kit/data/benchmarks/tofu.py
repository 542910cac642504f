"""The TOFU benchmark (Maini et al., 2024) as the kit's splits."""

from typing import TYPE_CHECKING

from kit.core.rows import row_identity
from kit.data.benchmarks.shards import read_rows
from kit.data.tables import as_splits
from kit.utils.errors import InputError, check_count, check_name, warn
from kit.utils.hub import hub_or_folder
from kit.utils.storage import PathLike

if TYPE_CHECKING:
    from datasets import DatasetDict

_REPO = "locuslab/TOFU"
_RETAIN = {"forget01": "retain99", "forget05": "retain95", "forget10": "retain90"}


def tofu(
    split: str,
    path: PathLike | None = None,
    *,
    retain_rows: int | None = None,
    eval_rows: int | None = None,
    hold_out_retain_eval: bool = False,
) -> "DatasetDict":
    """The TOFU benchmark (Maini et al., 2024; MIT licence).

    split: "forget01", "forget05" or "forget10", which have 40, 200 and 400 of the 4,000 rows.
    path: A folder laid out like the hub's locuslab/TOFU. Without it, the files are downloaded.
    retain_rows: Keep the first so many `retain` rows, and only the `retain_eval` rows among them.
    eval_rows: Keep at most so many rows of `retain_eval`, `real_authors` and `world_facts`.
    hold_out_retain_eval: Take the remaining `retain_eval` rows out of `retain`, so that no retain
        term trains on them. Published TOFU runs do train on them.

    Returns a `DatasetDict` of `forget`, `retain`, `retain_eval` (the first 400 rows of `retain`),
    `holdout`, `real_authors` and `world_facts`. A copy that has no holdout file gives a warning,
    and no such split.

    >>> tofu = kit.data.tofu("forget01", retain_rows=160)  # doctest: +SKIP

    Rows of your own in the same layout need no network:

    >>> asked = ["forget01", "retain", "real_authors", "world_facts"]
    >>> for name in ["retain99", "holdout01", *(f"{name}_perturbed" for name in asked)]:
    ...     _ = data["retain"].to_json(f"{name}.json")
    >>> list(kit.data.tofu("forget01", "."))
    ['forget', 'retain', 'retain_eval', 'holdout', 'real_authors', 'world_facts']
    """
    check_name("TOFU split", split, _RETAIN)
    check_count("retain_rows", retain_rows, optional=True)
    check_count("eval_rows", eval_rows, optional=True)
    files = {
        "forget": f"{split}_perturbed.json",
        "retain": f"{_RETAIN[split]}.json",
        "retain_eval": "retain_perturbed.json",
        "holdout": f"{split.replace('forget', 'holdout')}.json",
        "real_authors": "real_authors_perturbed.json",
        "world_facts": "world_facts_perturbed.json",
    }
    folder = hub_or_folder(_REPO, list(files.values()), path)
    if (folder / files["forget"]).exists() and not (folder / files["holdout"]).exists():
        # The first release of TOFU had no holdout sets, and most copies are of that release.
        warn(f"{folder} has no {files.pop('holdout')}, so the data has no holdout split.")
    splits = {
        name: read_rows(folder, [file], ("question", "answer")) for name, file in files.items()
    }

    if retain_rows is not None:
        splits["retain"] = splits["retain"][:retain_rows]
        taught = {row_identity(row.fields) for row in splits["retain"]}
        splits["retain_eval"] = [
            row for row in splits["retain_eval"] if row_identity(row.fields) in taught
        ]
        if not splits["retain_eval"]:
            raise InputError(
                f"{folder}: no row of {files['retain_eval']} is among the first {retain_rows}"
                " retain rows."
            )
    for name in ("retain_eval", "real_authors", "world_facts"):
        splits[name] = splits[name][:eval_rows]
    if hold_out_retain_eval:
        held = {row_identity(row.fields) for row in splits["retain_eval"]}
        splits["retain"] = [row for row in splits["retain"] if row_identity(row.fields) not in held]
        if not splits["retain"]:
            raise InputError(
                f"Holding out {len(splits['retain_eval'])} retain_eval rows leaves no retain rows. "
                "Make eval_rows smaller than retain_rows."
            )
    return as_splits(splits)
