"""A frozen model's outputs, computed on first use and cached by row."""

import hashlib
import math
import os
import tempfile
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from typing import IO, Any

import safetensors.torch
import torch
from torch import Tensor

from kit.core.outputs import Field, ModelShape, Outputs
from kit.core.rows import Span
from kit.model.scoring.scorer import Scorer, ScoreRequest
from kit.utils.device_memory import limit_to_card
from kit.utils.errors import InputError
from kit.utils.grouping import distinct, group_by

CACHE_BYTES = 2 << 30


@lru_cache(1 << 12)  # a step asks several times, and long rows are slow to hash
def _make_key(span: Span, name: Field) -> str:
    """A hash of the token ids and the field's name. Checkpoints store values under it."""
    return hashlib.blake2b(repr((span, name)).encode(), digest_size=12).hexdigest()


class ReferenceCache:
    """Caches a frozen model's outputs by token ids, so an edited row is scored afresh.

    make_scorer: is called only once a value is needed, since it may have to copy the model.
    spill: past `CACHE_BYTES`, or 1/32 of a CUDA card, new values are not kept, which suits epochs
        better than evicting. With `spill` they go to a temporary file. That is for a model that is
        about to be trained in place, whose values are all computed first: see `seal`.
    """

    def __init__(self, make_scorer: Callable[[], Scorer], spill: bool = False) -> None:
        self._make_scorer, self.spill = make_scorer, spill
        self._free_bytes = CACHE_BYTES
        self._values: dict[str, Tensor] = {}
        self._in_file: dict[str, tuple[int, int]] = {}  # each value's offset and size
        self._sealed = self._holds_final = False

    @cached_property
    def _scorer(self) -> Scorer:
        scorer = self._make_scorer()
        self._free_bytes = limit_to_card(scorer.shape.device, self._free_bytes, 32)
        return scorer

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the cache)
        weakref.finalize(self, file.close)
        return file

    @property
    def shape(self) -> ModelShape:
        return self._scorer.shape

    def outputs(self, requests: Sequence[ScoreRequest]) -> list[Outputs]:
        """The requested fields, with all that is missing computed together.

        Any other field is computed when it is read.
        """
        fresh = self._compute_missing(requests)
        found = []
        for spans, fields in requests:
            self._holds_final |= "final" in fields
            values = {
                name: torch.cat([self._load(_make_key(span, name), fresh) for span in spans])
                for name in fields
            }
            found.append(Outputs(partial(self._fetch, spans), self._project, values, self._linear))
        return found

    def _fetch(self, spans: Sequence[Span], name: Field) -> Tensor:
        return self.outputs([ScoreRequest(spans, [name])])[0][name]

    @torch.no_grad()
    def _project(self, final: Tensor) -> Tensor:
        return self._scorer.project(final)

    def _linear(self, final: Tensor) -> Any:
        return self._scorer.linear(final)

    def _has(self, key: str) -> bool:
        return key in self._values or key in self._in_file

    @torch.no_grad()
    def _compute_missing(self, requests: Sequence[ScoreRequest]) -> dict[str, Tensor]:
        """Score the spans that lack a field. Returns their values, since not all may be kept."""
        needed = []
        for spans, fields in requests:
            missing = [s for s in spans if not all(self._has(_make_key(s, n)) for n in fields)]
            if missing:
                needed.append(ScoreRequest(distinct(missing), fields))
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
                values = outputs[name].split([len(span.targets) for span in spans])
                for span, value in zip(spans, values, strict=True):
                    key = _make_key(span, name)
                    fresh[key] = value
                    # A small value is mostly overhead, which is charged by the row's length.
                    self._keep(key, value, cost=value.nbytes + 8 * len(span.inputs))
        return fresh

    def _keep(self, key: str, value: Tensor, cost: int) -> None:
        if self._has(key):
            return
        if cost <= self._free_bytes:
            self._values[key] = value.clone()
            self._free_bytes -= cost
        elif self.spill:
            data = safetensors.torch.save({key: value.cpu().clone().contiguous()})
            self._in_file[key] = self._file.seek(0, os.SEEK_END), self._file.write(data)

    def _load(self, key: str, fresh: dict[str, Tensor]) -> Tensor:
        if key in fresh:
            return fresh[key]
        if key in self._values:
            return self._values[key]
        offset, size = self._in_file[key]
        self._file.seek(offset)
        return safetensors.torch.load(self._file.read(size))[key].to(self.shape.device)

    def seal(self) -> None:
        """The model is about to change: from now on, answer only from the cache."""
        self._sealed = True
        if self._holds_final:  # logits are made from these, through the head as it is now
            self._scorer.keep_head()

    # For checkpoints.

    def state(self) -> dict[str, Any] | None:
        """The values in memory: for each dtype, their keys and shapes, and one flat tensor.

        A sealed cache gives nothing, since it is filled the same way every time.
        """
        if self._sealed:
            return None
        tables = []
        for items in group_by(self._values.items(), lambda item: item[1].dtype).values():
            flat = torch.cat([value.cpu().flatten() for _, value in items])
            tables.append(([(key, *value.shape) for key, value in items], flat))
        return {"room": self._free_bytes, "tables": tables}

    def restore(self, state: dict[str, Any] | None) -> None:
        if state is None:
            return
        self._free_bytes = state["room"]
        for entries, flat in state["tables"]:
            values = flat.split([math.prod(shape) for _, *shape in entries])
            for (key, *shape), value in zip(entries, values, strict=True):
                self._values[key] = value.view(shape).to(self.shape.device, copy=True)
