from collections import Counter

import pytest
import torch

import kit
from kit.model import generation
from tests.tiny import ARCHITECTURES, CHAT, ROWS, tiny_lm, tiny_tokenizer

QUESTIONS = [row["question"] for row in ROWS[:3]]


@torch.no_grad()
def next_probs(lm, ids, temperature):
    return (lm.model(torch.tensor([ids])).logits[0, -1].double() / temperature).softmax(-1)


def plain_draws(lm, prompts, n, length, temperature, seed):
    """One whole forward pass per token, with the same random numbers."""
    uniforms = torch.rand(length, len(prompts) * n, generator=torch.Generator().manual_seed(seed))
    found = []
    for number, column in enumerate(uniforms.T):
        prompt, new = lm.encoder.prompt_ids(prompts[number // n]), []
        while len(new) < length and not lm.encoder.stop_ids.intersection(new):
            cumulative = next_probs(lm, prompt + new, temperature).cumsum(0)
            new.append(int((cumulative <= column[len(new)]).sum()))
        found.append(lm.encoder.answer_text(new))
    return [found[start : start + n] for start in range(0, len(found), n)]


@pytest.mark.parametrize("architecture", sorted(set(ARCHITECTURES) - {"mamba"}))
def test_draws_are_those_of_a_plain_loop(architecture):
    lm = tiny_lm(architecture)
    found = lm.sample(QUESTIONS, 4, temperature=0.1, max_new_tokens=5, seed=3)
    assert found == plain_draws(lm, QUESTIONS, 4, 5, 0.1, 3)


def test_draws_end_at_their_own_eos_under_lora_and_a_chat_template_in_any_batch(monkeypatch):
    lm = tiny_lm(tokenizer=tiny_tokenizer(chat=CHAT), lora=2)
    lm.encoder.stop_ids |= set(range(300, 380))
    expected = plain_draws(lm, QUESTIONS, 5, 6, 1.0, 0)
    assert lm.sample(QUESTIONS, 5, max_new_tokens=6) == expected
    monkeypatch.setattr(generation, "_BATCH_ROWS", 3)
    assert lm.sample(QUESTIONS, 5, max_new_tokens=6) == expected
    assert lm.sample(QUESTIONS, 5, max_new_tokens=6, seed=1) != expected


@pytest.mark.parametrize("architecture", ["llama", "mamba"])
def test_tokens_come_as_often_as_their_probability_and_the_tail_is_not_cut(architecture):
    lm, state = tiny_lm(architecture), torch.get_rng_state()
    prompt = lm.encoder.prompt_ids(QUESTIONS[0])
    counts = Counter(ids[0] for ids in lm.draw_ids([prompt], [1], 2000, 1.5, 0)[0])
    probs, order = next_probs(lm, prompt, 1.5).sort(descending=True)
    for part in (slice(20), slice(20, 200), slice(200, None)):
        share = sum(counts[token] for token in order[part].tolist()) / 2000
        assert share == pytest.approx(float(probs[part].sum()), abs=0.035)
    assert probs[200:].sum() > 0.1
    assert torch.get_rng_state().equal(state)


def test_draws_that_agree_are_computed_once():
    lm, shapes = tiny_lm(), []
    lm.sample("Who?", 1, max_new_tokens=1)
    lm.model.get_input_embeddings().register_forward_pre_hook(
        lambda module, args: shapes.append(tuple(args[0].shape))
    )
    (answers,) = lm.sample("Who?", 50, temperature=1e-4, max_new_tokens=3)
    assert shapes == [(1, len(lm.encoder.prompt_ids("Who?"))), (1, 1), (1, 1)]
    assert answers == lm.generate("Who?", 3) * 50


def test_a_draw_stops_at_the_context_and_no_prompts_give_no_answers():
    prompt = tiny_lm().encoder.prompt_ids("Who?")
    lm = tiny_lm(max_length=len(prompt) + 2)
    assert {len(ids) for ids in lm.draw_ids([prompt], [9], 3, 1.0, 0)[0]} == {2}
    assert lm.sample([], 3) == []


@pytest.mark.parametrize(
    "options", [{"n": 0}, {"temperature": 0}, {"max_new_tokens": 0}, {"seed": 0.5}]
)
def test_a_bad_setting_is_named(options):
    with pytest.raises(kit.InputError, match=f"^{next(iter(options))} must"):
        tiny_lm().sample("Who?", **{"n": 2} | options)
