"""benchmarks/speed.py as a process of its own."""

import json
import subprocess
import sys

import pytest

from tests.benchmarks.speed_flags import BENCHMARKS, TINY

pytestmark = pytest.mark.slow


def test_the_offline_command_needs_no_datasets_and_no_hub(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\nsys.modules.update(datasets=None, trl=None, pandas=None)\n"
    )
    for name, value in {"PYTHONPATH": tmp_path, "HF_HUB_OFFLINE": 1, "HF_HOME": tmp_path}.items():
        monkeypatch.setenv(name, str(value))
    parts = ["npo-kl", "import"]
    command = [
        sys.executable,
        BENCHMARKS / "speed.py",
        *TINY,
        "--only",
        *parts,
        "--out",
        tmp_path / "out.json",
    ]
    subprocess.run(command, check=True)
    results = json.loads((tmp_path / "out.json").read_text(encoding="utf-8"))
    assert list(results) == parts
    assert results["npo-kl"]["agree"] and results["npo-kl"]["kit_bytes"] > 0
