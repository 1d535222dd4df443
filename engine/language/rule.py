"""A checked rule, and a set of them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum
from typing import Any

import onnx_ir as ir

from rewrite.engine.language.expand import Expander
from rewrite.engine.language.patterns import Op, Pattern, Readers
from rewrite.grammar import document, syntax
from rewrite.grammar.errors import Span


class Phase(StrEnum):
    """The built-in ones, in the order in which they run."""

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


@dataclass(frozen=True)
class Steering:
    """What the author wants the fuzzer to try, besides all that it would."""

    sizes: tuple[int, ...] = ()
    dtypes: tuple[ir.DataType, ...] = ()
    values: tuple[tuple[str, float, float], ...] = ()  # a name, or "" for all, and a range

    def __add__(self, other: "Steering") -> "Steering":
        sizes, dtypes = self.sizes + other.sizes, self.dtypes + other.dtypes
        return Steering(sizes, dtypes, self.values + other.values)


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    span: Span  # of the name
    doc: str
    phase: str  # a Phase, or one of the user's own
    pattern: Pattern  # the last line of `match:`
    others: tuple[Pattern, ...]  # lines that the root does not lead to; each shares a value
    variables: dict[str, Variable]  # the names that guards and actions can use
    guards: tuple[syntax.Syntax, ...]  # `where:`
    lets: dict[str, syntax.Syntax]
    action: Rewrite | Fuse | Place
    equivalence: Equivalence
    examples: Examples
    written: document.Mapping = field(repr=False)  # the rule's YAML
    built_in: bool = False
    readers: Readers | None = None
    wishes: tuple[syntax.Syntax, ...] = ()  # `when:`, and the guards that ask for a name
    assumptions: tuple[syntax.Syntax, ...] = ()
    once: bool = False  # it leaves alone the nodes that it has made or fired at
    steering: Steering = field(default_factory=Steering)  # `fuzz:`
    # What all the files that are loaded together say.
    phases: tuple[str, ...] = field(default=tuple(Phase), repr=False)  # in order
    defined: "Mapping[Op, DefinedOp]" = field(default_factory=dict, repr=False)

    @property
    def conditions(self) -> tuple[syntax.Syntax, ...]:
        return *self.guards, *self.wishes, *self.assumptions

    @property
    def expressions(self) -> tuple[syntax.Syntax, ...]:
        """All that it computes."""
        cost = [self.action.cost] if isinstance(self.action, Place) else []
        return *self.conditions, *self.lets.values(), *self.statements, *cost

    @property
    def statements(self) -> tuple[syntax.Line, ...]:
        return self.action.lines if isinstance(self.action, Rewrite) else ()


@dataclass(frozen=True, eq=False)
class DefinedOp:
    """An entry of `define:`."""

    op: Op
    rule: Rule  # matches a node of the op, and rewrites it to the list of its outputs' meanings
    outputs: int
    defaults: dict[str, Any]  # of the attributes that it names; None where there is none
    required: frozenset[str]
    passes_on: tuple[Op, ...]  # the ops that are given its `**attrs`
    text: object  # equal for two definitions that say the same


@dataclass(frozen=True, eq=False)
class Devices:
    """A file's `devices:`, and what its prices may use."""

    section: document.Node
    expander: Expander


@dataclass(frozen=True)
class RuleSet:
    """Rules in file order, and what else their files say."""

    rules: tuple[Rule, ...] = ()
    devices: tuple[Devices, ...] = ()
    intrinsics: tuple[document.Node, ...] = ()
    defined: Mapping[Op, DefinedOp] = field(default_factory=dict)
    orders: tuple[tuple[document.Scalar, ...], ...] = ()  # each `phases:`
    params: Mapping[str, Span] = field(default_factory=dict)  # where each is declared
    imported: Mapping[str, str] = field(default_factory=dict)  # texts, by absolute path

    def without(self, names: Collection[str]) -> "RuleSet":
        return replace(self, rules=tuple(rule for rule in self.rules if rule.name not in names))
