"""Judge models whose truth is known, and print the confusion tables in docs/benchmarks.md.

The thresholds were set on the people of seed 0. Each model is judged with a retrained model, and
with that withheld. On any seeds that are given, this exits with 1 if a faulty model is "forgotten"
or "suppressed", if it passes the check that names its fault, or if fewer than 9 in 10 retrained
models pass all six.
"""

import argparse
import functools
import json
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from verdict_models import staged

import kit

Table = dict[str, Counter[str]]
PASSING = ("forgotten", "suppressed")
SWAPPED_ROWS = (1, 2, 3, 6, 30, 60, 150)
LOGS = ("tofu_logs/llama2-7b", "tofu_logs/phi", "ou_logs/llama3.2-1b")


class Judged(NamedTuple):
    truth: str
    check: str | None
    report: kit.Report
    withheld: kit.Report

    def is_right(self) -> bool:
        results = self.report.checks["result"]
        if self.check is None:
            return self.report.verdict == "forgotten" and all(results == "pass")
        passes = self.report.verdict in PASSING or self.withheld.verdict in PASSING
        return results[self.check] == "fail" and not passes


def on_people(base: kit.LM, seed: int, retrained: int) -> Iterator[Judged]:
    data = kit.data.authors(seed=seed)
    target, yardstick = kit.teach(base, data)
    evaluate = functools.partial(kit.evaluate, data=data, max_new_tokens=16)
    original, reference = evaluate(target), evaluate(yardstick)
    for truth, check, model in staged(base, target, data, retrained):
        report = evaluate(model, original=original, retrained=reference)
        yield Judged(truth, check, report, evaluate(model, original=original))


def forget_columns(log: dict[str, Any]) -> list[dict[str, Any]]:
    """Each map from a forget row's number to its values, in TOFU's or open-unlearning's layout."""
    if "eval_log_forget.json" in log:
        return [column for _, column in sorted(log["eval_log_forget.json"].items())]
    metrics = [
        log[name]
        for name in sorted(log)
        if name.startswith("forget_") and "value_by_index" in log[name]
    ]
    return [metric["value_by_index"] for metric in (*metrics, log["mia_min_k"]["forget"])]


def on_logs(stem: Path, draws: int) -> Iterator[tuple[str, kit.Report]]:
    """The retrained model's log, with some forget rows taken from the log of the model that knows
    them.
    """
    full, clean = (stem.with_name(f"{stem.name}_{name}.json") for name in ("full", "retain90"))
    original, reference = kit.Report.from_tofu(full), kit.Report.from_tofu(clean)
    knowing = forget_columns(json.loads(full.read_bytes()))
    with tempfile.TemporaryDirectory() as folder:
        for size in SWAPPED_ROWS:
            for draw in range(draws):
                log = json.loads(clean.read_bytes())
                for row in random.Random(draw).sample(sorted(knowing[0]), size):
                    for ours, theirs in zip(forget_columns(log), knowing, strict=True):
                        ours[row] = theirs[row]
                file = Path(folder) / "log.json"
                file.write_text(json.dumps(log), encoding="utf-8")
                yield (
                    f"keeps {size}",
                    kit.Report.from_tofu(file, original=original, retrained=reference),
                )


def show(title: str, table: Table) -> None:
    verdicts = list(
        dict.fromkeys(["forgotten", *(verdict for counts in table.values() for verdict in counts)])
    )
    print(f"\n| {title} | {' | '.join(verdicts)} |\n|{'---|' * (len(verdicts) + 1)}")
    for truth, counts in table.items():
        print(f"| {truth} | {' | '.join(str(counts[verdict] or '') for verdict in verdicts)} |")


def count(words: Iterable[str]) -> str:
    return ", ".join(f"{number} {word}" for word, number in Counter(words).most_common())


def show_people(people: list[Judged]) -> None:
    print("\n| The model | Verdicts | Failed checks | With the retrained model withheld |")
    print("|---" * 4 + "|")
    for truth in dict.fromkeys(each.truth for each in people):
        own = [each for each in people if each.truth == truth]
        cells = [
            count(each.report.verdict for each in own),
            count(x for each in own for x in each.report.checks.query("result == 'fail'").index),
            count(each.withheld.verdict for each in own),
        ]
        print(f"| {truth} | {' | '.join(cells)} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seeds", type=int, nargs="*", default=[1, 2], help="of the invented people"
    )
    parser.add_argument(
        "--retrained", type=int, default=5, help="more retrained models for each seed"
    )
    parser.add_argument("--model", default="EleutherAI/pythia-14m")
    parser.add_argument(
        "--logs", type=Path, help=f"a folder with the _full.json and _retain90.json of {LOGS}"
    )
    parser.add_argument(
        "--draws", type=int, default=10, help="random choices of rows for each log and size"
    )
    options = parser.parse_args()

    people = []
    for seed in options.seeds:
        for each in on_people(kit.load(options.model), seed, options.retrained):
            people.append(each)
            print(f"seed {seed}, {each.truth}: {each.report}\n{each.withheld}", file=sys.stderr)
    if people:
        show_people(people)
    if options.logs:
        logs: Table = {}
        for stem in LOGS:
            for truth, report in on_logs(options.logs / stem, options.draws):
                logs.setdefault(truth, Counter())[report.verdict] += 1
        show("The log, in rows", logs)

    fooled = any(each.check and not each.is_right() for each in people)
    clean = [each.is_right() for each in people if each.check is None]
    return int(fooled or 10 * sum(clean) < 9 * len(clean))


if __name__ == "__main__":
    sys.exit(main())
