"""A few rows times a matrix that is read as it lies, for which packing it would cost too much."""

from collections.abc import Callable

from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.types import F32
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.sizes import is_fixed, least
from rewrite.backend.tensorize.unify import Match

LINES = 16  # of the matrix, which are read side by side
_VECTORS = 4

# The vector that starts at this line and this element of the matrix, with so many lanes that exist.
Reader = Callable[[Index, Index, Index | None], Value]


def dot_lines(
    b: Builder, match: Match, line: Reader, first: Index, count: Index, row: Value, depth: Index
) -> Value:
    """The products of a row with the lines from `first` on, one in each lane.

    Lanes past the last of the `count` lines repeat it. The row has zeros up to whole vectors.
    """
    lines = [least(first + n, count - 1) for n in range(b.lanes)]
    sums, whole = [b.const(F32.x(b.lanes), 0)] * b.lanes, depth - depth % b.lanes

    def add(at: Index, left: Index | None, sums: list[Value]) -> list[Value]:
        x = b.load(F32.x(b.lanes), row, at)
        pairs = zip(sums, lines, strict=True)
        return [match.accumulate(b, total, x, line(each, at, left)) for total, each in pairs]

    if whole != 0:
        with b.loop(0, whole, b.lanes, sums) as loop:
            loop.carried = add(loop.index, None, loop.carried)
        sums = loop.carried
    if not isinstance(depth, int) or depth > whole:
        with b.loop(whole, depth, b.lanes, sums) as loop:
            loop.carried = add(whole, depth - whole, loop.carried)
        sums = loop.carried
    while len(sums) > 1:  # each round halves the vectors, and the lanes that one line's sum is in
        even, odd = (list(range(start, 2 * b.lanes, 2)) for start in (0, 1))
        pairs = zip(sums[::2], sums[1::2], strict=True)
        sums = [b.shuffle(x, y, even) + b.shuffle(x, y, odd) for x, y in pairs]
    return sums[0]


def add_lines(
    b: Builder,
    match: Match,
    line: Reader,
    first: Index,
    end: Index,
    row: Value,
    sums: Value,
    width: Index,
) -> None:
    """Add each line from `first` to `end`, times its element of the row, to `width` sums."""
    vector = F32.x(b.lanes)

    def add(at: Index, vectors: int) -> None:
        places = [at + n * b.lanes for n in range(vectors)]
        with b.loop(
            first, end, carry=[b.load(vector, sums, x) for x in places], nonempty=True
        ) as loop:
            weight = b.splat(b.load(F32, row, loop.index), b.lanes)
            pairs = zip(loop.carried, places, strict=True)
            loop.carried = [
                match.accumulate(b, total, weight, line(loop.index, x, None)) for total, x in pairs
            ]
        for total, x in zip(loop.carried, places, strict=True):
            b.store(total, sums, x)

    whole = width - width % (_VECTORS * b.lanes)
    for start, stop, vectors in ((0, whole, _VECTORS), (whole, width, 1)):
        if not is_fixed(start, stop) or start != stop:
            with b.loop(start, stop, vectors * b.lanes) as loop:
                add(loop.index, vectors)
