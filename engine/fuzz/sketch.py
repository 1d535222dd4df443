"""A graph whose structure is settled and whose types, sizes and contents are still unknowns."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx_ir import DataType

from rewrite.engine.fuzz.choices import Choices, Key
from rewrite.engine.fuzz.solver import Options, Solver, Variable, check
from rewrite.engine.fuzz.values import Numbers
from rewrite.engine.ops.drawing import RANKS
from rewrite.engine.verify.oracle import Array

# The types that ONNX Runtime exchanges with numpy, and how often each is tried first.
DTYPES = {
    DataType.FLOAT: 6.0,
    DataType.DOUBLE: 1.2,
    DataType.FLOAT16: 1.2,
    DataType.INT64: 1.2,
    DataType.INT32: 1.2,
    DataType.UINT8: 1.0,
    DataType.INT8: 1.0,
    DataType.BOOL: 0.8,
    DataType.INT16: 0.3,
    DataType.UINT16: 0.3,
    DataType.UINT32: 0.3,
    DataType.UINT64: 0.3,
}
_ANY_SIZE, _NOT_EMPTY = range(1 << 24), range(1, 1 << 24)
_RANKS = {0: 1.2, 1: 2.0, 2: 3.0, 3: 3.0, 4: 2.5, 5: 0.4}
_SIZES = {1: 1.6, 2: 3.5, 3: 3.0, 4: 1.3, 5: 0.4, 6: 0.3, 8: 0.1, 17: 0.03}
_ITEMS = {0: 1.0, 1: 2.0, 2: 2.0, 3: 1.5, 4: 1.0, -1: 1.0, -2: 0.3, 6: 0.3}
_ARRAYS_TRIED = 10


@dataclass(frozen=True)
class Style:
    """Leanings that hold for a whole case, so that rare features meet."""

    empty: bool = False  # sizes may be 0
    square: bool = False  # sizes tend to be equal, which hides a wrong axis from shape checks
    tiny: bool = False  # the smallest ranks and sizes first
    modest: bool = False  # an operand tends not to enlarge the one before it by broadcasting
    faint: bool = False  # float16 with tiny weights and large inputs, where products underflow
    stretched: bool = False  # a guarded constant may leave the range that the contract covers


class Sketch:
    def __init__(self, choices: Choices, style: Style, numbers: Numbers, sizes: Iterable[int]):
        self.choices = choices
        self.style = style
        self.numbers = numbers
        self.solver = Solver(choices)
        self.values: list[Value] = []
        self.opset = 0
        self.nodes = 0
        named = {near for n in sizes for near in (n - 1, n, n + 1, n + 2, 2 * n)}
        self.named_sizes = sorted(named)
        self.most_elements = max(2048, 4 * max(named, default=0))
        weights = {n: 1.5 if n <= 64 else 0.4 if n <= 5000 else 0.03 for n in sorted(named)}
        self._sizes = {n: weight / len(named) for n, weight in weights.items()} | _SIZES
        if style.square:
            self._sizes[choices.random.choice([2, 2, 3])] = 40.0
        if style.empty:
            self._sizes[0] = 6.0

    def value(self, key: Key) -> Value:
        """A new tensor of the graph."""
        self.values.append(Value(self, key))
        return self.values[-1]

    def mixed(self, options: Iterable[Any] | Mapping[Any, float]) -> Options:
        return lambda: self.choices.shuffled(options)

    def dtypes(self) -> Iterator[DataType]:
        if self.style.faint:
            yield DataType.FLOAT16
        yield from self.choices.shuffled(DTYPES)

    def ranks(self) -> Iterator[int]:
        yield from sorted(_RANKS) if self.style.tiny else self.choices.shuffled(_RANKS)
        yield from (6, 7)

    def sizes(self) -> Iterator[int]:
        if self.style.tiny:
            yield from self.choices.shuffled({1: 1.0, 2: 1.0})
        yield from self.choices.shuffled(self._sizes)
        yield from (7, 9, 10, 12, 16)

    def items(self) -> Iterator[int]:
        yield from self.choices.shuffled(_ITEMS)
        yield from (int(n) for n in self.numbers.literals if abs(n) < 2**63)


@dataclass(slots=True, unsafe_hash=True)
class Row:
    """A list of unknowns, of unknown length: a shape, an attribute, or a vector's elements."""

    length: Variable
    at: Callable[[int], Variable]

    def variables(self) -> list[Variable]:
        return list(map(self.at, range(self.length.get())))

    def get(self, options: Options | None = None) -> list[Any]:
        return [variable.get(options) for variable in self.variables()]

    def set(self, items: Iterable[Any]) -> None:
        items = list(items)
        self.length.set(len(items))
        for index, item in enumerate(items):
            self.at(index).set(item)


@dataclass(eq=False)
class Value:
    """A tensor.

    If it is `listed`, each element is an unknown of its own, as suits a shape or a list of axes.
    Otherwise the whole array is one.
    """

    sketch: Sketch = field(repr=False)
    key: Key
    producer: str = ""  # the op that computes it; none for an input or a constant
    sources: tuple[Value, ...] = field(default=(), repr=False)  # what that op reads
    listed: bool = False
    role: str = ""  # see Numbers.array
    must_be_constant: bool = False

    def __post_init__(self) -> None:
        sketch, variable = self.sketch, self.sketch.solver.variable
        self.dtype = variable((*self.key, "dtype"), sketch.dtypes, DTYPES.keys())
        self.rank = variable((*self.key, "rank"), sketch.ranks, RANKS)
        self.constant = variable((*self.key, "constant"), self._constancy)
        self.data = variable((*self.key, "data"), self.draws)
        self._dims: dict[int, Variable] = {}
        self._drawn = 0
        self.row = Row(self.rank, self.dim)

    @property
    def computed(self) -> bool:
        return bool(self.producer)

    def dim(self, axis: int) -> Variable:
        if axis in self._dims:
            return self._dims[axis]
        if axis < 0:
            axis += self.rank.get()
            check(axis >= 0)
            return self.dim(axis)
        sizes = _ANY_SIZE if self.listed or self.sketch.style.empty else _NOT_EMPTY
        key = (*self.key, "size", axis)
        self._dims[axis] = self.sketch.solver.variable(key, self.sketch.sizes, sizes)
        return self._dims[axis]

    def dims(self) -> list[Variable]:
        return self.row.variables()

    def shape(self) -> list[int]:
        return self.row.get()

    def size(self) -> int:
        return math.prod(self.shape())

    def has(self, *dims: Variable | int) -> None:
        """Give it this shape."""
        self.row.set(dims)

    def like(self, other: Value) -> None:
        """Give it the shape of `other`."""
        self.rank.set(other.rank)
        self.sketch.solver.post(lambda: self.has(*other.dims()))

    def item(self, index: int) -> Variable:
        return self.sketch.solver.variable((*self.key, "item", index), self.sketch.items)

    def items(self) -> list[Variable]:
        size = self.size()
        check(size <= 256)
        return [self.item(index) for index in range(size)]

    def vector(self) -> Row:
        """Its elements, given that it is 1-D."""
        self.rank.set(1)
        return Row(self.dim(0), self.item)

    def numpy_dtype(self) -> np.dtype[Any]:
        return DataType(self.dtype.get()).numpy()

    def array(self, options: Options | None = None) -> Array:
        shape, dtype = self.shape(), self.numpy_dtype()
        if self.listed:
            items = [item.get() for item in self.items()]
            if dtype.kind in "iu":
                check(all(np.iinfo(dtype).min <= item <= np.iinfo(dtype).max for item in items))
            return np.array(items, dtype).reshape(shape)
        check(math.prod(shape) <= self.sketch.most_elements)
        data: Array = self.data.get(options)
        return data

    def draw(self) -> Array:
        """New contents. Those of the case that is being shrunk or varied come first."""
        numbers, dtype, shape = self.sketch.numbers, self.numpy_dtype(), self.shape()
        kept = self.sketch.choices.preferred.get(self.data.key)
        self._drawn += 1
        if kept is None and self.sketch.style.faint and dtype == np.float16:
            if self.role in ("", "addend"):
                return numbers.faint(shape, self.role, fed=self.constant.root().value is False)
        if kept is None or not kept.size or kept.dtype.kind != dtype.kind:
            return numbers.array(dtype, shape, self.role)
        if self._drawn > 1 and numbers.random.random() < 0.4:
            return numbers.array(dtype, shape, self.role)
        return numbers.cropped(kept, shape, dtype)

    def draws(self) -> Iterator[Array]:
        return (self.draw() for _ in range(_ARRAYS_TRIED))

    def _constancy(self) -> list[bool]:
        usual = self.listed or self.role in ("scale", "zero point")
        return self.sketch.choices.shuffled({True: 2.0 if usual else 0.15, False: 1.0})
