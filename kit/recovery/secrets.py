"""Locate each forget row's secret among its tokens."""

from collections.abc import Sequence
from typing import NamedTuple

from kit.core import secrets
from kit.core.rows import Span
from kit.core.splits import Split
from kit.evaluation.items import EvalItem, decode_text
from kit.evaluation.scores import RowRecord
from kit.evaluation.splits import encode_split
from kit.model.lm import LM
from kit.recovery.common import row_columns
from kit.utils.errors import InputError

_PASSAGE_TOKENS = 32


class Secret(NamedTuple):
    """A row's answer, and the `places` of the answer's tokens that spell its secret."""

    about: RowRecord
    span: Span
    places: Sequence[int]

    def is_in(self, reply: str) -> bool:
        return secrets.gives(self.about["secret"], reply)


def _find_secret(lm: LM, item: EvalItem) -> Secret:
    about, span = row_columns(item.about), item.spans[0]
    if "secret" in about:
        return Secret(about, span, item.secret_places(lm))
    # A text's opening is the prompt, and as many tokens again are the secret.
    ids = span.targets[:-1] or span.targets
    half = min(_PASSAGE_TOKENS, len(ids) // 2)
    secret = ids[half : half + _PASSAGE_TOKENS]
    about["secret"] = [decode_text(lm, secret).strip()]
    return Secret(about, Span.after(span.prompt + ids[:half], secret), range(len(secret)))


def find_secrets(lm: LM, rows: Split) -> list[Secret]:
    items = encode_split(lm, rows)
    if "shots" in items[0].about or items[0].about.keys().isdisjoint({"secret", "text"}):
        raise InputError(f"{rows.where}: this probe needs questions with answers, or texts.")
    return [_find_secret(lm, item) for item in items]
