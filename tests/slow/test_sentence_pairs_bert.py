"""Sentence pairs with BERT's own tokenizer and weights."""

import itertools

import pytest

import kit
from kit import pretraining


@pytest.mark.slow
def test_a_small_bert_halves_its_perplexity_on_speeches(public_data, tmp_path):
    lm = pretraining.from_scratch("bert-base-uncased", layers=2, width=64, max_length=64)
    train, held_out = (
        pretraining.pairs(
            pretraining.units(
                public_data / "sotu", lm.tokenizer, tmp_path / name, block=30, split=f"{name}[:8]"
            )
        )
        for name in ("train", "validation")
    )
    trained, _ = kit.train(
        lm, {"pairs": kit.Term(pretraining.loss, train)}, steps=60, lr=5e-3, batch_size=16
    )
    before, after = (
        pretraining.evaluate(model, held_out, rows=200)["perplexity"] for model in (lm, trained)
    )
    print(f"held-out perplexity: {before:.0f} before, {after:.0f} after")
    assert after < before / 2


@pytest.mark.slow
def test_bert_base_loads_with_both_pretrained_heads(tmp_path):
    lm = pretraining.load("bert-base-uncased")
    documents = [
        [
            "The man went to the store to buy some food.",
            "He bought a gallon of milk and a loaf of bread there.",
        ],
        [
            "Penguins are birds that cannot fly.",
            "Most of them live on the cold coasts of the southern ocean.",
        ],
    ]
    units = pretraining.units(
        [{"text": text} for text in documents], lm.tokenizer, tmp_path, unit="sentence"
    )
    rows = list(itertools.chain(*map(pretraining.pairs(units, negatives="other").epoch, range(8))))
    metrics = pretraining.evaluate(lm, rows)
    assert {row["label"] for row in rows} == {0, 1}
    assert metrics["sr_f1"] > 0.8 and metrics["perplexity"] < 100
