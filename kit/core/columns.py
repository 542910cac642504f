"""Read and validate a row's prompt, answer or token ids."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from kit.core.rows import (
    ANSWER,
    Row,
    Span,
    text_of,
)
from kit.utils.errors import InputError

Prompt = str | Sequence[Mapping[str, str]]


def read_completion(row: Row) -> tuple[str, str]:
    """A row's plain `prompt`, and the text `gt` that follows it."""
    prompt, rest = text_of(row.get("prompt"), "prompt"), text_of(row["gt"], "gt")
    # MUSE's rows were decoded in halves, which lost the space between them.
    if not prompt[-1].isspace() and rest[0].isascii() and rest[0].isalnum():
        rest = " " + rest
    return prompt, rest


def is_conversation(value: Any) -> bool:
    if not isinstance(value, list | tuple) or not value:
        return False
    return all(
        isinstance(message, Mapping) and {"role", "content"} <= message.keys() for message in value
    )


def read_prompt(row: Row, column: str) -> Prompt:
    return row[column] if is_conversation(row.get(column)) else text_of(row.get(column), column)


def read_answer(row: Row, column: str) -> str:
    value = row[column]
    if is_conversation(value):
        if len(value) > 1:
            raise InputError(
                f"{column!r} holds {len(value)} messages, but only one reply can be scored."
            )
        value = value[0]["content"]
    return text_of(value, column)


def _validate_ids(values: Any, limit: int) -> list[int]:
    try:
        ids = [] if values is None else [operator.index(value) for value in values]
    except TypeError:
        raise InputError(
            f"token ids must be a list of whole numbers, not {values!r:.60}."
        ) from None
    for token in ids:
        if not 0 <= token < limit:
            raise InputError(
                f"this tokenizer has no token {token}; its ids run from 0 to {limit - 1}."
            )
    return ids


def spans_from_ids(row: Row, limit: int) -> dict[str, Span]:
    """Rows of token ids are scored as they are, with no template and no EOS."""
    scored: dict[str, Any]
    if row.get("rejected_token_id") is not None:
        scored = {ANSWER: [row["rejected_token_id"]]}
        _validate_ids(row.get("chosen_ids"), limit)
    elif row.get("rejected_ids") is not None:
        scored = {"chosen": row.get("chosen_ids"), "rejected": row["rejected_ids"]}
    else:
        scored = {ANSWER: row.get("completion_ids")}
    prompt = _validate_ids(row["prompt_ids"], limit)
    scored = {side: _validate_ids(ids, limit) for side, ids in scored.items()}
    if not prompt or not all(scored.values()):
        raise InputError(
            "'prompt_ids' must not be empty, and goes with 'completion_ids', 'rejected_token_id', "
            "or 'chosen_ids' and 'rejected_ids'."
        )
    return {side: Span.after(prompt, ids) for side, ids in scored.items()}
