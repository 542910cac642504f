"""Whole jobs on CUDA give what they give on the CPU. Only the slow test needs a download."""

import functools

import pytest
import torch

import kit
from kit import objectives as o
from kit import pretraining, rewards
from tests.plain import assert_near, flat
from tests.preference_cases import FTPO, LABELLED, PAIRS
from tests.spying import one_step, weights
from tests.test_gpu import DEVICE, losses
from tests.tiny import ROWS, tiny_lm
from tests.workflows import test_resume

pytestmark = pytest.mark.gpu

DATA = {"forget": ROWS[:4], "retain": ROWS[4:], "general": [{"text": "The old town."}]}


def both(job):
    return job(DEVICE), job("cpu")


@pytest.mark.parametrize(
    ("objective", "rows"),
    [(o.dpo, PAIRS), (o.orpo, PAIRS), (o.kto, LABELLED), (o.ftpo, FTPO), (o.undial, ROWS)],
)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 2e-3), ("bf16", 0.15)])
def test_objectives_on_pairs_and_logits(objective, rows, precision, tolerance):
    def gradient(device, precision):
        lm, other = (tiny_lm(seed=seed, device=device) for seed in (0, 1))
        return one_step(lm, kit.Term(objective, rows), reference=other, precision=precision)[1]

    assert_near(gradient(DEVICE, precision), gradient("cpu", "fp32"), tolerance)


def test_unlearning_and_its_report():
    def report(device):
        options = {"steps": 3, "lr": 1e-2, "precision": "fp32", "max_new_tokens": 6}
        return kit.unlearn(tiny_lm(device=device), DATA, "npo_kl", **options)[1].report

    found, expected = both(report)
    assert found.metrics == pytest.approx(expected.metrics, rel=1e-2)
    assert found.verdict == expected.verdict


def test_an_audit():
    def scores(device):
        texts = [
            [f"{row['question']} {row['answer']}" for row in rows] for rows in (ROWS[:4], ROWS[4:])
        ]
        names = ["loss", "min_k", "min_k_pp", "reference", "grad_norm"]
        audit = kit.audit(
            tiny_lm(device=device), *texts, scores=names, reference=tiny_lm(seed=1, device=device)
        )
        return audit.examples[names].to_numpy().T.copy()

    for found, expected in zip(*both(scores), strict=True):
        assert_near(found, expected, 1e-3)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("auto", 0.05)])
def test_a_reward_model(precision, tolerance, tmp_path):
    tiny_lm().save(tmp_path / "base")

    def history(device, precision):
        model, terms = (
            rewards.load(tmp_path / "base", device=device),
            {"reward": kit.Term(o.reward, PAIRS)},
        )
        return losses(kit.train(model, terms, steps=3, lr=3e-3, precision=precision)[1])

    assert_near(history(DEVICE, precision), history("cpu", "fp32"), tolerance)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("auto", 0.05)])
def test_sentence_pairs(precision, tolerance, tmp_path):
    pytest.importorskip("datasets")
    from tests.pretraining.test_sentence_pairs import corpus, small_bert, tokenizer_of

    units = pretraining.units(corpus(0, 60), tokenizer_of(), tmp_path / "units", unit="sentence")

    def gradient(device, precision):
        term = kit.Term(pretraining.loss, pretraining.pairs(units, max_length=64))
        return one_step(small_bert(device=device), term, precision=precision)[1]

    assert_near(gradient(DEVICE, precision), gradient("cpu", "fp32"), tolerance)


@pytest.mark.parametrize(("first", "then"), [(DEVICE, DEVICE), (DEVICE, "cpu"), ("cpu", DEVICE)])
def test_a_checkpoint_resumes_on_either_device(first, then, tmp_path):
    def train(device, **options):
        return test_resume.train(
            model=functools.partial(tiny_lm, device=device), precision="fp32", **options
        )

    saved = {"checkpoint_dir": tmp_path, "checkpoint_every": 2}
    with pytest.raises(test_resume.Crash):
        train(first, callbacks=[test_resume.crash_at(5)], **saved)
    made = []
    model, run = train(then, callbacks=[lambda lm, run: made.append(run.step)], **saved)
    whole, expected = train("cpu")
    assert made == [5, 6]
    assert_near(losses(run), losses(expected), 1e-3)
    assert_near(weights(model), weights(whole), 2e-3)


@pytest.fixture
def uncompiled():
    """On the simulated device, bitsandbytes would compile its plain kernels for each shape."""
    with torch.compiler.set_stance("force_eager"):
        yield


@pytest.mark.parametrize("bits", [None, 4])
def test_lora_in_fp16_from_loading_to_the_battery_and_the_save(bits, tmp_path, uncompiled):
    if bits:
        pytest.importorskip("bitsandbytes")
    tiny_lm().save(tmp_path / "base")
    lm = kit.load(tmp_path / "base", lora=2, dtype="float16", bits=bits)
    model, run = kit.unlearn(lm, DATA, "npo_kl", steps=3, lr=1e-2, max_new_tokens=2)
    assert (run.status, run.settings["computed_in"]) == ("finished", "fp16")
    assert run.metrics["forget_loss"] > run.report.original.metrics["forget_loss"]
    options = {"n": 2, "steps": 1, "max_new_tokens": 2}
    found = kit.recovery.battery(model, DATA, original=lm, **options)
    assert {"relearning", "quantisation", "matched utility"} <= found.probes.keys()
    model.save(tmp_path / "saved")
    again = kit.evaluate(kit.load(tmp_path / "saved"), DATA, max_new_tokens=0)
    assert again.metrics["forget_loss"] == pytest.approx(run.metrics["forget_loss"], rel=1e-3)


@pytest.mark.slow
def test_the_default_model_gets_the_cpus_gradient_by_default():
    def gradient(device):
        return flat(
            one_step(kit.load("EleutherAI/pythia-14m", device=device), kit.Term(o.nll, ROWS))[
                1
            ].values()
        )

    found, expected = both(gradient)
    assert (found - expected).norm() < 0.01 * expected.norm()


def test_a_real_lack_of_memory_is_explained_and_leaves_nothing_held(quick_collections):
    def greedy(t):
        torch.empty(1 << 42 if steps else 0, device=t.logp.device)
        return t.logp

    lm, steps, held = tiny_lm(device=DEVICE), [], []
    for _ in range(2):
        steps.clear()
        with pytest.raises(
            MemoryError, match=r"backward pass.*micro_batch_size=1. To need less, lower"
        ):
            kit.train(
                lm,
                {"loss": kit.Term(greedy, ROWS)},
                steps=2,
                callbacks=[lambda *_: steps.append(1)],
            )
        held.append(torch.cuda.memory_allocated())
    kit.train(lm, {"loss": kit.Term(o.nll, ROWS)}, steps=1)
    assert held[0] == held[1] == torch.cuda.memory_allocated()
