"""What `unlearn` and `sweep` share: the training options, and the models to start from."""

from argparse import Namespace
from typing import Any

import kit
from kit.cli import inputs
from kit.cli.arguments import DEFAULT_MODEL, SHARED, TRAINING, as_flag
from kit.core.splits import Splits
from kit.model.lm import LM
from kit.training.config import check_options
from kit.utils.errors import InputError, check_count
from kit.utils.storage import as_path


class Experiment:
    """The checked flags of an experiment. No model is loaded until one is asked for."""

    def __init__(self, options: Namespace) -> None:
        self._options, self.training = options, _training_options(options)
        self.config = check_options(self.training)
        check_count("max_new_tokens", options.max_new_tokens, least=0)
        self.settings = {name: inputs.resolve(value) for name, value in options.set}
        self._student = self.settings.pop("student", None)
        self.metrics, self.teaches = inputs.load_metrics(options), options.teach
        if self.teaches is None:
            self.teaches = options.model is None or not (options.tofu or options.forget)
        if self.teaches:
            reason = "cannot go with teaching, which makes that model. Add --no-teach"
            inputs.refuse(options, ["retrained"], reason)
        else:
            inputs.refuse(options, ["teach_epochs", "teach_lr", "cache_dir"], "needs --teach")
        dtype = options.dtype or ("bfloat16" if self.config.lean else None)
        self.load = inputs.make_loader(options, dtype=dtype, shard=self.config.sharded)

    def load_model(self) -> LM:
        name = self._options.model or DEFAULT_MODEL
        return self.load(name, revision=self._options.revision, lora=self._options.lora or None)

    def load_student(self) -> dict[str, LM]:
        return {} if self._student is None else {"student": self.load(self._student)}

    def teach(self, lm: LM, data: Splits) -> tuple[LM, LM]:
        options = self._options
        return kit.teach(
            lm,
            data,
            cache_dir=options.cache_dir,
            epochs=options.teach_epochs,
            lr=options.teach_lr,
            **inputs.pick(options, *SHARED),
        )


def _training_options(options: Namespace) -> dict[str, Any]:
    training = inputs.pick(options, *TRAINING)
    if options.keep is None:
        inputs.refuse(options, ["keep_highest", "keeping", "patience"], "needs --keep")
    else:
        training["keep"] = kit.Best(
            options.keep,
            highest=bool(options.keep_highest),
            keeping=dict(options.keeping),
            patience=options.patience,
        )
    folders = {
        "checkpoint_dir": options.checkpoint_dir,
        "logging_dir": options.log_with and (options.logging_dir or "runs"),
    }
    for name, folder in folders.items():
        if folder and as_path(folder).resolve().is_relative_to(as_path(options.out).resolve()):
            raise InputError(
                f"{as_flag(name)} must lie outside --out, which would be refused as in use after a"
                " kill."
            )
    return training
