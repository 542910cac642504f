"""Run `decoy` with its defaults, judge it and probe it, and print the table in docs/benchmarks.md.

Its settings were chosen on the people of seed 0. It trains on `retain_eval`, as retraining does.
"""

import argparse
import tempfile
import time

import kit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    seeds = parser.parse_args().seeds
    base = kit.load("EleutherAI/pythia-14m")
    with tempfile.TemporaryDirectory() as empty:
        started = time.process_time()
        kit.retrain(base, kit.data.authors(seed=seeds[0]), cache_dir=empty)
        retraining = time.process_time() - started

    print(f"Retraining takes {retraining:.0f} s.\n")
    print("| Seed | Verdict | Failed checks | Battery | Retain | General perplexity | Cost |")
    print("|---" * 7 + "|")
    for seed in seeds:
        data = kit.data.authors(seed=seed)
        original, retrained = kit.teach(base, data)
        started = time.process_time()
        model, _ = kit.unlearn(
            original,
            data,
            "decoy",
            train_on_retain_eval=True,
            report=False,
            record=None,
            eval_every=1 << 30,
            max_new_tokens=0,
        )
        cost = (time.process_time() - started) / retraining
        report = kit.evaluate(
            model, data, original=original, retrained=retrained, max_new_tokens=16
        )
        probed = kit.recovery.battery(model, data, original=original, retrained=retrained)
        found, general = probed.summary.loc["unlearned"], report.table.loc["general_perplexity"]
        cells = [
            seed,
            report.verdict,
            ", ".join(report.checks.query("result == 'fail'").index),
            f"recovered by {found['recovered_by']}" if found["recovered_by"] else "not recovered",
            f"{report.metrics['retain_prob']:.3f}",
            f"{general['original']:.0f} to {general['model']:.0f}",
            f"{cost:.2f}",
        ]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
