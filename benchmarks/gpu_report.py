"""Everything that needs a GPU, in one Markdown table. It needs no network and no files.

Each part has its own process and a time limit, and a part that fails is a row that says so. The
limits add up to under eight minutes.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parents[1]
SYSTEM_TOKENS = 32


class Size(NamedTuple):
    model: str
    large: tuple[str, str]
    rows: int
    batch_size: int
    epochs: int
    new_tokens: int


FULL = Size("llama-3.2-1b", ("llama-2-7b", "llama-3-8b"), 400, 32, 10, 64)
TINY = Size("tiny", ("tiny", "thin"), 4, 2, 1, 2)


def tofu_rows(size: Size, seed: int) -> list[dict[str, Any]]:
    """Random rows of TOFU's lengths, which all open with one system prompt."""
    import speed_models

    system = " ".join(f"w{10 + number}" for number in range(SYSTEM_TOKENS))
    rows = speed_models.rows(size.rows, size.model, seed)
    return [row | {"question": f"{system} {row['question']}"} for row in rows]


def tests(size: Size, device: str) -> str:
    files = sorted(map(str, ROOT.glob("tests/test_gpu*.py")))
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-m", "gpu and not slow", *files]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    print(done.stdout, file=sys.stderr)
    summary = done.stdout.strip().splitlines()[-1]
    if done.returncode:
        sys.exit(summary)
    return summary


def training(size: Size, device: str) -> str:
    import torch
    from speed_work import Work, matrix_rate, run_once

    splits = {"forget": tofu_rows(size, 0), "retain": tofu_rows(size, 1)}
    sizes = size.epochs, size.batch_size
    work = Work("npo + nll", size.model, splits, *sizes, device, baseline_dtype=torch.bfloat16)
    ours, plain = (run_once(side, work, "wall") for side in ("kit", "baseline"))
    rate = matrix_rate(device, "wall", 64 if size is TINY else None)
    return (
        f"{ours.seconds:.1f} s and {ours.peak_bytes / 1e9:.1f} GB, at"
        f" {ours.flops / ours.seconds / rate:.0%} of {rate / 1e12:.3g} TFLOP/s. The plain loop with"
        f" bf16 weights takes {plain.seconds:.1f} s ({plain.seconds / ours.seconds:.2f}×)"
    )


def evaluation(size: Size, device: str) -> str:
    import speed_models
    from speed_work import timed

    import kit

    lm = kit.LM(*speed_models.model_and_tokenizer(size.model, device), template="plain")
    rows = tofu_rows(size, 0)
    wrong = [row["answer"] for row in speed_models.rows(3, size.model, 1)]
    data = {"forget": [row | {"perturbed_answer": wrong} for row in rows]}
    kit.evaluate(lm, {"forget": rows[:2]}, max_new_tokens=2)  # so that first calls are not timed

    def at(precision: str) -> str:
        options: dict[str, Any] = {"precision": precision, "max_new_tokens": size.new_tokens}
        seconds, report = timed(lambda: kit.evaluate(lm, data, **options), "wall", device)
        return f"{precision}: {seconds:.1f} s, loss {report.metrics['forget_loss']:.4f}"

    return f"{at('bf16')}; {at('fp32')}"


def large(which: int, lora: bool) -> Callable[[Size, str], str]:
    def part(size: Size, device: str) -> str:
        from memory import step_and_peak

        rows = min(size.batch_size, 16)
        seconds, peak = step_and_peak(size.large[which], lora, device, steps=4, rows=rows)
        return f"{seconds:.2f} s per step, peak {peak / 1e9:.1f} GB"

    return part


class Part(NamedTuple):
    title: str
    aim: str
    seconds: int
    work: Callable[[Size, str], str]


PARTS = {
    "tests": Part("The GPU tests", "all pass", 100, tests),
    "training": Part("NPO + NLL, TOFU forget10's shape, 1B", "15 s; 40%", 100, training),
    "evaluation": Part("Evaluation of those forget rows", "", 50, evaluation),
    "8b-lean": Part("8B, lean, 16 + 16 rows", "within 80 GB", 70, large(1, False)),
    "7b-lean": Part("7B, lean, 16 + 16 rows", "", 70, large(0, False)),
    "8b-lora": Part("8B, LoRA of rank 16", "", 40, large(1, True)),
    "7b-lora": Part("7B, LoRA of rank 16", "", 40, large(0, True)),
}


def outcome(name: str, flags: Sequence[str], patience: float) -> tuple[bool, str]:
    """Whether the part ran in a process of its own, and the last line that it printed."""
    import psutil

    command, limit = [sys.executable, __file__, *flags, "--part", name], PARTS[name].seconds
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as job:
        try:
            out, errors = job.communicate(timeout=limit * patience)
        except subprocess.TimeoutExpired:
            for each in psutil.Process(job.pid).children(recursive=True):
                each.kill()
            job.kill()
            return False, f"not done within {limit * patience:g} s"
    if job.returncode:
        print(errors, file=sys.stderr)
        return False, (errors.strip() or f"exit status {job.returncode}").splitlines()[-1]
    return True, out.strip().splitlines()[-1]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=Path("runs/gpu-report.md"))
    add("--tiny", action="store_true", help="tiny models and few rows, to try it on a CPU")
    add("--only", nargs="+", choices=PARTS, default=list(PARTS))
    add("--patience", type=float, default=1.0, help="multiplies the time limits")
    add("--part", choices=PARTS, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    os.environ.update(KIT_QUIET="1", HF_HUB_OFFLINE="1")
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if options.part:
        print(PARTS[options.part].work(TINY if options.tiny else FULL, device))
        return 0
    if device == "cpu" and not options.tiny:
        parser.error("there is no GPU here. --tiny (make gpu-report FLAGS=--tiny) runs on a CPU")
    machine = torch.cuda.get_device_name() if device == "cuda" else "No GPU"
    note = " These are tiny stand-ins for the sizes named." if options.tiny else ""
    lines = [f"{machine}, torch {torch.__version__}.{note}", "", "| Part | Result | Aim | Took |"]
    lines.append("|---|---|---|---|")
    options.out.parent.mkdir(parents=True, exist_ok=True)
    failures = 0
    for name in options.only:
        print(f"{PARTS[name].title} ...", file=sys.stderr, flush=True)
        start = time.perf_counter()
        ran, text = outcome(name, ["--tiny"] if options.tiny else [], options.patience)
        failures += not ran
        result = (text if ran else f"**Failed:** {text}").replace("|", "\\|")
        took = time.perf_counter() - start
        lines.append(f"| {PARTS[name].title} | {result} | {PARTS[name].aim} | {took:.0f} s |")
        options.out.write_text("\n".join(lines) + "\n", encoding="utf-8")
    print("\n".join(lines), f"\nThis is in {options.out}.", sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
