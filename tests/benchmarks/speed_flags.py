"""Flags that run benchmarks/speed.py on tiny models."""

from tests.paths import ROOT

BENCHMARKS = ROOT / "benchmarks"
TINY = [
    "--offline",
    "--shape",
    "tiny",
    "--device",
    "cpu",
    "--rounds",
    "1",
    "--rows",
    "2",
    "--batch-size",
    "1",
]
# Large enough that a wrong update shows in the next loss, and that a tiny model's KL is not all
# rounding.
LR = 1e-3
TINY += ["--lr", str(LR)]
