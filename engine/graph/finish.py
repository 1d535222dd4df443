"""Makes an edited model valid ONNX again."""

import onnx_ir as ir

from rewrite.engine.graph.names import make_names_unique
from rewrite.engine.graph.walk import callers_first, nested_nodes, root_graphs, sort_graph

FIRST_IR_WITH_PRIVATE_INITIALIZERS = 4
FIRST_IR_WITH_FUNCTIONS = 8


def finish_model(model: ir.Model, prune: bool = True) -> None:
    """Sort, name, and with `prune` drop the functions and imports that nothing uses."""
    if prune:
        called = set(callers_first(model))
        for key in [key for key, function in model.functions.items() if function not in called]:
            del model.functions[key]
    used = {""}
    for graph in root_graphs(model):
        sort_graph(graph)
        make_names_unique(graph)
        if model.opset_imports.keys() != {""} or model.functions:
            domains = {node.domain for node in nested_nodes(graph)}
            used |= domains
            for domain in sorted(domains & graph.opset_imports.keys()):
                model.opset_imports.setdefault(domain, graph.opset_imports[domain])
    if prune and "" in model.opset_imports:
        for domain in model.opset_imports.keys() - used:
            del model.opset_imports[domain]
    needed = FIRST_IR_WITH_FUNCTIONS if model.functions else FIRST_IR_WITH_PRIVATE_INITIALIZERS
    model.ir_version = max(model.ir_version, needed)
