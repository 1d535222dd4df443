"""Inputs for a model: the user's, from an .npz file, or generated ones."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.sizes import Size, shape_of
from rewrite.engine.inputs.named_sizes import sizes_apart
from rewrite.engine.io.atomic import atomic_write
from rewrite.grammar.errors import RewriteError, did_you_mean

Feed = dict[str, Any]


def load_inputs(given: Path | Mapping[str, Any], model: ir.Model) -> Feed:
    """The arrays of an .npz file or of a dict, checked against the model's inputs."""
    path = given if isinstance(given, Path) else Path("inputs")  # as errors call it
    inputs, arrays = _named_arrays(path, model, None if isinstance(given, Path) else given)
    feed = {name: _checked(path, inputs[name], array) for name, array in arrays.items()}
    if apart := sizes_apart(model, feed):
        raise RewriteError(f"{path}: {apart}; sizes of one name must be equal")
    return feed


def save_inputs(path: Path, feed: Mapping[str, Array]) -> None:
    """`numpy.savez` takes names as keywords, and so refuses an input named "file"."""
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in feed.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype == object else array)


def load_samples(path: Path, model: ir.Model) -> list[Feed]:
    """A feed for each row of the arrays. A row may lack the model's batch axis."""
    inputs, arrays = _named_arrays(path, model)
    counts = {name: len(array) if array.ndim else 0 for name, array in arrays.items()}
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"'{name}' has {count}" for name, count in counts.items())
        raise RewriteError(f"{path}: each array needs one row for each sample, but {listed}")
    if not (count := max(counts.values(), default=0)):
        raise RewriteError(f"{path}: it holds no samples; each array needs one sample a row")
    batches = {name: _batches(path, inputs[name], array) for name, array in arrays.items()}
    for name, rows in batches.items():
        _checked(path, inputs[name], rows[0, ...])
        if rows.dtype.kind == "f" and not np.isfinite(rows).all():
            raise RewriteError(f"{path}: '{name}' holds NaN or an infinity")
    if apart := sizes_apart(model, {name: rows[0, ...] for name, rows in batches.items()}):
        raise RewriteError(f"{path}: {apart}; sizes of one name must be equal")
    count = min(map(len, batches.values()))
    return [{name: rows[row, ...] for name, rows in batches.items()} for row in range(count)]


def _batches(path: Path, value: ir.Value, rows: Array) -> Array:
    """`rows`, shaped so that each item of the first axis is one whole input."""
    shape = shape_of(value)
    if shape is not None and rows.ndim == len(shape) + 1:
        return rows
    if shape is not None and (rows.ndim != len(shape) or not _fits(shape[1:], rows.shape[1:])):
        wanted = _shown(["samples", *_declared(value)[1:]])
        raise RewriteError(
            f"{path}: '{value.name}' must have one sample a row, in the shape {wanted}, "
            f"not {list(rows.shape)}"
        )
    batch = max(1, shape[0]) if shape and isinstance(shape[0], int) else 1
    filled = -(-len(rows) // batch) * batch  # the last batch is filled up from the first rows
    whole = rows if filled == len(rows) else rows[np.arange(filled) % len(rows)]
    return whole.reshape(filled // batch, batch, *rows.shape[1:])


def _named_arrays(
    path: Path, model: ir.Model, given: Mapping[str, Any] | None = None
) -> tuple[Mapping[str, ir.Value], dict[str, Array]]:
    inputs = {value.name or "": value for value in model.graph.inputs}
    needed = [name for name, value in inputs.items() if _is_required(value)]
    arrays = _read(path) if given is None else dict(given)
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray | np.generic):
            raise RewriteError(f"{path}: '{name}' is no numpy array")
        arrays[name] = np.asarray(array)
        if name not in inputs:
            hint = did_you_mean(name, inputs) or f"; it has {', '.join(map(repr, needed))}"
            if name.startswith("arr_") and needed:
                hint += f" (name each array: np.savez(file, **{{{needed[0]!r}: array}}))"
            raise RewriteError(f"{path}: the model has no input '{name}'{hint}")
    if missing := [name for name in needed if name not in arrays]:
        raise RewriteError(f"{path}: it has no array for the input {', '.join(map(repr, missing))}")
    return inputs, arrays


def _is_required(value: ir.Value) -> bool:
    return value.const_value is None and not isinstance(value.type, ir.OptionalType)


def _read(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise RewriteError(f"{path}: not an .npz file, or cut short; use numpy.savez")
            file.seek(0)
            with np.load(file) as archive:
                arrays = {name: archive[name] for name in archive.files}
    except OSError as error:
        raise RewriteError(f"{path}: cannot read: {error.strerror or error}") from error
    except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise RewriteError(f"{path}: cannot read its arrays: {error}") from error
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            raise RewriteError(f"{path}: '{name}' is no array; use numpy.savez")
    return {
        name: array.astype(array.dtype.newbyteorder("="), copy=False)
        for name, array in arrays.items()
    }


def _checked(path: Path, value: ir.Value, array: Array) -> Array:
    what = f"{path}: input '{value.name}'"
    if isinstance(value.type, ir.SequenceType):
        raise RewriteError(f"{what} is a sequence, which an .npz file cannot hold")
    if value.dtype == ir.DataType.STRING and array.dtype.kind in "SU":
        array = array.astype(str).astype(object)
    elif value.dtype is not None and array.dtype != (dtype := value.dtype.numpy()):
        if array.dtype.kind != "V" or dtype.isbuiltin == 1 or array.itemsize != dtype.itemsize:
            raise RewriteError(f"{what} must be {dtype}, not {array.dtype}")
        array = array.view(dtype)  # numpy saves bfloat16 and its like as plain bytes
    if (shape := shape_of(value)) is not None and not _fits(shape, array.shape):
        wanted = _shown(_declared(value))
        raise RewriteError(f"{what} must have the shape {wanted}, not {list(array.shape)}")
    return array


def _fits(shape: list[Size], actual: tuple[int, ...]) -> bool:
    pairs = zip(shape, actual, strict=False)
    return len(shape) == len(actual) and all(a == b for a, b in pairs if isinstance(a, int))


def _declared(value: ir.Value) -> list[str]:
    return [str(dim if isinstance(dim, int) else dim.value or "?") for dim in value.shape or ()]


def _shown(sizes: list[str]) -> str:
    return f"[{', '.join(sizes)}]"
