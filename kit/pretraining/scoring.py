"""Scores both sides of a masked pair in one forward pass, with the head only at the masks."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from kit.core.outputs import Field, Outputs
from kit.core.tensors import on_device, right_padded
from kit.model.scoring.capabilities import ModelCapabilities
from kit.model.scoring.head import projected_logp
from kit.model.scoring.hooks import forward_without_head
from kit.model.scoring.packing import group_by_length, padded_inputs
from kit.model.scoring.scorer import FROM_HEAD, Scorer, ScoreRequest, target_ids
from kit.pretraining.encoding import LABELS
from kit.utils.errors import InputError
from kit.utils.grouping import distinct

Pair = tuple[tuple[int, ...], tuple[int, ...]]  # input ids and token types


def _forward(model: Any, hidden: bool, **inputs: Tensor) -> tuple[Any, Any, Any]:
    """The vocabulary head's input, the relation's logits, and the `hidden` states if wanted."""
    head = model.get_output_embeddings()
    output, final = forward_without_head(model, head, **inputs, output_hidden_states=hidden)
    relation = output.get("seq_relationship_logits", output.get("sop_logits"))
    return final, relation, output.get("hidden_states")


@torch.no_grad()
def examine_heads(model: Any) -> ModelCapabilities:
    """Check by a trial that the model has both heads, and that each can be run by itself."""
    head, ids = model.get_output_embeddings(), torch.arange(5, device=model.device)[None]
    final: Any = None
    if type(head) is nn.Linear:
        final, relation, states = _forward(model, hidden=True, input_ids=ids)
    if (
        final is None
        or relation is None
        or not torch.allclose(head(final), model(ids).prediction_logits, atol=1e-3)
    ):
        raise InputError(
            f"{type(model).__name__} lacks a linear masked-token head or a sentence-relation head. "
            "BERT and ALBERT checkpoints have both."
        )
    name = next(name for name, module in model.named_modules() if module is head)
    return ModelCapabilities(
        len(states) - 1, states[0].shape[-1], head.out_features, None, False, name, True, 0, False
    )


class PairScorer(Scorer):
    """Scores masked pairs.

    On the relation side, the field "final" holds the two logits, and the hidden states are those of
    the pair's first token.
    """

    def __init__(
        self, model: Any, capabilities: ModelCapabilities, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__(model, capabilities, dtype)
        self.most_tokens *= 2  # callers count a pair's tokens once for each side

    def project(self, final: Tensor) -> Tensor:
        return final.float() if final.shape[-1] == len(LABELS) else super().project(final)

    def _run_pairs(
        self, pairs: Sequence[Pair], layers: Collection[int]
    ) -> tuple[dict[Field, Tensor], dict[Pair, int]]:
        """Each field at every position of all pairs, end to end; and where each pair starts."""
        pieces: dict[Field, list[Tensor]] = defaultdict(list)
        starts, done = {}, 0
        pad, device = self.model.config.pad_token_id or 0, self.shape.device
        for group in group_by_length([ids for ids, _ in pairs], self.pass_tokens // 2):
            ids, types = zip(*(pairs[number] for number in group), strict=True)
            inputs, width = padded_inputs(ids, pad, device), len(ids[0])
            inputs["token_type_ids"] = right_padded(types, 0, device)
            with self._running(packs=False):
                final, relation, states = _forward(self.model, bool(layers), **inputs)
            pieces["relation"].append(relation.repeat_interleave(width, 0))
            pieces["final"].append(final.flatten(0, 1))
            for k in layers:
                pieces[k].append(states[k].flatten(0, 1))
            for number in group:
                starts[pairs[number]] = done
                done += width
        return {name: torch.cat(tensors) for name, tensors in pieces.items()}, starts

    def _select(
        self, spans: Any, fields: Collection[Field], states: Any, starts: Any
    ) -> dict[Field, Tensor]:
        """The fields at the scored positions of `spans`, which are all of one side."""
        is_relation = spans[0].places is None
        places = [
            starts[span.inputs, span.types] + place
            for span in spans
            for place in ([0] if is_relation else span.places)
        ]
        index = on_device(places, self.shape.device, torch.long)
        values = {name: state.index_select(0, index) for name, state in states.items()}
        if is_relation:
            values["final"] = values["relation"]
        if FROM_HEAD.intersection(fields):
            final = values["final"]
            ids = on_device(target_ids(spans), self.shape.device, torch.long)
            if not places:  # pairs of nothing but unknown tokens
                scores = final.sum(1).float(), ids.bool()
            elif is_relation:
                scores = projected_logp(self.project, final, ids, len(ids))
            else:
                scores = self.logp(final, ids)
            values["logp"], values["top"] = scores
        return values

    def run(self, requests: Sequence[ScoreRequest]) -> list[Outputs]:
        every: Any = [span for spans, fields in requests if fields for span in spans]
        layers = {name for _, fields in requests for name in fields if isinstance(name, int)}
        pairs = distinct((span.inputs, span.types) for span in every)
        states, starts = self._run_pairs(pairs, layers)
        return [
            self._outputs(spans, self._select(spans, fields, states, starts) if fields else {})
            for spans, fields in requests
        ]
