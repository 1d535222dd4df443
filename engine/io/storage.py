"""Tensors that stay in a model's external data files until something reads them."""

import math
import os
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

    def __init__(self, file: DataFile, offset: int, header: ir.TensorProtocol) -> None:
        dtype, dims, length = header.dtype, tuple(header.shape.numpy()), header.nbytes
        super().__init__(
            lambda: tensor_over(file.read(offset, length).data, dtype, dims),
            dtype=dtype,
            shape=ir.Shape(dims, frozen=True),
        )
        self.file, self.offset = file, offset


def tensor_over(data: bytes | memoryview, dtype: ir.DataType, dims: tuple[int, ...]) -> HeldTensor:
    """A tensor whose bytes, as ONNX stores them, are `data`. Raises ValueError."""
    bits, array_type = _layout(dtype)
    needed = (math.prod(dims) * bits + 7) // 8
    if len(data) != needed:
        raise ValueError(f"it holds {len(data)} bytes, but its shape needs {needed}")
    if bits < 8:
        packed = onnx.TensorProto(data_type=dtype, dims=dims, raw_data=bytes(data))
        return HeldTensor(ir.serde.TensorProtoTensor(packed).numpy())
    return HeldTensor(np.ndarray(dims, array_type, data))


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

    def tensor(self, header: ir.ExternalTensor) -> StoredTensor:
        location = os.fspath(header.location)
        what = f"the external data of '{header.name}'"
        if location not in self.files:
            self.files[location] = self._open(location, what)
        file, offset = self.files[location], header.offset or 0
        if header.length not in (None, header.nbytes):
            raise RewriteError(
                f"{what} is {header.length} bytes long, but its shape needs {header.nbytes}"
            )
        if offset + header.nbytes > file.size:
            raise RewriteError(
                f"{what} ends at byte {offset + header.nbytes}, but '{location}' is cut short "
                f"at {file.size}"
            )
        return StoredTensor(file, offset, header)

    def _open(self, location: str, what: str) -> DataFile:
        if self._model_path is None:
            raise RewriteError(f"{what} is not loaded; pass the model's path instead")
        # In a download cache, a model and its data are both links into one other folder.
        folders = self._model_path.parent.resolve(), self._model_path.resolve().parent
        try:
            path = (folders[0] / location).resolve()
            climbs = Path(location).is_absolute() or ".." in Path(os.path.normpath(location)).parts
            if climbs or not any(map(path.is_relative_to, folders)):
                raise RewriteError(f"{what}, '{location}', lies outside the model's folder")
            return DataFile(path, held=len(self.files) < MAX_HELD_FILES)
        except OSError as error:
            raise RewriteError(f"cannot read {what}, '{location}': {error.strerror}") from error
        except (ValueError, RuntimeError) as error:
            raise RewriteError(f"cannot read {what}, '{location}': {error}") from error
