"""Runs the scorer over rows, each of which is one or more windows."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kit.core.outputs import Field
from kit.core.rows import Span
from kit.core.tensors import on_device
from kit.evaluation.diagnostics.gradients import compute_gradient
from kit.model.lm import LM
from kit.model.scoring.moments import standard_scores
from kit.model.scoring.scorer import Scorer, target_ids
from kit.utils.process_settings import patched_attribute
from kit.utils.progress import bar

Windows = Sequence[Span]


class TokenScores(NamedTuple):
    """One array per row, with one value per scored token.

    `z` holds the standard scores, if they were asked for.
    """

    logp: list[np.ndarray]
    z: list[np.ndarray]

    @property
    def loss(self) -> np.ndarray:
        return np.array([-row.mean(dtype=np.float64) for row in self.logp])


def _make_batches(scorer: Scorer, spans: Windows) -> list[Windows]:
    """Batches sized by scored tokens alone, so that rows after one long prefix share it."""
    scored_only = [Span(span.targets, span.targets) for span in spans]
    return [spans[part] for part in scorer.batches(scored_only)]


@torch.no_grad()
def score_rows(
    lm: LM, rows: Sequence[Windows], label: str, *, standardise: bool = False
) -> TokenScores:
    scorer, spans = lm.scorer(), [span for windows in rows for span in windows]
    found = []
    for batch in bar(_make_batches(scorer, spans), label):
        if standardise:
            ids = on_device(target_ids(batch), lm.device)
            values = torch.stack(standard_scores(scorer, scorer.field(batch, "final"), ids))
        else:
            values = scorer.field(batch, "logp")[None]
        found.append(values.float().cpu().numpy())
    ends = np.cumsum([len(target_ids(windows)) for windows in rows])[:-1]
    logp, *z = (np.split(values, ends) for values in np.concatenate(found, 1))
    return TokenScores(logp, z[0] if z else [])


def read_field(scorer: Scorer, windows: Windows, name: Field) -> Tensor:
    """One of the scorer's fields for one row."""
    return torch.cat([scorer.field(batch, name) for batch in _make_batches(scorer, windows)])


def gradient_norms(lm: LM, rows: Sequence[Windows]) -> np.ndarray:
    """For each row, the mean over all parameter tensors of the 2-norm of its loss's gradient.

    No `.grad` is touched.
    """
    lm = lm.whole()
    scorer, norms = lm.scorer(), []
    parameters = {name: x for name, x in lm.model.named_parameters() if x.is_floating_point()}
    with ExitStack() as unfrozen, torch.inference_mode(False), torch.enable_grad():
        for parameter in parameters.values():
            unfrozen.enter_context(patched_attribute(parameter, "requires_grad", True))
        for windows in bar(rows, "grad_norm"):
            sums = (scorer.field(batch, "logp").sum() for batch in _make_batches(scorer, windows))
            total = reduce(add, (compute_gradient(x, parameters, scorer) for x in sums))
            each = [torch.linalg.vector_norm(grad, dtype=torch.float32) for grad in total.values()]
            norms.append(torch.stack(each).mean().item() / len(target_ids(windows)))
    return np.array(norms)
