"""Runs a model's blocks under `torch.compile`."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from kit.model.scoring.hooks import wrapped_forwards
from kit.utils.process_settings import patched_attribute


@functools.cache
def _compile_wrapper() -> Callable[..., Any]:
    def run(block: nn.Module, own: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        return own(*args, **options)

    return torch.compile(run, dynamic=True)


@contextmanager
def compiled(blocks: Sequence[nn.Module]) -> Iterator[None]:
    """Inside this, blocks of one class share one compiled graph, for packs of any length."""
    with ExitStack() as stack:
        # transformers leaves hooks that collect attention maps, and each would cut the graph.
        for layer in (layer for block in blocks for layer in block.children()):
            hooks = layer._forward_hooks.copy()
            for key, hook in layer._forward_hooks.items():
                if getattr(hook, "__module__", "").startswith("transformers."):
                    del hooks[key]
            stack.enter_context(patched_attribute(layer, "_forward_hooks", hooks))
        with wrapped_forwards(blocks, _compile_wrapper()):
            yield
