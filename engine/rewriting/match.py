"""A place where a rule's pattern fits, and what its guards make of it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import onnx_ir as ir

from rewrite.engine.language import operators
from rewrite.engine.language.evaluate import Scope
from rewrite.engine.language.rule import Rule
from rewrite.engine.language.values import Dynamic, Overflow, Unknown, describe
from rewrite.engine.rewriting.miss import Cause, Miss
from rewrite.grammar import syntax as s


@dataclass(slots=True)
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


def failed_guard(match: Match, scope: Scope, wishes: bool = True) -> Miss | None:
    """The first of the rule's conditions that keeps it from firing. `wishes` are its `when:`."""
    rule = match.rule
    for guard in (*rule.guards, *rule.wishes) if wishes else rule.guards:
        if (verdict := operators.attempt(scope.holds, guard)) is not True:
            return _guard_miss(match, scope, guard, verdict)
    for each in rule.assumptions:
        if operators.attempt(scope.holds, each) is False:
            return Miss(Cause.ASSUMPTION, each.place, match.root, partial(_worded, each, scope))
    return None


def open_assumptions(match: Match, scope: Scope) -> tuple[s.Syntax, ...]:
    """Those that only the author vouches for here."""
    return tuple(x for x in match.rule.assumptions if operators.attempt(scope.holds, x) is not True)


def _guard_miss(match: Match, scope: Scope, guard: s.Syntax, verdict: Any) -> Miss:
    cause, mend, opset = Cause.GUARD, "widen the guard, if that is sound", None
    if isinstance(verdict, Dynamic):
        cause = Cause.DYNAMIC
        mend = "if you can vouch for it, move it to 'assume:'; or fix the size with --input-shape"
    elif isinstance(verdict, Unknown):
        cause, mend = Cause.OVERFLOW if isinstance(verdict, Overflow) else Cause.UNKNOWN, ""
    elif opset := _opset_wanted(guard, scope):
        cause = Cause.OPSET
    return Miss(cause, guard.place, match.root, partial(_worded, guard, scope), mend, opset)


def _opset_wanted(guard: s.Syntax, scope: Scope) -> int | None:
    """N, if `opset(x) >= N` is what fails in `guard`, or among that."""
    for part in s.conjuncts(guard):
        match part:
            case s.Compare(
                operators=(">=" | ">" as symbol,),
                operands=(s.Call(callee=s.Name(text="opset")), s.Number(value=int(least))),
            ) if operators.attempt(scope.holds, part) is False:
                return least + (symbol == ">")
    return None


def _worded(guard: s.Syntax, scope: Scope) -> str:
    """The part of `guard` that fails, with the named expression that it stands in, if any."""
    verdict, part, named = operators.attempt(scope.holds, guard), guard, guard.via
    while isinstance(part, s.Logic) and part.operator == "and":
        verdicts = ((each, operators.attempt(scope.holds, each)) for each in part.operands)
        part = next(
            each for each, own in verdicts if own is not True and bool(own) == bool(verdict)
        )
        named = named or part.via
    why = f"cannot be decided: {verdict}" if isinstance(verdict, Unknown) else "is false"
    inner = f", where it asks `{part.span.words}`" if named not in (None, part.span) else ""
    values = ", ".join(f"{text} = {value}" for text, value in _operands(part, scope).items())
    return f"`{(named or part.span).words}` {why}{inner}" + (f", with {values}" if values else "")


def _operands(tree: s.Syntax, scope: Scope) -> dict[str, str]:
    """The values of the names and parameters in `tree`, and of calls such as `rank(x)`."""
    found = {}
    stack = [tree]
    while stack:
        part = stack.pop()
        used = part.arguments if isinstance(part, s.Call) else (part,)
        if part.via == part.span or all(
            isinstance(each, s.Name) and each.text in scope.names for each in used
        ):
            found[part.span.words] = describe(operators.attempt(scope.value, part))
        else:
            stack += reversed(part.arguments if isinstance(part, s.Call) else [*s.children(part)])
    return found
