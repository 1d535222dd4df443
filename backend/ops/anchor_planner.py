"""Planning that every anchor needs: axis orders, prologues and the tail."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from rewrite.backend import body as graph
from rewrite.backend.codegen.addressing import Arguments, Number, Space
from rewrite.backend.codegen.expressions import Refusal
from rewrite.backend.codegen.program import Formulas, Program
from rewrite.backend.kernel import Kernel
from rewrite.backend.layout import Layout
from rewrite.backend.ops.tasks import Layouts, Recipe, Share, make_kernel, task_count
from rewrite.backend.sizes import typical
from rewrite.backend.target import Target
from rewrite.engine.graph.symbols import Size, product


class AnchorPlanner:
    """Plans the elementwise work before and after a body's anchor."""

    def __init__(self, body: graph.Body, layouts: Layouts, target: Target) -> None:
        self.body, self.layouts, self.target = body, layouts, target
        self.arguments = Arguments()
        self._formulas: dict[graph.Value, Formulas] = {}

    def formulas(self, value: graph.Value) -> Formulas:
        if value not in self._formulas:
            self._formulas[value] = Formulas(self.body, [value])
        return self._formulas[value]

    def operands(self, value: graph.Value) -> list[Layout]:
        return self.formulas(value).layouts(value.shape, self.layouts)

    def order(self, value: graph.Value) -> list[int]:
        """The order in which it is cheapest to go through one of the anchor's inputs."""
        return order_of(value.shape, self.operands(value))

    def prologue(self, value: graph.Value, *groups: Iterable[int], gather: bool = False) -> Program:
        """A program that returns one of the anchor's inputs."""
        space = space_of(value, *groups)
        return _safe(
            self.formulas(value).plan(space, self.layouts, self.arguments, {}, gather=gather)
        )

    def tail(
        self,
        source: graph.Value,
        *groups: Iterable[int],
        order: Sequence[int] | None = None,
        exact: bool = False,
        spent: Sequence[graph.Value] | None = None,
    ) -> Program:
        """A program that stores the body's outputs, by default in the order of the loops.

        Given `spent`, it may store over those inputs, and over its own.
        """
        space = space_of(source, *groups)
        stored = dict.fromkeys(self.body.outputs, Layout.dense(source.shape, order or space.order))
        formulas = Formulas(self.body, self.body.outputs, [source], exact)
        in_place = spent is not None
        return _safe(
            formulas.plan(space, self.layouts, self.arguments, stored, in_place, spent or ())
        )

    def sizes(self, value: graph.Value, *groups: Iterable[int]) -> tuple[Number, ...]:
        return space_of(value, *groups).sizes(self.arguments)

    def kernel(
        self, name: str, units: Size, cost: Size, recipe: Callable[[Share], Recipe], **details: Any
    ) -> list[Kernel]:
        tasks = task_count(units, cost, self.target)
        made = recipe(Share.of(self.arguments, units, tasks))
        return [make_kernel(name, made, self.arguments, self.target, tasks=tasks, **details)]


def space_of(value: graph.Value, *groups: Iterable[int]) -> Space:
    return Space(value.shape, tuple(map(tuple, groups)))


def extent(value: graph.Value, axes: Iterable[int]) -> Size:
    return product(value.shape[axis] for axis in axes)


def require_float(node: graph.Node, *values: graph.Value) -> None:
    for value in values:
        if value.dtype != np.float32:
            raise Refusal(f"{node.op} of {value.dtype}")


def _safe(program: Program) -> Program:
    if program.faults:
        raise Refusal("only a plain elementwise kernel can report a division by zero")
    return program


def order_to_keep(layout: Layout) -> list[int]:
    """The order of axes to keep from `layout`. Axes of size 1 go where row-major has them."""
    moving = iter(axis for axis in layout.order if layout.shape[axis] != 1 and layout.strides[axis])
    return [
        next(moving) if size != 1 and stride else axis
        for axis, (size, stride) in enumerate(zip(layout.shape, layout.strides, strict=True))
    ]


def order_of(shape: Sequence[Size], operands: Sequence[Layout]) -> list[int]:
    """The axis order of the operand, broadcast to `shape`, that has the most elements."""

    def elements(layout: Layout) -> int:
        return math.prod(typical(n) for n, step in zip(shape, layout.strides, strict=True) if step)

    return order_to_keep(max(operands, key=elements)) if operands else list(range(len(shape)))


def like(value: graph.Value, dtype: DTypeLike | None = None) -> graph.Value:
    """A new value of the same shape, for a step that is not a node of the body."""
    return graph.Value(np.dtype(dtype or value.dtype), value.shape)


def only_first_output(body: graph.Body, node: graph.Node) -> None:
    if any(value in body.outputs or body.readers(value) for value in node.outputs[1:]):
        raise Refusal(f"{node.op} with more than its first output")
