"""Finds a sweep's runs in its folder, and keeps the folder up to date."""

from typing import Any

from kit.results.run import Run
from kit.results.sweep_folder import NOT_RUN, OUT_OF_MEMORY, Folder, note_table
from kit.results.sweep_table import Sweep
from kit.utils import distributed
from kit.utils.errors import InputError, warn
from kit.utils.grouping import distinct
from kit.utils.progress import say
from kit.utils.storage import PathLike


class Store:
    """Fills `result` with runs. With no folder it stores nothing. The main process decides."""

    def __init__(self, out: PathLike | None, result: Sweep) -> None:
        self._folder, self._result = None if out is None else Folder(out), result
        self._earlier = self._folder.read(new=True)["points"] if self._folder else []

    def open(self) -> None:
        """Take the stored runs of the result's points, and list the others as not run."""
        result = self._result
        missing = [point for point in result.points if not self.find(point)]
        if self._folder is None:
            return
        if self._earlier:
            notice = f"{len(result.runs)} of {len(result.points)} runs are in {self._folder.path}"
            advice = (
                " A run is made again if a model or a function has changed or has no exact key."
                " The earlier ones stay."
            )
            say(f"{notice} already.{advice if missing else ''}")
        try:
            self._write()
        except (InputError, OSError) as error:
            if missing:
                message = f"{self._folder.path}: cannot write the sweep here ({error})."
                raise InputError(message) from error

    def find(self, point: dict[str, Any]) -> bool:
        """Whether the point has its run, which another job may have made since this call began."""
        key = point["fingerprint"]
        run = self._result.runs.get(key) or (self._folder and self._folder.run(key))
        if run := distributed.all_gather(run)[0]:
            self._result.runs[key], point["status"] = run, run.status
        return bool(run)

    def add(self, point: dict[str, Any], run: Run | None) -> None:
        """Take the point's run, or None if memory ran out, and store all that is not stored yet."""
        if run is not None:
            self._result.runs[point["fingerprint"]] = run
        point["status"] = OUT_OF_MEMORY if run is None else run.status
        try:
            self._write(changed=point["fingerprint"])
        except (InputError, OSError) as error:
            warn(f"The sweep could not be stored ({error}). Its runs are still returned.")

    def _write(self, changed: str | None = None) -> None:
        folder, result = self._folder, self._result
        if folder is None or not distributed.is_main():
            return
        with folder.editing() as index:
            if not index["tables"]:  # an early folder does not record its table
                note_table(index, Sweep.from_index(index, folder.runs).csv_text())
            points = {point["fingerprint"]: point for point in index["points"]}
            for point in result.points:
                stored = points.setdefault(point["fingerprint"], dict(point))
                if point["labelled"]:  # a new label renames the run
                    stored |= {name: point[name] for name in ("settings", "fixed")}
                if point["status"] != NOT_RUN:
                    stored["status"] = point["status"]
            index["points"] = list(points.values())
            index["options"] = distinct([*index["options"], *result.options])
            index["marks"] |= result.marks
            if "retrained" in result.marks:
                index["noise"] = result.noise
            for key, run in result.runs.items():
                folder.add(key, run, replace=key == changed)
            folder.write(index, Sweep.from_index(index, folder.runs).csv_text())
