"""Where a tensor's elements lie in memory. Transposes, slices and reshapes only change this."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from rewrite.backend.body import Shape
from rewrite.backend.sizes import typical
from rewrite.engine.graph.symbols import Size, exact_quotient, maximum


@dataclass(frozen=True)
class Layout:
    """Element [i, j, ...] lies `i * strides[0] + j * strides[1] + ...` elements from the first.

    Strides are never negative; 0 repeats an element. That of an axis of size 1 means nothing,
    so compare layouts with `same`.
    """

    shape: Shape
    strides: tuple[Size, ...]

    @staticmethod
    def dense(shape: Sequence[Size], order: Sequence[int] | None = None) -> "Layout":
        """No gaps. `order` lists the axes from outermost to innermost; row-major by default."""
        return _dense(tuple(shape), None if order is None else tuple(order))

    @staticmethod
    def channels_last(shape: Sequence[Size]) -> "Layout":
        return Layout.dense(shape, (0, *range(2, len(shape)), 1))

    @property
    def span(self) -> Size:
        """Elements from the first to the last, gaps included."""
        if 0 in self.shape:
            return 0
        steps = zip(self.shape, self.strides, strict=True)
        return maximum(1 + sum((n - 1) * step for n, step in steps), 0)

    @property
    def order(self) -> tuple[int, ...]:
        """The axes from outermost to innermost."""
        axes = range(len(self.shape))
        return tuple(sorted(axes, key=lambda a: (-typical(self.strides[a]), self.shape[a] == 1)))

    @property
    def is_dense(self) -> bool:
        """No gaps and no repeats, in any order of the axes."""
        return self.same(Layout.dense(self.shape, self.order))

    @property
    def is_row_major(self) -> bool:
        return self.same(Layout.dense(self.shape))

    def same(self, other: "Layout") -> bool:
        if self.shape != other.shape:
            return False
        steps = zip(self.shape, self.strides, other.strides, strict=True)
        return self.strides == other.strides or all(n == 1 or a == b for n, a, b in steps)

    def transposed(self, perm: Sequence[int]) -> "Layout":
        return Layout(tuple(self.shape[a] for a in perm), tuple(self.strides[a] for a in perm))

    def broadcast(self, shape: Sequence[Size]) -> "Layout":
        """As numpy broadcasts: new and stretched axes get stride 0."""
        own = (0 if n == 1 else step for n, step in zip(self.shape, self.strides, strict=True))
        return Layout(tuple(shape), (0,) * (len(shape) - len(self.shape)) + tuple(own))

    def reshaped(self, shape: Sequence[Size]) -> "Layout | None":
        """The same memory under another shape, or None if that takes a copy."""
        if 0 in shape or self.is_row_major:
            return Layout.dense(shape)
        # Runs of axes that step evenly may be cut anywhere, but no new axis may straddle two.
        runs: list[tuple[Size, Size]] = []
        for n, step in zip(self.shape, self.strides, strict=True):
            if runs and n != 1 and runs[-1][1] == n * step:
                runs[-1] = (runs[-1][0] * n, step)
            elif n != 1:
                runs.append((n, step))
        strides = []
        left: Size = 1
        step = 1
        for n in reversed(shape):
            if left == 1 and n != 1 and runs:
                left, step = runs.pop()
            if (rest := exact_quotient(left, n)) is None:
                return None
            strides.append(step)
            left, step = rest, step * n
        return Layout(tuple(shape), tuple(reversed(strides)))


@lru_cache(maxsize=1024)
def _dense(shape: Shape, order: tuple[int, ...] | None) -> Layout:
    strides: list[Size] = [0] * len(shape)
    step: Size = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= shape[axis]
    return Layout(shape, tuple(strides))
