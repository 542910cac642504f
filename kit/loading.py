"""Opens a model from the Hugging Face hub or a folder."""

import os
from typing import Any

import torch

from kit import adapters, processes
from kit.errors import InputError, at, check_count, first_line, unknown
from kit.lm import FORMAT_VERSION, LM, SETTINGS_FILE
from kit.out_of_memory import frees_memory
from kit.progress import hub_bars_off
from kit.reading.hub import out_of_reach
from kit.storage import PathLike, as_path, local_name, opening, read_json, recover
from kit.template import Template

_DTYPES = {
    "float32": torch.float32,
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
    "fp32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
}


@frees_memory("while loading the model. Pass dtype='bfloat16', or choose a smaller one.")
def load(
    name_or_path: PathLike,
    *,
    template: str | Template = "auto",
    lora: Any = None,
    dtype: str | torch.dtype | None = None,
    device: str | torch.device | None = None,
    max_length: int | None = None,
    allow_pickle: bool = False,
) -> LM:
    """Load a causal language model with dropout off, in fp32 unless `dtype` says otherwise.

    name_or_path: also a folder with a saved adapter, which is put on its base and can train on.
    template: "auto" takes the one saved with the model, else the chat template, else "plain".
    lora: True, a rank, a mapping of `peft.LoraConfig` arguments, or a `LoraConfig`. Only the adapter trains.
    device: CUDA if there is one (under a launcher, this process's own), else the CPU.
    allow_pickle: also open `.bin` weights. Without it only safetensors are read.
    """
    from transformers import AutoModelForCausalLM

    if isinstance(name_or_path, torch.nn.Module):
        raise InputError("kit.load takes a name or a folder. Wrap a loaded model as kit.LM(model, tokenizer).")
    name_or_path = local_name(name_or_path)
    recover(name_or_path)
    _refuse_classifier(name_or_path)
    saved = saved_settings(name_or_path)
    if template == "auto" and saved:
        template = Template(**saved["template"])
    base, new_adapter = adapters.base_of(name_or_path), lora is not None and lora is not False
    if base and new_adapter:
        raise InputError(f"{name_or_path} is an adapter already. Leave out lora= to train it on, or save it merged.")
    words = name_or_path if base and (as_path(name_or_path) / "tokenizer_config.json").is_file() else None
    model, tokenizer = pretrained(
        AutoModelForCausalLM, base or name_or_path, dtype, device, allow_pickle=allow_pickle, tokenizer_from=words
    )
    if base:
        model = adapters.attached(model, name_or_path, saved.get("base"), allow_pickle)
    elif new_adapter:
        model = adapters.added(model, lora)
    max_length = saved.get("max_length") if max_length is None else max_length
    return LM(model, tokenizer, template=template, max_length=max_length)


def _refuse_classifier(name_or_path: PathLike) -> None:
    """transformers would drop its head, and give it a language head that was never trained with it."""
    file = as_path(name_or_path) / "config.json"
    config = read_json(file) if file.is_file() else None
    names = config.get("architectures") if isinstance(config, dict) else None
    for name in names if isinstance(names, list) else ():
        if str(name).endswith("ForSequenceClassification"):
            raise InputError(
                f"{name_or_path} holds a {name}, not a language model. Open a reward model with kit.rewards.load."
            )


def saved_settings(name_or_path: PathLike) -> dict[str, Any]:
    file = as_path(name_or_path) / SETTINGS_FILE
    if not file.is_file():
        return {}
    with opening(file, SETTINGS_FILE, "model", FORMAT_VERSION) as saved, at(f"{file} is damaged"):
        Template(**saved["template"])
        check_count("max_length", saved["max_length"], least=2)
    return saved


def pretrained(
    kind: Any,
    name_or_path: PathLike,
    dtype: str | torch.dtype | None = None,
    device: str | torch.device | None = None,
    *,
    allow_pickle: bool = False,
    tokenizer_from: PathLike | None = None,
    **options: Any,
) -> tuple[Any, Any]:
    """A model of the transformers class `kind` and its tokenizer. Code that comes with a model is never run."""
    from transformers import AutoConfig, AutoTokenizer

    name, place = local_name(name_or_path), chosen_device(device)
    recover(name)
    if isinstance(dtype, str) and dtype not in _DTYPES:
        raise unknown("dtype", dtype, _DTYPES)
    options["dtype"] = _DTYPES[dtype] if isinstance(dtype, str) else dtype or torch.float32
    options["use_safetensors"] = None if allow_pickle else True
    if "FSDP_CPU_RAM_EFFICIENT_LOADING" in os.environ:
        # `accelerate launch --use_fsdp` sets it, and transformers then gives weights to the first process only.
        os.environ["FSDP_CPU_RAM_EFFICIENT_LOADING"] = "false"
    offline = out_of_reach(name)
    source = {"trust_remote_code": False, "local_files_only": offline}
    if offline:  # transformers looks for an adapter on the hub unless it is told a second time
        options["adapter_kwargs"] = {"local_files_only": True}
    try:
        with hub_bars_off():
            AutoConfig.from_pretrained(name, **source)
            tokenizer = AutoTokenizer.from_pretrained(str(tokenizer_from or name), **source)
            model = kind.from_pretrained(name, **source, **options)
    except (OSError, ValueError) as error:
        reason = first_line(error)
        if offline and isinstance(error, OSError):
            raise InputError(
                f"Cannot load the model {name!r}: it is no folder, the cache has no whole copy, and the hub is out of "
                "reach. Check the network, HF_HUB_OFFLINE and HF_ENDPOINT. Or fetch it elsewhere with "
                f"`hf download {name} --local-dir FOLDER`, and give that folder. ({reason})"
            ) from error
        raise InputError(
            f"Cannot load the model {name!r}. Give a folder that holds config.json and safetensors weights, or a name "
            f"on the Hugging Face hub; with no network, a name works only if it was downloaded before. ({reason})"
        ) from error
    return model.to(place), tokenizer


def chosen_device(device: str | torch.device | None) -> torch.device:
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if str(device) == "cuda" and (number := processes.local_gpu()) is not None:
        device = f"cuda:{number}"
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, NotImplementedError):
        raise InputError(f"There is no device {str(device)!r} on this machine.") from None
