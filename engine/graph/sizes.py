"""What is known about a value: its type, its shape and, for shape arithmetic, its elements.

Read shapes with `shape_of`. `value.shape` is what gets saved: it cannot tell two unnamed sizes
apart, and on a graph's inputs and outputs it stays as the model declared it, right or wrong.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import onnx_ir as ir

from rewrite.engine.graph.constants import tensor_of
from rewrite.engine.graph.symbols import Size, Symbol, same

__all__ = [
    "UNKNOWN",
    "Dims",
    "Fact",
    "KnownShape",
    "Size",
    "Symbol",
    "elements_of",
    "fact_of",
    "record",
    "same",
    "shape_of",
    "tensor_fact",
]

# The longest vectors whose elements are followed. int32 is short because biases are int32 too.
TRACKED_LENGTH = {ir.DataType.INT64: 1024, ir.DataType.INT32: 16, ir.DataType.BOOL: 16}

Dims: TypeAlias = tuple[Size, ...]


class Fact(NamedTuple):
    """`type` is a tensor's dtype, or the whole type of a sequence or an optional."""

    type: ir.DataType | ir.TypeProtocol | None = None
    shape: Dims | None = None
    elements: Dims | None = None


UNKNOWN = Fact()


class KnownShape(ir.Shape):
    """A shape as it is saved, which also carries what inference has proved."""

    __slots__ = ("elements", "fact", "sizes")

    def __init__(self, saved: ir.Shape, sizes: Dims | None, elements: Dims | None) -> None:
        denotations = [saved.get_denotation(axis) for axis in range(len(saved))]
        super().__init__(saved.dims, denotations, frozen=True)
        self.sizes = sizes
        self.elements = elements
        self.fact = Fact(None, sizes, elements)  # the last one asked for


def shape_of(value: ir.Value) -> list[Size] | None:
    """The sizes of a tensor, or None if even its rank is unknown."""
    shape = value._shape
    sizes = shape.sizes if type(shape) is KnownShape else fact_of(value).shape
    return None if sizes is None else list(sizes)


def elements_of(value: ir.Value) -> list[Size] | None:
    """The contents of an integer scalar or vector that is constant or computed from shapes."""
    elements = fact_of(value).elements
    if elements is not None:
        return list(elements)
    tensor = tensor_of(value)
    if tensor is None or len(tensor.shape) > 1 or not tensor.dtype.is_integer():
        return None
    return [int(element) for element in tensor.numpy().flat]


def fact_of(value: ir.Value) -> Fact:
    whole, shape = value._type, value._shape
    kind = whole._dtype if type(whole) is ir.TensorType else whole
    if type(shape) is KnownShape:
        fact = shape.fact
        if fact.type is not kind:
            fact = shape.fact = Fact(kind, shape.sizes, shape.elements)
        return fact
    tensor = tensor_of(value)
    if tensor is not None:
        return tensor_fact(tensor)
    if shape is None or not (kind is None or isinstance(kind, ir.DataType)):
        return Fact(kind)
    sizes = tuple(declared_size(dim) for dim in shape)
    value.shape = KnownShape(shape, sizes, None)  # an unnamed size must stay the same unknown
    return Fact(kind, sizes)


def declared_size(dim: int | ir.SymbolicDim) -> Size:
    if isinstance(dim, int):
        return dim if dim >= 0 else Symbol.fresh()
    return Symbol.named(dim.value) if dim.value else Symbol.fresh()


def tensor_fact(tensor: ir.TensorProtocol) -> Fact:
    dtype, shape = tensor.dtype, tuple(tensor.shape.numpy())
    if dtype in TRACKED_LENGTH and is_tracked(dtype, shape):
        return Fact(dtype, shape, tuple(map(int, tensor.numpy().flat)))
    return Fact(dtype, shape)


def is_tracked(dtype: object, shape: Sequence[Size | None] | None) -> bool:
    """Whether the elements of such a tensor are followed."""
    if not isinstance(dtype, ir.DataType) or dtype not in TRACKED_LENGTH or shape is None:
        return False
    match shape:
        case []:
            return True
        case [int(length)]:
            return length <= TRACKED_LENGTH[dtype]
    return False


def record(value: ir.Value, fact: Fact, keep_declared: bool = False) -> None:
    """Store `fact` on `value`. Inputs and outputs of graphs keep what they declare."""
    keep_declared = keep_declared or value._is_graph_output or value._is_graph_input
    kind, sizes, elements = fact
    if not isinstance(kind, ir.DataType):
        if kind is not None and (value._type is None or not keep_declared):
            value._type = kind
    elif value._type is None or (value._type.dtype != kind and not keep_declared):
        value._type = ir.TensorType(kind)
    if keep_declared and value._shape is not None:
        value._shape = KnownShape(value._shape, sizes, elements)
    else:
        value._shape = None if sizes is None else _shared_shape(sizes, elements)


@lru_cache(maxsize=4096)
def _shared_shape(sizes: Dims, elements: Dims | None) -> KnownShape:
    saved = ir.Shape([size.name if isinstance(size, Symbol) else size for size in sizes])
    return KnownShape(saved, sizes, elements)
