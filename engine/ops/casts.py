"""Changes of element type."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import onnx_ir as ir
from onnx.defs import OpSchema

from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.symbols import Symbol, nonnegative
from rewrite.engine.ops.arithmetic import equal_sizes
from rewrite.engine.ops.call import Partial, Trait, Undecided, is_plain
from rewrite.engine.ops.drawing import same_elements
from rewrite.engine.ops.elementwise import Elementwise
from rewrite.engine.ops.others import Inferred

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode

_OF_BITS = [each for each in ir.DataType if each.is_integer() or each.is_floating_point()]


class Cast(Elementwise, ops="Cast"):
    traits = Elementwise.traits | Trait.ROUNDS_ONCE | Trait.CONVERTS
    since = 6
    carries: ClassVar[Collection[int]] = (0,)

    def dtype(self) -> Any:
        return ir.DataType(self["to"]) if self["to"] in set(ir.DataType) else None

    def demoted(self, schema: OpSchema) -> str:
        dtype = self.dtype()
        gives = dtype is None or f"tensor({dtype.name.lower()})" in schema.outputs[0].types
        return "" if gives else f"cannot give {dtype.name.lower()}"

    def shapes(self) -> list[Partial]:
        # Beside any other type, ONNX Runtime refuses these or gives what its memory holds.
        plain = self["saturate"] == 1 and "round_mode" not in self.stated
        target = self.dtype()
        self.require(
            plain or not target or not is_plain(target.numpy()),
            "it has options that only float8 takes",
        )
        return [self.dims()]

    def values(self, x: Array, *_: Array) -> Any:
        target = self.dtype().numpy()
        if x.dtype == target:
            return x
        if not (is_plain(x.dtype) and is_plain(target)):
            raise NotImplementedError
        if target.kind != "f":
            return x.astype(target)
        return x if x.dtype.kind == "f" else x.astype(np.longdouble if x.itemsize > 4 else float)

    def elements(self, dtype: ir.DataType) -> Partial:
        if self.fact(0).elements is None:
            raise Undecided
        known = [each for each in self.partial(0) if each is not None]
        if dtype == ir.DataType.BOOL:
            return [None if (zero := equal_sizes(e, 0)) is None else 1 - zero for e in known]
        # A size fits 32 bits; an arbitrary int64 may not.
        narrows = self.fact(0).type == ir.DataType.INT64 and dtype != ir.DataType.INT64
        return [None if narrows and type(e) is Symbol and not nonnegative(e) else e for e in known]

    def is_defined(self, x: Array, *_: Array) -> bool:
        target = self.dtype()
        if target is None or not target.is_integer() or x.dtype.kind != "f" or not x.size:
            return True
        return bool(target.min - 1 < float(x.min()) <= float(x.max()) < target.max + 1)

    def is_exact(self, x: Array, *_: Array) -> bool:
        """ONNX Runtime reaches float16 by way of float32, which rounds twice."""
        return self.dtype() != ir.DataType.FLOAT16 or x.dtype == np.float32

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.scalar("to").set(op.y.dtype)
        op.y.like(op.x)
        same_elements(op)
        op.post(_draw_options, op)


def _draw_options(op: DrawnNode) -> None:
    target = ir.DataType(op.y.dtype.get())
    op.offer("saturate", {1: 1.0, 0: 1.5} if target.name.startswith("FLOAT8") else [1])
    rounds = target.name == "FLOAT8E8M0" and op.name == "Cast"  # ONNX's CastLike drops the mode
    op.offer("round_mode", ("up", "down", "nearest") if rounds else ["up"])


class CastLike(Cast, ops="CastLike"):
    traits = Cast.traits & ~Elementwise.traits  # the second input does not broadcast
    carries = ()

    def dtype(self) -> Any:
        return self.fact(1).type

    def demoted(self, schema: OpSchema) -> str:
        return ""

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.like(op.x)
        op.post(_draw_options, op)


class BitCast(Inferred, ops="BitCast"):
    traits = Trait.CONVERTS

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.scalar("to").set(op.y.dtype)
        op.y.like(op.x)
        width = ir.DataType(op.x.dtype.within(_OF_BITS).get()).bitwidth
        op.y.dtype.within([each for each in _OF_BITS if each.bitwidth == width])
