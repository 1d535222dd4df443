"""Paths as users give them, and which files a model keeps its weights in."""

import mmap
import os
import re
from collections.abc import Iterable
from pathlib import Path

from rewrite.grammar.errors import RewriteError

# A model whose weights lie elsewhere is small, so larger neighbours are not searched.
MAX_NEIGHBOUR_BYTES = 32 << 20

# How protobuf writes the entry "location", up to the length of its value.
_LOCATION = re.compile(rb"\n\x08location\x12(?:([\x80-\xff])([\x01-\x7f])|([\x01-\x7f]))")


def checked_path(given: str | os.PathLike[str]) -> Path:
    try:
        if b"\0" in os.fsencode(given):
            raise RewriteError(f"{os.fspath(given)!r}: a path cannot hold a NUL character")
    except (TypeError, UnicodeEncodeError) as error:
        raise RewriteError(f"{given!r} is not a path") from error
    return Path(given)


def real_path(path: Path) -> Path:
    """`Path.resolve`, which before Python 3.13 raises on a loop of links."""
    return Path(os.path.realpath(path))


def data_folders(model: Path) -> list[Path]:
    """The folder of the model's own file and, if `model` is a link from another, that one."""
    return list(dict.fromkeys([real_path(model).parent, real_path(model.parent)]))


def data_files(model: Path) -> set[Path]:
    """The files that a binary model names as external data, found without loading it."""
    if not model.is_file() or model.stat().st_size == 0:
        return set()
    names = set()
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for found in _LOCATION.finditer(data):
            length = ord(found[3]) if found[3] else ord(found[1]) - 128 + 128 * ord(found[2])
            names.add(os.fsdecode(data[found.end() : found.end() + length].partition(b"\0")[0]))
    return {real_path(folder / name) for folder in data_folders(model) for name in names}


def readers_of(data: Path, models: Iterable[Path] = ()) -> list[Path]:
    """Those of `models`, and of the .onnx files beside `data`, that keep weights in it."""
    if not data.is_file():
        return []
    beside = (path for path in data.parent.glob("*.onnx") if path.is_file())
    small = (path for path in beside if path.stat().st_size <= MAX_NEIGHBOUR_BYTES)
    readable = (path for path in dict.fromkeys([*models, *small]) if os.access(path, os.R_OK))
    return [model for model in readable if real_path(data) in data_files(model)]


def check_holds_no_weights(path: Path, models: Iterable[Path]) -> None:
    """Refuse to write over the data of one of `models`, or of a model beside `path`."""
    for model in readers_of(path, models):
        raise RewriteError(f"{path}: cannot write: it holds the weights of {model}")
