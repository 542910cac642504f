"""Objectives on the whole next-token distribution."""

import math

from torch import Tensor

from kit.core.tokens import Tokens, kl_divergence


def kl(t: Tokens) -> Tensor:
    """Stay close to the reference: a retain term.

    loss = KL(reference ‖ model) = Σ p_ref (log p_ref − log p) over the vocabulary.

    t: the scored tokens; see `kit.Tokens`.

    Returns a loss per token.

    >>> model, run = kit.train(lm, {"loss": kit.Term(kl, data["retain"])}, steps=1)
    """
    return kl_divergence(t)


def undial(t: Tokens, beta: float = 10.0) -> Tensor:
    """Distil from the reference with the true token demoted (Dong et al., 2025).

    loss = cross-entropy from softmax(z_ref − β · onehot) to the model, where z is the logits.

    t: the scored tokens; see `kit.Tokens`.
    beta: how far the true token's logit is lowered.

    Returns a loss per token.

    >>> model, run = kit.train(lm, kit.method("undial").terms(data), steps=1)
    """

    def cross_entropy(logits: Tensor, ref_logits: Tensor, ids: Tensor) -> Tensor:
        lowered = ref_logits.scatter(-1, ids, ref_logits.gather(-1, ids) - beta)
        return -(lowered.softmax(-1) * logits.log_softmax(-1)).sum(-1)

    return t.map_logits(cross_entropy, ids=t.ids[:, None])


def pdu(t: Tokens) -> Tensor:
    """Flatten the logits (Entesari et al., 2025).

    loss = (max z − mean z)², where z is the logits.

    `kit.method("pdu")` adds the paper's adaptive retain weight.

    t: the scored tokens; see `kit.Tokens`.

    That weight starts at 100. After `dual_warmup` steps, each step sets it to max(0, weight + eta ·
    (retain loss − epsilon)).

    Returns a loss per token.

    >>> model, run = kit.train(lm, kit.method("pdu").terms(data), steps=1)
    """
    return t.map_logits(lambda logits: (logits.amax(-1) - logits.mean(-1)).square())


def me(t: Tokens) -> Tensor:
    """Maximum entropy (Yuan et al., 2025).

    loss = KL(uniform ‖ model) over the vocabulary.

    t: the scored tokens; see `kit.Tokens`.

    Returns a loss per token.

    >>> model, run = kit.train(lm, kit.method("me").terms(data), steps=1)
    """
    return t.map_logits(
        lambda logits: logits.logsumexp(-1) - logits.mean(-1) - math.log(logits.shape[-1])
    )


def ihl(t: Tokens) -> Tensor:
    """Inverted hinge loss: let the runner-up overtake the true token (Cha et al., 2025).

    loss = 1 + p − the largest probability of any other token.

    t: the scored tokens; see `kit.Tokens`.

    Returns a loss per token.

    >>> model, run = kit.train(lm, kit.method("ihl").terms(data), steps=1)
    """

    def hinge(logits: Tensor, ids: Tensor) -> Tensor:
        p = logits.softmax(-1)
        return 1 + p.gather(-1, ids)[:, 0] - p.scatter(-1, ids, 0).amax(-1)

    return t.map_logits(hinge, ids=t.ids[:, None])


def jensun(t: Tokens, refusal: str = "No idea") -> Tensor:
    """Jensen–Shannon divergence to a refusal, repeated along the true answer (Singh et al., 2025).

    The target at each place is certain of one token of the refusal. With q the model's probability
    of that token, loss = log 2 + (q log q − (1 + q) log(1 + q)) / 2.

    t: the scored tokens; see `kit.Tokens`.
    refusal: a short text.

    Returns a loss per token.

    >>> model, run = kit.train(lm, kit.method("jensun", refusal="Unknown").terms(data), steps=1)
    """

    def to_one_token(logits: Tensor, wanted: Tensor) -> Tensor:
        logq = logits.log_softmax(-1).gather(-1, wanted)[:, 0]
        q = logq.exp()
        return math.log(2) + (q * logq - (1 + q) * q.log1p()) / 2

    ids = t.answer_ids(refusal)
    return t.map_logits(to_one_token, wanted=ids[t.position % len(ids), None])


def js(t: Tokens) -> Tensor:
    """Jensen–Shannon divergence to the reference: the retain term of `jensun`.

    loss = (KL(model ‖ m) + KL(reference ‖ m)) / 2, where m is the mean of the two distributions.

    t: the scored tokens; see `kit.Tokens`.

    Returns a loss per token.

    >>> model, run = kit.train(lm, kit.method("ga", retain="js").terms(data), steps=1)
    """

    def jensen_shannon(logits: Tensor, ref_logits: Tensor) -> Tensor:
        logp, logq = logits.log_softmax(-1), ref_logits.log_softmax(-1)
        logm = logp.logaddexp(logq) - math.log(2)
        return (logp.exp() * (logp - logm) + logq.exp() * (logq - logm)).sum(-1) / 2

    return t.map_logits(jensen_shannon)
