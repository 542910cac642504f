"""Joins an objective to a model: scores its rows, and divides by the whole step's counts."""

import functools
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from kit.core.encoding import Encoder
from kit.core.rows import Example, Row, Span
from kit.core.tokens import Outputs, OutputsBySide, Shape, Tokens
from kit.core.trace import Objective, RowIndexing, Trace, probe_batch, trace_objective, unwrapped
from kit.model.answers import Answers
from kit.model.base import Model
from kit.model.lm import check_lm, check_reference
from kit.model.reference import Reference
from kit.model.scoring.scorer import Request, Scorer
from kit.utils.seeding import seeded

Prepare = Callable[[Sequence[Row], Callable[[Sequence[Row]], Tokens]], Mapping[str, Any]]


@dataclass(frozen=True)
class TermModels:
    """The model being trained, and the frozen models of one term."""

    encoder: Encoder
    scorer: Scorer
    reference: Reference
    teachers: Mapping[str, Reference] = field(default_factory=dict)

    @classmethod
    def of(
        cls, lm: Model, reference: Model | None = None, teachers: Mapping[str, Model] | None = None
    ) -> "TermModels":
        """For looking at `lm` as it is."""
        check_lm(lm, "The model")
        check_frozen(lm, reference, teachers or {})
        caches = {name: Reference(each.scorer) for name, each in (teachers or {}).items()}
        return cls(lm.encoder, lm.scorer(), Reference((reference or lm).scorer), caches)

    @cached_property
    def frozen(self) -> dict[str | None, Reference]:
        return {None: self.reference} | dict(self.teachers)

    @cached_property
    def shape(self) -> Shape:
        teachers = {name: each.shape for name, each in self.teachers.items()}
        answers = Answers(self.encoder) if isinstance(self.encoder, Encoder) else None
        return self.scorer.shape._replace(teachers=teachers, answers=answers)  # type: ignore[arg-type]

    def requests(self, examples: Sequence[Example], reads: Mapping[str, Any]) -> list[Request]:
        return [
            Request([e.spans[side] for e in examples], reads.get(side, ()))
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
        """What `t.under` gives, with all the fields that the objective reads from one pass."""
        spans = [each.spans[side] for each in examples]
        if prompt is not None:
            spans = [self.encoder.reprompted(each, side, prompt) for each in examples]
        fields = trace.under_reads.get((side, teacher, prompt), ()) if trace else ()
        return self.frozen[teacher].outputs([Request(spans, fields)])[0]

    def outputs(self, examples: Sequence[Example], trace: Trace | None) -> OutputsBySide:
        return shared_outputs([(self, examples, trace)])[0]

    def score(self, rows: Sequence[Row]) -> Tokens:
        examples = prepared_examples(self.encoder, rows)
        return Tokens(examples, self.outputs(examples, None), self.shape)


def check_frozen(lm: Model, reference: Model | None, teachers: Mapping[str, Model]) -> None:
    check_reference(lm, reference)
    for name, teacher in teachers.items():
        check_lm(teacher, f"The teacher {name!r}")
        check_reference(lm, teacher, f"teacher {name!r}")


def shared_outputs(
    work: Sequence[tuple[TermModels, Sequence[Example], Trace | None]],
) -> list[OutputsBySide]:
    """What each traced objective reads of its examples, from forward passes that all share."""
    wanted: list[Request] = []
    by_reference: dict[Reference, list[Request]] = defaultdict(list)
    for models, examples, trace in work:
        wanted += models.requests(examples, trace.reads if trace else {})
        by_reference[models.reference] += models.requests(
            examples, trace.ref_reads if trace else {}
        )
    # The references go first, so that they do not add to the activations that the model keeps.
    references = {cache: iter(cache.outputs(each)) for cache, each in by_reference.items()}
    own = iter(work[0][0].scorer.run(wanted))
    found: list[OutputsBySide] = []
    for models, examples, trace in work:
        found.append(
            {s: (next(own), next(references[models.reference])) for s in examples[0].spans}
        )
        for side, (_, reference) in found[-1].items():
            reference.under = functools.cache(partial(models.under, examples, trace, side))
    return found


def prepared_examples(encoder: Encoder, rows: Sequence[Row]) -> list[Example]:
    """Encode rows that a `prepare` step made up.

    One that is too long loses the start of its prompt.
    """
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
class Batch:
    """One term's examples for a whole step, and what must be known before any is scored."""

    trace: Trace
    examples: Sequence[Example]
    constants: Mapping[str, Any]
    counts: Mapping[str, Any]
    indexing: RowIndexing

    def __post_init__(self) -> None:
        # A step may hold a row twice, so each place gets an object of its own, by which any part of
        # the step knows it.
        self.examples = [example._replace() for example in self.examples]
        self._places = {id(example): place for place, example in enumerate(self.examples)}
        self._checked = False

    def step_rows(self, some: Sequence[Example]) -> list[int]:
        """The places in the step of some of `self.examples`."""
        if len(some) < len(self.examples) and not self._checked:
            self._checked = True
            self.indexing.check(self.trace, self.examples, self.constants)
        return [self._places[id(example)] for example in some]

    def tokens(self, some: Sequence[Example], sides: OutputsBySide) -> Tokens:
        return Tokens(some, sides, self.trace.shape, step_rows=self.step_rows(some))

    def shares(self, t: Tokens, examples: Sequence[Example]) -> dict[str, Tensor]:
        """What some of the examples add to each part of the step's loss."""
        values = self.trace.values(t, examples, self.constants)
        return {part: value.float().sum() / self.counts[part] for part, value in values.items()}


def prepare_of(objective: Objective, given: Prepare | None) -> Prepare | None:
    """The `prepare` step. Further parameters that have no default get the objective's values."""
    prepare = given or getattr(unwrapped(objective), "prepare", None)
    if prepare is None:
        return None
    further = list(inspect.signature(prepare).parameters.values())[2:]
    if not further:
        return prepare
    own = inspect.signature(objective).parameters
    shared = [each.name for each in further if each.default is each.empty and each.name in own]
    return partial(prepare, **{name: own[name].default for name in shared})


class Loss:
    """An objective that has been traced on a sample of its examples."""

    def __init__(
        self,
        objective: Objective,
        sample: Sequence[Example],
        models: TermModels,
        prepare: Prepare | None = None,
    ) -> None:
        self.models, self._prepare = models, prepare_of(objective, prepare)
        rows = probe_batch(sample)
        # An objective that draws numbers must not use up the caller's.
        with seeded(models.scorer.shape.device, 0):
            constants = self._constants(rows)
            self.trace = trace_objective(objective, rows, models.shape, constants)
        self._indexing = RowIndexing(constants, len(rows))
        for side, _, prompt in self.trace.under_reads:  # so that a bad row shows before any work
            if prompt is not None:
                for example in sample:
                    models.encoder.reprompted(example, side, prompt)

    @torch.no_grad()
    def _constants(self, examples: Sequence[Example]) -> Mapping[str, Any]:
        if self._prepare is None:
            return {}
        return self._prepare([example.fields for example in examples], self.models.score)

    def batch(self, examples: Sequence[Example]) -> Batch:
        constants = self._constants(examples)
        counts = self.trace.counts(examples, constants)
        return Batch(self.trace, examples, constants, counts, self._indexing)

    @property
    def reads_frozen(self) -> bool:
        trace = self.trace
        return bool(self._prepare or trace.under_reads or any(trace.ref_reads.values()))

    def prefill(self, examples: Sequence[Example]) -> None:
        """Have the frozen models compute what a step on `examples` would ask of them."""
        self._constants(examples)
        for chunk in chunks(examples, self.models):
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
    group: dict[str, list[Example]] = {}
    size = 0
    for name, each in examples.items():
        for example in each:
            length = sum(len(span.inputs) for span in example.spans.values())
            if size and size + length > tokens:
                yield dict(group)
                group, size = {}, 0
            group.setdefault(name, []).append(example)
            size += length
    if group:
        yield dict(group)


def chunks(examples: Sequence[Example], models: TermModels) -> Iterator[Sequence[Example]]:
    """Runs of `examples` that fit one pass."""
    return (group[""] for group in micro_batches({"": examples}, None, models.scorer.pass_tokens))
