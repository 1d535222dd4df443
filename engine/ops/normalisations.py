"""Ops that scale each element by a statistic of its neighbours."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from onnx.defs import OpSchema
from onnx_ir import DataType

from rewrite.engine.fuzz.solver import check
from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.sizes import shape_of
from rewrite.engine.graph.symbols import product
from rewrite.engine.ops.call import Call, InvalidNode, Partial, Trait, Undecided, along
from rewrite.engine.ops.drawing import POSITIVE, equal_products, fits_into, rank_from
from rewrite.engine.ops.reordering import Order, Reordered
from rewrite.engine.ops.upgrade import Upgrade

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode


def _flattening(up: Upgrade) -> None:
    """The old ops work on all the axes from `axis` on, the new ones on that axis alone."""
    x, axis = up.input(0), up.get("axis", 1)
    shape = shape_of(x)
    if axis == -1 or (shape is not None and all(size == 1 for size in shape[axis:][1:])):
        up.set(axis=axis)
        return
    up.set(axis=1)
    original = up.before("Shape", [x])
    up.set_input(0, up.before("Flatten", [x], axis=axis))
    up.after(0, "Reshape", original, **({"allowzero": 1} if up.opset >= 14 else {}))


class AlongAxis(Call):
    traits = Trait.TRANSPOSABLE
    formula: ClassVar[Callable[..., Any]]  # of the data and the axis

    def shapes(self) -> list[Partial]:
        self.axis()
        return [self.dims()]

    def values(self, x: Array) -> Any:
        return type(self).formula(x, self.axis())

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.like(op.x)
        op.axis("axis", rank_from(op.x, 1))


class _Softmax(AlongAxis):
    passes = 3
    upgrades = {13: _flattening}

    def modernised(self, schema: OpSchema | None, newest: OpSchema) -> str:
        if -1 not in self.spellings("axis", axis := self.stated.setdefault("axis", 1)):
            return f"before opset 13, {self.name} runs over all axes from {axis} on"
        return super().modernised(schema, newest)

    def demoted(self, schema: OpSchema) -> str:
        if -1 not in self.spellings("axis", self.stated.setdefault("axis", -1)):
            return "runs over all axes from `axis` on"
        return super().demoted(schema)

    def reordered(self, order: Order) -> Reordered:
        self.require(self.opset >= 13 or order[-1] == self.axis())
        return super().reordered(order)


def log_softmax(x: Array, axis: int) -> Any:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _hardmax(x: Array, axis: int) -> Any:
    first = x.argmax(axis, keepdims=True)
    return (along(np.arange(x.shape[axis]), axis, x.ndim) == first).astype(x.dtype)


_Softmax.variant("Softmax", formula=lambda x, axis: np.exp(log_softmax(x, axis)), common=True)
_Softmax.variant("LogSoftmax", formula=log_softmax)
_Softmax.variant("Hardmax", formula=_hardmax, passes=1)


class LpNormalization(AlongAxis, ops="LpNormalization"):
    choices = {"p": (1, 2)}

    def shapes(self) -> list[Partial]:
        self.require(self["p"] in self.choices["p"])
        return super().shapes()

    def values(self, x: Array) -> Any:
        norm = np.linalg.norm(x, self["p"], self.axis(), keepdims=True)
        return np.where(norm == 0, 0, x / norm)


def standardised(x: Array, axes: Iterable[int], epsilon: float, centred: bool = True) -> list[Any]:
    """The result, the mean, and the reciprocal of the deviation."""
    if not x.size:
        raise NotImplementedError
    axes = tuple(axes)
    mean = x.mean(axes, keepdims=True) if centred else 0
    inverse = 1 / np.sqrt(np.square(x - mean).mean(axes, keepdims=True) + epsilon)
    return [(x - mean) * inverse, mean, inverse]


def _draw_stash(op: DrawnNode) -> None:
    others = {} if op.outputs[1:] else {int(DataType.DOUBLE): 1.0}
    op.post(op.offer, "stash_type", {int(DataType.FLOAT): 12.0, **others})


class _PerChannel(Call):
    traits = Trait.TRANSPOSABLE
    least_rank: ClassVar[int] = 3

    def shapes(self) -> list[Partial]:
        self.require(self.rank() >= self.least_rank)
        with suppress(Undecided):
            for shape in () if self.outdated else self.given(1, 2, 3, 4):
                self.matches(shape, self.dims()[1:2])
        return [self.dims()]

    def scaled(self, x: Array, scale: Array, bias: Array) -> Any:
        return x * along(scale, 1, x.ndim) + along(bias, 1, x.ndim)

    def reordered(self, order: Order) -> Reordered:
        return self.leaving(order, [1] if self.name == "BatchNormalization" else [0, 1])

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.like(op.x)
        for parameter in op.given(1, 2, 3, 4):
            parameter.dtype.set(op.x.dtype)
            parameter.has(op.x.dim(1))
        rank_from(op.x, cls.least_rank)


def _spatial(up: Upgrade) -> None:
    if up.take("spatial", 1) != 1:
        raise InvalidNode("spatial=0 has no counterpart after opset 8")


def _batch_statistics(up: Upgrade) -> None:
    if any(value.name != "" for value in up.node.outputs[1:]):
        raise InvalidNode("its training outputs changed in opset 14")
    up.node.resize_outputs(1)


class BatchNormalization(_PerChannel, ops="BatchNormalization"):
    upgrades = {9: _spatial, 14: _batch_statistics}
    roles = {2: "addend", 3: "addend", 4: "positive"}
    least_rank = 2
    output_counts = (*[1] * 11, 3)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        trains = len(op.outputs) > 1
        check(not trains or (op.varies("training_mode") and len(op.outputs) == 3))
        op.scalar("training_mode").set(int(trains))
        for statistic in op.outputs[1:]:
            statistic.has(op.x.dim(1))
        super().draw(op)

    def modernised(self, schema: OpSchema | None, newest: OpSchema) -> str:
        if self.opset < 14 and self.outputs > 1:
            self.stated["training_mode"] = 1
        return super().modernised(schema, newest)

    def values(self, x: Array, scale: Array, bias: Array, mean: Array, variance: Array) -> Any:
        if self["training_mode"]:
            raise NotImplementedError
        centred = x - along(mean, 1, x.ndim)
        return self.scaled(centred, scale / np.sqrt(variance + self["epsilon"]), bias)


class InstanceNormalization(_PerChannel, ops="InstanceNormalization"):
    traits = Trait.TRANSPOSABLE | Trait.CENTRES
    passes = 3

    def values(self, x: Array, scale: Array, bias: Array) -> Any:
        return self.scaled(standardised(x, range(2, x.ndim), self["epsilon"])[0], scale, bias)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        super().draw(op)
        for size in op.x.dims()[2:]:
            size.within(POSITIVE)  # ONNX Runtime crashes on an empty image


def _group_normalization(up: Upgrade) -> None:
    """Scale and bias were one a group, and become one a channel."""
    groups = up.get("num_groups")
    channels = up.before("Shape", [up.input(0)], start=1, end=2)
    each = up.before("Div", [channels, up.constant([groups])])
    table = up.before("Concat", [up.constant([groups]), each], axis=0)
    for index in (1, 2):
        column = up.before("Reshape", [up.input(index), up.constant([-1, 1])])
        repeated = up.before("Expand", [column, table])
        up.set_input(index, up.before("Reshape", [repeated, up.constant([-1])]))


class GroupNormalization(_PerChannel, ops="GroupNormalization"):
    traits = Trait.TRANSPOSABLE | Trait.CENTRES
    passes = 3
    since = 21
    upgrades = {21: _group_normalization}
    choices = {"num_groups": (1, 2, 3)}

    def shapes(self) -> list[Partial]:
        self.require(self["num_groups"] > 0 and self.rank() > 1)
        self.equal(self.dims()[1] % self["num_groups"], 0)
        return super().shapes()

    def values(self, x: Array, scale: Array, bias: Array) -> Any:
        rows = standardised(x.reshape(len(x), self["num_groups"], -1), [2], self["epsilon"])[0]
        return self.scaled(rows.reshape(x.shape), scale, bias)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        each = op.number("channels", (1, 2, 3))
        op.scalar("num_groups").within(POSITIVE)
        _draw_stash(op)
        op.post(equal_products, op, [op.scalar("num_groups"), each], [op.x.dim(1)])
        super().draw(op)


class LayerNormalization(Call, ops="LayerNormalization RMSNormalization"):
    traits = Trait.TRANSPOSABLE | Trait.CENTRES
    passes = 3
    roles = {2: "addend"}

    def shapes(self) -> list[Partial]:
        shape, axis = self.dims(), self.axis()
        self.at_least(product(shape[axis:]), 1)
        with suppress(Undecided):
            for parameter in self.given(1, 2):
                self.fits(parameter, shape)
        return [shape, *[[*shape[:axis], *[1] * (len(shape) - axis)]] * 2]

    def values(self, x: Array, scale: Array, bias: Any = 0) -> Any:
        centred = self.name == "LayerNormalization"
        y, *statistics = standardised(x, range(self.axis(), x.ndim), self["epsilon"], centred)
        return [y * scale + bias, *statistics][: self.outputs]

    def reordered(self, order: Order) -> Reordered:
        self.require(all(len(shape) <= self.rank() - self.axis() for shape in self.given(1, 2)))
        return self.leaving(order, range(self.axis(), self.rank()))

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.like(op.x)
        op.y.dtype.set(op.x.dtype)
        _draw_stash(op)
        rank = rank_from(op.x, 1)
        axis, dims = op.axis("axis", rank), op.x.dims()
        for parameter in op.given(1, 2):
            if op.decide(f"full {op.inputs.index(parameter)}", {True: 3.0, False: 1.0}):
                parameter.has(*dims[axis:])
            else:
                op.post(fits_into, op, parameter, dims)
        for statistic in op.outputs[1:]:
            statistic.dtype.set(DataType.FLOAT)
            statistic.has(*dims[:axis], *[1] * (rank - axis))


class _OfImages(Call):
    def shapes(self) -> list[Partial]:
        return [self.dims()]

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.x.rank.set(4)
        op.y.like(op.x)


class LRN(_OfImages, ops="LRN"):
    choices = {"size": (1, 3, 5)}

    def values(self, x: Array) -> Any:
        """ONNX Runtime keeps a running sum, which a large square leaves far off."""
        size = self["size"]
        around = [((size - 1) // 2, size // 2) if axis == 1 else (0, 0) for axis in range(x.ndim)]
        squares = np.pad(np.square(x), around)
        total = sum(squares[:, start : start + x.shape[1]] for start in range(size))
        return x / (self["bias"] + self["alpha"] / size * total) ** self["beta"]


class MeanVarianceNormalization(_OfImages, ops="MeanVarianceNormalization"):
    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.like(op.x)
        if op.varies("axes"):
            op.axes(op.ints("axes"), rank_from(op.x, 1))
        else:
            op.ints("axes", [0, 2, 3])
            op.x.rank.set(4)
