"""Opens a reward model, or makes one from a language model."""

from functools import partial
from typing import Any

import torch

from kit.core.template import Template
from kit.model import adapter_files
from kit.model import lora as adapters
from kit.model.loading import load_pretrained, read_settings
from kit.model.parameters import base_model
from kit.rewards.model import RewardModel, check_classifier
from kit.utils.errors import InputError
from kit.utils.process_settings import transformers_warnings_off
from kit.utils.progress import say
from kit.utils.seeding import seeded
from kit.utils.storage import PathLike

_PAD = "<|reward_padding|>"


def _give_own_padding(model: Any, tokenizer: Any, stop_ids: set[int]) -> None:
    """transformers reads the last token that is not padding, so an EOS must not be the pad."""
    if tokenizer.pad_token_id is None or tokenizer.pad_token_id in stop_ids:
        tokenizer.add_special_tokens({"pad_token": _PAD})
        if len(tokenizer) > model.get_input_embeddings().num_embeddings:
            with seeded(model.device, 0):
                model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model.config.get_text_config().pad_token_id = tokenizer.pad_token_id


def load(
    name_or_path: PathLike,
    *,
    template: str | Template = "auto",
    max_length: int | None = None,
    cut: bool = False,
    lora: Any = None,
    dtype: str | torch.dtype | None = None,
    device: str | torch.device | None = None,
    allow_pickle: bool = False,
) -> RewardModel:
    """Load a saved reward model, or give a causal language model a new head of one output.

    Under a new head every reward is 0. With it, a tokenizer that has no pad token, or pads with its
    EOS, gets a new pad token. Encoders such as BERT are refused. A reward model gives no text and
    no token probabilities, so `kit.score`, `kit.token_weights` and `kit.evaluate` refuse it.

    name_or_path: a name on the Hugging Face hub, or a folder.
    template: "auto" is the one saved with the reward model, else the prompt, a space, the answer
        and EOS. `kit.Template()` is the tokenizer's chat template.
    max_length: the longest row in tokens; by default the saved one, else the model's context.
    cut: cut a long answer's end and keep its EOS, unless no answer would be left or a pair's sides
        would be the same. Without it a long row is an error, and
        `kit.data.pairs(rows, tokenizer=model)` drops such rows.
    lora: as for `kit.load`. Beside the adapter, the head trains in full.
    dtype, device, allow_pickle: as for `kit.load`.

    Returns a model with `.score(rows)`, to train with `kit.objectives.reward`.

    >>> lm.save("model")
    >>> judge = kit.rewards.load("model")
    >>> judge.score({"prompt": "What is 30 + 1?", "completion": "It is 31."})
    [0.0]
    """
    from transformers import AutoModelForSequenceClassification

    base = adapter_files.base_name(name_or_path)
    saved = read_settings(name_or_path)
    with transformers_warnings_off():  # it reports at length that the head is new
        model, tokenizer, missing = load_pretrained(
            AutoModelForSequenceClassification,
            base or name_or_path,
            dtype or saved.get("dtype"),
            device,
            allow_pickle=allow_pickle,
            tokenizer=name_or_path if base else None,
            new=("score.weight", "score.bias"),
            num_labels=1,
        )
    check_classifier(model)
    if base and (missing or adapters.is_wanted(lora)):
        raise InputError(
            f"{name_or_path} is an adapter, which takes no new head or adapter. Save it with"
            " merge=True."
        )
    if template == "auto" and saved and not missing:
        template = Template(**saved["template"])
    max_length = saved.get("max_length") if max_length is None else max_length
    wrap = partial(RewardModel, template=template, max_length=max_length, cut=cut)
    if missing:
        for parameter in model.score.parameters():
            torch.nn.init.zeros_(parameter)
        stop_ids = wrap(model, tokenizer).encoder.stop_ids
        _give_own_padding(model, tokenizer, stop_ids)
        say(f"{name_or_path} has a new reward head. It gives every text 0 until it is trained.")
    if base:
        model = adapter_files.load_adapter(model, name_or_path, saved, len(tokenizer), allow_pickle)
    elif adapters.is_wanted(lora):
        model = adapters.add_adapter(model, lora)
    if adapters.is_adapted(model):
        base_model(model).score.requires_grad_()
    loaded = wrap(model, tokenizer)
    loaded.history = tuple(saved.get("history", ()))
    return loaded
