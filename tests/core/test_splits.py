"""Data is checked and encoded once, and the options of `train` are declared once."""

import dataclasses
import inspect
from collections import Counter

import pytest

import kit
from kit.core.encoding import Encoder
from kit.training.config import TrainConfig
from tests.tiny import ROWS, tiny_lm

QUICK = {"steps": 1, "max_new_tokens": 0}


def test_the_config_has_the_options_and_defaults_of_train():
    options = list(inspect.signature(kit.train).parameters.values())[2:]
    fields = dataclasses.fields(TrainConfig)
    assert [(x.name, x.default) for x in options] == [(x.name, x.default) for x in fields]


def test_a_sweep_encodes_a_row_once_for_training_and_once_for_evaluation(monkeypatch):
    seen, real = Counter(), Encoder.encode_row

    def encode_row(self, row, *place):
        seen[row["question"]] += 1
        return real(self, row, *place)

    monkeypatch.setattr(Encoder, "encode_row", encode_row)
    data = {"forget": ROWS[:4], "retain": ROWS[4:]}
    kit.sweep(tiny_lm(), data, {"method": ["npo_kl", "gd"], "seed": [0, 1]}, **QUICK)
    assert {seen[row["question"]] for row in ROWS[2:]} == {2}


def test_generators_empty_retain_and_empty_record_work():
    _, listed = kit.unlearn(tiny_lm(), {"forget": ROWS}, "ga", **QUICK)
    _, run = kit.unlearn(tiny_lm(), {"forget": iter(ROWS), "retain": []}, "ga", record=[], **QUICK)
    assert run.metrics == listed.metrics and run.tokens.empty
    with pytest.raises(kit.InputError, match="no 'retain' split with rows"):
        kit.unlearn(tiny_lm(), {"forget": ROWS, "retain": []}, "gd", **QUICK)


def test_a_faulty_row_is_named_by_its_line_even_if_the_rows_were_reordered(tmp_path):
    file = tmp_path / "rows.csv"
    file.write_text("question,answer\nWho?,Ada\nWhere is it?, \nWhen?,Now\n", encoding="utf-8")
    rows = kit.data.read(file)
    with pytest.raises(kit.InputError, match=r"rows\.csv, line 3 and begins 'Where is it"):
        kit.evaluate(tiny_lm(), {"forget": rows})
    for reordered in (rows.sort("question"), rows.shuffle(seed=1), rows.select([1, 0, 2])):
        with pytest.raises(kit.InputError, match=r"rows\.csv, line 3 and begins 'Where is it"):
            kit.evaluate(tiny_lm(), {"forget": reordered})


def test_an_audit_reads_alpaca_rows_whole():
    alpaca = [{"instruction": "Say.", "input": x["question"], "output": x["answer"]} for x in ROWS]
    plain = [{"prompt": f"Say.\n\n{x['question']}", "completion": x["answer"]} for x in ROWS]
    found, expected = (
        kit.audit(tiny_lm(), rows[:4], rows[4:], scores=["loss"]) for rows in (alpaca, plain)
    )
    assert list(found.examples["loss"]) == list(expected.examples["loss"])


def test_pdus_weight_takes_each_loss_once(monkeypatch):
    method = kit.method("pdu", dual_warmup=2)
    terms = method.terms({"forget": ROWS[:4], "retain": ROWS[4:]})
    with monkeypatch.context() as patch:
        patch.setattr(kit.Run, "history", property(lambda run: pytest.fail("replayed")))
        _, run = kit.train(tiny_lm(), terms, steps=6)
    replayed = [terms["retain"].weight(run.history[:step]) for step in range(6)]
    assert list(run.details["retain_weight"]) == replayed and len(set(replayed)) == 4


def test_a_part_whose_counts_follow_the_model_is_refused():
    def unlikely(t):
        mask = t.logp < -0.5
        return {"loss": kit.Part(t.logp * mask, mask)}

    with pytest.raises(kit.InputError, match="counts of the part 'loss' depend on the model"):
        kit.train(tiny_lm(), {"x": kit.Term(unlikely, ROWS[1:])}, steps=1)


def test_idk_as_a_function_warns_that_it_makes_no_refusals():
    with pytest.warns(kit.KitWarning, match="teaches the answers in the forget rows"):
        kit.method(kit.objectives.idk)


def test_a_metric_cannot_replace_the_curves_index_and_must_be_a_mapping():
    data = {"forget": ROWS}
    _, run = kit.unlearn(tiny_lm(), data, "ga", evaluate=lambda *_: {"step": 9}, **QUICK)
    assert list(run.curves.index) == [0, 1]
    with pytest.raises(kit.InputError, match="mapping of names to numbers, not float"):
        kit.unlearn(tiny_lm(), data, "ga", evaluate=lambda *_: 1.0, **QUICK)
