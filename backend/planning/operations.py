"""A lowered model as a flat list of operations, with the calls of its functions opened up."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass, field

import onnx_ir as ir

from rewrite.backend.body import Shape
from rewrite.engine.graph.annotate import infer_shapes
from rewrite.engine.graph.constants import tensor_of
from rewrite.engine.graph.sizes import fact_of
from rewrite.engine.graph.symbols import Symbol
from rewrite.engine.graph.walk import reads, subgraphs
from rewrite.engine.ops.schemas import Op


@dataclass(eq=False)
class Slot:
    """A named value of the model."""

    name: str
    type: ir.TypeProtocol | None = None
    shape: Shape | None = None  # as the graph knows it, in the graph's own symbols
    is_certain: bool = True  # or else the shape has only the rank that the model declares
    tensor: ir.TensorProtocol | None = None  # if it is a constant
    readers: list["Operation"] = field(default_factory=list)
    made_at: int = -1  # positions in `Operations.listed`
    last_use: int = -1

    @property
    def dtype(self) -> ir.DataType | None:
        return self.type.dtype if isinstance(self.type, ir.TensorType) else None


@dataclass(frozen=True, eq=False)
class Site:
    """A node of the main graph: one op, or a call of a fused function."""

    name: str
    node: ir.Node
    on_host: bool  # by the placement


@dataclass(frozen=True, eq=False)
class Operation:
    node: ir.Node  # shared by the calls of a function, so its own values mean nothing
    opset: int
    inputs: tuple[Slot | None, ...]
    outputs: tuple[Slot | None, ...]
    captures: tuple[Slot, ...]  # what its subgraphs read
    site: Site
    is_plain: bool  # neither control flow nor a call, so that an entry can speak for it

    @property
    def op(self) -> Op:
        return self.node.domain, self.node.op_type

    @property
    def reads(self) -> list[Slot]:
        return [slot for slot in (*self.inputs, *self.captures) if slot is not None]

    @property
    def writes(self) -> list[Slot]:
        return [slot for slot in self.outputs if slot is not None]


class Operations:
    def __init__(self, model: ir.Model, hosted: Collection[ir.Node] = ()) -> None:
        """`hosted` are the nodes that the placement puts on the host."""
        infer_shapes(model)
        self.model, self.opsets = model, dict(model.opset_imports)
        self.listed: list[Operation] = []
        self._slots: dict[ir.Value, Slot] = {}
        self._serial = itertools.count()
        self.inputs = {value.name or "": self._slot(value) for value in model.graph.inputs}
        for node in model.graph:
            self._add_site(Site(node.name or node.op_type, node, node in hosted))
        self.outputs = {value.name or "": self._slot(value) for value in model.graph.outputs}
        for slot in self.outputs.values():
            slot.last_use = len(self.listed)

    def forget_weights(self) -> None:
        """Take the constants out of the model, so that each is freed once it has been packed."""
        for value in self.model.graph.initializers.values():
            value.const_value = None
        for slot in self._slots.values():
            slot.tensor = None

    def _slot(self, value: ir.Value) -> Slot:
        if value not in self._slots:
            shape = fact_of(value).shape
            slot = self._slots[value] = Slot(value.name or "", value.type, shape)
            if shape is None and value.shape is not None and not value.is_graph_input():
                slot.shape, slot.is_certain = tuple(Symbol.fresh() for _ in value.shape), False
            _note_constant(slot, value)
        return self._slots[value]

    def _add_site(self, site: Site) -> None:
        node = site.node
        inputs = [None if value is None else self._slot(value) for value in node.inputs]
        outputs = [self._slot(value) if value.name else None for value in node.outputs]
        function = self.model.functions.get(node.op_identifier())
        if function is None or not self._opens(function):
            return self._add(node, inputs, outputs, site)
        for domain, version in function.opset_imports.items():
            self.opsets.setdefault(domain, version)
        scope = dict(itertools.zip_longest(function.inputs, inputs))
        scope.update(zip(function.outputs, outputs, strict=False))
        for inner in function:
            for value in inner.outputs:
                if scope.get(value) is None and value.name:
                    scope[value] = Slot(f"rewrite::{next(self._serial)}")
            reads = [None if value is None else scope[value] for value in inner.inputs]
            self._add(inner, reads, [scope.get(value) for value in inner.outputs], site)
        return None

    def _opens(self, function: ir.Function) -> bool:
        """Whether a call is nothing but its body's ops."""
        results = list(function.outputs)
        if len(set(results)) < len(results) or any(v.producer() is None for v in results):
            return False
        return all(
            self._is_plain(inner) and not any(a.is_ref() for a in inner.attributes.values())
            for inner in function
        )

    def _is_plain(self, node: ir.Node) -> bool:
        return node.op_identifier() not in self.model.functions and not subgraphs(node)

    def _add(
        self, node: ir.Node, inputs: list[Slot | None], outputs: list[Slot | None], site: Site
    ) -> None:
        if not inputs and outputs and outputs[0] and _note_constant(outputs[0], node.outputs[0]):
            return
        while outputs and outputs[-1] is None:
            outputs.pop()
        captured = reads(node) if subgraphs(node) else ()
        captures = tuple(self._slot(value) for value in captured if value not in node.inputs)
        opset, is_plain = self.opsets.get(node.domain, 1), self._is_plain(node)
        operation = Operation(node, opset, tuple(inputs), tuple(outputs), captures, site, is_plain)
        for slot in operation.reads:
            slot.last_use = len(self.listed)
            slot.readers.append(operation)
        for slot in operation.writes:
            slot.made_at = len(self.listed)
        self.listed.append(operation)


def _note_constant(slot: Slot, value: ir.Value) -> bool:
    if (tensor := tensor_of(value)) is not None:
        slot.tensor, slot.type = tensor, ir.TensorType(tensor.dtype)
    return tensor is not None
