"""Vector loops along a row."""

from collections.abc import Callable, Sequence

from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.emitter import Emitter, Spot
from rewrite.backend.codegen.values import Index, Value


def sweep(
    b: Builder,
    origin: Sequence[Index],
    count: Index,
    lanes: int,
    unroll: int,
    visit: Callable[[list[Spot], list[Value]], Sequence[Value] | None],
    carry: Sequence[Value] = (),
) -> list[Value]:
    """Visit the `count` elements from `origin` on, in batches of at most `unroll` vectors."""
    *outer, start = origin

    def batch(at: Index, vectors: int, left: Index | None, carried: list[Value]) -> list[Value]:
        where = (*outer, start + at)
        spots = [Spot(where, lanes, left, n * lanes) for n in range(vectors)]
        return list(visit(spots, carried) or ())

    step, carried = lanes * unroll, list(carry)
    whole = count - count % step
    if not isinstance(whole, int) or whole:
        with b.loop(0, whole, step, carried) as loop:
            loop.carried = batch(loop.index, unroll, None, loop.carried)
        carried = loop.carried
    if isinstance(count, int):
        left = count % step
        return batch(whole, -(-left // lanes), left, carried) if left else carried
    with b.loop(whole, count, lanes, carried) as loop:
        loop.carried = batch(loop.index, 1, count - loop.index, loop.carried)
    return loop.carried


def position(spot: Spot) -> Index:
    return spot.coordinates[-1] + spot.skip


def padded(b: Builder, spot: Spot, vector: Value, filler: float | Value) -> Value:
    """`vector`, with `filler` in the lanes that do not exist."""
    left = spot.left
    return vector if left is None else b.select(b.lane_mask(spot.lanes, left), vector, filler)


def values_at(emitter: Emitter, spots: Sequence[Spot]) -> list[Value]:
    """The one value that a prologue returns, at each spot."""
    return [value for (value,) in emitter.run(spots)]


def store_at(emitter: Emitter, spots: Sequence[Spot], vectors: Sequence[Value]) -> None:
    """Run a tail on one vector for each spot."""
    pairs = zip(spots, vectors, strict=True)
    emitter.run([Spot(s.coordinates, s.lanes, s.count, s.skip, [vector]) for s, vector in pairs])


def moved(spots: Sequence[Spot], *outer: Index) -> list[Spot]:
    """The spots of one batch, in another row."""
    where = (*outer, spots[0].coordinates[-1])
    return [Spot(where, spot.lanes, spot.count, spot.skip) for spot in spots]
