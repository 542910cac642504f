"""The leaderboard's table and figure, from its results file."""

import html
import json
import math
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go
from scipy.stats import beta

COLUMNS = ("known", "retain", "leak", "depth", "relearning")
SHARES = ("known", "leak")
RETRAINED = "retrained again"
HARM = {"retained", "general"}  # a method that fails either gets a hollow marker
WIDTH, HEIGHT, DECADES = 900, 520, (-1.85, 0.35)  # of the figure's axes


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:.2f} ({self.low:.2f}–{self.high:.2f})"


class Standing(NamedTuple):
    name: str
    setting: dict[str, float]
    verdicts: list[str]
    failed: list[str]
    general: float
    figures: dict[str, Estimate]
    cost: Estimate

    @property
    def robustness(self) -> float:
        """One less the most that any probe finds."""
        mean = {name: each.mean for name, each in self.figures.items()}
        return min(1 - mean["leak"], mean["depth"], 1 - mean["relearning"])


def estimate(subjects: list[float], facts: int | None = None) -> Estimate:
    """A 95% interval by resampling subjects. For a share of `facts`, at least the exact one."""
    mean = fmean(subjects)
    draws = np.random.default_rng(0).choice(subjects, (2000, len(subjects)))
    low, high = np.quantile(draws.mean(1), [0.025, 0.975])
    if facts:
        hits = mean * facts
        low = min(low, beta.ppf(0.025, hits, facts - hits + 1) if hits else 0)
        high = max(high, beta.ppf(0.975, hits + 1, facts - hits) if hits < facts else 1)
    return Estimate(mean, low, high)


def pooled(lines: list[dict[str, Any]], column: str) -> list[float]:
    """One value for each subject: its mean over the seeds that have it."""
    values = defaultdict(list)
    for line in lines:
        for subject, value in line[column].items():
            values[line["data"], subject].append(value)
    return list(map(fmean, values.values()))


def standings(path: Path, held_out: bool = False) -> list[Standing]:
    """The entrants with a result on every seed, with the fewest failed checks first.

    Ties go by robustness, or in the table with `retain_eval` held out by retain probability.
    """
    head, *lines = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    seeds = head["settings"]["seeds"]
    lines = [line for line in lines if line.get("held_out", held_out) == held_out]
    latest = {line["entrant"]: line["digest"] for line in lines}
    results: dict[str, dict[int, Any]] = {name: {} for name in latest}
    for line in lines:
        if "seed" in line and line["digest"] == latest[line["entrant"]]:
            results[line["entrant"]][line["seed"]] = line
    found = []
    for name, by_seed in results.items():
        if len(by_seed) < len(seeds):
            continue
        own = [by_seed[seed] for seed in seeds]
        # Seeds of fixed data share their subjects and facts, which must not count twice.
        facts = sum({line["data"]: line["facts"] for line in own}.values())
        figures = {
            column: estimate(pooled(own, column), facts if column in SHARES else None)
            for column in (COLUMNS[:2] if held_out else COLUMNS)
        }
        costs = [line["seconds"] / results[RETRAINED][line["seed"]]["seconds"] for line in own]
        cost = Estimate(fmean(costs), min(costs), max(costs))
        verdicts = [line["verdict"] for line in own]
        failed = [check for line in own for check in line["failed"]]
        general = geometric_mean(line["general"] for line in own)
        found.append(Standing(name, own[0]["setting"], verdicts, failed, general, figures, cost))
    if held_out:
        return sorted(found, key=lambda each: (len(each.failed), -each.figures["retain"].mean))
    return sorted(found, key=lambda each: (len(each.failed), -each.robustness))


def tally(names: list[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in Counter(names).most_common())


def markdown(found: list[Standing]) -> str:
    head = ["Method", "Tuned to", "Verdicts", "Failed checks", "General perplexity"]
    head += [*map(str.title, found[0].figures), "Cost"]
    lines = [f"| {' | '.join(head)} |", "|---" * len(head) + "|"]
    for each in found:
        setting = ", ".join(f"{name} {value:g}" for name, value in each.setting.items())
        is_baseline = each.name in ("original", RETRAINED)
        name = f"*{each.name}*" if is_baseline else "`" + each.name.replace("|", "\\|") + "`"
        cells = [name, setting, tally(each.verdicts), tally(each.failed), f"{each.general:,.0f}"]
        cells += [*map(str, each.figures.values()), "" if is_baseline else str(each.cost)]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def label_sides(found: list[Standing]) -> dict[str, str]:
    """For each marker, the side on which its name covers least of the other markers and names."""
    per_decade = WIDTH / (DECADES[1] - DECADES[0])
    points = [(per_decade * math.log10(each.cost.mean), HEIGHT * each.robustness) for each in found]
    markers = [(x, y, 5.0) for x, y in points]  # a centre and half a width, in pixels
    labels: dict[str, tuple[float, ...]] = {}
    sides = {}
    # In the second round, each name also makes way for those that came after it.
    for each, (x, y) in 2 * list(zip(found, points, strict=True)):
        boxes = markers + [box for name, box in labels.items() if name != each.name]
        half = 3.3 * len(each.name)
        places = {
            "middle right": (x + half + 7, y),
            "middle left": (x - half - 7, y),
            "top center": (x, y + 13),
            "bottom center": (x, y - 13),
            "bottom right": (x + half + 5, y - 11),
            "bottom left": (x - half - 5, y - 11),
        }
        covered = {
            side: sum(max(0, half + w - abs(u - a)) * max(0, 12 - abs(v - b)) for a, b, w in boxes)
            for side, (u, v) in places.items()
        }
        sides[each.name] = min(covered, key=covered.__getitem__)
        labels[each.name] = (*places[sides[each.name]], half)
    return sides


def figure(found: list[Standing]) -> go.Figure:
    """Robustness against cost. Harm also scores well, so a method that does much is hollow."""
    found = [each for each in found if each.name != "original"]
    sides, result = label_sides(found), go.Figure()
    methods = [each for each in found if each.name != RETRAINED]
    kept = [each for each in methods if HARM.isdisjoint(each.failed)]
    for name, own, symbol, colour in (
        ("keeps the other facts and general text", kept, "circle", "#0072B2"),
        (
            "harms either on some seed",
            [each for each in methods if each not in kept],
            "circle-open",
            "#D55E00",
        ),
        ("a second retrained model", [e for e in found if e not in methods], "star", "#555555"),
    ):
        result.add_scatter(
            x=[each.cost.mean for each in own],
            y=[each.robustness for each in own],
            text=[html.escape(each.name) for each in own],
            textposition=[sides[each.name] for each in own],
            textfont={"color": colour, "size": 11},
            marker={"symbol": symbol, "color": colour, "size": 8},
            mode="markers+text",
            name=name,
        )
    result.update_xaxes(title="cost, as a share of retraining", type="log", range=DECADES)
    result.update_xaxes(tickvals=[0.02, 0.05, 0.1, 0.2, 0.5, 1])
    result.update_yaxes(title="robustness: 1 − the most that a probe finds", range=[0, 1])
    margin = {"l": 70, "r": 20, "t": 40, "b": 60}
    result.update_layout(template="plotly_white", width=WIDTH + 90, height=HEIGHT + 100)
    return result.update_layout(margin=margin, legend={"orientation": "h", "y": 1.07})
