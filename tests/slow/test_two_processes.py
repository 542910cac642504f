"""Two processes on loopback give what one gives."""

import json
import os
import socket
import subprocess
import sys

import pytest
import torch

from tests import together
from tests.paths import ROOT
from tests.tiny import ROWS

pytestmark = pytest.mark.slow


def launched(folder):
    """Two processes on loopback, with the variables that torchrun sets."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    common = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "WORLD_SIZE": "2",
        "KIT_QUIET": "0",
    }
    common |= {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "LOCAL_WORLD_SIZE": "2"}
    if sys.platform == "linux":
        common["GLOO_SOCKET_IFNAME"] = "lo"
    command = [sys.executable, "-m", "tests.together", str(folder)]
    root = ROOT
    return [
        subprocess.Popen(command, cwd=root, env=common | {"RANK": n, "LOCAL_RANK": n}) for n in "01"
    ]


def gap(found, expected):
    """The largest difference, as a share of the largest value."""
    assert found.keys() == expected.keys()
    a, b = (
        torch.tensor([x for name in expected for x in each[name]]) for each in (found, expected)
    )
    return ((a - b).abs().max() / b.abs().max()).item()


def test_two_processes_give_what_one_gives(tmp_path):
    (tmp_path / "rows.jsonl").write_text(
        "".join(json.dumps(row) + "\n" for row in ROWS), encoding="utf-8"
    )
    workers = launched(tmp_path / "two")
    try:
        one = together.everything(tmp_path / "one")
        assert [worker.wait(600) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    first, second = (json.loads((tmp_path / f"{rank}.json").read_bytes()) for rank in range(2))
    assert first["processes"] == second["processes"] == 2

    alone = one["replicated"]
    for layout in ("replicated", "sharded"):
        two = first[layout]
        assert two == second[layout]
        for name in ("token", "row", "hidden", "mixed", "lora"):
            print(layout, name, f"{gap(two[name]['gradient'], alone[name]['gradient']):.1e}")
            assert gap(two[name]["gradient"], alone[name]["gradient"]) < 1e-5
            for table in ("history", "details"):
                assert two[name][table] == pytest.approx(alone[name][table], rel=1e-4, abs=1e-6)
        for name in ("steps", "whole"):
            assert gap(two[name]["weights"], alone[name]["weights"]) < 1e-4
            for table in ("history", "curves"):
                assert two[name][table] == [
                    pytest.approx(row, rel=1e-3, abs=1e-5) for row in alone[name][table]
                ]
        assert two["resumed"] == two["whole"]
        assert two["steps after resuming"] == [3, 4, 5]

    for name in ("full", "copy", "lora", "lean"):
        whole, tolerance = one["from loading on"][name], 1e-4 if name in ("full", "copy") else 0.02
        for part in (first["from loading on"][name], second["from loading on"][name]):
            shares = [a / b for a, b in zip(part["held"], whole["held"], strict=True)]
            print(name, f"holds {max(shares):.3f}", part["losses"], whole["losses"])
            assert len(shares) == 5 and max(shares) <= 0.6
            assert part["loaded"] == whole["loaded"] and part["saved whole"]
            for values in ("losses", "probs"):
                assert part[values] == pytest.approx(whole[values], rel=tolerance)
    swept = first["from loading on"]["sweep"]
    assert swept == pytest.approx(one["from loading on"]["sweep"], rel=1e-3)
    assert [each["own runs"]["made"] for each in (first, second)] == [["ga", "wga"], ["npo"]]
    assert first["own runs"]["table"] == second["own runs"]["table"]
    assert first["own runs"]["table"] == pytest.approx(one["own runs"]["table"], rel=1e-5)

    assert first["ruled"] == second["ruled"]
    for name, expected in one["ruled"].items():
        assert gap(first["ruled"][name], expected) < 1e-5

    assert len(first["evaluation"]) == 7
    assert first["evaluation"] == second["evaluation"] == one["evaluation"]
    assert first["tokens scored"] + second["tokens scored"] == one["tokens scored"]
    assert min(first["tokens scored"], second["tokens scored"]) > 0
    for each in (first, second):
        assert each["block weights held"] == one["block weights held"] / 2
        assert each["sweep"] == pytest.approx(one["sweep"], rel=1e-4)
        assert each["command"] == pytest.approx(one["command"], rel=1e-4)
        assert each["stopped at"] == 1
        assert "differ in: seed" in each["refusal"]
    assert "Loaded the target model from the cache" in first["printed"]
    assert "1 of 1 runs are in" in first["printed"]
    assert first["written"]
    assert first["logged"] == one["logged"] > 0
    assert (second["printed"], second["written"], second["logged"]) == ("", [], 0)

    # A checkpoint does not depend on how its weights were laid out.
    options = {"checkpoint_dir": tmp_path / "two" / "checkpoint-True"}
    assert together.several_steps(**options) == first["sharded"]["whole"]
