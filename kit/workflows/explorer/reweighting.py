"""What another method, or other settings, would do to the tokens that a run recorded.

It needs no model.
"""

import functools
import inspect
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import torch

from kit import objectives
from kit.core.token_weights import stored_weights
from kit.core.tokens import Tokens
from kit.core.trace import Objective, name_of, unwrap_partial
from kit.results.matching import Record
from kit.results.run import Run
from kit.utils.errors import error_context
from kit.utils.formatting import truncate
from kit.utils.grouping import sample_steps
from kit.views import explorer, token_text
from kit.views.markup import Html, join_html, reveal_controls
from kit.views.palette import Scale
from kit.views.token_text import Token, read_tokens

# The objectives that read nothing but one answer's log-probabilities.
METHODS = ("ga", "npo", "simnpo", "wga", "tnpo", "wtnpo", "satimp", "ceu")
RECORDED = "as trained"  # whatever the run itself stored, which needs no formula


class SliderSpec(NamedTuple):
    """A hyperparameter's sign, the range that is worth exploring, and the value to start from."""

    sign: str
    low: float
    high: float
    step: float  # an int for a whole number
    start: float = 0.0


SLIDERS = {
    "beta": SliderSpec("β", 0.05, 10.0, 0.05),
    "alpha": SliderSpec("α", 0.0, 5.0, 0.05),
    "beta1": SliderSpec("β₁", 0.0, 10.0, 0.05),
    "beta2": SliderSpec("β₂", 0.0, 5.0, 0.05),
    "delta": SliderSpec("δ", 0.0, 5.0, 0.05),
    "skip": SliderSpec("skip", 0, 10, 1),
}


def _make_slider(parameter: inspect.Parameter, start: float, built_in: bool) -> SliderSpec:
    """A parameter of the user's goes from 0 to four times its value, or around 0 if it is 0."""
    if built_in:
        spec = SLIDERS[parameter.name]
        return spec._replace(low=min(spec.low, start), high=max(spec.high, start), start=start)
    if isinstance(start, int) and parameter.annotation not in (float, "float"):
        return SliderSpec(parameter.name, min(0, 4 * start), max(10, 4 * start), 1, start)
    low, high = sorted((0.0, 4.0 * start)) if start else (-1.0, 1.0)
    return SliderSpec(parameter.name, low, high, (high - low) / 100, start)


def make_sliders(run: Run, objective: Objective | None) -> dict[str, SliderSpec]:
    """A slider for each numeric default, starting at the value that the run trained with."""
    if objective is None:
        return {}
    term, name = run.first_term, name_of(objective)
    own = term.get("hyperparameters", {}) if term.get("objective") == name else {}
    own = own | getattr(objective, "keywords", {})
    specs = {}
    for key, each in inspect.signature(objective).parameters.items():
        start = own.get(key, each.default)
        if isinstance(start, int | float) and not isinstance(start, bool) and math.isfinite(start):
            specs[key] = _make_slider(
                each, start, name in METHODS and objective is getattr(objectives, name)
            )
    return specs


class RecordedScores:
    """A run's recorded answers by row and step. Of a pair, only the rejected side."""

    def __init__(self, run: Run, methods: Mapping[str, Objective | None]) -> None:
        self.run, self._methods = run, methods
        self.sliders = {name: make_sliders(run, objective) for name, objective in methods.items()}
        self.prompts = run.records.get("prompts", ())
        self.rows: dict[int, dict[int, list[Record]]] = defaultdict(dict)
        for record in run.records.get("tokens", ()):
            if record["side"] != "chosen":
                self.rows[record["row"]].setdefault(record["step"], []).append(record)

    def name_row(self, row: int) -> str:
        """Its number and its prompt, or its text if it has no prompt."""
        prompt = next((each["prompt"] for each in self.prompts if each["row"] == row), "")
        text = prompt or "".join(each["token"] for each in next(iter(self.rows[row].values())))
        return truncate(reveal_controls(f"{row}: {text}"), 70)

    def _weigh(self, row: int, step: int, method: str, values: Mapping[str, float]) -> list[Token]:
        objective = self._methods[method]
        if objective is None:
            return [each._replace(method=method) for each in read_tokens(self.rows[row][step])]
        texts, ids, logp, ref_logp = (
            [record[key] for record in self.rows[row][step]]
            for key in ("token", "token_id", "logp", "ref_logp")
        )
        secret = [record["secret"] for record in self.rows[row][step] if "secret" in record]

        @functools.wraps(unwrap_partial(objective), updated=())
        def with_stored_secret(t: Tokens) -> object:
            if secret:
                t.secret = torch.tensor(secret)
            return objective(t, **values)

        with error_context("The explorer has only a run's tokens and their log-probabilities"):
            weights = stored_weights(with_stored_secret, ids, logp, ref_logp)
        scored = zip(texts, logp, ref_logp, weights, strict=True)
        return [Token(row, *each, method=method) for each in scored]

    def _start(self, method: str) -> dict[str, float]:
        return {name: spec.start for name, spec in self.sliders[method].items()}

    def _scale(self, row: int, method: str, kind: str) -> Scale:
        """Fit one colour scale to all steps, so that it stays fixed while a slider moves."""
        start, steps = self._start(method), sample_steps(list(self.rows[row]), 12)
        lines = (self._weigh(row, step, method, start) for step in steps)
        scale = Scale.over(kind, (token.values[kind] for line in lines for token in line))
        if not start:
            return scale
        # A logarithmic scale has room for larger weights, and the starting ones are not too pale.
        return scale._replace(top=10 * scale.top, unit=scale.top / 50)

    def text(self, row: int, step: int, method: str, values: Mapping[str, float]) -> Html:
        """The answer coloured by weight and by probability, and then those numbers."""
        weighed = self._weigh(row, step, method, values)
        kind = weighed[0].kind
        plain = [x._replace(weight=None, loss=None, method="probability") for x in weighed]
        if kind == "prob":  # a procedure has no one objective
            return token_text.render_rows(plain, self.prompts)
        lines = {kind: weighed}
        if values:
            lines["before dragging"] = self._weigh(row, step, method, self._start(method))
        coloured = token_text.render_rows(
            weighed + plain, self.prompts, self._scale(row, method, kind)
        )
        return join_html([coloured, explorer.numbers(lines | {"probability": plain})])
