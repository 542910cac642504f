"""A method with its settings: a forget term, a retain term and a rule; or a procedure."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from kit.core.rows import Data, Row
from kit.core.splits import select_splits
from kit.core.trace import Objective, name_of
from kit.model.base import Model
from kit.model.lm import LM
from kit.training.terms import Term
from kit.utils.errors import InputError
from kit.utils.public import public
from kit.workflows.alternates import rows_for
from kit.workflows.procedures import Procedure
from kit.workflows.training import train

Weight = float | Callable[[Any], float]


@dataclass(frozen=True)
class Entry:
    """One method.

    objective: the forget term's; or a procedure, which has no terms of its own.
    rule: the name of its gradient rule.
    rows: what the forget term trains on: the forget "rows", "refusals", "refusal pairs" or
        "wrong pairs".
    small: what to change for pythia-14m on the invented people.
    numbered: the hyperparameter that a number in the name sets, and its type, as in rmu_21.
    adaptive: makes both terms' weights from their plain values, and from settings of its own.
    trainable: from a model and the hyperparameters, the names of the only parameters to train.
    check: refuses a procedure's hyperparameters that cannot work on a model, before any stage.
    copies: how many copies of the trained weights a procedure holds in its last stage.
    nested: the hyperparameter of a procedure that may itself be a method.
    caveat: from the forget rows, what the report should say of this method's figures, if anything.
    """

    objective: Objective
    formula: str = ""
    paper: str = ""
    needs: str = ""
    _: KW_ONLY
    rule: str | None = None
    retain: str | None = None
    retain_weight: float = 1.0
    forget_weight: float = 1.0
    rows: str = "rows"
    small: Mapping[str, Any] = field(default_factory=dict)
    numbered: tuple[str, type] | None = None
    adaptive: Callable[..., Any] | None = None
    trainable: Callable[[LM, Mapping[str, Any]], list[str]] | None = None
    check: Callable[[LM, Mapping[str, Any]], None] = lambda lm, hyperparameters: None
    copies: int = 0
    nested: str | None = None
    caveat: Callable[[Sequence[Row]], str | None] = lambda rows: None


@public("name label objective terms")
@dataclass(frozen=True, repr=False)
class Method:
    """What `kit.method` returns. Its `label`, or else its `name`, names its runs."""

    name: str
    entry: Entry
    hyperparameters: Mapping[str, Any]
    retain: Objective | None = None
    retain_weight: Weight = 1.0
    forget_weight: Weight = 1.0
    # The training options that it brings to `kit.unlearn`.
    options: Mapping[str, Any] = field(default_factory=dict)
    teachers: Mapping[str, Model] = field(default_factory=dict)
    label: str | None = None
    # The setting that `entry.nested` names, made into a preset.
    nested: Mapping[str, Any] = field(default_factory=dict)

    @property
    def objective(self) -> Objective:
        """The forget objective, or the procedure, with its hyperparameters."""
        return functools.partial(self.entry.objective, **{**self.hyperparameters, **self.nested})

    @property
    def procedure(self) -> Procedure | None:
        return self.entry.objective if isinstance(self.entry.objective, Procedure) else None

    def key_parts(self) -> object:
        """For `exact_key`. A new label repeats no run."""
        terms = [self.objective, self.retain, self.retain_weight, self.forget_weight]
        return [self.name, self.entry.rows, terms, self.options, self.teachers]

    def train_options(self, lm: LM, given: Mapping[str, Any]) -> dict[str, Any]:
        """The `given` options of `kit.train`, completed by the method's own."""
        own = {**self.options, "name": self.label or self.name}
        if given.get("steps") is not None:
            own.pop("epochs", None)
        elif given.get("epochs") is not None:
            own.pop("steps", None)
        if self.entry.trainable:
            own["trainable"] = self.entry.trainable(lm, self.hyperparameters)
        return {**given, **{key: value for key, value in own.items() if given.get(key) is None}}

    def apply(self, lm: LM, data: Data, **given: Any) -> LM:
        """The unlearned model, with no evaluation."""
        options = self.train_options(lm, given)
        if self.procedure:
            return self.objective(lm, data, **self.procedure.own_options(options))
        return train(lm, self.terms(data, lm), **options)[0]

    def forget_rows(self, rows: list[Row], lm: Any) -> Any:
        return rows_for(self.entry.rows, rows, self.name, lm)

    def forget_term(self, rows: list[Row], lm: Any) -> Term:
        if self.procedure:
            raise InputError(
                f"{self.name} is a procedure, and has no terms. Give it to kit.unlearn."
            )
        rows = self.forget_rows(rows, lm)
        return Term(self.objective, rows, self.forget_weight, teachers=self.teachers)

    def terms(self, data: Data, lm: LM | None = None) -> dict[str, Term]:
        """The terms "forget" and, if the method has one, "retain", for `kit.train`.

        They come without the method's rule, which `kit.train` takes as `rule=`.

        data: splits of those names.
        lm: needed only to sample wrong answers for `altpo`, where the rows have none.
        """
        data = select_splits(data, ["forget"] if self.retain is None else ["forget", "retain"])
        terms = {"forget": self.forget_term(data["forget"], lm)}
        if self.retain is not None:
            rows = data["retain"]
            terms["retain"] = Term(self.retain, rows, self.retain_weight, teachers=self.teachers)
        return terms

    def __repr__(self) -> str:
        text = _format_call(functools.partial(self.entry.objective, **self.hyperparameters))
        if not self.procedure:
            text += " on forget"
        if self.forget_weight != 1:
            text = f"{_format_value(self.forget_weight)} × {text}"
        if self.retain is not None:
            text += f" + {_format_value(self.retain_weight)} × {name_of(self.retain)} on retain"
        for name, value in self.options.items():
            text += f", {name}={_format_call(value) if name == 'rule' else _format_value(value)}"
        return f"<{self.name}: {text}>"


def _format_value(value: Any) -> str:
    return f"{value:g}" if isinstance(value, int | float) else f"{value!r:.100}"


def _format_call(function: Callable[..., Any]) -> str:
    settings = ", ".join(f"{name}={x!r:.100}" for name, x in default_arguments(function).items())
    return f"{name_of(function)}({settings})"


def default_arguments(function: Callable[..., Any] | None) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters.values() if function else ()
    own = {each.name: each.default for each in parameters if each.default is not each.empty}
    return own | getattr(function, "keywords", {})
