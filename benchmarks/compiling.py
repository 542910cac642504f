"""After how many steps `compile=True` has paid for compiling, from an empty compiler cache."""

import argparse
import os
import statistics
import tempfile
import time
from itertools import pairwise

import kit

STEPS = 12


def step_times(lm: kit.LM, rows: int, compiled: bool) -> list[float]:
    """Of NPO + NLL on the invented people. The first step's has the set-up in it."""
    terms, times = kit.method("npo_nll").terms(kit.data.authors()), [time.perf_counter()]
    callbacks = [lambda *_: times.append(time.perf_counter())]
    kit.train(lm, terms, steps=STEPS, batch_size=rows, compile=compiled, callbacks=callbacks)
    return [b - a for a, b in pairwise(times)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--rows", type=int, default=8, help="per term and step")
    options = parser.parse_args()
    lm = kit.load(options.model)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        plain, compiled = (step_times(lm, options.rows, way) for way in (False, True))
    # The reference's cache is full by the second half.
    before, after = (statistics.median(each[STEPS // 2 :]) for each in (plain, compiled))
    cost = sum(compiled) - sum(plain) + STEPS * (before - after)
    pays = f"pays after {cost / (before - after):.0f} steps" if after < before else "never pays"
    print(f"A step takes {before:.3f} s, or {after:.3f} s compiled.")
    print(f"Compiling takes {cost:.0f} s, and {pays}.")


if __name__ == "__main__":
    main()
