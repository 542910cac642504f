"""A simulated CUDA device for a CPU build of torch.

Tensors really have the device "cuda", so device checks, CUDA's autocast and the kit's own branches
all run. It counts bytes, runs out of memory, and knows where the host would wait. Its arithmetic is
the CPU's, and it has no Triton, no asynchrony and no fragmentation. No figure from it is a GPU's.
"""

import ctypes
import hashlib
import importlib.metadata
import importlib.util
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from filelock import FileLock

from tests.paths import ROOT

CARDS = {"ampere": (8, 0), "t4": (7, 5)}  # their compute capabilities
_SOURCE = Path(__file__).with_name("device.cpp")
_CAPACITY = 16 * 10**9

installed = None  # the `SimulatedCard`, once there is one


class Unavailable(Exception):
    """The device cannot be built on this machine."""


def install(name):
    """Give this process two cards of a kind in `CARDS`. Call it before torch is imported."""
    global installed
    if "torch" in sys.modules:
        raise RuntimeError("The simulated device must be installed before torch is imported.")
    installed = SimulatedCard(ctypes.CDLL(str(_build())), name)
    import torch

    if importlib.util.find_spec("bitsandbytes"):
        import bitsandbytes  # noqa: F401 (with no CUDA yet, it takes its plain torch kernels)

    for attribute, value in _cuda_functions(installed).items():
        setattr(torch.cuda, attribute, value)
    torch.cuda.default_generators = (torch.default_generator,) * 2
    torch.UntypedStorage.clone = _clone_storage
    functional = torch.nn.functional
    functional.scaled_dot_product_attention = partial(
        _attend, installed, functional.scaled_dot_product_attention
    )
    return installed


def _build():
    """The compiled device, which is kept in build/ for this source and this torch."""
    torch_folder = Path(importlib.util.find_spec("torch").origin).parent
    if sys.platform != "linux" or shutil.which("g++") is None:
        raise Unavailable("the simulated CUDA device needs Linux and g++")
    if (torch_folder / "lib" / "libtorch_cuda.so").exists():
        raise Unavailable("the simulated CUDA device needs a CPU build of torch")
    against = f"{torch_folder} {importlib.metadata.version('torch')}".encode()
    key = hashlib.sha256(_SOURCE.read_bytes() + against).hexdigest()[:12]
    built = ROOT / "build" / f"simulated_cuda_{key}.so"
    built.parent.mkdir(exist_ok=True)
    with FileLock(built.with_suffix(".lock")):
        if not built.exists():
            command = ["g++", "-std=c++20", "-shared", "-fPIC", f"-I{torch_folder}/include"]
            command += [_SOURCE, "-o", built.with_suffix(".part"), f"-L{torch_folder}/lib"]
            command += [f"-Wl,-rpath,{torch_folder}/lib", "-lc10", "-ltorch_cpu"]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                raise Unavailable(f"the simulated CUDA device did not compile: {done.stderr:.800}")
            built.with_suffix(".part").rename(built)
    return built


class SimulatedCard:
    """The device's counters.

    attention: how often each of CUDA's kernels "flash", "efficient" and "math" would have run.
    """

    def __init__(self, library, name):
        self.name, self.capability = name, CARDS[name]
        self.attention = Counter()
        self.exchange_device = library.exchange_device
        self.used = (ctypes.c_int64 * 2).in_dll(library, "used_bytes")
        self.peak = (ctypes.c_int64 * 2).in_dll(library, "peak_bytes")
        self.capacity = ctypes.c_int64.in_dll(library, "capacity")
        self.failed_allocations = ctypes.c_int64.in_dll(library, "failed_allocations")
        self.waiting_is_an_error = ctypes.c_int64.in_dll(library, "waiting_is_an_error")
        self.capacity.value = _CAPACITY

    @contextmanager
    def capped(self, size):
        """Inside this, each card has `size` bytes."""
        before, self.capacity.value = self.capacity.value, int(size)
        try:
            yield
        finally:
            self.capacity.value = before


def _cuda_functions(card):
    """Stand-ins for those of `torch.cuda`. Dynamo needs each to be an object of its own."""
    import torch

    def index(device=None):
        number = device if device is None or isinstance(device, int) else torch.device(device).index
        return card.exchange_device(-1) if number is None else number

    def properties(device=None):
        major, minor = card.capability
        sizes = {"total_memory": card.capacity.value, "multi_processor_count": 40}
        name = f"Simulated {card.name}"
        return SimpleNamespace(name=name, major=major, minor=minor, gcnArchName="", **sizes)

    def memory_info(device=None):
        return card.capacity.value - card.used[index(device)], card.capacity.value

    def reset_peak(device=None):
        card.peak[index(device)] = card.used[index(device)]

    def set_sync_debug_mode(mode):
        card.waiting_is_an_error.value = mode == "error"

    stream = SimpleNamespace(record_event=lambda: SimpleNamespace(synchronize=lambda: None))
    idle = ("_lazy_init", "init", "empty_cache", "synchronize", "manual_seed_all")
    return {name: lambda *args, **options: None for name in idle} | {
        "is_available": lambda: True,
        "is_initialized": lambda: True,
        "device_count": lambda: 2,
        "current_device": lambda: index(),
        "set_device": lambda device: card.exchange_device(index(device)),
        "_exchange_device": lambda number: card.exchange_device(number),
        "_maybe_exchange_device": lambda number: card.exchange_device(number),
        "_get_device_properties": lambda number: properties(),
        "get_device_properties": properties,
        "get_device_name": lambda device=None: properties().name,
        "get_device_capability": lambda device=None: card.capability,
        "is_bf16_supported": lambda including_emulation=True: (
            including_emulation or card.capability >= CARDS["ampere"]
        ),
        "current_stream": lambda device=None: stream,
        "is_current_stream_capturing": lambda: False,
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "set_rng_state": lambda state, device=None: torch.set_rng_state(state),
        "memory_allocated": lambda device=None: card.used[index(device)],
        "memory_reserved": lambda device=None: card.used[index(device)],
        "max_memory_allocated": lambda device=None: card.peak[index(device)],
        "reset_peak_memory_stats": reset_peak,
        "mem_get_info": memory_info,
        "set_sync_debug_mode": set_sync_debug_mode,
    }


def _clone_storage(storage):
    """`copy.deepcopy` needs it, and a CPU build cannot make an `UntypedStorage` on "cuda"."""
    import torch

    view = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
    return view.clone().untyped_storage()


def _attend(
    card, own, query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, **options
):
    """Attention in as much memory as the kernel that CUDA would choose, cuDNN's aside.

    The choice follows sdp_utils.cpp of torch 2.11 to 2.13. Only "math" holds all the scores.
    """
    import torch

    if not query.is_cuda:
        return own(query, key, value, attn_mask, dropout_p, is_causal, **options)
    if torch.is_autocast_enabled("cuda"):
        query, key, value = (x.to(torch.get_autocast_dtype("cuda")) for x in (query, key, value))
    is_ampere = card.capability >= CARDS["ampere"]
    flash = is_ampere and query.element_size() == 2 and attn_mask is None
    efficient = query.shape[1] == key.shape[1] and (is_ampere or query.dtype != torch.bfloat16)
    card.attention["flash" if flash else "efficient" if efficient else "math"] += 1
    if not flash and not efficient:
        return own(query, key, value, attn_mask, dropout_p, is_causal, **options)
    if attn_mask is not None:
        if attn_mask.dtype == torch.bool:
            attn_mask = torch.zeros_like(attn_mask, dtype=query.dtype).masked_fill(
                ~attn_mask, -torch.inf
            )
        attn_mask = attn_mask.to(query.dtype)
    return torch._scaled_dot_product_flash_attention_for_cpu(
        query, key, value, dropout_p, is_causal, attn_mask=attn_mask, scale=options.get("scale")
    )[0]
