"""Losses and gradients against TRL's own trainers, which tokenise the same texts themselves."""

from functools import partial

import pytest
import torch
from datasets import Dataset

import kit
from kit import objectives, rewards
from tests.preference_cases import AS_WRITTEN, LABELLED, PAIRS, assert_same, gradient, step
from tests.tiny import tiny_lm, tiny_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def settings(tmp_path):
    plain = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": []}
    return {"output_dir": str(tmp_path), "per_device_train_batch_size": len(PAIRS), **plain}


def trl_step(trainer):
    loss = trainer.compute_loss(trainer.model, trainer.data_collator(list(trainer.train_dataset)))
    loss.backward()
    return loss.item(), gradient(trainer.model.parameters())


def given(rows, tokenizer=None):
    return {
        "train_dataset": Dataset.from_list(rows),
        "processing_class": tokenizer or tiny_tokenizer(),
    }


@pytest.mark.parametrize("beta", [0.1, 0.5])
def test_dpo(settings, beta):
    from trl import DPOConfig, DPOTrainer

    trainer = DPOTrainer(
        tiny_lm().model, tiny_lm(seed=1).model, DPOConfig(**settings, beta=beta), **given(PAIRS)
    )
    ours = step(
        tiny_lm(template=AS_WRITTEN),
        partial(objectives.dpo, beta=beta),
        PAIRS,
        reference=tiny_lm(seed=1),
    )
    assert_same(*ours, *trl_step(trainer))
    details, logged = (
        ours[0].details.iloc[0],
        trainer._metrics["train" if trainer.model.training else "eval"],
    )
    assert details["term_accuracy"] == pytest.approx(logged["rewards/accuracies"][0])
    assert beta * details["term_margin"] == pytest.approx(logged["rewards/margins"][0], abs=1e-4)


@pytest.mark.parametrize("beta", [0.1, 1.0])
def test_orpo_with_the_prompt_scored(settings, beta):
    from trl.experimental.orpo import ORPOConfig, ORPOTrainer

    tokenizer = tiny_tokenizer(adds="<s> $A")  # this trainer always puts a BOS first
    config = ORPOConfig(**settings, beta=beta, remove_unused_columns=False)
    trainer = ORPOTrainer(tiny_lm().model, config, **given(PAIRS, tokenizer))
    lm, orpo = (
        tiny_lm(tokenizer=tokenizer, template=AS_WRITTEN),
        partial(objectives.orpo, beta=beta),
    )
    whole = step(lm, orpo, kit.data.scored_prompts(PAIRS, lm))
    assert_same(*whole, *trl_step(trainer))

    plain = step(lm, orpo, PAIRS)[0].details.iloc[0]
    assert plain["term_odds"] == pytest.approx(whole[0].details["term_odds"][0], abs=1e-5)
    assert plain["term_nll"] == pytest.approx(
        -kit.score(lm, PAIRS).table.query("side == 'chosen'").logp.mean()
    )


def test_kto_with_a_baseline_above_zero_and_one_cut_to_zero(settings):
    from trl import KTOConfig, KTOTrainer

    options, baselines = {"beta": 0.2, "desirable_weight": 1.5, "undesirable_weight": 0.8}, []
    for own, other in [(0, 1), (1, 0)]:
        models = tiny_lm(seed=own).model, tiny_lm(seed=other).model
        trainer = KTOTrainer(*models, KTOConfig(**settings, **options), **given(LABELLED))
        by_prompt = {tuple(tiny_tokenizer().encode(row["prompt"])): row for row in LABELLED}
        # TRL shuffles them.
        rows = [by_prompt[tuple(row["prompt_ids"])] for row in trainer.train_dataset]
        lm = tiny_lm(seed=own, template=AS_WRITTEN)
        ours = step(lm, partial(objectives.kto, **options), rows, reference=tiny_lm(seed=other))
        assert_same(*ours, *trl_step(trainer))
        baselines.append(ours[0].details["term_baseline"][0])
    assert min(baselines) == 0 < max(baselines)


def test_reward(settings, tmp_path):
    from transformers import AutoModelForSequenceClassification
    from trl import RewardConfig, RewardTrainer

    tiny_lm().save(tmp_path / "base")
    model = rewards.load(tmp_path / "base", template=AS_WRITTEN)
    model.model.score.weight.data = torch.linspace(-1, 1, 16)[None]
    model.save(tmp_path / "reward")
    theirs = AutoModelForSequenceClassification.from_pretrained(tmp_path / "reward")
    trainer = RewardTrainer(theirs, RewardConfig(**settings), **given(PAIRS))
    assert_same(*step(model, objectives.reward, PAIRS), *trl_step(trainer))
