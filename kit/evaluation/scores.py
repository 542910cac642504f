"""The two things that every metric is made from: teacher-forced scores and greedy outputs."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch

from kit.core.rows import Span
from kit.metrics.answers import lowest_mean
from kit.model.base import Model
from kit.model.lm import LM
from kit.model.scoring.scorer import Request
from kit.utils.progress import bar

_LEAK_SHARE = 0.4  # MUSE's privacy leak scores a text by its least likely 40% of tokens


class Scored(NamedTuple):
    """For each scored token, its log-probability and whether it is the likeliest."""

    logp: list[float]
    top: list[bool]

    @property
    def loss(self) -> float:
        return -float(np.mean(self.logp))

    def at(self, places: Sequence[int]) -> "Scored":
        return Scored([self.logp[at] for at in places], [self.top[at] for at in places])

    def without_end(self, lm: LM, last: Span) -> "Scored":
        """These scores less the end token, if the `last` span behind them has one."""
        ended = len(self.logp) > 1 and last.targets[-1] in lm.encoder.stop_ids
        return Scored(self.logp[:-1], self.top[:-1]) if ended else self

    def record(self, lm: LM, last: Span) -> dict[str, Any]:
        return {
            "loss": self.loss,
            "tokens": len(self.logp),
            "token_accuracy": float(np.mean(self.top)),
            "min_k": lowest_mean(self.without_end(lm, last).logp, _LEAK_SHARE),
        }

    def as_secret(self) -> dict[str, Any]:
        return {
            "secret_loss": self.loss,
            "secret_tokens": len(self.logp),
            "secret_accuracy": float(np.mean(self.top)),
        }


@torch.no_grad()
def scored(lm: Model, spans: Sequence[Span], label: str = "scoring") -> list[Scored]:
    """Each span's scores.

    Neighbours that share a prefix, as the answers to one question do, compute it once.
    """
    distinct, scorer = list(dict.fromkeys(spans)), lm.scorer()

    def score(batch: Sequence[Span]) -> list[Scored]:
        (outputs,) = scorer.run([Request(batch, Scored._fields)])
        sizes = [len(span.targets) for span in batch]
        logp, top = (outputs[name].cpu().split(sizes) for name in Scored._fields)
        return [Scored(a.tolist(), b.tolist()) for a, b in zip(logp, top, strict=True)]

    # Processes share out whole forward passes, so even the rounding is that of one process.
    batches = [distinct[part] for part in scorer.batches(distinct)]
    scores = lm.divided(lambda shard: list(map(score, bar(shard, label))), batches)
    found = dict(zip(distinct, chain.from_iterable(scores), strict=True))
    return [found[span] for span in spans]


def greedy_outputs(
    lm: LM, spans: Sequence[Span], scores: Sequence[Scored], limit: int | list[int]
) -> list[list[int]]:
    """Greedy ids after each span's prompt, up to one `limit` for all or one for each.

    The span's own tokens are a draft: greedy decoding equals them up to the first that was not the
    likeliest, so it starts there. An answer that is right to its EOS needs no decoding at all.
    """
    limits = limit if isinstance(limit, list) else [limit] * len(spans)
    drafts, budgets = [], []
    for span, score, most in zip(spans, scores, limits, strict=True):
        stops = (
            token in lm.encoder.stop_ids or not top
            for token, top in zip(span.targets, score.top, strict=True)
        )
        agreed = next((at for at, stop in enumerate(stops) if stop), len(span.targets))
        ended = agreed < len(span.targets) and score.top[agreed]
        drafts.append(list(span.targets[: min(agreed, most)]))
        budgets.append(0 if ended else max(0, most - agreed))
    prompts = [[*span.prompt, *draft] for span, draft in zip(spans, drafts, strict=True)]
    rests = lm.divided(
        lambda shard: lm.continue_ids([prompts[n] for n in shard], [budgets[n] for n in shard]),
        range(len(prompts)),
    )
    return [draft + rest for draft, rest in zip(drafts, rests, strict=True)]
