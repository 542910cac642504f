"""Whether a checkpoint is of this call of `train`."""

import hashlib
import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from kit.training.plan import Batches, Plan
from kit.utils.grouping import differing
from kit.utils.hashing import exact_key, user_functions
from kit.workflows.keys import code_keys, settings_keys


def _json_cell(value: Any) -> Any:
    """An object with no repr of its own shows its address, which is new in every process."""
    return value.tolist() if hasattr(value, "tolist") else re.sub(r" at 0x\w+", "", repr(value))


class CallKeys:
    """The hashes that identify one call, taken before it changes any model.

    In the methods, `stored` is what `to_dict` gave when a checkpoint was written.
    """

    def __init__(self, plan: Plan, settings: Mapping[str, Any], recorded: Any) -> None:
        self._plan, self._settings = plan, settings_keys(plan, settings)
        self._code = code_keys(plan) | {"the recorded rows": exact_key(recorded)}
        self._callbacks = list(map(exact_key, plan.config.callbacks))
        self._streams = {name: hashlib.sha256() for name, s in plan.samplers.items() if s.streamed}

    def to_dict(self, stopped_by: Collection[int]) -> dict[str, Any]:
        return {
            "set_up": self._settings,
            "code": self._code,
            "callbacks": self._callbacks,
            "stopped_by": [self._callbacks[number] for number in sorted(stopped_by)],
            "streams": {name: read.hexdigest() for name, read in self._streams.items()},
        }

    def other_settings(self, stored: Mapping[str, Any]) -> list[str]:
        """The names of the settings in which a stored run differs."""
        names = differing([self._settings, stored["set_up"]])
        if "callbacks" in stored:
            return names
        # Version 1 hashed whole functions, and only the kit's own still give those hashes.
        functions: dict[str, Any] = {"optimizer": self._plan.config.optimizer}
        for name, term in self._plan.terms.items():
            key = f"the objective or weight of {name!r}"
            functions[key] = [term.objective, term.prepare, term.weight]
        for name, value in functions.items():
            unknown = user_functions(value) or callable(value)
            if name in names and (unknown or exact_key(value) == stored["set_up"].get(name)):
                names.remove(name)
        return names

    def edits(self, stored: Mapping[str, Any]) -> list[str]:
        """What has been edited since a run of the same settings was stored."""
        if "code" not in stored:
            return []
        found = differing([self._code, stored["code"]])
        if not set(stored["stopped_by"]) <= set(self._callbacks):
            found.append("the callback that stopped it")
        for key, callback in zip(self._callbacks, self._plan.config.callbacks, strict=True):
            if key not in stored["callbacks"] and hasattr(callback, "key_parts"):
                found.append("stop_when")
        return found

    def hash_streams(self, batches: Batches) -> Batches:
        """The same batches, with a running hash of what each stream has given."""
        for batch in batches:
            for name, read in self._streams.items():
                examples = [[dict(each.columns), each.spans] for each in batch[name]]
                read.update(json.dumps(examples, default=_json_cell).encode())
            yield batch

    def other_streams(self, stored: Mapping[str, Any]) -> list[str]:
        """The streams that have so far given other rows than they gave the stored run."""
        own = self.to_dict(())["streams"]
        return [f"the rows of {x!r}" for x in differing([own, stored.get("streams", own)])]
