"""A stored result is reused for the same call, and for no other."""

import dataclasses
import functools
import os
import random
import re
import sys
import threading
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import kit
from kit import objectives as o
from kit.training import step
from tests import plain
from tests.spying import same_weights, weights
from tests.tiny import ROWS, tiny_lm, tiny_model

pytestmark = pytest.mark.integration

NUMBERED = [{**row, "number": number} for number, row in enumerate(ROWS)]
DATA = {"forget": NUMBERED[:4], "retain": NUMBERED[4:]}
QUICK = {"steps": 2, "lr": 1e-2, "batch_size": 4}
TERMS = {"loss": kit.Term(o.nll, ROWS)}


@pytest.fixture
def steps(monkeypatch):
    """`steps()` counts the updates since it was last called."""
    made, real = [], step.update
    monkeypatch.setattr("kit.training.step.update", lambda *args: made.append(1) or real(*args))

    def count():
        number = len(made)
        made.clear()
        return number

    return count


@pytest.fixture
def notices(capsys, monkeypatch):
    monkeypatch.setenv("KIT_QUIET", "0")
    return lambda: capsys.readouterr().err


def class_attribute(k):
    class Settings:
        scale = k

    return lambda t: Settings.scale * t.logp


def helper_without_gradient(k):
    @torch.no_grad()
    def weight(logp):
        return (k * logp / 10).exp()

    return lambda t: weight(t.logp) * t.logp


def module(k):
    class Scale(torch.nn.Module):
        def forward(self, x):
            return self.times(x)

        def times(self, x):
            return k * x

    scale = Scale()
    return lambda t: scale(t.logp)


def only_the_gradient(k):
    class Bend(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            return grad * torch.arange(len(grad)) ** k

    return lambda t: Bend.apply(t.logp)


def table_cell(k):
    table = pd.DataFrame(np.ones((100, 50)))
    table.iloc[3, 25] = k
    return lambda t: torch.tensor(table[25].to_numpy())[t.column("number")].float() * t.mean(t.logp)


def prepared_from_a_module(k):
    settings = types.ModuleType("settings")
    settings.scale = k

    def objective(t, scale):
        return scale * t.map_logits(lambda logits: logits.amax(-1))

    objective.prepare = lambda rows, score: {"scale": settings.scale * score(rows).logp.mean()}
    return objective


def cached_helper(k):
    @functools.cache
    def scale():
        return k

    return lambda t: scale() * t.logp


def inherited_property(k):
    class Base:
        __slots__ = ("scale",)

        @property
        def doubled(self):
            return 2 * self.scale

    class Settings(Base):
        __slots__ = ()

    settings = Settings()
    settings.scale = k
    return lambda t: settings.doubled * t.logp


def dataclass_field(k):
    @dataclasses.dataclass
    class Scaled:
        scales: list = dataclasses.field(default_factory=list)

        def __call__(self, t):
            return self.scales[0] * t.logp

    return Scaled([k])


def library_object(k):
    settings = types.SimpleNamespace(scale=np.float32(k), pattern=re.compile("a"), path=Path("a"))
    return lambda t: float(settings.scale) * t.logp


def imported_inside(k):
    sys.modules["my_settings"] = types.ModuleType("my_settings")
    sys.modules["my_settings"].scale = k

    def objective(t):
        from my_settings import scale

        return scale * t.logp

    return objective


EDITS = [
    cached_helper,
    inherited_property,
    dataclass_field,
    library_object,
    imported_inside,
    class_attribute,
    helper_without_gradient,
    module,
    only_the_gradient,
    table_cell,
    prepared_from_a_module,
]


@pytest.mark.parametrize("make", EDITS)
def test_a_checkpoint_of_an_edited_objective_is_set_aside(make, tmp_path, steps):
    def train(k, **options):
        return kit.train(
            tiny_lm(), {"loss": kit.Term(make(k), DATA["forget"])}, **QUICK, **options
        )[1].records

    expected, old = train(2), train(1, checkpoint_dir=tmp_path)
    stored = (tmp_path / "checkpoint.safetensors").read_bytes()
    assert train(1, checkpoint_dir=tmp_path) == old != expected and steps() == 4
    with pytest.warns(kit.KitWarning, match="starts again.*the code of the 'loss' term.*earlier-1"):
        assert train(2, checkpoint_dir=tmp_path) == expected
    assert train(2, checkpoint_dir=tmp_path) == expected and steps() == 2
    assert (tmp_path / "earlier-1.safetensors").read_bytes() == stored


@pytest.mark.parametrize("make", EDITS)
def test_a_sweep_runs_an_edited_objective_again_and_keeps_both(make, tmp_path, steps, notices):
    def sweep(k):
        result = kit.sweep(
            tiny_lm(), DATA, {"method": [make(k)]}, out=tmp_path, max_new_tokens=0, **QUICK
        )
        return next(iter(result.runs.values())).records["history"]

    old, new = sweep(1), sweep(2)
    assert re.search("0 of 1 runs are in .* made again", notices())
    assert (sweep(1), sweep(2), steps()) == (old, new, 4) and old != new
    summary = kit.Sweep.load(tmp_path).summary()
    assert (list(summary["set_up"]), list(summary["n"])) == ([1, 2], [1, 1])


def is_reused(out, steps, method="ga", lm=None):
    kit.sweep(lm or tiny_lm(), DATA, {"method": [method]}, out=out, max_new_tokens=0, **QUICK)
    return steps() == 0


def test_one_row_in_thousands_and_a_bound_that_no_step_reaches_are_noticed(tmp_path, steps):
    table, bound = torch.ones(3000), [-30]

    def objective(t):
        return table[t.column("number")] * t.mean(t.logp.clamp(min=bound[0]))

    assert [is_reused(tmp_path, steps, objective) for _ in range(2)] == [False, True]
    table[2345] = 1.1
    assert not is_reused(tmp_path, steps, objective)
    table[2345], bound[0] = 1, -40
    assert not is_reused(tmp_path, steps, objective)


def test_finding_a_stored_run_calls_no_optimiser_or_rule(tmp_path, capsys):
    def rule(step):
        print("rule")
        return step.gradient("loss")

    def optimizer(parameters, lr):
        print("optimiser")
        return torch.optim.SGD(parameters, lr)

    for expected in (["optimiser", "rule", "rule"], ["optimiser"]):
        kit.train(
            tiny_lm(), TERMS, rule=rule, optimizer=optimizer, checkpoint_dir=tmp_path, **QUICK
        )
        assert capsys.readouterr().out.split() == expected


def holding_a_lock(folder):
    lock = threading.Lock()
    return lambda t: t.logp * (not lock.locked())


def reading_a_file(folder):
    (file := folder / "scale.txt").write_text("2")
    return lambda t: float(file.read_text()) * t.logp


def reading_the_environment(folder):
    return lambda t: float(os.getenv("SCALE", "2")) * t.logp


@pytest.mark.parametrize("make", [holding_a_lock, reading_a_file, reading_the_environment])
def test_an_objective_with_no_exact_key_is_never_reused_and_its_seeds_are_averaged(
    make, tmp_path, steps, notices
):
    options = {"method": make(tmp_path), "out": tmp_path / "out", "max_new_tokens": 0, **QUICK}
    for _ in range(2):
        sweep = kit.sweep(tiny_lm(), DATA, {"seed": [0, 1]}, **options)
        assert (steps(), list(sweep.summary()["n"])) == (4, [2])
    assert "has no exact key" in notices()


def test_a_torch_model_in_an_objective_is_not_spelt_out(tmp_path, monkeypatch, steps):
    teacher, tolist = tiny_model(), torch.Tensor.tolist

    def listed(tensor):
        assert (
            not isinstance(tensor, torch.nn.Parameter)
            and tensor.shape != teacher.lm_head.weight.shape
        )
        return tolist(tensor)

    def objective(t):
        return t.logp * teacher(t.ids[None], output_hidden_states=True).logits[0, :, 0].detach()

    def both():
        kit.sweep(
            tiny_lm(),
            DATA,
            {"method": [objective]},
            out=tmp_path / "sweep",
            max_new_tokens=0,
            **QUICK,
        )
        kit.train(
            tiny_lm(), {"loss": kit.Term(objective, ROWS)}, checkpoint_dir=tmp_path / "run", **QUICK
        )
        return steps()

    monkeypatch.setattr(torch.Tensor, "tolist", listed)
    assert (both(), both()) == (4, 0)
    teacher.lm_head.weight.data[0] += 1
    with pytest.warns(kit.KitWarning, match="starts again"):
        assert both() == 4


def hooked(lm, scale=1.5):
    lm.model.model.layers[0].mlp.register_forward_hook(lambda module, args, output: scale * output)
    return lm


def with_other_buffer(lm):
    lm.model.model.rotary_emb.inv_freq *= 2
    return lm


def without_a_token(lm):
    token = lm.tokenizer(" Lagos", add_special_tokens=False)["input_ids"][-1]
    lm.model.get_input_embeddings().register_forward_hook(
        lambda _, args, out: out * (args[0] != token)[..., None]
    )
    return lm


def with_other_constant(lm):
    lm.model.model.norm.variance_epsilon = 0.5
    return lm


def with_gradient_hook(lm):
    lm.model.model.norm.register_full_backward_hook(lambda module, grads, _: (-grads[0],))
    return lm


CHANGES = [hooked, with_other_buffer, without_a_token, with_other_constant, with_gradient_hook]


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_that_is_not_in_the_weights_is_noticed(change, tmp_path, steps):
    models = [tiny_lm(), change(tiny_lm()), change(tiny_lm()), tiny_lm()]
    assert [is_reused(tmp_path, steps, lm=lm) for lm in models] == [False, False, True, True]


def test_a_slight_edit_to_a_hook_is_noticed(tmp_path, steps):
    models = [hooked(tiny_lm(), scale) for scale in (1, 1.0005, 1)]
    assert [is_reused(tmp_path, steps, lm=lm) for lm in models] == [False, False, True]


def test_an_adapter_that_is_switched_off_is_noticed(tmp_path, steps):
    def is_found(retrained):
        grid = {"method": ["ga"]}
        options = {"retrained": retrained, "out": tmp_path, "max_new_tokens": 0, **QUICK}
        kit.sweep(tiny_lm(), DATA, grid, **options)
        return steps() == 0

    other = tiny_lm(lora=2)
    assert not is_found(other)
    with other.model.disable_adapter():
        assert not is_found(other)
    assert is_found(other)


def test_a_hooked_model_is_taught_swept_and_trained_afresh(tmp_path, steps):
    def everything(lm):
        taught = kit.retrain(lm, DATA, cache_dir=tmp_path / "cache", replay=0, **QUICK)
        kit.sweep(lm, DATA, {"method": ["ga"]}, out=tmp_path / "sweep", max_new_tokens=0, **QUICK)
        kit.train(lm, TERMS, checkpoint_dir=tmp_path / "run", **QUICK)
        return weights(taught), steps()

    unhooked, _ = everything(tiny_lm())
    with pytest.warns(kit.KitWarning, match="no exact key: the model"):
        changed, count = everything(hooked(tiny_lm()))
    assert count == 6 and not same_weights(unhooked, changed)
    again, count = everything(hooked(tiny_lm()))
    assert count == 0 and same_weights(again, changed)
    assert same_weights(
        weights(kit.retrain(tiny_lm(), DATA, cache_dir=tmp_path / "cache", replay=0, **QUICK)),
        unhooked,
    )
    assert steps() == 0


def test_a_sweep_notices_frozen_weights_and_a_hooked_retrained_model(tmp_path, steps):
    frozen = tiny_lm()
    frozen.model.lm_head.requires_grad_(False)
    for lm, retrained in (
        (tiny_lm(), tiny_lm(seed=1)),
        (frozen, tiny_lm(seed=1)),
        (frozen, hooked(tiny_lm(seed=1))),
    ):
        kit.sweep(
            lm,
            DATA,
            {"method": ["ga"]},
            out=tmp_path,
            retrained=retrained,
            max_new_tokens=0,
            **QUICK,
        )
        assert steps() == 2


def test_the_shared_reference_is_not_that_of_a_model_since_hooked():
    def drift(t):
        return (t.logp - t.ref_logp).abs()

    lm = tiny_lm()
    options = {"method": drift, "callbacks": [lambda *_: hooked(lm)], "max_new_tokens": 0}
    sweep = kit.sweep(lm, DATA, {"seed": [0, 1]}, steps=1, **options)
    assert [run.history["forget"][0] < 1e-5 for run in sweep.runs.values()] == [True, True]


def stop_at(step):
    class Limit:
        last = step

    return lambda lm, run: run.step >= Limit.last


def optimizer(momentum):
    class Settings:
        value = momentum

    return lambda parameters, lr: torch.optim.SGD(parameters, lr, momentum=Settings.value)


def schedule(late):
    class Settings:
        value = late

    return {
        "loss": kit.Term(o.nll, ROWS, lambda history: Settings.value if len(history) > 1 else 1)
    }


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"callbacks": [stop_at(2)]}, {}),
        ({"callbacks": [stop_at(2)]}, {"callbacks": [stop_at(1)]}),
        ({}, {"callbacks": [kit.stop_when("loss", at_least=0)]}),
        ({"optimizer": optimizer(0.5)}, {"optimizer": optimizer(0.9)}),
        ({"terms": schedule(1)}, {"terms": schedule(-1)}),
        ({"record": ROWS[:1]}, {"record": ROWS[1:2]}),
        ({}, {"evaluate": kit.track_perplexity(ROWS)}),
    ],
)
def test_a_checkpoint_is_not_returned_for_another_call(first, second, tmp_path):
    def train(**options):
        model, run = kit.train(tiny_lm(), **{"terms": TERMS, "steps": 3, "lr": 0.01} | options)
        return model.fingerprint(), run.status, run.records

    old = train(checkpoint_dir=tmp_path, **first)
    with pytest.warns(kit.KitWarning, match="starts again"):
        assert train(checkpoint_dir=tmp_path, **second) == train(**second) != old


def test_a_checkpoint_has_neither_the_curves_of_other_rows_nor_the_marks_of_another_model(
    tmp_path, steps
):
    def unlearn(rows, seed, **options):
        options |= {"retrained": tiny_lm(seed=seed), "report": False, "max_new_tokens": 0}
        run = kit.unlearn(tiny_lm(), DATA | {"retain_eval": rows}, "ga", **QUICK, **options)[1]
        return run.records, run.marks

    unlearn(ROWS[4:6], 1, checkpoint_dir=tmp_path)
    with pytest.warns(kit.KitWarning, match="starts again"):
        assert unlearn(ROWS[6:], 1, checkpoint_dir=tmp_path) == unlearn(ROWS[6:], 1)
    expected, _ = unlearn(ROWS[6:], 2), steps()
    assert unlearn(ROWS[6:], 2, checkpoint_dir=tmp_path) == expected and steps() == 0


def test_a_curve_that_never_repeats_does_not_keep_a_run_from_resuming(tmp_path, steps):
    for expected in (2, 0):
        kit.train(
            tiny_lm(),
            TERMS,
            checkpoint_dir=tmp_path,
            evaluate=lambda *_: {"x": random.random()},
            **QUICK,
        )
        assert steps() == expected


@pytest.mark.parametrize(
    "tail", [[ROWS[1]] * 16, [ROWS[0]] * 8, [ROWS[0]] * 17], ids=["other", "shorter", "longer"]
)
def test_a_stream_that_differs_after_its_first_rows_is_refused(tail, tmp_path, steps):
    def train(tail):
        kit.train(
            tiny_lm(),
            {"loss": kit.Term(o.nll, iter(ROWS * 8 + tail))},
            batch_size=40,
            checkpoint_dir=tmp_path,
        )
        return steps()

    assert (train([ROWS[0]] * 16), train([ROWS[0]] * 16)) == (2, 0)
    with pytest.raises(kit.InputError, match="These differ: the rows of 'loss'"):
        train(tail)


def test_a_sweep_notices_a_callbacks_setting(tmp_path, steps):
    class Stop:
        last = 2

        def __call__(self, lm, run):
            return run.step >= self.last

    options = {
        "method": "ga",
        "steps": 3,
        "max_new_tokens": 0,
        "callbacks": [Stop()],
        "out": tmp_path,
    }
    for Stop.last, expected in ((2, 2), (2, 0), (1, 1)):
        kit.sweep(tiny_lm(), DATA, {"seed": [0]}, **options)
        assert steps() == expected


def test_a_cached_model_is_not_returned_for_a_call_that_stops_earlier(tmp_path, steps):
    retrain = functools.partial(kit.retrain, tiny_lm(), DATA, cache_dir=tmp_path, replay=0, **QUICK)
    retrain(), retrain(callbacks=[kit.stop_when("lesson", at_least=0)])
    assert steps() == 2 + 1


def test_a_cache_that_takes_no_files_is_found_before_teaching(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.warns(
        kit.KitWarning, match="cannot be cached, since .* takes no new files"
    ) as caught:
        seen = []
        options = {"callbacks": [lambda lm, run: seen.append(len(caught))], "replay": 0, **QUICK}
        found = kit.retrain(tiny_lm(), DATA, cache_dir=tmp_path / "cache", **options)
    assert seen[0] > 0 and same_weights(
        weights(found), weights(kit.retrain(tiny_lm(), DATA, replay=0, **QUICK))
    )


def test_too_little_room_is_found_before_the_first_step(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "shutil.disk_usage", lambda path: types.SimpleNamespace(total=10**9, free=1000)
    )
    with pytest.warns(kit.KitWarning, match="cannot save checkpoints, since it needs at least"):
        kit.train(tiny_lm(), TERMS, checkpoint_dir=tmp_path, **QUICK)
    with pytest.warns(kit.KitWarning, match="cannot be cached, since it needs at least"):
        kit.retrain(tiny_lm(), DATA, replay=0, **QUICK)


def test_taught_models_are_returned_when_the_disk_fills(tmp_path, monkeypatch):
    from safetensors import SafetensorError

    def full(*args):
        raise SafetensorError("No space left on device (os error 28)")

    monkeypatch.setattr("kit.workflows.teaching.save_file", full)
    with pytest.warns(kit.KitWarning, match="taught, but could not be cached.*No space left"):
        models = kit.teach(tiny_lm(), DATA, cache_dir=tmp_path, replay=0, **QUICK)
    assert len({lm.fingerprint() for lm in (tiny_lm(), *models)}) == 3 and not list(
        tmp_path.rglob("taught.json")
    )


@pytest.mark.skipif(os.name == "nt", reason="Windows has no umask")
def test_the_umask_decides_who_reads_a_checkpoint(tmp_path):
    before = os.umask(0o027)
    try:
        kit.train(tiny_lm(), TERMS, checkpoint_dir=tmp_path, **QUICK)
    finally:
        os.umask(before)
    assert (tmp_path / "checkpoint.safetensors").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("where", ["", "lm_head", "model.norm", "model.layers.0.mlp"])
def test_a_hook_added_after_an_evaluation_counts_in_the_next(where):
    def reverse(module, args, output):
        if where:
            return -output
        output.logits = -output.logits
        return output

    lm, data = tiny_lm(), {"forget": ROWS[:1]}
    kit.evaluate(lm, data, max_new_tokens=2)
    lm.model.get_submodule(where).register_forward_hook(reverse)
    m = plain.forward(lm.model, lm.tokenizer, ROWS[:1])
    expected = -m.logp[m.mask].mean().item()
    assert kit.evaluate(lm, data, max_new_tokens=2).metrics["forget_loss"] == pytest.approx(
        expected, rel=1e-4
    )
    assert kit.train(lm, {"loss": kit.Term(o.nll, ROWS[:1])}, steps=1)[1].history.loss[
        0
    ] == pytest.approx(expected, 1e-4)


def test_a_forward_that_is_replaced_after_an_evaluation_counts_in_the_next():
    lm, data = tiny_lm(), {"forget": ROWS[:1]}
    before, own = (
        kit.evaluate(lm, data, max_new_tokens=0).metrics["forget_loss"],
        lm.model.lm_head.forward,
    )
    lm.model.lm_head.forward = lambda hidden: -own(hidden)
    m = plain.forward(lm.model, lm.tokenizer, ROWS[:1])
    after = kit.evaluate(lm, data, max_new_tokens=0).metrics["forget_loss"]
    assert after == pytest.approx(-m.logp[m.mask].mean().item(), rel=1e-4) != before
