"""Adding nodes, moving uses and removing nodes, with a record of what changed."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import onnx
import onnx_ir as ir

from rewrite.engine.graph.annotate import Annotator, infer_shapes
from rewrite.engine.graph.constants import Array, array_of, tensor_from, tensor_of
from rewrite.engine.graph.inference import Scope
from rewrite.engine.graph.meanings import meanings_of
from rewrite.engine.graph.names import Names, defined_values
from rewrite.engine.graph.node_checks import check_form
from rewrite.engine.graph.sizes import fact_of, record, tensor_fact
from rewrite.engine.graph.walk import (
    FUSED_DOMAIN,
    callers_first,
    drop_inputs,
    is_used,
    move_input,
    nested_graphs,
    nested_nodes,
    reader_count,
    subgraphs,
)
from rewrite.engine.ops.call import InvalidNode
from rewrite.engine.ops.schemas import at_opset

_STANDARD_DOMAINS = ("", "ai.onnx.ml")


class Surgeon:
    """The edits themselves. `Editor` adds the mechanisms that clean up after them."""

    def __init__(self, model: ir.Model) -> None:
        infer_shapes(model)
        self.model, self.meanings = model, meanings_of(model)
        self._annotator = Annotator(model)
        functions = [f.graph for f in callers_first(model) if f.domain != FUSED_DOMAIN]
        self._roots = [model.graph, *functions]
        self._root_of: dict[ir.Graph, ir.Graph] = {}
        self._owner_of: dict[ir.Graph, ir.Node] = {}
        self._scopes = {root: Scope(root.opset_imports) for root in self._roots}
        for root in self._roots:
            self._enter(root, root)
        self._hints: dict[ir.Value, str] = {}
        # Nodes to look at again; values that may have lost their last reader; new constants.
        self._queue: deque[ir.Node] = deque()
        self._queued: set[ir.Node] = set()
        self._stale: set[ir.Node] = set()  # those of them whose inputs' facts may have changed
        self._orphans: list[ir.Value] = []
        self._constants: list[ir.Value] = []
        self._touched: dict[ir.Node, None] = {}

    def nodes(self) -> Iterator[ir.Node]:
        """All live nodes, but for the bodies of fused functions."""
        for root in self._roots:
            yield from nested_nodes(root)

    def alive(self, node: ir.Node) -> bool:
        return node._graph in self._root_of

    def opset(self, node: ir.Node, domain: str = "") -> int | None:
        """The version of `domain` that is in force where `node` stands."""
        return self._scope(node).opsets.get("" if domain == "ai.onnx" else domain)

    @contextmanager
    def supposing_opset(self, node: ir.Node, opset: int) -> Iterator[None]:
        """Nodes that are made near `node` meanwhile are of that opset, and must be discarded."""
        scope = self._scope(node)
        opsets, scope.opsets = scope.opsets, {**scope.opsets, "": opset}
        try:
            yield
        finally:
            scope.opsets = opsets

    def is_constant(self, value: ir.Value) -> bool:
        return tensor_of(value) is not None

    def constant(self, value: ir.Value) -> Array | None:
        return array_of(value)

    def new_constant(self, array: Array, hint: str = "c") -> ir.Value:
        """A constant that joins the graph when `replace` sees it used."""
        return self._detached(tensor_from(np.asarray(array)), hint)

    def new_node(
        self,
        domain: str,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        attributes: Sequence[ir.Attr],
        num_outputs: int,
        near: ir.Node,
    ) -> ir.Node:
        """A node for `replace`, with its outputs inferred. Raises InvalidNode."""
        given = list(inputs)
        while given and given[-1] is None and op_type != "Loop":
            given.pop()
        node = ir.Node(domain, op_type, given, attributes, num_outputs=num_outputs)
        opset = self.opset(near, node.domain) or self._version_for(node.domain)
        try:
            if node.domain in _STANDARD_DOMAINS:
                schema = at_opset((node.domain, op_type), opset)
                if schema is None or schema.deprecated:
                    raise InvalidNode(f"opset {opset} has no {op_type}")
                check_form(node, opset)
            self.infer_new(node, near)
        except InvalidNode:
            self.discard([node])
            raise
        return node

    def infer_new(self, node: ir.Node, near: ir.Node) -> None:
        """Annotate a node that is to stand `near` another. Raises InvalidNode."""
        scope = self._scope(near)
        if node.domain not in scope.opsets:
            scope = Scope({**scope.opsets, node.domain: self._version_for(node.domain)})
        try:
            drafts = self._annotator.inference.node(node, scope)
        finally:
            scope.facts.clear()
        for value, draft in zip(node.outputs, drafts, strict=True):
            record(value, draft.complete())
        self._annotator.bodies(node, scope)

    def discard(self, nodes: Iterable[ir.Node]) -> None:
        """Undo `new_node`."""
        for node in nodes:
            for value in node.inputs:
                if value is not None:
                    self._hints.pop(value, None)
            for each in (node, *(x for body in subgraphs(node) for x in nested_nodes(body))):
                drop_inputs(each)

    def replace(
        self,
        old: Sequence[ir.Value],
        new: Sequence[ir.Value],
        nodes: Sequence[ir.Node],
        at: ir.Node,
    ) -> bool:
        """Insert `nodes` before `at`, and move every use of `old[i]` to `new[i]`.

        The replaced nodes are left to dead-code removal. If nothing would change, `nodes` are
        discarded and the result is False.
        """
        added = set(nodes)
        pairs = [(a, b) for a, b in zip(old, new, strict=True) if self._changes(a, b, added)]
        if not pairs:
            self.discard(nodes)
            return False
        for before, after in pairs:
            self._succeed(before, after, added, at)
        self._insert(nodes, at)
        for before, after in pairs:
            self._move_uses(before, after, added, at)
        return True

    def inline_branch(self, node: ir.Node, branch: ir.Graph) -> None:
        """Replace an If by the nodes of one of its branches."""
        graph, moved, results = node.graph, list(branch), list(branch.outputs)
        assert graph is not None
        branch.outputs.clear()
        for name in list(branch.initializers):
            value = branch.initializers.pop(name)
            value.name = self._names.fresh(name)
            graph.initializers.add(value)
            self._constants.append(value)
            self._orphans.append(value)
        branch.remove(moved)
        self._insert(moved, node)
        for before, after in zip(node.outputs, results, strict=True):
            if is_used(before):
                self._move_uses(before, after, set(), node)
        self._remove(node)

    @cached_property
    def _names(self) -> Names:
        return Names(value.name for graph in self._root_of for value in defined_values(graph))

    def _scope(self, node: ir.Node) -> Scope:
        return self._scopes[self._root_of.get(node._graph, self._roots[0])]  # type: ignore[arg-type]

    def _enter(self, graph: ir.Graph, root: ir.Graph) -> None:
        self._root_of[graph] = root
        for node in graph:
            for body in subgraphs(node):
                self._owner_of[body] = node
                self._enter(body, root)

    def _version_for(self, domain: str) -> int:
        if domain in self.model.opset_imports:
            return self.model.opset_imports[domain]
        return onnx.defs.onnx_ml_opset_version() if domain == "ai.onnx.ml" else 1

    def _detached(self, tensor: ir.TensorProtocol, hint: str) -> ir.Value:
        value = ir.Value(const_value=tensor)
        record(value, tensor_fact(tensor))
        self._hints[value] = hint
        return value

    def _enqueue(self, node: ir.Node, stale: bool = True) -> None:
        if stale:
            self._stale.add(node)
        if node not in self._queued:
            self._queued.add(node)
            self._queue.append(node)

    def _changes(self, old: ir.Value, new: ir.Value, added: set[ir.Node]) -> bool:
        if old is new or not is_used(old):
            return False
        producer = old.producer()
        if producer is None or not _is_identity(producer):
            return True
        source, maker = producer.inputs[0], new.producer()
        if maker is not None and maker in added and _is_identity(maker):
            return maker.inputs[0] is not source
        needed = old.is_graph_output() and new is source and not _can_be_output(new, old.graph)
        return not needed or reader_count(old) > 0

    def _succeed(self, old: ir.Value, new: ir.Value, added: set[ir.Node], at: ir.Node) -> None:
        """A value that is new to the graph takes over the old one's name and facts."""
        producer = new.producer()
        if producer is None or producer not in added or new.name is not None:
            return
        if old.name and old.producer() is not None and not old.is_graph_output():
            new.name, old.name = old.name, self._names.fresh("replaced")
            if old._metadata_props:
                new.metadata_props.update(old.metadata_props)
            if old._metadata:
                new.meta.update(old.meta)  # holds the quantization annotation
        if producer.name is None and old.producer() is at:
            producer.name = at.name
        known, inferred = fact_of(old), fact_of(new)
        if known != inferred and inferred.type in (None, known.type):
            # Inference overrides whatever it can derive, and keeps the rest.
            record(new, known._replace(elements=None))
            self._annotator.refresh(producer, self._scope(at))

    def _insert(self, nodes: Sequence[ir.Node], at: ir.Node) -> None:
        graph = at.graph
        assert graph is not None
        root = self._root_of[graph]
        for node in nodes:
            if node.domain not in root.opset_imports:
                root.opset_imports[node.domain] = self._version_for(node.domain)
            for index, value in enumerate(node.inputs):
                if value is None:
                    continue
                if (attached := self._attach(value, at)) is not value:
                    move_input(node, index, attached)
                elif (producer := value.producer()) is not None:
                    self._touched[producer] = None
            for value in node.outputs:
                if value.name is None:
                    value.name = self._names.fresh(node.op_type.lower())
                self._orphans.append(value)
            for body in subgraphs(node):
                self._owner_of[body] = node
                self._enter(body, root)
                for inner in nested_nodes(body):
                    for index, value in enumerate(inner.inputs):
                        if value is not None and (attached := self._attach(value, at)) is not value:
                            move_input(inner, index, attached)
                    self._enqueue(inner)
            graph.insert_before(at, node)
            self._enqueue(node)

    def _attach(self, value: ir.Value, at: ir.Node) -> ir.Value:
        """Give a detached constant a home: an initializer or, in a function, a node."""
        graph, tensor = at.graph, value.const_value
        if tensor is None or value.graph is not None:
            return value
        assert graph is not None
        name = self._names.fresh(self._hints.pop(value, "") or "c")
        if self._root_of[graph] is self.model.graph:
            value.name = name
            graph.initializers.add(value)
        else:
            node = ir.Node("", "Constant", [], [ir.AttrTensor("value", tensor)], name="")
            value = node.outputs[0]
            value.name = name
            record(value, tensor_fact(tensor))
            graph.insert_before(at, node)
        self._constants.append(value)
        self._orphans.append(value)
        return value

    def _move_uses(self, old: ir.Value, new: ir.Value, added: set[ir.Node], at: ir.Node) -> None:
        new = self._attach(new, at)
        stale = tensor_of(new) is not tensor_of(old) or fact_of(old) != fact_of(new)
        for reader, index in old.uses():
            if reader not in added:
                move_input(reader, index, new)
                self._enqueue(reader, stale or reader._graph is not new.graph)
        if old.is_graph_output():
            self._move_output(old, new, at)
        if (producer := new.producer()) is not None:
            self._touched[producer] = None
        self._orphans.append(old)

    def _move_output(self, old: ir.Value, new: ir.Value, at: ir.Node) -> None:
        graph, producer = old.graph, old.producer()
        assert graph is not None
        if producer is None:
            return  # an input or initializer that is itself an output keeps its name
        if not _can_be_output(new, graph):
            if _is_identity(producer) and producer.inputs[0] is new:
                return
            copy = self._copy_of(new, producer)
            if copy is None:
                return
            self._insert([copy], producer)
            new = copy.outputs[0]
        fact = fact_of(new)
        while old.is_graph_output():
            graph.outputs[graph.outputs.index(old)] = new
        new.name, old.name = old.name, self._names.fresh("replaced")
        new.type, new.shape, new.doc_string = old.type or new.type, old.shape, old.doc_string
        new.metadata_props.update(old.metadata_props)
        record(new, fact)
        if graph in self._owner_of and fact != fact_of(old):
            self._enqueue(self._owner_of[graph])

    def _copy_of(self, value: ir.Value, near: ir.Node) -> ir.Node | None:
        """A node whose result equals `value`, for an output that needs a name of its own."""
        tensor = tensor_of(value)
        if tensor is not None and (self.opset(near) or 0) >= 9:
            self._orphans.append(value)
            return self.new_node("", "Constant", [], [ir.AttrTensor("value", tensor)], 1, near)
        try:
            return self.new_node("", "Identity", [value], [], 1, near)
        except InvalidNode:
            return None

    def _remove(self, node: ir.Node) -> None:
        assert node.graph is not None
        readers = [node]
        for body in subgraphs(node):
            readers.extend(nested_nodes(body))
            for graph in nested_graphs(body):
                del self._root_of[graph], self._owner_of[graph]
        for reader in readers:
            self._orphans += [value for value in reader._inputs if value is not None]
            drop_inputs(reader)
        # `Graph.remove` copies the graph's outputs at every call.
        node.graph._nodes.remove(node)
        node.graph = None


def _is_identity(node: ir.Node) -> bool:
    return node.op_type == "Identity" and not node.domain


def _can_be_output(value: ir.Value, graph: ir.Graph | None) -> bool:
    producer = value.producer()
    return producer is not None and producer.graph is graph and not value.is_graph_output()
