"""Constraints that the `draw` of several entries share."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from onnx_ir import DataType

from rewrite.engine.fuzz.solver import Variable, check

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode
    from rewrite.engine.fuzz.sketch import Value

ABSENT = "<absent>"  # the value of an attribute that is left out and has no default
FLAG = (0, 1)
RANKS = range(9)
SOME_AXES = range(1, len(RANKS))
NATURAL, POSITIVE = range(1 << 25), range(1, 1 << 25)
MODEST = range(1, 1 << 9)  # for a size on which the time depends more than the memory does
FEW = {1: 2.0, 2: 2.0, 3: 1.0}


class Body(NamedTuple):
    """A subgraph, in which each result is one small op of one value."""

    arguments: list[tuple[int, list[int]]]  # types and shapes
    results: list[tuple[int | None, Sequence[str]]]  # an argument or what is captured, and ops


def unary_ops(dtype: int) -> Sequence[str]:
    return ("Neg", "Abs", "Relu", "Floor", "Sign") if dtype == DataType.FLOAT else ("Identity",)


def scalars(op: DrawnNode, *indices: int) -> None:
    for parameter in op.given(*indices):
        parameter.has()


def affordable(op: DrawnNode, *sizes: Variable) -> None:
    """A tensor of these sizes, which only the kernel has, is no larger than the others may be."""
    op.post(lambda: check(math.prod(size.get() for size in sizes) <= op.sketch.most_elements))


def typed_by(op: DrawnNode, name: str, unstated: Variable | int) -> None:
    """The attribute names the type of the result. If it is left out, that is `unstated`."""
    op.post(_typed_by, op, name, unstated)


def _typed_by(op: DrawnNode, name: str, unstated: Variable | int) -> None:
    attribute = op.scalar(name)
    if not op.varies(name):
        return op.y.dtype.set(unstated)
    if attribute.peek() not in (None, ABSENT, 0):
        return op.y.dtype.set(attribute.get())
    dtype = op.y.dtype.get()
    usual = unstated.get() if isinstance(unstated, Variable) else unstated
    stated = op.pick(attribute, [int(dtype), *[op.default(name)] * (dtype == usual)])
    return check(dtype == (usual if stated is ABSENT or not stated else stated))


def rank_from(value: Value, rank: int) -> int:
    least: int = value.rank.within(range(rank, len(RANKS))).get()
    return least


def one_element(op: DrawnNode, value: Value) -> None:
    """A scalar, or now and then a vector of one."""
    value.has(*[1] * op.pick(value.rank.within(FLAG), {0: 6.0, 1: 1.0}))


def elements_below(op: DrawnNode, value: Value, limit: int) -> None:
    """For a `listed` tensor of positions or counts."""
    for item in value.items():
        op.pick(item.within(range(limit)), range(limit))


def broadcast_sizes(
    op: DrawnNode, operands: Sequence[Sequence[Variable]], result: Sequence[Variable]
) -> None:
    """Sizes that broadcast to `result`, which is as long as the longest of them."""
    for back, size in enumerate(reversed(result), 1):
        column = [dims[-back] for dims in operands if len(dims) >= back]
        if len(column) == 1:
            size.set(column[0])
        else:
            op.post(_broadcast_axis, op, column, size)


def _broadcast_axis(op: DrawnNode, column: list[Variable], result: Variable) -> None:
    known = [variable.peek() for variable in (*column, result)]
    wide = {size for size in known if size not in (None, 1)}
    check(len(wide) <= 1)
    if known[-1] == 1:
        for variable in column:
            variable.set(1)
    if wide:
        (size,) = wide
        result.set(size)
        sizes = [op.pick(variable.within((size, 1)), {size: 2.2, 1: 1.0}) for variable in column]
        check(size in sizes)
        return
    beside_one = {1: 50.0 if op.sketch.style.modest else 1.0, 2: 0.6, 3: 0.6}
    for variable in column:
        op.pick(variable, beside_one if 1 in known else ())
    result.set(1)


def broadcast_values(op: DrawnNode, operands: list[Value]) -> None:
    known = [rank for value in (*operands, op.y) if (rank := value.rank.peek()) is not None]
    for operand in operands:
        if (most := op.y.rank.peek()) is not None:
            operand.rank.within(range(most + 1))
        operand.rank.get(partial(_ranks_beside, op, known))
    op.y.rank.set(max(operand.rank.get() for operand in operands))
    for at, operand in enumerate(operands):
        if operand.must_be_constant and op.decide(f"single {at}", {False: 6.0, True: 1.0}):
            operand.has(*[1] * operand.rank.get())
    broadcast_sizes(op, [operand.dims() for operand in operands], op.y.dims())


def _ranks_beside(op: DrawnNode, known: list[int]) -> Iterator[int]:
    if known and not op.sketch.style.tiny:
        top, larger = max(known), 0.01 if op.sketch.style.modest else 0.9
        yield from op.sketch.choices.shuffled(
            {**dict.fromkeys(range(top), 1.5 / (top or 1)), top + 1: larger, 0: 1.2, top: 2.0}
        )


def fits_into(op: DrawnNode, value: Value, dims: Sequence[Variable]) -> None:
    """`value` broadcasts to `dims` without enlarging them."""
    ranks = range(len(dims) + 1)
    op.pick(value.rank.within(ranks), ranks)

    def axis(own: Variable, target: Variable) -> None:
        if own.peek() not in (None, 1):
            target.set(own)
        size = target.get()
        op.pick(own.within((size, 1)), {1: 1.0, size: 2.2})

    for own, target in zip(reversed(value.dims()), reversed(dims), strict=False):
        op.post(axis, own, target)


def same_elements(op: DrawnNode) -> None:
    def equate() -> None:
        check(op.x.size() == op.y.size())
        for a, b in zip(op.x.items(), op.y.items(), strict=True):
            a.set(b)

    if op.y.listed:
        op.post(equate)


def equal_products(op: DrawnNode, left: list[Variable], right: list[Variable]) -> None:
    """The two lists of sizes hold as many elements."""
    sides = [[(size, size.peek()) for size in side] for side in (left, right)]
    open_ = [[size for size, value in side if value is None] for side in sides]
    known = [math.prod(value for _, value in side if value is not None) for side in sides]
    if open_[0] and open_[1]:
        # Fill the longer side first: merging sizes always works, splitting them seldom.
        longer = int(len(open_[1]) > len(open_[0]))
        open_[longer][0].get()
    if not any(open_):
        return check(known[0] == known[1])
    side = int(bool(open_[1]))
    total, have, (size, *others) = known[1 - side], known[side], open_[side]
    if total == 0:
        op.pick(size, {0: 1.0} if have and not others else {0: 1.0, 1: 1.0, 2: 1.0, 3: 1.0})
    check(have and total % have == 0)
    if not others:
        return size.set(total // have)
    position = [own for own, _ in sides[side]].index(size)
    size.get(
        partial(_factors, op, total // have, [value for _, value in sides[1 - side]], position)
    )
    return None


def _factors(op: DrawnNode, number: int, other: list[int], position: int) -> Iterator[int]:
    low = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    weights = {n: 1.0 if n in other else 0.5 for n in (*low, *(number // n for n in low))}
    for kept in other[position : position + 1]:
        weights[kept] = 3.0
    yield from (n for n in op.sketch.choices.shuffled(weights) if number % n == 0)


def sum_to(op: DrawnNode, total: Variable, terms: list[Variable]) -> None:
    values = [term.peek() for term in terms]
    open_ = [term for term, value in zip(terms, values, strict=True) if value is None]
    have = sum(value or 0 for value in values)
    if (wanted := total.peek()) is None:
        sizes = {1: 3.0, 2: 2.0, 3: 0.7} | ({0: 2.5} if op.sketch.style.empty else {})
        total.set(sum(op.pick(term, sizes) for term in terms))
    elif len(open_) == 1:
        open_[0].set(wanted - have)
    elif open_:
        check(have <= wanted)
        op.pick(open_[0], range(1, wanted - have - len(open_) + 2))
    else:
        check(have == wanted)
