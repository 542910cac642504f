"""Copies of a text with one token replaced by a masked LM (after Mattern et al., 2023)."""

import os
import random
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import torch

from kit.evaluation.membership.texts import AuditText
from kit.model.loading import load_pretrained
from kit.utils.errors import InputError

_BATCH_TOKENS, _CONTEXT = 2048, 512
# Guesses to look through beyond those needed, since some are special tokens or the original again.
_SPARE = 64


class Rewriter:
    """Splices replacements into the original string, so the rest keeps its case and spaces."""

    def __init__(self, source: Any, device: torch.device) -> None:
        if isinstance(source, str | os.PathLike):
            from transformers import AutoModelForMaskedLM

            source = load_pretrained(AutoModelForMaskedLM, source, device=device)[:2]
        is_pair = isinstance(source, tuple | list) and len(source) == 2
        if not is_pair or not isinstance(source[0], torch.nn.Module):
            raise InputError(
                "masked_lm must be a name, a folder or a (model, tokenizer) pair, not"
                f" {source!r:.60}."
            )
        self.model: Any = source[0].eval()
        self.tokenizer = source[1]
        if getattr(self.tokenizer, "mask_token_id", None) is None or not self.tokenizer.is_fast:
            raise InputError(
                "masked_lm needs a fast tokenizer with a mask token, as BERT's and RoBERTa's are."
            )
        # RoBERTa's table of positions has two rows that no token can use.
        positions = getattr(self.model.config, "max_position_embeddings", _CONTEXT + 2) - 2
        self.context = min(_CONTEXT, positions, self.tokenizer.model_max_length)
        self.special = set(self.tokenizer.all_special_ids)
        self.uncased = self.tokenizer.tokenize("The") == self.tokenizer.tokenize("the")

    def copies(self, text: AuditText, count: int, seed: int) -> list[str]:
        """`count` copies of the text, each with another random token replaced by the best guess.

        A text with fewer tokens than that also uses the next best guesses.
        """
        whole, start = text.whole, len(text.whole) - len(text.text)
        found = self.tokenizer(
            whole, return_offsets_mapping=True, return_special_tokens_mask=True, verbose=False
        )
        body = [at for at, added in enumerate(found["special_tokens_mask"]) if not added]
        extents = {}
        for at in body:
            a, b = found["offset_mapping"][at]
            a = b - len(whole[a:b].lstrip())  # some tokenizers count the space before a word
            if start <= a < b:
                extents[at] = a, b
        # Seeded by the text, so that a row's score does not depend on the rows around it.
        places = random.Random(f"{seed} {whole}").sample(list(extents), min(count, len(extents)))
        guesses = self._guess_tokens(found["input_ids"], body, places, count + _SPARE)
        copies = []
        for number, (place, ids) in enumerate(zip(places, guesses, strict=True)):
            a, b = extents[place]
            share = len(range(number, count, len(places)))
            words = islice(self._spell_guesses(ids, whole[a:b]), share)
            copies += [whole[start:a] + word + whole[b:] for word in words]
        if not copies:
            raise InputError(
                f"{text.where}: the masked LM finds no token to replace in {text.text!r:.60}."
            )
        return copies

    @torch.no_grad()
    def _guess_tokens(
        self, ids: list[int], body: list[int], places: Sequence[int], most: int
    ) -> Iterator[list[int]]:
        """The likeliest ids at each masked place, given as much of the text as fits."""
        if not places:
            return
        first, last = body[0], body[-1] + 1
        size = min(last - first, self.context - first - len(ids[last:]))
        rows, masks = [], []
        for place in places:
            start = min(max(first, place - size // 2), last - size)
            row, mask = ids[:first] + ids[start : start + size] + ids[last:], first + place - start
            row[mask] = self.tokenizer.mask_token_id
            rows.append(row)
            masks.append(mask)
        step = max(1, _BATCH_TOKENS // len(rows[0]))
        for at in range(0, len(rows), step):
            batch = torch.tensor(rows[at : at + step], device=self.model.device)
            logits = self.model(input_ids=batch).logits
            logits = logits[range(len(batch)), masks[at : at + step], : len(self.tokenizer)]
            yield from logits.topk(min(most, logits.shape[1])).indices.tolist()

    def _spell_guesses(self, guesses: Sequence[int], original: str) -> Iterator[str]:
        seen = {"", original.casefold()}
        for token in guesses:
            word = self.tokenizer.decode([token]).strip().removeprefix("##")
            if token not in self.special and word.casefold() not in seen and "\ufffd" not in word:
                seen.add(word.casefold())
                yield word.capitalize() if self.uncased and original[0].isupper() else word
