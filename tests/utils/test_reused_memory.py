"""Freed memory is reused inside a run, and returned after it."""

import ctypes
import mmap
import subprocess
import sys

import psutil
import pytest

from kit.utils import process_settings
from tests.paths import ROOT

pytestmark = pytest.mark.skipif(
    process_settings._glibc() is None, reason="needs glibc with its default allocator settings"
)
SIZE = 64 << 20


def faults_of_one_block():
    import resource

    libc, before = process_settings._glibc(), resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    block = libc.malloc(SIZE)
    ctypes.memset(block, 1, SIZE)
    libc.free(block)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before


def reuse_then_fail():
    with pytest.raises(ZeroDivisionError), process_settings.reused_memory():
        with process_settings.reused_memory():
            faults_of_one_block()
        assert faults_of_one_block() < SIZE // mmap.PAGESIZE // 1000
        held = psutil.Process().memory_info().rss
        raise ZeroDivisionError
    assert psutil.Process().memory_info().rss < held - SIZE // 2


def test_memory_is_reused_until_the_outermost_block_ends_even_in_an_error():
    # In a new process: after any failed allocation, glibc moves a thread to an arena that maps each
    # large block.
    code = "from tests.utils.test_reused_memory import reuse_then_fail; reuse_then_fail()"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def test_an_allocator_that_the_user_has_tuned_is_left_alone(monkeypatch):
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "1")
    monkeypatch.setattr(ctypes, "CDLL", lambda name: pytest.fail("the allocator was touched"))
    with process_settings.reused_memory():
        assert process_settings._depth == 1


def test_work_on_a_gpu_leaves_the_allocator_alone_and_work_on_a_cpu_inside_it_does_not(monkeypatch):
    asked = []
    monkeypatch.setattr(process_settings, "_glibc", lambda: asked.append("glibc"))
    with process_settings.reused_memory("cuda:0"):
        assert asked == []
        with process_settings.reused_memory("cpu"):
            assert asked == ["glibc"]
