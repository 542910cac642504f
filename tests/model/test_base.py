"""Reward and sentence-pair models have what training needs, and nothing of generation."""

import pytest
from transformers import AutoModelForSequenceClassification

import kit
from kit import pretraining, rewards
from kit.model.base import Model
from kit.model.lm import check_lm, check_reference
from kit.rewards.model import RewardModel
from tests.pretraining.test_sentence_pairs import tokenizer_of
from tests.tiny import tiny_lm, tiny_tokenizer

MASKED_PAIR = {
    "input_ids": [2, 4, 3, 7, 3],
    "token_type_ids": [0, 0, 0, 1, 1],
    "masked_positions": [1],
    "masked_ids": [6],
    "label": 0,
}


def reward_model():
    config = tiny_lm(num_labels=1).model.config
    return RewardModel(AutoModelForSequenceClassification.from_config(config), tiny_tokenizer())


def pair_model():
    return pretraining.from_scratch(tokenizer_of(), layers=1, width=8, device="cpu")


@pytest.mark.parametrize(
    ("make", "load", "row"),
    [
        (reward_model, rewards.load, {"prompt_ids": [5, 6, 7], "completion_ids": [8, 1]}),
        (pair_model, pretraining.load, MASKED_PAIR),
    ],
)
def test_every_shared_public_member_works(make, load, row, tmp_path):
    model = make()
    check_lm(model, "The model")
    check_reference(model, model.copy([]))
    assert isinstance(model, Model) and not isinstance(model, kit.LM)
    assert set(dir(tiny_lm())) - set(dir(model)) == {"generate", "sample"}
    assert all(hasattr(model, name) for name in dir(model))
    model.save(tmp_path / "model")
    again = load(tmp_path / "model", device="cpu")
    assert (again.template, again.max_length) == (model.template, model.max_length)
    assert again.length(row) == model.length(row) == 5


@pytest.mark.parametrize(
    ("make", "message"), [(reward_model, "cannot write"), (pair_model, "cannot generate")]
)
def test_generation_is_absent_and_asking_for_it_is_explained(make, message):
    model = make()
    for name in ("generate", "sample", "continue_ids", "sample_ids"):
        assert not hasattr(model, name) and not hasattr(type(model), name)
        with pytest.raises(kit.InputError, match=message):
            getattr(model, name)(["Who?"])
    with pytest.raises(AttributeError, match="no attribute 'generat'"):
        model.generat()


@pytest.mark.parametrize("make", [reward_model, pair_model])
def test_an_audit_needs_language_models(make):
    sides = ["a b", "a c"], ["b c", "b d"]
    with pytest.raises(kit.InputError, match="The model must be a language model"):
        kit.audit(make(), *sides)
    with pytest.raises(kit.InputError, match="reference must be a language model"):
        kit.audit(tiny_lm(), *sides, reference=make())
