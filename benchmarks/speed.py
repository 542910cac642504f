"""How much quicker and smaller is the kit than the usual way, for the same results?

python benchmarks/speed.py             pretrained models, TOFU and preference pairs
python benchmarks/speed.py --offline   a random model of Llama-3.2-1B's shape, for an offline GPU

The kit and its baseline take turns, each in its own process. The command fails if their results
differ. A floor that is missed is marked, but is no failure, since times depend on the machine.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import speed_models
import torch
from speed_work import CLOCKS, Result, Work, matrix_rate, process

import kit

SMOL, PYTHIA = "HuggingFaceTB/SmolLM2-135M", "EleutherAI/pythia-14m"
POLITE = (
    "https://raw.githubusercontent.com/rasbt/LLMs-from-scratch/28c65cdf/"
    "ch07/04_preference-tuning-with-dpo/instruction-data-with-preference.json"
)
# How far a loss may be from the baseline's, as a share of its term's largest. CUDA trains in bf16.
TOLERANCE = {"cpu": 0.01, "cuda": 0.05}


class Case(NamedTuple):
    title: str
    method: str
    model: str
    rows: int  # of each term, on a CPU
    floor: float  # the baseline's time over the kit's; for "memory", its peak over the kit's


CASES = {
    "npo-nll": Case("NPO + NLL", "npo + nll", SMOL, 8, 1.6),
    "npo-kl": Case("NPO + KL", "npo + kl", SMOL, 8, 1.8),
    "npo-nll-small": Case("NPO + NLL", "npo + nll", PYTHIA, 24, 2.5),
    "rmu": Case("RMU at block 7", "rmu", SMOL, 8, 4.0),
    "evaluation": Case("TOFU evaluation", "evaluate", PYTHIA, 32, 3.0),
    "dpo": Case("DPO against TRL", "dpo", SMOL, 16, 1.5),
    "memory": Case("1,024-token rows", "npo + nll", "wide-vocabulary", 1, 2.0),
}
CHECKS = ["scaling", "import"]
OFFLINE = ["npo-nll", "npo-kl", "rmu", "memory", *CHECKS]
OFFLINE_ROWS = 80


def random_work(
    method: str, shape: str, count: int, options: Any, length: int | None = None, **changed: int
) -> Work:
    splits = {
        name: speed_models.rows(count, shape, seed, length)
        for seed, name in enumerate(["forget", "retain"])
    }
    sizes: dict[str, Any] = {"epochs": options.epochs, "batch_size": min(options.batch_size, count)}
    sizes |= changed
    return Work(method, shape, splits, device=options.device, lr=options.lr, **sizes)


def prepared(name: str, options: Any, folder: Path) -> Work:
    case = CASES[name]
    model, count = case.model, options.rows or (OFFLINE_ROWS if options.offline else case.rows)
    if name == "memory":
        shape = options.shape if options.offline else case.model
        count = options.long_rows or (8 if options.device == "cuda" else 1)
        return random_work(case.method, shape, count, options, length=1024)
    if options.offline:
        return random_work(case.method, options.shape, count, options)
    if name == "dpo":
        source = options.pairs_path or urllib.request.urlretrieve(POLITE, folder / "polite.json")[0]
        pairs: Any = kit.data.pairs(source, max_rows=count)
        # Each side starts with a space, so that TRL and the kit cut the text at the same token.
        splits = {
            "pairs": [
                {**row, "prompt": row["prompt"].strip() + "\n\nAnswer:"} | _spaced(row)
                for row in pairs
            ]
        }
    elif name == "evaluation":
        data = kit.data.tofu("forget01", options.tofu_path, retain_rows=160, eval_rows=40)
        if (model := options.taught) is None:
            kit.teach(kit.load(case.model), data)[0].save(model := str(folder / "taught"))
        sources = {"forget": "forget", "retain": "retain_eval"} | {
            key: key for key in ("real_authors", "world_facts")
        }
        splits = {split: list(data[source])[:count] for split, source in sources.items()}
    else:
        data = kit.data.tofu("forget10", options.tofu_path)
        # Drawn at random: neighbours in the file are about one author, and would share more of
        # their prefixes.
        splits = {
            split: random.Random(0).sample(list(data[split]), count)
            for split in ("forget", "retain")
        }
    return Work(
        case.method,
        model,
        splits,
        options.epochs,
        min(options.batch_size, count),
        options.device,
        options.lr,
    )


def _spaced(pair: Any) -> dict[str, str]:
    return {side: " " + pair[side].strip() for side in ("chosen", "rejected")}


def difference(found: Result, expected: Result) -> float:
    """The largest gap between two losses, as a share of the largest loss of their term."""
    ours, theirs = torch.tensor(found.losses), torch.tensor(expected.losses)
    if ours.shape != theirs.shape:
        return float("inf")
    return (
        ((ours - theirs).abs().amax(0) / theirs.abs().amax(0)).nan_to_num(float("inf")).max().item()
    )


def compare(name: str, work: Work, options: Any) -> dict[str, Any]:
    count = len(next(iter(work.splits.values())))
    if work.method != "evaluate" and count % work.batch_size:
        sys.exit(
            f"{name}: {count} rows do not fill batches of {work.batch_size}. Change --rows or"
            " --batch-size."
        )
    ours, theirs, rates = [], [], []
    with (
        process("kit", options.clock, options.threads) as a,
        process("baseline", options.clock, options.threads) as b,
    ):
        for number in range(options.rounds):
            print(f"{name}: round {number + 1} of {options.rounds}", file=sys.stderr)
            rates.append(matrix_rate(options.device, options.clock))
            ours.append(a(work))
            theirs.append(b(work))
    rounds = list(zip(ours, theirs, strict=True))
    gap = max(difference(x, y) for x, y in rounds)
    same = min(
        sum(p == q for p, q in zip(x.generations, y.generations, strict=True)) for x, y in rounds
    )
    return {
        "model": work.model.split("/")[-1] if name != "evaluation" else "taught model",
        "rows": [len(rows) for rows in work.splits.values()],
        "kit_seconds": [each.seconds for each in ours],
        "baseline_seconds": [each.seconds for each in theirs],
        "ratios": [y.seconds / x.seconds for x, y in rounds],
        "matrix_rate": max(rates),
        "share": statistics.median(each.flops / each.seconds for each in ours) / max(rates),
        # The first round's, since what one round leaves in a process would count against the next.
        "kit_bytes": ours[0].peak_bytes,
        "baseline_bytes": theirs[0].peak_bytes,
        "difference": gap,
        "same_generations": [same, len(theirs[0].generations)],
        "agree": gap <= TOLERANCE[options.device] and same == len(theirs[0].generations),
        "losses": (
            {"kit": ours[0].losses, "baseline": theirs[0].losses}
            if work.method != "evaluate"
            else None
        ),
    }


COLUMNS = (
    "Work | Rows | Kit | Baseline | Ratio (range) | Floor | Matrix rate | Peak, kit / baseline |"
    " Loss gap"
)
HEADING = f"| {COLUMNS} |\n{'|---' * 9}|"


def table_row(name: str, found: dict[str, Any]) -> str:
    case, ratios, (same, written) = CASES[name], found["ratios"], found["same_generations"]
    ratio, smaller = statistics.median(ratios), found["baseline_bytes"] / found["kit_bytes"]
    floor, reached = (
        (f"1/{case.floor:g} the peak", smaller) if name == "memory" else (f"{case.floor:g}×", ratio)
    )
    cells = [
        f"{case.title}, {found['model']}",
        " + ".join(map(str, found["rows"])),
        *(f"{statistics.median(found[f'{side}_seconds']):.1f} s" for side in ("kit", "baseline")),
        f"{ratio:.2f}× ({min(ratios):.2f} to {max(ratios):.2f})",
        f"{floor}, {'met' if reached >= case.floor else 'missed'}",
        f"{found['share']:.0%} of {found['matrix_rate'] / 1e9:,.0f} GFLOP/s",
        f"{found['kit_bytes'] / 1e9:.2f} / {found['baseline_bytes'] / 1e9:.2f} GB",
        f"{found['difference']:.0e}" + f"; {same} of {written} generations equal" * bool(written),
    ]
    return f"| {' | '.join(cells)}{'' if found['agree'] else '; RESULTS DIFFER'} |"


def alone(work: Work, options: Any) -> tuple[float, int]:
    """The kit's median time and its first peak, in a new process."""
    with process("kit", options.clock, options.threads) as run:
        results = [run(work) for _ in range(options.rounds)]
    return statistics.median(each.seconds for each in results), results[0].peak_bytes


def scaling(options: Any) -> str:
    shape, size = options.shape if options.offline else "small", options.batch_size
    (seconds, peak), more, wider = (
        alone(
            random_work(
                "npo + nll", shape, 4 * size * rows, options, epochs=1, batch_size=size * batch
            ),
            options,
        )
        for rows, batch in [(1, 1), (10, 1), (10, 10)]
    )
    return (
        f"Four steps of {size} + {size} rows take {seconds:.2f} s and {peak / 1e9:.2f} GB.\nTen"
        f" times the rows: {more[0] / seconds:.1f}× the time and {more[1] / peak:.2f}× the peak"
        f" memory.\nTen times the batch: {wider[0] / seconds:.1f}× the time and"
        f" {wider[1] / peak:.2f}× the peak memory."
    )


def import_time(options: Any) -> str:
    script = (
        f"import torch; from time import {CLOCKS[options.clock].__name__} as now; start = now();"
        " import kit; middle = now(); kit.load, kit.train, kit.unlearn, kit.evaluate; print(middle"
        " - start, now() - start)"
    )
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    bare, used = map(float, printed.split())
    return (
        f"After torch, `import kit` takes {bare:.3f} s, or {used:.2f} s with load, train, unlearn"
        " and evaluate."
    )


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def parsed(arguments: Sequence[str] | None) -> Any:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--only", nargs="+", choices=[*CASES, *CHECKS], help="the parts to run")
    add(
        "--offline",
        action="store_true",
        help="random models and rows: no network, datasets or files",
    )
    add(
        "--shape",
        choices=speed_models.SHAPES,
        default="llama-3.2-1b",
        help="the random model of --offline",
    )
    add("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--threads", type=positive, default=torch.get_num_threads())
    add(
        "--clock",
        choices=CLOCKS,
        default="wall",
        help="cpu, with --threads 1, suits a machine that others use",
    )
    add("--rounds", type=positive, default=3, help="turns that each side takes")
    add("--rows", type=positive, help="of each term or split; by default few enough for one core")
    add(
        "--long-rows",
        type=positive,
        help="of each term, for the 1,024-token rows; by default 1, or 8 on CUDA",
    )
    add("--epochs", type=positive, default=3)
    add("--lr", type=float, default=Work.lr)
    add("--batch-size", type=positive, default=8, help="rows of each term in a step")
    add("--tofu-path", help="a folder of TOFU's files; by default they come from the hub")
    add(
        "--pairs-path",
        help="a file or hub id of preference pairs; by default the polite pairs are downloaded",
    )
    add(
        "--taught",
        help="a folder with a model taught on TOFU; by default pythia-14m is taught first",
    )
    add("--out", type=Path, help="a JSON file for every round's figures")
    options = parser.parse_args(arguments)
    possible = OFFLINE if options.offline else [*CASES, *CHECKS]
    options.only = options.only or possible
    if wrong := [name for name in options.only if name not in possible]:
        parser.error(f"{wrong[0]} {'does not run with' if options.offline else 'needs'} --offline")
    if options.device == "cuda" and options.clock == "cpu":
        parser.error("the process's CPU time says nothing of a GPU: use --clock wall")
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    options = parsed(arguments)
    torch.set_num_threads(options.threads)
    device = (
        torch.cuda.get_device_name()
        if options.device == "cuda"
        else f"CPU, threads: {options.threads}"
    )
    print(
        f"{device}; {options.clock} clock; torch {torch.__version__}; rounds:"
        f" {options.rounds}\n\n{HEADING}"
    )
    results: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in (name for name in options.only if name in CASES):
            results[name] = compare(name, prepared(name, options, Path(folder)), options)
            print(table_row(name, results[name]), flush=True)
    agree = all(found["agree"] for found in results.values())
    for name, check in {"scaling": scaling, "import": import_time}.items():
        if name in options.only:
            results[name] = check(options)
            print(f"\n{results[name]}", flush=True)
    if options.out:
        options.out.write_text(json.dumps(results, indent=1), encoding="utf-8")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
