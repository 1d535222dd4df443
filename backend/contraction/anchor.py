"""Recognise a body's convolution or matrix product, and choose how its operands are read."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rewrite.backend.body import Body, Node, Value
from rewrite.backend.contraction.form import (
    Batch,
    Contraction,
    Form,
    Window,
    window_axes,
    windows_of,
)
from rewrite.backend.contraction.tiles import MAX_COLUMNS, WAY_BYTES
from rewrite.backend.contraction.transposed import goes_by_taps, tap_products
from rewrite.backend.kernel import Unsupported
from rewrite.backend.layout import Layout
from rewrite.backend.sizes import is_fixed, typical
from rewrite.backend.target import Target
from rewrite.engine.graph.symbols import Size, product

OPS = frozenset({"Conv", "ConvInteger", "ConvTranspose", "MatMul", "MatMulInteger"})
MAX_PLANAR_CHANNELS = 4  # up to here, an image is read as it comes, one plane a channel
MIN_PLANE = 48  # pixels, to fill the lanes
MAX_PLANES = 256  # with more inputs, transposing the result costs little beside the products


def find_contraction(
    body: Body, layouts: Mapping[Value, Layout], target: Target
) -> Contraction | Unsupported:
    anchors = [node for node in body.nodes if node.op in OPS]
    if len(anchors) != 1:
        return Unsupported("there is not exactly one convolution or matrix product")
    (node,) = anchors
    if any(body.producer(value) for value in node.inputs):
        return Unsupported(f"an operand of {node.op} is computed in the same body")
    if not node.op.endswith("Integer") and node.output.dtype != np.float32:
        return Unsupported(f"no instruction sums {node.output.dtype}")
    if node.op.startswith("Conv") and node.output.rank not in (3, 4):
        return Unsupported("only 1-D and 2-D convolutions have kernels")
    if node.op.startswith("Conv") and not is_fixed(*node.operand(1).shape):
        return Unsupported("the weights of the convolution vary in size")
    if goes_by_taps(node):
        return tap_products(node)
    given = layouts.get(node.operand(0)) or Layout.dense(node.operand(0).shape)
    if _stays_in_planes(body, node, layouts):
        return _product_of_planes(body, node)
    if node.op.startswith("Conv"):
        found = _convolution(body, node, given, target)
    else:
        found = _product(body, node, given)
    if isinstance(found, Unsupported) or not found.is_integer:
        return found
    return _with_integer_operands(found, node)


def _convolution(
    body: Body, node: Node, given: Layout, target: Target
) -> Contraction | Unsupported:
    data, weights, result = node.operand(0), node.operand(1), node.output
    bias = node.input(2) if node.op == "Conv" else None
    spatial, groups = data.rank - 2, node.attrs["group"]
    varies = weights.constant is None or (bias is not None and bias.constant is None)
    if varies and (groups > 1 or node.op != "Conv"):
        return Unsupported("a grouped or integer convolution needs constant weights")
    windows = rows, columns = windows_of(node, data.shape, result.shape)
    label = "depthwise" if weights.shape[:2] == (groups, 1) and groups > 1 else "conv"
    label += " " + "x".join(str(window.taps) for window in windows[-spatial:])

    layout = Layout.channels_last(data.shape)
    channels, outputs = data.shape[1], weights.shape[0] // groups
    form = Form(groups, weights.shape[1], outputs, rows, columns, channels, batch_axes=1)
    batches: tuple[Batch, ...] = (Batch(data.shape[0], layout.strides[0]),)
    axes = window_axes(data.rank)
    pointwise = all(each.taps == 1 and not each.padded for each in windows)
    if pointwise and groups == 1 and _is_read_in_planes(data, given, columns, target):
        layout, form = Layout.dense(data.shape), replace(form, column_stride=1, planar=True)
    elif pointwise and rows.stride == columns.stride == 1:
        pixels = (0, *range(2, data.rank))
        count = product(data.shape[axis] for axis in pixels)
        batches, axes = (), ((), pixels, (1,))
        form = replace(form, rows=Window(), columns=Window(count, count), batch_axes=0)
    elif groups == columns.dilation == 1 and _is_image(given):
        layout, form = Layout.dense(data.shape), replace(form, column_stride=1, planar=True)

    def arrange(own: Layout) -> Layout:
        if spatial == 2:
            return own
        return Layout((*own.shape[:2], 1, own.shape[2]), (*own.strides[:2], 0, own.strides[2]))

    operands = data, weights, None, None, bias
    layouts = layout, Layout.channels_last(result.shape)
    return Contraction(label, body, result, *operands, form, batches, *layouts, axes, arrange, True)


def _stays_in_planes(body: Body, node: Node, layouts: Mapping[Value, Layout]) -> bool:
    """Whether it is a pointwise convolution whose data is row-major, as its results must be."""
    if node.op != "Conv" or node.attrs["group"] != 1 or any(node.attrs["pads"]):
        return False
    if any(each and each.constant is None for each in node.inputs[1:]):
        return False
    ends = (layouts.get(value) for value in (node.operand(0), *body.outputs))
    in_planes = all(each and each.is_row_major for each in ends)
    pointwise = {*node.attrs["kernel_shape"], *node.attrs["strides"]} == {1}
    pays = typical(product(node.output.shape[2:])) >= MIN_PLANE
    return in_planes and pointwise and pays and typical(node.operand(0).shape[1]) <= MAX_PLANES


def _product_of_planes(body: Body, node: Node) -> Contraction:
    """The weights take the data's part, and each image is a matrix: nothing is transposed."""
    images, weights, bias = node.operand(0), node.operand(1), node.input(2)
    (batch, outputs, *plane), inputs, source = node.output.shape, weights.shape[1], node.output
    if bias is not None and bias.constant is not None:
        source = Value(source.dtype, source.shape)
        column = Value.of(bias.constant.reshape(-1, *[1] * len(plane)))
        product_ = replace(node, inputs=(images, weights), outputs=(source,))
        body = body.replacing(node, product_, Node("Add", (source, column), node.outputs))

    def arrange(own: Layout) -> Layout:
        shape = batch, product(plane), inputs, 1, 1
        return Layout(shape, (own.strides[0], 1, own.strides[1], 0, 0))

    form = Form(1, inputs, product(plane), Window(), Window(outputs, outputs), inputs, batch_axes=1)
    layouts = Layout.dense(weights.shape), Layout.dense(source.shape)
    axes = (0,), (), (1,), tuple(range(2, source.rank))
    operands, label = (weights, images, None, None, None), "conv " + "x".join("1" * len(plane))
    return Contraction(
        label, body, source, *operands, form, (Batch(batch, 0, 1),), *layouts, axes, arrange
    )


def _is_read_in_planes(data: Value, given: Layout, columns: Window, target: Target) -> bool:
    """Whether a pointwise convolution is better off without a transposition of its input."""
    # An instruction that sums several channels, as a user's may, needs them side by side.
    if data.dtype.kind != "f" or target.intrinsics or not given.is_row_major:
        return False
    if not is_fixed(*data.shape[1:]):
        return False
    spreads_over_cache = given.strides[1] * data.dtype.itemsize % (WAY_BYTES // 4) != 0
    return target.core.follows_planes and spreads_over_cache and columns.out >= MAX_COLUMNS


def _is_image(layout: Layout) -> bool:
    few_planes = typical(layout.shape[1]) <= MAX_PLANAR_CHANNELS and layout.is_row_major
    return few_planes and not layout.same(Layout.channels_last(layout.shape))


def _product(body: Body, node: Node, given: Layout) -> Contraction:
    data, weights, result = node.operand(0), node.operand(1), node.output
    depth = data.shape[-1]
    # Integers may be converted on the way in, which reads their rows as one run.
    crosswise = depth != 1 and given.strides[-1] != 1
    if crosswise or data.dtype.kind != "f":
        given = Layout.dense(data.shape)

    def arrange(own: Layout) -> Layout:
        own = Layout((*own.shape, 1), (*own.strides, 1)) if weights.rank == 1 else own
        *outer, first, second = range(len(own.shape))
        own = own.transposed((*outer, second, first))
        return Layout((*own.shape, 1, 1), (*own.strides, 0, 0))

    *sets, outputs, _, _, _ = arrange(Layout.dense(weights.shape)).shape
    channel_axes = (result.rank - 1,) if weights.rank > 1 else ()
    leading = result.shape[: result.rank - len(channel_axes)]
    steps = Layout(data.shape[:-1], given.strides[:-1])
    set_steps = Layout.dense([*sets, 1] if data.rank > 1 else sets).broadcast(leading).strides
    data_steps = steps.broadcast(leading).strides

    # The innermost axes become one run of rows, as far as they share weights and step evenly.
    split, stride = len(leading), depth
    count: Size = 1
    while split and not set_steps[split - 1]:
        size, step = leading[split - 1], data_steps[split - 1]
        if size != 1 and count != 1 and step != count * stride:
            break
        stride = step if size != 1 and count == 1 else stride
        split, count = split - 1, count * size
    merged = tuple(range(split, len(leading)))
    batches = tuple(Batch(leading[a], data_steps[a], set_steps[a]) for a in range(split))
    columns = Window(count, count)
    form = Form(1, depth, outputs, Window(), columns, stride, batch_axes=split)
    axes = (*((axis,) for axis in range(split)), (), merged, channel_axes)
    operands = data, weights, None, None, None
    layouts = given, Layout.dense(result.shape)
    return Contraction("matmul", body, result, *operands, form, batches, *layouts, axes, arrange)


def _with_integer_operands(found: Contraction, node: Node) -> Contraction | Unsupported:
    """Add the zero points, and take over an int32 bias as the accumulators' first value."""
    data_zero, weight_zero = (_unless_zero(node.input(index)) for index in (2, 3))
    channels = found.form.groups * found.form.outputs
    if data_zero is not None and data_zero.size != 1:
        return Unsupported("the input has a zero point for each row")
    if weight_zero is not None and weight_zero.size != 1:
        along_rows = node.op == "MatMulInteger" and weight_zero.shape[-1] != channels
        if weight_zero.size != channels or along_rows:
            return Unsupported("the weights have a zero point for each matrix")
    found = replace(found, data_zero=data_zero, weight_zero=weight_zero)
    if node.op == "ConvInteger" and not found.constant_weights:
        return Unsupported("the zero point of the weights is not constant")

    readers = found.body.readers(node.output)
    if len(readers) != 1 or readers[0].op != "Add" or node.output in found.body.outputs:
        return found
    (add,) = readers
    bias = add.operand(add.inputs[0] is node.output)
    if bias.constant is None or add.output.shape != node.output.shape or not found.constant_weights:
        return found
    padded = (1,) * (node.output.rank - bias.rank) + bias.shape
    if any(size != 1 and axis not in found.axes[-1] for axis, size in enumerate(padded)):
        return found
    return replace(found, source=add.output, bias=bias)


def _unless_zero(value: Value | None) -> Value | None:
    known = value is None or (value.constant is not None and not value.constant.any())
    return None if known else value
