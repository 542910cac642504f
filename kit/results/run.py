"""What happened in one training run.

Training imports this module, so the report and the views load only when they are needed.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kit.results.token_view import TokenView
from kit.training.record import RunRecord
from kit.utils.display import Displayable, load_view
from kit.utils.errors import InputError
from kit.utils.formatting import pluralize
from kit.utils.progress import in_notebook, quiet
from kit.utils.public import public
from kit.utils.storage import (
    PathLike,
    new_folder,
    nulls_to_nan,
    open_versioned,
    write_json,
    write_text,
    write_versioned,
)

if TYPE_CHECKING:
    import pandas as pd

    from kit.results.report import Report
    from kit.results.verdict import Verdict
    from kit.views.figures import Figure

FILE, VERSION = "run.json", 1


@public(
    "name settings status seconds step kept report metrics verdict records history details curves"
    " examples tokens g_effects token_view plot plot_losses plot_tokens plot_g_effect save load"
    " stages provenance"
)
@dataclass(repr=False, eq=False)
class Run(RunRecord, Displayable):
    """What happened in one call of `kit.train` or `kit.unlearn`. It holds no model and no tensor.

    Step k is the model after k updates, but the last step of a run that diverged made none. In a
    notebook a run shows its report and its curves, which are live while it trains. `Run.load` opens
    a saved one.

    name: The method's name.
    settings: Every setting that it trained with, the defaults included; the libraries' versions;
        and the fingerprints of its rows, its model, and any other `models` that it was given.
    status: "finished", "stopped" (by a callback or `keep`), "interrupted" or "diverged"; "running"
        until then.
    seconds, step: How long it took, and how many steps.
    report, metrics, verdict: The final evaluation of `kit.unlearn`. Without one, `report` is None.
    history, details, curves, examples, tokens, g_effects: What was recorded, as DataFrames.
    records: Those tables by name, as lists of dicts, which need no pandas.
    kept: Which step's model was returned, with `keep=`.
    provenance: How it was made: the `date`, the `command` line, the working directory's `git`
        commit and whether it was dirty, where the `data` came from, the `models` by role, the
        source of your `functions`, and the `history` of the model that it started from.
    """

    # The curves' metrics for the "original" and the "retrained" model.
    marks: dict[str, dict[str, float]] = field(default_factory=dict)
    report: "Report | None" = None
    provenance: dict[str, Any] = field(default_factory=dict)
    _redraw: Callable[[], None] | None = field(default=None, init=False)

    @property
    def kept(self) -> dict[str, Any] | None:
        """With `keep=`, which model was returned; otherwise None.

        It has that model's `step`, the `rule`, its curves' `values`, and the `rows` that chose it.
        """
        return self.settings.get("kept")

    def choice(self) -> str:
        """`kept` as a sentence, for a run that has it."""
        kept = self.settings["kept"]
        return f"Kept step {kept['step']} of {self.step}: {kept['rule']}, on {kept['rows']}."

    @property
    def details(self) -> "pd.DataFrame":
        """One row per step, with its `lr` and `grad_norm`.

        Named parts, notes and adaptive weights are in the columns `<term>_<name>`.
        """
        return self._frame("details").rename_axis("step")

    @property
    def curves(self) -> "pd.DataFrame":
        """One row per evaluation step and a column per metric, indexed by step."""
        return self._frame("curves", ["step"]).set_index("step")

    @property
    def examples(self) -> "pd.DataFrame":
        """A few rows at each evaluation step, with what the model answered.

        The columns are `step`, `split`, `row`, `question`, `answer`, `generation` and `prob`.
        """
        return self._frame("examples")

    @property
    def tokens(self) -> "pd.DataFrame":
        """The tokens of the rows in `record=`, at each evaluation step, with their scores."""
        return self._frame("tokens")

    @property
    def g_effects(self) -> "pd.DataFrame":
        """With `g_effect=`, the `unlearning` and `retaining` effect by `step` and `group`."""
        return self._frame("g_effects")

    @property
    def stages(self) -> "pd.DataFrame":
        """For a procedure, one row per run that it made; otherwise none.

        The columns are the stage's `name`, the step of its `start`, its `steps`, `seconds` and
        `status`, and the `settings` of its own run.
        """
        import pandas as pd

        stages = list(self.settings.get("stages", {}).values())
        return pd.DataFrame(stages, index=pd.RangeIndex(1, len(stages) + 1, name="stage"))

    def _require_report(self) -> "Report":
        if self.report is None:
            raise InputError(
                f"The run {self.name!r} has no report. kit.evaluate(model, data) makes one."
            )
        return self.report

    @property
    def metrics(self) -> dict[str, float]:
        """The metrics of the final report. A run with no report raises an error."""
        return self._require_report().metrics

    @property
    def verdict(self) -> "Verdict":
        """The verdict of the final report, whose `.reason` says why."""
        return self._require_report().verdict

    def require_records(self, table: str, option: str) -> list[dict[str, Any]]:
        if not self.records.get(table):
            raise InputError(f"The run {self.name!r} recorded no {table}. Train with {option}.")
        return self.records[table]

    def select_tokens(self, column: str, wanted: int | None) -> list[dict[str, Any]]:
        """The recorded tokens of one "step" or one "row", by default the last."""
        records = self.require_records("tokens", "record=rows")
        wanted = records[-1][column] if wanted is None else wanted
        found = [record for record in records if record[column] == wanted]
        if not found:
            known = sorted({record[column] for record in records})
            raise InputError(f"{column.title()} {wanted!r} was not recorded. These were: {known}.")
        return found

    def token_view(self, step: int | None = None) -> TokenView:
        """Return the rows of `record=` as text coloured by token.

        step: One of the evaluation steps. The default is the last.
        """
        found = self.select_tokens("step", step)
        title = f"{self.name}, step {found[0]['step']}"
        return TokenView(found, self.records["prompts"], title, self.name)

    @property
    def first_term(self) -> Mapping[str, Any]:
        """The settings of the first term, whose tokens the run records."""
        return next(iter(self.settings.get("terms", {}).values()), {})

    def plot(self) -> "Figure":
        """Return a plotly figure of each metric against step, and the forget–utility trade-off.

        The ring is the original model and the star the retrained one. If nothing was evaluated, it
        shows the losses.
        """
        return load_view("curves").plot_curves([self])

    def plot_losses(self) -> "Figure":
        """Return a plotly figure of each term's unweighted loss against step.

        A run of over 1,000 steps is drawn as means over equal stretches.
        """
        return load_view("curves").plot_losses([self])

    def plot_tokens(self, row: int = 0, value: str | None = None) -> "Figure":
        """Return a token × step heat map, of at most 60 tokens and 30 steps.

        row: The place of one of the rows in `record=`.
        value: "weight" or "prob". The default is "weight", or "loss" for an objective whose
            gradient bypasses log p.
        """
        return load_view("token_plots").plot_steps(self, row, value)

    def plot_g_effect(self) -> "Figure":
        """Return a plotly figure of the G-effect against step, in total and by parameter group."""
        return load_view("effects").plot_runs([self])

    def heading(self) -> str:
        """One line with the settings that matter most, and which of them are defaults."""
        settings = self.settings
        if "procedure" in settings:
            stages = pluralize(len(settings["stages"]), "stage")
            return (
                f"{self.name} on {settings['model']}: {stages} of training, {settings['device']}."
            )
        length = pluralize(settings["steps"], "step") if settings["steps"] else "a stream"
        if epochs := settings["epochs"]:
            length += " (1 epoch)" if epochs == 1 else f" ({epochs:g} epochs)"
        line = f"{self.name} on {settings['model']}: {length}, "
        line += "batch {batch_size}, lr {lr:.3g}, {device}".format_map(settings)
        if "computed_in" in settings:
            line += f" in {settings['computed_in']}"
        if "rule" in settings:
            line += f", rule {settings['rule']['name']}"
        if defaults := ", ".join(settings["by_default"]):
            line += f". Defaults for {settings['parameters'] / 1e6:,.0f}M parameters: {defaults}"
        return f"{line}."

    def describe(self) -> list[str]:
        """The run in a few sentences. A report's notes already say which step was kept."""
        steps = pluralize(self.step, "step")
        outcome = f"{self.status.capitalize()} after {steps} and {self.seconds:.0f} s."
        choice = [self.choice()] if self.kept and self.report is None else []
        return [self.heading(), outcome, *choice]

    def page(self) -> str:
        """The run's `report.html`."""
        return load_view("runs").render_page(self)

    @contextmanager
    def live(self) -> Iterator[None]:
        """In a notebook, show the curves while the block runs. `refresh` draws them again."""
        if quiet() or not in_notebook():
            yield
            return
        try:
            with load_view("live").follow(self) as self._redraw:
                yield
        finally:
            self._redraw = None

    def refresh(self) -> None:
        if self._redraw is not None:
            self._redraw()

    def to_dict(self) -> dict[str, Any]:
        names = "name", "settings", "status", "seconds", "marks", "records", "provenance"
        fields = {name: getattr(self, name) for name in names}
        return fields | {"report": self.report and self.report.to_dict()}

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Run":
        from kit.results.report import Report

        return cls(
            fields["name"],
            fields["settings"],
            fields["status"],
            fields["seconds"],
            nulls_to_nan(fields["records"]),
            nulls_to_nan(fields["marks"]),
            fields["report"] and Report.from_dict(fields["report"]),
            fields.get("provenance", {}),
        )

    def write(self, folder: Path) -> None:
        write_versioned(folder / FILE, "run", VERSION, self.to_dict())
        write_text(folder / "report.html", self.page())
        if self.report is not None:
            write_json(folder / "metrics.json", self.report.metrics)

    def save(self, path: PathLike) -> None:
        """Write `run.json`, a `report.html` that needs no network, and any report's `metrics.json`.

        path: A folder that is new, empty, or holds a saved run, which is replaced. Your own files
            beside a saved run stay. With figures the page is 5 MB, nearly all of it plotly.
        """
        with new_folder(path, marker=FILE) as folder:
            self.write(folder)

    @classmethod
    def load(cls, path: PathLike) -> "Run":
        """Open a saved run. Its tables, figures and `kit.explore` need no model.

        path: The folder that `save` or the command wrote, or its `run.json`.
        """
        with open_versioned(path, FILE, "run", VERSION) as fields:
            return cls.from_dict(fields)

    def __repr__(self) -> str:
        report = ["", repr(self.report)] if self.report else []
        return "\n".join([*self.describe(), *report])

    def html(self) -> str:
        return load_view("runs").render_short(self)

    def _figures(self) -> list["Figure"]:
        return [self.plot()] if self.step or self.records.get("curves") else []
