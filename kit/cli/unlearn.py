"""`python -m kit unlearn`."""

import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import kit
from kit.cli import inputs, output, subject
from kit.cli.experiment import Experiment
from kit.core.splits import validate_splits
from kit.evaluation.reports import evaluation_precision
from kit.model.lm import LM
from kit.utils.errors import InputError
from kit.utils.storage import as_path
from kit.workflows.method import Method
from kit.workflows.unlearning import training_options


def _make_method(name: str, settings: dict[str, Any]) -> Method:
    found = inputs.resolve(name)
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
        inputs.refuse(options, ["trainable", "merge"], "cannot go with --save-adapter")
    experiment = Experiment(options)
    if options.subject is None:
        inputs.refuse(options, ["subject_text", "neighbours"], "needs --subject")
        data = inputs.read_data(options)
    else:
        about = subject.read_flags(options)
    method, training = _make_method(options.method, experiment.settings), experiment.training
    judging = {"max_new_tokens": options.max_new_tokens, "metrics": experiment.metrics}

    lm = experiment.load_model()
    output.check_model(options, lm)
    if options.subject is not None:
        found = kit.data.about(lm, options.subject, **about)
        inputs.show(found)
        data = validate_splits(found)
    if models := experiment.load_student():
        method = _make_method(options.method, experiment.settings | models)
    training_options(lm, data, method, training)
    training |= inputs.pick(options, "train_on_retain_eval")

    def measure(other: LM) -> kit.Report:
        """Keep only a model's report, so that it leaves memory before training starts."""
        return kit.evaluate(other, data, precision=evaluation_precision(training), **judging)

    retrained: Any = [
        inputs.open_log(name) or measure(experiment.load(name)) for name in options.retrained
    ]
    if experiment.teaches:
        lm, retrained = experiment.teach(lm, data)
        if options.inplace:
            retrained = measure(retrained)

    with tempfile.TemporaryDirectory() as scratch:
        logs = Path(scratch) if options.log_checkpoints else None
        try:
            model, result = kit.unlearn(
                lm, data, method, retrained=retrained, log_dir=logs, **judging, **training
            )
        except kit.Interrupted as stop:
            raise KeyboardInterrupt(f"{stop} {output.save_partial(options, stop, logs)}") from None
        inputs.show(result)
        if options.subject is not None:
            subject.show_replies(result)
        output.save(options, model, result, logs)
    page = as_path(options.out) / "report.html"
    inputs.show(f"\nThe report is {page}, and the model is beside it.")
    return int(result.status == "diverged")
