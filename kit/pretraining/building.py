"""Cuts documents into units and writes them, one document at a time."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from kit.io import SourceRow, sources
from kit.model.identity import vocabulary_key
from kit.model.tokenizer import as_tokenizer
from kit.pretraining.store import ARRAYS, FILE, IDS, VERSION, Layout, Units
from kit.utils.errors import InputError, check_count, check_name, warn
from kit.utils.progress import bar, say
from kit.utils.storage import (
    PathLike,
    SavedElsewhere,
    as_path,
    new_folder,
    write_json,
    write_versioned,
)

_KINDS, _BLOCK = ("block", "sentence"), 254
_SENTENCE_END = re.compile(r"""[.!?]["'”’)\]]*\s+|[。！？]|\n\s*\n""")
_ABBREVIATION = re.compile(r"\b([A-Z]|Mrs?|Ms|Dr|St|Gen|Prof|Hon|No|vs?|e\.g|i\.e)\.\s+$")
EncodedUnit = tuple[list[int], list[bool]]  # token ids, and whether each begins a word


def split_sentences(text: str) -> list[str]:
    """Split at each stop that follows no initial or title, and precedes no small letter.

    >>> split_sentences('Mr. J. Lind left, etc. and so on. "Why?" Nobody knew')
    ['Mr. J. Lind left, etc. and so on.', '"Why?"', 'Nobody knew']
    """
    cuts = [
        found.end()
        for found in _SENTENCE_END.finditer(text)
        if not text[found.end() : found.end() + 1].islower()
        and not _ABBREVIATION.search(text, max(0, found.start() - 5), found.end())
    ]
    pieces = (text[a:b].strip() for a, b in itertools.pairwise([0, *cuts, len(text)]))
    return list(filter(None, pieces))


def read_layout(tokenizer: Any) -> Layout:
    """Read the special tokens and token types off the tokenizer's own encoding of a pair."""
    if not getattr(tokenizer, "is_fast", False) or tokenizer.mask_token_id is None:
        raise InputError(
            "Sentence pairs need a fast tokenizer with a mask token, such as that of"
            " bert-base-uncased."
        )
    pair = tokenizer("a", "a")
    ids, sides = pair["input_ids"], pair.sequence_ids()
    types = pair.get("token_type_ids", [0] * len(ids))
    ends = [len(sides) - sides[::-1].index(side) for side in (0, 1)]
    parts = [slice(0, sides.index(0)), slice(ends[0], sides.index(1)), slice(ends[1], len(ids))]
    if not ids[parts[0]]:
        raise InputError(
            "The tokenizer puts no token such as [CLS] before a pair, and the relation is read from"
            " that."
        )
    added = [token for token, entry in tokenizer.added_tokens_decoder.items() if entry.special]
    return Layout(
        around=[ids[part] for part in parts],
        around_types=[types[part] for part in parts],
        types=[types[sides.index(side)] for side in (0, 1)],
        mask=tokenizer.mask_token_id,
        special=sorted(
            {*tokenizer.all_special_ids, *added, *(token for part in parts for token in ids[part])}
        ),
        size=len(tokenizer),
        key=vocabulary_key(tokenizer),
    )


def _tokenize(tokenizer: Any, texts: list[str]) -> Iterator[EncodedUnit]:
    # A literal "[SEP]" in a document is ordinary text.
    encoded = tokenizer(texts, add_special_tokens=False, split_special_tokens=True, verbose=False)
    for number, ids in enumerate(encoded["input_ids"]):
        if ids:
            yield ids, [a != b for a, b in itertools.pairwise([-1, *encoded.word_ids(number)])]


def _cut_blocks(whole: EncodedUnit, size: int) -> Iterator[EncodedUnit]:
    """A block ends between words, since half a word would give the next block away."""
    (ids, starts), at = whole, 0
    while at < len(ids):
        end = next(
            (end for end in range(at + size, at, -1) if end >= len(ids) or starts[end]), at + size
        )
        yield ids[at:end], [True, *starts[at + 1 : end]]
        at = end


def _cut_document(record: SourceRow, tokenizer: Any, block: int | None) -> list[EncodedUnit]:
    if "text" not in record.fields:
        raise InputError(
            f"{record.place}: no column 'text' among {', '.join(record.fields)}. Name one with"
            " columns=."
        )
    text = record.fields["text"] or ""
    parts = text if isinstance(text, list) else [text]
    if not all(isinstance(part, str) for part in parts):
        raise InputError(
            f"{record.place}: 'text' must be a string or a list of sentences, not {text!r:.60}."
        )
    if block is not None:
        whole = _tokenize(tokenizer, [" ".join(parts)])
        return [unit for each in whole for unit in _cut_blocks(each, block)]
    if isinstance(text, str):
        parts = split_sentences(text)
    return list(_tokenize(tokenizer, parts or [""]))


def _write_units(
    folder: Path, records: Iterable[SourceRow], tokenizer: Any, block: int | None
) -> dict[str, int]:
    ids: list[str] = []
    tokens = count = blank = 0
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / f"{name}.bin").open("wb")) for name in ARRAYS}

        def append(name: str, values: Any) -> None:
            files[name].write(np.asarray(values, ARRAYS[name][0]).tobytes())

        for number, record in enumerate(bar(records, "Cutting documents", unit=" documents")):
            found = _cut_document(record, tokenizer, block)
            if not found:
                blank += 1
                continue
            for unit, starts in found:
                tokens += len(unit)
                append("tokens", unit)
                append("word_starts", starts)
                append("unit_ends", tokens)
                append("unit_docs", len(ids))
            count += len(found)
            append("doc_ends", count)
            ids.append(str(number if record.fields.get("id") is None else record.fields["id"]))
    if not ids:
        raise InputError(f"The source holds no text: it has {blank} row(s), all blank.")
    if blank:
        say(f"Left out {blank:,} blank document(s).")
    write_json(folder / IDS, ids)
    return {"documents": len(ids), "units": count, "tokens": tokens}


def units(
    source: sources.Source,
    tokenizer: Any,
    out: PathLike,
    *,
    unit: str = "block",
    block: int | None = None,
    split: str = "train",
    columns: Mapping[str, str] | None = None,
    config: str | None = None,
    cache_dir: PathLike | None = None,
) -> Units:
    """Cut documents into units, the passages of which pairs are made, and write them to a folder.

    Documents are read one at a time, unless `split` has a percentage or a negative bound. Blank
    ones are left out and counted.

    source: a file, a folder, a hub id or rows, with `text` as one string or a list of sentences,
        and optionally an `id`.
    tokenizer: a fast tokenizer with a mask token, or the name or folder of one.
    out: the folder, which `Units(out)` opens again. It must not hold the source. If the save fails
        after all is written, a warning names the folder that holds the units instead.
    unit: "block", for whole words up to `block` tokens; or "sentence", for each item of a list. A
        string is split into sentences by a plain rule that knows a few English abbreviations.
    block: 254 by default, so that two fit in 512 tokens.
    split, columns, config, cache_dir: as for `kit.data.text`.

    Returns the `Units`.

    >>> import transformers
    >>> words = "[PAD] [UNK] [CLS] [SEP] [MASK] the lamp was lit ship passed it rained .".split()
    >>> tokenizer = transformers.BertTokenizer(vocab={word: n for n, word in enumerate(words)})
    >>> documents = [{"text": "The lamp was lit. The ship passed. It rained."}]
    >>> units = kit.pretraining.units(documents, tokenizer, "units", unit="sentence")
    >>> len(units)
    3
    """
    check_name("unit", unit, _KINDS)
    if unit == "sentence" and block is not None:
        raise InputError("block is the size of unit='block', and cannot go with unit='sentence'.")
    check_count("block", block, optional=True)
    block = (block or _BLOCK) if unit == "block" else None
    tokenizer, out = as_tokenizer(tokenizer), as_path(out)
    sources.check_outside(sources.source_paths(source), out)
    layout = read_layout(tokenizer)
    read: Any = sources.stream if sources.can_stream(split) else sources.load
    try:
        with new_folder(out, marker=FILE, divert=True) as folder:
            records = read(source, split=split, columns=columns, config=config, cache_dir=cache_dir)
            counts = _write_units(folder, records, tokenizer, block)
            about = {"unit": unit, "block": block, "counts": counts, "layout": layout._asdict()}
            write_versioned(folder / FILE, "units", VERSION, about)
    except SavedElsewhere as error:
        warn(str(error))
        return Units(error.folder)
    return Units(out)
