import pytest
import torch

import kit
from tests.tiny import tiny_lm


def test_a_token_that_spans_the_end_of_the_prompt_counts_in_training_and_in_every_metric():
    lm = tiny_lm(template=kit.Template("Question: {prompt}\nAnswer: "))
    row = {
        "question": "Who?",
        "answer": "Mira",
        "paraphrased_answer": "Mira",
        "perturbed_answer": ["Mira"],
    }
    ids = torch.tensor(
        [*lm.tokenizer("Question: Who?\nAnswer: Mira")["input_ids"], lm.tokenizer.eos_token_id]
    )
    assert lm.tokenizer.decode(ids[-2:]) == " Mira</s>"
    loss = torch.nn.functional.cross_entropy(lm.model(ids[None]).logits[0, -3:-1], ids[-2:]).item()

    _, run = kit.train(lm, {"nll": kit.Term(kit.objectives.nll, [row])}, steps=1)
    (record,) = kit.evaluate(lm, {"forget": [row]}, max_new_tokens=2).splits["forget"]
    found = [
        run.history["nll"][0],
        record["loss"],
        record["paraphrased_loss"],
        *record["wrong_losses"],
    ]
    assert found == pytest.approx([loss] * 4, rel=1e-5) and record["tokens"] == 2
