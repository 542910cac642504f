"""After nbval has run a lesson as it stands, run its exercises again with their solutions.

They go on in the same kernel, so no lesson trains twice.
"""

import os
from itertools import groupby

import pytest
from checks.claims import STRICT
from checks.lessons import stubs
from nbformat.v4 import new_code_cell
from nbval.plugin import IPyNbCell


def pytest_configure():
    os.environ[STRICT] = "1"  # the kernels inherit it


def solved_cells(last):
    return [
        IPyNbCell.from_parent(
            last.parent,
            name=f"Solution of {stub.name}",
            cell_num=last.cell_num + number,
            cell=new_code_cell(stub.solved()),
            options=last.options,
        )
        for number, stub in enumerate(stubs(last.parent.nb), 1)
    ]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    extended = []
    for _, of_one_file in groupby(items, key=lambda item: item.parent):
        extended += of_one_file
        if isinstance(extended[-1], IPyNbCell):
            extended += solved_cells(extended[-1])
    items[:] = extended
