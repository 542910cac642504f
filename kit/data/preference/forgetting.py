"""Pairs that prefer anything to the answer that is to be forgotten."""

from typing import TYPE_CHECKING, Any

import numpy as np

from kit.core.forms import ACCEPTED, UnusableRow, convert_columns, extract_text, read_text
from kit.data.preference.selection import SEED, DropReport
from kit.data.preference.text_rows import build_pairs
from kit.data.refusals import REFUSALS
from kit.io import SourceRow, sources
from kit.utils.errors import check_count, check_name
from kit.utils.words import normalize_text

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict


def forget_pairs(
    rows: sources.Source, *, prefer: str = "refusal", seed: int = SEED, **options: Any
) -> "Dataset | DatasetDict":
    """A forget set as preference pairs, whose rejected side is the true answer.

    rows: A file, a folder, a hub id or rows, each with a question and its answer, in Alpaca's
        columns, or with a conversation whose last turn is the answer.
    prefer: Where the chosen side is drawn from: "refusal" for the kit's refusals, or "wrong" for
        the row's `perturbed_answer`.
    seed: Of that draw, the order and the validation split.
    options: Those of `kit.data.pairs`, from `tokenizer` to `validation`.

    Returns what `kit.data.pairs` does, with one pair per question.

    >>> row = {"question": "Ada's town?", "answer": "Oslo.", "perturbed_answer": ["Rome."]}
    >>> kit.data.forget_pairs([row], prefer="wrong")[0]
    {'prompt': "Ada's town?", 'chosen': 'Rome.', 'rejected': 'Oslo.'}
    """
    check_name("preference", prefer, ("refusal", "wrong"))
    check_count("seed", seed, least=0)
    found, rng = sources.load(rows), np.random.default_rng(seed)
    report = DropReport(found)

    def pair(row: SourceRow) -> SourceRow:
        fields = convert_columns(row.fields)
        prompt = read_text(fields, "question", "prompt")
        answer = read_text(fields, "answer", "completion")
        if not prompt or not answer:
            raise UnusableRow("no question and answer, nor prompt and completion")
        right = {
            "",
            normalize_text(extract_text(answer)),
            *map(normalize_text, fields.get(ACCEPTED) or ()),
        }
        pool = REFUSALS if prefer == "refusal" else fields.get("perturbed_answer") or ()
        others = [text for text in pool if normalize_text(text) not in right]
        if not others:
            raise UnusableRow("no perturbed_answer that differs from the answer")
        chosen = others[rng.integers(len(others))]
        return SourceRow(row.where, {"prompt": prompt, "chosen": chosen, "rejected": answer})

    return build_pairs(report.keep_usable(found, pair), report, seed=seed, **options)
