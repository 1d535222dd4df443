"""Tensors that stay in a model's external data files until something reads them."""

import math
import os
import re
import stat
import weakref
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
import onnx_ir as ir

from rewrite.engine.graph.constants import Array, HeldTensor
from rewrite.engine.io.paths import checked_path, data_folders, real_path
from rewrite.grammar.errors import RewriteError

CHUNK_BYTES = 4 << 20
# Some exporters write a file for each tensor, and a process may have as few as 256 open.
MAX_HELD_FILES = 16

_LFS_POINTER = b"version https://git-lfs"


class DataFile:
    """A file that must stay as it is. While `held`, its tensors outlive a save onto its path."""

    def __init__(self, path: Path, held: bool = True) -> None:
        """Raises OSError, with the cause in `strerror`."""
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode):
            raise OSError(0, "it is a folder" if stat.S_ISDIR(mode) else "it is not a regular file")
        self.path = path
        self._file = path.open("rb") if held else None
        if self._file is not None:
            weakref.finalize(self, self._file.close)
        with self._opened() as file:
            self._stamp, start = _stamp(file), file.read(len(_LFS_POINTER))
        self.size = self._stamp[0]
        if start == _LFS_POINTER:
            raise OSError(0, "it is a Git LFS pointer; fetch the real file with `git lfs pull`")

    def _opened(self) -> AbstractContextManager[BinaryIO]:
        return self.path.open("rb") if self._file is None else nullcontext(self._file)

    def read(self, offset: int, length: int) -> Array:
        data = np.empty(length, np.uint8)
        done = 0
        try:
            with self._opened() as file:
                while count := os.preadv(file.fileno(), [data[done:].data], offset + done):
                    done += count
                intact = done == length and _stamp(file) == self._stamp
        except OSError as error:
            raise RewriteError(f"{self.path}: cannot read: {error.strerror}") from error
        if not intact:
            raise RewriteError(f"{self.path}: the file changed after the model was loaded")
        return data


def _stamp(file: BinaryIO) -> tuple[int, int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns, status.st_ino


class StoredTensor(ir.LazyTensor):
    """Read from its file at every use, and never held."""

    def __init__(
        self, file: DataFile, offset: int, dtype: ir.DataType, dims: tuple[int, ...]
    ) -> None:
        length = _byte_count(dtype, dims)
        super().__init__(
            lambda: tensor_over(file.read(offset, length).data, dtype, dims),
            dtype=dtype,
            shape=ir.Shape(dims, frozen=True),
        )
        self.file, self.offset = file, offset


def tensor_over(data: bytes | memoryview, dtype: ir.DataType, dims: tuple[int, ...]) -> HeldTensor:
    """A tensor whose bytes, as ONNX stores them, are `data`. Raises ValueError."""
    bits, array_type = _layout(dtype)
    if len(data) != (needed := _byte_count(dtype, dims)):
        raise ValueError(f"it holds {len(data)} bytes, but its shape needs {needed}")
    if bits < 8:
        packed = onnx.TensorProto(data_type=dtype, dims=dims, raw_data=bytes(data))
        return HeldTensor(ir.serde.TensorProtoTensor(packed).numpy())
    return HeldTensor(np.ndarray(dims, array_type, data))


def _byte_count(dtype: ir.DataType, dims: tuple[int, ...]) -> int:
    return (math.prod(dims) * _layout(dtype)[0] + 7) // 8


@cache
def _layout(dtype: ir.DataType) -> tuple[int, np.dtype[Any]]:
    return dtype.bitwidth, dtype.numpy()


def write_tensor(tensor: ir.TensorProtocol, file: BinaryIO) -> None:
    """Write a tensor's bytes without making a copy of them all."""
    if isinstance(tensor, StoredTensor):
        for start in range(0, tensor.nbytes, CHUNK_BYTES):
            length = min(CHUNK_BYTES, tensor.nbytes - start)
            file.write(tensor.file.read(tensor.offset + start, length).data)
    elif tensor.dtype.bitwidth < 8:
        file.write(tensor.tobytes())
    else:
        file.write(np.ascontiguousarray(tensor.numpy()).reshape(-1).view(np.uint8).data)


class DataFolder:
    """Resolves a model's references to external data, which must lie in the model's folder."""

    def __init__(self, model_path: Path | None) -> None:
        self._model_path = model_path
        self.files: dict[str, DataFile] = {}

    def tensor(self, proto: onnx.TensorProto) -> StoredTensor:
        entries = {entry.key: os.fsdecode(entry.value) for entry in proto.external_data}
        location = entries.get("location", "")
        what = f"the external data of '{proto.name}', in {location!r},"
        if location not in self.files:
            self.files[location] = self._open(location, what)
        for key in ("offset", "length"):
            if not re.fullmatch("[0-9]{1,19}", entries.setdefault(key, "0")):
                raise RewriteError(f"{what} has the {key} {entries[key]!r}, which is no byte count")
        file, offset = self.files[location], int(entries["offset"])
        tensor = StoredTensor(file, offset, ir.DataType(proto.data_type), tuple(proto.dims))
        if (length := int(entries["length"])) not in (0, tensor.nbytes):
            raise RewriteError(
                f"{what} has the length {length}, but its shape needs {tensor.nbytes} bytes"
            )
        if offset + tensor.nbytes > file.size:
            raise RewriteError(
                f"{what} needs {tensor.nbytes} bytes from the offset {offset}, but the file has "
                f"{file.size}; the offset is wrong, or the file is cut short"
            )
        return tensor

    def _open(self, location: str, what: str) -> DataFile:
        if self._model_path is None:
            raise RewriteError(f"{what} is not loaded; pass the model's path instead")
        name, folders = checked_path(location), data_folders(self._model_path)
        places = [folder / name for folder in reversed(folders)]
        path = real_path(place := next(filter(os.path.lexists, places), places[0]))
        climbs = name.is_absolute() or ".." in Path(os.path.normpath(name)).parts
        # A Hugging Face cache links each file to blobs/HASH or to blobs/HA/HASH.
        is_blob = "blobs" in path.parts[-3:-1]
        if climbs or not (is_blob or any(map(path.is_relative_to, folders))):
            raise RewriteError(f"{what} lies outside the model's folder")
        try:
            return DataFile(place, held=len(self.files) < MAX_HELD_FILES)
        except OSError as error:
            raise RewriteError(f"{what} cannot be read: {error.strerror}") from error
