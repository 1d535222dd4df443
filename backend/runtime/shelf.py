"""Keeps unpacked weights on disk, for a later plan that wants them packed another way."""

import dataclasses
import mmap
import os
import tempfile
import weakref
from typing import IO

import numpy as np

from rewrite.backend.body import Value
from rewrite.backend.runtime.memory import aligned
from rewrite.engine import cache

SMALLEST = 256 << 10  # bytes; less is not worth the trip


class Shelf:
    """A nameless file in the cache folder. Without room or leave to write, weights stay put."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._used = 0
        self._owner = os.getpid()  # a forked child shares the file, so it must not add to it
        self._opened: tuple[IO[bytes], mmap.mmap] | None = None

    def __reduce__(self) -> tuple[type["Shelf"], tuple[int]]:
        """A copy is another process's, with a file of its own."""
        return Shelf, (self._size,)

    def put(self, value: Value) -> Value:
        """The same constant, in pages that take no memory until something reads them."""
        array = value.constant
        if array is None or array.nbytes < SMALLEST or Shelf in value.facts:
            return value
        if self._used + array.nbytes > self._size or os.getpid() != self._owner:
            return value
        try:
            file, pages = self._opened = self._opened or self._open()
            file.seek(self._used)
            file.write(np.ascontiguousarray(array).data)
            file.flush()
        except OSError:
            self._size = 0
            return value
        shelved = np.frombuffer(pages, array.dtype, array.size, self._used).reshape(array.shape)
        self._used += aligned(array.nbytes)
        value.facts[Shelf] = True
        return dataclasses.replace(value, constant=shelved)

    def _open(self) -> tuple[IO[bytes], mmap.mmap]:
        cache.folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        file = tempfile.TemporaryFile(dir=cache.folder())  # noqa: SIM115
        weakref.finalize(self, file.close)
        file.truncate(self._size)
        return file, mmap.mmap(file.fileno(), self._size, access=mmap.ACCESS_READ)
