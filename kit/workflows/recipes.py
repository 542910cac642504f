"""The built-in procedures."""

import math
import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kit.core.rows import Data, Row, as_row_list
from kit.core.splits import retained_rows, validate_splits
from kit.core.tensors import kl_of_logits
from kit.core.tokens import Tokens
from kit.model import quantization
from kit.model.lm import LM, check_reference
from kit.model.lora import is_adapted
from kit.model.mixing import mix
from kit.model.structure import expert_weights, is_linear, text_decoder
from kit.model.vector import Vector
from kit.objectives import ga, kl, nll
from kit.training.rules import Step
from kit.training.stopping import stop_when
from kit.training.terms import Term
from kit.utils.errors import InputError, check_count, check_positive, check_share, warn
from kit.utils.grouping import pick_evenly
from kit.workflows.procedures import procedure
from kit.workflows.training import train

_MLP = re.compile(r"\b(mlp|shared_mlp|ffn|feed_forward|fc1|fc2|up_proj|down_proj)\b")


@procedure
def task_vector(lm: LM, data: Data, alpha: float = 1.0, **options: Any) -> LM:
    """Fine-tune on the forget rows, and move the other way (Ilharco et al., 2023)."""
    terms = {"learn": Term(nll, validate_splits(data)["forget"])}
    tuned, _ = train(lm, terms, name="fine-tuning", **options)
    return mix(lm, tuned, -alpha)


def generic_predictions(t: Tokens, alpha: float) -> Tensor:
    """Cross-entropy to the reference's logits, less what fine-tuning has added to them."""

    def cross_entropy(logits: Tensor, ref_logits: Tensor, tuned: Tensor) -> Tensor:
        generic = ref_logits - alpha * (tuned - ref_logits).relu()
        return -(generic.softmax(-1) * logits.log_softmax(-1)).sum(-1)

    return t.map_logits(cross_entropy, tuned=t.under("tuned"))


@procedure
def whp(lm: LM, data: Data, alpha: float = 1.0, retain_weight: float = 0.0, **options: Any) -> LM:
    """Who's Harry Potter (Eldan and Russinovich, 2023), with an optional KL retain term."""
    data = validate_splits(data)
    forget = data["forget"]
    retain = {"retain": Term(kl, data["retain"], retain_weight)} if retain_weight else {}
    tuned, _ = train(lm, {"learn": Term(nll, forget)}, name="fine-tuning", **options)
    generic = Term(partial(generic_predictions, alpha=alpha), forget, teachers={"tuned": tuned})
    return train(lm, {"forget": generic, **retain}, name="generic predictions", **options)[0]


def tempered_kl(t: Tokens, temperature: float) -> Tensor:
    """KL(reference ‖ model), with the reference's logits divided by `temperature`."""
    return t.map_logits(lambda logits, ref_logits: kl_of_logits(logits, ref_logits / temperature))


def _xavier(weight: Tensor) -> Tensor:
    noise = torch.zeros(weight.shape)  # drawn on the CPU, so that every device gets the same
    if weight.dim() > 1:
        torch.nn.init.xavier_uniform_(noise)
    return noise.to(weight.device)


@procedure
def undo(
    lm: LM,
    data: Data,
    teacher: Any = "npo_kl",
    student: LM | None = None,
    alpha: float = 0.3,
    beta: float = 0.1,
    rows: Iterable[Row] | None = None,
    temperature: float = 1.0,
    seed: int = 0,
    **options: Any,
) -> LM:
    """Unlearn, add noise, and distil (Lee et al., 2025). The options are the distillation's."""
    rows = retained_rows(validate_splits(data)) if rows is None else as_row_list(rows, "rows")
    if not isinstance(teacher, LM):
        teacher = teacher.apply(lm, data, seed=seed)  # `kit.method` has made a preset of its name
    if student is None:
        if is_adapted(teacher.model) or quantization.layers(teacher.model):
            student, options["inplace"] = teacher.merged(), True  # every weight of it trains
        else:
            student = teacher.whole().copy(())
        for weight in Vector(student).values():
            weight.add_(beta * _xavier(weight) - weight, alpha=alpha)
    objective = kl if temperature == 1 else partial(tempered_kl, temperature=temperature)
    terms = {"distil": Term(objective, rows, reference=teacher)}
    return train(student, terms, name="distillation", seed=seed, **options)[0]


def check_undo(lm: LM, settings: Mapping[str, Any]) -> None:
    check_share("alpha", settings.get("alpha", 0))
    check_positive("temperature", settings.get("temperature", 1))
    check_reference(lm, settings.get("student"), "student")
    if isinstance(settings.get("teacher"), LM):
        check_reference(lm, settings["teacher"], "teacher")


def remove_main_directions(gradient: Tensor, rank: int) -> Tensor:
    """(I − U D Uᵀ) G (I − V D Vᵀ) for G's leading singular triplets, with D = 1 − S_min / S.

    In a stack of experts, each matrix has its own.
    """
    u, s, vt = torch.linalg.svd(gradient, full_matrices=False)
    u, s, vt = u[..., :rank], s[..., None, :rank], vt[..., :rank, :]
    d = (1 - s[..., -1:] / s).nan_to_num()
    gradient = gradient - u * d @ (u.mT @ gradient)
    return gradient - gradient @ vt.mT * d @ vt


@procedure
def repselect(
    lm: LM,
    data: Data,
    rank: int | None = None,
    eta: float = 0.05,
    budget: float = 0.01,
    rows: Iterable[Row] | None = None,
    steps: int = 200,
) -> LM:
    """Repeat one step along the forget gradient without its main directions, up to a KL budget."""
    check_count("rank", rank, optional=True)
    check_positive("budget", budget)
    size = rank or max(1, min(512, lm.capabilities.width // 8))
    if quantization.layers(lm.model):  # which cannot be edited as they are
        lm = lm.merged()
    layers = text_decoder(lm.model).modules()
    weights = {layer.weight for layer in layers if is_linear(layer)}
    matrices = {n for n, p in lm.model.named_parameters() if p in weights and _MLP.search(n)}
    matrices.update(expert_weights(lm.model))
    if not matrices:
        raise InputError(f"repselect edits MLP matrices, and none was found in {lm.name}.")

    def along_one_direction(step: Step) -> Vector:
        if not step.state:
            step.state["direction"] = step.gradient("forget").map(
                partial(remove_main_directions, rank=size)
            )
        return step.state["direction"] * float(step.loss("drift") < budget)

    data = validate_splits(data)
    forget = data["forget"]
    other = data["retain"] if rows is None else as_row_list(rows, "rows")
    terms = {
        # The authors add up the mean gradients of their batches.
        "forget": Term(ga, forget, weight=math.ceil(len(forget) / 8), batch_size=len(forget)),
        "drift": Term(kl, pick_evenly(other, 64), batch_size=64),
    }
    edited, run = train(
        lm,
        terms,
        rule=along_one_direction,
        callbacks=[stop_when("drift", at_least=budget)],
        trainable=lambda name: name in matrices and "lora_" not in name,
        optimizer=torch.optim.SGD,
        lr=eta,
        steps=steps,
        schedule="constant",
        warmup=0,
        clip=None,
        name="steps up to the budget",
    )
    if run.status == "finished":
        warn(f"repselect was still within its budget after {steps} steps. Raise eta or steps.")
    return edited
