"""What fits on a card, from the simulated device's byte counts. No figure here is a GPU's.

The model is Llama-2-7B at 1/32 of its width, vocabulary and row length, so that its weights and its
activations both shrink 1,024 times. Run it from the repository's root, with a CPU build of torch:

PYTHONPATH=. python benchmarks/cards.py
"""

import gc
import tempfile
from typing import Any

from tests import simulated_cuda

SHAPE, ROW_TOKENS = "llama-2-7b / 32", 64  # which stand for 2,048
CARDS_GB = (16, 24, 80)
USABLE = 0.9  # of a card, with the rest for CUDA's context and for fragmentation
LORA = {"dtype": "bfloat16", "lora": 1}  # which stands for rank 32
# The options of `kit.load`, the method, and the options of `kit.unlearn`.
SET_UPS: dict[str, tuple[dict[str, Any], str, dict[str, Any]]] = {
    "sam": ({}, "sam", {}),
    "whp": ({}, "whp", {}),
    "a copy": ({}, "npo", {}),
    "in place": ({}, "npo", {"inplace": True}),
    "in place, lean": ({"dtype": "bfloat16"}, "npo", {"inplace": True, "memory": "lean"}),
    "16-bit LoRA": (LORA, "npo", {}),
    "4-bit LoRA": (LORA | {"bits": 4}, "npo", {}),
}


def peak_per_parameter(folder: str, name: str) -> float:
    """The peak of two steps, at the smallest pass that the defaults come down to."""
    import speed_models
    import torch

    import kit

    loading, method, options = SET_UPS[name]
    data = {
        split: speed_models.rows(1, SHAPE, seed, ROW_TOKENS)
        for seed, split in enumerate(["forget", "retain"])
    }
    gc.collect()
    before = torch.cuda.memory_allocated()
    lm = kit.load(folder, **loading)
    torch.cuda.reset_peak_memory_stats()
    small: dict[str, Any] = {"steps": 2, "activation_checkpointing": True, "record": None}
    with torch.compiler.set_stance("force_eager"):  # the device has no Triton
        kit.unlearn(lm, data, method, report=False, max_new_tokens=0, **small, **options)
    return (torch.cuda.max_memory_allocated() - before) / lm.size


def main() -> None:
    import speed_models

    import kit

    print("| Set-up | Bytes per parameter |", " | ".join(f"{size} GB" for size in CARDS_GB), "|")
    with tempfile.TemporaryDirectory() as folder:
        kit.LM(*speed_models.model_and_tokenizer(SHAPE, "cpu"), template="plain").save(folder)
        for name in SET_UPS:
            peak = peak_per_parameter(folder, name)
            largest = " | ".join(f"{USABLE * size / peak:.2g}B" for size in CARDS_GB)
            print(f"| {name} | {peak:.1f} | {largest} |", flush=True)


if __name__ == "__main__":
    simulated_cuda.install("ampere")
    main()
