"""Final-token rows: a context, one rejected token and its alternatives."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

from kit.core.encoding import Encoder
from kit.core.forms import UnusableRow
from kit.core.rows import Row, as_row_list, locate_row
from kit.core.stop_words import STOP_WORDS
from kit.data.preference import selection
from kit.data.preference.balancing import over_quota
from kit.data.preference.selection import SEED, DropReport, RowGroup
from kit.data.preference.token_text import TokenText
from kit.data.tables import as_splits
from kit.io import SourceRow, sources, to_dataset
from kit.model.tokenizer import as_tokenizer
from kit.utils.errors import InputError, check_count, check_name, check_share, check_type, warn
from kit.utils.grouping import distinct
from kit.utils.progress import bar
from kit.utils.words import normalize_text

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict

_ALTERNATIVES = {"likeliest": -1, "least_likely": 0}
_FTPO_COLUMNS = ("prompt_ids", "chosen_ids", "rejected_token_id")


class _Position(NamedTuple):
    """A context and its next tokens. It is kept if at least `minimum` are `chosen`."""

    where: str
    prompt: str
    prompt_ids: list[int]
    chosen: list[int]
    rejected: int
    minimum: int


def _read_texts(fields: Row) -> list[Any]:
    """The context, the rejected text, and then the alternatives."""
    chosen = fields.get("multi_chosen_decoded") or [fields.get("chosen_decoded")]
    texts = [fields.get("context_with_chat_template") or None, fields.get("rejected_decoded")]
    if not isinstance(chosen, list) or not all(isinstance(text, str) for text in texts + chosen):
        raise UnusableRow(
            "no context_with_chat_template, rejected_decoded or list multi_chosen_decoded"
        )
    return texts + chosen


def _balance_chosen(
    rows: list[_Position], strength: float, seed: int, report: DropReport
) -> list[_Position]:
    uses = selection.shuffle([(row, token) for row in rows for token in row.chosen], seed)
    for row, token in compress(uses, over_quota([token for _, token in uses], strength)):
        row.chosen.remove(token)
        report.notes["alternatives dropped: chosen balancing"] += 1
    short = (len(row.chosen) < row.minimum for row in rows)
    return report.drop(rows, short, "too few alternatives")


def _balance_rejected(
    rows: list[_Position], strength: float, cap: int | None, report: DropReport
) -> list[_Position]:
    tokens = [row.rejected for row in rows]
    if cap and cap >= len(rows) and any(over_quota(tokens, strength)):
        warn(
            f"All rows fit the cap of {cap:,}, so rejected tokens stay unbalanced. Lower or remove"
            " it."
        )
    reason = "over the cap" if cap else "rejected balancing"
    return report.drop(rows, over_quota(tokens, strength, cap), reason)


def ftpo(
    source: sources.Source,
    tokenizer: Any,
    *,
    max_length: int | None = None,
    max_rows: int | None = None,
    rejected_strength: float = 0.8,
    chosen_strength: float = 0.0,
    min_chosen: int = 3,
    stop_words: Collection[str] = STOP_WORDS,
    validation: float = 0.0,
    seed: int = SEED,
    split: str = "train",
) -> "Dataset | DatasetDict":
    """Rows for FTPO (Antislop, arXiv 2510.15061): a context, a rejected token and alternatives.

    A source row has `context_with_chat_template` (special tokens as text), `rejected_decoded` and
    `multi_chosen_decoded` (the least likely first). Older files have one `chosen_decoded`.

    A row is dropped if its rejected text is not one token. An alternative is dropped if it is not
    one token, is repeated or equals the rejected one. Then the chosen tokens are balanced, and then
    the rejected ones. With M the median count over distinct tokens and s the strength, a token that
    occurs n > M times keeps

        round(M^s · n^(1−s))

    of its occurrences, picked at random. So 0 keeps the counts, and 1 cuts each to the median.
    auto-antislop also cuts chosen counts to the tenth largest, and balances rejected tokens only
    under a cap.

    source: A file, a folder, a hub id or rows, as auto-antislop or `kit.mining.mine` makes them.
    tokenizer: A tokenizer, its name, or a `kit.LM`, whose limit is then the default `max_length`.
    max_length: The most tokens of a context and its final token.
    max_rows: The cap, which the rejected tokens share in proportion to their balanced counts. A cap
        that all rows fit balances nothing, and gives a warning.
    rejected_strength, chosen_strength: s for each kind of token.
    min_chosen: The fewest alternatives that a row must keep. Rows of older files need one.
    stop_words: Rows that reject one of these are dropped. By default English function words.
    validation: The share of the prompts to hold out.
    seed: Of the balancing, the order and the validation draw.
    split: As for `kit.data.pairs`.

    A token that holds only part of a character is dropped.

    Returns a `Dataset` of `prompt_ids`, `chosen_ids` (the least likely first) and
    `rejected_token_id`, or with `validation` a `DatasetDict`. Its `.report` gives each drop.

    >>> row = {"context_with_chat_template": "Gate ", "rejected_decoded": "7"}
    >>> kit.data.ftpo([row | {"multi_chosen_decoded": ["1", "2", "3"]}], lm).report
    Kept 1 of 1 rows.
    """
    selection.check_options(max_length, max_rows, validation, seed)
    check_count("min_chosen", min_chosen)
    check_share("rejected_strength", rejected_strength)
    check_share("chosen_strength", chosen_strength)
    if isinstance(stop_words, str):
        raise InputError("`stop_words` must be a collection of words, not one string.")
    if max_length is None and not hasattr(tokenizer, "get_vocab"):  # a model's limit
        max_length = getattr(tokenizer, "max_length", None)
    tokenizer = as_tokenizer(tokenizer)
    found = sources.load(source, split=split)
    report = DropReport(found)
    reader = TokenText(tokenizer)
    skipped = set(map(normalize_text, stop_words))

    def encode(row: SourceRow) -> _Position:
        context, rejected_text, *chosen_texts = _read_texts(row.fields)
        if normalize_text(rejected_text) in skipped:
            raise UnusableRow("the rejected token is a stop word")
        rejected = reader.token(rejected_text)
        if rejected is None:
            raise UnusableRow("the rejected text is not one token")
        # The context already holds its special tokens, as text.
        ids = tokenizer.encode(context, add_special_tokens=False, verbose=False)
        if max_length is not None and len(ids) >= max_length:
            raise UnusableRow("too long")
        generation = str(row.fields.get("generation_raw") or "")
        prompt = row.fields.get("prompt_raw") or context.removesuffix(generation)
        # Of a repeated token, the likelier place counts.
        tokens = distinct(map(reader.token, reversed(chosen_texts)))
        chosen = [token for token in reversed(tokens) if token not in (None, rejected)]
        note = "alternatives dropped: not one token, repeated, or the rejected one"
        report.notes[note] += len(chosen_texts) - len(chosen)
        minimum = min_chosen if row.fields.get("multi_chosen_decoded") else 1
        return _Position(row.where, normalize_text(prompt), ids, chosen, rejected, minimum)

    rows = report.keep_usable(bar(found, "Tokenising"), encode)
    rows = selection.shuffle(_balance_chosen(rows, chosen_strength, seed, report), seed)
    items = [
        RowGroup(where, prompt, [dict(zip(_FTPO_COLUMNS, values, strict=True))])
        for where, prompt, *values, _ in _balance_rejected(
            rows, rejected_strength, max_rows, report
        )
    ]
    # The quotas leave only rare tokens at the end of the first order.
    return selection.to_splits(selection.shuffle(items, seed + 1), report, validation, seed)


def _single_token_rows(rows: Iterable[Row], place: int, unpaired: bool) -> Iterator[SourceRow]:
    for row, where in zip(
        as_row_list(rows, "The FTPO data"), sources.row_places(rows, ""), strict=False
    ):
        prompt, alternatives, token = map(row.get, _FTPO_COLUMNS)
        if not prompt or not alternatives or token is None:
            raise InputError(
                f"{where}: expected {', '.join(_FTPO_COLUMNS)}, as `kit.data.ftpo` gives them."
            )
        chosen, rejected = [alternatives[place]], [token]
        if unpaired:
            yield SourceRow(where, {"prompt_ids": prompt, "completion_ids": chosen, "label": True})
            yield SourceRow(
                where, {"prompt_ids": prompt, "completion_ids": rejected, "label": False}
            )
        else:
            yield SourceRow(
                where, {"prompt_ids": prompt, "chosen_ids": chosen, "rejected_ids": rejected}
            )


def final_token(
    rows: Any, *, unpaired: bool = False, alternative: str = "likeliest"
) -> "Dataset | DatasetDict":
    """FTPO rows as single-token rows for DPO, ORPO or KTO.

    The rows stay token ids, since decoding and encoding again can merge tokens. No EOS is added.

    rows: What `kit.data.ftpo` returns.
    unpaired: For KTO, give `prompt_ids`, `completion_ids` and `label`: a true and a false row each.
    alternative: Which chosen token is used: "likeliest", or "least_likely" as in auto-antislop.

    Returns a `Dataset` of `prompt_ids`, `chosen_ids` and `rejected_ids`, or a `DatasetDict` if
    `rows` is one. It keeps the `.report` of `rows`.

    >>> row = {"prompt_ids": [1, 2], "chosen_ids": [7, 8], "rejected_token_id": 9}
    >>> kit.data.final_token([row])[0]
    {'prompt_ids': [1, 2], 'chosen_ids': [8], 'rejected_ids': [9]}
    """
    check_name("alternative", alternative, _ALTERNATIVES)
    place = _ALTERNATIVES[alternative]
    if isinstance(rows, Mapping):
        result = as_splits(
            {name: _single_token_rows(part, place, unpaired) for name, part in rows.items()}
        )
    else:
        result = to_dataset(_single_token_rows(rows, place, unpaired))
    if hasattr(rows, "report"):
        result.report = rows.report
    return result


def scored_prompts(rows: Iterable[Row], lm: Any) -> "Dataset":
    """Pairs whose sides start with the prompt, so that `orpo`'s NLL covers it, as TRL's does.

    rows: Pairs, such as those of `kit.data.pairs`.
    lm: The `kit.LM` that is to be trained, whose template and tokenizer are used.

    Returns a `Dataset` of token ids. `prompt_ids` is the prompt's first token alone, and
    `answer_start` counts its other tokens, with which `chosen_ids` and `rejected_ids` begin.

    >>> pair = {"prompt": "Name a tree.", "chosen": "Oak.", "rejected": "No."}
    >>> kit.data.scored_prompts([pair], lm).column_names
    ['prompt_ids', 'chosen_ids', 'rejected_ids', 'answer_start']
    """
    check_type(getattr(lm, "encoder", lm), Encoder, "`lm` must come from kit.load or kit.LM")
    made = []
    for example in lm.encoder.encode(rows, "rows"):
        if "chosen" not in example.spans:
            raise InputError(
                f"rows, row {example.row}: expected a pair, with a chosen and a rejected side."
                + locate_row(example.columns)
            )
        first, *rest = example.spans["chosen"].prompt
        sides = {f"{side}_ids": [*rest, *span.targets] for side, span in example.spans.items()}
        made.append({"prompt_ids": [first], **sides, "answer_start": len(rest)})
    return to_dataset(made)
