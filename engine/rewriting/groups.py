"""Open fused nodes so that rules see their bodies with real constants and shapes, and close them.

While a fused node is open its ops stand in the graph, marked as one group. No match and no merging
of nodes crosses a group's border.
"""

from collections import defaultdict
from dataclasses import dataclass

import onnx_ir as ir

from rewrite.engine.graph.editor import Editor
from rewrite.engine.graph.walk import subgraphs
from rewrite.engine.ops.call import InvalidNode
from rewrite.engine.rewriting.functions import FusedFunctions, Key, fused_function, steps_of
from rewrite.engine.rewriting.view import op_of


@dataclass(frozen=True, eq=False)
class Group:
    call: ir.Node  # the fused node that was opened; it is no longer in the graph


def open_groups(editor: Editor) -> None:
    for call in list(editor.nodes()):
        function = fused_function(editor.model, call)
        if function and not function.attributes and not any(map(subgraphs, function)):
            _open(editor, call)


def _open(editor: Editor, call: ir.Node) -> None:
    group = Group(call)
    values: dict[Key | None, ir.Value | None] = {value: value for value in (*call.inputs, None)}
    nodes: list[ir.Node] = []
    try:
        for step in steps_of(editor.model, call):
            inner, inputs = step.node, [values[key] for key in step.inputs]
            attributes = list(inner.attributes.values())
            node = editor.new_node(
                inner.domain, inner.op_type, inputs, attributes, len(step.outputs), call
            )
            nodes.append(node)
            node.name, node.overload = f"{call.name}/{inner.op_type}_{len(nodes)}", inner.overload
            node.meta.update(call.meta, group=group)
            for key, value in zip(step.outputs, node.outputs, strict=True):
                if key is None:
                    value.name = ""
                else:
                    values[key] = value
    except InvalidNode:
        editor.discard(nodes)  # it stays closed
        return
    old = [value for value in call.outputs if value in values]
    editor.replace(old, [values[value] or value for value in old], nodes, call)


def close_groups(editor: Editor, functions: FusedFunctions) -> None:
    members: dict[Group, list[ir.Node]] = defaultdict(list)
    for node in editor.nodes():
        if node._metadata and (group := node.meta.pop("group", None)):
            members[group].append(node)
    for group, nodes in members.items():
        inside = set(nodes)
        outputs = [
            value
            for node in nodes
            for value in node.outputs
            if value.is_graph_output() or any(reader not in inside for reader, _ in value.uses())
        ]
        if outputs:
            call = functions.call(editor, op_of(group.call)[1], nodes, outputs, nodes[-1])
            call.name = group.call.name
            call.meta.update(group.call.meta)
            call.metadata_props.update(group.call.metadata_props)
            editor.replace(outputs, call.outputs, [call], nodes[-1])
    editor.tidy()
