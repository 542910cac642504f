"""Computes the reference's values before training, where it cannot be run during it."""

from kit.training.callbacks import Callback
from kit.training.set_up import State
from kit.utils.errors import InputError
from kit.utils.progress import bar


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
