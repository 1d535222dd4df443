"""The matched graph and its replacement on one path, and what is left to prove of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rewrite.engine.language.values import Ref
from rewrite.engine.ops.call import Trait
from rewrite.engine.ops.schemas import Op
from rewrite.engine.prove.attributes import Stated
from rewrite.engine.prove.lazy.arrays import Lazy
from rewrite.engine.prove.lazy.dtypes import Type
from rewrite.engine.prove.lazy.lists import Dims
from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.paths import path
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
    reshapes: int = 0  # any shape of as many elements: 0 always, 1 for a `_`, 2 never


class Value(Ref):
    """A tensor of the graph. Its elements are worked out only if they are asked for."""

    def __init__(self, name: str, dtype: Type, dims: Dims, compute: Callable[[], Lazy]) -> None:
        object.__setattr__(self, "value", self)
        self.name, self.dtype, self.dims, self._compute = name, dtype, dims, compute
        self.node: Node | None = None
        self.constant = False  # whether a match needs it to be
        self.example: Any = None  # the number or the vector that the pattern has for it
        self.reshaping: tuple[Dims, Dims] | None = None  # the shapes, if `reshaping` made it
        self._data: Lazy | None = None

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
    corners: list[Corner] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # what had to be left unknown
    loose: set[str] = field(default_factory=set)  # the fields of `precision` that mattered

    def oblige(self, condition: Formula, reason: str) -> None:
        if condition is False:
            raise Unproved(reason)
        if condition is not True:
            self.obligations.append((condition, reason))


def graph() -> Graph:
    return path().store(Graph)
