"""Where a tensor's elements lie in memory. Transposes, slices and reshapes only change this."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache

from rewrite.backend.body import Shape

_SHORT_STRIDE = 16  # so few are shorter that each can have its own kernel


@dataclass(frozen=True)
class Layout:
    """Element [i, j, ...] lies `i * strides[0] + j * strides[1] + ...` elements from the first.

    Strides are never negative; 0 repeats an element. That of an axis of size 1 means nothing,
    so compare layouts with `same`.
    """

    shape: Shape
    strides: tuple[int, ...]

    @staticmethod
    def dense(shape: Sequence[int], order: Sequence[int] | None = None) -> "Layout":
        """No gaps. `order` lists the axes from outermost to innermost; row-major by default."""
        return _dense(tuple(shape), None if order is None else tuple(order))

    @staticmethod
    def channels_last(shape: Sequence[int]) -> "Layout":
        return Layout.dense(shape, (0, *range(2, len(shape)), 1))

    @property
    def span(self) -> int:
        """Elements from the first to the last, gaps included."""
        if 0 in self.shape:
            return 0
        return 1 + sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))

    @property
    def order(self) -> tuple[int, ...]:
        """The axes from outermost to innermost."""
        axes = range(len(self.shape))
        return tuple(sorted(axes, key=lambda a: (-self.strides[a], self.shape[a] == 1)))

    @property
    def is_dense(self) -> bool:
        """No gaps and no repeats, in any order of the axes."""
        return self.same(Layout.dense(self.shape, self.order))

    @property
    def is_row_major(self) -> bool:
        return self.same(Layout.dense(self.shape))

    def steady_up_to(self, varying: Collection[int]) -> float:
        """Longer strides may differ in a later run, so no kernel should have them compiled in.

        They step over a `varying` axis, or over a gap, which may be what a slice left of one.
        """
        filled = 1
        for axis in reversed(self.order):
            size, stride = self.shape[axis], self.strides[axis]
            if size == 1 or not stride:
                continue
            if stride > max(filled, _SHORT_STRIDE):
                return stride - 1
            if axis in varying:
                return stride
            filled = size * stride
        return math.inf

    def same(self, other: "Layout") -> bool:
        if self.shape != other.shape:
            return False
        steps = zip(self.shape, self.strides, other.strides, strict=True)
        return self.strides == other.strides or all(n == 1 or a == b for n, a, b in steps)

    def transposed(self, perm: Sequence[int]) -> "Layout":
        return Layout(tuple(self.shape[a] for a in perm), tuple(self.strides[a] for a in perm))

    def broadcast(self, shape: Sequence[int]) -> "Layout":
        """As numpy broadcasts: new and stretched axes get stride 0."""
        own = (0 if n == 1 else step for n, step in zip(self.shape, self.strides, strict=True))
        return Layout(tuple(shape), (0,) * (len(shape) - len(self.shape)) + tuple(own))

    def reshaped(self, shape: Sequence[int]) -> "Layout | None":
        """The same memory under another shape, or None if that takes a copy."""
        if math.prod(shape) == 0 or self.is_row_major:
            return Layout.dense(shape)
        # Runs of axes that step evenly may be cut anywhere, but no new axis may straddle two.
        runs: list[tuple[int, int]] = []
        for n, step in zip(self.shape, self.strides, strict=True):
            if runs and n > 1 and runs[-1][1] == n * step:
                runs[-1] = (runs[-1][0] * n, step)
            elif n > 1:
                runs.append((n, step))
        strides = []
        left, step = 1, 1
        for n in reversed(shape):
            if left == 1 and n > 1:
                left, step = runs.pop()
            if left % n:
                return None
            strides.append(step)
            left, step = left // n, step * n
        return Layout(tuple(shape), tuple(reversed(strides)))


@lru_cache(maxsize=1024)
def _dense(shape: Shape, order: tuple[int, ...] | None) -> Layout:
    strides = [0] * len(shape)
    step = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= shape[axis]
    return Layout(shape, tuple(strides))
