"""The calls that wrote the fixtures which are matched by fingerprint.

Their model is stored too, bit for bit.
"""

import kit
from tests.paths import FIXTURES
from tests.tiny import ROWS

DATA = {"forget": ROWS[:2], "retain": ROWS[2:4]}


def model():
    return kit.load(FIXTURES / "model_v1")


def retrain(folder, **options):
    return kit.retrain(
        model(),
        DATA,
        cache_dir=folder,
        steps=2,
        lr=0.1,
        replay=0,
        trainable=["model.norm"],
        **options,
    )


def sweep(folder):
    stop = kit.stop_when("forget_prob", at_most=0)
    options = {
        "steps": 2,
        "max_new_tokens": 2,
        "callbacks": [stop],
        "evaluate": kit.track_perplexity(ROWS[4:]),
    }
    return kit.sweep(model(), DATA, {"lr": [1e-3, 1e-2]}, method="npo_kl", out=folder, **options)


def unlearn(folder, beta=0.2, **options):
    """The fixture is this run, broken off in step 4."""
    options |= {"steps": 6, "batch_size": 1, "lr": 0.01, "trainable": "model.norm", "record": None}
    method = kit.method("npo", retain="nll", beta=beta)
    return kit.unlearn(
        model(), DATA, method, checkpoint_dir=folder, keep=kit.Best(), max_new_tokens=0, **options
    )


def train(folder, **options):
    """The fixtures of versions 2 and 3 are this run, broken off in step 4."""
    terms = {"npo": kit.Term(kit.objectives.npo, iter(ROWS))}
    options |= {"steps": 6, "batch_size": 1, "lr": 0.01, "trainable": "model.norm"}
    return kit.train(
        model(), terms, checkpoint_dir=folder, evaluate=kit.track_perplexity(ROWS[4:]), **options
    )


def seed_job(folder, seed):
    """The fixture of version 2 has the seeds 0 and 1."""
    options = {"steps": 1, "batch_size": 1, "max_new_tokens": 0, "seed": seed}
    return kit.sweep(model(), DATA, {"method": ["npo"]}, out=folder, **options)
