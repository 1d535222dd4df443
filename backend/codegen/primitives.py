"""The instructions for each primitive of `expressions.py`."""

import math
import operator
from collections.abc import Callable, Sequence

from rewrite.backend.codegen import functions
from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.types import F32, I16, I32, I64, U64, Type
from rewrite.backend.codegen.values import Value

_OPERATORS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shl": operator.lshift,
    "shr": operator.rshift,
}
_FLOAT32 = {
    "exp": functions.exp,
    "log": functions.log,
    "gelu": functions.gelu,
    "erf": functions.erf,
    "tanh": functions.tanh,
    "sigmoid": functions.sigmoid,
}


def emit_primitive(b: Builder, op: str, type: Type, operands: Sequence[Value]) -> Value:
    lanes = max(operand.type.lanes for operand in operands)
    x, *rest = (b.splat(operand, lanes) for operand in operands)
    if op in _OPERATORS:
        return _OPERATORS[op](x, *rest)
    if op in _FLOAT32 and type == F32:
        return _FLOAT32[op](x)
    match op:
        case "==" | "!=" | "<" | "<=" | ">" | ">=":
            return b.compare(op, x, rest[0])
        case "select":
            return b.select(x, *rest)
        case "fma":
            return b.fma(x, *rest)
        case "at_least":
            return b.maximum(rest[0], x)
        case "at_most":
            return b.minimum(rest[0], x)
        case "above":  # as at_least, but a NaN becomes the bound
            return b.maximum(x, rest[0])
        case "max" | "min":
            return combine(op, x, rest[0])
        case "div" | "rem":
            return _divide(b, op, x, rest[0])
        case "quotient":
            return _quotient(b, x, *rest)
        case "abs":
            return b.abs(x)
        case "cast":
            return cast(b, x, type)
        case "quantize":
            return saturate(b, x, rest[0] if rest else None, type)
        case "sqrt" | "floor" | "ceil" | "roundeven":
            return b.intrinsic(op, x)
        case "sin" | "cos" if type == F32:
            return b.choose(
                b.any(b.abs(x) > functions.SINE_LIMIT),
                lambda: [_library(b, op, x)],
                lambda: [functions.sine(x, op == "cos")],
            )[0]
        case "sigmoid":
            return 1.0 / (1.0 + emit_primitive(b, "exp", type, [-x]))
        case "gelu":
            return x * b.fma(emit_primitive(b, "erf", type, [x * math.sqrt(0.5)]), 0.5, 0.5)
    return _library(b, op, x, *rest)


def combine(op: str, x: Value, y: Value) -> Value:
    """An associative primitive. "max" and "min" pass on a NaN from either side."""
    if op in _OPERATORS:
        return _OPERATORS[op](x, y)
    b = x.builder
    chosen = (b.maximum if op == "max" else b.minimum)(x, y)
    return b.select(b.compare("!=", x, x), x, chosen) if x.type.is_float else chosen


def _library(b: Builder, name: str, *operands: Value) -> Value:
    """The C library's function, lane by lane."""
    type = operands[0].type
    name += "f" if type.bits == 32 else ""
    with b.loop(0, type.lanes, 1, operands[:1]) as loop:
        item = b.call(name, type.element, *(b.extract(each, loop.index) for each in operands))
        loop.carried = [item if type.lanes == 1 else b.insert(loop.carried[0], item, loop.index)]
    return loop.carried[0]


def _divide(b: Builder, op: str, x: Value, y: Value) -> Value:
    if x.type.is_float:
        return x / y if op == "div" else _library(b, "fmod", x, y)
    # The instruction traps on 0, which unused lanes may hold, and on the least integer over -1.
    y = b.select(b.compare("==", y, 0), 1, y)
    if x.type.kind == "int":
        negated = b.compare("==", y, -1)
        x, y = b.select(negated, -x, x), b.select(negated, 1, y)
    return x // y if op == "div" else x % y


def _quotient(b: Builder, x: Value, y: Value, inverse: Value) -> Value:
    """`x / y`, correctly rounded, from the rounded `1 / y`. NaN where it would overflow."""
    if not (b.x86 or b.neon):  # the remainder is exact only if the multiply-add is fused
        return x / y
    guess = x * inverse
    return b.fma(b.fma(-guess, y, x), inverse, guess)


def cast(b: Builder, x: Value, type: Type) -> Value:
    """ONNX leaves floats out of range undefined; these are the results of x86's conversion."""
    if not (x.type.is_float and type.is_integer):
        return b.convert(x, type)
    wide = I32 if type.bits < 32 or type == I32 else I64
    end = 2.0 ** (wide.bits - 1)
    whole = b.convert(b.select(b.abs(x) < end, x, -end), wide)
    if type == U64:
        upper = b.convert(b.select(x < 2 * end, b.maximum(x, end), 0.0), U64)
        return b.select(x >= end, upper, b.convert(whole, U64))
    return b.convert(whole, type)


def saturate(b: Builder, x: Value, zero: Value | None, type: Type) -> Value:
    """`round(x) + zero` cut to the range of `type`; NaN gives its least value."""
    whole = b.round_to_int(b.minimum(b.maximum(x, -65536.0), 65536.0))
    if zero is not None:
        whole = whole + b.convert(zero, I32)
    return b.convert(b.clamp(whole, *type.limits), type)


def pack_bytes(b: Builder, vectors: Sequence[Value], zero: Value | None, type: Type) -> Value:
    """`saturate` of up to four whole registers at once, as one register of bytes.

    Every x must be under 2^31 or NaN. `zero` is an int16 scalar.
    """
    if b.neon:
        return _narrow_bytes(b, vectors, zero, type)
    prefix, suffix = ("llvm.x86.avx512.", ".512") if b.avx512 else ("llvm.x86.avx2.", "")
    whole = [b.round_to_int(vectors[n % len(vectors)]) for n in range(4)]
    halves = [
        b.call(f"{prefix}packssdw{suffix}", I16.x(2 * b.lanes), *whole[n : n + 2]) for n in (0, 2)
    ]
    if zero is not None:
        halves = [b.intrinsic("sadd.sat", half, zero) for half in halves]
    name = "packuswb" if type.kind == "uint" else "packsswb"
    packed = b.call(f"{prefix}{name}{suffix}", type.x(4 * b.lanes), *halves)
    # The packs work within each 128 bits, which leaves groups of four bytes interleaved.
    order = [4 * block + vector for vector in range(4) for block in range(b.lanes // 4)]
    return b.bitcast(b.shuffle(b.bitcast(packed, I32), None, order), type)


def _narrow_bytes(b: Builder, vectors: Sequence[Value], zero: Value | None, type: Type) -> Value:
    """Arm would convert a NaN to 0, so it is first made a number below every limit."""
    numbers = (b.intrinsic("maxnum", vectors[n % len(vectors)], -65536.0) for n in range(4))
    words = [b.call("llvm.aarch64.neon.sqxtn.v4i16", I16.x(4), b.round_to_int(x)) for x in numbers]
    halves = [b.concat(words[n : n + 2]) for n in (0, 2)]
    if zero is not None:
        halves = [b.intrinsic("sadd.sat", half, zero) for half in halves]
    name = "sqxtun" if type.kind == "uint" else "sqxtn"
    return b.concat([b.call(f"llvm.aarch64.neon.{name}.v8i8", type.x(8), x) for x in halves])
