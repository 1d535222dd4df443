"""Ops that pick elements by position."""

from rewrite.engine.fuzz.ops.elementwise import FLAG
from rewrite.engine.fuzz.ops.layout import replaced
from rewrite.engine.fuzz.ops.table import Op, constrains
from rewrite.engine.fuzz.sketch import RANKS, Value
from rewrite.engine.fuzz.solver import Variable, check

_SOME_AXES = range(1, len(RANKS))
_FEW = {1: 2.0, 2: 2.0, 3: 1.0}


def _position(op: Op, item: Variable, size: int) -> int:
    """An index into an axis, counted from the front."""
    legal = range(-size if op.opset >= 11 else 0, size)
    near = {i: 0.5 if i < 0 else 1.0 for i in legal if abs(i) < 20}
    position: int = op.pick(item.within(legal), near)
    return position % size


def _few(op: Op, indices: Value) -> list[Variable]:
    for size in indices.dims():
        check(op.pick(size, _FEW) or op.sketch.style.empty)
    return indices.items()


@constrains("Slice", lists=[1, 2, 3, 4], carries=[0])
def _slice(op: Op) -> None:
    op.y.rank.set(op.x.rank.within(range(1, 2) if op.y.listed else _SOME_AXES))
    starts, ends, axes, steps = (v and v.vector() for v in map(op.input, (1, 2, 3, 4)))
    assert starts and ends
    for row in (ends, axes, steps):
        if row:
            row.length.set(starts.length)
    rank = op.x.rank.get()
    count = op.pick(starts.length.within(range(1, rank + 1)), {1: 3.0, 2: 1.5, rank: 1.0})
    sliced = op.axes(axes, rank) if axes else list(range(count))
    for axis in set(range(rank)) - set(sliced):
        op.y.dim(axis).set(op.x.dim(axis))
    for index, axis in enumerate(sliced):
        op.post(_slice_axis, op, axis, starts.at(index), ends.at(index), steps and steps.at(index))


def _slice_axis(op: Op, axis: int, first: Variable, last: Variable, by: Variable | None) -> None:
    step = op.pick(by, {1: 5.0, 2: 1.5, -1: 1.2, -2: 0.4, 3: 0.4}) if by else 1
    check(step)
    size = op.pick(op.x.dim(axis), {1: 0.5, 2: 1.0, 3: 2.0, 4: 2.0, 5: 2.0, 7: 1.0})
    far = 2 ** (8 * op.required(1).numpy_dtype().itemsize - 1) - 1
    near = {n: 0.5 if n < 0 else 1.0 for n in range(-min(size, 9) - 1, min(size, 9) + 2)}
    start = op.pick(first, near | ({0: size + 2.0} if step > 0 else {-1: size + 2.0, far: 1.0}))
    end = op.pick(last, near | ({size: 3.0, far: 3.0} if step > 0 else {-far - 1: size + 2.0}))
    # ONNX clamps a backward start up to 0, where Python would give nothing.
    picked = range(size)[max(start, -size) if step < 0 and size else start : end : step]
    op.y.dim(axis).set(len(picked))
    if op.y.listed:
        op.y.vector().set(map(op.x.item, picked))


@constrains("Gather", lists=[1], carries=[0])
def _gather(op: Op) -> None:
    indices = op.required(1)
    rank = op.x.rank.within(range(1, 2) if op.y.listed else _SOME_AXES).get()
    axis, dims = op.axis("axis", rank), op.x.dims()
    op.pick(indices.rank.within(range(4)), {0: 2.0, 1: 2.0, 2: 0.7})
    op.y.has(*dims[:axis], *indices.dims(), *dims[axis + 1 :])
    for index, item in enumerate(_few(op, indices)):
        position = _position(op, item, dims[axis].get())
        if op.y.listed:
            op.y.item(index).set(op.x.item(position))


def _along_axis(op: Op, indices: Value) -> None:
    indices.rank.set(op.x.rank.within(range(1, 5)))
    axis = op.axis("axis", op.x.rank.get())
    indices.has(*replaced(op.x.dims(), axis, indices.dim(axis)))
    for item in _few(op, indices):
        _position(op, item, op.x.dim(axis).get())


@constrains("GatherElements", lists=[1])
def _gather_elements(op: Op) -> None:
    op.y.like(op.required(1))
    _along_axis(op, op.required(1))


_REDUCTIONS = {"none": 3.0, "add": 1.0, "mul": 0.5}


@constrains("ScatterElements", lists=[1], reduction=_REDUCTIONS)
def _scatter_elements(op: Op) -> None:
    op.y.like(op.x)
    op.required(2).like(op.required(1))
    _along_axis(op, op.required(1))


def _by_tuples(op: Op, indices: Value, slices: Value) -> None:
    """`slices` holds a slice of the data for each tuple of indices."""
    rank = op.x.rank.within(_SOME_AXES).get()
    op.pick(indices.rank.within(range(1, 4)), (1, 2, 2, 3))
    depth = op.pick(indices.dim(-1).within(range(1, rank + 1)), range(1, rank + 1))
    slices.has(*indices.dims()[:-1], *op.x.dims()[depth:])
    for index, item in enumerate(_few(op, indices)):
        _position(op, item, op.x.dim(index % depth).get())


@constrains("GatherND", lists=[1])
def _gather_nd(op: Op) -> None:
    op.scalar("batch_dims").set(0)
    _by_tuples(op, op.required(1), op.y)


@constrains("ScatterND", lists=[1], reduction=_REDUCTIONS)
def _scatter_nd(op: Op) -> None:
    op.y.like(op.x)
    _by_tuples(op, op.required(1), op.required(2))


@constrains("OneHot", lists=[0, 1])
def _one_hot(op: Op) -> None:
    depth = op.required(1)
    depth.has()
    op.required(2).has(2)
    op.pick(op.x.rank.within(range(1, 4)), (1, 2))
    axis, dims = op.axis("axis", op.x.rank.get() + 1), op.x.dims()
    op.y.has(*dims[:axis], depth.item(0).within(range(1, 64)), *dims[axis:])
    for item in _few(op, op.x):
        _position(op, item, depth.item(0).get())


@constrains("TopK", lists=[1], outputs=(2,), largest=FLAG)
def _top_k(op: Op) -> None:
    k = op.required(1)
    k.has(1)
    axis = op.axis("axis", op.x.rank.within(_SOME_AXES).get())
    counts = range(1, op.x.dim(axis).get() + 1)
    op.pick(k.item(0).within(counts), counts)
    for output in op.outputs:
        output.has(*replaced(op.x.dims(), axis, k.item(0)))


@constrains("NonZero", lists=[0])
def _non_zero(op: Op) -> None:
    op.pick(op.x.rank.within(range(1, 4)), (1, 2))
    op.y.has(op.x.rank, sum(bool(op.pick(item, FLAG)) for item in _few(op, op.x)))
