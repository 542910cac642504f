"""Reward models: one-output sequence classifiers that `kit.train` trains with `kit.objectives.reward`."""

from kit.lazy import exports

_HOMES = {
    "load": "kit.rewards.loading",
}
__all__ = list(_HOMES)
__getattr__, __dir__ = exports(__name__, _HOMES)
