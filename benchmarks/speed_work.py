"""One piece of work, as the kit does it and as its baseline does, each in a process of its own."""

import dataclasses
import gc
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import speed_models
import speed_plain
import speed_trl
import torch

import kit

CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}
LR, MOST_NEW_TOKENS = 1e-5, 200
# The name of an objective in both kit.objectives and speed_plain, its settings and its weight, for
# each term.
METHODS: dict[str, list[tuple[str, dict[str, float], float]]] = {
    "npo + nll": [("npo", {"beta": 0.1}, 1.0), ("nll", {}, 1.0)],
    "npo + kl": [("npo", {"beta": 0.1}, 1.0), ("kl", {}, 1.0)],
    "rmu": [("rmu_wmdp", {"layer": 8, "c": 20.0}, 1.0), ("hidden_distance", {"layer": 8}, 100.0)],
    "dpo": [("dpo", {"beta": 0.1}, 1.0)],
}
RMU_MATRICES = [f"layers.{block}.mlp.down_proj" for block in (5, 6, 7)]
AS_WRITTEN = kit.Template(prompt="{prompt}", answer="{answer}")


@dataclasses.dataclass(frozen=True)
class Work:
    method: str  # one of METHODS, or "evaluate"
    model: str  # a hub id, a folder, or one of speed_models.SHAPES
    splits: dict[str, list[dict[str, Any]]]  # a method's terms take them in order
    epochs: int
    batch_size: int
    device: str
    lr: float = LR
    baseline_dtype: torch.dtype = torch.float32  # of its weights

    def in_small(self) -> "Work":
        """The same code paths on a tiny model, so that imports and first calls happen before the
        clock starts.
        """
        splits = {name: rows[:1] for name, rows in self.splits.items()}
        return dataclasses.replace(self, model="tiny", splits=splits, epochs=1)


class Result(NamedTuple):
    seconds: float
    peak_bytes: int
    flops: int  # of the kit's linear layers; 0 for a baseline
    losses: list[list[float]]
    generations: list[str]


class InOrder(list[Any]):
    """The kit leaves rows that have this method in their own order, which both sides then share."""

    def set_epoch(self, epoch: int) -> None:
        pass


def by_kit(
    work: Work, model: Any, tokenizer: Any, most: int
) -> tuple[list[list[float]], list[str]]:
    lm = kit.LM(model, tokenizer, template=AS_WRITTEN if work.method == "dpo" else "plain")
    if work.method == "evaluate":
        report = kit.evaluate(lm, work.splits, max_new_tokens=most)
        losses, generations = [], []
        for name, rows in work.splits.items():
            for row, record in zip(rows, report.records[name], strict=True):
                paraphrase = [record["paraphrased_loss"]] if row.get("paraphrased_answer") else []
                losses += [record["loss"], *paraphrase, *record.get("wrong_losses", [])]
                generations.append(record["generation"])
        return [[loss] for loss in losses], generations
    terms = {
        name: kit.Term(partial(getattr(kit.objectives, name), **settings), InOrder(rows), weight)
        for (name, settings, weight), rows in zip(
            METHODS[work.method], work.splits.values(), strict=True
        )
    }
    _, run = kit.train(
        lm,
        terms,
        epochs=work.epochs,
        batch_size=work.batch_size,
        lr=work.lr,
        warmup=0,
        schedule="constant",
        # TRL would spare the norms' weights, and the kit not.
        weight_decay=0.0 if work.method == "dpo" else 0.01,
        trainable=RMU_MATRICES if work.method == "rmu" else None,
    )
    return [[step[name] for name in terms] for step in run.records["history"]], []


def by_baseline(
    work: Work, model: Any, tokenizer: Any, most: int
) -> tuple[list[list[float]], list[str]]:
    options: dict[str, Any] = {"epochs": work.epochs, "batch_size": work.batch_size, "lr": work.lr}
    if work.method == "evaluate":
        found = [
            speed_plain.evaluate(model, tokenizer, rows, most) for rows in work.splits.values()
        ]
        return [[loss] for losses, _ in found for loss in losses], [
            text for _, texts in found for text in texts
        ]
    if work.method == "dpo":
        return speed_trl.train(model, tokenizer, work.splits["pairs"], **options), []
    terms = [
        (partial(getattr(speed_plain, name), **settings), rows, weight)
        for (name, settings, weight), rows in zip(
            METHODS[work.method], work.splits.values(), strict=True
        )
    ]
    trainable = RMU_MATRICES if work.method == "rmu" else None
    return speed_plain.train(model, tokenizer, terms, trainable=trainable, **options), []


def head_flops(work: Work, model: Any, tokenizer: Any) -> int:
    """The products of the kit's tiled head, which no hook sees. Recomputed tiles do not count."""

    def scored(texts: list[str]) -> int:
        return sum(len(ids) + 1 for ids in tokenizer(texts, add_special_tokens=False)["input_ids"])

    once, tokens = 2 * model.get_output_embeddings().weight.numel(), 0
    if work.method == "evaluate":
        texts = [
            f" {text}"
            for rows in work.splits.values()
            for row in rows
            for text in speed_plain.answers(row)
        ]
        return once * scored(texts)
    # A trained pass is three products. The reference's is one: once a row, but at every step for
    # KL.
    trained = 3 * work.epochs
    passes = {"nll": trained, "npo": trained + 1, "dpo": trained + 1, "kl": trained + work.epochs}
    for (name, _, _), rows in zip(METHODS[work.method], work.splits.values(), strict=True):
        texts = [row[side] for row in rows for side in ("chosen", "rejected") if side in row]
        tokens += passes.get(name, 0) * scored(texts or [f" {row['answer']}" for row in rows])
    return once * tokens


def count_flops(model: Any) -> list[int]:
    """A running total for the linear layers of `model` and its copies, with the backward passes
    that they need.

    The head is left to `head_flops`: a hook on it would turn the kit's tiled head off.
    """
    total = [0]

    def count(layer: Any, inputs: Any, output: Any) -> None:
        backward = (
            inputs[0].requires_grad + layer.weight.requires_grad if output.requires_grad else 0
        )
        total[0] += 2 * output.numel() * layer.in_features * (1 + backward)

    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear) and layer is not model.get_output_embeddings():
            layer.register_forward_hook(count)
    return total


def peak_bytes(device: str) -> int:
    """The most that this process has held: tensors on a GPU, and else all resident memory,
    libraries included.
    """
    if device == "cuda":
        return torch.cuda.max_memory_allocated()
    if sys.platform == "linux":  # where getrusage would report the parent's peak, if that is higher
        return 1024 * int(
            Path("/proc/self/status").read_text(encoding="utf-8").split("VmHWM:")[1].split()[0]
        )
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def timed(job: Callable[[], Any], clock: str, device: str) -> tuple[float, Any]:
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = CLOCKS[clock]()
    value = job()
    wait()
    return CLOCKS[clock]() - start, value


def matrix_rate(device: str, clock: str, size: int | None = None) -> float:
    """FLOP/s of the quickest of several large products, in the precision that training uses."""
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    size = size or (8192 if device == "cuda" else 1536)
    a, b, out = (torch.randn(size, size, device=device, dtype=dtype) for _ in range(3))
    ways: list[Callable[[], Any]] = [lambda: torch.mm(a, b, out=out)]
    if device == "cpu" and torch.backends.mkldnn.is_available():
        ways.append(lambda: torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], ""))
    return 2 * size**3 / min(timed(way, clock, device)[0] for way in ways * 4)


def _loaded(work: Work) -> tuple[Any, Any]:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    if work.model in speed_models.SHAPES:
        return speed_models.model_and_tokenizer(work.model, work.device)
    model = (
        AutoModelForCausalLM.from_pretrained(work.model, dtype=torch.float32).to(work.device).eval()
    )
    tokenizer = AutoTokenizer.from_pretrained(work.model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return model, tokenizer


def run_once(side: str, work: Work, clock: str) -> Result:
    """Everything after loading is timed: tokenising, copying the model, the reference's passes and
    the optimiser.
    """
    job, small = by_kit if side == "kit" else by_baseline, work.in_small()
    job(small, *_loaded(small), 2)
    gc.collect()
    model, tokenizer = _loaded(work)
    if side != "kit":
        model = model.to(work.baseline_dtype)
    flops = count_flops(model) if side == "kit" else [0]
    seconds, found = timed(
        partial(job, work, model, tokenizer, MOST_NEW_TOKENS), clock, work.device
    )
    total = flops[0] + head_flops(work, model, tokenizer) if side == "kit" else 0
    peak = peak_bytes(work.device)
    del model
    gc.collect()
    torch.cuda.empty_cache()  # the other side needs the room
    return Result(seconds, peak, total, *found)


def _start(threads: int) -> None:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(threads)


@contextmanager
def process(side: str, clock: str, threads: int) -> Iterator[Callable[[Work], Result]]:
    """A function that has a new process do some work. It sleeps between calls."""
    os.environ.update(KIT_QUIET="1", TQDM_DISABLE="1", TOKENIZERS_PARALLELISM="false")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start, (threads,)) as pool:
        yield lambda work: pool.submit(run_once, side, work, clock).result()
