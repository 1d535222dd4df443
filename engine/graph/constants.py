"""Which values are constants, and their contents."""

import math
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

_LITERALS: dict[str, tuple[ir.AttributeType, type]] = {
    "value": (ir.AttributeType.TENSOR, object),
    "value_float": (ir.AttributeType.FLOAT, np.float32),
    "value_floats": (ir.AttributeType.FLOATS, np.float32),
    "value_int": (ir.AttributeType.INT, np.int64),
    "value_ints": (ir.AttributeType.INTS, np.int64),
    "value_string": (ir.AttributeType.STRING, object),
    "value_strings": (ir.AttributeType.STRINGS, object),
}


class _FixedShape(ir.Shape):
    __slots__ = ("_sizes",)

    def __init__(self, sizes: tuple[int, ...]) -> None:
        super().__init__(sizes, frozen=True)
        self._sizes = sizes

    def numpy(self) -> tuple[int, ...]:
        return self._sizes


class HeldTensor(ir.Tensor[Array]):
    """A read-only numpy array. `ir.Tensor` spends ten times as long on checks as on the rest."""

    __slots__ = ("_nbytes",)

    def __init__(self, array: Array) -> None:
        self._raw = array = array.view()
        array.setflags(write=False)
        self._dtype, self._shape, self._nbytes = _header(array.dtype, array.shape)
        self._name = self._doc_string = self._metadata = self._metadata_props = None

    @property
    def nbytes(self) -> int:
        return self._nbytes

    def tobytes(self) -> bytes:
        return self._raw.tobytes() if self._raw.dtype.isbuiltin == 1 else super().tobytes()


class SparseTensor(ir.LazyTensor):
    """Dense to whatever reads it, as in ONNX Runtime, and sparse again when it is saved."""

    def __init__(self, values: Array, indices: Array, dims: tuple[int, ...]) -> None:
        """Raises ValueError or TypeError. `indices` are flat positions, or rows of coordinates."""
        columns = tuple(indices.T) if indices.ndim == 2 else (indices,)
        places = np.ravel_multi_index(columns, dims if indices.ndim == 2 else (math.prod(dims),))
        if places.shape != values.shape:
            raise ValueError(f"it has {values.size} values for {places.size} indices")

        def dense() -> ir.TensorProtocol:
            array = np.full(dims, b"" if values.dtype == object else 0, values.dtype)
            array.flat[places] = values
            return tensor_from(array)

        self.values, self.indices = tensor_from(values), tensor_from(indices)
        self.in_node = False  # else it came as an initializer
        super().__init__(dense, dtype=self.values.dtype, shape=ir.Shape(dims, frozen=True))


@lru_cache(maxsize=1024)
def _header(kind: np.dtype[Any], sizes: tuple[int, ...]) -> tuple[ir.DataType, ir.Shape, int]:
    dtype = ir.DataType.from_numpy(kind)
    return dtype, _FixedShape(sizes), (math.prod(sizes) * dtype.bitwidth + 7) // 8


def tensor_of(value: ir.Value) -> ir.TensorProtocol | None:
    """The tensor of a constant, unread. An initializer that callers may override has none."""
    if (tensor := value._const_value) is not None:
        return None if value._is_graph_input else tensor
    node = value._producer
    if node is None or node._op_type != "Constant" or node.domain or len(node.attributes) != 1:
        return None
    (attribute,) = node.attributes.values()
    return literal_tensor(attribute)


def literal_tensor(attribute: ir.Attr) -> ir.TensorProtocol | None:
    """The tensor that this attribute of a Constant node stands for."""
    if attribute.is_ref() or _LITERALS.get(attribute.name, (None,))[0] is not attribute.type:
        return None
    if attribute.name == "value":
        tensor: ir.TensorProtocol = attribute.value  # `as_tensor` checks the protocol, slowly
        return tensor
    return tensor_from(np.array(attribute.value, _LITERALS[attribute.name][1]))


def array_of(value: ir.Value) -> Array | None:
    """The contents of a constant, read-only."""
    tensor = tensor_of(value)
    if tensor is None:
        return None
    array: Array = tensor.numpy()
    if type(tensor) is not HeldTensor:
        array = array.view()
        array.setflags(write=False)
    return array


def tensor_from(array: Array) -> ir.TensorProtocol:
    if array.dtype.kind in "OSU":
        items = [item.encode() if isinstance(item, str) else bytes(item) for item in array.flat]
        return ir.StringTensor(items, shape=ir.Shape(array.shape))
    return HeldTensor(np.asarray(array, order="C"))


def byte_size(tensor: ir.TensorProtocol) -> int:
    """What it takes in a file."""
    if type(tensor) is SparseTensor:
        return byte_size(tensor.values) + tensor.indices.nbytes
    if tensor.dtype == ir.DataType.STRING:
        return sum(len(item) + 1 for item in tensor.numpy().flat)
    return tensor.nbytes
