import subprocess
import sys


def run(code):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.strip()


def test_import_kit_loads_no_heavy_library():
    heavy = "{'torch', 'accelerate', 'transformers', 'datasets', 'pandas', 'plotly', 'ipywidgets'}"
    assert run(f"import sys, kit; print({heavy} & set(sys.modules))") == "set()"


def test_idle_threads_sleep_from_first_use_unless_the_user_has_chosen(monkeypatch):
    code = (
        "import os, kit; seen = lambda: os.getenv('OMP_WAIT_POLICY'); old = seen(); kit.data;"
        " print(old, seen())"
    )
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    assert run(code) == "None passive"
    monkeypatch.setenv("OMP_WAIT_POLICY", "active")
    assert run(code) == "active active"
