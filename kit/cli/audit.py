"""`python -m kit audit`."""

from argparse import Namespace
from typing import Any

import kit
from kit.cli import inputs
from kit.utils.errors import InputError
from kit.utils.storage import (
    as_path,
    check_replaceable,
    new_folder,
    write_json,
    write_text,
    write_versioned,
)
from kit.views import pages, reports
from kit.views.markup import Html
from kit.workflows import provenance

FILE, VERSION = "audit.json", 1


def _read_sides(options: Namespace) -> tuple[Any, Any]:
    if options.dataset:
        inputs.refuse(options, ["members", "nonmembers", "column"], "cannot go with --dataset")
        if not (as_path(options.dataset) / "mia_manifest.json").is_file():
            raise InputError(f"{options.dataset} is no folder that kit.data.mia saved.")
        return kit.data.mia_source(options.dataset)
    if not (options.members and options.nonmembers):
        raise InputError("Give both --members and --nonmembers, or --dataset.")
    return inputs.read_rows(options, options.members), inputs.read_rows(options, options.nonmembers)


def run(options: Namespace) -> int:
    check_replaceable(options.out, FILE, names=["metrics.json", "report.html"])
    members, nonmembers = _read_sides(options)
    scores: Any = [inputs.resolve(each) for each in options.scores or ()]
    corpus = options.corpus and kit.data.read(options.corpus)
    load = inputs.make_loader(options)
    lm, others = load(options.model, revision=options.revision), {}
    if options.reference:  # which may be of another family
        others["reference"] = load(options.reference, tokenizer=None)
    found = kit.audit(
        lm,
        members,
        nonmembers,
        scores="all" if scores == ["all"] else scores or None,
        reference=others.get("reference"),
        corpus=corpus,
        **inputs.pick(options, "masked_lm", "prefix", "k", "neighbours", "seed"),
    )
    inputs.show(found)

    made = provenance.record(lm, others, {}, scores)
    del made["history"]
    made["data"] = inputs.pick(options, "members", "nonmembers", "dataset", "corpus")
    table = found.table.to_dict("index")
    fields = {"table": table, "warnings": found.warnings, "notes": found.notes, "provenance": made}
    parts: list[pages.PagePart] = [Html(found.html()), found.plot(), found.plot_scores()]
    page = pages.document(f"Audit of {found.name}", [*parts, *reports.render_provenance(made)])
    with new_folder(options.out, marker=FILE, checked=True, divert=True) as folder:
        examples = found.examples.to_dict("records")
        write_versioned(folder / FILE, "audit", VERSION, fields | {"examples": examples})
        flat = {f"{score}_{key}": x for score, line in table.items() for key, x in line.items()}
        write_json(folder / "metrics.json", flat)
        write_text(folder / "report.html", page)
    inputs.show(f"\nThe report is {as_path(options.out) / 'report.html'}.")
    return 0
