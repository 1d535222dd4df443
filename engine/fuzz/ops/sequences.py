"""Sequences that a pattern both makes and reads. A sequence has the dtype of its members."""

from onnx_ir import DataType

from rewrite.engine.fuzz.ops.elementwise import FLAG
from rewrite.engine.fuzz.ops.layout import concatenated, sum_to
from rewrite.engine.fuzz.ops.table import Op, constrains
from rewrite.engine.fuzz.sketch import RANKS, Value
from rewrite.engine.fuzz.solver import Variable, check

MAKERS = ("SequenceConstruct", "SplitToSequence")
READERS = ("SequenceAt", "ConcatFromSequence")

_NATURAL = range(1 << 24)


def _shapes(sequence: Value) -> Variable:
    """A tuple with each member's shape."""
    return sequence.sketch.solver.variable((*sequence.key, "members"), tuple)


@constrains("SequenceConstruct", since=11)
def _construct(op: Op) -> None:
    op.y.has()
    op.y.dtype.set(op.x.dtype)


@constrains("SplitToSequence", lists=[1], since=11, keepdims=FLAG)
def _split(op: Op) -> None:
    _construct(op)
    axis = op.axis("axis", op.x.rank.within(range(1, len(RANKS))).get())
    total, split = op.x.dim(axis), op.input(1)
    if split and op.pick(split.rank.within(FLAG), FLAG):
        split.dtype.within((DataType.INT32, DataType.INT64))
        op.pick(split.dim(0).within(range(1, 5)), (1, 2, 3))
        sum_to(op, total, [item.within(_NATURAL) for item in split.items()])
        sizes = [item.get() for item in split.items()]
    else:
        each = op.pick(split.item(0).within(range(1, 9)), (1, 2, 3)) if split else 1
        sizes = [min(each, total.get() - start) for start in range(0, total.get(), each)]
    shape = op.x.shape()
    if split or op.get("keepdims"):
        _shapes(op.y).set(tuple((*shape[:axis], size, *shape[axis + 1 :]) for size in sizes))
    else:
        _shapes(op.y).set(((*shape[:axis], *shape[axis + 1 :]),) * len(sizes))


def _members(op: Op) -> list[list[Variable | int]]:
    op.y.dtype.set(op.x.dtype)
    if op.x.producer == "SequenceConstruct":
        return [[*member.dims()] for member in op.x.sources]
    return [list(shape) for shape in _shapes(op.x).get()]


@constrains("SequenceAt", lists=[1], since=11)
def _at(op: Op) -> None:
    members, position = _members(op), op.required(1)
    position.has()
    legal = range(-len(members), len(members))
    op.y.has(*members[op.pick(position.item(0).within(legal), legal)])


@constrains("ConcatFromSequence", since=11, new_axis=FLAG)
def _join(op: Op) -> None:
    op.y.dtype.set(op.x.dtype)
    stacked = op.get("new_axis")
    if op.x.producer == "SequenceConstruct":
        if not stacked:
            return concatenated(op, list(op.x.sources))
        for member in op.x.sources[1:]:
            member.like(op.x.sources[0])
    members = _members(op)
    check(members)
    first = members[0]
    axis = op.axis("axis", len(first) + stacked)
    shapes = [[n if isinstance(n, int) else n.get() for n in member] for member in members]
    if stacked:
        check(all(shape == shapes[0] for shape in shapes))
        return op.y.has(*first[:axis], len(members), *first[axis:])
    check(len({(*shape[:axis], *shape[axis + 1 :]) for shape in shapes}) == 1)
    return op.y.has(*first[:axis], sum(shape[axis] for shape in shapes), *first[axis + 1 :])
