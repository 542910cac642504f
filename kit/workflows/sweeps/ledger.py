"""Finds a sweep's jobs among the runs in its folder, and keeps the folder up to date."""

from collections.abc import Sequence
from typing import Any

from kit.results.run import Run
from kit.results.sweep_folder import NOT_RUN, OUT_OF_MEMORY, Folder, Index, empty_index, note_table
from kit.results.sweep_table import Sweep
from kit.training import matching
from kit.utils import distributed
from kit.utils.errors import InputError, warn
from kit.utils.progress import say
from kit.utils.storage import PathLike, fingerprint
from kit.workflows.sweeps.jobs import Job
from kit.workflows.sweeps.keys import Keys


class Ledger:
    """With no folder it only names the runs. Under a launcher the main process decides for all."""

    def __init__(self, out: PathLike | None, result: Sweep, keys: Keys) -> None:
        self._folder = None if out is None else Folder(out)
        self._result, self._keys = result, keys
        self._index = empty_index() if self._folder is None else self._folder.read(new=True)
        self._groups: dict[str, Any] = {}  # those of this call

    def enter(self, jobs: Sequence[Job], fixed: dict[str, Any]) -> list[Job]:
        """Give the result a point for each distinct job, and the runs that are stored.

        Returns those jobs.
        """
        keys = self._keys
        # Before any check calls the user's functions, which may count their calls.
        unclaimed = any("group" not in point for point in self._index["points"])
        old_names = [keys.first_release(job) if unclaimed else "" for job in jobs]
        firsts = {keys.siblings(job): job for job in reversed(jobs)}
        # In every process, since the checks run the model, which may be sharded.
        calls = {
            name: {"family": keys.family(job), "checks": keys.checks(job)}
            for name, job in firsts.items()
        }
        own: Any = self._enter(jobs, fixed, old_names, calls) if distributed.is_main() else None
        numbers, self._result.points, self._result.runs = distributed.all_gather(own)[0]
        return [jobs[number] for number in numbers]

    def _enter(
        self, jobs: Sequence[Job], fixed: dict[str, Any], old_names: list[str], calls: dict
    ) -> tuple[list[int], list[Any], dict[str, Run]]:
        keys, result = self._keys, self._result
        numbers: list[int] = []

        def place(index: Index) -> None:
            earlier, groups = set(index["groups"]), {}
            for number, (job, old_name) in enumerate(zip(jobs, old_names, strict=True)):
                if (siblings := keys.siblings(job)) not in groups:
                    groups[siblings] = self._group(index, calls[siblings], job, earlier)
                point: dict[str, Any] = {
                    "settings": {name: job.shown.get(name) for name in result.options},
                    "group": groups[siblings],
                    "fixed": fixed,
                }
                if job.method.label:
                    point["labelled"] = True
                point |= _name(index, groups[siblings], job.options.get("seed", 0), old_name)
                if point["fingerprint"] not in {each["fingerprint"] for each in result.points}:
                    numbers.append(number)
                    result.points.append(point | {"status": NOT_RUN})
                    self.look_up(result.points[-1])

        if self._folder is None:
            place(self._index)
            return numbers, result.points, result.runs
        stored = {
            point["fingerprint"]
            for point in self._index["points"]
            if point["fingerprint"] in self._folder.runs
        }
        unlisted = any(point.get("alone") for point in self._index["points"])
        if not self._index["groups"] and not unlisted and stored.issuperset(old_names):
            place(self._index)  # a finished sweep of version 1, whose files stay as they are
        else:
            try:
                with self._folder.editing() as index:
                    if not index["tables"]:  # an early folder does not record its table
                        note_table(index, Sweep.from_index(index, self._folder.runs).csv_text())
                    place(index)
                    self._write(self._folder, index)
            except (InputError, OSError) as error:
                if not result.points:
                    place(self._index)
                if len(result.runs) < len(result.points):
                    raise InputError(
                        f"{self._folder.path}: cannot write the sweep here ({error})."
                    ) from error
        if result.runs:
            say(
                f"{len(result.runs)} of {len(result.points)} runs are in {self._folder.path}"
                " already."
            )
        if count := sum(bool(point.get("unchecked")) for point in result.points):
            say(f"Of those, {count} matched by the old key. {matching.UNCHECKED}")
        return numbers, result.points, result.runs

    def _group(self, index: Index, call: dict[str, Any], job: Job, earlier: set[str]) -> str:
        """The group that the job passes the checks of, or else a new one."""
        name, number = call["family"], 1
        differing: list[str] = []
        while name in index["groups"]:
            found = matching.differences(index["groups"][name]["checks"], call["checks"])
            if not found:
                break
            differing = found if name in earlier else differing
            number += 1
            name = fingerprint(call["family"], number)
        else:
            index["groups"][name] = {"checks": call["checks"]}
            if differing:
                say(
                    f"{job.shown['method']} is run again. These differ or cannot be checked:"
                    f" {'; '.join(differing)}."
                )
        self._groups[name] = index["groups"][name]
        return name

    def look_up(self, point: dict[str, Any]) -> None:
        if self._folder is not None and (run := self._folder.run(point["fingerprint"])):
            self._result.runs[point["fingerprint"]], point["status"] = run, run.status

    def has(self, point: dict[str, Any]) -> bool:
        """Whether the point has its run, which another job may have made since this call began."""
        key = point["fingerprint"]
        if key not in self._result.runs:
            found = self._folder.run(key) if self._folder and distributed.is_main() else None
            if run := distributed.all_gather(found)[0]:
                self._result.runs[key], point["status"] = run, run.status
        return key in self._result.runs

    def add(self, job: Job, point: dict[str, Any], run: Run | None) -> None:
        """Take the job's run, or None if memory ran out, and store all that is not stored yet."""
        key = point["fingerprint"]
        is_update = key in self._result.runs
        if run is not None:
            self._result.runs[key] = run
        point["status"] = OUT_OF_MEMORY if run is None else run.status
        if self._folder is None or not distributed.is_main():
            return
        # An attribute that the run itself has changed, such as a count of its calls, is no setting.
        checks = self._groups[point["group"]]["checks"]
        for name in matching.differences(checks, self._keys.state(job)):
            del checks[name]
        try:
            with self._folder.editing() as index:
                if is_update and run is not None:
                    self._folder.add(key, run, replace=True)
                self._write(self._folder, index)
        except (InputError, OSError) as error:
            warn(
                f"The sweep could not be stored in {self._folder.path} ({error}). Its runs are"
                " still returned."
            )

    def _write(self, folder: Folder, index: Index) -> None:
        result = self._result
        points = {point["fingerprint"]: point for point in index["points"]}
        for point in result.points:
            stored = points.get(point["fingerprint"], {})
            if "fixed" not in stored or point.get("labelled"):
                points[point["fingerprint"]] = dict(point)
            elif point["status"] != NOT_RUN:
                stored["status"] = point["status"]
        index["points"] = list(points.values())
        index["options"] = list(dict.fromkeys([*index["options"], *result.options]))
        index["groups"] |= self._groups
        index["marks"] |= result.marks
        if "retrained" in result.marks:
            index["noise"] = result.noise
        for key, run in result.runs.items():
            folder.add(key, run)
        folder.write(index, Sweep.from_index(index, folder.runs).csv_text())


def _name(index: Index, group: str, seed: int, old_name: str) -> dict[str, Any]:
    """The point's `fingerprint`.

    A run of version 1 keeps its own, and joins the group of the first call to find it.
    """
    for point in index["points"]:
        if (point.get("group"), point.get("seed")) == (group, seed):
            return {
                name: point[name] for name in ("fingerprint", "seed", "unchecked") if name in point
            }
    for point in index["points"]:
        if "group" not in point and point["fingerprint"] == old_name:
            point["group"] = group  # so that no other job claims it
            return {
                "fingerprint": old_name,
                "seed": seed,
                "unchecked": point["status"] not in (NOT_RUN, OUT_OF_MEMORY),
            }
    return {"fingerprint": fingerprint(group, seed), "seed": seed}
