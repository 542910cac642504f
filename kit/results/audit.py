"""A membership-inference audit: a value for each row and score, and the numbers that follow."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise, product
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kit.core.rows import ANSWER, Span
from kit.metrics import answers, roc
from kit.results.matching import Record
from kit.results.token_view import TokenView
from kit.utils.display import Flagged, Overview, Result, load_view
from kit.utils.errors import InputError, check_count, check_name
from kit.utils.public import public

if TYPE_CHECKING:
    import pandas as pd

    from kit.core.encoding import Encoder
    from kit.views.figures import Figure

ScoresBySide = tuple[np.ndarray, np.ndarray]  # of the members, and of the non-members

BLIND = "blind"  # the baseline score, which never sees the model
COLUMNS = ("side", "row", "question", "text", "words", "tokens")  # of `examples`, before the scores
RATES = {"tpr_5": 0.05, "tpr_1": 0.01}
_HEADINGS = {"auc": "AUC", "tpr_5": "TPR at 5% FPR", "tpr_1": "TPR at 1% FPR"}
_LEGEND = (
    "Brackets hold 95% intervals. Chance is an AUC of 0.5; one far below that is a leak too. A rate"
    " is resolved by 20 non-members at 5%, and by 100 at 1%. The blind score never sees the model."
)
_MOST_BUCKETS, _BUCKET_ROWS = 10, 20


def chance_sd(members: int, nonmembers: int) -> float:
    """The standard deviation of the AUC of a score that knows nothing (Mann and Whitney, 1947)."""
    return math.sqrt((members + nonmembers + 1) / (12 * members * nonmembers))


def has_both(sides: ScoresBySide) -> bool:
    return all(map(len, sides))


def _count_sides(sides: ScoresBySide) -> dict[str, int]:
    return {"members": len(sides[0]), "nonmembers": len(sides[1])}


def _format_estimate(line: Record, key: str) -> str:
    if math.isnan(line[key]):
        return "-"
    if not line.get(f"{key}_resolved", True):
        return f"{line[key]:.3f} (unresolved)"
    return f"{line[key]:.3f} ({line[f'{key}_low']:.2f}–{line[f'{key}_high']:.2f})"


class TokenEvidence(NamedTuple):
    """Each row's scored tokens, kept for `Audit.tokens`.

    The encoder holds only the tokenizer. It decodes a row's tokens when that row is shown.
    """

    encoder: "Encoder"
    windows: Sequence[Sequence[Span]]
    logp: Sequence[np.ndarray]
    z: Sequence[np.ndarray]
    k: float


@public("table examples warnings notes by_length tokens plot plot_scores plot_against")
@dataclass(frozen=True, repr=False, eq=False)
class Audit(Result):
    """What `kit.audit` returns. In a notebook it shows its warnings, table and figures.

    A higher score means "member" throughout. It holds no model.

    plot: Each score's ROC curve on log axes, and its AUC by length. The grey band holds the AUC of
        a score that knows nothing, 95 times in 100.
    table, examples: How well each score separates the sides, and each row's scores.
    warnings: Reasons to distrust the audit.
    notes: Remarks on how it was computed.
    """

    _view = "audits"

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

    def by_side(self, score: str, among: np.ndarray | bool = True) -> ScoresBySide:
        check_name("score", score, self.values)
        values = self.values[score]
        kept = ~np.isnan(values) & among
        return values[kept & self.member], values[kept & ~self.member]

    def usable_scores(self) -> dict[str, ScoresBySide]:
        """The scores that have values on both sides."""
        found = {score: self.by_side(score) for score in self.values}
        return {score: sides for score, sides in found.items() if has_both(sides)}

    def estimate(
        self, key: str, sides: ScoresBySide, statistic: Callable[..., float] = roc.auc
    ) -> dict[str, Any]:
        value = low = high = math.nan
        if has_both(sides):
            value = statistic(*sides)
            low, high = roc.interval(*sides, statistic, seed=self.seed)
        return {key: value, f"{key}_low": low, f"{key}_high": high}

    @cached_property
    def estimates(self) -> dict[str, Record]:
        """The rows of `table`, by score."""
        lines: dict[str, Record] = {}
        for score in self.values:
            sides = self.by_side(score)
            line = self.estimate("auc", sides)
            for key, fpr in RATES.items():
                line |= self.estimate(key, sides, partial(roc.tpr_at, fpr=fpr))
                # With fewer non-members, a single false positive already exceeds the limit.
                line[f"{key}_resolved"] = has_both(sides) and 1 / len(sides[1]) <= fpr
            lines[score] = line | _count_sides(sides)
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

        return pd.DataFrame.from_dict(self.estimates, orient="index").rename_axis("score")

    @property
    def examples(self) -> "pd.DataFrame":
        """One row per example, members first, with a column per score.

        Before the scores come its `side`, `row`, `text`, `words` and scored `tokens`.
        """
        import pandas as pd

        return pd.DataFrame(self.records).join(pd.DataFrame(self.values))

    def length_buckets(self, edges: Iterable[float] | None = None) -> dict[str, np.ndarray]:
        """A mask over the records for each range of words that has any."""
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
        for score, (words, among) in product(self.values, self.length_buckets(edges).items()):
            sides = self.by_side(score, among)
            auc = self.estimate("auc", sides)
            lines.append({"score": score, "words": words, **auc, **_count_sides(sides)})
        return pd.DataFrame(lines)

    def tokens(self, rows: int | Iterable[int] | None = None, *, score: str = "min_k") -> TokenView:
        """Show which tokens a score averaged.

        rows: Their places in `examples`. The default is the first member and the first non-member.
        score: "min_k" or "min_k_pp".

        Returns a token view in which those tokens are `picked`. With `min_k_pp` in the audit, its
        column `z` holds the standard scores.
        """
        check_name("score that picks tokens", score, ["min_k", "min_k_pp"])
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
            check_count("The number of an example", row, 0, len(self.records) - 1)
            windows, logp = found.windows[row], found.logp[row]
            ids = tuple(token for span in windows for token in span.targets)
            prompt, pieces = found.encoder.pieces(Span.after(windows[0].prompt, ids))
            picked = set(
                answers.lowest_indices(logp if score == "min_k" else found.z[row], found.k)
            )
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

    def plot_scores(self) -> "Figure":
        """Return a plotly figure of each score's distribution on both sides.

        Far outliers are counted in the end bins.
        """
        return load_view("audits").plot_scores(self)

    def plot_against(
        self, others: Mapping[str, "Audit"], *, score: str = "loss", name: str | None = None
    ) -> "Figure":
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
        audits = [(name or self.name, self), *others.items()]
        return load_view("audits").plot_against(score, audits)

    def _overview(self) -> Overview:
        rows = []
        for score, line in self.estimates.items():
            cells = {title: _format_estimate(line, key) for key, title in _HEADINGS.items()}
            rows.append({"score": score, **cells})
        sizes = f"{self.member.sum()} members, {(~self.member).sum()} non-members"
        warnings = [Flagged(f"Warning: {each}") for each in self.warnings]
        notes = (f"Note: {each}" for each in self.notes)
        return Overview(f"Audit of {self.name}: {sizes}", rows, warnings, [_LEGEND, *notes])

    def _figures(self) -> list["Figure"]:
        return [self.plot(), self.plot_scores()]
