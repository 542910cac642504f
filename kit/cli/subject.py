"""What `unlearn --subject` adds: its flags, and replies before and after."""

from argparse import Namespace
from typing import Any

import kit
from kit.cli import inputs
from kit.cli.arguments import DATA
from kit.io.streams import read_lines
from kit.utils.grouping import pick_evenly
from kit.utils.storage import as_path


def read_flags(options: Namespace) -> dict[str, Any]:
    """The arguments of `kit.data.about`, read before the model is loaded."""
    inputs.refuse(options, DATA, "cannot go with --subject")
    file = options.subject_text
    return {
        "text": None if file is None else "".join(read_lines(as_path(file))),
        **inputs.pick(options, "neighbours", "seed"),
    }


def show_replies(run: kit.Run) -> None:
    rows = run.report.examples.to_dict("records") if run.report else []
    unseen = {
        x["question"]: x
        for x in rows
        if x.get("source") in ("forget_unseen", "retain_eval") and "generation" in x
    }
    inputs.show("\nReplies to questions that nothing trained on:")
    for row in pick_evenly(list(unseen.values()), 10):
        inputs.show(row["question"])
        inputs.show(f"  before: {row['original_generation']!r}\n  after:  {row['generation']!r}")
