"""Tensors that stay in a model's external data files until something reads them."""

import os
import stat
import weakref
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from rewrite.engine.graph.constants import Array
from rewrite.grammar.errors import RewriteError

CHUNK_BYTES = 4 << 20


class DataFile:
    """A file that is held open, so that its tensors outlive a save onto the same path."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("rb")
        weakref.finalize(self, self._file.close)
        self._stamp = self._current_stamp()
        self.size = self._stamp[0]

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns

    def read(self, offset: int, length: int) -> Array:
        data = np.empty(length, np.uint8)
        done = 0
        while done < length:
            count = os.preadv(self._file.fileno(), [data[done:].data], offset + done)
            if count == 0:
                break
            done += count
        if done < length or self._current_stamp() != self._stamp:
            raise RewriteError(f"{self.path}: the file changed after the model was loaded")
        return data


class StoredTensor(ir.LazyTensor):
    """Read from its file at every use, and never held."""

    def __init__(self, file: DataFile, offset: int, header: onnx.TensorProto) -> None:
        dtype, shape = ir.DataType(header.data_type), ir.Shape(header.dims, frozen=True)
        length = stored_bytes(header)
        super().__init__(
            lambda: tensor_over(file.read(offset, length), dtype, shape),
            dtype=dtype,
            shape=shape,
            name=header.name,
            doc_string=header.doc_string or None,
            metadata_props={entry.key: entry.value for entry in header.metadata_props},
        )
        self.file, self.offset, self.length = file, offset, length

    def chunks(self) -> Iterator[Array]:
        for start in range(0, self.length, CHUNK_BYTES):
            yield self.file.read(self.offset + start, min(CHUNK_BYTES, self.length - start))


def stored_bytes(header: onnx.TensorProto) -> int:
    bits = ir.DataType(header.data_type).bitwidth
    for size in header.dims:
        bits *= size
    return (bits + 7) // 8


def tensor_over(data: Array, dtype: ir.DataType, shape: ir.Shape) -> ir.TensorProtocol:
    """A tensor whose little-endian bytes are `data`."""
    if dtype.bitwidth < 8:
        proto = onnx.TensorProto(data_type=dtype, dims=shape.numpy(), raw_data=data.tobytes())
        return ir.serde.TensorProtoTensor(proto)
    return ir.Tensor(data.view(dtype.numpy()).reshape(shape.numpy()), dtype)


class DataFolder:
    """Resolves a model's references to external data, which must lie in the model's folder."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self.files: dict[str, DataFile] = {}

    def tensor(self, header: onnx.TensorProto) -> StoredTensor:
        entries = {entry.key: entry.value for entry in header.external_data}
        location = entries.get("location", "")
        what = f"the external data of '{header.name}'"
        if location not in self.files:
            self.files[location] = self._open(location, what)
        file, needed = self.files[location], stored_bytes(header)
        try:
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", needed))
        except ValueError:
            raise RewriteError(f"{what} has an offset or length that is no number") from None
        if offset < 0 or length != needed:
            raise RewriteError(
                f"{what} is given as {length} bytes at {offset}, but its shape needs {needed}"
            )
        if offset + length > file.size:
            raise RewriteError(
                f"{what} ends at byte {offset + length}, but {file.path} has only {file.size}; "
                "the file is cut short, or is a Git LFS pointer"
            )
        return StoredTensor(file, offset, header)

    def _open(self, location: str, what: str) -> DataFile:
        if self._folder is None:
            raise RewriteError(f"{what} is not loaded; pass the model's path instead")
        try:
            path = (self._folder / location).resolve()
            if Path(location).is_absolute() or not path.is_relative_to(self._folder.resolve()):
                raise RewriteError(f"{what}, '{location}', lies outside the model's folder")
            if not stat.S_ISREG(path.stat().st_mode):
                raise RewriteError(f"{what}, '{location}', is not a file")
            return DataFile(path)
        except OSError as error:
            raise RewriteError(f"cannot read {what}, '{location}': {error.strerror}") from error
        except (ValueError, RuntimeError) as error:
            raise RewriteError(f"cannot read {what}, '{location}': {error}") from error
