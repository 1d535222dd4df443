"""A costly function of one byte, such as a quantized SiLU, as a table of its 256 results."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rewrite.backend.body import Array
from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.expressions import Expr, in_order
from rewrite.backend.codegen.types import I64, U8
from rewrite.backend.codegen.values import Value

_erf = np.vectorize(math.erf, otypes=[float])
# Each is computed in float64 and then rounded to its expression's type.
_NUMPY: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "abs": np.abs,
    "max": np.maximum,
    "min": np.minimum,
    "at_least": np.maximum,
    "at_most": np.minimum,
    "above": np.fmax,
    "roundeven": np.rint,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "erf": _erf,
    "<": np.less,
    ">": np.greater,
    "select": np.where,
    "cast": np.positive,
    "quotient": lambda x, y, _: x / y,
    "fma": lambda x, y, z: x * y + z,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "gelu": lambda x: x * (1 + _erf(x * math.sqrt(0.5))) / 2,
    "quantize": lambda x, zero=0: np.rint(x) + zero,
}


def tabulate(result: Expr) -> Array | None:
    """`result` for each bit pattern of its one source, a byte. None if numpy can't be trusted."""
    found: dict[Expr, Array] = {}
    with np.errstate(all="ignore"):
        for expr in in_order([result]):
            if expr.op == "source":
                value = np.arange(256, dtype=np.uint8).view(expr.type.dtype)
            elif expr.constant is not None:
                value = expr.constant
            elif expr.op in _NUMPY and (expr.op == "quantize" or not expr.type.is_integer):
                value = _NUMPY[expr.op](*(found[arg].astype(float) for arg in expr.args))
            else:
                return None
            if expr.op == "quantize":
                least, most = expr.type.limits
                value = np.minimum(np.fmax(value, least), most)
            found[expr] = np.asarray(value).astype(expr.type.dtype)
    return np.broadcast_to(found[result], 256)


def look_up(b: Builder, table: Value, indices: Value) -> Value:
    """`table[indices]` for a vector of bytes, as uint8."""
    indices, lanes, width = b.convert(indices, U8), indices.type.lanes, 4 * b.lanes
    if not (b.x86 or b.neon) or lanes == 1 or lanes > width:
        items = [b.convert(b.extract(indices, lane), I64) for lane in range(lanes)]
        result = b.const(indices.type, 0)
        for lane, item in enumerate(b.load(U8, table, item, constant=True) for item in items):
            result = item if lanes == 1 else b.insert(result, item, lane)
        return result
    indices, type = b.widen(indices, width), U8.x(width)
    if b.neon:  # tbx looks up 64 entries, and keeps a lane whose index is beyond them
        result = b.const(type, 0)
        for start in range(0, 256, 64):
            parts = [b.load(type, table, start + at, constant=True) for at in range(0, 64, 16)]
            result = b.call("llvm.aarch64.neon.tbx4.v16i8", type, result, *parts, indices ^ start)
        return b.slice(result, 0, lanes)
    if b.permutes_bytes:
        parts = [b.load(type, table, start, constant=True) for start in range(0, 256, width)]
        name = "llvm.x86.avx512.vpermi2var.qi.512"
        low, high = (b.call(name, type, parts[n], indices, parts[n + 1]) for n in (0, 2))
        return b.slice(b.select(indices < 128, low, high), 0, lanes)
    # vpshufb looks up 16 entries by the low four bits; the high four then choose among those.
    name = "llvm.x86.avx512.pshuf.b.512" if b.avx512 else "llvm.x86.avx2.pshuf.b"
    rows = (b.load(U8.x(16), table, start, constant=True) for start in range(0, 256, 16))
    repeated = (b.shuffle(row, None, [n % 16 for n in range(width)]) for row in rows)
    choices = [b.call(name, type, row, indices & 15) for row in repeated]
    for bit in (16, 32, 64, 128):
        chosen = b.compare("!=", indices & bit, 0)
        choices = [
            b.select(chosen, *pair) for pair in zip(choices[1::2], choices[::2], strict=True)
        ]
    return b.slice(choices[0], 0, lanes)
