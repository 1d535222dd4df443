"""Construct a graph that a rule matches: unfold its pattern, then solve for all that is open."""

from functools import partial

from rewrite.engine.fuzz import signatures
from rewrite.engine.fuzz.choices import Choices, Decisions
from rewrite.engine.fuzz.demands import impose
from rewrite.engine.fuzz.dtypes import ALL_SINCE, CARRIERS
from rewrite.engine.fuzz.guards import Assumptions, Guards
from rewrite.engine.fuzz.meanings import DrawnDefined
from rewrite.engine.fuzz.node import DrawnNode
from rewrite.engine.fuzz.reading import TooCostly
from rewrite.engine.fuzz.sketch import Row, Sketch, Style, Value
from rewrite.engine.fuzz.solver import Conflict, check
from rewrite.engine.fuzz.terms import is_absent
from rewrite.engine.fuzz.traits import Traits, traits
from rewrite.engine.fuzz.unfolding import Unfolding
from rewrite.engine.fuzz.values import ENDINGS, EXTREMES, Numbers
from rewrite.engine.language.rule import Rule
from rewrite.engine.ops import schemas
from rewrite.engine.ops.call import Trait
from rewrite.grammar.errors import Span

LONG = ("style", "long")  # never left to chance; see `probes`
MOODS_AT_SCALE = EXTREMES + ENDINGS
HIGHEST: Decisions = {("style", "extreme"): 1, ("style", "mood"): 0}
_MOOD_WEIGHTS = [4.0, *[1.0] * (len(MOODS_AT_SCALE) - 1)]


class NoInstance(Exception):
    """`place` is the part of the rule that stood most in the way, if one did."""

    def __init__(self, place: Span | None, costly: bool = False) -> None:
        self.place, self.costly = place, costly


def construct(rule: Rule, choices: Choices, budget: int = 60, stretched: bool = False) -> Unfolding:
    """A solved graph. The solver may meet `budget` conflicts; see Style for `stretched`."""
    text = traits(rule)
    style = _style(rule, text, choices, stretched)
    numbers = Numbers(choices.random, text.literals, bounded=rule.equivalence != "exact")
    if choices.chance(("style", "extreme"), 0.6 if style.long else 0.04):
        numbers.mood = choices.choose(("style", "mood"), MOODS_AT_SCALE, _MOOD_WEIGHTS)
    sketch = Sketch(choices, style, numbers, text)
    solver = sketch.solver
    try:
        graph = Unfolding(rule, sketch)
        sketch.opset = _opset(graph, text)
        sketch.nodes = len(graph.ops)
        choices.even = choices.chance(("style", "even"), 0.12) and not style.long
        _mark(graph, text.listed)
        _steer(graph, text.steering.values if style.steered else ())
        solver.require(None, partial(_label_types, sketch))
        for op in graph.ops:
            solver.require(None, partial(signatures.constrain_types, op))
            solver.require(None, partial(op.entry.draw, op))
        solver.require(None, partial(_label_shapes, graph))
        for demand in graph.demands:
            impose(graph, demand)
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
    try:
        solved = solver.solve(budget)
    except TooCostly:
        raise NoInstance(None, costly=True) from None
    if not solved:
        places = (place for place, _ in solver.blame.most_common() if isinstance(place, Span))
        raise NoInstance(next(places, None))
    return graph


def _style(rule: Rule, text: Traits, choices: Choices, stretched: bool) -> Style:
    def leans(name: str, probability: float) -> bool:
        return bool(probability) and choices.chance(("style", name), probability)

    long = choices.made[LONG] = choices.preferred.get(LONG, 0)
    return Style(
        tiny=not leans("roomy", 0.92),
        empty=leans("empty", 0.13),
        square=leans("square", 0.25),
        wide=leans("wide", 0.1 if text.thresholds else 0.03),
        long=long,
        modest=not leans("broadcasts", 0.6),
        faint=leans("faint", 0.06 * (rule.equivalence == "rounding")),
        rare_types=leans("rare types", 0.3 if text.converts else 0.08),
        steered=leans("steered", 0.5 * bool(text.steering.dtypes or text.steering.values)),
        stretched=stretched,
    )


def _opset(graph: Unfolding, text: Traits) -> int:
    """Old opsets, where ops had other forms, come up as often as the recent ones."""
    held = set(signatures.opsets()).intersection(*map(signatures.holding, graph.ops))
    allowed = [n for n in held if all(n in bound for bound in text.opset_bounds)]
    possible = sorted(allowed)
    check(possible)
    style = graph.sketch.style
    new_types = style.steered and not CARRIERS.keys().isdisjoint(text.steering.dtypes)
    least = max(text.opset, (ALL_SINCE - 4) * (style.rare_types or new_types))
    weights = {n: (2.0 if n <= 13 else 1.0) * (1.0 if n >= least else 0.03) for n in possible}
    return graph.choices.choose_value(("opset",), weights)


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
                given.listed |= at in entry.steering or at in entry.listed
                given.role = given.role or entry.roles.get(at, "")
    for op in reversed(graph.ops):
        for indices in op.given(-1 if op.entry.indices is None else op.entry.indices):
            # Guards are solved for listed indices; the others can be many, and differ by feed.
            share = 0.6 if indices.must_be_constant else 0.2
            indices.listed |= op.y.listed or indices.computed
            indices.listed |= graph.choices.chance((*indices.key, "listed"), share)
        if op.y.listed:
            for carried in op.given(-1, *op.entry.carries):
                carried.listed = True


def _steer(graph: Unfolding, ranges: tuple[tuple[str, float, float], ...]) -> None:
    for value in graph.sketch.values if ranges else ():
        named = [each for each in ranges if each[0] == graph.labels.get(value)]
        general = [each for each in ranges if not each[0] and not value.role]
        if fitting := named or general:
            value.steered = graph.choices.random.choice(fitting)[1:]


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
            if name in op.free or name in op.attributes or name in op.entry.choices:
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
