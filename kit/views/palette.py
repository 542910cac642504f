"""Colours: one for each method, and scales for values. All show on white and on black."""

import itertools
import math
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

# Okabe and Ito's colours for colour-blind readers, with a violet and an olive for their black and
# yellow.
COLOURS = ("#D55E00", "#0072B2", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#8A63D2", "#999933")
RED, BLUE, GREEN, ORANGE, PINK, SKY, VIOLET, OLIVE = COLOURS
INK, GRID = "#787878", "rgba(128,128,128,0.18)"
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "triangle-down", "cross", "x", "hexagon")
# Plotly's own dashes are too long for a small panel.
_DASHES = ("solid", "6px,3px", "2px,2px", "7px,2px,2px,2px", "12px,3px")

# Methods that share a colour belong to different lessons, and differ in their markers.
_METHODS = {
    RED: "ga circuit_breaker",
    BLUE: "npo decoy rmu_adaptive",
    GREEN: "wga task_vector repselect",
    ORANGE: "tnpo altpo me whp",
    PINK: "wtnpo idk pdu undo",
    SKY: "simnpo idk_dpo undial ihl",
    VIOLET: "satimp rmu sam jensun",
    OLIVE: "ceu rmu_wmdp gru",
}
_ALIASES = {"gd": "ga", "kl": "ga"}


class Look(NamedTuple):
    colour: str
    symbol: str = "circle"
    dash: str = "solid"


BASELINES = {
    "retrained": Look(INK, "star", _DASHES[1]),
    "original": Look("#B5B5B5", "circle-open", _DASHES[2]),
}
_KNOWN = BASELINES | {
    method: Look(colour, _SYMBOLS[at % len(_SYMBOLS)])
    for colour, methods in _METHODS.items()
    for at, method in enumerate(methods.split(), COLOURS.index(colour))
}


def find_method(name: str) -> str:
    """The method that a run's name starts with, or else that name without its number.

    >>> find_method("npo_kl"), find_method("rmu_wmdp"), find_method("Mine (2)")
    ('npo', 'rmu_wmdp', 'mine')
    """
    name = re.sub(r" \(\d+\)$", "", name).lower()
    known = [method for method in _KNOWN if re.match(rf"{method}(?![a-z])", name)]
    return max(known, key=len, default=_ALIASES.get(name, name))


def _pick_least_used(preferred: str, choices: Iterable[str], used: list[str]) -> str:
    return min((preferred, *choices), key=used.count)


def choose_looks(names: Iterable[str]) -> list[Look]:
    """A look for each line of one figure, by its method's name.

    An unknown method takes a free colour. Lines of one colour differ in marker and dash.
    """
    methods = list(map(find_method, names))
    usual = {method: _KNOWN[method] for method in methods if method in _KNOWN}
    looks: list[Look] = []
    for method in methods:
        if method not in usual:
            # A checksum, since `hash` differs from one process to the next.
            at = zlib.crc32(method.encode(errors="replace")) % len(COLOURS)
            taken = [look.colour for look in usual.values()]
            usual[method] = Look(_pick_least_used(COLOURS[at], COLOURS, taken), _SYMBOLS[at])
        colour, symbol, dash = usual[method]
        alike = [look for look in looks if look.colour == colour]
        symbol = _pick_least_used(symbol, _SYMBOLS, [look.symbol for look in alike])
        dash = _pick_least_used(dash, _DASHES, [look.dash for look in alike])
        looks.append(Look(colour, symbol, dash))
    return looks


def cycle_looks() -> Iterator[Look]:
    """Looks for lines that are not methods. The dash changes each time the colours run out."""
    pairs = list(zip(COLOURS, _SYMBOLS, strict=True))
    return itertools.cycle(Look(*pair, dash) for dash in _DASHES for pair in pairs)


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
    unit: float = 1.0  # a logarithmic scale is about linear below it

    @classmethod
    def over(cls, kind: str, values: Iterable[float]) -> "Scale":
        """The scale that ends at the largest of `values`, rounded to two digits."""
        finite = [0.0, *filter(math.isfinite, values)]
        most = max(map(abs, finite))
        if kind == "prob" or most < 1e-30:
            return cls(kind)
        return cls(kind, float(f"{most:.2g}"), min(finite) < 0)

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
        """Five values for a legend, whose colours are evenly spaced."""
        shares = np.linspace(-self.negative, 1, 5)
        values = shares * self.top
        if self.logarithmic:
            values = np.sign(shares) * self.unit * ((1 + self.top / self.unit) ** abs(shares) - 1)
        return [float(f"{value:.2g}") for value in values]
