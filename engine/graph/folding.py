"""Decides which nodes become constants, and computes them."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.constants import (
    Array,
    HeldTensor,
    array_of,
    byte_size,
    tensor_from,
    tensor_of,
)
from rewrite.engine.graph.evaluate import evaluate
from rewrite.engine.graph.sizes import Fact, fact_of
from rewrite.engine.graph.walk import reader_count, subgraphs
from rewrite.engine.ops.call import Trait
from rewrite.engine.ops.registry import has_trait

# One fold may give this many bytes more than it reads.
NODE_GROWTH = 64 * 1024
# All folds together may add the size of the model's own weights and this much more.
MODEL_GROWTH = 512 * 1024
# Results this small are no larger than the nodes that they replace.
FREE_BYTES = 256

_HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


class RoundedTensor(HeldTensor):
    """A 16-bit float result. The next fold reads `wide`, so that a chain rounds only once."""

    def __init__(self, rounded: Array, wide: Array) -> None:
        super().__init__(np.asarray(rounded, order="C"))
        self.wide = wide


class Folder:
    def __init__(self, model: ir.Model) -> None:
        weights = (value.const_value for value in model.graph.initializers.values())
        self._allowance = MODEL_GROWTH + sum(byte_size(t) for t in weights if t is not None)

    def from_shapes(self, node: ir.Node) -> list[ir.TensorProtocol] | None:
        """The result of shape arithmetic whose every element is known."""
        if len(node._outputs) != 1:
            return None
        dtype, _, elements = fact = fact_of(node._outputs[0])
        if elements is None or not all(isinstance(element, int) for element in elements):
            return None
        assert isinstance(dtype, ir.DataType)
        return [tensor_from(np.array(elements, dtype.numpy()).reshape(_static(fact) or ()))]

    def from_constants(self, node: ir.Node, opset: int) -> list[ir.TensorProtocol] | None:
        """The results of a pure standard op whose inputs are constants, if they may be stored."""
        if subgraphs(node) or any(a.is_ref() for a in node.attributes.values()):
            return None
        sources = {v: t for v in node.inputs if v is not None and (t := tensor_of(v)) is not None}
        facts = [fact_of(value) for value in node.outputs if value.name != ""]
        if not sources or not facts or not all(isinstance(f.type, ir.DataType) for f in facts):
            return None
        if _widens_quantized(node, next(iter(sources.values()))):
            return None
        read = sum(map(byte_size, sources.values()))
        expected = _bytes(facts)
        if expected is None and not has_trait(node, Trait.DATA_SHAPED):
            return None
        freed = sum(byte_size(t) for value, t in sources.items() if reader_count(value) == 1)
        if expected is not None and not self._affords(expected, read, freed):
            return None

        inputs = [None if value is None else array_of(value) for value in node.inputs]
        wide = evaluate(node, opset, _widened(node, sources, inputs))
        if wide is None:
            return None
        results = list(map(_narrowed, node.outputs, wide))
        if not all(map(_as_inferred, node.outputs, results)):
            return None
        if not has_trait(node, Trait.MOVES) and _non_finite(results) > _non_finite(inputs):
            return None
        tensors = [
            tensor_from(result) if result is exact else RoundedTensor(result, exact)
            for result, exact in zip(results, wide, strict=True)
        ]
        written = sum(map(byte_size, tensors))
        if not self._affords(written, read, freed):
            return None
        if written > FREE_BYTES:
            self._allowance -= written - freed
        return tensors

    def _affords(self, written: int, read: int, freed: int) -> bool:
        if written <= max(FREE_BYTES, freed):
            return True
        return written <= read + NODE_GROWTH and written - freed <= self._allowance


def _widened(
    node: ir.Node, sources: Mapping[ir.Value, ir.TensorProtocol], inputs: list[Array | None]
) -> list[Array | None]:
    rounded = any(isinstance(tensor, RoundedTensor) for tensor in sources.values())
    widens = node.op_type == "Cast" and node.outputs[0].dtype in (
        ir.DataType.FLOAT,
        ir.DataType.DOUBLE,
    )
    if (has_trait(node, Trait.CONVERTS) and not widens) or (
        has_trait(node, Trait.MOVES) and not rounded
    ):
        return inputs
    widened = list(inputs)
    for index, (value, array) in enumerate(zip(node.inputs, inputs, strict=True)):
        if value is not None and array is not None and (tensor := sources[value]).dtype in _HALVES:
            widened[index] = (
                tensor.wide if isinstance(tensor, RoundedTensor) else array.astype(np.float32)
            )
    return widened


def _narrowed(value: ir.Value, result: Array) -> Array:
    if value.dtype in _HALVES and getattr(result, "dtype", None) == np.float32:
        with np.errstate(over="ignore"):
            return result.astype(value.dtype.numpy())
    return result


def _static(fact: Fact) -> tuple[int, ...] | None:
    if fact.shape is None:
        return None
    sizes = tuple(size for size in fact.shape if isinstance(size, int))
    return sizes if len(sizes) == len(fact.shape) else None


def _bytes(facts: Sequence[Fact]) -> int | None:
    total = 0
    for fact in facts:
        shape = _static(fact)
        if shape is None or not isinstance(fact.type, ir.DataType):
            return None
        bits = 8 if fact.type == ir.DataType.STRING else fact.type.bitwidth
        total += math.prod(shape) * bits // 8
    return total


def _widens_quantized(node: ir.Node, source: ir.TensorProtocol) -> bool:
    if has_trait(node, Trait.DEQUANTIZES):
        return True
    target = node.outputs[0].dtype
    if not has_trait(node, Trait.CONVERTS | Trait.ROUNDS_ONCE) or target is None:
        return False
    if {source.dtype, target} & {ir.DataType.BOOL, ir.DataType.STRING}:
        return False
    return (
        source.dtype.bitwidth <= 8 < target.bitwidth and len(source.shape) > 1 and source.size > 1
    )


def _as_inferred(value: ir.Value, result: object) -> bool:
    if value.name == "":
        return True
    if not isinstance(result, np.ndarray) or value.dtype is None:
        return False
    if _static(fact_of(value)) not in (None, result.shape):
        return False
    if value.dtype == ir.DataType.STRING:
        return result.dtype.kind in "OSU"
    return bool(result.dtype == value.dtype.numpy())


def _non_finite(arrays: Sequence[Array | None]) -> int:
    """2 if any array holds an infinity, else 1 if any holds a NaN, else 0."""
    floats = [a for a in arrays if a is not None and a.dtype.kind in "fV"]
    odd = [array for array in floats if not np.isfinite(array).all()]
    return 2 if any(np.isinf(array).any() for array in odd) else 1 if odd else 0
