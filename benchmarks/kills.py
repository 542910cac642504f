"""Kills runs at random moments, and resumes each in a new process.

python benchmarks/kills.py [--kills 20]

Every second kill is aimed at a checkpoint's save. With --saves, it kills the command while that
saves over an earlier run instead, and opens what is left. Processes come from a fork server, so
torch is imported once.
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import os
import random
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

STEPS = 12
ROWS = [{"question": f"What is {n} cubed?", "answer": str(n**3)} for n in range(1, 60, 3)]
PRELOADED = [
    "torch",
    "accelerate",
    "transformers.models.llama.modeling_llama",
    "transformers.models.auto.modeling_auto",
    "pandas",
]


def tiny_model() -> Any:
    import torch
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    import kit

    torch.set_num_threads(1)
    torch.manual_seed(0)
    letters = ["</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    core = Tokenizer(models.BPE({letter: number for number, letter in enumerate(letters)}, []))
    core.pre_tokenizer, core.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>")
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    return kit.LM(
        transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(letters), **sizes)),
        tokenizer,
    )


def job(folder: Path, progress: Any) -> None:
    """Unlearn on a tiny random model.

    `progress` gets the first and the latest step that this process made.
    """
    import kit

    lm = tiny_model()
    terms = {
        "npo": kit.Term(kit.objectives.npo, ROWS[:7]),
        "rmu": kit.Term(kit.objectives.rmu, ROWS[:7]),
        "kl": kit.Term(kit.objectives.kl, ROWS[7:]),
    }

    def note(lm: kit.LM, run: kit.Run) -> None:
        progress[0], progress[1] = progress[0] or run.step, run.step

    options: dict[str, Any] = {
        "steps": STEPS,
        "batch_size": 3,
        "lr": 1e-2,
        "eval_every": 3,
        "evaluate": kit.track_perplexity(ROWS),
    }
    if folder.name != "unbroken":
        options |= {"checkpoint_dir": folder, "checkpoint_every": 1}
    model, run = kit.train(lm, terms, callbacks=[note], **options)
    weights = b"".join(
        parameter.detach().numpy().tobytes() for parameter in model.model.parameters()
    )
    folder.with_suffix(".result").write_bytes(weights + json.dumps(run.records).encode())


def start(context: Any, folder: Path) -> tuple[Any, Any]:
    progress = context.RawArray("i", 2)
    process = context.Process(target=job, args=(folder, progress))
    process.start()
    return process, progress


def finish(context: Any, folder: Path) -> tuple[bytes, int]:
    process, progress = start(context, folder)
    process.join()
    if process.exitcode:
        raise SystemExit(f"The run in {folder} failed.")
    return folder.with_suffix(".result").read_bytes(), progress[0]


def wait_for(condition: Callable[[], bool], process: Any) -> None:
    while process.is_alive() and not condition():
        time.sleep(0.0002)


def kill(
    context: Any, folder: Path, chance: random.Random, at_save: bool
) -> tuple[int, bool] | None:
    """The last step that the run had made, and whether it was saving; or None if it got away."""
    process, progress = start(context, folder)
    step, draft = chance.randrange(2, STEPS - 1), folder / ".kit-saving"
    wait_for(lambda: progress[1] >= step - 1, process)
    began = time.perf_counter()
    wait_for(lambda: progress[1] >= step, process)
    if at_save:
        wait_for(draft.exists, process)
    time.sleep(chance.random() * (0.001 if at_save else time.perf_counter() - began))
    process.kill()
    process.join()
    missed = process.exitcode >= 0 or progress[1] == STEPS or (at_save and not draft.exists())
    return None if missed else (progress[1], draft.exists())


def command(root: Path, out: Path, steps: int) -> None:
    from kit.__main__ import main

    flags = [
        "--model",
        root / "tiny",
        "--forget",
        root / "rows.json",
        "--out",
        out,
        "--steps",
        steps,
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        if main(
            ["unlearn", "--method", "ga", "--lr", "0.01", "--max-new-tokens", "0", *map(str, flags)]
        ):
            raise SystemExit(f"The command failed in {out}.")


def files(folder: Path) -> dict[str, bytes]:
    return {
        file.relative_to(folder).as_posix(): file.read_bytes()
        for file in folder.rglob("*")
        if file.is_file()
    }


def opened(out: Path) -> tuple[Any, ...]:
    """What a save holds, less the run's duration, which differs each time."""
    import kit

    model, run = kit.load(out / "model"), kit.Run.load(out)
    report = kit.Report.load(out / f"checkpoint-{run.step}")
    return model.fingerprint(), run.records["history"], report.metrics, sorted(files(out))


def kill_save(context: Any, root: Path, out: Path, delay: float, at_swap: bool) -> bool:
    """Kill the command `delay` seconds after it starts its draft, or its swap.

    Returns whether it was still at that.
    """
    process = context.Process(target=command, args=(root, out, 2))
    process.start()

    def under_way() -> bool:
        with contextlib.suppress(FileNotFoundError):
            return any(out.glob(".kit-saving/*/plan.json" if at_swap else ".kit-saving/*/files"))
        return False

    wait_for(under_way, process)
    time.sleep(delay)
    process.kill()
    process.join()
    return process.exitcode < 0 and under_way()


def kill_saves(context: Any, root: Path, kills: int, chance: random.Random) -> dict[str, int]:
    """Every second kill is aimed at the moment in which the new files take the old ones' place."""
    tiny_model().save(root / "tiny")
    (root / "rows.json").write_text(json.dumps(ROWS[:4]), encoding="utf-8")
    notes = {"notes.txt": b"mine", "model/notes.txt": b"mine too"}
    whole = {}
    for name, steps in {"old": 1, "new": 2}.items():
        command(root, root / name, steps)
        for note, content in notes.items():
            (root / name / note).write_bytes(content)
        whole[name] = opened(root / name)
    counts = Counter(dict.fromkeys(["kills", "old", "new", "broken", "notes changed"], 0))
    while counts["kills"] < kills:
        out, at_swap = shutil.copytree(root / "old", root / "out"), counts["kills"] % 2 == 0
        if kill_save(context, root, out, chance.random() * (0.004 if at_swap else 0.4), at_swap):
            found = opened(out)
            counts.update(
                ["kills", next((name for name in whole if whole[name] == found), "broken")]
            )
            counts["notes changed"] += not files(out).items() >= notes.items()
        shutil.rmtree(out)
    return counts


def kill_runs(context: Any, root: Path, kills: int, chance: random.Random) -> dict[str, int]:
    counts = {"kills": 0, "during a save": 0, "lost checkpoints": 0, "unequal": 0}
    expected, _ = finish(context, root / "unbroken")
    while counts["kills"] < kills:
        folder = Path(tempfile.mkdtemp(dir=root))
        if (killed := kill(context, folder, chance, at_save=counts["kills"] % 2 == 0)) is None:
            continue
        result, first = finish(context, folder)
        counts["kills"] += 1
        counts["during a save"] += killed[1]
        # Step k was made, so the checkpoint of step k - 1 was finished.
        counts["lost checkpoints"] += first < killed[0]
        counts["unequal"] += result != expected
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument(
        "--saves", action="store_true", help="kill the command's last save, not a run"
    )
    options = parser.parse_args()
    os.environ |= {"KIT_QUIET": "1", "OMP_NUM_THREADS": "1"}
    context, chance = multiprocessing.get_context("forkserver"), random.Random(0)
    context.set_forkserver_preload(PRELOADED)
    with tempfile.TemporaryDirectory() as root:
        counts = (kill_saves if options.saves else kill_runs)(
            context, Path(root), options.kills, chance
        )
    print(json.dumps(counts))
    raise SystemExit(
        any(
            counts.get(fault)
            for fault in ("lost checkpoints", "unequal", "broken", "notes changed")
        )
    )


if __name__ == "__main__":
    main()
