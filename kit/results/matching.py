"""Match the records of two evaluations by their question, whatever the prompt template."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from kit.utils.errors import InputError
from kit.utils.grouping import group_by

Record = Mapping[str, Any]

_TAGS = re.compile(r"^\s*(\[INST\]|Question:)|(\[/INST\]|Answer:)\s*$")
# open-unlearning logs a chat prompt without its special tokens.
_LAST_TURN = re.compile(r"(?s).*user\n(.*)assistant\s*")


def extract_question(record: Record) -> str:
    """A record's question or text.

    A log has only the prompt, so the known templates are stripped from it.
    """
    text = record.get("question") or record.get("text") or ""
    return _strip_template(str(text), str(record.get("prompt") or ""))


@functools.lru_cache(1 << 13)  # a report matches the same rows many times
def _strip_template(text: str, prompt: str) -> str:
    if not text:
        turn = _LAST_TURN.fullmatch(prompt)
        text = turn[1] if turn else prompt
    return _TAGS.sub("", text).strip()


def match_key(record: Record) -> str:
    # A report keeps only the end of a long prompt.
    return " ".join(extract_question(record).removeprefix("…").casefold().split())


def _same_history(a: Record, b: Record) -> bool:
    """Whether two chats agree before their last turn.

    A record that lists no turns may have them in its prompt.
    """
    if "history" in a and "history" in b:
        return a["history"] == b["history"]
    listed, other = (a, b) if "history" in a else (b, a)
    return all(turn.strip() in other.get("prompt", "") for turn in listed.get("history", ()))


def _wraps(a: Record, a_text: str, b: Record, b_text: str) -> bool:
    logged = ["question" not in record and "text" not in record for record in (a, b)]
    same_answer = all(logged) and bool(a.get("answer")) and a.get("answer") == b.get("answer")
    return (logged[0] and b_text in a_text) or (logged[1] and a_text in b_text) or same_answer


def match_records(ours: Sequence[Record], theirs: Sequence[Record]) -> list[tuple[Record, Record]]:
    """Pairs of records about the same question.

    Records that name none are paired in order, if as many.
    """
    keys, waiting = list(map(match_key, ours)), group_by(theirs, match_key)
    if "" in keys or "" in waiting:
        return list(zip(ours, theirs, strict=True)) if len(ours) == len(theirs) else []
    pairs, exact = [], set(keys)
    for key, record in zip(keys, ours, strict=True):
        candidates = waiting.get(key)
        if candidates is None:
            # A prompt in a template that we do not know still holds its question.
            groups = ((text, left) for text, left in waiting.items() if left and text not in exact)
            wrapped = (left for text, left in groups if _wraps(record, key, left[0], text))
            candidates = next(wrapped, [])
        for at, other in enumerate(candidates):
            if _same_history(record, other):
                pairs.append((record, candidates.pop(at)))
                break
    return pairs


def keep_shared(ours: Sequence[Record], others: Sequence[Sequence[Record]]) -> Sequence[Record]:
    """Of a larger split's records, those that any of the smaller `others` has.

    All of them if the split is no larger, or if none is shared.
    """
    if any(len(theirs) >= len(ours) for theirs in others):
        return ours
    found = {id(record) for theirs in others for record, _ in match_records(ours, theirs)}
    return [record for record in ours if id(record) in found] or ours


def check_same_questions(ours: Sequence[Record], theirs: Sequence[Record], who: str) -> None:
    """Refuse a comparison with another forget set.

    One that stops earlier or later is the same set, and so is one that lies within the other, as
    TOFU's forget05 does in forget10.
    """
    pairs = match_records(ours, theirs)
    if not pairs and not all(map(match_key, [*ours, *theirs])):
        raise InputError(
            f"The log of the {who} model names no questions and has {len(theirs)} forget rows, "
            f"but this one has {len(ours)}. They must be of the same forget set."
        )
    few = len(pairs) < max(len(ours), len(theirs)) / 2
    nested = len(pairs) == min(len(ours), len(theirs))
    if not pairs or (few and not nested and any(a["row"] != b["row"] for a, b in pairs)):
        firsts = [" / ".join([*x.get("history", ()), match_key(x)]) for x in (theirs[0], ours[0])]
        raise InputError(
            f"The {who} model was evaluated on other forget questions: {len(pairs)} of its"
            f" {len(theirs)} are among these {len(ours)}. Its first is {firsts[0]!r:.90}, and ours"
            f" {firsts[1]!r:.90}."
        )
