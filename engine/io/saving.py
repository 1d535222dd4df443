"""Writes a model, streaming its weights."""

import itertools
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import BinaryIO

import onnx
import onnx_ir as ir
from google.protobuf.message import EncodeError

from rewrite.engine.graph.constants import byte_size
from rewrite.engine.graph.sizes import is_tracked
from rewrite.engine.graph.walk import collector_paused
from rewrite.engine.io.atomic import atomic_write
from rewrite.engine.io.decode import EXTERNAL_BYTES
from rewrite.engine.io.encode import Encoder, Store, describe_tensor, embed
from rewrite.engine.io.loading import ORIGIN, TEXT_SUFFIX, Origin, root_cause
from rewrite.engine.io.storage import write_tensor
from rewrite.engine.io.wire import GRAPH, INITIALIZER, LARGE_BYTES, RAW_DATA, field_header
from rewrite.grammar.errors import RewriteError

MAX_FILE_BYTES = 2**31 - 1  # protobuf's limit
MAX_TEXT_BYTES = 64 << 20  # of weights; as text they take several times that
_PAGE = 4096


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """The model with all its weights inside it."""
    return _encode(model, embed)


def _encode(model: ir.Model, store: Store, without: Iterable[ir.Value] = ()) -> onnx.ModelProto:
    try:
        with collector_paused():
            return Encoder(store).model(model, without)
    except (ir.serde.SerdeError, UnicodeDecodeError) as error:
        raise RewriteError(f"the model cannot be written: {root_cause(error)}") from error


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
        value: tensor
        for value in model.graph.initializers.values()
        if (tensor := value.const_value) is not None and _is_bulk(tensor, LARGE_BYTES)
    }
    if sum(tensor.nbytes for tensor in large.values()) > MAX_FILE_BYTES:
        return False
    proto = _encode(model, embed, large)
    heads = []
    for value, tensor in large.items():
        head = describe_tensor(tensor, value.name, onnx.TensorProto()).SerializeToString()
        head += field_header(RAW_DATA, tensor.nbytes)
        heads.append((field_header(INITIALIZER, len(head) + tensor.nbytes) + head, tensor))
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
        for head, tensor in heads:
            file.write(head)
            write_tensor(tensor, file)
    return True


def _save_apart(model: ir.Model, path: Path) -> None:
    data_path = _data_path(path, model.meta.get(ORIGIN))

    def move_out(data: BinaryIO, tensor: ir.TensorProtocol, proto: onnx.TensorProto) -> None:
        if not _is_bulk(tensor, EXTERNAL_BYTES):
            embed(tensor, proto)
            return
        # Runtimes map large tensors straight from the file.
        data.write(bytes(-data.tell() % (_PAGE if tensor.nbytes >= LARGE_BYTES else 64)))
        proto.data_location = onnx.TensorProto.EXTERNAL
        entries = {"location": data_path.name, "offset": data.tell(), "length": tensor.nbytes}
        for key, value in entries.items():
            proto.external_data.add(key=key, value=str(value))
        write_tensor(tensor, data)

    # Both files are complete before either takes its place.
    with atomic_write(path) as file, atomic_write(data_path) as data:
        proto = _encode(model, partial(move_out, data))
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
