import copy
import math

import pytest
import torch
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

import kit
from kit import objectives, rewards
from kit.rewards.model import RewardModel
from tests.preference_cases import PAIRS, assert_same, step
from tests.tiny import CHAT, tiny_lm, tiny_tokenizer

ROWS = [{name: text.strip() for name, text in pair.items()} for pair in PAIRS]
TERMS = {"reward": kit.Term(objectives.reward, ROWS)}


def fresh(folder, architecture="llama", tokenizer=None, **options):
    tiny_lm(architecture, tokenizer=tokenizer).save(folder / "base")
    return rewards.load(folder / "base", **options)


def trained(model, steps=3):
    return kit.train(model, TERMS, steps=steps, lr=0.02, batch_size=5)[0]


def plain_scores(folder, texts):
    model, tokenizer = (
        AutoModelForSequenceClassification.from_pretrained(folder),
        AutoTokenizer.from_pretrained(folder),
    )
    return model(**tokenizer(texts, padding=True, return_tensors="pt")).logits[:, 0].tolist()


def test_training_starts_at_chance_and_learns_the_pairs(tmp_path):
    start = fresh(tmp_path)
    model, run = kit.train(start, TERMS, steps=12, lr=0.02, batch_size=5)
    assert run.history["reward"][0] == pytest.approx(math.log(2))
    assert kit.evaluate_pairs(start, ROWS).metrics == {"accuracy": 0.5, "margin": 0}
    scores = kit.evaluate_pairs(model, ROWS)
    assert scores.metrics["accuracy"] == run.details["reward_accuracy"].iloc[-1] == 1
    answers = [{"prompt": row["prompt"], "completion": row["chosen"]} for row in ROWS]
    assert model.score(answers) == pytest.approx(list(scores.table.chosen), abs=1e-5)


@pytest.mark.parametrize(
    ("architecture", "pad", "lora"),
    [("llama", "<pad>", None), ("gpt_neox", "</s>", None), ("gpt2", None, None),
     ("bloom", "<pad>", None), ("gemma2", "<pad>", None), ("llama", "<pad>", 2)],
)  # fmt: skip
def test_plain_transformers_gives_the_saved_model_the_same_rewards(
    tmp_path, architecture, pad, lora
):
    tokenizer = copy.deepcopy(tiny_tokenizer())
    tokenizer.pad_token = pad
    model = trained(fresh(tmp_path, architecture, tokenizer, lora=lora))
    texts = [f"{row['prompt']} {row['chosen']}" for row in ROWS]
    ours = model.score([{"question": row["prompt"], "answer": row["chosen"]} for row in ROWS])
    assert max(ours) - min(ours) > 0.01
    assert model.score(texts) == pytest.approx(ours, abs=1e-5)
    model.save(tmp_path / "saved")
    assert plain_scores(tmp_path / "saved", [text + "</s>" for text in texts]) == pytest.approx(
        ours, abs=1e-4
    )
    assert rewards.load(tmp_path / "saved").score(texts) == pytest.approx(ours, abs=1e-4)


def test_a_classifier_whose_pad_token_is_its_eos_is_read_where_transformers_reads_it(tmp_path):
    model = trained(fresh(tmp_path))
    model.model.config.pad_token_id = model.tokenizer.eos_token_id
    model.save(tmp_path / "saved")
    ours = rewards.load(tmp_path / "saved").score("Paris")
    assert ours == pytest.approx(plain_scores(tmp_path / "saved", ["Paris</s>"]), abs=1e-5)
    assert ours != pytest.approx(model.score("Paris"), abs=1e-3)


def test_the_chat_template_is_used_on_request_and_saved(tmp_path):
    model = trained(fresh(tmp_path, tokenizer=tiny_tokenizer(chat=CHAT), template=kit.Template()))
    model.save(tmp_path / "saved")
    text = "<|im_start|>user\nWho?<|im_end|>\n<|im_start|>assistant\nSeven<|im_end|>"
    ours = rewards.load(tmp_path / "saved").score({"prompt": "Who?", "completion": "Seven"})
    assert ours == pytest.approx(plain_scores(tmp_path / "saved", [text]), abs=1e-5)


def test_micro_batching_changes_nothing(tmp_path):
    model = trained(fresh(tmp_path), steps=1)
    whole, expected = step(model, objectives.reward, ROWS)
    for size in (1, 2, 4):
        assert_same(
            *step(model, objectives.reward, ROWS, micro_batch_size=size),
            whole.history["term"][0],
            expected,
        )


def test_long_rows_are_refused_dropped_or_cut(tmp_path):
    trained(fresh(tmp_path)).save(tmp_path / "saved")
    rows = [
        {"prompt": "Paris", "chosen": "Seven", "rejected": "Lagos"},
        {"prompt": "Paris", "chosen": "Seven " * 30, "rejected": "Lagos " * 30},
        {"prompt": "Paris", "chosen": "Seven " * 30 + "a", "rejected": "Seven " * 30 + "b"},
        {"prompt": "Paris " * 30, "chosen": "Seven", "rejected": "Lagos"},
    ]
    strict, cutting = (
        rewards.load(tmp_path / "saved", max_length=16, cut=cut) for cut in (False, True)
    )
    assert kit.data.pairs(rows, tokenizer=strict).report.counts == {"too long": 3}
    assert kit.data.pairs(rows, tokenizer=cutting).report.counts == {"too long": 2}
    with pytest.raises(kit.InputError, match=r"row 1: it is \d+ tokens long.*cut=True"):
        kit.evaluate_pairs(strict, rows)
    with pytest.raises(kit.InputError, match=r"row 2: .*tell answers apart"):
        kit.evaluate_pairs(cutting, rows)
    text = "Paris " + rows[1]["chosen"]
    ids = [*cutting.tokenizer.encode(text)[:15], cutting.tokenizer.eos_token_id]
    expected = cutting.model(torch.tensor([ids])).logits.item()
    assert kit.evaluate_pairs(cutting, rows[:2]).table.chosen[1] == pytest.approx(
        expected, abs=1e-5
    )
    assert cutting.score(text) == pytest.approx([expected], abs=1e-5)
    assert cutting.length(rows[1]) == 16


def test_what_a_reward_model_cannot_do_is_explained(tmp_path):
    model = fresh(tmp_path)
    for message, call in {
        "no log-probabilities": lambda: kit.train(
            model, {"dpo": kit.Term(objectives.dpo, ROWS)}, steps=1
        ),
        "cannot write": lambda: model.generate("Who?"),
        "These rows are pairs": lambda: model.score(ROWS),
        "row 1: 'text' is blank": lambda: model.score(["Paris", " "]),
        "per_token": lambda: kit.evaluate_pairs(model, ROWS, per_token=True),
        "no token probabilities": lambda: kit.final_tokens(model, ROWS, reference=model),
        "has none": lambda: RewardModel(tiny_lm().model, model.tokenizer),
    }.items():
        with pytest.raises(kit.InputError, match=message):
            call()


def test_a_classifier_with_several_labels_is_refused(tmp_path):
    tiny_lm().save(tmp_path / "model")
    config = AutoConfig.from_pretrained(tmp_path / "model", num_labels=3)
    AutoModelForSequenceClassification.from_config(config).save_pretrained(tmp_path / "model")
    with pytest.raises(kit.InputError, match="a classifier with one label"):
        rewards.load(tmp_path / "model")
