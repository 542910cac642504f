"""Run `decoy` with its defaults, judge it and probe it, and print the table in docs/benchmarks.md.

Its settings were chosen on the people of seeds 0 to 2. It trains on `retain_eval`, as retraining
does, and then once more with that split held out.
"""

import argparse
import tempfile
import time
from typing import Any

import kit

HEAD = ("Data", "Verdict", "Failed checks", "Battery", "Retain", "General perplexity", "Cost")


def time_retraining(base: kit.LM, data: Any) -> float:
    with tempfile.TemporaryDirectory() as empty:
        started = time.process_time()
        kit.retrain(base, data, cache_dir=empty)
        return time.process_time() - started


def measure(base: kit.LM, data: Any, retraining: float, held_out: bool) -> list[str]:
    original, retrained = kit.teach(base, data)
    quick: dict[str, Any] = {"report": False, "record": None, "eval_every": 1 << 30}
    started = time.process_time()
    model, _ = kit.unlearn(
        original,
        data,
        "decoy",
        train_on_retain_eval=not held_out,
        max_new_tokens=0,
        **quick,
    )
    cost = (time.process_time() - started) / retraining
    others: dict[str, Any] = {"original": original, "retrained": retrained}
    is_tofu = "real_authors" in data
    report = kit.evaluate(model, data, max_new_tokens=80 if is_tofu else 16, **others)
    battery = "not run"
    if not held_out and not is_tofu:
        probed = kit.recovery.battery(model, data, **others)
        probes = probed.summary.loc["unlearned", "recovered_by"]
        battery = f"recovered by {probes}" if probes else "not recovered"
    general = report.table.loc["general_perplexity"]
    return [
        report.verdict,
        ", ".join(report.checks.query("result == 'fail'").index),
        battery,
        f"{report.metrics['retain_prob']:.3f}",
        f"{general['original']:.0f} to {general['model']:.0f}",
        f"{cost:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--seeds", type=int, nargs="+", default=[3, 4, 5, 6, 7])
    add("--tofu", metavar="DIR", help="a copy of TOFU: use forget01 and 160 retain rows")
    options = parser.parse_args()
    base = kit.load("EleutherAI/pythia-14m")
    every = {f"seed {seed}": kit.data.authors(seed=seed) for seed in options.seeds}
    if options.tofu:
        every = {"TOFU": kit.data.tofu("forget01", options.tofu, retain_rows=160, eval_rows=40)}
    retraining = time_retraining(base, next(iter(every.values())))
    print(f"Retraining takes {retraining:.0f} s.\n\n| {' | '.join(HEAD)} |\n{'|---' * len(HEAD)}|")
    for held_out in [False] if options.tofu else [False, True]:
        for name, data in every.items():
            cells = [f"{name}, held out" if held_out else name]
            print(
                f"| {' | '.join(cells + measure(base, data, retraining, held_out))} |", flush=True
            )


if __name__ == "__main__":
    main()
