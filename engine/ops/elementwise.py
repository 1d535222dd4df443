"""What all elementwise ops have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import onnx_ir as ir

from rewrite.engine.fuzz.solver import check
from rewrite.engine.graph.symbols import Size
from rewrite.engine.ops.call import Call, Partial, Trait, Undecided
from rewrite.engine.ops.drawing import broadcast_values
from rewrite.engine.ops.reordering import Order, Reordered

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode


class Elementwise(Call):
    traits = Trait.ELEMENTWISE | Trait.TRANSPOSABLE
    formula: ClassVar[Callable[..., Any] | None] = None  # of the inputs and the attributes by name
    on_sizes: ClassVar[Callable[..., Size | None] | None] = None  # one element of a shape
    broadcasts_since: ClassVar[int] = 1

    def shapes(self) -> Sequence[Partial] | None:
        if self.outdated:
            return None
        if self.opset < self.broadcasts_since:
            for shape in self.given():
                self.matches(shape, self.dims())
        return [self.broadcast(*self.given())]

    def values(self, *inputs: Any, **_: Any) -> Any:
        if (formula := type(self).formula) is None:
            raise NotImplementedError
        return formula(*inputs, **self.explicit())

    def elements(self, dtype: ir.DataType) -> Partial:
        if (compute := type(self).on_sizes) is None:
            raise Undecided
        operands = np.broadcast_arrays(*map(self.array, range(len(self.inputs))))
        columns = zip(*(each.flat for each in operands), strict=True)
        return [None if None in column else compute(*column) for column in columns]

    def reordered(self, order: Order) -> Reordered:
        self.require(len(self.result()) == len(order))
        return Reordered([order], range(len(self.inputs)))

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        operands = op.given()
        if len(operands) == 1 or op.opset < cls.broadcasts_since:
            for operand in operands:
                op.y.like(operand)
        else:
            broadcast_values(op, operands)
        if op.y.listed and cls.carries:
            op.post(cls._compute, op)

    @classmethod
    def _compute(cls, op: DrawnNode) -> None:
        assert cls.formula is not None
        with np.errstate(all="ignore"):
            result = cls.formula(*(value.array() for value in op.given()))
        check(np.isfinite(result).all())
        for item, number in zip(op.y.items(), np.ravel(result).tolist(), strict=True):
            item.set(int(number) if number % 1 == 0 else number)


def elementwise(
    ops: str, formula: Callable[..., Any] | None, traits: Trait = Trait.NONE, **others: Any
) -> None:
    Elementwise.variant(ops, formula=formula, traits=traits, **others)
