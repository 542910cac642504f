"""One part of a loss."""

import math
from collections.abc import Callable, Iterable, Mapping, Sized
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from kit.core.rows import Row, as_rows
from kit.core.trace import Objective, name_of
from kit.model.base import Model
from kit.model.losses import Prepare
from kit.training.record import RunRecord
from kit.utils.errors import InputError, check_count, check_number


@dataclass(frozen=True, repr=False)
class Term:
    """One part of a loss: `weight` times the mean of `objective` over a batch of `rows`.

    objective: a function of `t` (see `kit.Tokens`) that returns a value per token or per row.
    rows: a dataset or a list, which is shuffled every epoch. Rows with no length, or with a
        `set_epoch` method, are a stream, and are read in their own order.
    weight: a number, or a pure function of `run.history` so far, whose `.attrs["steps"]` is the
        run's length.
    prepare: `prepare(rows, score)` sees the whole step's rows, and returns keyword arguments for
        the objective. `score(rows)` gives any rows' tokens, without gradient. Index per-row values
        by `t.step_row`. A further parameter with no default gets the objective's value of that
        name. The default is the objective's own `prepare` attribute.
    batch_size: rows per step for this term, where that differs from the run's.
    reference: this term's own model behind `t.ref_logp`, in place of the run's.
    teachers: more frozen models by name, which the objective reads as `t.under(name)`. They and
        the reference need the model's vocabulary, and read the rows as its template writes them.

    >>> Term(kit.objectives.kl, [{"text": "Keep this."}], weight=20)
    Term(kl, 1 rows, weight=20)
    """

    objective: Objective
    rows: Iterable[Row]
    weight: float | Callable[[Any], float] = 1.0
    _: KW_ONLY
    prepare: Prepare | None = None
    batch_size: int | None = None
    reference: Model | None = None
    teachers: Mapping[str, Model] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not callable(self.objective):
            raise InputError(
                "Term: the objective must be a function like kit.objectives.nll, not"
                f" {self.objective!r}."
            )
        object.__setattr__(self, "rows", as_rows(self.rows, "Term: rows"))
        check_count("Term: batch_size", self.batch_size, optional=True)
        if not callable(self.weight):
            check_number("Term: weight", self.weight, -math.inf)
        if not isinstance(self.teachers, Mapping) or not all(
            isinstance(name, str) for name in self.teachers
        ):
            raise InputError("Term: teachers must map names to models, as in {'tuned': tuned}.")

    @property
    def frozen(self) -> dict[str, Model]:
        """Its own models, by their roles."""
        models = {f"teacher {name!r}": each for name, each in self.teachers.items()}
        return models if self.reference is None else {"reference": self.reference} | models

    def next_weight(self, run: RunRecord, name: str) -> float:
        """The weight in the next step of a run that calls this term `name`."""
        if hasattr(self.weight, "next_weight"):  # it goes on from the last step, with no table
            return self.weight.next_weight(run, name)
        return float(self.weight(run.history) if callable(self.weight) else self.weight)

    def __repr__(self) -> str:
        size = f"{len(self.rows)} rows" if isinstance(self.rows, Sized) else "a stream"
        return f"Term({name_of(self.objective)}, {size}, weight={self.weight!r})"
