"""Output shapes as expressions of input sizes, where ONNX's own inference says "unknown"."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import zip_longest

import numpy as np

from rewrite.engine.graph.call import Call, Partial, Undecided, axis_in, known
from rewrite.engine.graph.symbols import (
    Size,
    Symbol,
    broadcast,
    exact_quotient,
    maximum,
    minimum,
    nonnegative,
)

ShapeRule = Callable[[Call], Sequence[Partial]]
SHAPE_RULES: dict[str, ShapeRule] = {}

# Exporters write "to the end" as a huge bound; no dynamic size is taken to reach this one.
ENDLESS = 2**31 - 1


def _rule(ops: str) -> Callable[[ShapeRule], ShapeRule]:
    def register(rule: ShapeRule) -> ShapeRule:
        SHAPE_RULES.update(dict.fromkeys(ops.split(), rule))
        return rule

    return register


def broadcast_shapes(shapes: Iterable[Partial]) -> list[Size | None]:
    columns = zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1)
    return [reduce(_broadcast_partial, column) for column in columns][::-1]


def _broadcast_partial(a: Size | None, b: Size | None) -> Size | None:
    if a is not None and b is not None:
        return broadcast(a, b)
    other = b if a is None else a
    return other if isinstance(other, int) and other != 1 else None


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


@_rule(
    "Add Sub Mul Div Mod Pow And Or Xor Equal Less LessOrEqual Greater GreaterOrEqual Where "
    "Min Max Sum Mean BitShift BitwiseAnd BitwiseOr BitwiseXor "
    "PRelu"  # ONNX Runtime stretches its input to the slope too
)
def _elementwise(call: Call) -> list[Partial]:
    if call.opset < 7:
        raise Undecided
    return [broadcast_shapes(call.shape(index) for index in range(len(call.inputs)))]


@_rule("GroupNormalization MeanVarianceNormalization")
def _like_input(call: Call) -> list[Partial]:
    return [call.shape()]


@_rule("MatMul MatMulInteger QLinearMatMul")
def _matmul(call: Call) -> list[Partial]:
    a, b = call.shape(0), call.shape(3 if call.op_type == "QLinearMatMul" else 1)
    columns = b[-1:] if len(b) > 1 else ()
    return [[*broadcast_shapes([a[:-2], b[:-2]]), *a[-2:-1], *columns]]


@_rule("Attention")
def _attention(call: Call) -> list[Partial]:
    query, value = call.shape(0), call.shape(2)
    if len(query) != len(value) or len(query) not in (3, 4):
        raise Undecided
    match call.fact(3).shape if call.has(3) else None:
        case (int(batch), _, _, _):  # at some opsets, ONNX Runtime stretches a batch of 1 to this
            query = (broadcast(query[0], batch), *query[1:])
    if len(query) == 4:
        return [[*query[:3], value[3]]]
    width = value[2] * call.get("q_num_heads", 1) // (call.get("kv_num_heads") or 1)
    return [[*query[:2], width]]


@_rule("DepthToSpace SpaceToDepth")
def _blocks(call: Call) -> list[Partial]:
    block = call.get("blocksize", 0)
    if len(call.shape()) != 4 or block < 1:
        raise Undecided
    batch, depth, height, width = call.shape()
    if call.op_type == "DepthToSpace":
        return [[batch, depth // block**2, height * block, width * block]]
    return [[batch, depth * block**2, height // block, width // block]]


@_rule("TopK")
def _top_k(call: Call) -> list[Partial]:
    sizes: list[Size | None] = list(call.shape())
    sizes[axis_in(call.get("axis", -1), len(sizes))] = call.get("k") or call.partial(1)[0]
    return [sizes, sizes]


@_rule("Expand")
def _expand(call: Call) -> list[Partial]:
    return [broadcast_shapes([call.shape(), call.partial(1)])]


@_rule("ConstantOfShape")
def _fill(call: Call) -> list[Partial]:
    return [call.partial(0)]


@_rule("Reshape")
def _reshape(call: Call) -> list[Partial]:
    source = call.fact(0).shape
    sizes: list[Size | None] = []
    for axis, size in enumerate(call.partial(1)):
        if size == 0 and not call.get("allowzero", 0):
            sizes.append(source[axis] if source is not None and axis < len(source) else None)
        elif isinstance(size, Symbol) and not nonnegative(size):
            sizes.append(size if source is not None and size in source else None)
        else:
            sizes.append(size)
    if -1 in sizes:
        free = sizes.index(-1)
        rest = [size for size in sizes if size is not None and size != -1]
        sizes[free] = None
        if source is not None and len(rest) == len(sizes) - 1 and 0 not in rest:
            sizes[free] = _share(list(source), rest)
    return [sizes]


def _share(whole: list[Size], parts: list[Size]) -> Size:
    """The product of `whole` over the product of `parts`."""
    divisor: Size = 1
    for part in parts:
        if part in whole:
            whole.remove(part)
        else:
            divisor *= part
    return product(whole) // divisor


@_rule("Flatten")
def _flatten(call: Call) -> list[Partial]:
    shape, axis = call.shape(), call.get("axis", 1)
    return [[product(shape[:axis]), product(shape[axis:])]]


@_rule("Concat")
def _concat(call: Call) -> list[Partial]:
    shapes = [call.shape(index) for index in range(len(call.inputs))]
    if len({len(shape) for shape in shapes}) != 1:
        raise Undecided
    axis = axis_in(call.get("axis", 1), len(shapes[0]))
    sizes: list[Size | None] = list(shapes[0])
    sizes[axis] = reduce(lambda a, b: a + b, (shape[axis] for shape in shapes))
    return [sizes]


@_rule("Split")
def _split(call: Call) -> list[Partial]:
    shape = call.shape()
    axis = axis_in(call.get("axis", 0), len(shape))
    parts: Partial | None = call.sizes("split", 1)
    if not parts:
        parts = [exact_quotient(shape[axis], call.outputs)] * call.outputs
    return [[*shape[:axis], part, *shape[axis + 1 :]] for part in parts]


@_rule("Slice")
def _slice(call: Call) -> list[Partial]:
    sizes: list[Size | None] = list(call.shape())
    starts = call.get("starts") if call.opset < 10 else call.partial(1)
    ends = call.get("ends") if call.opset < 10 else call.partial(2)
    axes = call.ints("axes", 3) or range(len(starts))
    steps = call.partial(4) if call.has(4) else [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=False):
        axis = axis_in(axis, len(sizes))
        sizes[axis] = _slice_length(call.shape()[axis], start, end, step)
    return [sizes]


def _slice_length(
    size: Size, start: Size | None, end: Size | None, step: Size | None
) -> Size | None:
    if start is None or end is None or not isinstance(step, int):
        return None
    if step < 0:
        backwards = start == -1 and isinstance(end, int) and end <= -ENDLESS
        return (size - step - 1) // -step if backwards and isinstance(size, Symbol) else None
    first, last = _position(start, size), _position(end, size)
    if first is None or last is None or step == 0:
        return None
    length = last if first == 0 else maximum(last - first, 0)
    return (length + step - 1) // step


def _position(index: Size, size: Size) -> Size | None:
    if index == size or (isinstance(size, Symbol) and isinstance(index, int) and index >= ENDLESS):
        return size
    if nonnegative(index):
        return minimum(index, size)
    return maximum(size + index, 0) if nonnegative(-index - 1) else None


@_rule("Pad")
def _pad(call: Call) -> list[Partial]:
    sizes: list[Size | None] = list(call.shape())
    pads = call.get("pads", ()) if call.opset < 11 else call.partial(1)
    axes = call.ints("axes", 3) or range(len(sizes))
    if len(pads) != 2 * len(axes):
        raise Undecided
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        size = call.shape()[axis_in(axis, len(sizes))]
        sizes[axis] = None if before is None or after is None else size + before + after
    return [sizes]


@_rule("Tile")
def _tile(call: Call) -> list[Partial]:
    pairs = zip(call.shape(), call.partial(1), strict=False)
    return [[None if count is None else size * count for size, count in pairs]]


@_rule("Range")
def _range(call: Call) -> list[Partial]:
    start, limit, step = (call.elements(index)[0] for index in range(3))
    if known(step) <= 0:
        raise Undecided
    return [[maximum((limit - start + step - 1) // step, 0)]]


@_rule("Resize Upsample")
def _resize(call: Call) -> list[Partial]:
    if "axes" in call.attributes or call.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Undecided
    if call.has(3) and call.partial(3):
        return [call.partial(3)]
    scales = _scales(call)
    if not scales or call.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise Undecided
    pairs = zip(call.shape(), scales, strict=False)
    return [[size * int(scale) if scale.is_integer() else None for size, scale in pairs]]


def _scales(call: Call) -> Sequence[float]:
    return call.get("scales") or call.floats.get(1 if call.opset < 11 else 2) or ()


@_rule("Conv ConvInteger QLinearConv")
def _convolution(call: Call) -> list[Partial]:
    weight = call.shape(3 if call.op_type == "QLinearConv" else 1)
    return [[call.shape()[0], weight[0], *_windows(call, weight[2:])]]


@_rule("MaxPool AveragePool LpPool")
def _pool(call: Call) -> list[Partial]:
    return [[*call.shape()[:2], *_windows(call, call.get("kernel_shape", ()))]] * call.outputs


def _geometry(call: Call, kernel: Sequence[Size]) -> Iterable[tuple[Size, Size, int, int]]:
    """For each spatial axis: the size, the reach of the kernel, the stride and the padding."""
    rank = len(kernel)
    pads = call.get("pads") or [0] * 2 * rank
    strides, dilations = call.get("strides") or [1] * rank, call.get("dilations") or [1] * rank
    lengths = {len(call.shape()) - 2, len(strides), len(dilations), len(pads) / 2}
    if lengths != {rank} or min(strides, default=0) < 1:
        raise Undecided
    for axis, size in enumerate(call.shape()[2:]):
        reach = (kernel[axis] - 1) * dilations[axis] + 1
        yield size, reach, strides[axis], pads[axis] + pads[axis + rank]


def _windows(call: Call, kernel: Sequence[Size]) -> Partial:
    pooling = call.op_type.endswith("Pool")
    mode = call.get("auto_pad", "NOTSET")
    sizes: list[Size | None] = []
    for size, reach, stride, padding in _geometry(call, kernel):
        least = size if isinstance(size, int) else 1
        # A pool also takes an input that is smaller than its window, and rounds that up.
        overhangs = pooling and stride > 1 and not nonnegative(least + padding - reach)
        if call.get("ceil_mode", 0) or overhangs:
            sizes.append(None)
        elif mode.startswith("SAME"):
            sizes.append(None if pooling else (size + stride - 1) // stride)
        else:
            sizes.append((size + padding - reach) // stride + 1)
    return sizes


@_rule("ConvTranspose")
def _transposed_convolution(call: Call) -> list[Partial]:
    if "output_shape" in call.attributes or call.get("auto_pad", "NOTSET") != "NOTSET":
        raise Undecided
    weight = call.shape(1)
    extras = call.get("output_padding") or [0] * (len(weight) - 2)
    sizes = [
        (size - 1) * stride + reach - padding + extra
        for (size, reach, stride, padding), extra in zip(
            _geometry(call, weight[2:]), extras, strict=False
        )
    ]
    return [[call.shape()[0], weight[1] * call.get("group", 1), *sizes]]


def disputed_axes(call: Call) -> list[int]:
    """Axes whose size ONNX's inference and ONNX Runtime compute differently."""
    if call.op_type == "Slice" and call.has(4):
        # With a negative step, the runtime reads the largest end as "all the way back".
        axes = call.ints("axes", 3) or range(len(call.partial(2)))
        return [
            axis_in(axis, len(call.shape()))
            for axis, end, step in zip(axes, call.partial(2), call.partial(4), strict=False)
            if isinstance(end, int) and isinstance(step, int) and step < 0 and end >= ENDLESS
        ]
    if call.op_type in ("Resize", "Upsample"):
        return _disputed_scales(call)
    if call.op_type not in ("MaxPool", "AveragePool", "LpPool"):
        return []
    kernel, mode = call.get("kernel_shape", ()), call.get("auto_pad", "NOTSET")
    disputed = []
    for axis, (size, reach, stride, padding) in enumerate(_geometry(call, kernel)):
        if not isinstance(size, int):
            continue
        room = size + padding - known(reach)
        if mode.startswith("SAME"):
            doubtful = reach != kernel[axis] or (call.get("ceil_mode", 0) and stride > kernel[axis])
        elif call.get("ceil_mode", 0) and call.opset < 22:
            # Before opset 22, inference counts a last window that starts in the padding.
            before = call.get("pads", [0] * len(kernel))[axis]
            doubtful = room < 0 or math.ceil(room / stride) * stride >= size + before
        else:
            doubtful = room < 0
        if doubtful:
            disputed.append(axis + 2)
    return disputed


def _disputed_scales(call: Call) -> list[int]:
    """10 * 0.7 is 7 in the runtime's single precision, and just under in double."""
    shape = call.shape()
    axes = [axis_in(axis, len(shape)) for axis in call.get("axes") or range(len(shape))]
    cropped = call.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    return [
        axis
        for axis, scale in zip(axes, _scales(call), strict=False)
        if isinstance(size := shape[axis], int)
        and (cropped or np.floor(size * scale) != np.floor(np.float32(size) * np.float32(scale)))
    ]
