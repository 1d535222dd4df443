"""Writes a model, streaming its weights."""

import itertools
import os
import secrets
import shutil
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import BinaryIO

import onnx
import onnx_ir as ir
from google.protobuf.message import EncodeError

from rewrite.engine.graph.constants import SparseTensor, byte_size
from rewrite.engine.graph.sizes import is_tracked
from rewrite.engine.graph.walk import collector_paused
from rewrite.engine.io.atomic import (
    Staging,
    atomic_write,
    finally_even_if_terminated,
    staged,
    writing,
)
from rewrite.engine.io.decode import EXTERNAL_BYTES
from rewrite.engine.io.encode import Encoder, Store, describe_tensor, embed
from rewrite.engine.io.loading import ORIGIN, TEXT_SUFFIX, Origin, load_model, root_cause
from rewrite.engine.io.paths import data_files, data_folders, readers_of, real_path
from rewrite.engine.io.storage import CHUNK_BYTES, write_tensor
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
    """Write `path`, and `path`.data too if the model came so or is over 2 GB.

    Wherever this is stopped, `path` holds the old model or the new one, whole.
    """
    origin: Origin | None = model.meta.get(ORIGIN)
    with writing(path), collector_paused():
        if path.is_dir():
            raise RewriteError(f"{path}: cannot write: it is a folder")
        if origin is not None and real_path(path) in origin.data:
            raise RewriteError(f"{path}: cannot write: it holds the weights of {origin.model}")
        is_device = path.exists() and not path.is_file()
        if path.suffix.lower() == TEXT_SUFFIX:
            _save_text(model, path)
        elif (origin is not None and not is_device) or not _save_whole(model, path):
            if is_device:
                raise RewriteError(f"{path}: a model over 2 GB needs a folder for its data file")
            _save_apart(model, path, _data_name(path, origin))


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


def _save_apart(model: ir.Model, path: Path, name: str) -> None:
    """Two files cannot be replaced in one step, and the old graph must never meet the new weights.

    So if the old model reads `name`, the new one first takes its place with a copy of the weights
    under a passing name. A hard link would not do: onnx refuses data files that have one.
    """
    target, folders = real_path(path), data_folders(path)
    in_use = not data_files(path).isdisjoint(real_path(folder / name) for folder in folders)
    first, *then = names = [f"{name}.{secrets.token_hex(4)}", name] if in_use else [name]
    made = [new for n in names for folder in folders if not os.path.lexists(new := folder / n)]

    def remove_unread() -> None:
        read = data_files(target)
        for each in made[::-1]:
            if real_path(each) not in read:
                each.unlink(missing_ok=True)

    locations: list[onnx.StringStringEntryProto] = []
    with finally_even_if_terminated(remove_unread), staged() as staging:
        with staging.file(folders[0] / first, like=folders[0] / name) as data:
            proto = _encode(model, partial(_move_out, data, locations))
        _stage_graph(staging, proto, locations, path, first)
        for last in then:
            with staging.file(folders[0] / last) as copy, Path(data.name).open("rb") as source:
                shutil.copyfileobj(source, copy, CHUNK_BYTES)
            _stage_graph(staging, proto, locations, path, last)


def _move_out(
    data: BinaryIO,
    locations: list[onnx.StringStringEntryProto],
    tensor: ir.TensorProtocol,
    proto: onnx.TensorProto,
) -> None:
    if not _is_bulk(tensor, EXTERNAL_BYTES):
        embed(tensor, proto)
        return
    # Runtimes map large tensors straight from the file.
    data.write(bytes(-data.tell() % (_PAGE if tensor.nbytes >= LARGE_BYTES else 64)))
    proto.data_location = onnx.TensorProto.EXTERNAL
    locations.append(proto.external_data.add(key="location"))
    proto.external_data.add(key="offset", value=str(data.tell()))
    proto.external_data.add(key="length", value=str(tensor.nbytes))
    write_tensor(tensor, data)


def _stage_graph(
    staging: Staging,
    proto: onnx.ModelProto,
    locations: list[onnx.StringStringEntryProto],
    path: Path,
    data_name: str,
) -> None:
    home, *others = data_folders(path)
    for folder in others:  # a runtime that is given the link looks beside the link
        staging.add(folder / data_name).symlink_to(os.path.relpath(home / data_name, folder))
    try:
        for entry in locations:
            entry.value = data_name
        with staging.file(real_path(path)) as file:
            file.write(proto.SerializeToString())
    except UnicodeError as error:
        raise RewriteError(f"{path}: the name of a data file must be UTF-8") from error
    except EncodeError as error:
        raise RewriteError(f"{path}: the model is over 2 GB without its weights") from error


def _data_name(path: Path, origin: Origin | None) -> str:
    """A name that replaces no file but this model's own data."""
    target = real_path(path)
    usual, kept = [], set()
    if origin is not None and origin.model == target:
        names = (f"{target.name}_data", f"{target.stem}.data")
        usual = [name for name in names if target.with_name(name) in origin.named]
    elif origin is not None:
        kept = {origin.model, *origin.data}

    def is_free(place: Path) -> bool:
        others = (model for model in readers_of(place) if real_path(model) != target)
        return not (real_path(place) in {target, *kept} or place.is_dir() or any(others))

    numbered = (f"{target.name}.data{number or ''}" for number in itertools.count())
    folders = data_folders(path)
    return next(n for n in itertools.chain(usual, numbered) if all(is_free(f / n) for f in folders))


def _is_bulk(tensor: ir.TensorProtocol, least: int) -> bool:
    if tensor.dtype == ir.DataType.STRING or tensor.nbytes < least or type(tensor) is SparseTensor:
        return False
    return not is_tracked(tensor.dtype, tensor.shape.numpy())  # shape inference must see these


def _save_text(model: ir.Model, path: Path) -> None:
    if sum(map(byte_size, model.graph.initializers.tensors())) > MAX_TEXT_BYTES:
        raise RewriteError(f"{path}: ONNX text holds at most {MAX_TEXT_BYTES >> 20} MB of weights")
    proto = to_proto(model)
    if proto.training_info or proto.configuration or proto.graph.sparse_initializer:
        raise _not_as_text(path)
    try:
        text = onnx.printer.to_text(proto)
        load_model(onnx.parser.parse_model(text))
    except (onnx.parser.ParseError, UnicodeDecodeError, RewriteError) as error:
        raise _not_as_text(path) from error
    with atomic_write(path) as file:
        file.write(text.encode())


def _not_as_text(path: Path) -> RewriteError:
    lacking = "it lacks 4-bit and sparse tensors, for example"
    return RewriteError(
        f"{path}: ONNX text cannot express this model ({lacking}); save it as .onnx"
    )
