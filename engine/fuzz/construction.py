"""Construct a graph that a rule matches: unfold its pattern, then solve for all that is open."""

from functools import partial

from rewrite.engine.fuzz import signatures
from rewrite.engine.fuzz.choices import Choices
from rewrite.engine.fuzz.demands import impose
from rewrite.engine.fuzz.guards import Assumptions, Guards
from rewrite.engine.fuzz.meanings import DrawnDefined
from rewrite.engine.fuzz.node import DrawnNode
from rewrite.engine.fuzz.sketch import Row, Sketch, Style, Value
from rewrite.engine.fuzz.solver import Conflict, check
from rewrite.engine.fuzz.terms import is_absent
from rewrite.engine.fuzz.traits import Traits, traits
from rewrite.engine.fuzz.unfolding import Unfolding
from rewrite.engine.fuzz.values import Numbers
from rewrite.engine.language.rule import Rule
from rewrite.engine.ops import schemas
from rewrite.engine.ops.call import Trait
from rewrite.grammar.errors import Span


class NoInstance(Exception):
    """`place` is the part of the rule that stood most in the way, if one did."""

    def __init__(self, place: Span | None) -> None:
        self.place = place


def construct(rule: Rule, choices: Choices, budget: int = 60, stretched: bool = False) -> Unfolding:
    """A solved graph. The solver may meet `budget` conflicts; see Style for `stretched`."""
    text = traits(rule)
    style = Style(
        tiny=not choices.chance(("style", "roomy"), 0.92),
        empty=choices.chance(("style", "empty"), 0.13),
        square=choices.chance(("style", "square"), 0.25),
        modest=not choices.chance(("style", "broadcasts"), 0.6),
        faint=rule.equivalence == "rounding" and choices.chance(("style", "faint"), 0.06),
        stretched=stretched,
    )
    numbers = Numbers(choices.random, text.literals, bounded=rule.equivalence != "exact")
    sketch = Sketch(choices, style, numbers, text.sizes)
    solver = sketch.solver
    try:
        graph = Unfolding(rule, sketch)
        sketch.opset = _opset(graph, text)
        sketch.nodes = len(graph.ops)
        _mark(graph, text.listed)
        solver.require(None, partial(_label_types, sketch))
        for op in graph.ops:
            solver.require(None, partial(signatures.constrain_types, op))
            solver.require(None, partial(op.entry.draw, op))
        solver.require(None, partial(_label_shapes, graph))
        for demand in graph.demands:
            impose(sketch, demand)
        graph.gather()
    except Conflict:
        raise NoInstance(None) from None
    guards = Guards(rule, sketch, graph.top.names)
    for guard in rule.guards:
        solver.require(guard.span, partial(guards.require, guard, {}))
    for guard in rule.assumptions:
        solver.require(guard.span, partial(Assumptions(guards).require, guard, {}))
    for op in graph.nodes:
        if isinstance(op, DrawnDefined):
            solver.require(None, op.settle)
    solver.require(None, partial(_label_contents, graph))
    if not solver.solve(budget):
        places = (place for place, _ in solver.blame.most_common() if isinstance(place, Span))
        raise NoInstance(next(places, None))
    return graph


def _opset(graph: Unfolding, text: Traits) -> int:
    """Old opsets, where ops had other forms, come up as often as the recent ones."""
    held = set(signatures.opsets()).intersection(*map(signatures.holding, graph.ops))
    allowed = [n for n in held if all(n in bound for bound in text.opset_bounds)]
    possible = sorted(allowed, key=lambda opset: (opset < 18, abs(opset - 18)))
    check(possible)
    weights = [(2.0 if n <= 13 else 1.0) * (1.0 if n >= text.opset else 0.03) for n in possible]
    return graph.choices.choose_value(("opset",), possible, weights)


def _mark(graph: Unfolding, listed: frozenset[str]) -> None:
    """Note the roles of values, and which are worked out element by element."""
    for name in listed:
        if isinstance(value := graph.top.names.get(name), Value):
            value.listed = True
    for op in graph.ops:
        entry = op.entry
        op.y.listed |= Trait.MEASURES in entry.traits
        for at, given in enumerate(op.inputs):
            if given:
                given.listed |= at in (*entry.steering, *entry.listed, entry.indices)
                given.role = given.role or entry.roles.get(at, "")
    for op in reversed(graph.ops):
        if op.y.listed:
            for carried in op.given(-1, *op.entry.carries):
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

    def settle(op: DrawnNode, name: str) -> None:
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
