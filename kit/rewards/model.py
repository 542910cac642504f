"""A sequence classifier, which the scorer takes as a language model with a single logit."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from kit.core.outputs import Outputs
from kit.core.rows import ANSWER, Row, coerce_rows
from kit.core.template import Template
from kit.evaluation.scores import token_logits
from kit.model.base import PUBLIC_MEMBERS, Model, resolve_max_length
from kit.model.parameters import base_model
from kit.model.scoring.capabilities import ModelCapabilities, examine
from kit.model.scoring.scorer import Scorer, ScoreRequest
from kit.rewards.encoding import RewardEncoder
from kit.utils.errors import InputError
from kit.utils.public import public


class _Unpooled(nn.Module):
    """The classifier with an output at every position, so that rows can be packed."""

    def __init__(self, classifier: Any) -> None:
        super().__init__()
        classifier = base_model(classifier)
        self.base_model, self.score = classifier.base_model, classifier.score
        self.config, self.device = classifier.config, classifier.device

    def get_output_embeddings(self) -> nn.Module:
        return self.score

    def forward(self, input_ids: Tensor, **inputs: Any) -> Any:
        from transformers.modeling_outputs import CausalLMOutput

        output = self.base_model(input_ids=input_ids, **inputs)
        return CausalLMOutput(logits=self.score(output[0]), hidden_states=output.hidden_states)


class _RewardScorer(Scorer):
    def run(self, requests: Sequence[ScoreRequest]) -> list[Outputs]:
        if any("logp" in request.fields for request in requests):
            raise InputError(
                "A reward model gives no log-probabilities. Train it with kit.objectives.reward, "
                "and measure it with .score or kit.evaluate_pairs."
            )
        return super().run(requests)


def check_classifier(model: Any) -> None:
    head = getattr(base_model(model), "score", None)
    if getattr(head, "out_features", None) != 1:
        raise InputError(
            "A reward model is a causal language model with a `score` head of one output, "
            f"and this {type(model).__name__} has none."
        )


@public(f"{PUBLIC_MEMBERS} score")
class RewardModel(Model):
    """A causal `...ForSequenceClassification` model with one label, from `kit.rewards.load`.

    `.score` gives rewards. `.model`, `.tokenizer`, `.template`, `.max_length`, `.device`, `.name`,
    `.history`, `.length` and `.save` are as on a `kit.LM`. A saved one also opens with
    `AutoModelForSequenceClassification`, where you append the EOS yourself.
    """

    _no_generation = "A reward model scores text and cannot write it. Use .score(rows)."

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        *,
        template: str | Template = "auto",
        max_length: int | None = None,
        cut: bool = False,
    ) -> None:
        check_classifier(model)
        pad = model.config.get_text_config().pad_token_id
        encoder = RewardEncoder(
            tokenizer, template, resolve_max_length(model, max_length), pad, cut
        )
        super().__init__(model, tokenizer, encoder)

    @cached_property
    def capabilities(self) -> ModelCapabilities:
        with self.computing():
            return examine(_Unpooled(self.model))

    def scorer(self, dtype: torch.dtype | None = None) -> Scorer:
        return _RewardScorer(_Unpooled(self.model.eval()), self.capabilities, dtype)

    def score(self, rows: Iterable[str | Row] | str | Row) -> list[float]:
        """The reward of each row, which is the model's output at its last token.

        rows: one or several, each a string, a `text`, a `prompt` and its `completion`, or a
            `question` and its `answer`. For pairs, use `kit.evaluate_pairs`.

        Returns one number per row.
        """
        examples = self.encoder.encode(coerce_rows(rows), "rows")
        if ANSWER not in examples[0].spans:
            raise InputError(
                "These rows are pairs. kit.evaluate_pairs(model, rows).table has both sides'"
                " rewards."
            )
        spans = [example.spans[ANSWER] for example in examples]
        return [logit.item() for logit in token_logits(self, spans)]
