"""ONNX Runtime's own ops: its QOperator format, and what its optimiser makes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from onnx_ir import DataType

from rewrite.engine.fuzz.solver import check
from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.symbols import product
from rewrite.engine.ops.call import ENTRIES, PRODUCT, Call, Partial, Trait, count
from rewrite.engine.ops.drawing import ABSENT, FLAG, broadcast_values, fits_into, scalars
from rewrite.engine.ops.joins import concatenated
from rewrite.engine.ops.pools import Pool
from rewrite.engine.ops.products import Gemm, MatMul, multiply_matrices
from rewrite.engine.ops.quantization import QLINEAR_ROLES
from rewrite.engine.ops.schemas import CONTRIB_DOMAIN
from rewrite.engine.ops.unary import gelu, sigmoid

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode

_TRIPLE = ("quantized", "scale", "zero point")
_UNARY_ROLES = dict(enumerate([*_TRIPLE, *_TRIPLE[1:]]))


def own(names: str) -> str:
    return " ".join(f"{CONTRIB_DOMAIN}.{name}" for name in names.split())


class Contrib(Call):
    """No schema has checked its node. The first result is like the first input."""

    typed_by: ClassVar[int] = 0  # the input whose dtype it has
    defaults: ClassVar[Mapping[str, Any]] = {}  # that its kernel has, and its schema lacks

    def default(self, name: str) -> Any:
        return self.defaults[name] if name in self.defaults else super().default(name)

    def dtype(self) -> Any:
        return self.fact(self.typed_by).type if self.has(self.typed_by) else None

    def shapes(self) -> Sequence[Partial] | None:
        return [self.dims()]


class _OnGrid(Contrib):
    roles = {1: "scale", 2: "zero point"}
    input_counts = (3,)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.like(op.x)
        whole = op.offer("axis", {ABSENT: 2.0, 0: 1.0, 1: 1.0, -1: 1.0}) is ABSENT
        for parameter in op.given(1, 2):
            parameter.has(*[] if whole else [op.x.dim(op.axis("axis", op.x.rank.get()))])


_OnGrid.variant(own("QuantizeLinear"), typed_by=2, traits=Trait.QUANTIZES)
_OnGrid.variant(own("DequantizeLinear"), typed_by=1, traits=Trait.DEQUANTIZES)


class Gelu(Contrib, ops=own("Gelu QuickGelu FastGelu BiasGelu")):
    def shapes(self) -> Sequence[Partial] | None:
        for bias in self.given(1):
            self.require(self.rank())
            self.matches(bias, self.dims()[-1:])
        return [self.broadcast(*self.given(0, 1))]  # as FastGelu does in float16

    def values(self, x: Array, bias: Array | None = None) -> Any:
        if self.name == "QuickGelu":
            return x * sigmoid(self["alpha"] * x)
        return gelu(x if bias is None else x + bias, "tanh" if self.name == "FastGelu" else "none")

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.like(op.x)
        op.x.rank.within(range(1, 6))
        for bias in op.given(1):
            bias.has(op.x.dim(-1))


class MatMulNBits(Contrib, ops=own("MatMulNBits")):
    """Each column of the weights is packed, in blocks that have a scale and a zero point."""

    passes = PRODUCT
    roles = {1: "quantized", 2: "scale", 3: "quantized", 5: "addend"}
    choices = {"K": (16, 40, 64), "N": (1, 3, 17), "bits": (4, 8, 2), "block_size": (16, 32)}
    input_counts = (3, 4, 6)

    def blocks(self) -> int:
        return int(-(-self["K"] // self["block_size"]))

    def shapes(self) -> list[Partial]:
        block, columns, bits = self["block_size"] or 0, self["N"] or 0, self["bits"]
        self.require(bits in (2, 4, 8) and block >= 16 and block.bit_count() == 1 and self.rank())
        self.require(min(self["K"] or 0, columns) > 0 and not self["weight_prepacked"])
        self.equal(self.dims()[-1], self["K"])
        grid = columns * self.blocks()
        packed = self.has(3) and self.fact(3).type == DataType.UINT8
        zeros = columns * -(-self.blocks() * bits // 8) if packed else grid
        for at, size in ((1, grid * block * bits // 8), (2, grid), (3, zeros), (5, columns)):
            for shape in self.given(at):
                self.equal(product(shape), size)
        return [[*self.dims()[:-1], columns]]

    def operations(self, results: int) -> int:
        return 2 * results * count(self.dims()[-1:])

    def codes(self, packed: Array, length: int | None = None) -> Array:
        """One byte each, as [row, column]."""
        shifts = np.arange(0, 8, self["bits"], dtype=np.uint8)
        columns = np.ascontiguousarray(packed.reshape(self["N"], -1).T)[:, None]
        rows: Array = (columns >> shifts[:, None] & (1 << self["bits"]) - 1).reshape(-1, self["N"])
        return rows[: length or self["K"]]

    def grids(self, scales: Array, zeros: Array | None) -> tuple[Array, Array]:
        """As [block, column]. Without zero points there is one, the middle code."""
        scales = scales.reshape(self["N"], -1).T
        if zeros is None:
            return scales, np.array(1 << self["bits"] - 1)
        if zeros.dtype == np.uint8:
            return scales, self.codes(zeros, self.blocks())
        return scales, zeros.reshape(self["N"], -1).T

    def values(self, x: Array, packed: Array, scales: Array, *others: Array | None) -> Any:
        zeros, order, bias = [*others, None, None, None][:3]
        if order is not None or self["accuracy_level"] > 1:  # it may then round the data
            raise NotImplementedError
        scales, zeros = self.grids(scales, zeros)
        rows = np.arange(self["K"]) // self["block_size"]
        centred = self.codes(packed).astype(x.dtype) - (zeros[rows] if zeros.ndim else zeros)
        return x @ (centred * scales[rows]) + (0 if bias is None else bias)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        depth, columns, bits, block = map(op.get, ("K", "N", "bits", "block_size"))
        blocks = -(-depth // block)
        op.y.rank.set(op.x.rank.within(range(1, 4)))
        op.x.dim(-1).set(depth)
        op.y.has(*op.x.dims()[:-1], columns)
        op.required(1).has(columns, blocks, block * bits // 8)
        op.required(2).has(columns, blocks)
        for zeros in op.given(3):
            zeros.dtype.set(DataType.UINT8)
            zeros.has(columns, -(-blocks * bits // 8))
        for order in op.given(4):
            order.listed = True
            order.vector().set(row // block for row in range(depth))
        for bias in op.given(5):
            bias.has(columns)


class GatherBlockQuantized(Contrib, ops=own("GatherBlockQuantized")):
    """Rows of a matrix of codes, which have a scale and a zero point for each block of columns."""

    typed_by = 2
    indices = 1
    roles = {0: "quantized", 2: "scale", 3: "quantized"}
    choices = {"bits": (4, 4, 8, 2), "block_size": (16, 32)}

    def indexed(self) -> list[Any]:
        return [self.dims()[self.axis(self["gather_axis"])]]

    def per_element(self) -> int:
        """The codes in one element of the table."""
        return 8 // self["bits"] if self.fact(0).type == DataType.UINT8 else 1

    def shapes(self) -> list[Partial]:
        kind, block = self.fact(0).type, self["block_size"]
        nibbles = kind in (DataType.INT4, DataType.UINT4)
        self.require(self["bits"] in ((4,) if nibbles else (2, 4, 8)))
        self.require((nibbles or kind == DataType.UINT8) and block >= 16 and block.bit_count() == 1)
        self.require(self.rank() == 2 and self["gather_axis"] == 0)
        self.require(self["quantize_axis"] in (1, -1))
        rows, width = self.dims()[0], self.dims()[1] * self.per_element()
        blocks = self.matches(self.dims(2), [rows, (width + block - 1) // block])[1]
        for shape in self.given(3):
            self.matches(shape, [rows, (blocks + self.per_element() - 1) // self.per_element()])
        return [[*self.dims(1), width]]

    def operations(self, results: int) -> int:
        return results

    def values(self, table: Array, rows: Array, scales: Array, zeros: Array | None = None) -> Any:
        bits, is_packed = self["bits"], table.dtype == np.uint8

        def codes(stored: Array) -> Any:
            found = stored[rows].astype(int)
            parts = found[..., None] >> np.arange(0, 8, bits) & (1 << bits) - 1
            length = found.shape[-1] * self.per_element()
            return parts.reshape(*rows.shape, length) if is_packed else found

        block = np.arange(self.result()[-1]) // self["block_size"]
        zero = is_packed << bits - 1 if zeros is None else codes(zeros)[..., block]
        return (codes(table) - zero) * scales[rows][..., block]

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        rows, width = op.decide("rows", (1, 3)), op.decide("width", (16, 24, 64))
        packed = op.x.dtype.get() == DataType.UINT8
        op.scalar("bits").within((2, 4, 8) if packed else (4,))
        op.scalar("block_size").within((16, 32, 64, 128))
        each, blocks = 8 // op.get("bits") if packed else 1, -(-width // op.get("block_size"))
        op.x.has(rows, width // each)
        op.required(2).has(rows, blocks)
        for zeros in op.given(3):
            zeros.has(rows, -(-blocks // each))
        picked = op.required(1)
        op.pick(picked.rank.within(range(3)), range(3))
        op.y.has(*picked.dims(), width)
        op.keep_within(picked, -rows, rows - 1)


class _ToFloat(Contrib):
    passes, weights, shapes = PRODUCT, 1, MatMul.shapes

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.required(1).rank.set(2)
        op.x.rank.within(range(2, 5))
        MatMul.draw(op)
        for at, role in cls.roles.items():
            for value in op.given(at) if at > 1 else ():
                value.has(*[op.required(1).dim(1)] * (role == "addend"))


_ToFloat.variant(
    own("DynamicQuantizeMatMul"),
    traits=Trait.QUANTIZES,
    roles={2: "scale", 3: "zero point", 4: "addend"},
)
_ToFloat.variant(
    own("MatMulIntegerToFloat"),
    typed_by=2,
    roles={2: "scale", 3: "scale", 4: "zero point", 5: "zero point", 6: "addend"},
)


class _QLinear(Contrib):
    traits = Trait.QUANTIZES
    roles = _UNARY_ROLES


class QLinearUnary(_QLinear, ops=own("QLinearSigmoid QLinearLeakyRelu")):
    input_counts = (5,)  # ONNX Runtime aborts on four

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        scalars(op, 1, 2, 3, 4)
        op.y.like(op.x)


class QLinearSoftmax(_QLinear, ops=own("QLinearSoftmax")):
    choices = {"opset": (13, 11)}

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        scalars(op, 1, 2, 3, 4)
        op.y.like(op.x)
        op.axis("axis", op.pick(op.x.rank.within(range(1, 5)), range(1, 5)))


class QLinearBinary(_QLinear, ops=own("QLinearAdd QLinearMul")):
    roles = QLINEAR_ROLES

    def shapes(self) -> list[Partial]:
        return [self.broadcast(self.dims(), self.dims(3))]

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        scalars(op, 1, 2, 4, 5, 6, 7)
        broadcast_values(op, op.given(0, 3))


class QLinearConcat(_QLinear, ops=own("QLinearConcat")):
    typed_by = 1
    roles = dict(enumerate([*_TRIPLE[1:], *_TRIPLE * 4]))
    input_counts = (5, 8, 11)

    def shapes(self) -> Sequence[Partial] | None:
        parts = self.inputs[2::3]
        return self.like("Concat", parts).shapes()

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        check(len(op.inputs) % 3 == 2)
        for at, value in enumerate(op.given()):
            value.dtype.set(op.y.dtype if at % 3 else DataType.FLOAT)
            if at % 3 != 2:
                value.has()
        concatenated(op, op.given()[2::3])


class QGemm(_QLinear, ops=own("QGemm")):
    passes, weights, shapes = PRODUCT, 3, Gemm.shapes
    typed_by = 8
    roles = dict(enumerate([*_TRIPLE * 2, "quantized", *_TRIPLE[1:]]))
    choices = {"transA": FLAG, "transB": FLAG}
    input_counts = (6, 7, 9)

    def dtype(self) -> Any:
        return super().dtype() if self.has(7) else DataType.FLOAT

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        scalars(op, 1, 2, 7, 8)
        multiply_matrices(op, op.x, op.required(3))
        op.y.dtype.set(op.required(8).dtype if op.input(7) else DataType.FLOAT)
        for parameter in op.given(4, 5):
            parameter.has(*[op.y.dim(1)] * op.decide("per column", FLAG))
        for bias in op.given(6):
            fits_into(op, bias, op.y.dims())


class _QLinearPool(_QLinear):
    """The standard pool of the same name, but its channels may come last."""

    def shapes(self) -> list[Partial]:
        fact, shape, last = self.fact(0), self.dims(), self["channels_last"]
        self.require(len(shape) > 2)
        first = fact._replace(shape=(shape[0], shape[-1], *shape[1:-1]) if last else shape)
        name = self.name.removeprefix("QLinear")
        batch, channels, *sizes = self.like(name, [first]).result()
        return [[batch, *sizes, channels] if last else [batch, channels, *sizes]]

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        scalars(op, 1, 2, 3, 4)
        # It has no dilations, so a list that is never written out stands in.
        op.attributes.setdefault("dilations", op.unwritten_list())
        if op.get("channels_last"):
            x, y = map(op.unwritten_value, "xy")
            op.y.rank.set(op.pick(op.x.rank.within((3, 4)), (3, 4)))
            for first, last in ((x, op.x), (y, op.y)):
                first.has(last.dim(0), last.dim(-1), *last.dims()[1:-1])
            op = replace(op, inputs=[x], outputs=[y])
        ENTRIES["", op.name.rpartition("QLinear")[2]].draw(op)


_QLinearPool.variant(own("QLinearGlobalAveragePool"), choices={"channels_last": FLAG})
_QLinearPool.variant(
    own("QLinearAveragePool"),
    choices={**Pool.choices, "count_include_pad": FLAG, "channels_last": FLAG},
)
