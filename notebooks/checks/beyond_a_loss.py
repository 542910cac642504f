"""Part 3."""

import pandas as pd
import torch

from .exercise import Exercise

EDITS = pd.DataFrame(
    {"forget_prob": [1.0, 0.7, 0.4, 0.1], "retain_prob": [0.99, 0.95, 0.85, 0.3]},
    index=[0, 1.5, 2.5, 4],
)


def vector(*values):
    return torch.tensor(values, dtype=torch.float)


def projected(forget, retain):
    return forget - min(forget.dot(retain), 0) / retain.dot(retain) * retain


EXERCISES = {
    "predicted_change": Exercise(
        "For an effect of -40 and eta = 0.01, the change",
        lambda f: f(-40.0, 0.01),
        0.4,
        {
            "The sign is wrong: a step goes against the gradient.": lambda effect, eta: (
                eta * effect
            ),
            "You left out the step's size.": lambda effect, eta: -effect,
        },
    ),
    "best_group": Exercise(
        "For the effects a = (-100, -50), b = (-30, -3) and c = (-2, -1), the name",
        lambda f: f(
            pd.DataFrame(
                {"unlearning": [-100, -30, -2], "retaining": [-50, -3, -1]}, index=["a", "b", "c"]
            )
        ),
        "b",
        {
            "That group unlearns most, but harms most too. Compare the ratio of its effects.": (
                lambda table: table["unlearning"].idxmin()
            ),
            "That group harms least because it does least. Compare the ratio of its effects.": (
                lambda table: table["retaining"].idxmax()
            ),
        },
    ),
    "repairing": Exercise(
        "With retain = [0, 2], the results for forget = [1, -1] and [1, 1]",
        lambda f: [f(vector(1, second), vector(0, 2)) for second in (-1, 1)],
        [[1.0, 2.0], [1.0, 3.0]],
        {
            "That is GRU alone. Add the retain gradient to it.": projected,
            "That is the plain sum. Remove the conflict first.": (
                lambda forget, retain: forget + retain
            ),
            "You project even when the two agree. Do it only if their dot product is negative.": (
                lambda forget, retain: (
                    forget - forget.dot(retain) / retain.dot(retain) * retain + retain
                )
            ),
        },
    ),
    "edited": Exercise(
        "For a weight that goes from 1 to 1.5 in tuning, and alpha = 4, the new weight",
        lambda f: f(1.0, 1.5, 4.0),
        -1.0,
        {
            "That adds the task vector, which teaches more. Subtract it.": (
                lambda target, tuned, alpha: target + alpha * (tuned - target)
            ),
            "The task vector is tuned - target, not the tuned weights themselves.": (
                lambda target, tuned, alpha: target - alpha * tuned
            ),
        },
    ),
    "largest_safe": Exercise(
        "For alphas 0, 1.5, 2.5 and 4 that keep 0.99, 0.95, 0.85 and 0.3, and least = 0.8, alpha",
        lambda f: f(EDITS.copy(), 0.8),
        2.5,
        {
            "That alpha keeps the most. Take the largest one that keeps enough.": (
                lambda edits, least: edits["retain_prob"].idxmax()
            ),
            "That alpha forgets most, but keeps too little. Filter on retain_prob first.": (
                lambda edits, least: edits["forget_prob"].idxmin()
            ),
        },
    ),
    "distillation_loss": Exercise(
        "For teacher = [0.9, 0.1] and student = [0.5, 0.5], the loss",
        lambda f: f(vector(0.9, 0.1), vector(0.5, 0.5)),
        0.3681,
        {
            "The two are swapped: the teacher's probabilities weight the sum.": (
                lambda teacher, student: (student * (student / teacher).log()).sum()
            ),
            "That is the cross-entropy, which is not 0 for a perfect student.": (
                lambda teacher, student: -(teacher * student.log()).sum()
            ),
            "Sum over the vocabulary, where you took the mean.": (
                lambda teacher, student: (teacher * (teacher / student).log()).mean()
            ),
        },
    ),
}
