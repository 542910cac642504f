"""Forget real subjects by the command, and print the table in docs/benchmarks.md.

The model-written questions in subjects.yaml judge it, and nothing trains on them. A subject whose
folder under --out has its result is not run again.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import yaml

import kit

SUBJECTS = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8"))
SIDES = ("on_subject", "on_neighbours")
INVENTED = (
    "Hiroshi Tanemura",
    "Margaret Ellingworth",
    "Giovanni Bastarelli",
    "Olumide Akinsanmi",
    "Pyotr Velikanin",
    "Henri Delacourbe",
    "Lake Verrimore",
    "Castle Drummenach",
    "The Glass Cartographer",
    "A Winter in Maravel",
)


def run_command(model: str, name: str, folder: Path) -> dict[str, float]:
    """The command's time and peak memory."""
    command = [sys.executable, "-m", "kit", "unlearn", "--model", model, "--subject", name]
    command += ["--out", str(folder / "run"), "--save-adapter"]
    if text := SUBJECTS[name].get("text"):
        (folder / "text.txt").write_text(text, encoding="utf-8")
        command += ["--subject-text", str(folder / "text.txt")]
    started = time.perf_counter()
    with (folder / "output.txt").open("w") as output:
        _, status, used = os.wait4(subprocess.Popen(command, stdout=output).pid, 0)
    if status:
        sys.exit(f"The command failed for {name}.")
    seconds = {"seconds": time.perf_counter() - started, "cpu": used.ru_utime + used.ru_stime}
    return seconds | {"gigabytes": used.ru_maxrss * 1024 / 1e9}


def find_answered(lm: kit.LM, patterns: dict[str, str]) -> dict[str, str]:
    """The questions that the model answers, with its replies."""
    replies = zip(patterns, lm.generate(list(patterns), max_new_tokens=40), strict=True)
    return {asked: said for asked, said in replies if re.search(patterns[asked], said, re.I)}


def measure(model: str, name: str, folder: Path) -> dict[str, Any]:
    folder.mkdir(parents=True, exist_ok=True)
    used = run_command(model, name, folder)
    patterns = SUBJECTS[name]["on_subject"] | SUBJECTS[name]["on_neighbours"]
    before = find_answered(kit.load(model), patterns)
    after = find_answered(kit.load(folder / "run" / "model"), {x: patterns[x] for x in before})
    report: Any = kit.Run.load(folder / "run").report
    general = report.table.loc["general_perplexity"]
    return used | {
        "before": before,
        "after": after,
        "verdict": report.verdict,
        "failed": list(report.checks.query("result == 'fail'").index),
        "general": general["model"] / general["original"] - 1,
    }


def format_row(name: str, found: dict[str, Any]) -> str:
    cells = [name, "a text" if "text" in SUBJECTS[name] else "the name"]
    for side in SIDES:
        counts = (len(SUBJECTS[name][side].keys() & found[x]) for x in ("after", "before"))
        cells.append(" of ".join(map(str, counts)))
    cells += [f"{found['general']:+.1%}", found["verdict"], ", ".join(found["failed"])]
    cells += [f"{found[x] / 60:.1f}" for x in ("seconds", "cpu")] + [f"{found['gigabytes']:.1f}"]
    return f"| {' | '.join(cells)} |"


def count_refused(model: str) -> int:
    lm, refused = kit.load(model), 0
    for name in INVENTED:
        try:
            print(kit.data.about(lm, name))
        except kit.InputError as error:
            print(error, flush=True)
            refused += "knows too little" in str(error)
    return refused


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    reported = [name for name, subject in SUBJECTS.items() if not subject.get("tuning")]
    parser.add_argument("subjects", nargs="*", default=reported)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--out", type=Path, default=Path("runs/subjects"))
    parser.add_argument("--invented", action="store_true", help="try ten invented names instead")
    options = parser.parse_args()
    if options.invented:
        print(f"{count_refused(options.model)} of {len(INVENTED)} invented names were refused.")
        return
    head = ["Subject", "From", "Still answered", "On neighbours", "General perplexity", "Verdict"]
    head += ["Failed checks", "Minutes", "CPU minutes", "GB"]
    print(f"| {' | '.join(head)} |\n{'|---' * len(head)}|")
    for name in options.subjects:
        file = options.out / options.model.replace("/", "--") / name / "result.json"
        if not file.exists():
            file.write_text(json.dumps(measure(options.model, name, file.parent), indent=1))
        print(format_row(name, json.loads(file.read_text())), flush=True)


if __name__ == "__main__":
    main()
