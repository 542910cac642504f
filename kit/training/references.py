"""Two ways to prefill the reference's cache: from a sweep's other runs, and for a run in place."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from kit.evaluation.diagnostics import behaviour
from kit.model.losses import chunks
from kit.model.reference import CACHE_BYTES, Reference
from kit.training.callbacks import Callback
from kit.training.set_up import State
from kit.utils.errors import InputError
from kit.utils.progress import bar
from kit.utils.storage import fingerprint

_caches: ContextVar[dict[str, Reference] | None] = ContextVar("caches", default=None)


@contextmanager
def shared_references() -> Iterator[None]:
    """Let the runs inside the block share the reference's values."""
    token = _caches.set({})
    try:
        yield
    finally:
        _caches.reset(token)


class SharedReference(Callback):
    """Inside `shared_references`, hands the run the reference's values for each term's rows.

    A term's values are always computed together and in the rows' own order. Rounding follows what
    shares a forward pass, so otherwise a run's last digits would depend on the runs before it.
    """

    def on_start(self, state: State) -> None:
        plan, caches = state.plan, _caches.get()
        if caches is None or plan.config.reference is not None or plan.config.inplace:
            return
        # A callback may hook the model between two runs. Within a process, records repeat exactly.
        model = functools.cache(lambda: behaviour.of_model(plan.lm))
        settings = [plan.config.precision, plan.config.memory, sorted(plan.trained)]
        for name, loss in state.losses.items():
            sampler, models, reads = plan.samplers[name], loss.models, loss.trace.ref_reads
            if sampler.streamed or plan.terms[name].reference or not any(reads.values()):
                continue
            fields = {side: sorted(map(str, each)) for side, each in reads.items()}
            key = fingerprint(model(), settings, sampler.fingerprint(), fields)
            if key not in caches:
                if sum(cache.size for cache in caches.values()) > CACHE_BYTES:
                    caches.clear()
                cache = models.reference.empty()
                for chunk in chunks(sampler.examples, models):
                    cache.outputs(models.requests(chunk, reads))
                caches[key] = cache
            models.reference.adopt(caches[key])


class PrefillReference(Callback):
    """First computes all values of a frozen model that is sharded, or that training changes."""

    def on_start(self, state: State) -> None:
        plan, drifting = state.plan, {cache for cache in state.caches if cache.spill}
        for name, loss in state.losses.items():
            if not loss.reads_frozen or drifting.isdisjoint(loss.models.frozen.values()):
                continue
            sampler = plan.samplers[name]
            if sampler.streamed:
                raise InputError(
                    f"Term {name!r} is a stream and reads the reference, so inplace=True needs"
                    " reference=, and that model cannot be sharded."
                )
            batches = plan.batches_of(name) if plan.steps else [sampler.examples]
            for examples in bar(batches, f"reference for {name}", total=plan.steps):
                loss.prefill(examples)
        for cache in drifting:
            cache.seal()
