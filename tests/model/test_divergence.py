"""The tiled KL divergence equals the plain one."""

import pytest
import torch

import kit
from kit.model.scoring import head
from tests.plain import assert_near
from tests.spying import Operations, one_step
from tests.tiny import ROWS, tiny_lm


def projection(seed, width=8, scale=1.0, offset=None):
    draw = torch.Generator().manual_seed(seed)
    hidden, weight, bias = (
        torch.randn(*shape, generator=draw) for shape in [(6, width), (2049, width), (2049,)]
    )
    bias = None if offset is None else (bias + offset).requires_grad_()
    return head.LinearLogits((scale * hidden).requires_grad_(), weight.requires_grad_(), bias)


def log_probabilities(of):
    return (
        of.hidden.double() @ of.weight.double().T + (0 if of.bias is None else of.bias.double())
    ).log_softmax(1)


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setitem(head._TILE_LOGITS, "cpu", 1)


@pytest.mark.parametrize("kept", [0, 1 << 26])
@pytest.mark.parametrize(("scale", "offset"), [(1.0, None), (1.0, 0.0), (30.0, None), (1.0, 200.0)])
def test_values_and_gradients_equal_log_softmax_in_double_precision(
    kept, scale, offset, monkeypatch
):
    monkeypatch.setattr(head, "KEPT_LOGITS", kept)
    own, reference = projection(0, 8, scale, offset), projection(1, 5, scale, offset)
    leaves, pull = [x for x in own if x is not None], torch.linspace(-1, 2, 6)
    p, q = log_probabilities(reference).detach(), log_probabilities(own)
    expected = (p.exp() * (p - q)).sum(1)
    wanted = torch.autograd.grad(expected @ pull.double(), leaves)

    with Operations() as seen:
        found = own.divergence_from(reference)
        for _ in range(2):  # the first backward pass overwrites the tiles that were kept
            for grad, each in zip(
                torch.autograd.grad(found @ pull, leaves, retain_graph=True), wanted, strict=True
            ):
                assert_near(grad, each, 5e-5)
    assert_near(found, expected, 1e-5)
    assert (6, 1024) in seen.shapes and (6, 2049) not in seen.shapes
    assert torch.autograd.grad(found.sum(), reference.weight, allow_unused=True) == (None,)


def test_a_model_is_at_exactly_no_distance_from_itself():
    own = projection(0, offset=200.0)
    found = own.divergence_from(projection(0, offset=200.0))
    assert not found.any()
    assert not any(grad.any() for grad in torch.autograd.grad(found.sum(), list(own)))


@pytest.mark.parametrize(
    ("architecture", "tiled"), [("llama", True), ("phi", True), ("granite", False)]
)
def test_kl_is_tiled_where_the_head_is_linear(architecture, tiled):
    counts = []
    with Operations() as seen:
        record = [lambda *_: counts.append(seen.names["_log_softmax_backward_data"])]
        one_step(tiny_lm(architecture), kit.Term(kit.objectives.kl, ROWS), callbacks=record)
    assert counts == [0 if tiled else 1]
