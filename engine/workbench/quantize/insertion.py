"""Put QuantizeLinear and DequantizeLinear around nodes. The nodes themselves stay as they are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.annotate import ANNOTATED
from rewrite.engine.graph.constants import Array, array_of, tensor_from
from rewrite.engine.graph.names import Names, defined_values
from rewrite.engine.graph.sizes import shape_of
from rewrite.engine.graph.walk import nested_graphs
from rewrite.engine.ops.call import Trait
from rewrite.engine.ops.registry import has_trait
from rewrite.engine.workbench.quantize.selection import channel_axis, is_matrix_product

Ranges = dict[ir.Value | None, tuple[float, float]]

_MAX_BIAS = 2**30  # in steps; the rest of int32 is room for the sum


@dataclass(frozen=True)
class _Grid:
    """The 256 values that a uint8 stands for."""

    low: float
    high: float

    @property
    def scale(self) -> np.float32:
        return np.float32((self.high - self.low) / 255)

    @property
    def zero(self) -> np.uint8:
        return np.uint8(round(-255 * self.low / (self.high - self.low)))


def insert_quantizers(model: ir.Model, chosen: Sequence[ir.Node], ranges: Ranges) -> list[ir.Node]:
    """Returns those of `chosen` that it took: none, unless one of them has weights."""
    nodes = [node for node in chosen if _is_calibrated(node, ranges)]
    if all(channel_axis(node) is None for node in nodes):
        return []
    # A bound such as Relu narrows the range, so the result before it is not quantized itself.
    taken, tails = set(nodes), set()
    inserter = _Inserter(model, ranges)
    for node in nodes:
        for index in () if node in tails else _data_inputs(node, ranges):
            inserter.quantize_input(node, index)
        if (axis := channel_axis(node)) is not None:
            inserter.quantize_weights(node, axis)
        # A product's tail works on floats, and the next product quantizes them.
        for value in () if is_matrix_product(node) else node.outputs:
            readers = set(value.consumers())
            alone = len(readers) == 1 and readers <= taken and not value.is_graph_output()
            if alone and not has_trait(node, Trait.NEVER_ROUNDS) and _is_bound(*readers):
                tails |= readers
            elif value in ranges:
                inserter.quantize_result(node, value)
    model.meta[ANNOTATED] = False
    return nodes


def _is_bound(node: ir.Node) -> bool:
    return has_trait(node, Trait.ELEMENTWISE | Trait.NEVER_ROUNDS)


def _is_calibrated(node: ir.Node, ranges: Ranges) -> bool:
    if channel_axis(node) is None:
        return node.outputs[0] in ranges
    weights = array_of(node.inputs[1]) if node.inputs[1] and node.inputs[0] in ranges else None
    return weights is not None and weights.size > 0 and bool(np.isfinite(weights).all())


def _data_inputs(node: ir.Node, ranges: Ranges) -> list[int]:
    """Bounds, scales and the like have a lower rank than the result, and stay in float."""
    rank = len(shape_of(node.outputs[0]) or ())
    values = node.inputs if channel_axis(node) is None else node.inputs[:1]
    return [
        index
        for index, value in enumerate(values)
        if value and value in ranges and (index == 0 or 1 < len(shape_of(value) or ()) == rank)
    ]


class _Inserter:
    def __init__(self, model: ir.Model, ranges: Ranges) -> None:
        self._graph, self._ranges = model.graph, ranges
        graphs = nested_graphs(model.graph)
        self._names = Names(value.name for graph in graphs for value in defined_values(graph))
        self._grids: dict[ir.Value | None, _Grid] = {}  # of the dequantized values
        self._copies: dict[object, ir.Value] = {}
        self._constants: dict[object, ir.Value] = {}

    def quantize_input(self, node: ir.Node, index: int) -> None:
        """Other readers of the value keep the float."""
        value = node.inputs[index]
        if value is not None and value not in self._grids:
            if (key := (value, node.graph)) not in self._copies:
                node.prepend(pair := self._round_trip(value, _Grid(*self._ranges[value])))
                self._copies[key] = pair[-1].outputs[0]
            node.replace_input_with(index, self._copies[key])

    def quantize_result(self, node: ir.Node, value: ir.Value) -> None:
        grid, given = _Grid(*self._ranges[value]), self._grids.get(node.inputs[0])
        if given and given.low <= grid.low and grid.high <= given.high:
            alike = self._ranges.get(node.inputs[0]) == self._ranges[value]
            grid = given if alike or has_trait(node, Trait.NEVER_ROUNDS) else grid
        node.append(pair := self._round_trip(value, grid))
        real = pair[-1].outputs[0]
        value.replace_all_uses_with(real, replace_graph_outputs=True)
        pair[0].replace_input_with(0, value)
        if real.is_graph_output():
            real.name, value.name = value.name, real.name
            real.doc_string = value.doc_string

    def quantize_weights(self, node: ir.Node, axis: int) -> None:
        """int8 with a scale a channel, and where the bias has one number a channel, int32."""
        source, offset = (*node.inputs, None)[1:3]
        weights = array_of(source) if source else None
        assert weights is not None
        axis, per_channel = axis % weights.ndim, weights.ndim == 2 or not is_matrix_product(node)
        others = tuple(each for each in range(weights.ndim) if each != axis or not per_channel)
        scale = np.abs(weights).max(others) / np.float32(127)
        scale = np.where(
            scale > 1e-30, scale, np.float32(scale.max() if scale.max() > 1e-30 else 1)
        )
        bias, step = array_of(offset) if offset else None, self._grids[node.inputs[0]].scale
        # An integer kernel adds the bias to its sum, so a factor on either would scale both.
        scaled = any(
            a.type == ir.AttributeType.FLOAT and a.value != 1 for a in node.attributes.values()
        )
        if offset and bias is not None and bias.shape == scale.shape and not scaled:
            if np.isfinite(least := np.abs(bias) / (step * _MAX_BIAS)).all():
                scale = np.maximum(scale, least)
                self._store(
                    node, 2, np.rint(bias / (step * scale)).astype(np.int32), step * scale, 0
                )
        steps = np.rint(weights / np.expand_dims(scale, others)).astype(np.int8)
        self._store(node, 1, steps, scale, axis)

    def _store(self, node: ir.Node, index: int, steps: Array, scale: Array, axis: int) -> None:
        source = node.inputs[index]
        assert source is not None
        key = (source, axis, scale.tobytes())
        if key not in self._constants:
            self._constants[key] = self._constant(f"{source.name}_quantized", steps)
        grid = [self._constant(f"{source.name}_scale", scale)]
        if steps.dtype == np.int8:
            grid.append(self._constant(f"{source.name}_zero", np.zeros(scale.shape, np.int8)))
        dequantize = self._node(
            "DequantizeLinear", source, [self._constants[key], *grid], axis=axis
        )
        node.prepend(dequantize)
        node.replace_input_with(index, dequantize.outputs[0])

    def _round_trip(self, value: ir.Value, grid: _Grid) -> list[ir.Node]:
        named = {"scale": grid.scale, "zero": grid.zero}
        parameters = [
            self._constant(f"{value.name}_{key}", np.array(x)) for key, x in named.items()
        ]
        quantize = self._node("QuantizeLinear", value, [value, *parameters])
        dequantize = self._node("DequantizeLinear", value, [*quantize.outputs, *parameters])
        real = dequantize.outputs[0]
        real.type, real.shape = value.type, value.shape
        self._grids[real], self._ranges[real] = grid, self._ranges[value]
        return [quantize, dequantize]

    def _constant(self, name: str, array: Array) -> ir.Value:
        value = ir.Value(name=self._names.fresh(name), const_value=tensor_from(np.asarray(array)))
        self._graph.initializers.add(value)
        return value

    def _node(self, op: str, of: ir.Value, inputs: list[ir.Value], **attributes: int) -> ir.Node:
        name = self._names.fresh(f"{of.name}_{op}")
        return ir.node(op, inputs, attributes, outputs=[ir.Value(name=name)], name=name)
