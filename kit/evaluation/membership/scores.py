"""The ten scores.

Each gives one value per row, and higher means member. L is a row's mean NLL per scored token.
"""

import zlib
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kit.core.rows import Span
from kit.evaluation.membership import forward
from kit.evaluation.membership.neighbours import Rewriter
from kit.evaluation.membership.texts import AuditText, TextEncoder, read_texts
from kit.metrics.answers import lowest_mean
from kit.model.lm import LM
from kit.model.scoring.scorer import target_ids
from kit.utils.errors import error_context
from kit.utils.progress import bar

# Each is a method of `Attacks`.
SCORES = (
    "loss",
    "zlib",
    "lowercase",
    "reference",
    "min_k",
    "min_k_pp",
    "recall",
    "dc_pdd",
    "grad_norm",
    "neighbour",
)
_K, _NEIGHBOURS = 0.2, 25
_DC_PDD_CAP = 0.01
_LEAST_LOSS = 1e-30  # a memorised text's loss can round to 0, and two scores divide by it


class AuditOptions(NamedTuple):
    """The options of `kit.audit` that only some scores read. Those not given are None."""

    reference: Any
    corpus: Any
    masked_lm: Any
    prefix: Any
    k: float | None
    neighbours: int | None


class Attacks:
    """Computes the scores `names` of some texts.

    Making one reads every input, so that a bad one fails before any forward pass.

    shots: the known non-members that `recall` puts before every text.
    """

    def __init__(
        self,
        lm: LM,
        texts: list[AuditText],
        names: Collection[str],
        options: AuditOptions,
        shots: list[AuditText],
        seed: int,
    ) -> None:
        self.lm, self.texts, self.names, self.options = lm, texts, names, options
        self.shots, self.seed, self.k = shots, seed, options.k or _K
        self.notes: list[str] = []
        self.encoder = TextEncoder(lm.encoder)
        self._ids = list(map(self.encoder.encode, bar(texts, "encoding")))
        self.windows = [ids.windows() for ids in self._ids]
        if "reference" in names:
            with error_context("Under the reference model"):
                encoder = TextEncoder(options.reference.encoder)
                self._reference_windows = [encoder.encode(text).windows() for text in texts]
        if "dc_pdd" in names:
            counts = np.ones(len(lm.tokenizer))
            for text in bar(read_texts(options.corpus, "corpus"), "counting the corpus"):
                np.add.at(counts, lm.encoder.ids(text.whole), 1)
            self._surprisal = -np.log(counts / counts.sum())
        if "neighbour" in names:
            self._rewriter = Rewriter(options.masked_lm, lm.device)

    @cached_property
    def scored(self) -> forward.TokenScores:
        """The forward pass that loss, zlib, min_k, min_k_pp and dc_pdd share."""
        return forward.score_rows(
            self.lm, self.windows, "scoring", standardise="min_k_pp" in self.names
        )

    def _losses(self, texts: Iterable[AuditText], label: str) -> np.ndarray:
        return forward.score_rows(
            self.lm, [self.encoder.encode_copy(x).windows() for x in texts], label
        ).loss

    def loss(self) -> np.ndarray:
        """−L (Yeom et al., 2018)."""
        return -self.scored.loss

    def zlib(self) -> np.ndarray:
        """−L over the compressed size in bytes (Carlini et al., 2021)."""
        return self.loss() / [len(zlib.compress(text.text.encode())) for text in self.texts]

    def lowercase(self) -> np.ndarray:
        """L(lower-cased) / L (Carlini et al., 2021)."""
        lowered = [text._replace(text=text.text.lower()) for text in self.texts]
        # A text with no capitals is not run again: it gets exactly 1, where rounding would rank
        # such texts at random.
        changed = [at for at, text in enumerate(lowered) if text.text != self.texts[at].text]
        ratios = np.ones(len(lowered))
        if changed:
            losses = self._losses([lowered[at] for at in changed], "lowercase")
            ratios[changed] = losses / self.scored.loss[changed].clip(_LEAST_LOSS)
        return ratios

    def reference(self) -> np.ndarray:
        """L under the reference model, less L (Carlini et al., 2021)."""
        other = forward.score_rows(self.options.reference, self._reference_windows, "reference")
        return other.loss - self.scored.loss

    def min_k(self) -> np.ndarray:
        """The mean of the lowest share k of the log-probabilities (Shi et al., 2024)."""
        return np.array([lowest_mean(row, self.k) for row in self.scored.logp])

    def min_k_pp(self) -> np.ndarray:
        """The same of the standard scores (Zhang et al., 2025)."""
        return np.array([lowest_mean(row, self.k) for row in self.scored.z])

    def recall(self) -> np.ndarray:
        """L behind a prefix of known non-members, over L (Xie et al., 2024)."""
        encoder, limit = self.encoder, self.lm.max_length
        prefix: list[int] = []
        for shot in self.shots:
            prefix += encoder.without_bos(encoder.encode(shot).ids)
            prefix += self.lm.encoder.ids("\n\n")
        # One prefix for all rows: if each kept what fitted, the score would follow a row's length.
        longest = max(len(each.ids) for each in self._ids)
        room = max(limit - longest, (limit - 1) // 2)
        if len(prefix) > room:
            self.notes.append(
                f"recall: the last {room} of the prefix's {len(prefix)} tokens fit the context."
            )
            prefix = prefix[len(prefix) - room :]

        def add_prefix(span: Span) -> Span:
            rest = encoder.without_bos(span.inputs)
            return Span(
                (*span.inputs[: len(span.inputs) - len(rest)], *prefix, *rest), span.targets
            )

        windows = [ids.windows(len(prefix)) for ids in self._ids]
        alone = self.scored
        if windows != self.windows:
            alone = forward.score_rows(self.lm, windows, "recall, without the prefix")
        given = forward.score_rows(
            self.lm, [list(map(add_prefix, row)) for row in windows], "recall"
        )
        return given.loss / alone.loss.clip(_LEAST_LOSS)

    def dc_pdd(self) -> np.ndarray:
        """The mean of min(0.01, −p·log f) over each id's first occurrence (Zhang et al., 2024)."""
        values = []
        for windows, logp in zip(self.windows, self.scored.logp, strict=True):
            ids, firsts = np.unique(target_ids(windows), return_index=True)
            weighted = np.exp(logp[firsts].astype(float)) * self._surprisal[ids]
            values.append(np.minimum(_DC_PDD_CAP, weighted).mean())
        return np.array(values)

    def grad_norm(self) -> np.ndarray:
        """Minus the mean norm of L's gradient over the parameter tensors."""
        return -forward.gradient_norms(self.lm, self.windows)

    def neighbour(self) -> np.ndarray:
        """The mean L of copies with one token replaced, less L (Mattern et al., 2023)."""
        means = []
        for text in bar(self.texts, "neighbour"):
            copies = self._rewriter.copies(text, self.options.neighbours or _NEIGHBOURS, self.seed)
            variants = [text._replace(text=copy) for copy in copies]
            means.append(self._losses(variants, "copies").mean())
        return means - self.scored.loss
