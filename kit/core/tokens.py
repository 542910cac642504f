"""`t`, the scored tokens that an objective receives."""

import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from kit.core.rows import ANSWER, Example
from kit.utils.errors import InputError, unknown_name
from kit.utils.public import public

# What a model can be asked for at the scored positions: "logp"; "top", whether the token is the
# likeliest; "final", the head's input; or a layer's number, for its hidden state.
Field = str | int

# The most logits that one chunk holds: on a CPU few enough for the allocator to reuse their memory.
CHUNK_LOGITS = {"cpu": 7 << 20, "cuda": 1 << 27}


class AnswerText(Protocol):
    """What takes a tokenizer to know."""

    def secret(self, example: Example, side: str) -> Sequence[bool]: ...

    def ids(self, text: str) -> Sequence[int]: ...


class Shape(NamedTuple):
    """What an objective may need to know of the model."""

    depth: int
    width: int
    vocabulary: int
    device: torch.device
    # Those of the frozen models. The reference is under None.
    teachers: Mapping[str | None, Any] = MappingProxyType({})
    answers: AnswerText | None = None

    @property
    def chunk(self) -> int:
        """How many tokens' logits to hold at a time."""
        return max(1, CHUNK_LOGITS.get(self.device.type, CHUNK_LOGITS["cpu"]) // self.vocabulary)


class LinearLogits(Protocol):
    """Logits of a linear head that are yet to be computed."""

    def divergence_from(self, reference: Any) -> Tensor: ...


@dataclass
class Outputs:
    """One model's values at some scored tokens.

    What is not yet in `values` is fetched on first use.
    """

    fetch: Callable[[Field], Tensor]
    project: Callable[[Tensor], Tensor]  # "final" to fp32 logits
    values: dict[Field, Tensor] = field(default_factory=dict)
    linear: Callable[[Tensor], LinearLogits | None] = lambda final: None
    # On a reference's outputs: those of a teacher, or of the reference, after a column's prompt.
    under: Callable[[str | None, str | None], "Outputs"] | None = None

    def __getitem__(self, name: Field) -> Tensor:
        if name not in self.values:
            self.values[name] = self.fetch(name)
        return self.values[name]


OutputsBySide = Mapping[
    str, tuple[Outputs, Outputs]
]  # for each side, the model's and the reference's


def on_device(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor of Python numbers, copied from pinned memory so that the host does not wait."""
    tensor = torch.as_tensor(values, dtype=dtype)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@public(
    "logp ref_logp ids position row step_row depth sum mean column hidden ref_hidden logits"
    " ref_logits map_logits side chosen rejected note under secret answer_ids"
)
class Tokens:
    """The `t` that an objective receives: N scored tokens of R rows, end to end.

    It has no prompt and no padding. Every field is computed on first use, so an objective pays only
    for what it reads.

    An objective sees one micro-batch at a time, and is first called on blank values. So it should
    be pure, and take no statistics across rows; `kit.Part` and `kit.Term(prepare=)` are for
    those.

    >>> def floor(t, nats=2.0):
    ...     return (t.logp - t.ref_logp + nats).relu()
    >>> model, run = kit.unlearn(lm, data, floor, steps=1, report=False)
    """

    def __init__(
        self,
        examples: Sequence[Example],
        outputs: OutputsBySide,
        shape: Shape,
        side: str = ANSWER,
        step_rows: Sequence[int] | None = None,
    ) -> None:
        self._examples, self._outputs, self._shape, self._side = examples, outputs, shape, side
        self._step_rows = range(len(examples)) if step_rows is None else step_rows
        self._sides: dict[str, Tokens] = {}
        self._notes: dict[str, Tensor] = {}
        self._logits: dict[bool, Tensor] = {}

    def _own(self, of: Mapping[str, Any]) -> Any:
        if self._side not in of:
            sides = " or ".join(f"t.{side}" for side in of)
            raise InputError(
                f"These rows have several sides, so the objective must read {sides}, not t itself."
            )
        return of[self._side]

    @property
    def _model(self) -> Outputs:
        return self._own(self._outputs)[0]

    @property
    def _reference(self) -> Outputs:
        return self._own(self._outputs)[1]

    @cached_property
    def _targets(self) -> list[Sequence[int]]:
        return [self._own(example.spans).targets for example in self._examples]

    def _integers(self, values: list[Any]) -> Tensor:
        return on_device(values, self._shape.device, torch.long)

    @property
    def logp(self) -> Tensor:
        """[N] The log-probability of each token under the model being trained."""
        return self._model["logp"]

    @property
    def ref_logp(self) -> Tensor:
        """[N] The log-probability under the reference, the model before training; no gradient."""
        return self._reference["logp"]

    @cached_property
    def ids(self) -> Tensor:
        """[N] Each token's id."""
        return self._integers([token for targets in self._targets for token in targets])

    @cached_property
    def position(self) -> Tensor:
        """[N] Each token's place within its answer, from 0."""
        return self._integers([place for targets in self._targets for place in range(len(targets))])

    @cached_property
    def row(self) -> Tensor:
        """[N] Each token's row, from 0 to R − 1. `x[t.row]` spreads per-row values over tokens."""
        return self._integers(
            [number for number, targets in enumerate(self._targets) for _ in targets]
        )

    @cached_property
    def step_row(self) -> Tensor:
        """[N] Each token's row in the whole step, for indexing what `prepare` returns.

        `t` may hold only a part.
        """
        return self._integers(list(self._step_rows))[self.row]

    def _answers(self, field: str) -> AnswerText:
        if self._shape.answers is None:
            raise InputError(f"t.{field} is only for the objectives of a language model.")
        return self._shape.answers

    @cached_property
    def secret(self) -> Tensor:
        """[N] Whether each token is in the part of its answer that carries the fact.

        That is the row's column `secret`, or else the words that a report would single out. Of a
        text with no such column, it is every token but the EOS.
        """
        self._own(self._outputs)
        find = self._answers("secret").secret
        flags = [flag for example in self._examples for flag in find(example, self._side)]
        return on_device(flags, self._shape.device, torch.bool)

    def answer_ids(self, text: str) -> Tensor:
        """The token ids of another answer, with no EOS.

        text: such as a refusal.
        """
        return self._integers(list(self._answers("answer_ids").ids(text)))

    def under(self, teacher: str | None = None, prompt: str | None = None) -> "Tokens":
        """The same answer tokens under a frozen model, with `.logp`, `.logits` and `.hidden(k)`.

        They have no gradient, and are cached as the reference's are.

        teacher: a name in the term's `teachers`. By default it is the reference.
        prompt: a column of the rows, whose text or messages take the place of the row's prompt.
        """
        if teacher is not None and teacher not in self._shape.teachers:
            raise unknown_name("teacher", teacher, filter(None, self._shape.teachers))
        frozen = reference = self._reference
        if (teacher, prompt) != (None, None):
            if reference.under is None:
                raise InputError("t.under takes a teacher or a prompt only in an objective.")
            frozen = reference.under(teacher, prompt)
        its = self._shape.teachers.get(teacher, self._shape)
        shape = self._shape._replace(depth=its.depth, width=its.width)
        sides = {self._side: (frozen, reference)}
        return Tokens(self._examples, sides, shape, self._side, self._step_rows)

    @property
    def depth(self) -> int:
        """The number of blocks in the model."""
        return self._shape.depth

    def sum(self, x: Tensor) -> Tensor:
        """[R, ...] The sum over each row's tokens.

        x: [N, ...], a value per token.
        """
        if x.shape[:1] != self.row.shape:
            raise InputError(
                f"t.sum and t.mean take a value per token ({len(self.row)}), not shape"
                f" {list(x.shape)}."
            )
        x = x if x.is_floating_point() else x.float()
        return x.new_zeros(len(self._examples), *x.shape[1:]).index_add(0, self.row, x)

    def mean(self, x: Tensor) -> Tensor:
        """[R, ...] The mean over each row's tokens.

        x: [N, ...], a value per token.
        """
        lengths = self._integers([len(targets) for targets in self._targets])
        return self.sum(x) / lengths.view(-1, *[1] * (x.dim() - 1))

    def column(self, name: str, default: Any = None) -> Any:
        """[R] A column of the rows: a tensor of numbers, or else a list.

        name: the column. Lists of ids give [R, longest], padded with −1.
        default: for a row that lacks the column, which is otherwise an error.
        """
        values = []
        for example in self._examples:
            value = example.fields.get(name)
            if value is None and default is None:
                raise unknown_name(f"column (in row {example.row})", name, example.fields)
            values.append(default if value is None else value)
        if all(map(_is_ids, values)):
            longest = max(map(len, values))
            return self._integers([[*ids, *[-1] * (longest - len(ids))] for ids in values])
        numeric = all(isinstance(value, numbers.Real) for value in values)
        return on_device(values, self._shape.device) if numeric else values

    def _layer(self, k: int) -> int:
        if not isinstance(k, int) or not -self.depth - 1 <= k <= self.depth:
            raise InputError(
                f"There is no layer {k!r}: this model has {self.depth} blocks, so use 0 to"
                f" {self.depth}."
            )
        return k % (self.depth + 1)

    def hidden(self, k: int) -> Tensor:
        """[N, width] The hidden state where each token is predicted.

        k: counts as `hidden_states[k]` does, from 0 (the input of the first block) to `t.depth`.
        """
        return self._model[self._layer(k)].float()

    def ref_hidden(self, k: int) -> Tensor:
        """[N, width] The hidden state under the reference.

        k: as for `hidden`.
        """
        return self._reference[self._layer(k)].float()

    @property
    def logits(self) -> Tensor:
        """[N, vocabulary] All at once. `map_logits` does the same work in bounded memory."""
        # Kept by mode, so that a look under torch.no_grad() does not cut the gradient of a later
        # read.
        if (mode := torch.is_grad_enabled()) not in self._logits:
            self._logits[mode] = self._model.project(self._model["final"])
        return self._logits[mode]

    @cached_property
    def ref_logits(self) -> Tensor:
        """[N, vocabulary] The logits under the reference, all at once."""
        return self._reference.project(self._reference["final"])

    def map_logits(self, fn: Callable[..., Tensor], **per_token: "Tensor | Tokens") -> Tensor:
        """[N, ...] A function of the logits, in chunks of tokens that the backward pass recomputes.

        fn: `fn(logits, ref_logits)` maps [n, vocabulary] logits to [n, ...]. If it takes the
            model's logits alone, the reference is not run.
        per_token: tensors that are cut into the same chunks, and passed to `fn` by their names.
            One from `t.under` is passed as its logits.
        """
        needed = [
            parameter
            for name, parameter in inspect.signature(fn).parameters.items()
            if name not in per_token and parameter.default is parameter.empty
        ]
        models = [self._model] if len(needed) == 1 else [self._model, self._reference]
        inputs = [*models, *(x._model if isinstance(x, Tokens) else x for x in per_token.values())]

        def apply(*chunks: Tensor) -> Tensor:
            values = [
                each.project(chunk) if isinstance(each, Outputs) else chunk
                for each, chunk in zip(inputs, chunks, strict=True)
            ]
            named = dict(zip(per_token, values[len(models) :], strict=True))
            return fn(*values[: len(models)], **named)

        whole = [each["final"] if isinstance(each, Outputs) else each for each in inputs]
        pieces = list(zip(*(x.split(self._shape.chunk) for x in whole), strict=True))
        # The last chunk is the first that the backward pass needs, so recomputing it would save no
        # memory.
        early = [
            checkpoint(apply, *piece, use_reentrant=False, preserve_rng_state=False)
            for piece in pieces[:-1]
        ]
        return torch.cat([*early, apply(*pieces[-1])])

    def side(self, name: str) -> "Tokens":
        """The tokens of one side of the rows.

        name: such as "chosen".
        """
        if name not in self._outputs:
            raise InputError(
                f"The objective reads t.{name}, but these rows have no {name!r} side. Give it pair"
                " rows."
            )
        if name not in self._sides:
            self._sides[name] = Tokens(
                self._examples, self._outputs, self._shape, name, self._step_rows
            )
            self._sides[name]._notes = self._notes
        return self._sides[name]

    @property
    def chosen(self) -> "Tokens":
        """The preferred side of pair rows, with all these fields."""
        return self.side("chosen")

    @property
    def rejected(self) -> "Tokens":
        """The other side of pair rows."""
        return self.side("rejected")

    def note(self, name: str, values: Tensor) -> None:
        """Record a mean over the step in `run.details`. It does not change the loss.

        name: the column is `<term>_<name>`.
        values: a tensor of any shape.
        """
        self._notes[name] = values.detach().float()


def _is_ids(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(x, numbers.Integral) for x in value)


def divergence(t: Tokens) -> Tensor:
    """[N] KL(reference ‖ model): in tiles where both heads are linear, and else in chunks."""

    def plain(logits: Tensor, ref_logits: Tensor) -> Tensor:
        ref_logp = ref_logits.log_softmax(-1)
        return (ref_logp.exp() * (ref_logp - logits.log_softmax(-1))).sum(-1)

    own, reference = (model.linear(model["final"]) for model in (t._model, t._reference))
    if own is None or reference is None:
        return t.map_logits(plain)
    return own.divergence_from(reference)


def notes(t: Tokens) -> Mapping[str, Tensor]:
    return t._notes
