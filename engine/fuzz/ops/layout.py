"""Ops that move elements without computing: reshapes, joins, pads, fills, and shapes as data."""

import math
from collections.abc import Iterator
from functools import partial

from onnx_ir import DataType

from rewrite.engine.fuzz.ops.elementwise import FLAG, broadcast
from rewrite.engine.fuzz.ops.table import Op, constrains
from rewrite.engine.fuzz.sketch import ABSENT, RANKS, Value
from rewrite.engine.fuzz.solver import Variable, check


def same_elements(op: Op) -> None:
    def equate() -> None:
        check(op.x.size() == op.y.size())
        for a, b in zip(op.x.items(), op.y.items(), strict=True):
            a.set(b)

    if op.y.listed:
        op.post(equate)


def replaced(dims: list[Variable], axis: int, size: Variable | int) -> list[Variable | int]:
    return [*dims[:axis], size, *dims[axis + 1 :]]


@constrains("Transpose")
def _transpose(op: Op) -> None:
    op.y.rank.set(op.x.rank)
    op.ints("perm").length.set(op.x.rank)
    rank = op.x.rank.get()
    perm = op.ints("perm", list(reversed(range(rank))))
    taken: list[int] = []
    for index, variable in enumerate(perm.variables()):
        left = [axis for axis in range(rank) if axis not in taken]
        # Most real permutations leave their first axes alone.
        taken.append(op.pick(variable.within(left), {a: 1.0 + (a == index) for a in left}))
    op.y.has(*map(op.x.dim, taken))


@constrains("Reshape", lists=[1], carries=[0], allowzero={0: 3.0, 1: 1.0})
def _reshape(op: Op) -> None:
    x, y, target = op.x, op.y, op.required(1).vector()
    target.length.set(y.rank)
    rank = x.rank.get()
    op.pick(y.rank, {n: 0.3 if n == 0 else 2.5 if n == rank else 1.0 for n in range(5)})
    op.post(equal_products, op, x.dims(), y.dims())
    for axis in range(y.rank.get()):
        op.post(_reshape_item, op, axis, target.at(axis))
    op.post(_one_inferred, op, target.variables())
    same_elements(op)


def _reshape_item(op: Op, axis: int, item: Variable) -> None:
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


def _one_inferred(op: Op, items: list[Variable]) -> None:
    check([item.peek() for item in items].count(-1) <= 1)
    if -1 in (numbers := [item.get() for item in items]):
        check(all(size for n, size in zip(numbers, op.y.shape(), strict=True) if n != -1))


def equal_products(op: Op, left: list[Variable], right: list[Variable]) -> None:
    """The two lists of sizes hold as many elements."""
    sides = [[(size, size.peek()) for size in side] for side in (left, right)]
    open_ = [[size for size, value in side if value is None] for side in sides]
    known = [math.prod(value for _, value in side if value is not None) for side in sides]
    if open_[0] and open_[1]:
        # Fill the longer side first: merging sizes always works, splitting them seldom.
        longer = int(len(open_[1]) > len(open_[0]))
        open_[longer][0].get()
    if not any(open_):
        return check(known[0] == known[1])
    side = int(bool(open_[1]))
    total, have, (size, *others) = known[1 - side], known[side], open_[side]
    if total == 0:
        op.pick(size, {0: 1.0} if have and not others else {0: 1.0, 1: 1.0, 2: 1.0, 3: 1.0})
    check(have and total % have == 0)
    if not others:
        return size.set(total // have)
    position = [own for own, _ in sides[side]].index(size)
    size.get(
        partial(_factors, op, total // have, [value for _, value in sides[1 - side]], position)
    )
    return None


def _factors(op: Op, number: int, other: list[int], position: int) -> Iterator[int]:
    low = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    weights = {n: 1.0 if n in other else 0.5 for n in (*low, *(number // n for n in low))}
    for kept in other[position : position + 1]:
        weights[kept] = 3.0
    yield from (n for n in op.sketch.choices.shuffled(weights) if number % n == 0)


@constrains("Flatten", carries=[0])
def _flatten(op: Op) -> None:
    op.y.rank.set(2)
    axis, dims = op.axis("axis", op.x.rank.get(), extra=1), op.x.dims()
    op.post(equal_products, op, dims[:axis], [op.y.dim(0)])
    op.post(equal_products, op, dims[axis:], [op.y.dim(1)])
    same_elements(op)


@constrains("Squeeze", lists=[1], carries=[0])
def _squeeze(op: Op) -> None:
    dims = op.x.dims()
    if axes := op.input(1):
        gone = op.axes(axes.vector(), len(dims))
    else:
        gone = [a for a, size in enumerate(dims) if op.pick(size, {1: 2.0, 2: 1.0, 3: 1.0}) == 1]
    for axis in gone:
        dims[axis].set(1)
    op.y.has(*(size for axis, size in enumerate(dims) if axis not in gone))
    same_elements(op)


@constrains("Unsqueeze", lists=[1], carries=[0])
def _unsqueeze(op: Op) -> None:
    axes, dims = op.required(1).vector(), iter(op.x.dims())
    rank = op.x.rank.get() + op.pick(axes.length.within(range(1, 5)), {1: 3.0, 2: 1.5, 3: 0.2})
    op.y.rank.set(rank)
    new = op.axes(axes, rank)
    op.y.has(*(1 if axis in new else next(dims) for axis in range(rank)))
    same_elements(op)


def _joined(op: Op, whole: Value, parts: list[Value]) -> tuple[Variable, list[Variable]]:
    """The sizes along the axis, of a tensor and its parts."""
    for part in parts:
        part.rank.set(whole.rank)
    whole.rank.within(range(1, 2 if whole.listed else len(RANKS)))
    axis = op.axis("axis", whole.rank.get())
    for part in parts:
        part.has(*replaced(whole.dims(), axis, part.dim(axis)))
    return whole.dim(axis), [part.dim(axis) for part in parts]


def sum_to(op: Op, total: Variable, terms: list[Variable]) -> None:
    values = [term.peek() for term in terms]
    open_ = [term for term, value in zip(terms, values, strict=True) if value is None]
    have = sum(value or 0 for value in values)
    if (wanted := total.peek()) is None:
        sizes = {1: 3.0, 2: 2.0, 3: 0.7} | ({0: 2.5} if op.sketch.style.empty else {})
        total.set(sum(op.pick(term, sizes) for term in terms))
    elif len(open_) == 1:
        open_[0].set(wanted - have)
    elif open_:
        check(have <= wanted)
        op.pick(open_[0], range(1, wanted - have - len(open_) + 2))
    else:
        check(have == wanted)


def concatenated(op: Op, parts: list[Value]) -> None:
    sum_to(op, *_joined(op, op.y, parts))


@constrains("Concat", carries=range(16))
def _concat(op: Op) -> None:
    concatenated(op, op.given())
    if op.y.listed:
        op.y.vector().set(item for part in op.given() for item in part.items())


@constrains("Split", lists=[1], outputs=(2, 1, 2, 3), num_outputs=[ABSENT])
def _split(op: Op) -> None:
    total, sizes = _joined(op, op.x, op.outputs)
    if split := op.input(1):
        op.scalar("num_outputs").set(ABSENT)
        split.vector().set(sizes)
        return sum_to(op, total, sizes)
    count, uneven = len(sizes), op.opset >= 18
    if uneven:
        op.scalar("num_outputs").set(count)
    each = -(-op.pick(total, [count, 2 * count, 3 * count - uneven]) // count)
    last = total.get() - each * (count - 1)
    check(last == each or (uneven and last > 0))
    for size, value in zip(sizes, [*[each] * (count - 1), last], strict=True):
        size.set(value)
    return None


@constrains("Expand", lists=[1])
def _expand(op: Op) -> None:
    target, rank = op.required(1).vector(), op.x.rank.get()
    lengths = {**dict.fromkeys(range(5), 0.6), rank: 3.0}
    op.y.rank.set(max(rank, op.pick(target.length.within(RANKS), lengths)))
    sizes = [item.within(range(1 << 24)) for item in target.variables()]
    broadcast(op, [op.x.dims(), sizes], op.y.dims())


@constrains("Tile", lists=[1])
def _tile(op: Op) -> None:
    repeats = op.required(1).vector()
    op.y.rank.set(op.x.rank)
    repeats.length.set(op.x.rank)
    counts = [
        op.pick(n.within(range(64)), {1: 3.0, 2: 2.0, 3: 0.5, 0: 0.3}) for n in repeats.variables()
    ]
    op.y.has(*(size * count for size, count in zip(op.x.shape(), counts, strict=True)))


@constrains("Pad", lists=[1, 3], mode={"constant": 4.0, "reflect": 1.0, "edge": 1.0, "wrap": 0.5})
def _pad(op: Op) -> None:
    op.y.rank.set(op.x.rank.within(range(1, len(RANKS))))
    for value in op.given(2):
        value.has()
    mode, rank, pads = op.get("mode"), op.x.rank.get(), op.required(1).vector()
    check(mode != "wrap" or op.opset >= 19)
    axes = op.axes(listed.vector(), rank) if (listed := op.input(3)) else list(range(rank))
    pads.length.set(2 * len(axes))
    for axis in set(range(rank)) - set(axes):
        op.y.dim(axis).set(op.x.dim(axis))
    for index, axis in enumerate(axes):
        op.post(_pad_axis, op, axis, pads.at(index), pads.at(index + len(axes)))


def _pad_axis(op: Op, axis: int, *ends: Variable) -> None:
    seldom = axis < 2 < op.x.rank.get()  # batch and channels
    options = {0: 25.0 if seldom else 3.0, 1: 3.0, 2: 1.0, -1: 0.5}
    before, after = (op.pick(end, options) for end in ends)
    if before == after == 0:
        return op.y.dim(axis).set(op.x.dim(axis))
    kept = op.x.dim(axis).get() + min(before, 0) + min(after, 0)
    match op.get("mode"):
        case "constant":
            check(kept >= 0)
        case "edge":
            check(kept > 0)
        case _:
            check(kept > max(before, after, 0))
    return op.y.dim(axis).set(kept + max(before, 0) + max(after, 0))


@constrains("DepthToSpace", "SpaceToDepth", blocksize={2: 4.0, 1: 1.0, 3: 0.5}, mode=("DCR", "CRD"))
def _blocks(op: Op) -> None:
    deep, wide = (op.x, op.y) if op.name == "DepthToSpace" else (op.y, op.x)
    deep.rank.set(4)
    wide.rank.set(4)
    deep.dim(0).set(wide.dim(0))
    block = op.scalar("blocksize").within(range(1, 9))
    op.post(equal_products, op, [wide.dim(1), block, block], [deep.dim(1)])
    for axis in (2, 3):
        op.post(equal_products, op, [deep.dim(axis), block], [wide.dim(axis)])


@constrains("Trilu", lists=[1], upper=FLAG)
def _trilu(op: Op) -> None:
    op.x.rank.within(range(2, len(RANKS)))
    op.y.like(op.x)
    for k in op.given(1):
        k.has()


@constrains(
    "Shape",
    start={0: 5.0, 1: 1.0, -1: 1.0, -2: 0.5, 2: 0.5, -9: 0.2},
    end={ABSENT: 5.0, 1: 1.0, -1: 1.0, 2: 1.0, 9: 0.3},
)
def _shape(op: Op) -> None:
    end = op.get("end")
    op.y.vector().set(op.x.dims()[op.get("start") : None if end is ABSENT else end])


@constrains("Size")
def _size(op: Op) -> None:
    op.y.has()
    op.y.item(0).set(op.x.size())


@constrains("ConstantOfShape", lists=[0])
def _constant_of_shape(op: Op) -> None:
    fill, target = op.attribute("value"), op.x.vector()
    assert isinstance(fill, Value)
    fill.has(1)
    fill.dtype.set(op.y.dtype)
    target.length.set(op.y.rank)
    if not op.varies("value"):
        fill.dtype.set(DataType.FLOAT)
    target.set(op.y.dims())


@constrains("Range", lists=[0, 1, 2])
def _range(op: Op) -> None:
    for bound in op.given():
        bound.has()
    start, limit, delta = (bound.item(0).get() for bound in op.given())
    check(delta)
    op.y.has(count := max(0, math.ceil((limit - start) / delta)))
    if op.y.listed:
        check(count <= 16)
        op.y.vector().set(start + delta * i for i in range(count))


@constrains("EyeLike", k=(0, 1, -1))
def _eye_like(op: Op) -> None:
    op.x.rank.set(2)
    op.y.like(op.x)
    op.y.dtype.set(op.x.dtype)


@constrains(
    "Resize",
    lists=[1, 2, 3],
    inputs=(3, 4),
    since=13,
    mode={"nearest": 2.0, "linear": 2.0, "cubic": 0.5},
    coordinate_transformation_mode=(
        "half_pixel",
        "asymmetric",
        "align_corners",
        "pytorch_half_pixel",
    ),
    nearest_mode=("round_prefer_floor", "floor", "ceil", "round_prefer_ceil"),
)
def _resize(op: Op) -> None:
    op.y.rank.set(op.x.rank)
    op.ints("axes").length.set(ABSENT)
    rank = op.pick(op.x.rank.within(range(2, 6)), {4: 4.0, 2: 1.0, 3: 1.0})
    check(rank in (2, 4) or op.get("mode") != "cubic")
    sizes = op.input(3)
    for unused in op.given(1, 2) if sizes else op.given(1):
        unused.has(0)
    fixed = {2: 0, 3: 1}.get(rank, 2)  # ONNX Runtime interpolates only the last axes
    if sizes:
        sizes.vector().set(op.y.dims())
        for axis in range(fixed):
            op.y.dim(axis).set(op.x.dim(axis))
        return
    factors = op.required(2).vector()
    factors.length.set(rank)
    for axis, factor in enumerate(factors.variables()):
        value = op.pick(factor, [1] if axis < fixed else {1: 2.0, 2: 2.0, 0.5: 1.0, 1.25: 1.0})
        op.y.dim(axis).set(int(op.x.dim(axis).get() * value))
