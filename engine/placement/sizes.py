"""The sizes that costs are computed at: the model's own, and assumed ones where it has none."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import onnx_ir as ir

from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.inference import Inference, Scope
from rewrite.engine.graph.op_inference import Draft
from rewrite.engine.graph.sizes import Fact, Symbol, fact_of
from rewrite.engine.graph.tables import follow_table, static_shape
from rewrite.engine.language.values import Unknown
from rewrite.engine.ops.call import InvalidNode
from rewrite.engine.placement.request import ASSUMED_SIZE
from rewrite.grammar.errors import RewriteError, did_you_mean

Shape = tuple[int, ...]

_NO_LIMIT = 2**31 - 1  # on trips, as exporters write it for a loop that its condition ends


class Sizes:
    """Assumes nothing, as a guard must not: a dynamic size is Unknown."""

    def shape(self, value: ir.Value) -> Shape:
        if (shape := static_shape(fact_of(value))) is None:
            raise Unknown(f"the size of '{value.name}' is dynamic")
        return shape

    def size(self, value: ir.Value) -> int:
        return math.prod(self.shape(value))

    def bytes(self, value: ir.Value) -> int:
        dtype = value.dtype or ir.DataType.FLOAT
        bits = 64 if dtype in (ir.DataType.STRING, ir.DataType.UNDEFINED) else dtype.bitwidth
        return (self.size(value) * bits + 7) // 8

    def trips(self, limit: ir.Value | None) -> int:
        """Of a loop."""
        if (trips := _trips(fact_of(limit)) if limit else None) is None:
            raise Unknown("only a run can tell how often the loop runs")
        return trips

    def inside(self, body: ir.Model, arguments: Mapping[ir.Value, ir.Value]) -> "Sizes":
        """The sizes in an opened call, whose inputs stand for `arguments`."""
        return self


class AssumedSizes(Sizes):
    """Inputs get assumed shapes, and the others follow by inference as far as that goes."""

    def __init__(
        self, model: ir.Model, shapes: Mapping[str, Sequence[int]], size: int = ASSUMED_SIZE
    ) -> None:
        self._model, self._given, self._size = model, shapes, size
        self._arguments: Mapping[ir.Value, Fact] = {}
        self._symbols: dict[Symbol, int] = {}
        self._notes: list[str] = []
        self._unknown: list[ir.Value] = []
        self._unranked: list[ir.Value] = []

    def shape(self, value: ir.Value) -> Shape:
        if (shape := static_shape(fact_of(value))) is not None:
            return shape
        sizes = self.fact(value).shape or ()  # in a subgraph, some may still be open
        return tuple(self.number(n) if isinstance(n, Symbol) else max(n, 0) for n in sizes)

    def trips(self, limit: ir.Value | None) -> int:
        trips = _trips(self.fact(limit)) if limit else None
        return self._size if trips is None else trips

    def fact(self, value: ir.Value) -> Fact:
        return self._facts.get(value) or fact_of(value)

    def number(self, symbol: Symbol) -> int:
        return self._symbols.get(symbol, self._size) if self._facts else self._size

    def inside(self, body: ir.Model, arguments: Mapping[ir.Value, ir.Value]) -> "AssumedSizes":
        inner = AssumedSizes(body, {}, self._size)
        inner._symbols = self._symbols
        inner._arguments = {
            own: self.fact(outer) if _is_open(fact_of(outer)) else fact_of(outer)
            for own, outer in arguments.items()
        }
        return inner

    def assumptions(self) -> list[str]:
        """In words, all that has been assumed."""
        notes = list(self._notes)
        if self._unknown:
            notes.append(
                f"sizes that only a run can tell, in {_some(self._unknown)}, are {self._size}"
            )
        if self._unranked:
            notes.append(
                f"where the shape is unknown, in {_some(self._unranked)}, a node's result is"
                " like its largest input"
            )
        return notes

    def check(self) -> None:
        """Refuse an assumed shape that the model does not have room for."""
        graph = self._model.graph
        made = (value for node in graph for value in node.outputs) if self._given else ()
        values = {value.name or "": value for value in (*graph.inputs, *made)}
        for name, sizes in self._given.items():
            if name not in values:
                hint = did_you_mean(name, values)
                raise RewriteError(f"the model has no tensor '{name}' to assume a shape for{hint}")
            known = fact_of(values[name]).shape
            fits = known is None or (
                len(known) == len(sizes)
                and all(isinstance(a, Symbol) or a == b for a, b in zip(known, sizes, strict=True))
            )
            if not fits or not all(0 <= size < 2**63 for size in sizes):
                its = "" if fits else f": its shape is {list(known or ())}"
                raise RewriteError(f"cannot assume that '{name}' is {list(sizes)}{its}")

    @cached_property
    def _facts(self) -> dict[ir.Value, Fact]:
        graph, scope = self._model.graph, Scope(self._model.opset_imports)
        scope.facts.update(self._arguments)
        if not self._arguments:
            scope.facts.update(self._inputs(graph))
        inference = Inference(self._model)
        tables: dict[ir.Value, Array] = {}
        for node in graph:
            try:
                drafts = inference.node(node, scope)
            except InvalidNode:
                drafts = [Draft()] * len(node.outputs)
            for value, draft in zip(node.outputs, drafts, strict=True):
                scope.facts[value] = self._completed(value, draft, scope)
            follow_table(node, scope, tables)
        return scope.facts

    def _inputs(self, graph: ir.Graph) -> Iterator[tuple[ir.Value, Fact]]:
        for value in graph.inputs:
            if value.name in self._given:
                self._learn(fact_of(value), self._given[value.name or ""])
        for value in graph.inputs:
            shape = fact_of(value).shape or ()
            named = [size for size in shape if "batch" in str(size).lower()]
            for size in named or (shape[:1] if len(shape) > 1 else ()):
                if isinstance(size, Symbol):
                    self._symbols.setdefault(size, 1)
        for value in graph.inputs:
            if static_shape(fact := fact_of(value)) is None:
                sizes = self._given.get(value.name or "") or [
                    self._symbols.setdefault(size, self._size) if isinstance(size, Symbol) else size
                    for size in ((self._size,) if fact.shape is None else fact.shape)
                ]
                self._notes.append(f"input '{value.name}' is {list(sizes)}")
                yield value, Fact(fact.type, tuple(sizes))

    def _completed(self, value: ir.Value, draft: Draft, scope: Scope) -> Fact:
        known = fact_of(value)
        fact = draft.complete(known)
        if value.name in self._given and static_shape(known) is None:
            fact = Fact(fact.type, tuple(self._given[value.name or ""]))
            self._notes.append(f"'{value.name}' is {list(fact.shape or ())}")
        elif fact.shape is None:
            node = value.producer()
            sources = [scope.fact(each) for each in (node.inputs if node else ()) if each]
            shapes = [static_shape(source) or () for source in sources]
            fact = Fact(fact.type, max(shapes, key=math.prod, default=()))
            self._unranked += [value] if value.name else []
        elif static_shape(fact) is None:
            if any(isinstance(size, Symbol) and size not in self._symbols for size in fact.shape):
                self._unknown.append(value)
            sizes = (
                self._symbols.get(size, self._size) if isinstance(size, Symbol) else max(size, 0)
                for size in fact.shape
            )
            fact = Fact(fact.type, tuple(sizes))
        self._learn(known, static_shape(fact) or ())
        return fact

    def _learn(self, known: Fact, sizes: Sequence[int]) -> None:
        for symbol, size in zip(known.shape or (), sizes, strict=False):
            if isinstance(symbol, Symbol):
                self._symbols.setdefault(symbol, size)


def _trips(limit: Fact) -> int | None:
    trips, *_ = limit.elements or [None]
    return max(trips, 0) if isinstance(trips, int) and trips < _NO_LIMIT else None


def _is_open(fact: Fact) -> bool:
    return static_shape(fact) is None or any(
        isinstance(each, Symbol) for each in fact.elements or ()
    )


def _some(values: list[ir.Value]) -> str:
    return f"'{values[0].name}'" + (f" and {len(values) - 1} more" if len(values) > 1 else "")
