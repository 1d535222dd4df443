"""Ops that go along an axis in order: CumSum, ArgMax and ArgMin."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from rewrite.backend.body import Body, Node
from rewrite.backend.codegen.addressing import Number, resolve
from rewrite.backend.codegen.builder import Builder, Frame
from rewrite.backend.codegen.emitter import Emitter, Spot
from rewrite.backend.codegen.program import Program
from rewrite.backend.codegen.types import I64
from rewrite.backend.codegen.values import Index
from rewrite.backend.kernel import Kernel
from rewrite.backend.ops.anchor_planner import AnchorPlanner, extent
from rewrite.backend.ops.loops import moved, store_at, sweep, values_at
from rewrite.backend.ops.reduction import result_axes
from rewrite.backend.ops.tasks import Layouts, Share
from rewrite.backend.sizes import ceil_div
from rewrite.backend.target import Target

_COLUMNS = 64  # in one unit of work


@dataclass(frozen=True)
class Scan:
    """The coordinates are (outer, along the axis, inner); each lane is a line of its own."""

    sizes: tuple[Number, ...]  # of the last two
    lanes: int
    prologue: Program
    tail: Program
    comparison: str  # for a search: when an element beats the best so far
    exclusive: bool
    reverse: bool
    share: Share

    def emit(self, b: Builder, frame: Frame) -> None:
        depth, width = (resolve(frame.args, size) for size in self.sizes)
        prologue, tail = Emitter(b, self.prologue, frame.args), Emitter(b, self.tail, frame.args)
        line = self._search if self.comparison else self._accumulate

        def piece(origin: Sequence[Index], count: Index) -> None:
            sweep(b, origin, count, self.lanes, 1, lambda s, _: line(prologue, tail, s, depth))

        self.share.pieces(b, frame, [0, width], _COLUMNS, piece)

    def _search(self, prologue: Emitter, tail: Emitter, spots: list[Spot], depth: Index) -> None:
        b, outer = tail.b, spots[0].coordinates[0]
        first = [*values_at(prologue, moved(spots, outer, 0)), b.const(I64.x(self.lanes), 0)]
        with b.loop(1, depth, 1, first) as loop:
            (x,), (best, where) = values_at(prologue, moved(spots, outer, loop.index)), loop.carried
            better = b.compare(self.comparison, x, best)
            loop.carried = [b.select(better, x, best), b.select(better, loop.index, where)]
        store_at(tail, spots, loop.carried[1:])

    def _accumulate(
        self, prologue: Emitter, tail: Emitter, spots: list[Spot], depth: Index
    ) -> None:
        b, type = tail.b, self.prologue.steps[self.prologue.returned[0]].type
        with b.loop(0, depth, 1, [b.const(type.x(self.lanes), 0)], nonempty=True) as loop:
            along = depth - 1 - loop.index if self.reverse else loop.index
            here = moved(spots, spots[0].coordinates[0], along)
            before, loop.carried = loop.carried, [loop.carried[0] + values_at(prologue, here)[0]]
            store_at(tail, here, before if self.exclusive else loop.carried)

    def __str__(self) -> str:
        step = "keep the best" if self.comparison else "add"
        return f"for each line, in parallel:\n  along it: {self.prologue}, {step}\n  {self.tail}"


def lower_search(body: Body, node: Node, layouts: Layouts, target: Target) -> list[Kernel]:
    comparison = (">" if node.op == "ArgMax" else "<") + "=" * bool(node.attrs["select_last_index"])
    return _lower(AnchorPlanner(body, layouts, target), node, node.attrs["axis"], comparison)


def lower_cumulative_sum(body: Body, node: Node, layouts: Layouts, target: Target) -> list[Kernel]:
    (axis,) = node.call.axes(node.call.numbers(1))
    return _lower(AnchorPlanner(body, layouts, target), node, axis, "")


def _lower(planner: AnchorPlanner, node: Node, axis: int, comparison: str) -> list[Kernel]:
    x = node.operand(0)
    order = planner.order(x)
    others = [each for each in order if each != axis and x.shape[each] != 1]
    # A sum stores at every step, so it has vectors only where they lie across the axis.
    has_lanes = others and (comparison or order.index(others[-1]) > order.index(axis))
    outer, inner = (others[:-1], others[-1:]) if has_lanes else (others, [])
    prologue = planner.prologue(x, outer, [axis], inner, gather=True)
    if comparison:
        groups = [result_axes(node, [axis], group) for group in (outer, inner)]
    else:
        groups = [outer, [axis], inner]
    recipe = partial(
        Scan,
        planner.sizes(x, [axis], inner),
        planner.target.vector_bytes // 4 if inner else 1,
        prologue,
        planner.tail(node.output, *groups, exact=True),
        comparison,
        bool(node.attrs.get("exclusive")),
        bool(node.attrs.get("reverse")),
    )
    units = extent(x, outer) * ceil_div(extent(x, inner), _COLUMNS)
    return planner.kernel(node.op, units, 2 * x.size, recipe, ops=x.size)


KERNELS = {"ArgMax": lower_search, "ArgMin": lower_search, "CumSum": lower_cumulative_sum}
