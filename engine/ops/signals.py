"""Fourier transforms, their windows and their filters."""

from __future__ import annotations

from typing import TYPE_CHECKING

from onnx_ir import DataType

from rewrite.engine.fuzz.solver import check
from rewrite.engine.ops.call import PRODUCT, with_size
from rewrite.engine.ops.drawing import FEW, FLAG, MODEST, POSITIVE, rank_from, scalars, typed_by
from rewrite.engine.ops.others import Inferred
from rewrite.engine.ops.upgrade import Upgrade

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode

_LENGTHS = (1, 2, 3, 4, 5, 8)


def _fourier_axis(up: Upgrade) -> None:
    up.set_input(2, up.constant(up.take("axis", 1)))


class DFT(Inferred, ops="DFT"):
    passes = PRODUCT
    since = drawn_since = 20
    upgrades = {20: _fourier_axis}
    steering = (1, 2)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        scalars(op, 1, 2)
        op.y.rank.set(rank := rank_from(op.x, 2))
        axis = op.axis(given.item(0), rank) if (given := op.input(2)) else rank - 2
        check(axis < rank - 1)
        inverse, onesided = op.offer("inverse", FLAG), op.offer("onesided", {0: 2.0, 1: 1.0})
        parts = (1 + inverse,) if onesided else (1, 2)  # real, or real and imaginary
        op.pick(op.x.dim(-1).within(parts), parts)
        length = op.x.dim(axis).within(MODEST).get()
        length = 2 * (length - 1) if onesided and inverse else length
        for stated in op.given(1):
            length = op.pick(stated.item(0).within(MODEST), (length, *_LENGTHS))
        check(length)
        results = length // 2 + 1 if onesided and not inverse else length
        op.y.has(*with_size(op.x.dims(), axis, results)[:-1], 2 - (onesided and inverse))


class STFT(Inferred, ops="STFT"):
    passes = PRODUCT
    steering = (1, 3)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        scalars(op, 1, 3)
        check(op.given(2, 3))
        frame = op.number("frame", (2, 3, 4, 8)).within(MODEST)
        for window in op.given(2):
            window.has(frame)
        for stated in op.given(3):
            stated.item(0).set(frame)
        onesided = op.offer("onesided", FLAG)
        length, step = frame.get(), op.pick(op.required(1).item(0).within(POSITIVE), FEW)
        samples = op.pick(op.x.dim(1).within(range(length, 5000)), range(length, length + 6))
        op.x.has(op.x.dim(0).within(POSITIVE), samples, 1)
        bins = length // 2 + 1 if onesided else length
        op.y.has(op.x.dim(0), (samples - length) // step + 1, bins, 2)


class Window(Inferred, ops="BlackmanWindow HammingWindow HannWindow"):
    steering = (0,)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        typed_by(op, "output_datatype", DataType.FLOAT)
        op.x.has()
        op.offer("periodic", FLAG)
        op.y.has(op.pick(op.x.item(0).within(range(2, 1 << 16)), _LENGTHS))


class MelWeightMatrix(Inferred, ops="MelWeightMatrix"):
    steering = (0, 1)
    listed = (2, 3, 4)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        typed_by(op, "output_datatype", DataType.FLOAT)
        scalars(op)
        options = FEW, (8, 16, 30), (8000, 16000), (0, 20, 300), (2000, 3500)
        legal = MODEST, MODEST, POSITIVE, range(2000), range(2000, 4000)
        bins, length, *_ = (
            op.pick(value.item(0).within(within), each)
            for value, within, each in zip(op.given(), legal, options, strict=True)
        )
        op.y.has(length // 2 + 1, bins)
