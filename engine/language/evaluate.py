"""Evaluate guards, `let`s, costs and rewrites on the bindings of one match."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rewrite.engine.language import operators
from rewrite.engine.language import values as v
from rewrite.engine.language.dtypes import DTYPES, FAMILIES
from rewrite.engine.language.functions import FUNCTIONS
from rewrite.engine.language.functions.callers import CallersCall
from rewrite.engine.language.values import Unknown
from rewrite.grammar import syntax as s
from rewrite.grammar.errors import RewriteError

NAMED_CONSTANTS: dict[str, Any] = {
    **DTYPES,
    **{name: sorted(members) for name, members in FAMILIES.items()},
    "true": True,
    "True": True,
    "false": False,
    "False": False,
    "none": None,
    "None": None,
    "inf": math.inf,
    "pi": math.pi,
}

Locals = Mapping[str, Any]
_NAMED = (s.Keyword, s.DoubleStar)


class Scope:
    """The names of one match. A `let` is computed when it is first read.

    `value` and `holds` raise Unknown where the graph leaves the answer open, and RewriteError
    where the expression is ill-typed.
    """

    def __init__(
        self, names: dict[str, Any], lets: Mapping[str, s.Syntax] | None = None, matched: int = 0
    ) -> None:
        self.matched = matched
        self.names = names
        self.lets = lets or {}
        self.steps = 0

    def value(self, tree: s.Syntax) -> Any:
        with np.errstate(all="ignore"):
            return self._value(tree, {})

    def holds(self, guard: s.Syntax) -> bool:
        verdict = self.value(guard)
        try:
            return v.truth(verdict)
        except TypeError as error:
            raise RewriteError(f"cannot compute this: {error}", guard.span) from None

    def call(self, tree: s.Call, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if isinstance(tree, CallersCall):
            return tree.run(arguments, keywords)
        return FUNCTIONS[tree.callee.text].run(*arguments, **keywords)

    def _value(self, tree: s.Syntax, local: Locals) -> Any:
        try:
            value = self._compute(tree, local)
        except TypeError as error:
            raise RewriteError(f"cannot compute this: {error}", tree.span) from None
        except (ArithmeticError, LookupError, ValueError) as error:
            raise Unknown(f"{tree.span.words}: {error}") from None
        if isinstance(value, Unknown):
            raise value
        if type(value) is list and not isinstance(tree, s.Name):
            v.check_nested(value)
        return value

    def _maybe(self, tree: s.Syntax, local: Locals) -> Any:
        return operators.attempt(self._value, tree, local)

    def _compute(self, tree: s.Syntax, local: Locals) -> Any:
        match tree:
            case s.Name():
                return local[tree.text] if tree.text in local else self._lookup(tree.text)
            case s.Number() | s.String():
                return tree.value
            case s.Call():
                return self._call(tree, local)
            case s.Compare():
                return self._compare(tree, local)
            case s.Binary():
                left, right = self._value(tree.left, local), self._value(tree.right, local)
                if isinstance(tree.left, s.Number):
                    left = operators.beside(left, right)
                if isinstance(tree.right, s.Number):
                    right = operators.beside(right, left)
                return operators.arithmetic(tree.operator, left, right)
            case s.Logic():
                combine = operators.every if tree.operator == "and" else operators.some
                return combine(self._maybe(operand, local) for operand in tree.operands)
            case s.Unary(operator="not"):
                return not v.truth(self._value(tree.operand, local))
            case s.Unary():
                operand = self._value(tree.operand, local)
                if isinstance(operand, list):
                    raise TypeError("a list has no sign")
                return operators.arithmetic("*", operand, -1 if tree.operator == "-" else 1)
            case s.Conditional():
                holds = v.truth(self._value(tree.condition, local))
                return self._value(tree.then if holds else tree.otherwise, local)
            case s.ListOf():
                return self._spread(tree.items, local)
            case s.Comprehension():
                return [self._maybe(tree.element, each) for each in self._loop(tree.clauses, local)]
            case s.Index():
                subscripts = [self._value(each, local) for each in tree.subscripts]
                return operators.index(self._value(tree.value, local), subscripts)
            case s.Slice():
                bounds = (tree.start, tree.stop, tree.step)
                return slice(*(part and v.integer(self._value(part, local)) for part in bounds))
            case s.Dots():
                return ...
        raise TypeError("it has no value")

    def _lookup(self, name: str) -> Any:
        if name not in self.names:
            if name not in self.lets:
                return NAMED_CONSTANTS[name]
            self.names[name] = self._maybe(self.lets[name], {})
        return self.names[name]

    def _compare(self, tree: s.Compare, local: Locals) -> Any:
        operands = [self._value(operand, local) for operand in tree.operands]
        if len(operands) == 2:
            return operators.compare(tree.operators[0], *operands)
        links = zip(tree.operators, operands, operands[1:], strict=False)
        answers = [operators.attempt(operators.compare, *link) for link in links]
        if any(isinstance(answer, v.Array) for answer in answers):
            masks = np.broadcast_arrays(*(v.array(answer).data for answer in answers))
            return v.stored(np.logical_and.reduce(masks))
        return operators.every(answers)

    def _call(self, tree: s.Call, local: Locals) -> Any:
        positional = [a for a in tree.arguments if not isinstance(a, _NAMED)]
        if tree.callee.text == "matched":
            return self.matched
        if tree.callee.text == "known":
            return self.call(tree, [self._maybe(each, local) for each in positional], {})
        keywords: dict[str, Any] = {}
        for argument in tree.arguments if len(positional) < len(tree.arguments) else ():
            if isinstance(argument, s.DoubleStar):
                # What is written by name wins over what `**attrs` carries.
                keywords = {**(self._value(argument.value, local) or {}), **keywords}
            elif isinstance(argument, s.Keyword):
                keywords[argument.name.text] = self._value(argument.value, local)
        return self.call(tree, self._spread(positional, local), keywords)

    def _spread(self, trees: tuple[s.Syntax, ...] | list[s.Syntax], local: Locals) -> list[Any]:
        values = []
        for tree in trees:
            if not isinstance(tree, s.Star):
                values.append(self._value(tree, local))
            elif (many := self._value(tree.value, local)) is not None:
                values += v.items(many)
        self._spend(len(values))
        return values

    def _loop(self, clauses: tuple[s.Clause, ...], local: Locals) -> Iterator[Locals]:
        if not clauses:
            yield local
            return
        clause = clauses[0]
        names = [target.text for target in clause.targets if isinstance(target, s.Name)]
        for item in v.items(self._value(clause.source, local)):
            self._spend(1)
            parts = v.items(item) if len(names) > 1 else [item]
            inner = {**local, **dict(zip(names, parts, strict=True))}
            if all(v.truth(self._value(condition, inner)) for condition in clause.conditions):
                yield from self._loop(clauses[1:], inner)

    def _spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > v.MAX_ITEMS:
            raise OverflowError(f"over the limit of {v.MAX_ITEMS} steps")
