"""A run, in a notebook or as a page."""

from kit.results.run import Run
from kit.views import generations, pages, reports, token_text
from kit.views.markup import Html, block, note, tag
from kit.views.reports import section


def render_short(run: Run) -> Html:
    return block(note(" ".join(run.describe())), run.report.html() if run.report else "")


def render_page(run: Run) -> str:
    """A whole `report.html`, which needs no network."""
    parts: list[pages.PagePart] = [tag("h1", run.name), note(" ".join(run.describe()))]
    if run.report:
        parts += reports.render_body(run.report)
    if not run.curves.empty:
        parts += section("Curves", run.plot())
    replies = run.report and reports.render_generations(run.report)
    parts += section("Generations", replies or generations.render_step(run))
    if run.records.get("tokens"):
        parts += section("Tokens", token_text.render_steps(run))
    if run.step:
        parts += section("Losses", run.plot_losses())
    parts += reports.render_settings(run.settings) + reports.render_provenance(run.provenance)
    return pages.document(run.name, parts)
