"""What a pattern's annotations, literals and attributes ask of the graph, as constraints."""

from collections.abc import Callable
from functools import partial
from typing import Any

from rewrite.engine.fuzz.choices import Key
from rewrite.engine.fuzz.dtypes import carrier
from rewrite.engine.fuzz.node import DrawnNode
from rewrite.engine.fuzz.sketch import Row, Value
from rewrite.engine.fuzz.solver import Variable, check
from rewrite.engine.fuzz.terms import equate, fill
from rewrite.engine.fuzz.unfolding import Demand, Frame, Unfolding
from rewrite.engine.language import patterns as p
from rewrite.engine.ops.drawing import POSITIVE, RANKS


def impose(graph: Unfolding, demand: Demand) -> None:
    """Add the demand's constraints, and bind the names of its sizes and attributes."""
    binder = _Binder(graph, demand.frame, partial(graph.sketch.solver.require, demand.pattern.span))
    match demand.pattern, demand.subject:
        case p.Tensor() as tensor, Value() as value:
            if (dtypes := tensor.dtypes) is not None:
                binder.require(lambda: value.dtype.within(dtypes))
            if tensor.shape is not None:
                binder.match(tensor.shape, value.row, (*value.key, "shape"))
        case p.Literal() as literal, Value() as value:
            binder.match(literal.value, value, value.key)
        case p.Node() as node, DrawnNode() as op:
            for name, datum in node.attributes.items():
                binder.match(datum, op.attribute(name), (*op.key, name))
            if node.rest and node.rest.name:
                others = [n for n in op.attribute_names() if n not in node.attributes]
                binder.bind(node.rest.name, {name: op.attribute(name) for name in others})


class _Binder:
    def __init__(
        self, graph: Unfolding, frame: Frame, require: Callable[[Callable[[], object]], None]
    ) -> None:
        self.graph, self.sketch = graph, graph.sketch
        self.frame = frame
        self.require = require

    def bind(self, name: str | None, term: Any) -> None:
        if name is not None:
            earlier = self.frame.home(name).names.setdefault(name, term)
            if earlier is not term:
                self.require(lambda: equate(self.sketch, earlier, term))

    def match(self, datum: p.Datum, term: Variable | Row | Value, key: Key) -> None:
        match datum:
            case p.Bind() | p.BindMany():
                self.bind(datum.name, term)
            case p.OneOf():
                at = self.sketch.choices.choose((*key, "|"), range(len(datum.options)))
                self.graph.taken.add((datum, at))
                self.match(datum.options[at], term, key)
            case p.Near():
                # Anywhere within the digits written: the rule claims them all.
                offsets = (0.0, 0.0, 0.0, 0.9, -0.9, 0.4, -0.4)
                offset = self.sketch.choices.choose((*key, "near"), offsets)
                self.match(datum.value + offset * datum.tolerance, term, key)
            case tuple():
                self._match_list(datum, term, key)
            case _ if isinstance(term, Value):
                self.require(partial(_fill_with, term, datum))
            case _:
                self.require(lambda: equate(self.sketch, term, datum))

    def _match_list(
        self, data: tuple[p.Datum, ...], term: Variable | Row | Value, key: Key
    ) -> None:
        check(not isinstance(term, Variable))
        variable = partial(self.sketch.solver.variable, options=self.sketch.sizes)
        items = [variable((*key, "part", index)) for index in range(len(data))]
        many = next((i for i, datum in enumerate(data) if isinstance(datum, p.BindMany)), None)
        middle = Row(variable((*key, "more")), lambda index: variable((*key, "more", index)))
        for index, datum in enumerate(data):
            self.match(datum, middle if index == many else items[index], (*key, index))
        if many is None:
            self.require(lambda: equate(self.sketch, term, items))
            return

        def spread() -> None:
            row = term.vector() if isinstance(term, Value) else term
            assert isinstance(row, Row)
            row.length.within(range(len(data) - 1, 2 * len(RANKS)))
            whole = row.variables()
            end = len(whole) - (len(data) - 1 - many)
            middle.set(whole[many:end])
            equate(self.sketch, whole[:many] + whole[end:], items[:many] + items[many + 1 :])

        self.require(spread)


def _fill_with(value: Value, number: Any) -> None:
    def fits() -> None:
        kind = carrier(value.numpy_dtype()).kind
        check(kind == "f" or (number % 1 == 0 and (number >= 0 or kind == "i")))
        check(kind != "b" or number in (0, 1))

    value.sketch.solver.post(fits)
    for size in value.dims():
        size.within(POSITIVE)
    fill(value, number)
