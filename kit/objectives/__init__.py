"""Objectives: short, pure functions of scored tokens.

Each takes `t` (see `kit.Tokens`) and returns a loss per token or per row, and the kit minimises the
mean. In the formulas p is a scored token's probability, and p_ref that under the reference.
"""

from kit.objectives.distribution import ihl, jensun, js, kl, me, pdu, undial
from kit.objectives.likelihood import (
    altpo,
    ceu,
    floor,
    ga,
    idk,
    idk_dpo,
    nll,
    npo,
    satimp,
    simnpo,
    tnpo,
    wga,
    wtnpo,
)
from kit.objectives.preference import dpo, ftpo, kto, orpo, reward
from kit.objectives.representation import (
    circuit_breaker,
    hidden_distance,
    hidden_norm,
    rmu,
    rmu_adaptive,
    rmu_wmdp,
)

__all__ = [
    "altpo",
    "ceu",
    "circuit_breaker",
    "dpo",
    "floor",
    "ftpo",
    "ga",
    "hidden_distance",
    "hidden_norm",
    "idk",
    "idk_dpo",
    "ihl",
    "jensun",
    "js",
    "kl",
    "kto",
    "me",
    "nll",
    "npo",
    "orpo",
    "pdu",
    "reward",
    "rmu",
    "rmu_adaptive",
    "rmu_wmdp",
    "satimp",
    "simnpo",
    "tnpo",
    "undial",
    "wga",
    "wtnpo",
]
__dir__ = __all__.copy
