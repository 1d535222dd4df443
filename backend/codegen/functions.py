"""Transcendental functions of float32 vectors, good to a few units in the last place.

The coefficients, lowest power first, are minimax fits for relative error.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from rewrite.backend.codegen.instructions import Instructions
from rewrite.backend.codegen.types import F32, F64, I16, I32, I64
from rewrite.backend.codegen.values import Value

LOG2E = math.log2(math.e)
_LN2_HIGH = 0.693359375  # few bits, so that its product with an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
SINE_LIMIT = 2.0**22
_PI_HIGH = round(math.pi * 2**28) / 2**28
_PI_LOW = math.pi - _PI_HIGH + math.sin(math.pi)  # sin(pi) is what float64 leaves of pi
_GELU_PIECES_A_UNIT = 2.75
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits

_EXP = (1.0, 1.0, 0.499992316, 0.166671146, 0.041890148, 0.00831252627)  # |r| <= ln(2) / 2
_EXP2 = (1.0, 0.693146978, 0.240222421, 0.0555073373, 0.00967151293, 0.00132647357)  # |r| <= 1/2
_SINE = (1.0, -0.166666567, 0.00833302516, -0.000198074197, 2.60190457e-06)  # sin(r) / r, in r^2
_ATANH = (2.0, 0.666667765, 0.399775253, 0.298722042)  # 2 atanh(s) / s, in s^2
# f(x) / x as a quotient of polynomials in x^2, up to where f(x) rounds to 1
_ERF = (
    (1.12837915, 0.190407051, 0.052748803, 0.00376564273, 0.000284883418, 2.05008422e-06),
    (1.0, 0.502076597, 0.114109356, 0.0149692681, 0.00116254197, 3.80917197e-05),
    3.92,
)
_TANH = (
    (1.0, 0.133797191, 0.00349403589, 2.0583501e-05, 1.33190951e-08),
    (1.0, 0.467130343, 0.0258710784, 0.000328309492, 7.76202983e-07),
    9.02,
)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    b = x.builder
    total = b.const(x.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = b.fma(total, x, coefficient)
    return total


def exp(x: Value) -> Value:
    b = x.builder
    x = b.clamp(x, -104.0, 89.0)
    n = b.fma(x, LOG2E, _ROUNDER) - _ROUNDER
    rest = b.fma(n, -_LN2_LOW, b.fma(n, -_LN2_HIGH, x))
    return _times_power_of_two(polynomial(rest, _EXP), n)


def exp2_nonpositive(x: Value) -> Value:
    """2^x for x <= 0, as softmax needs. Results under the least normal number may be 0."""
    b = x.builder
    if _has_avx512(b, x):
        # vreduceps: x - round(x), and 0 for an infinity, which vscalefps then turns into 0.
        rest = _masked(b, "reduce.ps", x, b.const(I32, 8))
        return _masked(b, "scalef.ps", polynomial(rest, _EXP2), x - rest)
    x = b.maximum(-127.0, x)
    shifted = x + (_ROUNDER + 127)
    rest = x - (shifted - (_ROUNDER + 127))
    return polynomial(rest, _EXP2) * b.bitcast(b.bitcast(shifted, I32) << 23, F32)


def log(x: Value) -> Value:
    b = x.builder
    tiny = x < 2.0**-126
    bits = b.bitcast(b.select(tiny, x * 2.0**23, x), I32)
    exponent = (bits - 0x3F3504F3) >> 23  # leaves a mantissa between sqrt(1/2) and sqrt(2)
    mantissa = b.bitcast(bits - (exponent << 23), F32)
    n = b.convert(b.select(tiny, exponent - 23, exponent), F32)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    result = b.fma(n, _LN2_HIGH, b.fma(n, _LN2_LOW, s * polynomial(s * s, _ATANH)))
    special = b.select(b.compare("==", x, 0.0), -math.inf, b.select(x < 0.0, math.nan, x))
    return b.select((x > 0.0) & (x < math.inf), result, special)


def sigmoid(x: Value) -> Value:
    return 1.0 / (1.0 + exp(-x))


def gelu(x: Value) -> Value:
    b = x.builder
    if not _has_avx512(b, x):
        return x * b.fma(erf(x * math.sqrt(0.5)), 0.5, 0.5)
    # vpermps picks each lane's coefficients by the low four bits of its index.
    smaller_magnitude = b.const(I32, 0b1010)
    scaled = x * _GELU_PIECES_A_UNIT
    at = _masked(b, "range.ps", scaled, b.const(x.type, 15), smaller_magnitude)
    piece, rest = b.bitcast(at + _ROUNDER, I32), _masked(b, "reduce.ps", at, b.const(I32, 8))
    name = "llvm.x86.avx512.permvar.sf.512"
    total, *others = (b.call(name, x.type, b.vector(F32, row), piece) for row in _normal_tail())
    for coefficient in others:
        total = b.fma(total, rest, coefficient)
    return x * b.select(x > 0.0, 1.0 - total, total)


@cache
def _normal_tail() -> list[list[float]]:
    """P(Z > x) as a quartic around each of 15 points, then 0. The highest power is first."""
    nodes = np.cos((np.arange(5) + 0.5) * np.pi / 5) / 2
    points = (np.arange(15) + nodes[:, None]) / _GELU_PIECES_A_UNIT
    tails = np.vectorize(math.erfc)(points * math.sqrt(0.5)) / 2
    return [[*row, 0.0] for row in np.linalg.solve(np.vander(nodes), tails).tolist()]


def sine(x: Value, quarter_turns: int) -> Value:
    """sin(x + quarter_turns * pi / 2), for 0 or 1 turns and |x| <= SINE_LIMIT."""
    b = x.builder
    wide, rounder = b.convert(x, F64), 1.5 * 2**52
    shifted = b.fma(wide, 1 / math.pi, quarter_turns / 2) + rounder
    n = shifted - rounder - quarter_turns / 2
    rest = b.convert(b.fma(n, -_PI_LOW, b.fma(n, -_PI_HIGH, wide)), F32)
    sign = b.convert(b.bitcast(shifted, I64), I32) << 31
    return b.bitcast(b.bitcast(rest * polynomial(rest * rest, _SINE), I32) ^ sign, F32)


def erf(x: Value) -> Value:
    return _saturating(x, *_ERF)


def tanh(x: Value) -> Value:
    return _saturating(x, *_TANH)


def _saturating(x: Value, above: Sequence[float], below: Sequence[float], end: float) -> Value:
    """An odd function that is exactly 1 from `end` on."""
    b = x.builder
    # Just past `end` both quotients exceed 1 by more than their rounding errors, and are cut.
    x = b.clamp(x, -1.25 * end, 1.25 * end)
    square = x * x
    return b.clamp(x * polynomial(square, above) / polynomial(square, below), -1.0, 1.0)


def _times_power_of_two(x: Value, n: Value) -> Value:
    b = x.builder
    if _has_avx512(b, x):
        return _masked(b, "scalef.ps", x, n)
    whole = b.bitcast(n + _ROUNDER, I32) - 0x4B400000
    half = whole >> 1  # in two steps, since 2^n itself may overflow or be subnormal
    for part in (half, whole - half):
        x = x * b.bitcast((part + 127) << 23, F32)
    return x


def _has_avx512(b: Instructions, x: Value) -> bool:
    return b.avx512 and x.type == F32.x(16)


def _masked(b: Instructions, name: str, x: Value, *others: Value) -> Value:
    """An AVX-512 instruction on all lanes, in the current rounding mode."""
    rest = b.const(x.type, 0), b.const(I16, -1), b.const(I32, 4)
    return b.call(f"llvm.x86.avx512.mask.{name}.512", x.type, x, *others, *rest)
