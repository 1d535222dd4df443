"""The conditions that a mend is made of, and the terms that it may set a bound to."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations, permutations
from typing import Any

from onnx_ir import DataType

from rewrite.engine.language import values as v
from rewrite.engine.language.dtypes import FAMILIES

_OF_CONSTANTS = (
    *("all({0} > 0)", "all({0} >= 0)", "all({0} < 0)", "all({0} <= 0)", "all({0} != 0)"),
    *("all({0} == 0)", "all({0} == 1)", "all({0} >= 1)", "all({0} <= 1)", "all(abs({0}) <= 1)"),
    *("all(isfinite({0}))", "all({0} % 1 == 0)", "all({0} % 2 == 0)", "all({0} % 2 == 1)"),
    *("all({0} == lowest(dtype({0})))", "all(log2(abs({0})) % 1 == 0)", "min({0}) == max({0})"),
    *("all(any({0}, [-1]))", "all(any({0} == 0, [-1]))", "list({0}) == sorted({0})"),
    "len(unique({0})) == len({0})",
)
_OF_LISTS = (
    *("{0} == sorted({0})", "{0} == range(len({0}))", "{0}[-1] == len({0}) - 1", "{0}[0] == 0"),
    *("all(item == 0 for item in {0})", "all(item == 1 for item in {0})", "min({0}) == max({0})"),
    *("{0} == argsort({0})", "{0}[:len({0}) // 2] == {0}[len({0}) // 2:]"),
)
_OF_TWO_VALUES = ("shape({0}) == shape({1})", "rank({0}) == rank({1})")
_OF_AXES = ("{0} % rank({1}) == rank({1}) - 1", "{0} % rank({1}) != rank({1}) - 1")
_MOST = 8  # names of one kind that are paired


@dataclass
class Names:
    """What a rule's names, and the attributes in its `**attrs`, turned out to stand for."""

    values: list[str] = field(default_factory=list)
    constants: list[str] = field(default_factory=list)  # in every case
    numbers: list[str] = field(default_factory=list)
    lists: list[str] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    several: list[str] = field(default_factory=list)  # lists of values, or of other things
    optional: list[str] = field(default_factory=list)


def names_of(cases: Sequence[dict[str, Any]], constants: set[str]) -> Names:
    seen: dict[str, list[Any]] = {}
    for name, bound in (pair for case in cases for pair in case.items()):
        if isinstance(bound, dict):
            for key in bound:
                stated = (case[name][key] if case[name] is not None else None for case in cases)
                seen.setdefault(f"{name}[{json.dumps(key)}]", _known(stated))
        else:
            seen.setdefault(name, []).append(bound)
    names = Names()
    for name, found in seen.items():
        first = next((each for each in found if each is not None and each != []), None)
        names.optional += [name] * any(each is None for each in found)
        if isinstance(first, v.Ref):
            names.values.append(name)
            names.constants += [name] * (name in constants)
        elif isinstance(first, v.Array):
            names.constants.append(name)
        elif isinstance(first, list):
            (names.lists if isinstance(first[0], int) else names.several).append(name)
        elif first is not None and not isinstance(first, v.Unknown):
            (names.words if isinstance(first, str) else names.numbers).append(name)
    return names


def _known(stated: Iterator[Any]) -> list[Any]:
    found: list[Any] = []
    with suppress(v.Unknown):
        found.extend(stated)
    return found


def measures(names: Names) -> Iterator[str]:
    """Whole numbers, which may get a bound."""
    yield from names.numbers
    yield from (f"{a} * {b}" for a, b in combinations(names.numbers[:4], 2))
    for x in names.values:
        yield from (f"shape({x})[{axis}]" for axis in _axes(names))
        yield from (f"rank({x})", f"size({x})", f"max(shape({x}))")
        yield from (f"shape({x})[{axis}]" for axis in (-1, 0, 1, -2))
    for c in names.constants:
        yield from (f"max({c})", f"min({c})", f"max(abs({c}))")
    for items in names.lists:
        yield from (f"len({items})", f"max({items})", f"min({items})", f"prod({items})")
    yield from (f"len({items})" for items in names.several)
    yield from (f"opset({x})" for x in names.values[:1])


def kinds(names: Names) -> Iterator[str]:
    """Terms with a few values, some of which may be ruled out."""
    yield from (f"dtype({x})" for x in names.values)
    yield from (f"op({x})" for x in names.values)
    yield from names.words


def spelt(value: Any) -> str:
    return value.name.lower() if isinstance(value, DataType) else json.dumps(value)


def conditions(names: Names, steps: Sequence[int]) -> Iterator[str]:
    """`steps` are the rule's own numbers, of which a size may have to be a multiple."""
    for name in names.optional:
        yield from (f"not present({name})", f"present({name})")
    for x in names.values:
        yield from (f"dtype({x}) in {family}" for family in FAMILIES)
    for a, b in combinations(names.values[:_MOST], 2):
        yield from (each.format(a, b) for each in _OF_TWO_VALUES)
        yield f"dtype({a}) == dtype({b})"
    for a, b in permutations(names.values[:_MOST], 2):
        yield from (f"fits({a}, {b})", f"holds(dtype({a}), dtype({b}))", f"rank({a}) <= rank({b})")
    yield from (each.format(c) for c in names.constants for each in _OF_CONSTANTS)
    for a, b in permutations(names.constants[:_MOST], 2):
        yield from (f"all({a} <= {b})", f"all({a} < {b})", f"all({a} == {b})")[: 2 + (a < b)]
    yield from (each.format(items) for items in names.lists for each in _OF_LISTS)
    yield from (f"{a} == {b}" for a, b in combinations(names.lists[:_MOST], 2))
    last = [f"shape({x})[{axis}]" for x in names.values[:2] for axis in (*_axes(names), -1)]
    for size in (*names.numbers, *last):
        yield from (f"{size} % {step} == 0" for step in dict.fromkeys([2, *steps[:3]]))
        yield f"{size} % 2 == 1"
    for a, b in permutations(names.numbers[:_MOST], 2):
        yield from (f"{a} <= {b}", f"{a} == {b}", f"{a} != {b}")[: 1 + 2 * (a < b)]
    for x in names.values[:2]:
        yield from (each.format(axis, x) for axis in _axes(names) for each in _OF_AXES)
        for a, b in combinations(_axes(names), 2):
            yield from (f"{a} % rank({x}) {way} {b} % rank({x})" for way in ("==", "!="))
        for c in names.constants[:4]:
            yield from (f"all({c} >= shape({x})[{axis}])" for axis in _axes(names))
    for items in names.lists:
        yield from (f"{items}[{axis}] == {axis} % len({items})" for axis in _axes(names))


def _axes(names: Names) -> list[str]:
    """What may be one. Where it is not, a condition on it is unknown, and is not chosen."""
    return [*names.numbers[:3], *(f"int({c})" for c in names.constants[-2:] if c in names.values)]
