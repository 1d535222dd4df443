"""Numbers that find bugs."""

from collections.abc import Iterable
from functools import cache
from random import Random
from typing import Any

import numpy as np

from rewrite.engine.verify.contracts import LARGEST, SMALLEST
from rewrite.engine.verify.oracle import Array

_ROUND = (0.0, 1.0, -1.0, 2.0, 0.5, -0.5, -2.0, 3.0, 6.0, -3.0, 1.5, 2.5, 0.1, 10.0)
# Where a cast to a narrower type starts to lose something.
_EDGES = (127, 128, 255, 256, 257, 2049, 32768, 65504, 65520, 65536, 2**24 + 1, 2**31, 2**32)
_WIDE_EDGES = (2**53 + 1, 2**63)

_FLOAT_REGIMES = {
    "normal": 5.0,
    "positive": 2.0,
    "negative": 0.7,
    "halves": 2.0,
    "scaled": 2.0,
    "spread": 1.5,
    "clustered": 0.7,
    "notable": 2.5,
    "salted": 2.5,
    "filled": 1.5,
}
_INTEGER_REGIMES = {"small": 4.0, "positive": 1.5, "full": 2.0, "notable": 2.5, "filled": 1.5}


class Numbers:
    """Draws arrays for one rule.

    `literals` are the numbers in its text. With `bounded`, floats are 0 or of the sizes that
    `rounding` covers; otherwise NaN, infinities and each type's limits come up too.
    """

    def __init__(self, random: Random, literals: Iterable[float], bounded: bool) -> None:
        self.random = random
        self.generator = np.random.default_rng(random.getrandbits(64))
        self.literals = tuple(literals)
        self.bounded = bounded
        # In some cases the arrays keep to one regime, so that ties and small values meet.
        self.mood = random.choice(["normal", "halves", "positive", "notable", "tiny", *[""] * 6])

    def array(self, dtype: np.dtype[Any], shape: Iterable[int], role: str = "") -> Array:
        """`role` is what an op needs of the values to give a result that tells anything."""
        shape = tuple(shape)
        with np.errstate(all="ignore"):
            if dtype.kind == "b":
                share = self.random.choice([0.5, 0.5, 0.5, 0.5, 0.0, 1.0])
                return np.asarray(self.generator.random(shape) < share)
            if dtype.kind in "iu":
                return np.asarray(self._integers(dtype, shape, role), dtype)
            return self.fit(self._floats(dtype, shape, role), dtype)

    def faint(self, shape: list[int], role: str, fed: bool) -> Array:
        """float16 values for a case that shows what is lost when constants are multiplied."""
        large = fed or self.random.random() < 0.2
        decade = self.random.uniform(2, 3) if large else self.random.uniform(-4.5, -2.5)
        values = self.generator.standard_normal(shape) * 10**decade * (role != "addend")
        return self.fit(values, np.dtype(np.float16))

    def fit(self, values: Any, dtype: np.dtype[Any]) -> Array:
        """`values` as floats of that type, moved into the range that the contract covers."""
        if self.bounded:
            sizes = np.minimum(np.fmax(np.abs(values), SMALLEST * 1.02), LARGEST)  # NaN: the least
            values = np.where(values == 0, 0, np.copysign(sizes, values))
        with np.errstate(over="ignore"):
            return np.asarray(values).astype(dtype)

    def cropped(self, array: Array, shape: list[int], dtype: np.dtype[Any]) -> Array:
        """Elements of `array` in another shape, where they stood beside each other if possible."""
        if array.ndim != len(shape):
            array = np.asarray(self.generator.choice(array.ravel(), shape))
        for axis, (size, had) in enumerate(zip(shape, array.shape, strict=True)):
            start = self.random.randint(0, max(0, had - size))
            array = array.take(range(start, start + size), axis, mode="wrap")
        return self.fit(array, dtype) if dtype.kind == "f" else array.astype(dtype)

    def notable(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Any:
        """The rule's literals with their neighbours, round numbers, and the type's limits."""
        near, general = neighbours(self.literals, dtype), _general(dtype, self.bounded)
        picks = general[self.generator.integers(len(general), size=shape)]
        if not near.size:
            return picks
        own = near[self.generator.integers(len(near), size=shape)]
        return np.where(self.generator.random(shape) < 0.4, own, picks)

    def _regime(self, regimes: dict[str, float]) -> str:
        return self.random.choices(list(regimes), list(regimes.values()))[0]

    def _floats(self, dtype: np.dtype[Any], shape: tuple[int, ...], role: str) -> Any:
        random, draw = self.random, self.generator
        if role == "scale" and not self.bounded and random.random() < 0.12:
            return np.full(shape, self.notable(dtype, ()))
        if role == "scale" and random.random() < 0.9:
            if self.mood == "halves":  # quotients that fall on ties
                return 2.0 ** draw.integers(-1, 2, shape)
            return 2.0 ** draw.uniform(-7, 0, shape)
        if role == "positive" and random.random() < 0.85:
            return np.abs(self._floats(dtype, shape, ""))
        if role == "positive attribute":
            return random.choice([0.125, 0.5, 1.0, 2.0, random.uniform(0.01, 3)])
        if role == "epsilon" and random.random() < 0.9:
            return random.choice([1e-5, 1e-3, 0.1, 1.0, 10 ** random.uniform(-6, 0)])
        if role in ("attribute", "epsilon"):
            return np.nan_to_num(self._floats(dtype, shape, ""), posinf=1e3, neginf=-1e3)
        if role == "exponent" and random.random() < 0.7:
            return draw.choice([2, 2, 1, 3, 0.5, -1, 0, -0.5, -2, 4], shape)
        normal = draw.standard_normal(shape)
        if not self.bounded and random.random() < 0.06:
            return np.full(shape, random.choice([np.nan, np.nan, np.inf, -np.inf]))
        low, high = (-6, 3) if self.bounded or random.random() < 0.5 else _decades(dtype)
        in_mood = self.mood and random.random() < 0.8
        match self.mood if in_mood else self._regime(_FLOAT_REGIMES):
            case "positive":
                return np.abs(normal) + 0.1
            case "negative":
                return -np.abs(normal) - 0.1
            case "halves":
                return draw.integers(-8, 9, shape) / 2
            case "tiny":
                return normal * 10 ** random.uniform(-5, -2)
            case "scaled":
                return normal * 10 ** random.uniform(low, high)
            case "spread":
                return np.sign(normal) * 10 ** draw.uniform(low, high, shape)
            case "clustered":
                return random.gauss(0, 3) + normal * 10 ** random.uniform(-4, -1)
            case "notable":
                return self.notable(dtype, shape)
            case "salted":
                return np.where(draw.random(shape) < 0.3, self.notable(dtype, shape), normal)
            case "filled":
                return np.full(shape, self.notable(dtype, ()))
        return normal * random.choice([1, 1, 3])

    def _integers(self, dtype: np.dtype[Any], shape: tuple[int, ...], role: str) -> Any:
        random, draw, limits = self.random, self.generator, np.iinfo(dtype)
        middle = (limits.min + limits.max + 1) // 2
        if role == "divisor":
            values = self._integers(dtype, shape, "")
            return np.where(values == 0, 3, values)
        if role == "exponent":
            return draw.integers(0, 5, shape)
        if role == "zero point" and dtype.itemsize == 4:
            return np.zeros(shape)
        if role == "zero point" and random.random() < 0.7:
            return np.full(shape, random.choice([0, 0, middle, middle + 1, limits.min, limits.max]))
        if role == "quantized" and dtype.itemsize == 4:  # a bias
            return draw.integers(-1000, 1000, shape) // random.choice([1, 1, 100])
        if role == "quantized" and random.random() < 0.6:
            spread = 4 if self.mood == "halves" else random.choice([4, 30, 127])
            steps = random.choice([0, middle, middle]) + draw.integers(-spread, spread + 1, shape)
            return np.clip(steps, limits.min, limits.max)
        match self._regime(_INTEGER_REGIMES):
            case "positive":
                return draw.integers(1, 10, shape)
            case "full":
                return draw.integers(limits.min, limits.max, shape, dtype, endpoint=True)
            case "notable":
                return self.notable(dtype, shape)
            case "filled":
                return np.full(shape, self.notable(dtype, ()))
        return draw.integers(max(limits.min, -6), 7, shape)


def _decades(dtype: np.dtype[Any]) -> tuple[float, float]:
    limits = np.finfo(dtype)
    return np.log10(float(limits.smallest_subnormal)), np.log10(float(limits.max))


def _of_type(numbers: Iterable[float], dtype: np.dtype[Any]) -> Array:
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([int(n) for n in numbers if limits.min <= n <= limits.max], dtype)
    with np.errstate(over="ignore"):
        return np.array([float(number) for number in numbers]).astype(dtype)


def neighbours(numbers: tuple[float, ...], dtype: np.dtype[Any]) -> Array:
    """Each number, its negative, and what lies just and a little to either side of them."""
    return _neighbours(tuple(numbers), dtype)


@cache
def _neighbours(numbers: tuple[float, ...], dtype: np.dtype[Any]) -> Array:
    signed = [*numbers, *numbers, *(-number for number in numbers)]
    if dtype.kind != "f":
        return _of_type([n + step for n in signed for step in (0, 0, 1, -1)], dtype)
    exact = _of_type(signed, dtype)
    with np.errstate(over="ignore"):
        beside = [np.nextafter(exact, dtype.type(way)) for way in (np.inf, -np.inf)]
    close = _of_type([n * k for n in signed for k in (0.5, 0.999, 1.001, 2)], dtype)
    return np.concatenate([exact, exact, *beside, close])


@cache
def _general(dtype: np.dtype[Any], bounded: bool) -> Array:
    edges = [sign * n + step for n in _EDGES + _WIDE_EDGES for sign, step in ((1, 0), (-1, -1))]
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return _of_type([*_ROUND, *edges, *[low, high, low + 1, high - 1] * 3], dtype)
    if bounded:
        return _of_type([0, 0, *_ROUND, SMALLEST, -SMALLEST, LARGEST, -LARGEST, 1e-3, 100], dtype)
    limits = np.finfo(dtype)
    ends = [float(end) for end in (limits.max, limits.smallest_normal, limits.smallest_subnormal)]
    special = [np.nan, np.nan, np.inf, -np.inf, 0.0, -0.0, *ends, *(-end for end in ends)]
    return _of_type([*_ROUND * 2, *special * 4, *edges], dtype)
