"""Move a model's whole graph into a subgraph or a local function, to compute the same there."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def in_if(model):
    """Both branches are the graph. The condition is a new input, which has a default."""
    outer, body, names = _split(model)
    test = _constant(outer, "@test", True)
    outer.graph.input.append(helper.make_tensor_value_info(test, TensorProto.BOOL, []))
    outer.graph.node.append(
        helper.make_node("If", [test], names, then_branch=body, else_branch=body)
    )
    return outer


def in_loop(model):
    outer, body, names = _split(model)
    body.input.append(helper.make_tensor_value_info("@i", TensorProto.INT64, []))
    body.input.append(helper.make_tensor_value_info("@go", TensorProto.BOOL, []))
    body.node.append(helper.make_node("Identity", ["@go"], ["@on"]))
    body.output.insert(0, helper.make_tensor_value_info("@on", TensorProto.BOOL, []))
    given = [_constant(outer, "@trips", 2), _constant(outer, "@true", True)]
    return _last_of_stacks(outer, names, "Loop", given, body=body)


def in_scan(model):
    outer, body, names = _split(model)
    body.input.append(helper.make_tensor_value_info("@item", TensorProto.INT64, []))
    given = [_constant(outer, "@items", [5, 6])]
    return _last_of_stacks(outer, names, "Scan", given, body=body, num_scan_inputs=1)


def in_function(model):
    outer, body, names = _split(model)
    inputs = [value.name for value in outer.graph.input]
    constants = [helper.make_node("Constant", [], [t.name], value=t) for t in body.initializer]
    outputs, nodes = [value.name for value in body.output], [*constants, *body.node]
    name = f"Whole{len(model.functions)}"
    outer.opset_import.add(domain=name.lower(), version=1)
    function = helper.make_function(name.lower(), name, inputs, outputs, nodes, model.opset_import)
    outer.functions.append(function)
    outer.graph.node.append(helper.make_node(name, inputs, names, domain=name.lower()))
    outer.ir_version = max(outer.ir_version, 8)
    return outer


def _split(model):
    """The model without its nodes; a graph of those, which reads the inputs; the outputs' names."""
    outer = onnx.ModelProto()
    outer.CopyFrom(model)
    graph, fed = outer.graph, {value.name for value in model.graph.input}
    if model.ir_version < 4:
        fed -= {tensor.name for tensor in graph.initializer}
    weights = [tensor for tensor in model.graph.initializer if tensor.name not in fed]
    body = helper.make_graph(graph.node, "body", [], graph.output, weights)
    for field in ("node", "input", "initializer", "value_info"):
        graph.ClearField(field)
    graph.input.extend(value for value in model.graph.input if value.name in fed)
    graph.initializer.extend(tensor for tensor in model.graph.initializer if tensor.name in fed)
    outer.ir_version = max(outer.ir_version, 4)
    for inner, value in zip(body.output, graph.output, strict=True):
        value.name += "@outside"
        if inner.name in fed:
            body.node.append(helper.make_node("Identity", [inner.name], [inner.name + "@copy"]))
            inner.name += "@copy"
    return outer, body, [value.name for value in graph.output]


def _constant(model, name, value):
    model.graph.initializer.append(numpy_helper.from_array(np.array(value), name))
    return name


def _last_of_stacks(outer, names, op_type, inputs, **attributes):
    stacks, last = [name + "@stack" for name in names], _constant(outer, "@last", 1)
    outer.graph.node.append(helper.make_node(op_type, inputs, stacks, **attributes))
    for stack, name in zip(stacks, names, strict=True):
        outer.graph.node.append(helper.make_node("Gather", [stack, last], [name]))
    return outer
