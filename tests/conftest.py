import gc
import os
import signal
import sys
import uuid
from pathlib import Path

import pytest

from tests import simulated_cuda

os.environ["KIT_QUIET"] = "1"
_NO_DEVICE = pytest.StashKey[str]()


def pytest_addoption(parser):
    parser.addoption(
        "--simulate", choices=simulated_cuda.CARDS, help="run the GPU tests on a simulated card"
    )


def pytest_configure(config):
    """Models load on CUDA if there is one, and only tests marked `gpu` allow for its rounding."""
    if not config.option.markexpr.startswith("gpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if card := config.getoption("simulate"):
        try:
            simulated_cuda.install(card)
        except simulated_cuda.Unavailable as error:
            if os.environ.get("KIT_REQUIRE_DATA") == "1":
                raise pytest.UsageError(str(error)) from None
            config.stash[_NO_DEVICE] = str(error)


def pytest_report_header():
    if card := simulated_cuda.installed:
        return f"CUDA is simulated, as the card {card.name!r}: no result here is a GPU's"
    return None


def pytest_collection_finish():
    """Spare each later garbage collection the objects of the imported libraries."""
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip(item.config.stash.get(_NO_DEVICE, "needs -m gpu, and CUDA or --simulate"))


@pytest.fixture
def quick_collections():
    """The kit collects garbage after each failed allocation. This spares it the older objects."""
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def card(quick_collections):
    """The simulated card, for tests that cap its memory or read its counters."""
    return simulated_cuda.installed or pytest.skip("needs --simulate")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data, which is not part of the repository."""
    folder = Path(os.environ.get("KIT_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("KIT_REQUIRE_DATA") == "1" else pytest.skip
        stop(f"no public data at {folder}; set KIT_TEST_DATA")
    return folder


@pytest.fixture(autouse=True)
def private_cache(request, tmp_path_factory, monkeypatch):
    """Each test gets an empty cache of taught models.

    Slow tests share the user's, since teaching takes minutes.
    """
    if request.node.get_closest_marker("slow") is None:
        monkeypatch.setenv(
            "KIT_CACHE", str(tmp_path_factory.getbasetemp() / "caches" / uuid.uuid4().hex)
        )


@pytest.fixture(autouse=True)
def one_thread(request):
    """Tiny models gain nothing from more threads, and idle ones spin against other processes."""
    if "torch" not in sys.modules or request.node.get_closest_marker("slow"):
        yield
        return
    torch = sys.modules["torch"]
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(autouse=True)
def interrupts_raise():
    """A job that a shell starts in the background inherits an ignored Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
