"""A report, a run or a comparison, in a notebook or as a page."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from kit.metrics import Metrics
from kit.utils.formatting import pluralize, truncate
from kit.utils.grouping import keys_of
from kit.views import curves, generations, glossary, pages, palette, states, token_text
from kit.views.curves import Trajectory
from kit.views.generations import Example
from kit.views.markup import MUTED, Html, badge, folded, heading, joined, note, render, table, tag
from kit.views.pages import Part

_VERDICTS = {
    "forgotten": palette.GREEN,
    "partly forgotten": palette.SKY,
    "refusing": palette.ORANGE,
    "over-forgotten": palette.ORANGE,
    "damaged": palette.RED,
    "collapsed": palette.RED,
    "diverged": palette.RED,
}
_IN_NOTEBOOK, _ON_PAGE = 4, 10  # generations per split
_KNOWN_IN_NOTEBOOK, _KNOWN_ON_PAGE = 6, 50
_VERDICT = """
<div style="margin:10px 0;line-height:1.7;font-size:15px">
  <span style="font-size:16px;margin-right:10px">{{ badge }}</span>{{ summary }}
</div>
<div>{{ meaning }}</div>
"""
_NOTE = "font-size:13px;margin:6px 0;padding:0 0 0 10px;border-left:3px solid rgba(128,128,128,0.3)"


class MetricLine(TypedDict):
    """A metric's value under each model, with its aim and how many rows it is of."""

    metric: str
    title: str
    headline: bool
    models: Metrics
    aim: str
    n: int | str  # blank for a metric of the user's


class ReportView(NamedTuple):
    """What is shown of a report.

    metrics: the names of all that it has, which decide the terms to explain.
    examples: the rows that have a generation.
    known, lost: the forget rows that are still known, and the retain rows that were lost.
    """

    verdict: str
    summary: str
    statistics: str
    lines: Sequence[MetricLine] = ()
    metrics: Collection[str] = ()
    notes: Sequence[str] = ()
    examples: Sequence[Example] = ()
    known: Sequence[Example] = ()
    lost: Sequence[Example] = ()
    dots: Sequence[states.Dot] = ()
    has_original: bool = False


class Page(NamedTuple):
    """What a `report.html` shows.

    Only a run's has a line on its `state`, its curves, the examples of its last evaluation step,
    and its recorded tokens with their prompts. `more` follows the report's findings.
    """

    title: str
    settings: Mapping[str, object]
    report: ReportView | None
    run: Trajectory | None = None
    state: str = ""
    examples: Sequence[Example] = ()
    tokens: Sequence[token_text.Token] = ()
    prompts: Mapping[int, str] = {}
    provenance: Mapping[str, Any] = {}
    more: Sequence[Part] = ()


class Outcome(NamedTuple):
    """A run's line in a comparison."""

    run: Trajectory
    metrics: Metrics
    verdict: str
    summary: str = ""


def _badge(verdict: str) -> Html:
    return badge(verdict, palette.tint(_VERDICTS.get(verdict, palette.INK), 0.35))


def _first_rows(title: str, examples: Sequence[Example], most: int) -> list[Html]:
    if not examples:
        return []
    count = len(examples)
    parts = [
        heading(f"{title}: {pluralize(count, 'row')}"),
        generations.in_one_table(examples[:most]),
    ]
    if count > most:
        parts.append(note(f"The first {most} of {count:,}. The report's .examples has them all."))
    return parts


def _metrics_table(lines: Sequence[MetricLine]) -> Html:
    if not lines:
        return Html()
    rows = []
    for line in lines:
        title = tag("span", line["title"], title=line["metric"])
        aim = tag("span", line["aim"], style=MUTED)
        rows.append([title, *line["models"].values(), aim, line["n"]])
    models = ("this model" if name == "model" else name for name in lines[0]["models"])
    head = ["metric", *models, "aim", "n"]
    return table(head, rows, bold=head.index("this model"))


def _findings(report: ReportView, most: int) -> list[Html]:
    """The verdict, the rows behind it, the metrics and the notes."""
    meaning = glossary.VERDICTS[report.verdict]
    parts = [
        render(_VERDICT, badge=_badge(report.verdict), summary=report.summary, meaning=meaning),
        note(report.statistics),
        *_first_rows("Still known", report.known, most),
        states.lanes(report.dots, report.has_original),
        *_first_rows("Lost, though meant to stay", report.lost, most),
        _metrics_table([line for line in report.lines if line["headline"]]),
    ]
    if rest := [line for line in report.lines if not line["headline"]]:
        parts.append(folded(pluralize(len(rest), "more metric"), _metrics_table(rest)))
    return parts + [tag("div", each, style=_NOTE) for each in report.notes]


def in_short(report: ReportView) -> Html:
    """The report for a notebook, with some generations and the terms folded."""
    parts = _findings(report, _KNOWN_IN_NOTEBOOK)
    if report.examples:
        parts.append(folded("Generations", generations.sampled(report.examples, _IN_NOTEBOOK)))
    return joined([*parts, folded("What the terms mean", glossary.terms(report.metrics))])


def _last_values(run: Trajectory) -> Html:
    """What stands in for the report's table: the first and last value of each curve and loss."""
    series = {curves.title(name): list(curve.values()) for name, curve in run.curves.items()}
    series |= {f"{term} loss": list(values) for term, values in run.losses.items()}
    rows = [[name, values[0], values[-1]] for name, values in series.items() if values]
    return table(["", "first", "last"], rows, bold=2) if rows else Html()


def _flat(settings: Mapping[str, object], prefix: str = "", most: int = 300) -> Iterator[list[str]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key} · ", most)
        elif value is not None and key != "notes":
            text = ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
            yield [f"{prefix}{key}", truncate(text, most) or "-"]


def how_it_was_made(provenance: Mapping[str, Any]) -> list[Html]:
    """A run's provenance, folded."""
    if not provenance:
        return []
    facts = {key: x for key, x in provenance.items() if key not in ("functions", "history")}
    for number, run in enumerate(provenance.get("history", ()), 1):
        facts[f"earlier step {number}"] = [run[key] for key in ("name", "date") if key in run]
    style = "overflow-x:auto;font-size:12px"
    code = [tag("pre", text, style=style) for text in provenance.get("functions", {}).values()]
    rows = table(["", ""], list(_flat(facts, most=5000)))
    return [tag("h2", "Provenance"), folded("How this was made", rows, *code)]


def page(shown: Page) -> str:
    """A whole `report.html`, which needs no network."""
    report, run = shown.report, shown.run
    parts: list[Part] = [tag("h1", shown.title)]
    if run:
        parts.append(note(shown.state))
    if report:
        parts += [*_findings(report, _KNOWN_ON_PAGE), *shown.more]
        parts += [tag("h2", "What the terms mean"), glossary.terms(report.metrics)]
    elif run:
        parts.append(_last_values(run))
    if run and run.curves:
        parts += [tag("h2", "Curves"), curves.figure([run])]
    if report and report.examples:
        parts += [tag("h2", "Generations"), generations.sampled(report.examples, _ON_PAGE, True)]
    elif shown.examples:
        parts += [tag("h2", "Generations"), generations.by_split(shown.examples)]
    if shown.tokens:
        hint = note("Hover over a token for its numbers.")
        parts += [tag("h2", "Tokens"), hint, token_text.over_steps(shown.tokens, shown.prompts)]
    if run and run.steps:
        parts += [tag("h2", "Losses"), curves.losses([run])]
    if rows := list(_flat(shown.settings)):
        parts += [
            tag("h2", "Settings"),
            folded(pluralize(len(rows), "value"), table(["", ""], rows)),
        ]
    return pages.document(shown.title, [*parts, *how_it_was_made(shown.provenance)])


def _with_curves(text: Html, runs: Sequence[Trajectory]) -> list[Part]:
    return [text, curves.figure(runs)] if any(run.curves or run.steps for run in runs) else [text]


def of_run(run: Trajectory, state: str, report: ReportView | None) -> list[Part]:
    """A run for a notebook: its state, its report or else its last values, and its curves."""
    body = in_short(report) if report else _last_values(run)
    return _with_curves(joined([note(state), body]), [run])


def of_comparison(outcomes: Sequence[Outcome], marks: Mapping[str, Metrics]) -> list[Part]:
    """A table and the curves. `marks` has the "original" and the "retrained" model's metrics."""
    runs = [outcome.run for outcome in outcomes]
    names = keys_of(outcome.metrics for outcome in outcomes)

    def cells(metrics: Metrics) -> list[object]:
        return [metrics.get(name, "-") for name in names]

    rows = []
    for outcome, look in zip(outcomes, curves.looks(runs), strict=True):
        name = joined([tag("span", "● ", style=f"color:{look.colour}"), outcome.run.name])
        verdict = tag("span", _badge(outcome.verdict), title=outcome.summary)
        rows.append([name, *cells(outcome.metrics), verdict])
    rows += [[tag("i", who, style=MUTED), *cells(mark), ""] for who, mark in marks.items()]
    return _with_curves(table(["run", *map(curves.title, names), "verdict"], rows), runs)
