"""The fast path gives the numbers of the plain computation, and does less work."""

import functools
import random

import pytest
import torch

import kit
from kit import objectives
from kit.core import outputs
from kit.core.rows import Span
from kit.model.scoring import head, scorer
from kit.model.scoring.scorer import ScoreRequest
from tests import plain
from tests.plain import assert_near
from tests.spying import PAIRS, Operations, hooks, one_step, passes
from tests.tiny import ARCHITECTURES, ROWS, tiny_lm

MODELS = [(name, None) for name in ARCHITECTURES] + [
    (name, 2) for name in ("llama", "gpt_neox", "gemma2", "granite")
]
PADDED = {"gemma2", "bloom", "mamba", "mistral"}


@functools.cache
def examined(architecture, lora):
    """A model for tests that leave it alone."""
    return tiny_lm(architecture, lora=lora)


@pytest.fixture
def small_pieces(monkeypatch):
    """Limits under which a few short rows need several passes and chunks, and recompute their
    logits.
    """
    monkeypatch.setitem(outputs.CHUNK_LOGITS, "cpu", 400 * 14)
    monkeypatch.setitem(scorer._PASS_TOKENS, "cpu", 70)
    monkeypatch.setattr(head, "KEPT_LOGITS", 0)


@pytest.mark.parametrize(("architecture", "lora"), MODELS)
def test_a_step_of_several_terms_equals_the_plain_computation(architecture, lora, small_pieces):
    lm, reference = examined(architecture, lora), tiny_lm(architecture, seed=1)
    parts = {
        "npo": (ROWS[:3], 1.0),
        "kl": (ROWS[3:5], 2.0),
        "rmu": (ROWS[5:7], 0.5),
        "idk_dpo": (PAIRS[:2], 0.3),
    }
    terms = {
        name: kit.Term(getattr(objectives, name), rows, weight)
        for name, (rows, weight) in parts.items()
    }
    run, grads = one_step(lm, terms, reference=reference)

    losses = {
        name: plain.loss(name, lm.model, reference.model, lm.tokenizer, parts[name][0])
        for name in parts
    }
    assert run.history.iloc[0].to_dict() == pytest.approx(
        {name: x.item() for name, x in losses.items()}, rel=1e-4
    )
    assert_near(
        grads, plain.gradient(lm.model, sum(parts[name][1] * x for name, x in losses.items()))
    )


@pytest.mark.parametrize(("architecture", "lora"), MODELS)
@torch.no_grad()
def test_every_field_equals_the_plain_computation(architecture, lora):
    lm = examined(architecture, lora)
    expected = plain.forward(lm.model, lm.tokenizer, ROWS)
    spans = [example.spans["answer"] for example in lm.encoder.encode(ROWS)]
    layers = range(len(expected.hidden))
    for fields in (["logp", "top", *layers], []):  # asked for together, and fetched one by one
        (found,) = lm.scorer().run([ScoreRequest(spans, fields)])
        assert_near(found["logp"], expected.logp[expected.mask], 1e-5)
        assert_near(found.project(found["final"]), expected.logits[expected.mask], 1e-5)
        for k in layers:
            assert_near(found[k], expected.hidden[k][expected.mask], 1e-5)


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "mistral", "bloom", "cohere"])
@torch.no_grad()
def test_random_rows_with_shared_prefixes_and_repeats_equal_the_plain_computation(
    architecture, small_pieces
):
    lm, draw = tiny_lm(architecture), random.Random(0)
    for longest in (2, 4, 5, 40):  # either side of Mistral's window of 8, and longer than a pass
        ids = [[draw.choice([5, 6]) for _ in range(draw.randint(1, longest))] for _ in range(24)]
        pairs = list(zip(ids[:12], ids[12:], strict=True))
        expected = plain.forward_ids(lm.model, pairs)
        (found,) = lm.scorer().run([ScoreRequest([Span.after(*pair) for pair in pairs], ["logp"])])
        assert_near(found["logp"], expected.logp[expected.mask], 1e-5)


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
@torch.no_grad()
def test_top_marks_the_likeliest_token(architecture):
    lm = tiny_lm(architecture)
    best = plain.greedy(lm.model, [5, 6], 3, stop=None)
    (found,) = lm.scorer().run(
        [ScoreRequest([Span.after([5, 6], [*best[:2], best[2] + 1])], ["top"])]
    )
    assert found["top"].tolist() == [True, True, False]


@pytest.mark.parametrize("kept", [0, 1 << 26])
@pytest.mark.parametrize("with_bias", [False, True])
def test_the_tiled_head_equals_log_softmax(kept, with_bias, monkeypatch):
    monkeypatch.setitem(head._TILE_LOGITS, "cpu", 1)
    monkeypatch.setattr(head, "KEPT_LOGITS", kept)
    draw = torch.Generator().manual_seed(0)
    hidden, weight, bias = (
        torch.randn(*s, generator=draw).requires_grad_() for s in [(6, 8), (2049, 8), (2049,)]
    )
    # The edges of tiles, a tile of one word, and a repeat.
    ids = torch.tensor([0, 1023, 1024, 2048, 7, 7])
    leaves, pull = [hidden, weight, bias][: 2 + with_bias], torch.randn(6, generator=draw)

    with Operations() as seen:
        found, _ = head.LinearLogits(hidden, weight, bias if with_bias else None).logp(ids)
        grads = torch.autograd.grad(found @ pull, leaves)
    expected = (hidden @ weight.T + bias * with_bias).log_softmax(1)[range(6), ids]
    assert_near(found, expected, 1e-6)
    for grad, wanted in zip(grads, torch.autograd.grad(expected @ pull, leaves), strict=True):
        assert_near(grad, wanted, 1e-5)
    assert (6, 1024) in seen.shapes and (6, 2049) not in seen.shapes


def test_a_memorised_token_keeps_its_distance_from_probability_one():
    hidden, weight, ids = (
        torch.tensor([[1.0]]),
        torch.tensor([[30.0], [0.0], [0.0]]),
        torch.tensor([0]),
    )
    assert head.LinearLogits(hidden, weight, None).logp(ids)[0].item() == pytest.approx(
        -1.87152e-13, rel=1e-4, abs=0
    )
    projected, _ = head.projected_logp(lambda x: x @ weight.T, hidden, ids, 4)
    assert projected.item() == pytest.approx(-1.87152e-13, rel=1e-4, abs=0)


def _lengths(lm, rows):
    return [
        tuple(map(len, plain.encode(lm.tokenizer, row["question"], row["answer"]))) for row in rows
    ]


def _most_logit_rows(lm, objective):
    _ = lm.capabilities
    with Operations() as seen:
        one_step(lm, kit.Term(objective, ROWS))
    # The head's own matrix, of width 16, is not a block of logits.
    return max(
        torch.Size(s[:-1]).numel() for s in seen.shapes if s[-1:] == (400,) and s != (16, 400)
    )


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "bloom"])
def test_the_head_runs_at_scored_positions_only(architecture):
    lm = tiny_lm(architecture)
    assert _most_logit_rows(lm, objectives.ga) == sum(scored for _, scored in _lengths(lm, ROWS))


@pytest.mark.parametrize(
    ("architecture", "objective"), [("llama", "undial"), ("granite", "ga"), ("granite", "kl")]
)
def test_logits_come_in_chunks(architecture, objective, monkeypatch):
    monkeypatch.setitem(outputs.CHUNK_LOGITS, "cpu", 400 * 20)
    assert _most_logit_rows(tiny_lm(architecture), getattr(objectives, objective)) == 20


def test_the_backward_pass_keeps_one_chunk_of_logits(monkeypatch):
    def kept(objective):
        rows = []

        def pack(tensor):
            rows.append(len(tensor) if tensor.shape[1:] == (400,) and len(tensor) != 16 else 0)
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            one_step(tiny_lm(), kit.Term(objective, ROWS))
        return sum(rows)

    whole = kept(objectives.undial)
    monkeypatch.setitem(outputs.CHUNK_LOGITS, "cpu", 400 * 5)
    assert 0 < kept(objectives.undial) < whole / 4


@pytest.mark.parametrize("architecture", [name for name in ARCHITECTURES if name not in PADDED])
def test_terms_share_one_pass_with_no_padding_and_each_prefix_once(architecture):
    lm = tiny_lm(architecture)
    shapes = passes(lm)
    one_step(
        lm,
        {"forget": kit.Term(objectives.ga, ROWS[:4]), "retain": kit.Term(objectives.nll, ROWS[4:])},
    )
    texts = [
        [*prompt, *answer[:-1]]
        for prompt, answer in (plain.encode(lm.tokenizer, *r.values()) for r in ROWS)
    ]
    prefixes = {tuple(text[: end + 1]) for text in texts for end in range(len(text))}
    # A model that scales its logits also runs on one token, to do the scaling itself.
    assert [shape for shape in shapes if shape != (1, 1)] == [(1, len(prefixes))]


@pytest.mark.parametrize("architecture", sorted(PADDED))
@torch.no_grad()
def test_rows_that_cannot_be_packed_are_sorted_by_length(architecture, monkeypatch):
    monkeypatch.setitem(scorer._PASS_TOKENS, "cpu", 60)
    lm = tiny_lm(architecture)
    shapes = passes(lm)
    lm.scorer().run(
        [
            ScoreRequest(
                [Span.after([5] * length, [6]) for length in (10, 30, 9, 29, 11, 12)], ["final"]
            )
        ]
    )
    assert shapes == [(2, 30), (4, 12)]


def test_a_hidden_state_objective_stops_at_its_layer():
    lm = tiny_lm(num_hidden_layers=4)
    ran = [passes(lm, block.mlp) for block in lm.model.model.layers] + [
        passes(lm, lm.model.model.norm)
    ]
    terms = {"forget": objectives.rmu, "retain": objectives.hidden_distance}
    one_step(
        lm, {name: kit.Term(functools.partial(each, layer=2), ROWS) for name, each in terms.items()}
    )
    # Once for the model and once for the reference.
    assert [len(calls) for calls in ran] == [2, 2, 0, 0, 0]


@pytest.mark.parametrize(
    ("architecture", "objective"),
    [("llama", "kl"), ("gpt_neox", "rmu"), ("cohere", "npo"), ("gemma2", "ga")],
)
def test_a_step_uses_fused_adamw_and_reads_no_number_back(architecture, objective):
    lm, counts = examined(architecture, None), []
    with Operations() as seen:
        terms = {"forget": kit.Term(getattr(objectives, objective), ROWS)}
        kit.train(
            lm,
            terms,
            steps=2,
            batch_size=4,
            callbacks=[lambda *_: counts.append(seen.names.copy())],
        )
    step = counts[1] - counts[0]
    assert step["_fused_adamw_"] == 1
    assert (
        not {"_local_scalar_dense", "is_nonzero", "nonzero", "equal", "masked_select"} & step.keys()
    )


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
def test_bf16_autocast_is_close_to_fp32_and_gives_fp32_gradients(architecture):
    lm = tiny_lm(architecture)
    terms = {"a": kit.Term(objectives.ga, ROWS[:2]), "b": kit.Term(objectives.me, ROWS[2:4])}
    (exact, exact_grads), (rough, grads) = (
        one_step(lm, terms, precision=each) for each in ("fp32", "bf16")
    )
    assert rough.history.a[0] != exact.history.a[0]
    assert_near(rough.history.to_numpy().copy(), exact.history.to_numpy().copy(), 0.01)
    assert_near(grads, exact_grads, 0.1)
    assert {grad.dtype for grad in grads.values()} == {torch.float32}


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "granite"])
def test_an_error_inside_a_pass_leaves_no_hook_and_no_changed_setting(architecture):
    lm = tiny_lm(architecture)
    before, block = (
        kit.score(lm, ROWS).records,
        lm.model.get_submodule(f"{lm.capabilities.blocks}.0"),
    )
    count, attention = hooks(lm), lm.model.config._attn_implementation
    with block.register_forward_hook(lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
        kit.train(lm, {"forget": kit.Term(objectives.rmu, ROWS)}, steps=1, inplace=True)
    assert (hooks(lm), lm.model.config._attn_implementation) == (count, attention)
    assert kit.score(lm, ROWS).records == before


def test_a_model_that_names_no_head_is_scored_through_its_logits():
    lm = tiny_lm()
    lm.model.get_output_embeddings = lambda: None
    assert lm.capabilities.head is None
    _, grads = one_step(lm, kit.Term(objectives.nll, ROWS))
    assert_near(
        grads, plain.gradient(lm.model, plain.loss("nll", lm.model, lm.model, lm.tokenizer, ROWS))
    )


def test_a_model_whose_attention_depends_on_the_index_in_the_pass_is_not_packed():
    sizes = {"head_dim": 8, "num_local_experts": 2, "intermediate_size_mlp": 32}
    lm = tiny_lm("llama4_text", no_rope_layers=[1, 0], floor_scale=16, **sizes)
    expected = plain.forward(lm.model, lm.tokenizer, ROWS)
    assert_near(kit.score(lm, ROWS).table.logp.tolist(), expected.logp[expected.mask], 1e-5)


def test_an_adapter_on_the_head_takes_part():
    from peft import LoraConfig, get_peft_model

    base = tiny_lm()
    config = LoraConfig(r=2, target_modules=["lm_head", "v_proj"], init_lora_weights=False)
    lm = kit.LM(get_peft_model(base.model, config), base.tokenizer)
    _, grads = one_step(lm, kit.Term(objectives.nll, ROWS))
    assert_near(
        grads, plain.gradient(lm.model, plain.loss("nll", lm.model, lm.model, lm.tokenizer, ROWS))
    )


def test_cudnn_attention_is_off_in_every_pass_and_the_callers_choice_returns():
    lm, seen = tiny_lm(), []
    lm.model.model.layers[0].mlp.register_forward_hook(
        lambda *_: seen.append(torch.backends.cuda.cudnn_sdp_enabled())
    )
    one_step(lm, kit.Term(objectives.nll, ROWS), activation_checkpointing=True)
    lm.generate(["Who?"], 3)
    kit.score(lm, ROWS)
    assert seen
    assert not any(seen)
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_forward_passes_that_only_keep_other_processes_company_change_no_score():
    lm = tiny_lm()
    spans, own = [each.spans["answer"] for each in lm.encoder.encode(ROWS)], lm.scorer()
    alone = own.field(spans, "logp")
    own.agreed_passes, shapes = (lambda count: count + 2), passes(lm)
    assert torch.equal(own.field(spans, "logp"), alone)
    assert shapes[1:] == [(1, 1), (1, 1)]
