"""`make gpu-report` at a tiny size on the CPU."""

import os
import re
import subprocess
import sys

import pytest

from tests.paths import ROOT


def report(folder, flags, **environment):
    out = folder / "report.md"
    done = subprocess.run(
        [sys.executable, "benchmarks/gpu_report.py", "--tiny", "--out", out, *flags.split()],
        cwd=ROOT,
        env=os.environ | environment,
    )
    rows = [line.split(" | ") for line in out.read_text(encoding="utf-8").splitlines()[4:]]
    return done.returncode, [row[1] for row in rows]


@pytest.mark.slow
def test_every_part_gives_a_row(tmp_path):
    # Uncompiled, since the lean optimiser would compile its update for each shape.
    status, results = report(tmp_path, "--patience 5", TORCHDYNAMO_DISABLE="1")
    forms = [r"\d+ skipped", r"s and .* of .* TFLOP/s.* plain loop .*×", r"bf16: .* fp32: "]
    forms += [r"s per step, peak"] * 4
    assert status == 0
    for form, result in zip(forms, results, strict=True):
        assert re.search(form, result)


@pytest.mark.slow
def test_it_goes_on_past_a_part_that_fails(tmp_path):
    status, results = report(tmp_path, "--only training evaluation --patience 0.001")
    assert status == 1
    assert results == [f"**Failed:** not done within {x} s" for x in (0.1, 0.05)]
