"""When an instruction that sums pairs of byte products in 16 bits is exact, from data and weights.

The summed loop is cut into chunks. Each chunk of a pixel's data gets a measure, and each chunk of a
block of weights a limit, with two fields of 15 bits:

- The greatest sum of two neighbouring bytes. Within its limit, no pair of products saturates.
- Half the sum of squares, about the zero point, of the bytes that meet in one 16-bit lane. Within
  its limit, the Cauchy-Schwarz inequality keeps the whole chunk's sum within 16 bits too.
"""

from collections.abc import Callable

import numpy as np

from rewrite.backend.body import Array
from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.types import U8, U16, U32
from rewrite.backend.codegen.values import Index, Value

STEPS = 8  # of the instruction, in a chunk
CHUNK = 4 * STEPS  # bytes
SHRINKS = CHUNK // U32.itemsize  # bytes of data for each byte of their measures
PAIRS_FIT, CHUNK_FITS = 1 << 31, 1 << 31 | 1 << 15  # the bits that `limit - measure` keeps
_MOST = (1 << 15) - 1
_ALWAYS = 2 * 255


def _by_chunk(steps: Array) -> tuple[Array, Array]:
    """From [block][step][4 for each channel], each pair's weights as [block][chunk][step][lane]."""
    pairs = (
        np.ascontiguousarray(steps)
        .view(np.int16)
        .reshape(len(steps), -1, STEPS, steps.shape[2] // 2)
    )
    return pairs << 8 >> 8, pairs >> 8


def never_saturate(first: Array, second: Array) -> Array:
    """Weights of opposite signs cannot, and nor can those that sum to 128 at the most."""
    safe: Array = np.abs(first + second) <= 128
    return safe


def limits(steps: Array) -> Array:
    """As [block][chunk]."""
    first, second = _by_chunk(steps)
    largest = np.maximum(np.abs(first), np.abs(second)).max((2, 3)).astype(np.int64)
    pairs = np.where(
        never_saturate(first, second).all((2, 3)), _ALWAYS, _MOST // (largest + (largest == 0))
    )
    squares = (first * first + second * second).view(np.uint16).sum(2, np.int32).max(2)
    # A sum of squares that has saturated must never pass.
    halves = np.minimum((_MOST**2 // np.maximum(squares, 1) - 1) // 2, _MOST - 1)
    found: Array = (CHUNK_FITS | pairs << 16 | halves).astype(np.uint32)
    return found


def lane_sums(steps: Array) -> Array:
    """Of the weights that meet in each 16-bit lane, as [block][chunk][lane]."""
    sums: Array = np.add(*_by_chunk(steps)).sum(2, np.int16)
    return sums


def measure(b: Builder, data: Value, length: Index, zero: Value | None, measures: Value) -> None:
    """Of each chunk in `length` bytes."""
    size = 4 * b.lanes

    def saturating(x: Value, y: Value) -> Value:
        return b.intrinsic("uadd.sat", x, y)

    with b.loop(0, length, SHRINKS * size, nonempty=True) as at:
        pairs, squares = [], []
        for n in range(SHRINKS):
            x = b.load(U8.x(size), data, b.minimum(b.index(at.index + n * size), length - CHUNK))
            words = b.bitcast(x, U16)
            pairs.append((words & 0xFF) + (words >> 8))
            if zero is not None:
                words = b.bitcast(b.maximum(x, zero) - b.minimum(x, zero), U16)
            squares.append(saturating(*(each * each for each in (words & 0xFF, words >> 8))))
        greatest, total = _of_chunks(b, pairs, b.maximum), _of_chunks(b, squares, saturating)
        b.store(
            greatest << 16 | total >> 1, measures, at.index // CHUNK, (length - at.index) // CHUNK
        )


def _of_chunks(b: Builder, vectors: list[Value], join: Callable[[Value, Value], Value]) -> Value:
    """Joins each chunk's steps, lane by lane, and takes the greater of its two lanes."""
    while len(vectors) > 1:
        steps = [b.bitcast(each, U32) for each in vectors]
        halves = (
            [b.shuffle(x, y, range(start, 2 * b.lanes, 2)) for start in (0, 1)]
            for x, y in zip(steps[::2], steps[1::2], strict=True)
        )
        vectors = [join(*(b.bitcast(each, U16) for each in both)) for both in halves]
    both = b.bitcast(vectors[0], U32)
    return b.maximum(both & 0xFFFF, both >> 16)
