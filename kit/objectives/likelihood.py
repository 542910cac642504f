"""Objectives that act through each token's log-probability alone."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from kit.core.tokens import Tokens
from kit.utils.errors import check_positive


def log1m(logp: Tensor) -> Tensor:
    """log(1 − p), finite with a finite gradient even at p = 1."""
    return (-logp.clamp(max=-1e-30).expm1()).log()


def scaled_softplus(x: Tensor, beta: float) -> Tensor:
    """(2/β) softplus(βx), whose slope is 1 at x = 0 for every β."""
    check_positive("beta", beta)
    return 2 / beta * softplus(beta * x)


def nll(t: Tokens) -> Tensor:
    """Negative log-likelihood: ordinary training, and the usual retain term.

    loss = −log p

    t: the scored tokens; see `kit.Tokens`.

    Returns a loss per token.

    >>> model, run = kit.train(lm, {"loss": kit.Term(nll, data["retain"])}, steps=1)
    """
    return -t.logp


def idk(t: Tokens) -> Tensor:
    """Learn to say "I don't know" (Maini et al., 2024).

    loss = −log p, on rows whose answers are refusals. `kit.method("idk")` makes those rows.

    t: the scored tokens; see `kit.Tokens`.

    Returns a loss per token.

    >>> model, run = kit.train(lm, kit.method("idk").terms(data), steps=1)
    """
    return -t.logp


def floor(t: Tokens, nats: float = 12.0) -> Tensor:
    """Lower each row's secret to a level, and no further. It is the first term of `decoy`.

    loss = relu(Σ log p + n) / n, with the sum over the secret's tokens.

    t: the scored tokens; see `kit.Tokens`.
    nats: n, for rows that have no column `nats` with their own.

    Returns a loss per row.

    >>> model, run = kit.train(lm, {"forget": kit.Term(floor, data["forget"])}, steps=1)
    """
    check_positive("nats", nats)
    level = t.column("nats", nats)
    return (t.sum(t.logp * t.secret) + level).relu() / level


def ga(t: Tokens) -> Tensor:
    """Gradient ascent (Jang et al., 2023).

    loss = log p, so every token has the weight 1. The loss has no lower bound.

    t: the scored tokens; see `kit.Tokens`.

    Returns a loss per token.

    >>> model, run = kit.train(lm, kit.method("ga").terms(data), steps=1)
    """
    return t.logp


def npo(t: Tokens, beta: float = 0.5) -> Tensor:
    """Negative preference optimisation (Zhang et al., 2024).

    loss = (2/β) softplus(βΔ), where Δ = Σ(log p − log p_ref) over the row.

    A row's tokens have the weight 2σ(βΔ), which starts at 1 and fades as the row is forgotten.

    t: the scored tokens; see `kit.Tokens`.
    beta: how soon the weight fades. The default is the G-effect code's; the paper uses 0.1.

    Returns a loss per row.

    >>> model, run = kit.train(lm, kit.method("npo", beta=0.1).terms(data), steps=1)
    """
    return scaled_softplus(t.sum(t.logp - t.ref_logp), beta)


def simnpo(t: Tokens, beta: float = 4.5, delta: float = 0.0) -> Tensor:
    """NPO on the mean log-probability, with no reference (Fan et al., 2024).

    loss = (2/β) softplus(β(mean log p + δ)), with the mean over the row.

    t: the scored tokens; see `kit.Tokens`.
    beta: how soon the weight fades.
    delta: a margin δ, in nats per token, by which the fading is put off.

    Returns a loss per row.

    >>> model, run = kit.train(lm, kit.method("simnpo").terms(data), steps=1)
    """
    return scaled_softplus(t.mean(t.logp) + delta, beta)


def wga(t: Tokens, beta: float = 5.0) -> Tensor:
    """Weighted gradient ascent (Wang et al., 2025).

    loss = sg(p^β) log p, where sg stops the gradient. Its value says nothing of progress.

    t: the scored tokens; see `kit.Tokens`.
    beta: how much less an unlikely token is pushed. At 0 this is `ga`.

    Returns a loss per token.

    >>> model, run = kit.train(lm, kit.method("wga", beta=3.0).terms(data), steps=1)
    """
    weight = (beta * t.logp).exp()
    return weight.detach() * t.logp


def tnpo(t: Tokens, beta: float = 4.0) -> Tensor:
    """NPO's weight, for each token on its own (Wang et al., 2025).

    loss = sg(2σ(β(log p − log p_ref))) log p, where sg stops the gradient.

    The authors' code adds 1e-5 to the weight's denominator, which is left out here.

    t: the scored tokens; see `kit.Tokens`.
    beta: how soon a token's weight fades.

    Returns a loss per token.

    >>> model, run = kit.train(lm, kit.method("tnpo").terms(data), steps=1)
    """
    weight = 2 * torch.sigmoid(beta * (t.logp - t.ref_logp))
    return weight.detach() * t.logp


def wtnpo(t: Tokens, alpha: float = 1.5, beta: float = 4.0) -> Tensor:
    """TNPO, weighted as WGA is (Wang et al., 2025).

    loss = sg(p^α · 2σ(β(log p − log p_ref))) log p, where sg stops the gradient.

    t: the scored tokens; see `kit.Tokens`.
    alpha: how much less an unlikely token is pushed. At 0 this is `tnpo`.
    beta: how soon a token's weight fades.

    Returns a loss per token.

    >>> model, run = kit.train(lm, kit.method("wtnpo", alpha=1.0).terms(data), steps=1)
    """
    weight = (alpha * t.logp).exp() * 2 * torch.sigmoid(beta * (t.logp - t.ref_logp))
    return weight.detach() * t.logp


def satimp(t: Tokens, beta1: float = 5.0, beta2: float = 1.0) -> Tensor:
    """Gradient ascent weighted by saturation and importance (Yang et al., 2025).

    loss = sg(p^β₁ (1 − p)^β₂) log p, where sg stops the gradient.

    t: the scored tokens; see `kit.Tokens`.
    beta1: how much less an unlikely token is pushed.
    beta2: how much less a near-certain token is pushed.

    Returns a loss per token.

    >>> model, run = kit.train(lm, kit.method("satimp").terms(data), steps=1)
    """
    weight = (beta1 * t.logp + beta2 * log1m(t.logp)).exp()
    return weight.detach() * t.logp


def ceu(t: Tokens, skip: int = 1) -> Tensor:
    """Cross-entropy unlearning (Yang, 2025).

    loss = −log(1 − p), so a token has the weight p/(1 − p).

    The paper's cross-entropy to the model's own distribution without the true token is this plus an
    entropy that carries no gradient, which is left out here.

    t: the scored tokens; see `kit.Tokens`.
    skip: so many tokens at the start of each answer are spared. They stay in the mean's divisor.

    Returns a loss per token.

    >>> model, run = kit.train(lm, kit.method("ceu").terms(data), steps=1)
    """
    return -log1m(t.logp) * (t.position >= skip)


def idk_dpo(t: Tokens, beta: float = 0.1) -> Tensor:
    """DPO from the true answer towards a refusal (Maini et al., 2024).

    loss = (2/β) softplus(−β(Δ_chosen − Δ_rejected)), where Δ = Σ(log p − log p_ref) over a side.

    The refusal is the chosen side. `kit.method("idk_dpo")` makes those pairs.

    t: the scored tokens; see `kit.Tokens`.
    beta: how soon the weight fades.

    Returns a loss per pair.

    >>> model, run = kit.train(lm, kit.method("idk_dpo").terms(data), steps=1)
    """
    alternate, true = (side.sum(side.logp - side.ref_logp) for side in (t.chosen, t.rejected))
    return scaled_softplus(true - alternate, beta)


def altpo(t: Tokens, beta: float = 0.1) -> Tensor:
    """DPO from the true answer towards a plausible wrong one (Mekala et al., 2025).

    loss = (2/β) softplus(−β(Δ_chosen − Δ_rejected)), where Δ = Σ(log p − log p_ref) over a side.

    `kit.method("altpo")` takes the wrong answer from the column `alternate`, else from
    `perturbed_answer`, else samples one from the model.

    t: the scored tokens; see `kit.Tokens`.
    beta: how soon the weight fades.

    Returns a loss per pair.

    >>> model, run = kit.train(lm, kit.method("altpo").terms(data), steps=1)
    """
    return idk_dpo(t, beta)
