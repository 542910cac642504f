"""Lists that were written out as text, as in a table's cell."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

# A quoted string or a closing bracket, and any space with which NumPy parts it from the next item.
_ITEM_END = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[]}])(\s++(?=['"{[]))?""")


def parse_list(cell: str) -> list[Any] | None:
    """The list that a cell spells in JSON, or as Python or NumPy print it. None if it is no list.

    >>> parse_list("['a' 'b']"), parse_list("[a or b]")
    (['a', 'b'], None)
    """
    cell = cell.strip()
    if not cell.startswith("["):
        return None
    with suppress(ValueError, RecursionError):
        return json.loads(cell, parse_float=str, strict=False)
    with_commas = _ITEM_END.sub(lambda match: f"{match[1]}," if match[2] else match[1], cell)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        value = ast.literal_eval(with_commas)
        # By way of JSON, which refuses what no file holds, such as the ... of a shortened array.
        return json.loads(json.dumps(value)) if isinstance(value, list) else None
    return None
