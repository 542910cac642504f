"""The reference is the model before training, whether it is cached, live, or spilled to disk."""

import copy
import math
import tempfile

import pytest
import torch

import kit
from kit import objectives as o
from kit.core.rows import Span
from kit.model import reference as caching
from kit.model.reference import ReferenceCache
from kit.model.scoring.scorer import ScoreRequest
from tests import plain
from tests.plain import assert_near
from tests.spying import one_step, passes, same_weights, weights
from tests.tiny import ROWS, tiny_lm, tiny_tokenizer

AT_THE_REFERENCE = 4 * math.log(2)  # npo at β = 0.5
TERMS = {
    "npo": kit.Term(o.npo, ROWS[:4]),
    "kl": kit.Term(o.kl, ROWS[4:]),
    "hidden": kit.Term(o.hidden_distance, ROWS[2:6]),
}
OPTIONS = {"steps": 5, "batch_size": 2, "lr": 1e-2}


def test_a_reference_free_method_never_runs_the_reference():
    reference = tiny_lm(seed=1)
    shapes = passes(reference)
    terms = {
        name: kit.Term(getattr(o, name), ROWS) for name in ("wga", "simnpo", "me", "pdu", "rmu")
    }
    one_step(tiny_lm(), terms, reference=reference)
    assert shapes == []


@pytest.mark.parametrize("objective", [o.npo, o.kl])
def test_the_reference_runs_once_a_row(objective):
    reference = tiny_lm(seed=1)
    shapes = passes(reference)
    kit.train(
        tiny_lm(), {"a": kit.Term(objective, ROWS[:3])}, epochs=3, batch_size=1, reference=reference
    )
    assert sorted(length for _, length in shapes) == sorted(
        reference.length(row) - 1 for row in ROWS[:3]
    )


def test_a_cached_reference_is_not_stale_after_shuffling():
    lm, rows = tiny_lm(), [{**row, "number": number} for number, row in enumerate(ROWS[:4])]
    batches = []

    def npo(t):
        batches.append([ROWS[number] for number in t.column("number")])
        return o.npo(t)

    _, run = kit.train(
        lm, {"npo": kit.Term(npo, rows)}, warmup=0, schedule="constant", clip=None, **OPTIONS
    )
    steps = batches[-5:]
    assert steps[:2] != steps[2:4]
    _, log = plain.train(
        lm.model,
        lambda model, k: plain.loss("npo", model, lm.model, lm.tokenizer, steps[k]),
        5,
        1e-2,
    )
    assert run.history.npo.tolist() == pytest.approx([loss for loss, _, _ in log], rel=1e-3)


def test_an_edited_row_is_noticed():
    lm, row = tiny_lm(), dict(ROWS[0])
    cache = ReferenceCache(lm.scorer)
    for row["answer"] in ("Paris", "Lagos"):
        (found,) = cache.outputs(
            [ScoreRequest([lm.encoder.encode([row])[0].spans["answer"]], ["logp"])]
        )
        expected = plain.forward(lm.model, lm.tokenizer, [row])
        assert_near(found["logp"], expected.logp[expected.mask])
        assert not found["logp"].requires_grad


def test_the_cache_keeps_hidden_states_for_kl_and_stops_at_its_limit(monkeypatch):
    lm = tiny_lm()
    spans = [Span.after([5], [token] * 10) for token in range(10, 20)]
    # Four rows of hidden states fit. One row of logits, at 16,000 bytes, would not.
    monkeypatch.setattr(caching, "CACHE_BYTES", 3000)
    cache, shapes = ReferenceCache(lm.scorer), passes(lm)
    first, second = (cache.outputs([ScoreRequest(spans, ["final"])])[0]["final"] for _ in range(2))
    assert shapes == [(1, 1 + 10 * 9), (1, 1 + 6 * 9)]
    assert_near(second, first)


def test_a_full_cache_changes_no_result(monkeypatch):
    _, cached = kit.train(tiny_lm(), TERMS, **OPTIONS)
    monkeypatch.setattr(caching, "CACHE_BYTES", 0)
    _, live = kit.train(tiny_lm(), TERMS, **OPTIONS)
    assert live.history.to_numpy() == pytest.approx(cached.history.to_numpy(), rel=1e-3, abs=1e-5)


@pytest.mark.parametrize(
    ("architecture", "limit"), [("llama", 1 << 30), ("llama", 0), ("cohere", 2000)]
)
def test_in_place_equals_a_second_model_and_spills_past_the_limit(architecture, limit, monkeypatch):
    lm, files, real = tiny_lm(architecture), [], tempfile.TemporaryFile
    watching = {
        "record": ROWS[6:],
        "g_effect": {"forget": ROWS[:2], "retain": ROWS[2:4]},
        "eval_every": 5,
    }
    _, expected = kit.train(lm, TERMS, **OPTIONS, **watching)
    monkeypatch.setattr(caching, "CACHE_BYTES", limit)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: files.append(real()) or files[-1])
    monkeypatch.setattr(kit.LM, "copy", lambda *_: pytest.fail("a second model was made"))

    learner, run = kit.train(lm, TERMS, inplace=True, **OPTIONS, **watching)
    assert learner is lm and run.history.kl.iloc[-1] > 0.01
    assert run.history.to_numpy() == pytest.approx(expected.history.to_numpy(), rel=1e-3, abs=1e-5)
    assert run.tokens.ref_logp.tolist() == pytest.approx(expected.tokens.ref_logp.tolist())
    assert run.g_effects.unlearning.tolist() == pytest.approx(
        expected.g_effects.unlearning.tolist(), rel=1e-2
    )
    assert [file.closed for file in files] == [True] * (limit < 1 << 30)


def test_in_place_computes_only_the_scheduled_rows():
    lm = tiny_lm()
    shapes = passes(lm)
    kit.train(lm, {"npo": kit.Term(o.npo, ROWS)}, steps=2, batch_size=1, inplace=True)
    assert len(shapes) == 4 and shapes[:2] == shapes[2:]


def test_an_aliased_reference_does_not_drift_in_place():
    lm = tiny_lm()
    _, expected = kit.train(lm, TERMS, **OPTIONS)
    _, run = kit.train(lm, TERMS, inplace=True, reference=kit.LM(lm.model, lm.tokenizer), **OPTIONS)
    assert run.history.to_numpy() == pytest.approx(expected.history.to_numpy(), rel=1e-3, abs=1e-5)


def test_in_place_leaves_a_model_that_shared_its_weights_alone():
    lm = tiny_lm()
    child, _ = kit.train(lm, {"a": kit.Term(o.nll, ROWS)}, steps=1, trainable="lm_head")
    for changed, other in ((lm, child), (child, lm)):
        before = weights(other)
        kit.train(changed, {"a": kit.Term(o.nll, ROWS)}, steps=1, inplace=True)
        assert same_weights(weights(other), before)


def test_in_place_refuses_what_it_cannot_compute_first():
    with pytest.raises(kit.InputError, match="needs reference="):
        kit.train(tiny_lm(), {"npo": kit.Term(o.npo, iter(ROWS))}, inplace=True)
    with pytest.raises(kit.InputError, match="computed before training"):
        one_step(
            tiny_lm(),
            kit.Term(lambda t: t.logp - (t.ref_logp if len(t.ids) > 20 else 0), ROWS),
            inplace=True,
        )


@pytest.mark.parametrize("inplace", [False, True])
def test_adapter_off_is_not_taken_for_the_reference(inplace):
    taught, _ = kit.train(tiny_lm(lora=2), {"a": kit.Term(o.nll, ROWS)}, steps=2, lr=1e-2)
    _, run = kit.train(taught, TERMS, inplace=inplace, **OPTIONS)
    assert run.history.iloc[0].tolist() == pytest.approx([AT_THE_REFERENCE, 0, 0], abs=1e-4)
    assert run.history.kl.iloc[-1] > 1e-3


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ({"architecture": "gpt2", "resid_pdrop": 0.5}, {}),
        ({"dtype": torch.bfloat16}, {}),
        ({"dtype": torch.bfloat16}, {"trainable": "mlp"}),
        ({"dtype": torch.bfloat16, "lora": 2}, {}),
        ({}, {"precision": "bf16"}),
    ],
    ids=["dropout", "bf16 checkpoint", "partly trained", "lora", "autocast"],
)
def test_the_log_ratio_starts_at_zero(model, options):
    lm = tiny_lm(**model)
    lm.model.train()
    run, _ = one_step(lm, kit.Term(lambda t: (t.logp - t.ref_logp).abs(), ROWS), **options)
    assert run.history.loss[0] < 1e-6


def test_model_roles_the_retrained_model_is_not_the_reference():
    data = {"forget": ROWS[:2], "retain": ROWS[2:4]}
    _, run = kit.unlearn(tiny_lm(), data, "npo", retrained=tiny_lm(seed=1), steps=1, report=False)
    assert run.history.forget[0] == pytest.approx(AT_THE_REFERENCE, abs=1e-4)


def test_a_reference_with_other_token_ids_is_refused():
    lm, renamed = tiny_lm(), copy.deepcopy(tiny_tokenizer())
    renamed.get_vocab = lambda: {**lm.tokenizer.get_vocab(), "<s>": 1, "</s>": 0}
    for reference in (
        tiny_lm(tokenizer=tiny_tokenizer("sentencepiece")),
        tiny_lm(tokenizer=renamed),
    ):
        with pytest.raises(kit.InputError, match="different vocabularies"):
            one_step(lm, TERMS, reference=reference)
        with pytest.raises(kit.InputError, match="different vocabularies"):
            kit.token_weights(o.npo, lm, ROWS, reference=reference)
