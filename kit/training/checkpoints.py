"""A run's whole state in one safetensors file, which one rename replaces. So a kill leaves the old one or the new."""

import json
import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kit import processes
from kit.errors import InputError
from kit.progress import say
from kit.reference import Reference
from kit.results.run import Run
from kit.storage import PathLike, as_path, check_writable
from kit.training.keeping import Keeper
from kit.training.teams import Team
from kit.training.watching import Watch

FILE, VERSION = "checkpoint.safetensors", 1
_FORMAT, _DRAFTS = "kit.checkpoint", ".unfinished"
_RUN_FIELDS = ("status", "seconds", "records", "marks")


def _packed(value: Any, tensors: dict[str, Tensor]) -> Any:
    """`value` as JSON, with its tensors moved to `tensors`."""
    if isinstance(value, Tensor):
        tensors[key := str(len(tensors))] = value.detach().cpu().contiguous()
        return {"tensor": key}
    if isinstance(value, Mapping):
        return {"items": [[key, _packed(item, tensors)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        items = [_packed(item, tensors) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if hasattr(value, "tolist"):
        return _packed(value.tolist(), tensors)
    if not isinstance(value, str | int | float | None):
        raise InputError(f"A checkpoint holds tensors and plain values, and cannot keep a {type(value).__name__}.")
    return value


def _unpacked(value: Any, tensor: Callable[[str], Tensor]) -> Any:
    if isinstance(value, list):
        return [_unpacked(item, tensor) for item in value]
    if not isinstance(value, dict):
        return value
    if "tensor" in value:
        return tensor(value["tensor"])
    if "tuple" in value:
        return tuple(_unpacked(value["tuple"], tensor))
    return {key: _unpacked(item, tensor) for key, item in value["items"]}


def _write(file: Path, state: Any, set_up: Mapping[str, str]) -> None:
    from safetensors import SafetensorError
    from safetensors.torch import save_file

    tensors: dict[str, Tensor] = {}
    tensors["state"] = torch.frombuffer(bytearray(json.dumps(_packed(state, tensors)).encode()), dtype=torch.uint8)
    draft = file.parent / _DRAFTS / FILE
    try:
        draft.parent.mkdir(parents=True, exist_ok=True)
        save_file(tensors, draft, {"format": _FORMAT, "version": str(VERSION), "set_up": json.dumps(set_up)})
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(file)
    except (OSError, SafetensorError) as error:
        raise OSError(f"Cannot write {file} ({error}). The checkpoint before it, if any, is whole.") from error
    finally:
        shutil.rmtree(draft.parent, ignore_errors=True)  # with whatever a killed run left there


def _read(file: Path, with_state: bool) -> tuple[dict[str, str], Any]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(file, "pt") as stored:
            about = stored.metadata() or {}
            if about.get("format") != _FORMAT:
                raise InputError(f"{file} is not a checkpoint of this kit. Choose another checkpoint_dir.")
            if int(about["version"]) > VERSION:
                raise InputError(
                    f"{file} has format version {about['version']}; this kit reads up to {VERSION}. Upgrade."
                )
            state = json.loads(stored.get_tensor("state").numpy().tobytes()) if with_state else None
            # Copies, since a tensor that maps the file would keep Windows from replacing it.
            return json.loads(about["set_up"]), _unpacked(state, lambda key: stored.get_tensor(key).clone())
    except InputError:
        raise
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"{file} is damaged ({error}). Delete it to start the run again.") from None


def find(folder: PathLike | None, set_up: Mapping[str, str]) -> bool:
    """Whether `folder` has a checkpoint to resume. One of another set-up is refused."""
    if folder is None:
        return False
    file = as_path(folder) / FILE
    check_writable(file)
    if not processes.all_see(file):
        if any(processes.gathered(file.is_file())):
            raise InputError(f"Only some processes see {file}. Copy it to every machine, or use a shared disk.")
        return False
    saved = _read(file, with_state=False)[0]
    if differing := [name for name in {**set_up, **saved} if saved.get(name) != set_up.get(name)]:
        again = " After a run in place, load the model again." if "model" in differing else ""
        raise InputError(
            f"{file} is of another run. These differ: {', '.join(differing)}. "
            f"Make the same call as before, or choose another checkpoint_dir.{again}"
        )
    return True


class Checkpoints:
    """Saves and restores all that the steps change. Rows and random numbers follow from the seed and the step."""

    def __init__(
        self,
        folder: PathLike | None,
        set_up: Mapping[str, str],
        run: Run,
        team: Team,
        optimizer: Any,
        reference: Reference,
        watch: Watch,
        keeper: Keeper,
    ) -> None:
        self._file, self._set_up = None if folder is None else as_path(folder) / FILE, set_up
        self._run, self._team, self._optimizer = run, team, optimizer
        self._reference, self._watch, self._keeper = reference, watch, keeper

    def _converted(self, state: Mapping[str, Any], convert: Callable[[str, Tensor], Any]) -> dict[str, Any]:
        """`state` with `convert` applied to each tensor that goes with a parameter."""
        names = {parameter: name for name, parameter in self._team.parameters.items()}
        order = [names.get(each, "") for group in self._optimizer.param_groups for each in group["params"]]
        moments = {
            number: {key: convert(order[number], x) if isinstance(x, Tensor) else x for key, x in each.items()}
            for number, each in state["optimizer"]["state"].items()
        }
        weights = {part: {name: convert(name, x) for name, x in state[part].items()} for part in ("weights", "best")}
        return {**state, **weights, "optimizer": {**state["optimizer"], "state": moments}}

    def save(self) -> None:
        if self._file is None:
            return

        def collected(name: str, tensor: Tensor) -> Tensor | None:
            tensor = self._team.whole(name, tensor)
            return tensor.detach().cpu() if processes.is_main() else None

        own = {
            "weights": self._team.parameters,
            "best": self._keeper.weights,
            "optimizer": self._optimizer.state_dict(),
        }
        state = self._converted(own, collected)
        state["run"] = {name: getattr(self._run, name) for name in _RUN_FIELDS}
        state["watched"] = self._watch.last
        # A reference value's last digits follow what shared its pass, so computing it afresh would not be exact.
        state["references"] = processes.gathered(self._reference.state())
        if processes.is_main():
            _write(self._file, state, self._set_up)
        processes.wait()

    def restore(self) -> None:
        assert self._file is not None
        state = self._converted(_read(self._file, with_state=True)[1], self._team.mine)
        if len(set(processes.gathered(len(state["run"]["records"].get("history", ()))))) > 1:
            raise InputError(f"The machines' copies of {self._file} are of different steps. Copy the first machine's.")
        with torch.no_grad():
            for name, parameter in self._team.parameters.items():
                parameter.copy_(state["weights"][name])
        self._optimizer.load_state_dict(state["optimizer"])
        self._keeper.weights, self._watch.last = state["best"], state["watched"]
        for name in _RUN_FIELDS:
            setattr(self._run, name, state["run"][name])
        references = state["references"]
        self._reference.restore(references[self._team.rank % len(references)])
        say(f"Resumed {self._run.name} after step {self._run.step}, from {self._file}.")
