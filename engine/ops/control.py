"""Ops that run subgraphs. Their shapes follow from those; see `graph.inference`."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from onnx_ir import DataType

from rewrite.engine.fuzz.solver import check
from rewrite.engine.ops.call import InvalidNode, Trait, with_size
from rewrite.engine.ops.drawing import (
    FEW,
    FLAG,
    MODEST,
    POSITIVE,
    SOME_AXES,
    Body,
    one_element,
    unary_ops,
)
from rewrite.engine.ops.others import Inferred
from rewrite.engine.ops.upgrade import Upgrade

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode
    from rewrite.engine.fuzz.sketch import Value


class _Control(Inferred):
    traits = Trait.NEVER_ROUNDS
    has_bodies = True
    output_counts: ClassVar[tuple[int, ...]] = (1, 1, 2, 3)
    drawn_since = 11


class If(_Control, ops="If"):
    output_counts = (1, 1, 2)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        assert op.captured is not None
        for output in op.outputs:
            output.dtype.set(op.captured.dtype)
            output.like(op.captured)
        one_element(op, op.x)

    @classmethod
    def drawn_body(cls, op: DrawnNode) -> Body:
        return Body([], [(None, unary_ops(op.y.dtype.get()))] * len(op.outputs))


def _carried(op: DrawnNode, state: list[Value]) -> list[Value]:
    """The outputs that are left once each of these has its last value."""
    check(len(state) <= len(op.outputs))
    for first, last in zip(state, op.outputs, strict=False):
        last.like(first)
    return op.outputs[len(state) :]


class Loop(_Control, ops="Loop"):
    steering = (0,)
    listed = (1,)
    input_counts = (3, 4)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        check(op.given(0, 1) and len(state := op.given(*range(2, len(op.inputs)))))
        for value in (*state, *op.outputs):
            value.dtype.set(op.y.dtype)
        stacked = _carried(op, state)
        turns = 1  # without a count, the body ends it
        for count in op.given(0):
            count.has()
            turns = op.pick(count.item(0).within(range(len(MODEST))), {0: 1.0, **FEW})
        for going in op.given(1):
            going.has()
            turns *= op.pick(going.item(0).within(FLAG), {1: 4.0, 0: 1.0})
        for rows in stacked:
            check(turns)
            rows.has(turns, *state[0].dims())

    @classmethod
    def drawn_body(cls, op: DrawnNode) -> Body:
        state = [(each.dtype.get(), each.shape()) for each in op.given(*range(2, len(op.inputs)))]
        sources = [at if at < len(state) else 0 for at in range(len(op.outputs))]
        going = (1, ["Identity" if op.input(0) else "Not"])
        results = [(at + 2, unary_ops(state[at][0])) for at in sources]
        return Body([(DataType.INT64, []), (DataType.BOOL, []), *state], [going, *results])


def _batched_scan(up: Upgrade) -> None:
    raise InvalidNode("its batch axis has no counterpart after opset 8")


class Scan(_Control, ops="Scan"):
    since = 9
    upgrades = {9: _batched_scan}
    input_counts = (1, 2, 3)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        for value in (*op.given(), *op.outputs):
            value.dtype.set(op.y.dtype)
        counts = range(max(1, len(op.inputs) - len(op.outputs)), len(op.inputs) + 1)
        count = op.pick(op.scalar("num_scan_inputs").within(counts), counts)
        state, scanned = op.given()[:-count], op.given()[-count:]
        stacked, steps = _carried(op, state), op.number("steps", FEW).within(MODEST)
        for side, values in (("input", scanned), ("output", stacked)):
            if ways := op.stated_list(f"scan_{side}_directions", [len(values)] if values else []):
                ways.length.set(len(values))
                for way in ways.variables():
                    op.pick(way.within(FLAG), FLAG)
        axes = _scanned_axes(op, "input", scanned)
        for value, axis in zip(scanned, axes, strict=True):
            for size in value.dims():  # ONNX Runtime divides by their product
                size.within(POSITIVE)
            value.dim(axis).set(steps)
        row = [size for at, size in enumerate(scanned[0].dims()) if at != axes[0]]
        for value in stacked:
            value.rank.set(scanned[0].rank)
        for value, axis in zip(stacked, _scanned_axes(op, "output", stacked), strict=True):
            value.has(*with_size([*row[:axis], None, *row[axis:]], axis, steps))

    @classmethod
    def drawn_body(cls, op: DrawnNode) -> Body:
        kept = len(op.inputs) - op.get("num_scan_inputs")
        arguments = [(each.dtype.get(), each.shape()) for each in op.given()]
        arguments[kept:] = [(dtype, shape[1:]) for dtype, shape in arguments[kept:]]
        sources = [min(at, kept) for at in range(len(op.outputs))]
        return Body(arguments, [(at, unary_ops(arguments[at][0])) for at in sources])


def _scanned_axes(op: DrawnNode, side: str, values: list[Value]) -> list[int]:
    ranks = [value.rank.within(SOME_AXES).get() for value in values]
    if (listed := op.stated_list(f"scan_{side}_axes", [len(values)] if values else [])) is None:
        return [0] * len(values)
    listed.length.set(len(values))
    return list(map(op.axis, listed.variables(), ranks))
