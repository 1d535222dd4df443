"""Functions that make or rearrange constants."""

import math
from typing import Any

import numpy as np

from rewrite.engine.language import values as v
from rewrite.engine.language.functions.table import function
from rewrite.engine.language.functions.types import as_type
from rewrite.engine.language.values import Array


@function
def along(vector: Any, axis: Any, rank: Any) -> Array:
    v.check_items(count := v.integer(rank))
    sizes = [1] * count
    sizes[v.integer(axis)] = v.array(vector).data.size
    return reshape(vector, sizes)


@function
def reshape(x: Any, shape: Any) -> Array:
    whole = v.array(x)
    return Array(whole.data.reshape(v.integers(shape)), whole.dtype)


@function
def transpose(x: Any, perm: Any = None) -> Array:
    whole = v.array(x)
    return Array(whole.data.transpose(None if perm is None else v.integers(perm)), whole.dtype)


@function
def expand(x: Any, shape: Any) -> Array:
    whole = v.array(x)
    sizes = np.broadcast_shapes(whole.data.shape, v.integers(shape))
    v.check_elements(math.prod(sizes), whole)
    return Array(np.broadcast_to(whole.data, sizes), whole.dtype)


@function
def concat(parts: Any, axis: Any = 0) -> Array:
    arrays = [v.array(part) for part in v.items(parts)]
    v.check_elements(sum(each.data.size for each in arrays), *arrays)
    alike = len({each.data.dtype for each in arrays}) == 1
    data = [each.data if alike else each.wide() for each in arrays]
    return v.result(np.concatenate(data, v.integer(axis)), *arrays)


@function
def stack(parts: Any, axis: Any = 0) -> Array:
    arrays = [v.array(part) for part in v.items(parts)]
    rows = [Array(np.expand_dims(each.data, v.integer(axis)), each.dtype) for each in arrays]
    return concat(rows, axis)


@function
def pad(x: Any, pads: Any, value: Any = 0) -> Array:
    """`pads` are as Pad takes them: those before each axis, then those after."""
    whole, widths = v.array(x), np.reshape(v.integers(pads), (2, -1))
    sizes = zip(whole.data.shape, *widths.tolist(), strict=True)
    v.check_elements(math.prod(map(sum, sizes)), whole)
    fill = v.array(value).wide().reshape(())
    data = whole.wide().astype(np.result_type(whole.wide(), fill))
    return v.result(np.pad(data, widths.T, constant_values=fill), whole)


@function
def tile(x: Any, repeats: Any) -> Array:
    whole, counts = v.array(x), v.integers(repeats)
    v.check_elements(whole.data.size * math.prod(counts), whole)
    return Array(np.tile(whole.data, counts), whole.dtype)


@function
def repeat(x: Any, count: Any, axis: Any = 0) -> Array:
    whole, times = v.array(x), v.integer(count)
    v.check_elements(whole.data.size * times, whole)
    return Array(np.repeat(whole.data, times, v.integer(axis)), whole.dtype)


@function
def eye(n: Any) -> Array:
    v.check_elements(v.integer(n) ** 2)
    return Array(np.eye(v.integer(n), dtype=np.int64), None)


@function
def packed(x: Any) -> Array:
    """Each row of 4-bit integers as bytes: counted from the type's lowest, and the first below."""
    whole = v.array(x)
    if whole.data.dtype.name not in ("int4", "uint4") or not whole.data.ndim:
        raise v.Unknown(f"{whole} has no rows of 4-bit integers")
    codes = (whole.data.view(np.uint8) ^ 8 * (whole.data.dtype.name == "int4")) & 15
    pairs = codes[..., 0::2].copy()
    pairs[..., : codes.shape[-1] // 2] |= codes[..., 1::2] << 4
    return v.stored(pairs)


@function
def cast(x: Any, type: Any) -> Array:
    whole, dtype = v.array(x), as_type(type).numpy()
    if v.kind(dtype) == "b":
        return v.stored(whole.wide() != 0)
    if v.kind(dtype) == "i" and v.kind(whole.data.dtype) == "f":
        whole = Array(np.asarray(np.trunc(whole.wide())), None)
    return v.stored(v.convert(whole, dtype))
