"""The reference model's values, computed on first use and kept by row."""

import hashlib
import math
import tempfile
import weakref
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import IO, Any, NamedTuple

import torch
from torch import Tensor

from kit.core.rows import Span
from kit.core.tokens import Field, Outputs, Shape
from kit.model.scoring.scorer import Request, Scorer
from kit.utils.errors import InputError

CACHE_BYTES = 2 << 30


class _Spilled(NamedTuple):
    offset: int
    size: int
    like: Tensor  # empty, with the value's dtype, device and trailing shape


def _name(key: tuple[Span, Field]) -> str:
    return hashlib.blake2b(repr(key).encode(), digest_size=12).hexdigest()


class Reference:
    """A cache by token ids, so shuffling rows cannot confuse it and an edited row is scored afresh.

    Past `limit` bytes new values are not kept, which suits epochs better than evicting old ones.
    With `spill` they go to a temporary file instead, for a model that is about to be trained in
    place.
    """

    def __init__(
        self, make_scorer: Callable[[], Scorer], limit: int | None = None, spill: bool = False
    ) -> None:
        self._make_scorer, self.spill = make_scorer, spill
        self._room = CACHE_BYTES if limit is None else limit
        self._kept: dict[tuple[Span, Field], Tensor | _Spilled] = {}
        # From a checkpoint, by name, until a row asks for them.
        self._restored: dict[str, Tensor] = {}
        self._sealed = False

    @cached_property
    def _scorer(self) -> Scorer:
        return self._make_scorer()

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the cache)
        weakref.finalize(self, file.close)
        return file

    @property
    def shape(self) -> Shape:
        return self._scorer.shape

    @property
    def size(self) -> int:
        """The bytes of the values in memory."""
        return sum(value.nbytes for value in self._kept.values() if isinstance(value, Tensor))

    def empty(self) -> "Reference":
        """A cache of the same model that holds nothing yet."""
        return Reference(self._make_scorer)

    def adopt(self, other: "Reference") -> None:
        """Share the values that `other` holds in memory."""
        self._kept = {
            key: value for key, value in other._kept.items() if isinstance(value, Tensor)
        } | self._kept

    def state(self) -> dict[str, Any] | None:
        """What is kept, in one tensor a dtype.

        A sealed cache gives nothing: it is filled the same way every time.
        """
        if self._sealed:
            return None
        named = {
            _name(key): value for key, value in self._kept.items() if isinstance(value, Tensor)
        }
        groups: dict[torch.dtype, dict[str, Tensor]] = {}
        for name, value in (self._restored | named).items():
            groups.setdefault(value.dtype, {})[name] = value.cpu()
        tables = [
            (
                [(name, *value.shape) for name, value in kept.items()],
                torch.cat([x.flatten() for x in kept.values()]),
            )
            for kept in groups.values()
        ]
        return {"room": self._room, "tables": tables}

    def restore(self, state: dict[str, Any] | None) -> None:
        if state is not None:
            self._room = state["room"]
            for entries, flat in state["tables"]:
                values = flat.split([math.prod(shape) for _, *shape in entries])
                self._restored |= {
                    name: x.view(shape) for (name, *shape), x in zip(entries, values, strict=True)
                }

    def _has(self, key: tuple[Span, Field]) -> bool:
        if self._restored and key not in self._kept:
            value = self._restored.pop(_name(key), None)
            if value is not None:
                self._kept[key] = value.to(self._scorer.shape.device, copy=True)
        return key in self._kept

    def seal(self) -> None:
        """The model is about to change: from now on, answer only from what is kept."""
        self._sealed = True
        if any(name == "final" for _, name in self._kept):
            self._scorer.keep_head()

    def outputs(self, requests: Sequence[Request]) -> list[Outputs]:
        """The fields asked for, with all that is missing computed together.

        Others are computed when read.
        """
        fresh = self._compute(requests)
        return [
            Outputs(
                lambda name, spans=spans: self.outputs([Request(spans, [name])])[0][name],  # type: ignore[misc]
                lambda final: self._project(final),
                {
                    name: torch.cat([self._get((span, name), fresh) for span in spans])
                    for name in fields
                },
                lambda final: self._scorer.linear(final),
            )
            for spans, fields in requests
        ]

    @torch.no_grad()
    def _project(self, final: Tensor) -> Tensor:
        return self._scorer.project(final)

    def _missing(self, spans: Sequence[Span], fields: Collection[Field]) -> list[Span]:
        return [
            span
            for span in dict.fromkeys(spans)
            if not all(self._has((span, name)) for name in fields)
        ]

    @torch.no_grad()
    def _compute(self, requests: Sequence[Request]) -> dict[tuple[Span, Field], Tensor]:
        needed = [
            Request(missing, fields)
            for spans, fields in requests
            if (missing := self._missing(spans, fields))
        ]
        if not needed:
            return {}
        if self._sealed:
            raise InputError(
                "With inplace=True or a sharded model, the reference's values are computed before"
                " training, and these were not among them. Read the same reference fields on every"
                " call of the objective, or pass reference=."
            )
        fresh = {}
        for (spans, fields), outputs in zip(needed, self._scorer.run(needed), strict=True):
            for name in fields:
                for span, value in zip(
                    spans, outputs[name].split([len(s.targets) for s in spans]), strict=True
                ):
                    fresh[span, name] = value
                    self._keep((span, name), value)
        return fresh

    def _keep(self, key: tuple[Span, Field], value: Tensor) -> None:
        # The key holds a pointer a token, which outweighs a log-probability.
        cost = value.nbytes + 8 * len(key[0].inputs)
        if self._has(key):
            return
        if cost <= self._room:
            self._kept[key] = value.clone()
            self._room -= cost
        elif self.spill:
            self._kept[key] = _Spilled(self._file.seek(0, 2), value.nbytes, value[:0].clone())
            self._file.write(value.cpu().contiguous().view(torch.uint8).numpy().tobytes())

    def _get(self, key: tuple[Span, Field], fresh: dict[tuple[Span, Field], Tensor]) -> Tensor:
        value = fresh[key] if key in fresh else self._kept[key]
        if isinstance(value, Tensor):
            return value
        self._file.seek(value.offset)
        flat = torch.frombuffer(bytearray(self._file.read(value.size)), dtype=value.like.dtype)
        return flat.view(-1, *value.like.shape[1:]).to(value.like.device)
