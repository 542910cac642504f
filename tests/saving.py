"""Every kind of save in two versions, what a folder holds, and a way into each file operation."""

import functools
import os
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pytest
import transformers

import kit
from kit.cli import output
from kit.utils import storage
from tests.paths import FIXTURES
from tests.tiny import CHAT, tiny_lm, tiny_tokenizer

needs_links = pytest.mark.skipif(sys.platform == "win32", reason="making a link needs a privilege")


class Kind(NamedTuple):
    marker: str
    # Takes the folder, and the version: 0 or 1. They differ in their files' names where they can.
    save: Callable
    open: Callable


@functools.cache
def model(version):
    return tiny_lm(seed=version, tokenizer=tiny_tokenizer(chat=CHAT if version else None))


@functools.cache
def adapted(version):
    return kit.load(FIXTURES / "model_v1", lora=2 + version)


@functools.cache
def run(version):
    """Version 1 is a step shorter, and has no retain split."""
    stored = kit.Run.load(FIXTURES / "run_v1")
    if not version:
        return stored
    report = kit.Report({"forget": stored.report.splits["forget"]})
    return replace(
        stored, records=stored.records | {"history": stored.records["history"][:1]}, report=report
    )


@functools.cache
def masking_tokenizer():
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b"]
    return transformers.BertTokenizer(vocab={piece: number for number, piece in enumerate(pieces)})


def save_command(folder, version):
    options = Namespace(out=folder, save_adapter=False, merge=False, steps=None, keep=None)
    output.check_folder(options)
    output.save(options, model(version), run(version), None)


def save_mia(folder, version):
    data = kit.data.mia(
        ["a b c" + " d" * version], ["e f g"], lengths=(2, 9), sample_size=1, out=folder
    )
    if data.saved_in is None:
        raise storage.StorageError("not saved")


def save_units(folder, version):
    units = kit.pretraining.units([{"text": "a b"}] * (1 + version), masking_tokenizer(), folder)
    if units.path != Path(folder).resolve():
        raise storage.StorageError("saved elsewhere")


def save_mined(folder, version):
    mined = kit.mining.load(FIXTURES / "mining_v1")
    replace(mined, ftpo=mined.ftpo[version:], free=mined.free[version:]).save(folder)


def save_taught(folder, version):
    with storage.new_folder(folder, marker="taught.json") as draft:
        (draft / "weights.safetensors").write_bytes(bytes([version]))
        storage.write_versioned(draft / "taught.json", "taught", 1, {"role": version})


KINDS = {
    "model": Kind("kit.json", lambda folder, version: model(version).save(folder), kit.load),
    "adapter": Kind(
        "kit.json", lambda folder, version: adapted(version).save(folder, merge=False), kit.load
    ),
    "run": Kind("run.json", lambda folder, version: run(version).save(folder), kit.Run.load),
    "command": Kind("run.json", save_command, kit.Run.load),
    "report": Kind(
        "report.json", lambda folder, version: run(version).report.save(folder), kit.Report.load
    ),
    "mia": Kind(
        "mia_manifest.json", save_mia, lambda folder: kit.data.read(Path(folder) / "member")
    ),
    "units": Kind("units.json", save_units, kit.pretraining.Units),
    "mining": Kind("mining.json", save_mined, kit.mining.load),
    "taught": Kind("taught.json", save_taught, storage.recover),
}


@pytest.fixture
def small_pages(monkeypatch):
    """A real report.html is 5 MB."""
    monkeypatch.setattr("kit.views.reports.page", lambda page: str(page.report.lines))


def contents(folder, listings=True):
    """Each file's bytes and each link's target, hidden ones included."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in folders + files):
            if path.is_symlink():
                found[path.relative_to(folder).as_posix()] = path.readlink()
            elif path.is_file() and (listings or path.name != ".written.json"):
                found[path.relative_to(folder).as_posix()] = path.read_bytes()
    return found


def put(folder, files):
    for name, content in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(content) if isinstance(content, Path) else path.write_bytes(content)


_CHANGES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod"}
_watchers = []


def _audit(event, arguments):
    changes = event in _CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    if changes and _watchers:
        watcher = _watchers.pop()  # what it does itself is not watched
        try:
            watcher(event, str(arguments[0]))
        finally:
            _watchers.append(watcher)


@functools.cache
def _listen():
    sys.addaudithook(_audit)


@contextmanager
def before_each_change(watcher):
    """Call `watcher(event, path)` before Python makes, renames or removes anything, or opens it for
    writing.
    """
    _listen()
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.clear()
