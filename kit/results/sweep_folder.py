"""A sweep's folder: the runs of every call that wrote to it, from any number of processes at once.

A run is in a file of its own. `sweep.json` lists each run as a point of the grid, with the key of
its group, the runs that differ in their seed alone. It also has a hash of each table that was
written, which tells the kit's own from an edited one.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kit.metrics import Metrics
from kit.results import run as runs
from kit.results.run import Run
from kit.utils.errors import InputError, warn
from kit.utils.grouping import differing, keys_of
from kit.utils.hashing import digest
from kit.utils.storage import PathLike, as_path, open_versioned, write_text, write_versioned

FILE, VERSION = "sweep.json", 2
NOT_RUN, OUT_OF_MEMORY = "not run", "out of memory"  # the statuses of a point that has no run
_MARKED, _MARK_SHARE = ("forget_prob", "retain_prob"), 0.01

Index = dict[str, Any]  # the fields of sweep.json


def recorded_settings(run: Run) -> dict[str, Any]:
    """The main settings as a run has them itself, for a point that does not say."""
    own = {name: run.settings[name] for name in ("lr", "steps", "batch_size", "seed")}
    return {"method": run.name, **run.settings["terms"]["forget"]["hyperparameters"], **own}


class Folder:
    """`runs` holds those whose files it has read or written."""

    def __init__(self, path: PathLike) -> None:
        self.path = as_path(path)
        self.runs: dict[str, Run] = {}
        self._seen: dict[str, object] = {}  # each file as it was when last read or written

    def _file(self, key: str) -> Path:
        return self.path / "runs" / f"{key}.json"

    def run(self, key: str) -> Run | None:
        """Another process may have added a metric to it since it was last read."""
        if self._file(key).is_file() and self._is_new(key):
            try:
                self.runs[key] = Run.load(self._file(key))
            except InputError as error:
                warn(f"{error} It counts as not run.")
        return self.runs.get(key)

    def _is_new(self, key: str) -> bool:
        stat, before = self._file(key).stat(), self._seen.get(key)
        self._seen[key] = stat.st_mtime_ns, stat.st_size
        return self._seen[key] != before

    def add(self, key: str, run: Run, *, replace: bool = False) -> None:
        if replace or key not in self.runs:
            write_versioned(self._file(key), "run", runs.VERSION, run.to_dict())
            self.runs[key] = run
            self._is_new(key)

    def read(self, *, new: bool = False) -> Index:
        """The index, brought in line with the runs' files.

        With `new`, a folder that is not in use has an empty one.
        """
        if new and not self._in_use():
            return {"options": [], "points": [], "marks": {}, "noise": {}, "tables": []}
        with open_versioned(self.path, FILE, "sweep", VERSION) as fields:
            index = {name: fields[name] for name in ("options", "points", "marks", "noise")}
            index["tables"] = fields.get("tables", [])
            for point in index["points"]:
                if run := self.run(point["fingerprint"]):
                    point["status"] = run.status
                elif point["status"] != OUT_OF_MEMORY:
                    point["status"] = NOT_RUN
            self._add_unlisted(index)
        return index

    def _in_use(self) -> bool:
        if self.path.is_file():
            raise InputError(f"{self.path} is a file. Choose a new or empty folder.")
        # In this order, since another process may be starting here, and it writes the index before
        # all else.
        in_use = any(not entry.name.startswith(".") for entry in self.path.glob("*"))
        if in_use and not (self.path / FILE).exists():
            raise InputError(
                f"{self.path} holds other files, and no sweep. Choose a new or empty folder."
            )
        return in_use

    def _add_unlisted(self, index: Index) -> None:
        """Version 1 lists only the last call's runs.

        Nothing says what the others have in common, so each is alone.
        """
        listed = {point["fingerprint"] for point in index["points"]}
        names = sorted(file.stem for file in self.path.glob("runs/*.json"))
        for key in names:
            if key not in listed and re.fullmatch("[0-9a-f]{16}", key) and self.run(key):
                status = self.runs[key].status
                point = {"settings": {}, "fingerprint": key, "status": status, "alone": True}
                index["points"].append(point)
        if any(point["fingerprint"] not in listed for point in index["points"]):
            settings = [recorded_settings(run) for run in self.runs.values()]
            index["options"] = keys_of([index["options"], differing(settings)])

    @contextmanager
    def editing(self) -> Iterator[Index]:
        """Yield the index, which no other process changes until the block ends."""
        from filelock import FileLock

        self.path.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path / ".sweep.lock"):
            yield self.read(new=True)

    def table_path(self, index: Index) -> Path:
        """The first of `table.csv`, `table-2.csv` and so on that the user has not edited."""
        path, number = self.path / "table.csv", 1
        while path.exists() and digest(path.read_text("utf-8", "replace")) not in index["tables"]:
            number += 1
            path = self.path / f"table-{number}.csv"
        return path

    def write(self, index: Index, table: str) -> None:
        """The index goes first, so that after a kill it knows both the old table and the new."""
        note_table(index, table)
        write_versioned(self.path / FILE, "sweep", VERSION, index)
        write_text(self.table_path(index), table)


def note_table(index: Index, table: str) -> None:
    """Record that the kit made this text, so that a file which holds it may be replaced."""
    key = digest(table.replace("\r\n", "\n").replace("\r", "\n"))
    if key not in index["tables"]:
        index["tables"].append(key)


def add_custom_metrics(marks: Mapping[str, Metrics], runs: Mapping[str, Run]) -> dict[str, Metrics]:
    """The marks, with the user's metrics that the runs have of those models."""
    found: dict[str, Metrics] = {}
    for who, mark in marks.items():
        reports = filter(None, (getattr(run.report, who, None) for run in runs.values()))
        found[who] = {name: x for each in reports for name, x in each.custom.items()} | dict(mark)
    return found


def holds_for_all(who: str, mark: Mapping[str, Any], runs: Mapping[str, Run]) -> bool:
    """Whether `mark` is of the "original" or "retrained" model of every run that had one."""
    reports = filter(None, (getattr(run.report, who, None) for run in runs.values()))
    return all(
        abs(report.metrics[name] - mark[name]) <= _MARK_SHARE * mark[name]
        for report in reports
        for name in _MARKED
        if name in report.metrics and mark.get(name) is not None
    )
