"""What `record=` and `g_effect=` add to a run at each evaluation step."""

from kit.core.rows import as_row_list, get_split
from kit.evaluation.diagnostics.gradients import compute_g_effects
from kit.evaluation.diagnostics.tokens import token_records
from kit.training.plan import Plan
from kit.training.set_up import State


class Recorder:
    """Records the first term's token weights and G-effect."""

    def __init__(self, plan: Plan) -> None:
        config, encode = plan.config, plan.lm.encoder.encode
        self._recorded, self._risks = [], []
        if config.record is not None and (rows := as_row_list(config.record, "record", empty=True)):
            self._recorded = encode(rows, "record")
        if config.g_effect is not None:
            for name in ("forget", "retain"):
                self._risks.append(encode(get_split(config.g_effect, name), f"Split {name!r}"))

    def key_parts(self) -> object:
        return [[each.spans for each in rows] for rows in (self._recorded, *self._risks)]

    def __call__(self, state: State) -> None:
        run, first, step = state.run, state.plan.first, {"step": state.run.step}
        loss = state.losses[first]
        if self._recorded:
            records, run.records["prompts"] = token_records(
                self._recorded, loss.models, loss, True, with_secret=True
            )
            run.add("tokens", [step | record for record in records])
        if self._risks:
            groups = compute_g_effects(loss, state.plan.samplers[first].examples, self._risks)
            run.add("g_effects", [step | group for group in groups])
