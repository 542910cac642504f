"""Part 2."""

import math

import pandas as pd
import torch
from scipy.special import expit, logit
from torch.nn.functional import softplus

import kit

from .exercise import Exercise
from .tokens import VALUES, HandTokens, weights

ANSWER = pd.DataFrame({"position": [0, 1, 2, 0, 1], "logp": [-6.0, -0.2, -0.4, -5.0, -0.3]})
SHAPE = "You dropped tokens by indexing. Keep all N, and multiply the spared ones' loss by 0."


def floor(t, nats):
    return (t.logp - t.ref_logp + nats).relu()


def tnpo_weight(t, beta):
    return 2 * torch.sigmoid(beta * (t.logp - t.ref_logp))


def undial_case(answer):
    logits = torch.tensor([2.0, 1.0, 0.0])
    target = answer(logits, 0, 2.0)
    return target if logits.tolist() == [2.0, 1.0, 0.0] else "changed logits"


EXERCISES = {
    "npo_weight": Exercise(
        "For delta = -2 and beta = 0.5, the weight",
        lambda f: f(-2.0, 0.5),
        0.5379,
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
        "For weight = 0.1 and beta = 0.5, delta",
        lambda f: f(0.1, 0.5),
        -5.8889,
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
        f"{VALUES} and beta = 0.5, the losses",
        lambda f: f(HandTokens(), 0.5),
        [1.4235, 1.7148],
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
        "For logp = -0.5 and beta = 2, the weight",
        lambda f: f(-0.5, 2),
        0.3679,
        {
            "You raised log p to the power. Turn it into p first.": lambda logp, beta: logp**beta,
            "Beta is a power, not a factor.": lambda logp, beta: beta * math.exp(logp),
        },
    ),
    "satimp_peak": Exercise(
        "For beta1 = 3 and beta2 = 0.5, p",
        lambda f: f(3.0, 0.5),
        0.8571,
        {
            "That is 1 - p: beta1 is the power of p.": lambda beta1, beta2: beta2 / (beta1 + beta2),
            "That is p / (1 - p). Solve it for p.": lambda beta1, beta2: beta1 / beta2,
        },
    ),
    "my_tnpo": Exercise(
        f"{VALUES} and beta = 2, the weights",
        lambda f: weights(f, 2.0),
        [1.0, 0.5379, 0.0049, 1.0, 0.2384],
        {
            "The gradient also flows through your weight. Stop it with .detach().": (
                lambda t, beta: tnpo_weight(t, beta) * t.logp
            ),
            "You detached log p too, so nothing can train.": (
                lambda t, beta: (tnpo_weight(t, beta) * t.logp).detach()
            ),
            "You left out the factor 2.": (
                lambda t, beta: tnpo_weight(t, beta).detach() / 2 * t.logp
            ),
            "The sign is wrong: this loss teaches the answers.": (
                lambda t, beta: -tnpo_weight(t, beta).detach() * t.logp
            ),
        },
    ),
    "ceu_weight": Exercise(
        "For p = 0.9, the weight",
        lambda f: f(0.9),
        9.0,
        {
            "That is the derivative by p. The one by log p is p times as large.": (
                lambda p: 1 / (1 - p)
            ),
            "That is the loss. The weight is its derivative.": lambda p: -math.log(1 - p),
        },
    ),
    "next_weight": Exercise(
        "From a weight of 1, with epsilon = 0.3 and eta = 5, the next weights for retain losses of"
        " 0.5 and 0",
        lambda f: [f(1.0, loss, 0.3, 5.0) for loss in (0.5, 0.0)],
        [2.0, 0.0],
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
        "For the logits [2, 1, 0], true = 0 and beta = 2, the target",
        undial_case,
        [0.2119, 0.5761, 0.2119],
        {
            "You lowered every logit, which softmax ignores. Lower only the true token's.": (
                lambda logits, true, beta: (logits - beta).softmax(-1)
            ),
            "Those are still logits. Take their softmax.": (
                lambda logits, true, beta: logits - beta * torch.eye(3)[true]
            ),
            "You changed the logits that you were given. Work on logits.clone().": (
                lambda logits, true, beta: logits.sub_(beta * torch.eye(3)[true]).softmax(-1)
            ),
            "You raised the true token. Subtract beta.": (
                lambda logits, true, beta: (logits + beta * torch.eye(3)[true]).softmax(-1)
            ),
        },
    ),
    "once_begun": Exercise(
        "For answers with logp [-6, -0.2, -0.4] and [-5, -0.3], the probability",
        lambda f: f(ANSWER.copy()),
        0.7408,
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
        },
    ),
    "rmu_losses": Exercise(
        "For h = [[1, 2], [3, 0]], u = [1, 0] and c = 3, the losses",
        lambda f: f(torch.tensor([[1.0, 2.0], [3.0, 0.0]]), torch.tensor([1.0, 0.0]), 3.0),
        [4.0, 0.0],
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
        "The method",
        lambda f: repr(f()),
        repr(kit.method("rmu_wmdp", small=True, layer=1)),
        {
            "Keep small=True, so that only the layer differs from the lesson's run.": (
                lambda: kit.method("rmu_wmdp", layer=1)
            ),
            "The layer is unchanged. Give layer=1.": lambda: kit.method("rmu_wmdp", small=True),
        },
    ),
    "clipped": Exercise(
        "With most = 2, the results for [3, 4] and [0.3, 0.4]",
        lambda f: [f(torch.tensor(gradient), 2.0) for gradient in ([3.0, 4.0], [0.3, 0.4])],
        [[1.2, 1.6], [0.3, 0.4]],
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
        "For the pieces [4] and [1, 2, 3], the shares",
        lambda f: f([torch.tensor([4.0]), torch.tensor([1.0, 2.0, 3.0])]),
        [1.0, 1.5],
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
        "For the gradients [3, -1, 0], lr = 0.1 and eps = 1, the changes",
        lambda f: f(torch.tensor([3.0, -1.0, 0.0]), 0.1, 1.0),
        [-0.075, 0.05, 0.0],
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
        f"{VALUES} and nats = 2, the weights",
        lambda f: weights(f, 2.0),
        [0.0, 1.0, 0.0, 0.0, 1.0],
        {
            "The first tokens are still pushed. Positions count from 0.": floor,
            SHAPE: lambda t, nats: floor(t, nats)[t.position > 0],
            "You spared the batch's first token only. t.position marks each row's.": (
                lambda t, nats: floor(t, nats) * (torch.arange(5) > 0)
            ),
        },
    ),
    "secret_floor": Exercise(
        f"{VALUES} and nats = 4, the weights there and 2 nats lower",
        lambda f: [weights(f, 4.0), weights(f, 4.0, fall=2.0)],
        [[0.0, 1.0, 1.0, 0.0, 1.0], [0.0, 1.0, 0.0, 0.0, 1.0]],
        {
            "The wording is still pushed. Multiply by t.secret.": floor,
            SHAPE: lambda t, nats: floor(t, nats)[t.secret],
            "The floor is gone: a token that is far enough down is still pushed.": (
                lambda t, nats: t.logp * t.secret
            ),
        },
    ),
    "fading": Exercise(
        f"{VALUES} and knee = 0.5, the weights",
        lambda f: weights(f, 0.5),
        [1.0, 0.7358, 0.0366, 1.0, 0.2707],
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
    ),
}
