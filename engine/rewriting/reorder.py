"""`reorder` in a rewrite: make the ops around a value again, with their axes in another order."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.axis_orders import Neighbourhood, reshaping_to
from rewrite.engine.graph.sizes import shape_of
from rewrite.engine.graph.walk import is_used
from rewrite.engine.language import values as v
from rewrite.engine.language.functions.graphs import neighbourhood
from rewrite.engine.language.values import Unknown
from rewrite.engine.ops.reordering import Order, is_plain_order, positions
from rewrite.engine.rewriting.view import view_of

if TYPE_CHECKING:
    from rewrite.engine.rewriting.build import Builder


def reorder(builder: Builder, x: Any, order: Any) -> None:
    """Where nothing is saved, all the ops that can change do."""
    near = neighbourhood(x, order)
    if not (nodes := near.best()[1] or list(near.nodes)):
        raise Unknown(f"no op around {x} can work in the order {v.describe(order)}")
    _Reordering(builder, near, nodes).build()


class _Reordering:
    def __init__(self, builder: Builder, near: Neighbourhood, nodes: list[ir.Node]) -> None:
        self.builder, self.near, self.nodes = builder, near, dict.fromkeys(nodes)
        self.changed: dict[ir.Value, tuple[ir.Value, Order]] = {}
        self.known: dict[tuple[ir.Value, Order], ir.Value] = {}
        self.merged: dict[ir.Node, None] = {}

    def build(self) -> None:
        for node in self.nodes:
            self._remake(node)
        replacements = self.builder.replacements
        data = (node.inputs[0] for node in self.nodes if node.inputs[0] in self.near.orders)
        for value in dict.fromkeys([*self.changed, *filter(None, data)]):
            others = value.is_graph_output()
            for reader in value.consumers():
                if reader in self.nodes or reader in self.builder.nodes:
                    continue
                if (axes := self.near.measured(reader)) is not None:
                    replacements[reader.outputs[0]] = self._sizes(value, axes)
                    self.merged[reader] = None
                elif value in self.changed and self.near.perm(reader):
                    replacements[reader.outputs[0]] = self._as_it_was(reader.outputs[0])
                else:
                    others = True
            if others and value in self.changed:
                replacements[value] = self._as_it_was(value)
        self.builder.take_in([*self.merged, *self.nodes])

    def _remake(self, node: ir.Node) -> None:
        if node.outputs[0] in self.changed:
            return
        (order, how), view = self.near.nodes[node], view_of(self.builder.editor, node)
        inputs: dict[int, Any] = {}
        for at, value in enumerate(view.inputs):
            if value is not None and at not in how.constants:
                inputs[at] = self._laid(value, order) if at in how.data else self._as_it_was(value)
        for at, entries in how.picks.items():
            vector = self.builder.editor.constant(inputs[at])
            inputs[at] = (
                self._make("Gather", inputs[at], list(entries))
                if vector is None
                else self.builder.editor.new_constant(vector[list(entries)])
            )
        inputs |= how.constants
        stated = {**view.attributes, **how.stated}
        given = [inputs.get(at) for at in range(max(inputs) + 1)]
        made = self.builder.standard(node.op_type, given, stated, view.call.outputs)
        self.builder.forebears[self.builder.nodes[-1]] = node
        for old, new, own in zip(node.outputs, made, how.results, strict=False):
            if is_used(old) or not old.index():
                self.changed[old] = new, own

    def _sizes(self, value: ir.Value, axes: range) -> ir.Value:
        order = self.changed[value][1] if value in self.changed else self.near.orders[value]
        whole = self._make("Shape", self._laid(value, order))
        return self._make("Gather", whole, positions(order, axes))

    def _as_it_was(self, value: ir.Value) -> ir.Value:
        source = value
        while self.near.perm(producer := source.producer()) and producer and producer.inputs[0]:
            source = producer.inputs[0]
        if source.producer() not in self.nodes:
            return value
        return self._laid(value, tuple(range(len(shape_of(value) or ()))))

    def _laid(self, value: ir.Value, order: Order) -> ir.Value:
        """`value` in that order, with axes of size 1 in front if it has too few."""
        if (value, order) not in self.known:
            source, perm, producer = value, order, value.producer()
            lacking = len(order) - len(shape_of(value) or ())
            if producer is not None and producer in self.nodes:
                self._remake(producer)
                source, own = self.changed[value]
                own = (*range(lacking), *(axis + lacking for axis in own))
                perm = tuple(positions(own, order))
            elif producer and (first := self.near.perm(producer)) and not lacking:
                self.merged[producer] = None
                assert producer.inputs[0] is not None
                return self._laid(producer.inputs[0], tuple(first[axis] for axis in order))
            elif lacking:
                source = self._as_it_was(value)
            self.known[value, order] = self._transposed(source, perm)
        return self.known[value, order]

    def _transposed(self, value: ir.Value, perm: Order) -> ir.Value:
        shape = shape_of(value) or []
        lacking = len(perm) - len(shape)
        if is_plain_order(perm) or set(shape) <= {1}:
            return value
        if (data := self.builder.editor.constant(value)) is not None:
            full = np.expand_dims(data, tuple(range(lacking)))
            return self.builder.editor.new_constant(full.transpose(perm), value.name or "c")
        if target := reshaping_to(value, perm):
            return self._make("Reshape", value, target)
        if lacking:
            value = self._make("Unsqueeze", value, list(range(lacking)))
        return self._make("Transpose", value, perm=list(perm))

    def _make(self, name: str, *inputs: Any, **stated: Any) -> ir.Value:
        return self.builder.standard(name, inputs, stated)[0]
