"""`kit.audit`: checks its inputs, and runs the scores and the blind baseline."""

import random
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from kit.core.trace import name_of
from kit.evaluation.membership import custom
from kit.evaluation.membership.scores import SCORES, Attacks, AuditOptions
from kit.evaluation.membership.texts import AuditText, read_texts
from kit.evaluation.scores import RowRecord
from kit.metrics import blind, roc
from kit.model.lm import LM, check_language_model, check_lm
from kit.model.scoring.scorer import target_ids
from kit.results.audit import BLIND, COLUMNS, Audit, TokenEvidence, chance_sd
from kit.utils.errors import InputError, check_count, check_share, unknown_name, warn
from kit.utils.interrupts import interruptible

Score = str | Callable[[Any], Any]
ByText = dict[str, AuditText]  # the first row of a side with each text

_DEFAULT = ("loss", "zlib", "lowercase", "min_k", "min_k_pp")
_SHOTS = 12
# The option that a score cannot do without, and what to give for it.
_NEEDS = {
    "reference": ("reference", "a model from kit.load that did not see the members"),
    "dc_pdd": ("corpus", "texts like those that the model was trained on, to count tokens in"),
    "neighbour": ("masked_lm", "a masked language model such as 'bert-base-uncased'"),
}
# The scores that read each option.
_READERS = {
    "reference": ("reference",),
    "corpus": ("dc_pdd",),
    "masked_lm": ("neighbour",),
    "prefix": ("recall",),
    "neighbours": ("neighbour",),
    "k": ("min_k", "min_k_pp"),
}
# The blind AUC may exceed 0.5 by this many standard deviations of a chance AUC. Its folds share
# training rows, so it varies 1.2 to 1.4 times as much: this is at least 2.5 of its own deviations.
_BLIND_MARGIN = 3.5


def _choose_scores(scores: Any, options: AuditOptions) -> dict[str, Score]:
    """The scores by name. Each must have the options it needs, and each option a score."""
    given = [option for option, value in options._asdict().items() if value is not None]
    if scores is None:
        implied = [name for option in given for name in _READERS[option]]
        scores = [name for name in SCORES if name in _DEFAULT or name in implied]
    if isinstance(scores, str) or not isinstance(scores, Iterable):
        scores = SCORES if scores == "all" else [scores]
    if isinstance(scores, Mapping):
        named = list(scores.items())
    else:
        named = [(name_of(each) if callable(each) else each, each) for each in scores]
    chosen: dict[str, Score] = {}
    for name, score in named:
        if not callable(score) and score not in SCORES:
            raise unknown_name("score", score, [*SCORES, "a function of t"])
        taken = (*chosen, BLIND, *COLUMNS)
        if not isinstance(name, str) or name in taken or (name in SCORES and score != name):
            raise InputError(
                f"A score cannot be named {name!r:.60}. Give each its own name: scores={{'mine':"
                " fn}."
            )
        if isinstance(score, str) and score in _NEEDS and _NEEDS[score][0] not in given:
            raise InputError("The score {!r} needs {}=: {}.".format(score, *_NEEDS[score]))
        chosen[name] = score
    if not chosen:
        raise InputError("Give at least one score, or leave scores= out.")
    # A user's function may read the reference.
    wanted = {"reference" if callable(score) else score for score in chosen.values()}
    for option in given:
        if wanted.isdisjoint(_READERS[option]):
            raise InputError(
                f"{option}= is for the score {_READERS[option][0]!r}, which is not among those"
                " asked for."
            )
    return chosen


def _choose_shots(
    prefix: Any, inside: ByText, nonmembers: list[AuditText], seed: int
) -> list[AuditText]:
    """The known non-members that `recall` puts before every row."""
    outside = {text.whole: text for text in nonmembers}
    if prefix is None or isinstance(prefix, Real):
        check_count("prefix", prefix, optional=True)
        count = int(prefix) if isinstance(prefix, Integral) else _SHOTS
        candidates = sorted(outside.keys() - inside.keys())
        if len(candidates) <= count:
            raise InputError(
                f"recall takes {count} non-members for its prefix and needs more to test, but there"
                f" are {len(candidates)}. Give a smaller number as prefix=, or other known"
                " non-members."
            )
        return [outside[whole] for whole in random.Random(seed).sample(candidates, count)]
    shots = list(read_texts(prefix, "prefix"))
    for shot in shots:
        if shot.whole in inside:
            raise InputError(
                f"{shot.where} is also {inside[shot.whole].where}. The prefix must be non-members."
            )
    if outside.keys() <= {shot.whole for shot in shots}:
        raise InputError("Every non-member is in recall's prefix, so none is left to test.")
    return shots


def _blind_baseline(
    sides: list[list[str]], seed: int, warnings: list[str], notes: list[str]
) -> np.ndarray:
    """The blind baseline's value per row. It adds a warning if that beats chance."""
    try:
        values = blind.scores(*sides, seed=seed)
    except InputError as error:
        notes.append(f"{error} So the sides were not compared.")
        return np.full(sum(map(len, sides)), np.nan)
    auc = roc.auc(*values)
    limit = 0.5 + _BLIND_MARGIN * chance_sd(*(len(set(side)) for side in sides))
    if auc > limit:
        warnings.append(
            f"The blind baseline, which never sees the model, has an AUC of {auc:.2f}, where chance"
            f" seldom passes {limit:.2f}. The sides differ in more than membership, such as date or"
            " topic, and any score may be reading that. Draw both from one pool, or compare with a"
            " model that saw neither."
        )
    if limit >= 1:
        notes.append("With so few texts, the blind baseline cannot show that the sides differ.")
    return np.concatenate(values)


def _drop_members(rows: list[AuditText], inside: ByText, warnings: list[str]) -> list[AuditText]:
    """The `rows` that are not among the members. It adds to `warnings` if any were."""
    if shared := [text for text in rows if text.whole in inside]:
        first = f"The first is {shared[0].where}, the same as {inside[shared[0].whole].where}."
        if len(shared) == len(rows):
            raise InputError(f"All the non-members are members too. {first}")
        warnings.append(
            f"{len(shared)} of the non-members are members too, and are left out. {first}"
        )
    return [text for text in rows if text.whole not in inside]


def _run_score(attacks: Attacks, name: str, score: Score) -> np.ndarray:
    if isinstance(score, str):
        values, cause = getattr(attacks, score)(), " The model's outputs are not finite."
    else:
        values, cause = custom.run_function(attacks, name, score), ""
    if np.isnan(values).any():
        where = attacks.texts[np.isnan(values).argmax()].where
        raise InputError(f"{where}: the score {name!r} is NaN, so it cannot be ranked.{cause}")
    if score == "recall":
        shots = {shot.whole for shot in attacks.shots}
        if left := [at for at, text in enumerate(attacks.texts) if text.whole in shots]:
            attacks.notes.append(
                f"{name} is tested without the {len(left)} non-members that make its prefix."
            )
            values[left] = np.nan
    return values


def _describe_rows(attacks: Attacks, members: int) -> list[RowRecord]:
    records = []
    for number, (text, windows) in enumerate(zip(attacks.texts, attacks.windows, strict=True)):
        side, row = ("member", number) if number < members else ("nonmember", number - members)
        record = {"side": side, "row": row}
        if text.prompt is not None:
            record["question"] = text.question
        sizes = {"words": len(text.text.split()), "tokens": len(target_ids(windows))}
        records.append({**record, "text": text.text, **sizes})
    return records


@interruptible
def audit(
    lm: LM,
    members: Iterable[Any],
    nonmembers: Iterable[Any],
    *,
    scores: Score | Iterable[Score] | Mapping[str, Score] | None = None,
    reference: LM | None = None,
    corpus: Iterable[Any] | None = None,
    masked_lm: Any = None,
    prefix: int | Iterable[Any] | None = None,
    k: float | None = None,
    neighbours: int | None = None,
    seed: int = 0,
) -> Audit:
    """Measure how well a model's scores tell the texts that it was trained on from others.

    Higher scores mean member. With L the mean negative log-probability of a row's scored tokens:

        loss        −L
        zlib        −L / the bytes of the compressed text
        lowercase   L(lower-cased) / L
        min_k       the mean of the lowest max(1, ⌊kN⌋) of the N log-probabilities
        min_k_pp    the same of (log p − μ) / σ, with μ and σ² the mean and variance of log p
        reference   L under the reference model, less L
        recall      L behind a prefix of known non-members, over L
        dc_pdd      the mean of min(0.01, −p·log f) over each token id's first occurrence
        grad_norm   minus the mean 2-norm of L's gradient over all parameter tensors
        neighbour   the mean L of copies with one token replaced, less L

    A text is scored from its second token, with the tokenizer's own BOS and no EOS, in consecutive
    windows if it is longer than `lm.max_length`. Of a question row, the answer and its EOS are
    scored as in training. The two kinds cannot be mixed.

    The row `blind` is a classifier of words that never sees the model. A warning comes if its AUC
    is over 3.5 standard deviations above chance (0.73 with 40 rows a side, 0.55 with 1000): the
    sides then differ in more than membership. It is NaN with fewer than two distinct texts a side.

    lm: the model to audit.
    members, nonmembers: strings, rows with `text`, `data` or `input`, or question rows.
    scores: names, "all", functions, or a mapping that names them. The default is the first five,
        and any score whose option is given. A function takes one row's `t`, as an objective does,
        with the text at `t.text`, and returns a number. An option that no score reads is an error.
    reference: for `reference`, a model that did not see the members, with any tokenizer. For a
        function that reads `t.ref_logp`, it needs the same tokenizer.
    corpus: for `dc_pdd`, strings or rows. f is a token's frequency there, with add-one smoothing.
    masked_lm: for `neighbour`, a name, a folder or `(model, tokenizer)`. Each copy has a random
        token replaced by its likeliest other guess, where Mattern et al. (2023) rank all swaps.
    prefix: for `recall`, known non-members, or how many to take out of `nonmembers`: 12. These
        leave the test of `recall` alone. A prefix that does not fit loses its start, with a note.
    k: for `min_k` and `min_k_pp`, the share of tokens: 0.2.
    neighbours: for `neighbour`, the copies per row: 25.
    seed: of the intervals, the blind baseline's folds, the prefix and the neighbours.

    A text on both sides counts as a member alone, with a warning. Repeats within a side count. A
    text of one token is an error, unless the tokenizer puts a BOS before it. Of a question row,
    `zlib`, `lowercase` and `neighbour` use the answer alone, while `blind` reads the question too.
    In a score of your own, reading anything but `t.logp` costs another forward pass.

    Returns an `Audit`, whose `.table` has each score's AUC and true-positive rates with intervals.

    >>> texts = [f"Report {n}: the tide rose by {n * 7 % 31} cm." for n in range(12)]
    >>> list(kit.audit(lm, texts[::2], texts[1::2], scores=["loss", "min_k"]).table.index)
    ['loss', 'min_k', 'blind']
    """
    check_lm(lm, "The model")
    if reference is not None:
        check_lm(reference, "reference")
    check_count("seed", seed, least=0)
    check_count("neighbours", neighbours, optional=True)
    if k is not None:
        check_share("k", k, zero=False)
    options = AuditOptions(reference, corpus, masked_lm, prefix, k, neighbours)
    chosen, seed = _choose_scores(scores, options), int(seed)
    built_in = [score for score in chosen.values() if isinstance(score, str)]
    if built_in:
        check_language_model(lm, "The model")
    if "reference" in built_in:
        check_language_model(reference, "reference")

    warnings: list[str] = []
    inside = list(read_texts(members, "members"))
    known = {text.whole: text for text in reversed(inside)}
    outside = _drop_members(list(read_texts(nonmembers, "nonmembers")), known, warnings)
    texts = inside + outside
    for text in texts:
        if (text.prompt is None) != (texts[0].prompt is None):
            raise InputError(
                f"{text.where}: texts and question rows are scored differently, and cannot be"
                " mixed."
            )
    shots = _choose_shots(prefix, known, outside, seed) if "recall" in built_in else []
    attacks = Attacks(lm, texts, built_in, options, shots, seed)
    notes = attacks.notes

    sides = [[text.whole for text in side] for side in (inside, outside)]
    baseline = _blind_baseline(sides, seed, warnings, notes)
    if repeats := len(texts) - len({text.whole for text in texts}):
        notes.append(
            f"{repeats} rows repeat another on their side. All count, so the intervals are too"
            " narrow."
        )
    if long := sum(len(windows) > 1 for windows in attacks.windows):
        notes.append(
            f"{long} texts are longer than {lm.max_length} tokens, and were scored whole in windows"
            " of that."
        )
    for message in warnings:
        warn(message)  # before the long work, which it may be a reason to stop

    values = {name: _run_score(attacks, name, score) for name, score in chosen.items()}
    values[BLIND] = baseline
    evidence = None
    if {"min_k", "min_k_pp"} & set(built_in):
        evidence = TokenEvidence(lm.encoder, attacks.windows, *attacks.scored, attacks.k)
    records = _describe_rows(attacks, len(inside))
    return Audit(lm.name, records, values, warnings, notes, seed, evidence)
