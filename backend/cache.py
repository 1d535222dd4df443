"""Compiled kernels on disk, shared by processes. The cache only ever saves time."""

import hashlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from rewrite.engine.atomic import atomic_write
from rewrite.grammar.errors import RewriteError

MAX_ENTRIES = 20_000
_SEAL_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    named = os.environ.get("REWRITE_CACHE")
    return Path(named).expanduser() if named else platformdirs.user_cache_path("onnx-rewrite")


def fetch(digest: str) -> bytes | None:
    """The object code stored under `digest`, unless it is missing, damaged or another entry's."""
    try:
        entry = _path(digest).read_bytes()
    except OSError:
        return None
    seal, code = entry[:_SEAL_BYTES], entry[_SEAL_BYTES:]
    return code if seal == _seal(digest, code) else None


def store(digest: str, code: bytes) -> None:
    with suppress(OSError, RewriteError):  # a full or read-only disk must not stop a model
        _prepare(folder())
        with atomic_write(_path(digest)) as file:
            file.write(_seal(digest, code) + code)


def _path(digest: str) -> Path:
    return folder() / f"{digest}.kernel"


def _seal(digest: str, code: bytes) -> bytes:
    return hashlib.sha256(digest.encode() + code).digest()


@cache
def _prepare(place: Path) -> None:
    """Once a process: make the folder, or drop its older half if it has grown too large."""
    place.mkdir(mode=0o700, parents=True, exist_ok=True)
    entries = list(place.glob("*.kernel"))
    if len(entries) > MAX_ENTRIES:
        for entry in sorted(entries, key=lambda path: path.stat().st_mtime)[: len(entries) // 2]:
            entry.unlink(missing_ok=True)
