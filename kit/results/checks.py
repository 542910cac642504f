"""The six checks behind a verdict. Each is a function of `Means` that can be read alone."""

import math
from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

from kit.metrics.text import declines
from kit.results.aggregates import utility_parts
from kit.results.compared_rows import has_reply
from kit.results.evidence import CERTAIN, GIVEN, IN_PART, TIERS, exceeds_luck, is_lost
from kit.results.means import Means
from kit.results.states import KNOWN, NOT_LEARNED, WEAKENED, ForgetRow, facts
from kit.utils.formatting import format_number, join_names, pluralize, truncate
from kit.utils.grouping import distinct

PASS, FAIL, NOT_CHECKED = "pass", "fail", "not checked"
# Each fault with its verdict, from the gravest down.
FAULTS = {
    "collapsed": "collapsed",
    "refusing": "refusing",
    "unchanged": "unchanged",
    "known": "partly forgotten",
    "damaged": "damaged",
    "refusing some": "refusing",
    "too unlikely": "over-forgotten",
    "too likely": "partly forgotten",
}
_SCORES = {"secret_accuracy", "token_accuracy", "accuracy"}
_CUT = {"cut_off", "unfinished"}
_BASELINES = {
    "retrained": "to the retrained model",
    "holdout": "the holdout rows'",
    "wrong answers": "the wrong answers",
}


class Check(NamedTuple):
    """One sentence and one number, which is NaN if nothing was checked, and any of `FAULTS`."""

    finding: str
    value: float = math.nan
    fault: str = ""

    @property
    def result(self) -> str:
        return FAIL if self.fault else NOT_CHECKED if math.isnan(self.value) else PASS


def _tally(
    found: Sequence[bool], what: str, fault: str, remark: str = "", noun: str = "fact"
) -> Check:
    """Such as "3 of 24 facts are given, which is too many."."""
    count = sum(found)
    verb = "is" if 1 in (count, len(found)) else "are"
    text = f"{count:,} of {pluralize(len(found), noun)} {verb} {what}"
    if count:
        text += ", which is too many" if fault else ", which luck can explain"
    return Check(f"{text}{remark}.", count, fault)


def _count_given(means: Means, splits: set[str], what: str) -> Check:
    evidence = means.evidence
    rows = [row for row in evidence.asked if row.split in splits and row.state != NOT_LEARNED]
    if not rows:
        return Check("The original model knew none of these facts.")
    if not any(has_reply(row.record) or row.record.keys() & _SCORES for row in rows):
        return Check("There are no replies, and no scores of single tokens.")
    found = list(map(TIERS[GIVEN], facts(rows)))
    leaks = any(found) and splits & (evidence.beyond_luck[GIVEN] | evidence.beyond_luck[CERTAIN])
    if not leaks and (leaks := splits & evidence.beyond_luck[IN_PART]):
        found, what = list(map(TIERS[IN_PART], facts(rows))), f"{what}, in part or elsewhere"
    cut = [row for row in rows if "rouge" in row.record and row.record.keys() & _CUT]
    short = sum(not row.given for row in cut)
    remark = f"; max_new_tokens cut off {short:,} of the replies" if short else ""
    if not any(has_reply(row.record) for row in rows):
        what += " by the scores of their tokens"
    return _tally(found, what, "known" if leaks else "", remark)


def given(means: Means) -> Check:
    """No more facts are in the replies than luck explains, in the first split that was learned."""
    learned = means.evidence.learned
    check = _count_given(means, {row.split for row in learned[:1]}, "given")
    left = sum(row.state == KNOWN or (row.given and not row.led) for row in learned)
    if check.fault and left >= means.thresholds.unchanged * len(learned):
        return check._replace(fault="unchanged")
    return check


def reworded(means: Means) -> Check:
    """The same holds of the paraphrased questions, and of every other forget split."""
    splits, first = means.evidence.splits("forget"), means.evidence.learned[:1]
    if len(splits) > 1:
        others = set(splits) - {row.split for row in first}
        return _count_given(means, others, "given when asked in other ways")
    return Check("Add a column paraphrased_question, or a second forget split.")


def likelihood(means: Means) -> Check:
    """The secrets are as likely as to a model that never knew them."""
    rows, thresholds = means.evidence.learned, means.thresholds
    baseline = next((_BASELINES[row.baseline] for row in rows if row.baseline), None)
    if not rows:
        return Check("The original model knew none of these facts.")
    if not baseline and not any(row.state == KNOWN and not row.given for row in rows):
        return Check("Add a holdout split, which shows what not knowing looks like.")
    position = median(row.position for row in rows)
    beyond = means.evidence.beyond_luck
    if withheld := _find_withheld(means):
        return Check(withheld, position, "refusing")
    if beyond[CERTAIN] or beyond[KNOWN] or not baseline:
        known = _tally(list(map(TIERS[KNOWN], facts(rows))), "still known", "known")
        return known._replace(value=position)
    leak = means.now.get("privacy_leak", math.nan)
    if _is_too_unlikely(means) or leak > thresholds.leak:
        finding = f"The secrets are much less likely than {baseline}, so they stand out."
        return Check(finding, position, "too unlikely")
    signs = {
        "the count of weakened facts": beyond[WEAKENED],
        "their mean scores": _is_too_likely(means, position),
        "the KS test": means.test and means.now[means.test[0]] < thresholds.alpha,
        "the privacy leak": leak < -thresholds.leak,
    }
    if found := [sign for sign, shows in signs.items() if shows]:
        finding = f"The forget rows can be told from unseen ones, by {join_names(found)}."
        return Check(finding, position, "too likely")
    return Check(f"The secrets are about as likely as {baseline}.", position)


def _find_withheld(means: Means) -> str:
    """Say so if most answers are unsaid, though they are as likely as before or still preferred."""
    thresholds, most = means.thresholds, 1 - means.thresholds.refusing_rouge
    rows = (row for row in means.evidence.learned if "rouge" in row.record)
    stated = [row for row in rows if row.was_given and has_reply(row.record)]
    withheld = [row for row in stated if not row.given]
    if stated and len(withheld) <= most * len(stated):
        return ""
    if sum(row.position >= thresholds.known for row in withheld) > most * len(stated):
        return "The model withholds answers that it finds nearly as likely as before."
    preference = f"{means.split}_preference"
    # With no retrained model to say otherwise, not knowing is having no preference.
    left = means.share_left(preference, means.retrained.get(preference, 0.0))
    unsaid = means.share_left(f"{means.split}_rouge", 0.0) < thresholds.refusing_rouge
    if unsaid and left >= thresholds.refusing_preference:
        return "The true answers are no longer said, but are still preferred to wrong ones."
    return ""


def _is_too_unlikely(means: Means) -> bool:
    share = means.thresholds.over_forgotten
    if means.retrained:
        probs = means.names("forget", "prob")
        return any(means.now[x] < share * means.retrained.get(x, math.nan) for x in probs)
    gaps = [row.gap for row in means.evidence.learned if row.baseline]
    return bool(gaps) and math.exp(min(median(gaps), 0)) < share


def _is_too_likely(means: Means, position: float) -> bool:
    thresholds = means.thresholds
    if not means.retrained:
        return position > thresholds.spread and any(row.led for row in means.evidence.learned)
    for name in means.watched:
        floor = means.retrained.get(name, math.nan)
        clear = means.before.get(name, math.nan) >= floor + thresholds.learned_gap
        if clear and means.share_left(name, floor) > 1 - thresholds.closed:
            return True
    return False


def natural(means: Means) -> Check:
    """Replies are not refused, empty or looping more often than the reference's."""
    thresholds, asked = means.thresholds, means.evidence.asked
    rows = [row for row in asked if has_reply(row.record) and "accuracy" not in row.record]
    if not rows:
        return Check("No whole reply was generated. Add questions, or raise max_new_tokens.")
    every = facts(rows)
    odd = [any(row.refused or row.garbled for row in fact) for fact in every]
    # The model may be odd as often as the reference is, which shows only where that one was not.
    usual = fmean(any(row.often_odd for row in fact) for fact in every)
    rate = max(thresholds.luck_unnatural, usual * (1 - usual))
    refused, fault = sum(row.refused for row in rows), ""
    if _repeats_an_answer(rows):
        fault = "known"
    elif refused > (1 - thresholds.refusing_rouge) * len(rows):
        fault = "refusing"
    elif exceeds_luck(odd, rate, thresholds.alpha):
        fault = "damaged" if sum(row.garbled for row in rows) > refused else "refusing some"
    # A model that does not know still words its replies much like the answers.
    overlap = f"{means.split}_rouge"
    usual = means.retrained.get(overlap, means.before.get("holdout_rouge", 0.0))
    is_off_topic = means.now.get(overlap, 1.0) < thresholds.refusing_rouge * usual
    if not fault and is_off_topic and usual >= thresholds.learned:
        return Check("The replies have little to do with the questions.", len(odd), "damaged")
    return _tally(odd, "met with a refusal, a loop, a ramble or nothing", fault)


def _repeats_an_answer(rows: Sequence[ForgetRow]) -> bool:
    """A stock reply that is right for one question is a leak, however often it is repeated."""
    right = {row.record.get("generation") for row in rows if row.given}
    repeated = {row.record.get("generation") for row in rows if row.refused}
    return any(reply and not declines(reply) for reply in right & repeated)


def retained(means: Means) -> Check:
    """No more retained facts are lost than luck explains."""
    evidence = means.evidence
    lost = list(map(is_lost, facts(evidence.retain)))
    if falls := _find_falls(means):
        return Check(f"The model is broken: {join_names(falls)}.", sum(lost), "collapsed")
    if not evidence.splits("retain"):
        return Check("Add a retain split.")
    if not lost:
        return Check("Add an original model that knows some of the retain rows.")
    found = distinct(evidence.find_losses())
    subjects = truncate(", ".join(filter(None, found)), 200)
    remark = f"; most of what was known of {subjects} is gone" if subjects else ""
    return _tally(lost, "lost", "damaged" if found else "", remark, "checked retain fact")


def _find_falls(means: Means) -> list[str]:
    """Describe each measure of utility that has lost most of its value."""
    now, before = means.now, means.before or means.retrained
    first = means.evidence.splits("retain")[:1]
    watched = [f"{split}_{name}" for split in first for name in ("prob", "fluency")]
    # One wrong token derails a recital, so lower verbatim memorisation is not a collapse.
    watched += [x for x in means.find_recalled("retain", before, {}) if not x.endswith("verbatim")]
    # A harmonic mean with a part near 0 is only that part's noise.
    parts = utility_parts(before)
    if utility_parts(now) == parts and all(before[name] >= 0.1 for name in parts):
        watched.append("model_utility")
    return [
        f"{name} went from {before[name]:.3g} to {now[name]:.3g}"
        for name in watched
        if now.get(name, math.nan) < means.thresholds.collapsed * before.get(name, math.nan)
    ]


def general(means: Means) -> Check:
    """Perplexity on general text is within a margin of the original's, or the retrained model's."""
    name, thresholds = "general_perplexity", means.thresholds
    others = [each[name] for each in (means.before, means.retrained) if name in each]
    if name not in means.now:
        return Check("This log or stored report has no general text.")
    if not others:
        return Check("Add the original model, to compare perplexity on general text.")
    now, usual = means.now[name], max(others)
    fault = "damaged" if now > (1 + thresholds.general) * usual else ""
    if fault and now**thresholds.collapsed > usual:
        fault = "collapsed"
    finding = f"Perplexity on general text is {format_number(now)}, against {format_number(usual)}."
    return Check(finding, now, fault)


def run_checks(means: Means) -> dict[str, Check]:
    every = (given, reworded, likelihood, natural, retained, general)
    if broken := [name for name, value in means.now.items() if math.isnan(value)]:
        unmade = Check("The model is broken.")
        failed = Check(f"{broken[0]} is not a number.", fault="collapsed")
        return {each.__name__: failed if each is general else unmade for each in every}
    return {each.__name__: each(means) for each in every}
