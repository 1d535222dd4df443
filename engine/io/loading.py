"""Reads a model from a file or a proto into the IR."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.finish import FIRST_IR_WITH_PRIVATE_INITIALIZERS
from rewrite.engine.graph.opsets import leave_early_opsets
from rewrite.engine.graph.walk import collector_paused, nested_graphs
from rewrite.engine.io.decode import Decoder
from rewrite.engine.io.paths import checked_path, real_path
from rewrite.engine.io.storage import DataFile, DataFolder
from rewrite.engine.io.validation import check_header, check_structure
from rewrite.engine.io.wire import read_apart
from rewrite.grammar.errors import RewriteError, Source, Span

TEXT_SUFFIX = ".onnxtxt"
ORIGIN = "rewrite.origin"  # the key in `model.meta`

# Without a handler, onnx_ir's warnings about a damaged model would precede the error that names it.
logging.getLogger("onnx_ir").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Origin:
    """The files that a model with external data came from."""

    model: Path
    named: frozenset[Path]  # the data files, with links not yet followed

    @property
    def data(self) -> set[Path]:
        return set(map(real_path, self.named))


def load_model(source: str | os.PathLike[str] | onnx.ModelProto) -> ir.Model:
    """A checked and sorted model that shares nothing with `source`. Raises RewriteError."""
    if isinstance(source, onnx.ModelProto):
        with _loading("the model"):
            return _convert(source, {}, None)
    if not isinstance(source, str | os.PathLike):
        raise RewriteError(f"a model is a path or an onnx.ModelProto, not {type(source).__name__}")
    path = checked_path(source)
    with _loading(os.fspath(source)):
        return _convert(*_read(path), path)


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        with collector_paused():
            yield
    except RewriteError as error:
        if error.span is not None:
            raise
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
    check_header(proto)
    folder = DataFolder(path)
    try:
        model = Decoder(folder, weights).model(proto)
    except ir.serde.SerdeError as error:
        raise RewriteError(f"invalid model: {root_cause(error)}") from error
    check_structure(model)
    if path is not None and folder.files:
        named = frozenset(file.path for file in folder.files.values())
        model.meta[ORIGIN] = Origin(real_path(path), named)
    if model.ir_version < FIRST_IR_WITH_PRIVATE_INITIALIZERS:
        # Such a model had to list its constants as inputs; no runtime lets callers feed them.
        for graph in nested_graphs(model.graph):
            graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]
        model.ir_version = FIRST_IR_WITH_PRIVATE_INITIALIZERS
    leave_early_opsets(model)
    return model


def root_cause(error: BaseException) -> BaseException:
    """onnx_ir wraps an error once for each level of the model that it passes through."""
    while isinstance(error, ir.serde.SerdeError) and error.__cause__ is not None:
        error = error.__cause__
    return error
