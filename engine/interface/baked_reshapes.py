"""Mend the Reshapes whose targets hold old sizes, and the Gathers that stand in for them.

A Reshape keeps the order of the elements. So a size that changes covers a range of strides, and
belongs to the entry of the target that covers the same range.
"""

import math
import operator
from collections.abc import Sequence
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.sizes import fact_of
from rewrite.engine.graph.tables import static_shape
from rewrite.engine.interface.mend import Blocked, Mend, Worlds, entry_of, scaled, size_of
from rewrite.engine.ops.registry import call_of
from rewrite.engine.ops.upgrade import Upgrade

_MAX_PICKED = 1 << 22  # elements of a Gather's input


class _Factor(NamedTuple):
    """An axis, or one of several that a Reshape has merged."""

    old: int
    new: int
    origin: tuple[ir.Value, int] | None = None  # where a run finds it


class _Plan(NamedTuple):
    old: list[int]  # the result's shape
    new: list[int]
    growth: list[list[_Factor]]  # of each entry


class Regrouping:
    def __init__(self, worlds: Worlds) -> None:
        self._worlds = worlds
        # What an axis of this old and new size was last merged from.
        self._merged: dict[tuple[int, int], list[_Factor]] = {}

    def reshape(self, node: ir.Node) -> Mend | None:
        worlds, (source, target) = self._worlds, node.inputs
        assert source is not None and target is not None
        before, now = (scope.fact(target).elements for scope in (worlds.old, worlds.new))
        if before is None or now is None or len(before) != len(now):
            return None
        adapts = [a != b or a == -1 for a, b in zip(before, now, strict=True)]
        if (plan := self._plan(node, adapts)) is None:
            return self._unplanned(node, now)
        shape = worlds.shapes(source)[1]
        meant = [shape[at] if n == 0 and at < len(shape) else n for at, n in enumerate(now)]
        wrong = [at for at, size in enumerate(meant) if size != plan.new[at]]
        if -1 in now:
            wrong = [at for at in wrong if not adapts[at]]
        elif before != now and math.prod(meant) == math.prod(shape):
            return None
        return self._mend(node, plan, now, wrong) if wrong else None

    def gather(self, node: ir.Node) -> Mend | None:
        """PyTorch indexes masks and `as_strided` by constants that count the rows of the batch."""
        worlds, (source, indices) = self._worlds, node.inputs
        assert source is not None and indices is not None
        own, result = static_shape(fact_of(source)), static_shape(fact_of(node.outputs[0]))
        if not (own and result and worlds.moved(source)) or not 0 < math.prod(own) <= _MAX_PICKED:
            return None
        rows, *rest = (f for axis in self._factors(node) for f in axis if (f.old, f.new) != (1, 1))
        if result[0] != rows.old or any(f.origin for f in rest):
            return None
        call = call_of(node, worlds.new.opsets[""], worlds.new.fact)
        if tuple(call.result()) != result or (order := worlds.contents(indices)) is None:
            return None
        width = math.prod(own) // rows.old
        try:
            picks = call.values(np.arange(math.prod(own)).reshape(own), order)
        except IndexError:
            return None
        if any((picks[row] != picks[0] + row * width).any() for row in range(rows.old)):
            return None

        def edit(up: Upgrade) -> None:
            up.set_input(0, up.before("Reshape", [source, up.constant([-1, width])]))
            up.set_input(1, up.constant(picks[0]))
            node.op_type = "Gather"
            node.attributes.clear()
            up.set(axis=1)

        return Mend("it picks from each row", edit, result=(rows.new, *result[1:]))

    def flatten(self, node: ir.Node) -> None:
        """It needs no mend, but a later Reshape may take apart what it merges."""
        old, new = self._worlds.shapes(node.inputs[0])
        if old and all(type(size) is int for size in (*old, *new)):
            axes, at = self._factors(node), call_of(node, self._worlds.new.opsets[""])["axis"]
            for part in (axes[:at], axes[at:]):
                self._remember([factor for factors in part for factor in factors])

    def _unplanned(self, node: ir.Node, target: Sequence[Any]) -> Mend | None:
        """Some sizes depend on the data, or on an op of which nothing is known."""
        source, entries = node.inputs
        if entries in self._worlds.varying or not target:
            return None
        if (first := self._worlds.moved(source).get(0)) and first[0] == target[0]:
            mended = [0, *target[1:]]
            shape: Any = (first[1], *(size if size > 0 else None for size in target[1:]))
            return Mend(f"{list(target)} became {mended}", partial(_retarget, mended), result=shape)
        if source and self._worlds.new.fact(source).shape is None and min(target) > 0:
            why = f"its target is fixed at {list(target)}, and the shape of its input is not known"
            raise Blocked.by(node, why)
        return None

    def _factors(self, node: ir.Node) -> list[list[_Factor]]:
        """Those of each axis of its input."""
        source, found = node.inputs[0], []
        assert source is not None
        in_sight = node.graph, self._worlds.model.graph
        sizes: Any = zip(*self._worlds.shapes(source), strict=True)
        for axis, (old, new) in enumerate(sizes):
            parts = self._merged.get((old, new), [])
            if not all(each.origin[0].graph in in_sight for each in parts if each.origin):
                parts = []
            found.append(parts or [_Factor(old, new, (source, axis) if old != new else None)])
        return found

    def _remember(self, factors: list[_Factor]) -> None:
        old, new = math.prod(f.old for f in factors), math.prod(f.new for f in factors)
        if old != new and len(parts := [f for f in factors if (f.old, f.new) != (1, 1)]) > 1:
            self._merged[old, new] = parts

    def _plan(self, node: ir.Node, adapts: Sequence[bool]) -> _Plan | None:
        """`adapts` tells which entries follow the input already. None if a size is not known."""
        old, new = self._worlds.shapes(node.inputs[0])
        result: Any = self._worlds.old.fact(node.outputs[0]).shape
        if not old or result is None:
            return None
        if not all(type(size) is int and size > 0 for size in (*old, *new, *result)):
            return None
        starts = [*accumulate(result, operator.mul, initial=1)]
        plan = _Plan(list(result), list(result), [[] for _ in result])
        within: list[list[_Factor]] = [[] for _ in result]
        outer, ones = 1, 0
        for factor in (factor for axis in self._factors(node) for factor in axis):
            if factor.origin:
                homes = _homes(starts, outer, factor.old, ones, adapts)
                whole = (at for at in homes if plan.new[at] * factor.new % factor.old == 0)
                if (home := next(whole, None)) is None:
                    raise Blocked.by(node, f"{list(new)} does not divide up as {list(result)} did")
                plan.new[home] = plan.new[home] * factor.new // factor.old
                plan.growth[home].append(factor)
                gap = outer // (starts[home] * math.prod(each.old for each in within[home]))
                within[home] += [_Factor(gap, gap), factor]
            outer, ones = outer * factor.old, ones + 1 if factor.old == 1 else 0
        for size, factors in zip(result, within, strict=True):
            if (covered := math.prod(each.old for each in factors)) and size % covered == 0:
                self._remember([*factors, _Factor(size // covered, size // covered)])
        return plan

    def _mend(self, node: ir.Node, plan: _Plan, target: Sequence[Any], wrong: list[int]) -> Mend:
        """A 0 copies a size and a -1 infers one. What they cannot say is computed."""
        old, new = self._worlds.shapes(node.inputs[0])
        given = node.inputs[1] if node.inputs[1] in self._worlds.varying else None
        entries: list[Any] = [
            size if given is None else partial(entry_of, entries=given, at=at)
            for at, size in enumerate(target)
        ]
        for at in wrong:
            if at < len(old) and (old[at], new[at]) == (plan.old[at], plan.new[at]):
                entries[at] = 0
            elif -1 not in target and -1 not in entries:
                entries[at] = -1
            elif target[at] == plan.old[at] and plan.growth[at]:
                entries[at] = partial(_grown, entries[at], plan.growth[at])
            else:
                raise Blocked.by(node, f"entry {at} of its target follows only some of the sizes")
        shown = ", ".join(str(each) if isinstance(each, int) else "computed" for each in entries)
        words = f"{list(target)} became [{shown}]"
        return Mend(words, partial(_retarget, entries), result=tuple(plan.new))


def _homes(
    starts: list[int], outer: int, size: int, ones: int, adapts: Sequence[bool]
) -> list[int]:
    """The entries that could take a factor, the likeliest first.

    `outer` is the product of the factors before it, the last `ones` of which are 1.
    """
    spans = list(enumerate(pairwise(starts)))
    covering = [at for at, (low, high) in spans if low < outer * size and high > outer]
    if size > 1 or covering:
        return sorted(covering, key=lambda at: not adapts[at])
    if units := [at for at, span in spans if span == (outer, outer)]:
        return [units[min(ones, len(units) - 1)]]
    # It lies between two entries. It joins the next, as batch and heads do, unless that one holds
    # the features.
    following = [at for at, (low, _) in spans if low == outer]
    preceding = [at for at, (_, high) in spans if high == outer]
    return preceding + following if following == [len(spans) - 1] else following + preceding


def _grown(entry: Any, growth: list[_Factor], edit: Upgrade) -> ir.Value:
    sizes = [size_of(edit, *factor.origin) for factor in growth if factor.origin]
    sizes += [] if isinstance(entry, int) else [entry(edit)]
    product = reduce(lambda a, b: edit.before("Mul", [a, b]), sizes)
    above = entry if isinstance(entry, int) else 1
    return scaled(edit, product, above, math.prod(factor.old for factor in growth))


def _retarget(entries: list[Any], edit: Upgrade) -> None:
    """Each entry is a number, or makes the nodes that compute it."""
    edit.take("allowzero")
    if all(isinstance(each, int) for each in entries):
        edit.set_input(1, edit.constant(entries))
    else:
        parts = [edit.constant([each]) if isinstance(each, int) else each(edit) for each in entries]
        edit.set_input(1, edit.before("Concat", parts, axis=0))
