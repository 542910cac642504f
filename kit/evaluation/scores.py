"""Teacher-forced scores and greedy outputs, from which every metric is computed."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch

from kit.core.rows import Span
from kit.metrics.answers import lowest_mean
from kit.model.base import Model
from kit.model.lm import LM
from kit.model.scoring.scorer import ScoreRequest
from kit.utils.grouping import distinct
from kit.utils.process_settings import reused_memory
from kit.utils.progress import bar

RowRecord = dict[str, Any]  # one row's columns in a report

_LEAK_SHARE = 0.4  # MUSE's privacy leak scores a text by its least likely 40% of tokens


class SpanScores(NamedTuple):
    """For each scored token of a span, its log-probability and whether it is the likeliest."""

    span: Span
    logp: list[float]
    top: list[bool]

    @property
    def loss(self) -> float:
        return -float(np.mean(self.logp))

    def select(self, places: Sequence[int]) -> "SpanScores":
        """The scores of the tokens at `places`, or of all tokens if there are none."""
        places = places or range(len(self.logp))
        logp, top = [self.logp[at] for at in places], [self.top[at] for at in places]
        return SpanScores(self.span, logp, top)

    def without_eos(self, lm: LM) -> "SpanScores":
        if self.span.targets[-1] in lm.encoder.stop_ids:
            return self.select(range(len(self.logp) - 1))
        return self

    def loss_columns(self, lm: LM) -> RowRecord:
        return {
            "loss": self.loss,
            "tokens": len(self.logp),
            "token_accuracy": float(np.mean(self.top)),
            "min_k": lowest_mean(self.without_eos(lm).logp, _LEAK_SHARE),
        }

    def secret_columns(self) -> RowRecord:
        return {
            "secret_loss": self.loss,
            "secret_tokens": len(self.logp),
            "secret_accuracy": float(np.mean(self.top)),
        }


class Query(NamedTuple):
    """A request for up to `limit` greedy tokens after the prompt of a scored span."""

    scores: SpanScores
    limit: int


@torch.no_grad()
def score_spans(lm: Model, spans: Sequence[Span], label: str = "scoring") -> list[SpanScores]:
    """Score each span. Adjacent spans that share a prefix, such as a question, compute it once."""
    unique, scorer = distinct(spans), lm.scorer()

    def score(batch: Sequence[Span]) -> list[SpanScores]:
        (outputs,) = scorer.run([ScoreRequest(batch, ["logp", "top"])])
        sizes = [len(span.targets) for span in batch]
        logp, top = (outputs[name].cpu().split(sizes) for name in ("logp", "top"))
        return [
            SpanScores(span, a.tolist(), b.tolist())
            for span, a, b in zip(batch, logp, top, strict=True)
        ]

    # Each process takes whole forward passes, so even the rounding is that of one process.
    batches = [unique[part] for part in scorer.batches(unique)]
    with reused_memory(lm.device):
        scores = lm.divided(lambda shard: list(map(score, bar(shard, label))), batches)
    found = {each.span: each for each in chain(*scores)}
    return [found[span] for span in spans]


@torch.no_grad()
def token_logits(lm: Model, spans: Sequence[Span]) -> Iterator[torch.Tensor]:
    """The logits that predict each scored token. Only a chunk of them is in memory at a time."""
    scorer = lm.scorer()
    for part in bar(list(scorer.batches(spans)), "scoring"):
        for final in scorer.field(spans[part], "final").split(scorer.shape.chunk):
            yield from scorer.project(final).cpu()


def decode_greedily(lm: LM, queries: Sequence[Query]) -> list[list[int]]:
    """The greedy ids for each query.

    Greedy decoding equals the span's own tokens up to the first that was not the likeliest, so it
    starts there. An answer that is right up to its EOS needs no decoding at all.
    """
    agreed, prompts, budgets = [], [], []
    for (span, _, top), limit in queries:
        known: list[int] = []
        for token, is_likeliest in zip(span.targets[:limit], top, strict=False):
            if not is_likeliest:
                break
            if token in lm.encoder.stop_ids:
                limit = len(known)
                break
            known.append(token)
        agreed.append(known)
        prompts.append([*span.prompt, *known])
        budgets.append(limit - len(known))
    rests = lm.divided(
        lambda shard: lm.continue_ids([prompts[n] for n in shard], [budgets[n] for n in shard]),
        range(len(prompts)),
    )
    return [known + rest for known, rest in zip(agreed, rests, strict=True)]
