"""The matched graph and its replacement on one path, and what is left to prove of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from rewrite.engine.language.values import Ref
from rewrite.engine.ops.call import Trait
from rewrite.engine.ops.schemas import Op
from rewrite.engine.prove.attributes import Stated
from rewrite.engine.prove.lazy.arrays import Lazy
from rewrite.engine.prove.lazy.dtypes import Type
from rewrite.engine.prove.lazy.lists import Dims
from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.paths import Unsupported, path
from rewrite.engine.prove.logic.terms import Formula


class Unproved(Exception):
    """A step of the proof fails. Where `against` all hold, the rule may be wrong."""

    def __init__(self, reason: str, *against: Formula) -> None:
        super().__init__(reason)
        self.against = against


@dataclass(frozen=True)
class Precision:
    """A proof that looks less closely has fewer cases, and holds all the same."""

    real: bool = False  # floats are real numbers
    formulas: bool = False  # else an elementwise op is just some function
    thorough: bool = True  # whether the exact solver is asked too
    sources: bool = False  # else a value is any, if the rule names nothing that it is made from
    axes: bool = False  # each set of axes that is reduced is a case
    reshapes: int = 0  # any shape of as many elements: 0 always, 1 for a `_`, 2 never

    def closer(self, loose: set[str]) -> Precision:
        """In the one of these fields that adds the fewest cases."""
        name = next(x for x in ("formulas", "sources", "axes", "reshapes") if x in loose)
        more: Any = self.reshapes + 1 if name == "reshapes" else True
        return replace(self, **{name: more})


class Value(Ref):
    """A tensor of the graph. Its elements are worked out only if they are asked for."""

    def __init__(self, name: str, dtype: Type, dims: Dims, compute: Callable[[], Lazy]) -> None:
        object.__setattr__(self, "value", self)
        self.name, self.dtype, self.dims, self._compute = name, dtype, dims, compute
        self.node: Node | None = None
        self.constant = False  # whether a match needs it to be
        self.example: Any = None  # the number or the vector that the pattern has for it
        self.number: Any = None  # what every element is, if the pattern says so
        self.reshaping: tuple[Dims, Dims] | None = None  # the shapes, if `reshaping` made it
        self._data: Lazy | None = None

    @staticmethod
    def of(name: str, array: Lazy) -> Value:
        return Value(name, array.dtype, array.dims, lambda: array)

    def size(self) -> Formula:
        """A node that only reorders the elements keeps their number."""
        node = self.node
        if (
            node
            and node.inputs[0]
            and (node.op[1] == "Transpose" or Trait.RESHAPES in node.call.traits)
        ):
            return node.inputs[0].size()
        return t.product(self.dims.padded(0))

    def fill(self, compute: Callable[[], Lazy]) -> None:
        self._compute = compute

    def data(self) -> Lazy:
        if self._data is None:
            with path().apart():
                self._data = self._compute()
        return self._data


class Container(Value):
    """A sequence, or an optional. Its `dtype` is that of its members."""

    def __init__(self, name: str, dtype: Type, kind: str, members: list[Lazy]) -> None:
        object.__setattr__(self, "value", self)
        self.name, self.dtype, self.kind, self.members = name, dtype, kind, members
        self.node, self.constant, self.reshaping = None, False, None

    def __getattr__(self, name: str) -> Any:
        raise Unsupported("a sequence or an optional is used as a tensor")


@dataclass(eq=False)
class Node:
    op: Op
    inputs: list[Value | None]
    stated: Stated
    matched: bool
    outputs: list[Value] = field(default_factory=list)
    loose: bool = False  # its shape is any of as many elements

    @property
    def call(self) -> Any:
        return self.stated.call


@dataclass(eq=False)
class Corner:
    """What a node must meet for its entry to model it, though it may run otherwise too."""

    node: Node
    problem: str
    condition: Formula
    carried: bool = False  # a new node of the op is in the corner just when this one is


@dataclass
class Graph:
    precision: Precision = Precision()
    built_in: bool = False
    leaves: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    replaced: list[Value] = field(default_factory=list)
    obligations: list[tuple[Formula, str]] = field(default_factory=list)
    axes: list[Formula] = field(default_factory=list)  # that nodes work along, from the front
    corners: list[Corner] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # what had to be left unknown
    loose: set[str] = field(default_factory=set)  # the fields of `precision` that mattered

    def axis(self, axis: Formula) -> Formula:
        """Equal axes are written alike, and so then are most indices."""
        if type(axis := path().resolved(axis)) is not t.Term:
            return axis
        for other in map(path().resolved, self.axes):
            if t.same(other, axis) or path().knowledge.evident(t.equal(axis, other)):
                return other
        self.axes.append(axis)
        return axis

    def join_axes(self) -> None:
        """Those that have since become equal."""
        earlier, self.axes = self.axes, []
        for axis in map(path().resolved, earlier):
            if not t.same(axis, first := self.axis(axis)) and not axis.names & t.names_of(first):
                path().replace(axis, first)

    def oblige(self, condition: Formula, reason: str) -> None:
        if condition is False:
            raise Unproved(reason)
        if condition is not True:
            self.obligations.append((condition, reason))


def graph() -> Graph:
    return path().store(Graph)
