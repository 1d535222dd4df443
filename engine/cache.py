"""The folder of kernels, opened models and checked rules that processes share. It only saves time.

An entry is a count of parts, their sizes, the parts, and a seal over all that and the entry's name.
"""

import os
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
import platformdirs
import xxhash

from rewrite.engine.graph.constants import Array
from rewrite.engine.io.atomic import atomic_write
from rewrite.grammar.errors import RewriteError

MAX_ENTRIES = 20_000
MAX_BYTES = 4 << 30
MAX_ENTRY_BYTES = 1 << 30

KERNEL, SESSION, RULES = _KINDS = ".kernel", ".session", ".rules"  # how the names of entries end
_SEAL_BYTES = xxhash.xxh3_128().digest_size
_SIZE = struct.Struct("<Q")


def folder() -> Path:
    named = os.environ.get("REWRITE_CACHE")
    return Path(named).expanduser() if named else platformdirs.user_cache_path("onnx-rewrite")


def _empty(sizes: Sequence[int]) -> list[Array]:
    return [np.empty(size, np.uint8) for size in sizes]


def fetch(name: str, room: Callable[[list[int]], list[Array]] = _empty) -> list[Array] | None:
    """An entry's parts, read into `room(sizes)`. None if it is missing, damaged or another's."""
    try:
        with (folder() / name).open("rb") as file:
            sizes = _sizes(file)
            if sizes is None:
                return None
            parts, seal = room(sizes), xxhash.xxh3_128(name.encode() + _header(sizes))
            for part in parts:
                file.readinto(part.data)
                seal.update(part.data)
            if file.read() != seal.digest():
                return None
    except OSError:
        return None
    with suppress(OSError):
        os.utime(folder() / name)
    return parts


def store(name: str, parts: Sequence[bytes | memoryview]) -> None:
    sizes = [len(part) for part in parts]
    if sum(sizes) > MAX_ENTRY_BYTES:
        return
    with suppress(OSError, RewriteError):  # a full or read-only disk must not stop a model
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        (_trim if name.endswith(SESSION) else _trim_once)(folder())
        seal = xxhash.xxh3_128(name.encode())
        with atomic_write(folder() / name) as file:
            for part in (_header(sizes), *parts):
                file.write(part)
                seal.update(part)
            file.write(seal.digest())


def _header(sizes: Sequence[int]) -> bytes:
    return b"".join(map(_SIZE.pack, (len(sizes), *sizes)))


def _sizes(file: BinaryIO) -> list[int] | None:
    """The sizes that the header gives, if they add up to the file's."""
    left = os.fstat(file.fileno()).st_size - _SIZE.size - _SEAL_BYTES
    header_bytes = int.from_bytes(file.read(_SIZE.size), "little") * _SIZE.size
    if not header_bytes <= left <= 2 * MAX_ENTRY_BYTES:
        return None
    sizes: list[int] = np.frombuffer(file.read(header_bytes), "<u8").tolist()
    return sizes if header_bytes + sum(sizes) == left else None


def _trim(place: Path) -> None:
    """Past either limit, drop what was used longest ago, down to half of both."""
    found = [entry for entry in os.scandir(place) if entry.name.endswith(_KINDS)]
    entries = sorted((e.stat().st_mtime, e.stat().st_size, e.name) for e in found)
    count, total = len(entries), sum(size for _, size, _ in entries)
    if count <= MAX_ENTRIES and total <= MAX_BYTES:
        return
    for _, size, name in entries:
        if count <= MAX_ENTRIES // 2 and total <= MAX_BYTES // 2:
            break
        (place / name).unlink(missing_ok=True)
        count, total = count - 1, total - size


_trim_once = cache(_trim)  # kernels and rules are small, and come by the dozen
