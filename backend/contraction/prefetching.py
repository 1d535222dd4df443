"""What a task's inner loops fetch into the second-level cache while they multiply."""

from collections.abc import Sequence
from dataclasses import dataclass

from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.emitter import Emitter
from rewrite.backend.codegen.program import Place
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.contraction.tiles import LINE

TILES_AHEAD = 2  # how early the tail's memory is asked for


@dataclass(frozen=True)
class Stream:
    start: Value
    size: Index  # bytes


def choose_stream(
    b: Builder,
    task: Index,
    share: tuple[Value, Value],
    blocks: Index,
    steps: Index,
    next_block: Stream,
    next_band: Stream,
    next_layer: Stream,
    rate: int,
) -> tuple[Value, Value]:
    """Where to start, and the bytes to advance in each of a task's `steps`.

    A thread has the tasks in `share`. The first time that it goes through the `blocks` of weights,
    each task fetches the next block. Its last tasks fetch the next layer's weights, `rate` bytes a
    step, and those between fetch their part of the next band's data.
    """
    first, end = share
    settled = b.minimum(first + blocks, end) - 1
    closing = b.maximum(end - 1 - next_layer.size // (steps * rate), settled)
    part = next_layer.size // (end - closing)
    choices = (
        (task < settled, next_block),
        (task >= closing, Stream(b.offset(next_layer.start, (task - closing) * part), part)),
    )
    start, size = next_band.start, b.index(next_band.size)
    for condition, stream in choices:
        start, size = (
            b.select(condition, stream.start, start),
            b.select(condition, stream.size, size),
        )
    return start, b.minimum(size // steps + 1, LINE)


def fetch_tile(out: Emitter, places: Sequence[Sequence[Index]], channels: int) -> None:
    """Ask for the lines that the tail will read and write at these coordinates, in range or not."""
    b, steps = out.b, out.program.steps
    loads = [(step.type, step.data) for step in steps if step.op == "load"]
    for type, place in [*loads, *((steps[n].type, place) for n, place in out.program.stored)]:
        if isinstance(place, Place) and place.walk.step == 1 and any(place.walk.strides[-2]):
            for coordinates in places:
                offset = place.walk.offset(b, out.slots, coordinates)
                start = b.offset(out.slots[place.slot.index], offset, type)
                for line in range(0, channels * type.itemsize, LINE):
                    b.prefetch(start, place.start + line, level=2)
