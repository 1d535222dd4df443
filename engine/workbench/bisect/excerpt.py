"""Some nodes of a graph as a model of their own, with the values that really reach them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.constants import tensor_of
from rewrite.engine.graph.editor import Editor
from rewrite.engine.graph.finish import finish_model
from rewrite.engine.graph.meanings import MEANINGS, meanings_of
from rewrite.engine.graph.walk import is_used, nested_nodes
from rewrite.engine.verify.operation import captured_values
from rewrite.engine.verify.oracle import CannotRun, Feed, Oracle


@dataclass(frozen=True)
class Excerpt:
    model: ir.Model
    feed: Feed | None  # none inside a subgraph or a function, whose values no run shows


def cut_out(
    editor: Editor, nodes: Sequence[ir.Node], results: Sequence[ir.Value], feed: Feed
) -> Excerpt | None:
    """None if the type of a value at the edge is not known."""
    whole, graph = editor.model, nodes[-1].graph
    results = [value for value in results or nodes[-1].outputs if is_used(value)]
    model, sources = _model_of(editor, nodes, results)
    real = None
    if graph is whole.graph:
        with suppress(CannotRun):
            real = _values(editor, [*sources, *results], feed)
    edge = [*model.graph.inputs, *model.graph.outputs]
    for value, data in zip(edge, real or (), strict=False):
        if isinstance(data, np.ndarray) and (value.type is None or value.shape is None):
            value.dtype, value.shape = ir.DataType.from_numpy(data.dtype), ir.Shape(data.shape)
    if any(value.type is None for value in edge):
        return None
    if real is None or not all(isinstance(data, np.ndarray) for data in real[: len(sources)]):
        return Excerpt(model, None)
    names = (value.name or "" for value in model.graph.inputs)
    return Excerpt(model, dict(zip(names, real, strict=False)))


def _values(editor: Editor, values: list[ir.Value], feed: Feed) -> list[Any]:
    """What `values` are when the graph, as it is now, runs on `feed`."""
    needed: dict[ir.Node, None] = {}
    stack = list(values)
    while stack:
        if (node := stack.pop().producer()) and node not in needed:
            needed[node] = None
            stack += _reads(node)
    computed = [value for value in dict.fromkeys(values) if value.producer()]
    model, sources = _model_of(editor, list(needed), computed)
    given: dict[ir.Value, Any] = {
        value: feed.get(value.name or "", value.const_value and value.const_value.numpy())
        for value in (*sources, *values)
    }
    renamed = {
        new.name or "": given[old] for old, new in zip(sources, model.graph.inputs, strict=True)
    }
    given.update(zip(computed, Oracle(model).run(renamed), strict=True))
    return [given[value] for value in values]


def _reads(node: ir.Node) -> list[ir.Value]:
    return [*filter(None, node.inputs), *captured_values(node)]


def _model_of(
    editor: Editor, nodes: Sequence[ir.Node], results: Iterable[ir.Value]
) -> tuple[ir.Model, list[ir.Value]]:
    """A copy of `nodes` that shares their weights, and the values that its inputs stand for."""
    inside = set(nodes)
    edge = dict.fromkeys(v for node in nodes for v in _reads(node) if v.producer() not in inside)
    copies = {value: _like(value) for value in (*edge, *(v for n in nodes for v in n.outputs))}
    constants = [value for value in edge if editor.is_constant(value)]
    for value in constants:
        copies[value].const_value = tensor_of(value)
    sources = [value for value in edge if copies[value].const_value is None]
    graph = ir.Graph(
        [copies[value] for value in sources],
        [copies[value] for value in results],
        nodes=[_copy(node, copies) for node in nodes],
        initializers=[copies[value] for value in constants],
        opset_imports={d: v for node in nodes if (v := editor.opset(node, d := node.domain))}
        | editor.model.opset_imports,
        name="excerpt",
    )
    graph.meta[MEANINGS] = meanings_of(editor.model)
    functions = [function.clone() for function in editor.model.functions.values()]
    model = ir.Model(graph, ir_version=editor.model.ir_version, functions=functions)
    finish_model(model)
    return model, sources


def _like(value: ir.Value) -> ir.Value:
    shape = None if value.shape is None else ir.Shape(value.shape.dims)
    return ir.Value(name=value.name, type=value.type, shape=shape)


def _copy(node: ir.Node, copies: dict[ir.Value, ir.Value]) -> ir.Node:
    attributes = dict(node.attributes)
    for name, attribute in attributes.items():
        if attribute.type == ir.AttributeType.GRAPH and attribute.value is not None:
            body = attribute.as_graph().clone(allow_outer_scope_values=True)
            for inner in nested_nodes(body):
                for index, value in enumerate(inner.inputs):
                    if value in copies:
                        inner.replace_input_with(index, copies[value])
            attributes[name] = ir.AttrGraph(name, body)
    return ir.Node(
        node.domain,
        node.op_type,
        [value and copies[value] for value in node.inputs],
        attributes.values(),
        overload=node.overload,
        outputs=[copies[value] for value in node.outputs],
        name=node.name,
    )
