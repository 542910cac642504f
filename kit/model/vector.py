"""A direction in the space of a model's weights: a difference of two models, or a gradient."""

import numbers
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from kit.model.parameters import base_model
from kit.utils.display import Overview, Result
from kit.utils.errors import InputError, check_type
from kit.utils.grouping import group_by
from kit.utils.public import public

# On a CPU, one fp32 dot product of many more entries loses its small terms.
_DOT_ENTRIES = 1 << 22


def _find_layer(parameter: str) -> str:
    """The block that a parameter belongs to, or else its module.

    >>> _find_layer("model.layers.3.mlp.up_proj.weight"), _find_layer("model.norm.weight")
    ('layers.3', 'norm')
    """
    block = re.search(r"\w+\.\d+(?=\.)", parameter)
    return block[0] if block else parameter.split(".")[-2:][0]


def check_fits(own: Mapping[str, Tensor], other: Mapping[str, Tensor], what: str) -> None:
    """Refuse `other` unless each of its tensors has one of the same name and shape in `own`."""
    for name, tensor in other.items():
        if name not in own:
            raise InputError(f"{what} have different parameters: only one of them has {name!r}.")
        if tensor.shape != own[name].shape:
            raise InputError(
                f"{what} have different shapes: {name!r} is {list(own[name].shape)} in one and"
                f" {list(tensor.shape)} in the other."
            )


def check_same_buffers(a: Any, b: Any) -> None:
    """Refuse two transformers models that differ in saved state which is not a parameter."""
    saved = base_model(b).state_dict()
    for name, buffer in base_model(a).named_buffers():
        if name in saved and not buffer.equal(saved[name].to(buffer)):
            raise InputError(
                f"The models differ in the buffer {name!r}, and a Vector holds only parameters."
                " kit.Vector(a) - kit.Vector(b) is the difference of those alone."
            )


@public("dot norm map table plot keys values items")
class Vector(Mapping[str, Tensor], Result):
    """A tensor for each parameter's name, which adds and scales as one long vector.

    `a - b` on two models gives one, and so does `step.gradient(term)` in a rule. Vectors of the
    same names and shapes add, subtract and multiply entry by entry, and a number multiplies or
    divides one. `lm + v` and `lm - v` give a new model. No operation changes its operands. With
    LoRA, a difference of models is one of merged weights, and adding it gives a model with no
    adapter. Models that differ in a saved buffer, such as some routers' biases, have no difference.

    `.table` has one row per layer: its number of `parameters`, its `norm`, and the `rms` of an
    entry. `.plot()` draws the last two, and a notebook shows both.

    tensors: a mapping of names to tensors; or a model, for its weights with any adapter merged in.
        They are not copied.

    >>> tuned, _ = kit.train(lm, {"learn": kit.Term(kit.objectives.nll, data["forget"])}, steps=1)
    >>> change = tuned - lm
    >>> edited = lm - 2 * change
    >>> round(float((edited - lm).norm() / change.norm()), 2)
    2.0
    """

    _view, _index = "layers", "layer"
    # So that NumPy's numbers leave `number * vector` to this class.
    __array_ufunc__ = None

    def __init__(self, tensors: Any) -> None:
        if hasattr(tensors, "plain_weights"):
            tensors = tensors.plain_weights()
        if not isinstance(tensors, Mapping) or not all(map(torch.is_tensor, tensors.values())):
            raise InputError("A Vector is made of a model, or of a mapping of names to tensors.")
        # The vector is `scale` times `unscaled`. Scaling waits for the next sum, which does both
        # in one pass over memory.
        self.unscaled = {name: tensor.detach() for name, tensor in tensors.items()}
        self.scale = 1.0

    def __getitem__(self, name: str) -> Tensor:
        return self.unscaled[name] if self.scale == 1 else self.unscaled[name] * self.scale

    def __iter__(self) -> Iterator[str]:
        return iter(self.unscaled)

    def __len__(self) -> int:
        return len(self.unscaled)

    def _pairs(self, other: Any) -> Iterator[tuple[str, Tensor, Tensor]]:
        check_type(other, Vector, "A Vector goes with another")
        check_fits(self.unscaled, other.unscaled, "The vectors")
        check_fits(other.unscaled, self.unscaled, "The vectors")
        for name, own in self.unscaled.items():
            # Sums of 16-bit numbers would lose small differences.
            own = own.to(torch.promote_types(own.dtype, torch.float32))
            yield name, own, other.unscaled[name].to(own)

    def __mul__(self, factor: "float | Tensor | Vector") -> "Vector":
        if isinstance(factor, Vector):
            products = {name: own * theirs for name, own, theirs in self._pairs(factor)}
            return Vector(products) * (self.scale * factor.scale)
        if getattr(factor, "shape", None) != ():
            check_type(factor, numbers.Real, "A Vector is multiplied by a number or a Vector")
        scaled = Vector(self.unscaled)
        scaled.scale = self.scale * float(factor)
        return scaled

    __rmul__ = __mul__

    def __truediv__(self, divisor: float | Tensor) -> "Vector":
        return self * (1 / divisor)

    def __neg__(self) -> "Vector":
        return self * -1

    def __add__(self, other: "Vector") -> "Vector":
        if isinstance(other, int | float) and other == 0:  # as a sum begins
            return self
        if hasattr(other, "plain_weights"):
            return other + self
        sums = {}
        for name, own, theirs in self._pairs(other):
            scaled = own if self.scale == 1 else own * self.scale
            sums[name] = scaled.add(theirs, alpha=other.scale)
        return Vector(sums)

    __radd__ = __add__

    def __sub__(self, other: "Vector") -> "Vector":
        check_type(other, Vector, "Only a Vector can be subtracted from a Vector")
        return self + -other

    def dot(self, other: "Vector") -> Tensor:
        """The sum of the products of all entries, as a tensor of one number.

        other: a vector of the same names and shapes.
        """
        products = [
            a @ b
            for _, *tensors in self._pairs(other)
            for a, b in zip(*(x.flatten().split(_DOT_ENTRIES) for x in tensors), strict=True)
        ]
        return torch.stack(products).sum() * (self.scale * other.scale)

    def norm(self) -> Tensor:
        """The Euclidean length over all entries, as a tensor of one number."""
        return self.dot(self).sqrt()

    def map(self, fn: Callable[[Tensor], Tensor]) -> "Vector":
        """A new vector with a function applied to each tensor.

        fn: takes a tensor and returns one of the same shape, without changing the first.
        """
        return Vector({name: fn(tensor) for name, tensor in self.items()})

    def _rows(self) -> list[dict[str, Any]]:
        rows = []
        for layer, names in group_by(self, _find_layer).items():
            part = Vector({name: self.unscaled[name] for name in names}) * self.scale
            count = sum(tensor.numel() for tensor in part.unscaled.values())
            norm = float(part.norm())
            rms = norm / max(count, 1) ** 0.5
            rows.append({"layer": layer, "parameters": count, "norm": norm, "rms": rms})
        return rows

    def _overview(self) -> Overview:
        return Overview(f"Vector of {len(self)} tensors, with norm {self.norm():.3g}", self._rows())
