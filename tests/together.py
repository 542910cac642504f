"""What `slow/test_two_processes.py` runs in each process, and once alone to compare with."""

import contextlib
import functools
import io
import json
import os
import sys
from pathlib import Path
from unittest import mock

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

import kit
from kit import objectives as o
from kit.__main__ import main
from kit.model import parameters, sharding
from kit.model.scoring import scorer
from kit.utils import distributed
from tests.by_hand import SGD
from tests.spying import PAIRS, weights
from tests.tiny import ROWS, tiny_lm, tiny_tokenizer
from tests.tracker import Notebook

SEVEN = ROWS[:7]
DATA = {"forget": SEVEN, "retain": ROWS[7:]}
OBJECTIVES = {"token": o.ga, "row": o.npo, "hidden": functools.partial(o.rmu, layer=1)}
# The one pair leaves a process without rows of its term.
MIXED = {
    "npo": kit.Term(o.npo, SEVEN),
    "kl": kit.Term(o.kl, ROWS[3:]),
    "rmu": kit.Term(OBJECTIVES["hidden"], ROWS[:3]),
    "pair": kit.Term(o.idk_dpo, PAIRS[:1], 0.1),
}


class Crash(Exception):
    pass


def crash(lm, run):
    if run.step == 3:
        raise Crash


def listed(tensors):
    return {name: tensor.flatten().tolist() for name, tensor in tensors.items()}


def gradient(terms, lora=None, **options):
    """Plain SGD at a power of two moves each weight by that multiple of its gradient, however it
    was sharded.
    """
    lm, lr = tiny_lm(lora=lora), 1024
    options |= {
        "reference": tiny_lm(seed=1),
        "optimizer": torch.optim.SGD,
        "lr": lr,
        "clip": None,
        "warmup": 0,
    }
    model, run = kit.train(lm, terms, steps=1, batch_size=7, **options)
    after = weights(model)
    grads = {name: (value - after[name]) / lr for name, value in weights(lm).items()}
    return {
        "gradient": listed(grads),
        "history": run.records["history"][0],
        "details": run.records["details"][0],
    }


def several_steps(**options):
    options |= {"steps": 5, "batch_size": 3, "lr": 1e-3, "eval_every": 2, "keep": kit.Best("late")}

    def evaluate(lm, run):
        report = kit.evaluate(lm, {"forget": ROWS[:3]}, max_new_tokens=2)
        return {"prob": report.metrics["forget_prob"], "late": abs(run.step - 2)}

    model, run = kit.train(tiny_lm(), MIXED, evaluate=evaluate, **options)
    return {
        "weights": listed(weights(model)),
        "history": run.records["history"],
        "curves": run.records["curves"],
    }


def training(folder, shard):
    results = {
        name: gradient({"loss": kit.Term(each, SEVEN)}, shard=shard)
        for name, each in OBJECTIVES.items()
    }
    results["mixed"] = gradient(
        MIXED, shard=shard, micro_batch_size=2, activation_checkpointing=True
    )
    results["lora"] = gradient(MIXED, lora=2, shard=shard)
    results["steps"] = several_steps(shard=shard, inplace=True)
    options = {
        "shard": shard,
        "checkpoint_dir": folder / f"checkpoint-{shard}",
        "checkpoint_every": 2,
    }
    results["whole"] = several_steps(shard=shard)
    with contextlib.suppress(Crash):
        several_steps(callbacks=[crash], **options)
    made = []
    results["resumed"] = several_steps(callbacks=[lambda lm, run: made.append(run.step)], **options)
    results["steps after resuming"] = made
    return results


def ruled():
    """Rules and a procedure with a teacher, by plain gradient descent on seven rows and one."""
    options = SGD | {"steps": 3, "batch_size": 7, "report": False, "max_new_tokens": 0}
    return {
        name: listed(weights(kit.unlearn(tiny_lm(), DATA, name, **options)[0]))
        for name in ("sam", "gru", "whp")
    }


def workflows(folder):
    """The same script as a user would write it, with no word of ranks."""
    tracker, held = Notebook(), []
    tiny_lm().save(folder / "tiny")
    lm = kit.load(folder / "tiny")
    for _ in range(2):
        target, _ = kit.teach(
            lm, DATA, cache_dir=folder / "cache", replay=0, steps=1, log_with=tracker
        )
        sweep = kit.sweep(
            target, DATA, {"method": ["ga"]}, out=folder / "sweep", steps=1, max_new_tokens=0
        )
    flags = (
        "unlearn --method npo --steps 2 --lr 1e-3 --max-new-tokens 2 --forget"
        f" {folder.parent / 'rows.jsonl'}"
    )
    status = main([*flags.split(), "--model", str(folder / "tiny"), "--out", str(folder / "out")])

    def last_wants_to_stop(lm, run):
        held.append(
            sum(sharding.local_tensor(p).numel() for p in lm.model.model.layers.parameters())
        )
        return distributed.rank() == distributed.world_size() - 1

    _, stopped = kit.train(
        lm, MIXED, steps=3, callbacks=[last_wants_to_stop], shard=distributed.world_size() > 1
    )
    return {
        "logged": len(tracker.logged),
        "sweep": [run.metrics["forget_prob"] for run in sweep.runs.values()],
        "command": [status, kit.Run.load(folder / "out").metrics["forget_prob"]],
        "stopped at": stopped.step,
        "block weights held": held[0],
    }


def bytes_held(optimizer, *models):
    """Of the weights, gradients and optimiser state, with shared memory counted once."""
    trained = optimizer.param_groups[0]["params"] if optimizer else []
    tensors = [sharding.local_tensor(p.detach()) for lm in models for p in lm.model.parameters()]
    tensors += [p.grad for p in trained]
    tensors += [x for p in trained for x in optimizer.state[p].values() if x.dim()]
    stores = [tensor.untyped_storage() for tensor in tensors if tensor is not None]
    return sum({x._cdata: x.nbytes() for x in stores}.values())


def from_loading_on(folder):
    """A model that is sharded as it loads, where there are several processes, to its save."""
    tiny_lm("qwen2", tie_word_embeddings=True, dtype=torch.bfloat16).save(folder / "tied")
    tiny_lm("gpt_neox", tokenizer=tiny_tokenizer("sentencepiece")).save(folder / "untied")
    cases = {
        "full": ("tied", {}, {"inplace": True}),
        "copy": ("untied", {}, {"micro_batch_size": 1}),
        "lora": ("tied", {"lora": 3, "dtype": "bf16"}, {"inplace": True, "lr": 1e-2}),
        "lean": ("tied", {"dtype": "bf16"}, {"inplace": True, "memory": "lean"}),
    }
    found = {}
    for name, (source, loading, options) in cases.items():
        lm = kit.load(folder / source, shard=distributed.world_size() > 1, **loading)
        held, loaded = [bytes_held(None, lm)], lm.fingerprint()

        def note(optimizer, *_, held=held, lm=lm):
            held.append(bytes_held(optimizer, lm))

        settings = {"steps": 3, "lr": 1e-3, "batch_size": 3, "max_new_tokens": 3} | options
        with register_optimizer_step_post_hook(note), torch.compiler.set_stance("force_eager"):
            model, run = kit.unlearn(lm, DATA, "npo_kl", **settings)
        model.save(folder / name, merge=name != "lora")
        again = kit.load(folder / name, dtype=loading.get("dtype"))
        found[name] = {
            "loaded": loaded,
            "held": [*held, bytes_held(None, model)],
            "losses": list(run.history["forget"]),
            "probs": [run.report.original.metrics["forget_prob"], run.metrics["forget_prob"]],
            "saved whole": parameters.digest(again.model) == parameters.digest(model.model),
        }
    lm = kit.load(folder / "untied", shard=distributed.world_size() > 1)
    for _ in range(2):
        target, _ = kit.teach(lm, DATA, cache_dir=folder / "taught", replay=0, steps=1, lr=1e-2)
    grid, quick = {"method": ["npo", "task_vector"]}, {"steps": 1, "max_new_tokens": 0}
    found["sweep"] = list(kit.sweep(target, DATA, grid, **quick).table["forget_prob"])
    return found


def own_runs(folder):
    made = []
    options = {"job": "rank", "callbacks": [lambda lm, run: made.append(run.name)], "steps": 1}
    grid = {"method": ["ga", "npo", "wga"]}
    with contextlib.redirect_stderr(io.StringIO()):
        sweep = kit.sweep(tiny_lm(), DATA, grid, out=folder, max_new_tokens=0, **options)
    return {"made": made, "table": list(sweep.table["forget_prob"])}


def everything(folder):
    results = {}
    # Small passes, so that seven rows take several, and processes need different numbers of them.
    with mock.patch.dict(scorer._PASS_TOKENS, cpu=40):
        results["replicated"] = training(folder, False)
        results["ruled"] = ruled()
        if distributed.world_size() > 1:
            results["sharded"] = training(folder, True)
        lm, scored = tiny_lm(seed=2), []
        _ = lm.capabilities
        lm.model.get_input_embeddings().register_forward_hook(
            lambda _, args, out: scored.append(args[0].numel())
        )
        kit.evaluate(lm, {"forget": SEVEN}, max_new_tokens=0)
        results["tokens scored"] = sum(scored)
        results["evaluation"] = kit.evaluate(lm, {"forget": SEVEN}, max_new_tokens=4).splits[
            "forget"
        ]
    results["from loading on"] = from_loading_on(folder)
    results["own runs"] = own_runs(folder.with_name(f"runs-{distributed.world_size()}"))
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        results |= workflows(folder)
    return results | {"printed": printed.getvalue()}


if __name__ == "__main__":
    folder, written = Path(sys.argv[1]), []

    def notice(event, arguments):
        writes = event in ("os.mkdir", "os.rename") or (
            event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        )
        if writes and str(arguments[0]).startswith(str(folder)):
            written.append(str(arguments[0]))

    sys.addaudithook(notice)
    found = everything(folder) | {"processes": distributed.world_size()}
    try:
        kit.train(tiny_lm(), MIXED, steps=1, seed=distributed.rank())
    except kit.InputError as error:
        found["refusal"] = str(error)
    found["written"] = written
    (folder.parent / f"{distributed.rank()}.json").write_text(json.dumps(found), encoding="utf-8")
