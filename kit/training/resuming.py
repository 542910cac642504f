"""What a checkpoint records of the call that wrote it, and what a later call must share."""

import hashlib
import itertools
import json
from collections.abc import Collection, Mapping
from typing import Any

from kit.core.trace import unwrapped
from kit.evaluation.diagnostics import behaviour
from kit.results.run import Run
from kit.training import matching
from kit.training.callbacks import Evaluate
from kit.training.plan import Batches, Plan
from kit.training.set_up import State
from kit.utils import distributed
from kit.utils.fingerprint import attributes, key_of, without_addresses

_NEAR_ZERO = 0.01  # beside it, a curve that starts at 0 may be off by rounding


def _curve(name: str) -> str:
    return f"the curve {name!r} at step 0"


def _cell(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else without_addresses(repr(value))


def _of_evaluate(evaluate: Any) -> matching.Checks:
    """Its own code alone. What it reads often holds a growing log, so its curves stand for that."""
    if hasattr(evaluate, "fingerprint"):
        return {"the rows that are evaluated": key_of(evaluate)}
    if evaluate is None or matching.is_the_kits(evaluate):
        return {}
    return {"the code of evaluate": key_of(getattr(unwrapped(evaluate), "__code__", None))}


class Call:
    """One call of `train`."""

    def __init__(self, plan: Plan) -> None:
        config = plan.config
        self.can_stop = bool(config.callbacks or (config.keep and config.keep.patience))
        self._plan, self._settings = plan, matching.settings_keys(plan)
        self._callbacks = [key_of([each, attributes(each)]) for each in config.callbacks]
        self._checks: matching.Checks = {}
        self._streams = {name: hashlib.sha256() for name, s in plan.samplers.items() if s.streamed}

    def other_settings(self, stored: Mapping[str, Any]) -> list[str]:
        """The names of the settings in which a stored run differs."""
        theirs, own = stored["set_up"], self._settings
        if "checks" not in stored:
            own = matching.settings_keys(self._plan, first_release=True)
        return [name for name in own | theirs if theirs.get(name) != own.get(name)]

    def check_inputs(self) -> None:
        """Record the models and the functions, before the run changes any of them."""
        plan, lm, config = self._plan, self._plan.lm, self._plan.config
        self._checks |= _of_evaluate(config.evaluate)
        for name, term in plan.terms.items():
            examples = plan.samplers[name].examples
            self._checks |= matching.of_term(lm, name, term, examples, plan.terms)
        self._checks |= matching.of_optimizer(lm, config.optimizer)
        self._checks |= matching.of_rule(lm, plan.rule, plan.trained, plan.terms)
        rows = [example.fields for example in plan.samplers[plan.first].examples]
        for name, model in (("model", lm), ("reference", config.reference)):
            if model is not None:
                self._checks[f"what the {name} computes"] = behaviour.of_model(model, rows)

    def check_start(self, run: Run, evaluate: Evaluate) -> None:
        """Record what was measured at step 0."""
        first = run.records.get("curves", [{}])[0]
        recorded = [sorted(run.records), sorted(first), evaluate.token_ids()]
        self._checks["what is recorded"] = key_of(recorded)
        for name, value in first.items():
            summary = behaviour.Summary()
            summary.add([value, _NEAR_ZERO])
            self._checks[_curve(name)] = behaviour.record(self._plan.lm, [summary], of_lm=True)

    def to_dict(self, stopped_by: Collection[int]) -> dict[str, Any]:
        return {
            "set_up": self._settings,
            "checks": self._checks,
            "callbacks": self._callbacks,
            "stopped_by": [self._callbacks[number] for number in sorted(stopped_by)],
            "streams": {name: read.hexdigest() for name, read in self._streams.items()},
        }

    def failed_checks(
        self, stored: Mapping[str, Any], state: State, evaluate: Evaluate
    ) -> list[str]:
        """Why a stored run of the same settings is not this one, as the main process sees it."""
        if "checks" not in stored:
            return []
        found = matching.differences(stored["checks"], self._checks)
        if not set(stored["stopped_by"]) <= set(self._callbacks):
            found.append("the callback that stopped it")
        callbacks = zip(self._callbacks, self._plan.config.callbacks, strict=True)
        if any(key not in stored["callbacks"] for key, x in callbacks if matching.is_the_kits(x)):
            found.append("stop_when")
        found = distributed.all_gather(found)[0]
        first = state.run.records.get("curves", [{}])[0]
        if not any(_curve(name) in found for name in first):
            return found
        # A curve that does not even repeat within this call, such as a clock's, says nothing of it.
        again = evaluate.metrics(state.policy, Run(state.run.name, state.run.settings))
        unsteady = [_curve(name) for name, value in again.items() if value != first.get(name)]
        return [name for name in found if name not in unsteady]

    def has_new_callbacks(self, stored: Mapping[str, Any]) -> bool:
        return not set(self._callbacks) <= set(stored["callbacks"])

    def hashed(self, batches: Batches) -> Batches:
        """The same batches, with a running hash of what each stream has given."""
        for batch in batches:
            for name, read in self._streams.items():
                examples = [[dict(each.fields), each.spans] for each in batch[name]]
                read.update(json.dumps(examples, default=_cell).encode())
            yield batch

    def skip(self, state: State, stored: Mapping[str, Any]) -> list[str]:
        """Read past the steps of a resumed run. Returns the streams that have changed since."""
        steps = state.run.step
        if state.run.status == "finished":
            steps += 1  # which tells whether its stream has grown
        for _ in itertools.islice(state.batches, steps):
            pass
        return [
            f"the rows of {name!r}"
            for name, key in stored.get("streams", {}).items()
            if key != self.to_dict(())["streams"].get(name)
        ]
