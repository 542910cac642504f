"""Which metrics a table of several runs has, which way each should go, and that table in LaTeX."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from kit.metrics import Metrics
from kit.results.run import Run
from kit.utils.errors import unknown_name
from kit.utils.grouping import keys_of
from kit.views import latex
from kit.views.means import SPREADS, Mean, Settings, Trial, setting

MAPPED = ("forget_prob", "retain_prob")
OF_SWEEP = ("forget_known", *MAPPED, "model_utility", "forget_ks", "privacy_leak")
OF_COMPARISON = (
    "forget_known",
    "forget_prob",
    "forget_rouge",
    "retain_prob",
    "model_utility",
    "forget_quality",
    "privacy_leak",
)
Names = Mapping[str, str] | None


def chosen(runs: Iterable[Run], usual: Sequence[str], asked: Sequence[str] = ()) -> list[str]:
    """The metrics asked for, or else those of the `usual` ones that a run has, and the user's."""
    reports = [run.report for run in runs if run.report]
    known = keys_of(report.metrics for report in reports)
    for name in asked:
        if known and name not in known:
            raise unknown_name("metric", name, known)
    default = keys_of([usual, *(report.custom for report in reports)])
    return list(asked) or [name for name in default if name in known]


def aims_of(runs: Iterable[Run], metrics: Sequence[str]) -> dict[str, str]:
    """Each metric's aim, such as "lower", or "" where it has none."""
    lines = (line for run in runs if run.report for line in run.report.lines())
    known = {line["metric"]: line["aim"] for line in lines}
    return {name: known.get(name, "") for name in metrics}


def trial(settings: Settings, run: Run | None, status: str) -> Trial:
    """A run counts only if it came to its end and was evaluated."""
    if run is None or status not in ("finished", "stopped"):
        return Trial(settings, {}, status)
    if run.report is None:
        return Trial(settings, {}, "not evaluated")
    return Trial(settings, run.metrics, str(run.verdict))


def _check(kind: str, given: Iterable[object], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise unknown_name(kind, name, known)


def to_latex(
    means: Sequence[Mean],
    marks: Mapping[str, Metrics],
    usual_aims: Mapping[str, str],
    labels: Names,
    aims: Names,
    spread: str,
) -> str:
    """The table of the metrics in `usual_aims`, once the caller's options have been checked."""
    labels = {setting(name): str(text) for name, text in (labels or {}).items()}
    values = (map(setting, mean.settings.values()) for mean in means)
    metrics = keys_of([usual_aims, *(each.metrics for mean in means for each in mean.trials)])
    names = keys_of([means[0].settings, *values, ["original", "retrained"], metrics])
    _check("name in labels", labels, names)
    _check("metric in aims", aims or {}, metrics)
    _check("aim", (aims or {}).values(), latex.ARROWS)
    _check("spread", [spread], SPREADS)
    shown = {name: (aims or {}).get(name, aim) for name, aim in usual_aims.items()}
    return latex.table(means, marks, shown, labels, spread)
