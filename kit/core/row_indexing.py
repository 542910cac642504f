"""Check that an objective looks up `prepare`'s per-row values at the right rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from kit.core.rows import Example
from kit.core.trace import Trace, fake_tokens, name_of
from kit.utils.errors import InputError
from kit.utils.seeding import seeded


def _shape(value: Any) -> tuple[int, ...]:
    return (len(value),) if isinstance(value, list | tuple) else tuple(getattr(value, "shape", ()))


def _first_different(value: Any) -> int:
    """The place of the first entry that differs from entry 0, or 0."""
    entries = list(map(repr, value.tolist() if hasattr(value, "tolist") else value))
    return next((place for place, entry in enumerate(entries) if entry != entries[0]), 0)


def _take(value: Any, order: list[int]) -> Any:
    return [value[at] for at in order] if isinstance(value, list | tuple) else value[order]


class RowIndexing:
    """Refuses an objective that looks up `prepare`'s per-row values by `t.row`.

    That index restarts in each micro-batch. `constants` is what `prepare` gave for so many `rows`.
    """

    def __init__(self, constants: Mapping[str, Any], rows: int) -> None:
        shapes = {
            name: _shape(value) for name, value in constants.items() if not hasattr(value, "iloc")
        }
        self._unchecked = {
            name: shape[1:] for name, shape in shapes.items() if shape[:1] == (rows,)
        }

    @torch.no_grad()
    def check(
        self, trace: Trace, examples: Sequence[Example], constants: Mapping[str, Any]
    ) -> None:
        """A row must keep its loss when it trades places, and constants, with the step's first."""
        per_row = [
            n
            for n, rest in self._unchecked.items()
            if _shape(constants.get(n)) == (len(examples), *rest)
        ]
        place = max((_first_different(constants[name]) for name in per_row), default=0)
        if place == 0:  # any index would do in this step
            return
        order = [place, *range(1, place), 0, *range(place + 1, len(examples))]
        traded = {**constants, **{name: _take(constants[name], order) for name in per_row}}

        def loss(step_row: int, given: Mapping[str, Any]) -> Tensor:
            row = [examples[place]]
            t, _ = fake_tokens(row, trace.shape, varied=True, step_rows=[step_row])
            with seeded(trace.shape.device, 0):
                return torch.cat([x.flatten() for x in trace.values(t, row, given).values()])

        own = loss(place, constants)
        # It draws numbers from elsewhere, so nothing can be told.
        if not torch.equal(own, loss(place, constants)):
            self._unchecked = {}
        elif not torch.allclose(own, loss(0, traded), rtol=1e-3, atol=1e-6):
            raise InputError(
                f"{name_of(trace.objective)} reads {per_row[0]!r}, which prepare gives for each"
                " row of the whole step, at the wrong rows: this step is scored in parts, and"
                f" t.row starts from 0 in each. Write {per_row[0]}[t.step_row]."
            )
        # A wrong index would have shown.
        elif not torch.allclose(own, loss(place, traded), rtol=1e-3, atol=1e-6):
            self._unchecked = {}
