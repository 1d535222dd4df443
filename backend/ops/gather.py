"""Gather, GatherND and GatherElements. Every index is checked before it is used."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from rewrite.backend.body import Body, Node
from rewrite.backend.codegen.addressing import Number, resolve
from rewrite.backend.codegen.builder import Builder, Frame
from rewrite.backend.codegen.emitter import Emitter, Spot
from rewrite.backend.codegen.expressions import Refusal
from rewrite.backend.codegen.program import Program
from rewrite.backend.codegen.types import I64, U64
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.kernel import Kernel
from rewrite.backend.ops.anchor_planner import AnchorPlanner, extent
from rewrite.backend.ops.loops import moved, store_at, sweep, values_at
from rewrite.backend.ops.tasks import Layouts, Share, lanes_for, unroll_for
from rewrite.backend.target import Target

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
        index, limit = b.convert(found, I64), resolve(frame.args, self.limits[number])
        index = b.select(index < 0, index + limit, index)
        b.fail_if(b.convert(index, U64) >= b.convert(b.index(limit), U64))
        return index

    def __str__(self) -> str:
        steps = f"  check it: {self.indices}\n  along its row: {self.data}, {self.tail}"
        return f"for each index, in parallel:\n{steps}"


def lower_gather(body: Body, node: Node, layouts: Layouts, target: Target) -> list[Kernel]:
    data, indices, y = node.operand(0), node.operand(1), node.output
    axis = node.attrs.get("axis", node.attrs.get("batch_dims"))
    if not 0 <= axis < data.rank:
        raise Refusal(f"{node.op} along an axis that does not exist")
    grid: list[Sequence[int]]
    if node.op == "GatherElements":
        sizes = enumerate(zip(indices.shape, data.shape, strict=False))
        if indices.rank != data.rank or any(n != axis and own > full for n, (own, full) in sizes):
            raise Refusal("GatherElements with indices of another rank, or larger than the data")
        indexed, grid = [axis], [[each] for each in range(y.rank)]
        data_groups = index_groups = grid
        data_row = row = range(0)
    else:
        indexed = list(range(axis, axis + (indices.shape[-1] if node.op == "GatherND" else 1)))
        data_row = range(indexed[-1] + 1, data.rank)
        row = range(y.rank - len(data_row), y.rank)
        grid = [range(axis), range(axis, row.start)]
        data_groups = [range(axis), *([each] for each in indexed)]
        index_groups = [*grid, [row.start]] if node.op == "GatherND" else [range(indices.rank)]
        if node.op == "GatherND" and indices.shape[:axis] != data.shape[:axis]:
            raise Refusal("GatherND with batch sizes that differ")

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
        lanes_for(target, read, tail) if extent(y, row) > 1 else 1,
        planner.prologue(indices, *index_groups, ()),
        read,
        tail,
    )
    ranges = " x ".join(f"[{-data.shape[each]}, {data.shape[each] - 1}]" for each in indexed)
    fault = f"an index of {node.op} is out of range: it must be in {ranges}"
    units, line = y.size // extent(y, row), extent(y, grid[-1])
    if extent(y, row) == 1:
        units = units // line * -(-line // _INDICES)
    return planner.kernel(node.op, units, y.size, recipe, faults=(fault,))
