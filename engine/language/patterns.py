"""Checked patterns. Names are resolved, so a pattern is a graph: `c` used twice is one object.

Patterns compare by identity. A recursive named pattern makes a cycle through its `Use`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TypeVar

import onnx_ir as ir

from rewrite.engine.ops import schemas
from rewrite.grammar.errors import Span

Op = schemas.Op


@dataclass(frozen=True, eq=False)
class Bind:
    """In a shape or an attribute: anything, bound to `name` unless that is None (`_`)."""

    name: str | None


@dataclass(frozen=True, eq=False)
class BindMany:
    """In a shape or a list: any number of items (`...`), bound as a list by `*name`."""

    name: str | None


@dataclass(frozen=True, eq=False)
class BindIfRead(Bind):
    """An output that is absent unless something reads it: `mask?`. For `none`, nothing may."""

    refused: bool = False


@dataclass(frozen=True, eq=False)
class Near:
    """A number that equals `value` to within `tolerance`, half of its last written digit."""

    value: float
    tolerance: float


@dataclass(frozen=True, eq=False)
class OneOf:
    """In an attribute: `"constant" | "edge"`."""

    options: tuple[Datum, ...]


# What an attribute, a shape or a literal constant is matched with. A tuple stands for a list.
Datum = int | float | str | Bind | BindMany | Near | OneOf | tuple["Datum", ...]


@dataclass(frozen=True, eq=False)
class Tensor:
    """Any value that fits: `x`, `_`, `const float[N, 3, ...] w`."""

    span: Span
    name: str | None = None
    const: bool = False
    dtypes: frozenset[ir.DataType] | None = None
    shape: tuple[Datum, ...] | None = None
    called: tuple[str, ...] = ()  # from `x @ "input*"`: the value's name fits one of these


@dataclass(frozen=True, eq=False)
class Literal:
    """A constant: of any shape with every element `1` or `near(1.41)`, or the vector `[0, -1]`."""

    span: Span
    value: int | float | Near | tuple[Datum, ...]


@dataclass(frozen=True, eq=False)
class Named:
    """A value that fits `tensor`, which may name it, and `pattern` too: `c = Conv(...)`."""

    span: Span
    tensor: Tensor
    pattern: Pattern


@dataclass(frozen=True, eq=False)
class Choice:
    span: Span
    options: tuple[Pattern, ...]


@dataclass(frozen=True, eq=False)
class Optional:
    """An input that may be absent: `b?`. For `none`, which must be, `pattern` has no options."""

    span: Span
    pattern: Pattern


@dataclass(frozen=True, eq=False)
class Rest:
    """Any number of inputs, each fitting `tensor`, whose name binds the list: `*xs`.

    After `*parts = Split(x)`, `*parts` has that node as `source`: those outputs, in order.
    """

    span: Span
    tensor: Tensor
    source: Node | None = None


@dataclass(frozen=True, eq=False)
class Node:
    """A node, in today's form of its op. As a pattern for a value it is the node's first output.

    Attributes not in `attributes` must be at their defaults unless `rest` is set.
    """

    span: Span
    ops: tuple[Op, ...]  # empty for `Any`; (domain, "Any") is any op of that domain
    inputs: tuple[Input, ...]
    attributes: dict[str, Datum]
    attribute_spans: dict[str, Span]
    rest: Bind | None  # `**attrs` or `**_`
    label: str | None = None  # "Any" or a name from `ops:`, if `rewrite:` makes that op again
    outputs: tuple[Bind | BindMany, ...] = ()  # from `a, b = Split(x)` or `a, *rest = Split(x)`
    called: tuple[str, ...] = ()  # from `Conv(...) @ "stem/*"`: the node's name fits one of these

    @cached_property
    def op_set(self) -> frozenset[Op]:
        return frozenset(self.ops)


@dataclass(frozen=True, eq=False)
class Output:
    """The output of `node` that is bound to `name`."""

    span: Span
    node: Node
    name: str


@dataclass(eq=False)
class Use:
    """A pattern from `patterns:` with its arguments put in.

    `fresh` are the names, such as "b#3", that belong to one use and are forgotten outside it. In a
    recursive pattern `body` leads back to this same object, and each level has its own `fresh`.
    """

    span: Span
    name: str
    arguments: tuple[Pattern, ...]
    body: Pattern = field(init=False, repr=False)
    fresh: set[str] = field(default_factory=set)
    recursive: bool = False


@dataclass(frozen=True, eq=False)
class Readers:
    """`*results = readers(value, pattern)`, as a rule's last line. Its `pattern` is the rule's."""

    span: Span
    results: str
    value: str
    complete: bool  # for `all_readers`: nothing else may read the value
    own: frozenset[str]  # the names that are lists, with an item for each reader
    shared: tuple[Pattern, ...]  # what all readers have in common


Pattern = Tensor | Literal | Named | Choice | Node | Output | Use
Input = Pattern | Optional | Rest
P = TypeVar("P", bound=Input)


def parts(pattern: Input) -> tuple[Input, ...]:
    """The patterns directly below `pattern`."""
    match pattern:
        case Node():
            return pattern.inputs
        case Tensor():
            return ()
        case Named():
            return pattern.tensor, pattern.pattern
        case Choice():
            return pattern.options
        case Output():
            return (pattern.node,)
        case Use():
            return (pattern.body,)
        case Optional():
            return (pattern.pattern,)
        case Rest():
            return (pattern.tensor, pattern.source) if pattern.source else (pattern.tensor,)
    return ()


def walk(*roots: Input, stop: Collection[Input] = ()) -> Iterator[Input]:
    """Each pattern at or below `roots` once, but for those in `stop` and what only they lead to."""
    seen = set(stop)
    stack = list(reversed(roots))
    while stack:
        if (pattern := stack.pop()) not in seen:
            seen.add(pattern)
            yield pattern
            stack.extend(reversed(parts(pattern)))


def input_counts(inputs: Collection[Input]) -> tuple[int, int | None]:
    """The fewest and the most inputs that these stand for."""
    least = sum(not isinstance(each, Optional | Rest) for each in inputs)
    return least, None if any(isinstance(each, Rest) for each in inputs) else len(inputs)


def is_open(op: Op) -> bool:
    """Whether `op` stands for any op of a domain."""
    return op[1] == "Any"


def fits_name(name: str | None, wanted: Collection[str]) -> bool:
    """Whether `name` is one of `wanted`, in which `*` is any text and `?` any character."""
    return any(fnmatchcase(name or "", each.replace("[", "[[]")) for each in wanted)


def op_name(op: Op) -> str:
    return ".".join(op) if op[0] else op[1]
