"""The names of element types, as in ONNX text."""

import onnx_ir as ir

DTYPES: dict[str, ir.DataType] = {
    **{dtype.name.lower(): dtype for dtype in ir.DataType if dtype != ir.DataType.UNDEFINED},
    "float32": ir.DataType.FLOAT,
    "float64": ir.DataType.DOUBLE,
}

FAMILIES: dict[str, frozenset[ir.DataType]] = {
    "floating": frozenset(DTYPES[name] for name in ("float16", "bfloat16", "float", "double")),
    "integer": frozenset(dtype for dtype in DTYPES.values() if dtype.is_integer()),
}
