"""The explorer for a page with no kernel. scripts/build_site.py puts it in the live one's place.

The real explorer is driven over a grid of its controls, and what it draws is stored. The page's
script only looks a drawing up, so it holds no formula.
"""

import base64
import gzip
import itertools
import json
from typing import Any

import numpy as np

from kit.utils.grouping import sample_steps
from kit.views import explorer as drawing
from kit.views.markup import Html, block, note, render
from kit.workflows.explorer.panel import Explorer
from kit.workflows.explorer.reweighting import SliderSpec

STEPS, EXAMPLES = 4, 2
POINTS = {1: 8, 2: 4}  # on each slider, by how many a method has; with more, its ends
PAGE = """
<div class="kit-explorer" data-drawings="{{ drawings }}">
  <div class="kit-run"></div>{{ about_run }}
  <div class="kit-curves"></div>
  <div class="kit-method"></div>{{ about_method }}
  <div class="kit-sliders"></div><div class="kit-tokens"></div><div class="kit-examples"></div>
  {{ about }}
  <script>{{ script }}</script>
</div>
"""
SCRIPT = """
(async (panel) => {
  const bytes = Uint8Array.from(atob(panel.dataset.drawings), (sign) => sign.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const runs = await new Response(stream).json();
  const pane = (name) => panel.querySelector(`.kit-${name}`);

  function control(where, name, choices, start, changed, slider) {
    const label = pane(where).appendChild(document.createElement("label"));
    const input = document.createElement(slider ? "input" : "select");
    const shown = document.createElement("span");
    label.style = "display:inline-flex;align-items:center;gap:8px;margin:6px 24px 6px 0";
    input.style.maxWidth = "60vw";
    input.ariaLabel = name;
    label.append(name, input, shown);
    if (slider) Object.assign(input, { type: "range", max: choices.length - 1 });
    else choices.forEach((choice, at) => input.add(new Option(choice, at)));
    const show = () => (shown.textContent = slider ? choices[input.value] : "");
    input.value = start;
    input.oninput = () => (show(), changed());
    show();
    return input;
  }

  let step, method, example, sliders;
  const run = control("run", "run", runs.map((each) => each.name), 0, chooseRun);
  function chooseRun() {
    const own = runs[run.value];
    step?.parentNode.remove();
    pane("method").replaceChildren();
    step = control("run", "step", own.steps, own.step, draw, true);
    method = control("method", "method", own.methods.map((x) => x.name), own.method, chooseMethod);
    example = control("method", "example", own.examples, 0, draw);
    chooseMethod();
  }
  function chooseMethod() {
    pane("sliders").replaceChildren();
    sliders = runs[run.value].methods[method.value].sliders.map((each) =>
      control("sliders", each.sign, each.values, each.start, draw, true));
    draw();
  }
  function draw() {
    const own = runs[run.value];
    const key = [step, example, ...sliders].map((input) => input.value || 0).join();
    const parts = { ...own.parts[step.value], tokens: own.methods[method.value].tokens[key] };
    for (const name in parts) pane(name).innerHTML = parts[name];
  }
  chooseRun();
})(document.currentScript.parentNode);
"""


def grid(spec: SliderSpec, count: int) -> list[float]:
    """A slider's ends, its start, and values between that are closer together at the low end."""
    shares = np.linspace(0, 1, count)[1:-1] ** 2
    steps = (round(share * (spec.high - spec.low) / spec.step) for share in shares)
    between = (round(spec.low + each * spec.step, 12) for each in steps)
    return sorted({spec.start, spec.low, spec.high, *between})


def of_method(explorer: Explorer, name: str, steps: list[int], rows: list[Any]) -> dict[str, Any]:
    specs = explorer._chosen.sliders[name]
    grids = {key: grid(spec, POINTS.get(len(specs), 2)) for key, spec in specs.items()}
    tokens = {}
    for chosen in itertools.product(*map(enumerate, [steps, rows or [None], *grids.values()])):
        places, (step, row, *values) = zip(*chosen, strict=True)
        try:
            drawn = explorer._tokens_at(name, row, step, dict(zip(grids, values, strict=True)))
        except Exception as error:  # the live panel would show it too
            drawn = drawing.alert(f"{type(error).__name__}: {error}")
        tokens[",".join(map(str, places))] = drawn
    sliders = [
        {"sign": spec.sign, "values": grids[key], "start": grids[key].index(spec.start)}
        for key, spec in specs.items()
    ]
    return {"name": name, "sliders": sliders, "tokens": tokens}


def of_run(explorer: Explorer) -> dict[str, Any]:
    controls, parts = explorer.controls, []
    steps = sample_steps(controls["step"].options, STEPS)
    examples, methods = dict(controls["example"].options[:EXAMPLES]), controls["method"].options
    for step in steps:
        controls["step"].value = step
        parts.append(explorer._parts())
    return {
        "name": controls["run"].label,
        "steps": steps,
        "step": len(steps) // 2,
        "parts": parts,
        "examples": list(examples),
        "method": controls["method"].index,
        "methods": [of_method(explorer, name, steps, list(examples.values())) for name in methods],
    }


def page(shown: Explorer) -> Html:
    """It drives a twin, since later cells may read the notebook's own explorer."""
    runs = []
    for scores in shown._scores:
        runs.append(of_run(Explorer([scores.run], shown._objective)))
    drawings = base64.b64encode(gzip.compress(json.dumps(runs).encode())).decode()
    about = "These values were computed beforehand, on a grid. The notebook has all the others."
    panel = render(
        PAGE,
        drawings=drawings,
        about_run=note(drawing.ABOUT_RUN),
        about_method=note(drawing.ABOUT_METHOD),
        about=note(about),
        script=Html(SCRIPT),
    )
    return block(panel)


def use() -> None:
    from IPython import get_ipython
    from IPython.display import display

    formatter = get_ipython().display_formatter.ipython_display_formatter
    formatter.for_type(Explorer, lambda explorer: display(page(explorer)))
