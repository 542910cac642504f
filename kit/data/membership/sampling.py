"""The one pass over the source, which samples both sides."""

from typing import Any

from kit.data.membership.documents import Side
from kit.data.membership.pool import DocumentPool
from kit.data.membership.settings import MiaSettings
from kit.utils.errors import InputError
from kit.utils.progress import bar, say

_LEFT_OUT = {"blank": "blank", "copies": "repeated", "also_members": "also members"}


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
            misplaced = settings.column if document.unit == "token ids" else settings.dtype
            if misplaced is not None:
                raise InputError(
                    f"`dtype` is for .npy token files and `column` is for rows, but {document.id}"
                    f" has {document.unit}."
                )
            if len(units) > 1:
                kinds = " and ".join(f"{where} has {unit}" for unit, where in units.items())
                raise InputError(f"All documents must be measured alike, but {kinds}.")
        if not pool.copies:
            raise InputError(f"There are no {name}s with any text in {side.origin['source']}.")
    counts = {name: pool.summary() for name, pool in pools.items()}
    counts["nonmember"]["also_members"] = len(also_members)
    for key in also_members:
        nonmembers.remove(key)
    for name, found in counts.items():
        if left := [f"{found[key]} {why}" for key, why in _LEFT_OUT.items() if found.get(key)]:
            say(f"Left out of {found['read']} {name}s: {', '.join(left)}.")
    if not nonmembers.copies:
        raise InputError("Every non-member is also a member. Are the two sides the same data?")
    return next(iter(units)), counts
