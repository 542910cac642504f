"""The options of a run, each declared once, with its check, its role and its flag.

It imports no torch, so that the command's `--help` answers at once.
"""

import dataclasses
import importlib.util
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from kit.core.rows import Data, Row
from kit.training.best import Best
from kit.training.rules import Rule, as_rule
from kit.utils import distributed
from kit.utils.errors import (
    InputError,
    check_count,
    check_name,
    check_number,
    check_positive,
    check_several_processes,
    unknown_name,
)
from kit.utils.storage import PathLike

if TYPE_CHECKING:
    import torch

    from kit.model.base import Model
    from kit.model.parameters import Trainable

WEIGHT_DECAY = 0.01
SCHEDULES: dict[str, Callable[[float], float]] = {
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "constant": lambda done: 1.0,
}
_UNSUPPORTED = {
    "DEEPSPEED": "DeepSpeed",
    "MEGATRON_LM": "Megatron-LM",
    "PARALLELISM_CONFIG": "parallelism_config",
}

Check = Callable[[str, Any], object]


def _must_be(what: str, holds: Callable[[Any], bool]) -> Check:
    def check(name: str, value: Any) -> None:
        if not holds(value):
            raise InputError(f"{name} must be {what}, not {value!r:.60}.")

    return check


def _are_functions(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(map(callable, value))


def _check_trackers(name: str, value: Any) -> None:
    """Accelerate would skip a tracker whose package is missing without a word."""
    from accelerate.tracking import LOGGER_TYPE_TO_CLASS, GeneralTracker, filter_trackers

    for each in value if isinstance(value, list | tuple) else [value]:
        if isinstance(each, GeneralTracker):
            continue
        if not isinstance(each, str) or each not in LOGGER_TYPE_TO_CLASS:
            raise unknown_name("tracker", each, LOGGER_TYPE_TO_CLASS)
        if not filter_trackers(each, "."):
            raise InputError(f"{name}={each!r} needs that package, and it is not installed.")


def _option(
    role: str,
    default: Any = None,
    check: Check | None = None,
    flag: tuple[type, str] | None = None,
) -> Any:
    """A field of `TrainConfig`.

    role: "learning" options decide the weights, so fingerprints follow them. "memory" options
        change only rounding. The others are "watching", "recording", "checkpoints" and "logging".
    flag: the type and the help of the command's flag. A `list` flag may be repeated.
    """
    return dataclasses.field(default=default, metadata={"role": role, "check": check, "flag": flag})


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class TrainConfig:
    """The keyword arguments of `kit.train`, which documents them."""

    steps: int | None = _option("learning", None, check_count, (int, "length in steps"))
    epochs: float | None = _option(
        "learning", None, check_positive, (float, "length in passes over the forget rows")
    )
    lr: float | None = _option("learning", None, check_number, (float, "peak learning rate"))
    batch_size: int | None = _option("learning", None, check_count, (int, "rows per term and step"))
    micro_batch_size: int | None = _option(
        "memory", None, check_count, (int, "rows per term and forward pass; changes only memory")
    )
    seed: int = _option("learning", 0, partial(check_count, least=0), (int, "for the rows' order"))
    reference: "Model | None" = _option("learning")
    inplace: bool = _option("learning", False, flag=(bool, "keep no second model in memory"))
    trainable: "Trainable" = _option(
        "learning", flag=(list, "train only parameters whose names match this pattern")
    )
    optimizer: Callable[..., Any] | None = _option(
        "learning", check=_must_be("a factory, such as torch.optim.SGD", callable)
    )
    warmup: float = _option(
        "learning", 0.1, check_number, (float, "a share of the steps, or from 1 up their number")
    )
    schedule: str = _option(
        "learning",
        "linear",
        partial(check_name, known=SCHEDULES),
        (str, "linear, cosine or constant"),
    )
    clip: float | None = _option(
        "learning",
        1.0,
        partial(check_number, optional=True),
        (float, "largest gradient norm, or 0 for no limit"),
    )
    weight_decay: float = _option("learning", WEIGHT_DECAY, check_number, (float, "of AdamW"))
    precision: str = _option(
        "learning",
        "auto",
        partial(check_name, known=["auto", "fp32", "bf16"]),
        (str, "auto, fp32 or bf16"),
    )
    evaluate: Callable[..., Mapping[str, float]] | None = _option(
        "watching", check=_must_be("a function of (lm, run)", callable)
    )
    eval_every: int | None = _option(
        "watching", None, check_count, (int, "steps between evaluations")
    )
    record: Iterable[Row] | None = _option("recording")
    g_effect: Data | None = _option("recording")
    callbacks: Sequence[Callable[..., Any]] = _option(
        "watching", (), _must_be("a list of functions, as in [kit.stop_when(...)]", _are_functions)
    )
    keep: Best | None = _option(
        "learning",
        check=_must_be(
            "a kit.Best, such as kit.Best('forget_prob')", lambda x: isinstance(x, Best)
        ),
    )
    activation_checkpointing: bool = _option(
        "memory", False, flag=(bool, "compute blocks again instead of keeping their activations")
    )
    shard: bool = _option(
        "memory", False, flag=(bool, "divide weights and optimiser state among processes (FSDP)")
    )
    checkpoint_dir: PathLike | None = _option(
        "checkpoints", flag=(str, "save the run there as it goes; the same command resumes it")
    )
    checkpoint_every: int | None = _option(
        "checkpoints", None, check_count, (int, "steps between saves; by default eight per run")
    )
    log_with: Any = _option(
        "logging", None, _check_trackers, (list, "a tracker, such as tensorboard or wandb")
    )
    logging_dir: PathLike | None = _option(
        "logging", flag=(str, "for trackers that write files (runs)")
    )
    name: str | None = _option("recording")
    rule: Rule | str | None = _option("learning", check=lambda name, value: as_rule(value))
    memory: str = _option(
        "learning",
        "standard",
        partial(check_name, known=["standard", "lean"]),
        (str, "lean trains in bf16 with stochastic rounding, in 8 bytes per parameter"),
    )
    compile: bool = _option("memory", False, flag=(bool, "run the blocks under torch.compile"))

    def __post_init__(self) -> None:
        for name, field in FIELDS.items():
            value = getattr(self, name)
            if field.metadata["check"] and value is not field.default:
                field.metadata["check"](name, value)
        if self.steps is not None and self.epochs is not None:
            raise InputError("Give steps or epochs, not both.")
        for name, needed in (("checkpoint_every", "checkpoint_dir"), ("logging_dir", "log_with")):
            if getattr(self, name) is not None and getattr(self, needed) is None:
                raise InputError(f"{name} has no effect without {needed}.")
        if self.lean and self.optimizer is None and not importlib.util.find_spec("torchao"):
            raise InputError("memory='lean' needs torchao. Install it with: pip install torchao")
        if self.lean and self.precision == "fp32":
            raise InputError(
                "memory='lean' holds the weights in bf16, so precision cannot be fp32."
            )
        self._check_launcher()

    def _check_launcher(self) -> None:
        for variable, name in _UNSUPPORTED.items():
            if _launched_with(variable):
                raise InputError(
                    f"The kit does not support {name}: its loop makes its own passes and updates."
                    " Launch without it. shard=True (or accelerate launch --use_fsdp) divides"
                    " weights, gradients and optimiser state as ZeRO stage 3 does."
                )
        if self.shard:
            check_several_processes()
        for name in ("g_effect", "rule"):
            if self.sharded and getattr(self, name):
                raise InputError(
                    f"{name}= needs whole gradients, so it cannot be used in a sharded run."
                )

    @property
    def lean(self) -> bool:
        return self.memory == "lean"

    @property
    def trained_dtype(self) -> "torch.dtype":
        import torch

        return torch.bfloat16 if self.lean else torch.float32

    @property
    def sharded(self) -> bool:
        return self.shard or (_launched_with("FSDP") and distributed.world_size() > 1)


FIELDS = {field.name: field for field in dataclasses.fields(TrainConfig)}


def option_names(*roles: str) -> list[str]:
    """The names of the options that have one of the `roles`."""
    return [name for name, field in FIELDS.items() if field.metadata["role"] in roles]


def check_options(given: Mapping[str, Any]) -> TrainConfig:
    """Refuse what `kit.train` would, before any work is done."""
    for name in given.keys() - FIELDS.keys():
        raise unknown_name("training option", name, FIELDS)
    return TrainConfig(**given)


def _launched_with(plugin: str) -> bool:
    return os.environ.get(f"ACCELERATE_USE_{plugin}", "").lower() in ("true", "1")
