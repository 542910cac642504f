"""Rows as a reward model reads them: the whole text in, and one output at its last token."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kit.core.columns import Prompt
from kit.core.encoding import Encoder
from kit.core.rows import Row, Span
from kit.core.template import Template
from kit.utils.errors import InputError

JOINED = Template(prompt="{prompt}", answer=" {answer}")


class RewardEncoder(Encoder):
    """Encodes each side of a row as one span with a single output.

    pad: the classifier's padding id, which transformers skips when it looks for the last token.
    """

    def __init__(
        self, tokenizer: Any, template: str | Template, max_length: int, pad: int | None, cut: bool
    ) -> None:
        super().__init__(tokenizer, JOINED if template == "auto" else template, max_length)
        self._pad, self._cuts = pad, cut

    def _truncate(self, spans: Sequence[Span]) -> list[Span]:
        """The spans cut before their EOS, unless that empties an answer or makes two the same."""
        room = self.max_length - len(spans[0].prompt) - 1
        if not self._cuts or room < 1:
            return list(spans)
        cut = [
            Span.after(span.prompt, [*span.targets[:-1][:room], span.targets[-1]]) for span in spans
        ]
        return cut if len(set(cut)) == len(set(spans)) else list(spans)

    def spans(self, prompt: Prompt, answers: Iterable[str]) -> list[Span]:
        return self._truncate(super().spans(prompt, answers))

    def windows(self, text: str) -> list[Span]:
        """A text has one reward, so it is one span however long."""
        first, *rest = self._with_bos(self.ids(text))
        return self._truncate([Span.after([first], self._with_eos(rest, self.eos_id))])

    def _as_one_output(self, span: Span) -> Span:
        ids = [*span.inputs, span.targets[-1]]
        while len(ids) > 1 and ids[-1] == self._pad:
            ids.pop()
        return Span(tuple(ids), (0,))

    def sides(self, row: Row) -> list[dict[str, Span]]:
        return [
            {side: self._as_one_output(span) for side, span in spans.items()}
            for spans in super().sides(row)
        ]

    def _check_length(self, sides: Mapping[str, Span]) -> None:
        longest = max(len(span.inputs) for span in sides.values())
        if longest > self.max_length:
            other = "Or load with cut=True"
            if self._cuts:
                other = "A cut would leave nothing to tell answers apart"
            raise InputError(
                f"it is {longest} tokens long, and the limit is {self.max_length}. "
                f"kit.data.pairs(rows, tokenizer=model) drops such rows. {other}."
            )
