"""Element types that stay open until something depends on them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from onnx_ir import DataType

from rewrite.engine.prove.logic import floats
from rewrite.engine.prove.logic.paths import Dead, Unsupported, path
from rewrite.engine.prove.logic.terms import BOOL, INT, REAL

ALL = frozenset(DataType) - {DataType.UNDEFINED}
# As numpy has them, but a reference sees bfloat16 as a float, and no other type that numpy lacks.
_KINDS = {
    each: "f" if each in floats.FLOATS else x.kind if (x := each.numpy()).isbuiltin == 1 else "V"
    for each in ALL
}
_FAMILIES = {"b": "bool", "i": "integer", "u": "integer", "f": "float"}


@dataclass
class Arithmetic:
    real: bool = False  # whether floats are taken for real numbers
    narrowings: int = 0
    simplifies: bool = False  # whether the solver is asked which size a broadcast has
    splits_axes: bool = False  # whether each set of axes that is reduced is a path
    has_open_axes: bool = False  # whether that would have made a difference


class Type:
    """One of `options`. It answers as numpy's dtypes and ONNX's do, with a path for each answer.

    A `weak` type is that of a Python number: it takes the type that it meets, and never wraps.
    """

    def __init__(self, options: Iterable[DataType], name: str = "", weak: bool = False) -> None:
        self._options, self._name, self.weak = frozenset(options), name, weak
        self._same_as: Type | None = None

    @property
    def root(self) -> Type:
        return self if self._same_as is None else self._same_as.root

    @property
    def options(self) -> frozenset[DataType]:
        return self.root._options

    def __repr__(self) -> str:
        return min(self.options).name.lower() if len(self.options) == 1 else self.root._name

    def narrow(self, allowed: Iterable[DataType]) -> None:
        if not (left := self.options.intersection(allowed)):
            raise Dead
        if left != self.options:
            self.root._options = left
            path().store(Arithmetic).narrowings += 1

    def unify(self, other: Type) -> None:
        self.narrow(other.options)
        other.narrow(self.options)
        if len(self.options) > 1 and self.root is not other.root:
            other.root._same_as = self.root

    def is_(self, other: Type) -> bool:
        """Whether the two are known to be one type."""
        one = len(self.options) == 1 and self.options == other.options
        return self.weak == other.weak and (one or self.root is other.root)

    def split(self, by: Callable[[DataType], Hashable]) -> Any:
        groups: dict[Hashable, list[DataType]] = {}
        for each in sorted(self.options):
            groups.setdefault(by(each), []).append(each)
        answers = list(groups)
        answer = path().choose(answers) if len(answers) > 1 else answers[0]
        self.narrow(groups[answer])
        return answer

    def settle(self) -> DataType:
        return self.split(lambda each: each)  # type: ignore[no-any-return]

    def family(self) -> str:
        """bool, integer, real or ieee. Afterwards `sort` is one that can be computed with."""
        if not (found := self.split(lambda each: _FAMILIES.get(_KINDS[each]))):
            raise Unsupported(f"there is no encoding of {min(self.options).name.lower()} values")
        if found == "float" and not path().store(Arithmetic).real:
            self.settle()
            return "ieee"
        return "real" if found == "float" else str(found)

    def sort(self) -> str | None:
        """That of its elements. None while they are mere tokens, which are written as integers."""
        families = {_FAMILIES.get(_KINDS[each]) for each in self.options}
        if families != {"float"}:
            return BOOL if families == {"bool"} else INT if families == {"integer"} else None
        if path().store(Arithmetic).real:
            return REAL
        return floats.SORTS[min(self.options)] if len(self.options) == 1 else None

    def limits(self) -> tuple[int, int]:
        """Of an integer type."""
        return _limits(self.options)

    # What the entries ask

    @property
    def kind(self) -> Kind:
        return Kind(self)

    @property
    def isbuiltin(self) -> int:
        return self.split(lambda each: each.numpy().isbuiltin)  # type: ignore[no-any-return]

    def numpy(self) -> Type:
        return self

    def is_floating_point(self) -> bool:
        return bool(self.split(DataType.is_floating_point))

    def is_integer(self) -> bool:
        return bool(self.split(DataType.is_integer))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.settle(), name)

    def __index__(self) -> int:
        return int(self.settle())

    def __hash__(self) -> int:
        return hash(self.settle())

    def __eq__(self, other: object) -> bool:
        if other is None or isinstance(other, str):
            return False
        if isinstance(other, int):
            return bool(self.split(lambda each: each == other))
        other = as_type(other)
        return self.root is other.root or (
            not self.options.isdisjoint(other.options) and self == other.settle()
        )


@dataclass(eq=False)
class Kind:
    """numpy's letter for a type. It splits a proof only as far as each question needs."""

    type: Type

    def among(self, letters: str) -> bool:
        return bool(self.type.split(lambda each: _KINDS[each] in letters))

    def __eq__(self, other: object) -> bool:
        return self.among(other) if isinstance(other, str) else NotImplemented


@cache
def _limits(options: frozenset[DataType]) -> tuple[int, int]:
    return min(int(x.min) for x in options), max(int(x.max) for x in options)


def as_type(dtype: Any) -> Type:
    if isinstance(dtype, Type):
        return dtype
    if dtype is np.longdouble:  # it holds every integer, as only the reals do here
        return EXACTLY
    return Type([dtype if isinstance(dtype, DataType) else DataType.from_numpy(np.dtype(dtype))])


BOOLEAN, DOUBLE, INT64 = map(as_type, (DataType.BOOL, DataType.DOUBLE, DataType.INT64))
WHOLE = Type([DataType.INT64], weak=True)
FRACTION = Type([DataType.DOUBLE], weak=True)
EXACTLY = Type([DataType.DOUBLE])


@cache
def _promoted(*types: DataType) -> DataType:
    """A reference sees bfloat16 as a float."""
    wide = (DataType.FLOAT if each == DataType.BFLOAT16 else each for each in types)
    found = np.result_type(*(each.numpy() for each in wide))
    return types[0] if len({*types}) == 1 else DataType.from_numpy(found)


def promoted(*types: Type) -> Type:
    """The type in which numpy computes with these."""
    strong = [each for each in types if not each.weak]
    fractional = any(each is FRACTION for each in types)
    if not strong:
        return FRACTION if fractional else WHOLE
    found = strong[0]
    for other in strong[1:]:
        if not found.is_(other):
            if "real" in (families := [found.family(), other.family()]):
                found = (found, other)[families.index("real")]
            else:
                found = as_type(other.split(partial(_promoted, found.settle())))
    if fractional and found.kind != "f":
        return DOUBLE
    return INT64 if len(strong) < len(types) and found.options == BOOLEAN.options else found
