"""`unroll` in a rewrite: the nodes of each iteration of a Loop or a Scan, in its place."""

from __future__ import annotations

from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.constants import tensor_of
from rewrite.engine.graph.inlining import Copier
from rewrite.engine.graph.sizes import elements_of, shape_of
from rewrite.engine.graph.walk import is_used, sort_graph, subgraphs
from rewrite.engine.language import values as v
from rewrite.engine.language.values import Unknown
from rewrite.engine.ops.call import InvalidNode
from rewrite.engine.rewriting.view import view_of

if TYPE_CHECKING:
    from rewrite.engine.rewriting.build import Builder

MAX_NODES = 100_000  # whatever a rule allows


def unroll(builder: Builder, body: Any, most: Any) -> None:
    root = builder.match.root
    if root.op_type not in ("Loop", "Scan") or body not in subgraphs(root):
        raise TypeError("unroll takes the body of the Loop or Scan on the last line")
    sort_graph(body)
    unrolling = _Unrolling(builder, body, min(v.integer(most), MAX_NODES))
    results = unrolling.loop() if root.op_type == "Loop" else unrolling.scan()
    for old, new in zip(root.outputs, results, strict=False):
        if is_used(old):
            builder.replacements[old] = new


class _Unrolling:
    def __init__(self, builder: Builder, body: ir.Graph, most: int) -> None:
        self.builder, self.body, self.most = builder, body, most
        self.editor, self.root = builder.editor, builder.match.root
        self.size = max(1, _size(body, most))
        self.constants: dict[ir.Value, ir.Value] = {}  # the body's own, for all iterations

    def loop(self) -> list[ir.Value]:
        """Its length is known if the trip count and each iteration's condition are."""
        limit, going, *carried = (*self.root.inputs, None, None)[: max(2, len(self.root.inputs))]
        trips = None if limit is None else _number(limit, "its trip count")
        shapes = [[1] * len(value.shape or ()) for value in self.body.inputs[:2]]
        rows: list[list[ir.Value]] = []
        for number in count():
            if trips is not None and number >= trips:
                break
            if going is not None and not _number(going, "its condition"):
                if self.root.inputs[1:2] in ((), (None,)):
                    raise Unknown("runtimes disagree on whether its body can end it")
                break
            if number == 1 and trips and self.body.outputs[0] in self.body.inputs:
                self._afford(trips)
            counters = (np.full(*pair) for pair in zip(shapes, (number, True), strict=True))
            going, *made = self._iterate(number, [*map(self._constant, counters), *carried])
            carried, row = [*made[: len(carried)]], made[len(carried) :]
            rows.append(row)
        return [*filter(None, carried), *self._stacked(len(carried), rows, [], [])]

    def scan(self) -> list[ir.Value]:
        stated = view_of(self.editor, self.root).attributes
        given, scanned = [*filter(None, self.root.inputs)], stated["num_scan_inputs"]
        carried, sources = given[:-scanned], given[-scanned:]
        axes = stated.get("scan_input_axes") or [0] * scanned
        backwards = stated.get("scan_input_directions") or [0] * scanned
        lengths = [(shape_of(x) or [])[axis] for x, axis in zip(sources, axes, strict=True)]
        if not isinstance(trips := lengths[0], int) or set(lengths) != {trips}:
            raise Unknown("its length is not known")
        self._afford(trips)
        rows = []
        for number in range(trips):
            items = [
                self._make("Gather", x, trips - 1 - number if back else number, axis=axis)
                for x, axis, back in zip(sources, axes, backwards, strict=True)
            ]
            made = self._iterate(number, [*carried, *items])
            carried = made[: len(carried)]
            rows.append(made[len(carried) :])
        ways = (stated.get(f"scan_output_{key}") or [] for key in ("axes", "directions"))
        return [*carried, *self._stacked(len(carried), rows, *ways)]

    def _afford(self, trips: int) -> None:
        if trips * self.size > self.most:
            raise Unknown(f"unrolled, it would be over {self.most} nodes")

    def _iterate(self, number: int, inputs: list[ir.Value | None]) -> list[ir.Value]:
        self._afford(number + 1)
        for value in () if number else self.body.initializers.values():
            if (tensor := tensor_of(value)) is not None:
                self.constants[value] = self._constant(tensor.numpy(), value.name)
        given = self.constants | dict(zip(self.body.inputs, inputs, strict=True))
        copier = Copier(given, f"{self.root.name or self.root.op_type}/{number}/", self.root)
        for node in self.body:
            self.builder.nodes.append(copy := copier.node(node))
            for value in copy.outputs:
                value.name = value.name and None  # the editor gives each a name of its own
            try:
                self.editor.infer_new(copy, self.root)
            except InvalidNode as error:
                raise Unknown(f"iteration {number} is invalid: {error}") from None
        return [copier.values.get(value) or value for value in self.body.outputs]

    def _stacked(
        self, first: int, rows: list[list[ir.Value]], axes: list[int], backwards: list[int]
    ) -> list[ir.Value]:
        if not rows and any(map(is_used, self.root.outputs[first:])):
            raise Unknown("it stacks the results of no iteration")
        results = []
        for at, column in enumerate(zip(*rows, strict=True)):
            axis, step = axes[at] if axes else 0, -1 if backwards and backwards[at] else 1
            parts = [self._make("Unsqueeze", value, [axis]) for value in column[::step]]
            results.append(self._make("Concat", *parts, axis=axis))
        return results

    def _constant(self, array: Any, hint: str | None = None) -> ir.Value:
        return self.editor.new_constant(array, hint or "iteration")

    def _make(self, name: str, *inputs: Any, **stated: Any) -> ir.Value:
        return self.builder.standard(name, inputs, stated)[0]


def _number(value: ir.Value, what: str) -> int:
    match elements_of(value):
        case [int(number)]:
            return number
    raise Unknown(f"{what} is not known")


def _size(graph: ir.Graph, most: int) -> int:
    """Its nodes, once its own loops are unrolled too; one of unknown length is taken as long."""
    total = 0
    for node in graph:
        inner = sum(_size(body, most) for body in subgraphs(node))
        total += 1 + inner * (_trips(node, most) if node.op_type in ("Loop", "Scan") else 1)
    return total


def _trips(node: ir.Node, most: int) -> int:
    first = node.inputs[0] if node.op_type == "Loop" and node.inputs else None
    match first and elements_of(first):
        case [int(trips)] if trips <= most:
            return max(1, trips)
    return int(most**0.5)
