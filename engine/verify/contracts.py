"""What each `equivalence` lets a value be off by, and arithmetics that err by just that much.

One rewrite is held to these element by element (`comparison`). Through a whole model they add up,
so there the original is run with `Erring`, to see how far that moves it (`bounds`).
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from scipy import special

from rewrite.engine.graph.constants import tensor_of
from rewrite.engine.language.rule import Tolerance
from rewrite.engine.ops.call import Trait
from rewrite.engine.ops.registry import entry_of, has_trait
from rewrite.engine.verify.distance import is_float, widened
from rewrite.engine.verify.evaluator import Arithmetic
from rewrite.engine.verify.operation import Data, Operation
from rewrite.engine.verify.oracle import Array
from rewrite.engine.verify.promise import Promise

SMALLEST, LARGEST = 1e-6, 1e3  # the sizes, besides 0, that every contract but `exact` covers
ROUNDINGS = 16  # what `rounding` allows
SLACK = 2  # `Erring` errs by half of that, and a result may be twice as far off as its results
STEP_SHARE = 1 / 16  # of a model's quantized values, which `Erring` moves by one step

# Every kernel gives such ops the same bits, so under `exact` they may not move at all.
_SAME_BITS = Trait.NEVER_ROUNDS, Trait.ROUNDS_ONCE, Trait.DEQUANTIZES


def one_rounding(array: Array, dtype: np.dtype[Any]) -> Any:
    if dtype.kind != "f":
        return np.zeros(array.shape)
    limits = np.finfo(dtype)
    return np.maximum(np.abs(widened(array)) * float(limits.eps), float(limits.smallest_subnormal))


def erring_roundings(dtype: np.dtype[Any]) -> float:
    """Sums are not kept in 16 bits, so such values gather fewer roundings."""
    return ROUNDINGS / SLACK / (4 if dtype.itemsize == 2 else 1)


def stated_room(tolerance: Tolerance, array: Array) -> Any:
    return tolerance.atol + tolerance.rtol * np.abs(array.astype(np.float64))


def lopsided(up: int, down: int) -> float:
    """The chance that a fair coin splits `up + down` tosses at least this unevenly."""
    return min(1.0, 2 * float(special.bdtr(min(up, down), up + down, 0.5)))


def is_quantized(array: Array) -> bool:
    return array.dtype.kind in "iu" and array.itemsize <= 2


def _quantizer(value: ir.Value, array: Array) -> ir.Node | None:
    """The node that rounded a float to make `value`, if one did."""
    node = value.producer()
    if node is None or value.index() or not is_quantized(array):
        return None
    return node if has_trait(node, Trait.QUANTIZES) else None


def _hides_its_float(quantizer: ir.Node) -> bool:
    """It takes quantized values too, as the QLinear ops do."""
    return "quantized" in entry_of((quantizer.domain, quantizer.op_type)).roles.values()


def _stepped(array: Array, steps: Any) -> Array:
    limits = np.iinfo(array.dtype)
    return np.asarray(np.clip(array.astype(np.int32) + steps, limits.min, limits.max), array.dtype)


def _is_source(value: ir.Value) -> bool:
    return value.producer() is None or tensor_of(value) is not None


class Ideal(Arithmetic):
    """Each op, or `only` those of a trait, is computed in float64 and then rounded once."""

    def __init__(self, only: Trait | None = None) -> None:
        self._only = only

    def compute(self, operation: Operation, inputs: Sequence[Data]) -> list[Data]:
        if self._only and not has_trait(operation.node, self._only):
            return operation.declared(inputs)
        pairs = zip(operation.float64(inputs), operation.declared(inputs), strict=False)
        return [true.astype(plain.dtype) if is_float(plain) else true for true, plain in pairs]


class Float64(Arithmetic):
    """float64 throughout. Each quantized result is off by `step`."""

    def __init__(self, step: int = 0) -> None:
        self._step = step

    def compute(self, operation: Operation, inputs: Sequence[Data]) -> list[Data]:
        return operation.float64(inputs)

    def adjust(self, value: ir.Value, array: Array) -> Array:
        return _stepped(array, self._step) if _quantizer(value, array) else array


class Nudged(Float64):
    """Every input and constant is off by one rounding, and with `results` every other value too."""

    def __init__(self, results: bool) -> None:
        self._results, self._random = results, np.random.default_rng(0)

    def compute(self, operation: Operation, inputs: Sequence[Data]) -> list[Data]:
        """A value of a type that numpy lacks cannot be moved, so what is computed from it is."""
        results = super().compute(operation, inputs)
        held = [ir.DataType(x.element_type()) for x in inputs if hasattr(x, "element_type")]
        if eps := max((float(x.eps) for x in held if x.is_floating_point()), default=0):
            return [x * (1 + eps * self._shares(x)) if is_float(x) else x for x in results]
        return results

    def _shares(self, array: Array) -> Any:
        draw = self._random.uniform(-0.5, 0.5, array.shape)
        return (draw + np.copysign(0.5, draw)) * (array != 0)

    def adjust(self, value: ir.Value, array: Array) -> Any:
        if not (is_float(array) and (self._results or _is_source(value))):
            return array
        return widened(array) + self._shares(array) * one_rounding(array, array.dtype)


class Erring(Arithmetic):
    """At the declared types, with every value off by what `promise` lets it be, over SLACK.

    An approximation errs to one side, so some draws push all such values up, and some down.
    """

    def __init__(self, promise: Promise, draw: int) -> None:
        self._promise, self._exact = promise, promise.level == "exact"
        self._random, self._lean = np.random.default_rng(draw), (1, -1, 0, 0)[draw % 4]
        self._terms = 0  # the size of the last node's first input
        self.effort = 0  # nodes computed; a large one counts as many

    def compute(self, operation: Operation, inputs: Sequence[Data]) -> list[Data]:
        first = inputs[0] if inputs else None
        self._terms = getattr(first, "size", 0)
        self.effort += 1 + sum(getattr(data, "size", 0) for data in inputs) // 8192
        tips = has_trait(operation.node, Trait.QUANTIZES) and not _hides_its_float(operation.node)
        if tips and is_float(first) and not self._exact:
            inputs = [self._tipped(*inputs[:2]), *inputs[1:]]
        return operation.declared(inputs)

    def _tipped(self, real: Array, scale: Data = None) -> Array:
        """A right rewrite tips a near tie too seldom for random errors to be sure to show it.

        So the draws that lean tip every one, by the roundings of the range's largest value.
        """
        largest = 255 * np.abs(scale).min() if is_float(scale) else np.abs(real).max(initial=0)
        margin = ROUNDINGS * float(np.finfo(np.float32).eps) * float(largest)
        return np.asarray(real + self._lean * margin, real.dtype)

    def adjust(self, value: ir.Value, array: Array) -> Array:
        if is_float(array) and self._rounds(value, array):
            array = self._rounded(array, self._terms if value.producer() else 0)
        elif (node := _quantizer(value, array)) and not self._exact:
            # Where a tie cannot be tipped, only the result can be moved.
            if self._promise.level == "quantized" or _hides_its_float(node):
                limits = np.iinfo(array.dtype)
                unsaturated = (array > limits.min) & (array < limits.max)
                steps = np.rint(self._uniform(array) * 0.5 / (1 - STEP_SHARE))
                array = _stepped(array, steps * unsaturated)
        if tolerance := self._promise.stated.get(value.name or ""):
            sign = np.where(self._uniform(array) + self._lean > 0, 1, -1)
            array = np.asarray(array + sign * stated_room(tolerance, array), array.dtype)
        return array

    def _rounds(self, value: ir.Value, array: Array) -> bool:
        node = value.producer()
        if tensor_of(value) is not None:
            return False
        if not self._exact or array.dtype == np.float16:
            return node is None or not has_trait(node, Trait.NEVER_ROUNDS)
        near = filter(None, [node, *value.consumers()])
        return not all(any(has_trait(each, trait) for trait in _SAME_BITS) for each in near)

    def _rounded(self, array: Array, terms: int) -> Array:
        """Small whole numbers and huge ones stay: they are counts and masks, and never rounded."""
        limits, size = np.finfo(array.dtype), np.abs(array)
        rounded = (size > np.floor(size)) | (size > 2.0 ** (limits.nmant // 2))
        rounded &= size < min(1e30, float(limits.max) * 0.9)
        count = erring_roundings(array.dtype)
        if array.itemsize > 2:  # a sum of n terms gathers about the root of n roundings
            count = max(count, math.sqrt(terms / max(1, array.size)) / 2)
        share = self._uniform(array) * (count * float(limits.eps))
        return np.where(rounded, array + array * share, array).astype(array.dtype, copy=False)

    def _uniform(self, like: Array) -> Any:
        return self._random.random(like.shape, np.float32) * 2 - 1
