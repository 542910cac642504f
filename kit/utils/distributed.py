"""The processes that `torchrun` or `accelerate launch` started, as Accelerate sees them.

Whatever waits for the others must be called by all of them, in the same order. Without a launcher,
only `accelerator` imports Accelerate.
"""

import atexit
import functools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

from kit.utils.process_settings import patched_variable

T = TypeVar("T")
R = TypeVar("R")
_ALONE = SimpleNamespace(rank=0, world_size=1)
_alone = ContextVar("alone", default=False)


def _launch() -> Any:
    # A cluster may set WORLD_SIZE for a whole job. Only a launcher sets LOCAL_RANK.
    if "LOCAL_RANK" not in os.environ or _alone.get():
        return _ALONE
    # Despite its name this serves any device. Unlike PartialState, it waits for no other process.
    from accelerate.utils import get_cpu_distributed_information

    return get_cpu_distributed_information()


def rank() -> int:
    return _launch().rank


def world_size() -> int:
    return _launch().world_size


def is_main() -> bool:
    """Whether this is the one process that writes and prints."""
    return rank() == 0


def local_gpu() -> int | None:
    """The number of this process's GPU on its machine, if a launcher started it."""
    launched = int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ
    return int(os.environ["LOCAL_RANK"]) if launched else None


@functools.cache
def _connect() -> None:
    import torch
    from accelerate import PartialState

    if torch.cuda.is_available():
        state = PartialState(backend="cpu:gloo,cuda:nccl")  # the model may still be on the CPU
    else:
        state = PartialState(cpu=True)
    if state.num_processes != world_size():
        raise RuntimeError(
            f"Accelerate counts {state.num_processes} processes and the launcher {world_size()}. On"
            " CPUs, give any Accelerator of your own cpu=True."
        )
    # After FSDP, Gloo's threads outlive the group. One that frees its last tensor while Python
    # shuts down aborts the process. A barrier would be surer, but hangs if a process has failed.
    atexit.register(time.sleep, 0.5)
    atexit.register(state.destroy_process_group)


def accelerator() -> Any:
    """An Accelerator that leaves precision to the scorer, so that each run may choose its own."""
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState
    from accelerate.utils import patch_environment

    if world_size() > 1:
        _connect()
    # Accelerate's state is process-wide, and asking for any precision but the first one raises.
    precision = None if AcceleratorState._shared_state else "no"
    # The kit shards by itself, and the plugin fails on a CPU. A compile backend would turn on TF32.
    with patch_environment(ACCELERATE_USE_FSDP="false", ACCELERATE_DYNAMO_BACKEND="no"):
        made = Accelerator(device_placement=False, mixed_precision=precision)
    made.scaler = None
    return made


def all_gather(value: T) -> list[T]:
    """Every process's `value`, by rank."""
    if world_size() == 1:
        return [value]
    from accelerate.utils import gather_object

    _connect()
    return gather_object([value])


def barrier() -> None:
    all_gather(None)


def exists_on_all_ranks(file: Path) -> bool:
    """Whether every process finds `file`. Machines that share no disk must still decide alike."""
    barrier()  # the main process may be about to write it
    return all(all_gather(file.is_file()))


def map_across_ranks(work: Callable[[Sequence[T]], Sequence[R]], items: Sequence[T]) -> list[R]:
    """`work(items)`, which gives one result per item, with each process doing its share."""
    processes = world_size()
    shares = all_gather(list(work(items[rank() :: processes])))
    return [shares[number % processes][number // processes] for number in range(len(items))]


@contextmanager
def independent_ranks() -> Iterator[None]:
    """Inside this each process works as if it were the only one. They meet again at the end."""
    import torch.distributed

    group = None
    if world_size() > 1:
        _connect()
        # The usual group gives up after half an hour, and one may finish days before another.
        group = torch.distributed.new_group(backend="gloo", timeout=timedelta(days=30))
    with patched_variable(_alone, True):
        yield
    if group is not None:
        torch.distributed.barrier(group)
