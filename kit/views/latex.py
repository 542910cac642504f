"""A table of means for a paper. It needs only pdflatex and booktabs."""

import math
import re
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Mapping

from kit.results.metric_names import spell_metric
from kit.results.run_table import RunTable
from kit.results.seeds import SPREADS, format_setting
from kit.utils.errors import check_name, warn
from kit.utils.formatting import format_number, truncate
from kit.utils.grouping import keys_of
from kit.views.markup import reveal_controls

ARROWS = {
    "higher": r"$\uparrow$",
    "lower": r"$\downarrow$",
    "near 0": r"$\rightarrow 0$",
    "as retrained": r"$\rightarrow$\,R",
}
_STAR = r"\textsuperscript{*}"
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


def _escape_character(sign: str) -> str:
    if sign in _SPELLED or sign.isascii():
        return _SPELLED.get(sign, sign)
    letter, *marks = list(unicodedata.normalize("NFD", sign))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    code = f"U+{ord(sign):04X}"
    warn(f"pdflatex cannot set {sign!r}, so the table has [{code}]. labels= can rename it.")
    return f"{{[}}{code}]"


def escape(value: object) -> str:
    r"""Escape text for LaTeX. A character that it lacks is shown by its code.

    >>> print(escape("[a_b] é, β < 5%"))
    {[}a\_b] \'{e}, $\beta$ $<$ 5\%
    """
    text = unicodedata.normalize("NFC", " ".join(reveal_controls(value).split()))
    # A pair such as -- or !` would be joined into one sign.
    pieces = re.split(r"(?<=[-!?`'])(?=[-`'])", truncate(text, 200))
    return "{}".join("".join(map(_escape_character, piece)) for piece in pieces).replace(
        "$$", "${}$"
    )


def _format_cell(value: float, spread: float = math.nan) -> str:
    if math.isnan(value):
        return "--"
    text = format_number(float(value))
    if not math.isnan(spread):
        decimals = len(text.partition(".")[2])
        rounded = format_number(spread) if "e" in text else f"{spread:.{decimals}f}"
        text += rf" \pm {rounded if float(rounded) or not spread else f'{spread:.1g}'}"
    text = re.sub(r"e\+?(-?)0*(\d+)", r"{\\times}10^{\1\2}", text)
    return "$" + text.replace("inf", r"\infty") + "$"


def _format_heading(text: str, arrow: str) -> str:
    """Wrap a column's title into lines about as wide as a cell."""
    lines = textwrap.wrap(truncate(text, 200), 13, break_long_words=False)
    stacked = r" \\ ".join(map(escape, lines))
    return rf"\begin{{tabular}}[b]{{@{{}}c@{{}}}}{stacked} {arrow}\end{{tabular}}"


def render_table(
    runs: RunTable,
    columns: Mapping[str, str],
    labels: Mapping[str, str],
    aims: Mapping[str, str],
    spread: str,
    against: object,
) -> str:
    """A `tabular` and its notes. `columns` maps each metric to its aim, which `aims` overrides."""
    groups = runs.groups()
    options = list(groups[0].settings) or [""]
    labels = {format_setting(name): str(text) for name, text in labels.items()}
    values = (map(format_setting, group.settings.values()) for group in groups)
    metrics = keys_of([columns, *(each.metrics for group in groups for each in group.trials)])
    names = keys_of([options, *values, ["original", "retrained"], metrics])
    for name in labels:
        check_name("name in labels", name, names)
    for name, aim in aims.items():
        check_name("metric in aims", name, metrics)
        check_name("aim", aim, ARROWS)
    check_name("spread", spread, SPREADS)
    aims = {name: aims.get(name, aim) for name, aim in columns.items()}
    titles = {name: labels.get(name, spell_metric(name)) for name in columns}

    def named(value: object) -> str:
        return escape(labels.get(format_setting(value), format_setting(value)))

    notes = ["Each number is of one run, so it has no spread."]
    if any(group.n > 1 for group in groups):
        notes = [rf"Mean $\pm$ {escape(SPREADS[spread])}, over $n$ runs."]
    starred = set()
    if against is not None:
        paired = runs.differences(against)
        starred = {(x.run, x.metric) for x in paired.itertuples() if x.low > 0 or x.high < 0}
        over = " or ".join(paired.over.unique())
        notes.append(rf"{_STAR}Differs from {named(against)}: 95\% t interval, paired over {over}.")
        if untested := [titles[x] for x in aims if x not in set(paired.metric)]:
            notes.append(f"Not tested: {escape(', '.join(untested))}.")

    head = [*map(named, options), "$n$"]
    head += [_format_heading(titles[x], ARROWS.get(aim, "")) for x, aim in aims.items()]
    others = []
    for who, mark in runs.marks.items():
        cells = (_format_cell(mark.get(metric, math.nan)) for metric in aims)
        others.append([rf"\textit{{{named(who)}}}", *[""] * len(options), *cells])
    rows = []
    for group in groups:
        row = [named(group.settings.get(option, "")) for option in options]
        row.append(
            str(group.n) if group.n == len(group.trials) else f"{group.n} of {len(group.trials)}"
        )
        for metric in aims:
            count = len(group.values(metric))
            fewer = f" ($n = {count}$)" if 0 < count < group.n else ""
            star = _STAR if (group.label, metric) in starred else ""
            cell = _format_cell(group.mean(metric), group.spread(metric, spread))
            row.append(cell + star + fewer)
        rows.append(row)

    if left := Counter(x.outcome for group in groups for x in group.trials if not x.metrics):
        notes.append(f"Left out: {', '.join(f'{n} {escape(why)}' for why, n in left.items())}.")
    if "as retrained" in aims.values():
        notes.append(f"{ARROWS['as retrained']}: the aim is a retrained model's value.")

    lines = [rf"\begin{{tabular}}{{{'l' * len(options)}{'c' * (1 + len(aims))}}}"]
    for rule, part in ((r"\toprule", [head]), (r"\midrule", others), (r"\midrule", rows)):
        if part:
            lines += [rule, *(" & ".join(row) + r" \\" for row in part)]
    lines.append(r"\bottomrule")
    lines += [rf"\multicolumn{{{len(head)}}}{{l}}{{\footnotesize {note}}} \\" for note in notes]
    return "\n".join([*lines, r"\end{tabular}", ""])
