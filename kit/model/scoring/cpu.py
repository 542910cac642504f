"""Gives each CPU thread whole tiles of work."""

import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")


@functools.cache
def _make_pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Threads that each compute on one core. A forked `process` needs its own."""
    started = threading.Barrier(threads)

    def start(_: int) -> None:
        torch.get_num_threads()  # or the thread's first operation would undo the next line
        torch.set_num_threads(1)
        torch.set_grad_enabled(False)
        started.wait()

    pool = ThreadPoolExecutor(threads)
    list(pool.map(start, range(threads)))
    torch.set_num_threads(threads)  # which is also the default for any later thread
    return pool


def thread_map(work: Callable[[T], R], items: Iterable[T], device: torch.device) -> Iterator[R]:
    """`map(work, items)`, for work that needs no gradient and fits one core's cache.

    torch would split each small operation among the cores instead, which is slower than using one.
    """
    threads = torch.get_num_threads()
    if device.type != "cpu" or threads == 1:
        return map(work, items)
    return _make_pool(threads, os.getpid()).map(work, items)
