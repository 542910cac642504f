"""Find a lesson's exercises, and fill in each stub with the solution that a student unfolds."""

import ast
import re
from typing import Any, NamedTuple

SOLUTION = re.compile(r"<summary>Solution</summary>\s+```python\n(.*?)```", re.DOTALL)


class Stub(NamedTuple):
    """A code cell with an unwritten function, and the Markdown cell of folded help after it."""

    name: str
    code: str
    help: str

    def solved(self) -> str:
        """The cell with the solution in its function's place. It fails unless the check passes."""
        (solution,) = SOLUTION.findall(self.help)
        lines = self.code.splitlines()
        function = first_function(self.code)
        lines[function.lineno - 1 : function.end_lineno] = [
            solution,
            f"assert check({self.name}), 'the folded solution fails its check'",
        ]
        return "\n".join(lines)


def first_function(code: str) -> ast.FunctionDef:
    return next(node for node in ast.parse(code).body if isinstance(node, ast.FunctionDef))


def stubs(notebook: Any) -> list[Stub]:
    return [
        Stub(first_function(cell.source).name, cell.source, notebook.cells[place + 1].source)
        for place, cell in enumerate(notebook.cells)
        if cell.cell_type == "code" and "raise NotImplementedError" in cell.source
    ]
