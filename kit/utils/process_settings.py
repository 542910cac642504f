"""All that the kit sets for the whole process, for good or for the length of a block.

`import kit` imports this module, so torch and transformers are imported only on use.
"""

import ctypes
import functools
import logging
import mmap
import os
import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # their numbers in malloc.h
_HUGE_PAGES, _NO_HUGE_PAGES = 14, 15  # and in mman.h
_LARGEST_ON_HEAP = 32 << 20  # where glibc's own adjustment of the threshold ends
_USUAL_MMAP_MAX = 65536
_MOST_ROOM = 8 << 30
_depth = 0


def set_passive_wait_policy() -> None:
    """torch's idle threads spin, which makes it several times slower once a browser wants a core.

    OpenMP reads this when torch is first imported.
    """
    if "torch" not in sys.modules:
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def quiet_torchao() -> None:
    """transformers imports any torchao, which warns of kernels that the kit never uses."""
    logging.getLogger("torchao").setLevel(logging.ERROR)
    logging.getLogger("torch.utils._pytree").addFilter(_is_not_about_enums)


def _is_not_about_enums(record: logging.LogRecord) -> bool:
    return "is an Enum subclass" not in record.getMessage()


@contextmanager
def patched_attribute(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Give an attribute another value inside the block."""
    before = getattr(owner, name, None)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def patched_variable(variable: ContextVar, value: Any) -> Iterator[None]:
    """Give a context variable another value inside the block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def hub_bars_off() -> AbstractContextManager[None]:
    """Hide the bars that transformers draws for any load or save. Downloads keep theirs."""
    from transformers.utils import logging as own

    return patched_attribute(own, "_tqdm_active", False)


@contextmanager
def transformers_warnings_off() -> Iterator[None]:
    from transformers.utils import logging as own

    before = own.get_verbosity()
    own.set_verbosity_error()
    try:
        yield
    finally:
        own.set_verbosity(before)


def loading_environment() -> AbstractContextManager[None]:
    """The environment variables under which `from_pretrained` does nothing but load."""
    from accelerate.utils import patch_environment

    return patch_environment(
        # Else, for a repository of .bin files, transformers has a service open a pull request that
        # converts them.
        DISABLE_SAFETENSORS_CONVERSION="true",
        # Else, under `accelerate launch --use_fsdp`, only the first process gets weights.
        FSDP_CPU_RAM_EFFICIENT_LOADING="false",
    )


@functools.cache  # a compiled block would take a new function for a new graph
def _gqa_only_with_flash() -> Callable[..., bool]:
    """transformers' choice to keep keys grouped, but on CUDA only in 16 bits from Ampere on."""
    from torch.cuda import get_device_properties
    from transformers.integrations.sdpa_attention import use_gqa_in_sdpa

    def choose(*args: Any) -> bool:
        value = args[-1]
        if value.is_cuda and (value.itemsize > 2 or get_device_properties(value.device).major < 8):
            return False
        return use_gqa_in_sdpa(*args)

    return choose


@contextmanager
def attention_settings() -> Iterator[None]:
    """Keep attention from two of CUDA's kernels.

    cuDNN's builds a plan for each shape, and ours seldom repeat. The quadratic one is torch's
    choice for grouped keys wherever flash is not available, so there they are repeated.
    """
    from torch.backends import cuda
    from transformers.integrations import sdpa_attention

    before = cuda.cudnn_sdp_enabled()
    cuda.enable_cudnn_sdp(False)
    try:
        with patched_attribute(sdpa_attention, "use_gqa_in_sdpa", _gqa_only_with_flash()):
            yield
    finally:
        cuda.enable_cudnn_sdp(before)


def _glibc() -> Any:
    """The C library, or None if it is another one or the user has tuned its allocator."""
    tuned = any(
        name.startswith(("MALLOC_TRIM", "MALLOC_MMAP", "GLIBC_TUNABLES")) for name in os.environ
    )
    if tuned or platform.libc_ver()[0] != "glibc":
        return None
    libc = ctypes.CDLL(None)
    libc.malloc.argtypes, libc.malloc.restype = [ctypes.c_size_t], ctypes.c_void_p
    libc.free.argtypes = [ctypes.c_void_p]
    libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    return libc


def _grow_heap(libc: Any) -> tuple[int, int]:
    """Lengthen the heap by free addresses, which cost no memory until they are used.

    Returns their start and size.
    """
    size = min(_MOST_ROOM, os.sysconf("SC_PHYS_PAGES") // 4 * mmap.PAGESIZE)
    libc.mallopt(_MMAP_MAX, 0)
    start = libc.malloc(size)
    libc.mallopt(_MMAP_MAX, _USUAL_MMAP_MAX)
    libc.free(start)
    return (start - start % mmap.PAGESIZE, size) if start else (0, 0)


@contextmanager
def reused_memory(device: "torch.device | str" = "cpu") -> Iterator[None]:
    """For work on a CPU, keep freed memory for reuse and ask for huge pages, until the block ends.

    Otherwise each step's activations and gradients go back to the system and are faulted in again
    page by page, which takes a quarter of a small model's time. For any other `device` the
    allocator is left alone.
    """
    global _depth
    if not str(device).startswith("cpu"):
        yield
        return
    libc = None if _depth else _glibc()
    if libc:
        libc.mallopt(_MMAP_THRESHOLD, _LARGEST_ON_HEAP)
        libc.mallopt(_TRIM_THRESHOLD, -1)
        room = _grow_heap(libc)
        libc.madvise(*room, _HUGE_PAGES)
    _depth += 1
    try:
        yield
    finally:
        _depth -= 1
        if libc:
            # Or the kernel would fill the holes that trimming leaves.
            libc.madvise(*room, _NO_HUGE_PAGES)
            # The earlier value cannot be read. This is what glibc itself settles on once large
            # blocks are freed.
            libc.mallopt(_TRIM_THRESHOLD, 2 * _LARGEST_ON_HEAP)
            libc.malloc_trim(0)
