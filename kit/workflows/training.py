"""`kit.train`: turns its options into a plan and callbacks, and runs the loop."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar, cast

from kit.core.rows import Data, Row
from kit.model.base import Model
from kit.model.parameters import Trainable
from kit.results.run import Run
from kit.training.best import Best
from kit.training.callbacks import BestModel, Callback, Evaluate, ProgressBar, UserCallbacks
from kit.training.config import FIELDS, WEIGHT_DECAY, TrainConfig
from kit.training.loop import fit
from kit.training.memory import memory_advice
from kit.training.plan import Plan
from kit.training.references import PrefillReference
from kit.training.rules import Rule
from kit.training.set_up import State
from kit.training.terms import Term
from kit.training.trackers import Logging
from kit.utils import distributed
from kit.utils.errors import InputError
from kit.utils.formatting import pluralize
from kit.utils.grouping import differing
from kit.utils.interrupts import Interrupted, interruptible
from kit.utils.out_of_memory import frees_memory
from kit.utils.process_settings import patched_variable
from kit.utils.progress import in_notebook, say
from kit.utils.storage import PathLike
from kit.workflows import provenance
from kit.workflows.keys import settings_keys
from kit.workflows.settings import run_settings

if TYPE_CHECKING:
    from kit.workflows.procedures import Stages

M = TypeVar("M", bound=Model)
# The procedures that are running. Each follows every run that `train` makes inside it.
OBSERVERS: ContextVar["Sequence[Stages]"] = ContextVar("observers", default=())


@interruptible
@frees_memory(memory_advice)
def train(
    lm: M,
    terms: Mapping[str, Term],
    *,
    steps: int | None = None,
    epochs: float | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    micro_batch_size: int | None = None,
    seed: int = 0,
    reference: Model | None = None,
    inplace: bool = False,
    trainable: Trainable = None,
    optimizer: Callable[..., Any] | None = None,
    warmup: float = 0.1,
    schedule: str = "linear",
    clip: float | None = 1.0,
    weight_decay: float = WEIGHT_DECAY,
    precision: str = "auto",
    evaluate: Callable[[M, Run], Mapping[str, float]] | None = None,
    eval_every: int | None = None,
    record: Iterable[Row] | None = None,
    g_effect: Data | None = None,
    callbacks: Sequence[Callable[[M, Run], Any]] = (),
    keep: Best | None = None,
    activation_checkpointing: bool = False,
    shard: bool = False,
    checkpoint_dir: PathLike | None = None,
    checkpoint_every: int | None = None,
    log_with: Any = None,
    logging_dir: PathLike | None = None,
    name: str | None = None,
    rule: Rule | str | None = None,
    memory: str = "standard",
    compile: bool = False,
) -> tuple[M, Run]:
    """Train a copy of `lm` to minimise the weighted sum of `terms`.

    Each term's loss is summed over the whole step and divided once, by its tokens or its rows, and
    `run.history` has it before weighting. The rows of a step depend only on the seed and the step.
    A loss or gradient that is not finite stops the run, as "diverged", before that step's update.

    An interrupt raises `kit.Interrupted`, with the model and the run so far, measured at the stop.

    lm: the model to start from: a language, reward or sentence-pair model.
    terms: a `kit.Term` for each name. `run.history` has a column for each.
    steps, epochs: the length; give one. Epochs count the first term, whose last batch may be short,
        and the others cycle.
    lr, batch_size: like the length, they follow the model's size if left out: from lr 5e-5 and 8
        rows at 14M parameters to lr 1e-5 and 16 rows at 7B, for 5 epochs. With LoRA lr is ten times
        as high, up to 2e-3. `batch_size` is per term, over all processes.
    micro_batch_size: rows of each term in one forward pass, per process. It changes memory, and
        not the result unless an objective draws random numbers. Left out, passes are filled to a
        budget of tokens, which on CUDA follows the free memory and halves if an allocation fails.
    seed: for the order of the rows, and for any random numbers that an objective draws.
    reference: the model behind `t.ref_logp`; by default `lm` as it was.
    inplace: train `lm` itself, with no second model in memory. The reference's values are then
        computed before the first step.
    trainable: parts of names, glob patterns, or a function of a parameter's name.
    optimizer: a factory, called with the parameters and, if it takes one, `lr`. The default is
        fused AdamW.
    warmup, schedule: a share of the steps (or from 1 up, a number), then "linear", "cosine" or
        "constant". Epochs of a stream of unknown length have no number of steps: no share to warm
        up over, and no decay.
    clip: the largest gradient norm, or None or 0 for no limit.
    weight_decay: of AdamW. A factory keeps its own unless this differs from the default.
    precision: "fp32", "bf16" (autocast) or "auto": bf16 where CUDA has it natively, unless on 64
        random tokens it changes the final hidden states by over 8%. Trained weights are
        fp32 unless the run is lean, and 16-bit weights always compute in 16 bits: fp16 ones in
        fp16, with loss scaling.
    evaluate: `evaluate(lm, run)` returns a mapping of numbers for `run.curves`.
    eval_every: steps between evaluations, which also happen at the start and the end. By default
        there are about eight.
    record: rows whose tokens, and their weights under the first term, go to `run.tokens` at each
        evaluation.
    g_effect: data with forget and retain splits, for the first term's `run.g_effects` at each
        evaluation.
    callbacks: each is called as `callback(lm, run)` after every step, and stops the run by
        returning True. One that stops a process stops all.
    keep: a `kit.Best`, to return the model of the best evaluation step.
    activation_checkpointing: compute each block again in the backward pass, instead of keeping its
        activations. That costs about one more forward pass. On CUDA it is turned on if one row does
        not fit without.
    shard: under a launcher, divide the weights, gradients and optimiser state among the processes
        (FSDP2), for the length of the run. A model from `kit.load(..., shard=True)` needs no flag,
        and stays sharded.
    checkpoint_dir: save the run there as it goes, so that the same call resumes it. A checkpoint of
        other settings is refused. After an edit to the model or to a function, the run starts again
        with a warning, and the old file becomes `earlier-<n>.safetensors`.
    checkpoint_every: steps between saves. By default there are eight, and one at the end.
    log_with: Accelerate's trackers, by name ("tensorboard", "wandb") or as objects. They get the
        settings, and `loss/<term>`, `details/<name>` and `curves/<name>` by step.
    logging_dir: for trackers that write files; by default "runs".
    name: of the run, and the last part of the model's; by default the terms' names.
    rule: a function from a `kit.Step` to the gradient that is applied, in place of the terms' sum;
        or "sam" or "gru", for terms named "forget" and "retain". It does not work with `shard`.
    memory: "standard", or "lean", which rounds the model to bf16 and trains it with torchao's AdamW
        (β₂ = 0.99) and stochastic rounding. In place that takes 8 bytes per parameter, not 16. The
        optimiser compiles its update, which on a CPU needs a C++ compiler. A card before Ampere,
        such as a T4, has no bf16 and is refused.
    compile: run the blocks under `torch.compile`. On a CPU it has not been seen to pay.

    A stopped run is taken from its checkpoint only by a call that still has the callback that
    stopped it, and a new `kit.stop_when` starts any run again. Other callbacks may come and go. To
    resume a run in place, load the starting model again. A folder that cannot be written is refused
    before the first step, and one with too little room gets a warning. A run whose weights,
    gradients and optimiser state cannot fit raises `MemoryError` before it starts.

    Each frozen model's values are cached up to 2 GB per process, or 1/32 of a card. The rest are
    computed again, or in a run in place wait in a temporary file. Untrained weights share their
    memory with `lm` until either model writes to them. Give every process all the rows: each runs
    `prepare` on the whole step, and processes that differ are refused. On a CPU, "bf16" is refused
    over frozen float16 weights.

    Returns the trained model and the `kit.Run`.

    >>> terms = {"forget": kit.Term(kit.objectives.npo, data["forget"])}
    >>> model, run = kit.train(lm, terms, steps=2)
    >>> run.status, run.history.shape
    ('finished', (2, 1))
    """
    arguments = locals()
    config = TrainConfig(**{option: arguments[option] for option in FIELDS})
    observers = OBSERVERS.get()
    for observer in observers:
        config = observer.configure(config)
    plan = Plan(lm, terms, config)
    run = Run(plan.name, run_settings(plan), provenance=provenance.of_plan(plan))
    _check_processes_agree(plan, run)
    all_callbacks = [*observers, *_make_callbacks(plan, run)]
    with patched_variable(OBSERVERS, ()):  # a run that a callback makes is no part of them
        model = fit(plan, run, all_callbacks)
    if run.status == "interrupted":
        raise Interrupted(f"{run.name} stopped after {pluralize(run.step, 'step')}.", model, run)
    return cast(M, model), run


class _Reporter(Callback):
    """Shows the run's heading and live curves, and keeps the model's history up to date."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def on_start(self, state: State) -> None:
        state.stack.enter_context(self._run.live())
        if not in_notebook():  # where the result shows it
            say(self._run.heading())
        self.on_step(state)

    def on_step(self, state: State) -> None:
        state.policy.history = provenance.history_after(self._run)

    on_exit = on_step


def _make_callbacks(plan: Plan, run: Run) -> list[Callback]:
    """In order: a run is measured, and takes its reference, before a checkpoint replaces it."""
    config, recorders = plan.config, []
    if config.record is not None or config.g_effect is not None:
        from kit.workflows.recording import Recorder

        recorders.append(Recorder(plan))
    evaluate = Evaluate(plan, [*recorders, lambda state: run.refresh()])
    best, user = BestModel(config.keep), UserCallbacks()
    callbacks = [_Reporter(run), evaluate, best, PrefillReference(), user]
    if config.checkpoint_dir is not None:
        from kit.workflows.checkpoints.callback import Checkpoints
        from kit.workflows.checkpoints.matching import CallKeys

        keys = CallKeys(plan, run.settings, recorders)
        callbacks.append(Checkpoints(config.checkpoint_dir, keys, evaluate, best, user))
    return [*callbacks, Logging(), ProgressBar()]


def _check_processes_agree(plan: Plan, run: Run) -> None:
    """Refuse processes that would add up the gradients of different runs."""
    if distributed.world_size() == 1:
        return
    keys = distributed.all_gather(settings_keys(plan, run.settings))
    # A function's settings may rightly differ by process, such as the path of a log.
    names = [x for x in differing(keys) if not x.startswith(("the objective", "optimizer", "rule"))]
    if names:
        raise InputError(
            f"The processes differ in: {', '.join(names)}. Give each the same model, all the"
            " rows and the same seed; the kit divides the work."
        )
