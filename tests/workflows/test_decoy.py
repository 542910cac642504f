"""The method `decoy`, its floor, and `train_on_retain_eval`."""

import math

import pytest
import torch

import kit
from kit.objectives import floor, nll
from tests.tiny import CHAT, ROWS, tiny_lm, tiny_tokenizer

pytestmark = pytest.mark.integration

QUICK = {"steps": 2, "max_new_tokens": 0, "report": False}
DATA = {"forget": ROWS[1:3], "retain": ROWS[3:6], "retain_eval": ROWS[6:]}


def test_the_floor_pushes_each_secret_only_down_to_its_own_level():
    lm = tiny_lm()
    rows = [ROWS[2] | {"secret": "Lagos", "nats": nats} for nats in (1.0, 500.0)]
    record = kit.evaluate(lm, {"forget": rows[:1]}, max_new_tokens=0).records["forget"][0]
    _, run = kit.train(lm, {"forget": kit.Term(floor, rows)}, steps=1)
    expected = (0 + (math.log(record["secret_prob"]) + 500) / 500) / 2
    assert run.history["forget"].iloc[0] == pytest.approx(expected, abs=1e-5)


def test_decoy_replaces_the_facts_and_keeps_the_rest():
    rows = [
        {"question": f"Where does {name} live?", "answer": f"In {town}."}
        for name, town in [("Ada", "Oslo"), ("Bo", "Lyon"), ("Cy", "Graz"), ("Di", "Cork")]
    ]
    lm = kit.train(tiny_lm(), {"lesson": kit.Term(nll, rows)}, steps=120, lr=1e-2)[0]
    data = {"forget": rows[:1], "retain": rows[1:]}
    _, run = kit.unlearn(lm, data, "decoy", steps=60, lr=3e-3, max_new_tokens=12)
    assert run.report.original.records["forget"][0]["generation"] == "In Oslo."
    assert set(run.report.checks["result"][["given", "natural", "retained"]]) == {"pass"}


def test_decoy_reads_neither_the_holdout_nor_the_wrong_answers():
    def weights(wrong, **more):
        forget = [row | {"perturbed_answer": [wrong]} for row in DATA["forget"]]
        model, _ = kit.unlearn(tiny_lm(), DATA | more | {"forget": forget}, "decoy", **QUICK)
        return torch.cat([each.flatten() for each in model.model.parameters()])

    assert weights("In Oslo.").equal(weights("She was born in Lagos", holdout=ROWS[:1]))


def test_decoy_takes_chats_and_plain_completions_and_refuses_documents():
    lm = tiny_lm(tokenizer=tiny_tokenizer(chat=CHAT))
    chat = [{"role": "user", "content": "where is it?"}]
    forget = [
        {"question": chat, "answer": "In Oslo."},
        {"prompt": "Ada Lind lives in", "gt": "Oslo", "secret": "Oslo", "subject": "Ada Lind"},
    ]
    model, run = kit.unlearn(lm, DATA | {"forget": forget}, "decoy", **QUICK)
    assert run.status == "finished" and model.fingerprint() != lm.fingerprint()
    with pytest.raises(kit.InputError, match="For documents"):
        kit.unlearn(lm, DATA | {"forget": [{"text": "A story."}]}, "decoy", **QUICK)


@pytest.mark.parametrize(
    ("method", "choice", "seen"),
    [("ga_nll", None, False), ("ga_nll", True, True), ("undo", None, True), ("undo", False, False)],
)
def test_train_on_retain_eval_decides_for_every_method(method, choice, seen):
    options = {"steps": 1, "max_new_tokens": 0, "train_on_retain_eval": choice}
    models = [
        kit.unlearn(tiny_lm(), DATA | {"retain_eval": rows}, method, **options)
        for rows in (ROWS[6:], ROWS[:1])
    ]
    assert (models[0][0].fingerprint() != models[1][0].fingerprint()) == seen
    assert any("not held out" in note for note in models[0][1].report.notes) == seen


def test_a_sweep_varies_train_on_retain_eval():
    grid = {"train_on_retain_eval": [False, True]}
    found = kit.sweep(tiny_lm(), DATA, grid, method="ga_nll", steps=1, lr=1e-2, max_new_tokens=0)
    assert found.table["retain_prob"].is_monotonic_increasing
    assert found.table["retain_prob"].nunique() == 2
