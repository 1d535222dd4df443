"""Opened models in the cache, so that opening one again takes no rules, planning or packing.

An entry's parts are a manifest, the pickled `Runner`, the arrays that kernels read, an empty part,
and the other arrays. The cache holds machine code, so it is trusted no further for holding pickles.
"""

import hashlib
import importlib.util
import json
import pickle
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from rewrite import engine, grammar, rules
from rewrite.backend import jit
from rewrite.backend.body import Array
from rewrite.backend.runtime.memory import address, aligned, allocate
from rewrite.backend.runtime.runner import Runner
from rewrite.backend.target import Target
from rewrite.engine import cache as disk


class Snapshot:
    """The entry for a model file and rule files, on one target and with one placement."""

    def __init__(
        self, model: Path, rule_files: Sequence[Path], target: Target, placement: str
    ) -> None:
        self.model, files = model, [model, *rule_files]
        paths = [str(path.absolute()) for path in files]
        key = f"{_makers()} {jit.describe(target)} {placement!r} {paths}"
        self._name = hashlib.sha256(key.encode()).hexdigest()[:40] + disk.SESSION
        self._digests: dict[str, str | None] = {}
        self._stamps: dict[str, object] = {}
        self.depend_on(files)

    def depend_on(self, files: Iterable[Path]) -> None:
        """Note the contents of files that are about to be read."""
        for path in (str(path.absolute()) for path in files):
            self._stamps[path], self._digests[path] = _stamp(path), _digest(path)

    def restore(self) -> Runner | None:
        """None unless the entry and its kernels are sound, and its files are as they were."""
        parts = disk.fetch(self._name, _room)
        if parts is None:
            return None
        manifest = json.loads(parts[0].tobytes())
        for path, digest in manifest["files"].items():
            if digest != (self._digests[path] if path in self._digests else _digest(path)):
                return None
        if not all(map(jit.restore, manifest["kernels"])):
            return None
        arrays = [parts[index] for index in manifest["arrays"]]
        runner: Runner = pickle.loads(parts[1].data, buffers=arrays)
        return runner

    def save(self, runner: Runner) -> None:
        """Store a runner that has not run yet, unless a file changed while it was being made."""
        changed = any(stamp != _stamp(path) for path, stamp in self._stamps.items())
        if changed or None in self._digests.values():
            return
        arrays: list[memoryview] = []

        def set_aside(buffer: pickle.PickleBuffer) -> bool:
            empty = buffer.raw().nbytes == 0
            if not empty:
                arrays.append(buffer.raw())
            return empty

        pickled = pickle.dumps(runner, protocol=5, buffer_callback=set_aside)
        packed = {address(block) for plan in runner.plans for block in plan.constants}
        is_packed = [address(np.asarray(array)) in packed for array in arrays]
        first = [n for n in range(len(arrays)) if is_packed[n]]
        order = [*first, None, *(n for n in range(len(arrays)) if not is_packed[n])]
        part_of = {number: index for index, number in enumerate(order, start=2)}
        manifest = {
            "files": self._digests,
            "kernels": sorted({kernel for plan in runner.plans for kernel in plan.kernels}),
            "arrays": [part_of[number] for number in range(len(arrays))],
        }
        ordered = (b"" if number is None else arrays[number] for number in order)
        disk.store(self._name, [json.dumps(manifest).encode(), pickled, *ordered])


def _room(sizes: list[int]) -> list[Array]:
    """What kernels read lies end to end. The rest is freed piece by piece, as it gets packed."""
    packed = range(2, sizes.index(0) if 0 in sizes else 0)
    free = allocate(sum(aligned(sizes[index]) for index in packed))
    parts = []
    for index, size in enumerate(sizes):
        if index in packed:
            parts.append(free[:size])
            free = free[aligned(size) :]
        else:
            parts.append(np.empty(size, np.uint8))
    return parts


def _digest(path: str) -> str | None:
    """None for what cannot be read, or is too large for an entry."""
    try:
        if not Path(path).is_file() or Path(path).stat().st_size > disk.MAX_ENTRY_BYTES:
            return None
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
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
