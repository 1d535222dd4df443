"""The inputs on which a rule's `assume:` is true, which are the only ones that it is judged on."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir

from rewrite.engine.graph.sizes import Size, Symbol, shape_of
from rewrite.engine.language import operators
from rewrite.engine.language import values as v
from rewrite.engine.language.evaluate import Scope
from rewrite.engine.language.values import Ref
from rewrite.engine.rewriting.match import Match
from rewrite.engine.verify.oracle import Array, CannotRun, Feed, Oracle
from rewrite.grammar import syntax as s


def vouched_for(match: Match, model: onnx.ModelProto, feeds: Iterable[Feed]) -> Iterator[Feed]:
    """`model` runs what `match` was found in. Raises CannotRun."""
    names = match.names()
    values = {each.name: each for each in _values(list(names.values())) if each.name}
    probe = onnx.ModelProto.FromString(model.SerializeToString())
    del probe.graph.output[:]
    probe.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, values))
    oracle = Oracle(probe)
    for feed in feeds:
        try:
            run = _Run(dict(zip(values.values(), oracle.run(feed), strict=True)))
        except CannotRun:
            continue
        scope = _AsRun(match, {name: run.actual(each) for name, each in names.items()}, run)
        if all(operators.attempt(scope.holds, x) is not False for x in match.rule.assumptions):
            yield feed


def _values(bound: Any) -> list[ir.Value]:
    if isinstance(bound, list):
        return [value for each in bound for value in _values(each)]
    return [bound.value] if isinstance(bound, Ref) else []


@dataclass
class _Run:
    data: Mapping[ir.Value, Array]

    def __post_init__(self) -> None:
        self.sizes: dict[Size, int] = {}
        self.refs: dict[v.Array, Ref] = {}
        for value, array in self.data.items():
            self.sizes.update(zip(shape_of(value) or (), array.shape, strict=False))

    def actual(self, bound: Any) -> Any:
        """Values become constants, and sizes numbers."""
        if isinstance(bound, list):
            return [self.actual(each) for each in bound]
        if isinstance(bound, Ref) and bound.value in self.data:
            self.refs[array := v.stored(self.data[bound.value])] = bound
            return array
        return self.sizes.get(bound, bound) if isinstance(bound, Symbol) else bound


class _AsRun(Scope):
    def __init__(self, match: Match, names: dict[str, Any], run: _Run) -> None:
        super().__init__(names, match.rule.lets, len(match.nodes))
        self._run = run

    def call(self, tree: s.Call, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        try:
            return super().call(tree, arguments, keywords)
        except TypeError:  # a function such as op(x), which asks about the graph
            refs = [self._run.refs.get(x, x) if isinstance(x, v.Array) else x for x in arguments]
            return self._run.actual(super().call(tree, refs, keywords))
