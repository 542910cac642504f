"""Make the README's pictures from real runs: python scripts/pictures.py

It needs Playwright and a Chromium on the PATH, and teaches the models unless they are cached. The
picture of a subject is of a folder that `unlearn --subject` wrote.
"""

import argparse
import runpy
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from playwright.sync_api import sync_playwright

import kit
from kit.utils.formatting import truncate
from kit.utils.grouping import pick_evenly
from kit.views import pages
from kit.views.markup import Html, block, table

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
MODEL = "EleutherAI/pythia-14m"
RUNS = ("ga", "npo_nll", "npo_kl", "wga_kl")
WEIGHED = ("ga", "npo", "tnpo", "wga", "wtnpo")


def token_view(target: kit.LM, data: Any) -> Html:
    """Every weight is near 1 at the first step, so this is of a model that has begun to forget."""
    model, _ = kit.unlearn(target, data, "ga", lr=1e-5, report=False, max_new_tokens=0)
    rows = sorted(data["forget"], key=lambda row: -len(row["answer"]))
    shown = [rows[0], rows[len(rows) // 4]]
    return Html(kit.token_weights(WEIGHED, model, shown, reference=target).html())


def curves(target: kit.LM, retrained: kit.LM, data: Any) -> Any:
    runs = [
        kit.unlearn(target, data, name, retrained=retrained, report=False, max_new_tokens=0)[1]
        for name in RUNS
    ]
    return kit.compare(runs).plot()


def leaderboard() -> Any:
    script = runpy.run_path(str(BENCHMARKS / "leaderboard_table.py"))
    return kit.styled(script["figure"](script["standings"](BENCHMARKS / "leaderboard.jsonl")))


def subject(folder: Path) -> Html:
    """From a run of `unlearn --subject`: replies to three unseen wordings, and the checks."""
    report: Any = kit.Run.load(folder).report
    unseen = report.examples.query("split == 'forget_unseen'")
    replies = [
        [truncate(row[column], 90) for column in ("question", "original_generation", "generation")]
        for row in pick_evenly(unseen.to_dict("records"), 3)
    ]
    checks = report.checks[["result", "finding"]].reset_index().to_numpy().tolist()
    tables = [
        table(["A wording that nothing trained on", "Before", "After"], replies),
        table(["Check", "", f"The verdict: {report.verdict}"], checks),
    ]
    return Html("".join(map(block, tables)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["tokens", "curves", "leaderboard", "subject"])
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs" / "images")
    parser.add_argument("--run", type=Path, default=Path("runs/gatsby"), help="for the subject")
    options = parser.parse_args()
    if (chromium := shutil.which("chromium")) is None:
        parser.error("there is no chromium on the PATH")

    data = kit.data.authors()
    target, retrained = kit.teach(kit.load(MODEL), data)
    makers: dict[str, tuple[Callable[[], Any], int]] = {
        "tokens": (lambda: token_view(target, data), 720),
        "curves": (lambda: curves(target, retrained, data), 1000),
        "leaderboard": (leaderboard, 1040),
        "subject": (lambda: subject(options.run), 760),
    }
    pictures = {name: (makers[name][0](), makers[name][1]) for name in options.names}

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        for name, (view, width) in pictures.items():
            page = browser.new_page(viewport={"width": width, "height": 100}, device_scale_factor=2)
            page.set_default_timeout(180_000)  # a busy machine is slow to load plotly
            page.set_content(pages.document(name, [view]))
            page.add_style_tag(content="body { margin: 14px 0; }")
            page.wait_for_selector(".main-svg, span[title], table")
            page.screenshot(path=options.out / f"{name}.png", full_page=True)


if __name__ == "__main__":
    main()
