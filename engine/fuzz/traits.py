"""What the text of a rule says about the values, sizes and opsets worth trying."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np

from rewrite.engine.fuzz.terms import Bound
from rewrite.engine.language import patterns as p
from rewrite.engine.language import values as v
from rewrite.engine.language.evaluate import Scope
from rewrite.engine.language.rule import Kind, Rule
from rewrite.engine.language.schemas import names_an_op
from rewrite.engine.ops import schemas
from rewrite.grammar import syntax as s
from rewrite.grammar.errors import RewriteError

_LARGEST_SIZE = 1 << 21
_LARGEST_BOUND = 1 << 14  # of a number in a rewrite that is tried as a size, such as a Slice's end


@dataclass(frozen=True)
class Traits:
    literals: tuple[float, ...]
    sizes: tuple[int, ...]
    listed: frozenset[str]
    opset: int  # the first that has every op of the rewrite
    opset_bounds: tuple[Bound, ...]  # that the guards set


@cache
def traits(rule: Rule) -> Traits:
    lines = rule.statements
    trees = (*rule.guards, *rule.assumptions, *rule.lets.values())
    conditions = [part for tree in trees for part in s.walk(tree)]
    parts = [*conditions, *(part for line in lines for part in s.walk(line))]
    literals = {number for part in parts for number in _closed(part)}
    sizes = {
        int(number)
        for part in conditions
        if isinstance(part, s.Compare) and _reads_sizes(rule, part)
        for inner in s.walk(part)
        for number in _closed(inner)
        if 4 < number <= _LARGEST_SIZE
    }
    for part in conditions:
        match part:
            case s.Binary(operator="%", right=s.Number(value=int(step))) if step > 1:
                sizes |= {(size // step + 1) * step for size in sizes if size > step}
    for pattern in p.walk(rule.pattern, *rule.others):
        match pattern:
            case p.Literal():
                literals.update(_numbers(pattern.value))
            case p.Node():
                literals.update(_numbers(tuple(pattern.attributes.values())))
    written = [
        n
        for t in p.walk(rule.pattern, *rule.others)
        if isinstance(t, p.Tensor)
        for n in _numbers(t.shape or ())
    ]
    sizes.update(int(n) for n in written if 4 < n <= _LARGEST_SIZE)
    numbers = (part.value for line in lines for part in s.walk(line) if isinstance(part, s.Number))
    sizes.update(n for n in numbers if isinstance(n, int) and 8 <= n <= _LARGEST_BOUND)
    calls = [part for part in parts if isinstance(part, s.Call)]
    listed = {
        argument.text
        for call in calls
        if call.callee.text == "elements" or (call.callee.text == "list" and call in conditions)
        for argument in call.arguments
        if isinstance(argument, s.Name)
    }
    histories = [schemas.history(("", call.callee.text)) for call in calls]
    opset = max((history[0].since_version for history in histories if history), default=0)
    bounds = tuple(bound for guard in rule.guards for bound in _opset_bounds(guard))
    return Traits(tuple(sorted(literals)), tuple(sorted(sizes)), frozenset(listed), opset, bounds)


def _opset_bounds(guard: s.Syntax) -> Iterator[Bound]:
    match guard:
        case s.Logic(operator="and"):
            for operand in guard.operands:
                yield from _opset_bounds(operand)
        case s.Compare(operands=(s.Call(callee=s.Name(text="opset")), s.Number(value=limit))):
            yield Bound(guard.operators[0], limit)


def _closed(tree: s.Syntax) -> Iterator[float]:
    """The expression's value, if it is a number that depends on no name, as in sqrt(2 / pi)."""
    if isinstance(tree, s.Number | s.Binary | s.Unary) or (
        isinstance(tree, s.Call) and not names_an_op(tree.callee.text)
    ):
        with suppress(v.Unknown, RewriteError, TypeError):
            if abs(number := v.scalar(Scope({}).value(tree))) < np.finfo(np.float64).max:
                yield number


def _reads_sizes(rule: Rule, tree: s.Syntax) -> bool:
    data = {name for name, variable in rule.variables.items() if variable.kind == Kind.DATUM}
    names = {part.text for part in s.walk(tree) if isinstance(part, s.Name)}
    return bool(names & {"shape", "size", "bytes", "len", *data})


def _numbers(datum: p.Datum) -> Iterator[float]:
    match datum:
        case int() | float():
            yield datum
        case p.Near():
            yield datum.value
        case p.OneOf():
            yield from _numbers(datum.options)
        case tuple():
            for item in datum:
                yield from _numbers(item)
