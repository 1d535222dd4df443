"""From an Attention node to its kernels: one for blocks of queries, and one for a few."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from rewrite.backend import body as graph
from rewrite.backend.body import Body, Node
from rewrite.backend.codegen.expressions import Refusal
from rewrite.backend.kernel import Kernel, Read, Write, variants
from rewrite.backend.layout import Layout
from rewrite.backend.ops.anchor_planner import (
    AnchorPlanner,
    only_first_output,
    require_float,
)
from rewrite.backend.ops.attention_blocks import Attention, Tiles, scratch_parts
from rewrite.backend.ops.attention_few import FEW_QUERIES, FewQueries
from rewrite.backend.ops.attention_survey import Survey
from rewrite.backend.ops.tasks import Layouts
from rewrite.backend.sizes import ceil_div, is_fixed, round_up
from rewrite.backend.target import Target
from rewrite.backend.tensorize.library import float_products
from rewrite.engine.graph.symbols import Size

_LEAST_SURVEYED = 96  # keys


def lower_attention(body: Body, node: Node, layouts: Layouts, target: Target) -> list[Kernel]:
    only_first_output(body, node)
    q, k, v, y, attrs = *map(node.operand, range(3)), node.output, node.attrs
    require_float(node, q, k, v)
    if any(node.inputs[4:]) or attrs.get("softmax_precision", 1) != 1:
        raise Refusal("Attention with a cache, key counts or another softmax precision")
    if any(attrs.get(f"{side}_window_size", -1) != -1 for side in ("left", "right")):
        raise Refusal("Attention in a window")
    (batch, heads, queries, depth), (_, shared, keys, width) = map(node.call.heads, (0, 2))
    if not is_fixed(heads, shared, depth, width):
        raise Refusal("Attention with heads that vary in number or in width")

    # The mask as a float, of the scores' shape.
    bias = graph.Value(q.dtype, (batch, heads, queries, keys))
    if (mask := node.input(3)) is not None:
        if mask.dtype not in (np.bool_, np.float32):
            raise Refusal("Attention with a mask that is not float or bool")
        ends = (graph.Value.of(np.array(end, np.float32)) for end in (0, -np.inf))
        op, inputs = ("Where", (mask, *ends)) if mask.dtype == np.bool_ else ("Identity", (mask,))
        body = body.replacing(node, Node(op, inputs, (bias,)), node)

    tiles, match = Tiles.of(target, depth, width), float_products(target)
    survey, marks = _survey(AnchorPlanner(body, layouts, target), node, bias, tiles.block)

    def kernel(
        kind: type[Attention], mask_axes: Sequence[int], units: Size, floats: Size
    ) -> list[Kernel]:
        planner = AnchorPlanner(body, layouts, target)
        groups = [[axis] for axis in range(q.rank)]
        order = [axis for axis in planner.order(q) if axis != q.rank - 1] + [q.rank - 1]
        rows, columns = planner.sizes(bias, [2], [3])
        recipe = partial(
            kind,
            heads,
            heads // shared,
            depth,
            width,
            q.rank == 3,
            rows,
            columns,
            attrs.get("scale", depth**-0.5),
            attrs["softcap"],
            bool(attrs["is_causal"]),
            attrs["hiding"],
            tiles,
            planner.prologue(q, *groups),
            planner.prologue(k, *groups),
            planner.prologue(v, *groups),
            planner.prologue(bias, *([axis] for axis in mask_axes)) if mask else None,
            planner.arguments.add(marks) if marks and kind is Attention else None,
            planner.tail(y, *groups, order=order),
            match,
        )
        ops = 2 * bias.size * (depth + width)
        return planner.kernel("attention", units, ops // 4, recipe, scratch=4 * floats, ops=ops)

    units = batch * heads * ceil_div(queries, tiles.block)
    many = survey + kernel(
        Attention, (0, 1, 3, 2), units, sum(scratch_parts(tiles, round_up(keys, tiles.block)))
    )
    if keys == queries:  # there is no past, so few queries are little work
        return many
    room = tiles.key_width + tiles.value_width + round_up(keys, match.lanes) + match.lanes
    few = kernel(FewQueries, range(4), batch * shared, heads // shared * FEW_QUERIES * room)
    return variants(queries, FEW_QUERIES, few, many)


def _survey(
    planner: AnchorPlanner, node: Node, bias: graph.Value, block: int
) -> tuple[list[Kernel], Read | None]:
    """It pays for a mask that serves all heads, and differs from one query to the next."""
    batch, heads, queries, keys = bias.shape
    if node.input(3) is None or (isinstance(keys, int) and keys < _LEAST_SURVEYED):
        return [], None
    steps = [layout.strides for layout in planner.operands(bias)]
    if (heads != 1 and any(each[1] for each in steps)) or not any(each[2] for each in steps):
        return [], None
    marks = graph.Value(bias.dtype, (batch, ceil_div(queries, block), round_up(keys, block)))
    layout = Layout.dense(marks.shape)
    recipe = partial(
        Survey,
        block,
        planner.arguments.number(queries),
        planner.arguments.number(keys),
        bool(node.attrs["is_causal"]),
        planner.prologue(bias, *([axis] for axis in range(4))),
        planner.arguments.add(Write(marks, layout)),
    )
    units, scratch = batch * marks.shape[1], 8 * marks.shape[2]
    kernels = planner.kernel("mask survey", units, batch * queries * keys, recipe, scratch=scratch)
    return kernels, Read(marks, layout)


KERNELS = {"Attention": lower_attention}
