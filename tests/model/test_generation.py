"""Greedy decoding gives what one token at a time gives, and spends nothing on finished rows."""

import random

import pytest
import torch

from kit.model import decoding, generation
from tests import plain
from tests.spying import passes
from tests.tiny import ARCHITECTURES, tiny_lm


def prompts_and_budgets(count=6):
    draw = random.Random(0)
    prompts = [draw.choices(range(3, 400), k=draw.randint(1, 10)) for _ in range(count)]
    return prompts, [draw.randint(0, 7) for _ in prompts]


def one_at_a_time(lm, prompts, budgets, stop=1):
    return [
        plain.greedy(lm.model, prompt, most, stop)
        for prompt, most in zip(prompts, budgets, strict=True)
    ]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_only_a_model_with_no_plain_cache_falls_back_to_generate(architecture):
    assert decoding.can_decode(tiny_lm(architecture).model.eval()) == (architecture != "mamba")


@pytest.mark.parametrize(
    ("architecture", "lora"), [("llama", 2), ("mistral", None), ("bloom", None), ("gpt2", None)]
)
@torch.no_grad()
def test_both_ways_stop_at_a_terminator_across_batches_and_a_full_cache(
    architecture, lora, monkeypatch
):
    monkeypatch.setattr(generation, "_BATCH_TOKENS", 60)
    monkeypatch.setattr(generation, "_FIRST_ROUND", 2)
    monkeypatch.setattr(decoding, "_SPARE", 2)
    lm, (prompts, budgets) = tiny_lm(architecture, lora=lora), prompts_and_budgets()
    stop = max(one_at_a_time(lm, prompts, budgets), key=len)[2]
    expected = one_at_a_time(lm, prompts, budgets, stop)
    lm.encoder.stop_ids = {stop}
    assert lm.continue_ids(prompts, budgets) == expected
    monkeypatch.setattr(lm, "_can_decode", False)
    assert lm.continue_ids(prompts, budgets) == expected


def test_a_row_that_has_ended_is_not_computed():
    lm = tiny_lm()
    lm.continue_ids([[5]], [1])
    shapes = passes(lm)
    lm.continue_ids([[5, 6], [7, 8, 9], [10]], [2, 4, 1])
    assert shapes == [(3, 3), (2, 1), (1, 1), (1, 1)]


def test_equal_prompts_are_computed_once_and_keep_their_own_budgets():
    lm, prompts, budgets = tiny_lm(), [[5, 6], [7], [5, 6]], [1, 2, 3]
    expected = one_at_a_time(lm, prompts, budgets)
    lm.continue_ids([[5]], [1])
    shapes = passes(lm)
    assert lm.continue_ids(prompts, budgets) == expected
    assert shapes == [(2, 2), (2, 1), (1, 1)]


def test_a_model_that_the_decoder_gets_wrong_goes_through_generate(monkeypatch):
    monkeypatch.setattr(decoding, "_move_rows", lambda store, parents, _: store[: len(parents)])
    lm, (prompts, budgets) = tiny_lm(), prompts_and_budgets()
    assert not decoding.can_decode(lm.model)
    assert lm.continue_ids(prompts, budgets) == one_at_a_time(lm, prompts, budgets)


def test_a_repetition_is_checked_in_one_pass_whether_it_lasts_or_breaks_off(monkeypatch):
    monkeypatch.setattr(generation, "_REPEATED_TOKENS", 1)
    agreed, outcomes = generation._count_accepted, set()

    def watched(scorer, spans):
        counts = list(agreed(scorer, spans))
        outcomes.update(
            count == len(span.targets) for count, span in zip(counts, spans, strict=True)
        )
        return counts

    monkeypatch.setattr(generation, "_count_accepted", watched)
    prompts, _ = prompts_and_budgets()
    for lm in map(tiny_lm, ["llama", "gpt2", "gemma2"]):
        lm.model.get_output_embeddings().weight.data[8:] = 0  # few words are left, so they recur
        assert lm.continue_ids(prompts, [16] * 6) == one_at_a_time(lm, prompts, [16] * 6)
    assert outcomes == {True, False}
