"""Results built by hand, for the tests of the views."""

import math
import os
import shutil
import subprocess

import pytest

import kit

HOSTILE = '</script><img src=x onerror="window.hacked=1"><b>bold</b> $x^2$ %{y} &amp;'
WORDS = [" Ada", " was", " born", " in", " Lyon"]
STEPS = (0, 2, 4)
RETRAINED = {"forget_prob": 0.3, "retain_prob": 0.95}


def logp_at(step, position):
    return -0.1 - 0.2 * step * position


def make_report(forget=0.2, said="after", **others):
    def records(split, prob):
        texts = [{"question": f"{split} question {n}", "answer": f"answer {n}"} for n in range(12)]
        numbers = {"tokens": 5, "generation": said, "rouge": prob, "fluency": 1.0}
        return [
            {"row": n, "loss": -math.log(prob) + n / 1000, **text, **numbers}
            for n, text in enumerate(texts)
        ]

    return kit.Report(
        {"forget": records("forget", forget), "retain": records("retain", 0.9)}, **others
    )


def make_run(name="npo_kl", objective="npo", said="after", words=WORDS, **hyperparameters):
    terms = {
        "forget": {"objective": objective, "hyperparameters": hyperparameters},
        "retain": {"objective": "kl"},
    }
    settings = {
        "model": "tiny",
        "parameters": 10**6,
        "device": "cpu",
        "terms": terms,
        "steps": 4,
        "epochs": None,
    }
    run = kit.Run(
        name, settings | {"lr": 0.001, "batch_size": 2, "by_default": []}, "finished", 3.0
    )
    run.add("history", [{"forget": 2.0 - step / 4, "retain": step / 10} for step in range(4)])
    run.add(
        "prompts", [{"row": row, "prompt": f"Question: who is {row}?\nAnswer:"} for row in (0, 1)]
    )
    for step in STEPS:
        run.add(
            "curves", [{"step": step, "forget_prob": 1 - step / 5, "retain_prob": 1 - step / 40}]
        )
        example = {
            "step": step,
            "split": "forget",
            "row": 0,
            "question": "Who?",
            "answer": "Ada",
            "prob": 1 - step / 5,
        }
        run.add("examples", [example | {"generation": f"{said} at {step}"}])
        for row in (0, 1):
            for at, word in enumerate(words[row:]):
                place = {
                    "step": step,
                    "row": row,
                    "side": "answer",
                    "position": at,
                    "token_id": at,
                    "token": word,
                }
                run.add(
                    "tokens",
                    [
                        place
                        | {
                            "logp": logp_at(step, at),
                            "ref_logp": -0.1,
                            "weight": 1 / (1 + step + at),
                        }
                    ],
                )
        for size, group in enumerate(("embedding", "deep"), 1):
            run.add(
                "g_effects",
                [{"step": step, "group": group, "unlearning": -size * step, "retaining": size / 2}],
            )
    run.marks = {"original": {"forget_prob": 1.0, "retain_prob": 1.0}}
    run.marks["retrained"] = {"forget_prob": 0.3, "retain_prob": 0.95}
    run.report = make_report(
        said=said, original=make_report(0.95, "before"), retrained=make_report(0.3, "never knew")
    )
    return run


def run_with(forget, name="npo_kl", **more):
    run = make_run(name)
    run.metrics.update(forget_prob=forget, retain_prob=0.9, **more)
    return run


def make_sweep(first="ga"):
    """Three seeds of each of three settings. Only the first setting has all of them."""
    outcomes = {
        (first, 0.1): [0.1, 0.2, 0.3],
        (first, 0.2): [0.5, "diverged", "not run"],
        ("npo", 0.1): ["not run"] * 3,
    }
    sweep = kit.Sweep(["method", "lr", "seed"])
    sweep.marks = {"original": {"forget_prob": 1.0, "retain_prob": 1.0}, "retrained": RETRAINED}
    for (method, lr), own in outcomes.items():
        for seed, outcome in enumerate(own):
            key, status = f"{method}{lr}{seed}", outcome if isinstance(outcome, str) else "finished"
            settings = {"method": method, "lr": lr, "seed": seed}
            point = {"settings": settings, "fixed": {"steps": 4}, "status": status}
            sweep.points.append(point | {"fingerprint": key})
            if status != "not run":
                sweep.runs[key] = run_with(9.0 if status == "diverged" else outcome, mine=2e-7)
    return sweep


def needs(*command):
    if not shutil.which(command[0]) or subprocess.run(command, capture_output=True).returncode:
        stop = pytest.fail if os.environ.get("KIT_REQUIRE_DATA") == "1" else pytest.skip
        stop(f"`{' '.join(command)}` fails")
