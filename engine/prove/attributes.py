"""The attributes of a node in a proof. Those that a pattern leaves open are unknowns."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rewrite.engine.ops import schemas
from rewrite.engine.prove.lazy.arrays import Lazy, lazy
from rewrite.engine.prove.lazy.dtypes import ALL, Type, as_type
from rewrite.engine.prove.lazy.lists import MAX_RANK, Dims, Vector
from rewrite.engine.prove.lazy.reductions import free
from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.paths import Unmergeable, Unsupported, either, path
from rewrite.engine.prove.logic.terms import BOOL, INT, Formula

SINGLE = as_type(np.float32)


@dataclass(eq=False)
class Token:
    """An attribute that can only be passed on."""

    name: str

    def __eq__(self, other: object) -> bool:
        if other is not self and other is not None:
            raise Unsupported(f"the values that '{self.name}' can have are not listed")
        return other is self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise Unsupported(f"the values that '{self.name}' can have are not listed")


@dataclass(frozen=True)
class Passed:
    """An attribute that `**attrs` carries from a matched node, if that states it."""

    source: Stated
    name: str


class Stated:
    """What an entry's `stated` is. An attribute's value is made when it is first asked for."""

    call: Any

    def __init__(self, name: str, op: schemas.Op, given: Mapping[str, Any], open_: Iterable[str]):
        self._name, self.given, self._open = name, dict(given), list(open_)
        schema = schemas.described(op)
        self.formals = schemas.attributes_of(schema) if schema else {}
        self._values: dict[str, Any] = {}
        self._flags: dict[str, Formula] = {}

    def keys(self) -> set[str]:
        """Those to check against the entry's choices, from which an open one is made."""
        own = (k for k, x in self.given.items() if not self._is_checked(x))
        return {name for name in own if self.value(name) is not None}

    def _is_checked(self, given: Any) -> bool:
        return isinstance(given, Passed) and given.source.call.op == self.call.op

    def made(self) -> dict[str, Any]:
        """Those that are given, or open and asked for."""
        asked = {name: self.value(name) for name in self._values if name in self._open}
        return asked | self.given

    def value(self, name: str) -> Any:
        """With its default filled in."""
        return tuple(found) if type(found := self.lazily(name)) is Vector else found

    __getitem__ = value

    def lazily(self, name: str) -> Any:
        """The length of a list may still be open."""
        if name not in self._values:
            with path().apart():
                self._values[name] = self._made(name)
        found = self._values[name]
        settled = type(found) is Vector and type(path().resolved(found.length)) is int
        return tuple(found) if settled else found

    def get(self, name: str, otherwise: Any = None) -> Any:
        return self.value(name) if path().decide(self.holds_key(name)) else otherwise

    def _made(self, name: str) -> Any:
        if name in self._open and name not in self.given:
            return self._unknown(name)
        if (given := self.given.get(name)) is None:
            return self.call.default(name)
        if not isinstance(given, Passed):
            return given
        value, defaults = (
            given.source.value(name),
            [x.call.default(name) for x in (self, given.source)],
        )
        if parts_of(defaults[0], t.keys) == parts_of(defaults[1], t.keys):
            return value
        try:
            return either(given.source.holds_key(name), value, defaults[0])
        except Unmergeable:
            return value if path().split(given.source.holds_key(name)) else defaults[0]

    def holds_key(self, name: str) -> Formula:
        """Whether the node states it, which it may also do at its default."""
        if isinstance(given := self.given.get(name), Passed):
            return given.source.holds_key(name)
        if name not in self._open:
            return given is not None
        if name not in self._flags:
            value, default = self.lazily(name), self.call.default(name)
            if value is None or default is None:
                return value is not None
            flag = self._flags[name] = t.apply(f"{self._name} states {name}", (), BOOL)
            if isinstance(value, str | tuple | t.Term | Vector):
                (words, own), (usual, others) = parts_of(self.value(name)), parts_of(default)
                path().note(t.or_(flag, words == usual and t.all_equal(own, others)))
        return self._flags[name]

    def _unknown(self, name: str) -> Any:
        formal, hint = self.formals[name], f"{self._name}: {name}"
        kind, default = schemas.attribute_kind(formal), self.call.default(name)
        if default is None and not formal.required and path().choose([True, False]):
            return None
        if name == "to":
            return Type(ALL, hint)
        if kind == "INT":
            if set(self.call.choices.get(name, ())) == {0, 1}:
                return t.apply(hint, (), INT, 0, 1)
            return t.apply(hint, (), INT, -(2**63), 2**63 - 1)
        if kind == "INTS":
            # One that is computed from the inputs' ranks has the only length that is valid.
            if default is not None and not formal.default_value.type:
                return tuple(t.apply(f"{hint} {n}") for n in range(len(default)))
            length = t.apply(f"{hint}: length", (), INT, 0, 2 * MAX_RANK)
            return Vector(length, lambda n: t.apply(f"{hint} {n}"))
        if kind == "FLOAT":
            return free(hint, Dims.of(()), SINGLE)
        if kind == "TENSOR" and name == "value" and self.call.name == "ConstantOfShape":
            return free(hint, Dims.of([1]), Type(ALL, hint))
        if kind == "STRING" and name in self.call.choices and name != "equation":
            return path().choose(list(dict.fromkeys(self.call.choices[name])))
        return Token(name)

    def signature(self) -> tuple[Hashable, list[Formula]]:
        """All its values: what is no formula, and the formulas."""
        return parts_of(tuple(self.value(name) for name in sorted(self.formals)))


def parts_of(value: Any, listed: Any = list) -> tuple[Hashable, Any]:
    formulas: list[Formula] = []

    def outline(x: Any) -> Hashable:
        if isinstance(x, tuple | list):
            return tuple(map(outline, x))
        if isinstance(x, float):
            x = lazy(x).astype(SINGLE)
        if isinstance(x, Lazy):
            formulas.append(x.at())
            return repr(x.dtype)
        if t.is_formula(x):
            formulas.append(path().resolved(x))
            return "number"
        return id(x) if isinstance(x, Token) else repr(x)

    return outline(value), listed(formulas)


class Others(Mapping[str, Passed]):
    """What `**attrs` binds."""

    def __init__(self, source: Stated, names: Iterable[str]) -> None:
        self.source, self._names = source, list(names)

    def __getitem__(self, name: str) -> Passed:
        return Passed(self.source, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
