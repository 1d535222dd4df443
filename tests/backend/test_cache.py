"""The kernel cache only ever saves time."""

import ctypes
import dataclasses
import itertools
import os

import pytest

from rewrite.backend import jit
from rewrite.backend.kernel import Kernel
from rewrite.backend.target import target_for
from rewrite.engine import cache

_serial = itertools.count()


class Counted:
    """A kernel that returns `answer`, and counts how often it is generated."""

    def __init__(self, answer):
        self.answer, self.generated = answer, 0
        self.kernel = Kernel("test", ("cache test", next(_serial)), self._generate, ())
        self.digest = jit.digest_of(self.kernel, target_for())

    def _generate(self):
        self.generated += 1
        return f"define i32 @kernel() {{ ret i32 {self.answer} }}"

    @property
    def entry(self):
        return cache.folder() / f"{self.digest}.kernel"

    def call(self):
        return jit.load(self.kernel, target_for(), ctypes.c_int32)()

    def compile_elsewhere(self):
        """Start another process that loads the kernel."""
        if child := os.fork():
            return child
        try:
            os._exit(0 if self.call() == self.answer else 1)
        finally:
            os._exit(2)


def succeeded(child):
    return os.waitpid(child, 0)[1] == 0


pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REWRITE_CACHE", str(tmp_path / "new" / "kernels"))


def test_processes_share_the_cache():
    kernel = Counted(41)
    assert all(map(succeeded, [kernel.compile_elsewhere() for _ in range(4)]))
    assert list(cache.folder().iterdir()) == [kernel.entry]
    assert (kernel.call(), kernel.generated) == (41, 0)


@pytest.mark.parametrize("damage", ["empty", "truncated", "flipped", "foreign"])
def test_a_bad_entry_is_rebuilt(damage):
    kernel, other = Counted(1), Counted(2)
    assert succeeded(kernel.compile_elsewhere())
    assert other.call() == 2
    good = kernel.entry.read_bytes()
    flipped = good[:100] + bytes([good[100] ^ 1]) + good[101:]
    bad = {"truncated": good[:-9], "flipped": flipped, "foreign": other.entry.read_bytes()}
    kernel.entry.write_bytes(bad.get(damage, b""))
    assert (kernel.call(), kernel.generated) == (1, 1)
    assert kernel.entry.read_bytes() == good


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "new").write_text("a file where the folder should be")
    assert Counted(5).call() == 5


def test_entries_depend_on_the_target_and_the_toolchain(monkeypatch):
    kernel, target = Counted(0).kernel, target_for("avx2")
    other_cpu = dataclasses.replace(target, available=frozenset({"other"}))
    digests = {jit.digest_of(kernel, t) for t in (target, target_for("avx512bw"), other_cpu)}
    monkeypatch.setattr(jit, "_toolchain", lambda: "another LLVM, or other generators")
    assert len(digests | {jit.digest_of(kernel, target)}) == 4


@pytest.mark.parametrize(("limit", "value"), [("MAX_ENTRIES", 6), ("MAX_BYTES", 60)])
def test_an_overgrown_cache_loses_its_older_half(monkeypatch, limit, value):
    monkeypatch.setattr(cache, limit, value)
    cache.folder().mkdir(parents=True)
    for age in range(7):
        (path := cache.folder() / f"{age}.kernel").write_bytes(bytes(10))
        os.utime(path, (0, 1000 - age))
    cache.store("new.kernel", [b"code"])
    assert sorted(path.stem for path in cache.folder().iterdir()) == ["0", "1", "2", "new"]
