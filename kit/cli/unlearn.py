"""`python -m kit unlearn`."""

import tempfile
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import kit
from kit.cli import inputs, output
from kit.cli.experiment import Experiment
from kit.evaluation.reports import evaluation_precision
from kit.model import lora
from kit.model.lm import LM
from kit.utils.errors import InputError
from kit.utils.storage import as_path
from kit.workflows.method import Method
from kit.workflows.unlearning import training_options


def _method(name: str, settings: dict[str, Any]) -> Method:
    found = inputs.resolved(name)
    if not isinstance(found, Method):
        return kit.method(found, **settings)
    if settings:
        raise InputError(f"{name} is a preset, whose settings are made. Leave out --set.")
    return found


def run(options: Namespace) -> int:
    output.check_folder(options)
    if options.log_checkpoints:
        reason = "cannot go with --log-checkpoints: a kill would lose the logs so far"
        inputs.refuse(options, ["checkpoint_dir"], reason)
    if options.save_adapter:
        inputs.refuse(options, ["trainable"], "cannot go with --save-adapter")
    experiment = Experiment(options)
    method, data = _method(options.method, experiment.settings), inputs.data(options)
    training = experiment.training
    judging = {"max_new_tokens": options.max_new_tokens, "metrics": experiment.metrics}

    lm = experiment.model()
    if options.save_adapter and not lora.is_adapted(lm.model):
        raise InputError("--save-adapter needs --lora.")
    output.check_model(options, lm)
    if models := experiment.models_in_settings():
        method = _method(options.method, experiment.settings | models)
    training_options(lm, data, method, training)

    def report_of(other: LM) -> kit.Report:
        """Only its numbers are needed, so the model leaves memory before training starts."""
        return kit.evaluate(other, data, precision=evaluation_precision(training), **judging)

    retrained: Any = [
        inputs.log(name) or report_of(experiment.load(name)) for name in options.retrained or ()
    ]
    if experiment.teaches:
        lm, retrained = experiment.taught(lm, data)
        if options.inplace:
            retrained = report_of(retrained)

    with ExitStack() as stack:
        logs = None
        if options.log_checkpoints:
            logs = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        try:
            model, result = kit.unlearn(
                lm, data, method, retrained=retrained, log_dir=logs, **judging, **training
            )
        except kit.Interrupted as stop:
            raise KeyboardInterrupt(f"{stop} {output.save_partial(options, stop, logs)}") from None
        inputs.show(result)
        output.save(options, model, result, logs)
    page = as_path(options.out) / "report.html"
    inputs.show(f"\nThe report is {page}, and the model is beside it.")
    return int(result.status == "diverged")
