"""The elements of short integer vectors, followed through the ops that compute shapes."""

import operator
from collections.abc import Callable

import onnx_ir as ir

from rewrite.engine.graph.call import Call, Partial, Undecided, axis_in, known
from rewrite.engine.graph.shape_rules import product
from rewrite.engine.graph.symbols import Size, exact_quotient, maximum, minimum, nonnegative, same


def _divide(a: Size, b: Size) -> Size | None:
    """Div truncates, which is floor division only without negative operands."""
    if b == 0:
        return None
    return a // b if nonnegative(a) and nonnegative(b) else exact_quotient(a, b)


def _modulo(a: Size, b: Size) -> Size | None:
    return a % b if b != 0 and nonnegative(a) and nonnegative(b) else None


def _equal(a: Size, b: Size) -> Size | None:
    verdict = same(a, b)
    return None if verdict is None else int(verdict)


def _less(a: Size, b: Size) -> Size | None:
    return 1 if nonnegative(b - a - 1) else 0 if nonnegative(a - b) else None


_ELEMENTWISE: dict[str, tuple[int, Callable[..., Size | None]]] = {
    "Add": (2, operator.add),
    "Sub": (2, operator.sub),
    "Mul": (2, operator.mul),
    "Div": (2, _divide),
    "Mod": (2, _modulo),
    "Min": (2, minimum),
    "Max": (2, maximum),
    "Neg": (1, operator.neg),
    "Abs": (1, lambda a: a if nonnegative(a) else None),
    "Equal": (2, _equal),
    "Less": (2, _less),
    "Greater": (2, lambda a, b: _less(b, a)),
    "LessOrEqual": (2, lambda a, b: _less(a, b + 1)),
    "GreaterOrEqual": (2, lambda a, b: _less(b, a + 1)),
    "Not": (1, lambda a: 1 - a if isinstance(a, int) else None),
    "Where": (3, lambda c, a, b: (a if c else b) if isinstance(c, int) else None),
}


def output_elements(call: Call, dtype: ir.DataType, length: int) -> Partial:
    """The elements of the only output, which has `length` of them. Raises Undecided."""
    elements = _elements(call, dtype, length)
    if len(elements) != length:
        raise Undecided
    limit = 2 ** (dtype.bitwidth - 1)  # past it the op wraps round
    return [None if isinstance(e, int) and not -limit <= e < limit else e for e in elements]


def _elements(call: Call, dtype: ir.DataType, length: int) -> Partial:
    match call.op_type:
        case "Shape":
            return call.shape()[call.get("start", 0) : call.get("end")]
        case "Size":
            return [product(call.shape())]
        case "Identity" | "Reshape" | "Squeeze" | "Unsqueeze":
            return call.elements(0)
        case "Cast" | "CastLike" if dtype == ir.DataType.BOOL:
            return [None if (zero := _equal(e, 0)) is None else 1 - zero for e in call.elements(0)]
        case "Cast" | "CastLike":
            # A size fits 32 bits; an arbitrary int64 may not.
            narrows = call.fact(0).type == ir.DataType.INT64 and dtype != ir.DataType.INT64
            return [
                None if narrows and not isinstance(e, int) and not nonnegative(e) else e
                for e in call.elements(0)
            ]
        case "Concat":
            return [e for index in range(len(call.inputs)) for e in call.partial(index)]
        case "Gather":
            data = call.elements(0)
            return [data[axis_in(known(index), len(data))] for index in call.elements(1)]
        case "Slice":
            return _slice(call)
        case "Expand":
            return _stretched(call.elements(0), length)
        case "ConstantOfShape" if "value" in call.attributes:
            return [int(call.get("value").numpy().flat[0])] * length
        case "ReduceProd" if length == 1:
            return [product(call.elements(0))]
        case op if op in _ELEMENTWISE and _ELEMENTWISE[op][0] == len(call.inputs):
            operands = [_stretched(call.partial(i), length) for i in range(len(call.inputs))]
            return [
                None if None in column else _ELEMENTWISE[op][1](*column)
                for column in zip(*operands, strict=False)
            ]
    raise Undecided


def _stretched(elements: Partial, length: int) -> Partial:
    return list(elements) * length if len(elements) == 1 else elements


def _slice(call: Call) -> Partial:
    data = call.elements(0)
    match call.ints("starts", 1), call.ints("ends", 2), call.ints("steps", 4) or [1]:
        case [start], [end], [step] if step > 0 or (step < 0 and -len(data) <= start):
            return data[start:end:step]
    raise Undecided
