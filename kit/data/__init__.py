"""Readers and dataset builders. None of them needs a model."""

from kit.lazy import exports

_HOMES = {
    "authors": "kit.data.people",
    "read": "kit.reading",
    "check": "kit.data.checks",
    "split": "kit.data.splitting",
    "tofu": "kit.data.tofu_splits",
    "text": "kit.data.corpora",
    "muse": "kit.data.muse_splits",
    "wmdp": "kit.data.wmdp_splits",
    "mia": "kit.data.membership",
    "mia_buckets": "kit.data.membership",
    "mia_source": "kit.data.membership",
    "pairs": "kit.data.preference",
    "ftpo": "kit.data.preference",
    "final_token": "kit.data.preference",
    "forget_pairs": "kit.data.preference",
    "scored_prompts": "kit.data.preference",
    "antislop": "kit.data.preference",
}
__all__ = list(_HOMES)
__getattr__, __dir__ = exports(__name__, _HOMES)
