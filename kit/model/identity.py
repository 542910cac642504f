"""A model's configuration and vocabulary, as inputs to its fingerprint."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from kit.utils.hashing import digest

# Saving and loading change these, and they change no result.
_INCIDENTAL = {"_name_or_path", "architectures", "dtype", "transformers_version"}


def _drop_defaults(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    changed = {}
    for key, value in settings.items():
        default = defaults.get(key)
        if isinstance(value, Mapping) and isinstance(default, Mapping):
            value, default = _drop_defaults(value, default), {}
        if value != default and key not in _INCIDENTAL:
            changed[key] = value
    return changed


def configuration(config: Any) -> list[Any]:
    """A model's type, and the settings that are not its defaults, which transformers changes."""
    try:
        defaults = type(config)().to_dict()
    except Exception:  # one that is made of other models' has no defaults, and says so in many ways
        defaults = {}
    return [config.model_type, _drop_defaults(config.to_dict(), defaults)]


def vocabulary_key(tokenizer: Any) -> str:
    return _hash_vocabulary(tokenizer, len(tokenizer))


@lru_cache(4)
def _hash_vocabulary(tokenizer: Any, size: int) -> str:
    """Equal to `fingerprint`, without its slow walk. `size` renews it when tokens are added."""
    return digest(json.dumps([sorted(tokenizer.get_vocab().items())]))
