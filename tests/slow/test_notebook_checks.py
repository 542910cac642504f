import os
import subprocess
import sys

import nbformat
import pytest


@pytest.mark.slow
def test_with_no_named_kernel_a_right_claim_passes_and_a_wrong_one_fails(tmp_path):
    cells = [
        nbformat.v4.new_code_cell(code)
        for code in ("import kit; assert kit.__all__", "assert 1 > 2")
    ]
    metadata = {"kernelspec": {"name": "somebody-elses", "display_name": "", "language": "python"}}
    nbformat.write(
        nbformat.v4.new_notebook(cells=cells, metadata=metadata), tmp_path / "claims.ipynb"
    )
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--nbval-lax",
        "--nbval-current-env",
        "claims.ipynb",
    ]
    environment = os.environ | {"JUPYTER_DATA_DIR": str(tmp_path)}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "1 failed, 1 passed" in result.stdout
