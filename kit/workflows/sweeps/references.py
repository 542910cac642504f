"""Lets a sweep's runs share the reference's values."""

import functools

from kit.model.losses import split_examples
from kit.model.reference import CACHE_BYTES, ReferenceCache
from kit.training.set_up import State
from kit.utils.hashing import exact_key, fingerprint
from kit.workflows.stages import Observer


class SharedReferences(Observer):
    """Hands each run the reference's values for each term's rows.

    A term's values are always computed together and in the rows' own order. Rounding follows what
    shares a forward pass, so otherwise a run's last digits would depend on the runs before it.
    """

    def __init__(self) -> None:
        self._caches: dict[str, ReferenceCache] = {}

    def on_start(self, state: State) -> None:
        plan, caches = state.plan, self._caches
        if plan.config.reference is not None or plan.config.inplace:
            return
        model = functools.cache(lambda: exact_key(plan.lm))  # it may have been hooked meanwhile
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
                for chunk in split_examples(sampler.examples, models):
                    cache.outputs(models.requests(chunk, reads))
                caches[key] = cache
            models.reference.adopt(caches[key])
