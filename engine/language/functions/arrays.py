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
def cast(x: Any, type: Any) -> Array:
    whole, dtype = v.array(x), as_type(type).numpy()
    if v.kind(dtype) == "b":
        return v.stored(whole.wide() != 0)
    if v.kind(dtype) == "i" and v.kind(whole.data.dtype) == "f":
        whole = Array(np.asarray(np.trunc(whole.wide())), None)
    return v.stored(v.convert(whole, dtype))
