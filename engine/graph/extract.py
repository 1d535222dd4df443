"""Some nodes of a model, as a model of their own."""

from collections.abc import Sequence

import onnx_ir as ir

from rewrite.engine.graph.constants import tensor_of
from rewrite.engine.graph.finish import finish_model
from rewrite.engine.graph.meanings import MEANINGS, meanings_of
from rewrite.engine.graph.walk import callers_first, reads


def extract(model: ir.Model, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value]) -> ir.Model:
    """`nodes` come producers first. The constants that they read come along, and share their data.

    All else that they read is an input, under its own name.
    """
    inside = set(nodes)
    wanted = dict.fromkeys([*(value for node in nodes for value in reads(node)), *outputs])
    edge = [value for value in wanted if value.producer() not in inside]
    literals = [node for v in edge if (node := v.producer()) and tensor_of(v) is not None]
    view = ir.GraphView(
        [value for value in edge if tensor_of(value) is None],
        outputs,
        nodes=[*literals, *nodes],
        initializers=[value for value in edge if value.is_initializer()],
        opset_imports=dict(model.opset_imports),
        name=model.graph.name,
    )
    graph = view.clone()
    graph.meta[MEANINGS] = meanings_of(model)
    part = ir.Model(graph, ir_version=model.ir_version, functions=[*model.functions.values()])
    called = [function.clone() for function in callers_first(part)]
    part.functions.clear()
    part.functions.update({function.identifier(): function for function in called})
    finish_model(part)
    return part
