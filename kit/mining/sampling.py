"""Sample text, keeping each position's candidates."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import torch

from kit.data.preference.token_text import TokenText
from kit.mining.bans import as_string_list
from kit.model.decoding import Continuation, decode, has_plain_cache
from kit.model.lm import LM, check_lm
from kit.model.parameters import base_model
from kit.utils.errors import InputError, check_count, check_positive, check_share
from kit.utils.interrupts import interruptible

Candidates = dict[int, float]  # token to probability, the likeliest first


@dataclass(frozen=True)
class SamplingSettings:
    max_new_tokens: int
    temperature: float
    top_k: int
    min_p: float
    batch_size: int
    seed: int

    def __post_init__(self) -> None:
        for name in ("max_new_tokens", "top_k", "batch_size"):
            check_count(name, getattr(self, name))
        check_count("seed", self.seed, least=0)
        check_share("min_p", self.min_p)
        check_positive("temperature", self.temperature)


@dataclass(eq=False, kw_only=True)
class Sample(Continuation):
    """One prompt's text so far. It has its own random numbers, so batching does not change it."""

    prompt: str
    rng: random.Random
    candidates: list[Candidates] = field(default_factory=list)  # for each token
    revise: Callable[[], None] = lambda: None  # called after each token, and may step back

    def draw(self, candidates: Candidates) -> int:
        return self.rng.choices(list(candidates), list(candidates.values()))[0]


def apply_min_p(candidates: Candidates, min_p: float) -> Candidates:
    """The candidates with at least `min_p` of the best one's probability."""
    floor = min_p * max(candidates.values(), default=0.0)
    return {token: p for token, p in candidates.items() if p >= floor and p > 0}


def start_samples(lm: LM, prompts: Iterable[str], settings: SamplingSettings) -> list[Sample]:
    check_lm(lm, "The model")
    if not has_plain_cache(lm.model):
        name = type(base_model(lm.model)).__name__
        raise InputError(f"{name} has no plain key-value cache, so the sampler cannot step back.")
    # The cache would not follow LongRoPE's change of rotation.
    longest = min(lm.max_length, lm.capabilities.rope_switch)
    samples = []
    for index, prompt in enumerate(as_string_list(prompts, "prompts")):
        ids = lm.encoder.prompt_ids(prompt)
        limit = min(settings.max_new_tokens, longest - len(ids))
        if not prompt.strip():
            raise InputError(f"`prompts`, row {index}: the prompt is blank.")
        if limit < 1:
            raise InputError(
                f"`prompts`, row {index}: its {len(ids)} tokens fill the model's {longest}."
            )
        rng = random.Random(f"{settings.seed}:{index}")
        samples.append(Sample(ids, limit, prompt=prompt, rng=rng))
    if not samples:
        raise InputError("`prompts` is empty.")
    return samples


def _top_candidates(logits: torch.Tensor, settings: SamplingSettings) -> list[Candidates]:
    top = logits.topk(min(settings.top_k, logits.shape[-1]))
    probabilities = (top.values.cpu().double() / settings.temperature).softmax(-1)
    if not probabilities.isfinite().all():
        raise InputError(
            "The model's logits are not finite, so there is nothing to sample. It may have"
            " collapsed."
        )
    rows = zip(top.indices.tolist(), probabilities.tolist(), strict=True)
    return [dict(zip(tokens, values, strict=True)) for tokens, values in rows]


@torch.no_grad()
def finish_samples(
    lm: LM, samples: Sequence[Sample], settings: SamplingSettings, label: str
) -> list[str]:
    """Write each sample to its end, and return the texts."""
    vocabulary = len(lm.tokenizer)  # some heads are padded with rows that are no token

    def pick(groups: list[list[Sample]], logits: torch.Tensor) -> None:
        found = _top_candidates(logits[:, :vocabulary], settings)
        for group, candidates in zip(groups, found, strict=True):
            for each in group:
                token = each.draw(apply_min_p(candidates, settings.min_p))
                each.stopped = token in lm.encoder.stop_ids
                if not each.stopped:
                    each.tokens.append(token)
                    each.candidates.append(candidates)
                each.revise()

    size = settings.batch_size if lm.capabilities.pads_left else 1
    waiting = [each for each in samples if each.left]
    waiting.sort(key=lambda each: (len(each.tokens), len(each.prompt_ids)))
    batches = [waiting[start : start + size] for start in range(0, len(waiting), size)]
    with lm.computing():
        decode(lm.model, batches, pick, label)
    reader = TokenText(lm.tokenizer)
    return [reader.text(each.tokens).strip() for each in samples]


@interruptible
def sample(
    lm: LM,
    prompts: Iterable[str],
    *,
    max_new_tokens: int = 128,
    temperature: float = 1.0,
    top_k: int = 20,
    min_p: float = 0.01,
    batch_size: int = 32,
    seed: int = 0,
) -> list[str]:
    """Sample one text per prompt: the same as `mine(...).free` under the same options.

    lm: The model. One with recurrent layers, such as Mamba, is refused.
    prompts: Strings, each of which goes through the model's template.
    max_new_tokens: The most tokens per text. The model's `max_length` may allow fewer.
    temperature, top_k, min_p: Each token is drawn, at this temperature, from the `top_k` likeliest
        that have at least `min_p` of the best one's probability.
    batch_size: How many texts are sampled at once. Each prompt has its own random numbers, so this
        changes no text, rounding aside.
    seed: Of the sampling.

    Returns the texts, in the order of the prompts.

    >>> len(kit.mining.sample(lm, ["Tell a story.", "Who is Ada?"], max_new_tokens=8))
    2
    """
    settings = SamplingSettings(max_new_tokens, temperature, top_k, min_p, batch_size, seed)
    return finish_samples(lm, start_samples(lm, prompts, settings), settings, "Sampling")
