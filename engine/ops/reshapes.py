"""Ops that give all the elements of their input, in another shape or order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import onnx_ir as ir
from onnx.defs import OpSchema

from rewrite.engine.fuzz.solver import Variable, check
from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.sizes import Dims
from rewrite.engine.graph.symbols import Size, Symbol, nonnegative, product, unknowns
from rewrite.engine.ops.call import Call, Opaque, Partial, Trait, Undecided, with_size
from rewrite.engine.ops.drawing import equal_products, same_elements
from rewrite.engine.ops.reordering import Order, Reordered, positions, regrouped, without

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode


class _Reshaping(Call):
    traits = Trait.RESHAPES | Trait.QUANTIZABLE
    passes = 0
    carries = (0,)

    def values(self, x: Array, *_: Array) -> Any:
        return x.reshape(self.result())

    def elements(self, dtype: ir.DataType) -> Partial:
        return self.partial(0)


class Identity(_Reshaping, ops="Identity"):
    traits = _Reshaping.traits | Trait.ELEMENTWISE

    def shapes(self) -> list[Partial]:
        return [self.dims()]

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.like(op.x)
        same_elements(op)


class Reshape(_Reshaping, ops="Reshape"):
    traits = _Reshaping.traits | Trait.TRANSPOSABLE
    common = True
    since = 5
    steering = (1,)
    choices = {"allowzero": {0: 3.0, 1: 1.0}}

    def shapes(self) -> list[Partial]:
        self.require(self.rank(1) == 1)
        source, target = self.fact(0).shape, self.partial(1)
        sizes = [self._size(axis, size, source) for axis, size in enumerate(target)]
        self.require(sizes.count(-1) <= 1 and not any(type(n) is int and n < -1 for n in sizes))
        if source is not None:
            sizes = _without_doubt(source, target, sizes)
        known = [size for size in sizes if size is not None and size != -1]
        if -1 in sizes:
            free = sizes.index(-1)
            sizes[free] = None
            if source is not None and len(known) == len(sizes) - 1:
                self.at_least(product(known), 1)
                sizes[free] = share = _share(source, known)
                known.append(share)
        if source is not None and len(known) == len(sizes):
            self.equal(product(source), product(known))
        return [sizes]

    def _size(self, axis: int, size: Size | None, source: Dims | None) -> Size | None:
        """What an entry of the target stands for. A 0 copies the input's size."""
        if (
            isinstance(size, Symbol)
            and size not in (source or ())
            and not self.sizing.holds(size, 0)
        ):
            return None  # it may be -1
        if (
            size is None
            or self["allowzero"]
            or nonnegative(size - 1)
            or (size != 0 and type(size) is int)
        ):
            return size
        if source is None:
            return None
        if axis >= len(source):
            self.at_least(size, 1)
            return size
        return self.sizing.unless_zero(size, source[axis])

    def reordered(self, order: Order) -> Reordered:
        old, new = self.dims(), self.result()
        if None in new or (result := regrouped(old, new, order)) is None:
            raise Opaque("it joins axes that would be apart")
        return self.between(order, result)

    def between(self, order: Order, result: Order) -> Reordered:
        old, new = self.dims(), self.result()
        target = constant_target([old[axis] for axis in order], [new[axis] for axis in result])
        self.require(target)
        return Reordered([result], stated={"allowzero": 0}, constants={1: target})

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        x, y, target = op.x, op.y, op.required(1).vector()
        target.length.set(y.rank)
        rank = x.rank.get()
        op.pick(y.rank, {n: 0.3 if n == 0 else 2.5 if n == rank else 1.0 for n in range(5)})
        op.post(equal_products, op, x.dims(), y.dims())
        for axis in range(y.rank.get()):
            op.post(_reshape_item, op, axis, target.at(axis))
        op.post(_one_inferred, op, target.variables())
        same_elements(op)


def constant_target(old: Sequence[Size], new: Sequence[Size]) -> list[int] | None:
    """What makes a Reshape turn one shape into the other, whatever the dynamic sizes are."""
    target = [
        size if isinstance(size, int) and size else 0 if size in old[at : at + 1] else -1
        for at, size in enumerate(new)
    ]
    # A copied size may be 0, and nothing can then be inferred from the number of elements.
    return None if target.count(-1) > 1 or (-1 in target and 0 in target) else target


def _without_doubt(source: Dims, target: Partial, sizes: list[Size | None]) -> list[Size | None]:
    """Resolve the computed sizes that would copy one of the input's if they were 0."""
    doubtful = [at for at, n in enumerate(sizes) if type(target[at]) is not int and n != target[at]]
    if not doubtful:
        return sizes
    rest = [size for at, size in enumerate(sizes) if at not in doubtful]
    if len(doubtful) == 1 and all(type(size) is int and size > 0 for size in rest):
        return with_size(sizes, doubtful[0], -1)
    # Where the target is the input's sizes regrouped, a copy leaves elements in the result of an
    # empty input, and the node fails. That a second size is 0 too is a stated limit.
    meant = [target[at] if at in doubtful else size for at, size in enumerate(sizes)]
    known = [size for size in meant if size is not None and nonnegative(size)]
    if len(known) == len(meant) and product(known) == product(source):
        fixed = product(size for size in rest if size is not None)
        if not unknowns(fixed) & unknowns(product(known[at] for at in doubtful)):
            return meant
    return sizes


def _share(sizes: Dims, parts: list[Size]) -> Size:
    """The product of `sizes` over the product of `parts`."""
    whole = list(sizes)
    divisor: Size = 1
    for part in parts:
        if part in whole:
            whole.remove(part)
        else:
            divisor *= part
    return product(whole) // divisor


def _reshape_item(op: DrawnNode, axis: int, item: Variable) -> None:
    size = op.y.dim(axis)
    copies = axis < op.x.rank.get() and not op.get("allowzero")
    if item.peek() is None:
        # Later constraints have had their say, through `size`, before the item is spelt.
        spellings = {size.get(): 3.0, -1: 1.0}
        op.pick(
            item,
            {**spellings, 0: 1.5} if copies and op.x.dim(axis).get() in spellings else spellings,
        )
    if item.get() == 0 and not op.get("allowzero"):
        check(copies)
        size.set(op.x.dim(axis))
    elif item.get() != -1:
        size.set(item)


def _one_inferred(op: DrawnNode, items: list[Variable]) -> None:
    check([item.peek() for item in items].count(-1) <= 1)
    if -1 in (numbers := [item.get() for item in items]):
        check(all(size for n, size in zip(numbers, op.y.shape(), strict=True) if n != -1))


class Flatten(_Reshaping, ops="Flatten"):
    def shapes(self) -> list[Partial]:
        shape, axis = self.dims(), self["axis"]
        self.require(abs(axis) <= len(shape), "its axis is out of range")
        return [[product(shape[:axis]), product(shape[axis:])]]

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.rank.set(2)
        axis, dims = op.axis("axis", op.x.rank.get(), extra=1), op.x.dims()
        op.post(equal_products, op, dims[:axis], [op.y.dim(0)])
        op.post(equal_products, op, dims[axis:], [op.y.dim(1)])
        same_elements(op)


class _OfAxes(_Reshaping):
    moved = {"axes": 1}
    steering = (1,)

    def demoted(self, schema: OpSchema) -> str:
        if "axes" not in self.stated:
            return ""
        if not self["axes"]:
            return "cannot have empty axes"
        problem = super().demoted(schema)
        if schema.since_version < 11:  # ONNX infers their shapes from sorted axes only
            self.stated["axes"] = tuple(sorted(self["axes"]))
        return problem


class Squeeze(_OfAxes, ops="Squeeze"):
    traits = _OfAxes.traits | Trait.TRANSPOSABLE

    def shapes(self) -> list[Partial]:
        listed = self.numbers(1)
        self.require(listed != [], "ONNX and ONNX Runtime disagree about empty axes")
        shape = self.dims()
        if listed is None and Symbol in map(type, shape):
            raise Undecided
        gone = self.axes(listed or [axis for axis, size in enumerate(shape) if size == 1])
        for axis in gone:
            self.equal(shape[axis], 1)
        return [[size for axis, size in enumerate(shape) if axis not in gone]]

    def reordered(self, order: Order) -> Reordered:
        axes = self.axes(self.numbers(1) or [a for a, size in enumerate(self.dims()) if size == 1])
        self.require(axes)
        return Reordered([without(order, axes)], constants={1: sorted(positions(order, axes))})

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        dims = op.x.dims()
        if axes := op.input(1):
            gone = op.axes(axes.vector(), len(dims))
        else:
            gone = [
                a for a, size in enumerate(dims) if op.pick(size, {1: 2.0, 2: 1.0, 3: 1.0}) == 1
            ]
        for axis in gone:
            dims[axis].set(1)
        op.y.has(*(size for axis, size in enumerate(dims) if axis not in gone))
        same_elements(op)


class Unsqueeze(_OfAxes, ops="Unsqueeze"):
    traits = _OfAxes.traits | Trait.TRANSPOSABLE

    def axis_count(self) -> int:
        return self.rank() + len(self.stated.get("axes") or self.partial(1))

    def shapes(self) -> list[Partial]:
        new, sizes = self.axes(self.numbers(1) or ()), iter(self.dims())
        return [[1 if axis in new else next(sizes) for axis in range(self.axis_count())]]

    def reordered(self, order: Order) -> Reordered:
        new = self.axes(self.numbers(1) or ())
        kept = [axis for axis in range(self.axis_count()) if axis not in new]
        moved = (kept[axis] for axis in order)
        return Reordered([tuple(a if a in new else next(moved) for a in range(self.axis_count()))])

    def between(self, order: Order, result: Order) -> Reordered:
        new = self.axes(self.numbers(1) or ())
        self.require(without(result, new) == order)
        return Reordered([result], constants={1: sorted(positions(result, new))})

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        axes, dims = op.required(1).vector(), iter(op.x.dims())
        rank = op.x.rank.get() + op.pick(axes.length.within(range(1, 5)), {1: 3.0, 2: 1.5, 3: 0.2})
        op.y.rank.set(rank)
        new = op.axes(axes, rank)
        op.y.has(*(1 if axis in new else next(dims) for axis in range(rank)))
        same_elements(op)


class Transpose(Call, ops="Transpose"):
    common = True
    traits = Trait.MOVES | Trait.QUANTIZABLE

    def default(self, name: str) -> Any:
        return tuple(reversed(range(self.rank()))) if name == "perm" else None

    def shapes(self) -> list[Partial]:
        self.require(sorted(self["perm"]) == list(range(self.rank())), "perm does not fit")
        return [[self.dims()[axis] for axis in self["perm"]]]

    def values(self, x: Array) -> Any:
        return x.transpose(self["perm"])

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.rank.set(op.x.rank)
        op.ints("perm").length.set(op.x.rank)
        rank = op.x.rank.get()
        perm = op.ints("perm", list(reversed(range(rank))))
        taken: list[int] = []
        # Most real permutations leave their first axes alone.
        kept = op.decide("kept", {0: 2.0, rank - 3: 0.5, rank - 2: 1.0}) if rank > 3 else 0
        for index, variable in enumerate(perm.variables()):
            left = [axis for axis in range(rank) if axis not in taken]
            usual = {axis: 1.0 if axis != index else 0.3 if kept else 2.0 for axis in left}
            taken.append(op.pick(variable.within(left), [index] if index < kept else usual))
        op.y.has(*map(op.x.dim, taken))


class Blocks(Call, ops="DepthToSpace SpaceToDepth"):
    """Each is a Transpose between two Reshapes."""

    traits = Trait.MOVES
    choices = {"blocksize": {2: 4.0, 1: 1.0, 3: 0.5}, "mode": ("DCR", "CRD")}

    def arrangement(self) -> tuple[list[Size], Sequence[int]]:
        """The input's shape as six axes, and their order in the result."""
        block, by_rows = self["blocksize"], self["mode"] == "DCR"
        self.require(self.rank() == 4 and block > 0)
        batch, depth, height, width = self.dims()
        if self.name == "SpaceToDepth":
            six = [batch, depth, height // block, block, width // block, block]
            return six, (0, 3, 5, 1, 2, 4) if by_rows else (0, 1, 3, 5, 2, 4)
        if by_rows:
            return [batch, block, block, depth // block**2, height, width], (0, 3, 4, 1, 5, 2)
        return [batch, depth // block**2, block, block, height, width], (0, 1, 4, 2, 5, 3)

    def shapes(self) -> list[Partial]:
        six, order = self.arrangement()
        deep, wide = (
            (slice(1), slice(1, 4), slice(4, 5), slice(5, 6)),
            (slice(1), slice(1, 2), slice(2, 4), slice(4, 6)),
        )
        before, after = (wide, deep) if self.name == "SpaceToDepth" else (deep, wide)
        self.matches(self.dims(), [product(six[part]) for part in before])
        return [[product(six[axis] for axis in order[part]) for part in after]]

    def values(self, x: Any) -> Any:
        six, order = self.arrangement()
        return x.reshape(six).transpose(order).reshape(self.result())

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        deep, wide = (op.x, op.y) if op.name == "DepthToSpace" else (op.y, op.x)
        deep.rank.set(4)
        wide.rank.set(4)
        deep.dim(0).set(wide.dim(0))
        block = op.scalar("blocksize").within(range(1, 9))
        op.post(equal_products, op, [wide.dim(1), block, block], [deep.dim(1)])
        for axis in (2, 3):
            op.post(equal_products, op, [deep.dim(axis), block], [wide.dim(axis)])
