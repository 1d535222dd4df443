"""A graph whose structure is settled and whose types, sizes and contents are still unknowns."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx_ir import DataType

from rewrite.engine.fuzz.choices import Choices, Key
from rewrite.engine.fuzz.dtypes import CARRIERS, DTYPES, RARE, carrier, ends, numpy_type
from rewrite.engine.fuzz.solver import Options, Solver, Variable, check
from rewrite.engine.fuzz.traits import Traits
from rewrite.engine.fuzz.values import Numbers
from rewrite.engine.ops.drawing import NATURAL, POSITIVE, RANKS
from rewrite.engine.verify.oracle import Array

MOST_ELEMENTS = 1 << 25  # in one tensor
MOST_LISTED = 256
_RANKS = {0: 1.2, 1: 2.0, 2: 3.0, 3: 3.0, 4: 2.5, 5: 0.4, 6: 0.1}
_ITEMS = {0: 1.0, 1: 2.0, 2: 2.0, 3: 1.5, 4: 1.0, -1: 1.0, -2: 0.3, 6: 0.3}
_RARE_FIRST = {**dict.fromkeys(RARE, 1.0), DataType.BFLOAT16: 3.0, DataType.FLOAT16: 2.0}
_KNOWN = frozenset(DTYPES)
_ARRAYS_TRIED = 10
_FEW = 24  # of a longer range, only some numbers are tried


@dataclass(frozen=True)
class Style:
    """Leanings that hold for a whole case, so that rare features meet."""

    empty: bool = False  # sizes may be 0
    square: bool = False  # sizes tend to be equal, which hides a wrong axis from shape checks
    tiny: bool = False  # the smallest ranks and sizes first
    wide: bool = False  # several sizes are beyond the usual few
    long: int = 0  # one size is about so long, and the others stay tiny
    modest: bool = False  # an operand tends not to enlarge the one before it by broadcasting
    faint: bool = False  # float16 with tiny weights and large inputs, where products underflow
    rare_types: bool = False
    steered: bool = False  # the author's types and values come first
    stretched: bool = False  # a guarded constant may leave the range that the contract covers


class Sketch:
    def __init__(self, choices: Choices, style: Style, numbers: Numbers, text: Traits) -> None:
        self.choices = choices
        self.style = style
        self.numbers = numbers
        self.text = text
        self.solver = Solver(choices)
        self.values: list[Value] = []
        self.opset = 0
        self.nodes = 0
        self.steps = 0  # of the guards' comprehensions
        room = max(4 * style.long, min(36 * style.long, 1 << 19), 20_000 * style.wide, 2048)
        self.most_elements = min(max(room, 4 * max(text.sizes)), MOST_ELEMENTS)
        # By how much the sizes that are still to come may enlarge a long or a wide case.
        self._room = min(4, (1 << 18) // style.long) if style.long else 3000 * style.wide
        self._sizes = dict(text.sizes)
        if style.square:
            self._sizes[choices.choose(("style", "twos"), (3, 2), (1.0, 2.0))] = 40.0
        if style.empty:
            self._sizes[0] = 6.0

    def value(self, key: Key) -> Value:
        """A new tensor of the graph."""
        self.values.append(Value(self, key))
        return self.values[-1]

    def mixed(self, options: Iterable[Any] | Mapping[Any, float]) -> Options:
        if type(options) is range and len(options) > _FEW:
            return lambda: self.choices.shuffled(self.some(options))
        return lambda: self.choices.shuffled(options)

    def some(self, numbers: range) -> dict[int, float]:
        """Of a long range: its ends, what is near 0 and the rule's numbers, and a few others."""
        random = self.choices.random
        named = random.sample(self.text.near, min(len(self.text.near), 6))
        found = [0, 1, 2, -1, *numbers[:2], *numbers[-2:], *random.choices(numbers, k=3), *named]
        return {n: 1.0 for n in found if n in numbers} | {numbers[-1]: 3.0}

    def counts(self, legal: Iterable[int], usual: Iterable[float]) -> dict[int, float]:
        """How long a list may be: the first few lengths, or seldom one past the rule's numbers."""
        legal = list(legal)
        many = [n for n in (*self.text.near, 5, 9) if n in legal]
        rare = {n: (0.5 if self.text.near else 0.1) / len(many) * min(1, 16 / n) for n in many if n}
        return rare | dict(zip(legal, usual, strict=False))

    def dtypes(self, computed: bool) -> Iterator[DataType]:
        style, shuffled = self.style, self.choices.shuffled
        first: Iterable[DataType] = ()
        if style.steered and self.text.steering.dtypes:
            first = shuffled(self.text.steering.dtypes)
        elif style.faint:
            first = [DataType.FLOAT16]
        elif style.rare_types and self.choices.random.random() < 0.7:
            first = shuffled(_RARE_FIRST)
        last = []
        for each in (each for options in (first, shuffled(DTYPES)) for each in options):
            # Text has no roundings, and a step of so few bits cannot be followed through a graph.
            coarse = computed and each in CARRIERS and each.is_integer()
            if self.numbers.bounded and (coarse or each == DataType.STRING):
                last.append(each)
            else:
                yield each
        yield from last

    def ranks(self) -> Iterator[int]:
        yield from sorted(_RANKS) if self.style.tiny else self.choices.shuffled(_RANKS)
        yield from RANKS[len(_RANKS) :]

    def sizes(self) -> Iterator[int]:
        random = self.choices.random
        if self.style.long:
            size = random.choice([1, 2]) if self._room > 1 else 1
            self._room //= size
            yield from (size, 1, 2)
        elif self.style.tiny:
            yield from self.choices.shuffled({1: 1.0, 2: 1.0})
        elif self._room > 4:
            named = [n for n in self.text.near if 4 < n <= self._room]
            size = random.randint(5, min(self._room, 40))
            size = random.choice(named) if named and random.random() < 0.7 else size
            self._room //= size
            yield size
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
    within: tuple[Any, Any] | None = None  # the least and the greatest that its op takes
    steered: tuple[float, float] | None = None  # those that the author asks for

    def __post_init__(self) -> None:
        sketch, variable = self.sketch, self.sketch.solver.variable
        self.dtype = variable((*self.key, "dtype"), self._dtypes, _KNOWN)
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
        sizes = NATURAL if self.listed or self.sketch.style.empty else POSITIVE
        key = (*self.key, "size", axis)
        self._dims[axis] = self.sketch.solver.variable(key, self.sketch.sizes, sizes)
        return self._dims[axis]

    def dims(self) -> list[Variable]:
        return self.row.variables()

    def shape(self) -> list[int]:
        return [self.dim(axis).get() for axis in range(self.rank.get())]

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
        check(size <= MOST_LISTED)
        return [self.item(index) for index in range(size)]

    def vector(self) -> Row:
        """Its elements, given that it is 1-D."""
        self.rank.set(1)
        return Row(self.dim(0), self.item)

    def numpy_dtype(self) -> np.dtype[Any]:
        return numpy_type(self.dtype.get())

    def array(self, options: Options | None = None) -> Array:
        shape, dtype = self.shape(), self.numpy_dtype()
        if self.listed:
            items = [item.get() for item in self.items()]
            check(dtype.kind != "O")
            if carrier(dtype).kind in "iu":
                low, high = ends(dtype)
                check(all(low <= item <= high for item in items))
            with np.errstate(over="ignore"):
                return np.array(items, carrier(dtype)).astype(dtype).reshape(shape)
        check(math.prod(shape) <= self.sketch.most_elements)
        data: Array = self.data.get(options)
        return data

    def draw(self, shape: list[int] | None = None) -> Array:
        """New contents. Those of the case that is being shrunk or varied come first."""
        numbers, dtype = self.sketch.numbers, self.numpy_dtype()
        shape = self.shape() if shape is None else shape
        kept = self.sketch.choices.preferred.get(self.data.key)
        self._drawn += 1
        if kept is not None and kept.size and carrier(kept.dtype).kind == carrier(dtype).kind:
            if self._drawn == 1 or numbers.random.random() < 0.6:
                return numbers.cropped(kept, shape, dtype, self.within)
        if (span := self.within or self.steered) and carrier(dtype).kind in "iuf":
            return numbers.between(dtype, shape, *span)
        if self.sketch.style.faint and dtype == np.float16 and self.role in ("", "addend"):
            return numbers.faint(shape, self.role, fed=self.constant.root().value is False)
        return numbers.array(dtype, shape, self.role)

    def draws(self) -> Iterator[Array]:
        return (self.draw() for _ in range(_ARRAYS_TRIED))

    def _dtypes(self) -> Iterator[DataType]:
        return self.sketch.dtypes(self.computed)

    def _constancy(self) -> Iterator[bool]:
        usual = self.listed or self.within or self.role in ("scale", "zero point")
        return self.sketch.choices.shuffled({True: 2.0 if usual else 0.15, False: 1.0})
