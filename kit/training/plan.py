"""A run's model, terms and options, checked and completed before any long work."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from kit.core.rows import Example
from kit.model.base import Model
from kit.model.lm import check_lm, check_reference
from kit.model.losses import check_frozen
from kit.model.parameters import select
from kit.training import defaults
from kit.training.batches import BatchSampler
from kit.training.config import SCHEDULES, TrainConfig
from kit.training.memory import check_fits
from kit.training.rules import as_rule
from kit.training.terms import Term
from kit.utils.errors import InputError

Batches = Iterator[dict[str, list[Example]]]  # for each step, the examples by term
_EVALUATIONS, _STREAM_INTERVAL = 8, 100


class Plan:
    """What a run will do. The options that were left out follow the model's size.

    `steps` is None only for whole epochs of a stream whose length is unknown. `interval` is the
    default number of steps between evaluations, and between checkpoints.
    """

    def __init__(self, lm: Model, terms: Mapping[str, Term], config: TrainConfig) -> None:
        check_lm(lm, "The model")
        if lm.sharded:
            config = dataclasses.replace(config, shard=True)
        check_reference(lm, config.reference)
        _check_terms(terms)
        for term in terms.values():
            check_frozen(lm, term.reference, term.teachers)
        if config.keep is not None and config.evaluate is None:
            raise InputError("keep= chooses among the evaluation steps, so it needs evaluate=.")
        self.lm, self.terms, self.config = lm, dict(terms), config
        self.name = config.name or " + ".join(terms)
        self.rule = None if config.rule is None else as_rule(config.rule)
        self.first = next(iter(terms))
        self.trained = select(lm.model, config.trainable)
        check_fits(lm, self.trained, config)

        usual = defaults.for_model(lm, defaults.UNLEARNING)
        self.lr = usual.lr if config.lr is None else config.lr
        self.batch_size = config.batch_size or usual.batch_size
        self.samplers = {
            name: BatchSampler(
                name, term.rows, term.batch_size or self.batch_size, lm.encoder, config.seed
            )
            for name, term in terms.items()
        }
        self.steps, self.epochs = config.steps, config.epochs
        if self.steps is None:
            leading = self.samplers[self.first]
            self.epochs = self.epochs or (1 if leading.size is None else usual.epochs)
            self.steps = leading.steps(self.epochs)
            if self.steps is None and self.epochs % 1:
                raise InputError(
                    f"A stream of unknown length runs for whole epochs, not {self.epochs}. Or give"
                    " steps."
                )
        self.interval = max(1, round(self.steps / _EVALUATIONS)) if self.steps else _STREAM_INTERVAL

    @property
    def frozen(self) -> dict[str, Model]:
        """The other models that the run was given, by their roles."""
        models = {} if self.config.reference is None else {"reference": self.config.reference}
        for name, term in self.terms.items():
            models |= {f"{role} of {name!r}": each for role, each in term.frozen.items()}
        return models

    def batches_of(self, name: str) -> Iterator[list[Example]]:
        sampler = self.samplers[name]
        batches = sampler.by_epoch(self.epochs) if name == self.first else sampler.cycling()
        return itertools.islice(batches, self.steps)

    def batches(self) -> Batches:
        for batch in zip(*map(self.batches_of, self.terms), strict=False):
            yield dict(zip(self.terms, batch, strict=True))

    def lr_factor(self, step: int) -> float:
        """The share of the peak learning rate at `step`."""
        warmup = self.config.warmup
        rising = int(warmup if warmup >= 1 else warmup * (self.steps or 0))
        if step < rising:
            return (step + 1) / (rising + 1)
        if self.steps is None:
            return 1.0
        return SCHEDULES[self.config.schedule]((step - rising) / (self.steps - rising))


def _check_terms(terms: Any) -> None:
    named = terms.items() if isinstance(terms, Mapping) else ()
    if not named or not all(isinstance(k, str) and isinstance(x, Term) for k, x in named):
        raise InputError(
            "terms must map names to kit.Term, as in {'forget': kit.Term(kit.objectives.ga, rows)}"
            " or kit.method('ga').terms(data)."
        )
