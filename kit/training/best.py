"""The rule by which a run keeps its best model instead of its last."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from kit.utils.errors import InputError, check_count, check_number, check_type, unknown_name

CurvePoint = Mapping[str, float]


@dataclass(frozen=True)
class Best:
    """For `keep=`: return the model of the evaluation step at which a curve is best.

    `run.kept` says which step that was. If none beats the start, the model comes back unchanged,
    with a warning. A run that diverges or is interrupted gives its best so far. The best weights
    wait in the host's memory, at 4 bytes per trained parameter.

    metric: a column of `run.curves`. The lowest value wins, and the earliest wins a tie.
    highest: let the highest value win.
    keeping: other curves, each with a multiple of its value at step 0. Up to 1 that is a floor, as
        in {"retain_prob": 0.95}; above 1 it is a ceiling, as in {"perplexity": 1.1}. Only steps
        within all the bounds count.
    patience: stop the run after so many evaluations in a row that are not the best so far.

    >>> print(Best("forget_prob", keeping={"retain_prob": 0.95}))
    the lowest forget_prob with retain_prob at least 95% of its start
    """

    metric: str = "forget_prob"
    _: KW_ONLY
    highest: bool = False
    keeping: Mapping[str, float] = field(default_factory=dict)
    patience: int | None = None

    def __post_init__(self) -> None:
        check_type(self.metric, str, "Best: metric must name a column of run.curves")
        check_type(
            self.keeping,
            Mapping,
            "Best: keeping must map curves to numbers, as in {'retain_prob': 0.95}",
        )
        for name, share in self.keeping.items():
            check_number(f"Best: keeping[{name!r}]", share)
        check_count("Best: patience", self.patience, optional=True)

    def __str__(self) -> str:
        rule = f"the {'highest' if self.highest else 'lowest'} {self.metric}"
        bounds = [
            f"{name} at {'most' if share > 1 else 'least'} {100 * share:g}% of its start"
            for name, share in self.keeping.items()
        ]
        return f"{rule} with {' and '.join(bounds)}" if bounds else rule


def best_of(rule: Best, curves: Sequence[CurvePoint]) -> CurvePoint:
    """The best of a run's evaluations. The first stands in if none is within the bounds."""
    start = curves[0]
    for name in (rule.metric, *rule.keeping):
        if name not in start:
            raise unknown_name("curve to keep the best by", name, list(start)[1:])
    for name in rule.keeping:
        if not start[name] >= 0:
            raise InputError(
                f"Best: {name} starts at {start[name]:.3g}, and a share of that is no bound."
            )

    def cost(metrics: CurvePoint) -> float:
        for name, share in rule.keeping.items():
            value, bound = metrics.get(name, math.nan), share * start[name]
            if not (value <= bound if share > 1 else value >= bound):
                return math.inf
        value = metrics.get(rule.metric, math.nan)
        if math.isnan(value):
            return math.inf
        return -value if rule.highest else value

    return min(curves, key=cost)
