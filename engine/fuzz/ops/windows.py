"""Convolutions and pools."""

from collections.abc import Iterator
from functools import partial

from rewrite.engine.fuzz.ops.elementwise import FLAG, one_element
from rewrite.engine.fuzz.ops.layout import equal_products
from rewrite.engine.fuzz.ops.table import Op, constrains
from rewrite.engine.fuzz.sketch import ABSENT, Value
from rewrite.engine.fuzz.solver import Variable, check

_AUTO_PAD = {"NOTSET": 9.0, "SAME_UPPER": 1.0, "SAME_LOWER": 1.0, "VALID": 1.0}
_GROUPS = {1: 4.0, 2: 2.0, 3: 0.5}
_KERNELS = {1: 2.0, 2: 3.0, 3: 2.0}
_STEPS = {1: 5.0, 2: 2.0, 3: 0.3}
_PADS = {0: 4.0, 1: 3.0, 2: 0.5}
_POSITIVE, _NATURAL = range(1, 1 << 16), range(1 << 16)


def _spatial(op: Op, *alike: Value) -> int:
    """The number of spatial axes."""
    for value in (*op.outputs, *alike):
        value.rank.set(op.x.rank)
    op.y.dim(0).set(op.x.dim(0))
    rank: int = op.pick(op.x.rank.within(range(3, 6)), {3: 3.0, 4: 4.0, 5: 0.4})
    return rank - 2


def _slide(op: Op, kernel: list[Variable]) -> None:
    count = len(kernel)
    strides, dilations = (op.ints(name, [1] * count) for name in ("strides", "dilations"))
    pads = op.ints("pads", [0] * 2 * count)
    if op.get("auto_pad") != "NOTSET":
        pads.set([0] * 2 * count)
    if op.get("auto_pad").startswith("SAME"):
        dilations.set([1] * count)  # ONNX Runtime takes nothing else
    for i, size in enumerate(kernel):
        op.post(
            _slide_axis, op, i, size, strides.at(i), dilations.at(i), pads.at(i), pads.at(i + count)
        )


def _slide_axis(op: Op, i: int, kernel: Variable, *attributes: Variable) -> None:
    k = op.pick(kernel.within(_POSITIVE), _KERNELS)
    stride, dilation = (op.pick(each.within(_POSITIVE), _STEPS) for each in attributes[:2])
    legal = range(k) if op.name.endswith("Pool") else _NATURAL
    before, after = (op.pick(each.within(legal), _PADS) for each in attributes[2:])
    span, same = (k - 1) * dilation + 1, op.get("auto_pad").startswith("SAME")
    source, result = op.x.dim(i + 2).within(_POSITIVE), op.y.dim(i + 2).within(_POSITIVE)
    if op.name == "ConvTranspose":
        extra = op.pick(op.ints("output_padding").at(i).within(range(stride)), _PADS)
        check(not same or (span >= stride and not extra))
        full = (source.get() - 1) * stride + span + extra - before - after
        return result.set(source.get() * stride if same else full)
    size = source.get(partial(_input_sizes, op, result, span - before - after, stride))
    if op.name.endswith("Pool") and (before or after):
        check(dilation <= size)  # else a window may hold nothing but padding, and has no result
    if same:
        check(span >= stride or not op.name.endswith("Pool"))  # else ONNX Runtime pads by -1
        return result.set(-(-size // stride))
    room = size + before + after - span
    check(room >= 0)
    if op.name.endswith("Pool") and op.get("ceil_mode") and room % stride:
        # Runtimes and opsets disagree about a window that starts in the padding.
        check(op.get("auto_pad") == "NOTSET" and room - room % stride + stride < size + before)
        room += stride
    return result.set(room // stride + 1)


def _input_sizes(op: Op, result: Variable, least: int, stride: int) -> Iterator[int]:
    if (wanted := result.peek()) is not None:
        yield least + (wanted - 1) * stride
    weights = {0: 9.0 if op.sketch.style.tiny else 1.0, 1: 2.0, 2: 2.0, 3: 1.0}
    yield from (max(least, 1) + more for more in op.sketch.choices.shuffled(weights))


def _convolve(op: Op, w: Value, bias: Value | None) -> None:
    x, y, count = op.x, op.y, _spatial(op, w)
    grouped, whole = (y, x) if op.name == "ConvTranspose" else (x, y)
    whole.dim(1).set(w.dim(0).within(_POSITIVE))
    if bias:
        bias.has(y.dim(1))
    group = op.scalar("group").within(_POSITIVE)
    if group.get() == 1:
        grouped.dim(1).set(w.dim(1).within(_POSITIVE))
    else:
        each = op.sketch.solver.variable((*op.key, "filters"), op.sketch.mixed((1, 2)), _POSITIVE)
        op.post(equal_products, op, [group, w.dim(1).within(_POSITIVE)], [grouped.dim(1)])
        op.post(equal_products, op, [group, each], [w.dim(0)])
    kernel = [w.dim(i + 2) for i in range(count)]
    op.ints("kernel_shape").set(kernel)
    _slide(op, kernel)
    op.post(lambda: op.ints("kernel_shape", [size.get() for size in kernel]))


@constrains("Conv", roles={2: "addend"}, auto_pad=_AUTO_PAD, group=_GROUPS)
def _conv(op: Op) -> None:
    _convolve(op, op.required(1), op.input(2))


@constrains("ConvTranspose", roles={2: "addend"}, auto_pad=_AUTO_PAD, group=_GROUPS)
def _conv_transpose(op: Op) -> None:
    op.ints("output_shape").length.set(ABSENT)
    op.ints("output_padding", [0] * _spatial(op))
    _conv(op)


@constrains(
    "ConvInteger",
    roles={0: "quantized", 1: "quantized", 2: "zero point", 3: "zero point"},
    auto_pad=_AUTO_PAD,
    group=_GROUPS,
)
def _conv_integer(op: Op) -> None:
    for zero in op.given(2, 3):
        one_element(op, zero)
    _convolve(op, op.required(1), None)


QLINEAR_ROLES = {
    **dict(enumerate(["quantized", "scale", "zero point"] * 2)),
    6: "scale",
    7: "zero point",
    8: "quantized",
}


def qlinear_grids(op: Op, channels: Variable) -> None:
    """Scales and zero points: the weights' may be per channel."""
    for parameter in op.given(1, 2, 6, 7):
        one_element(op, parameter)
    op.required(5).like(scale := op.required(4))
    if op.decide("per channel", FLAG):
        scale.has(channels)
    else:
        one_element(op, scale)


@constrains("QLinearConv", roles=QLINEAR_ROLES, auto_pad=_AUTO_PAD, group=_GROUPS)
def _qlinear_conv(op: Op) -> None:
    op.y.dtype.set(op.x.dtype)
    op.post(qlinear_grids, op, op.y.dim(1))
    _convolve(op, op.required(3), op.input(8))


_CEIL = {0: 2.0, 1: 1.0}


@constrains(
    "MaxPool",
    outputs=(1, 1, 1, 1, 2),
    auto_pad=_AUTO_PAD,
    ceil_mode=_CEIL,
    storage_order={0: 5.0, 1: 1.0},
)
@constrains("AveragePool", auto_pad=_AUTO_PAD, ceil_mode=_CEIL, count_include_pad=FLAG)
@constrains("LpPool", auto_pad=_AUTO_PAD, ceil_mode=_CEIL, p=(2, 1, 3))
def _pool(op: Op) -> None:
    op.y.dim(1).set(op.x.dim(1).within(_POSITIVE))
    kernel = op.ints("kernel_shape")
    kernel.length.set(_spatial(op))
    for indices in op.outputs[1:]:
        indices.like(op.y)
    _slide(op, kernel.variables())


@constrains("GlobalAveragePool", "GlobalMaxPool")
@constrains("GlobalLpPool", p=(2, 1, 3))
def pool_globally(op: Op) -> None:
    op.y.has(op.x.dim(0), op.x.dim(1), *[1] * _spatial(op))


@constrains("MaxUnpool", lists=[1, 2])
def _max_unpool(op: Op) -> None:
    for shape in op.given(2):
        op.post(lambda target: target.vector().set(op.y.dims()), shape)
    op.required(1).like(op.x)
    op.y.dim(1).set(op.x.dim(1))
    kernel = op.ints("kernel_shape")
    kernel.length.set(count := _spatial(op))
    op.ints("pads", [0] * 2 * count).set([0] * 2 * count)
    for i, stride in enumerate(op.ints("strides", [1] * count).variables()):
        size = op.pick(op.x.dim(i + 2).within(_POSITIVE), {1: 1.0, 2: 1.0})
        k = op.pick(kernel.at(i).within(_POSITIVE), _KERNELS)
        op.y.dim(i + 2).set((size - 1) * op.pick(stride.within(_POSITIVE), _STEPS) + k)
    places = range(op.y.size())
    for item in op.required(1).items():
        op.pick(item.within(places), places[:16])


def _regions(op: Op, boxes: Value, *pooled: Variable) -> None:
    op.x.rank.set(4)
    for size in (*op.x.dims(), boxes.dim(0), *pooled):
        op.pick(size.within(_POSITIVE), (1, 2, 3))
    op.y.has(boxes.dim(0), op.x.dim(1), *pooled)


@constrains("MaxRoiPool", lists=[1])
def _max_roi_pool(op: Op) -> None:
    boxes, pooled = op.required(1), op.ints("pooled_shape")
    boxes.has(boxes.dim(0), 5)
    pooled.length.set(2)
    _regions(op, boxes, *pooled.variables())
    for image in boxes.items()[::5]:
        op.pick(image.within(images := range(op.x.dim(0).get())), images)


@constrains("RoiAlign", lists=[1, 2], sampling_ratio=(0, 2))
def _roi_align(op: Op) -> None:
    boxes = op.required(1)
    boxes.has(boxes.dim(0), 4)
    op.required(2).has(boxes.dim(0))
    op.scalar("mode").set("avg")
    _regions(op, boxes, op.scalar("output_height"), op.scalar("output_width"))
    for image in op.required(2).items():
        op.pick(image.within(images := range(op.x.dim(0).get())), images)
