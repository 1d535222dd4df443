"""Softmax and the normalisations: a few passes over one row at a time, kept in scratch."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Literal

import numpy as np

from rewrite.backend import body as graph
from rewrite.backend.body import Body, Node
from rewrite.backend.codegen import functions
from rewrite.backend.codegen.addressing import Number, resolve
from rewrite.backend.codegen.builder import Builder, Frame
from rewrite.backend.codegen.emitter import Emitter, Spot
from rewrite.backend.codegen.expressions import Refusal
from rewrite.backend.codegen.program import Program
from rewrite.backend.codegen.types import F32, F64
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.kernel import Kernel
from rewrite.backend.ops.anchor_planner import (
    AnchorPlanner,
    extent,
    like,
    only_first_output,
    require_float,
)
from rewrite.backend.ops.loops import padded, position, store_at, sweep, values_at
from rewrite.backend.ops.tasks import Layouts, Share, unroll_for
from rewrite.backend.target import Target

_NORMALIZATIONS = (
    "LayerNormalization",
    "RMSNormalization",
    "InstanceNormalization",
    "LpNormalization",
)
_UNROLL = 4
_BLOCK = 1 << 14  # elements summed apart, so that the error of a long row stays small

Kind = Literal["softmax", "log-softmax", "standardize", "rms", "l1", "l2"]
Term = Callable[[list[Spot]], list[Value]]


@dataclass(frozen=True)
class RowPasses:
    kind: Kind
    epsilon: float
    width: Number
    prologue: Program
    tail: Program
    share: Share

    def emit(self, b: Builder, frame: Frame) -> None:
        with self.share.each(b, frame, [0]) as (row,):
            passes = _Statistics(b, frame, self, row)
            finish = passes.softmax() if "softmax" in self.kind else passes.normalization()
            tail = Emitter(b, self.tail, frame.args)

            def visit(spots: list[Spot], _: object) -> None:
                store_at(tail, spots, [finish(x) for x in passes.kept(spots)])

            sweep(b, (row, 0), passes.width, b.lanes, unroll_for(self.tail), visit)

    def __str__(self) -> str:
        return f"for each row, in parallel:\n  {self.prologue}\n  {self.kind}\n  {self.tail}"


class _Statistics:
    """The passes that gather a row's statistics. They give what then remains for each element."""

    def __init__(self, b: Builder, frame: Frame, recipe: RowPasses, row: Index) -> None:
        self.b, self.recipe, self.row, self.scratch = b, recipe, row, frame.scratch
        self.width = resolve(frame.args, recipe.width)
        self.prologue = Emitter(b, recipe.prologue, frame.args)

    def softmax(self) -> Callable[[Value], Value]:
        b = self.b
        top = self._fold(self._read, lambda old, x: b.maximum(x, old), -math.inf, 0, self.width)

        def powers(spots: list[Spot]) -> list[Value]:
            shifted = ((x - top) * functions.LOG2E for x in self.kept(spots))
            found = [functions.exp2_nonpositive(x) for x in shifted]
            return self._keep(spots, found) if self.recipe.kind == "softmax" else found

        total = self._sum(powers)
        if self.recipe.kind == "softmax":
            inverse = 1.0 / total
            return lambda power: power * inverse
        logarithm = functions.log(total)
        return lambda x: x - top - logarithm

    def normalization(self) -> Callable[[Value], Value]:
        b, kind = self.b, self.recipe.kind
        count = b.convert(b.index(self.width), F32)
        if kind == "standardize":
            mean = self._sum(self._read) / count
            squares = self._sum(lambda spots: [(x - mean) * (x - mean) for x in self.kept(spots)])
            factor = 1.0 / b.intrinsic("sqrt", squares / count + self.recipe.epsilon)
            return lambda x: (x - mean) * factor
        total = self._sum(lambda s: [b.abs(x) if kind == "l1" else x * x for x in self._read(s)])
        if kind == "rms":
            factor = 1.0 / b.intrinsic("sqrt", total / count + self.recipe.epsilon)
            return lambda x: x * factor
        norm = total if kind == "l1" else b.intrinsic("sqrt", total)
        return lambda x: b.select(b.compare("==", norm, 0.0), 0.0, x / norm)

    def kept(self, spots: list[Spot]) -> list[Value]:
        return [self.b.load(F32.x(spot.lanes), self.scratch, position(spot)) for spot in spots]

    def _keep(self, spots: list[Spot], vectors: list[Value]) -> list[Value]:
        for spot, vector in zip(spots, vectors, strict=True):
            self.b.store(vector, self.scratch, position(spot))
        return vectors

    def _read(self, spots: list[Spot]) -> list[Value]:
        return self._keep(spots, values_at(self.prologue, spots))

    def _sum(self, term: Term) -> Value:
        b, width = self.b, self.width
        if isinstance(width, int) and width <= _BLOCK:
            return self._fold(term, operator.add, 0.0, 0, width)
        with b.loop(0, width, _BLOCK, [b.const(F64, 0)], nonempty=True) as loop:
            count = b.minimum(b.index(width - loop.index), _BLOCK)
            part = self._fold(term, operator.add, 0.0, loop.index, count)
            loop.carried = [loop.carried[0] + b.convert(part, F64)]
        return b.convert(loop.carried[0], F32)

    def _fold(
        self,
        term: Term,
        combine: Callable[[Value, Value], Value],
        neutral: float,
        start: Index,
        count: Index,
    ) -> Value:
        b = self.b

        def visit(spots: list[Spot], carried: list[Value]) -> list[Value]:
            for n, (spot, x) in enumerate(zip(spots, term(spots), strict=True)):
                carried[n] = combine(carried[n], padded(b, spot, x, neutral))
            return carried

        first = [b.const(F32.x(b.lanes), neutral)] * _UNROLL
        parts = sweep(b, (self.row, start), count, b.lanes, _UNROLL, visit, first)
        return b.reduce(reduce(combine, parts), combine)


def lower_softmax(body: Body, node: Node, layouts: Layouts, target: Target) -> list[Kernel]:
    kind: Kind = "softmax" if node.op == "Softmax" else "log-softmax"
    return _lower(
        AnchorPlanner(body, layouts, target), node, node.output, kind, [node.attrs["axis"]]
    )


def lower_normalization(body: Body, node: Node, layouts: Layouts, target: Target) -> list[Kernel]:
    only_first_output(body, node)
    x = node.operand(0)
    if node.op == "LpNormalization":
        norm: Kind = "l1" if node.attrs["p"] == 1 else "l2"
        return _lower(
            AnchorPlanner(body, layouts, target), node, node.output, norm, [node.attrs["axis"]]
        )
    require_float(node, *filter(None, node.inputs))
    first = node.attrs.get("axis", 2)
    if node.attrs.get("stash_type", 1) != 1:
        raise Refusal(f"{node.op} with this stash_type")

    # The scale and the bias become part of the tail.
    plain, scaled, scale, bias = like(x), like(x), node.operand(1), node.input(2)
    if node.op == "InstanceNormalization":
        zero, one = (graph.Value.of(np.full(1, n, np.float32)) for n in (0, 1))
        inputs = (plain, scale, bias, zero, one)
        affine = [Node("BatchNormalization", inputs, (node.output,), {"epsilon": 0.0})]
    else:
        affine = [Node("Mul", (plain, scale), (scaled if bias else node.output,))]
        affine += [Node("Add", (scaled, bias), (node.output,))] if bias else []
    body = body.replacing(node, replace(node, inputs=(x,), outputs=(plain,)), *affine)
    kind: Kind = "rms" if node.op == "RMSNormalization" else "standardize"
    return _lower(AnchorPlanner(body, layouts, target), node, plain, kind, range(first, x.rank))


def _lower(
    planner: AnchorPlanner, node: Node, source: graph.Value, kind: Kind, axes: Sequence[int]
) -> list[Kernel]:
    x = node.operand(0)
    require_float(node, x)
    outer = [axis for axis in planner.order(x) if axis not in axes]
    prologue = planner.prologue(x, outer, axes)
    spent = [value for value in planner.formulas(x).tensors if value.shape == x.shape]
    tail = planner.tail(source, outer, axes, spent=[v for v in spent if v.constant is None])
    (width,) = planner.sizes(x, axes)
    recipe = partial(RowPasses, kind, node.attrs.get("epsilon", 0.0), width, prologue, tail)
    scratch = 4 * extent(x, axes) + planner.target.vector_bytes
    return planner.kernel(
        kind, extent(x, outer), 4 * x.size, recipe, scratch=scratch, ops=5 * x.size
    )


KERNELS = {
    **dict.fromkeys(("Softmax", "LogSoftmax"), lower_softmax),
    **dict.fromkeys(_NORMALIZATIONS, lower_normalization),
}
