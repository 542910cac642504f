"""`kit.Tokens.from_logits` and `kit.loss` give what `kit.train` does, in anyone's loop."""

import copy
import functools
import math

import pytest
import torch
import transformers

import kit
from kit import objectives as o
from tests import plain
from tests.plain import assert_near
from tests.spying import PAIRS, one_step
from tests.tiny import ROWS, tiny_lm

OBJECTIVES = [o.nll, o.idk, o.ga, o.npo, o.simnpo, o.wga, o.tnpo, o.wtnpo, o.satimp, o.ceu]
OBJECTIVES += [o.kl, o.js, o.undial, o.pdu, o.me, o.ihl, o.jensun]
LABELLED = [row | {"label": number % 3 == 0} for number, row in enumerate(ROWS)]
FINAL = [
    {"prompt_ids": [5, 6, 7], "rejected_token_id": 8, "chosen_ids": [9, 10]},
    {"prompt_ids": [11], "rejected_token_id": 12, "chosen_ids": [13]},
]


def in_parts(t):
    first = t.position == 0
    return {
        "first": kit.Part(t.logp * first, first),
        "none": kit.Part(t.logp * (t.position > 99), t.position > 99),
        "rows": t.mean(t.logp),
        "tokens": (t.logits - t.ref_logits).square().mean(-1) * (t.ids % 2),
    }


def on_the_secret(t):
    return t.logp * t.secret


def kto_with_a_baseline(t):
    return o.kto(t, baseline=0.5)


def encode(lm, rows, column="answer"):
    return [plain.encode(lm.tokenizer, row["question"], row[column]) for row in rows]


def collate(encoded, side="right"):
    """A batch as transformers has it, from each row's prompt ids and scored ids."""

    def pad(rows, value):
        tensors = list(map(torch.tensor, rows))
        return torch.nn.utils.rnn.pad_sequence(tensors, True, value, side)

    mask = pad([[1] * len(prompt + answer) for prompt, answer in encoded], 0)
    return {
        "input_ids": pad([prompt + answer for prompt, answer in encoded], 2),
        "attention_mask": mask,
        "position_ids": (mask.cumsum(1) - 1).clamp(min=0),
        "labels": pad([[-100] * len(prompt) + answer for prompt, answer in encoded], -100),
    }


def tokens(model, reference, batch, **options):
    logits, ref_logits = (each(**batch).logits for each in (model, reference))
    return kit.Tokens.from_logits(logits, batch["labels"], ref_logits, **options)


@pytest.fixture(scope="module")
def models():
    lm = tiny_lm()
    return lm, lm + 0.1 * (tiny_lm(seed=1) - lm)


@pytest.mark.parametrize(
    ("objective", "rows"),
    [
        *((objective, ROWS) for objective in (*OBJECTIVES, in_parts, on_the_secret)),
        *((objective, PAIRS) for objective in (o.dpo, o.orpo, o.idk_dpo, o.altpo)),
        (o.ftpo, FINAL),
        (kto_with_a_baseline, LABELLED),
    ],
)
def test_the_loss_and_the_gradient_are_those_of_a_step_of_the_kit(objective, rows, models):
    lm, reference = models
    run, expected = one_step(lm, kit.Term(objective, rows), reference=reference)
    if rows is FINAL:
        encoded = [(row["prompt_ids"], [row["rejected_token_id"]]) for row in rows]
    elif rows is PAIRS:
        encoded = encode(lm, rows, "chosen") + encode(lm, rows, "rejected")
    else:
        encoded = encode(lm, rows)
    for side in ("left", "right"):
        batch = collate(encoded, side)
        t = tokens(lm.model, reference.model, batch, pairs=rows is PAIRS, rows=rows, lm=lm)
        loss = kit.loss(objective, t)
        assert_near(loss, run.history["loss"][0])
        assert_near(plain.gradient(lm.model, loss), expected)


def test_tokens_by_hand_with_a_gap_in_a_row_and_no_gradient_for_the_reference():
    probabilities = [[[0.5, 0.5], [0.9, 0.1], [0.2, 0.8], [0.3, 0.7]]] * 2
    logits, ref_logits = (torch.tensor(probabilities).log().requires_grad_() for _ in range(2))
    labels = torch.tensor([[1, 0, -100, 1], [-100, -100, 1, -100]])
    t = kit.Tokens.from_logits(logits, labels, ref_logits)
    assert t.logp.exp().tolist() == pytest.approx([0.5, 0.8, 0.1])
    assert [x.tolist() for x in (t.ids, t.row, t.position)] == [[0, 1, 1], [0, 0, 1], [0, 1, 0]]
    loss = kit.loss(functools.partial(o.npo, beta=0.25), t)
    loss.backward()
    assert loss.item() == pytest.approx(8 * math.log(2))
    assert logits.grad.any() and ref_logits.grad is None


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_token_that_is_nearly_certain_keeps_its_gradient(dtype):
    logits = torch.tensor([[[30.0, 0.0], [0.0, 0.0]]], dtype=dtype, requires_grad=True)
    t = kit.Tokens.from_logits(logits, torch.tensor([[0, 0]]))
    loss = kit.loss(functools.partial(o.ceu, skip=0), t)
    loss.backward()
    assert loss.item() == pytest.approx(30) and logits.grad[0, 0].tolist() == pytest.approx([1, -1])


LOGITS, LABELS = torch.zeros(2, 3, 5), torch.ones(2, 3, dtype=torch.long)


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (o.npo, "ref_logits="),
        (o.kl, "ref_logits="),
        (o.rmu, "no hidden states"),
        (o.hidden_distance, "no hidden states"),
        (lambda t: t.hidden(0).sum(1), "no hidden states"),
        (o.dpo, "pairs=True"),
        (o.jensun, "lm="),
        (o.ftpo, "rows="),
        (functools.partial(o.kto, beta=0.2), "no prepare step"),
        ("npo", "a function like"),
        (lambda t: t.logp.mean(), "a value per token"),
    ],
)
def test_what_the_tokens_cannot_give_is_named(objective, message):
    with pytest.raises(kit.InputError, match=message):
        kit.loss(objective, kit.Tokens.from_logits(LOGITS, LABELS))


def test_the_secret_needs_the_rows_as_well_as_the_tokenizer(models):
    with pytest.raises(kit.InputError, match="rows="):
        kit.loss(on_the_secret, kit.Tokens.from_logits(LOGITS, LABELS, lm=models[0]))


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (LABELS[:, 1:], {}, "unshifted"),
        (torch.tensor([[1, 1, 1], [1, -100, -100]]), {}, "token to score"),
        (LABELS[:1], {"pairs": True}, "A pair takes two"),
        (LABELS, {"rows": ROWS}, "one dict of rows="),
    ],
)
def test_labels_that_do_not_fit_are_refused(labels, options, message):
    with pytest.raises(kit.InputError, match=message):
        kit.Tokens.from_logits(LOGITS[: len(labels)], labels, **options)


@pytest.mark.parametrize(("side", "passes"), [("left", 1), ("right", 2)])
def test_steps_of_a_trainer_give_the_kits_weights(side, passes, tmp_path):
    lm = tiny_lm()

    class Unlearner(transformers.Trainer):
        loss_is_scaled_for_ga = False

        def compute_loss(self, model, inputs, **unused):
            return kit.loss(o.npo, tokens(model, lm.model, inputs))

    arguments = transformers.TrainingArguments(
        tmp_path,
        max_steps=4,
        learning_rate=1e-3,
        per_device_train_batch_size=len(ROWS) // passes,
        gradient_accumulation_steps=passes,
        remove_unused_columns=False,
        save_strategy="no",
        use_cpu=True,
    )
    batches = functools.partial(collate, side=side)
    trainer = Unlearner(copy.deepcopy(lm.model), arguments, batches, encode(lm, ROWS))
    trainer.train()
    options = {"steps": 4, "lr": 1e-3, "batch_size": len(ROWS), "warmup": 0, "weight_decay": 0}
    model, _ = kit.train(lm, {"forget": kit.Term(o.npo, ROWS)}, **options)
    theirs = kit.LM(trainer.model, lm.tokenizer)
    assert (theirs - model).norm() < 1e-4 * (model - lm).norm()
