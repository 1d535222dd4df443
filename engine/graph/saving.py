"""Writes a model, streaming its weights."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import onnx
import onnx_ir as ir
from google.protobuf.message import EncodeError

from rewrite.engine.atomic import atomic_write
from rewrite.engine.graph.constants import byte_size
from rewrite.engine.graph.loading import (
    EXTERNAL_BYTES,
    ORIGIN,
    TEXT_SUFFIX,
    Origin,
    described_like,
    root_cause,
)
from rewrite.engine.graph.sizes import is_tracked
from rewrite.engine.graph.storage import Change, replace_tensors, write_tensor
from rewrite.engine.graph.walk import collector_paused
from rewrite.engine.graph.wire import GRAPH, INITIALIZER, LARGE_BYTES, RAW_DATA, field_header
from rewrite.grammar.errors import RewriteError

MAX_FILE_BYTES = 2**31 - 1  # protobuf's limit
MAX_TEXT_BYTES = 64 << 20  # of weights; as text they take several times that
_PAGE = 4096


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """The model with all its weights inside it."""
    try:
        with collector_paused():
            return ir.serde.serialize_model(model)
    except ir.serde.SerdeError as error:
        cause = root_cause(error)
        if isinstance(cause, RewriteError):
            raise cause from None
        if isinstance(cause, ValueError):
            raise RewriteError(f"the model cannot be written: {cause}") from error
        raise


def save_model(model: ir.Model, path: Path) -> None:
    """Write `path` atomically, and `path`.data too if the model came so or is over 2 GB."""
    if path.is_dir():
        raise RewriteError(f"{path}: cannot write: it is a folder")
    is_device = path.exists() and not path.is_file()
    with collector_paused():
        if path.suffix.lower() == TEXT_SUFFIX:
            _save_text(model, path)
        elif (ORIGIN in model.meta and not is_device) or not _save_whole(model, path):
            if is_device:
                raise RewriteError(f"{path}: a model over 2 GB needs a folder for its data file")
            _save_apart(model, path)


def _save_whole(model: ir.Model, path: Path) -> bool:
    """Write one file, unless it would be too large."""
    large = {
        name: tensor
        for name, tensor in model.graph.initializers.tensor_items()
        if _is_bulk(tensor, LARGE_BYTES)
    }
    proto = _serialize_with(
        model,
        lambda tensor: _reference(tensor, "", 0) if _is_bulk(tensor, LARGE_BYTES) else None,
        _replace_main_initializers,
    )
    heads = []
    for index in reversed(range(len(proto.graph.initializer)) if large else ()):
        header = proto.graph.initializer[index]
        if (tensor := large.get(header.name)) is not None:
            header.ClearField("data_location")
            header.ClearField("external_data")
            head = header.SerializeToString() + field_header(RAW_DATA, tensor.nbytes)
            heads.append((field_header(INITIALIZER, len(head) + tensor.nbytes) + head, tensor))
            del proto.graph.initializer[index]
    try:
        graph = proto.graph.SerializeToString()
        proto.ClearField("graph")
        rest = proto.SerializeToString()
    except EncodeError:
        return False
    length = len(graph) + sum(len(head) + tensor.nbytes for head, tensor in heads)
    start = rest + field_header(GRAPH, length)
    if len(start) + length > MAX_FILE_BYTES:
        return False
    with atomic_write(path) as file:
        file.write(start)
        file.write(graph)
        for head, tensor in reversed(heads):
            file.write(head)
            write_tensor(tensor, file)
    return True


def _save_apart(model: ir.Model, path: Path) -> None:
    data_path = _data_path(path, model.meta.get(ORIGIN))

    def move_out(tensor: ir.TensorProtocol, data: BinaryIO) -> ir.TensorProtocol | None:
        if not _is_bulk(tensor, EXTERNAL_BYTES):
            return None
        # Runtimes map large tensors straight from the file.
        data.write(bytes(-data.tell() % (_PAGE if tensor.nbytes >= LARGE_BYTES else 64)))
        offset = data.tell()
        write_tensor(tensor, data)
        return _reference(tensor, data_path.name, offset)

    # Both files are complete before either takes its place.
    with atomic_write(path) as file, atomic_write(data_path) as data:
        proto = _serialize_with(model, lambda tensor: move_out(tensor, data), replace_tensors)
        try:
            file.write(proto.SerializeToString())
        except EncodeError as error:
            raise RewriteError(f"{path}: the model is over 2 GB without its weights") from error
        file.flush()


def _data_path(path: Path, origin: Origin | None) -> Path:
    """A data file is replaced only together with the model that reads it."""
    own = origin is not None and origin.model == path.resolve()
    if origin is not None and own and len(origin.data) == 1:
        (only,) = origin.data
        if only.parent == path.parent.resolve() and only.name in (
            f"{path.name}_data",
            f"{path.stem}.data",
        ):
            return only
    protected = origin.data if origin is not None and not own else frozenset()
    names = (f"{path.name}.data{number or ''}" for number in itertools.count())
    return next(p for name in names if (p := path.with_name(name)).resolve() not in protected)


def _is_bulk(tensor: ir.TensorProtocol, least: int) -> bool:
    if tensor.dtype == ir.DataType.STRING or tensor.nbytes < least:
        return False
    return not is_tracked(tensor.dtype, tensor.shape.numpy())  # shape inference must see these


def _reference(tensor: ir.TensorProtocol, location: str, offset: int) -> ir.TensorProtocol:
    shape = ir.Shape(tensor.shape.dims)
    reference = ir.ExternalTensor(
        location, offset, tensor.nbytes, tensor.dtype, shape=shape, name=""
    )
    return described_like(tensor, reference)


def _serialize_with(
    model: ir.Model,
    stand_in: Callable[[ir.TensorProtocol], ir.TensorProtocol | None],
    replace: Callable[[ir.Model, Change], None],
) -> onnx.ModelProto:
    """Serialize with stand-ins for some tensors, and leave the model as it was."""
    originals: dict[int, ir.TensorProtocol] = {}

    def swap(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        other = stand_in(tensor)
        if other is None:
            return tensor
        originals[id(other)] = tensor
        return other

    try:
        replace(model, swap)
        return to_proto(model)
    finally:
        replace(model, lambda tensor: originals.get(id(tensor), tensor))


def _replace_main_initializers(model: ir.Model, change: Change) -> None:
    for value in model.graph.initializers.values():
        if value.const_value is not None:
            value.const_value = change(value.const_value)


def _save_text(model: ir.Model, path: Path) -> None:
    if sum(map(byte_size, model.graph.initializers.tensors())) > MAX_TEXT_BYTES:
        raise RewriteError(f"{path}: ONNX text holds at most {MAX_TEXT_BYTES >> 20} MB of weights")
    try:
        text = onnx.printer.to_text(to_proto(model))
        onnx.parser.parse_model(text)
    except (onnx.parser.ParseError, UnicodeDecodeError) as error:
        raise RewriteError(
            f"{path}: ONNX text cannot express this model (it lacks 4-bit tensors, for one); "
            "save it as .onnx"
        ) from error
    with atomic_write(path) as file:
        file.write(text.encode())
