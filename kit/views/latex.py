"""A table of means for a paper. It needs only pdflatex and booktabs."""

import math
import re
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

from kit.metrics import Metrics
from kit.utils.errors import warn
from kit.utils.formatting import number, truncate
from kit.views.curves import title
from kit.views.markup import visible
from kit.views.means import SPREADS, Mean, setting

ARROWS = {
    "higher": r"$\uparrow$",
    "lower": r"$\downarrow$",
    "near 0": r"$\rightarrow 0$",
    "as retrained": r"$\rightarrow$\,R",
}
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_GREEK_NAMES = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau"
    " upsilon varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_SIGNS = "±×·≤≥≈≠→←↑↓∞\\|~$"
_SIGN_NAMES = (
    "pm times cdot leq geq approx neq rightarrow leftarrow uparrow downarrow infty backslash vert"
    " sim $"
)
_NAMES = zip(_GREEK + _SIGNS, f"{_GREEK_NAMES} {_SIGN_NAMES}".split(), strict=True)
_SPELLED = {
    **{sign: f"$\\{name}$" for sign, name in _NAMES},
    **{sign: f"\\{sign}" for sign in "&%#_{}"},
    # After the \\ of the row before, a bare [ or * would be read as its argument.
    **{sign: f"{{{sign}}}" for sign in "[*"},
    **{chr(0x2080 + digit): f"$_{digit}$" for digit in range(10)},
    **{"<": "$<$", ">": "$>$", "−": "$-$", "^": r"\^{}", '"': r"\texttt{\char34}"},
    **{"–": "--", "—": "---", "…": r"\dots{}", "‘": "`", "’": "'", "“": "``", "”": "''"},
    **{"ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}", "ł": r"\l{}", "Ł": r"\L{}"},
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def _character(sign: str) -> str:
    if sign in _SPELLED or sign.isascii():
        return _SPELLED.get(sign, sign)
    letter, *marks = list(unicodedata.normalize("NFD", sign))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    code = f"U+{ord(sign):04X}"
    warn(f"pdflatex cannot set {sign!r}, so the table has [{code}]. labels= can rename it.")
    return f"{{[}}{code}]"


def escaped(value: object) -> str:
    r"""Text that LaTeX sets as it is. A character that it lacks is shown by its code.

    >>> print(escaped("[a_b] é, β < 5%"))
    {[}a\_b] \'{e}, $\beta$ $<$ 5\%
    """
    text = unicodedata.normalize("NFC", " ".join(visible(value).split()))
    # A pair such as -- or !` would be joined into one sign.
    pieces = re.split(r"(?<=[-!?`'])(?=[-`'])", truncate(text, 200))
    return "{}".join("".join(map(_character, piece)) for piece in pieces).replace("$$", "${}$")


def _cell(value: float, spread: float = math.nan) -> str:
    if math.isnan(value):
        return "--"
    text = number(float(value))
    if not math.isnan(spread):
        decimals = len(text.partition(".")[2])
        rounded = number(spread) if "e" in text else f"{spread:.{decimals}f}"
        text += rf" \pm {rounded if float(rounded) or not spread else f'{spread:.1g}'}"
    text = re.sub(r"e\+?(-?)0*(\d+)", r"{\\times}10^{\1\2}", text)
    return "$" + text.replace("inf", r"\infty") + "$"


def _heading(text: str, arrow: str) -> str:
    """In lines about as wide as a cell."""
    lines = textwrap.wrap(truncate(text, 200), 13, break_long_words=False)
    stacked = r" \\ ".join(map(escaped, lines))
    return rf"\begin{{tabular}}[b]{{@{{}}c@{{}}}}{stacked} {arrow}\end{{tabular}}"


def table(
    means: Sequence[Mean],
    marks: Mapping[str, Metrics],
    aims: Mapping[str, str],
    labels: Mapping[str, str],
    spread: str,
) -> str:
    """A `tabular` with a column for each metric in `aims`, and under it the notes."""
    options = list(means[0].settings) or [""]

    def named(value: object) -> str:
        return escaped(labels.get(setting(value), setting(value)))

    head = [*map(named, options), "$n$"]
    head += [_heading(labels.get(x, title(x)), ARROWS.get(aim, "")) for x, aim in aims.items()]
    others = []
    for who, mark in marks.items():
        cells = (_cell(mark.get(metric, math.nan)) for metric in aims)
        others.append([rf"\textit{{{named(who)}}}", *[""] * len(options), *cells])
    rows = []
    for mean in means:
        row = [named(mean.settings.get(option, "")) for option in options]
        row.append(str(mean.n) if mean.n == len(mean.trials) else f"{mean.n} of {len(mean.trials)}")
        for metric in aims:
            count = len(mean.values(metric))
            fewer = f" ($n = {count}$)" if 0 < count < mean.n else ""
            row.append(_cell(mean.of(metric), mean.spread(metric, spread)) + fewer)
        rows.append(row)

    notes = ["Each number is of one run, so it has no spread."]
    if any(mean.n > 1 for mean in means):
        notes = [rf"Mean $\pm$ {escaped(SPREADS[spread])}, over $n$ runs."]
    if left := Counter(x.outcome for mean in means for x in mean.trials if not x.metrics):
        notes.append(f"Left out: {', '.join(f'{n} {escaped(why)}' for why, n in left.items())}.")
    if "as retrained" in aims.values():
        notes.append(f"{ARROWS['as retrained']}: the aim is a retrained model's value.")

    lines = [rf"\begin{{tabular}}{{{'l' * len(options)}{'c' * (1 + len(aims))}}}"]
    for rule, part in ((r"\toprule", [head]), (r"\midrule", others), (r"\midrule", rows)):
        if part:
            lines += [rule, *(" & ".join(row) + r" \\" for row in part)]
    lines.append(r"\bottomrule")
    lines += [rf"\multicolumn{{{len(head)}}}{{l}}{{\footnotesize {note}}} \\" for note in notes]
    return "\n".join([*lines, r"\end{tabular}", ""])
