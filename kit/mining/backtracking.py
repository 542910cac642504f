"""Step back from a banned phrase and put in another token (Antislop, arXiv 2510.15061)."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from kit.data.preference.token_text import PART_OF_A_CHARACTER, TokenText
from kit.mining.bans import Bans, Hit
from kit.mining.sampling import Candidates, Sample, apply_min_p


class Fork(NamedTuple):
    """A position at which a token was rejected, with the alternatives to it."""

    before: tuple[int, ...]
    rejected: int
    chosen: Candidates
    hit: Hit


class Backtracker:
    """Keeps the bans out of one sample, and remembers what it has tried."""

    def __init__(
        self, sample: Sample, bans: Bans, reader: TokenText, special: set[int], min_p: float
    ) -> None:
        self.sample, self._bans, self._text = sample, bans, reader.text
        self._special, self._min_p = special, min_p
        self._forks: list[Fork] = []
        self._rejected: dict[tuple[int, ...], set[int]] = defaultdict(set)
        self._unavoidable: set[int] = set()  # the starts of hits that no token could replace
        self._checked = 0  # phrases that end before this character have been dealt with

    def revise(self) -> None:
        """Replace the first token of the sample's first hit that can be avoided."""
        text = self._text(self.sample.tokens)
        # A hit at the very end may yet grow into another word, as "art" into "artist".
        settled = len(text.rstrip(PART_OF_A_CHARACTER)) if self.sample.left else len(text) + 1
        for hit in self._bans.find(text, self._checked):
            if hit.end < settled and hit.start not in self._unavoidable:
                # The limit ends a search that a broad pattern could make exponential.
                if len(self._forks) < 2 * self.sample.limit and self._step_back(text, hit):
                    return
                self._unavoidable.add(hit.start)
        self._checked = settled

    def forks(self) -> Iterator[Fork]:
        """The sample's forks, less the alternatives that were themselves rejected later."""
        for fork in self._forks:
            if chosen := self._drop_rejected(fork.chosen, fork.before):
                yield fork._replace(chosen=chosen)

    def _drop_rejected(self, candidates: Candidates, before: tuple[int, ...]) -> Candidates:
        return {token: p for token, p in candidates.items() if token not in self._rejected[before]}

    def _step_back(self, text: str, hit: Hit) -> bool:
        sample = self.sample
        # Comparing text, not lengths, finds the first token of a character that takes several.
        position = len(sample.tokens) - 1
        while not text[: hit.start].startswith(self._text(sample.tokens[:position])):
            position -= 1
        before, rejected = tuple(sample.tokens[:position]), sample.tokens[position]
        self._rejected[before].add(rejected)
        reached = len(self._text(before))
        unavoidable = {start for start in self._unavoidable if start < reached}
        others = apply_min_p(self._drop_rejected(sample.candidates[position], before), self._min_p)
        chosen = {
            t: p for t, p in others.items() if self._can_replace(before, reached, unavoidable, t)
        }
        if not chosen:
            return False
        self._forks.append(Fork(before, rejected, chosen, hit))
        self._unavoidable, self._checked = unavoidable, reached
        sample.tokens[position:] = [sample.draw(chosen)]
        sample.stopped = False
        del sample.candidates[position + 1 :]
        return True

    def _can_replace(
        self, before: tuple[int, ...], reached: int, unavoidable: set[int], token: int
    ) -> bool:
        word = self._text([token]).strip()
        is_word = len(word) > 1 and PART_OF_A_CHARACTER not in word and any(map(str.isalnum, word))
        if token in self._special or not is_word:
            return False
        # A token also completes a ban by ending the word before it, unless that hit had to stay.
        return all(
            hit.end < reached or (hit.end == reached and hit.start in unavoidable)
            for hit in self._bans.find(self._text([*before, token]), reached)
        )
