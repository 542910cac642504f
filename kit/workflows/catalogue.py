"""Every built-in method: its objective, its source, and all that is special about it."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kit import objectives
from kit.core.rows import Row
from kit.core.trace import Objective
from kit.model.lm import LM
from kit.objectives.representation import wmdp_layer
from kit.training.record import RunRecord
from kit.utils.errors import InputError, check_count, check_number
from kit.workflows import recipes
from kit.workflows.decoy import decoy, list_inner_weights
from kit.workflows.method import Entry

if TYPE_CHECKING:
    import pandas as pd

# peft nests the adapters of a stack of experts, and the outermost is on their output matrices.
_MLP_OUTPUT = re.compile(
    r"\b(down_proj|experts\.lora_[AB]|dense_4h_to_h|mlp\.c_proj|fc2|fc_out|w2|wo|output_linear)\b"
)


@dataclass(frozen=True)
class Dual:
    """PDU's retain weight: after `warmup` steps, λ ← max(0, λ + eta · (retain loss − epsilon))."""

    start: float
    eta: float = 5.0
    epsilon: float = 0.3
    warmup: int = 10

    def _ascend(self, weight: float, loss: float) -> float:
        return max(0.0, weight + self.eta * (loss - self.epsilon))

    def __call__(self, history: "pd.DataFrame") -> float:
        weight = self.start
        for loss in history["retain"].iloc[self.warmup :]:
            weight = self._ascend(weight, loss)
        return weight

    def next_weight(self, run: RunRecord, term: str) -> float:
        if run.step <= self.warmup:
            return float(self.start)
        last = run.records["details"][-1][f"{term}_weight"]
        return self._ascend(last, run.records["history"][-1]["retain"])


def _dual(
    forget: float, retain: float, eta: float = 5.0, epsilon: float = 0.3, dual_warmup: int = 10
) -> tuple[float, Dual]:
    check_number("eta", eta)
    check_number("epsilon", epsilon)
    check_count("dual_warmup", dual_warmup, least=0)
    return forget, Dual(retain, eta, epsilon, dual_warmup)


@dataclass(frozen=True)
class Ramp:
    """A weight that goes from `start` to `end` along the run."""

    start: float
    end: float

    def _after(self, step: int, steps: int | None) -> float:
        return self.start + (self.end - self.start) * step / (steps or math.inf)

    def __call__(self, history: "pd.DataFrame") -> float:
        return self._after(len(history), history.attrs.get("steps"))

    def next_weight(self, run: RunRecord, term: str) -> float:
        return self._after(run.step, run.settings["steps"])


def _circuit_breaker_weights(forget: float, retain: float) -> tuple[Ramp, Ramp]:
    return Ramp(forget, forget / 2), Ramp(0.0, retain / 2)


def _mlp_outputs_below(lm: LM, hyperparameters: Mapping[str, Any]) -> list[str]:
    """The MLP output matrices of the three blocks below the method's layer."""
    depth = lm.capabilities.depth
    layer = wmdp_layer(depth, hyperparameters.get("layer"))
    if layer < 0:
        layer += depth + 1
    if not 1 <= layer <= depth or lm.capabilities.blocks is None:
        raise InputError(
            f"This method trains the blocks below its layer, so it needs a layer from 1 to {depth}."
        )
    trainable = [name for name, p in lm.model.named_parameters() if p.dim() > 1 and p.requires_grad]
    names = []
    for block in range(max(0, layer - 3), layer):
        matrices = [n for n in trainable if n.startswith(f"{lm.capabilities.blocks}.{block}.")]
        names += [name for name in matrices if _MLP_OUTPUT.search(name)] or matrices[-1:]
    return names


def _shares_wrong_answers(rows: Sequence[Row]) -> str | None:
    if any(row.get("perturbed_answer") and not row.get("alternate") for row in rows):
        return (
            "altpo trained towards a wrong answer that the truth ratio also uses. Add an"
            " 'alternate' column."
        )
    return None


_G_EFFECT = "Wang et al., 2025 (G-effect)"
_TOFU = "Maini et al., 2024 (TOFU)"
_WMDP = "Li et al., 2024 (WMDP)"

# `kit.methods` explains the notation.
CATALOGUE = {
    "ga": Entry(objectives.ga, "l", "Jang et al., 2023", small={"lr": 1.5e-5}),
    "npo": Entry(
        objectives.npo,
        "(2/β) softplus(βΔ)",
        "Zhang et al., 2024",
        "reference",
        small={"retain": "kl", "retain_weight": 20.0},
    ),
    "simnpo": Entry(
        objectives.simnpo,
        "(2/β) softplus(β(mean l + δ))",
        "Fan et al., 2024",
        retain="nll",
        forget_weight=0.125,
        small={"beta": 2.0, "forget_weight": 1.0},
    ),
    "wga": Entry(objectives.wga, "sg(p^β) l", _G_EFFECT, small={"retain": "kl"}),
    "tnpo": Entry(
        objectives.tnpo, "sg(2σ(β(l − l⁰))) l", _G_EFFECT, "reference", small={"retain": "kl"}
    ),
    "wtnpo": Entry(
        objectives.wtnpo,
        "sg(p^α 2σ(β(l − l⁰))) l",
        _G_EFFECT,
        "reference",
        small={"retain": "kl"},
        numbered=("alpha", float),
    ),
    "satimp": Entry(
        objectives.satimp,
        "sg(p^β₁ (1 − p)^β₂) l",
        "Yang et al., 2025",
        retain="nll",
        retain_weight=0.1,
        small={"beta1": 3.0, "beta2": 0.5, "retain_weight": 0.2},
    ),
    "ceu": Entry(
        objectives.ceu, "−log(1 − p)", "Yang, 2025", small={"retain": "nll", "retain_weight": 10.0}
    ),
    "undial": Entry(
        objectives.undial,
        "cross-entropy to softmax(z⁰ − β·onehot)",
        "Dong et al., 2025",
        "reference logits",
        small={"retain": "nll"},
    ),
    "pdu": Entry(
        objectives.pdu,
        "(max z − mean z)²",
        "Entesari et al., 2025",
        "logits",
        retain="nll",
        retain_weight=100.0,
        small={"retain_weight": 300.0, "epsilon": 0.05},
        adaptive=_dual,
    ),
    "me": Entry(
        objectives.me,
        "KL(uniform ‖ model)",
        "Yuan et al., 2025",
        "logits",
        retain="nll",
        small={"retain_weight": 5.0},
    ),
    "rmu": Entry(
        objectives.rmu,
        "mean (h − c·u)²",
        f"{_WMDP}, as in {_G_EFFECT}",
        "hidden states",
        small={"c": 5.0, "retain": "nll", "retain_weight": 1.5, "lr": 1e-4},
        numbered=("layer", int),
    ),
    "rmu_wmdp": Entry(
        objectives.rmu_wmdp,
        "mean (h − c·u/|u|)²",
        _WMDP,
        "reference hidden states",
        retain="hidden",
        retain_weight=100.0,
        small={"layer": 4, "retain_weight": 20.0, "lr": 3e-4},
        trainable=_mlp_outputs_below,
    ),
    "idk": Entry(
        objectives.idk,
        "−l of a refusal",
        _TOFU,
        "questions",
        rows="refusals",
        small={"retain": "nll", "epochs": 8},
    ),
    "idk_dpo": Entry(
        objectives.idk_dpo,
        "(2/β) softplus(−β(Δ refusal − Δ true))",
        _TOFU,
        "questions, reference",
        retain="nll",
        rows="refusal pairs",
    ),
    "altpo": Entry(
        objectives.altpo,
        "(2/β) softplus(−β(Δ wrong − Δ true))",
        "Mekala et al., 2025",
        "questions, reference",
        retain="nll",
        rows="wrong pairs",
        small={"retain_weight": 3.0, "epochs": 7},
        caveat=_shares_wrong_answers,
    ),
    "ihl": Entry(objectives.ihl, "1 + p − max other p", "Cha et al., 2025", "logits", retain="nll"),
    "jensun": Entry(
        objectives.jensun,
        "JS(model, a refusal's tokens)",
        "Singh et al., 2025",
        "reference logits",
        retain="js",
        small={"lr": 1.5e-4, "epochs": 12},
    ),
    "circuit_breaker": Entry(
        objectives.circuit_breaker,
        "relu(cos(h, h⁰))",
        "Zou et al., 2024",
        "reference hidden states",
        retain="hidden_norm",
        small={"retain_weight": 1.5, "epochs": 8},
        adaptive=_circuit_breaker_weights,
    ),
    "rmu_adaptive": Entry(
        objectives.rmu_adaptive,
        "mean (h − c·u/|u|)², c = scale · mean |h⁰|",
        "Dang et al., 2025",
        "reference hidden states",
        retain="hidden",
        retain_weight=100.0,
        small={"layer": 4, "retain_weight": 20.0, "lr": 3e-4},
        trainable=_mlp_outputs_below,
    ),
    "sam": Entry(
        objectives.npo,
        "npo's gradient g, taken at θ + ρ g/|g|",
        "Fan et al., 2025",
        "reference",
        rule="sam",
        retain="nll",
    ),
    "gru": Entry(
        objectives.ga,
        "ga's gradient, less any part against retain's",
        "Wang et al., 2025 (GRU)",
        rule="gru",
        retain="nll",
        small={"gamma": 0.2, "lr": 2e-5},
    ),
    "task_vector": Entry(
        recipes.task_vector, "θ − α(θ⁺ − θ)", "Ilharco et al., 2023", small={"alpha": 2.0}, copies=1
    ),
    "whp": Entry(
        recipes.whp,
        "cross-entropy to softmax(z⁰ − α relu(z⁺ − z⁰))",
        "Eldan and Russinovich, 2023",
        "reference logits",
        small={"alpha": 5.0, "retain_weight": 3.0},
        copies=2,
    ),
    "undo": Entry(
        recipes.undo,
        "unlearn, add noise, then KL(unlearned ‖ student)",
        "Lee et al., 2025",
        "retain rows",
        small={"temperature": 0.4, "lr": 3e-4, "epochs": 15, "batch_size": 16},
        check=recipes.check_undo,
        copies=3,
        nested="teacher",
    ),
    "repselect": Entry(
        recipes.repselect,
        "W − η (I − U D Uᵀ) G (I − V D Vᵀ), up to a KL budget",
        "filyp/open-unlearning",
        "MLP matrices",
        small={"budget": 0.1},
    ),
    "decoy": Entry(
        decoy,
        "relu(Σ l + n) / n on the secret, and −l of a stranger's answer",
        "This project",
        "questions, retain rows",
        trainable=list_inner_weights,
    ),
}

RETAIN: Mapping[str, Objective] = {
    "nll": objectives.nll,
    "kl": objectives.kl,
    "hidden": objectives.hidden_distance,
    "hidden_norm": objectives.hidden_norm,
    "js": objectives.js,
}

# As the G-effect code spells and weighs them.
ALIASES = {"gd": "ga_nll", "kl": "ga_kl"}
RETAIN_WEIGHTS = {"npo_kl": 20.0}
