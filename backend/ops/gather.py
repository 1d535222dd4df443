"""Gather, GatherND and GatherElements. Every index is checked before it is used."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from rewrite.backend.body import Body, Node
from rewrite.backend.codegen.addressing import Number, resolve
from rewrite.backend.codegen.builder import Builder, Frame
from rewrite.backend.codegen.emitter import Emitter, Spot
from rewrite.backend.codegen.program import Program
from rewrite.backend.codegen.types import I64, U64
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.kernel import Kernel
from rewrite.backend.ops.anchor_planner import AnchorPlanner, extent
from rewrite.backend.ops.loops import moved, store_at, sweep, values_at
from rewrite.backend.ops.tasks import Layouts, Share, lanes_for, unroll_for
from rewrite.backend.sizes import ceil_div, is_fixed
from rewrite.backend.target import Target
from rewrite.engine.graph.symbols import product

_INDICES = 1024  # in one unit of work, where each gives one element


@dataclass(frozen=True)
class Gathering:
    """Copies a row of `width` elements for each point of `grid`."""

    op: str
    axis: int
    grid: tuple[Number, ...]
    limits: tuple[Number, ...]  # the sizes of the axes that are indexed
    width: Number
    lanes: int
    indices: Program
    data: Program
    tail: Program
    share: Share

    def emit(self, b: Builder, frame: Frame) -> None:
        grid = [resolve(frame.args, size) for size in self.grid]
        if self.lanes > 1:
            with self.share.each(b, frame, grid) as at:
                self._row(b, frame, at)
            return

        def piece(origin: Sequence[Index], count: Index) -> None:
            with b.loop(origin[-1], origin[-1] + count, nonempty=True) as loop:
                self._row(b, frame, [*origin[:-1], loop.index])

        self.share.pieces(b, frame, grid, _INDICES, piece)

    def _row(self, b: Builder, frame: Frame, at: list[Index]) -> None:
        data, tail = Emitter(b, self.data, frame.args), Emitter(b, self.tail, frame.args)
        if self.op == "Gather":
            source = [at[0], self._index(b, frame, at[1:], 0)]
        elif self.op == "GatherND":
            source = at[:1]
            source += [self._index(b, frame, [*at, n], n) for n in range(len(self.limits))]
        else:
            source = [*at[: self.axis], self._index(b, frame, at, 0), *at[self.axis + 1 :]]

        def visit(spots: list[Spot], _: object) -> None:
            store_at(tail, spots, values_at(data, moved(spots, *source)))

        width = resolve(frame.args, self.width) if self.lanes > 1 else 1
        sweep(b, (*at, 0), width, self.lanes, unroll_for(self.tail), visit)

    def _index(self, b: Builder, frame: Frame, at: Sequence[Index], number: int) -> Value:
        (found,) = values_at(Emitter(b, self.indices, frame.args), [Spot((*at, 0), 1)])
        return checked_index(b, found, resolve(frame.args, self.limits[number]))

    def __str__(self) -> str:
        steps = f"  check it: {self.indices}\n  along its row: {self.data}, {self.tail}"
        return f"for each index, in parallel:\n{steps}"


def checked_index(b: Builder, given: Value, limit: Index) -> Value:
    """Counted from the front. The kernel fails if it is out of range."""
    index = b.convert(given, I64)
    index = b.select(index < 0, index + limit, index)
    b.fail_if(b.convert(index, U64) >= b.convert(b.index(limit), U64))
    return index


def lower_gather(body: Body, node: Node, layouts: Layouts, target: Target) -> list[Kernel]:
    data, indices, y = node.operand(0), node.operand(1), node.output
    axis = node.attrs.get("axis", node.attrs.get("batch_dims"))
    grid: list[Sequence[int]]
    if node.op == "GatherElements":
        indexed, grid = [axis], [[each] for each in range(y.rank)]
        data_groups = index_groups = grid
        data_row = row = range(0)
    else:
        indexed = list(range(axis, axis + len(node.call.indexed())))
        data_row = range(indexed[-1] + 1, data.rank)
        row = range(y.rank - len(data_row), y.rank)
        grid = [range(axis), range(axis, row.start)]
        data_groups = [range(axis), *([each] for each in indexed)]
        index_groups = [*grid, [row.start]] if node.op == "GatherND" else [range(indices.rank)]

    planner = AnchorPlanner(body, layouts, target)
    read = planner.prologue(data, *data_groups, data_row)
    tail = planner.tail(y, *grid, row, exact=True)
    recipe = partial(
        Gathering,
        node.op,
        axis,
        (planner.arguments.number(extent(y, grid[0]), True), *planner.sizes(y, *grid[1:])),
        tuple(planner.arguments.number(data.shape[each], True) for each in indexed),
        planner.sizes(y, row)[0],
        lanes_for(target, read, tail) if extent(y, row) != 1 else 1,
        planner.prologue(indices, *index_groups, ()),
        read,
        tail,
    )
    fault = f"an index of {node.op} is out of range"
    if is_fixed(*node.call.indexed()):
        fault += ": it must be in " + " x ".join(f"[{-n}, {n - 1}]" for n in node.call.indexed())
    *outer, line = (extent(y, group) for group in grid)
    units = product(outer) * (ceil_div(line, _INDICES) if extent(y, row) == 1 else line)
    return planner.kernel(node.op, units, y.size, recipe, faults=(fault,))


KERNELS = dict.fromkeys(("Gather", "GatherElements", "GatherND"), lower_gather)
