"""Finds out what an objective reads and returns, by calling it on blank values."""

import functools
import inspect
import itertools
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kit.core.outputs import Field, ModelShape, Outputs
from kit.core.rows import Example
from kit.core.tokens import Tokens
from kit.utils.errors import InputError, short_traceback, unknown_name

Objective = Callable[..., Any]
# A level is what a loss is averaged over: the rows, a `Part`'s own count, or a side's tokens.
ROW, OWN = "row", "own count"


class Part(NamedTuple):
    """A named part of a loss that has a divisor of its own.

    An objective may return a mapping of named parts, which are added up. A `Part` among them adds
    Σ values / Σ counts, both summed over the whole step.

    values: the losses, in any shape.
    counts: may depend on the rows, but not on the model. Where they add up to 0, the divisor is 1.

    >>> def first_token(t):
    ...     first = t.position == 0
    ...     return {"first": kit.Part(t.logp * first, first)}
    >>> model, run = kit.unlearn(lm, data, first_token, steps=1, report=False)
    """

    values: Tensor
    counts: Tensor


def name_of(objective: Objective) -> str:
    return getattr(unwrap_partial(objective), "__name__", type(objective).__name__)


def unwrap_partial(objective: Objective) -> Objective:
    return unwrap_partial(objective.func) if isinstance(objective, functools.partial) else objective


def _size(examples: Sequence[Example], level: str) -> int:
    if level == ROW:
        return len(examples)
    return sum(len(example.spans[level].targets) for example in examples)


def values_of(part: Tensor | Part) -> Tensor:
    return part.values if isinstance(part, Part) else part


def named_parts(result: Any) -> dict[str, Any]:
    return dict(result) if isinstance(result, Mapping) else {"loss": result}


def fake_tokens(
    examples: Sequence[Example],
    shape: ModelShape,
    *,
    varied: bool = False,
    step_rows: Sequence[int] | None = None,
) -> tuple[Tokens, dict[Any, Any]]:
    """A `t` with no model behind it, and the fields read of it by (trained, side, teacher, prompt).

    Its values are blank. With `varied` they are random, but the same on every call.
    """
    read: dict[Any, Any] = {}

    def outputs(trained: bool, side: str, teacher: str | None, prompt: str | None) -> Outputs:
        key = trained, side, teacher, prompt
        size, width = _size(examples, side), shape.teachers.get(teacher, shape).width

        def fetch(field: Field) -> Tensor:
            values = torch.full(
                (size,) if field == "logp" else (size, width), -1.0, device=shape.device
            )
            if varied:
                generator = torch.Generator().manual_seed(zlib.crc32(repr((key, field)).encode()))
                noise = torch.randn(values.shape, generator=generator).to(shape.device)
                values = -(2 * noise - 2).exp() if field == "logp" else noise
            return values.requires_grad_(trained)

        def project(final: Tensor) -> Tensor:
            return 4 * final[:, torch.arange(shape.vocabulary, device=shape.device) % width]

        return Outputs(fetch, project, read.setdefault(key, {}))  # it keeps what it fetches there

    sides = {}
    for side in examples[0].spans:
        under = functools.partial(outputs, False, side)
        sides[side] = outputs(True, side, None, None), replace(under(None, None), under=under)
    return Tokens(examples, sides, shape, step_rows=step_rows), read


def probe_batch(examples: Sequence[Example]) -> list[Example]:
    """Two short rows whose counts of rows, and of each side's tokens, differ wherever they can.

    Levels that no choice of rows tells apart have the same count in every batch, so either will do.
    """
    levels = [ROW, *examples[0].spans]
    by_length = sorted(
        examples, key=lambda example: sum(len(span.targets) for span in example.spans.values())
    )
    candidates = [
        next(
            (example for example in by_length if _size([example], a) != _size([example], b)),
            by_length[0],
        )
        for a, b in itertools.combinations(levels, 2)
    ]
    choices = itertools.combinations_with_replacement(candidates, 2)
    return list(max(choices, key=lambda pair: len({_size(pair, level) for level in levels})))


@dataclass(frozen=True)
class Trace:
    """An objective, the fields that it reads on each side, and the level of each of its parts."""

    objective: Objective
    shape: ModelShape
    reads: Mapping[str, frozenset[Field]]
    ref_reads: Mapping[str, frozenset[Field]]
    # By side, teacher and prompt column.
    under_reads: Mapping[tuple[str, str | None, str | None], frozenset[Field]]
    levels: Mapping[str, str]

    def values(
        self, t: Tokens, examples: Sequence[Example], constants: Mapping[str, Any]
    ) -> dict[str, Tensor]:
        """Each part's values on `t`, before any division."""
        parts = named_parts(self.objective(t, **constants))
        if parts.keys() != self.levels.keys():
            raise InputError(
                f"{name_of(self.objective)} must return the same named parts for every batch."
            )
        for name, level in self.levels.items():
            if level != OWN:
                find_level(self.objective, parts[name], examples, [level])
        return {name: values_of(part) for name, part in parts.items()}

    @torch.no_grad()
    def counts(self, examples: Sequence[Example], constants: Mapping[str, Any]) -> dict[str, Any]:
        """What each part's sum is divided by, when `examples` are the whole step."""
        if OWN in self.levels.values():
            t, _ = fake_tokens(examples, self.shape)
            parts = named_parts(self.objective(t, **constants))

        def count(name: str, level: str) -> Any:
            if level != OWN:
                return _size(examples, level)
            total = parts[name].counts.sum()
            return total.masked_fill(total == 0, 1)

        return {name: count(name, level) for name, level in self.levels.items()}


def find_level(
    objective: Objective, part: Any, examples: Sequence[Example], levels: Sequence[str]
) -> str:
    if isinstance(part, Part):
        return OWN
    for level in levels:
        if isinstance(part, Tensor) and part.shape == (_size(examples, level),):
            return level
    got = f"shape {list(part.shape)}" if isinstance(part, Tensor) else type(part).__name__
    tokens = " or ".join(f"[{_size(examples, side)}]" for side in examples[0].spans)
    error = InputError(
        f"{name_of(objective)} returned {got}. An objective returns a value per token (here"
        f" {tokens}) or per row (here [{len(examples)}]), always the same of the two, and the kit"
        " takes the mean."
    )
    with suppress(OSError, TypeError):  # it has no source
        for line in re.findall(r"return .*", inspect.getsource(unwrap_partial(objective))):
            error.add_note(f"In {name_of(objective)}: {line}")
    raise error


def call_objective(objective: Objective, t: Tokens, constants: Mapping[str, Any]) -> Any:
    """A slip in an objective shows here first, far below the user's call."""
    try:
        return objective(t, **constants)
    except Exception as error:
        if isinstance(error, AttributeError) and isinstance(error.obj, Tokens):
            fields = [name for name in dir(t) if not name.startswith("_")]
            raise unknown_name("field of t", error.name, fields) from None
        if "must match the size" in str(error):
            error.add_note(
                "One may be a value per token and the other per row. t.sum(x) and t.mean(x) give"
                " one per row, and x[t.row] spreads those over the tokens."
            )
        vars(error)["_render_traceback_"] = functools.partial(short_traceback, error)
        raise


def trace_objective(
    objective: Objective,
    examples: Sequence[Example],
    shape: ModelShape,
    constants: Mapping[str, Any],
) -> Trace:
    """Call `objective` on blank values for `examples`, which should come from `probe_batch`."""
    t, read = fake_tokens(examples, shape)
    with torch.enable_grad():
        parts = named_parts(call_objective(objective, t, constants))
    known = [*examples[0].spans, ROW]
    levels = {name: find_level(objective, part, examples, known) for name, part in parts.items()}
    if not any(values_of(part).requires_grad for part in parts.values()):
        raise InputError(
            f"{name_of(objective)} has no gradient. It must depend on the model through t.logp,"
            " t.hidden or the logits, and not only through .detach(), a comparison or the"
            " reference."
        )
    if OWN in levels.values():  # a step's counts are taken on blank values, which must not matter
        varied, _ = fake_tokens(examples, shape, varied=True)
        for name, part in named_parts(objective(varied, **constants)).items():
            if isinstance(part, Part) and part.counts.sum() != parts[name].counts.sum():
                raise InputError(
                    f"{name_of(objective)}: the counts of the part {name!r} depend on the model,"
                    " and may depend only on the rows. Compute them in a prepare step."
                )
    reads, ref_reads, under_reads = {}, {}, {}
    for (trained, side, teacher, prompt), values in read.items():
        fields = frozenset(values)
        if trained:
            reads[side] = fields
        elif teacher is None and prompt is None:
            ref_reads[side] = fields
        else:
            under_reads[side, teacher, prompt] = fields
    return Trace(objective, shape, reads, ref_reads, under_reads, levels)
