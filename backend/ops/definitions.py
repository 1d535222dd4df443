"""Anchors with no kernel of their own, written out in ops that have one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rewrite.backend.body import Node, Value
from rewrite.backend.codegen.expressions import Refusal
from rewrite.backend.ops.planner import like, require_float
from rewrite.backend.ops.reduction import reduced_axes

_KEEPING = {"keepdims": 1, "noop_with_empty_axes": 1}


class _Nodes(list[Node]):
    def add(self, op: str, result: Value, *inputs: Value | None, **attrs: Any) -> Value:
        """Append a node whose result is new, of the dtype and shape of `result`."""
        self.append(Node(op, inputs, (like(result),), attrs))
        return self[-1].output

    def map(self, op: str, x: Value, *others: Value | float) -> Value:
        values = (each if isinstance(each, Value) else _constant(each, x) for each in others)
        return self.add(op, x, x, *values)


def _constant(numbers: ArrayLike, of: Value) -> Value:
    return Value.of(np.array(numbers, of.dtype))


def _axes(axes: ArrayLike) -> Value:
    return Value.of(np.array(axes, np.int64))


def _collapsed(x: Value, axes: list[int], dtype: type | None = None) -> Value:
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return Value(np.dtype(dtype or x.dtype), shape, None, x.varying - {*axes})


def _log_sum_exp(nodes: _Nodes, node: Node) -> None:
    x, y, axes = node.operand(0), node.output, reduced_axes(node)
    require_float(node, x)

    def shift(result: Value) -> Value:
        top = nodes.add("ReduceMax", result, x, _axes(axes), **_KEEPING)
        ends = {"detect_negative": 1, "detect_positive": 1}
        infinite = nodes.add("IsInf", like(top, bool), top, **ends)
        return nodes.add("Where", top, infinite, _constant(0, x), top)

    top = shift(_collapsed(x, axes))
    after = top if top.shape == y.shape else shift(y)
    powers = nodes.map("Exp", nodes.map("Sub", x, top))
    nodes.map("Add", nodes.add("ReduceLogSum", y, powers, _axes(axes), **_KEEPING), after)


def _hardmax(nodes: _Nodes, node: Node) -> None:
    x, axis = node.operand(0), node.attrs["axis"]
    require_float(node, x)
    where = _collapsed(x, [axis], np.int64)
    best = nodes.add("ArgMax", where, x, axis=axis, select_last_index=0)
    positions = _axes(np.arange(x.shape[axis]).reshape(-1, *[1] * (x.rank - 1 - axis)))
    nodes.add("Cast", x, nodes.add("Equal", like(x, bool), best, positions))


def _norm_pool(nodes: _Nodes, node: Node) -> None:
    x, p = node.operand(0), node.attrs["p"]
    require_float(node, x)
    if p < 1:
        raise Refusal(f"{node.op} with p under 1")
    powers = nodes.map("Pow", nodes.map("Abs", x), p)
    if node.op == "LpPool":
        total = nodes.add("SumPool", node.output, powers, **node.attrs)
    else:
        total = nodes.add("ReduceSum", node.output, powers, _axes(range(2, x.rank)), **_KEEPING)
    nodes.map("Pow", total, 1 / p)


def _local_response(nodes: _Nodes, node: Node) -> None:
    x, (size, alpha, beta, bias) = node.operand(0), map(node.attrs.__getitem__, _LRN_ATTRIBUTES)
    require_float(node, x)
    if x.rank != 4 or size % 2 == 0 or min(size, alpha, beta, bias) <= 0:
        raise Refusal("LRN with an even size or a parameter that is not positive, or not in 2-D")
    window = {"kernel_shape": (size,), "strides": (1,), "dilations": (1,), "pads": (size // 2,) * 2}
    total = nodes.add("SumPool", x, nodes.map("Mul", x, x), axes=(1,), **window)
    base = nodes.map("Add", nodes.map("Mul", total, alpha / size), bias)
    nodes.map("Mul", nodes.map("Exp", nodes.map("Mul", nodes.map("Log", base), -beta)), x)


def _widened(nodes: _Nodes, node: Node, dtype: type) -> None:
    x, y = node.operand(0), node.output
    wide = nodes.add("Cast", like(x, dtype), x)
    result = nodes.add(node.op, like(y, dtype), wide, node.input(1), **node.attrs)
    if x.dtype == np.int32:  # ONNX Runtime reduces in float64 and saturates
        result = nodes.map("Clip", result, -(2**31), 2**31 - 1)
    nodes.add("Cast", y, result)


_LRN_ATTRIBUTES = ("size", "alpha", "beta", "bias")
_DEFINITIONS: dict[str, Callable[[_Nodes, Node], None]] = {
    "ReduceLogSumExp": _log_sum_exp,
    "Hardmax": _hardmax,
    "LpPool": _norm_pool,
    "GlobalLpPool": _norm_pool,
    "LRN": _local_response,
}
OPS = tuple(_DEFINITIONS)


def definition(node: Node) -> list[Node]:
    """Nodes that compute the same; none if the node is for a kernel as it is."""
    nodes, dtype = _Nodes(), node.operand(0).dtype
    extreme = node.op in ("ReduceMax", "ReduceMin")
    if node.op in _DEFINITIONS:
        _DEFINITIONS[node.op](nodes, node)
    elif extreme and dtype == np.bool_:
        _widened(nodes, node, np.uint8)
    elif node.op.startswith("Reduce") and not extreme and dtype == np.int32:
        _widened(nodes, node, np.float64)
    return [*nodes[:-1], replace(nodes[-1], outputs=node.outputs)] if nodes else []
