"""CPU speed-ups: a thread for each tile, and oneDNN's matrix products."""

import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from kit.model.scoring.hooks import wrapped_forwards

T = TypeVar("T")
R = TypeVar("R")
# Below these, oneDNN's set-up for each new shape is not repaid.
_MIN_WORK, _MIN_WEIGHTS = 1 << 22, 1 << 16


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


@functools.cache
def _has_onednn() -> bool:
    avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return avx512 and torch.backends.mkldnn.is_available()


def _suits_onednn(a: Tensor, b: Tensor) -> bool:
    plain = (
        a.is_cpu and a.dtype == b.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    )
    return plain and a.numel() * b.shape[1] >= _MIN_WORK and _has_onednn()


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """a @ b. On an AMD CPU with AVX-512, oneDNN is a quarter faster than MKL, which torch calls."""
    if not torch.is_grad_enabled() and _suits_onednn(a, b):
        return torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "")
    return a @ b


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x if weight.requires_grad else None, weight)
        return matmul(x, weight.T)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        (x, weight), (grad,) = ctx.saved_tensors, grads
        d_x = matmul(grad, weight) if ctx.needs_input_grad[0] else None
        return d_x, None if x is None else grad.flatten(0, -2).T @ x.flatten(0, -2)


def _linear_forward(layer: nn.Linear, own: Callable[..., Tensor], /, input: Tensor) -> Tensor:
    if not _suits_onednn(input, layer.weight.T):
        return own(input)
    out = _Linear.apply(input, layer.weight)
    return out if layer.bias is None else out + layer.bias


def onednn_layers(model: nn.Module, device: torch.device) -> AbstractContextManager[None]:
    """Inside this, the model's plain linear layers compute through `matmul`."""
    modules = model.modules() if device.type == "cpu" and _has_onednn() else ()
    plain = [each for each in modules if type(each) is nn.Linear and "forward" not in vars(each)]
    return wrapped_forwards([x for x in plain if x.weight.numel() >= _MIN_WEIGHTS], _linear_forward)
