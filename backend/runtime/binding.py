"""Inputs and outputs that are bound before a run, as with ONNX Runtime's `IOBinding`."""

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from rewrite.backend.body import Array
from rewrite.backend.runtime.signature import Signature
from rewrite.engine.ort import ort
from rewrite.grammar.errors import RewriteError

Binder: Any = ort.IOBinding


class Binding(Binder):  # type: ignore[misc]
    """An input is read when the run starts. An output with memory of its own is copied there."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, Any] = {}  # each with its OrtValue or array, if it has memory
        self._results: list[Any] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self.signature.check_inputs([name])
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _check_device(name, device_type)
        self.bind_cpu_input(name, _array_at(name, buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        self.signature.wanted([name])
        self._outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _check_device(name, device_type)
        place = None if buffer_ptr is None else _array_at(name, buffer_ptr, element_type, shape)
        self.bind_ortvalue_output(name, place)

    def fill(self, run: Callable[[list[str], dict[str, Any]], list[Any]]) -> None:
        if not self._outputs:
            raise RewriteError("no output is bound")
        results = run(list(self._outputs), self._inputs)
        pairs = zip(self._outputs.items(), results, strict=True)
        self._results = [_stored(name, place, result) for (name, place), result in pairs]

    def get_outputs(self) -> list[Any]:
        wrap = ort.OrtValue.ortvalue_from_numpy
        return [wrap(each) if isinstance(each, np.ndarray) else each for each in self._results]

    def get_outputs_as_ortvaluevector(self) -> Any:
        """Its values are valid until the next run."""
        vector = ort.capi.onnxruntime_pybind11_state.OrtValueVector()
        for value in self.get_outputs():
            vector.push_back(value._ortvalue)
        return vector

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [np.array(value.numpy()) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs, self._results = {}, []

    def synchronize_inputs(self) -> None:
        """The CPU has nothing to wait for."""

    synchronize_outputs = synchronize_inputs


def _stored(name: str, place: Any, result: Array) -> Any:
    if place is None:
        return result
    array = place
    if isinstance(place, ort.OrtValue):
        array = _array_at(name, place.data_ptr(), place.element_type(), place.shape())
    if (array.dtype, array.shape) != (result.dtype, result.shape):
        have, bound = (f"{each.dtype}{list(each.shape)}" for each in (result, array))
        raise RewriteError(f"output '{name}' is {have}, but is bound to memory for {bound}")
    array[...] = result
    return place


def _check_device(name: str, device: str) -> None:
    if device != "cpu":
        raise RewriteError(f"'{name}' cannot be bound on {device!r}: a Session runs on the CPU")


def _array_at(name: str, pointer: int, kind: Any, shape: Sequence[int] | None) -> Array:
    """`kind` is numpy's type or ONNX's number for it."""
    if kind is None or shape is None or min(shape, default=0) < 0:
        raise RewriteError(f"the memory for '{name}' needs an element type and a shape")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind) if isinstance(kind, int) else np.dtype(kind)
    size = math.prod(shape) * dtype.itemsize
    if size and not pointer:
        raise RewriteError(f"the memory for '{name}' is a null pointer")
    memory: Any = (ctypes.c_char * size).from_address(pointer)
    return np.ndarray(shape, dtype, memory)
