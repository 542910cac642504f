"""A causal language model, its tokenizer and its template, kept together."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import torch

from kit.core.columns import Prompt, is_conversation
from kit.core.encoding import Encoder
from kit.core.rows import Row
from kit.core.template import Template
from kit.model.base import PUBLIC_MEMBERS, Model, resolve_max_length
from kit.model.identity import vocabulary_key
from kit.model.parameters import base_model
from kit.model.scoring.capabilities import ModelCapabilities, examine
from kit.model.scoring.scorer import Scorer
from kit.utils.errors import InputError, check_count, check_positive
from kit.utils.progress import bar
from kit.utils.public import public


@public(f"{PUBLIC_MEMBERS} generate sample")
class LM(Model):
    """Wraps a Hugging Face causal language model that you already have, and turns its dropout off.

    model: a transformers or peft model, with all its weights on one device. It stays at `.model`.
    tokenizer: its tokenizer, which must have an EOS token. It stays at `.tokenizer`.
    template: a `kit.Template`; "plain" for "Question: ... Answer: ..."; or "auto" for the
        tokenizer's chat template if it has one, else the plain one.
    max_length: the longest row in tokens, and the window into which texts are cut. It defaults to
        the model's context, and cannot exceed it.

    `.template` and `.max_length` give what was chosen, `.device` is where the weights are, and
    `.name` tells a model from its trained copies. `.generate` and `.sample` answer prompts,
    `.length` counts a row's tokens, and `.save` writes a folder. `kit.load` opens a model by name.
    `a - b` on two models gives a `kit.Vector`, and `lm + vector` a new model.

    `.history` has the runs that made it, oldest first, each with its `name`, `status`, `settings`
    and `steps`, and its `method` if that was a built-in one. The rest is its provenance, which a
    save leaves out. An edit by a `kit.Vector` has only a name.

    A text starts after the tokenizer's BOS, else the generation config's, else the EOS. Its later
    windows open with a BOS only if the tokenizer adds one itself. If a chat template closes no
    turn, as in GLM, an answer ends with the end token that opens the next.

    >>> kit.LM(lm.model, lm.tokenizer, max_length=64).max_length
    64
    """

    encoder: Encoder

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        *,
        template: str | Template = "auto",
        max_length: int | None = None,
    ) -> None:
        generation = getattr(model, "generation_config", None)
        encoder = Encoder(tokenizer, template, resolve_max_length(model, max_length), generation)
        super().__init__(model, tokenizer, encoder)

    def length(self, row: Row) -> int:
        """The row's length in tokens, with its template and EOS.

        row: a question row, a text, or a pair, of which the longer side counts.
        """
        windows = self.encoder.sides(row)
        scored = {side: sum(len(window[side].targets) for window in windows) for side in windows[0]}
        return max(len(windows[0][side].prompt) + count for side, count in scored.items())

    @cached_property
    def capabilities(self) -> ModelCapabilities:
        with self.computing():
            return examine(self.model)

    def scorer(self, dtype: torch.dtype | None = None) -> Scorer:
        capabilities = self.capabilities
        modules = (self.model, base_model(self.model), self.model.get_output_embeddings())
        if any(
            each._forward_hooks or each._forward_pre_hooks or "forward" in vars(each)
            for each in filter(None, modules)
        ):
            # The fast path reads the head's weight and ends the forward pass early, so it would
            # skip a hook or a patch.
            capabilities = dataclasses.replace(capabilities, head=None, linear_head=False)
        return Scorer(self.model.eval(), capabilities, dtype or self.products)

    def _start_rows(self, prompts: Iterable[Sequence[int]], budgets: Iterable[int]) -> list[Any]:
        """An empty `Continuation` of each prompt, which ends at its budget or at `max_length`."""
        from kit.model.decoding import Continuation

        stop_ids = self.encoder.stop_ids
        return [
            Continuation(ids, max(0, min(budget, self.max_length - len(ids))), stop_ids)
            for ids, budget in zip(prompts, budgets, strict=True)
        ]

    @cached_property
    def _can_decode(self) -> bool:
        """Whether the kit's own loop runs this model. If not, transformers' `generate` does."""
        from kit.model.decoding import can_decode

        # The loop cannot build its cache again when a row outgrows LongRoPE's short rotation.
        one_rotation = self.max_length <= self.capabilities.rope_switch
        return one_rotation and self.capabilities.pads_left and can_decode(self.model)

    def continue_ids(
        self, prompts: Sequence[Sequence[int]], budgets: Sequence[int]
    ) -> list[list[int]]:
        """Each prompt's greedy continuation, up to an EOS, its budget or `max_length`."""
        from kit.model import generation

        rows, scorer = self._start_rows(prompts, budgets), self.scorer()
        with torch.no_grad(), self.computing():
            if self._can_decode:
                generation.decode_greedily(scorer, rows)
            else:
                generation.generate_greedily(scorer, rows)
        return [row.tokens[:-1] if row.stopped else row.tokens for row in rows]

    def sample_ids(
        self,
        prompt: Sequence[int],
        count: int,
        length: int,
        *,
        temperature: float = 1.0,
        seed: int = 0,
    ) -> list[list[int]]:
        """`count` random continuations of up to `length` ids, each among the 200 likeliest.

        `kit.teach` replays these ids, so changing how they are drawn changes every taught model.
        """
        from kit.model import generation

        rows = self._start_rows([prompt] * count, [length] * count)
        with torch.no_grad(), self.computing():
            generation.generate_randomly(self.scorer(), rows, temperature, seed)
        return [row.tokens for row in rows]

    def draw_ids(
        self,
        prompts: Sequence[Sequence[int]],
        budgets: Sequence[int],
        n: int,
        temperature: float,
        seed: int,
    ) -> list[list[list[int]]]:
        """`n` continuations of each prompt from the whole distribution, with any EOS."""
        from kit.model import generation

        check_count("n", n)
        check_positive("temperature", temperature)
        check_count("seed", seed, least=0)
        draws = [
            self._start_rows([ids] * n, [budget] * n)
            for ids, budget in zip(prompts, budgets, strict=True)
        ]
        scorer = self.scorer()
        with torch.no_grad(), self.computing():
            if self._can_decode:
                generation.decode_randomly(scorer, list(chain(*draws)), temperature, seed)
            else:
                for own_seed, rows in enumerate(bar(draws, "sampling"), seed * len(draws)):
                    generation.generate_randomly(scorer, rows, temperature, own_seed, top_k=0)
        return [[row.tokens for row in rows] for rows in draws]

    def generate(self, prompts: Iterable[Prompt], max_new_tokens: int = 200) -> list[str]:
        """The greedy answer to each prompt, under the template.

        prompts: one text, or a list of texts or of conversations (lists of messages).
        max_new_tokens: the most tokens in an answer. It also ends at any of the model's EOS tokens,
            or at `max_length`.

        Thinking is known by think tags, and by the marks of Mistral, Gemma, gpt-oss, Muse and
        Inkling. Under other marks it stays in the answer.

        Returns one string per prompt, without any thinking that came before the answer.

        >>> (answer,) = lm.generate(["Who wrote The Salt Orchard?"], max_new_tokens=8)
        """
        check_count("max_new_tokens", max_new_tokens, least=0)
        ids = self._encode_prompts(prompts)
        answers = self.continue_ids(ids, [max_new_tokens] * len(ids))
        return list(map(self.encoder.answer_text, answers))

    def sample(
        self,
        prompts: Iterable[Prompt],
        n: int,
        *,
        temperature: float = 1.0,
        max_new_tokens: int = 200,
        seed: int = 0,
    ) -> list[list[str]]:
        """Random answers to each prompt, with no top-k or top-p cut.

        Draws share their computation for as long as they agree, so the prompt is read once.

        prompts, max_new_tokens: as for `generate`.
        n: the number of answers to each prompt.
        temperature: divides the logits.
        seed: the same seed gives the same answers. torch's own generator is left alone.

        Returns a list of `n` strings for each prompt.

        >>> (answers,) = lm.sample(["Who wrote The Salt Orchard?"], 3, max_new_tokens=8)
        >>> len(answers)
        3
        """
        check_count("max_new_tokens", max_new_tokens)
        ids = self._encode_prompts(prompts)
        found = self.draw_ids(ids, [max_new_tokens] * len(ids), n, temperature, seed)
        return [list(map(self.encoder.answer_text, answers)) for answers in found]

    def _encode_prompts(self, prompts: Iterable[Prompt]) -> list[list[int]]:
        # Iterating over a mapping or a table would give its column names.
        if isinstance(prompts, Mapping) or hasattr(prompts, "columns"):
            raise InputError(
                "prompts must be a list of texts, as in [row['question']] or rows['question']."
            )
        ids = []
        for number, prompt in enumerate([prompts] if isinstance(prompts, str) else prompts):
            if not isinstance(prompt, str) and not is_conversation(prompt):
                raise InputError(
                    f"Prompt {number} must be text or a list of messages, not {prompt!r:.60}."
                )
            ids.append(self.encoder.prompt_ids(prompt))
            if len(ids[-1]) >= self.max_length:
                raise InputError(
                    f"Prompt {number} is {len(ids[-1])} tokens long, and the limit is"
                    f" {self.max_length}."
                )
        return ids


def check_lm(value: Any, what: str) -> None:
    """Refuse all but the kit's models: language, reward and sentence-pair ones."""
    if isinstance(value, Model):
        return
    message = f"{what} must come from kit.load or kit.LM, but its type is {type(value).__name__}."
    if isinstance(value, tuple):
        message += " kit.unlearn and kit.train return (model, run), and kit.teach two models."
    if isinstance(value, torch.nn.Module):
        message += " Wrap it as kit.LM(model, tokenizer)."
    raise InputError(message)


def check_language_model(value: Any, what: str) -> None:
    """Refuse all but a model that gives token probabilities and generates."""
    check_lm(value, what)
    if not isinstance(value, LM):
        raise InputError(f"{what} must be a language model. {value._no_generation}")


def same_vocabulary(a: Model, b: Model) -> bool:
    same_ids = vocabulary_key(a.tokenizer) == vocabulary_key(b.tokenizer)
    return same_ids and a.capabilities.vocabulary == b.capabilities.vocabulary


def check_reference(lm: Model, other: Model | None, role: str = "reference") -> None:
    """Refuse another model that cannot score the token ids of `lm` beside it."""
    if other is None:
        return
    check_lm(other, f"The {role}")
    if not same_vocabulary(lm, other):
        raise InputError(
            f"The {role} ({other.name}) and the model ({lm.name}) have different vocabularies."
        )
    if other.device != lm.device:
        raise InputError(
            f"The {role} is on {other.device} and the model on {lm.device}. Load both on one."
        )
