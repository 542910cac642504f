"""A save touches only what the same kind of save wrote."""

import errno
import json
import os
import runpy
import shutil
import stat
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import datasets
import pytest
from safetensors import SafetensorError

import kit
from kit.utils import storage
from kit.utils.errors import KitWarning
from kit.utils.storage.paths import checksum
from tests import saving
from tests.paths import FIXTURES, ROOT
from tests.saving import (  # noqa: F401
    KINDS,
    before_each_change,
    contents,
    needs_links,
    put,
    small_pages,
)

pytestmark = pytest.mark.usefixtures("small_pages")
PROJECT = {".git/HEAD": b"main", "src/train.py": b"pass", "README.md": b"mine", "vocab.json": b"{}"}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def fresh(out, kind, version):
    KINDS[kind].save(folder := out.with_name(f"fresh-{kind}-{version}"), version)
    return contents(folder)


def assert_refused(out, kind, match):
    before = contents(out.parent)
    with pytest.raises(kit.InputError, match=match):
        KINDS[kind].save(out, 1)
    assert contents(out.parent) == before


def as_first_release_wrote(folder):
    """Its listings name only what lies at their own level."""
    for listing in folder.rglob(".written.json"):
        listing.write_text(
            json.dumps(sorted(entry.name for entry in listing.parent.iterdir() if entry != listing))
        )


@pytest.mark.parametrize(
    "content", [b'{"lr": 0.1}', b"[1]", b"\xff", b'{"format": "kit.sweep", "version": 1}']
)
@pytest.mark.parametrize("kind", KINDS)
def test_a_users_file_with_the_markers_name_is_refused(out, kind, content):
    put(out, PROJECT | {KINDS[kind].marker: content})
    assert_refused(out, kind, "holds other files")


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in ("taught", "command")])
def test_a_saved_file_that_was_edited_is_the_users(out, kind):
    KINDS[kind].save(out, 1)
    for name, content in contents(out, listings=False).items():
        put(out, {name: content + b" "})
        assert_refused(out, kind, "is in the way")
        put(out, {name: content})


def test_a_file_that_only_this_save_needs_is_refused_and_else_stays(out):
    KINDS["model"].save(out, 0)
    put(out, mine := {"chat_template.jinja": b"mine"})
    assert_refused(out, "model", r"chat_template\.jinja is in the way")
    KINDS["adapter"].save(out, 1)
    assert contents(out) == fresh(out, "adapter", 1) | mine


def test_a_damaged_cache_is_replaced(out):
    KINDS["taught"].save(out, 0)
    put(out, {"weights.safetensors": b"cut off"})
    KINDS["taught"].save(out, 1)
    assert contents(out) == fresh(out, "taught", 1)


def test_cached_weights_that_only_another_user_can_read_are_replaced(out, monkeypatch):
    KINDS["taught"].save(out, 0)
    real = Path.open

    def private(path, *args, **options):
        if path == out / "weights.safetensors":
            raise PermissionError
        return real(path, *args, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", private)
        KINDS["taught"].save(out, 1)
    assert contents(out) == fresh(out, "taught", 1)


def test_a_large_files_checksum_follows_its_size_and_any_long_stretch(tmp_path):
    size = 20 << 20
    versions = [
        bytes(size),
        bytes(size + 1),
        bytes(size // 3) + b"x" * 100_000 + bytes(size - size // 3 - 100_000),
    ]
    put(tmp_path, {str(number): content for number, content in enumerate(versions)})
    assert len({checksum(tmp_path, str(number)) for number in range(3)}) == 3


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "adapter"])
def test_a_save_that_was_copied_into_a_project_is_replaced_there(out, kind):
    """As by `cp -r saved/* project/`, which leaves the hidden listing behind."""
    old = {
        name: content for name, content in fresh(out, kind, 1).items() if name != ".written.json"
    }
    put(out, PROJECT | old)
    KINDS[kind].save(out, 0)
    unknown = {name: content for name, content in old.items() if name.startswith("checkpoint-1")}
    assert contents(out) == PROJECT | unknown | fresh(out, kind, 0)


def test_a_copied_model_gives_way_to_an_adapter_but_a_projects_config_does_not(out):
    put(out, contents(FIXTURES / "model_v1", listings=False))
    KINDS["adapter"].save(out, 0)
    assert contents(out) == fresh(out, "adapter", 0)
    (out / ".written.json").unlink()
    put(out, {"config.json": b'{"mine": 1}'})
    assert_refused(out, "model", r"config\.json is in the way")


@pytest.mark.parametrize("first_release", [False, True])
def test_saving_a_run_again_keeps_the_commands_model_and_checkpoints(out, first_release):
    KINDS["command"].save(out, 0)
    if first_release:
        as_first_release_wrote(out)
    before = contents(out, listings=False)
    kit.Run.load(out).save(out)
    assert contents(out, listings=False) == before
    KINDS["command"].save(out, 1)  # which still knows them for its own
    assert contents(out) == fresh(out, "command", 1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_folder_of_the_first_release_is_saved_over_and_keeps_what_was_added_at_any_depth(
    out, kind
):
    KINDS[kind].save(out, 0)
    as_first_release_wrote(out)
    added = {Path(name).with_name("notes.json").as_posix(): b"{}" for name in contents(out)} | {
        "a/b/c": b"mine"
    }
    put(out, added)
    KINDS[kind].save(out, 1)
    assert contents(out) == fresh(out, kind, 1) | added


@pytest.mark.parametrize(
    ("fixture", "kind"),
    [
        *((f"{kind}_v1", kind) for kind in ("model", "run", "report", "mia", "units", "mining")),
        ("adapter_v1", "model"),
        ("written_v2", "mining"),
    ],
)
def test_each_stored_fixture_is_saved_over(out, fixture, kind):
    shutil.copytree(FIXTURES / fixture, out)
    KINDS[kind].save(out, 1)
    assert contents(out) == fresh(out, kind, 1)


def test_a_listing_of_a_later_version_is_refused(out):
    KINDS["run"].save(out, 0)
    storage.write_json(
        out / ".written.json", storage.read_json(out / ".written.json") | {"version": 99}
    )
    assert_refused(out, "run", "Upgrade")


@needs_links
def test_the_working_folder_its_links_and_an_open_log_are_left_alone(out, monkeypatch):
    out.mkdir()
    monkeypatch.chdir(out)
    KINDS["command"].save(".", 0)
    put(out.parent, {"data/rows.txt": b"rows"})
    put(
        ".", links := {"data": Path("../data"), "gone": Path("nowhere"), "model/loop": Path("loop")}
    )
    with Path("log.txt").open("wb", buffering=0) as log:
        log.write(b"head ")
        KINDS["command"].save(".", 1)
        log.write(b"tail")
    assert Path.cwd() == out
    assert contents(".") == fresh(out, "command", 1) | links | {"log.txt": b"head tail"}


@needs_links
def test_a_save_follows_a_link_to_its_folder_but_none_inside_it(out):
    (link := out.with_name("link")).symlink_to(out)
    KINDS["command"].save(link, 0)
    assert link.is_symlink() and kit.Run.load(out).step == 2
    (out / "model").symlink_to((out / "model").rename(out.with_name("big disk")))
    assert_refused(out, "command", "model is in the way")


@needs_links
def test_a_listing_cannot_lead_a_save_out_of_its_folder(out):
    put(out.parent, mine := {"a.txt": b"a", "b.txt": b"b", "c/c.txt": b"c"})
    KINDS["run"].save(out, 0)
    put(out, {"link": Path("../c")})
    names = [
        "run.json",
        "report.html",
        "metrics.json",
        "../a.txt",
        str(out.with_name("b.txt")),
        "link/c.txt",
    ]
    storage.write_json(out / ".written.json", names)
    KINDS["run"].save(out, 1)
    assert contents(out.parent).items() >= mine.items()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
@pytest.mark.parametrize("umask", [0o022, 0o002, 0o077])
def test_the_umask_decides_every_mode(out, umask):
    before = os.umask(umask)
    try:
        KINDS["command"].save(out, 0)
    finally:
        os.umask(before)
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in (out, *out.rglob("*"))}
    assert modes == {(False, 0o666 & ~umask), (True, 0o777 & ~umask)}


def killed_while_swapping(out, kind):
    """Leave `out` as a kill does after the old files have gone, and before the new ones come."""
    states = []

    def remember(event, path):
        if event == "os.rename" and any(out.glob(".kit-saving/*/plan.json")):
            states.append(contents(out))

    with before_each_change(remember):
        KINDS[kind].save(out, 1)
    shutil.rmtree(out)
    put(out, states[0])
    assert not (out / KINDS[kind].marker).exists()


@pytest.mark.parametrize(
    ("kind", "opens"),
    [
        *((name, kind.open) for name, kind in KINDS.items()),
        ("command", lambda out: kit.load(out / "model")),
        ("command", lambda out: kit.Run.load(out / "run.json")),
        (
            "command",
            lambda out: kit.Report.from_tofu(out / "checkpoint-1" / "eval_log_aggregated.json"),
        ),
        ("report", lambda out: kit.results.report.open_report(out).truth_ratio),
        ("model", kit.rewards.load),
        ("model", lambda out: kit.data.text([{"text": "a"}], out, length=2, validation=0)),
    ],
)
def test_opening_completes_an_interrupted_save(out, kind, opens):
    KINDS[kind].save(out, 0)
    killed_while_swapping(out, kind)
    opens(out)
    assert contents(out) == fresh(out, kind, 1)


def test_a_file_that_came_after_the_kill_is_not_overwritten(out):
    killed_while_swapping(out, "run")
    put(out, {"metrics.json": b"mine"})
    with pytest.raises(kit.InputError, match=r"needs the name .*metrics\.json"):
        kit.Run.load(out)
    assert (out / "metrics.json").rename(out / "mine.json").read_bytes() == b"mine"
    assert kit.Run.load(out).step == 1


PAUSED = """
import sys
from kit.utils import storage
with storage.new_folder(sys.argv[1], marker="taught.json") as draft:
    (draft / "weights.safetensors").write_text("theirs")
    print(flush=True)
    input()
    storage.write_versioned(draft / "taught.json", "taught", 1, {})
"""


@pytest.mark.parametrize("killed", [False, True])
def test_another_processes_draft_is_cleared_only_once_it_is_dead(out, killed):
    command = [sys.executable, "-c", PAUSED, out]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT
    ) as other:
        other.stdout.readline()
        KINDS["taught"].save(out, 1)
        storage.recover(out)
        assert b"theirs" in contents(out).values()
        if killed:
            other.kill()
        other.communicate(b"\n")
    storage.recover(out)
    assert sorted(entry.name for entry in out.iterdir()) == [
        ".written.json",
        "taught.json",
        "weights.safetensors",
    ]
    assert (out / "weights.safetensors").read_bytes() == (b"\1" if killed else b"theirs")


def at_once(work, count=4):
    errors = []

    def guarded(number):
        try:
            work(number)
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=guarded, args=(number,)) for number in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert errors == []


def test_saves_at_once_into_one_folder_all_succeed_and_one_of_them_stands(out):
    at_once(lambda number: [KINDS["run"].save(out, number % 2) for _ in range(4)])
    assert contents(out) in [fresh(out, "run", version) for version in (0, 1)]


def test_a_sweeps_folder_takes_single_files_from_several_writers(out):
    put(out, {".sweep.lock": b""})

    def work(number):
        for step in range(3):
            storage.check_replaceable(out, "sweep.json")
            storage.write_versioned(out / "sweep.json", "sweep", 1, {})
            storage.write_text(out / "runs" / f"{number}{step}", "run")

    at_once(work)
    runs = {f"runs/{number}{step}" for number in range(4) for step in range(3)}
    assert contents(out).keys() == {".sweep.lock", "sweep.json", *runs}


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.ENOSPC, "No space left on device"),
        SafetensorError(
            "Error while serializing: I/O error: No space left on device (os error 28)"
        ),
        Exception("No space left on device (os error 28)"),
    ],
)
def test_a_full_disk_is_one_clear_error_whichever_library_meets_it(out, error):
    with pytest.raises(OSError, match=r"out: cannot write here \(.*No space left") as caught:  # noqa: SIM117
        with storage.new_folder(out, marker="kit.json"):
            raise error
    assert isinstance(caught.value, kit.InputError) and not out.exists()


def test_a_read_only_folder_is_found_before_the_work_and_can_still_be_read(out):
    KINDS["mia"].save(out, 0)
    put(out, {".kit-saving/dead/files/half": b""})

    def refuse(event, path):
        raise OSError(errno.EROFS, "Read-only file system")

    members = iter(["a"])
    with before_each_change(refuse):
        with pytest.raises(kit.InputError, match="Read-only"):
            kit.data.mia(members, ["b"], out=out)
        storage.recover(out)
    assert list(members) == ["a"]


def test_mined_rows_outlast_a_failed_save_and_half_a_character(out):
    mined = replace(kit.mining.load(FIXTURES / "mining_v1"), free=["cut \ud83d"])
    put(out, {"mining.json": b"mine"})
    with pytest.raises(kit.InputError):
        mined.save(out)
    mined.save(out.with_name("other"))
    assert kit.mining.load(out.with_name("other")) == mined


def rows_then(rows, folder, files):
    yield from rows
    put(folder, files)


@pytest.mark.parametrize("taken", [False, True])
def test_membership_rows_are_returned_whatever_came_into_their_folder_meanwhile(
    out, recwarn, taken
):
    mine = {"dataset_dict.json" if taken else "notes.txt": b"mine"}
    data = kit.data.mia(
        rows_then(["a b c"], out, mine), ["d e f"], lengths=(2, 9), sample_size=1, out=out
    )
    assert data["member"]["data"] == ["a b c"] and data.saved_in == (None if taken else out)
    assert (
        any("not all are saved" in str(each.message) for each in recwarn)
        == taken
        == (contents(out) == mine)
    )


def test_units_go_beside_a_folder_that_was_taken_meanwhile(out):
    rows = rows_then([{"text": "a b"}], out, mine := {"ids.json": b"mine"})
    with pytest.warns(KitWarning, match=r"ids\.json is in the way.*out-rescued"):
        units = kit.pretraining.units(rows, saving.masking_tokenizer(), out)
    assert list(kit.pretraining.Units(units.path)[0]) == [5, 6] and contents(out) == mine


@pytest.fixture
def other_disk(tmp_path, monkeypatch):
    (folder := tmp_path / "other disk").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    return folder


def test_a_recipe_clears_a_killed_ones_draft_and_keeps_rows_that_it_cannot_put_in_place(
    out, other_disk
):
    recipes = runpy.run_path(str(ROOT / "data_recipes" / "saving.py"))
    put(out.parent, {".out.kit-draft/data/half.jsonl": b"{"})

    def build():
        with pytest.raises(SystemExit, match="Another process"):
            recipes["save"](dict, recipes["as_json_lines"], out=out)
        out.mkdir()
        return {"train": datasets.Dataset.from_list([{"text": "a"}])}

    with pytest.raises(SystemExit, match=r"exists already.*\nThe splits are in"):
        recipes["save"](build, recipes["as_json_lines"], out=out)
    (spare,) = other_disk.iterdir()
    assert contents(spare) == {"train.jsonl": b'{"text":"a"}\n'}
    assert set(out.parent.iterdir()) == {out, other_disk}


@pytest.mark.filterwarnings("ignore::kit.utils.errors.KitWarning")
def test_the_membership_recipe_keeps_buckets_that_it_cannot_save(out, other_disk, monkeypatch):
    taken = {"dolma_absolute_filtered_dataset_1/5_100_truncated/arxiv/dataset_dict.json": b"mine"}
    monkeypatch.setattr(
        kit.data, "mia_source", lambda *_: (rows_then(["a b c d e"], out, taken), ["f g h i j"])
    )
    with pytest.raises(SystemExit, match="They are in"):
        runpy.run_path(str(ROOT / "data_recipes" / "mia.py"))["main"](["--out", str(out)])
    (spare,) = other_disk.iterdir()
    assert datasets.load_from_disk(spare / "5_100")["member"]["data"] == ["a b c d e"]
