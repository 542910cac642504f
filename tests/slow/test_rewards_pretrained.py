"""A reward model on a pretrained one learns real preferences."""

import pytest

import kit
from kit import objectives, rewards

pytestmark = pytest.mark.slow


def test_a_reward_model_learns_politeness(public_data):
    model = rewards.load("EleutherAI/pythia-14m")
    data = kit.data.pairs(public_data / "pairs" / "polite.json", tokenizer=model, validation=0.2)
    terms = {"reward": kit.Term(objectives.reward, data["train"])}
    model, _ = kit.train(model, terms, epochs=1, lr=3e-4, batch_size=16)
    accuracy = kit.evaluate_pairs(model, data["validation"]).metrics["accuracy"]
    print(f"Held-out accuracy: {accuracy:.3f} on {len(data['validation'])} pairs.")
    assert accuracy >= 0.75
