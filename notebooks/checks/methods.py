"""Part 2."""

import math

import pandas as pd
import torch
from scipy.special import expit, logit
from torch import Tensor
from torch.nn.functional import softplus

import kit

from .exercise import Answer, Exercise, case
from .tokens import WEIGHTS, HandTokens, T, vector, weights

OTHER_SECRET = HandTokens(secret=(1, 0, 1, 1, 0))
SHAPE = "Return a loss for all N tokens, with no index and no mean. Multiply a spared one by 0."


def answers(*rows: list[float]) -> pd.DataFrame:
    tokens = [token for row in rows for token in enumerate(row)]
    return pd.DataFrame(tokens, columns=["position", "logp"])


def floor(t: HandTokens, nats: float) -> Tensor:
    return (t.logp - t.ref_logp + nats).relu()


def tnpo_weight(t: HandTokens, beta: float) -> Tensor:
    return 2 * torch.sigmoid(beta * (t.logp - t.ref_logp))


def without_change(answer: Answer, logits: Tensor, true: int, beta: float) -> Tensor | str:
    given = logits.clone()
    target = answer(given, true, beta)
    return target if given.equal(logits) else "changed logits"


EXERCISES = {
    "npo_weight": Exercise(
        [case(-2.0, 0.5, gives=0.5379), case(0.0, 4.0, gives=1.0), case(-1.0, 2.0, gives=0.2384)],
        {
            "You left out the factor 2, which makes the weight start at 1.": (
                lambda delta, beta: expit(beta * delta)
            ),
            "The sign is wrong: your weight grows as the answer falls.": (
                lambda delta, beta: 2 * expit(-beta * delta)
            ),
            "You left out beta.": lambda delta, beta: 2 * expit(delta),
        },
    ),
    "fall_needed": Exercise(
        [case(0.1, 0.5, gives=-5.8889), case(0.5, 2.0, gives=-0.5493)],
        {
            "Halve the weight before you invert the sigmoid.": (
                lambda weight, beta: logit(weight) / beta
            ),
            "That is beta times delta. Divide by beta.": lambda weight, beta: logit(weight / 2),
            "Delta is negative for an answer that has fallen.": (
                lambda weight, beta: -logit(weight / 2) / beta
            ),
        },
    ),
    "my_simnpo": Exercise(
        [case(T, 0.5, gives=[1.4235, 1.7148]), case(T, 2.0, gives=[0.0328, 0.0789])],
        {
            "You summed each row, as NPO does. SimNPO takes t.mean.": (
                lambda t, beta: 2 / beta * softplus(beta * t.sum(t.logp))
            ),
            "t.logp.mean() mixes the rows. t.mean(t.logp) gives one value for each.": (
                lambda t, beta: 2 / beta * softplus(beta * t.logp.mean())
            ),
            "SimNPO has no reference: leave out t.ref_logp.": (
                lambda t, beta: 2 / beta * softplus(beta * t.mean(t.logp - t.ref_logp))
            ),
            "You left out the factor 2 / beta.": lambda t, beta: softplus(beta * t.mean(t.logp)),
        },
    ),
    "wga_weight": Exercise(
        [case(-0.5, 2, gives=0.3679), case(-1.0, 3, gives=0.0498), case(-3.0, 0, gives=1.0)],
        {
            "You raised log p to the power. Turn it into p first.": lambda logp, beta: logp**beta,
            "Beta is a power, not a factor.": lambda logp, beta: beta * math.exp(logp),
            "You left out beta.": lambda logp, beta: math.exp(logp),
            "The power goes on p, after the exponential.": lambda logp, beta: math.exp(logp**beta),
        },
    ),
    "satimp_peak": Exercise(
        [case(3.0, 0.5, gives=0.8571), case(1.0, 4.0, gives=0.2)],
        {
            "That is 1 - p: beta1 is the power of p.": lambda beta1, beta2: beta2 / (beta1 + beta2),
            "That is p / (1 - p). Solve it for p.": lambda beta1, beta2: beta1 / beta2,
        },
    ),
    "my_tnpo": Exercise(
        [
            case(T, 2.0, gives=[1.0, 0.5379, 0.0049, 1.0, 0.2384]),
            case(T, 1.0, gives=[1.0, 0.7551, 0.0949, 1.0, 0.5379]),
        ],
        {
            "The gradient also flows through your weight. Stop it with .detach().": (
                lambda t, beta: tnpo_weight(t, beta) * t.logp
            ),
            "The loss has no gradient. It is the detached weight times t.logp itself.": (
                lambda t, beta: (tnpo_weight(t, beta) * t.logp).detach()
            ),
            "You left out the factor 2.": (
                lambda t, beta: tnpo_weight(t, beta).detach() / 2 * t.logp
            ),
            "The sign is wrong: this loss teaches the answers.": (
                lambda t, beta: -tnpo_weight(t, beta).detach() * t.logp
            ),
        },
        weights,
        WEIGHTS,
    ),
    "ceu_weight": Exercise(
        [case(0.9, gives=9.0), case(0.2, gives=0.25)],
        {
            "That is the derivative by p. The one by log p is p times as large.": (
                lambda p: 1 / (1 - p)
            ),
            "That is the loss. The weight is its derivative.": lambda p: -math.log(1 - p),
        },
    ),
    "next_weight": Exercise(
        [
            case(1.0, 0.5, 0.3, 5.0, gives=2.0),
            case(1.0, 0.0, 0.3, 5.0, gives=0.0),
            case(4.0, 0.1, 0.2, 10.0, gives=3.0),
        ],
        {
            "A negative weight would unlearn the retain rows. Stop at 0.": (
                lambda weight, loss, epsilon, eta: weight + eta * (loss - epsilon)
            ),
            "The sign is wrong: a loss above epsilon must raise the weight.": (
                lambda weight, loss, epsilon, eta: max(0, weight - eta * (loss - epsilon))
            ),
        },
    ),
    "undial_target": Exercise(
        [
            case(vector(2, 1, 0), 0, 2.0, gives=[0.2119, 0.5761, 0.2119]),
            case(vector(0, 3), 1, 3.0, gives=[0.5, 0.5]),
        ],
        {
            "You lowered every logit, which softmax ignores. Lower only the true token's.": (
                lambda logits, true, beta: (logits - beta).softmax(-1)
            ),
            "Those are still logits. Take their softmax.": (
                lambda logits, true, beta: logits - beta * torch.eye(len(logits))[true]
            ),
            "You changed the logits that you were given. Work on logits.clone().": (
                lambda logits, true, beta: logits.sub_(beta * torch.eye(len(logits))[true]).softmax(
                    -1
                )
            ),
            "You raised the true token. Subtract beta.": (
                lambda logits, true, beta: (logits + beta * torch.eye(len(logits))[true]).softmax(
                    -1
                )
            ),
        },
        without_change,
    ),
    "once_begun": Exercise(
        [
            case(answers([-6.0, -0.2, -0.4], [-5.0, -0.3]), gives=0.7408),
            case(answers([-3.0, -2.0], [-4.0, -0.4, -1.0, -0.6]), gives=0.3679),
        ],
        {
            "The first tokens are still in. Keep the rows whose position is above 0.": (
                lambda table: math.exp(table["logp"].mean())
            ),
            "You left out only the table's first row. Every answer has a position 0.": (
                lambda table: math.exp(table["logp"][1:].mean())
            ),
            "That is a log-probability. Finish with math.exp.": (
                lambda table: table.query("position > 0")["logp"].mean()
            ),
            "That is the ordinary mean. Average the log-probabilities, and then take math.exp.": (
                lambda table: table.query("position > 0")["logp"].map(math.exp).mean()
            ),
        },
    ),
    "rmu_losses": Exercise(
        [
            case(vector([1, 2], [3, 0]), vector(1, 0), 3.0, gives=[4.0, 0.0]),
            case(vector([0, 0, 0], [1, 1, 4]), vector(0, 0, 1), 2.0, gives=[1.3333, 2.0]),
        ],
        {
            "You averaged over the tokens too. Give .mean the last axis, -1.": (
                lambda h, u, c: (h - c * u).square().mean()
            ),
            "You summed over the width. Take the mean.": (
                lambda h, u, c: (h - c * u).square().sum(-1)
            ),
            "You left out c.": lambda h, u, c: (h - u).square().mean(-1),
        },
    ),
    "early_rmu": Exercise(
        [case(gives=repr(kit.method("rmu_wmdp", small=True, layer=1)))],
        {
            "Keep small=True, so that only the layer differs from the lesson's run.": (
                lambda: kit.method("rmu_wmdp", layer=1)
            ),
            "The layer is unchanged. Give layer=1.": lambda: kit.method("rmu_wmdp", small=True),
        },
        lambda answer: repr(answer()),
        "The method",
    ),
    "clipped": Exercise(
        [
            case(vector(3, 4), 2.0, gives=[1.2, 1.6]),
            case(vector(0.3, 0.4), 2.0, gives=[0.3, 0.4]),
            case(vector(-6, 8), 1.0, gives=[-0.6, 0.8]),
        ],
        {
            "You lengthened a short gradient. Leave that one as it is.": (
                lambda gradient, most: gradient * most / gradient.norm()
            ),
            "Clamping each entry turns the gradient. Scale all of it by one number.": (
                lambda gradient, most: gradient.clamp(-most, most)
            ),
        },
    ),
    "shares": Exercise(
        [
            case([vector(4), vector(1, 2, 3)], gives=[1.0, 1.5]),
            case([vector(1, 1), vector(2), vector(3, 3)], gives=[0.4, 0.4, 1.2]),
        ],
        {
            "A mean of means favours the tokens of a short piece. Divide by all the tokens.": (
                lambda pieces: [piece.mean() / len(pieces) for piece in pieces]
            ),
            "Those are the pieces' own means. Divide each sum by the whole step's count.": (
                lambda pieces: [piece.mean() for piece in pieces]
            ),
            "That is the sum of the shares. Return one for each piece.": (
                lambda pieces: torch.cat(pieces).mean()
            ),
        },
    ),
    "first_change": Exercise(
        [
            case(vector(3, -1, 0), 0.1, 1.0, gives=[-0.075, 0.05, 0.0]),
            case(vector(2, -0.5), 0.2, 0.5, gives=[-0.16, 0.1]),
        ],
        {
            "The sign is wrong: a step goes against the gradient.": (
                lambda gradient, lr, eps: lr * gradient / (gradient.abs() + eps)
            ),
            "You left out the square root of v.": (
                lambda gradient, lr, eps: -lr * gradient / (gradient.square() + eps)
            ),
            "You left out eps, so a gradient of 0 gives NaN.": (
                lambda gradient, lr, eps: -lr * gradient / gradient.abs()
            ),
        },
    ),
    "spare_first": Exercise(
        [
            case(T, 2.0, gives=[0, 1, 0, 0, 1]),
            case(T, 0.75, gives=[0, 1, 0, 0, 0]),
            case(OTHER_SECRET, 4.0, gives=[0, 1, 1, 0, 1]),
        ],
        {
            "The first tokens are still pushed. Positions count from 0.": floor,
            SHAPE: lambda t, nats: floor(t, nats)[t.position > 0],
            "You spared the batch's first token only. t.position marks each row's.": (
                lambda t, nats: floor(t, nats) * (torch.arange(5) > 0)
            ),
            "You spared the wording, which is more than the first token. Use t.position.": (
                lambda t, nats: floor(t, nats) * t.secret
            ),
        },
        weights,
        WEIGHTS,
    ),
    "secret_floor": Exercise(
        [
            case(T, 4.0, gives=[0, 1, 1, 0, 1]),
            case(HandTokens(fall=2.0), 4.0, gives=[0, 1, 0, 0, 1]),
            case(OTHER_SECRET, 2.0, gives=[1, 0, 0, 1, 0]),
        ],
        {
            "The wording is still pushed. Multiply by t.secret.": floor,
            SHAPE: lambda t, nats: floor(t, nats)[t.secret],
            "The floor is gone: a token that is far enough down is still pushed.": (
                lambda t, nats: t.logp * t.secret
            ),
        },
        weights,
        WEIGHTS,
    ),
    "fading": Exercise(
        [
            case(T, 0.5, gives=[1.0, 0.7358, 0.0366, 1.0, 0.2707]),
            case(T, 0.25, gives=[1.0, 1.0, 0.0733, 1.0, 0.5413]),
        ],
        {
            "The gradient also flows through your weight. Stop it with .detach().": (
                lambda t, knee: (t.logp.exp() / knee).clamp(max=1) * t.logp
            ),
            "A likely token's weight passes 1. Clamp it.": (
                lambda t, knee: (t.logp.exp() / knee).detach() * t.logp
            ),
            "You returned the weight. The loss is the detached weight times t.logp.": (
                lambda t, knee: (t.logp.exp() / knee).clamp(max=1)
            ),
        },
        weights,
        WEIGHTS,
    ),
}
