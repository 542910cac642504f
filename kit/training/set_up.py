"""Prepares a run: copies the model, and makes the reference's cache and the optimiser."""

import functools
import os
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from kit.model import parameters, sharding
from kit.model.base import MOST_ROUNDING, Model
from kit.model.losses import Loss, TermModels
from kit.model.reference import ReferenceCache
from kit.model.scoring.precision import format_name, half_dtype
from kit.model.scoring.scorer import Scorer
from kit.training.optimizer import make_optimizer
from kit.training.parallel import DataParallel
from kit.training.plan import Batches, Plan
from kit.training.record import RunRecord
from kit.utils.errors import InputError, warn
from kit.utils.grouping import distinct
from kit.utils.process_settings import reused_memory


@dataclass
class State:
    """What the steps and the callbacks of a run share.

    policy: the model that is being trained.
    peak_lrs: one per group of the optimiser.
    batches: those of the steps that are left.
    stack: closes when the run has ended, while the model is still laid out for training.
    """

    plan: Plan
    run: RunRecord
    policy: Model
    scorer: Scorer
    losses: dict[str, Loss]
    parallel: DataParallel
    optimizer: Any
    peak_lrs: list[float]
    batches: Batches
    stack: ExitStack
    rule_state: dict[str, Any] = field(default_factory=dict)
    started: float = field(default_factory=time.perf_counter)

    @property
    def caches(self) -> list[ReferenceCache]:
        """Those of all the frozen models, each once."""
        return distinct(x for loss in self.losses.values() for x in loss.models.frozen.values())

    def update_seconds(self) -> None:
        self.run.seconds = time.perf_counter() - self.started


@contextmanager
def set_up(plan: Plan, run: RunRecord) -> Iterator[State]:
    """Make the model ready to train, and leave it an ordinary model afterwards."""
    config, came_whole = plan.config, not plan.lm.sharded
    policy, models = _policy_and_models(plan)
    scorer = models[plan.first].scorer
    losses = {
        name: Loss(term.objective, plan.samplers[name].examples, models[name], term.prepare)
        for name, term in plan.terms.items()
    }
    policy.lineage = (*plan.lm.lineage, plan.name)
    with ExitStack() as stack:
        stack.enter_context(_enable_gradients(policy.model, plan.trained))
        if config.sharded:
            from kit.training.sharding import fully_sharded  # FSDP is slow to import

            parallel = stack.enter_context(fully_sharded(policy.model, scorer))
        else:
            parallel = DataParallel(policy.model)
        trained = list(parallel.parameters.values())
        optimizer = make_optimizer(config, trained, plan.lr)
        peak_lrs = [float(group["lr"]) for group in optimizer.param_groups]
        run.settings |= {
            "computed_in": format_name(scorer.dtype or half_dtype(policy.model)),
            "lr": peak_lrs[0],
            "weight_decay": optimizer.param_groups[0].get("weight_decay", 0.0),
        }
        _warn_of_launcher(run.settings["computed_in"])
        state = State(
            plan, run, policy, scorer, losses, parallel, optimizer, peak_lrs, plan.batches(), stack
        )
        yield state
    if config.sharded and came_whole:
        sharding.gather(policy.model)
    state.update_seconds()


def _policy_and_models(plan: Plan) -> tuple[Model, dict[str, TermModels]]:
    """The policy, and each term's models.

    By default the policy is an fp32 copy of `plan.lm`, which itself serves as the reference. The
    rest is for runs that are in place, lean, sharded or over 16-bit weights.
    """
    lm, config, trained = plan.lm, plan.config, plan.trained
    # The model is examined before it is copied, so that the copy inherits the result.
    blocks = lm.capabilities.blocks
    for name in ("activation_checkpointing", "compile"):
        if blocks is None and getattr(config, name):
            raise InputError(f"{name} needs a list of blocks, and none was found in {lm.name}.")
    if config.lean:
        lm = _round_to_bf16(lm, config.inplace)
    # A CPU's autocast cannot mix fp16 with bf16.
    refuses_fp16 = config.precision == "bf16" and lm.device.type == "cpu"
    frozen = [each for name, each in lm.model.named_parameters() if name not in trained]
    frozen += [each for other in plan.frozen.values() for each in other.model.parameters()]
    if refuses_fp16 and any(each.dtype == torch.float16 for each in frozen):
        raise InputError(
            "precision='bf16' does not work over frozen float16 weights on a CPU. Leave out"
            " precision=, or load with dtype='bfloat16'."
        )
    policy = lm
    if not config.inplace:
        policy = lm.copy(() if config.sharded else trained, config.trained_dtype)
    if config.sharded and not policy.sharded:
        sharding.shard(policy.model, policy.device)
    parameters.make_private_copies(policy.model, trained, config.trained_dtype)
    dtype = policy.compute_dtype(config.precision)

    # A 16-bit reference beside its fp32 copy would start the log-ratio at rounding noise, not at 0.
    half = half_dtype(lm.model)
    precisions_differ = dtype is None or (refuses_fp16 and half == torch.float16)
    fp32_reference = half and precisions_differ and not half_dtype(policy.model)
    changing = {each for name, each in policy.model.named_parameters() if name in trained}

    @functools.cache
    def cache_of(other: Model) -> ReferenceCache:
        def make_scorer() -> Scorer:
            if other is not plan.lm:
                return other.scorer(dtype)
            return (lm.copy(trained) if fp32_reference else lm).scorer(dtype)

        # Not only `lm` itself: another wrapper of the same weights would drift along with them.
        drifts = not changing.isdisjoint(other.model.parameters())
        # During a step the processes have different rows, so they cannot run a sharded model then.
        # In both cases `PrefillReference` computes all values before the first step.
        return ReferenceCache(make_scorer, spill=drifts or other.sharded)

    scorer = policy.scorer(dtype)
    scorer.activation_checkpointing = config.activation_checkpointing
    scorer.compile = config.compile
    models = {}
    for name, term in plan.terms.items():
        reference = cache_of(term.reference or config.reference or plan.lm)
        teachers = {key: cache_of(teacher) for key, teacher in term.teachers.items()}
        models[name] = TermModels(policy.encoder, scorer, reference, teachers)
    return policy, models


def _round_to_bf16(lm: Model, inplace: bool) -> Model:
    """The model from which a lean run starts, and which is its reference."""
    if not half_dtype(lm.model) and (moved := lm.rounding(torch.bfloat16)) > MOST_ROUNDING:
        warn(
            f"memory='lean' computes in bf16, which changes the final hidden states of {lm.name} by"
            f" {moved:.0%} (relative error). Expect poor gradients."
        )
    rounded = lm if inplace else lm.copy(())
    parameters.round_to_bf16(rounded.model)
    return rounded


def _warn_of_launcher(computed_in: str) -> None:
    """Name the settings of `accelerate launch` that the run does not follow."""

    def check(variable: str, harmless: Collection[str], setting: str, instead: str) -> None:
        value = os.environ.get(f"ACCELERATE_{variable}", "").lower()
        if value and value not in harmless:
            warn(f"The launcher's {setting} ({value}) is ignored: {instead}.")

    precision = f"this run is in {computed_in}; see precision="
    check("MIXED_PRECISION", ["no", computed_in], "mixed precision", precision)
    batch_sizes = "set batch_size= and micro_batch_size="
    check("GRADIENT_ACCUMULATION_STEPS", ["1"], "gradient accumulation", batch_sizes)
    check("DYNAMO_BACKEND", ["no"], "compile backend", "compile=True compiles the blocks")


@contextmanager
def _enable_gradients(model: nn.Module, trained: Collection[str]) -> Iterator[None]:
    """Let only the `trained` parameters take a gradient, and leave none behind."""
    before = {parameter: parameter.requires_grad for parameter in model.parameters()}
    try:
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(name in trained).grad = None
        with torch.enable_grad(), reused_memory(next(model.parameters()).device):
            yield
    finally:
        for parameter, required in before.items():
            parameter.requires_grad_(required).grad = None
