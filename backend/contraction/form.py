"""One shape for every contraction: a matrix product is a convolution with one tap and one row."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rewrite.backend.body import Array, Body, Node, Shape, Value
from rewrite.backend.codegen.types import type_of
from rewrite.backend.layout import Layout
from rewrite.backend.tensorize.nest import Access, Loop, Nest

TYPICAL_LENGTH = 192


@dataclass(frozen=True)
class Window:
    """How a kernel slides along one axis. A length that is known only at run time is 0."""

    size: int = 1
    out: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def padded(self) -> bool:
        return bool(self.before or self.after)

    def reach(self, outputs: int) -> int:
        """The inputs, padding included, that so many neighbouring outputs span."""
        return (outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    def inside(self, output: int, tap: int) -> bool:
        return 0 <= output * self.stride + tap * self.dilation - self.before < self.size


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
    """What is compiled in. The data is channels-last, or else `planar`: one plane a channel."""

    groups: int
    inputs: int  # channels of one group
    outputs: int
    rows: Window
    columns: Window
    column_stride: int  # elements of the data
    planar: bool = False
    batch_axes: int = 0
    unit: int = 1  # a number of columns that is known only at run time is a multiple of this
    # These are not compiled in after all. With the inputs goes the column stride.
    inputs_vary: bool = False
    outputs_vary: bool = False

    @property
    def typical(self) -> "Form":
        """The same for all sizes that vary."""
        form = replace(self, outputs=TYPICAL_LENGTH) if self.outputs_vary else self
        if self.inputs_vary:
            return replace(form, inputs=TYPICAL_LENGTH, column_stride=TYPICAL_LENGTH)
        return form

    @property
    def channels(self) -> int:
        return self.groups * self.inputs

    @property
    def row_stride(self) -> int:
        return self.columns.size * self.column_stride

    @property
    def channel_stride(self) -> int:
        return self.rows.size * self.row_stride if self.planar else 1

    @property
    def products(self) -> int:
        """For each element of the result."""
        return self.inputs * self.rows.taps * self.columns.taps


@dataclass(frozen=True)
class Batch:
    """A loop around the whole contraction."""

    size: int
    data_stride: int  # elements
    weight_stride: int = 0  # whole sets of weights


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
    columns: Window  # with its present length
    batches: tuple[Batch, ...]
    data_layout: Layout
    result_layout: Layout
    axes: tuple[tuple[int, ...], ...]  # of the result, for each batch, row, column and channel loop
    # Of the weights as [*batch axes, output channel, input channel, row tap, column tap].
    arrange: Callable[[Layout], Layout]
    is_convolution: bool = False

    @property
    def ops(self) -> int:
        return 2 * self.source.size * self.form.products

    @property
    def is_integer(self) -> bool:
        return self.data.dtype.kind != "f"

    @property
    def constant_weights(self) -> bool:
        packed = self.weights, self.weight_zero, self.bias
        return all(value is None or value.constant is not None for value in packed)

    def arranged_weights(self) -> Array:
        """Constant weights as [set, group, output channel, input channel, row tap, column tap]."""
        assert self.weights.constant is not None
        array, form = np.ascontiguousarray(self.weights.constant), self.form
        layout = self.arrange(Layout.dense(array.shape))
        strides = [stride * array.itemsize for stride in layout.strides]
        view = np.lib.stride_tricks.as_strided(array, layout.shape, strides, writeable=False)
        return view.reshape(-1, form.groups, form.outputs, *layout.shape[-3:])

    def nest(self) -> Nest:
        form = self.form
        rows, columns, channels = form.rows, self.columns, form.groups * form.outputs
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
        result = {name: row[1] for name, row in table.items() if row[1] is not None}
        data = {name: row[2] for name, row in table.items() if row[2] is not None}
        weights = dict.fromkeys(list(table)[2:], 0)
        return Nest(
            tuple(Loop(name, row[0]) for name, row in table.items()),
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


def _uniform(value: Value) -> int | None:
    if value.constant is None or value.constant.min() != value.constant.max():
        return None
    return int(value.constant.flat[0])
