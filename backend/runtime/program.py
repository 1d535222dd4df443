"""A lowered model as a flat list of operations, with all that does not depend on input shapes."""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx_ir as ir

from rewrite.backend.body import Value
from rewrite.backend.runtime.shapes import NATIVE_DTYPES, Form
from rewrite.engine.graph.constants import tensor_of
from rewrite.engine.graph.sizes import shape_of
from rewrite.engine.ops.call import Trait
from rewrite.engine.ops.schemas import at_opset

_NATIVE_TYPES = frozenset(map(ir.DataType.from_numpy, NATIVE_DTYPES))


@dataclass(eq=False)
class Slot:
    """A named value of the model."""

    name: str
    type: ir.TypeProtocol | None = None
    sizes: tuple[int | None, ...] | None = None  # those that are the same in every run
    constant: Value | None = None
    tensor: onnx.TensorProto | None = None  # a constant of a dtype that only the host has
    made_at: int = -1  # positions in `Program.operations`
    last_use: int = -1
    shaping: bool = False  # its contents may decide a shape

    def varying(self, rank: int) -> frozenset[int]:
        sizes = self.sizes if self.sizes is not None else (None,) * rank
        return frozenset(axis for axis, size in enumerate(sizes) if size is None)

    @property
    def is_constant(self) -> bool:
        return self.constant is not None or self.tensor is not None


@dataclass(frozen=True, eq=False)
class Operation:
    proto: onnx.NodeProto  # shared by the calls of a function, so its names mean nothing
    opset: int
    form: Form | None  # None: only the host understands it
    inputs: tuple[Slot | None, ...]
    outputs: tuple[Slot | None, ...]
    captures: tuple[Slot, ...]  # what its subgraphs read
    call: "Call"

    @property
    def reads(self) -> list[Slot]:
        return [slot for slot in (*self.inputs, *self.captures) if slot is not None]

    @property
    def writes(self) -> list[Slot]:
        return [slot for slot in self.outputs if slot is not None]


@dataclass(frozen=True, eq=False)
class Call:
    """A node of the main graph: one op, or a call of a fused function."""

    name: str
    op_type: str
    on_host: bool  # by the placement


@dataclass
class Program:
    operations: list[Operation] = field(default_factory=list)
    inputs: dict[str, Slot] = field(default_factory=dict)
    outputs: dict[str, Slot] = field(default_factory=dict)
    header: onnx.ModelProto = field(default_factory=onnx.ModelProto)  # opsets and functions


def is_native_type(kind: ir.TypeProtocol | None) -> bool:
    return isinstance(kind, ir.TensorType) and kind.dtype in _NATIVE_TYPES


def read_program(model: ir.Model, hosted: Collection[ir.Node] = ()) -> Program:
    """`hosted` are the nodes that the placement puts on the host."""
    reader = Reader(model)
    program = Program()
    program.inputs = {value.name or "": reader.slot(value) for value in model.graph.inputs}
    for node in model.graph:
        program.operations += reader.operations(node, node in hosted)
    program.outputs = {value.name or "": reader.slot(value) for value in model.graph.outputs}
    program.header.ir_version = max(model.ir_version, 4)
    for domain, version in reader.opsets.items():
        program.header.opset_import.add(domain=domain, version=version)
    if any(operation.form is None for operation in program.operations):
        program.header.functions.extend(map(ir.serde.serialize_function, model.functions.values()))
    _note_lifetimes(program)
    return program


class Reader:
    """Turns nodes into operations, and opens up the calls of functions."""

    def __init__(self, model: ir.Model, contents: bool = True) -> None:
        """Without `contents`, constants are marked as such but not read."""
        self.model = model
        self._contents = contents
        self.opsets = dict(model.opset_imports)
        self._slots: dict[ir.Value, Slot] = {}
        self._protos: dict[ir.Node, tuple[onnx.NodeProto, Form | None]] = {}
        self._forms: dict[bytes, Form | None] = {}
        self._serial = itertools.count()

    def slot(self, value: ir.Value) -> Slot:
        if value not in self._slots:
            slot = self._slots[value] = Slot(value.name or "", value.type)
            if (sizes := shape_of(value)) is not None:
                slot.sizes = tuple(size if isinstance(size, int) else None for size in sizes)
            fixed = value.is_initializer() and not value.is_graph_input()
            if fixed and value.const_value is not None:
                self._set_constant(slot, value.const_value)
        return self._slots[value]

    def operations(self, node: ir.Node, on_host: bool = False) -> list[Operation]:
        call = Call(node.name or node.op_type, node.op_type, on_host)
        inputs = [None if value is None else self.slot(value) for value in node.inputs]
        outputs = [self.slot(value) if value.name else None for value in node.outputs]
        function = self.model.functions.get(node.op_identifier())
        if function is None or not self._opens(node, function):
            return self._operation(node, inputs, outputs, call)
        for domain, version in function.opset_imports.items():
            self.opsets.setdefault(domain, version)
        scope = dict(itertools.zip_longest(function.inputs, inputs))
        scope.update(zip(function.outputs, outputs, strict=False))
        operations = []
        for inner in function:
            for value in inner.outputs:
                if scope.get(value) is None and value.name:
                    scope[value] = Slot(f"rewrite::{next(self._serial)}")
            reads = [None if value is None else scope[value] for value in inner.inputs]
            writes = [scope.get(value) for value in inner.outputs]
            operations += self._operation(inner, reads, writes, call)
        return operations

    def _opens(self, node: ir.Node, function: ir.Function) -> bool:
        """Whether a call is nothing but its body's ops, on values that numpy can hold."""
        results = list(function.outputs)
        if len(set(results)) < len(results) or any(v.producer() is None for v in results):
            return False
        for inner in function:
            if inner.op_identifier() in self.model.functions or any(_subgraphs(inner)):
                return False
            if any(attribute.is_ref() for attribute in inner.attributes.values()):
                return False
            if inner.op_type == "Cast" and inner.attributes["to"].value not in _NATIVE_TYPES:
                return False
        edge = (value for value in (*node.inputs, *node.outputs) if value is not None)
        return all(value.type is None or is_native_type(value.type) for value in edge)

    def _operation(
        self, node: ir.Node, inputs: list[Slot | None], outputs: list[Slot | None], call: Call
    ) -> list[Operation]:
        if node.op_type == "Constant" and not node.domain and outputs[0] is not None:
            tensor = tensor_of(node.outputs[0])
            if tensor is not None:
                self._set_constant(outputs[0], tensor)
                return []
        opset = self.opsets.get("", onnx.defs.onnx_opset_version())
        proto, form = self._described(node, opset)
        while outputs and outputs[-1] is None:
            outputs.pop()
        inner = ir.traversal.RecursiveGraphIterator
        read = [v for graph in _subgraphs(node) for n in inner(graph) for v in n.inputs]
        read += [value for graph in _subgraphs(node) for value in graph.outputs]
        outer = (v for v in dict.fromkeys(read) if v is not None and v.graph is self.model.graph)
        captures = tuple(map(self.slot, outer))
        return [Operation(proto, opset, form, tuple(inputs), tuple(outputs), captures, call)]

    def _described(self, node: ir.Node, opset: int) -> tuple[onnx.NodeProto, Form | None]:
        if node not in self._protos:
            proto = ir.serde.serialize_node(node)
            for unwanted in ("name", "doc_string", "metadata_props"):
                proto.ClearField(unwanted)
            proto.input[:] = ["x"] * len(proto.input)
            proto.output[:] = ["y"] * len(proto.output)
            form = None
            standard = not node.domain and at_opset(("", node.op_type), opset)
            if standard and not any(_subgraphs(node)):
                text = proto.SerializeToString()
                if text not in self._forms:
                    self._forms[text] = Form(node.op_type, opset, tuple(proto.attribute))
                form = self._forms[text]
            self._protos[node] = proto, form
        return self._protos[node]

    def _set_constant(self, slot: Slot, tensor: ir.TensorProtocol) -> None:
        slot.type = ir.TensorType(tensor.dtype)
        if not self._contents:
            slot.tensor = onnx.TensorProto()
        # ONNX Runtime takes float16 from numpy too, and only an array can be fed past 2 GB.
        elif tensor.dtype in _NATIVE_TYPES or tensor.dtype == ir.DataType.FLOAT16:
            slot.constant = Value.of(np.asarray(tensor.numpy()), slot.name)
        else:
            slot.tensor = ir.serde.serialize_tensor(tensor)


def _subgraphs(node: ir.Node) -> Iterator[ir.Graph]:
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH and not attribute.is_ref():
            yield attribute.as_graph()
        elif attribute.type == ir.AttributeType.GRAPHS and not attribute.is_ref():
            yield from attribute.as_graphs()


def _note_lifetimes(program: Program) -> None:
    for position, operation in enumerate(program.operations):
        for slot in operation.reads:
            slot.last_use = position
        for slot in operation.writes:
            slot.made_at = position
    for slot in program.outputs.values():
        slot.last_use = len(program.operations)
    for operation in reversed(program.operations):
        if operation.form is None or Trait.MEASURES in operation.form.entry.traits:
            continue
        passes_on = any(slot.shaping for slot in operation.writes)
        for position, source in enumerate(operation.inputs):
            if source is not None and (passes_on or position in operation.form.entry.steering):
                source.shaping = True
