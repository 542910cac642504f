"""The one pass over the source, which samples both sides."""

from typing import Any

from kit.data.membership.documents import Side
from kit.data.membership.pool import DocumentPool
from kit.data.membership.settings import MiaSettings
from kit.utils.errors import InputError
from kit.utils.progress import bar, say


def fill_pools(
    sides: dict[str, Side], pools: dict[str, DocumentPool], settings: MiaSettings
) -> tuple[str, dict[str, Any]]:
    """Read each side into its pool. Returns the documents' unit, and each side's counts."""
    units: dict[str, str] = {}  # the id of the first document in each unit
    nonmembers, also_members = pools["nonmember"], set()
    # Non-members come first, so that every member is checked against them, sampled or not.
    for name in ("nonmember", "member"):
        side, pool = sides[name], pools[name]
        for document in bar(side.read(settings), f"Reading {name}s", unit=" documents"):
            key = pool.add(document)
            if key is None:
                continue
            if name == "member" and key in nonmembers.copies:
                also_members.add(key)
            units.setdefault(document.unit, document.id)
            if len(units) > 1:
                kinds = " and ".join(f"{where} has {unit}" for unit, where in units.items())
                raise InputError(f"All documents must be measured alike, but {kinds}.")
        if not pool.copies:
            raise InputError(f"There are no {name}s with any text in {side.origin['source']}.")
        if unusable := pool.counts["blank"] + pool.counts["not_unicode"]:
            read = pool.counts["read"]
            say(f"Left out {unusable} of {read} {name}s that are blank or not valid Unicode.")
    counts = {name: pool.summary() for name, pool in pools.items()}
    both = counts["nonmember"]["also_members"] = len(also_members)
    for key in also_members:
        nonmembers.remove(key)
    if repeats := both + sum(each["copies"] for each in counts.values()):
        say(f"Left out {repeats} repeated documents, of which {both} were on both sides.")
    if not nonmembers.copies:
        raise InputError("Every non-member is also a member. Are the two sides the same data?")
    return next(iter(units)), counts
