"""Colours: one for each method, and scales for values. All show on white and on black."""

import math
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

# Okabe and Ito's colours for colour-blind readers, with a violet and an olive for their black and
# yellow.
COLOURS = ("#D55E00", "#0072B2", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#8A63D2", "#999933")
RED, BLUE, GREEN, ORANGE, PINK, SKY, VIOLET, OLIVE = COLOURS
INK, GRID = "#787878", "rgba(128,128,128,0.18)"
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "triangle-down", "cross", "x", "hexagon")
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")

# Methods that share a colour belong to different lessons, and differ in their markers.
_METHODS = {
    "ga": (RED, "circle"),
    "npo": (BLUE, "square"),
    "wga": (GREEN, "diamond"),
    "tnpo": (ORANGE, "triangle-up"),
    "wtnpo": (PINK, "triangle-down"),
    "simnpo": (SKY, "cross"),
    "satimp": (VIOLET, "x"),
    "ceu": (OLIVE, "hexagon"),
    "rmu": (VIOLET, "triangle-up"),
    "rmu_wmdp": (OLIVE, "triangle-down"),
    "idk": (PINK, "circle"),
    "idk_dpo": (SKY, "diamond"),
    "altpo": (ORANGE, "square"),
    "undial": (SKY, "triangle-up"),
    "pdu": (PINK, "cross"),
    "me": (ORANGE, "x"),
    "sam": (VIOLET, "square"),
    "gru": (OLIVE, "diamond"),
    "task_vector": (GREEN, "cross"),
    "whp": (ORANGE, "hexagon"),
    "undo": (PINK, "diamond"),
    "repselect": (GREEN, "triangle-down"),
    "ihl": (SKY, "circle"),
    "jensun": (VIOLET, "diamond"),
    "circuit_breaker": (RED, "x"),
    "rmu_adaptive": (BLUE, "hexagon"),
}
_ALIASES = {"gd": "ga_nll", "kl": "ga_kl"}
_RETAIN_DASHES = {"nll": "dash", "kl": "dot"}


class Look(NamedTuple):
    colour: str
    symbol: str
    dash: str


BASELINES = {
    "retrained": Look(INK, "star", "dash"),
    "original": Look("#B5B5B5", "circle-open", "dot"),
}


def _plain(name: str) -> str:
    name = re.sub(r" \(\d+\)$", "", name).lower()
    return _ALIASES.get(name, name)


def _method(name: str, objective: str | None) -> str:
    known = [method for method in _METHODS if re.match(rf"{method}(?![a-z])", _plain(name))]
    return objective.lower() if objective else max(known, key=len, default=_plain(name))


def look(name: str, objective: str | None = None) -> Look:
    """The colour and marker are the method's, and the dash is that of a retain term in its name.

    >>> look("npo_kl")
    Look(colour='#0072B2', symbol='square', dash='dot')
    """
    name, method = _plain(name), _method(name, objective)
    # `hash` differs from one process to the next.
    digest = zlib.crc32(method.encode(errors="replace"))
    own = COLOURS[digest % len(COLOURS)], _SYMBOLS[digest // len(COLOURS) % len(_SYMBOLS)]
    return Look(*_METHODS.get(method, own), _RETAIN_DASHES.get(name.rpartition("_")[2], "solid"))


def looks(
    names: Sequence[str], objectives: Sequence[str | None] = (), fixed: Mapping[str, Look] = {}
) -> list[Look]:
    """Looks for one figure, in which a method of the user's takes a free colour and marker."""
    pairs = list(zip(names, objectives or [None] * len(names), strict=True))
    methods = [name if name in fixed else _method(name, objective) for name, objective in pairs]
    wanted = [fixed.get(name) or look(name, objective) for name, objective in pairs]
    own = list(zip(methods, wanted, strict=True))
    given = {method: each for method, each in own if method in (*_METHODS, *fixed)}
    for method, each in own:
        colour = min((each.colour, *COLOURS), key=[x.colour for x in given.values()].count)
        symbol = min((each.symbol, *_SYMBOLS), key=[x.symbol for x in given.values()].count)
        given.setdefault(method, Look(colour, symbol, each.dash))
    found = apart([given[method]._replace(dash=each.dash) for method, each in own])
    return [fixed.get(name, each) for name, each in zip(names, found, strict=True)]


def apart(wanted: Sequence[Look]) -> list[Look]:
    """Looks for one figure.

    Lines of one colour differ in marker and dash, and a line alone in its colour is solid.
    """
    given: list[Look] = []
    for colour, symbol, dash in wanted:
        alike = [each for each in given if each.colour == colour]
        if symbol in (each.symbol for each in alike):
            symbol = min(_SYMBOLS, key=[each.symbol for each in (*wanted, *given, *alike)].count)
        if sum(each.colour == colour for each in wanted) == 1:
            dash = "solid"
        dash = min((dash, *_DASHES), key=[each.dash for each in alike].count)
        given.append(Look(colour, symbol, dash))
    return given


def tint(colour: str, strength: float) -> str:
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{round(strength, 2):g})"


# The colours above and below 0. At `_FULL` strength black text and white text both stay readable on
# them.
_ENDS = {"weight": ("#E66E00", "#1E7FE0"), "loss": ("#9A5FE0", GREEN), "prob": (GREEN, GREEN)}
_FULL, _WIDE = 0.72, 10.0


class Scale(NamedTuple):
    """Colours for a "weight", "loss" or "prob" of a size up to `top`. 0 has no colour."""

    kind: str
    top: float = 1.0
    negative: bool = False
    positive: bool = True
    unit: float = 1.0  # a logarithmic scale is about linear below it

    @classmethod
    def over(cls, kind: str, values: Iterable[float]) -> "Scale":
        """The scale that holds `values` to within 2%, and ends at a round number."""
        finite = [value for value in values if math.isfinite(value)]
        most = max(map(abs, finite), default=0.0)
        if kind == "prob" or most < 1e-30:
            return cls(kind)
        unit = 10.0 ** math.floor(math.log10(most))
        ends = (unit * step for step in (1, 1.2, 1.6, 2, 3, 4, 6, 8, 10))
        top = next(end for end in ends if end >= 0.98 * most)
        return cls(kind, top, min(finite) < 0, max(finite) > 0)

    @property
    def logarithmic(self) -> bool:
        """A weight such as p / (1 − p) has no bound, and one token would leave all others blank."""
        return self.kind == "weight" and self.top > _WIDE * self.unit

    def share(self, value: float) -> float:
        """Where a value lies, from −1 to 1."""
        if self.logarithmic:
            size = math.log1p(abs(value) / self.unit) / math.log1p(self.top / self.unit)
        else:
            size = abs(value) / self.top
        return math.nan if math.isnan(value) else math.copysign(min(size, 1.0), value)

    def at(self, share: float) -> str:
        return tint(_ENDS[self.kind][share < 0], _FULL * abs(share))

    def style(self, value: float) -> str:
        """The CSS of text that has this value. A negative one is also underlined."""
        colour = tint(INK, 0.35) if math.isnan(value) else self.at(self.share(value))
        return f"background-color:{colour}" + (";text-decoration:underline" if value < 0 else "")

    def ticks(self) -> list[float]:
        if self.logarithmic:
            powers = math.ceil(math.log10(self.top / self.unit) - 1e-9)
            shown = range(0, powers, math.ceil(powers / 4))
            sizes = [*(self.unit * 10.0**power for power in shown), self.top]
        else:
            count = 2 if self.negative and self.positive else 4
            sizes = [self.top * step / count for step in range(1, count + 1)]
        below = [-size for size in reversed(sizes)] if self.negative else []
        return [*below, 0.0, *(sizes if self.positive else [])]
