"""Reads a model from a file or a proto into the IR."""

import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.finish import FIRST_IR_WITH_PRIVATE_INITIALIZERS
from rewrite.engine.graph.storage import DataFile, DataFolder, replace_tensors, tensor_over
from rewrite.engine.graph.validation import check_proto, check_structure
from rewrite.engine.graph.walk import collector_paused, nested_graphs, root_graphs
from rewrite.engine.graph.wire import read_apart
from rewrite.grammar.errors import RewriteError, Source, Span

TEXT_SUFFIX = ".onnxtxt"
ORIGIN = "rewrite.origin"  # the key in `model.meta`
# Smaller tensors are always held in memory and saved inside the model.
EXTERNAL_BYTES = 1024

# Without a handler, onnx_ir's warnings about a damaged model would precede the error that names it.
logging.getLogger("onnx_ir").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Origin:
    """The files that a model with external data came from."""

    model: Path
    data: frozenset[Path]


def load_model(source: str | os.PathLike[str] | onnx.ModelProto) -> ir.Model:
    """A checked and sorted model that shares nothing with `source`. Raises RewriteError."""
    if not isinstance(source, str | os.PathLike | onnx.ModelProto):
        raise RewriteError(f"a model is a path or an onnx.ModelProto, not {type(source).__name__}")
    try:
        with collector_paused():
            if isinstance(source, onnx.ModelProto):
                return _convert(source, {}, None)
            return _convert(*_read(Path(source)), Path(source))
    except RewriteError as error:
        if error.span is not None:
            raise
        name = "the model" if isinstance(source, onnx.ModelProto) else os.fspath(source)
        raise RewriteError(f"{name}: {error}") from error


def _read(path: Path) -> tuple[onnx.ModelProto, dict[str, Array]]:
    try:
        file = DataFile(path)
        if file.size == 0:
            raise RewriteError("the file is empty")
        if path.suffix.lower() == TEXT_SUFFIX:
            return _parse_text(Source(str(path), path.read_text("utf-8-sig"))), {}
        return read_apart(file)
    except OSError as error:
        raise RewriteError(f"cannot read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise RewriteError(f"not UTF-8 text (at byte {error.start})") from error
    except DecodeError as error:
        raise RewriteError(
            f"not an ONNX model, or truncated or damaged (ONNX text must be named *{TEXT_SUFFIX})"
        ) from error


def _parse_text(source: Source) -> onnx.ModelProto:
    try:
        return onnx.parser.parse_model(source.text)
    except (onnx.parser.ParseError, DecodeError, ValueError, IndexError, RuntimeError) as error:
        detail = error.args[0] if error.args else ""
        text = detail.decode(errors="replace") if isinstance(detail, bytes) else str(detail)
        message = f"not valid ONNX text: {text.strip().rpartition(chr(10))[2]}"
        place = re.search(r"line: (\d+) column: (\d+)", text)
        if place is None:
            raise RewriteError(message) from error
        lines = source.text.split("\n")[: int(place[1])]
        before = lines[-1].encode()[: int(place[2]) - 1].decode(errors="ignore")
        start = sum(len(line) + 1 for line in lines[:-1]) + len(before)
        raise RewriteError(message, Span(source, start, start + 1)) from error


def _convert(proto: onnx.ModelProto, weights: dict[str, Array], path: Path | None) -> ir.Model:
    check_proto(proto)
    try:
        model = ir.serde.deserialize_model(proto)
    except (ir.serde.SerdeError, ValueError) as error:
        raise RewriteError(f"invalid model: {root_cause(error)}") from error
    for root in root_graphs(model):
        if "ai.onnx" in root.opset_imports:
            root.opset_imports.setdefault("", root.opset_imports.pop("ai.onnx"))
    check_structure(model)

    folder = DataFolder(path)
    apart = {id(model.graph.initializers[name].const_value): weights[name] for name in weights}
    replace_tensors(model, lambda tensor: _owned(tensor, apart.pop(id(tensor), None), folder))
    if path is not None and folder.files:
        data = frozenset(file.path for file in folder.files.values())
        model.meta[ORIGIN] = Origin(path.resolve(), data)

    if model.ir_version < FIRST_IR_WITH_PRIVATE_INITIALIZERS:
        # Such a model had to list its constants as inputs; no runtime lets callers feed them.
        for graph in nested_graphs(model.graph):
            graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]
        model.ir_version = FIRST_IR_WITH_PRIVATE_INITIALIZERS
    return model


def root_cause(error: BaseException) -> BaseException:
    """onnx_ir wraps an error once for each level of the model that it passes through."""
    while isinstance(error, ir.serde.SerdeError) and error.__cause__ is not None:
        error = error.__cause__
    return error


def _owned(tensor: ir.TensorProtocol, data: Array | None, folder: DataFolder) -> ir.TensorProtocol:
    """`tensor`, checked against its shape and with no reference to the proto that it came from."""
    owned: ir.TensorProtocol
    try:
        dtype, shape = tensor.dtype, tensor.shape
        assert isinstance(shape, ir.Shape)
        if min(shape.numpy(), default=0) < 0:
            raise ValueError("a size is negative")
        if isinstance(tensor, ir.ExternalTensor):
            owned = folder.tensor(tensor)
            if owned.nbytes < EXTERNAL_BYTES:
                owned = tensor_over(np.frombuffer(owned.tobytes(), np.uint8), dtype, shape)
        elif isinstance(tensor, ir.StringTensor):
            if len(tensor.string_data()) != tensor.size:
                raise ValueError(f"it holds {len(tensor.string_data())} strings")
            owned = ir.StringTensor(list(tensor.string_data()), shape=shape)
        else:
            data = np.frombuffer(tensor.tobytes(), np.uint8) if data is None else data
            if data.size != tensor.nbytes:
                raise ValueError(f"it holds {data.size} bytes, but its shape needs {tensor.nbytes}")
            owned = tensor_over(data, dtype, shape)
    except (ValueError, TypeError, AssertionError, OverflowError) as error:
        raise RewriteError(f"the tensor '{tensor.name}' is invalid: {error}") from error
    return described_like(tensor, owned)


def described_like(source: ir.TensorProtocol, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    """`tensor`, given the name, doc string and metadata of `source`."""
    tensor.name = source.name
    if source.doc_string:
        holder = tensor.raw if isinstance(tensor, ir.serde.TensorProtoTensor) else tensor
        holder.doc_string = source.doc_string
    if source.metadata_props:
        tensor.metadata_props.update(source.metadata_props)
    return tensor
