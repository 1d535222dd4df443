"""Replaces calls of local functions by their bodies."""

from collections.abc import Collection, Mapping

import onnx_ir as ir

from rewrite.engine.graph.annotate import ANNOTATED
from rewrite.engine.graph.finish import finish_model
from rewrite.engine.graph.walk import callers_first, nested_nodes, subgraphs
from rewrite.grammar.errors import RewriteError

MAX_INLINED_NODES = 5_000_000


def inline_calls(model: ir.Model, functions: Collection[ir.Function]) -> None:
    if not functions:
        return
    chosen = {function.identifier(): function for function in functions}
    callees_first = callers_first(model)[::-1]
    sizes: dict[ir.OperatorIdentifier, int] = {}
    for function in callees_first:
        calls = nested_nodes(function.graph)
        sizes[function.identifier()] = sum(sizes.get(node.op_identifier(), 1) for node in calls)
    if sum(sizes.get(n.op_identifier(), 1) for n in nested_nodes(model.graph)) > MAX_INLINED_NODES:
        raise RewriteError(f"inlining the functions would give over {MAX_INLINED_NODES:,} nodes")

    for root in [
        *(function.graph for function in callees_first if function not in functions),
        model.graph,
    ]:
        pending = [node for node in nested_nodes(root) if node.op_identifier() in chosen][::-1]
        while pending:
            call = pending.pop()
            function = chosen[call.op_identifier()]
            for node in _inline(call, function, root):
                inner = (other for body in subgraphs(node) for other in nested_nodes(body))
                pending += [other for other in (node, *inner) if other.op_identifier() in chosen]
    for key in chosen:
        del model.functions[key]
    model.meta[ANNOTATED] = False
    finish_model(model)


def inline_nodes(model: ir.Model, calls: Collection[ir.Node]) -> None:
    """Replace these calls of the main graph by their bodies, and the calls in those too."""
    pending = list(calls)[::-1]
    while pending:
        call = pending.pop()
        function = model.functions[call.op_identifier()]
        pending += [
            n for n in _inline(call, function, model.graph) if n.op_identifier() in model.functions
        ]
    model.meta[ANNOTATED] = False
    finish_model(model)


def _inline(call: ir.Node, function: ir.Function, root: ir.Graph) -> list[ir.Node]:
    for domain, version in function.opset_imports.items():
        root.opset_imports.setdefault(domain, version)
    graph = call.graph
    assert graph is not None
    values = dict.fromkeys(function.inputs) | dict(zip(function.inputs, call.inputs, strict=False))
    defaults = {name: a for name, a in function.attributes.items() if a.value is not None}
    prefix = f"{call.name or next((v.name for v in call.outputs), function.name)}/"
    copier = Copier(values, prefix, call, {**defaults, **call.attributes})
    nodes = [copier.node(node) for node in function]
    own = {value for node in nodes for value in node.outputs}
    for old, formal in zip(call.outputs, function.outputs, strict=False):
        new = copier.values[formal]
        if old.name == "" or new is None:
            continue
        if new in own:
            own.remove(new)
        else:  # the function returns an input, or one value twice
            nodes.append(ir.Node("", "Identity", [new], name=""))
            new = nodes[-1].outputs[0]
        new.name, new.type, new.shape, new.doc_string = (
            old.name,
            old.type,
            old.shape,
            old.doc_string,
        )
        new.metadata_props.update(old.metadata_props)
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    graph.insert_before(call, nodes)
    for node in (call, *(inner for body in subgraphs(call) for inner in nested_nodes(body))):
        node.resize_inputs(0)
    graph.remove(call)
    return nodes


class Copier:
    """Copies the body that `call` runs, with `values` and `arguments` filled in."""

    def __init__(
        self,
        values: Mapping[ir.Value, ir.Value | None],
        prefix: str,
        call: ir.Node,
        arguments: Mapping[str, ir.Attr] | None = None,
    ) -> None:
        self.values, self._prefix = dict(values), prefix
        self._call, self._arguments = call, arguments

    def node(self, node: ir.Node) -> ir.Node:
        attributes = filter(None, map(self._attribute, node.attributes.values()))
        copy = ir.Node(
            node.domain,
            node.op_type,
            [None if value is None else self.values.get(value, value) for value in node.inputs],
            list(attributes),
            overload=node.overload,
            outputs=[self._value(value) for value in node.outputs],
            name=self._prefix + (node.name or node.op_type),
            doc_string=node.doc_string,
            metadata_props={**node.metadata_props, **self._call.metadata_props},
        )
        if self._call._metadata:
            copy.meta.update(self._call.meta)
        return copy

    def _value(self, value: ir.Value) -> ir.Value:
        name = self._prefix + value.name if value.name else value.name
        copy = self.values[value] = ir.Value(name=name, const_value=value.const_value)
        if value.graph is not None and (value.is_graph_input() or value.is_graph_output()):
            copy.type, copy.shape = value.type, value.shape
        return copy

    def _attribute(self, attribute: ir.Attr) -> ir.Attr | None:
        name = attribute.name
        if attribute.ref_attr_name is not None:
            if self._arguments is None:
                return attribute
            given = self._arguments.get(attribute.ref_attr_name)
            if given is None:
                return None
            if given.is_ref():
                return ir.RefAttr(name, given.ref_attr_name or "", given.type)
            attribute = given
        if attribute.type == ir.AttributeType.GRAPH:
            return ir.AttrGraph(name, self._graph(attribute.as_graph()))
        if attribute.type == ir.AttributeType.GRAPHS:
            return ir.AttrGraphs(name, [self._graph(graph) for graph in attribute.as_graphs()])
        return ir.Attr(name, attribute.type, attribute.value)

    def _graph(self, graph: ir.Graph) -> ir.Graph:
        made = {
            v: self._value(v) for v in dict.fromkeys([*graph.inputs, *graph.initializers.values()])
        }
        nodes = [self.node(node) for node in graph]
        outputs = [self.values[value] for value in graph.outputs]
        return ir.Graph(
            [made[value] for value in graph.inputs],
            [value for value in outputs if value is not None],
            nodes=nodes,
            initializers=[made[value] for value in graph.initializers.values()],
            name=graph.name,
            doc_string=graph.doc_string,
            metadata_props=dict(graph.metadata_props),
        )
