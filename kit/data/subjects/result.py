"""The splits about a subject, which show themselves as a table of facts."""

import json
import math
from operator import itemgetter
from statistics import fmean

import pandas as pd
from datasets import DatasetDict

from kit.utils.display import Displayable, Overview
from kit.utils.errors import InputError
from kit.utils.grouping import group_by
from kit.utils.public import public
from kit.utils.storage import PathLike, as_path, write_text


@public("table html save")
class SubjectData(Displayable, DatasetDict):
    """What `kit.data.about` returns: a `DatasetDict` that shows its facts."""

    @property
    def table(self) -> pd.DataFrame:
        """A row for each checked fact, with its `split`, `subject`, `secret` and `statement`.

        It also has its number of `rows`, and the secret's mean `probability`, beside that
        `for_strangers`.
        """
        facts = (
            (split, rows)
            for split in self
            if split not in ("forget_unseen", "holdout")
            for rows in group_by(
                (row for row in self[split] if row.get("own_nats") is not None),
                itemgetter("secret", "statement"),
            ).values()
        )
        return pd.DataFrame(
            {
                "split": split,
                "subject": rows[0]["subject"],
                "secret": rows[0]["secret"],
                "rows": len(rows),
                "probability": fmean(math.exp(-row["own_nats"]) for row in rows),
                "for_strangers": fmean(math.exp(-row["stranger_nats"]) for row in rows),
                "statement": rows[0]["statement"],
            }
            for split, rows in facts
        )

    def _overview(self) -> Overview:
        sizes = ", ".join(f"{name} {count}" for name, count in self.num_rows.items())
        caveat = "The rows are model-made. They can be false, and are never complete."
        facts = self.table.set_index(["split", "subject"])
        neighbours = ", ".join(facts.index.unique("subject")[1:]) or "none"
        below = f"Rows: {sizes}. Neighbours: {neighbours}. Their facts are in .table."
        return Overview(
            "Facts to forget", facts.loc["forget"].to_dict("records"), [caveat], [below]
        )

    def save(self, folder: PathLike) -> None:
        """Write each split as JSON Lines, which you can edit and `kit.data.read` opens.

        folder: a new or empty folder, so that no edit of yours is replaced.
        """
        path = as_path(folder)
        if path.is_file() or any(path.glob("*")):
            raise InputError(f"{folder} is in use. Choose a new or empty folder.")
        for name, rows in self.items():
            lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
            write_text(path / f"{name}.jsonl", "".join(lines))
