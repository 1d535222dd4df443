"""Bodies with no anchor, and copies between layouts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rewrite.backend.body import Body, Node, Value
from rewrite.backend.codegen import values
from rewrite.backend.codegen.addressing import Arguments, Number, Space, merged_axes, resolve
from rewrite.backend.codegen.builder import Builder, Frame
from rewrite.backend.codegen.emitter import Emitter, Spot
from rewrite.backend.codegen.program import Formulas, Program
from rewrite.backend.codegen.values import Index
from rewrite.backend.kernel import Arg, Kernel, Read, Write
from rewrite.backend.layout import Layout
from rewrite.backend.ops.anchor_planner import order_of
from rewrite.backend.ops.loops import sweep
from rewrite.backend.ops.tasks import Layouts, Share, lanes_for, make_kernel, task_count, unroll_for
from rewrite.backend.ops.transpose import transposing
from rewrite.backend.sizes import ceil_div, typical
from rewrite.backend.target import Target
from rewrite.engine.graph.symbols import Size, product

PIECE = 4096  # elements of a long row in one unit of work
_IMAGE_CHANNELS = 4


@dataclass(frozen=True)
class Map:
    """Run a program at every point of a space."""

    program: Program
    sizes: tuple[Number, ...]
    lanes: int
    share: Share

    @staticmethod
    def plan(
        program: Program, space: Space, arguments: Arguments, tasks: Size, target: Target
    ) -> "Map":
        *outer, width = space.extents
        share = Share.of(arguments, product(outer) * ceil_div(width, PIECE), tasks)
        return Map(program, Map.sizes_of(space, arguments), lanes_for(target, program), share)

    @staticmethod
    def sizes_of(space: Space, arguments: Arguments) -> tuple[Number, ...]:
        """The outermost size is never compiled in, so that kernels are shared."""
        if len(space.groups) == 1:
            return (arguments.number(space.extents[0], True),)
        return (0, *replace(space, groups=space.groups[1:]).sizes(arguments))

    def emit(self, b: Builder, frame: Frame, sources: Sequence[values.Value] = ()) -> None:
        emitter = Emitter(b, self.program, frame.args)

        def visit(spots: list[Spot], _: object) -> None:
            emitter.run([replace(spot, sources=sources) for spot in spots])

        def piece(origin: Sequence[Index], count: Index) -> None:
            sweep(b, origin, count, self.lanes, unroll_for(self.program), visit)

        sizes = [resolve(frame.args, size) for size in self.sizes]
        self.share.pieces(b, frame, sizes, PIECE, piece)

    def __str__(self) -> str:
        return f"for each row, in parallel:\n  for each {self.lanes} elements: {self.program}"


def flat_space(value: Value, order: list[int], layouts: list[Layout]) -> Space:
    """The fewest loops that go through `value`'s shape in `order`."""
    return Space(value.shape, merged_axes(order, layouts) or ((),))


def lower_elementwise(body: Body, layouts: Layouts, target: Target) -> list[Kernel]:
    result = body.outputs[0]
    formulas = Formulas(body, body.outputs)
    operands = formulas.layouts(result.shape, layouts)
    order = order_of(result.shape, operands)
    layout = Layout.dense(result.shape, order)
    if _quantizes_image(body, layout):
        layout = Layout.channels_last(result.shape)
        kernel = transposing(formulas, result, layouts, layout, target, "quantize to channels-last")
        if kernel is not None:
            return [kernel]
        layout = Layout.dense(result.shape, order)
    return [_mapping("elementwise", formulas, body, layouts, layout, order, target)]


def _quantizes_image(body: Body, layout: Layout) -> bool:
    """Whether the result is a picture on its way to an integer convolution."""
    result, *others = body.outputs
    if others or result.rank != 4 or body.nodes[-1].op != "QuantizeLinear":
        return False
    _, channels, *sides = map(typical, result.shape)
    return layout.is_row_major and 1 < channels <= _IMAGE_CHANNELS < min(sides)


def _mapping(
    name: str,
    formulas: Formulas,
    body: Body,
    layouts: Layouts,
    layout: Layout,
    order: list[int],
    target: Target,
) -> Kernel:
    result, is_copy = body.outputs[0], name == "copy"
    operands = formulas.layouts(result.shape, layouts)
    if not is_copy:  # an operand in another order is read from a copy, so it need not part loops
        operands = [each for each in operands if not _crosswise(each, order)]
    space = flat_space(result, order, [layout, *operands])
    arguments = Arguments()
    stored = dict.fromkeys(body.outputs, layout)
    program = formulas.plan(space, layouts, arguments, stored, not is_copy, gather=is_copy)
    cost = result.size * max(1, len(program.steps) // 3)
    tasks = task_count(
        product(space.extents[:-1]) * ceil_div(space.extents[-1], PIECE), cost, target
    )
    recipe = Map.plan(program, space, arguments, tasks, target)
    ops = 0 if is_copy else result.size * len(body.nodes)
    return make_kernel(name, recipe, arguments, target, tasks=tasks, ops=ops, faults=program.faults)


def _crosswise(layout: Layout, order: list[int]) -> bool:
    steps = [layout.strides[axis] for axis in order if layout.shape[axis] != 1]
    return bool(steps) and all(steps) and steps[-1] != 1


def copy(source: Read, destination: Write, target: Target) -> Kernel:
    """A kernel that copies a tensor of any dtype from one layout to another."""
    bits = np.dtype(f"u{source.value.dtype.itemsize}")
    old, new = (Value(bits, source.layout.shape) for _ in "on")
    body = Body((Node("Identity", (old,), (new,)),), (new,))
    formulas, layouts, layout = Formulas(body, [new]), {old: source.layout}, destination.layout
    kernel = transposing(formulas, new, layouts, layout, target, "transpose") or _mapping(
        "copy", formulas, body, layouts, layout, list(layout.order), target
    )
    real: dict[type, Arg] = {Read: source, Write: destination}
    return replace(kernel, args=tuple(real.get(type(arg), arg) for arg in kernel.args))
