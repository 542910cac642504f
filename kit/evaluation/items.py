"""The base class of encoded evaluation rows. Each form of row has a subclass in its own module."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from kit.core import secrets
from kit.core.encoding import Encoder
from kit.core.rows import Span
from kit.core.template import Template
from kit.evaluation.scores import Query, RowRecord, SpanScores
from kit.metrics.text import rouge_l
from kit.model.lm import LM

# Each query of a row, with the ids that the model wrote for it.
Replies = list[tuple[Query, list[int]]]


@functools.lru_cache(4)
def _bare_encoder(tokenizer: Any, max_length: int) -> Encoder:
    return Encoder(tokenizer, Template("{prompt}", "{answer}"), max_length)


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
        encoder = _bare_encoder(lm.tokenizer, lm.max_length)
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

    def thinned(self, windows: int) -> Self:
        """A version that is quicker to measure, for a run's curves."""
        return self

    def measure(self, lm: LM, scores: list[SpanScores]) -> RowRecord:
        """The row's record, from the scores of its spans.

        A secret that is not found among the answer's tokens is taken to be the whole answer.
        """
        answer = scores[0]
        record = self.about | answer.loss_columns(lm)
        if "secret" not in record:
            return record | answer.secret_columns()
        words = answer.without_eos(lm)
        pieces = lm.encoder.pieces(answer.span)[1][: len(words.logp)]
        record |= words.select(secrets.find_tokens(record["secret"], pieces)).secret_columns()
        if len(words.logp) < len(answer.logp):
            record["end_loss"] = -answer.logp[-1]
        return record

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
