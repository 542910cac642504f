"""What a sweep's job is: a key of its plain settings, and the checks that confirm it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

from kit.core.splits import Split, Splits, encode_rows
from kit.evaluation.diagnostics import behaviour
from kit.model.base import Model
from kit.model.lm import LM
from kit.model.parameters import select
from kit.results.report import Report
from kit.training import matching
from kit.training.config import options
from kit.training.matching import Checks
from kit.training.rules import as_rule
from kit.utils.fingerprint import attributes, described, key_of
from kit.utils.storage import fingerprint
from kit.workflows.presets import Method
from kit.workflows.sweeps.jobs import Job

T = TypeVar("T")
INCIDENTAL = options("logging")
_RECIPE = 1  # part of every key: raise it when the same call would give another result
_UNTRIED = ("callbacks", "evaluate")  # calling these outside a run could have any effect


def _deciding(job: Job) -> dict[str, Any]:
    return {name: value for name, value in job.options.items() if name not in (*INCIDENTAL, "seed")}


class Keys:
    """For the jobs of one call. What several of them share is worked out once."""

    def __init__(self, lm: LM, data: Splits, retrained: Sequence[LM | Report]) -> None:
        self._lm, self._data, self._retrained = lm, data, retrained
        self._model, self._known = lm.fingerprint(), dict[tuple[Any, int], Any]()
        self._against = [
            each.fingerprint() if isinstance(each, LM) else each.splits for each in retrained
        ]
        self.inputs = {  # as cells of the table
            "model": f"{lm.name} {self._model[:8]}",
            "data": fingerprint(data)[:8],
            "retrained": " ".join(fingerprint(each)[:8] for each in self._against) or None,
        }

    def _once(self, kind: Any, value: Any, work: Callable[[Any], T]) -> T:
        if (kind, id(value)) not in self._known:
            self._known[kind, id(value)] = work(value)
        return self._known[kind, id(value)]

    @staticmethod
    def siblings(job: Job) -> tuple[int, ...]:
        """The same for those of this call's jobs that differ in their seed alone."""
        return (id(job.method), *map(id, _deciding(job).values()))

    @cached_property
    def _common(self) -> str:
        return fingerprint(_RECIPE, self._model, self._data, self._against)

    def family(self, job: Job) -> str:
        """All but the seed, as far as an edit leaves it alone."""
        used = job.method
        terms = [matching.label(each) for each in (used.objective, used.retain, used.retain_weight)]
        plain = {
            name: value if matching.is_plain(value) else "checked"
            for name, value in _deciding(job).items()
        }
        trained = sorted(select(self._lm.model, job.options.get("trainable")))
        return key_of(
            [
                self._common,
                used.name,
                used.entry.rows,
                terms,
                used.forget_weight,
                {name: matching.label(value) for name, value in used.options.items()},
                plain,
                trained,
            ]
        )

    def checks(self, job: Job) -> Checks:
        checks = self.state(job)
        for name, value in _deciding(job).items():
            if not matching.is_plain(value):
                checks[name] = self._once("code", value, key_of)
        checks |= self._once(
            "optimizer", job.options.get("optimizer"), lambda x: matching.of_optimizer(self._lm, x)
        )
        checks |= self._once("method", job.method, self._of_method)
        rule = job.options.get("rule") or job.method.options.get("rule")
        if rule is not None and not job.method.procedure:
            trained = select(self._lm.model, job.options.get("trainable"))
            terms = ["forget"] if job.method.retain is None else ["forget", "retain"]
            checks |= matching.of_rule(self._lm, as_rule(rule), trained, terms)
        models = {"the model": self._lm, "the reference": job.options.get("reference")}
        models |= {
            f"retrained model {number}": each for number, each in enumerate(self._retrained, 1)
        }
        models |= job.method.hyperparameters
        for name, model in models.items():
            if isinstance(model, Model):
                record = self._once(
                    "model", model, lambda lm: behaviour.of_model(lm, self._data["forget"])
                )
                checks[f"what {name} computes"] = record
        return checks

    @staticmethod
    def state(job: Job) -> Checks:
        """The attributes behind the job's callbacks and `evaluate`, as they are at this moment."""
        return dict(attributes([job.options.get(name) for name in _UNTRIED]))

    def _of_method(self, used: Method) -> Checks:
        if used.procedure:  # only running it would show what it does
            parts = [used.objective, used.options]
            return {"the procedure's code or settings": key_of([parts, attributes(parts)])}
        data = self._data
        if matching.is_the_kits(used.objective):  # these look no row up
            data = Splits(data, forget=Split(data["forget"][:2], "Split 'forget'"))
        terms = used.terms(data, self._lm)
        checks: Checks = {}
        for name, term in terms.items():
            examples = encode_rows(term.rows, self._lm.encoder)
            checks |= matching.of_term(self._lm, name, term, examples, terms)
        return checks

    @cached_property
    def _first_release_common(self) -> str:
        return fingerprint(1, self._model, self._data, self._against[0] if self._against else None)

    def first_release(self, job: Job) -> str:
        """The name under which version 1 stored the job's run."""

        def terms(used: Method) -> Any:
            parts = [
                used.name,
                used.entry.rows,
                used.objective,
                used.retain,
                used.retain_weight,
                used.forget_weight,
            ]
            return described([*parts, used.options], first_release=True)

        given = {name: value for name, value in job.options.items() if name not in INCIDENTAL}
        parts = [
            *self._once("first release", job.method, terms),
            described(given, first_release=True),
        ]
        return fingerprint(self._first_release_common, parts)
