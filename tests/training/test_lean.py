"""`memory="lean"`, `compile=True`, and the check that a run can fit."""

import functools
import json

import pytest
import torch
from safetensors.torch import load_file
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils._python_dispatch import TorchDispatchMode

import kit
from kit import objectives as o
from kit.__main__ import main
from kit.training import memory
from kit.training.config import TrainConfig
from tests.plain import flat
from tests.spying import one_step, same_weights, weights
from tests.tiny import ROWS, tiny_lm

pytestmark = pytest.mark.integration

NLL = {"loss": kit.Term(o.nll, ROWS)}
DATA = {"forget": ROWS[:4], "retain": ROWS[4:]}
lean = functools.partial(kit.train, memory="lean")


@pytest.fixture(autouse=True)
def uncompiled():
    """The optimiser would compile its update once for each shape."""
    with torch.compiler.set_stance("force_eager"):
        yield


def half_lm(**options):
    return tiny_lm(dtype=torch.bfloat16, **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_lean_run_holds_8_bytes_per_parameter_and_6_between_steps(dtype):
    lm, held, optimizers = tiny_lm(dtype=dtype), [], []

    def note(optimizer):
        tensors = [x for state in optimizer.state.values() for x in state.values() if x.dim()]
        tensors += [x for p in lm.model.parameters() for x in (p, p.grad) if x is not None]
        held.append(sum(x.nbytes for x in tensors) / lm.size)
        optimizers.append(optimizer)

    with register_optimizer_step_post_hook(lambda optimizer, *_: note(optimizer)):
        model, run = lean(
            lm, NLL, steps=2, inplace=True, callbacks=[lambda *_: note(optimizers[0])]
        )
    assert model is lm and held == [8, 6, 8, 6]
    assert (run.settings["memory"], run.settings["computed_in"]) == ("lean", "bf16")


def progress(**options):
    """How far 30 steps at lr 1e-5 move the weights along fp32's path, as a share of it."""
    settings = {"steps": 30, "lr": 1e-5, "schedule": "constant", "warmup": 0}
    start = half_lm()
    exact = kit.train(start, NLL, **settings)[0] - start
    moved = lean(start, NLL, **settings, **options)[0] - start
    return float(moved.dot(exact) / exact.dot(exact))


def test_small_updates_add_up_as_in_fp32_where_plain_bf16_loses_them():
    assert progress() == pytest.approx(1, abs=0.1)
    with pytest.warns(kit.KitWarning, match="small updates vanish"):
        assert progress(optimizer=torch.optim.AdamW) < 0.1


def test_the_copy_starts_at_its_reference_and_leaves_the_original_alone():
    lm = tiny_lm()
    before, gap = weights(lm), kit.Term(lambda t: (t.logp - t.ref_logp).abs(), ROWS)
    model, run = lean(lm, {"gap": gap, "kl": kit.Term(o.kl, ROWS)} | NLL, steps=2, lr=1e-2)
    assert list(run.history.loc[0, ["gap", "kl"]]) == pytest.approx([0, 0], abs=1e-6)
    assert run.history.loc[1, "gap"] > 0.01
    assert same_weights(weights(lm), before)
    assert {each.dtype for each in model.model.parameters()} == {torch.bfloat16}


@pytest.mark.parametrize(
    "options", [{}, {"micro_batch_size": 3}, {"rule": lambda s: s.gradient("loss")}]
)
def test_the_optimiser_gets_the_clipped_gradient_of_the_whole_step(options):
    def seen(train, **options):
        found = []

        def note(optimizer, *_):
            found.append(flat(p.grad.float() for p in optimizer.param_groups[0]["params"]))

        with register_optimizer_step_post_hook(note):
            train(half_lm(), NLL, steps=1, **options)
        return found[0]

    whole = seen(kit.train, optimizer=torch.optim.SGD, clip=None)
    assert whole.norm() > 1
    assert (seen(lean, clip=0.1, **options) - 0.1 * whole / whole.norm()).norm() < 0.005


def test_a_lean_run_resumes_to_the_bit_and_is_not_taken_for_a_standard_one(tmp_path):
    def crash(lm, run):
        if run.step == 3:
            raise ZeroDivisionError

    terms, options = kit.method("npo_kl").terms(DATA), {"steps": 5, "lr": 1e-3, "inplace": True}
    whole, expected = lean(half_lm(), terms, **options)
    options |= {"checkpoint_dir": tmp_path, "checkpoint_every": 2}
    with pytest.raises(ZeroDivisionError):
        lean(half_lm(), terms, callbacks=[crash], **options)
    made = []
    resumed, run = lean(half_lm(), terms, callbacks=[lambda _, r: made.append(r.step)], **options)
    assert made == [3, 4, 5] and same_weights(weights(resumed), weights(whole))
    assert run.records == expected.records
    with pytest.raises(kit.InputError, match="These differ: memory"):
        kit.train(half_lm(), terms, **options)


@pytest.mark.parametrize("method", ["sam", "gru", "task_vector", "rmu"])
def test_rules_procedures_and_partial_training_run_lean(method):
    options = {"steps": 3, "lr": 1e-2, "max_new_tokens": 2}
    runs = [
        kit.unlearn(half_lm(), DATA, method, memory=x, **options)[1] for x in ("lean", "standard")
    ]
    assert runs[0].metrics["forget_loss"] == pytest.approx(runs[1].metrics["forget_loss"], rel=0.03)


def test_taught_models_come_back_from_the_cache_as_they_were():
    teach = functools.partial(kit.teach, tiny_lm(), DATA, steps=2, replay=0)
    first, again, standard = teach(memory="lean")[0], teach(memory="lean")[0], teach()[0]
    assert first.fingerprint() == again.fingerprint() != standard.fingerprint()


class WidestFloats(TorchDispatchMode):
    """Notes the fp32 tensors that have the shape of one of the blocks' matrices."""

    shapes = ((48, 16), (16, 48))

    def __init__(self):
        super().__init__()
        self.count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        out = function(*args, **kwargs or {})
        if torch.is_tensor(out) and out.dtype == torch.float32 and not out.is_meta:
            self.count += out.shape in self.shapes
        return out


@pytest.mark.parametrize(("setting", "widened"), [("lean", False), ("standard", True)])
def test_the_command_loads_evaluates_and_saves_with_no_fp32_copy(
    setting, widened, tmp_path, monkeypatch
):
    from torchao.optim import adam

    # Compiled, the update is one kernel that holds no fp32 tensor. Uncompiled it holds several.
    monkeypatch.setattr(adam._AdamW, "step", lambda self: None)
    half_lm(intermediate_size=48).save(tmp_path / "in")
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)), encoding="utf-8")
    flags = f"--method npo --steps 1 --max-new-tokens 2 --inplace --memory {setting}".split()
    paths = {"model": "in", "retrained": "in", "forget": "rows.jsonl", "out": "out"}
    with WidestFloats() as seen:
        assert main(["unlearn", *flags, *(f"--{k}={tmp_path / x}" for k, x in paths.items())]) == 0
    saved = load_file(tmp_path / "out" / "model" / "model.safetensors")
    assert bool(seen.count) == widened
    assert {x.dtype for x in saved.values()} == {torch.float32 if widened else torch.bfloat16}


@pytest.mark.parametrize(
    ("options", "per_parameter"),
    [
        ({}, 20),
        ({"inplace": True}, 16),
        ({"inplace": True, "memory": "lean"}, 8),
        ({"inplace": True, "optimizer": torch.optim.SGD}, 8),
    ],
)
def test_the_least_memory_by_hand(options, per_parameter):
    lm = tiny_lm()
    names = dict(lm.model.named_parameters())
    assert memory.required_bytes(lm, names, TrainConfig(**options)) == per_parameter * lm.size


@pytest.mark.parametrize(
    ("room", "advice"),
    [(19, r"set inplace=True \("), (12, "set inplace=True and memory='lean'"), (7, "lora=True")],
)
def test_a_run_that_cannot_fit_says_so_before_any_work(room, advice, monkeypatch):
    lm = tiny_lm()
    monkeypatch.setattr(memory, "available_bytes", lambda lm: room * lm.size)
    monkeypatch.setattr("kit.evaluation.check_rows.encode_general", None)
    with pytest.raises(MemoryError, match=f"before the start.*{advice}"):
        kit.unlearn(lm, DATA, "npo_kl")
    with pytest.raises(MemoryError, match=advice):
        kit.train(lm, NLL)
    if room == 12:
        assert lean(lm, NLL, steps=1, inplace=True)[1].status == "finished"


def test_what_lean_cannot_do_is_said(monkeypatch):
    with pytest.raises(kit.InputError, match="cannot be fp32"):
        lean(tiny_lm(), NLL, precision="fp32")
    fragile = tiny_lm("gpt2")
    fragile.model.transformer.h[0].attn.c_attn.bias.data[16:32] = 1000
    with pytest.warns(kit.KitWarning, match="Expect poor gradients"):
        lean(fragile, NLL, steps=1)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(kit.InputError, match="pip install torchao"):
        lean(tiny_lm(), NLL)


@pytest.mark.parametrize("checkpointing", [False, True])
def test_compiled_blocks_share_one_graph_for_all_lengths(checkpointing):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    options = {"activation_checkpointing": checkpointing}
    # torch takes sizes that are equal at first for one, and a head's width is 8.
    terms = {"loss": kit.Term(o.nll, ROWS[:7])}
    with torch.compiler.set_stance("default", force_backend=backend):
        _, found = one_step(tiny_lm(), terms, compile=True, **options)
        model, _ = kit.train(tiny_lm(), NLL, steps=4, batch_size=3, compile=True, **options)
    torch.testing.assert_close(found, one_step(tiny_lm(), terms)[1])
    assert len(graphs) == 1
    assert not any("forward" in vars(module) for module in model.model.modules())


def test_a_rules_shift_has_its_whole_effect_though_it_is_below_the_last_digit_of_bf16():
    def effect(dtype, **options):
        found = []

        def uphill(step):
            here = step.gradient("loss")
            found.append(step.gradient("loss", at=0.01 * here / here.norm()) - here)
            return here

        lm = half_lm(hidden_size=128, intermediate_size=384, initializer_range=0.05)
        lm.model.to(dtype)
        kit.train(lm, {"loss": kit.Term(o.ga, ROWS[:1])}, rule=uphill, steps=1, **options)
        return found[0]

    exact, rough = effect(torch.float32), effect(torch.bfloat16, memory="lean")
    assert rough.dot(exact) / exact.dot(exact) == pytest.approx(1, abs=0.1)
