"""Joins an objective to a model.

A `Loss` knows which fields its objective reads. For each step it makes a `StepBatch`, which counts
the step's rows and tokens. The step is cut into `micro_batches`, `score_terms` scores each one, and
`StepBatch.shares` divides its summed loss by the whole step's counts. So the shares add up to the
mean, however the step is cut.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any

import torch
from torch import Tensor

from kit.core.encoding import Encoder
from kit.core.outputs import ModelShape, Outputs, OutputsBySide
from kit.core.row_indexing import RowIndexing
from kit.core.rows import Example, Row, Span
from kit.core.tokens import Tokens
from kit.core.trace import (
    Objective,
    Trace,
    probe_batch,
    trace_objective,
    unwrap_partial,
)
from kit.model.base import Model
from kit.model.lm import check_lm, check_reference
from kit.model.reference import ReferenceCache
from kit.model.scoring.packing import split_by_size
from kit.model.scoring.scorer import Scorer, ScoreRequest
from kit.utils.seeding import seeded

# `prepare(rows, score)` sees all rows of a step, and returns keyword arguments for the objective.
# They are called constants here, since they have no gradient.
Prepare = Callable[[Sequence[Row], Callable[[Sequence[Row]], Tokens]], Mapping[str, Any]]


@dataclass(frozen=True)
class TermModels:
    """The model being trained, and the frozen models of one term."""

    encoder: Encoder
    scorer: Scorer
    reference: ReferenceCache
    teachers: Mapping[str, ReferenceCache] = field(default_factory=dict)

    @classmethod
    def of(
        cls, lm: Model, reference: Model | None = None, teachers: Mapping[str, Model] | None = None
    ) -> "TermModels":
        """For inspecting `lm` outside of training. By default it is its own reference."""
        check_lm(lm, "The model")
        check_frozen(lm, reference, teachers or {})
        caches = {name: ReferenceCache(each.scorer) for name, each in (teachers or {}).items()}
        return cls(lm.encoder, lm.scorer(), ReferenceCache((reference or lm).scorer), caches)

    @cached_property
    def frozen(self) -> dict[str | None, ReferenceCache]:
        """The teachers by name, and the reference under None."""
        return {None: self.reference} | dict(self.teachers)

    @cached_property
    def shape(self) -> ModelShape:
        teachers = {name: each.shape for name, each in self.teachers.items()}
        encoder = self.encoder if isinstance(self.encoder, Encoder) else None
        return self.scorer.shape._replace(teachers=teachers, encoder=encoder)  # type: ignore[arg-type]

    def requests(self, examples: Sequence[Example], reads: Mapping[str, Any]) -> list[ScoreRequest]:
        """One request for each side of the rows. `reads` holds the fields wanted of each side."""
        return [
            ScoreRequest([each.spans[side] for each in examples], reads.get(side, ()))
            for side in examples[0].spans
        ]

    def under(
        self,
        examples: Sequence[Example],
        trace: Trace | None,
        side: str,
        teacher: str | None,
        prompt: str | None,
    ) -> Outputs:
        """The outputs behind `t.under(teacher, prompt)`, with all traced fields from one pass."""
        spans = [each.spans[side] for each in examples]
        if prompt is not None:
            spans = [self.encoder.reprompted(each, side, prompt) for each in examples]
        fields = trace.under_reads.get((side, teacher, prompt), ()) if trace else ()
        return self.frozen[teacher].outputs([ScoreRequest(spans, fields)])[0]

    def outputs(self, examples: Sequence[Example], trace: Trace | None) -> OutputsBySide:
        return score_terms([(self, examples, trace)])[0]

    def score(self, rows: Sequence[Row]) -> Tokens:
        """The `score` that `prepare` gets."""
        examples = encode_prepared_rows(self.encoder, rows)
        return Tokens(examples, self.outputs(examples, None), self.shape)


def check_frozen(lm: Model, reference: Model | None, teachers: Mapping[str, Model]) -> None:
    check_reference(lm, reference)
    for name, teacher in teachers.items():
        check_lm(teacher, f"The teacher {name!r}")
        check_reference(lm, teacher, f"teacher {name!r}")


def score_terms(
    work: Sequence[tuple[TermModels, Sequence[Example], Trace | None]],
) -> list[OutputsBySide]:
    """Score one micro-batch of several terms, in forward passes that they share.

    work: each term's models, examples and trace. The trace says which fields to compute now.
    """
    requests: list[ScoreRequest] = []
    ref_requests: dict[ReferenceCache, list[ScoreRequest]] = defaultdict(list)
    for models, examples, trace in work:
        requests += models.requests(examples, trace.reads if trace else {})
        ref_requests[models.reference] += models.requests(
            examples, trace.ref_reads if trace else {}
        )
    # The references go first, so that they do not add to the activations that the model keeps.
    ref_outputs = {frozen: iter(frozen.outputs(each)) for frozen, each in ref_requests.items()}
    outputs = iter(work[0][0].scorer.run(requests))  # all terms have the same scorer

    found: list[OutputsBySide] = []
    for models, examples, trace in work:
        sides = {}
        for side in examples[0].spans:
            reference = next(ref_outputs[models.reference])
            # For `t.under`. An objective with no teacher and no other prompt never calls it.
            reference.under = cache(partial(models.under, examples, trace, side))
            sides[side] = next(outputs), reference
        found.append(sides)
    return found


def encode_prepared_rows(encoder: Encoder, rows: Sequence[Row]) -> list[Example]:
    """Encode rows that a `prepare` step made up, and keep the end of any that is too long."""
    most = encoder.max_length
    return [
        Example(
            number,
            row,
            {side: Span(span.inputs[-most:], span.targets) for side, span in sides.items()},
        )
        for number, row in enumerate(rows)
        for sides in encoder.sides(row)
    ]


@dataclass
class StepBatch:
    """One term's examples for a whole step.

    constants: what `prepare` returned for them.
    counts: for each part of the loss, the number of rows or tokens that its sum is divided by.
    indexing: checks that the objective looks up per-row constants at the right rows.
    """

    trace: Trace
    examples: Sequence[Example]
    constants: Mapping[str, Any]
    counts: Mapping[str, Any]
    indexing: RowIndexing

    def __post_init__(self) -> None:
        # A micro-batch's examples are found by identity. A step may hold a row twice, so each
        # gets a copy.
        self.examples = [example._replace() for example in self.examples]
        self._places = {id(example): place for place, example in enumerate(self.examples)}
        self._checked = False

    def step_rows(self, micro_batch: Sequence[Example]) -> list[int]:
        """The indices in `self.examples` of a micro-batch's examples."""
        if len(micro_batch) < len(self.examples) and not self._checked:
            self._checked = True
            self.indexing.check(self.trace, self.examples, self.constants)
        return [self._places[id(example)] for example in micro_batch]

    def tokens(self, micro_batch: Sequence[Example], sides: OutputsBySide) -> Tokens:
        """The `t` of a micro-batch."""
        return Tokens(micro_batch, sides, self.trace.shape, step_rows=self.step_rows(micro_batch))

    def shares(self, t: Tokens, examples: Sequence[Example]) -> dict[str, Tensor]:
        """Call the objective, and return what a micro-batch adds to each part of the loss."""
        values = self.trace.values(t, examples, self.constants)
        return {part: value.float().sum() / self.counts[part] for part, value in values.items()}


def bind_prepare(objective: Objective, given: Prepare | None) -> Prepare | None:
    """The `prepare` step, with any extra required parameter bound to the objective's value."""
    prepare = given or getattr(unwrap_partial(objective), "prepare", None)
    if prepare is None:
        return None
    extra = list(inspect.signature(prepare).parameters.values())[2:]
    own = inspect.signature(objective).parameters
    shared = [each.name for each in extra if each.default is each.empty and each.name in own]
    return partial(prepare, **{name: own[name].default for name in shared})


class Loss:
    """An objective with its models.

    It is traced on creation: called once on blank values for two rows of `sample`, to learn which
    fields it reads, and whether it gives a value per token or per row.
    """

    def __init__(
        self,
        objective: Objective,
        sample: Sequence[Example],
        models: TermModels,
        prepare: Prepare | None = None,
    ) -> None:
        self.models, self._prepare = models, bind_prepare(objective, prepare)
        rows = probe_batch(sample)
        # An objective that draws random numbers must not advance the caller's generator.
        with seeded(models.scorer.shape.device, 0):
            constants = self._run_prepare(rows)
            self.trace = trace_objective(objective, rows, models.shape, constants)
        self._indexing = RowIndexing(constants, len(rows))
        for side, _, prompt in self.trace.under_reads:  # so that a bad row shows before any work
            if prompt is not None:
                for example in sample:
                    models.encoder.reprompted(example, side, prompt)

    @torch.no_grad()
    def _run_prepare(self, examples: Sequence[Example]) -> Mapping[str, Any]:
        if self._prepare is None:
            return {}
        return self._prepare([example.columns for example in examples], self.models.score)

    def batch(self, examples: Sequence[Example]) -> StepBatch:
        constants = self._run_prepare(examples)
        counts = self.trace.counts(examples, constants)
        return StepBatch(self.trace, examples, constants, counts, self._indexing)

    @property
    def reads_frozen(self) -> bool:
        """Whether a step may need the reference or a teacher."""
        trace = self.trace
        return bool(self._prepare or trace.under_reads or any(trace.ref_reads.values()))

    def prefill(self, examples: Sequence[Example]) -> None:
        """Have the frozen models compute what a step on `examples` would ask of them."""
        self._run_prepare(examples)
        for chunk in split_examples(examples, self.models):
            self.models.reference.outputs(self.models.requests(chunk, self.trace.ref_reads))
            for key in self.trace.under_reads:
                self.models.under(chunk, self.trace, *key)


def micro_batches(
    examples: Mapping[str, Sequence[Example]], rows: int | None, tokens: int
) -> Iterator[dict[str, Sequence[Example]]]:
    """Cut the terms' examples into `rows` of each term, or else about `tokens` in all."""
    if rows is not None:
        for start in range(0, max(map(len, examples.values())), rows):
            yield {
                name: each[start : start + rows]
                for name, each in examples.items()
                if start < len(each)
            }
        return
    named = [(name, example) for name, each in examples.items() for example in each]
    for part in split_by_size([_count_tokens(example) for _, example in named], tokens):
        group: dict[str, Any] = {}
        for name, example in named[part]:
            group.setdefault(name, []).append(example)
        yield group


def split_examples(examples: Sequence[Example], models: TermModels) -> Iterator[Sequence[Example]]:
    """Cut one term's examples into runs that fit a forward pass."""
    for part in split_by_size(list(map(_count_tokens, examples)), models.scorer.pass_tokens):
        yield examples[part]


def _count_tokens(example: Example) -> int:
    return sum(len(span.inputs) for span in example.spans.values())
