"""Saves, checkpoints and sweeps across real processes and real kills."""

import json
import os
import socket
import subprocess
import sys

import pytest

import kit
from tests.paths import ROOT
from tests.saving import put

pytestmark = pytest.mark.slow
FAILING_MAIN = """
import sys
from kit.utils import distributed
from kit.utils import storage
from kit import InputError
for folder in sys.argv[1:]:
    try:
        with storage.new_folder(folder, marker="taught.json") as draft:
            if distributed.is_main() and folder.endswith("full"):
                raise OSError("disk full")
            storage.write_versioned(draft / "taught.json", "taught", 1, {})
        print("saved")
    except InputError:
        print("failed")
"""


def test_all_processes_learn_that_the_main_one_could_not_save(tmp_path):
    put(tmp_path, {"taken/notes.txt": b"mine"})
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        common = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(free.getsockname()[1]),
            "WORLD_SIZE": "2",
        }
    if sys.platform == "linux":
        common["GLOO_SOCKET_IFNAME"] = "lo"
    command = [
        sys.executable,
        "-c",
        FAILING_MAIN,
        *(tmp_path / name for name in ("full", "taken", "free")),
    ]
    ranks = [os.environ | common | {"RANK": rank, "LOCAL_RANK": rank} for rank in "01"]
    workers = [
        subprocess.Popen(command, cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True)
        for env in ranks
    ]
    try:
        printed = [worker.communicate(timeout=300)[0].split()[-3:] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert printed == [["failed", "failed", "saved"]] * 2


@pytest.mark.skipif(sys.platform == "win32", reason="the script uses a fork server")
def test_real_kills_leave_a_whole_save():
    command = [sys.executable, ROOT / "benchmarks" / "kills.py", "--saves", "--kills", "2"]
    counts = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert counts["old"] + counts["new"] == counts["kills"] == 2


@pytest.mark.skipif(sys.platform == "win32", reason="the script uses a fork server")
def test_killed_runs_resume_in_new_processes():
    command = [sys.executable, ROOT / "benchmarks" / "kills.py", "--kills", "2"]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert (result["kills"], result["lost checkpoints"], result["unequal"]) == (2, 0, 0)
    assert result["during a save"] >= 1


JOB = """
import sys
from tests.workflows.test_sweep_folder import sweep
sweep(None)
print(flush=True)
sys.stdin.read()
for lr in (0.1, 0.2, 0.3, 0.4):
    sweep(sys.argv[1], {"lr": [lr]}, method="ga", seed=int(sys.argv[2]))
"""


def test_processes_that_write_at_once_lose_no_run(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": ROOT}
    jobs = [
        subprocess.Popen([sys.executable, "-c", JOB, tmp_path / "out", seed], **pipes)
        for seed in "012"
    ]
    for job in jobs:
        job.stdout.readline()
    for job in jobs:  # all are warm, and start together
        job.stdin.close()
    assert [job.wait() for job in jobs] == [0, 0, 0]
    assert list(kit.Sweep.load(tmp_path / "out").summary()["n"]) == [3] * 4


UNEDITED = """
import sys
import kit
from kit.training import step
from tests.workflows.test_reuse import CHANGES, DATA, EDITS, QUICK, tiny_lm

made, real = [], step.update
step.update = lambda *args: made.append(1) or real(*args)
out, lm = sys.argv[1], tiny_lm(lora=2)
methods = ["npo_kl", "pdu", "sam", "undo", *(make(2) for make in EDITS[:4] + EDITS[5:])]
kit.sweep(lm, DATA, {"method": methods}, out=out + "/sweep", max_new_tokens=0, **QUICK)
for number, change in enumerate(CHANGES):
    kit.retrain(change(tiny_lm()), DATA, cache_dir=out + "/cache", replay=0, **QUICK)
    options = {"checkpoint_dir": f"{out}/{number}", "max_new_tokens": 0, **QUICK}
    kit.unlearn(change(tiny_lm()), DATA, EDITS[number + 5](2), **options)
print(len(made))
"""


def test_an_unedited_call_is_reused_in_a_new_process(tmp_path):
    def count_steps(hash_seed):
        command, env = [sys.executable, "-c", UNEDITED, tmp_path], {"PYTHONHASHSEED": hash_seed}
        done = subprocess.run(command, cwd=ROOT, env=os.environ | env, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return int(done.stdout)

    assert count_steps("1") > 40 and count_steps("2") == 0
