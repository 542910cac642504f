"""`python -m kit evaluate`."""

import dataclasses
from argparse import Namespace
from typing import Any

import kit
from kit.cli import inputs
from kit.evaluation.reports import check_same_template, names_of
from kit.model.lm import LM
from kit.results import report as reports
from kit.results.battery import Battery
from kit.utils.errors import InputError, check_count
from kit.utils.storage import as_path, check_replaceable, new_folder, write_json, write_text
from kit.views.markup import Html, tag
from kit.workflows import provenance

_PROBES = "probes.json"


def run(options: Namespace) -> int:
    probing = options.probes is not None
    check_replaceable(options.out, reports.FILE, names=[_PROBES] if probing else [])
    check_count("max_new_tokens", options.max_new_tokens, least=0)
    data, metrics = inputs.read_data(options), inputs.load_metrics(options)
    load, stored = inputs.make_loader(options), _read_against(options)
    names = {"original": reports.as_list(options.original), "retrained": options.retrained}
    logs = {name: inputs.open_log(name) for several in names.values() for name in several}
    judging: Any = inputs.pick(options, "max_new_tokens", "precision") | {"metrics": metrics}

    # One model at a time is in memory. The judged one is first, since a mistake there is likeliest.
    lm = load(options.model, revision=options.revision)
    own = kit.evaluate(lm, data, truth_ratio=options.truth_ratio, **judging)
    made = provenance.record(lm, {}, data, metrics.values())
    del lm
    others = stored or {
        role: [logs[name] or kit.evaluate(load(name), data, **judging) for name in several]
        for role, several in names.items()
    }
    original = next(iter(others["original"]), None)
    if original is not None:
        check_same_template(original, own.about["template"])
    made["models"] |= names_of(others)
    yardstick, peers = reports.split_first(others["retrained"])
    about = {**own.about, "provenance": made}
    report = dataclasses.replace(
        own, original=original, retrained=yardstick, peers=peers, about=about
    )
    inputs.show(report)
    _save(options.out, report, None)  # before the probes, which take longer and may fail
    if probing:
        loaded = {role: [load(x) for x in each if not logs[x]] for role, each in names.items()}
        lm = load(options.model, revision=options.revision)
        _save(options.out, report, _run_probes(options, lm, data, loaded))
    inputs.show(f"\nThe report is {as_path(options.out) / 'report.html'}.")
    return 0


def _read_against(options: Namespace) -> dict[str, list[kit.Report]]:
    """The reports to compare with that --against names, if it is given."""
    if options.against is None:
        return {}
    inputs.refuse(options, ["original", "retrained"], "cannot go with --against")
    report = kit.Run.load(options.against).report
    if report is None or report.original is None:
        raise InputError(f"The run in {options.against} was not evaluated.")
    return {"original": [report.original], "retrained": report.references}


def _run_probes(options: Namespace, lm: LM, data: Any, others: dict[str, list[LM]]) -> Battery:
    try:
        found = kit.recovery.battery(
            {"unlearned": lm},
            data,
            original=next(iter(others["original"]), None),
            retrained=others["retrained"] or None,
            probes=options.probes or None,
        )
    except InputError as error:
        raise InputError(f"{error} The report is in {options.out}, without probes.") from None
    inputs.show(f"\n{found}")
    return found


def _save(out: str, report: kit.Report, probes: Battery | None) -> None:
    with new_folder(out, marker=reports.FILE, checked=True, divert=True) as folder:
        report.write(folder)
        more: list[Any] = []
        if probes is not None:
            more = [tag("h2", "Probes"), Html(probes.html()), probes.plot()]
            found = {"summary": probes.summary.to_dict("index"), "not_run": probes.not_run}
            write_json(folder / _PROBES, found | {"table": probes.table.to_dict("records")})
        write_text(folder / "report.html", report.page(more))
