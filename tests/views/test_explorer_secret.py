"""The explorer shows an objective that reads `t.secret`, from what a run recorded."""

import warnings

import pytest

import kit
from tests.tiny import ROWS, tiny_lm
from tests.views.test_explorer import choose, weights

FORGET = [ROWS[2] | {"secret": "Lagos"}]
DATA = {"forget": FORGET, "retain": ROWS[3:6]}
QUICK = {"steps": 1, "report": False, "max_new_tokens": 0}


def on_secret(t, scale=2.0):
    return scale * t.logp * t.secret


@pytest.mark.parametrize("method", ["ga", "task_vector"])
def test_a_stored_run_gives_the_weights_that_the_model_would(method, tmp_path):
    lm = tiny_lm()
    kit.unlearn(lm, DATA, method, **QUICK)[1].save(tmp_path / "run")
    table = kit.token_weights(on_secret, lm, FORGET).table
    assert "".join(table.query("weight == 2")["token"]).strip() == "Lagos"

    explorer = kit.explore(kit.Run.load(tmp_path / "run"), objective=on_secret)
    assert weights(explorer) == list(table["weight"])
    choose(explorer, scale=4.0, step=0)
    assert weights(explorer) == list(2 * table["weight"])


def test_a_side_that_lacks_the_secret_is_recorded_with_no_warning():
    pair = {"prompt": "Where?", "chosen": "No idea.", "rejected": "In Lagos.", "secret": "Lagos"}
    terms = {"dpo": kit.Term(kit.objectives.dpo, [pair])}
    with warnings.catch_warnings(action="error", category=kit.KitWarning):
        _, run = kit.train(tiny_lm(), terms, steps=1, record=[pair])
    marked = run.tokens.query("step == 0 and side == 'rejected' and secret")
    assert "".join(marked["token"]).strip() == "Lagos"
