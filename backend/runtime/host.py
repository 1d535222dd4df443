"""Operations that have no kernel run in ONNX Runtime, with its optimisations off."""

import ctypes
import os
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakSet

import numpy as np
import onnx
import onnx_ir as ir

from rewrite.backend.body import Array
from rewrite.backend.runtime.program import Operation, Program, Slot
from rewrite.engine.io.kept import type_proto
from rewrite.engine.ort import plain_options, plain_session
from rewrite.engine.resources import is_out_of_memory
from rewrite.grammar.errors import RewriteError

# Past this, constants are fed like inputs: a serialized model cannot hold 2 GB.
MAX_EMBEDDED_BYTES = 1 << 30
# Such as "/src/math.h:540 void ns::Iterator::Init(int, int) const [with T = float] ".
_SOURCE_LOCATION = re.compile(
    r"\S+\.(?:cc|h|cpp):\d+ (?:[\w:<>,&* ]+\([^()]*\)(?: const)? (?:\[with [^]]*\] )?)?"
)
_threaded: "WeakSet[HostRun]" = WeakSet()


class HostRun:
    """The operations from `start` up to `end` as one ONNX Runtime session."""

    def __init__(self, program: Program, start: int, end: int, threads: int) -> None:
        self.operations = program.operations[start:end]
        self._header = program.header
        self._threads = threads
        reads = dict.fromkeys(slot for op in self.operations for slot in op.reads)
        self._reads = [slot for slot in reads if slot.made_at < start]
        made = [slot for op in self.operations for slot in op.writes]
        self._outputs = [slot for slot in made if slot.last_use >= end]
        self._names = [slot.name for slot in self._outputs]
        self._opened: tuple[Any, list[Slot]] | None = None
        if threads > 1:
            _threaded.add(self)

    def run(self, values: dict[Slot, Any]) -> None:
        if not self._outputs:
            return
        try:
            session, inputs = self._opened = self._opened or self._open(values)
            feeds = {s.name: s.constant.constant if s.constant else values[s] for s in inputs}
            results = session.run(self._names, feeds)
        except Exception as error:  # ONNX Runtime's errors share no other root
            kind = MemoryError if is_out_of_memory(error) else RewriteError
            raise kind(self._explain(error)) from error
        values.update(zip(self._outputs, results, strict=True))

    def abandon(self) -> None:
        """Leak a session whose threads were lost in a fork: freeing it would wait for them."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._opened))
        self._opened = None

    def _open(self, values: Mapping[Slot, Any]) -> tuple[Any, list[Slot]]:
        model = onnx.ModelProto()
        model.CopyFrom(self._header)
        graph = model.graph
        graph.name = "host"
        inputs, room = [], MAX_EMBEDDED_BYTES
        for slot in self._reads:
            array = slot.constant.constant if slot.constant else None
            if slot.tensor is not None:
                graph.initializer.append(slot.tensor)
                graph.initializer[-1].name = slot.name
            elif array is not None and array.nbytes <= room:
                room -= array.nbytes
                graph.initializer.append(onnx.numpy_helper.from_array(array, slot.name))
            else:
                inputs.append(slot)
                kind = _type_of(slot, values[slot] if array is None else array)
                graph.input.add(name=slot.name, type=kind)
        for number, operation in enumerate(self.operations):
            node = graph.node.add()
            node.CopyFrom(operation.proto)
            node.name = f"#{number}#"
            node.input[:] = [slot.name if slot else "" for slot in operation.inputs]
            node.output[:] = [slot.name if slot else "" for slot in operation.outputs]
        for name in self._names:
            graph.output.add(name=name)
        options = plain_options(self._threads)
        # Its threads must not spin on the cores that the next native dispatch needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.enable_cpu_mem_arena = False  # an arena for each run would hoard memory
        return plain_session(model.SerializeToString(), options=options), inputs

    def _explain(self, error: Exception) -> str:
        """ONNX Runtime's complaint, about the user's node and without its source locations."""
        text = " ".join(str(error).split())
        number = re.search(r"#(\d+)#", text)
        index = int(number[1]) if number else 0
        operation = self.operations[min(index, len(self.operations) - 1)]
        text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)
        text = text.rpartition("Status Message: ")[2].replace(f"#{index}#", operation.call.name)
        text = _SOURCE_LOCATION.sub("", text)
        if number is None and len({op.call for op in self.operations}) > 1:
            return f"ONNX Runtime cannot run the nodes from '{operation.call.name}' on: {text}"
        return f"node '{operation.call.name}' ({operation.proto.op_type}): {text}"


def _after_fork() -> None:
    for run in _threaded:
        run.abandon()


os.register_at_fork(after_in_child=_after_fork)


def evaluate(operation: Operation, arrays: Sequence[Array | None]) -> list[Array] | None:
    """One pure operation's results, at plan time. None if it fails."""
    dtypes = tuple(None if array is None else array.dtype for array in arrays)
    feeds = {f"x{n}": array for n, array in enumerate(arrays) if array is not None}
    node = operation.proto.SerializeToString()
    try:
        session = _evaluator(node, operation.opset, dtypes, len(operation.outputs))
        return list(session.run(None, feeds))
    except Exception:  # the host will meet the same failure, and report it
        return None


@lru_cache(maxsize=256)
def _evaluator(
    text: bytes, opset: int, dtypes: tuple[np.dtype[Any] | None, ...], outputs: int
) -> Any:
    node = onnx.NodeProto.FromString(text)
    node.input[:] = ["" if dtype is None else f"x{n}" for n, dtype in enumerate(dtypes)]
    node.output[:] = [f"y{n}" for n in range(outputs)]
    model = onnx.ModelProto(ir_version=10, opset_import=[onnx.helper.make_opsetid("", opset)])
    model.graph.node.append(node)
    for name, dtype in zip(node.input, dtypes, strict=True):
        if dtype is not None:
            model.graph.input.add(name=name, type=_tensor_type(dtype))
    for name in node.output:
        model.graph.output.add(name=name)
    return plain_session(model.SerializeToString())


def _type_of(slot: Slot, value: Any) -> onnx.TypeProto:
    if slot.type is not None:
        kind = type_proto(slot.type)
        if isinstance(slot.type, ir.TensorType) and slot.sizes is not None:
            ir.serde.serialize_shape_into(kind, ir.Shape(slot.sizes))
        return kind
    if isinstance(value, list):
        return onnx.helper.make_sequence_type_proto(_tensor_type(value[0].dtype))
    return _tensor_type(value.dtype)


def _tensor_type(dtype: np.dtype[Any]) -> onnx.TypeProto:
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(dtype), None)
