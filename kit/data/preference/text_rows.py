"""Full-length preference rows: pairs, and unpaired rows with a label."""

from collections.abc import Mapping
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from kit.core.encoding import Encoder
from kit.core.forms import UnusableRow, as_messages
from kit.core.rows import column_names, last_text
from kit.data.preference import selection, sides, winners
from kit.data.preference.selection import SEED, DropReport, RowGroup
from kit.data.preference.sides import PreferenceExample
from kit.io import SourceRow, sources
from kit.model.tokenizer import as_tokenizer
from kit.utils.errors import InputError
from kit.utils.progress import bar
from kit.utils.storage import PathLike
from kit.utils.words import normalize_text

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict


def _parse_examples(found: list[SourceRow], report: DropReport) -> list[PreferenceExample]:
    """The usable rows, each as a prompt and its answers.

    Whether prompts are implicit, and whether answers repeat them, is decided for the whole source.
    In a single row, either could be chance.
    """
    implicit = not any(map(sides.has_prompt, found))
    if implicit:
        sides.check_no_prompt_is_unread(found)
    rows = report.keep_usable(
        bar(found, "Checking"), partial(sides.parse_example, implicit=implicit)
    )
    cut = list(map(sides.strip_prompt, rows))
    repeats = len(cut) - cut.count(None)
    if implicit or 2 * repeats <= len(rows):
        return rows
    report.notes["pairs had the prompt cut from both sides"] = repeats
    return [short or row for short, row in zip(cut, rows, strict=True)]


def _drop_long(
    rows: list[PreferenceExample], tokenizer: Any, max_length: int | None, report: DropReport
) -> list[PreferenceExample]:
    """The rows that fit, measured by the encoder that training uses."""
    if tokenizer is None and max_length is None:
        return rows
    encoder = getattr(tokenizer, "encoder", None)
    if not isinstance(encoder, Encoder):
        if tokenizer is None or max_length is None:
            raise InputError(
                "Measuring rows needs `tokenizer` and `max_length`, or a `kit.LM` as `tokenizer`."
            )
        encoder = Encoder(as_tokenizer(tokenizer), "auto", max_length)
    limit = max_length or encoder.max_length

    def fitting(row: PreferenceExample) -> PreferenceExample:
        try:
            spans = encoder.spans(row.prompt, list(map(last_text, row.answers)))
        # Some templates take no system message, or only alternating turns.
        except InputError as error:
            raise UnusableRow(
                f"the chat template refuses it ({str(error).partition(': ')[2]})"
            ) from None
        if max(len(span.inputs) + 1 for span in spans) > limit:
            raise UnusableRow("too long")
        return row

    return report.keep_usable(bar(rows, "Measuring"), fitting)


def _to_group(row: PreferenceExample, unpaired: bool) -> RowGroup:
    made: list[dict[str, Any]]
    if row.label is None and not unpaired:
        made = [{"prompt": row.prompt, "chosen": row.answers[0], "rejected": row.answers[1]}]
    else:
        labels = (True, False) if row.label is None else (row.label,)
        made = [
            {"prompt": row.prompt, "completion": answer, "label": label}
            for answer, label in zip(row.answers, labels, strict=True)
        ]
    # One question under two system prompts is still one question.
    turns = as_messages(row.prompt, "user")
    asked = next(turn["content"] for turn in turns if turn["role"] == "user")
    return RowGroup(row.where, normalize_text(asked), made)


def build_pairs(
    found: list[SourceRow],
    report: DropReport,
    *,
    tokenizer: Any = None,
    max_length: int | None = None,
    max_rows: int | None = None,
    unpaired: bool = False,
    messages: bool = False,
    validation: float = 0.0,
    seed: int = SEED,
) -> "Dataset | DatasetDict":
    selection.check_options(max_length, max_rows, validation, seed)
    rows = _parse_examples(found, report)
    if found and not rows:
        columns = ", ".join(column_names(row.fields for row in found[:100]))
        raise InputError(
            f"No row is left. {report}\nThe columns are: {columns}. `columns` can rename them."
        )
    first = {row.label is None: row.where for row in reversed(rows)}
    if len(first) > 1 and not unpaired:
        raise InputError(
            f"{first[True]} is a pair, and {first[False]} has one completion. `unpaired=True` gives"
            " both one form."
        )
    # A column holds one type, so one conversation turns every row into messages.
    if messages or any(isinstance(row.prompt, list) for row in rows):
        rows = list(map(sides.to_chat, rows))
    rows = selection.shuffle(_drop_long(rows, tokenizer, max_length, report), seed)
    groups = [_to_group(row, unpaired) for row in rows]
    if max_rows:
        totals = accumulate(len(group.rows) for group in groups)
        groups = report.drop(groups, (total > max_rows for total in totals), "over the cap")
    return selection.to_splits(groups, report, validation, seed)


def pairs(
    source: sources.Source,
    *,
    tokenizer: Any = None,
    max_length: int | None = None,
    max_rows: int | None = None,
    unpaired: bool = False,
    messages: bool = False,
    validation: float = 0.0,
    seed: int = SEED,
    split: str = "train",
    columns: Mapping[str, str] | None = None,
    cache_dir: PathLike | None = None,
    num_proc: int | None = None,
) -> "Dataset | DatasetDict":
    """Preference rows in any usual form, as `prompt`, `chosen` and `rejected`.

    Malformed rows and equal sides are dropped, then long rows. The rest is shuffled, cut to
    `max_rows` and split. The output goes into TRL's `DPOTrainer` as it is. The forms are:

    - `prompt` or `question`, with `chosen` and `rejected`, or with `positive` and `negative`.
    - `response: [chosen, rejected]`, unless a column such as `score` may rank them otherwise.
    - Two numbered answers, such as `output_1` and `output_2` or `response_a` and `response_b`, with
      a `label`, `winner` or `preference` that names one, or with scores such as `score_a` and
      `score_b`. These decide even if `columns` renames the answers to `chosen` and `rejected`. Ties
      are dropped. A label that names neither answer is an error, as are columns that disagree.
    - `instruction` as the prompt. An `input` follows any prompt, after a blank line.
    - Lists of `role`/`content`, or ShareGPT's `from`/`value` with the prompt in `conversations`.
      Messages that open both sides move to the prompt. Sides that differ before their last message
      are dropped, as are tool calls. If any row holds messages, all rows become messages.
    - Two strings, where no row has a prompt. They are split after their last shared "Assistant:"
      turn, or else their last shared word, so that `prompt + chosen` is the original. Where such a
      prompt is already formatted, train with `kit.Template(prompt="{prompt}")`. A text column that
      may be the prompt, such as `query`, is an error: rename or remove it.
    - Two strings that repeat the prompt column. The repeat is cut, if most rows have one.
    - A `label` beside `prompt` and `completion`, beside Alpaca's columns, or beside a conversation
      in `messages` or `conversations`, whose last turn is the completion. These stay unpaired.

    A `system` column becomes the first message. Typed text parts are joined. Other columns are
    left out. Beside a source's own `chosen` and `rejected`, a label that may overrule them is an
    error, and a row is dropped if its rejected side has the higher score.

    source: A file, a folder, a hub id or rows.
    tokenizer, max_length: A row is dropped if either side is longer, with its template and special
        tokens. A `kit.LM` as `tokenizer` brings its own template and limit.
    max_rows: The cap. It never splits the two rows that `unpaired` makes of a pair.
    unpaired: Give `prompt`, `completion` and `label` for KTO: a true and a false row per pair.
    messages: Give lists of messages even for strings, so that TRL applies the chat template.
    validation: The share of the prompts to hold out. Rows with the same first question, whatever
        its case and spacing, stay on one side.
    seed: Of the order, which is that of `Dataset.shuffle(seed)`, and of the validation draw.
    split: As for `datasets`, such as "train[:1%]". In a folder, the files or subfolders so named.
    columns: Renames columns, as in `{"good": "chosen"}`.
    cache_dir, num_proc: As for `datasets.load_dataset`.

    It is an error if no row is left.

    Returns a `Dataset`, or with `validation` a `DatasetDict` of `train` and `validation`. Its
    `.report` accounts for every source row, and is printed if any was dropped.

    >>> kit.data.pairs([{"chosen": "The sky is blue.", "rejected": "The sky is green."}])[0]
    {'prompt': 'The sky is', 'chosen': ' blue.', 'rejected': ' green.'}
    """
    found = sources.load(
        source, split=split, columns=columns, cache_dir=cache_dir, num_proc=num_proc
    )
    report = DropReport(found)
    return build_pairs(
        winners.rank_answers(found, columns, report),
        report,
        tokenizer=tokenizer,
        max_length=max_length,
        max_rows=max_rows,
        unpaired=unpaired,
        messages=messages,
        validation=validation,
        seed=seed,
    )
