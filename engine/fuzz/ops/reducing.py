"""Reductions, and the normalisations that are built on them."""

from collections.abc import Collection

from onnx_ir import DataType

from rewrite.engine.fuzz.ops.elementwise import FLAG, fits_into
from rewrite.engine.fuzz.ops.layout import equal_products
from rewrite.engine.fuzz.ops.table import Op, constrains
from rewrite.engine.fuzz.sketch import RANKS, Value
from rewrite.engine.fuzz.solver import check


def _at_least(value: Value, rank: int) -> int:
    least: int = value.rank.within(range(rank, len(RANKS))).get()
    return least


def _without(op: Op, axes: Collection[int]) -> None:
    dims = enumerate(op.x.dims())
    if op.get("keepdims"):
        op.y.has(*(1 if axis in axes else size for axis, size in dims))
    else:
        op.y.has(*(size for axis, size in dims if axis not in axes))


@constrains(
    *("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean"),
    *("ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare"),
    lists=[1],
    keepdims=FLAG,
    noop_with_empty_axes={0: 3.0, 1: 1.0},
)
def _reduce(op: Op) -> None:
    if op.get("keepdims"):
        op.y.rank.set(op.x.rank)
    rank, listed = op.x.rank.get(), op.input(1)
    may_be_empty = len(op.schema.inputs) > 1
    axes = op.axes(listed.vector(), rank, least=1 - may_be_empty) if listed else []
    _without(op, axes if axes or op.get("noop_with_empty_axes") else range(rank))


@constrains("ArgMax", "ArgMin", keepdims=FLAG, select_last_index=FLAG)
def _position_of_extreme(op: Op) -> None:
    axis = op.axis("axis", _at_least(op.x, 1))
    _without(op, [axis])
    check(op.x.dim(axis).get())


@constrains("Softmax", "LogSoftmax", "Hardmax")
@constrains("LpNormalization", p=(1, 2))
def _along_axis(op: Op) -> None:
    op.y.like(op.x)
    op.axis("axis", _at_least(op.x, 1))


@constrains("CumSum", "CumProd", lists=[1], exclusive=FLAG, reverse=FLAG)
def _cumulative(op: Op) -> None:
    op.y.like(op.x)
    op.required(1).has()
    op.axis(op.required(1).item(0), _at_least(op.x, 1))


@constrains("BatchNormalization", roles={2: "addend", 3: "addend", 4: "positive"})
@constrains("InstanceNormalization")
def _per_channel(op: Op) -> None:
    op.y.like(op.x)
    for parameter in op.given(1, 2, 3, 4):
        parameter.dtype.set(op.x.dtype)
        parameter.has(op.x.dim(1))
    _at_least(op.x, 2 if op.name == "BatchNormalization" else 3)


@constrains("GroupNormalization", since=21, num_groups=(1, 2, 3))
def _group_norm(op: Op) -> None:
    each = op.sketch.solver.variable((*op.key, "channels"), op.sketch.mixed((1, 2, 3)))
    op.post(equal_products, op, [op.scalar("num_groups"), each], [op.x.dim(1)])
    _per_channel(op)


@constrains("LayerNormalization", "RMSNormalization", roles={2: "addend"})
def _layer_norm(op: Op) -> None:
    op.y.like(op.x)
    op.y.dtype.set(op.x.dtype)
    rank = _at_least(op.x, 1)
    axis, dims = op.axis("axis", rank), op.x.dims()
    for parameter in op.given(1, 2):
        if op.decide(f"full {op.inputs.index(parameter)}", {True: 3.0, False: 1.0}):
            parameter.has(*dims[axis:])
        else:
            op.post(fits_into, op, parameter, dims)
    for statistic in op.outputs[1:]:
        statistic.dtype.set(DataType.FLOAT)
        statistic.has(*dims[:axis], *[1] * (rank - axis))


@constrains("LRN", size=(1, 3, 5))
@constrains("MeanVarianceNormalization")
def _of_images(op: Op) -> None:
    op.x.rank.set(4)
    op.y.like(op.x)
    if op.name == "MeanVarianceNormalization":
        op.ints("axes", [0, 2, 3]).set([0, 2, 3])
