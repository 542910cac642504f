"""The base class of language, reward and sentence-pair models: all that training needs."""

import copy
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, overload
from unittest.mock import patch

import torch

from kit.core.rows import Row, Span
from kit.core.template import Template
from kit.model import lora, parameters, quantization, sharding, structure
from kit.model.identity import configuration, vocabulary_key
from kit.model.scoring.capabilities import ModelCapabilities
from kit.model.scoring.precision import autocast, fast_dtype, half_dtype, usable_weights
from kit.model.scoring.scorer import Scorer
from kit.model.vector import Vector, check_fits, check_same_buffers
from kit.utils import distributed
from kit.utils.errors import InputError, check_count, check_name, check_type
from kit.utils.hashing import fingerprint
from kit.utils.introspection import module_state
from kit.utils.process_settings import attention_settings
from kit.utils.storage import PathLike

PUBLIC_MEMBERS = "model tokenizer template max_length device name history length save"
_NO_LIMIT = 1 << 20
_TRIAL_TOKENS, _COMMON_IDS = 64, 5000
# bf16 moves SmolLM2 and GPT-2 by about 0.02. It moves the small Pythias by 0.15 or more, and spoils
# their gradients.
MOST_ROUNDING = 0.08


class _CannotGenerate(InputError, AttributeError):
    """It is an `AttributeError` too, so that `hasattr(model, "generate")` is False."""


def resolve_max_length(model: Any, max_length: int | None) -> int:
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
    history: tuple[Mapping[str, Any], ...] = ()
    # Whether its base may be read from .bin files again, as saving an adapter needs.
    allow_pickle = False
    products: torch.dtype | None = None  # the format of matrix products, if not the weights' own
    _no_generation: str  # what a model that cannot generate says when it is asked to

    def __init__(self, model: Any, tokenizer: Any, encoder: Any) -> None:
        if any(parameter.is_meta for parameter in model.parameters()):
            raise InputError(
                "Some of the model's weights are offloaded, and the kit needs them all on one"
                " device. Load it without device_map; to make it fit, use kit.load(..., lora=True)"
                " with a 16-bit dtype or bits=4."
            )
        quantization.keep_layout(model)
        structure.mark_fp32_weights(model)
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
        if revision := parameters.loaded_with(self.model).get("revision"):
            loaded += f"@{revision}"
        return f"{loaded} [{', '.join(self.lineage)}]" if self.lineage else loaded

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
        return work(items) if self.sharded else distributed.map_across_ranks(work, items)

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
        """The relative error in the final hidden states when matrix products use `dtype`."""
        spans = [self._trial_span(self._trial_ids())]
        exact, rough = (self.scorer(each).field(spans, "final").float() for each in (None, dtype))
        return ((rough - exact).norm() / (exact - exact.mean(0)).norm()).item()

    def compute_dtype(self, precision: str) -> torch.dtype | None:
        """The format of the matrix products at that precision, or None for that of the weights."""
        check_name("precision", precision, ["auto", "fp32", "bf16"])
        if precision != "auto":
            return torch.bfloat16 if precision == "bf16" else None
        fast = fast_dtype(self.device)
        # Beside 16-bit weights there is no fp32 to fall back on, and fp16 is finer than bf16.
        if fast is None or (half := half_dtype(self.model)) == torch.float16:
            return None
        return fast if half or self.rounding(fast) <= MOST_ROUNDING else None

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

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Call `.model` inside this: its weights may be sharded, or of mixed formats."""
        weights = usable_weights(self.model, half_dtype(self.model))
        # The loss that balances experts fails on a cached step, and nothing here reads it.
        routing = patch.dict(vars(self.model.config.get_text_config()), output_router_logits=False)
        with weights, routing, attention_settings(), autocast(self.device, self.products):
            yield

    def copy(self, trained: Collection[str], dtype: torch.dtype = torch.float32) -> Self:
        """A copy with its own version of the `trained` parameters. It shares the others."""
        twin = copy.copy(self)
        twin.model = parameters.copy_model(self.model, trained, dtype=dtype)
        return twin

    def whole(self, device: str | None = None) -> Self:
        """The model itself, or if it is sharded a copy that has all its weights, on `device`."""
        if not sharding.sharded_blocks(self.model):
            return self
        twin = self.copy(())
        sharding.gather(twin.model, device)
        return twin

    def merged(self) -> Self:
        """A copy that owns all its weights in fp32, with any adapter merged in."""
        twin = copy.copy(self)
        twin.model = lora.merge_adapter(self.whole().model).requires_grad_()
        for name in vars(self):  # what was found out about this model may not hold for the copy
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(twin, name)
        return twin

    def plain_weights(self) -> dict[str, torch.Tensor]:
        """The weights by name, with any adapter merged in. Only read them: they may be its own."""
        is_plain = not lora.is_adapted(self.model) and not quantization.layers(self.model)
        return dict((self.whole() if is_plain else self.merged()).model.named_parameters())

    def __add__(self, vector: Vector) -> Self:
        check_type(vector, Vector, "A model takes a kit.Vector, such as a - b")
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
        edited.history = (*self.history, {"name": "edited", "method": "edited"})
        return edited

    @overload
    def __sub__(self, other: "Model") -> Vector: ...
    @overload
    def __sub__(self, other: Vector) -> Self: ...
    def __sub__(self, other: Any) -> Any:
        if isinstance(other, Model):
            check_same_buffers(self.model, other.model)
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

    def key_parts(self) -> list[Any]:
        """For `exact_key`: the fingerprint, and what else decides how it computes and trains."""
        trained = [name for name, weight in self.model.named_parameters() if weight.requires_grad]
        stop_ids = sorted(getattr(self.encoder, "stop_ids", ()))
        return [self.fingerprint(), module_state(self.model), trained, stop_ids]

    def save(self, path: PathLike, *, merge: bool | None = None) -> None:
        """Write a folder that `kit.load(path)` opens as this very model, with its template.

        path: the folder. An earlier save there is replaced, and other files are left alone.
        merge: by default a LoRA adapter is merged only into fp32 weights, where that is exact. Over
            16 bits or fewer it is saved as an adapter. If no name opens the weights under it, they
            go into the subfolder `base`. The base still knows all that the adapter has unlearned.
            True always writes plain fp32 weights in place of an adapter or quantised ones, even
            where that changes the scores. A tied embedding and head that are adapted become two.
            False writes the adapter alone, with any changed embedding or head, or else is refused.

        A model with a hook, a replaced layer, a disabled adapter or any other change that a
        checkpoint cannot hold is refused. Of the `history`, only built-in methods' names, numbers
        and the status are written.

        A folder with no adapter also opens with plain `from_pretrained`. To use an adapter in peft,
        load the base in the same dtype and bits, and pass the saved generation config to
        `generate`: it lists every token at which the kit stops. Merging takes 4 bytes per parameter
        in the host's memory and on disk. A sharded model is gathered in the first process's host
        memory, one weight at a time.
        """
        from kit.model.saving import save

        save(self, path, merge)
