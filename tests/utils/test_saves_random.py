"""Random saves, users' files and failures, against a plain account of what folders should hold."""

import errno
import itertools
import os
import random
import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

import kit
from kit.utils import storage
from tests.saving import (  # noqa: F401
    KINDS,
    before_each_change,
    contents,
    needs_links,
    put,
    small_pages,
)

pytestmark = [
    pytest.mark.integration,
    needs_links,
    pytest.mark.usefixtures("small_pages", "no_spare_folders"),
    pytest.mark.filterwarnings("ignore::kit.utils.errors.KitWarning"),
]
SEEDS = int(os.environ.get("KIT_SAVE_SEEDS", 14))
MODEL_NAMES = ["config.json", "generation_config.json", "model.safetensors", "adapter_config.json"]
MODEL_NAMES += ["adapter_model.safetensors"]


@pytest.fixture
def no_spare_folders(monkeypatch):
    for module in ("kit.cli.output", "kit.utils.storage.folders"):
        monkeypatch.setattr(f"{module}.spare_folders", lambda *_: [])
    # Most of these tests' time, and it changes no file.
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


@pytest.fixture
def written(tmp_path):
    """The files that a kind and version of save writes into a new folder.

    `.operations` counts its steps.
    """
    known = {}

    def files(kind, version):
        if (kind, version) not in known:
            operations, folder = [], tmp_path / f"new-{kind}-{version}"
            with before_each_change(lambda *operation: operations.append(operation)):
                KINDS[kind].save(folder, version)
            files.operations[kind] = len(operations)
            known[kind, version] = contents(folder, listings=False)
        return known[kind, version]

    files.operations = {}
    return files


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def clash(a, b):
    return Path(a).is_relative_to(b) or Path(b).is_relative_to(a)


def is_leftover(name):
    return any(part.startswith(".kit-saving") for part in Path(name).parts)


class Account:
    """Who wrote each file.

    `saved` maps its name to its bytes, its save's folder and its save's marker.
    """

    def __init__(self):
        self.users, self.saved, self.markers, self.children = {}, {}, {}, {}

    def files(self):
        return {name: content for name, (content, _, _) in self.saved.items()} | self.users

    def after(self, folder, kind, files):
        """The account after a save, and whether that save has cause to be refused."""
        new, marker = Account(), KINDS[kind].marker
        places = {folder: marker}
        if kind == "command":
            checkpoint = next(name.split("/")[0] for name in files if name.startswith("checkpoint"))
            places |= {f"{folder}/model": "kit.json", f"{folder}/{checkpoint}": "report.json"}
        replaced = {*places.items(), *(self.children.get(folder, ()) if kind == "command" else ())}
        new.users = dict(self.users)
        new.saved = {name: entry for name, entry in self.saved.items() if entry[1:] not in replaced}
        new.markers = dict(set(self.markers.items()) - replaced) | places
        new.children = self.children | (
            {folder: set(places.items()) - {(folder, marker)}} if kind == "command" else {}
        )

        needed = [*under(folder, files)]
        needed += [
            f"{place}/{name}"
            for place, its in places.items()
            if its == "kit.json"
            for name in MODEL_NAMES
        ]
        cause = any(clash(name, other) for name in needed for other in new.files())
        cause |= any(self.markers.get(place, its) != its for place, its in places.items())
        cause |= folder not in self.markers and any(clash(name, folder) for name in self.files())
        for name, content in under(folder, files).items():
            place = max((place for place in places if clash(name, place)), key=len)
            new.saved[name] = (content, place, places[place])
        return new, cause

    def add(self, root, name, content):
        """Put a user's file or link at `name`, in place of any file that is there."""
        if (
            any(clash(name, other) and name != other for other in self.files())
            or (root / name).is_dir()
        ):
            return
        (root / name).unlink(missing_ok=True)
        put(root, {name: content})
        self.saved.pop(name, None)
        self.users[name] = content


def failing(how, at, root, copy):
    """A watcher that fails at one operation, or from it on.

    A kill leaves what `copy` then holds.
    """
    count = itertools.count()

    def watcher(event, path):
        number = next(count)
        if how == "kill" and number == at:
            shutil.copytree(root, copy, symlinks=True)
        elif how == "interrupt" and number == at:
            raise KeyboardInterrupt
        elif (how == "error" and number == at) or (how == "lasting error" and number >= at):
            raise OSError(errno.ENOSPC, "No space left on device")

    return watcher


def play(seed, root, written, seen):
    rng, account = random.Random(seed), Account()
    put(root, {"outside/kept.txt": b"mine"})
    account.users = contents(root)
    usual = [
        ["command", "run"],
        ["model", "adapter"],
        ["report"],
        ["mia"],
        ["units"],
        ["mining"],
        ["command"],
    ][seed % 7]
    for step in range(12):
        kind, version = rng.choice(usual if rng.random() < 0.8 else list(KINDS)), rng.randrange(2)
        folder = (
            "out"
            if kind in usual
            else rng.choice(["out", "other", "out/model", "out/checkpoint-2"])
        )
        if any(Path(folder).is_relative_to(name) for name in account.files()):
            continue
        files = written(kind, version)
        for _ in range(rng.choice([0, 0, 1, 2]) if step else 0):
            place = rng.choice([folder, *(str(Path(name).parent) for name in account.saved)])
            name = f"{place}/{rng.choice(['notes.txt', '.git/HEAD', 'deep/er/log', 'link'])}"
            if (
                kind != "taught"
                and "taught.json" not in account.markers.values()
                and rng.random() < 0.2
            ):
                name = rng.choice([*under(folder, files), f"{folder}/model"])
            links = [
                root.parent / "nowhere",
                Path("..", "outside"),
                Path("..", "outside", "kept.txt"),
            ]
            account.add(
                root, name, rng.choice([rng.randbytes(9), rng.randbytes(9), rng.choice(links)])
            )
        if any(Path(folder).is_relative_to(name) for name in account.files()):
            continue

        new, cause = account.after(folder, kind, files)
        how = rng.choice(["none", "none", "kill", "kill", "interrupt", "error", "lasting error"])
        copy, at = (
            root.with_name(f"{seed}-{step}"),
            rng.randrange(written.operations[kind] + len(files) + 5),
        )
        outcome = "saved"
        try:
            with before_each_change(failing(how, at, root, copy)):
                KINDS[kind].save(root / folder, version)
        except (storage.StorageError, KeyboardInterrupt):
            assert how not in ("none", "kill")
            outcome = "failed"
        except kit.InputError:
            assert cause
            outcome = "refused"
        if copy.exists():
            root, outcome = copy, "killed"
        assert contents(root).items() >= account.users.items()

        storage.recover(root / folder)
        found = contents(root, listings=False)
        allowed = {"saved": [new], "refused": [account]}.get(outcome, [account, new])
        matching = [each for each in allowed if each.files() == found]
        assert matching, (seed, step, outcome, set(found) ^ set(new.files()))
        seen[outcome, "old" if matching[0] is account else "new"] += 1
        account = matching[0]
        if outcome == "refused" and rng.random() < 0.7:
            for name in [name for name in account.users if name.startswith(f"{folder}/")]:
                (root / name).unlink()
                del account.users[name]
            for path in sorted((root / folder).rglob("*"), reverse=True):
                with suppress(OSError):
                    path.rmdir()


def test_no_sequence_changes_a_users_file_or_leaves_a_save_half_made(tmp_path, written):
    seen = Counter()
    for seed in range(SEEDS):
        play(seed, tmp_path / str(seed), written, seen)
    print(seen)
    assert len(seen) == 6  # saved, refused, and both ends of a failure and of a kill


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_kill_at_any_operation_leaves_the_old_save_or_the_new(tmp_path, written, kind, earlier):
    out, users, states = tmp_path / "out", {}, []
    new, old = written(kind, 1), written(kind, 0) if earlier else {}
    if earlier:
        KINDS[kind].save(out, 0)
        users = {str(Path(name).with_name("notes.txt")): b"mine" for name in old} | {
            "link": Path("nowhere")
        }
        put(out, users)

    def remember(event, path):
        state = contents(out)
        if state not in states[-1:]:
            states.append(state)

    with before_each_change(remember):
        KINDS[kind].save(out, 1)
    ends = []
    for number, state in enumerate(states):
        put(folder := tmp_path / str(number), state)
        plain = {
            name: content
            for name, content in state.items()
            if not is_leftover(name) and "written" not in name
        }
        # For other readers.
        assert plain.items() <= (old | users).items() or plain.items() <= (new | users).items()
        if number % 8 == 7:
            KINDS[kind].save(folder, 1)
            assert contents(folder, listings=False) == new | users
            continue
        storage.recover(folder)
        ends.append([old | users, new | users].index(contents(folder, listings=False)))
    assert ends == sorted(ends) and set(ends) == {0, 1}


@pytest.mark.parametrize("how", ["error", "lasting error", "interrupt"])
def test_a_failure_at_any_operation_leaves_the_old_save_or_the_new(tmp_path, written, how):
    KINDS["mining"].save(tmp_path / "first", 0)
    put(tmp_path / "first", users := {"notes/a.txt": b"mine"})
    operations, ends = [], set()
    with before_each_change(lambda *operation: operations.append(operation)):
        KINDS["mining"].save(tmp_path / "first", 0)
    for at in range(len(operations)):
        folder = shutil.copytree(tmp_path / "first", tmp_path / str(at))
        with (
            suppress(storage.StorageError, KeyboardInterrupt),
            before_each_change(failing(how, at, None, None)),
        ):
            KINDS["mining"].save(folder, 1)
        kit.mining.load(folder)
        ends.add(
            [written("mining", version) | users for version in (0, 1)].index(
                contents(folder, listings=False)
            )
        )
    assert ends == {0, 1}
