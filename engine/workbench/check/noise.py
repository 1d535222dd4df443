"""A copy of a model that errs at random, by as much as the rules promise that they may.

How far a value of that copy moves is how far a right rewrite can move it. No fixed tolerance can
say that: a rounding moves ResNet's logits by 1e-6, and those of its int8 form by 1e-2.
"""

import math
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.annotate import infer_shapes
from rewrite.engine.graph.names import Names, defined_values
from rewrite.engine.graph.prepare import convert_opset, inline_functions
from rewrite.engine.graph.sizes import shape_of
from rewrite.engine.graph.walk import is_used, nested_graphs, nested_nodes, subgraphs
from rewrite.engine.language.rule import Tolerance
from rewrite.engine.verify.oracle import Feed
from rewrite.engine.workbench.check.promise import Promise
from rewrite.engine.workbench.check.running import Runnable, copy_of

FLOAT, INT64 = ir.DataType.FLOAT, ir.DataType.INT64
# Sums are not kept in 16 bits, so such values gather fewer roundings.
ROUNDINGS = {FLOAT: 8, ir.DataType.DOUBLE: 8, ir.DataType.FLOAT16: 2}
TIE_MARGIN = 2.0**-19  # of a quantizer's range: 16 roundings of its largest value
STEP_SHARE = 1 / 16  # of the quantized values, which move by one step

_TABLE = 8191  # random numbers; a prime, so that they repeat along no axis
_LEAST_OPSET = 10
_NEVER_ROUND = (
    *("Constant", "ConstantOfShape", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"),
    *("Transpose", "Expand", "Tile", "Slice", "Split", "Concat", "Pad", "Where", "Dropout"),
    *("Gather", "GatherElements", "GatherND", "DepthToSpace", "SpaceToDepth", "Trilu", "TopK"),
    *("Relu", "Clip", "Neg", "Abs", "Sign", "Min", "Max", "Floor", "Ceil", "Round", "MaxPool"),
    *("GlobalMaxPool", "ReduceMax", "ReduceMin", "If", "Loop", "Scan"),
)
# Every kernel gives these the same bits, so under `exact` they may not move at all.
_CORRECTLY_ROUNDED = ("Add", "Sub", "Mul", "Div", "Cast", "CastLike", "DequantizeLinear")
_SUMS = ("ReduceSum", "ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare", "GlobalAveragePool")
_SIZED_BY_FLOATS = {"Resize": 1, "Upsample": 1, "Range": 0}  # from which input on
_QUANTIZERS = ("QuantizeLinear", "DynamicQuantizeLinear")


class Noisy:
    """Raises CannotRun."""

    def __init__(self, model: ir.Model, promise: Promise) -> None:
        copy = copy_of(model)
        inline_functions(copy)
        if copy.opset_imports.setdefault("", _LEAST_OPSET) < _LEAST_OPSET:
            convert_opset(copy, _LEAST_OPSET)
        infer_shapes(copy)
        injector = _Injector(copy, promise)
        injector.inject()
        self._lean, self._table = injector.lean.name or "", injector.table.name or ""
        self._runnable = Runnable(copy)

    def draw(self, feed: Feed, number: int) -> list[Any]:
        """An approximation errs to one side, so some draws push all such values up, or down."""
        lean = np.array((1, -1, 0, 0)[number % 4], np.float32)
        table = np.random.default_rng(number).uniform(-1, 1, _TABLE).astype(np.float32)
        return self._runnable.run({**feed, self._lean: lean, self._table: table})


class _Injector:
    def __init__(self, model: ir.Model, promise: Promise) -> None:
        self.model, self.promise = model, promise
        graphs = nested_graphs(model.graph)
        self.names = Names(value.name for graph in graphs for value in defined_values(graph))
        self.lean = ir.val(self.names.fresh("lean"), FLOAT, ir.Shape([]))
        self.table = ir.val(self.names.fresh("table"), FLOAT, ir.Shape([_TABLE]))
        self.offsets = random.Random(0)
        self.fresh: list[ir.Node] = []
        self.numbers: dict[tuple[float, ir.DataType], ir.Value] = {}

    def inject(self) -> None:
        spared = _deciding_shapes(self.model.graph)
        quantizers = [node for node in nested_nodes(self.model.graph) if _quantizes_floats(node)]
        changes: list[tuple[ir.Value, Callable[[ir.Value], ir.Value]]] = []
        for graph in nested_graphs(self.model.graph):
            varying = [value for value in graph.inputs if graph is self.model.graph]
            for value in (*varying, *(value for node in graph for value in node.outputs)):
                if type(value.type) is not ir.TensorType or not is_used(value) or value in spared:
                    continue
                if tolerance := self.promise.stated.get(value.name or ""):
                    changes.append((value, partial(self._approximated, tolerance)))
                elif self._rounds(value):
                    changes.append((value, self._rounded))
                elif self._steps(value):
                    changes.append((value, self._stepped))
        for value, change in changes:
            self._substitute(value, change)
        for node in quantizers if self.promise.level != "exact" else ():
            self._tip_ties(node)
        self.model.graph.inputs.extend([self.lean, self.table])

    def _rounds(self, value: ir.Value) -> bool:
        if value.dtype not in ROUNDINGS:
            return False
        node = value.producer()
        if self.promise.level != "exact" or value.dtype == ir.DataType.FLOAT16:
            return node is None or node.op_type not in _NEVER_ROUND
        near = [*value.consumers(), *([node] if node else [])]
        return any(each.op_type not in (*_NEVER_ROUND, *_CORRECTLY_ROUNDED) for each in near) and (
            node is None or node.op_type != "Constant"
        )

    def _steps(self, value: ir.Value) -> bool:
        """QLinear ops hide the float that they round, so only their result can be moved."""
        node, dtype = value.producer(), value.dtype
        if node is None or value.index() or dtype is None or not dtype.is_integer():
            return False
        hides = node.op_type.startswith(("QLinear", "QGemm")) and self.promise.level != "exact"
        steps = node.op_type in _QUANTIZERS and self.promise.level == "quantized"
        return dtype.bitwidth in (8, 16) and (hides or steps)

    def _tip_ties(self, node: ir.Node) -> None:
        """A right rewrite tips a near tie too seldom for random noise to be sure to show it.

        So the draws that lean tip every one: all up, or all down.
        """
        op, self.fresh = self._op, []
        value, *parameters = filter(None, node.inputs)
        if parameters:
            scale = op("Cast", parameters[0], to=int(FLOAT))
            whole = op("Mul", op("ReduceMin", op("Abs", scale), keepdims=0), 255.0)
        else:
            whole = op("ReduceMax", op("Abs", value), keepdims=0)
        node.replace_input_with(
            0, op("Add", value, op("Mul", op("Mul", whole, TIE_MARGIN), self.lean))
        )
        node.prepend(self.fresh)

    def _substitute(self, value: ir.Value, change: Callable[[ir.Value], ir.Value]) -> None:
        uses, graph, self.fresh = value.uses(), value.graph, []
        assert graph is not None
        changed = change(value)
        for reader, index in uses:
            reader.replace_input_with(index, changed)
        if producer := value.producer():
            graph.insert_after(producer, self.fresh)
        elif len(graph):
            graph.insert_before(graph[0], self.fresh)
        else:
            graph.extend(self.fresh)
        if value.is_graph_output():
            changed.type = value.type
            graph.outputs[:] = [changed if each is value else each for each in graph.outputs]

    def _op(self, op: str, *inputs: ir.Value | float, **attributes: Any) -> ir.Value:
        values = [each if isinstance(each, ir.Value) else self._number(each) for each in inputs]
        node = ir.node(op, values, attributes, name="")
        node.outputs[0].name = self.names.fresh("noise")
        self.fresh.append(node)
        return node.outputs[0]

    def _number(self, number: float, dtype: ir.DataType = FLOAT) -> ir.Value:
        """A scalar; an integer is a vector of one, as Slice and Tile want."""
        if (number, dtype) not in self.numbers:
            tensor = ir.Tensor(np.array([number] if dtype == INT64 else number, dtype.numpy()))
            value = ir.val(self.names.fresh("number"), dtype, tensor.shape, const_value=tensor)
            self.model.graph.initializers.add(value)
            self.numbers[number, dtype] = value
        return self.numbers[number, dtype]

    def _cast(self, value: ir.Value, old: ir.DataType | None, new: ir.DataType | None) -> ir.Value:
        return value if old == new else self._op("Cast", value, to=int(new or FLOAT))

    def _uniform(self, like: ir.Value, limit: float) -> ir.Value:
        """A stretch of the table, repeated to fit. ONNX Runtime's random ops end at opset 21."""
        op, one = self._op, self._number(1, INT64)
        sizes = op("Shape", like)
        empty = op("Cast", op("Equal", sizes, self._number(0, INT64)), to=int(INT64))
        shape = op("Add", sizes, empty)  # Reshape takes a 0 for a size to copy
        start = self._number(self.offsets.randrange(_TABLE), INT64)
        end = op("Add", start, op("ReduceProd", op("Concat", one, shape, axis=0)))
        repeats = op("Add", op("Div", end, self._number(_TABLE, INT64)), one)
        drawn = op("Slice", op("Tile", self.table, repeats), start, end)
        return op("Mul", op("Reshape", drawn, shape), limit)

    def _moved(self, value: ir.Value, single: ir.Value, shift: ir.Value) -> ir.Value:
        """`single` is `value` in float32."""
        if value.dtype == ir.DataType.DOUBLE:
            return self._op("Add", value, self._cast(shift, FLOAT, value.dtype))
        return self._cast(self._op("Add", single, shift), FLOAT, value.dtype)

    def _rounded(self, value: ir.Value) -> ir.Value:
        """Small whole numbers and huge ones stay: they are counts and masks, and never rounded."""
        op, dtype = self._op, value.dtype or FLOAT
        limits, single = np.finfo(dtype.numpy()), self._cast(value, dtype, FLOAT)
        size = op("Abs", single)
        fraction = op("Greater", size, op("Floor", size))
        large = op("Greater", size, 2.0 ** (limits.nmant // 2))
        ordinary = op("Less", size, min(1e30, float(limits.max) * 0.9))
        gate = op("Cast", op("And", op("Or", fraction, large), ordinary), to=int(FLOAT))
        share = op("Mul", gate, self._uniform(single, _roundings(value) * float(limits.eps)))
        if dtype == ir.DataType.DOUBLE:
            factor = op("Add", self._cast(share, FLOAT, dtype), self._number(1, dtype))
            return op("Mul", value, factor)
        return self._cast(op("Mul", single, op("Add", share, 1.0)), FLOAT, dtype)

    def _stepped(self, value: ir.Value) -> ir.Value:
        """Values at the type's limits stay: most of them are saturated."""
        op, dtype = self._op, value.dtype or FLOAT
        single = self._cast(value, dtype, FLOAT)
        low, high = float(dtype.min), float(dtype.max)
        inside = op("And", op("Greater", single, low), op("Less", single, high))
        step = op("Floor", op("Add", self._uniform(single, 0.5 / (1 - STEP_SHARE)), 0.5))
        return self._moved(value, single, op("Mul", step, op("Cast", inside, to=int(FLOAT))))

    def _approximated(self, tolerance: Tolerance, value: ir.Value) -> ir.Value:
        op = self._op
        value_type, value = value.type, self._rounded(value) if self._rounds(value) else value
        value.type = value_type
        single = self._cast(value, value.dtype, FLOAT)
        room = op("Add", op("Mul", op("Abs", single), tolerance.rtol), tolerance.atol)
        up = op("Greater", op("Add", self._uniform(single, 1.0), self.lean), 0.0)
        sign = op("Sub", op("Mul", op("Cast", up, to=int(FLOAT)), 2.0), 1.0)
        return self._moved(value, single, op("Mul", room, sign))


def _quantizes_floats(node: ir.Node) -> bool:
    value = node.inputs[0] if node.op_type in _QUANTIZERS else None
    return value is not None and value.dtype == FLOAT and not value.is_initializer()


def _roundings(value: ir.Value) -> float:
    """A sum of n terms gathers about the root of n roundings."""
    usual, node = ROUNDINGS[value.dtype or FLOAT], value.producer()
    if node is None or node.op_type not in _SUMS or value.dtype == ir.DataType.FLOAT16:
        return usual
    terms, sums = (
        math.prod(size for size in (each and shape_of(each)) or () if isinstance(size, int))
        for each in (node.inputs[0], value)
    )
    return max(usual, math.sqrt(terms / max(1, sums)) / 2)


def _deciding_shapes(graph: ir.Graph) -> set[ir.Value]:
    """Floats that decide a shape. Off by one rounding, they would give another."""
    stack = [
        value
        for node in nested_nodes(graph)
        for value in node.inputs[_SIZED_BY_FLOATS.get(node.op_type, len(node.inputs)) :]
    ]
    found: set[ir.Value] = set()
    while stack:
        value = stack.pop()
        if value is not None and value not in found and value.dtype in ROUNDINGS:
            found.add(value)
            if (node := value.producer()) and not subgraphs(node):
                stack += node.inputs
    return found
