"""Let any runtime run a model with defined ops, whose nodes stay as a vendor's compiler wants them.

Each meaning becomes a local function of the op's own name. Where it differs from node to node, as
it does with the attributes, the functions are overloads.
"""

import onnx_ir as ir

from rewrite.engine.graph.extract import extract
from rewrite.engine.graph.finish import finish_model
from rewrite.engine.graph.meanings import meanings_of
from rewrite.engine.graph.prepare import inline_functions
from rewrite.engine.graph.walk import nested_nodes
from rewrite.engine.rewriting.meanings import spell_out
from rewrite.grammar.errors import RewriteError

_FIRST_IR_WITH_OVERLOADS = 10


def add_meanings(model: ir.Model) -> None:
    def bare(graph: ir.Graph) -> list[ir.Node]:
        nodes = (n for n in nested_nodes(graph) if (n.domain, n.op_type) in meanings_of(model))
        return [node for node in nodes if node.op_identifier() not in model.functions]

    if any(bare(function.graph) for function in model.functions.values()):
        inline_functions(model)  # a meaning may need the constants that the caller gives
    functions = {node: _meaning(model, node) for node in bare(model.graph)}
    overloads: dict[tuple[str, str], dict[bytes, str]] = {}
    for node, function in functions.items():
        known = overloads.setdefault((node.domain, node.op_type), {})
        text = ir.serde.serialize_function(function).SerializeToString()
        node.overload = function.overload = known.setdefault(text, str(len(known) or ""))
        model.functions.setdefault(function.identifier(), function)
        if node.overload:
            model.ir_version = max(model.ir_version, _FIRST_IR_WITH_OVERLOADS)
    if functions:
        finish_model(model)


def _meaning(model: ir.Model, node: ir.Node) -> ir.Function:
    """Its names tell nothing of the node, so that equal meanings give equal functions."""
    body = extract(model, [node], [value for value in node.outputs if value.name])
    graph = body.graph
    given = [value and value.name for value in graph[-1].inputs]
    spell_out(body)
    if (needed := body.opset_imports[""]) > (opset := model.opset_imports[""]):
        raise RewriteError(
            f"at opset {opset}, a part cannot hold the meaning of {node.op_type}; "
            f"pass --opset {needed}"
        )
    formals = [ir.Value(name=f"input{at}") for at in range(len(given))]
    copies: dict[ir.Value | None, ir.Value | None] = {None: None}
    nodes: list[ir.Node] = []

    def copy(value: ir.Value | None) -> ir.Value | None:
        if value is not None and value not in copies:
            if value.name in given:
                copies[value] = formals[given.index(value.name)]
            else:  # the meaning computed it
                nodes.append(ir.node("Constant", [], {"value": value.const_value}))
                copies[value] = nodes[-1].outputs[0]
        return copies[value]

    for inner in (each for each in graph if each.outputs[0].name not in given):
        inputs, attributes = [*map(copy, inner.inputs)], inner.attributes.values()
        count = len(inner.outputs)
        nodes.append(ir.Node(inner.domain, inner.op_type, inputs, attributes, num_outputs=count))
        copies.update(zip(inner.outputs, nodes[-1].outputs, strict=True))
    made = iter(graph.outputs)
    results = [copy(next(made)) if value.name else None for value in node.outputs]
    for at in (at for at, value in enumerate(results) if value is None):
        nodes.append(ir.node("Identity", [formals[0]]))  # for an output that the node leaves blank
        results[at] = nodes[-1].outputs[0]
    outputs = [value for value in results if value is not None]
    return ir.Function(
        node.domain,
        node.op_type,
        graph=ir.Graph(formals, outputs, nodes=nodes, opset_imports=dict(body.opset_imports)),
        attributes=[ir.Attr(name, each.type, None) for name, each in node.attributes.items()],
    )
