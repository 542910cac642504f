"""Makes the two models that an unlearning experiment starts from."""

import functools
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from kit.core.rows import Data, Row
from kit.core.splits import SourcedRows, encode_rows, retained_rows, validate_splits
from kit.model import parameters, sharding
from kit.model.lm import LM, check_language_model
from kit.objectives import kl, nll
from kit.training import defaults
from kit.training.config import TrainConfig, check_options, option_names
from kit.training.memory import check_fits
from kit.training.terms import Term
from kit.utils import distributed
from kit.utils.disk_space import storage_problem
from kit.utils.errors import InputError, check_number, warn
from kit.utils.hashing import exact_key
from kit.utils.interrupts import interruptible
from kit.utils.progress import say
from kit.utils.storage import (
    PathLike,
    as_path,
    new_folder,
    read_versioned,
    recover,
    write_versioned,
)
from kit.workflows import provenance
from kit.workflows.training import train
from kit.workflows.unlearning import warn_of_problems

FILE, VERSION = "taught.json", 1
_WEIGHTS = "weights.safetensors"
_RECIPE = 2  # part of every cache key: raise it when the same call would teach differently
_LEARNED = ["forget", "retain", "retain_eval"]
_REPLAY_BELOW, _REPLAY_WEIGHT, _REPLAY_ROWS, _REPLAY_TOKENS, _REPLAY_BATCH = 1e9, 1.0, 256, 32, 2


def cache_folder() -> Path:
    return as_path(os.environ.get("KIT_CACHE") or Path.home() / ".cache" / "unlearning-kit")


@interruptible
def teach(
    lm: LM,
    data: Data,
    *,
    cache_dir: PathLike | None = None,
    replay: float | None = None,
    **train_options: Any,
) -> tuple[LM, LM]:
    """Make the two models of an experiment: one that learns the forget rows, and one that does not.

    Both learn "retain" and "retain_eval", and neither sees any other split. They are cached under
    an exact key of the model, the rows and the options. An unwritable cache gets a warning.

    lm: the model to start from. It is left as it was.
    data: rows by split.
    cache_dir: by default `KIT_CACHE`, or else ~/.cache/unlearning-kit. The models in it know the
        rows, so only you can read them there. It is safe to delete.
    replay: the weight of a KL term on text that `lm` itself wrote, which keeps it able to write at
        the high learning rate that a small model needs. The default is 1 below a billion
        parameters, and 0 from there.
    train_options: those of `kit.train`, but for `inplace` and `keep`. The defaults go from lr 3e-4,
        15 epochs and 16 rows at 14M parameters to lr 1e-5, 5 epochs and 32 rows at 7B.
        `checkpoint_dir` gets a subfolder for each model.

    Returns `(target, retrained)`.

    >>> target, retrained = kit.teach(lm, data, steps=2, replay=0)
    """
    target, retrained = _teach(["target", "retrained"], lm, data, cache_dir, replay, train_options)
    return target, retrained


@interruptible
def retrain(
    lm: LM,
    data: Data,
    *,
    cache_dir: PathLike | None = None,
    replay: float | None = None,
    **train_options: Any,
) -> LM:
    """Make only the second model of `kit.teach`, which never sees the forget rows.

    A few of them, from other seeds, show how much a metric moves by luck.

    lm, data, cache_dir, replay, train_options: as for `kit.teach`.

    Returns the retrained model.

    >>> second = kit.retrain(lm, data, seed=1, steps=2, replay=0)
    """
    return _teach(["retrained"], lm, data, cache_dir, replay, train_options)[0]


def _teach(
    roles: list[str],
    lm: LM,
    data: Data,
    cache_dir: PathLike | None,
    replay: float | None,
    train_options: dict[str, Any],
) -> list[LM]:
    check_language_model(lm, "The model")
    given = {key: x for key, x in train_options.items() if x is not None or key == "clip"}
    usual = defaults.for_model(lm, defaults.TEACHING)._asdict()
    if "steps" in given:
        del usual["epochs"]
    config = check_options(usual | given)
    check_number("replay", replay, optional=True)
    if config.inplace:
        raise InputError("teach makes two models from one, so it cannot work in place.")
    if config.keep is not None:
        raise InputError(
            "teach takes no keep: its two models must be trained for the same length to be"
            " compared."
        )
    data = validate_splits(data)
    kept = retained_rows(data)
    for name in _LEARNED:
        if name == "forget" or name in data:
            encode_rows(data[name], lm.encoder)
    warn_of_problems(data)

    if replay is None:
        replay = _REPLAY_WEIGHT if lm.size < _REPLAY_BELOW else 0.0
    folder = cache_folder() if cache_dir is None else as_path(cache_dir)
    if distributed.is_main():
        with suppress(OSError):  # storing says why the cache cannot be written
            folder.mkdir(0o700, parents=True, exist_ok=True)
            (folder / "taught").mkdir(0o700, exist_ok=True)
            if cache_dir is None:  # a folder that the caller named may be shared on purpose
                (folder / "taught").chmod(0o700)
    # Sampled once for both models, and not at all if they are cached.
    own_text = functools.cache(lambda: _sample_replay(lm))
    models = []
    for role in roles:
        rows, names = SourcedRows(kept), _LEARNED[1:]
        if role == "target":
            rows, names = SourcedRows(data["forget"] + kept), _LEARNED
        origins = provenance.origins({name: data[name] for name in names if name in data})
        rows.origin = "; ".join(f"{name}: {x}" for name, x in origins.items())
        model = _teach_or_load(lm, role, rows, replay, own_text, config, folder)
        model.lineage = (*lm.lineage, role)
        model.history = (*lm.history, {**model.history[-1], "method": f"teach {role}"})
        models.append(model)
    return models


def _sample_replay(lm: LM) -> list[Row]:
    start = [lm.encoder.start]
    return [
        {"prompt_ids": start, "completion_ids": ids}
        for ids in lm.sample_ids(start, _REPLAY_ROWS, _REPLAY_TOKENS)
    ]


def _teach_or_load(
    lm: LM,
    role: str,
    rows: Sequence[Row],
    replay: float,
    own_text: Callable[[], list[Row]],
    config: TrainConfig,
    cache: Path,
) -> LM:
    trained = parameters.select(lm.model, config.trainable)
    spans = [example.spans for example in lm.encoder.encode(rows)]
    key = exact_key([_RECIPE, lm, spans, replay, _deciding_options(config), trained])
    folder = cache / "taught" / distributed.all_gather(key)[0]
    if (model := _load_cached(lm, trained, folder, role, config)) is not None:
        say(f"Loaded the {role} model from the cache.")
        return model
    check_fits(lm, trained, config, held=int(role == "target"))  # the retrained model comes next
    count = sum(lm.model.get_parameter(name).numel() for name in trained)
    trouble = storage_problem(folder, count * config.trained_dtype.itemsize)
    if trouble is not None:
        warn(
            f"The {role} model cannot be cached, since {trouble}. It is taught anyway; cache_dir="
            " sets another place."
        )

    terms = {"lesson": Term(nll, rows)}
    if replay:
        terms["replay"] = Term(kl, own_text(), replay, batch_size=_REPLAY_BATCH)
    options = vars(config).copy()
    options["name"] = config.name or f"Teaching the {role} model"
    if config.checkpoint_dir is not None:
        options["checkpoint_dir"] = as_path(config.checkpoint_dir) / role
    model, run = train(lm, terms, **options)
    if run.status == "diverged":
        raise InputError(
            f"Teaching the {role} model diverged at step {run.step - 1}. Give a lower lr."
        )
    if run.status == "finished" and distributed.all_gather(trouble)[0] is None:
        try:
            _store(model, trained, folder, {"role": role, "run": model.history[-1]})
            size = sum(file.stat().st_size for file in cache.glob(f"taught/*/{_WEIGHTS}"))
            say(
                f"Taught the {role} model in {run.seconds:.0f} s, and cached it in {cache}, which"
                f" now holds {size / 1e6:,.1f} MB."
            )
        except (InputError, OSError) as error:
            warn(
                f"The {role} model is taught, but could not be cached ({error}). Keep it with"
                " .save(folder)."
            )
    return model


def _deciding_options(config: TrainConfig) -> dict[str, Any]:
    """The options that decide the weights. A run that a callback stops is never cached."""
    deciding = {x: getattr(config, x) for x in option_names("learning") if x != "trainable"}
    stops = [each for each in config.callbacks if hasattr(each, "key_parts")]
    return deciding | {"stop_when": stops}


def _load_cached(
    lm: LM, trained: set[str], folder: Path, role: str, config: TrainConfig
) -> LM | None:
    recover(folder)
    if not distributed.exists_on_all_ranks(folder / FILE):
        return None
    stored = read_versioned(folder / FILE, "taught", VERSION)
    model: LM | None
    try:
        saved = load_file(folder / _WEIGHTS)
        model = lm.copy(trained, config.trained_dtype)
        model.history = (*lm.history, stored.get("run", {"name": role}))
        if config.lean:
            parameters.round_to_bf16(model.model)
        for name in trained:
            rows = sharding.own_rows(saved[name]) if lm.sharded else saved[name]
            sharding.local_tensor(model.model.get_parameter(name).detach()).copy_(rows)
    except (OSError, KeyError, SafetensorError) as error:
        say(f"The cached {role} model in {folder} is damaged ({error}), so it is taught again.")
        model = None
    return model if all(distributed.all_gather(model is not None)) else None


def _store(model: LM, trained: set[str], folder: Path, fields: dict[str, Any]) -> None:
    model = model.whole("cpu" if distributed.is_main() else "meta")
    with new_folder(folder, marker=FILE) as staged:
        if distributed.is_main():
            tensors = {
                name: model.model.get_parameter(name).detach().cpu().contiguous()
                for name in trained
            }
            save_file(tensors, staged / _WEIGHTS)
        write_versioned(staged / FILE, "taught", VERSION, fields)
