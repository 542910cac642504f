"""What training holds in memory.

python benchmarks/memory.py lean      lean against fp32 and plain bf16: bytes, and the fall in loss
python benchmarks/memory.py peak      the peak at 7B and 8B, extrapolated from a few of their blocks
python benchmarks/memory.py shard     what a process holds; run it alone, then under torchrun
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise, product
from multiprocessing import get_context
from typing import Any

import psutil
import speed_models
import torch
from speed_work import peak_bytes
from torch.optim.optimizer import register_optimizer_step_post_hook

import kit

SMOL = "HuggingFaceTB/SmolLM2-135M"
TILE = 512
DEPTHS = {"llama-2-7b": (1, 2, 6), "llama-3-8b": (1, 2)}  # two to fit, and any third to check


def held(lm: kit.LM, optimizer: Any = None) -> int:
    """The bytes of this process's weights, and of any gradients and optimiser state."""
    tensors = [getattr(p, "to_local", p.detach)() for p in lm.model.parameters()]
    for parameter, state in optimizer.state.items() if optimizer else ():
        tensors += [parameter.grad, *state.values()]
    return sum(tensor.nbytes for tensor in tensors if tensor is not None)


def trained_in_place(lm: kit.LM, terms: Any, **options: Any) -> tuple[kit.Run, int, int]:
    """The run, and the most bytes held with the gradients and between steps."""
    optimizers, during, between = [], [], []

    def note(optimizer: Any, *_: Any) -> None:
        optimizers.append(optimizer)
        during.append(held(lm, optimizer))

    callbacks = [lambda *_: between.append(held(lm, optimizers[-1]))]
    with register_optimizer_step_post_hook(note):
        _, run = kit.train(lm, terms, inplace=True, callbacks=callbacks, **options)
    return run, max(during), max(between)


def lean() -> None:
    rows = list(kit.data.authors(seed=3)["forget"])
    ways: dict[str, dict[str, Any]] = {
        "fp32": {},
        "lean": {"memory": "lean"},
        "plain bf16": {"memory": "lean", "optimizer": torch.optim.AdamW},
    }

    def loss(lm: kit.LM) -> float:
        lm.model.float()
        return kit.evaluate(lm, {"forget": rows}, max_new_tokens=0).metrics["forget_loss"]

    start, _quick = loss(kit.load(SMOL)), products_through_fp32()
    print("| Weights | Bytes with gradients | Between steps | Loss | Fall |\n|---|---|---|---|---|")
    for name, options in ways.items():
        lm = kit.load(SMOL, dtype="bf16" if options else "fp32")
        terms = {"learn": kit.Term(kit.objectives.nll, rows)}
        with warnings.catch_warnings(action="ignore", category=kit.KitWarning):
            _, *sizes = trained_in_place(lm, terms, steps=30, lr=1e-5, batch_size=4, **options)
        count, end = lm.model.num_parameters(), loss(lm)
        cells = " | ".join(f"{size / count:.2f}" for size in sizes)
        print(f"| {name} | {cells} | {start:.3f} to {end:.3f} | {start - end:.3f} |", flush=True)


def products_through_fp32() -> Any:
    """Multiply bf16 matrices in small fp32 tiles, for as long as the returned object lives.

    A CPU with no bf16 instructions is otherwise 10 to 30 times slower. Both ways sum in fp32.
    """

    def into(a: Any, b: Any, *, out: Any) -> Any:
        wide = torch.float32 if a.dtype == torch.bfloat16 else a.dtype
        for rows, columns in product(range(0, len(a), TILE), range(0, b.shape[1], TILE)):
            left, right = a[None, rows : rows + TILE], b[None, :, columns : columns + TILE]
            out[rows : rows + TILE, columns : columns + TILE] = left.to(wide).bmm(right.to(wide))[0]
        return out

    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):  # of replacing torch's own kernel
        library.impl("mm.out", into, "CPU")
        library.impl("mm", lambda a, b: into(a, b, out=a.new_empty(len(a), b.shape[1])), "CPU")
    return library


def step_and_peak(
    shape: str, lora: bool, device: str, blocks: int | None = None, steps: int = 2, rows: int = 8
) -> tuple[float, int]:
    """Seconds per step of NPO + NLL in place, in two passes, and the peak in bytes from loading on.

    Call it in a new process. The first step, which compiles, is not timed.
    """
    from peft import LoraConfig, get_peft_model

    _quick = products_through_fp32() if device == "cpu" else None
    libraries = 0 if device == "cuda" else psutil.Process().memory_info().rss
    model, tokenizer = speed_models.model_and_tokenizer(shape, device, torch.bfloat16, blocks)
    if lora:
        model = get_peft_model(model, LoraConfig(r=16, target_modules="all-linear"))
    data = {
        name: speed_models.rows(rows * steps, shape, seed)
        for seed, name in enumerate(["forget", "retain"])
    }
    times: list[float] = []
    kit.train(
        kit.LM(model, tokenizer, template="plain"),
        kit.method("npo", retain="nll").terms(data),
        steps=steps,
        batch_size=rows,
        micro_batch_size=rows // 2,
        inplace=True,
        memory="standard" if lora else "lean",
        callbacks=[lambda *_: times.append(time.perf_counter())],
    )
    return statistics.median(b - a for a, b in pairwise(times)), peak_bytes(device) - libraries


def peak() -> None:
    # Freed tensors then go back to the system, so that resident memory follows those in use.
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"
    print("| Shape | Measured | Check: predicted, measured | Whole model |\n|---|---|---|---|")
    for shape, depths in DEPTHS.items():
        peaks = []
        for depth in depths:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                peaks.append(
                    pool.submit(step_and_peak, shape, False, "cpu", depth).result()[1] / 1e9
                )
            print(f"{shape}, {depth} blocks: {peaks[-1]:.2f} GB", file=sys.stderr, flush=True)
        slope, fixed = statistics.linear_regression(depths[:2], peaks[:2])
        check = " ".join(
            f"{depth} blocks: {fixed + slope * depth:.2f}, {found:.2f} GB"
            for depth, found in zip(depths[2:], peaks[2:], strict=True)
        )
        slope, fixed = statistics.linear_regression(depths, peaks)
        whole = fixed + slope * speed_models.SHAPES[shape][1]
        print(
            f"| {shape} | {peaks[0]:.2f}, {peaks[1]:.2f} GB | {check} | {whole:.0f} GB |",
            flush=True,
        )


def shard(folder: str) -> None:
    import peft  # noqa: F401 (with transformers, so that neither counts as the model's memory)

    libraries, data = psutil.Process().memory_info().rss, kit.data.authors(seed=3)
    lm = kit.load(SMOL, device="cpu", shard="LOCAL_RANK" in os.environ)
    loaded, loading = held(lm), peak_bytes("cpu") - libraries
    terms = kit.method("npo", retain="nll").terms(data)
    run, most, _ = trained_in_place(lm, terms, steps=3, batch_size=4, lr=1e-5)
    lm.save(folder)
    overall = peak_bytes("cpu") - libraries
    print(
        f"Held {loaded / 1e6:,.0f} MB when loaded and {most / 1e6:,.0f} MB in training. Resident"
        f" peak {loading / 1e6:,.0f} MB in loading, and {overall / 1e6:,.0f}"
        f" MB up to the save. Losses: {run.history.iloc[-1].round(6).to_dict()}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["lean", "peak", "shard"])
    with tempfile.TemporaryDirectory() as scratch:
        {"lean": lean, "peak": peak, "shard": lambda: shard(scratch)}[parser.parse_args().part]()
