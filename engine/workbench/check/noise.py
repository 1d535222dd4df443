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

from rewrite.engine.equivalence.oracle import Feed
from rewrite.engine.graph.annotate import infer_shapes
from rewrite.engine.graph.names import Names, defined_values
from rewrite.engine.graph.prepare import inline_functions
from rewrite.engine.graph.sizes import shape_of
from rewrite.engine.graph.walk import is_used, nested_graphs, nested_nodes, subgraphs
from rewrite.engine.language.rule import Tolerance
from rewrite.engine.workbench.check.promise import Promise
from rewrite.engine.workbench.check.running import Runnable, copy_of, random_nodes

FLOAT = ir.DataType.FLOAT
# Sums are not kept in 16 bits, so such values gather fewer roundings.
ROUNDINGS = {FLOAT: 8, ir.DataType.DOUBLE: 8, ir.DataType.FLOAT16: 2}
TIE_MARGIN = 2.0**-19  # of a quantizer's range: 16 roundings of its largest value
STEP_SHARE = 1 / 16  # of the quantized values, which move by one step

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
        infer_shapes(copy)
        self._afresh = bool(random_nodes(copy))
        self._injector = _Injector(copy, promise)
        self._injector.inject()
        self._seeds, self._draws = random.Random(0), 0
        self._reseed()
        self._runnable = Runnable(copy, self._afresh)

    def _reseed(self) -> None:
        for node in self._injector.generators:
            node.attributes["seed"] = ir.AttrFloat32("seed", self._seeds.getrandbits(24))

    def draw(self, feed: Feed, number: int) -> list[Any]:
        """An approximation errs to one side, so some draws push all such values up, or down."""
        if self._afresh:
            self._reseed()
        lean = np.array((1, -1, 0, 0)[number % 4], np.float32)
        return self._runnable.run({**feed, self._injector.lean.name or "": lean})


class _Injector:
    def __init__(self, model: ir.Model, promise: Promise) -> None:
        self.model, self.promise = model, promise
        graphs = nested_graphs(model.graph)
        self.names = Names(value.name for graph in graphs for value in defined_values(graph))
        self.lean = ir.val(self.names.fresh("lean"), FLOAT, ir.Shape([]))
        self.generators: list[ir.Node] = []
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
        self.model.graph.inputs.append(self.lean)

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
        if (number, dtype) not in self.numbers:
            tensor = ir.Tensor(np.array(number, dtype.numpy()))
            value = ir.val(self.names.fresh("number"), dtype, ir.Shape([]), const_value=tensor)
            self.model.graph.initializers.add(value)
            self.numbers[number, dtype] = value
        return self.numbers[number, dtype]

    def _cast(self, value: ir.Value, old: ir.DataType | None, new: ir.DataType | None) -> ir.Value:
        return value if old == new else self._op("Cast", value, to=int(new or FLOAT))

    def _uniform(self, like: ir.Value, limit: float) -> ir.Value:
        drawn = self._op("RandomUniformLike", like, low=-limit, high=limit)
        self.generators.append(self.fresh[-1])
        return drawn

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
