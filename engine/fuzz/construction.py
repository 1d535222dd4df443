"""Construct a graph that a rule matches: unfold its pattern, then solve for all that is open."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from rewrite.engine.fuzz import signatures
from rewrite.engine.fuzz.choices import Choices
from rewrite.engine.fuzz.demands import impose
from rewrite.engine.fuzz.guards import Guards
from rewrite.engine.fuzz.ops import TABLE, Op
from rewrite.engine.fuzz.sketch import Row, Sketch, Style, Value
from rewrite.engine.fuzz.solver import Conflict, check
from rewrite.engine.fuzz.terms import is_absent
from rewrite.engine.fuzz.unfolding import Unfolding
from rewrite.engine.fuzz.values import Numbers
from rewrite.engine.language import patterns as p
from rewrite.engine.language import schemas
from rewrite.engine.language import values as v
from rewrite.engine.language.evaluate import Scope
from rewrite.engine.language.rule import Kind, Rewrite, Rule
from rewrite.grammar import syntax as s
from rewrite.grammar.errors import RewriteError, Span

_LARGEST_SIZE = 1 << 21


class NoInstance(Exception):
    """`place` is the part of the rule that stood most in the way, if one did."""

    def __init__(self, place: Span | None) -> None:
        self.place = place


def construct(rule: Rule, choices: Choices, budget: int = 60, stretched: bool = False) -> Unfolding:
    """A solved graph. The solver may meet `budget` conflicts; see Style for `stretched`."""
    text = traits(rule)
    style = Style(
        tiny=not choices.chance(("style", "roomy"), 0.92),
        empty=choices.chance(("style", "empty"), 0.1),
        square=choices.chance(("style", "square"), 0.25),
        modest=not choices.chance(("style", "broadcasts"), 0.6),
        stretched=stretched,
    )
    numbers = Numbers(choices.random, text.literals, bounded=rule.equivalence != "exact")
    sketch = Sketch(choices, style, numbers, text.sizes)
    solver = sketch.solver
    try:
        graph = Unfolding(rule, sketch)
        sketch.opset = _opset(graph, text.opset)
        sketch.nodes = len(graph.ops)
        _mark(graph, text.listed)
        solver.require(None, partial(_label_types, sketch))
        for op in graph.ops:
            solver.require(None, partial(signatures.constrain_types, op))
            solver.require(None, partial(TABLE[op.name].constrain, op))
        solver.require(None, partial(_label_shapes, graph))
        for demand in graph.demands:
            impose(sketch, demand)
    except Conflict:
        raise NoInstance(None) from None
    guards = Guards(rule, sketch, graph.top.names)
    for guard in rule.guards:
        solver.require(guard.span, partial(guards.require, guard, {}))
    solver.require(None, partial(_label_contents, graph))
    if not solver.solve(budget):
        places = (place for place, _ in solver.blame.most_common() if isinstance(place, Span))
        raise NoInstance(next(places, None))
    return graph


def _opset(graph: Unfolding, needed: int) -> int:
    """Old opsets, where ops had other forms, come up as often as the recent ones."""
    usual = sorted(signatures.opsets(), key=lambda opset: (opset < 18, abs(opset - 18)))
    possible = [n for n in usual if all(signatures.can_hold(op, n) for op in graph.ops)]
    check(possible)
    weights = [(2.0 if n <= 13 else 1.0) * (1.0 if n >= needed else 0.03) for n in possible]
    return graph.choices.choose_value(("opset",), possible, weights)


def _mark(graph: Unfolding, listed: frozenset[str]) -> None:
    """Note the roles of values, and which are worked out element by element."""
    for name in listed:
        if isinstance(value := graph.top.names.get(name), Value):
            value.listed = True
    for op in graph.ops:
        entry = TABLE[op.name]
        op.y.listed |= op.name in ("Shape", "Size")
        for at, given in enumerate(op.inputs):
            if given:
                given.listed |= at in entry.lists
                given.role = given.role or entry.roles.get(at, "")
    for op in reversed(graph.ops):
        if op.y.listed:
            for carried in op.given(-1, *TABLE[op.name].carries):
                carried.listed = True


def _label_types(sketch: Sketch) -> None:
    for value in sketch.values:
        if value.computed or value.must_be_constant:
            value.constant.set(not value.computed)
    for value in sketch.values:
        sketch.solver.post(value.dtype.get)


def _label_shapes(graph: Unfolding) -> None:
    def bounded(value: Value) -> None:
        check(value.size() <= graph.sketch.most_elements)

    def settle(op: Op, name: str) -> None:
        if not is_absent(attribute := op.attribute(name)) and isinstance(attribute, Row):
            attribute.get()

    for value in graph.sketch.values:
        graph.sketch.solver.post(partial(bounded, value))
    for op in graph.ops:
        for name in schemas.attributes_of(op.today):
            op.post(settle, op, name)


def _label_contents(graph: Unfolding) -> None:
    def settle(value: Value) -> None:
        if value.constant.get() or value.listed:
            value.array()

    for value in graph.sketch.values:
        if not value.computed:
            graph.sketch.solver.post(partial(settle, value))
    for op in graph.ops:
        for attribute in op.attributes.values():
            if isinstance(attribute, Value):
                op.post(attribute.array)


@dataclass(frozen=True)
class Traits:
    """What the text of a rule says about the values worth trying."""

    literals: tuple[float, ...]
    sizes: tuple[int, ...]
    listed: frozenset[str]
    opset: int  # the first that has every op of the rewrite


@cache
def traits(rule: Rule) -> Traits:
    lines = rule.action.lines if isinstance(rule.action, Rewrite) else ()
    conditions = [part for tree in (*rule.guards, *rule.lets.values()) for part in s.walk(tree)]
    parts = [*conditions, *(part for line in lines for part in s.walk(line))]
    literals = {number for part in parts for number in _closed(part)}
    sizes = {
        int(number)
        for part in conditions
        if isinstance(part, s.Compare) and _reads_sizes(rule, part)
        for inner in s.walk(part)
        for number in _closed(inner)
        if 4 < number <= _LARGEST_SIZE
    }
    for pattern in p.walk(rule.pattern, *rule.others):
        match pattern:
            case p.Literal():
                literals.update(_numbers(pattern.value))
            case p.Node():
                literals.update(_numbers(tuple(pattern.attributes.values())))
    written = [
        n
        for t in p.walk(rule.pattern, *rule.others)
        if isinstance(t, p.Tensor)
        for n in _numbers(t.shape or ())
    ]
    sizes.update(int(n) for n in written if 4 < n <= _LARGEST_SIZE)
    calls = [part for part in parts if isinstance(part, s.Call)]
    listed = {
        argument.text
        for call in calls
        if call.callee.text == "elements" or (call.callee.text == "list" and call in conditions)
        for argument in call.arguments
        if isinstance(argument, s.Name)
    }
    histories = [schemas.history(("", call.callee.text)) for call in calls]
    opset = max((history[0].since_version for history in histories if history), default=0)
    return Traits(tuple(sorted(literals)), tuple(sorted(sizes)), frozenset(listed), opset)


def _closed(tree: s.Syntax) -> Iterator[float]:
    """The expression's value, if it is a number that depends on no name, as in sqrt(2 / pi)."""
    if isinstance(tree, s.Number | s.Binary | s.Unary) or (
        isinstance(tree, s.Call) and not schemas.names_an_op(tree.callee.text)
    ):
        with suppress(v.Unknown, RewriteError, TypeError):
            if abs(number := v.scalar(Scope({}).value(tree))) < np.finfo(np.float64).max:
                yield number


def _reads_sizes(rule: Rule, tree: s.Syntax) -> bool:
    data = {name for name, variable in rule.variables.items() if variable.kind == Kind.DATUM}
    names = {part.text for part in s.walk(tree) if isinstance(part, s.Name)}
    return bool(names & {"shape", "size", "bytes", "len", *data})


def _numbers(datum: p.Datum) -> Iterator[float]:
    match datum:
        case int() | float():
            yield datum
        case p.Near():
            yield datum.value
        case p.OneOf():
            yield from _numbers(datum.options)
        case tuple():
            for item in datum:
                yield from _numbers(item)
