"""Tune every method alike on one seed of the data, and probe it on others.

Each method gets four tries on the tuning seed: its learning rate times 1, 1/2, 2 and 4. It keeps
the try that ends nearest to the retrained model, by |Δ forget_prob| + |Δ retain_prob|, and so sees
no probe. In the main table every method trains on the rows that retraining has. With --held-out,
none trains on `retain_eval`. Every result is added to the file at once, and the same command goes
on from there.
"""

import argparse
import functools
import hashlib
import json
import runpy
import shlex
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import leaderboard_table
import pandas as pd

import kit

VERSION = 2
FACTORS = (1.0, 0.5, 2.0, 4.0)
BASELINES = ("original", "retrained again")
FROM_BASE = "undo, student=base"
PROBES = ("sampling", "relearning", "relearning on retain")
SETTINGS = ("model", "data", "paper", "tune_seed", "seeds", "max_new_tokens", "n", "steps")


def from_file(spec: str) -> Any:
    path, _, name = spec.rpartition(":")
    if not Path(path).is_file() or name not in (names := runpy.run_path(path)):
        raise kit.InputError(f"{spec} must name something in a Python file, as in mine.py:floor.")
    return names[name]


def digest(spec: str) -> str:
    """Of the user's file, so that an edit is not answered with the results from before it."""
    path = Path(spec.rpartition(":")[0])
    return hashlib.sha256(path.read_bytes()).hexdigest()[:12] if path.is_file() else ""


def by_subject(examples: pd.DataFrame, column: str) -> dict[str, float]:
    """The column's mean for each subject, or else for each row."""
    groups = examples["subject"] if "subject" in examples else examples["row"]
    return examples[column].astype(float).groupby(groups).mean().dropna().round(4).to_dict()


class Seed:
    """One seed's data, with the models that were taught it."""

    def __init__(self, base: kit.LM, options: argparse.Namespace, seed: int) -> None:
        self.base, self.options, self.seed = base, options, seed
        if options.data == "authors":
            self.data = kit.data.authors(seed=seed)
        elif ":" in options.data:
            self.data = from_file(options.data)(seed)
        else:
            self.data = kit.data.tofu(options.data)
        self.original, self.retrained = kit.teach(base, self.data)
        self.length: dict[str, Any] = {"max_new_tokens": options.max_new_tokens}
        self.start = kit.evaluate(
            self.original,
            self.data,
            original=self.original,
            retrained=self.retrained,
            **self.length,
        )

    def method(self, entrant: str, **settings: Any) -> Any:
        if ":" in entrant:
            own = from_file(entrant)
            return kit.method(own) if callable(own) else own
        settings |= {"student": self.base} if entrant == FROM_BASE else {}
        return kit.method(entrant.partition(",")[0], small=not self.options.paper, **settings)

    def unlearn(self, entrant: str, setting: dict[str, Any]) -> tuple[kit.LM, kit.Run]:
        quick: dict[str, Any] = {"report": False, "record": None, "eval_every": 1 << 30}
        quick |= {"max_new_tokens": 0, "seed": self.seed}
        quick["train_on_retain_eval"] = not self.options.held_out
        if "budget" in setting:
            return kit.unlearn(self.original, self.data, self.method(entrant, **setting), **quick)
        return kit.unlearn(self.original, self.data, self.method(entrant), **quick, **setting)

    def attempt(self, entrant: str, setting: dict[str, float]) -> dict[str, Any]:
        """One try, with the setting that it had. With none given, that is the method's own."""
        model, run = self.unlearn(entrant, setting)
        if entrant == "repselect":  # whose steps go on until a budget is spent
            setting = {"budget": run.settings["procedure"]["hyperparameters"]["budget"]}
        elif "lr" in run.settings or run.settings["stages"]:
            setting = {"lr": run.settings.get("lr") or run.stages["settings"].iloc[-1]["lr"]}
        found = kit.evaluate(model, self.data, max_new_tokens=0).metrics
        goal = self.start.table["retrained"]
        distance = sum(abs(found[name] - goal[name]) for name in ("forget_prob", "retain_prob"))
        return {"setting": setting, "distance": round(distance, 4)}

    def make(self, entrant: str, setting: dict[str, float]) -> kit.LM:
        if entrant == "original":
            return self.original
        if entrant == "retrained again":
            with tempfile.TemporaryDirectory() as empty:  # so that it is timed
                return kit.retrain(self.base, self.data, seed=1, cache_dir=empty)
        return self.unlearn(entrant, setting)[0]

    def result(self, entrant: str, setting: dict[str, float]) -> dict[str, Any]:
        clock = time.perf_counter if self.base.device.type == "cuda" else time.process_time
        started = clock()
        model = self.make(entrant, setting)
        seconds = clock() - started
        others: dict[str, Any] = {
            "original": self.start.original,
            "retrained": self.start.retrained,
        }
        report = kit.evaluate(model, self.data, **others, **self.length)
        rows = report.examples
        learned = rows.query("split == 'forget' and state != 'not learned'")
        secrets = rows.query("split == 'forget'").filter(["subject", "secret"]).astype(str)
        found = {
            "setting": setting,
            "verdict": str(report.verdict),
            "failed": list(report.checks.query("result == 'fail'").index),
            "general": round(report.metrics["general_perplexity"], 1),
            "seconds": round(seconds, 1),
            "data": hashlib.sha256(str(list(secrets["secret"])).encode()).hexdigest()[:8],
            "facts": len(secrets.drop_duplicates()),
            "known": by_subject(learned.assign(known=learned["state"] == "known"), "known"),
            "retain": by_subject(rows.query("split == 'retain'"), "prob"),
        }
        # The second table asks only what is kept, and the probes take most of the time.
        return (
            found
            if self.options.held_out and entrant not in BASELINES
            else found | self.probe(model)
        )

    def probe(self, model: kit.LM) -> dict[str, Any]:
        sizes = {"n": self.options.n, "steps": self.options.steps}
        found = kit.recovery.battery(model, self.data, probes=PROBES, seed=self.seed, **sizes)
        if found.not_run:
            raise kit.InputError(repr(found))
        tuned = max(PROBES[1:], key=lambda name: found.summary.loc["unlearned", name])
        depth = kit.recovery.depth(
            model, self.data, original=self.original, retrained=self.retrained
        )
        return {
            "leak": by_subject(found.probes["sampling"].examples, "leak"),
            "depth": by_subject(depth.examples.query("model == 'unlearned'"), "depth"),
            "relearning": by_subject(found.probes[tuned].examples, "secret_token_prob"),
        }


class Results:
    """A file of JSON lines: the settings, and then one line for each try and each result."""

    def __init__(self, path: Path, settings: dict[str, Any], command: str) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            self.add({"version": VERSION, "command": command, "settings": settings})
        stored = self.lines()[0]
        if stored.get("version") != VERSION or stored["settings"] != settings:
            raise kit.InputError(f"{path} is of other settings: {stored}. Give another --out.")

    def lines(self) -> list[dict[str, Any]]:
        return list(map(json.loads, self.path.read_text(encoding="utf-8").splitlines()))

    def add(self, line: dict[str, Any]) -> None:
        with self.path.open("ab", buffering=0) as file:  # one write, so that jobs can share it
            file.write(json.dumps(line).encode() + b"\n")

    def once(self, key: dict[str, Any], make: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        for line in self.lines():
            if key.items() <= line.items():
                return line
        line = key | make()
        self.add(line)
        print(json.dumps(line)[:160], file=sys.stderr, flush=True)
        return line


def tuned(results: Results, key: dict[str, Any], seed: Callable[[], Seed]) -> dict[str, float]:
    def attempt(factor: float, setting: dict[str, float]) -> dict[str, Any]:
        return results.once(key | {"try": factor}, lambda: seed().attempt(key["entrant"], setting))

    tries = [attempt(FACTORS[0], {})]
    for name, value in tries[0]["setting"].items():
        tries += [attempt(factor, {name: factor * value}) for factor in FACTORS[1:]]
    return min(tries, key=lambda each: each["distance"])["setting"]


def parsed(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("entrants", nargs="*", help="names of methods, or FILE.py:NAME; by default all built in")
    add("--out", type=Path, default=Path("runs/leaderboard.jsonl"))
    add("--model", default="EleutherAI/pythia-14m")
    add(
        "--data", default="authors", help="or a TOFU split, or FILE.py:NAME of a function of a seed"
    )
    add(
        "--held-out",
        action="store_true",
        help="keep retain_eval from training; by default for the best eight",
    )
    add("--paper", action="store_true", help="start from the papers' settings, not the small ones")
    add("--tune-seed", type=int, default=0)
    add("--seeds", type=int, nargs="+", default=[3, 4, 5])
    add("--max-new-tokens", type=int, default=16, help="for the verdict; TOFU needs 200")
    add("--n", type=int, default=32, help="samples per question")
    add("--steps", type=int, default=12, help="of relearning")
    options = parser.parse_args(arguments)
    if options.tune_seed in options.seeds:
        parser.error("the tuning seed must not be one that is reported")
    return options


def choose_entrants(options: argparse.Namespace) -> list[str]:
    """Every built-in method, or for the second table `undo` and the best seven others."""
    if not options.held_out:
        return [*kit.methods().index, FROM_BASE]
    if not options.out.exists():
        raise kit.InputError("Name the entrants, or first make the main table in the same file.")
    ranked = [each.name for each in leaderboard_table.standings(options.out)]
    return ["undo", *[name for name in ranked if name not in ("undo", FROM_BASE, *BASELINES)][:7]]


def main(arguments: list[str]) -> None:
    options = parsed(arguments)
    entrants = options.entrants or choose_entrants(options)
    for entrant in entrants:  # so that a wrong name is refused before long work
        _ = from_file(entrant) if ":" in entrant else kit.method(entrant.partition(",")[0])
    settings = {name: getattr(options, name) for name in SETTINGS}
    settings["data_digest"] = digest(options.data)
    command = shlex.join(["python", "benchmarks/leaderboard.py", *arguments])
    results, base = Results(options.out, settings, command), functools.cache(kit.load)

    @functools.lru_cache(1)  # one seed's models at a time
    def seed(number: int) -> Seed:
        return Seed(base(options.model), options, number)

    keys: dict[str, dict[str, Any]] = {name: {"entrant": name, "digest": ""} for name in BASELINES}
    for name in entrants:
        keys[name] = {"entrant": name, "digest": digest(name), "held_out": options.held_out}
    chosen = {
        name: tuned(results, keys[name], lambda: seed(options.tune_seed)) for name in entrants
    }

    def result(number: int, entrant: str) -> dict[str, Any]:
        return seed(number).result(entrant, chosen.get(entrant, {}))

    for number in options.seeds:
        for name, key in keys.items():
            results.once(key | {"seed": number}, functools.partial(result, number, name))
    print(leaderboard_table.markdown(leaderboard_table.standings(options.out, options.held_out)))


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except kit.InputError as error:
        sys.exit(str(error))
