"""What every kind of model has, and all that training needs of one."""

import copy
import dataclasses
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, overload

import torch

from kit.core.encoding import end_tokens
from kit.core.rows import Example, Row, Span
from kit.core.template import Template
from kit.model import lora, parameters, quantization, sharding
from kit.model.scoring.capabilities import ModelCapabilities
from kit.model.scoring.precision import autocast, fast_dtype, half_dtype, usable_weights
from kit.model.scoring.scorer import Scorer
from kit.model.vector import Vector, check_fits
from kit.utils import distributed
from kit.utils.errors import InputError, check_count, unknown, warn
from kit.utils.fingerprint import configuration, vocabulary_key
from kit.utils.process_settings import any_length_attention, hub_bars_off, replaced
from kit.utils.storage import PathLike, fingerprint, new_folder, write_versioned

SETTINGS_FILE, FORMAT_VERSION = "kit.json", 1
GENERATION_FILE = "generation_config.json"
PUBLIC_MEMBERS = "model tokenizer template max_length device name history length save"
_NO_LIMIT = 1 << 20
_TRIAL_TOKENS, _COMMON_IDS = 64, 5000
# bf16 moves SmolLM2 and GPT-2 by about 0.02. It moves the small Pythias by 0.15 or more, and spoils
# their gradients.
MOST_ROUNDING = 0.08
_NOTICEABLE = 1e-4  # a change in a score, beyond the noise of fp32


class _CannotGenerate(InputError, AttributeError):
    """It is an `AttributeError` too, so that `hasattr(model, "generate")` is False."""


def checked_max_length(model: Any, max_length: int | None) -> int:
    """`max_length` if it fits the model's context, and by default that context."""
    config = model.config.get_text_config()
    context = (
        getattr(config, "max_position_embeddings", None)
        or getattr(config, "max_seq_len", None)
        or _NO_LIMIT
    )
    name = f"With this model's context of {context}, max_length"
    check_count(name, max_length, 2, context, optional=True)
    return max_length or context


class Model(ABC):
    """A transformers model with dropout off, its tokenizer, and the encoder of its rows."""

    lineage: tuple[str, ...] = ()  # the runs that made it from the model that was loaded
    _history: tuple[Mapping[str, Any], ...] = ()
    # A few rows of its last run, on which a save measures its rounding.
    trained_on: Sequence[Example] = ()
    # Whether its base may be read from .bin files again, as saving an adapter needs.
    allow_pickle = False
    products: torch.dtype | None = None  # the format of matrix products, if not the weights' own
    _no_generation: str  # what a model that cannot generate says when it is asked to

    def __init__(self, model: Any, tokenizer: Any, encoder: Any) -> None:
        if any(parameter.is_meta for parameter in model.parameters()):
            raise InputError(
                "Some of the model's weights are offloaded, and the kit needs them all on one"
                " device. Load it without device_map; to make it fit, use kit.load(..., lora=True)"
                " with dtype='bfloat16' or bits=4."
            )
        quantization.keep_layout(model)
        self.model, self.tokenizer, self.encoder = model.eval(), tokenizer, encoder

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattr__(self, name: str) -> Any:
            if name in ("generate", "sample", "continue_ids", "sample_ids"):
                raise _CannotGenerate(self._no_generation)
            return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} {self.name}: {self.size / 1e6:,.1f}M parameters on"
            f" {self.device}>"
        )

    @property
    def name(self) -> str:
        """The loaded name and the runs since, as in "EleutherAI/pythia-14m [target, npo_kl]"."""
        loaded = self.model.config.name_or_path or self.model.config.model_type
        return f"{loaded} [{', '.join(self.lineage)}]" if self.lineage else loaded

    @property
    def history(self) -> tuple[Mapping[str, Any], ...]:
        """The runs that made it, oldest first, each with its `name`, provenance and `settings`.

        It is saved with the model. An edit by a `kit.Vector` has only a name.
        """
        return self._history

    @history.setter
    def history(self, runs: Sequence[Mapping[str, Any]]) -> None:
        self._history = tuple(runs)

    @property
    def size(self) -> int:
        """The number of parameters."""
        return sum(map(quantization.count, self.model.parameters()))

    @property
    def device(self) -> torch.device:
        """The device that holds all the weights."""
        return self.model.device

    @property
    def sharded(self) -> bool:
        return sharding.is_shard(next(self.model.parameters()))

    def divided(self, work: Callable[[Sequence[Any]], Sequence[Any]], items: Sequence[Any]) -> Any:
        """`work(items)`, shared out among the processes unless each has only part of the model."""
        return work(items) if self.sharded else distributed.divided(work, items)

    @property
    def template(self) -> Template:
        """How a prompt and its answer are written out for this model."""
        return self.encoder.template

    @property
    def max_length(self) -> int:
        """The longest row in tokens, and the window into which a longer text is cut."""
        return self.encoder.max_length

    def length(self, row: Row) -> int:
        """The number of tokens that the model reads of a row.

        row: a row of the kind that the model trains on. Of a pair, the longer side counts.
        """
        return max(len(span.inputs) for span in self.encoder.sides(row)[0].values())

    @cached_property
    @abstractmethod
    def capabilities(self) -> ModelCapabilities:
        """The shortcuts that are safe on this model."""

    @abstractmethod
    def scorer(self, dtype: torch.dtype | None = None) -> Scorer:
        """What runs the model on encoded rows, with matrix products in `dtype` if one is given."""

    @torch.no_grad()
    def rounding(self, dtype: torch.dtype) -> float:
        """How far products in `dtype` move the head's input, as a share of its spread."""
        spans = [self._trial_span(self._trial_ids())]
        exact, rough = (self.scorer(each).field(spans, "final").float() for each in (None, dtype))
        return ((rough - exact).norm() / (exact - exact.mean(0)).norm()).item()

    def compute_dtype(self, precision: str) -> torch.dtype | None:
        """The format of the matrix products at that precision, or None for that of the weights."""
        if precision not in ("auto", "fp32", "bf16"):
            raise unknown("precision", precision, ["auto", "fp32", "bf16"])
        if precision != "auto":
            return torch.bfloat16 if precision == "bf16" else None
        fast = fast_dtype(self.device)
        # Beside 16-bit weights there is no fp32 to fall back on.
        if fast is None or half_dtype(self.model):
            return fast
        return fast if self.rounding(fast) <= MOST_ROUNDING else None

    def in_precision(self, precision: str) -> Self:
        """The same weights, for scoring and decoding at that precision."""
        dtype = self.compute_dtype(precision)
        if dtype is None or half_dtype(self.model):
            return self
        _ = self.capabilities  # found in the weights' own format
        twin = copy.copy(self)
        twin.products = dtype
        return twin

    def _trial_ids(self) -> tuple[int, ...]:
        common = range(min(_COMMON_IDS, len(self.model.get_input_embeddings().weight)))
        return tuple(random.Random(0).choices(common, k=min(_TRIAL_TOKENS, self.max_length)))

    def _trial_span(self, ids: tuple[int, ...]) -> Any:
        return Span((self.encoder.start, *ids[:-1]), ids)

    def _scores(self, span: Span) -> torch.Tensor:
        return self.scorer().field([span], "logp")

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Call `.model` inside this: its weights may be sharded, or of mixed formats."""
        weights = usable_weights(self.model, half_dtype(self.model))
        with weights, any_length_attention(), autocast(self.device, self.products):
            yield

    def copy(self, trained: Collection[str], dtype: torch.dtype = torch.float32) -> Self:
        """A copy with its own version of the `trained` parameters. It shares the others."""
        twin = copy.copy(self)
        twin.model = parameters.copy_model(self.model, trained, dtype=dtype)
        return twin

    def whole(self, device: str | None = None) -> Self:
        """The model itself, or if it is sharded a copy that has all its weights, on `device`."""
        if not sharding.units(self.model):
            return self
        twin = self.copy(())
        sharding.gather(twin.model, device)
        return twin

    def merged(self, device: str | None = None) -> Self:
        """A copy that owns all its weights in fp32, with any adapter merged in."""
        twin = copy.copy(self)
        twin.model = lora.merged(self.whole().model, device).to(device).requires_grad_()
        for name in vars(self):  # what was found out about this model may not hold for the copy
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(twin, name)
        return twin

    def plain_weights(self) -> dict[str, torch.Tensor]:
        """The weights by name, with any adapter merged in. Only read them: they may be its own."""
        is_plain = not lora.is_adapted(self.model) and not quantization.layers(self.model)
        return dict((self.whole() if is_plain else self.merged()).model.named_parameters())

    def __add__(self, vector: Vector) -> Self:
        if not isinstance(vector, Vector):
            raise InputError(
                f"A model takes a kit.Vector, such as a - b, and not a {type(vector).__name__}."
            )
        own = dict(self.model.named_parameters())
        if own.keys() >= vector.keys() and not quantization.layers(self.model):
            edited = self.whole().copy(vector.keys())
        else:
            edited = self.merged()
        weights = Vector(dict(edited.model.named_parameters())).unscaled
        check_fits(weights, vector.unscaled, "The model and the vector")
        for name, change in vector.unscaled.items():
            weights[name].add_(change.to(weights[name]), alpha=vector.scale)
        edited.lineage = (*self.lineage, "edited")
        edited.history = (*self.history, {"name": "edited"})
        return edited

    @overload
    def __sub__(self, other: "Model") -> Vector: ...
    @overload
    def __sub__(self, other: Vector) -> Self: ...
    def __sub__(self, other: Any) -> Any:
        if isinstance(other, Model):
            return Vector(self) - Vector(other)
        return self + (-other if isinstance(other, Vector) else other)

    def fingerprint(self) -> str:
        """Changes whenever the weights, the configuration, the tokenizer or the template do."""
        config = configuration(self.model.config)
        text = [
            self.encoder.prompt_text("a"),
            self.encoder.spans("a", ["b"]),
            vocabulary_key(self.tokenizer),
        ]
        scales = {
            name: [getattr(settings, key, None) for key in ("r", "lora_alpha", "use_rslora")]
            for name, settings in getattr(self.model, "peft_config", {}).items()
        }
        return fingerprint(parameters.digest(self.model), config, text, scales, self.max_length)

    def save(self, path: PathLike, *, merge: bool = True) -> None:
        """Write a folder that the kit and plain `from_pretrained` open, with the template.

        path: the folder. An earlier save there is replaced, and other files are left alone.
        merge: True merges any LoRA adapter into the weights, which are then saved in fp32; a tied
            embedding and head that it adapts become two matrices. With weights of 16 bits or
            fewer, merging changes the scores, and a warning gives any change above 1e-4.
            False saves the adapter alone, for `kit.load` or peft, and so keeps the model as it is.
            That is refused unless the weights under it are those that its base's name opens,
            though a changed embedding or head is saved with it.

        The saved generation config lists every token at which the kit stops. To use an adapter in
        peft, pass that config to `generate`, and quantise the base as it was. Merging a quantised
        model takes 4 bytes per parameter in the host's memory and on disk. A sharded model is
        gathered in the first process's host memory, one weight at a time.
        """
        from transformers import GenerationConfig

        if not merge and not lora.is_adapted(self.model):
            raise InputError(
                "merge=False saves an adapter, and this model has none. Load it with lora=."
            )
        gathered = self.whole("cpu" if distributed.is_main() else "meta")
        with new_folder(path, marker=SETTINGS_FILE) as folder, hub_bars_off():
            if not distributed.is_main():
                return
            settings = {
                "template": dataclasses.asdict(self.template),
                "max_length": self.max_length,
                "history": self.history,
            }
            if merge:
                model = gathered._to_save().model
                # transformers refuses some published settings, such as Llama-2-chat's.
                with replaced(model, "generation_config", GenerationConfig()):
                    model.save_pretrained(folder)
            else:
                settings |= lora.save(gathered.model, folder, path, self.allow_pickle)
            self._save_generation_config(folder)
            self.tokenizer.save_pretrained(folder)
            write_versioned(folder / SETTINGS_FILE, "model", FORMAT_VERSION, settings)

    def _to_save(self) -> Self:
        """The model as a checkpoint can hold it: in one dtype, with no adapter."""
        half, packed = half_dtype(self.model), quantization.layers(self.model)
        # Rounding the trained weights to 16 bits would undo small updates.
        mixed = half and any(each.dtype == torch.float32 for each in self.model.parameters())
        if not (mixed or packed or hasattr(self.model, "merge_and_unload")):
            return self
        twin = self.merged("cpu")
        if half or packed:
            self._warn_of_rounding(twin)
        return twin

    @torch.no_grad()
    def _warn_of_rounding(self, twin: "Model") -> None:
        """Say how far `twin`'s scores are from this model's, on trained rows if there are any.

        Those move most: 16-bit sums lose part of a small update, and fp32 gives it its full effect.
        """
        spans = [
            Span.after(span.prompt, span.targets[:_TRIAL_TOKENS])
            for example in self.trained_on
            for span in example.spans.values()
            if isinstance(span, Span)
        ]
        tokens = "tokens that it was trained on"
        if not spans:
            spans = [self._trial_span(self._trial_ids())]
            tokens = "random tokens (trained ones can move far more)"
        moved = torch.cat([twin._scores(span) - self._scores(span).cpu() for span in spans]).abs()
        if moved.max() <= _NOTICEABLE:
            return
        exact = " merge=False keeps the model as it is." if lora.is_adapted(self.model) else ""
        warn(
            "The model is saved in fp32, and scores differently than it did with 16-bit or"
            f" quantised weights. The scores of {len(moved)} {tokens} move by {moved.mean():.2g} on"
            f" average, and by up to {moved.max():.2g}.{exact}"
        )

    def _save_generation_config(self, folder: Path) -> None:
        """The makers' settings, with every token at which the kit stops."""
        config = copy.deepcopy(getattr(self.model, "generation_config", None))
        if config is None:
            return
        ends = end_tokens(config)
        if missing := sorted(self.encoder.stop_ids.difference(ends)):
            config.eos_token_id = [*ends, *missing]
        config.to_json_file(folder / GENERATION_FILE, keys_to_pop=["compile_config"])
