"""A `Dataset` that knows where each row came from. Importing this module loads `datasets`."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from datasets import Dataset


class PlacedDataset(Dataset):
    """`places` names each row's place in the user's source, such as "pairs.csv, line 7"."""

    places: Sequence[str | None] = ()

    def select(self, indices: Iterable[int], *args: Any, **kwargs: Any) -> Dataset:
        """Keep the places. `shuffle`, `sort`, `take` and `train_test_split` all call this."""
        indices = indices if hasattr(indices, "__len__") else list(indices)
        result = super().select(indices, *args, **kwargs)
        if len(self.places) == len(self):  # `filter` keeps the places of the rows that it lost
            result.__class__ = PlacedDataset
            result.places = [self.places[index] for index in np.asarray(indices)]
        return result
