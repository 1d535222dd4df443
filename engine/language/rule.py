"""A checked rule, and a set of them."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum

from rewrite.engine.language.patterns import Pattern
from rewrite.grammar import document, syntax
from rewrite.grammar.errors import Span


class Phase(StrEnum):
    """In the order in which they run."""

    FOLD = "fold"
    FUSE = "fuse"
    LATE = "late"
    LOWER = "lower"
    PLACE = "place"


class Kind(Enum):
    """What a name in `match:` stands for."""

    VALUE = "a value"
    CONSTANT = "a constant"
    VALUES = "a list of values"
    DATUM = "an attribute or a size"
    ATTRIBUTES = "the other attributes"
    OP = "an op"


@dataclass(frozen=True)
class Variable:
    kind: Kind
    span: Span  # where it is first bound


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float


Equivalence = str | Tolerance  # "exact", "rounding", "quantized" or a stated approximation


@dataclass(frozen=True)
class Rewrite:
    """A line that assigns a matched name replaces that value; a bare last line, the root."""

    lines: tuple[syntax.Line, ...]


@dataclass(frozen=True)
class Fuse:
    function: str  # "_" keeps the name of the last matched node that is fused, or else the root's


@dataclass(frozen=True)
class Place:
    device: document.Scalar
    cost: syntax.Syntax


@dataclass(frozen=True)
class Examples:
    """Models in ONNX text on which the rule must fire, and must not."""

    match: tuple[document.Scalar, ...] = ()
    reject: tuple[document.Scalar, ...] = ()


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    span: Span  # of the name
    doc: str
    phase: Phase
    pattern: Pattern  # the last line of `match:`
    others: tuple[Pattern, ...]  # lines that the root does not lead to; each shares a value
    variables: dict[str, Variable]  # the names that guards and actions can use
    guards: tuple[syntax.Syntax, ...]
    lets: dict[str, syntax.Syntax]
    action: Rewrite | Fuse | Place
    equivalence: Equivalence
    examples: Examples
    written: document.Mapping = field(repr=False)  # the rule's YAML
    built_in: bool = False


@dataclass(frozen=True)
class RuleSet:
    """Rules in file order, and the `devices:` and `intrinsics:` sections of the same files."""

    rules: tuple[Rule, ...] = ()
    devices: tuple[document.Node, ...] = ()
    intrinsics: tuple[document.Node, ...] = ()

    def without(self, names: Collection[str]) -> "RuleSet":
        return replace(self, rules=tuple(rule for rule in self.rules if rule.name not in names))
