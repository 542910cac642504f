"""`t`, the scored tokens that an objective receives.

A row has one or more "sides": its answer, or a pair's chosen and rejected answers. For each side,
`Tokens` is a view of two `Outputs`: those of the model being trained, and those of the reference.
"""

import inspect
import numbers
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from kit.core.encoding import Encoder
from kit.core.outputs import Field, ModelShape, Outputs, OutputsBySide
from kit.core.rows import ANSWER, Example, Row, Span, text_of
from kit.core.tensors import kl_of_logits, logp_of, on_device, right_padded
from kit.utils.errors import InputError, unknown_name
from kit.utils.public import public

_NO_ROWS = "To read t.column or t.secret, give Tokens.from_logits its rows=."


@public(
    "logp ref_logp ids position row step_row depth sum mean column hidden ref_hidden logits"
    " ref_logits map_logits side chosen rejected note under secret answer_ids from_logits"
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
        shape: ModelShape,
        side: str = ANSWER,
        step_rows: Sequence[int] | None = None,
    ) -> None:
        self._examples, self._outputs, self._shape, self._side = examples, outputs, shape, side
        self._step_rows = range(len(examples)) if step_rows is None else step_rows
        self._sides: dict[str, Tokens] = {}
        self.noted: dict[str, Tensor] = {}
        self._logits: dict[bool, Tensor] = {}

    @classmethod
    def from_logits(
        cls,
        logits: Tensor,
        labels: Tensor,
        ref_logits: Tensor | None = None,
        *,
        pairs: bool = False,
        rows: Sequence[Row] = (),
        lm: Any = None,
    ) -> "Tokens":
        """A padded batch's tokens, for `kit.loss` in your own loop. They have no hidden states.

        logits: [rows, length, vocabulary], as the model returns them.
        labels: [rows, length], unshifted, with −100 where nothing is scored.
        ref_logits: the reference's logits, for `ref_logp` and `ref_logits`. They get no gradient.
        pairs: whether the batch is all the chosen sides and then all the rejected ones.
        rows: a dict for each row or pair, for `column` and `secret`.
        lm: a `kit.LM`, whose tokenizer and template serve `answer_ids` and `secret`.

        >>> ids = lm.tokenizer("Odo Pell", return_tensors="pt").input_ids
        >>> t = kit.Tokens.from_logits(lm.model(ids).logits, ids)
        >>> t.ids.equal(ids[0, 1:])
        True
        """
        sides = ["chosen", "rejected"] if pairs else [ANSWER]
        rows = rows or [{}] * (len(labels) // len(sides))
        if logits.shape[:-1] != labels.shape or len(labels) != len(rows) * len(sides):
            raise InputError(
                "logits must be [rows, length, vocabulary], and labels [rows, length], unshifted."
                " A pair takes two of those rows, and one dict of rows=."
            )
        count, labels = len(rows), labels[:, 1:].to(logits.device)
        spans = [Span((), tuple(x for x in row if x != -100)) for row in labels.tolist()]
        if not all(span.targets for span in spans):
            raise InputError("A row of labels has no token to score after its first place.")
        examples = [
            Example(number, row, dict(zip(sides, spans[number::count], strict=True)))
            for number, row in enumerate(rows)
        ]

        def fetch(source: Tensor | None, part: slice, name: Field) -> Tensor:
            if source is None:
                raise InputError("To read the reference, give Tokens.from_logits its ref_logits=.")
            scored = labels[part] != -100
            final = source[part, :-1][scored].float()  # the logits need no head
            return final if name == "final" else logp_of(final, labels[part][scored][:, None])

        models = logits, None if ref_logits is None else ref_logits.detach()
        outputs: Any = {
            side: [Outputs(partial(fetch, source, part), Tensor.float) for source in models]
            for side, part in zip(sides, (slice(count), slice(count, None)), strict=False)
        }
        shape = ModelShape(0, 0, logits.shape[-1], logits.device, encoder=lm and lm.encoder)
        return cls(examples, outputs, shape)

    def _get_outputs(self) -> tuple[Outputs, Outputs]:
        """The model's outputs and the reference's, on this side."""
        if self._side not in self._outputs:
            sides = " or ".join(f"t.{side}" for side in self._outputs)
            raise InputError(
                f"These rows have several sides, so the objective must read {sides}, not t itself."
            )
        return self._outputs[self._side]

    @property
    def _model(self) -> Outputs:
        return self._get_outputs()[0]

    @property
    def _reference(self) -> Outputs:
        return self._get_outputs()[1]

    @cached_property
    def _targets(self) -> list[Sequence[int]]:
        """Each row's scored token ids."""
        self._get_outputs()  # refuses rows of several sides
        return [example.spans[self._side].targets for example in self._examples]

    def _long_tensor(self, values: Sequence[Any]) -> Tensor:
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
        return self._long_tensor([token for targets in self._targets for token in targets])

    @cached_property
    def position(self) -> Tensor:
        """[N] Each token's place within its answer, from 0."""
        return self._long_tensor(
            [place for targets in self._targets for place in range(len(targets))]
        )

    @cached_property
    def row(self) -> Tensor:
        """[N] Each token's row, from 0 to R − 1. `x[t.row]` spreads per-row values over tokens."""
        return self._long_tensor(
            [number for number, targets in enumerate(self._targets) for _ in targets]
        )

    @cached_property
    def step_row(self) -> Tensor:
        """[N] Each token's row in the whole step, for indexing what `prepare` returns.

        `t` may hold only a part.
        """
        return self._long_tensor(self._step_rows)[self.row]

    def _get_encoder(self, field: str) -> Encoder:
        if self._shape.encoder is None:
            raise InputError(f"t.{field} needs a language model: in Tokens.from_logits, give lm=.")
        return self._shape.encoder

    @cached_property
    def secret(self) -> Tensor:
        """[N] Whether each token is in the part of its answer that carries the fact.

        That is the row's column `secret`, or else the words that a report would single out. Of a
        text with no such column, it is every token but the EOS.
        """
        from kit.core.secret_tokens import mark_secret

        self._get_outputs()  # refuses rows of several sides
        encoder = self._get_encoder("secret")
        if not self._examples[0].columns:
            raise InputError(_NO_ROWS)
        flags = [x for example in self._examples for x in mark_secret(encoder, example, self._side)]
        return on_device(flags, self._shape.device, torch.bool)

    def answer_ids(self, text: str) -> Tensor:
        """The token ids of another answer, with no EOS.

        text: such as a refusal.
        """
        (span,) = self._get_encoder("answer_ids").spans("a", [text_of(text, "The answer")])
        return self._long_tensor(span.targets[:-1])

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
                raise InputError("t.under takes a teacher or a prompt only when the kit scores.")
            frozen = reference.under(teacher, prompt)
        sizes = self._shape.teachers.get(teacher, self._shape)
        shape = self._shape._replace(depth=sizes.depth, width=sizes.width)
        sides = {self._side: (frozen, reference)}
        return Tokens(self._examples, sides, shape, self._side, self._step_rows)

    @property
    def depth(self) -> int:
        """The number of blocks in the model."""
        if not self._shape.width:
            raise InputError("Tokens.from_logits has no hidden states. Use kit.train for those.")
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
        lengths = self._long_tensor([len(targets) for targets in self._targets])
        return self.sum(x) / lengths.view(-1, *[1] * (x.dim() - 1))

    def column(self, name: str, default: Any = None) -> Any:
        """[R] A column of the rows: a tensor of numbers, or else a list.

        name: the column. Lists of ids give [R, longest], padded with −1.
        default: for a row that lacks the column, which is otherwise an error.
        """
        values = []
        for example in self._examples:
            value = example.columns.get(name)
            if value is None and default is None:
                if not example.columns:
                    raise InputError(_NO_ROWS)
                raise unknown_name(f"column (in row {example.row})", name, example.columns)
            values.append(default if value is None else value)
        if all(map(_is_id_list, values)):
            return right_padded(values, -1, self._shape.device)
        numeric = all(isinstance(value, numbers.Real) for value in values)
        return on_device(values, self._shape.device) if numeric else values

    def _check_layer(self, k: int) -> int:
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
        return self._model[self._check_layer(k)].float()

    def ref_hidden(self, k: int) -> Tensor:
        """[N, width] The hidden state under the reference.

        k: as for `hidden`.
        """
        return self._reference[self._check_layer(k)].float()

    @property
    def logits(self) -> Tensor:
        """[N, vocabulary] All at once. `map_logits` does the same work in bounded memory."""
        # Cached by grad mode, so that a read under torch.no_grad() does not cut the gradient of a
        # later one.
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
        required = [
            parameter
            for name, parameter in inspect.signature(fn).parameters.items()
            if name not in per_token and parameter.default is parameter.empty
        ]
        # Each model's hidden states are cut into chunks, and projected to logits inside `apply`.
        models = [self._model] if len(required) == 1 else [self._model, self._reference]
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
        recomputed = [checkpoint(apply, *piece, use_reentrant=False) for piece in pieces[:-1]]
        return torch.cat([*recomputed, apply(*pieces[-1])])

    def side(self, name: str) -> "Tokens":
        """The tokens of one side of the rows.

        name: such as "chosen".
        """
        if name not in self._outputs:
            raise InputError(
                f"The objective reads t.{name}, but these rows have no {name!r} side. Give it pair"
                " rows, or in Tokens.from_logits pairs=True."
            )
        if name not in self._sides:
            self._sides[name] = Tokens(
                self._examples, self._outputs, self._shape, name, self._step_rows
            )
            self._sides[name].noted = self.noted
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
        self.noted[name] = values.detach().float()


def _is_id_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(x, numbers.Integral) for x in value)


def kl_divergence(t: Tokens) -> Tensor:
    """[N] KL(reference ‖ model): in tiles where both heads are linear, and else in chunks."""
    own, reference = (model.linear(model["final"]) for model in (t._model, t._reference))
    if own is None or reference is None:
        return t.map_logits(kl_of_logits)
    return own.divergence_from(reference)
