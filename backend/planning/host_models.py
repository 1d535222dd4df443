"""Models for ONNX Runtime: some of the operations, or all."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir

from rewrite.backend.body import Array
from rewrite.backend.planning.operations import Operation, Operations, Site, Slot
from rewrite.backend.planning.tracing import Trace
from rewrite.backend.runtime.executable import WholeModel
from rewrite.backend.runtime.host_optimisers import LAYOUTS
from rewrite.backend.sizes import is_fixed
from rewrite.engine.graph.constants import byte_size, tensor_from
from rewrite.engine.graph.walk import subgraphs
from rewrite.engine.io.encode import describe_tensor, embed
from rewrite.engine.io.files import to_proto
from rewrite.engine.io.kept import type_proto
from rewrite.engine.ops.call import Opaque, Undecided, is_plain
from rewrite.engine.ops.pools import Pool
from rewrite.engine.ops.registry import call_of, entry_of
from rewrite.engine.verify.oracle import weight_bytes, why_refused

# Past this, constants are fed like inputs: a serialized model cannot hold 2 GB.
MAX_EMBEDDED_BYTES = 1 << 30


@dataclass(frozen=True)
class HostModel:
    build: Callable[[], tuple[bytes, dict[str, Array]]]  # the model, and the constants to feed it
    inputs: list[Slot]
    outputs: list[Slot]
    operations: list[Operation]  # node i is named "#i#"
    shown: list[Operation]  # without the views and the shape arithmetic between them
    withheld: Sequence[str]  # optimisers


def host_model(
    operations: Operations, trace: Trace, start: int, end: int, hosted: Collection[Site]
) -> HostModel:
    """It gives what is needed later, and what tells a size."""

    def is_constant(slot: Slot) -> bool:
        value = trace.values.get(slot)
        return slot.tensor is not None or bool(
            value and (value.constant is not None or value.blocks)
        )

    made = [slot for each in operations.listed[start:end] for slot in each.writes]
    later = (s for s in made if s.last_use >= end and not trace.is_known(trace.values.get(s)))
    sizing = (s for s in made if s in trace.entering and not is_fixed(*trace.entering[s] or [None]))
    outputs = list(dict.fromkeys([*later, *sizing]))
    needed, run = dict.fromkeys(outputs), list[Operation]()
    for operation in reversed(operations.listed[start:end]):
        if any(slot in needed and not is_constant(slot) for slot in operation.writes):
            run.append(operation)
            needed.update(dict.fromkeys(operation.reads))
    run.reverse()
    inputs = [slot for slot in needed if slot.made_at < start and not is_constant(slot)]

    def build() -> tuple[bytes, dict[str, Array]]:
        model = onnx.ModelProto(ir_version=max(operations.model.ir_version, 4))
        for domain, version in operations.opsets.items():
            model.opset_import.add(domain=domain, version=version)
        if not all(operation.is_plain for operation in run):
            functions = operations.model.functions.values()
            model.functions.extend(map(ir.serde.serialize_function, functions))
        graph, fed, room = model.graph, {}, MAX_EMBEDDED_BYTES
        graph.name = "host"
        for slot in filter(is_constant, needed):
            tensor = slot.tensor or tensor_from(trace.array(slot))
            if (
                tensor.dtype != ir.DataType.STRING
                and is_plain(tensor.dtype.numpy())
                and tensor.nbytes > room
            ):
                fed[slot.name] = tensor.numpy()
                graph.input.add(name=slot.name, type=_declared(slot))
            else:
                room -= byte_size(tensor)
                embed(tensor, describe_tensor(tensor, slot.name, graph.initializer.add()))
        for slot in inputs:
            graph.input.add(name=slot.name, type=_declared(slot))
        for number, operation in enumerate(run):
            node = graph.node.add()
            ir.serde.serialize_node_into(node, operation.node)
            node.name = f"#{number}#"
            node.input[:] = [slot.name if slot else "" for slot in operation.inputs]
            node.output[:] = [slot.name if slot else "" for slot in operation.outputs]
        for slot in outputs:
            graph.output.add(name=slot.name)
        return model.SerializeToString(), fed

    shown, nodes = [each for each in run if each.site in hosted], [each.node for each in run]
    return HostModel(build, inputs, outputs, run, shown, _withheld(operations.model, nodes))


def whole_model(model: ir.Model, below: float) -> WholeModel | None:
    """None if ONNX Runtime lacks a kernel for it, or cannot be given it in one piece."""
    if weight_bytes(model) > MAX_EMBEDDED_BYTES or "NOT_IMPLEMENTED" in why_refused(model):
        return None
    nodes = [(n.name or n.op_type, n.op_type) for n in model.graph if n.op_type != "Constant"]
    serialized = np.frombuffer(to_proto(model).SerializeToString(), np.uint8)
    return WholeModel(serialized, nodes, below, _withheld(model, model.graph))


def _withheld(model: ir.Model, nodes: Iterable[ir.Node]) -> Sequence[str]:
    """The optimisers to leave out, if a pool is not known to be clear of its corners."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        pending += (inner for body in subgraphs(node) for inner in body)
        pending += model.functions.get(node.op_identifier()) or ()
        if issubclass(entry_of((node.domain, node.op_type)), Pool):
            try:
                if None in call_of(node, model.opset_imports.get(node.domain)).result():
                    return LAYOUTS
            except (Opaque, Undecided):
                return LAYOUTS
    return ()


def _declared(slot: Slot) -> onnx.TypeProto:
    assert slot.type is not None
    kind = type_proto(slot.type)
    if slot.dtype is not None and slot.shape is not None and slot.is_certain:
        sizes = [size if isinstance(size, int) else None for size in slot.shape]
        ir.serde.serialize_shape_into(kind, ir.Shape(sizes))
    return kind
