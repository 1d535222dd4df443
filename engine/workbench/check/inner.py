"""Compare the inner values that two models share, each computed from the original's own values.

Errors then cannot pile up. That finds the first value that goes wrong, and keeps a check tight
where right rewrites let the outputs drift, as in int8 and float16 models.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.annotate import ANNOTATED, infer_shapes
from rewrite.engine.graph.names import Names, defined_values
from rewrite.engine.graph.sizes import Size, shape_of
from rewrite.engine.graph.walk import is_used, nested_graphs, subgraphs
from rewrite.engine.verify.oracle import CannotRun, Feed
from rewrite.engine.workbench.check.noise import Noisy
from rewrite.engine.workbench.check.promise import Promise
from rewrite.engine.workbench.check.running import Runnable, copy_of
from rewrite.engine.workbench.check.tolerance import Difference, Yardstick

MAX_BYTES = 512 << 20  # of inner values; beyond it, evenly spaced ones are compared
_FEEDABLE = frozenset(
    dtype
    for dtype in ir.DataType
    if dtype.name.rstrip("0123456789") in ("FLOAT", "DOUBLE", "INT", "UINT", "BOOL")
    and dtype.bitwidth >= 8
)


@dataclass(frozen=True)
class Divergence:
    difference: Difference
    old: ir.Node  # what makes the value in each model
    new: ir.Node


class InnerValues:
    """Raises CannotRun."""

    def __init__(
        self,
        original: ir.Model,
        candidate: ir.Model,
        promise: Promise,
        feeds: Sequence[Feed],
        ignored: Iterable[str] = (),
    ) -> None:
        self._original, self._candidate, self._promise = original, candidate, promise
        self._old, self._new = _varying(original), _varying(candidate)
        skipped = set(ignored)
        shared = [
            value
            for name, value in self._old.items()
            if name in self._new and name not in skipped and value.dtype == self._new[name].dtype
        ]
        self.names = _within_budget(shared, original, feeds)
        graphs = (*nested_graphs(original.graph), *nested_graphs(candidate.graph))
        unused = Names(value.name for graph in graphs for value in defined_values(graph))
        self._given = {name: unused.fresh("given") for name in self.names}
        self._exposed = cache(lambda: Runnable(exposing(original, self.names)))
        self._runnable = cache(lambda cut: Runnable(self._probed(candidate, cut)))
        self._noisy = cache(lambda cut: Noisy(self._probed(original, cut), promise))

    def _probed(self, model: ir.Model, cut: bool) -> ir.Model:
        return exposing(model, self.names, self._given if cut else None)

    def compare(self, feed: Feed, patient: bool) -> list[Divergence]:
        """The values that do not match, in the original's order."""
        if not self.names:
            return []
        want = self._exposed().run(feed)
        given = {**feed, **dict(zip(self._given.values(), want, strict=True))}
        try:
            got, cut = self._runnable(True).run(given), True
        except CannotRun:  # a value has another shape, so the original's does not fit
            got, cut = self._runnable(False).run(feed), False
        yardstick = Yardstick(self._promise, lambda: self._noisy(cut), given, want)
        return [
            Divergence(each, _maker(self._old[each.name]), _maker(self._new[each.name]))
            for each in yardstick.judge(self.names, got, patient)
            if not each.matches
        ]


def exposing(
    model: ir.Model, names: Sequence[str], given: dict[str, str] | None = None
) -> ir.Model:
    """A copy with these values as its outputs. Their readers take the inputs `given` instead."""
    copy = copy_of(model)
    graph = copy.graph
    values = {value.name: value for node in graph for value in node.outputs}
    graph.outputs[:] = [values[name] for name in names]
    for name, stand_in in (given or {}).items():
        value = values[name]
        graph.inputs.append(ir.Value(name=stand_in, type=value.type, shape=_fixed_part(value)))
        for reader, index in value.uses():
            reader.replace_input_with(index, graph.inputs[-1])
    copy.meta[ANNOTATED] = False
    return copy


def _fixed_part(value: ir.Value) -> ir.Shape | None:
    if value.shape is None:
        return None
    return ir.Shape([size if isinstance(size, int) else None for size in value.shape])


def _maker(value: ir.Value) -> ir.Node:
    node = value.producer()
    assert node is not None
    return node


def _varying(model: ir.Model) -> dict[str, ir.Value]:
    """The tensors of the main graph that depend on its inputs, in order."""
    infer_shapes(model)
    varying, found = set(model.graph.inputs), {}
    for node in model.graph:
        if subgraphs(node) or not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
            for value in node.outputs:
                plain = type(value.type) is ir.TensorType and value.dtype in _FEEDABLE
                if plain and value.name and is_used(value):
                    found[value.name] = value
    return found


def _within_budget(values: list[ir.Value], model: ir.Model, feeds: Sequence[Feed]) -> list[str]:
    sizes: dict[Size, int] = {}
    for feed in feeds:
        for value in model.graph.inputs:
            shape = getattr(feed.get(value.name or ""), "shape", ())
            for size, actual in zip(shape_of(value) or (), shape, strict=False):
                sizes[size] = max(actual, sizes.get(size, 0))
    guess = int(np.sqrt(max(sizes.values(), default=1))) + 1
    total = sum(
        4 * math.prod(s if isinstance(s, int) else sizes.get(s, guess) for s in shape_of(v) or ())
        for v in values
    )
    stride = min(total // MAX_BYTES + 1, len(values) // 32 + 1)
    kept = (v for i, v in enumerate(values) if i % stride == 0 or v.is_graph_output())
    return [value.name or "" for value in kept]
