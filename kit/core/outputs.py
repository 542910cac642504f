"""What a model gives at the scored tokens, and the sizes that go with it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kit.core.encoding import Encoder
from kit.utils.device_memory import limit_to_card

# The name of a value that a model gives at each scored token:
#   "logp": the token's log-probability;
#   "top": whether it is the likeliest token;
#   "final": the last hidden state, from which the head makes the logits;
#   a layer's number: that layer's hidden state.
Field = str | int

# The most logits that one chunk holds: on a CPU few enough for the allocator to reuse their memory.
CHUNK_LOGITS = {"cpu": 7 << 20, "cuda": 1 << 27}


class ModelShape(NamedTuple):
    """A model's sizes and device: all that an objective may know of it."""

    depth: int
    width: int  # 0 for tokens that were made from logits
    vocabulary: int
    device: torch.device
    # The shape of each teacher, by its name.
    teachers: Mapping[str | None, Any] = MappingProxyType({})
    encoder: Encoder | None = None  # for t.secret and t.answer_ids

    @property
    def chunk(self) -> int:
        """How many tokens' logits to hold at a time."""
        most = CHUNK_LOGITS.get(self.device.type, CHUNK_LOGITS["cpu"])
        return max(1, limit_to_card(self.device, most) // self.vocabulary)


@dataclass
class Outputs:
    """One model's fields at some scored tokens.

    fetch: computes a field that is not yet in `values`, when it is first read.
    project: applies the model's head, from "final" to fp32 logits.
    linear: gives the same logits as a lazy `LinearLogits`, or None if the head is not linear.
    under: only on the reference's outputs. It serves `t.under(teacher, prompt)`.
    """

    fetch: Callable[[Field], Tensor]
    project: Callable[[Tensor], Tensor]
    values: dict[Field, Tensor] = field(default_factory=dict)
    linear: Callable[[Tensor], Any] = lambda final: None
    under: Callable[[str | None, str | None], "Outputs"] | None = None

    def __getitem__(self, name: Field) -> Tensor:
        if name not in self.values:
            self.values[name] = self.fetch(name)
        return self.values[name]


# For each side, the model's outputs and the reference's.
OutputsBySide = Mapping[str, tuple[Outputs, Outputs]]
