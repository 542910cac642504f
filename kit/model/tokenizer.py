"""A tokenizer, from whatever stands for one."""

import os
from typing import Any

from kit.utils.errors import InputError, first_line
from kit.utils.hub import hub_is_unreachable
from kit.utils.storage import local_name, recover


def as_tokenizer(value: Any) -> Any:
    """A tokenizer itself, that of a `kit.LM`, or the one that a hub name or a folder holds."""
    if isinstance(value, str | os.PathLike):
        from transformers import AutoTokenizer

        name = local_name(value)
        recover(name)
        try:
            return AutoTokenizer.from_pretrained(
                name, trust_remote_code=False, local_files_only=hub_is_unreachable(name)
            )
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot load the tokenizer {name} ({first_line(error)}). Give another."
            ) from error
    tokenizer = value if hasattr(value, "get_vocab") else getattr(value, "tokenizer", None)
    if not hasattr(tokenizer, "get_vocab"):
        raise InputError(
            f"`tokenizer` must be a tokenizer, its name or a `kit.LM`, not {type(value).__name__}."
        )
    return tokenizer
