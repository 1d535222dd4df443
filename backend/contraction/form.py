"""One shape for every contraction: a matrix product is a convolution with one tap and one row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from rewrite.backend.body import Array, Body, Node, Shape, Value
from rewrite.backend.codegen.types import type_of
from rewrite.backend.layout import Layout
from rewrite.backend.sizes import Extent, is_fixed
from rewrite.backend.tensorize.nest import Access, Loop, Nest
from rewrite.engine.graph.symbols import Size


@dataclass(frozen=True)
class Window:
    """How a kernel slides along one axis."""

    has_sizes: ClassVar = True

    size: Extent = 1
    out: Extent = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: Extent = 0
    after: Extent = 0

    @property
    def padded(self) -> bool:
        return (self.before, self.after) != (0, 0)

    @property
    def is_fixed(self) -> bool:
        return is_fixed(self.size, self.out, self.before, self.after)

    def reach(self, outputs: Extent) -> Extent:
        """The inputs, padding included, that so many neighbouring outputs span."""
        return (outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    def inside(self, output: int, tap: int) -> bool:
        return bool(0 <= output * self.stride + tap * self.dilation - self.before < self.size)


def windows_of(node: Node, covered: Shape, places: Shape) -> tuple[Window, Window]:
    """Along the rows and the columns, for a kernel that takes `places` on a tensor."""
    spatial, pads = len(covered) - 2, node.attrs["pads"]
    attrs = (node.attrs[name] for name in ("kernel_shape", "strides", "dilations"))
    listed = covered[2:], places[2:], *attrs, pads[:spatial], pads[spatial:]
    *_, rows, columns = Window(), *(Window(*numbers) for numbers in zip(*listed, strict=True))
    return rows, columns


def window_axes(rank: int) -> tuple[tuple[int, ...], ...]:
    """Of a convolution's result, for the loops over batch, row, column and channel."""
    return (0,), (2,) if rank == 4 else (), (rank - 1,), (1,)


@dataclass(frozen=True)
class Form:
    """The data is channels-last, or else `planar`: one plane a channel."""

    has_sizes: ClassVar = True

    groups: int
    inputs: Extent  # channels of one group
    outputs: Extent
    rows: Window
    columns: Window
    column_stride: Extent  # elements of the data
    planar: bool = False
    batch_axes: int = 0

    @property
    def channels(self) -> Extent:
        return self.groups * self.inputs

    @property
    def row_stride(self) -> Extent:
        return self.columns.size * self.column_stride

    @property
    def channel_stride(self) -> Extent:
        return self.rows.size * self.row_stride if self.planar else 1

    @property
    def products(self) -> Extent:
        """For each element of the result."""
        return self.inputs * self.rows.taps * self.columns.taps


@dataclass(frozen=True)
class Batch:
    """A loop around the whole contraction."""

    size: Size
    data_stride: Size  # elements
    weight_stride: Size = 0  # whole sets of weights


@dataclass(frozen=True)
class Contraction:
    """`source = bias + sum((data - data_zero) * (weights - weight_zero))`, within a body."""

    name: str
    body: Body
    source: Value
    data: Value
    weights: Value
    data_zero: Value | None  # None if it is known to be 0
    weight_zero: Value | None  # a scalar, or one for each output channel
    bias: Value | None  # a scalar, or one for each output channel
    form: Form
    batches: tuple[Batch, ...]
    data_layout: Layout
    result_layout: Layout
    axes: tuple[tuple[int, ...], ...]  # of the result, for each batch, row, column and channel loop
    # Of the weights as [*batch axes, output channel, input channel, row tap, column tap].
    arrange: Callable[[Layout], Layout]
    is_convolution: bool = False

    @property
    def ops(self) -> Extent:
        return 2 * self.source.size * self.form.products

    @property
    def is_integer(self) -> bool:
        return self.data.dtype.kind != "f"

    @property
    def constant_weights(self) -> bool:
        packed = self.weights, self.weight_zero, self.bias
        return all(value is None or value.constant is not None or value.blocks for value in packed)

    def arranged_weights(self) -> Array:
        """Constant weights as [set, group, output channel, input channel, row tap, column tap]."""
        assert self.weights.constant is not None
        array, form = np.ascontiguousarray(self.weights.constant), self.form
        layout = self.arrange(Layout.dense(array.shape))
        shape: Any = layout.shape
        strides: Any = [stride * array.itemsize for stride in layout.strides]
        view = np.lib.stride_tricks.as_strided(array, shape, strides, writeable=False)
        return view.reshape(-1, form.groups, form.outputs, *shape[-3:])

    def nest(self) -> Nest:
        form = self.form
        rows, columns, channels = form.rows, form.columns, form.groups * form.outputs
        row_stride = columns.size * form.column_stride
        # Each loop's extent, then its stride in the result and the data, or None.
        table = {
            "row": (rows.out, columns.out * channels, rows.stride * row_stride),
            "column": (columns.out, channels, columns.stride * form.column_stride),
            "group": (form.groups, form.outputs, form.inputs),
            "output channel": (form.outputs, 1, None),
            "row tap": (rows.taps, None, rows.dilation * row_stride),
            "column tap": (columns.taps, None, columns.dilation * form.column_stride),
            "input channel": (form.inputs, None, form.channel_stride),
        }
        result = {name: _example(row[1]) for name, row in table.items() if row[1] is not None}
        data = {name: _example(row[2]) for name, row in table.items() if row[2] is not None}
        weights = dict.fromkeys(list(table)[2:], 0)
        return Nest(
            tuple(Loop(name, _example(row[0])) for name, row in table.items()),
            Access("the result", type_of(self.source.dtype), result),
            Access("the input", type_of(self.data.dtype), data),
            Access("the weights", type_of(self.weights.dtype), weights),
            0 if self.weight_zero is None else _uniform(self.weight_zero),
            self._weight_range,
        )

    def _weight_range(self) -> tuple[int, int]:
        array, facts = self.weights.constant, self.weights.facts
        if array is None:
            return type_of(self.weights.dtype).limits
        if "range" not in facts:
            facts["range"] = int(array.min()), int(array.max())
        low, high = facts["range"]
        return low, high


def _example(size: Size) -> int:
    """For a size that varies, one that nothing divides."""
    return size if isinstance(size, int) else 193


def _uniform(value: Value) -> int | None:
    if value.constant is None or value.constant.min() != value.constant.max():
        return None
    return int(value.constant.flat[0])
