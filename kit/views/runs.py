"""A run, in a notebook or as a page."""

from kit.results.metric_names import spell_metric
from kit.results.run import Run
from kit.views import generations, pages, reports, token_text
from kit.views.markup import Html, block, note, table, tag
from kit.views.reports import section


def _render_last_values(run: Run) -> Html:
    """For a run with no report: the first and the last value of each curve and loss."""
    series = {spell_metric(name): values for name, values in run.curves.items()}
    series |= {f"{term} loss": values for term, values in run.history.items()}
    rows = [[name, *values.iloc[[0, -1]]] for name, values in series.items() if len(values)]
    return table(["", "first", "last"], rows, bold=2) if rows else Html()


def render_short(run: Run) -> Html:
    body = run.report.html() if run.report else _render_last_values(run)
    return block(note(" ".join(run.describe())), body)


def render_page(run: Run) -> str:
    """A whole `report.html`, which needs no network."""
    parts: list[pages.PagePart] = [tag("h1", run.name), note(" ".join(run.describe()))]
    parts += reports.render_body(run.report) if run.report else [_render_last_values(run)]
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
