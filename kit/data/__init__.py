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
    "mia": "kit.data.membership.building",
    "mia_buckets": "kit.data.membership.building",
    "mia_source": "kit.data.membership.sources",
    "pairs": "kit.data.preference.text_rows",
    "ftpo": "kit.data.preference.token_rows",
    "final_token": "kit.data.preference.token_rows",
    "forget_pairs": "kit.data.preference.forgetting",
    "scored_prompts": "kit.data.preference.token_rows",
    "antislop": "kit.data.preference.runs",
}
__all__ = list(_HOMES)
__getattr__, __dir__ = exports(__name__, _HOMES)
