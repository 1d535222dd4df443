"""DepthToSpace and SpaceToDepth: one copy between two layouts of six axes."""

from dataclasses import replace

from rewrite.backend.body import Body, Node, Value
from rewrite.backend.codegen.expressions import Refusal
from rewrite.backend.kernel import Arg, Kernel, Read, Write
from rewrite.backend.layout import Layout
from rewrite.backend.ops.anchor_planner import order_to_keep
from rewrite.backend.ops.elementwise import copy
from rewrite.backend.ops.tasks import Layouts
from rewrite.backend.target import Target

OPS = ("DepthToSpace", "SpaceToDepth")


def lower_block_move(body: Body, node: Node, layouts: Layouts, target: Target) -> list[Kernel]:
    x, y, side, mode = node.operand(0), node.output, node.attrs["blocksize"], node.attrs["mode"]
    if len(body.nodes) > 1 or x.size != y.size or mode not in ("DCR", "CRD"):
        raise Refusal(f"{node.op} with other work, or with blocks that do not fit")
    given = layouts.get(x) or Layout.dense(x.shape)
    made = Layout.dense(y.shape, order_to_keep(given))
    deep, wide = (given, made) if node.op == "DepthToSpace" else (made, given)

    # Both as [batch, channel, row, row in the block, column, column in the block].
    (batch, _, rows, columns), channels = deep.shape, wide.shape[1]
    shape = batch, channels, rows, side, columns, side
    image, plane, down, across = wide.strides
    spread = Layout(shape, (image, plane, side * down, down, side * across, across))
    image, plane, down, across = deep.strides
    channel, within = (plane, channels * plane) if mode == "DCR" else (side * side * plane, plane)
    stacked = Layout(shape, (image, channel, down, side * within, across, within))

    value = Value(x.dtype, shape, None, frozenset((0, 1, 2, 4)[axis] for axis in x.varying))
    old, new = (stacked, spread) if node.op == "DepthToSpace" else (spread, stacked)
    kernel = copy(Read(value, old), Write(value, new), target)
    real: dict[type, Arg] = {Read: Read(x, given), Write: Write(y, made)}
    return [replace(kernel, args=tuple(real.get(type(arg), arg) for arg in kernel.args))]
