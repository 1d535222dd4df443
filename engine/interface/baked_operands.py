"""Mend the operands that an exporter made at the old sizes: bounds, fills and first states."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.sizes import Fact
from rewrite.engine.interface.mend import (
    Blocked,
    Mend,
    Worlds,
    entry_of,
    scaled,
    size_of,
    vector,
)
from rewrite.engine.ops.call import Call, with_size
from rewrite.engine.ops.registry import call_of
from rewrite.engine.ops.slices import Slice
from rewrite.engine.ops.upgrade import Upgrade

_TO_THE_END = 2**63 - 1
_FIRST_WITH_EXPAND = 8


class _Axis(NamedTuple):
    input: int
    axis: int


def broadcasting(worlds: Worlds, node: ir.Node, skipped: int = 0) -> Mend | None:
    """The last `skipped` axes do not broadcast."""
    ranks = [len(worlds.shapes(value)[0]) for value in node.inputs]
    ties = (
        [_Axis(at, rank - back) for at, rank in enumerate(ranks) if rank >= back]
        for back in range(skipped + 1, max(ranks, default=0) + 1)
    )
    return _tied(worlds, node, ties, broadcasts=True)


def _concat(worlds: Worlds, node: ir.Node) -> Mend | None:
    call = _call(worlds, node)
    others = (axis for axis in range(call.rank()) if axis != call.axis())
    return _tied(worlds, node, ([_Axis(at, a) for at in range(len(node.inputs))] for a in others))


def _recurrent(worlds: Worlds, node: ir.Node) -> Mend | None:
    batch = 0 if _call(worlds, node)["layout"] else 1
    axes = [_Axis(0, batch), _Axis(4, 0), _Axis(5, batch), _Axis(6, batch)]
    return _tied(worlds, node, [[each for each in axes if each.input < len(node.inputs)]])


def _tied(
    worlds: Worlds, node: ir.Node, ties: Iterable[list[_Axis]], broadcasts: bool = False
) -> Mend | None:
    """Each of `ties` is axes that must agree. Those that lag behind are stretched."""
    lagging: dict[int, dict[int, _Axis]] = {}  # by input and axis: the one to follow
    facts: dict[ir.Value, Fact] = {}
    for tie in ties:
        moves = {each: worlds.moved(node.inputs[each.input]).get(each.axis) for each in tie}
        leader, sizes = next(((a, move) for a, move in moves.items() if move), (tie[0], None))
        if sizes is None or (broadcasts and sizes[0] == 1):
            continue
        for at, axis in (each for each in tie if not moves[each]):
            value = node.inputs[at]
            if value and worlds.shapes(value)[1][axis : axis + 1] == sizes[:1]:
                if sizes[0] != 1 and not _is_uniform(worlds, value, axis):
                    why = f"its input '{value.name}' is made for a size of {sizes[0]}"
                    raise Blocked.by(node, why)
                lagging.setdefault(at, {})[axis] = leader
                fact = facts.get(value) or worlds.new.fact(value)
                facts[value] = Fact(fact.type, tuple(with_size(fact.shape or (), axis, sizes[1])))
    if not lagging:
        return None
    if not broadcasts and worlds.new.opsets[""] < _FIRST_WITH_EXPAND:
        raise Blocked.by(node, f"mending it needs opset {_FIRST_WITH_EXPAND}; raise that first")
    shapes = {at: worlds.shapes(node.inputs[at])[0] for at in lagging}

    def edit(up: Upgrade) -> None:
        given: list[Any] = list(node.inputs)
        for at, leaders in lagging.items():
            value, sizes = given[at], [up.constant([1])] * len(shapes[at])
            for axis, leader in leaders.items():
                if shapes[at][axis] != 1:
                    value = up.before("Gather", [value, up.constant([0])], axis=axis)
                if not broadcasts:
                    sizes[axis] = size_of(up, given[leader.input], leader.axis)
            if not broadcasts:
                value = up.before("Expand", [value, up.before("Concat", sizes, axis=0)])
            up.set_input(at, value)

    names = ", ".join(f"'{value.name}'" for value in facts)
    return Mend(f"{names} is repeated to fit", edit, facts)


def _is_uniform(worlds: Worlds, value: ir.Value, axis: int) -> bool:
    data = worlds.contents(value)
    return data is not None and bool((data == np.take(data, [0], axis)).all())


def _expand(worlds: Worlds, node: ir.Node) -> Mend | None:
    """An entry that only repeats a size of the input may as well be 1."""
    target, shape = list(_call(worlds, node).partial(1)), worlds.shapes(node.inputs[0])[0]
    moved = {axis - len(shape): old for axis, (old, _) in worlds.moved(node.inputs[0]).items()}
    places = [a for a, old in moved.items() if -a <= len(target) and target[a] == old != 1]
    return _with_entries(worlds, node, 1, target, {len(target) + back: 1 for back in places})


def _slice(worlds: Worlds, node: ir.Node) -> Mend | None:
    """One that ran to the end of an axis still does."""
    call, moved = _call(worlds, node), worlds.moved(node.inputs[0])
    assert isinstance(call, Slice)
    ends, cuts = list(call.partial(2)), call.cuts()
    axes = call.axes(call.numbers(3) or range(len(ends)))
    new = {
        at: _TO_THE_END
        for at, axis in enumerate(axes)
        if axis in moved and ends[at] == moved[axis][0] and cuts[axis].step == 1
    }
    if new and call.promoted:
        wanted = [new.get(at, end) for at, end in enumerate(ends)]
        call.inputs[2] = vector(wanted)
        words = f"{ends} became {wanted}"
        return Mend(words, lambda up: up.set(ends=wanted), result=tuple(call.result()))
    return _with_entries(worlds, node, 2, ends, new)


def _with_entries(
    worlds: Worlds, node: ir.Node, index: int, old: list[Any], new: dict[int, int]
) -> Mend | None:
    """Replace some entries of the vector that is input `index`."""
    given = node.inputs[index] if new else None
    if given is None or worlds.old.fact(given).elements is None:
        return None
    before: Any = worlds.old.fact(given).elements
    new = {at: number for at, number in new.items() if before[at] == old[at]}  # else it follows
    dtype: Any = worlds.old.fact(given).type
    wanted = [min(new[at], int(dtype.max)) if at in new else n for at, n in enumerate(old)]

    def edit(up: Upgrade) -> None:
        parts = (
            up.constant([n], dtype.numpy()) if at in new else entry_of(up, given, at)
            for at, n in enumerate(wanted)
        )
        computed = given in worlds.varying
        made = up.before("Concat", [*parts], axis=0) if computed else None
        up.set_input(index, made or up.constant(wanted, dtype.numpy()))

    fact = Fact(dtype, (len(wanted),), tuple(wanted))
    return Mend(f"{old} became {wanted}", edit, {given: fact}) if new else None


def _resize(worlds: Worlds, node: ir.Node) -> Mend | None:
    """An axis that it kept, or enlarged a whole number of times, keeps that factor."""
    call, moved = _call(worlds, node), worlds.moved(node.inputs[0])
    sizes, given = list(call.partial(3)), node.inputs[3]
    assert given is not None
    before = worlds.old.fact(given).elements or ()
    axes = call.axes(call["axes"] or range(call.rank()))
    factors = dict(_whole_factors(axes, before, sizes, moved))
    if not factors:
        return None

    def edit(up: Upgrade) -> None:
        parts = [
            scaled(up, size_of(up, up.input(0), axis), factors[axis], 1)
            if axis in factors
            else entry_of(up, given, at)
            for at, axis in enumerate(axes)
        ]
        up.set_input(3, up.before("Concat", parts, axis=0))

    pairs = zip(axes, sizes, strict=True)
    now = tuple(moved[axis][1] * factors[axis] if axis in factors else n for axis, n in pairs)
    words = f"{sizes} follows its input along the axes {list(factors)}"
    return Mend(words, edit, {given: Fact(ir.DataType.INT64, (len(now),), now)})  # type: ignore[arg-type]


def _whole_factors(
    axes: list[int], before: Any, now: list[Any], moved: dict[int, tuple[int, int]]
) -> Iterator[tuple[int, int]]:
    for axis, size, still in zip(axes, before, now, strict=False):
        if axis in moved and type(size) is int and size == still and moved[axis][0]:
            if size % moved[axis][0] == 0:
                yield axis, size // moved[axis][0]


def _call(worlds: Worlds, node: ir.Node) -> Call:
    return call_of(node, worlds.new.opsets[""], worlds.new.fact)


MENDERS: dict[str, Callable[[Worlds, ir.Node], Mend | None]] = {
    "Concat": _concat,
    "Expand": _expand,
    "MatMul": partial(broadcasting, skipped=2),
    "Resize": _resize,
    "Slice": _slice,
    **dict.fromkeys(("LSTM", "GRU", "RNN"), _recurrent),
}
