"""What a task's inner loops fetch into the second-level cache while they multiply."""

from dataclasses import dataclass

from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.contraction.tiles import LINE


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
