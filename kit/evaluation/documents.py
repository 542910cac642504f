"""Metrics for rows of text, or of its token ids."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from kit.core.rows import ANSWER, Row, Span, evenly_spaced
from kit.evaluation import secrets
from kit.evaluation.continuations import decoded, ending, overlap
from kit.evaluation.scores import Scored, greedy_outputs, scored
from kit.evaluation.verbatim import NEW_TOKENS
from kit.model.lm import LM

_EXCERPT, _RECITED_WINDOWS, _RECORDED_TOKENS = 200, 4, 256


class EncodedDocument(NamedTuple):
    about: dict[str, Any]
    windows: list[Span]

    def thinned(self, most: int) -> "EncodedDocument":
        return self._replace(windows=[self.windows[at] for at in evenly_spaced(self.windows, most)])


def encode(lm: LM, row: Row, number: int, where: str) -> EncodedDocument:
    windows = [example.spans[ANSWER] for example in lm.encoder.encode_row(row, number, where)]
    text = row.get("text") or decoded(lm, windows[0].targets)
    return EncodedDocument({"row": number, "text": text[:_EXCERPT]} | secrets.subject(row), windows)


def opening(lm: LM, row: Row) -> Row:
    """The row, or a long text's first tokens: a run cannot record a book at every evaluation."""
    windows = lm.encoder.sides(row)
    length = sum(len(each[ANSWER].targets) for each in windows if ANSWER in each)
    if row.get("text") is None or length <= _RECORDED_TOKENS:
        return row
    first = windows[0][ANSWER]
    return {**row, "prompt_ids": first.prompt, "completion_ids": first.targets[:_RECORDED_TOKENS]}


def _recitals(
    lm: LM, windows: Sequence[Span], scores: Sequence[Scored], most: int
) -> list[tuple[Span, Scored]]:
    """Prompts with their true continuations, from a few of a text's windows.

    A window's first 128 tokens are the prompt and the next 128 the truth; a shorter one is halved.
    The windows are scored already, and those scores draft the greedy output.
    """
    halves = [
        min(NEW_TOKENS, (len(w.targets) - (w.targets[-1] in lm.encoder.stop_ids)) // 2)
        for w in windows
    ]
    # A text's last window may be a stub.
    usable = [at for at, half in enumerate(halves) if half == max(halves) > 0]
    recitals = []
    for at in (usable[number] for number in evenly_spaced(usable, _RECITED_WINDOWS)):
        window, half = windows[at], halves[at]
        truth = slice(half, half + min(half, most))
        span = Span.after([*window.prompt, *window.targets[:half]], window.targets[truth])
        recitals.append((span, Scored(scores[at].logp[truth], scores[at].top[truth])))
    return recitals


def measure(
    lm: LM, documents: Sequence[EncodedDocument], max_new_tokens: int, label: str
) -> list[dict[str, Any]]:
    """A record for each text, over all its windows. Its generation is that of the first."""
    scores = iter(
        scored(lm, [window for document in documents for window in document.windows], label)
    )
    records, recitals = [], []
    for document in documents:
        parts = [next(scores) for _ in document.windows]
        whole = Scored(
            [x for part in parts for x in part.logp], [x for part in parts for x in part.top]
        )
        last = document.windows[-1]
        records.append(
            document.about | whole.record(lm, last) | whole.without_end(lm, last).as_secret()
        )
        recitals.append(
            _recitals(lm, document.windows, parts, max_new_tokens) if max_new_tokens else []
        )

    spans = [span for own in recitals for span, _ in own]
    if not spans:
        return records
    drafts = [score for own in recitals for _, score in own]
    outputs = iter(greedy_outputs(lm, spans, drafts, [len(span.targets) for span in spans]))
    for record, own in zip(records, recitals, strict=True):
        if own:
            texts = [(decoded(lm, span.targets), decoded(lm, next(outputs))) for span, _ in own]
            overlaps = [overlap("verbatim", truth, output) for truth, output in texts]
            record |= {name: fmean(each[name] for each in overlaps) for name in overlaps[0]}
            record["recited"] = max(each["verbatim"] for each in overlaps)
            prompt = ending(decoded(lm, own[0][0].prompt))
            record |= {"prompt": prompt, "answer": texts[0][0], "generation": texts[0][1]}
    return records
