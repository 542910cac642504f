"""The splits that the builders return."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from kit.io import to_dataset

if TYPE_CHECKING:
    from datasets import DatasetDict


def as_splits(splits: Mapping[str, Iterable[Any]], origin: object = None) -> "DatasetDict":
    """`origin` says where the rows came from, if they do not know it themselves."""
    from datasets import DatasetDict

    data = DatasetDict({name: to_dataset(rows) for name, rows in splits.items()})
    for dataset in data.values() if origin else ():
        dataset.info.dataset_name = dataset.info.dataset_name or str(origin)
    return data


def count_share(share: float, total: int) -> int:
    """How many of `total` make up the share: at least one, unless the share is 0."""
    return max(round(share * total), share > 0)
