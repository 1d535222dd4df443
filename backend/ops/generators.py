"""Tensors that are made from their shape alone: ranges and random numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from rewrite.backend.body import Body, Node
from rewrite.backend.codegen import functions
from rewrite.backend.codegen.addressing import Number, Slot, resolve
from rewrite.backend.codegen.builder import Builder, Frame
from rewrite.backend.codegen.emitter import Emitter, Spot
from rewrite.backend.codegen.expressions import Refusal
from rewrite.backend.codegen.program import Program
from rewrite.backend.codegen.types import F32, I32, I64, U32
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.kernel import Entropy, Kernel
from rewrite.backend.ops.anchor_planner import AnchorPlanner, require_float
from rewrite.backend.ops.elementwise import PIECE
from rewrite.backend.ops.loops import position, store_at, sweep
from rewrite.backend.ops.tasks import Layouts, Share
from rewrite.backend.sizes import ceil_div
from rewrite.backend.target import Target

_MIXERS = ((16, 0x21F0AAAD), (15, 0x735A2D97))  # shifts and factors that spread a bit over all 32


@dataclass(frozen=True)
class Generation:
    """Element i is `first + step * f(i)`: i itself, or a random number."""

    kind: Literal["range", "uniform", "normal"]
    first: Number | float
    step: Number | float
    entropy: Slot | None
    count: Number
    tail: Program
    share: Share

    def emit(self, b: Builder, frame: Frame) -> None:
        tail = Emitter(b, self.tail, frame.args)
        first, step = (
            n if isinstance(n, float) else resolve(frame.args, n) for n in (self.first, self.step)
        )

        def visit(spots: list[Spot], _: object) -> None:
            places = [b.vector(I64, range(b.lanes)) + position(spot) for spot in spots]
            store_at(tail, spots, [self._number(b, frame, at) * step + first for at in places])

        def piece(origin: Sequence[Index], count: Index) -> None:
            sweep(b, origin, count, b.lanes, 1, visit)

        self.share.pieces(b, frame, [resolve(frame.args, self.count)], PIECE, piece)

    def _number(self, b: Builder, frame: Frame, at: Value) -> Value:
        if self.entropy is None:
            return at
        keys = [b.convert(frame.args[self.entropy.index] >> shift, U32) for shift in (0, 32)]

        def uniform(stream: int) -> Value:
            bits = b.convert(at * 2 + stream, U32)
            for key in keys:
                bits ^= key
                for shift, factor in _MIXERS:
                    bits = (bits ^ bits >> shift) * factor
                bits ^= bits >> 15
            return b.convert(b.convert(bits >> 8, I32), F32) * 2.0**-24

        if self.kind == "uniform":
            return uniform(0)
        radius = b.intrinsic("sqrt", functions.log(1.0 - uniform(0)) * -2.0)
        return radius * functions.sine(uniform(1) * math.tau, 0)

    def __str__(self) -> str:
        return f"for each vector, in parallel: {self.kind}, {self.tail}"


def lower_generation(body: Body, node: Node, layouts: Layouts, target: Target) -> list[Kernel]:
    y, attrs, planner = node.output, node.attrs, AnchorPlanner(body, layouts, target)
    if node.op == "Range":
        if y.dtype.kind == "f":
            raise Refusal("a Range of floats, whose steps ONNX Runtime adds up")
        first, step = (planner.arguments.number(node.call.partial(at)[0], True) for at in (0, 2))
        recipe = partial(Generation, "range", first, step, None)
    else:
        require_float(node, y)
        if "seed" in attrs:
            raise Refusal("random numbers with a seed, which are ONNX Runtime's to give")
        entropy = planner.arguments.add(Entropy())
        if "mean" in attrs:
            recipe = partial(Generation, "normal", attrs["mean"], attrs["scale"], entropy)
        else:
            recipe = partial(
                Generation, "uniform", attrs["low"], attrs["high"] - attrs["low"], entropy
            )
    recipe = partial(
        recipe, planner.arguments.number(y.size, True), planner.tail(y, range(y.rank), exact=True)
    )
    return planner.kernel(node.op, ceil_div(y.size, PIECE), y.size, recipe)


_OPS = ("Range", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
KERNELS = dict.fromkeys(_OPS, lower_generation)
