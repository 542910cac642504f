"""Paired differences between runs: by seed, or by the subject or the fact of their rows."""

import itertools
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from kit.metrics import Metrics
from kit.results.aggregates import RecordsBySplit, aggregate_split
from kit.results.matching import Record, extract_question, match_records
from kit.results.seeds import SeedGroup, Trial
from kit.results.states import KNOWN, fact_key
from kit.utils.errors import InputError
from kit.utils.grouping import differing, group_by, keys_of

# With fewer, a t interval is too wide to show anything.
_FEWEST_SUBJECTS = 5


def _list_rows(report: Any) -> RecordsBySplit:
    """Each split's records, and those behind each share, with whether they are `counted` in it."""
    if report is None:
        raise InputError("A run that did not finish, or has no report, cannot be paired.")
    evidence = report.evidence
    retain = (x for x in evidence.retain if x.split not in evidence.added)
    return report.records | {
        "forget_known": [x.record | {"counted": x.state == KNOWN} for x in evidence.learned],
        "retain_lost": [x.record | {"counted": x.lost} for x in retain],
    }


def pair_rows(own: Trial, base: Trial) -> Record:
    """The pairs of records of each split or share that has the same rows in both runs."""
    paired, theirs = {}, _list_rows(base.report)
    for name, rows in _list_rows(own.report).items():
        others = theirs.get(name, ())
        pairs = match_records(rows, others)
        if len(pairs) == len(rows) == len(others):
            paired[name] = pairs
        elif name == "forget":
            raise InputError("Runs that were evaluated on different forget rows cannot be paired.")
    return paired


def _measure(report: Any, name: str, rows: Any) -> Metrics:
    if "counted" in rows[0]:
        return {name: fmean(row["counted"] for row in rows)}
    metrics = aggregate_split(name, rows, report.kind(name))
    metrics.pop(f"{name}_perplexity", None)  # unlike its logarithm, it is no mean over rows
    return metrics


def _pair_metrics(own: SeedGroup, base: SeedGroup) -> Any:
    """Each kind of unit, such as "seeds", with the two groups' metrics for every such unit."""
    trials = list(itertools.product(own.trials, base.trials))
    if len(trials) > 1 or "run" not in own.settings:  # they are not two runs of a comparison
        by_seed = {}
        for a, b in trials:
            if a.report and b.report and a.seed == b.seed:
                pair_rows(a, b)  # refuses runs on other rows
                by_seed[a.seed] = a.metrics, b.metrics
        # A setting that lacks its seeds because they failed does not stop the others.
        if len(by_seed) < 2 and own.n * base.n == len(trials):
            raise InputError(
                f"{own.label!r} and {base.label!r} need two or more seeds in common to be paired."
                " kit.compare pairs single runs by their rows."
            )
        yield "seeds", by_seed.values()
        return
    for name, pairs in pair_rows(*trials[0]).items():
        over, units = "subjects", group_by(pairs, lambda pair: pair[0].get("subject"))
        if None in units or len(units) < _FEWEST_SUBJECTS:
            over, units = "facts", group_by(pairs, lambda pair: fact_key(pair[0]))
        sides = (zip(*unit, strict=True) for unit in units.values())
        yield over, [[_measure(own.trials[0].report, name, x) for x in each] for each in sides]


def _find_base(own: SeedGroup, groups: Sequence[SeedGroup], against: object) -> SeedGroup:
    """Of the groups that `against` names, the one whose settings are nearest to those of `own`."""
    named = [group for group in groups if against in (group.label, *group.settings.values())]
    by_distance = group_by(named, lambda base: len(differing([own.settings, base.settings])))
    if not named or len(nearest := by_distance[min(by_distance)]) > 1:
        labels = [group.label for group in named or groups]
        raise InputError(f"{against!r} names no single run or setting. Choose from {labels}.")
    return nearest[0]


def list_disagreements(groups: Sequence[SeedGroup], *names: str) -> Any:
    """The rows that count as known or as lost in just one of the two runs with those `names`."""
    trials = (_find_base(groups[0], groups, name).trials[0] for name in names)
    for metric, pairs in pair_rows(*trials).items():
        for a, b in pairs:
            if a.get("counted") != b.get("counted"):
                true_of = names[0] if a["counted"] else names[1]
                yield extract_question(a), metric, true_of, a.get("generation"), b.get("generation")


def list_differences(groups: Sequence[SeedGroup], against: object) -> Sequence[Record]:
    """Each metric of each group, less that of the group that `against` names."""
    rows = []
    for own in groups:
        base = _find_base(own, groups, against)
        for over, units in () if own is base else _pair_metrics(own, base):
            changes = [{name: a[name] - b[name] for name in a if name in b} for a, b in units]
            paired = SeedGroup({}, list(map(Trial, changes)))
            for metric in keys_of(changes) if len(changes) > 1 else ():
                mean, spread = paired.mean(metric), paired.spread(metric)
                row = {
                    "method": own.label,
                    **own.settings,  # a sweep's include the method's own name
                    "metric": metric,
                    "difference": mean,
                    "low": mean - spread,
                    "high": mean + spread,
                    "n": len(paired.values(metric)),
                    "over": over,
                    "run": own.label,
                    "against": base.label,
                }
                rows.append(row)
    if not rows:
        raise InputError(f"No other run shares two finished seeds, or two facts, with {against!r}.")
    return rows
