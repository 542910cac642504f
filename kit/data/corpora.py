"""Running text for a causal language model, held in memory or streamed."""

import functools
import os
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from kit.core.encoding import Encoder
from kit.core.forms import as_document
from kit.core.rows import Row, at_row, make_windows, origin_of
from kit.data.tables import as_splits, count_share
from kit.io import SourceRow, sources
from kit.model.tokenizer import as_tokenizer
from kit.utils.errors import InputError, check_count, check_share
from kit.utils.progress import bar, say
from kit.utils.public import public
from kit.utils.storage import PathLike

_VALIDATION, _BUFFER = 0.02, 10_000
_MakeRows = Callable[[Iterable[str]], Iterator[Row]]


def _join_turns(row: Row) -> str | None:
    """The text of a row whose `text` is no string: its prompt and answer, or nothing."""
    content = as_document(row)
    if row.get("text") is not None or (content is None and "text" not in row):
        raise InputError(
            f"no column 'text' of strings among {list(row)}. Name one, as in"
            " columns={'body': 'text'}."
        )
    return content


def numbered_texts(records: Iterable[SourceRow]) -> Iterator[tuple[int, str]]:
    """Each text with its row's number.

    Corpora use blank rows as separators, so those are counted and left out.
    """
    blank, first = 0, ""
    try:
        for number, (where, fields) in enumerate(records):
            content = fields.get("text")
            if not isinstance(content, str):
                with at_row(where, fields):
                    content = _join_turns(fields)
            if content and content.strip():
                yield number, content
            else:
                blank, first = blank + 1, first or where
    finally:  # a run may stop long before its stream does
        if blank:
            say(f"Left out {blank:,} blank row(s), the first at {first}.")


def _keep_whole(found: Iterable[str]) -> Iterator[Row]:
    return ({"text": each} for each in found)


def _truncate(encoder: Encoder, found: Iterable[str]) -> Iterator[Row]:
    for each in found:
        first = encoder.windows(each)[0]
        yield {"prompt_ids": [encoder.start], "completion_ids": list(first.targets)}


def _pack(encoder: Encoder, found: Iterable[str]) -> Iterator[Row]:
    """Texts end to end.

    As in one long text, a window reads any added BOS and the last token of the one before.
    """
    prompt = [encoder.start]
    waiting: list[int] = []
    for each in found:
        # Without a BOS of its own, a text starts from the EOS of the one before.
        if waiting and waiting[-1] != encoder.start:
            waiting.append(encoder.start)
        waiting += [token for span in encoder.windows(each) for token in span.targets]
        *full, last = make_windows(
            prompt + waiting, len(prompt), encoder.max_length, encoder.added_bos
        )
        for span in full:
            yield {"prompt_ids": list(span.prompt), "completion_ids": list(span.targets)}
        prompt, waiting = list(last.prompt), list(last.targets)
    if waiting:
        yield {"prompt_ids": prompt, "completion_ids": waiting}


def _shuffle_in_buffer(items: Iterable[str], size: int, rng: random.Random) -> Iterator[str]:
    held: list[str] = []
    for item in items:
        if len(held) < size:
            held.append(item)
        else:
            at = rng.randrange(size)
            yield held[at]
            held[at] = item
    rng.shuffle(held)
    yield from held


@public("set_epoch")
@dataclass(eq=False, repr=False)
class Stream:
    """Rows that are read anew in each epoch, in an order that the seed and the epoch decide."""

    _read: Callable[[], Iterator[SourceRow]]
    _held_out: bool | None
    _make_rows: _MakeRows
    _buffer: int
    _seed: int
    _epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass. `kit.train` calls this before each epoch.

        epoch: The epoch's number, from 0.
        """
        self._epoch = epoch

    def __iter__(self) -> Iterator[Row]:
        ours = (
            each
            for number, each in numbered_texts(self._read())
            if self._held_out in (None, number % 98 == 0 or number % 99 == 0)
        )
        rng = random.Random(f"{self._seed} {self._epoch}")
        return self._make_rows(_shuffle_in_buffer(ours, self._buffer, rng))

    def __repr__(self) -> str:
        return f"<a stream of {'validation' if self._held_out else 'training'} text>"


def _row_maker(tokenizer: Any, length: int | None, pack: bool) -> _MakeRows:
    if tokenizer is None and length is None and not pack:
        return _keep_whole
    if tokenizer is None or length is None:
        raise InputError(
            "Cutting and packing count tokens, so give both a tokenizer, such as lm.tokenizer, and"
            " length."
        )
    encoder = Encoder(as_tokenizer(tokenizer), "plain", length)
    return functools.partial(_pack if pack else _truncate, encoder)


def _hold_out(found: list[str], validation: float, make_rows: _MakeRows, seed: int) -> Any:
    count = count_share(validation, len(found))
    if count >= len(found):
        raise InputError(
            f"The source has {len(found)} text(s), which leaves none to train on. Give more, or"
            " validation=0."
        )
    held = set(random.Random(seed).sample(range(len(found)), count))
    parts: dict[str, list[str]] = {"train": [], "validation": []}
    for number, each in enumerate(found):
        parts["validation" if number in held else "train"].append(each)
    return {name: make_rows(bar(part, name)) for name, part in parts.items() if part}


def text(
    source: sources.Source,
    tokenizer: Any = None,
    *,
    length: int | None = None,
    pack: bool = False,
    streaming: bool = False,
    split: str = "train",
    validation: float = _VALIDATION,
    buffer: int | None = None,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    config: str | None = None,
    cache_dir: PathLike | None = None,
    num_proc: int | None = None,
) -> Any:
    """A corpus as the splits `train` and `validation`, held in memory or streamed.

    Blank rows are left out and counted. A stream's length is unknown, so train on it with `steps`,
    or with whole `epochs` at a constant learning rate.

    source: A file, a folder, a hub id or rows, with a column `text`. Without one, a prompt and its
        answer, or a conversation, are one text with a line for each turn.
    tokenizer, length: Without them the rows hold whole texts, which a model cuts into its own
        windows. With them the rows hold token ids: each text's first `length` tokens, and an EOS
        only if the text ends there. `tokenizer` may be a `kit.LM` or a name.
    pack: Join the texts, each with its EOS (and BOS, if the tokenizer has its own), into windows of
        `length`. No token is dropped, and a token sees the earlier texts of its window.
    streaming: Read the rows as they are needed, and again in each epoch. The source cannot be a
        generator.
    split: As for `datasets`, such as "train[:1%]" or "train+test". A folder's splits are its files
        or subfolders of those names. A stream is sliced by row numbers only.
    validation: The share of the texts to hold out; with 0 there is no such split. A stream takes
        only 0 or the default, and holds out the rows whose number, from 0, 98 or 99 divides.
    buffer: How many of a stream's texts are held to be shuffled: 10,000, or 1 to keep their order.
    seed: Of the validation draw and, with the epoch, of a stream's order.
    columns: Renames columns, as in `{"content": "text"}`.
    config: The part of a hub dataset, such as "wikitext-2-raw-v1".
    cache_dir, num_proc: As for `datasets.load_dataset`. A stream takes no `num_proc`.

    Returns a `DatasetDict`, or with `streaming` a dict of streams.

    >>> rows = [{"text": f"Chapter {number}. The keeper lit the lamp."} for number in range(50)]
    >>> kit.data.text(rows).num_rows
    {'train': 49, 'validation': 1}
    >>> kit.data.text(rows, lm, length=32, pack=True)["train"].column_names
    ['prompt_ids', 'completion_ids']
    """
    check_count("length", length, least=2, optional=True)
    check_count("buffer", buffer, optional=True)
    check_count("num_proc", num_proc, optional=True)
    check_count("seed", seed, least=0)
    check_share("validation", validation, one=False)
    make_rows = _row_maker(tokenizer, length, pack)
    options: dict[str, Any] = {
        "split": split,
        "columns": columns,
        "config": config,
        "cache_dir": cache_dir,
    }
    if not streaming:
        if buffer is not None:
            raise InputError(
                "buffer needs streaming=True. Rows in memory are shuffled whole in every epoch."
            )
        found = [
            each for _, each in numbered_texts(sources.load(source, num_proc=num_proc, **options))
        ]
        origin = source if isinstance(source, str | os.PathLike) else origin_of(source)
        return as_splits(_hold_out(found, validation, make_rows, seed), origin)

    if num_proc is not None:
        raise InputError(
            "num_proc prepares a download, and a stream has none. Leave one of them out."
        )
    if validation not in (0, _VALIDATION):
        raise InputError(
            "A stream holds out the rows whose number 98 or 99 divides, or with validation=0 none."
        )
    if isinstance(source, Iterator):
        raise InputError(
            "A stream is read several times, and a generator only once. Give a path or a dataset."
        )
    read = functools.partial(sources.stream, source, **options)
    # So that a wrong path or column fails here, and not in the run.
    if next(numbered_texts(read()), None) is None:
        raise InputError(f"The split {split!r} of the source holds no text.")
    splits = {
        "train": Stream(read, False if validation else None, make_rows, buffer or _BUFFER, seed)
    }
    if validation:
        splits["validation"] = Stream(read, True, make_rows, 1, seed)
    return splits
