"""A place where a rule's pattern fits, and what its guards make of it."""

from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from rewrite.engine.language import operators
from rewrite.engine.language.evaluate import Scope
from rewrite.engine.language.rule import Rule
from rewrite.engine.language.values import Overflow, Unknown, describe
from rewrite.engine.rewriting.miss import Cause, Miss
from rewrite.grammar import syntax as s


@dataclass(frozen=True)
class Match:
    rule: Rule
    value: ir.Value  # what the last line of `match:` matched
    roots: tuple[ir.Node, ...]  # its producer, then those of the rule's other lines
    nodes: tuple[ir.Node, ...]  # all matched nodes, producers first
    bindings: dict[str, Any]  # a name that only another alternative binds is missing
    misses: tuple[Miss, ...] = ()  # what a lenient matcher overlooked

    @property
    def root(self) -> ir.Node:
        return self.roots[0]

    def names(self) -> dict[str, Any]:
        return {name: self.bindings.get(name) for name in self.rule.variables}

    def scope(self) -> Scope:
        return Scope(self.names(), self.rule.lets, len(self.nodes))


def failed_guard(match: Match, scope: Scope) -> Miss | None:
    """The first of the rule's guards that does not hold."""
    for guard in match.rule.guards:
        if (verdict := operators.attempt(scope.holds, guard)) is not True:
            return _guard_miss(match, scope, guard, verdict)
    return None


def _guard_miss(match: Match, scope: Scope, guard: s.Syntax, verdict: Any) -> Miss:
    def words() -> str:
        parts = (
            guard.operands if isinstance(guard, s.Logic) and guard.operator == "and" else [guard]
        )
        part = next(p for p in parts if operators.attempt(scope.holds, p) is not True)
        values = ", ".join(f"{text} = {value}" for text, value in _operands(part, scope).items())
        why = f"cannot be decided: {verdict}" if isinstance(verdict, Unknown) else "is false"
        return f"`{_one_line(part)}` {why}" + (f", with {values}" if values else "")

    if isinstance(verdict, Unknown):
        cause = Cause.OVERFLOW if isinstance(verdict, Overflow) else Cause.UNKNOWN
        mend = "fix dynamic sizes with --input-shape, or guard on what is known"
        return Miss(cause, guard.span, match.root, words, mend if "size" in str(verdict) else "")
    if opset := _opset_wanted(guard, scope):
        return Miss(Cause.OPSET, guard.span, match.root, words, f"pass --opset {opset}", opset)
    return Miss(Cause.GUARD, guard.span, match.root, words, "widen the guard, if that is sound")


def _opset_wanted(guard: s.Syntax, scope: Scope) -> int | None:
    """N, if `opset(x) >= N` is all that fails in `guard`."""
    parts = guard.operands if isinstance(guard, s.Logic) and guard.operator == "and" else [guard]
    for part in parts:
        match part:
            case s.Compare(operators=(">=",), operands=(s.Call() as call, s.Number() as least)):
                others = (operators.attempt(scope.holds, p) for p in parts if p is not part)
                if call.callee.text == "opset" and all(each is True for each in others):
                    return int(least.value)
    return None


def _operands(tree: s.Syntax, scope: Scope) -> dict[str, str]:
    """The values of the names in `tree`, and of calls such as `rank(x)`."""
    found = {}
    stack = [tree]
    while stack:
        part = stack.pop()
        simple = isinstance(part, s.Call) and all(isinstance(a, s.Name) for a in part.arguments)
        if simple or isinstance(part, s.Name):
            used = part.arguments if isinstance(part, s.Call) else (part,)
            if all(each.span.text in scope.names for each in used):
                found[_one_line(part)] = describe(operators.attempt(scope.value, part))
        else:
            stack += reversed(part.arguments if isinstance(part, s.Call) else [*s.children(part)])
    return found


def _one_line(tree: s.Syntax) -> str:
    return " ".join(tree.span.text.split())
