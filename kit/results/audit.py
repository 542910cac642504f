"""A membership-inference audit: a value for each row and score, and the numbers that follow."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kit.core.rows import ANSWER, Span
from kit.metrics import answers, roc
from kit.results.matching import Record
from kit.results.token_view import TokenView
from kit.utils.errors import InputError, unknown_name
from kit.utils.formatting import text_table
from kit.utils.public import public
from kit.views import audits, pages
from kit.views.audits import BLIND as BLIND
from kit.views.audits import HEADINGS, Sides
from kit.views.figures import Figure

if TYPE_CHECKING:
    import pandas as pd

    from kit.core.encoding import Encoder

COLUMNS = ("side", "row", "question", "text", "words", "tokens")  # of `examples`, before the scores
RATES = {"tpr_5": 0.05, "tpr_1": 0.01}
_MOST_BUCKETS, _BUCKET_ROWS = 10, 20


def chance_sd(members: int, nonmembers: int) -> float:
    """The standard deviation of the AUC of a score that knows nothing (Mann and Whitney, 1947)."""
    return math.sqrt((members + nonmembers + 1) / (12 * members * nonmembers))


def _has_both(sides: Sides) -> bool:
    return all(map(len, sides))


def _sizes(sides: Sides) -> dict[str, int]:
    return {"members": len(sides[0]), "nonmembers": len(sides[1])}


def _cell(line: Record, key: str) -> str:
    if math.isnan(line[key]):
        return "-"
    if not line.get(f"{key}_resolved", True):
        return f"{line[key]:.3f} (unresolved)"
    return f"{line[key]:.3f} ({line[f'{key}_low']:.2f}–{line[f'{key}_high']:.2f})"


class TokenEvidence(NamedTuple):
    """Each row's tokens.

    The encoder, which holds only the tokenizer, spells out those that are looked at.
    """

    encoder: "Encoder"
    windows: Sequence[Sequence[Span]]
    logp: Sequence[np.ndarray]
    z: Sequence[np.ndarray]
    k: float


@public("table examples warnings notes by_length tokens plot plot_scores plot_against")
@dataclass(frozen=True, repr=False, eq=False)
class Audit:
    """What `kit.audit` returns. In a notebook it shows its warnings, table and figures.

    A higher score means "member" throughout. It holds no model.

    table, examples: How well each score separates the sides, and each row's scores.
    warnings: Reasons to distrust the audit.
    notes: Remarks on how it was computed.
    """

    name: str
    records: Sequence[Record]  # the members, then the non-members
    # Each score's value per record; NaN where that score leaves the record out.
    values: Mapping[str, np.ndarray]
    warnings: Sequence[str]
    notes: Sequence[str]
    seed: int
    _evidence: TokenEvidence | None = None

    @cached_property
    def member(self) -> np.ndarray:
        return np.array([record["side"] == "member" for record in self.records])

    def _sides(self, score: str, among: np.ndarray | bool = True) -> Sides:
        if score not in self.values:
            raise unknown_name("score", score, self.values)
        values = self.values[score]
        kept = ~np.isnan(values) & among
        return values[kept & self.member], values[kept & ~self.member]

    def _scored(self) -> dict[str, Sides]:
        """The scores that have values on both sides."""
        found = {score: self._sides(score) for score in self.values}
        return {score: sides for score, sides in found.items() if _has_both(sides)}

    def _estimate(
        self, key: str, sides: Sides, statistic: Callable[..., float] = roc.auc
    ) -> dict[str, Any]:
        value = low = high = math.nan
        if _has_both(sides):
            value = statistic(*sides)
            low, high = roc.interval(*sides, statistic, seed=self.seed)
        return {key: value, f"{key}_low": low, f"{key}_high": high}

    @cached_property
    def _lines(self) -> dict[str, Record]:
        lines: dict[str, Record] = {}
        for score in self.values:
            sides = self._sides(score)
            line = self._estimate("auc", sides)
            for key, fpr in RATES.items():
                line |= self._estimate(key, sides, lambda a, b, fpr=fpr: roc.tpr_at(a, b, fpr).tpr)
                line[f"{key}_resolved"] = _has_both(sides) and roc.tpr_at(*sides, fpr).resolved
            lines[score] = line | _sizes(sides)
        return lines

    @property
    def table(self) -> "pd.DataFrame":
        """One row per score, and last the `blind` baseline, which never sees the model.

        auc: The chance that a member outscores a non-member, a tie counting half. It is never
            folded: after unlearning, a value far below 0.5 is a leak too.
        tpr_5, tpr_1: The largest true-positive rate at a false-positive rate of at most 5% and 1%.
        auc_low, auc_high: The 95% interval, from 1000 resamples of each side by itself. The two
            rates have theirs too.
        tpr_5_resolved, tpr_1_resolved: False with fewer than 20 and 100 non-members, where one
            false positive already exceeds the rate.
        members, nonmembers: The rows that the score was tested on.
        """
        import pandas as pd

        return pd.DataFrame.from_dict(self._lines, orient="index").rename_axis("score")

    @property
    def examples(self) -> "pd.DataFrame":
        """One row per example, members first, with a column per score.

        Before the scores come its `side`, `row`, `text`, `words` and scored `tokens`.
        """
        import pandas as pd

        return pd.DataFrame(self.records).join(pd.DataFrame(self.values))

    def _buckets(self, edges: Iterable[float] | None = None) -> dict[str, np.ndarray]:
        """Which records each bucket holds, by its range of words. Empty buckets are left out."""
        words = np.array([record["words"] for record in self.records])
        if edges is None:
            smaller_side = min(self.member.sum(), (~self.member).sum())
            count = min(_MOST_BUCKETS, smaller_side // _BUCKET_ROWS)
            ends = [len(words) * part // count - 1 for part in range(1, count)]
            cuts = list(np.unique(np.sort(words)[ends]))
        else:
            cuts = list(edges) if isinstance(edges, Iterable) else [None]
            numbers = all(isinstance(cut, Real) for cut in cuts)
            if not numbers or not all(a < b for a, b in pairwise(cuts)):
                raise InputError(
                    f"edges must be rising numbers of words, such as [100, 200]; not {edges!r:.60}."
                )
        places, buckets = np.searchsorted(cuts, words), {}
        for place in np.unique(places):
            among = places == place
            least, most = words[among].min(), words[among].max()
            buckets[str(most) if least == most else f"{least}–{most}"] = among
        return buckets

    def by_length(self, edges: Iterable[float] | None = None) -> "pd.DataFrame":
        """Measure each score on rows of about one length.

        edges: Rising numbers of words. A bucket ends at each, and includes it. The default is one
            bucket of about equal size for every 20 rows a side, up to ten.

        Returns the AUC and its interval by `score` and range of `words`; NaN where a side is empty.
        """
        import pandas as pd

        lines = []
        for score, (words, among) in product(self.values, self._buckets(edges).items()):
            sides = self._sides(score, among)
            auc = self._estimate("auc", sides)
            lines.append({"score": score, "words": words, **auc, **_sizes(sides)})
        return pd.DataFrame(lines)

    def tokens(self, rows: int | Iterable[int] | None = None, *, score: str = "min_k") -> TokenView:
        """Show which tokens a score averaged.

        rows: Their places in `examples`. The default is the first member and the first non-member.
        score: "min_k" or "min_k_pp".

        Returns a token view in which those tokens are `picked`. With `min_k_pp` in the audit, its
        column `z` holds the standard scores.
        """
        if score not in ("min_k", "min_k_pp"):
            raise unknown_name("score that picks tokens", score, ["min_k", "min_k_pp"])
        found = self._evidence
        if found is None or (score == "min_k_pp" and not found.z):
            raise InputError(
                f"This audit kept no tokens for {score!r}. Run it with {score!r} among the scores."
            )
        if rows is None:
            rows = [0, int(self.member.sum())]
        records: list[Record] = []
        prompts: list[Record] = []
        for row in dict.fromkeys(rows if isinstance(rows, Iterable) else [rows]):
            if not isinstance(row, Integral) or not 0 <= row < len(self.records):
                raise InputError(
                    f"There is no example {row!r}: they count from 0 to {len(self.records) - 1}."
                )
            windows, logp = found.windows[row], found.logp[row]
            ids = tuple(token for span in windows for token in span.targets)
            prompt, pieces = found.encoder.pieces(Span.after(windows[0].prompt, ids))
            picked = set(answers.lowest(logp if score == "min_k" else found.z[row], found.k))
            place = "[{side} {row}] ".format_map(self.records[row])
            prompts.append({"row": int(row), "prompt": place + prompt})
            for at, (token, piece) in enumerate(zip(ids, pieces, strict=True)):
                record = {
                    "row": int(row),
                    "side": ANSWER,
                    "position": at,
                    "token_id": token,
                    "token": piece,
                    "logp": float(logp[at]),
                    "picked": at in picked,
                }
                if found.z:
                    record["z"] = float(found.z[row][at])
                records.append(record)
        title = f"The {100 * found.k:g}% of tokens that {score} picked under {self.name}"
        return TokenView(records, prompts, title)

    def plot(self) -> Figure:
        """Return a plotly figure of each score's ROC curve on log axes, and its AUC by length.

        The grey band holds the AUC of a score that knows nothing, 95 times in 100.
        """
        scores, buckets = self._scored(), []
        for words, among in self._buckets().items():
            sizes = int(self.member[among].sum()), int((~self.member[among]).sum())
            within = {score: self._sides(score, among) for score in scores}
            aucs = {score: roc.auc(*sides) for score, sides in within.items() if _has_both(sides)}
            buckets.append(
                audits.Bucket(words, *sizes, aucs, chance_sd(*sizes) if all(sizes) else 0)
            )
        return audits.overview(scores, buckets)

    def plot_scores(self) -> Figure:
        """Return a plotly figure of each score's distribution on both sides.

        Far outliers are counted in the end bins.
        """
        return audits.distributions(self._scored())

    def plot_against(
        self, others: Mapping[str, "Audit"], *, score: str = "loss", name: str | None = None
    ) -> Figure:
        """Compare one score across audits, such as those of several models.

        others: The other audits, by the names to show.
        score: The score, which every audit must have.
        name: The name to show for this audit. The default is its model's.

        Returns a plotly figure of their ROC curves, and their AUCs with 95% intervals.
        """
        named = isinstance(others, Mapping)
        if not named or not all(isinstance(other, Audit) for other in others.values()):
            raise InputError(
                "others must map names to audits, as in {'retrained': kit.audit(retrained, ...)}."
            )
        tested = []
        for title, audit in [(name or self.name, self), *others.items()]:
            sides = audit._sides(score)
            tested.append(audits.Tested(title, sides, *audit._estimate("auc", sides).values()))
        return audits.against(score, tested)

    def _cells(self) -> list[list[str]]:
        """The table as text, under `HEADINGS`."""
        keys = "auc", *RATES
        return [[score, *(_cell(line, key) for key in keys)] for score, line in self._lines.items()]

    def _heading(self) -> str:
        sizes = f"{self.member.sum()} members, {(~self.member).sum()} non-members"
        return f"Audit of {self.name}: {sizes}"

    def _legend(self) -> str:
        legend = (
            "Brackets hold 95% intervals. Chance is an AUC of 0.5; one far below that is a leak"
            " too."
        )
        if any("unresolved" in cell for _, *cells in self._cells() for cell in cells):
            legend += " Unresolved: 5% needs 20 non-members, and 1% needs 100."
        return legend

    def __repr__(self) -> str:
        table = text_table([["", *HEADINGS], *self._cells()])
        warnings = (f"Warning: {each}" for each in self.warnings)
        notes = (f"Note: {each}" for each in self.notes)
        return "\n".join([self._heading(), "", table, "", self._legend(), *warnings, *notes])

    def summary_html(self) -> str:
        notes = [self._legend(), *self.notes]
        return audits.summary(self._heading(), self.warnings, self._cells(), notes)

    def _ipython_display_(self) -> None:
        pages.present(repr(self), lambda: [self.summary_html(), self.plot(), self.plot_scores()])
