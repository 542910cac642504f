"""The ten scores.

Each gives one value per row, and higher means member. L is a row's mean NLL per scored token.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from kit.core.rows import Span
from kit.evaluation.membership import forward
from kit.evaluation.membership.neighbours import Rewriter
from kit.evaluation.membership.texts import AuditText, Ids, TextEncoder, stream
from kit.metrics.answers import lowest_mean
from kit.model.lm import LM
from kit.model.scoring.scorer import target_ids
from kit.utils.progress import bar

_DC_PDD_CAP = 0.01
_LEAST_LOSS = 1e-30  # a memorised text's loss can round to 0, and two scores divide by it


@dataclass
class AttackContext:
    """The rows under audit and what the scores need.

    Whatever is costly is computed once, on first use.
    """

    lm: LM
    texts: Sequence[AuditText]
    standardise: bool
    k: float
    seed: int
    neighbours: int
    shots: Sequence[AuditText] = ()
    reference_lm: LM | None = None
    corpus: Any = None
    masked_lm: Any = None
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def encoder(self) -> TextEncoder:
        return TextEncoder(self.lm.encoder)

    @cached_property
    def ids(self) -> list[Ids]:
        return [self.encoder.ids(text) for text in bar(self.texts, "encoding")]

    @cached_property
    def windows(self) -> list[list[Span]]:
        return [ids.windows(self.lm.max_length) for ids in self.ids]

    @cached_property
    def scored(self) -> forward.TokenScores:
        """The forward pass that loss, zlib, min_k, min_k_pp and dc_pdd share."""
        return forward.run(self.lm, self.windows, "scoring", standardise=self.standardise)

    @cached_property
    def reference_windows(self) -> list[list[Span]]:
        assert self.reference_lm is not None
        encoder = TextEncoder(self.reference_lm.encoder)
        texts = (
            text._replace(where=f"{text.where}, under the reference model") for text in self.texts
        )
        return [encoder.ids(text).windows(self.reference_lm.max_length) for text in texts]

    @cached_property
    def surprisal(self) -> np.ndarray:
        """−log of each token id's add-one frequency in the corpus."""
        counts = np.ones(len(self.lm.tokenizer))
        for text in bar(stream(self.corpus, "corpus"), "counting the corpus"):
            np.add.at(counts, self.lm.encoder.ids(text.whole), 1)
        return -np.log(counts / counts.sum())

    @cached_property
    def rewriter(self) -> Rewriter:
        return Rewriter(self.masked_lm, self.lm.device)

    def losses(self, rows: Sequence[Ids], label: str) -> np.ndarray:
        return forward.run(self.lm, [ids.windows(self.lm.max_length) for ids in rows], label).loss

    def check(self, names: Sequence[str]) -> None:
        """Read every input that the scores `names` need, so that a bad one fails early."""
        inputs = {"reference": "reference_windows", "dc_pdd": "surprisal", "neighbour": "rewriter"}
        for name in ["windows", *(inputs[name] for name in names if name in inputs)]:
            getattr(self, name)


def _loss(context: AttackContext) -> np.ndarray:
    """−L (Yeom et al., 2018)."""
    return -context.scored.loss


def _zlib(context: AttackContext) -> np.ndarray:
    """−L over the compressed size in bytes (Carlini et al., 2021)."""
    return -context.scored.loss / [len(zlib.compress(text.text.encode())) for text in context.texts]


def _lowercase(context: AttackContext) -> np.ndarray:
    """L(lower-cased) / L (Carlini et al., 2021)."""
    # A text with no capitals is not run again: it gets exactly 1, where rounding would rank such
    # texts at random.
    changed = {n: text for n, text in enumerate(context.texts) if text.text.lower() != text.text}
    ratios = np.ones(len(context.texts))
    if changed:
        rows = [context.encoder.variant(text, text.text.lower()) for text in changed.values()]
        own = context.scored.loss[list(changed)]
        ratios[list(changed)] = context.losses(rows, "lowercase") / np.maximum(own, _LEAST_LOSS)
    return ratios


def _reference(context: AttackContext) -> np.ndarray:
    """L under the reference model, less L (Carlini et al., 2021)."""
    assert context.reference_lm is not None
    reference = forward.run(context.reference_lm, context.reference_windows, "reference")
    return reference.loss - context.scored.loss


def _min_k(context: AttackContext) -> np.ndarray:
    """The mean of the lowest share k of the log-probabilities (Shi et al., 2024)."""
    return np.array([lowest_mean(row, context.k) for row in context.scored.logp])


def _min_k_pp(context: AttackContext) -> np.ndarray:
    """The same of the standard scores (Zhang et al., 2025)."""
    return np.array([lowest_mean(row, context.k) for row in context.scored.z])


def _recall(context: AttackContext) -> np.ndarray:
    """L behind a prefix of known non-members, over L (Xie et al., 2024)."""
    encoder, limit = context.encoder, context.lm.max_length
    gap = context.lm.encoder.ids("\n\n")
    prefix = [
        token
        for shot in context.shots
        for token in (*encoder.without_bos(encoder.ids(shot).ids), *gap)
    ]
    # One prefix for all rows: if each kept what fitted, the score would follow a row's length.
    room = max(limit - max(len(ids.ids) for ids in context.ids), (limit - 1) // 2)
    if len(prefix) > room:
        context.notes.append(
            f"recall: the last {room} of the prefix's {len(prefix)} tokens fit the context."
        )
        prefix = prefix[len(prefix) - room :]

    def behind(span: Span) -> Span:
        rest = encoder.without_bos(span.inputs)
        return Span(
            (*encoder.opening[: len(span.inputs) - len(rest)], *prefix, *rest), span.targets
        )

    windows = [ids.windows(limit - len(prefix)) for ids in context.ids]
    alone = context.scored
    if windows != context.windows:
        alone = forward.run(context.lm, windows, "recall, without the prefix")
    given = forward.run(context.lm, [list(map(behind, row)) for row in windows], "recall")
    return given.loss / np.maximum(alone.loss, _LEAST_LOSS)


def _dc_pdd(context: AttackContext) -> np.ndarray:
    """The mean of min(0.01, −p·log f) over each id's first occurrence (Zhang et al., 2024)."""
    values = []
    for windows, logp in zip(context.windows, context.scored.logp, strict=True):
        ids, firsts = np.unique(target_ids(windows), return_index=True)
        weighted = np.exp(logp[firsts].astype(float)) * context.surprisal[ids]
        values.append(np.minimum(_DC_PDD_CAP, weighted).mean())
    return np.array(values)


def _grad_norm(context: AttackContext) -> np.ndarray:
    """Minus the mean norm of L's gradient over the parameter tensors."""
    return -forward.gradient_norms(context.lm, context.windows)


def _neighbour(context: AttackContext) -> np.ndarray:
    """The mean L of copies with one token replaced, less L (Mattern et al., 2023)."""
    means = []
    for text in bar(context.texts, "neighbour"):
        copies = context.rewriter.copies(text, context.neighbours, context.seed)
        rows = [context.encoder.variant(text, copy) for copy in copies]
        means.append(context.losses(rows, "copies").mean())
    return np.array(means) - context.scored.loss


SCORES: dict[str, Callable[[AttackContext], np.ndarray]] = {
    "loss": _loss,
    "zlib": _zlib,
    "lowercase": _lowercase,
    "reference": _reference,
    "min_k": _min_k,
    "min_k_pp": _min_k_pp,
    "recall": _recall,
    "dc_pdd": _dc_pdd,
    "grad_norm": _grad_norm,
    "neighbour": _neighbour,
}
