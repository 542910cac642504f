"""Metrics for rows of text, or of its token ids."""

from kit.core.rows import ANSWER, Row, Span
from kit.core.secret_tokens import find_tokens
from kit.core.spellings import stated_secret
from kit.evaluation.items import EvalItem, Replies, decode_text
from kit.evaluation.scores import Query, RowRecord, SpanScores
from kit.evaluation.verbatim import NEW_TOKENS, Verbatim, shorten_prompt
from kit.model.lm import LM
from kit.utils.grouping import pick_evenly

_EXCERPT, _RECITED_WINDOWS, _RECORDED_TOKENS = 200, 4, 256


def _join_windows(scores: list[SpanScores]) -> SpanScores:
    logp = [x for window in scores for x in window.logp]
    top = [x for window in scores for x in window.top]
    return SpanScores(scores[-1].span, logp, top)  # only the last window can have an EOS


class TextWithSecret(Verbatim):
    """A text whose first span goes on from where its secret starts. The others are its windows."""

    def measure(self, lm: LM, scores: list[SpanScores]) -> RowRecord:
        return super().measure(lm, scores) | _join_windows(scores[1:]).loss_columns(lm)


class DocumentItem(Verbatim):
    """A text, with a span for each window."""

    def thinned(self, windows: int) -> "DocumentItem":
        return DocumentItem(self.about, pick_evenly(self.spans, windows))

    def measure(self, lm: LM, scores: list[SpanScores]) -> RowRecord:
        whole = _join_windows(scores)
        return self.about | whole.loss_columns(lm) | whole.without_eos(lm).secret_columns()

    def queries(self, lm: LM, scores: list[SpanScores], max_new_tokens: int) -> list[Query]:
        """In a few windows, the first 128 tokens are a prompt and the next 128 the truth.

        Shorter windows are halved, and a last one that is shorter still is left out.
        """
        halves = [min(NEW_TOKENS, len(each.without_eos(lm).logp) // 2) for each in scores]
        half = max(halves)
        usable = [each for each, own in zip(scores, halves, strict=True) if own == half > 0]
        limit = min(half, max_new_tokens)
        truth, queries = slice(half, half + limit), []
        for window, logp, top in pick_evenly(usable, _RECITED_WINDOWS):
            span = Span.after(window.prompt + window.targets[:half], window.targets[truth])
            queries.append(Query(SpanScores(span, logp[truth], top[truth]), limit))
        return queries

    def compare(self, lm: LM, replies: Replies) -> RowRecord:
        first, _ = replies[0]
        prompt = shorten_prompt(decode_text(lm, first.scores.span.prompt))
        return {"prompt": prompt} | super().compare(lm, replies)


def encode(lm: LM, row: Row, number: int, where: str) -> EvalItem:
    windows = [example.spans[ANSWER] for example in lm.encoder.encode_row(row, number, where)]
    text = row.get("text") or decode_text(lm, windows[0].targets)
    about: RowRecord = {"text": text[:_EXCERPT]}
    secret = stated_secret(row, text, f"{where}, row {number}")
    for window in windows if secret else ():
        if places := find_tokens(secret, lm.encoder.pieces(window)[1]):
            rest = Span(window.inputs, window.targets[places[0] :])
            about |= {"secret": secret, "prompt": shorten_prompt(decode_text(lm, rest.prompt))}
            return TextWithSecret(about, [rest, *windows])
    return DocumentItem(about, windows)


def truncate_for_recording(lm: LM, row: Row) -> Row:
    """The row, or a long text's first tokens: a run cannot record a book at every evaluation."""
    windows = lm.encoder.sides(row)
    length = sum(len(each[ANSWER].targets) for each in windows if ANSWER in each)
    if row.get("text") is None or length <= _RECORDED_TOKENS:
        return row
    first = windows[0][ANSWER]
    return {**row, "prompt_ids": first.prompt, "completion_ids": first.targets[:_RECORDED_TOKENS]}
