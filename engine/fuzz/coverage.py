"""What the cases that counted have covered, and what the rule allows that they never reached."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby, product
from typing import Any

from onnx_ir import DataType

from rewrite.engine.fuzz import signatures
from rewrite.engine.fuzz.dtypes import DTYPES
from rewrite.engine.fuzz.meanings import DrawnDefined
from rewrite.engine.fuzz.node import DrawnNode, default_of, kind_of
from rewrite.engine.fuzz.sketch import Row, Value
from rewrite.engine.fuzz.solver import Variable
from rewrite.engine.fuzz.traits import traits
from rewrite.engine.fuzz.unfolding import Unfolding
from rewrite.engine.language import operators
from rewrite.engine.language import patterns as p
from rewrite.engine.language.evaluate import Scope
from rewrite.engine.language.rule import Rule
from rewrite.engine.ops import schemas
from rewrite.engine.ops.drawing import ABSENT
from rewrite.engine.rewriting.match import Match
from rewrite.grammar import syntax as s
from rewrite.grammar.errors import RewriteError

_RANKS = range(7)
_OTHER = "another value"

Arm = tuple[s.Syntax, bool]  # a condition, and its outcome


@dataclass(frozen=True)
class Extent:
    """By the names of the rule's inputs, or as `Op.attribute`. Sizes are ranges, ends included."""

    ranks: dict[str, list[int]] = field(default_factory=dict)
    sizes: dict[str, list[list[int | None]]] = field(default_factory=dict)
    dtypes: dict[str, list[str]] = field(default_factory=dict)
    attributes: dict[str, list[Any]] = field(default_factory=dict)
    branches: list[str] = field(default_factory=list)

    def lines(self) -> Iterator[str]:
        for name in dict.fromkeys([*self.ranks, *self.sizes, *self.dtypes]):
            parts = {
                "rank": _runs(self.ranks.get(name, [])),
                "sizes": ", ".join(_span(*each) for each in self.sizes.get(name, [])),
                "": ", ".join(self.dtypes.get(name, [])),
            }
            yield f"{name}: " + "; ".join(
                f"{k} {text}".strip() for k, text in parts.items() if text
            )
        for name, values in self.attributes.items():
            numbers = _runs([each for each in values if isinstance(each, int)])
            words = [each for each in values if isinstance(each, str)]
            yield f"{name}: {', '.join(filter(None, [numbers, *words]))}"
        yield from self.branches


def _span(low: int | None, high: int | None) -> str:
    return f"{low} and over" if high is None else f"{low} to {high}" if low != high else str(low)


def _runs(numbers: list[int]) -> str:
    groups = groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    runs = ([number for _, number in group] for _, group in groups)
    return ", ".join(_span(run[0], run[-1]) for run in runs)


class Tally:
    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.ranks: dict[str, set[int]] = defaultdict(set)
        self.sizes: dict[str, set[int]] = defaultdict(set)
        self.dtypes: dict[str, set[int]] = defaultdict(set)
        self.allowed: dict[str, set[DataType]] = defaultdict(set)
        self.pinned: set[str] = set()  # whose rank the pattern states
        self.attributes: dict[str, set[Any]] = defaultdict(set)
        self.offered: dict[str, set[Any]] = defaultdict(set)
        self.taken: set[tuple[object, object]] = set()
        self.arms = Counter[Arm]()
        self.conditions = [part for tree in self._trees() for part in _conditions(tree)]

    def _trees(self) -> tuple[s.Syntax, ...]:
        return *self.rule.guards, *self.rule.lets.values(), *self.rule.statements

    def arms_of(self, match: Match) -> list[Arm]:
        """Of the rule's conditions; ask before the rewrite changes the graph."""
        scope = match.scope() if self.conditions else None
        found = ((each, _outcome(scope, each)) for each in self.conditions if scope)
        return [(each, outcome) for each, outcome in found if isinstance(outcome, bool)]

    def note(self, graph: Unfolding | None, outcomes: list[Arm]) -> None:
        self.arms.update(outcomes)
        if graph is None:
            return
        self.taken |= graph.taken
        stated = {x.subject: x.pattern for x in graph.demands if isinstance(x.pattern, p.Tensor)}
        for value, name in graph.labels.items():
            if not value.computed:
                self._note_value(name, value, stated.get(value), graph)
        for op in graph.ops:
            for name in op.free if op not in graph.hidden else ():
                self._note_attribute(op, name)

    def _note_value(self, name: str, value: Value, tensor: Any, graph: Unfolding) -> None:
        if name not in self.ranks:
            allowed = set(getattr(tensor, "dtypes", None) or DTYPES)
            for op in (op for op in graph.ops if value in op.inputs):
                schema = op.schema_at(signatures.opsets()[-1])
                at = op.inputs.index(value)
                allowed &= signatures.formal_types(schema, 0, at)[1]
            self.allowed[name] = allowed
            shape = getattr(tensor, "shape", None)
            if value.listed or (shape is not None and p.BindMany not in map(type, shape)):
                self.pinned.add(name)
        shape = value.shape()
        self.ranks[name].add(len(shape))
        self.sizes[name].update(() if value.listed else shape)
        self.dtypes[name].add(value.dtype.get())

    def _note_attribute(self, op: DrawnNode, name: str) -> None:
        if isinstance(op, DrawnDefined) or kind_of(op.today, name) == "GRAPH":
            return
        label, term = f"{op.name}.{name}", op.attributes.get(name)
        default = default_of(op.today, name)
        options = op.offered.get(name) or op.entry.choices.get(name)
        self.offered[label].update([_OTHER] if options is None or name == "equation" else options)
        found: list[Any] = [ABSENT]
        if name not in schemas.attributes_of(op.schema):
            found = []
        elif isinstance(term, Variable):
            found = [term.get()]
        elif isinstance(term, Row) and term.length.get() is not ABSENT:
            found, default = term.get(), None
        elif isinstance(term, Value):
            found = [default if term.array().tolist() == default else _OTHER]
        if any(each != default and each is not ABSENT for each in found):
            self.attributes[f"{label} varies"].add(True)
        if name not in ("to", "equation"):
            self.attributes[label].update(found)

    def _branches(self) -> Iterator[tuple[str, bool]]:
        """Each in words, and whether a case took it."""
        for part in p.walk(self.rule.pattern, *self.rule.others):
            if isinstance(part, p.Choice) and len(part.options) > 1:
                for each in part.options:
                    yield f"`{each.span.words}` matches", (part, each) in self.taken
            elif isinstance(part, p.Optional) and getattr(part.pattern, "options", True):
                for present, word in ((True, "present"), (False, "absent")):
                    yield f"`{part.span.words}` is {word}", (part.pattern, present) in self.taken
            elif isinstance(part, p.Node):
                for op in part.ops if len(part.ops) > 1 else ():
                    yield f"the op {p.op_name(op)}", (part, op) in self.taken
                for name, datum in part.attributes.items():
                    for at, each in enumerate(getattr(datum, "options", ())):
                        if isinstance(each, int | float | str):
                            yield f"{name} is {each!r}", (datum, at) in self.taken
        for condition, outcome in product(self.conditions, (True, False)):
            words = f"`{condition.span.words}` is {str(outcome).lower()}"
            yield words, self.arms[condition, outcome] > 0

    def covered(self) -> Extent:
        attributes = {k: _plain(x) for k, x in self.attributes.items() if k in self.offered}
        return Extent(
            {name: sorted(ranks) for name, ranks in self.ranks.items()},
            {name: _ranges(sizes) for name, sizes in self.sizes.items() if sizes},
            {name: _named(dtypes) for name, dtypes in self.dtypes.items()},
            {name: values for name, values in attributes.items() if values},
            list(dict.fromkeys(words for words, taken in self._branches() if taken)),
        )

    def unreached(self) -> Extent:
        covered = self.covered()
        ranks = {name: sorted({*_RANKS} - seen) for name, seen in self.ranks.items()}
        dtypes = {name: _named(self.allowed[name] - seen) for name, seen in self.dtypes.items()}
        attributes = {}
        for name, offered in self.offered.items():
            varied = [_OTHER] * (f"{name} varies" in self.attributes)
            attributes[name] = _plain(offered - {*self.attributes.get(name, ()), *varied})
        sizes = {name: _beyond(seen) for name, seen in self.sizes.items() if seen}
        branches = (words for words, _ in self._branches() if words not in covered.branches)
        return Extent(
            {name: each for name, each in ranks.items() if each and name not in self.pinned},
            sizes,
            {name: each for name, each in dtypes.items() if each},
            {name: each for name, each in attributes.items() if each},
            list(dict.fromkeys(branches)),
        )

    def unheeded(self) -> Iterator[str]:
        """What the author asked for and did not get."""
        steering = traits(self.rule).steering
        for size in sorted({*steering.sizes}.difference(*self.sizes.values())):
            yield f"no case had the size {size}, which was asked for"
        for dtype in _named({*steering.dtypes}.difference(*self.dtypes.values())):
            yield f"no case had an input of the type {dtype}, which was asked for"


def _conditions(tree: s.Syntax) -> Iterator[s.Syntax]:
    """Those of `a if c else b`, and the operands of `or`, that need no comprehension's names."""
    if isinstance(tree, s.Conditional):
        yield tree.condition
    if isinstance(tree, s.Logic) and tree.operator == "or":
        yield from tree.operands
    for child in () if isinstance(tree, s.Comprehension) else s.children(tree):
        yield from _conditions(child)


def _outcome(scope: Scope, condition: s.Syntax) -> Any:
    try:
        return operators.attempt(scope.holds, condition)
    except RewriteError:  # it makes sense only in another branch
        return None


def _ranges(sizes: set[int]) -> list[list[int | None]]:
    return [[min(sizes), max(sizes)]]


def _beyond(sizes: set[int]) -> list[list[int | None]]:
    longer: list[int | None] = [max(sizes) + 1, None]
    return [[0, min(sizes) - 1], longer] if min(sizes) else [longer]


def _named(dtypes: Iterable[int]) -> list[str]:
    return [DataType(each).name.lower() for each in sorted(dtypes)]


def _plain(values: set[Any]) -> list[Any]:
    numbers = sorted(int(each) for each in values if isinstance(each, int))
    return [*numbers, *sorted(each for each in values if isinstance(each, str) and each != ABSENT)]
