"""A model's inputs and outputs, and the checks on what a caller gives for them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from rewrite.engine.graph.sizes import shape_of
from rewrite.engine.graph.symbols import Size
from rewrite.engine.io.kept import type_name, type_proto
from rewrite.engine.ort import ort
from rewrite.grammar.errors import RewriteError, did_you_mean

_NUMERIC = re.compile(r"tensor\((bool|float|float16|double|u?int(8|16|32|64))\)")


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, described as ONNX Runtime describes it."""

    name: str
    type: str  # such as "tensor(float)"
    shape: list[int | str | None]


@dataclass(frozen=True)
class Metadata:
    """What a model says of itself, under ONNX Runtime's names."""

    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 2**63 - 1  # which stands for none
    custom_metadata_map: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def of(model: ir.Model) -> "Metadata":
        graph, version = model.graph, model.model_version
        texts = model.producer_name, graph.name, model.domain, model.doc_string, graph.doc_string
        producer, name, domain, doc, graph_doc = (text or "" for text in texts)
        version = Metadata.version if version is None else version
        return Metadata(producer, name, domain, doc, graph_doc, version, dict(model.metadata_props))


def describe(value: ir.Value) -> NodeArg:
    sizes = (dim if isinstance(dim, int) else dim.value for dim in value.shape or ())
    shape = [None if isinstance(size, int) and size < 0 else size for size in sizes]
    if len(inferred := shape_of(value) or ()) == len(shape):
        shape = list(map(_better_known, shape, inferred))
    kind = "unknown" if value.type is None else type_name(type_proto(value.type))
    return NodeArg(value.name or "", kind, shape)


def _better_known(declared: int | str | None, inferred: Size) -> int | str | None:
    """Libraries read an embedding's width from an output that only gives it a name."""
    if isinstance(inferred, int):
        return inferred
    return inferred.name if declared is None else declared


def for_a_caller(constant: NDArray[Any]) -> NDArray[Any]:
    """A copy, with text in place of bytes."""
    array = np.array(constant)
    if array.dtype.kind in "OS":
        texts = [x.decode(errors="replace") if isinstance(x, bytes) else x for x in array.flat]
        return np.array(texts, object).reshape(array.shape)
    return array


@dataclass
class Parameter:
    """What one input accepts."""

    arg: NodeArg
    dtype_name: str | None  # None for a sequence, a map or an optional, which the host checks
    sizes: Sequence[int | str] | None  # those of one name must be equal
    default: NDArray[Any] | None
    required: bool

    def __post_init__(self) -> None:
        self.dtype = ir.DataType[self.dtype_name].numpy() if self.dtype_name else None
        fixed = self.sizes is not None and all(isinstance(size, int) for size in self.sizes)
        self.fixed_shape = tuple(self.sizes or ()) if fixed else None

    @staticmethod
    def of(value: ir.Value) -> "Parameter":
        dtype = value.type.dtype.name if isinstance(value.type, ir.TensorType) else None
        shape = shape_of(value)
        sizes = (
            None
            if shape is None
            else [
                size if isinstance(size, int) else size.name or f"size {axis} of '{value.name}'"
                for axis, size in enumerate(shape)
            ]
        )
        default = None if value.const_value is None else for_a_caller(value.const_value.numpy())
        required = default is None and not isinstance(value.type, ir.OptionalType)
        return Parameter(describe(value), dtype, sizes, default, required)

    def checked(self, given: Any, named: dict[int | str, tuple[int, str]]) -> Any:
        """`given` as an array. `named` gathers the sizes that the inputs so far have settled."""
        if self.dtype is None:
            return given
        array = given if type(given) is np.ndarray else self._array(given)
        if array.dtype != self.dtype and not (self.dtype.kind == "O" and array.dtype.kind in "SU"):
            raise self._error(f"must be {self.dtype}, not {array.dtype}")
        if self.sizes is None or array.shape == self.fixed_shape:
            return array
        pairs = list(zip(self.sizes, array.shape, strict=False))
        if array.ndim != len(self.sizes) or any(isinstance(a, int) and a != b for a, b in pairs):
            wanted = ", ".join("?" if size is None else str(size) for size in self.arg.shape)
            raise self._error(f"must have the shape [{wanted}], not {list(array.shape)}")
        # The rules have taken sizes of one name to be equal.
        for size, actual in pairs:
            settled, where = named.setdefault(size, (actual, self.arg.name))
            if settled != actual:
                raise self._error(f"has {size} = {actual}, but input '{where}' has {settled}")
        return array

    def _array(self, given: Any) -> Any:
        if isinstance(given, np.ndarray | np.generic):
            return np.asarray(given)
        if not isinstance(given, list | tuple):
            if isinstance(given, ort.OrtValue):
                return given.numpy()
            raise self._error(f"must be a numpy array, not {type(given).__name__}")
        try:
            return np.array(given, self.dtype)
        except (ValueError, TypeError, OverflowError) as error:
            raise self._error(f"is not an array of {self.dtype}: {error}") from error

    def _error(self, text: str) -> RewriteError:
        return RewriteError(f"input '{self.arg.name}' {text}")


@dataclass
class Signature:
    inputs: dict[str, Parameter] = field(default_factory=dict)
    outputs: list[NodeArg] = field(default_factory=list)
    metadata: Metadata = field(default_factory=Metadata)

    def __post_init__(self) -> None:
        self._output_names = [output.name for output in self.outputs]
        self._dtypes = [(name, each.dtype) for name, each in self.inputs.items()]
        first: dict[int | str, tuple[str, int]] = {}
        self._ties = [
            (name, axis, *first[size])
            for name, each in self.inputs.items()
            for axis, size in enumerate(each.sizes or ())
            if isinstance(size, str) and first.setdefault(size, (name, axis)) != (name, axis)
        ]

    @staticmethod
    def of(model: ir.Model) -> "Signature":
        inputs = {value.name or "": Parameter.of(value) for value in model.graph.inputs}
        return Signature(inputs, list(map(describe, model.graph.outputs)), Metadata.of(model))

    @cached_property
    def is_numeric(self) -> bool:
        """Whether all inputs and outputs are tensors of numpy's own types."""
        ends = [*(each.arg for each in self.inputs.values()), *self.outputs]
        return all(_NUMERIC.fullmatch(each.type) for each in ends)

    def is_usual(self, feeds: Any) -> bool:
        """Whether they are just an array of the right dtype for each input. Quick."""
        if type(feeds) is not dict or len(feeds) != len(self._dtypes):
            return False
        for name, dtype in self._dtypes:
            if type(array := feeds.get(name)) is not np.ndarray or array.dtype != dtype:
                return False
        return True

    def sizes_agree(self, usual: Mapping[str, NDArray[Any]]) -> bool:
        """Whether the sizes that share a name are equal. Quick."""
        try:
            for name, axis, other, its_axis in self._ties:
                if usual[name].shape[axis] != usual[other].shape[its_axis]:
                    return False
        except IndexError:
            return False
        return True

    def check_inputs(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.inputs:
                raise _unknown("input", name, list(self.inputs))

    def arguments(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """A checked value for every input."""
        if not isinstance(feeds, Mapping):
            raise RewriteError(f"inputs are a dict of arrays by name, not {type(feeds).__name__}")
        self.check_inputs(feeds)
        named: dict[int | str, tuple[int, str]] = {}
        arguments = {}
        for name, parameter in self.inputs.items():
            if name in feeds:
                arguments[name] = parameter.checked(feeds[name], named)
            elif parameter.required:
                raise RewriteError(f"input '{name}' is missing")
            else:
                arguments[name] = parameter.default
        return arguments

    def wanted(self, names: Any) -> Sequence[str]:
        """The outputs that a caller asks for; all of them for None or an empty list."""
        if names is None:
            return self._output_names
        if not isinstance(names, (list, tuple)):
            if isinstance(names, str | Mapping) or not isinstance(names, Iterable):
                raise RewriteError(f"output names are a list or None, not {type(names).__name__}")
            names = list(names)
        for name in names:
            if name not in self._output_names:
                raise _unknown("output", name, self._output_names)
        return names or self._output_names


def _unknown(kind: str, name: object, names: list[str]) -> RewriteError:
    hint = did_you_mean(str(name), names) or f"; it has {', '.join(map(repr, names)) or 'none'}"
    return RewriteError(f"the model has no {kind} {name!r}{hint}")
