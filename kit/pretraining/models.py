"""BERT-style models that `kit.train` takes like any other."""

from functools import cached_property
from typing import Any

import torch

from kit.model import parameters
from kit.model.base import PUBLIC_MEMBERS, Model
from kit.model.loading import load_pretrained, read_settings, resolve_device
from kit.model.scoring.capabilities import ModelCapabilities
from kit.model.tokenizer import as_tokenizer
from kit.pretraining.building import read_layout
from kit.pretraining.encoding import PairEncoder, PairSpan
from kit.pretraining.scoring import PairScorer, examine_heads
from kit.utils.errors import InputError, check_count
from kit.utils.hashing import fingerprint
from kit.utils.public import public
from kit.utils.seeding import seeded
from kit.utils.storage import PathLike


@public(PUBLIC_MEMBERS)
class PairLM(Model):
    """A model with a masked-token head and a sentence-relation head, and with dropout off.

    `.model`, `.tokenizer`, `.max_length`, `.device`, `.name`, `.history`, `.length` and `.save` are
    as on a `kit.LM`. Its rows come tokenised, so `.template` is the plain one and has no effect.
    """

    encoder: PairEncoder
    _no_generation = (
        "A sentence-pair model fills in masked tokens, and cannot generate."
        " See kit.pretraining.view."
    )

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.capabilities = examine_heads(model.eval())  # first, since it may refuse the model
        config = model.config
        encoder = PairEncoder(tokenizer, config.max_position_embeddings, config.type_vocab_size)
        super().__init__(model, tokenizer, encoder)

    @cached_property
    def capabilities(self) -> ModelCapabilities:
        return examine_heads(self.model)

    def scorer(self, dtype: torch.dtype | None = None) -> PairScorer:
        return PairScorer(self.model.eval(), self.capabilities, dtype)

    def _trial_span(self, ids: tuple[int, ...]) -> PairSpan:
        return PairSpan(ids, ids, (0,) * len(ids), tuple(range(len(ids))))

    def fingerprint(self) -> str:
        return fingerprint(
            parameters.digest(self.model), self.model.config.num_attention_heads, self.encoder.key
        )


def load(
    name_or_path: PathLike, *, device: str | torch.device | None = None, allow_pickle: bool = False
) -> PairLM:
    """Load a checkpoint with a masked-token head and a sentence-relation head.

    BERT and ALBERT have both. RoBERTa has no relation head, and is refused.

    name_or_path: a name such as "bert-base-uncased", or a folder such as one that `.save` wrote.
    device, allow_pickle: as for `kit.load`.

    Returns a model for `kit.train`, with dropout off.

    >>> import transformers
    >>> words = "[PAD] [UNK] [CLS] [SEP] [MASK] the lamp was lit ship passed it rained .".split()
    >>> tokenizer = transformers.BertTokenizer(vocab={word: n for n, word in enumerate(words)})
    >>> kit.pretraining.from_scratch(tokenizer, layers=1, width=16).save("bert")
    >>> bert = kit.pretraining.load("bert")
    """
    from transformers import AutoModelForPreTraining

    saved = read_settings(name_or_path)
    model, tokenizer, _ = load_pretrained(
        AutoModelForPreTraining, name_or_path, saved.get("dtype"), device, allow_pickle=allow_pickle
    )
    loaded = PairLM(model, tokenizer)
    loaded.history = tuple(saved.get("history", ()))
    return loaded


def from_scratch(
    tokenizer: Any,
    *,
    layers: int = 12,
    width: int = 768,
    heads: int | None = None,
    max_length: int = 512,
    seed: int = 0,
    device: str | torch.device | None = None,
) -> PairLM:
    """A BERT with random weights. The default size is BERT-base's.

    tokenizer: a fast tokenizer with a mask token, or the name or folder of one.
    layers, width: the number of blocks, and their hidden size.
    heads: the number of attention heads, which must divide `width`; by default one per 64 of it.
    max_length: the number of positions.
    seed: of the weights.
    device: as for `kit.load`.

    Returns a model for `kit.train`, with dropout off.

    >>> import transformers
    >>> words = "[PAD] [UNK] [CLS] [SEP] [MASK] the lamp was lit ship passed it rained .".split()
    >>> tokenizer = transformers.BertTokenizer(vocab={word: n for n, word in enumerate(words)})
    >>> bert = kit.pretraining.from_scratch(tokenizer, layers=1, width=16)
    """
    from transformers import BertConfig, BertForPreTraining

    check_count("layers", layers)
    check_count("heads", heads, optional=True)
    check_count("max_length", max_length, least=8)
    check_count("width", width, least=4)
    check_count("seed", seed, least=0)
    heads = heads or max(1, width // 64)
    if width % heads:
        raise InputError(f"width must be a multiple of heads, and {width} is none of {heads}.")
    tokenizer, place = as_tokenizer(tokenizer), resolve_device(device)
    config = BertConfig(
        vocab_size=read_layout(tokenizer).size,
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        intermediate_size=4 * width,
        max_position_embeddings=max_length,
        pad_token_id=tokenizer.pad_token_id,
    )
    with seeded(torch.device("cpu"), seed):
        return PairLM(BertForPreTraining(config).to(place), tokenizer)
