"""A call of a local function, opened as a little model, so that rules can match its ops."""

import onnx_ir as ir

from rewrite.engine.graph.annotate import ANNOTATED
from rewrite.engine.graph.constants import tensor_of
from rewrite.engine.graph.inlining import inline_calls
from rewrite.engine.graph.meanings import MEANINGS, meanings_of
from rewrite.engine.graph.sizes import fact_of, record
from rewrite.engine.graph.walk import nested_nodes


def open_call(model: ir.Model, call: ir.Node) -> tuple[ir.Model, dict[ir.Value, ir.Value]]:
    """The body with this call's constants and shapes, and what each of its inputs stands for."""
    own = {value: _stand_in(value) for value in call.inputs if value is not None}
    node = ir.Node(
        call.domain,
        call.op_type,
        [None if value is None else own[value] for value in call.inputs],
        call.attributes.values(),
        overload=call.overload,
        outputs=[ir.Value(name=value.name) for value in call.outputs],
        name=call.name,
    )
    arguments = {inner: outer for outer, inner in own.items() if inner.const_value is None}
    graph = ir.Graph(
        list(arguments),
        [value for value in node.outputs if value.name],
        nodes=[node],
        initializers=[value for value in own.values() if value not in arguments],
        opset_imports=dict(model.opset_imports),
    )
    graph.meta[MEANINGS] = meanings_of(model)
    body = ir.Model(graph, ir_version=model.ir_version, functions=_called(model, call))
    inline_calls(body, set(body.functions.values()))
    body.meta[ANNOTATED] = True  # so that the inputs keep the caller's symbols
    return body, arguments


def _called(model: ir.Model, call: ir.Node) -> list[ir.Function]:
    found: dict[ir.OperatorIdentifier, ir.Function] = {}
    pending = [call]
    while pending:
        key = pending.pop().op_identifier()
        if key in model.functions and key not in found:
            found[key] = model.functions[key]
            pending += nested_nodes(found[key].graph)
    return list(found.values())


def _stand_in(value: ir.Value) -> ir.Value:
    copy = ir.Value(name=value.name, const_value=tensor_of(value))
    record(copy, fact_of(value))
    return copy
