"""Opens a model from the Hugging Face hub or a folder."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from kit.core.encoding import check_vocabulary
from kit.core.template import Template
from kit.model import adapter_files, parameters, quantization, sharding, structure
from kit.model import lora as adapters
from kit.model.lm import LM
from kit.model.saving import FORMAT_VERSION, GENERATION_FILE, SETTINGS_FILE
from kit.model.tokenizer import as_tokenizer
from kit.utils import distributed
from kit.utils.errors import (
    InputError,
    check_count,
    check_name,
    check_several_processes,
    error_context,
    first_line,
)
from kit.utils.hub import hub_is_unreachable
from kit.utils.out_of_memory import frees_memory
from kit.utils.storage import PathLike, as_path, local_name, open_versioned, read_json, recover

_DTYPES = {
    "float32": torch.float32,
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
    "fp32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
}
_FILES = "Give a folder that holds config.json and the weights, or a name on the Hugging Face hub."
_NO_TOKENIZER = "Its tokenizer does not open. Name another with tokenizer= (--tokenizer)."
_NO_SAFETENSORS = (
    "Only safetensors weights are read. If it has .bin files, which are pickles, and you trust"
    " them, give allow_pickle=True (--allow-pickle)."
)


@frees_memory("while loading the model. Pass a 16-bit dtype or bits=4, or choose a smaller one.")
def load(
    name_or_path: PathLike,
    *,
    revision: str | None = None,
    tokenizer: Any = None,
    template: str | Template = "auto",
    lora: Any = None,
    bits: int | None = None,
    dtype: str | torch.dtype | None = None,
    device: str | torch.device | None = None,
    max_length: int | None = None,
    allow_pickle: bool = False,
    shard: bool = False,
) -> LM:
    """Load a causal language model, or an image-and-text model to use on text, with dropout off.

    Code that comes with a model is never run. Weights that do not fit their config are refused. If
    the hub does not answer within `HF_HUB_ETAG_TIMEOUT` seconds, the cache is used;
    `HF_HUB_OFFLINE=1` skips the question.

    name_or_path: a name on the Hugging Face hub, or a folder. An adapter, saved by the kit or by
        peft, is put on its base and can train on. The kit's is refused if that base has changed;
        if it has moved, edit `base_model_name_or_path` in `adapter_config.json`.
    revision: a branch, tag or commit of a hub model. The model's `.name` then ends in "@" and the
        revision. An adapter's base opens at the revision that the adapter was saved with.
    tokenizer: a name, a folder or a tokenizer, to use instead of the checkpoint's own. A checkpoint
        with no tokenizer files needs it.
    template: a `kit.Template`, "plain", or "auto", which takes the one saved with the model, else
        the chat template, else "plain".
    lora: True (rank 16 on the text model's linear layers and experts), a rank, a mapping of
        `peft.LoraConfig` arguments, or a `LoraConfig`. Only the adapter trains. One with
        `ensure_weight_tying=True` cannot be copied or merged.
    bits: 4 (NF4) or 8 (LLM.int8), to quantise the frozen weights with bitsandbytes; train them
        with `lora`. A quantised checkpoint needs none, and an adapter opens with those that it was
        saved with. In 8 bits, a row's score depends a little on the rows beside it.
    dtype: "float32", "bfloat16", "float16", their short forms such as "bf16", or a torch dtype. It
        defaults to the one that the kit saved the model in, else to fp32. Whatever trains becomes
        fp32, unless the run has `memory="lean"`.
    device: by default CUDA if there is one (under a launcher, this process's own), else the CPU.
    max_length: the longest row in tokens, and the window into which texts are cut. It defaults to
        the one saved with the model, else to the model's context.
    allow_pickle: also open `.bin` weights, which are pickles. Without it only safetensors are read.
    shard: under a launcher, keep only this process's share of each weight. The model stays sharded
        through training, evaluation and saving, and every process must make the same calls on it.

    Returns a `kit.LM`.

    >>> lm.save("model")
    >>> kit.load("model", max_length=64).max_length
    64
    """
    from transformers import GenerationConfig

    if isinstance(name_or_path, torch.nn.Module):
        raise InputError(
            "kit.load takes a name or a folder. Wrap a loaded model as kit.LM(model, tokenizer)."
        )
    if shard:
        check_several_processes()
    name_or_path = local_name(name_or_path)
    recover(name_or_path)
    if revision is not None and as_path(name_or_path).exists():
        raise InputError(f"{name_or_path} is a folder, and only a model on the hub has a revision.")
    offline = hub_is_unreachable(name_or_path)
    name = adapter_files.download_adapter(name_or_path, revision, offline, allow_pickle)
    saved, base = read_settings(name), adapter_files.base_name(name)
    dtype = _dtype(dtype or saved.get("dtype"))
    if template == "auto" and saved:
        template = Template(**saved["template"])
    if base and adapters.is_wanted(lora):
        raise InputError(
            f"{name_or_path} is an adapter already. Leave out lora= to train it on, or save it"
            " with merge=True."
        )
    if base:  # the revision that was asked for is the adapter's
        revision = read_json(as_path(name) / adapter_files.CONFIG_FILE).get("revision")
    if base and tokenizer is None and (as_path(name) / "tokenizer_config.json").is_file():
        tokenizer = name
    # In its file's own format a weight is only mapped, so a process reads no rows but its own. An
    # adapter takes its format from its base, which must then have the final one.
    mapped = shard and not base and not adapters.is_wanted(lora)
    model, tokenizer, _ = load_pretrained(
        None,
        base or name,
        dtype,
        "cpu" if shard else device,
        as_stored=mapped,
        allow_pickle=allow_pickle,
        tokenizer=tokenizer,
        quantization_config=quantization.config(bits, saved.get("quantization"), dtype),
        offline=None if base else offline,
        revision=revision,
    )
    if base:
        if (as_path(name) / GENERATION_FILE).is_file():
            model.generation_config = GenerationConfig.from_pretrained(name)
        model = adapter_files.load_adapter(model, name, saved, len(tokenizer), allow_pickle)
    elif adapters.is_wanted(lora):
        model = adapters.add_adapter(model, lora)
    if shard:
        structure.mark_fp32_weights(model)
        sharding.shard(model, resolve_device(device), dtype if mapped else None)
        model.config.dtype = dtype
    max_length = saved.get("max_length") if max_length is None else max_length
    lm = LM(model, tokenizer, template=template, max_length=max_length)
    lm.allow_pickle, lm.history = allow_pickle, tuple(saved.get("history", ()))
    return lm


def read_settings(name_or_path: PathLike) -> dict[str, Any]:
    file = as_path(name_or_path) / SETTINGS_FILE
    if not file.is_file():
        return {}
    with (
        open_versioned(file, SETTINGS_FILE, "model", FORMAT_VERSION) as saved,
        error_context(f"{file} is damaged"),
    ):
        Template(**saved["template"])
        check_count("max_length", saved["max_length"], least=2)
    return saved


def load_pretrained(
    kind: Any,
    name_or_path: PathLike,
    dtype: str | torch.dtype | None = None,
    device: str | torch.device | None = None,
    *,
    allow_pickle: bool = False,
    tokenizer: Any = None,
    quantization_config: Any = None,
    offline: bool | None = None,
    as_stored: bool = False,
    revision: str | None = None,
    new: Collection[str] = (),
    **options: Any,
) -> tuple[Any, Any, set[str]]:
    """A model, its tokenizer, and the names of the weights that its files lack.

    Code that comes with a model is never run.

    kind: a transformers class, or None for the one that writes text.
    quantization_config, revision, options: as for `from_pretrained`.
    offline: whether the hub is out of reach, if that is known.
    as_stored: keep the format of the weights' files, in place of `dtype`.
    new: the weights that may be lacking. Any other would be random, and is refused.
    """
    from transformers import AutoConfig, AutoTokenizer
    from transformers.quantizers import AutoQuantizationConfig

    name, place = local_name(name_or_path), resolve_device(device)
    options["dtype"] = _dtype(dtype)
    recover(name)
    offline = hub_is_unreachable(name) if offline is None else offline
    source = {"trust_remote_code": False, "local_files_only": offline, "revision": revision}
    with _explain_errors(name, offline, _FILES):
        config = AutoConfig.from_pretrained(name, **source)
    if tokenizer is None:
        with _explain_errors(name, offline, _NO_TOKENIZER):
            tokenizer = AutoTokenizer.from_pretrained(name, **source)
    tokenizer = as_tokenizer(tokenizer)
    with error_context(name):
        _check_fit(tokenizer, config.get_text_config())

    if as_stored:
        config.dtype = None  # or "auto" would trust it, and it may not be that of the files
        options |= {"dtype": "auto", "config": config}
    stored = getattr(config, "quantization_config", None) or {}
    if stored and quantization_config is not None:
        same_bits = "load_in_4bit" if quantization_config.load_in_4bit else "load_in_8bit"
        if not stored.get(same_bits):
            raise InputError(f"{name} is quantised already, in another way. Leave out bits=.")
        quantization_config = None
    if stored.get("quant_method") == "bitsandbytes":
        quantization.require()
    loaded_with = {"revision": revision}
    # Left packed, these would run through kernels that transformers fetches from the hub.
    if stored.get("quant_method") in ("mxfp4", "fp8"):
        stored["dequantize"] = True
        loaded_with["quantization_config"] = AutoQuantizationConfig.from_dict(stored)
    if stored or quantization_config is not None:
        options["device_map"] = {"": place}  # packed weights are made on their device
    if quantization_config is not None:
        options["quantization_config"] = quantization_config
    with _explain_errors(name, offline, _FILES):
        model, report = parameters.read(
            kind or _text_model_class(config),
            name,
            offline=offline,
            allow_pickle=allow_pickle,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **options | loaded_with,
        )
    unfit = report["missing_keys"].difference(new) | {key[0] for key in report["mismatched_keys"]}
    # Other kinds of model, and the text part of an image-and-text one, leave layers behind on
    # purpose. What is not a layer's weight is an old checkpoint's attention mask or the like.
    if kind is None and model.config.model_type == config.model_type:
        unfit |= {key for key in report["unexpected_keys"] if key.endswith(".weight")}
    if unfit:
        raise InputError(
            f"{name} does not fit a {type(model).__name__}: {min(unfit)} is missing, left over or"
            " of another shape. Check its config.json. A reward model is a classifier with one"
            " label, and opens with kit.rewards.load."
        )
    model.loaded_with = loaded_with  # what, beside its name, opens the same weights again
    return model if "device_map" in options else model.to(place), tokenizer, report["missing_keys"]


def _text_model_class(config: Any) -> Any:
    """transformers lists some models, such as Ministral 3, only as image-and-text models."""
    import transformers

    if type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or config.is_encoder_decoder:
        return transformers.AutoModelForCausalLM
    return transformers.AutoModelForImageTextToText


@contextmanager
def _explain_errors(name: str, offline: bool, advice: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, ImportError) as error:
        if isinstance(error, ImportError):
            advice = "It needs a package that is not installed."
        elif "named model.safetensors " in str(error):
            advice = _NO_SAFETENSORS
        if offline and isinstance(error, OSError):
            advice = (
                "It is no folder, the cache has no whole copy, and the hub is out of reach. Check"
                " the network, HF_HUB_OFFLINE and HF_ENDPOINT. Or fetch it elsewhere with `hf"
                f" download {name} --local-dir FOLDER`, and give that folder. {advice}"
            )
        raise InputError(
            f"Cannot load the model {name!r}. {advice} ({first_line(error)})"
        ) from error


def _check_fit(tokenizer: Any, config: Any) -> None:
    check_vocabulary(tokenizer)
    # Added tokens do not count: some published tokenizers have a few that their model lacks.
    own = len(tokenizer) - len(tokenizer.added_tokens_decoder)
    rows = getattr(config, "vocab_size", None)
    if rows is not None and own > rows:
        raise InputError(
            f"The tokenizer has {len(tokenizer)} tokens and the model {rows}, so it is another"
            " model's. Give the right one with tokenizer= (--tokenizer)."
        )


def _dtype(dtype: str | torch.dtype | None) -> Any:
    if not isinstance(dtype, str):
        return dtype or torch.float32
    check_name("dtype", dtype, _DTYPES)
    return _DTYPES[dtype]


def resolve_device(device: str | torch.device | None) -> torch.device:
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if str(device) == "cuda" and (number := distributed.local_gpu()) is not None:
        device = f"cuda:{number}"
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, NotImplementedError):
        raise InputError(f"There is no device {str(device)!r} on this machine.") from None
