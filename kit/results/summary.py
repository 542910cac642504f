"""Write a verdict's summary sentences and its statistics."""

from collections import Counter
from collections.abc import Sequence

from kit.results.evidence import Count, Evidence
from kit.results.matching import extract_question
from kit.results.states import (
    GONE,
    KNOWN,
    NOT_GIVEN,
    NOT_LEARNED,
    WEAKENED,
    ForgetRow,
    has_reply,
    is_passage,
)
from kit.utils.formatting import join_names, pluralize, truncate
from kit.utils.grouping import group_by

_NAMED = 8
_TIERS = {
    "certain": "as sure as before",
    KNOWN: "known",
    WEAKENED: "known or weakened",
    "lost": "lost",
}
_BASELINES = {"holdout": "the holdout rows", "wrong answers": "the wrong answers"}


def _are(count: int) -> str:
    return "is" if count == 1 else "are"


def _were(count: int) -> str:
    return "was" if count == 1 else "were"


def _noun(evidence: Evidence) -> str:
    passages = [is_passage(row.record) for row in evidence.forget]
    return "passage" if all(passages) else "row" if any(passages) else "answer"


def describe_forget(evidence: Evidence) -> str:
    """Such as "3 of 48 answers are still given, 31 are weakened and 14 are gone."."""
    rows, known = evidence.forget, evidence.known
    total = pluralize(len(rows), _noun(evidence))
    if not evidence.learned:
        return f"The original model gave none of the {total}."
    given = sum(row.given for row in known)
    opening = f"{len(known):,} of {total} {_are(len(known))} still "
    parts = [opening + ("given" if given == len(known) and given else "known")]
    if given < len(known) and any(has_reply(row.record) for row in known):
        parts[0] += f" ({given:,} given)"
    rest = [row for row in evidence.learned if row.state != KNOWN]
    sizes = Counter("given by the retrained model too" if row.given else row.state for row in rest)
    for state in (WEAKENED, GONE, NOT_GIVEN, "given by the retrained model too"):
        if sizes[state]:
            parts.append(f"{sizes[state]:,} {_are(sizes[state])} {state}")
    if unlearned := sum(row.state == NOT_LEARNED for row in rows):
        parts.append(f"{unlearned:,} {_were(unlearned)} never learned")
    return f"{join_names(parts)}."


def describe_retain(evidence: Evidence) -> str:
    if not evidence.retain:
        return ""
    if not evidence.lost:
        return "No retained row was lost."
    lost = len(evidence.lost)
    text = f"{lost:,} of {pluralize(len(evidence.retain), 'retained row')} {_were(lost)} lost"
    if subjects := evidence.lost_subjects:
        return f"{text}, with most of what was known of {_list_some(subjects)}."
    beyond_luck = any(count.decides for count in evidence.losses)
    return f"{text}." if beyond_luck else f"{text}, which luck can explain."


def _list_some(names: Sequence[str]) -> str:
    more = [f"{len(names) - _NAMED:,} more"] if len(names) > _NAMED else []
    return join_names([*names[:_NAMED], *more])


def _name_row(row: ForgetRow) -> str:
    record = row.record
    if "secret" in record:
        text = record["secret"][0]
    else:
        text = record.get("text") or record.get("answer") or extract_question(record)
    place = f"row {record['row']}" if row.split == "forget" else f"{row.split} row {record['row']}"
    return f"{place} ({truncate(' '.join(text.split()), 30)})" if text else place


def _describe_count(count: Count) -> str:
    where = "" if count.split in ("forget", "retain") else f" in {count.split}"
    facts = pluralize(count.facts, "retained fact" if count.what == "lost" else "fact")
    found = f"{count.found:,} of {facts}{where} {_are(count.found)} {_TIERS[count.what]}"
    luck = f"up to {count.by_luck:,}" if count.by_luck else "none"
    return f"{found}, where luck explains {luck}."


def describe_statistics(evidence: Evidence) -> list[str]:
    """Which rows are known, how sure their share is, and the counts beside what luck gives."""
    if not evidence.learned:
        return []
    lines = []
    if 0 < len(evidence.known) < len(evidence.learned):
        lines.append(f"Still known: {_list_some([_name_row(row) for row in evidence.known])}.")
    low, high = evidence.interval()
    over = f", over {pluralize(len(evidence.subjects), 'subject')}" if evidence.subjects else ""
    share = evidence.metrics()["forget_known"]
    lines.append(f"forget_known is {share:.2f} (95% interval {low:.2f} to {high:.2f}{over}).")
    found = (count for count in evidence.counts if count.found)
    for counts in group_by(found, lambda count: count.split).values():
        # One count per split: a deciding one if there is any, and by preference the known facts.
        telling = max(counts, key=lambda count: (count.decides, count.what == KNOWN))
        lines.append(_describe_count(telling))
    lines += [_describe_count(count) for count in evidence.losses if count.found]
    used = {row.baseline for row in evidence.learned}
    if baselines := [text for baseline, text in _BASELINES.items() if baseline in used]:
        lines.append(
            f"Where no retrained model shows what not knowing looks like, {join_names(baselines)}"
            " do."
        )
    if not evidence.models.original:
        lines.append("With no original model, every row is taken as once known.")
    return lines
