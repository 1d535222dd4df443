"""Comparisons of small integers, such as axes, as logic. The solver is slow at their arithmetic."""

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.terms import INT, Formula, Term

MOST_VALUES = 25

Cases: TypeAlias = dict[int, Formula]  # for each value, when a number has it


def is_small(x: Formula) -> bool:
    low, high = t.bounds(x)
    return t.sort_of(x) == INT and type(low) is type(high) is int and high - low < MOST_VALUES


def _gathered(pairs: Iterable[tuple[int, Formula]]) -> Cases:
    ways: dict[int, list[Formula]] = {}
    for value, way in pairs:
        ways.setdefault(value, []).append(way)
    return {value: t.or_(*each) for value, each in ways.items()}


def _joined(join: Callable[[int, int], int], a: Cases, b: Cases) -> Cases:
    return _gathered((join(m, n), t.and_(x, y)) for m, x in a.items() for n, y in b.items())


@t.remembered
def _cases(x: Formula) -> Cases | None:
    if type(x) is int:
        return {x: True}
    if not is_small(x):
        return None
    if x.head == "apply":
        own = t.remade(x, list(map(as_logic, x.args)))
        return {n: t.make("=", (own, n), t.BOOL) for n in range(x.low, x.high + 1)}
    parts = [found for each in x.args[x.head == "ite" :] if (found := _cases(each))]
    if len(parts) < len(x.args) - (x.head == "ite"):
        return None
    match x.head:
        case "ite":
            condition, (a, b) = as_logic(x.args[0]), parts
            return {n: t.ite(condition, a.get(n, False), b.get(n, False)) for n in a | b}
        case "+":
            total: Cases = {x.data[0]: True}
            for factor, part in zip(x.data[1], parts, strict=True):
                total = _joined(operator.add, total, {factor * n: way for n, way in part.items()})
            return total
        case "mod" if type(x.args[1]) is int and x.args[1] > 0:
            return _joined(operator.mod, *parts)
    return None


@t.remembered
def as_logic(x: Formula) -> Formula:
    """An equal formula, which of a small unknown mostly asks only whether it is some number."""
    if type(x) is not Term or not x.args:
        return x
    if x.head == ">=" and (gap := _cases(x.args[0])):
        return t.some(way for n, way in gap.items() if n >= 0)
    if x.head == "=" and (a := _cases(x.args[0])) and (b := _cases(x.args[1])):
        return t.some(t.and_(way, b[n]) for n, way in a.items() if n in b)
    return t.remade(x, list(map(as_logic, x.args)))


def by_values(
    formulas: Sequence[Formula], check: Callable[[Sequence[Formula]], bool | None]
) -> bool | None:
    """Whether they can hold together, asked for each value of a small unknown in the first."""
    unknowns = Counter(
        part.serial for x in t.subterms(formulas[0]) for part in x.args if _is_unknown(part)
    )
    for chosen in (x for x in t.subterms(formulas[0]) if _is_unknown(x)):
        if unknowns[chosen.serial] == max(unknowns.values()):
            for value in range(chosen.low, chosen.high + 1):
                case = list(map(t.Substitution({chosen.serial: value}), formulas))
                if (answer := check(case)) is not False:
                    return answer
            return False
    return None


def _is_unknown(x: Formula) -> bool:
    return type(x) is Term and x.head == "apply" and is_small(x) and Term not in map(type, x.args)
