"""The syntax tree of patterns and expressions, as written and not yet checked."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from rewrite.grammar.errors import Span


@dataclass(frozen=True, eq=False)
class Syntax:
    span: Span


@dataclass(frozen=True, eq=False)
class Name(Syntax):
    text: str


@dataclass(frozen=True, eq=False)
class Number(Syntax):
    value: int | float
    text: str


@dataclass(frozen=True, eq=False)
class String(Syntax):
    value: str


@dataclass(frozen=True, eq=False)
class Dots(Syntax):
    """`...`, in a shape or an index."""


@dataclass(frozen=True, eq=False)
class ListOf(Syntax):
    items: tuple[Syntax, ...]


@dataclass(frozen=True, eq=False)
class Star(Syntax):
    """`*value`"""

    value: Syntax


@dataclass(frozen=True, eq=False)
class DoubleStar(Syntax):
    """`**value`"""

    value: Syntax


@dataclass(frozen=True, eq=False)
class Keyword(Syntax):
    """`name=value` among a call's arguments; in a pattern also `(name = value)`."""

    name: Name
    value: Syntax


@dataclass(frozen=True, eq=False)
class Call(Syntax):
    """`callee(arguments)`; the callee may be dotted, as in `com.microsoft.Gelu`."""

    callee: Name
    arguments: tuple[Syntax, ...]


@dataclass(frozen=True, eq=False)
class Unary(Syntax):
    operator: str
    operand: Syntax


@dataclass(frozen=True, eq=False)
class Binary(Syntax):
    operator: str
    left: Syntax
    right: Syntax


@dataclass(frozen=True, eq=False)
class Compare(Syntax):
    """A chain such as `0 <= a < n`."""

    operators: tuple[str, ...]
    operands: tuple[Syntax, ...]


@dataclass(frozen=True, eq=False)
class Logic(Syntax):
    operator: str  # "and" or "or"
    operands: tuple[Syntax, ...]


@dataclass(frozen=True, eq=False)
class Conditional(Syntax):
    then: Syntax
    condition: Syntax
    otherwise: Syntax


@dataclass(frozen=True, eq=False)
class Slice(Syntax):
    start: Syntax | None
    stop: Syntax | None
    step: Syntax | None


@dataclass(frozen=True, eq=False)
class Index(Syntax):
    value: Syntax
    subscripts: tuple[Syntax, ...]


@dataclass(frozen=True, eq=False)
class Clause(Syntax):
    """`for targets in source if condition ...`"""

    targets: tuple[Name | Star, ...]
    source: Syntax
    conditions: tuple[Syntax, ...]


@dataclass(frozen=True, eq=False)
class Comprehension(Syntax):
    element: Syntax
    clauses: tuple[Clause, ...]


@dataclass(frozen=True, eq=False)
class Declaration(Syntax):
    """In a pattern: `const float[N, 3] w` has the words const and float, a shape and a name."""

    words: tuple[Name, ...]
    shape: ListOf | None
    name: Name | None


@dataclass(frozen=True, eq=False)
class Choice(Syntax):
    """In a pattern: `p | q`."""

    options: tuple[Syntax, ...]


@dataclass(frozen=True, eq=False)
class Maybe(Syntax):
    """In a pattern: `b?`."""

    value: Syntax


@dataclass(frozen=True, eq=False)
class Line(Syntax):
    """`a, b = value`, or a bare value."""

    targets: tuple[Name | Star, ...]
    value: Syntax


def children(tree: Syntax) -> Iterator[Syntax]:
    for part in vars(tree).values():
        if isinstance(part, Syntax):
            yield part
        elif isinstance(part, tuple):
            yield from (item for item in part if isinstance(item, Syntax))


def walk(tree: Syntax) -> Iterator[Syntax]:
    """`tree` and all below it."""
    stack = [tree]
    while stack:
        yield (tree := stack.pop())
        stack.extend(children(tree))
