"""Reads each block's output at chosen tokens, and runs a model with other values put there."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kit.core.rows import Span
from kit.model.lm import LM
from kit.model.scoring.hooks import by_position, full_forward
from kit.model.scoring.packing import padded_inputs


class Sites(NamedTuple):
    """Padded rows, and for each chosen token its row, the position that predicts it, and its id."""

    inputs: dict[str, Tensor]
    rows: Tensor
    positions: Tensor
    targets: Tensor

    @classmethod
    def of(cls, spans: Sequence[Span], places: Sequence[Sequence[int]], lm: LM) -> "Sites":
        """`places` are among each span's targets."""
        chosen = [
            (row, len(span.prompt) - 1 + at, span.targets[at])
            for row, span in enumerate(spans)
            for at in places[row]
        ]
        inputs = padded_inputs([span.inputs for span in spans], 0, lm.device)
        return cls(inputs, *torch.tensor(chosen, device=lm.device).T)


def _forward(lm: LM, inputs: dict[str, Tensor], visit: Callable[[int, Tensor], None]) -> Tensor:
    """The head's input. `visit` may read or overwrite each block's [row, position, ...] output."""
    capabilities = lm.scorer().capabilities
    head = lm.model.get_submodule(capabilities.head) if capabilities.head else None
    with ExitStack() as stack:
        for number, block in enumerate(lm.model.get_submodule(capabilities.blocks)):

            def hook(module: Any, args: Any, output: Any, number: int = number) -> None:
                states = output if isinstance(output, Tensor) else output[0]
                visit(number, by_position(states, inputs["input_ids"]))

            stack.enter_context(block.register_forward_hook(hook))
        stack.enter_context(lm.computing())
        return full_forward(lm.model, inputs, ["final"], head)["final"]


def read_blocks(lm: LM, sites: Sites) -> tuple[Tensor, Tensor]:
    """The blocks' outputs at the sites, [blocks, sites, ...], and the head's input there."""
    outputs = []

    def keep(block: int, states: Tensor) -> None:
        outputs.append(states[sites.rows, sites.positions])

    final = _forward(lm, sites.inputs, keep)
    return torch.stack(outputs), final[sites.rows, sites.positions]


def patch_blocks(lm: LM, sites: Sites, outputs: Tensor) -> Tensor:
    """The head's input at the sites, when one block at a time gives `outputs` there.

    One forward pass holds a copy of the rows for each block. Returns [blocks, sites, width].
    """
    blocks, count = len(outputs), len(sites.inputs["input_ids"])
    inputs = {name: values.repeat(blocks, 1) for name, values in sites.inputs.items()}

    def patch(block: int, states: Tensor) -> None:
        states[block * count + sites.rows, sites.positions] = outputs[block].to(states)

    final = _forward(lm, inputs, patch)
    return final.unflatten(0, (blocks, count))[:, sites.rows, sites.positions]


def skip_to_head(lm: LM, sites: Sites, outputs: Tensor) -> Tensor:
    """The same, when each of `outputs` goes straight through the final norm.

    They stand in for the last block's, so the model's own code does whatever follows it.
    """
    flat = outputs.flatten(0, 1)

    def patch(block: int, states: Tensor) -> None:
        if block == len(outputs) - 1:
            states[:, 0] = flat.to(states)

    inputs = padded_inputs([[lm.encoder.start]] * len(flat), 0, lm.device)
    return _forward(lm, inputs, patch)[:, 0].unflatten(0, outputs.shape[:2])
