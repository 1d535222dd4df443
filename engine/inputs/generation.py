"""Seeded inputs for any model: both signs, valid indices and masks, varied dynamic sizes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.annotate import infer_shapes
from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.sizes import Size, Symbol, shape_of
from rewrite.engine.inputs.limits import Limits, forced_sizes, limits_of
from rewrite.grammar.errors import RewriteError

MAX_ELEMENTS = 1 << 31  # of one input
_DYNAMIC_ELEMENTS = 1 << 21  # dynamic sizes shrink until an input is no larger


@dataclass(frozen=True)
class Trial:
    """How one set of inputs is drawn."""

    batch: int  # the size of a dynamic first axis
    length: int  # of the other dynamic axes
    side: int  # of those of an image
    spread: int = 0  # what each further dynamic size adds
    scale: float = 1.0
    signed: bool = True
    varied: bool = False  # pad masks, count indices from the end, override initializers


# The first is typical of real use. The later ones suit models that refuse the earlier.
TRIALS = (
    Trial(1, 128, 224),
    Trial(2, 5, 37, spread=2, scale=4.0, varied=True),
    Trial(3, 32, 64, spread=32, scale=0.02),
    Trial(1, 1, 1, varied=True),
    Trial(2, 16, 224, scale=0.5, signed=False),
    Trial(2, 2, 2, varied=True),
    Trial(1, 1, 32, signed=False),
    Trial(1, 4096, 256, scale=0.2, signed=False),
)


def generate_inputs(model: ir.Model, trial: int = 0) -> dict[str, Any]:
    """Values for the model's inputs. Each trial has other values and other dynamic sizes."""
    infer_shapes(model)
    drawing = _Drawing(model, trial)
    feed = {value.name or "": drawing.input(value) for value in model.graph.inputs}
    return {name: data for name, data in feed.items() if data is not None}


class _Drawing:
    def __init__(self, model: ir.Model, number: int) -> None:
        self.model, self.number, self.trial = model, number, TRIALS[number % len(TRIALS)]
        self.random = np.random.default_rng(number)
        self.named: dict[str, int] = {}
        needed = [value for value in model.graph.inputs if value.const_value is None]
        # A size such as "past + new" is settled after those that it names.
        needed.sort(key=lambda value: "+" in str(value.shape))
        self.shapes = {value: self._shape(value) for value in needed}
        self.sizes: dict[Size | None, int] = {
            size: actual
            for value, shape in self.shapes.items()
            for size, actual in zip(shape_of(value) or (), shape, strict=False)
        }

    def input(self, value: ir.Value) -> Any:
        if value.dtype is None:
            raise RewriteError(f"input '{value.name}' has no tensor type, so give it with --input")
        if value.const_value is not None:
            return self._override(value, value.const_value)
        if isinstance(value.type, ir.SequenceType):
            return [self._tensor(value, value.dtype) for _ in range(2)]
        return self._tensor(value, value.dtype)

    def _shape(self, value: ir.Value) -> list[int]:
        if value.shape is None:
            return [self.trial.batch, self.trial.length]
        dims, forced = list(value.shape), forced_sizes(self.model, value)
        shape = []
        free: list[int] = []
        for axis, dim in enumerate(dims):
            if isinstance(dim, int) and dim >= 0:
                shape.append(dim)
            elif (settled := self._settled(_name(dim)) or forced.get(axis)) is not None:
                shape.append(settled)
            else:
                usual = self.trial.side if len(dims) > 3 and axis > 1 else self.trial.length
                rank = len(self.named) + len(free) if _name(dim) else axis
                shape.append(usual + self.trial.spread * (rank % 4) if axis else self.trial.batch)
                free.append(axis)
        while math.prod(shape) > _DYNAMIC_ELEMENTS and any(shape[axis] > 1 for axis in free):
            shape[max(free, key=shape.__getitem__)] //= 2
        for axis, dim in enumerate(dims):
            if name := _name(dim):
                shape[axis] = self.named.setdefault(name, shape[axis])
        if math.prod(shape) > MAX_ELEMENTS:
            raise RewriteError(f"input '{value.name}', of shape {shape}, is too large to generate")
        return shape

    def _settled(self, name: str) -> int | None:
        terms = [term.strip() for term in name.split("+")]
        if all(term in self.named or term.isdecimal() for term in terms):
            return sum(self.named.get(term) or int(term) for term in terms)
        return self.named.get(name)

    def _override(self, value: ir.Value, default: ir.TensorProtocol) -> Array | None:
        if not self.trial.varied or not default.dtype.is_floating_point():
            return None
        if limits_of(self.model, value).counts:
            return None
        data = default.numpy()
        return np.asarray(data * self.random.uniform(0.75, 1.0, data.shape), data.dtype)

    def _tensor(self, value: ir.Value, dtype: ir.DataType) -> Array:
        shape, name = self.shapes[value], (value.name or "").lower()
        limits = limits_of(self.model, value)
        data: Any
        if dtype == ir.DataType.STRING:
            data = self.random.choice(["a", "Bc", "12", "d e"], shape)
        elif "mask" in name and shape and (self.trial.scale >= 1 or not dtype.is_floating_point()):
            data = self._mask(shape)
        elif dtype == ir.DataType.BOOL:
            data = self.random.random(shape) < 0.5 if math.prod(shape) > 1 else ~self.number & 1
        elif dtype.is_integer():
            low, high = self._range(name, dtype, limits)
            data = self.random.integers(low, high, shape, endpoint=True)
        elif limits.counts and math.prod(shape) <= 8:
            data = self.random.uniform(0.5, 1.5, shape)
        else:
            data = self.random.standard_normal(shape) * self.trial.scale
            data = data if self.trial.signed else np.abs(data)
        return np.broadcast_to(data, shape).astype(dtype.numpy(), order="C")

    def _mask(self, shape: list[int]) -> Array:
        """Ones, followed in some trials by padding. No row is all padding."""
        length = shape[-1]
        least = 1 if self.trial.varied and length else length
        return np.arange(length) < self.random.integers(least, length + 1, [*shape[:-1], 1])

    def _range(self, name: str, dtype: ir.DataType, limits: Limits) -> tuple[int, int]:
        low, high = max(int(dtype.min), -128), min(int(dtype.max), 255)
        if limits.bounds:
            count = min(map(self._bound, limits.bounds))
            count = max(1, min(count // 2 if limits.shifted else count, int(dtype.max)))
            from_end = self.trial.varied and not limits.shifted and not limits.counts and low < 0
            return (-count if from_end else 0), count - 1
        if "len" in name and (lengths := [s[-1] for s in self.shapes.values() if len(s) > 1]):
            return (min(lengths[0], int(dtype.max)),) * 2
        if limits.counts or limits.divides:
            return 1, 4 if self.trial.signed else 1
        if name.endswith(("id", "ids", "index", "indices")) or not self.trial.signed:
            return 0, 1
        return low, high

    def _bound(self, size: Size | None) -> int:
        return self.sizes.get(size, 1) if size is None or isinstance(size, Symbol) else size


def _name(dim: int | ir.SymbolicDim) -> str:
    return "" if isinstance(dim, int) else dim.value or ""
