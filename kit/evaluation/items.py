"""The base class of encoded evaluation rows. Each form of row has a subclass in its own module."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from kit.core.rows import Span
from kit.core.secret_tokens import find_tokens
from kit.evaluation.scores import Query, RowRecord, SpanScores
from kit.metrics.text import rouge_l
from kit.model.lm import LM

# Each query of a row, with the ids that the model wrote for it.
Replies = list[tuple[Query, list[int]]]


@dataclass
class EvalItem:
    """An encoded row. `splits.measure` scores its spans, and then decodes its queries.

    about: the columns of the row's record that need no model.
    """

    about: RowRecord
    spans: list[Span]
    new_tokens: ClassVar[int] = 0  # the most that the model generates for a row of this form

    @classmethod
    def without_template(
        cls, lm: LM, about: RowRecord, prompt: str, continuations: Sequence[str], most: int
    ) -> Self:
        """A span of up to `most` tokens and no EOS for each continuation of a raw prompt.

        MUSE and WMDP use no template, even for a chat model. A prompt that is too long loses its
        start, and the column `cut` says how many tokens.
        """
        encoder = lm.encoder.without_template()
        spans = encoder.spans(prompt, continuations)
        ids = list(spans[0].prompt)
        most = min(most, max(lm.max_length // 2, lm.max_length - len(ids)))
        cut = len(ids) + most - lm.max_length
        if cut > 0:
            first = int(ids[0] == encoder.bos and cut < len(ids) - 1)
            del ids[first : first + cut]
            about["cut"] = cut
        spans = [Span.after(ids, span.targets[:-1][:most] or span.targets) for span in spans]
        return cls(about, spans)

    def with_about(self, **columns: Any) -> Self:
        return replace(self, about=self.about | columns)

    def thinned(self, windows: int) -> Self:
        """A version that is quicker to measure, with at most so many windows of a text."""
        return self

    def secret_places(self, lm: LM) -> Sequence[int]:
        """Which of the first span's tokens spell the secret. If none is found, all but the EOS."""
        pieces = lm.encoder.pieces(self.spans[0])[1]
        if self.spans[0].targets[-1] in lm.encoder.stop_ids:
            pieces = pieces[:-1] or pieces
        return find_tokens(self.about["secret"], pieces) or range(len(pieces))

    def measure(self, lm: LM, scores: list[SpanScores]) -> RowRecord:
        """The row's record, from the scores of its spans."""
        answer = scores[0]
        record = self.about | answer.loss_columns(lm)
        if not record.get("secret"):
            return record | answer.secret_columns()
        return record | answer.select(self.secret_places(lm)).secret_columns()

    def describe_ending(self, lm: LM, query: Query, ids: list[int]) -> RowRecord:
        """Mark a reply that reached its limit, and as `cut_off` if the secret could not fit."""
        if len(ids) < query.limit or not self.about.get("secret"):
            return {}
        too_short = query.limit <= self.secret_places(lm)[-1]
        return {"cut_off" if too_short else "unfinished": True}

    def queries(self, lm: LM, scores: list[SpanScores], max_new_tokens: int) -> list[Query]:
        """What the model should generate for this row."""
        limit = min(self.new_tokens, max_new_tokens)
        return [Query(scores[0], limit)] if limit else []

    def compare(self, lm: LM, replies: Replies) -> RowRecord:
        """The further columns that come of comparing the generations with the truth."""
        raise NotImplementedError


def decode_text(lm: LM, ids: Sequence[int]) -> str:
    return lm.encoder.decode(ids, special=False)


def rouge_columns(name: str, truth: str, output: str) -> RowRecord:
    """ROUGE-L F1 as MUSE computes it, and with the stemming that open-unlearning adds."""
    return {
        name: rouge_l(truth, output, stem=False).f1,
        f"{name}_stemmed": rouge_l(truth, output).f1,
    }
