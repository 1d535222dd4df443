"""Fused nodes: calls of model-local functions whose bodies are the nodes that they replace.

A body holds no constants, which stay initializers and are passed in, so equal bodies are shared.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from rewrite.engine.graph.editor import Editor
from rewrite.engine.graph.names import Names
from rewrite.engine.graph.node_checks import attributes_key
from rewrite.engine.graph.walk import FUSED_DOMAIN, nested_nodes, root_graphs
from rewrite.engine.rewriting.view import base_op

Key = Hashable  # a value of the graph, or a call together with a value of its body


@dataclass(frozen=True, eq=False)
class BodyOp:
    """One op of a body."""

    node: ir.Node  # gives the op and its attributes
    inputs: tuple[Key | None, ...]
    outputs: tuple[Key | None, ...]


def steps_of(model: ir.Model, node: ir.Node) -> Iterator[BodyOp]:
    """`node` itself or, if it is a fused node, the ops of its body."""
    function = fused_function(model, node)
    outer: dict[ir.Value, Key | None] = {}
    if function:
        outer.update(dict.fromkeys(function.inputs))
        outer.update(zip(function.inputs, node.inputs, strict=False))
        outer.update(zip(function.outputs, node.outputs, strict=False))

    def key(value: ir.Value | None) -> Key | None:
        if value is None or value.name == "":
            return None
        return outer.get(value, (node, value)) if function else value

    for inner in function or (node,):
        yield BodyOp(inner, tuple(map(key, inner.inputs)), tuple(map(key, inner.outputs)))


def fused_function(model: ir.Model, node: ir.Node) -> ir.Function | None:
    return model.functions.get(node.op_identifier()) if node.domain == FUSED_DOMAIN else None


class FusedFunctions:
    """The fused functions of one model, each distinct body once."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._made: dict[ir.OperatorIdentifier, str] = {}
        self._names = Names(name for domain, name, _ in model.functions if domain == FUSED_DOMAIN)
        self._by_body: dict[Hashable, ir.Function] = {}
        for function in model.functions.values():
            if function.domain == FUSED_DOMAIN:
                steps = [step for node in function for step in steps_of(model, node)]
                steps, inputs = _in_order(steps, function.outputs)
                if inputs == list(function.inputs):
                    name = base_op((FUSED_DOMAIN, function.name))[1]
                    self._by_body[_signature(name, steps, inputs, function.outputs)] = function

    def call(
        self,
        editor: Editor,
        name: str,
        nodes: Sequence[ir.Node],
        outputs: Sequence[ir.Value],
        near: ir.Node,
    ) -> ir.Node:
        """A detached node that computes `outputs` as `nodes` do."""
        steps = [step for node in nodes for step in steps_of(self._model, node)]
        steps, inputs = _in_order(steps, outputs)
        signature = _signature(name, steps, inputs, outputs)
        if (function := self._by_body.get(signature)) is None:
            graph = _body(steps, inputs, outputs)
            for domain in sorted({step.node.domain for step in steps}):
                graph.opset_imports[domain] = editor.opset(near, domain) or 1
            function = ir.Function(
                FUSED_DOMAIN, self._names.fresh(name), graph=graph, attributes=()
            )
            self._by_body[signature] = function
            self._made[function.identifier()] = name
        self._model.functions[function.identifier()] = function
        values = [each for each in inputs if isinstance(each, ir.Value)]
        return editor.new_node(FUSED_DOMAIN, function.name, values, (), len(outputs), near)

    def renumber(self) -> None:
        """Name the new functions that are left Name, Name_1, ... in the order of their calls."""
        functions = self._model.functions
        left = {key: functions.pop(key) for key in self._made if key in functions}
        if not left:
            return
        names = Names(name for domain, name, _ in functions if domain == FUSED_DOMAIN)
        renamed: dict[ir.OperatorIdentifier, str] = {}
        for node in [node for graph in root_graphs(self._model) for node in nested_nodes(graph)]:
            if (key := node.op_identifier()) in left:
                if key not in renamed:
                    function = left[key]
                    function.name = renamed[key] = names.fresh(self._made[key])
                    functions[function.identifier()] = function
                node.op_type = renamed[key]


def _in_order(steps: list[BodyOp], outputs: Sequence[Key]) -> tuple[list[BodyOp], list[Key]]:
    """The steps that `outputs` need, in an order that depends on the body alone; and its inputs."""
    producers = {key: step for step in steps for key in step.outputs if key is not None}
    ordered: dict[BodyOp, None] = {}
    inputs: dict[Key, None] = {}
    stack: list[tuple[Key, bool]] = [(key, False) for key in reversed(outputs)]
    while stack:
        key, ready = stack.pop()
        if (step := producers.get(key)) is None:
            inputs[key] = None
        elif ready:
            ordered[step] = None
        elif step not in ordered:
            stack.append((key, True))
            stack += [(each, False) for each in reversed(step.inputs) if each is not None]
    return list(ordered), list(inputs)


def _signature(
    name: str, steps: list[BodyOp], inputs: list[Key], outputs: Sequence[Key]
) -> Hashable:
    made = (key for step in steps for key in step.outputs if key is not None)
    number = {key: position for position, key in enumerate((*inputs, *made))}
    body = tuple(
        (
            step.node.op_identifier(),
            attributes_key(step.node.attributes.values()),
            tuple(map(number.get, step.inputs)),
            tuple(map(number.get, step.outputs)),
        )
        for step in steps
    )
    return name, body, tuple(map(number.get, outputs))


def _body(steps: list[BodyOp], inputs: list[Key], outputs: Sequence[Key]) -> ir.Graph:
    values = {key: ir.Value(name=f"in{position}") for position, key in enumerate(inputs)}
    seen: Counter[str] = Counter()
    nodes = []
    for step in steps:
        domain, op_type, overload = step.node.op_identifier()
        arguments = [None if key is None else values[key] for key in step.inputs]
        attributes = step.node.attributes.values()
        node = ir.Node(
            domain, op_type, arguments, attributes, overload=overload, num_outputs=len(step.outputs)
        )
        for key, value in zip(step.outputs, node.outputs, strict=True):
            seen[stem := op_type.lower()] += 1
            value.name = "" if key is None else f"{stem}_{seen[stem]}"
            values[key] = value
        nodes.append(node)
    return ir.Graph([values[key] for key in inputs], [values[key] for key in outputs], nodes=nodes)
