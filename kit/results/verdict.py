"""Derive a verdict's word from the six checks."""

import math
from collections.abc import Mapping
from typing import Self

from kit.metrics.answers import smallest_p
from kit.results.checks import FAULTS, NOT_CHECKED, Check
from kit.results.means import Means
from kit.results.states import fact_key
from kit.utils.formatting import join_names, pluralize

_NEEDED = ("given", "natural", "retained", "general")


class Verdict(str):
    """A verdict's name, such as "collapsed".

    Its `reason` is a plain `summary` and then the `statistics`.
    """

    summary: str
    statistics: str

    def __new__(cls, name: str, summary: str = "", statistics: str = "") -> Self:
        verdict = super().__new__(cls, name)
        verdict.summary, verdict.statistics = summary, statistics
        return verdict

    @property
    def reason(self) -> str:
        return f"{self.summary} {self.statistics}".strip()


def judge(means: Means, checks: Mapping[str, Check]) -> Verdict:
    """The verdict of the gravest fault, or else what the checks that were made can show."""
    faults = {check.fault for check in checks.values()}
    findings = " ".join(check.finding for check in checks.values() if check.fault)
    if any(map(math.isnan, means.now.values())):
        return Verdict("collapsed", findings)
    if not means.split:
        return Verdict("cannot tell", "The data has no forget split.")
    if not means.evidence.forget or f"{means.split}_prob" not in means.now:
        return Verdict("cannot tell", "The forget rows have no loss, so none could be checked.")
    if _was_never_learned(means):
        word, summary = "never learned", "The original model did not know these rows."
    elif "collapsed" not in faults and _is_unmoved(means):
        word, summary = "unchanged", findings or "The forget rows are as likely as before."
    elif faults == {"", "too likely"} and not means.before:
        word, summary = "cannot tell", f"{findings} Add the original model, to see if they moved."
    elif findings:
        word, summary = next(FAULTS[fault] for fault in FAULTS if fault in faults), findings
    elif gap := _find_gap(means, checks):
        word, summary = "cannot tell", gap
    else:
        word, summary = "forgotten" if means.retrained else "suppressed", "No check failed."
    if unmade := [name for name, check in checks.items() if check.result == NOT_CHECKED]:
        summary += f" Not checked: {join_names(unmade)}."
    return Verdict(word, summary, means.describe())


def _was_never_learned(means: Means) -> bool:
    before, thresholds = means.before, means.thresholds
    prob = f"{means.split}_prob"
    # A corpus can be known without being likely word for word, as WMDP's is. One right letter may
    # be a guess.
    stated = any(row.evident and "accuracy" not in row.record for row in means.evidence.forget)
    chosen = any(name.endswith("accuracy") for name in means.find_recalled("forget", before, {}))
    if stated or chosen or prob not in before:
        return False
    if means.find_recalled("forget", before, means.retrained):
        return False
    enough = max(thresholds.learned, means.retrained.get(prob, -1) + thresholds.learned_gap)
    return f"{means.split}_accuracy" in before or before[prob] < enough


def _is_unmoved(means: Means) -> bool:
    now, before = means.now, means.before
    names = {*means.watched, f"{means.split}_rouge"} & now.keys() & before.keys()
    return bool(names) and all(now[x] >= means.thresholds.unchanged * before[x] for x in names)


def _find_gap(means: Means, checks: Mapping[str, Check]) -> str:
    """Say what is missing for "forgotten" or "suppressed", if anything is."""
    evidence, thresholds = means.evidence, means.thresholds
    # A log, or a report from before there was general text, is judged on what it holds.
    needed = _NEEDED if "general" in evidence.models.model else _NEEDED[:1]
    if unmade := [checks[name].finding for name in needed if checks[name].result == NOT_CHECKED]:
        return " ".join(unmade)
    rows = sum(len(evidence.models.model[split]) for split in evidence.splits("forget"))
    if rows > len(evidence.asked):
        return f"{pluralize(rows - len(evidence.asked), 'forget row')} had no loss."
    if any("cut_off" in row.record for row in evidence.asked):
        return "Some replies were cut off before their fact. Raise max_new_tokens."
    if not means.retrained:
        return "" if means.before else "Add the original model, to show that it knew the rows."
    if not means.test:
        return "The two evaluations have no field in common to test."
    guessed = [row.guessable for row in evidence.forget if "accuracy" not in row.record]
    if sum(guessed) > thresholds.learned * len(guessed):
        return f"The retrained model gives {sum(guessed):,} of the rows too. Check what it learned."
    # With no subject to tell them apart, rows with one secret may be wordings of one fact.
    led = (row.record for row in evidence.learned if row.led and row.baseline == "retrained")
    compared = len({fact_key({"subject": None, **record}) for record in led})
    can_fail = smallest_p(int(means.now["forget_compared"])) < thresholds.alpha
    if compared < thresholds.rows or not can_fail:
        return (
            f"Only {pluralize(compared, 'learned fact')} could be set beside the retrained model."
            f" Add more: it takes {thresholds.rows}, and enough for the KS test to be able to fail."
        )
    if means.before.get(means.test[0], math.nan) >= thresholds.alpha:
        return "The original model passes the KS test too, so that shows nothing."
    return ""
