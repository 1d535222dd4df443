"""Elementwise work whose result lies in another order than its operands, done in square tiles."""

from collections.abc import Sequence
from dataclasses import dataclass

from rewrite.backend import body as graph
from rewrite.backend.codegen.addressing import (
    Arguments,
    Number,
    Slot,
    Space,
    Walk,
    merged_axes,
    resolve,
)
from rewrite.backend.codegen.builder import Builder, Frame
from rewrite.backend.codegen.emitter import Emitter, Spot
from rewrite.backend.codegen.program import Formulas, Program
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.kernel import ALIGNMENT, Kernel, Write
from rewrite.backend.layout import Layout
from rewrite.backend.ops.anchor_planner import order_of
from rewrite.backend.ops.tasks import Layouts, Share, make_kernel, task_count
from rewrite.backend.sizes import ceil_div, greatest, least
from rewrite.backend.target import Target
from rewrite.engine.graph.symbols import product

_INTERLEAVED = 4  # up to so many rows are woven together by one shuffle
_STRIP = 8  # tiles along the rows in one unit of work


def transpose_square(b: Builder, rows: Sequence[Value]) -> list[Value]:
    """The columns of as many vectors as each has lanes, a power of two."""
    size = len(rows)
    half = size // 2
    low, high = ([start + n // 2 + n % 2 * size for n in range(size)] for start in (0, half))
    for _ in range(size.bit_length() - 1):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [b.shuffle(x, y, picks) for x, y in pairs for picks in (low, high)]
    return list(rows)


@dataclass(frozen=True)
class Transposition:
    """The last coordinate runs along the operands' rows, the one before along the result's."""

    program: Program
    sizes: tuple[Number, ...]
    lanes: int
    result: Slot
    walk: Walk
    share: Share

    def emit(self, b: Builder, frame: Frame) -> None:
        *outer, height, width = (resolve(frame.args, size) for size in self.sizes)
        lanes, strip = self.lanes, self.lanes * _STRIP
        grid = [*outer, (width + strip - 1) // strip, (height + lanes - 1) // lanes]
        with self.share.each(b, frame, grid) as (*at, across, down):
            top, rows = self._inside(b, down * lanes, height)
            end = b.minimum(b.index(across * strip + strip), width)
            with b.loop(across * strip, end, lanes, nonempty=True) as loop:
                left, columns = self._inside(b, loop.index, width)
                self._tile(b, frame, at, top, rows, left, columns)

    def _inside(self, b: Builder, start: Index, size: Index) -> tuple[Index, Index]:
        """A tile's start and extent. The last overlaps the one before it, where there is one."""
        if isinstance(size, int) and size <= self.lanes:
            return 0, size
        return greatest(b.minimum(b.index(start), size - self.lanes), 0), least(size, self.lanes)

    def _tile(
        self,
        b: Builder,
        frame: Frame,
        at: Sequence[Index],
        top: Index,
        rows: Index,
        left: Index,
        columns: Index,
    ) -> None:
        lanes, pointer = self.lanes, frame.args[self.result.index]

        def places(count: Index) -> list[Index]:
            """Where only the run tells how many there are, the last is repeated."""
            if isinstance(count, int):
                return list(range(count))
            return [least(n, count - 1) for n in range(lanes)]

        spots = [Spot((*at, top + row, left), lanes, columns) for row in places(rows)]
        vectors = [vector for (vector,) in Emitter(b, self.program, frame.args).run(spots)]
        if isinstance(rows, int) and rows <= _INTERLEAVED and self.walk.step == rows:
            picks = [row * lanes + n for n in range(len(places(columns))) for row in range(rows)]
            offset = self.walk.offset(b, frame.args, (*at, top, left))
            b.store(b.shuffle(b.concat(vectors), None, picks), pointer, offset, columns * rows)
            return
        vectors += vectors[:1] * (lanes - len(vectors))
        turned = list(zip(places(columns), transpose_square(b, vectors), strict=False))
        for column, vector in turned if isinstance(columns, int) else reversed(turned):
            offset = self.walk.offset(b, frame.args, (*at, top, left + column))
            b.store(vector, pointer, offset, rows)
            if len(spots) == lanes:  # the result's rows are more streams than the hardware follows
                b.prefetch(b.offset(pointer, offset, vector.type), ALIGNMENT, level=2)

    def __str__(self) -> str:
        tile = f"{self.lanes} x {self.lanes}"
        return f"for each tile of {tile}, in parallel: {self.program}, transpose, store"


def transposing(
    formulas: Formulas,
    result: graph.Value,
    layouts: Layouts,
    layout: Layout,
    target: Target,
    name: str,
) -> Kernel | None:
    """None unless the operands and `layout` are each contiguous along a different axis."""
    operands = formulas.layouts(result.shape, layouts)
    groups = merged_axes(order_of(result.shape, operands), [layout, *operands])
    down = next((group for group in groups[:-1] if layout.strides[group[-1]] == 1), None)
    if down is None or any(each.strides[groups[-1][-1]] not in (0, 1) for each in operands):
        return None
    outer = (group for group in groups[:-1] if group != down)
    space = Space(result.shape, (*outer, down, groups[-1]))
    arguments = Arguments()
    program = formulas.plan(space, layouts, arguments, {})
    if program.faults:
        return None
    lanes = min(16, target.vector_bytes // result.dtype.itemsize)
    if len(program.steps) > 1:
        lanes = target.vector_bytes // 4
    sizes = space.sizes(arguments)
    *rest, height, width = space.extents
    units = product(rest) * ceil_div(height, lanes) * ceil_div(width, lanes * _STRIP)
    tasks = task_count(units, result.size, target)
    walk, slot = space.walk(layout, arguments), arguments.add(Write(result, layout))
    recipe = Transposition(program, sizes, lanes, slot, walk, Share.of(arguments, units, tasks))
    return make_kernel(name, recipe, arguments, target, tasks=tasks)
