"""Numbers that find bugs."""

from collections.abc import Iterable
from functools import cache
from random import Random
from typing import Any

import numpy as np

from rewrite.engine.fuzz.dtypes import carrier, ends
from rewrite.engine.verify.contracts import LARGEST, SMALLEST
from rewrite.engine.verify.oracle import Array

_ROUND = (0.0, 1.0, -1.0, 2.0, 0.5, -0.5, -2.0, 3.0, 6.0, -3.0, 1.5, 2.5, 0.1, 10.0)
# Where a cast to a narrower type starts to lose something.
_EDGES = (127, 128, 255, 256, 257, 2049, 32768, 65504, 65520, 65536, 2**24 + 1, 2**31, 2**32)
_WIDE_EDGES = (2**53 + 1, 2**63)
_TEXTS = ("", "a", "A", "b", "a b", " a", "a,b,,c", "the", "The", "é", "ab", "aB a")
_NUMERALS = ("0", "1", "-1", "2", "007", "1.5", "-0.25", "1e3", "300", "16777217")
# Moods in which a whole array is alike, so that a long sum goes as far as it can.
EXTREMES = ("highest", "lowest", "near highest", "near lowest", "either end", "filled")
ENDINGS = ("ends high", "ends low")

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
_MOODS = ("normal", "halves", "positive", "notable", "tiny")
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
        self.mood = random.choice([*_MOODS, *[""] * 6])

    def array(self, dtype: np.dtype[Any], shape: Iterable[int], role: str = "") -> Array:
        """`role` is what an op needs of the values to give a result that tells anything."""
        shape, wide = tuple(shape), carrier(dtype)
        with np.errstate(all="ignore"):
            if dtype.kind == "O":
                texts = _TEXTS if role == "text" else _NUMERALS
                return np.array(self.generator.choice(texts, shape), object)
            if dtype.kind == "b":
                return self._with_row(self._mask(shape), self.random.random() < 0.3, 0.4)
            is_data = not role or (role == "quantized" and dtype.itemsize < 4)
            values = self._in_extreme_mood(dtype, shape) if is_data else None
            if values is None:
                values = (self._floats if wide.kind == "f" else self._integers)(wide, shape, role)
                if wide != dtype and wide.kind != "f":  # all of a range of a few numbers
                    values = np.asarray(values, wide).astype(dtype)
                if not role and len(shape) > 1:
                    values = self._with_row(np.asarray(values, wide), self._filler(wide), 0.08)
            return self.fit(values, dtype)

    def between(self, dtype: np.dtype[Any], shape: list[int], low: Any, high: Any) -> Array:
        """Values from `low` to `high`, each a number or a row; often at just those ends."""
        random, draw = self.random, self.generator
        low, high = (np.clip(np.asarray(end, float), *ends(dtype)) for end in (low, high))
        share = draw.random(shape)
        mood = self.mood if random.random() < 0.8 else ""
        if mood in ("highest", "lowest"):
            share = np.full(shape, float(mood == "highest"))
        elif (kind := random.random()) < 0.4:
            share = np.where(draw.random(shape) < 0.6, np.rint(share), share)
        values = low * (1 - share) + high * share
        if mood not in ("highest", "lowest") and kind > 0.75:
            values = np.where(low < 0, np.minimum(np.abs(values), high), values)
        if carrier(dtype).kind != "f":  # float64 rounds the largest integers up and out of range
            values = np.minimum(np.rint(values), np.nextafter(ends(dtype)[1] + 1.0, 0))
        return np.asarray(values).astype(carrier(dtype)).astype(dtype)

    def faint(self, shape: list[int], role: str, fed: bool) -> Array:
        """float16 values for a case that shows what is lost when constants are multiplied."""
        large = fed or self.random.random() < 0.2
        decade = self.random.uniform(2, 3) if large else self.random.uniform(-4.5, -2.5)
        values = self.generator.standard_normal(shape) * 10**decade * (role != "addend")
        return self.fit(values, np.dtype(np.float16))

    def fit(self, values: Any, dtype: np.dtype[Any]) -> Array:
        """`values` in that type. Floats are moved into the range that the contract covers."""
        wide = carrier(dtype)
        if self.bounded and wide.kind == "f":
            values = np.asarray(values)
            values = values.astype(carrier(values.dtype), copy=False)
            sizes = np.minimum(np.fmax(np.abs(values), SMALLEST * 1.02), LARGEST)  # NaN: the least
            values = np.where(values == 0, 0, np.copysign(sizes, values))
        with np.errstate(all="ignore"):
            values = np.asarray(values).astype(wide, copy=False)
            if wide != dtype and (self.bounded or wide.kind != "f"):
                values = np.asarray(np.clip(values, *ends(dtype)))
            return np.asarray(values.astype(dtype, copy=False))

    def cropped(
        self, array: Array, shape: list[int], dtype: np.dtype[Any], within: Any = None
    ) -> Array:
        """Elements of `array` in another shape, where they stood beside each other if possible."""
        if array.ndim != len(shape):
            array = np.asarray(self.generator.choice(array.ravel(), shape), array.dtype)
        for axis, (size, had) in enumerate(zip(shape, array.shape, strict=True)):
            spare = max(0, had - size)
            start = self.random.choice([0, spare, self.random.randint(0, spare)])
            array = array.take(np.arange(start, start + size) % had, axis)
        if dtype.kind == "O":
            return array
        array = array.astype(carrier(array.dtype), copy=False)
        return self.fit(np.clip(array, *within) if within else array, dtype)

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

    def _mask(self, shape: tuple[int, ...]) -> Array:
        share = self.random.choice([0.5, 0.5, 0.5, 0.5, 0.9, 0.1, 0.0, 1.0])
        share = {"highest": 1.0, "lowest": 0.0}.get(self.mood, share)
        if self.mood in ENDINGS:
            mask = np.full(shape, self.mood == "ends low")
            mask[_last_of_longest(shape)] = self.mood == "ends high"
            return mask
        return np.asarray(self.generator.random(shape) < share)

    def _filler(self, dtype: np.dtype[Any]) -> Any:
        """What a row of padding or of a mask holds."""
        if dtype.kind != "f" or self.bounded:
            return self.random.choice([0, 0, self.notable(dtype, ())])
        return self.random.choice([0, 0, -np.inf, -np.inf, ends(dtype)[0], self.notable(dtype, ())])

    def _with_row(self, values: Array, filler: Any, chance: float) -> Array:
        """At times with one value along a whole axis, as in a row that is masked everywhere."""
        if values.ndim > 1 and values.size and self.random.random() < chance:
            place: list[Any] = [self.random.randrange(size) for size in values.shape]
            place[self.random.choice([-1, self.random.randrange(values.ndim)])] = slice(None)
            if self.random.random() < 0.4:
                place = [slice(None)] * values.ndim
                axis = self.random.randrange(values.ndim)
                place[axis] = self.random.randrange(values.shape[axis])
            values[tuple(place)] = filler
        return values

    def _in_extreme_mood(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Any:
        if self.mood not in EXTREMES + ENDINGS or self.random.random() < 0.05:
            return None
        wide, draw = carrier(dtype), self.generator
        low, high = (-LARGEST, LARGEST) if self.bounded and wide.kind == "f" else ends(dtype)
        top = self.random.random() < 0.5 if self.mood == "either end" else "high" in self.mood
        if self.mood == "filled":
            return np.full(shape, self.notable(wide, ()))
        if self.mood in ENDINGS:
            values = draw.integers(1, 4, shape, np.int8).astype(wide)
            values[_last_of_longest(shape)] = min(high, 100) if top else max(low, -100)
            return values
        values = np.full(shape, high if top else low, wide)
        if self.mood.startswith("near") and wide.kind == "f":
            return values * draw.uniform(0.5, 1, shape)
        if self.mood.startswith("near"):
            steps = draw.integers(0, 2, shape, wide)
            return values - steps if top else values + steps
        return values

    def _floats(self, dtype: np.dtype[Any], shape: tuple[int, ...], role: str) -> Any:
        random, draw = self.random, self.generator
        if role == "zero point":  # float8 has no other
            return np.zeros(shape)
        if role == "scale" and not self.bounded and random.random() < 0.12:
            return np.full(shape, self.notable(dtype, ()))
        if role == "scale" and random.random() < 0.9:
            if self.mood == "halves":  # quotients that fall on ties
                return 2.0 ** draw.integers(-1, 2, shape)
            return 2.0 ** draw.uniform(-7, 0, shape)
        if role == "positive" and random.random() < 0.85:
            return np.abs(self._floats(dtype, shape, ""))
        if role == "share":
            return np.clip(draw.uniform(-0.2, 1.2, shape), 0, 1)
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
        in_mood = self.mood in _MOODS and random.random() < 0.8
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
        if role == "shift":
            return draw.integers(0, random.choice([5, limits.bits]), shape)
        if role == "zero point" and dtype.itemsize == 4:
            return np.zeros(shape)
        if role == "zero point" and self.mood in EXTREMES and random.random() < 0.7:
            return np.full(shape, limits.max if "low" in self.mood else limits.min)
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


def _last_of_longest(shape: tuple[int, ...]) -> Any:
    if not shape or not all(shape):
        return ...
    return (*[slice(None)] * shape.index(max(shape)), -1)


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
