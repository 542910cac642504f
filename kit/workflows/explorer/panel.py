"""A panel for looking around in finished runs."""

from collections.abc import Sequence
from statistics import median_high
from typing import Any

from kit import objectives
from kit.core.trace import Objective, name_of
from kit.results.comparison import Runs, compare
from kit.results.run import Run
from kit.utils.errors import InputError
from kit.utils.grouping import keys_of
from kit.utils.public import public
from kit.views import explorer as drawing
from kit.views import generations
from kit.views.markup import Html, block, heading, join_html, note, reveal_controls
from kit.workflows.catalogue import CATALOGUE
from kit.workflows.explorer.base import Panel
from kit.workflows.explorer.reweighting import METHODS, RECORDED, SLIDERS, RecordedScores

_CONTROL = {"style": {"description_width": "60px"}, "layout": {"width": "375px"}}
_BAR = {"flex_flow": "row wrap"}
# The chart and the steps' buttons fill one cell of a grid, so a click lands on a button.
_CELL = {"grid_area": "1 / 1", "margin": "0", "width": "100%"}


def _steps(run: Run) -> list[int]:
    records = *run.records.get("curves", ()), *run.records.get("tokens", ())
    return sorted({record["step"] for record in records})


@public("controls widget errors static")
class Explorer(Panel):
    """What `kit.explore` returns.

    controls: The widgets "run", "method", "example" and "step", and a slider for each
        hyperparameter. `explorer.controls["beta"].value = 2` moves one.
    widget: The whole panel, to put in a layout of your own.
    errors: What its callbacks have raised. The panel shows the latest.
    """

    def __init__(self, runs: Sequence[Run], objective: Objective | None = None) -> None:
        import ipywidgets as w

        for run in runs:
            if not _steps(run):
                raise InputError(
                    f"The run {run.name!r} has nothing to explore. Train with record= or evaluate=."
                )
        methods = {name: getattr(objectives, name) for name in METHODS} | {RECORDED: None}
        self._objective, self._own = objective, None
        if objective is not None:
            name = reveal_controls(name_of(objective))
            self._own = f"{name} (yours)" if name in methods else name
            methods = {self._own: objective} | methods
        self._scores = [RecordedScores(run, methods) for run in runs]
        self._busy = False

        names = [(reveal_controls(run.name), at) for at, run in enumerate(runs)]
        self.controls: dict[str, Any] = {
            "run": w.Dropdown(description="run", options=names, **_CONTROL),
            "step": w.SelectionSlider(description="step", options=[0], **_CONTROL),
            "method": w.Dropdown(description="method", options=list(methods), **_CONTROL),
            "example": w.Dropdown(description="example", **_CONTROL),
        }
        hyperparameters = (own for scores in self._scores for own in scores.sliders.values())
        self._sliders = {
            name: w.FloatSlider(**_CONTROL).add_class(f"kit-{name}")
            for name in keys_of([SLIDERS, *hyperparameters])
        }
        for name, slider in self._sliders.items():
            self.controls[f"{name}_" if name in self.controls else name] = slider
        self._panes = {
            "curves": w.HTML(layout=_CELL),
            "tokens": w.HTML().add_class("kit-tokens"),
            "examples": w.HTML().add_class("kit-examples"),
        }
        self._buttons = w.ToggleButtons(options=[0], layout=_CELL).add_class("kit-steps")
        w.link((self.controls["step"], "index"), (self._buttons, "index"))
        controls = list(self.controls.values())
        super().__init__(
            w.HBox(controls[:2], layout=_BAR),
            w.HTML(block(note(drawing.ABOUT_RUN, " Click on the curves to choose a step."))),
            w.GridBox(
                [self._panes["curves"], self._buttons], layout={"max_width": f"{drawing.WIDTH}px"}
            ),
            w.HTML(block(note(drawing.ABOUT_METHOD))),
            w.HBox(controls[2:], layout=_BAR),
            self._panes["tokens"],
            self._panes["examples"],
        )

        # At step 0 the model is its own reference and most methods agree, so it opens later.
        self._choose_run(near=median_high(_steps(runs[0])))
        self._draw()
        for control in self.controls.values():
            control.observe(self._on_change, "value")

    def _on_change(self, change: Any) -> None:
        if self._busy:
            return
        self._busy = True
        try:
            with self._showing_errors():
                if change.owner is self.controls["run"]:
                    self._choose_run(near=self.controls["step"].value)
                elif change.owner is self.controls["method"]:
                    self._choose_method()
                self._draw()
        finally:
            self._busy = False

    @property
    def _chosen(self) -> RecordedScores:
        return self._scores[self.controls["run"].value]

    def _choose_run(self, near: int) -> None:
        scores, step, example = self._chosen, self.controls["step"], self.controls["example"]
        self._buttons.options = step.options = _steps(scores.run)
        step.value = min(step.options, key=lambda each: abs(each - near))
        row = example.value
        example.options = [(scores.name_row(each), each) for each in scores.rows]
        example.value = row if row in scores.rows else next(iter(scores.rows), None)
        own = scores.run.first_term.get("objective")
        self.controls["method"].value = self._own or (own if own in METHODS else RECORDED)
        self._choose_method()

    def _choose_method(self) -> None:
        specs = self._chosen.sliders[self.controls["method"].value]
        for name, slider in self._sliders.items():
            slider.layout.display = None if name in specs else "none"
            if spec := specs.get(name):
                with slider.hold_trait_notifications():
                    slider.description, slider.step = spec.sign, spec.step
                    slider.readout_format = ".0f" if isinstance(spec.step, int) else ".3g"
                    slider.min, slider.max, slider.value = spec.low, spec.high, spec.start

    def _tokens(self) -> Html:
        method, row, step = (self.controls[name].value for name in ("method", "example", "step"))
        values = {}
        for name, spec in self._chosen.sliders[method].items():
            value = self._sliders[name].value
            values[name] = round(value) if isinstance(spec.step, int) else value
        return self._tokens_at(method, row, step, values)

    def _tokens_at(self, method: str, row: int, step: int, values: dict[str, float]) -> Html:
        scores = self._chosen
        if step not in scores.rows.get(row, {}):
            return note(
                "No tokens were recorded here. Train with record=rows to see their weights."
            )
        signs = {scores.sliders[method][name].sign: value for name, value in values.items()}
        title = heading("Tokens, as the run recorded them")
        if method != RECORDED:
            formula = CATALOGUE[method].formula if method in METHODS else ""
            title = drawing.weights_heading(method, signs, formula)
        return join_html([title, scores.text(row, step, method, values)])

    def _parts(self) -> dict[str, Html]:
        run, step = self._chosen.run, self.controls["step"].value
        examples = generations.render_step(run, step)
        return {
            "curves": drawing.chart(run, _steps(run), step),
            "tokens": self._tokens(),
            "examples": examples and join_html([heading("Generations"), examples]),
        }

    def _draw(self) -> None:
        for name, part in self._parts().items():
            self._panes[name].value = block(part)

    def static(self) -> Html:
        """Return the panel's present state, as HTML that needs no kernel and no script."""
        parts = self._parts()
        parts["curves"] = drawing.as_image(parts["curves"])
        return block(heading(self._chosen.run.name), *parts.values())

    def __repr__(self) -> str:
        names = ", ".join(scores.run.name for scores in self._scores)
        return f"<Explorer of {names}; it needs a notebook>"


def explore(*runs: Runs, objective: Objective | None = None) -> Explorer:
    """Open a panel for looking around in finished runs. It needs no model.

    Pick a run, then click on its curves or drag the step to see that step's tokens and generations.
    Pick a method and drag β or α to see the weights that it would give those tokens. The sliders do
    not train again: the scores stay those that the chosen run stored. The methods on offer are
    those that read only one answer's log-probabilities: `ga`, `npo`, `simnpo`, `wga`, `tnpo`,
    `wtnpo`, `satimp` and `ceu`. "as trained" shows what the run recorded for its own objective,
    whatever that reads, teachers included.

    runs: What `kit.compare` takes: runs one by one, in a list, or in a mapping that names them.
        Each must have curves or recorded tokens, as a run of `kit.unlearn` has.
    objective: A function of your own, which joins the methods and is shown first. Each numeric
        default gets a slider, of whole numbers for an int. A run stores only `t.logp`,
        `t.ref_logp`, `t.secret` and the tokens. For one that reads more, use `kit.token_weights`.

    Returns the explorer, which shows itself in a notebook. With no kernel, its opening state shows.

    >>> _, run = kit.unlearn(lm, data, "wga", steps=2, report=False, max_new_tokens=0)
    >>> explorer = kit.explore(run)
    >>> explorer.controls["beta"].value = 2
    >>> "β = 2" in explorer.static()
    True
    """
    if objective is not None and not callable(objective):
        raise InputError(f"objective must be a function of t, not {objective!r:.60}.")
    return Explorer(compare(*runs).runs, objective)
