"""A masked pair as an example with two sides: its masked tokens, and its relation."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from kit.core.encoding import BaseEncoder
from kit.core.rows import Row, Span
from kit.core.template import PLAIN
from kit.model.identity import vocabulary_key
from kit.utils.errors import InputError

MASKED, RELATION = "masked", "relation"
LABELS = ("B follows A", "B does not follow A")
_COLUMNS = ("input_ids", "token_type_ids", "masked_positions", "masked_ids", "label")


class PairSpan(NamedTuple):
    """Like a `Span`, but its targets are predicted at `places`.

    If `places` is None, the only target is the pair's label.
    """

    inputs: tuple[int, ...]
    targets: tuple[int, ...]
    types: tuple[int, ...]
    places: tuple[int, ...] | None

    @property
    def prompt(self) -> tuple[int, ...]:
        return self.inputs


class PairEncoder(BaseEncoder):
    """Validates tokenised rows and turns them into examples, as an `Encoder` does for text."""

    template = PLAIN  # no row is written with it, but a saved model names one

    def __init__(self, tokenizer: Any, max_length: int, type_count: int) -> None:
        self.tokenizer, self.max_length, self._type_count = tokenizer, max_length, type_count
        self.key, self._size = vocabulary_key(tokenizer), len(tokenizer)

    def sides(self, row: Row) -> list[dict[str, Any]]:
        for name in _COLUMNS:
            if row.get(name) is None:
                raise InputError(
                    f"no {name!r}. This model reads the masked pairs of kit.pretraining.pairs."
                )
        if row.get("vocabulary", self.key) != self.key:
            raise InputError(
                "its units were built with another tokenizer than this model's. Build them again."
            )
        ids, types, places, targets = (tuple(row[name]) for name in _COLUMNS[:4])
        if not ids or len(types) != len(ids) or len(places) != len(targets):
            raise InputError(
                "it needs a token type for each input id, and a masked id for each masked position."
            )
        limits = (self._size, self._type_count, len(ids), self._size, len(LABELS))
        columns = (ids, types, places, targets, [row["label"]])
        for name, values, limit in zip(_COLUMNS, columns, limits, strict=True):
            if values and not 0 <= min(values) <= max(values) < limit:
                raise InputError(f"{name!r} must lie from 0 to {limit - 1} for this model.")
        relation = PairSpan(ids, (int(row["label"]),), types, None)
        return [{MASKED: PairSpan(ids, targets, types, places), RELATION: relation}]

    def _check_length(self, sides: Mapping[str, Span]) -> None:
        if (length := len(sides[MASKED].inputs)) > self.max_length:
            raise InputError(
                f"it is {length} tokens long. Give kit.pretraining.pairs"
                f" max_length={self.max_length}."
            )

    def pieces(self, span: Any) -> tuple[str, list[str]]:
        prompt = self.tokenizer.decode(span.inputs)
        if span.places is None:
            return prompt, [LABELS[span.targets[0]]]
        return prompt, [f"{self.tokenizer.decode([token])} " for token in span.targets]
