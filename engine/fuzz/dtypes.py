"""The element types that cases have."""

from functools import cache
from typing import Any

import numpy as np
from onnx_ir import DataType

# How often each is tried first.
COMMON = {
    DataType.FLOAT: 6.0,
    DataType.DOUBLE: 1.2,
    DataType.FLOAT16: 1.2,
    DataType.INT64: 1.2,
    DataType.INT32: 1.2,
    DataType.UINT8: 1.0,
    DataType.INT8: 1.0,
    DataType.BOOL: 0.8,
}
FLOAT8 = (
    DataType.FLOAT8E4M3FN,
    DataType.FLOAT8E4M3FNUZ,
    DataType.FLOAT8E5M2,
    DataType.FLOAT8E5M2FNUZ,
)
# ONNX Runtime exchanges none of these with numpy. So a case takes and gives each in a type that
# holds all its values, and casts.
CARRIERS = {
    **dict.fromkeys((DataType.BFLOAT16, *FLOAT8, DataType.FLOAT8E8M0), DataType.FLOAT),
    **dict.fromkeys((DataType.INT4, DataType.INT2), DataType.INT8),
    **dict.fromkeys((DataType.UINT4, DataType.UINT2), DataType.UINT8),
}
# Few ops take these, and ONNX Runtime has still fewer kernels for them.
RARE = {
    **dict.fromkeys(CARRIERS, 0.08),
    **dict.fromkeys((DataType.INT16, DataType.UINT16, DataType.UINT32, DataType.UINT64), 0.3),
    DataType.BFLOAT16: 0.3,
    DataType.STRING: 0.08,
}
DTYPES = COMMON | RARE
ALL_SINCE = 25  # the first opset that has them all


@cache
def numpy_type(dtype: int) -> np.dtype[Any]:
    return DataType(dtype).numpy()


@cache
def carrier(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which values of this one are fed; itself, if numpy has it."""
    return next((wide.numpy() for each, wide in CARRIERS.items() if each.numpy() == dtype), dtype)


@cache
def ends(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The lowest and the highest finite value."""
    named = DataType.from_numpy(dtype)
    plain = int if named.is_integer() else float
    return plain(named.min), plain(named.max)
