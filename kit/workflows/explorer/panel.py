"""A panel for looking around in finished runs."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from kit import objectives
from kit.core.trace import Objective, name_of
from kit.results.comparison import Runs, compare
from kit.results.run import Run
from kit.utils.errors import InputError
from kit.utils.formatting import truncate
from kit.utils.grouping import keys_of, sample_steps
from kit.utils.public import public
from kit.views import explorer as drawing
from kit.views import generations
from kit.views.markup import Html, block, heading, join_html, note, reveal_controls
from kit.workflows.catalogue import CATALOGUE
from kit.workflows.explorer.base import Panel
from kit.workflows.explorer.reweighting import METHODS, RECORDED, SLIDERS, RecordedScores

_MOST_BUTTONS = 40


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

        def sized(pixels: int) -> dict[str, Any]:
            return {"layout": w.Layout(width=f"{pixels}px"), "style": {"description_width": "60px"}}

        names = [(reveal_controls(run.name), at) for at, run in enumerate(runs)]
        self.controls: dict[str, Any] = {
            "run": w.Dropdown(description="run", options=names, **sized(250)),
            "step": w.SelectionSlider(description="step", options=[0], **sized(400)),
            "method": w.Dropdown(description="method", options=list(methods), **sized(250)),
            "example": w.Dropdown(description="example", **sized(500)),
        }
        hyperparameters = (own for scores in self._scores for own in scores.sliders.values())
        self._sliders = {
            name: w.FloatSlider(**sized(375)).add_class(f"kit-{name}")
            for name in keys_of([SLIDERS, *hyperparameters])
        }
        for name, slider in self._sliders.items():
            self.controls[f"{name}_" if name in self.controls else name] = slider
        panes = "caption", "tokens", "examples"
        self._panes = {name: w.HTML().add_class(f"kit-{name}") for name in panes}
        # The chart and the buttons fill one cell of a grid, so a click lands on a step's button.
        cell = {"grid_area": "1 / 1", "margin": "0", "width": "100%"}
        self._panes["curves"] = w.HTML(layout=cell)
        self._buttons = w.HBox(layout=cell)
        layers = [self._panes["curves"], self._buttons]

        def bar(*controls: Any) -> w.HBox:
            return w.HBox(controls, layout={"flex_flow": "row wrap"})

        bars = [
            bar(self.controls["method"], self.controls["example"]),
            w.HTML(block(note(drawing.ABOUT_METHOD))),
            bar(*self._sliders.values()),
        ]
        self._weighing = w.VBox(bars, layout={"margin": "12px 0 0 0"})
        super().__init__(
            bar(self.controls["run"], self.controls["step"]),
            w.HTML(block(note(drawing.ABOUT_RUN))),
            self._panes["caption"],
            w.GridBox(layers, layout={"max_width": f"{drawing.WIDTH}px"}),
            w.HTML(block(note("Click on the curves to choose a step."))),
            self._weighing,
            self._panes["tokens"],
            self._panes["examples"],
        )

        self._choose_run()
        self._draw()
        for name, control in self.controls.items():
            control.observe(partial(self._on_change, name), "value")

    def _on_change(self, control: str, change: object) -> None:
        if self._busy:
            return
        self._busy = True
        try:
            with self._showing_errors():
                if control == "run":
                    self._choose_run()
                elif control == "method":
                    self._choose_method()
                if control in ("run", "step"):
                    self._draw()
                else:
                    self._panes["tokens"].value = block(self._tokens())
        finally:
            self._busy = False

    @property
    def _chosen(self) -> RecordedScores:
        return self._scores[self.controls["run"].value]

    def _choose_run(self) -> None:
        scores, step, example = self._chosen, self.controls["step"], self.controls["example"]
        steps, old_step, old_row = _steps(scores.run), step.value, example.value
        step.options = steps
        if self._buttons.children:
            step.value = min(steps, key=lambda each: abs(each - old_step))
        else:
            # At step 0 the model is its own reference and most methods agree, so it opens later.
            step.value = steps[len(steps) // 2]
        options = []
        prompts = {each["row"]: each["prompt"] for each in scores.prompts}
        for row, by_step in scores.rows.items():
            answer = "".join(record["token"] for record in by_step[min(by_step)])
            text = " ".join((prompts.get(row) or answer).split())
            options.append((f"{row}: {truncate(reveal_controls(text), 70)}", row))
        example.options = options
        example.value = old_row if old_row in scores.rows else next(iter(scores.rows), None)
        self._weighing.layout.display = None if options else "none"
        own = scores.run.first_term.get("objective")
        self.controls["method"].value = self._own or (own if own in METHODS else RECORDED)
        self._choose_method()
        self._lay_buttons(sample_steps(steps, _MOST_BUTTONS))

    def _choose_method(self) -> None:
        specs = self._chosen.sliders[self.controls["method"].value]
        for name, slider in self._sliders.items():
            slider.layout.display = None if name in specs else "none"
            if spec := specs.get(name):
                with slider.hold_trait_notifications():
                    slider.description, slider.step = spec.sign, spec.step
                    slider.readout_format = ".0f" if isinstance(spec.step, int) else ".3g"
                    slider.min, slider.max, slider.value = spec.low, spec.high, spec.start

    def _lay_buttons(self, steps: Sequence[int]) -> None:
        import ipywidgets as w

        old, buttons = self._buttons.children, []
        for step, width in zip(steps, drawing.widths(steps), strict=True):
            layout = {"width": f"{width:.3f}%", "height": "100%", "margin": "0"}
            button = w.Button(tooltip=f"step {step}", layout=layout)
            button.on_click(lambda _, step=step: setattr(self.controls["step"], "value", step))
            buttons.append(button.add_class("kit-point"))
        self._buttons.children = buttons
        for button in old:
            for part in (button.layout, button.style, button):
                part.close()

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
            "caption": drawing.caption(run, step),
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
        `t.ref_logp` and the tokens, so for an objective that reads more, use `kit.token_weights`.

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
