"""Executables in the cache, so that opening a model again takes no rules, planning or packing."""

import hashlib
import importlib.util
import json
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import accumulate
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import xxhash

from rewrite import engine, grammar, rules
from rewrite.backend import jit
from rewrite.backend.body import Array
from rewrite.backend.runtime.executable import Executable, Pins
from rewrite.backend.runtime.memory import aligned, allocate
from rewrite.backend.runtime.serial import from_parts, to_parts
from rewrite.backend.target import Target
from rewrite.engine import cache as disk


class Snapshot:
    """The entries for a model file and rule files, on one target and with some options."""

    def __init__(self, files: Sequence[Path], target: Target, options: object) -> None:
        paths = [str(path.absolute()) for path in files]
        self._key = f"{_makers()} {jit.describe(target)} {options!r} {paths}"
        self.digests: dict[str, str | None] = {}
        self._stamps: dict[str, object] = {}
        self.depend_on(files)

    def depend_on(self, files: Iterable[Path]) -> None:
        """Note the contents of files that are about to be read."""
        for path in (str(path.absolute()) for path in files):
            if path not in self.digests:
                self._stamps[path], self.digests[path] = _stamp(path), _digest(path)

    def changed(self) -> list[str]:
        """The files that are no longer as they were."""
        return [path for path, stamp in self._stamps.items() if stamp != _stamp(path)]

    def restore(self, pins: Pins) -> Executable | None:
        """None unless the entry is sound, and its files are as they were."""
        if (parts := disk.fetch(self._name(pins), _room)) is None:
            return None
        digests = json.loads(parts[0].tobytes())
        self.depend_on(map(Path, digests))
        sound = all(self.digests[path] == digest for path, digest in digests.items())
        return from_parts(parts[1:]) if sound else None

    def save(self, executable: Executable, pins: Pins) -> None:
        """Unless a file changed while it was being made."""
        if not self.changed() and None not in self.digests.values():
            disk.store(self._name(pins), [json.dumps(self.digests).encode(), *to_parts(executable)])

    def _name(self, pins: Pins) -> str:
        key = f"{self._key} {[sorted(each.items()) for each in pins]}"
        return hashlib.sha256(key.encode()).hexdigest()[:40] + disk.SESSION


def _room(sizes: list[int]) -> list[Array]:
    """End to end, as kernels like their weights."""
    free = allocate(sum(map(aligned, sizes)))
    starts = accumulate(map(aligned, sizes), initial=0)
    return [free[start : start + size] for start, size in zip(starts, sizes, strict=False)]


def _digest(path: str) -> str | None:
    """None for what cannot be read, or is too large for an entry."""
    try:
        if not Path(path).is_file() or Path(path).stat().st_size > disk.MAX_ENTRY_BYTES:
            return None
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
    except OSError:
        return None


def _stamp(path: str) -> object:
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@cache
def _makers() -> str:
    """All that decides what a model becomes, beyond what decides its kernels."""
    libraries: list[object] = [library.__version__ for library in (np, onnx, ir)]
    host = importlib.util.find_spec("onnxruntime")  # its version lies in its first file
    libraries.append(host and host.origin and _digest(host.origin))
    sources = jit.source_digest(*(Path(p.__path__[0]) for p in (engine, grammar, rules)))
    return f"{sys.version} {libraries} {sources}"
