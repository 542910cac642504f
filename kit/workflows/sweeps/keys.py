"""Names a sweep's runs by exact keys, so that a stored run is found only by the same call."""

from collections.abc import Mapping, Sequence
from typing import Any

from kit.core.splits import Splits
from kit.model.lm import LM
from kit.results.report import Report
from kit.results.sweep_folder import NOT_RUN
from kit.training.config import option_names
from kit.utils.hashing import exact_key, fingerprint
from kit.workflows.sweeps.jobs import Job, table_cell

_INCIDENTAL = option_names("logging")
_RECIPE = 2  # part of every key: raise it when the same call would give another result


def make_points(
    jobs: Sequence[Job],
    lm: LM,
    data: Splits,
    retrained: Sequence[LM | Report],
    grid: Mapping[str, Any],
    options: Mapping[str, Any],
) -> list[dict[str, Any]]:
    """For each job, its entry in `Sweep.points`: its settings, its keys and its status."""
    others = [each if isinstance(each, LM) else each.splits for each in retrained]
    inputs = exact_key([lm, data, others])
    names = [fingerprint(x.fingerprint() if isinstance(x, LM) else x)[:8] for x in others]
    fixed = {
        "seed": 0,
        **{name: table_cell(x) for name, x in options.items() if name not in _INCIDENTAL},
        "model": f"{lm.name} {lm.fingerprint()[:8]}",
        "data": fingerprint(data)[:8],
        "retrained": " ".join(names) or None,
    }
    points, groups = [], {}
    for job in jobs:
        # A group is the jobs that differ only in their seed. Its key is made once, since a value
        # that has no exact key gets a new random one each time.
        shared = {name: x for name, x in job.options.items() if name not in (*_INCIDENTAL, "seed")}
        identities = (id(job.method), *map(id, shared.values()))
        if identities not in groups:
            groups[identities] = exact_key([_RECIPE, inputs, job.method, shared])
        group = groups[identities]
        point = {
            "settings": {name: job.cells.get(name) for name in grid},
            "fixed": fixed,
            "group": group,
            "fingerprint": fingerprint(group, job.options.get("seed", 0)),
            "status": NOT_RUN,
            "labelled": bool(job.method.label),
        }
        points.append(point)
    return points
