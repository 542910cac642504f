"""The blind baseline (Das et al., 2024): a classifier of the two sides that sees no model."""

from collections.abc import Sequence

import numpy as np

from kit.utils.errors import InputError
from kit.utils.words import WORD_OR_MARK

FOLDS = 5


def _assign_folds(texts: Sequence[str], labels: np.ndarray, seed: int) -> np.ndarray:
    """A fold for each text. Copies share one, so that none is tested after being trained on."""
    import pandas as pd

    groups, distinct = pd.Index([" ".join(text.lower().split()) for text in texts]).factorize()
    sides = [np.unique(groups[labels == label]) for label in (True, False)]
    if min(map(len, sides)) < 2:
        raise InputError(
            f"The blind baseline needs two different texts a side; got {len(sides[0])} and"
            f" {len(sides[1])}."
        )
    shared, random = np.intersect1d(sides[0], sides[1]), np.random.default_rng(seed)
    fold = np.empty(len(distinct), int)
    # Round-robin, with each side's own texts after the shared ones, so that no fold holds all of a
    # side.
    fold[random.permutation(shared)] = np.arange(shared.size) % FOLDS
    for side in sides:
        own = random.permutation(np.setdiff1d(side, shared))
        fold[own] = np.arange(shared.size, side.size) % FOLDS
    return fold[groups]


def scores(
    members: Sequence[str], nonmembers: Sequence[str], *, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Each text's log-odds of being a member, from a classifier that was not trained on it.

    The classifier is a logistic regression on which words a text has, over five folds. An AUC well
    above 0.5 means that the two sides differ in something besides membership, such as their date.
    """
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import PredefinedSplit, cross_val_predict

    texts = [*members, *nonmembers]
    labels = np.arange(len(texts)) < len(members)
    folds = PredefinedSplit(_assign_folds(texts, labels, seed))
    # A word found only in the held-out fold gets weight 0, so one vocabulary for all folds leaks
    # nothing. Presence beats TF-IDF here: a year in half of the texts is just the sort of word that
    # gives a side away.
    counter = CountVectorizer(
        tokenizer=WORD_OR_MARK.findall, token_pattern=None, binary=True, dtype=np.float64
    )
    words = counter.fit_transform(texts)
    # This solver draws nothing, but without a seed it would still advance NumPy's global generator.
    classifier = LogisticRegression(
        solver="liblinear", class_weight="balanced", max_iter=1000, random_state=0
    )
    values = cross_val_predict(classifier, words, labels, cv=folds, method="decision_function")
    return values[labels], values[~labels]
