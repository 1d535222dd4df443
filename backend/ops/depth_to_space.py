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


def lower_block_move(body: Body, node: Node, layouts: Layouts, target: Target) -> list[Kernel]:
    x, y = node.operand(0), node.output
    if len(body.nodes) > 1:
        raise Refusal(f"{node.op} with other work")
    six, order = node.call.arrangement()
    given = layouts.get(x) or Layout.dense(x.shape)
    if given.reshaped(six) is None:
        given = Layout.dense(x.shape)
    made = Layout.dense(y.shape, order_to_keep(given))
    old, new = given.reshaped(six), made.reshaped([six[axis] for axis in order])
    assert old is not None and new is not None
    value = Value(x.dtype, new.shape)
    kernel = copy(Read(value, old.transposed(order)), Write(value, new), target)
    real: dict[type, Arg] = {Read: Read(x, given), Write: Write(y, made)}
    return [replace(kernel, args=tuple(real.get(type(arg), arg) for arg in kernel.args))]


KERNELS = dict.fromkeys(("DepthToSpace", "SpaceToDepth"), lower_block_move)
