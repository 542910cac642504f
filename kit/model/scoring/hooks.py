"""Reads values out of the middle of a model's own forward pass, and leaves no hook behind."""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any
from unittest.mock import patch

from torch import Tensor, nn

from kit.core.outputs import Field


class _StopForward(Exception):
    """Everything wanted has been seen, so the rest of the forward pass can be skipped."""


@contextmanager
def wrapped_forwards(blocks: Iterable[nn.Module], wrapper: Callable[..., Any]) -> Iterator[None]:
    """Inside this, each block runs `wrapper(block, its_own_forward, *args, **kwargs)`."""
    with ExitStack() as stack:
        for block in set(blocks):
            forward = functools.partial(wrapper, block, block.forward)
            stack.enter_context(patch.object(block, "forward", forward))
        yield


def by_position(states: Tensor, ids: Tensor) -> Tensor:
    """A view of a block's states as [row, position, ...].

    Gemma 3n has several residual streams, along a first axis.
    """
    return states.movedim(0, 2) if states.shape[1:-1] == ids.shape else states


def capture_inputs(
    model: nn.Module, inputs: Mapping[str, Any], modules: Mapping[Field, nn.Module]
) -> dict[Field, Tensor]:
    """The input of each of `modules`. The forward pass stops at the last of them."""
    seen: dict[Field, Tensor] = {}
    with ExitStack() as hooks, suppress(_StopForward):
        for name, module in modules.items():

            def hook(module: nn.Module, args: Any, kwargs: Any, name: Field = name) -> None:
                seen[name] = args[0] if args else kwargs["hidden_states"]
                if len(seen) == len(modules):
                    raise _StopForward

            # First in line, so that a sharded block does not gather its weights for nothing.
            hooks.enter_context(
                module.register_forward_pre_hook(hook, with_kwargs=True, prepend=True)
            )
        model(**inputs, use_cache=False)
    return seen


def forward_without_head(
    model: nn.Module, head: nn.Module | None, **inputs: Any
) -> tuple[Any, Any]:
    """The model's output when its head sees only one token per row, and the head's whole input.

    That input is None if the head was not called.
    """
    final = None

    def hook(module: nn.Module, args: Any) -> Any:
        nonlocal final
        final = args[0]
        return (final[..., :1, :], *args[1:])

    with nullcontext() if head is None else head.register_forward_pre_hook(hook):
        output = model(**inputs)
    return output, final


def full_forward(
    model: nn.Module, inputs: Mapping[str, Any], fields: Collection[Field], head: nn.Module | None
) -> dict[Field, Tensor]:
    """Fields that no hook gives, from a whole forward pass. With no head, "final" is the logits."""
    layers = [name for name in fields if isinstance(name, int)]
    output, final = forward_without_head(
        model, head, **inputs, use_cache=False, output_hidden_states=bool(layers)
    )
    found: dict[Field, Tensor] = {
        k: output.hidden_states[min(k, len(output.hidden_states) - 1)] for k in layers
    }
    if "final" in fields:
        found["final"] = output.logits if final is None else final
    return found


def postprocessed(model: nn.Module, head: nn.Module, raw: Tensor, one_token: Tensor) -> Tensor:
    """Apply the model's own scaling or capping of logits to `raw`, the output of its head.

    The model runs on one token while `raw` stands in for the head's output, so its own code does
    the work.
    """
    with head.register_forward_hook(lambda module, args, output: raw[None]):
        # Without a cache, transformers checks the input for packed rows, which makes the host wait
        # for a GPU.
        return model(input_ids=one_token, use_cache=True).logits[0]
