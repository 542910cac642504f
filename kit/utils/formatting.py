"""Format numbers, lists and tables as plain text."""

import math
from collections.abc import Sequence


def format_number(value: object) -> str:
    """Format a table cell: three decimals, or an exponent where those would hide the value.

    >>> [format_number(value) for value in (0.5, 1.8e-21, 0.0, -97.31, 40, math.nan)]
    ['0.500', '1.8e-21', '0.000', '-97.3', '40', '-']
    """
    if not isinstance(value, float):
        return str(value)
    if math.isnan(value):
        return "-"
    if value and not 1e-3 <= abs(value) < 1e6:
        return f"{value:.1e}"
    return f"{value:.3f}" if abs(value) < 10 else f"{value:.1f}"


def truncate(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def pluralize(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def join_names(parts: Sequence[str]) -> str:
    """The parts as a list in a sentence.

    >>> join_names(["a"]), join_names(["a", "b", "c"])
    ('a', 'a, b and c')
    """
    *first, last = parts
    return f"{', '.join(first)} and {last}" if first else last


def text_table(rows: Sequence[Sequence[object]]) -> str:
    """Align the first column to the left and the others to the right."""
    cells = [[format_number(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for first, *rest in cells:
        lines.append("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]))
    return "\n".join(lines)
