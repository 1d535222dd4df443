"""The syntax tree of patterns and expressions, as written and not yet checked."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeVar

from rewrite.grammar.errors import Span


@dataclass(frozen=True, eq=False)
class Syntax:
    span: Span
    # Where a parameter or a named expression stood, if this was put in its place.
    via: Span | None = field(default=None, kw_only=True)

    @property
    def place(self) -> Span:
        return self.via or self.span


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
    """`name=value` among a call's arguments."""

    name: Name
    value: Syntax


@dataclass(frozen=True, eq=False)
class Enclosed(Keyword):
    """In a pattern: `(name = value)`."""


@dataclass(frozen=True, eq=False)
class Called(Syntax):
    """In a pattern: `value @ "layer1/*"`."""

    value: Syntax
    names: Syntax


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

    targets: tuple[Target, ...]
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

    targets: tuple[Target, ...]
    value: Syntax


Target = Name | Star | Maybe
T = TypeVar("T", bound=Syntax)
_LEAVES = (Name, Number, String)


def name_of(target: Target) -> Name:
    name = target if isinstance(target, Name) else target.value
    assert isinstance(name, Name)
    return name


def children(tree: Syntax) -> list[Syntax]:
    found: list[Syntax] = []
    for part in () if type(tree) in _LEAVES else vars(tree).values():
        if isinstance(part, Syntax):
            found.append(part)
        elif type(part) is tuple:
            found += [item for item in part if isinstance(item, Syntax)]
    return found


def walk(tree: Syntax) -> Iterator[Syntax]:
    """`tree` and all below it."""
    stack = [tree]
    while stack:
        yield (tree := stack.pop())
        stack.extend(children(tree))


def calls(*trees: Syntax) -> Iterator[Call]:
    return (part for tree in trees for part in walk(tree) if isinstance(part, Call))


def conjuncts(tree: Syntax) -> list[Syntax]:
    """The parts of `a and b and c`."""
    if isinstance(tree, Logic) and tree.operator == "and":
        return [part for operand in tree.operands for part in conjuncts(operand)]
    return [tree]


def mapped(tree: T, change: Callable[[Syntax], Syntax]) -> T:
    """`tree` with each of its children changed."""
    changed: dict[str, object] = {}
    for key, part in () if type(tree) in _LEAVES else vars(tree).items():
        if isinstance(part, Syntax):
            changed[key] = change(part)
        elif isinstance(part, tuple):
            changed[key] = tuple(change(x) if isinstance(x, Syntax) else x for x in part)
    return replace(tree, **changed) if changed else tree  # type: ignore[arg-type]


def structure(part: object) -> Hashable:
    """Equal for trees that say the same, wherever they are written."""
    if isinstance(part, Syntax):
        return type(part), *(
            structure(x) for k, x in vars(part).items() if k not in ("span", "via")
        )
    return tuple(map(structure, part)) if isinstance(part, tuple) else part
