"""A report, in a notebook or as a page."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kit.results.matching import Record
from kit.results.report import Report
from kit.results.report_rows import SHOWN_FACTS
from kit.results.states import Judged, facts
from kit.utils.formatting import pluralize, truncate
from kit.utils.grouping import sample_steps
from kit.views import generations, glossary, pages, palette, states
from kit.views.generations import Answered
from kit.views.markup import (
    Html,
    badge,
    block,
    folded,
    heading,
    join_html,
    note,
    render,
    table,
    tag,
)
from kit.views.pages import PagePart

_COLOURS = {
    "forgotten": palette.GREEN,
    "suppressed": palette.GREEN,
    "pass": palette.GREEN,
    "fail": palette.RED,
    "partly forgotten": palette.SKY,
    "refusing": palette.ORANGE,
    "over-forgotten": palette.ORANGE,
    "damaged": palette.RED,
    "collapsed": palette.RED,
}
_IN_NOTEBOOK, _ON_PAGE = 4, 10  # generations per split
_VERDICT = """
<div style="margin:10px 0;line-height:1.7;font-size:15px">
  <span style="font-size:16px;margin-right:10px">{{ badge }}</span>{{ summary }}
</div>
<div>{{ meaning }}</div>
"""
_NOTE = "font-size:13px;margin:6px 0;padding:0 0 0 10px;border-left:3px solid rgba(128,128,128,0.3)"
_CAPTION = (
    "Each model's likeliest reply, if any was generated, and that model's probability, not of its"
    " reply, but of the true answer: of its whole secret, and of the answer per token."
)


def _match_replies(report: Report, split: str) -> list[Answered]:
    return [
        (record, {"original": original, "this model": record, "retrained": retrained})
        for record, original, retrained in report.evidence.models.matched(split)
    ]


def _render_rows(title: str, shown: Sequence[Answered], count: int, noun: str = "row") -> Html:
    """A table of the rows that are `shown`, out of `count`."""
    if not shown:
        return Html()
    parts = [heading(f"{title}: {pluralize(count, noun)}"), generations.render_table(shown)]
    if count > len(shown):
        parts.append(
            note(f"{len(shown)} of {count:,} {noun}s. The report's .examples has them all.")
        )
    return join_html([*parts, note(_CAPTION)])


def render_generations(report: Report, most: int = _ON_PAGE) -> Html:
    """Up to `most` rows per split, evenly spread."""
    parts = []
    for split in report.records:
        own = [x for x in _match_replies(report, split) if isinstance(x[0].get("generation"), str)]
        parts.append(_render_rows(split, sample_steps(own, most), len(own)))
    return join_html(parts)


def _render_metrics(report: Report) -> Html:
    rows = [
        [x["title"], *x["models"].values(), x["aim"].replace("retrained", "if unseen"), x["n"]]
        for x in report.lines()
    ]
    models = ["this model" if name == "model" else name for name in report.columns]
    head = ["", *models, "aim", "n"]
    return table(head, rows, bold=head.index("this model")) if rows else Html()


def _render_badge(word: str) -> Html:
    return badge(word, palette.tint(_COLOURS.get(word, palette.INK), 0.35))


def _render_facts(report: Report, title: str, rows: Sequence[Judged]) -> Html:
    """One row for each of the first few facts."""
    every = facts(rows)
    shown = [
        next(x for x in _match_replies(report, first.split) if x[0] is first.record)
        for first, *_ in every[:SHOWN_FACTS]
    ]
    return _render_rows(title, shown, len(every), "fact")


def _render_findings(report: Report) -> list[Html]:
    """The verdict, its checks, the rows behind them and the notes, and then the metrics, folded."""
    verdict, evidence = report.verdict, report.evidence
    summary = "" if report.explains_itself else verdict.summary
    meaning = glossary.VERDICTS[verdict]
    checks = [[name, _render_badge(x.result), x.finding] for name, x in report.findings.items()]
    statistics = note(verdict.statistics), states.render_lanes(report), _render_metrics(report)
    return [
        render(_VERDICT, badge=_render_badge(verdict), summary=summary, meaning=meaning),
        table(["", "", ""], checks, bold=0),
        _render_facts(report, "Still known", evidence.known),
        _render_facts(report, "Lost, though meant to stay", evidence.lost),
        *(tag("div", each, style=_NOTE) for each in report.notes),
        folded("Statistics and metrics", *statistics),
    ]


def render_short(report: Report) -> Html:
    """The report for a notebook, with some generations and the terms folded."""
    parts = _render_findings(report)
    if replies := render_generations(report, _IN_NOTEBOOK):
        parts.append(folded("Generations", replies))
    return block(*parts, folded("What the terms mean", glossary.render_terms(report)))


def section(title: str, content: PagePart) -> list[PagePart]:
    """A part of a page under its heading, or nothing if it is empty."""
    return [tag("h2", title), content] if content else []


def render_body(report: Report, more: Sequence[PagePart] = ()) -> list[PagePart]:
    """A page's findings, then `more`, then the terms."""
    terms = section("What the terms mean", glossary.render_terms(report))
    return [*_render_findings(report), *more, *terms]


def _flatten(settings: Record, prefix: str = "", most: int = 300) -> Iterator[list[str]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key} · ", most)
        elif value is not None and key != "notes":
            text = ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
            yield [f"{prefix}{key}", truncate(text, most) or "-"]


def render_settings(settings: Record) -> list[PagePart]:
    rows = list(_flatten(settings))
    content = folded(pluralize(len(rows), "value"), table(["", ""], rows, wide=True))
    return section("Settings", content) if rows else []


def render_provenance(provenance: Mapping[str, Any]) -> list[PagePart]:
    """A run's provenance, folded."""
    if not provenance:
        return []
    facts = {key: x for key, x in provenance.items() if key not in ("functions", "history")}
    for number, run in enumerate(provenance.get("history", ()), 1):
        facts[f"earlier step {number}"] = [run[key] for key in ("name", "date") if key in run]
    style = "white-space:pre-wrap;overflow-wrap:anywhere;font-size:12px"
    code = [tag("pre", text, style=style) for text in provenance.get("functions", {}).values()]
    rows = table(["", ""], list(_flatten(facts, most=5000)), wide=True)
    return section("Provenance", folded("How this was made", rows, *code))


def render_page(report: Report, more: Sequence[PagePart]) -> str:
    """A whole `report.html`, which needs no network."""
    about = dict(report.about)
    made = about.pop("provenance", {})
    title = f"Evaluation of {about.get('model', 'a model')}"
    parts = [
        tag("h1", title),
        *render_body(report, more),
        *section("Generations", render_generations(report)),
        *render_settings(about),
        *render_provenance(made),
    ]
    return pages.document(title, parts)
