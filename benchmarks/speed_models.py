"""Random models and rows, which need no network and no files."""

import random
from typing import Any

import torch

# Llama models by width, blocks, MLP width, heads, key-value heads and vocabulary.
SHAPES = {
    "llama-3.2-1b": (2048, 16, 8192, 32, 8, 128_256),
    "llama-2-7b": (4096, 32, 11008, 32, 32, 32_000),
    "llama-2-7b / 32": (128, 32, 344, 4, 4, 1000),
    "llama-3-8b": (4096, 32, 14336, 32, 8, 128_256),
    "thin": (16, 16, 32, 2, 1, 256),
    "wide-vocabulary": (256, 4, 1024, 4, 2, 128_256),
    "small": (128, 4, 512, 4, 2, 8192),
    "tiny": (16, 9, 32, 2, 1, 256),
}
_UNTIED = ("llama-2-7b", "llama-2-7b / 32", "llama-3-8b")
# The mean and deviation of the tokens in a question and an answer of TOFU's forget10, by pythia's
# tokenizer.
QUESTION, ANSWER = (18.2, 5.2), (37.4, 13.3)
_WORDS = ["</s>", "<unk>", "Question", "Answer", ":"]
_TEMPLATE_TOKENS = 5  # "Question", "Answer", two colons and the terminator


def model_and_tokenizer(
    shape: str, device: str, dtype: torch.dtype = torch.float32, blocks: int | None = None
) -> tuple[Any, Any]:
    """The same weights in every process, and a tokenizer in which each word is a token."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

    width, depth, inner, heads, key_heads, vocabulary = SHAPES[shape]
    words = _WORDS + [f"w{number}" for number in range(len(_WORDS), vocabulary)]
    core = Tokenizer(
        models.WordLevel({word: number for number, word in enumerate(words)}, unk_token="<unk>")
    )
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    config = LlamaConfig(
        hidden_size=width,
        num_hidden_layers=blocks or depth,
        intermediate_size=inner,
        num_attention_heads=heads,
        num_key_value_heads=key_heads,
        vocab_size=vocabulary,
        tie_word_embeddings=shape not in _UNTIED,
        bos_token_id=None,
        eos_token_id=0,
    )
    torch.manual_seed(0)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    return model, PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="</s>", pad_token="</s>", unk_token="<unk>"
    )


def rows(count: int, shape: str, seed: int, length: int | None = None) -> list[dict[str, Any]]:
    """Rows of TOFU's lengths, or of exactly `length` tokens.

    Their words are random, so they share no prefix.
    """
    draw, made = random.Random(seed), []

    def text(size: int) -> str:
        return " ".join(f"w{draw.randrange(len(_WORDS), SHAPES[shape][-1])}" for _ in range(size))

    for _ in range(count):
        question, answer = (max(1, round(draw.gauss(*each))) for each in (QUESTION, ANSWER))
        answer = answer if length is None else length - question - _TEMPLATE_TOKENS
        made.append({"question": text(question), "answer": text(answer)})
    return made
