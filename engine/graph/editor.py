"""Edits a model in place, and cleans up after each edit at a cost in proportion to it."""

from collections import Counter
from collections.abc import Collection

import onnx_ir as ir

from rewrite.engine.graph.constants import array_of, tensor_from, tensor_of
from rewrite.engine.graph.duplicates import Duplicates
from rewrite.engine.graph.finish import finish_model
from rewrite.engine.graph.folding import Folder, RoundedTensor
from rewrite.engine.graph.names import defined_values
from rewrite.engine.graph.node_checks import Purity
from rewrite.engine.graph.sizes import shape_of
from rewrite.engine.graph.surgery import Surgeon
from rewrite.engine.graph.walk import ANNOTATION, collector_paused, is_used, move_input
from rewrite.engine.ops.schemas import split_op

__all__ = ["MECHANISMS", "Editor"]

WIDE = 32  # inputs

FOLDING, DEAD_CODE, MERGING = MECHANISMS = (
    "constant-folding",
    "dead-code",
    "common-subexpressions",
)


class Editor(Surgeon):
    """Edits the main graph, subgraphs and local functions, and keeps their shapes current."""

    def __init__(self, model: ir.Model, disabled: Collection[str] = ()) -> None:
        super().__init__(model)
        self.counts: Counter[str] = Counter()
        self._folds, self._sweeps, self._merges = (name not in disabled for name in MECHANISMS)
        self._kept = {split_op(name) for name in disabled}
        self._folder = Folder(model)
        self._duplicates = Duplicates()
        self._is_pure = Purity(model)
        self._rounded: list[ir.Value] = []
        self._started = False
        self._waiting: list[ir.Node] = []  # wide nodes that are queued
        # A quantization annotation names the initializers that hold its scale and zero point.
        self._annotated = {
            name
            for graph in self._root_of
            for value in defined_values(graph)
            if value._metadata
            for name in value.meta.get(ANNOTATION, {}).values()
        }

    def tidy(self, more_to_come: bool = False) -> list[ir.Node]:
        """Infer, fold, merge and sweep around what changed; the first call looks everywhere.

        Returns the live nodes that are new, or whose inputs, input facts or readers changed.
        With `more_to_come`, wide nodes wait for a call without it, so that edits to each of a
        node's inputs do not cost the square of their number.
        """
        if not self._started:
            self._started = True
            with collector_paused():
                self._tidy_everywhere()
        self._drain(more_to_come)
        while self._rounded:
            # Their chains have ended, so they are now constants like any other.
            rounded, self._rounded = self._rounded, []
            for value in rounded:
                if value.const_value is not None:
                    value.const_value = tensor_from(value.const_value.numpy())
                    self._constants.append(value)
            self._drain(more_to_come)
        touched, self._touched = self._touched, {}
        return [node for node in touched if self.alive(node)]

    def is_kept(self, node: ir.Node) -> bool:
        """Whether its op is disabled, so that nothing may rewrite, fold or merge it."""
        return (node.domain, node.op_type) in self._kept

    def finish(self) -> None:
        """Leave a valid model: sorted, uniquely named, and without what nothing uses."""
        with collector_paused():
            self._sweep()
            finish_model(self.model, prune=self._sweeps)

    def _tidy_everywhere(self) -> None:
        nodes = list(self.nodes())
        for graph in self._root_of:
            self._constants.extend(graph.initializers.values())
            self._orphans.extend(v for v in graph.initializers.values() if not is_used(v))
        self._orphans.extend(v for node in nodes for v in node.outputs if not is_used(v))
        self._settle()
        for node in nodes:
            if self.alive(node):
                if node in self._stale:
                    self._reinfer(node)
                self._simplify(node)
                self._settle()

    def _drain(self, more_to_come: bool) -> None:
        self._settle()
        while self._queue or (self._waiting and not more_to_come):
            node = self._queue.popleft() if self._queue else self._waiting.pop()
            self._queued.remove(node)
            if self.alive(node):
                if node in self._stale:
                    self._reinfer(node)
                self._simplify(node)
                self._settle()

    def _enqueue(self, node: ir.Node, stale: bool = True) -> None:
        if len(node._inputs) <= WIDE:
            super()._enqueue(node, stale)
            return
        self._stale.add(node)
        if node not in self._queued:
            self._queued.add(node)
            self._waiting.append(node)

    def _settle(self) -> None:
        if self._orphans:
            self._sweep()
        if self._constants:
            constants, self._constants = self._constants, []
            if self._merges:
                for value in constants:
                    self._merge_constant(value)
                self._sweep()

    def _reinfer(self, node: ir.Node) -> None:
        self._stale.discard(node)
        for value in self._annotator.refresh(node, self._scope(node)):
            for reader, _ in value.uses():
                self._enqueue(reader)
            if value.is_graph_output() and value.graph in self._owner_of:
                self._enqueue(self._owner_of[value.graph])

    def _simplify(self, node: ir.Node) -> None:
        self._touched[node] = None
        if self.is_kept(node) or (not self._sweeps and not any(map(is_used, node.outputs))):
            return
        if node._op_type == "Constant" and not node.domain:
            self._store_literal(node)
        elif self._folds and self._fold(node):
            self.counts[FOLDING] += 1
        elif self._merges and self._merge_node(node):
            self.counts[MERGING] += 1

    def _store_literal(self, node: ir.Node) -> None:
        """Constant nodes become initializers wherever a graph may have those."""
        value = node.outputs[0]
        tensor = tensor_of(value)
        if tensor is None or value.is_graph_output():
            return
        if self._folds and self._scope(node) is self._scopes[self.model.graph]:
            self._become(node, [tensor])
            self._remove(node)
        else:
            self._constants.append(value)

    def _fold(self, node: ir.Node) -> bool:
        if node._domain:
            return False
        if node._op_type == "Range":
            self._make_bounds_scalar(node)
        tensors = self._folder.from_shapes(node)
        if tensors is None:
            for value in node._inputs:
                if value is not None and tensor_of(value) is None:
                    return False
            opsets = self._scope(node).opsets
            if not self._is_pure(node, opsets):
                return False
            if node.op_type == "Identity" and not node.outputs[0].is_graph_output():
                return self._forward(node)
            tensors = self._folder.from_constants(node, opsets[""])
        if tensors is None or self._is_stored_output(node):
            return False
        self._become(node, tensors)
        return True

    def _make_bounds_scalar(self, node: ir.Node) -> None:
        """ONNX Runtime runs a Range of one-element vectors, but refuses to load constant ones."""
        for index, value in enumerate(node.inputs):
            if (
                value is not None
                and shape_of(value) == [1]
                and (bound := array_of(value)) is not None
            ):
                scalar = self._attach(self.new_constant(bound.reshape(()), "bound"), node)
                node.replace_input_with(index, scalar)
                self._orphans.append(value)
                self._reinfer(node)

    def _is_stored_output(self, node: ir.Node) -> bool:
        """Whether this is the Identity that stands for a Constant where the opset is too old."""
        source = node.inputs[0] if node.op_type == "Identity" else None
        constant = source is not None and self.is_constant(source)
        return constant and node.outputs[0].is_graph_output() and (self.opset(node) or 0) < 9

    def _forward(self, node: ir.Node) -> bool:
        source = node.inputs[0]
        return source is not None and self.replace(node.outputs, [source], [], node)

    def _become(self, node: ir.Node, tensors: list[ir.TensorProtocol]) -> None:
        for value, tensor in zip(node.outputs, tensors, strict=True):
            if not is_used(value):
                continue
            name = value.name
            constant = self._attach(self._detached(tensor, "folded"), node)
            if not value.is_graph_output():
                self._rename(value, constant, name)
            self._move_uses(value, constant, set(), node)

    def _rename(self, old: ir.Value, new: ir.Value, name: str | None) -> None:
        graph = new.graph
        if graph is not None and name not in graph.initializers:
            old.name = self._names.fresh("replaced")
            new.name = name

    def _merge_node(self, node: ir.Node) -> bool:
        twin = self._duplicates.twin_node(node)
        if twin is None or not self._is_pure(node, self._scope(node).opsets):
            return False
        if node.op_type == "Identity" and node.outputs[0].is_graph_output():
            return False  # it is there to give the output its name
        return self.replace(node.outputs, twin.outputs, [], node)

    def _merge_constant(self, value: ir.Value) -> None:
        if value.graph not in self._root_of or value.is_graph_output() or not is_used(value):
            return
        if type(tensor_of(value)) is RoundedTensor:
            self._rounded.append(value)
            return
        for node, _ in value._uses:  # ONNX Runtime updates the statistics in their own memory
            if len(node._outputs) > 1 and node.op_type == "BatchNormalization":
                return
        twin = self._duplicates.twin_constant(value)
        if twin is None:
            return
        for reader, index in value.uses():
            move_input(reader, index, twin)
            self._enqueue(reader)
        self._orphans.append(value)
        self.counts[MERGING] += 1

    def _sweep(self) -> None:
        while self._orphans:
            value = self._orphans.pop()
            node = value._producer
            if node is None:
                if not value._uses:
                    self._drop_if_unused(value)
            elif node._graph not in self._root_of:
                continue
            elif self._sweeps and not value._uses and not any(map(is_used, node._outputs)):
                self._remove(node)
                self.counts[DEAD_CODE] += 1
            else:
                self._touched[node] = None

    def _drop_if_unused(self, value: ir.Value) -> None:
        graph, name = value.graph, value.name
        if not self._sweeps or graph is None or not name or not value.is_initializer():
            return
        if not (is_used(value) or value.is_graph_input() or name in self._annotated):
            del graph.initializers[name]
            self._duplicates.forget(value)

    def _remove(self, node: ir.Node) -> None:
        self._duplicates.forget(node)
        self._stale.discard(node)
        if node.op_type == "Constant":
            self._duplicates.forget(node.outputs[0])
        super()._remove(node)
