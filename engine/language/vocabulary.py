"""The names that a rule file gives and imports."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from rewrite.engine.language.expand import NamedExpression
from rewrite.engine.language.params import Param
from rewrite.engine.language.patterns import Op
from rewrite.engine.language.rule import DefinedOp
from rewrite.grammar import syntax as s
from rewrite.grammar.document import Scalar


@dataclass(frozen=True, eq=False)
class NamedPattern:
    """An entry of `patterns:`. The names in it mean what they do in its `home`."""

    name: s.Name
    parameters: tuple[str, ...]
    lines: tuple[s.Line, ...]
    home: Vocabulary = field(repr=False)


@dataclass(frozen=True, eq=False)
class Vocabulary:
    ops: dict[str, tuple[Op, ...]] = field(default_factory=dict)
    patterns: dict[str, NamedPattern] = field(default_factory=dict)
    expressions: dict[str, NamedExpression] = field(default_factory=dict)
    params: dict[str, Param] = field(default_factory=dict)
    defined: dict[Op, DefinedOp] = field(default_factory=dict)
    orders: list[tuple[Scalar, ...]] = field(default_factory=list)  # each `phases:`

    def tables(self) -> dict[str, dict[str, Any]]:
        """By their keys in a file."""
        return {
            "ops": self.ops,
            "patterns": self.patterns,
            "expressions": self.expressions,
            "params": self.params,
        }
