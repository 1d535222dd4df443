"""`Call` is one use of an op, in today's form. A subclass of it is the entry for some ops.

An entry says all that is known about its ops, and leaves out what is not:

    class Transpose(Call, ops="Transpose"):
        traits = Trait.MOVES
        def default(self, name): ...    # attributes whose defaults depend on the inputs
        def shapes(self): ...           # over symbolic sizes; raises Opaque at a corner
        def values(self, x): ...        # the reference, in numpy
        def draw(cls, op): ...          # what makes a node valid, for the fuzzer

ONNX Runtime is the judge of all of it, in `tests/engine/ops`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from enum import Flag, auto
from functools import reduce
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np
import onnx_ir as ir
from onnx.defs import OpSchema

from rewrite.engine.graph.constants import Array, tensor_from
from rewrite.engine.graph.sizes import Dims, Fact, tensor_fact
from rewrite.engine.graph.symbols import (
    Size,
    Symbol,
    broadcast,
    first_nonzero,
    nonnegative,
    same,
    terms,
)
from rewrite.engine.ops import schemas
from rewrite.engine.ops.reordering import Order, Reordered
from rewrite.engine.ops.schemas import Op

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode
    from rewrite.engine.ops.drawing import Body
    from rewrite.engine.ops.upgrade import Upgrade

# A shape or a vector in which None stands for an entry that nothing is known about.
Partial: TypeAlias = Sequence[Size | None]
Entry: TypeAlias = "type[Call]"

ENTRIES: dict[Op, Entry] = {}
PRODUCT = 1000  # see `Call.passes`


class Undecided(Exception):
    """The answer depends on something that is not known."""


class Opaque(Exception):
    """The entry does not model this node, which must stay as it is and run on the host."""


class InvalidNode(Exception):
    """A node that its schema or shape inference rejects."""


class Trait(Flag):
    NONE = 0
    ELEMENTWISE = auto()  # each element comes from the same place in the broadcast inputs
    COMMUTATIVE = auto()
    RANDOM = auto()
    MEASURES = auto()  # reads only its input's shape
    NEVER_ROUNDS = auto()
    ROUNDS_ONCE = auto()  # as IEEE 754 says, so that every kernel and numpy give the same bits
    CONVERTS = auto()  # the result depends on the input's dtype, and not only on its values
    QUANTIZES = auto()  # rounds to a grid, where a tiny difference can become a whole step
    DEQUANTIZES = auto()
    CENTRES = auto()  # takes off a mean; where values are nearly equal, its kernel loses digits
    QUANTIZABLE = auto()  # runtimes keep a feature map in 8 bits through it
    DATA_SHAPED = auto()  # the result's shape depends on the data, but is bounded by the input's
    TRANSPOSABLE = auto()  # a Transpose can move through it, as `reordered` says
    _MOVES, _RESHAPES, _PICKS = auto(), auto(), auto()
    MOVES = _MOVES | NEVER_ROUNDS  # gives no element that its inputs and attributes lack
    RESHAPES = _RESHAPES | MOVES  # gives the same elements in the same order
    PICKS = _PICKS | MOVES  # reads only the elements that it gives


class Sizing:
    """What may be taken for granted about sizes that are not known. A graph takes only that a node
    does not fail; a plan takes more, and checks it at run time.
    """

    def equal(self, a: Size, b: Size) -> Size:
        """The size that both are, or else the node fails."""
        if same(a, b) is False:
            raise Opaque("its inputs do not fit together")
        return b if isinstance(b, int) else a

    def at_least(self, a: Size, b: Size) -> None:
        """The node fails unless a >= b."""
        if nonnegative(b - a - 1):
            raise Opaque("a size is out of range")

    def holds(self, a: Size, b: Size) -> bool:
        """Whether a >= b can be relied on. Where it does not hold, the node does something else."""
        return nonnegative(a - b)

    def stretched(self, a: Size, b: Size) -> Size:
        """The size that two broadcast to."""
        if 1 not in (a, b) and Symbol not in (type(a), type(b)):
            self.equal(a, b)
        return broadcast(a, b)

    def unless_zero(self, size: Size, otherwise: Size) -> Size:
        return first_nonzero(size, otherwise)


class Call:
    """The base is the entry of every op that has none: nothing is known of it."""

    traits: ClassVar[Trait] = Trait.NONE
    # What it costs: 0 is cheap enough to copy, 1 is one pass over a tensor, and so on to PRODUCT.
    passes: ClassVar[int] = 1

    since: ClassVar[int] = 1  # before this opset the op meant something else
    moved: ClassVar[Mapping[str, int]] = {}  # old attributes that are inputs today, by position
    upgrades: ClassVar[Mapping[int, Callable[[Upgrade], None]]] = {}  # other changes, by opset

    steering: ClassVar[Collection[int]] = ()  # inputs that say what to do, such as axes or pads
    steered_by_negatives: ClassVar[bool] = False  # whether it is usual for those to be below 0
    indices: ClassVar[int | None] = None  # the input that picks elements of the first
    weights: ClassVar[int | None] = None  # the input that a product multiplies by
    roles: ClassVar[Mapping[int, str]] = {}  # what inputs hold; see `fuzz.values.Numbers.array`

    # For `draw`.
    choices: ClassVar[Mapping[str, Any]] = {}  # values of attributes, or weights by value
    listed: ClassVar[Collection[int]] = ()  # other inputs that it constrains element by element
    carries: ClassVar[Collection[int]] = ()  # inputs whose elements it follows to the result
    output_counts: ClassVar[tuple[int, ...]] = (1,)
    input_counts: ClassVar[tuple[int, ...]] = ()  # if the schema allows counts that never run
    left_out: ClassVar[Sequence[Collection[int]]] = ()  # optional inputs that come and go together
    guesses: ClassVar[bool] = False  # the sizes that it gives its results, which only a run tells
    has_bodies: ClassVar[bool] = False  # see `drawn_body`
    drawn_since: ClassVar[int] = 1
    common: ClassVar[bool] = False  # a rule on any op is most likely to get these wrong

    sizing = Sizing()

    def __init_subclass__(cls, ops: str = "") -> None:
        ENTRIES.update(dict.fromkeys(map(schemas.split_op, ops.split()), cls))

    @classmethod
    def variant(cls, ops: str, **differences: Any) -> None:
        """Enter ops of the same family. Their `traits` add to the family's."""
        differences["traits"] = cls.traits | differences.get("traits", Trait.NONE)
        type(ops.split()[0], (cls,), differences, ops=ops)

    def __init__(
        self,
        op: Op,
        opset: int,
        inputs: Sequence[Fact | None],
        stated: dict[str, Any],
        outputs: int = 1,
        contents: Mapping[int, Array] | None = None,
    ) -> None:
        """`contents` has the constant `steering` inputs whose facts lack their elements."""
        self.op, self.name, self.opset, self.outputs = op, op[1], opset, outputs
        self.inputs, self.stated, self.contents = list(inputs), stated, dict(contents or {})
        self.promoted: dict[int, Array] = {}  # the `moved` attributes that the node states
        self.outdated = ""  # why the node has no equal in today's form, if so
        schema, newest = schemas.at_opset(op, opset), schemas.today(op)
        if schema is not newest and newest is not None:
            self.outdated = self.modernised(schema, newest)

    # The canonical form

    def __getitem__(self, name: str) -> Any:
        """An attribute or its default; None if it has none. May raise Undecided."""
        return self.stated[name] if name in self.stated else self.default(name)

    def default(self, name: str) -> Any:
        schema = schemas.described(self.op)
        return None if schema is None else schemas.defaults_of(schema).get(name)

    def is_default(self, name: str) -> bool:
        """Whether a stated attribute might as well be left out. May raise Undecided."""
        default = self.default(name)
        return any(np.array_equal(each, default) for each in self.spellings(name, self[name]))

    def spellings(self, name: str, value: Any) -> list[Any]:
        """`value`, and for an axis also the same axis counted from the other end."""
        if name == "axis" and not self.op[0] and isinstance(value, int):
            with suppress(Undecided):
                if -(rank := self.axis_count()) <= value < rank:
                    return [value, value + rank if value < 0 else value - rank]
        return [value]

    def axis_count(self) -> int:
        """How many axes the attribute `axis` chooses from."""
        return self.rank()

    def explicit(self) -> dict[str, Any]:
        """Every attribute that has a value, with nothing left to work out."""
        schema = schemas.described(self.op)
        found = {name: self[name] for name in (schemas.defaults_of(schema) if schema else ())}
        if found.get("axis") is not None:
            found["axis"] = max(self.spellings("axis", found["axis"]))
        return {name: value for name, value in found.items() if value is not None}

    def modernised(self, schema: OpSchema | None, newest: OpSchema) -> str:
        """Bring a node of an older `schema` to today's form; say why if that is impossible."""
        if schema is None:
            return f"opset {self.opset} has no {self.name}"
        problem, old = "", schemas.defaults_of(schema)
        if self.opset < self.since:
            problem = f"{self.name} means something else before opset {self.since}"
        for name in [name for name in self.stated if name not in schemas.attributes_of(newest)]:
            value = self.stated.pop(name)
            if name in self.moved:
                problem = self._promote(self.moved[name], value) or problem
            elif name not in old:
                problem = f"it has the unknown attribute '{name}'"
            elif name != "consumed_inputs" and value != old[name]:
                problem = f"today's {self.name} has nothing like its '{name}'"
        return problem

    def _promote(self, position: int, value: Any) -> str:
        first = self.inputs[0] if self.inputs else None
        dtype = self.promoted_type(position, first.type if first else None)
        if not isinstance(dtype, ir.DataType):
            return "the type of its input is unknown"
        listed = [value] if isinstance(value, int) else value
        with np.errstate(over="ignore"):
            array = self.promoted[position] = np.array(listed, dtype.numpy())
        self.inputs += [None] * (position + 1 - len(self.inputs))
        self.inputs[position] = tensor_fact(tensor_from(array))
        self.contents[position] = array
        return ""

    @classmethod
    def promoted_type(cls, position: int, data: Any) -> Any:
        """The dtype of a `moved` attribute as an input, beside data of the dtype `data`."""
        return ir.DataType.INT64 if position in cls.steering else data

    def demoted(self, schema: OpSchema) -> str:
        """Adapt `stated` to an older `schema`; say what that cannot do, if anything."""
        for name in ("axis", "axes") if schema.since_version < 11 else ():  # none was negative
            if np.min(given := self.stated.get(name, 0), initial=0) < 0:
                try:
                    rank = self.axis_count()
                except Undecided:
                    return "takes no negative axis"
                self.stated[name] = (
                    given % rank if name == "axis" else tuple(a % rank for a in given)
                )
        return ""

    def like(self, name: str, inputs: Sequence[Fact | None]) -> Call:
        """A call of a standard op with the same attributes."""
        other = ENTRIES["", name](("", name), schemas.NEWEST, inputs, self.stated)
        other.sizing = self.sizing
        return other

    def fault(self) -> str:
        """What makes the attributes invalid, beyond what the schema checks."""
        return ""

    # What is known of the inputs

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def fact(self, index: int) -> Fact:
        fact = self.inputs[index] if index < len(self.inputs) else None
        if fact is None:
            raise Undecided(f"input {index + 1} is absent")
        return fact

    def dims(self, index: int = 0) -> Dims:
        if (shape := self.fact(index).shape) is None:
            raise Undecided(f"the rank of input {index + 1} is unknown")
        return shape

    def rank(self, index: int = 0) -> int:
        return len(self.dims(index))

    def given(self, *indices: int) -> list[Dims]:
        """The shapes of those of these inputs, or of all, that are present."""
        return [self.dims(at) for at in indices or range(len(self.inputs)) if self.has(at)]

    def partial(self, index: int) -> Partial:
        """The elements of a scalar or a vector of known length, known or not."""
        fact = self.fact(index)
        if fact.elements is not None:
            return fact.elements
        if index in self.contents:
            listed: list[Any] = self.contents[index].ravel().tolist()
            return listed
        match fact.shape:
            case ():
                return [None]
            case (int(length),) if length <= 1024:
                return [None] * length
        raise Undecided

    def array(self, index: int) -> Array:
        """`partial`, in the input's shape."""
        sizes: Any = self.dims(index)
        return np.array(self.partial(index), object).reshape(sizes)

    def numbers(self, index: int) -> list[Any] | None:
        """The elements of a constant; None if the input is absent."""
        if not self.has(index):
            return None
        if not all(isinstance(each, int | float) for each in self.partial(index)):
            raise Undecided
        return list(self.partial(index))

    # What a node must meet to be modelled

    def require(self, condition: object, problem: str = "its inputs do not fit together") -> None:
        if not condition:
            raise Opaque(problem)

    def equal(self, a: Size, b: Size) -> Size:
        return self.sizing.equal(a, b)

    def at_least(self, a: Size, b: Size) -> None:
        self.sizing.at_least(a, b)

    def broadcast(self, *shapes: Partial) -> list[Size | None]:
        def join(a: Size | None, b: Size | None) -> Size | None:
            if a is not None and b is not None:
                return self.sizing.stretched(a, b)
            other = b if a is None else a
            return other if isinstance(other, int) and other != 1 else None

        columns = zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1)
        return [reduce(join, column) for column in columns][::-1]

    def matches(self, shape: Sequence[Size], wanted: Sequence[Size]) -> list[Size]:
        self.require(len(shape) == len(wanted))
        return list(map(self.equal, shape, wanted))

    def fits(self, shape: Sequence[Size], whole: Sequence[Size]) -> None:
        """`shape` broadcasts to `whole` and leaves it as it is."""
        self.require(len(shape) <= len(whole))
        for own, size in zip(reversed(shape), reversed(whole), strict=False):
            self.equal(self.sizing.stretched(size, own), size)

    def single(self, *indices: int) -> None:
        """These inputs are scalars, or vectors of one."""
        for shape in self.given(*indices):
            self.matches(shape or (1,), (1,))

    def axis(self, axis: int | None = None, rank: int | None = None) -> int:
        """An axis, by default the attribute's, counted from the front."""
        axis = self["axis"] if axis is None else axis
        rank = self.axis_count() if rank is None else rank
        self.require(axis is not None and -rank <= axis < rank, "its axis is out of range")
        return int(axis % rank)

    def axes(self, listed: Iterable[int], rank: int | None = None) -> list[int]:
        axes = [self.axis(axis, rank) for axis in listed]
        self.require(len(set(axes)) == len(axes), "it names an axis twice")
        return axes

    def indexed(self) -> Sequence[Size]:
        """The sizes that the input `indices` must stay below."""
        raise Undecided

    def summed(self) -> tuple[int, Size]:
        """The axis of the first input that a product sums over, and the size that `weights` ask."""
        raise Undecided

    def channel_axis(self) -> int | None:
        """The axis of `weights` along which the result's channels lie."""
        return None

    # What the op gives

    def shapes(self) -> Sequence[Partial] | None:
        """One for each output, or for the first few; None if ONNX's inference is to be believed."""
        raise Opaque("its op is not modelled")

    def checked_shapes(self) -> Sequence[Partial] | None:
        """`shapes`, if each attribute that is a word or a flag has one of its `choices`."""
        for name in self.choices.keys() & self.stated.keys() - {"equation"}:
            value, known = self.stated[name], set(self.choices[name])
            if value not in known and (isinstance(value, str) or known == {0, 1}):
                raise Opaque(f"its {name} is {value!r}")
        return self.shapes()

    def opacity(self) -> str:
        """Why the entry does not model this node; "" if it does, as far as is known."""
        try:
            self.checked_shapes()
        except Opaque as opaque:
            return str(opaque)
        except Undecided:
            pass
        return ""

    def result(self) -> list[Any]:
        """The shape of the first output."""
        if not (shapes := self.shapes()):
            raise Undecided
        return list(shapes[0])

    def dtype(self) -> Any:
        """That of the first output, for an op that ONNX does not define."""
        return None

    def dtypes(self) -> Sequence[Any]:
        """Likewise, of the first few outputs."""
        return [self.dtype()]

    def lowest(self) -> float:
        """The least finite number that the first input's type has."""
        dtype = self.fact(0).type
        assert isinstance(dtype, ir.DataType)
        return float(dtype.min)

    def values(self, *inputs: Any, **_: Any) -> Any:
        """The result, or a list of several. Floats are not rounded to the outputs' types."""
        raise NotImplementedError

    def elements(self, dtype: ir.DataType) -> Partial:
        """The entries of a result that is a short vector of sizes. Raises Undecided."""
        if Trait.MOVES not in self.traits or len(self.inputs) > 1 << 12:
            raise Undecided

        def array(at: int) -> Array:
            if at in self.steering or at == self.indices:
                return np.array(self.numbers(at), int).reshape(self.array(at).shape)
            return self.array(at)

        try:
            result = self.values(
                *(array(at) if self.has(at) else None for at in range(len(self.inputs)))
            )
        except (NotImplementedError, IndexError):
            raise Undecided from None
        return [int(e) if isinstance(e, np.generic) else e for e in np.ravel(result)]

    def reordered(self, order: Order) -> Reordered:
        """Raises Opaque for an order that it cannot work in. By default only `axis` is special."""
        return Reordered([order] * self.outputs, stated={"axis": order.index(self.axis())})

    def between(self, order: Order, result: Order) -> Reordered:
        """`reordered`, with the result's axes of size 1 elsewhere, for an op that makes those."""
        raise Opaque("it cannot place axes of size 1")

    def leaving(self, order: Order, axes: Iterable[int]) -> Reordered:
        """`reordered`, for an op that treats all axes alike but these, which cannot move."""
        self.require(all(order[axis] == axis for axis in axes))
        return Reordered([order] * self.outputs)

    def is_pure(self) -> bool:
        """Whether it always gives the same result for the same inputs."""
        return type(self) is not Call and Trait.RANDOM not in self.traits

    def depends_on_position(self) -> bool:
        """For an elementwise op: whether equal operands can give results that are far apart."""
        return False

    def is_defined(self, *inputs: Any, **_: Any) -> bool:
        """False if on these arrays it would trap, or give what the hardware happens to."""
        return True

    def is_exact(self, *inputs: Any, **_: Any) -> bool:
        """Whether on these arrays `values`, once rounded, has the bits of every right kernel."""
        if Trait.MOVES in self.traits:
            return True
        return Trait.ROUNDS_ONCE in self.traits and is_plain(inputs[0].dtype)

    def is_cheap(self) -> bool:
        return self.passes == 0

    def operations(self, results: int) -> int:
        """Its arithmetic, at fixed sizes, if the largest output has `results` elements."""
        if Trait.PICKS in self.traits:
            return results
        return max([results, *(count(shape) for shape in self.given())])

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        """Relate the sizes and attributes of a node. It is a constraint of `fuzz.solver`."""
        raise NotImplementedError

    @classmethod
    def drawn_body(cls, op: DrawnNode) -> Body:
        """What the subgraphs of a drawn node take and give."""
        raise NotImplementedError

    @classmethod
    def can_be_drawn(cls) -> bool:
        return any("draw" in vars(each) for each in cls.__mro__[:-2])


def is_plain(dtype: np.dtype[Any]) -> bool:
    """Whether numpy itself computes in this type."""
    return dtype.kind in "biuf" and dtype.isbuiltin == 1


def may_wrap(element: Size | None, dtype: ir.DataType) -> bool:
    """Whether an element of a tensor of sizes is too large for its type, or is at usual sizes."""
    bits = dtype.bitwidth
    if isinstance(element, Symbol):
        parts = terms(element).items()
        return any(abs(factor) >> (bits // 2 if atoms else bits - 2) for atoms, factor in parts)
    return isinstance(element, int) and not -(2 ** (bits - 1)) <= element < 2 ** (bits - 1)


def count(shape: Iterable[Any]) -> int:
    """The elements in a shape of fixed sizes."""
    return int(math.prod(shape))


def with_size(shape: Sequence[Any], axis: int, size: Any) -> list[Any]:
    return [*shape[:axis], size, *shape[axis + 1 :]]


def along(vector: Array, axis: int, rank: int) -> Array:
    """The vector laid along one axis."""
    return vector.reshape(with_size([1] * rank, axis, -1))


def floating(*arrays: Array) -> None:
    """For a reference that does not cover integers."""
    if any(array.dtype.kind != "f" for array in arrays):
        raise NotImplementedError
