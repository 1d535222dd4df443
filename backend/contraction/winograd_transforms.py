"""Winograd's minimal filters F(m, 3): m outputs of three taps from m + 2 products.

Integers stay exact. Their weights are scaled to whole numbers, all sums wrap at 32 bits, and
`unscale` divides the factor out again: its odd part by a modular inverse, the rest by a shift.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rewrite.backend.body import Array
from rewrite.backend.codegen.values import Value

Line = Callable[[Sequence[Value]], list[Value]]


@dataclass(frozen=True)
class WinogradFilter:
    outputs: int
    weights: tuple[tuple[int, int, int], ...]  # times `scale`
    scale: int

    @property
    def points(self) -> int:
        return self.outputs + 2

    @property
    def spare_bits(self) -> int:
        """The high bits of an int32 result that scaling along both axes pushes out."""
        return 2 * ((self.scale & -self.scale).bit_length() - 1)

    @property
    def weight_growth(self) -> int:
        return max(sum(map(abs, row)) for row in self.weights) ** 2

    def transform_weights(self, weights: Array) -> Array:
        """From [..., 3, 3] to [point, ...]. Integers here are small enough for float32."""
        matrix = np.kron(self.weights, self.weights).astype(np.float32)
        if weights.dtype.kind == "f":
            matrix /= self.scale**2
        flat: Array = matrix @ weights.reshape(-1, 9).astype(np.float32, copy=False).T
        return flat.astype(weights.dtype, copy=False).reshape(-1, *weights.shape[:-2])

    def data(self, d: Sequence[Value]) -> list[Value]:
        """Grows a range at most tenfold, so bytes fit int16 after both axes."""
        if self.outputs == 2:
            return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]]
        even, odd = d[4] - d[2], d[3] - d[1]
        first, second = d[4] - d[2] * 4, d[3] - d[1] * 4
        return [
            (d[0] - d[2]) * 4 + even,
            first + second,
            first - second,
            even + odd * 2,
            even - odd * 2,
            d[5] - d[3] - odd * 4,
        ]

    def result(self, m: Sequence[Value]) -> list[Value]:
        if self.outputs == 2:
            return [m[0] + m[1] + m[2], m[1] - m[2] + m[3]]
        even, odd, far_even, far_odd = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
        return [
            m[0] + even + far_even,
            odd + far_odd * 2,
            even + far_even * 4,
            odd + far_odd * 8 + m[5] * 2,
        ]

    def unscale(self, total: Value) -> Value:
        if total.type.is_float:
            return total
        odd = self.scale**2 >> self.spare_bits
        return total * pow(odd, -1, 1 << 32) >> self.spare_bits


F2 = WinogradFilter(2, ((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)), 2)
# The last row has half its due, so that it fits int16; `result` doubles that point.
F4 = WinogradFilter(
    4, ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 12)), 24
)
