"""Makes an edited model valid ONNX again."""

import onnx_ir as ir

from rewrite.engine.graph.annotate import ANNOTATED, infer_shapes
from rewrite.engine.graph.names import make_names_unique
from rewrite.engine.graph.sizes import KnownShape, shape_of
from rewrite.engine.graph.walk import (
    FUSED_DOMAIN,
    callers_first,
    nested_graphs,
    nested_nodes,
    root_graphs,
    sort_graph,
)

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
    _mend_declared_shapes(model)
    needed = FIRST_IR_WITH_FUNCTIONS if model.functions else FIRST_IR_WITH_PRIVATE_INITIALIZERS
    model.ir_version = max(model.ir_version, needed)


def _mend_declared_shapes(model: ir.Model) -> None:
    """A false shape passes ONNX's checks only until a rewrite, as of an If, brings it to light."""
    outputs = [v for root in root_graphs(model) for g in nested_graphs(root) for v in g.outputs]
    edited = any(function.domain != FUSED_DOMAIN for function in model.functions.values())
    if edited and model.meta.get(ANNOTATED) and None in map(shape_of, outputs):
        model.meta[ANNOTATED] = False  # a call does not learn what edits of the body reveal
        infer_shapes(model)
    for output in outputs:
        _mend_shape(output)


def _mend_shape(output: ir.Value) -> None:
    declared = output.shape
    if type(declared) is not KnownShape or declared.sizes is None:
        return
    known = [size if isinstance(size, int) else None for size in declared.sizes]
    sizes: list[int | ir.SymbolicDim | None] = [*known]
    if len(known) == len(declared):
        pairs = zip(declared, known, strict=True)
        sizes = [b if isinstance(a, int) and b is not None else a for a, b in pairs]
    if sizes != list(declared):
        output.shape = KnownShape(ir.Shape(sizes), declared.sizes, declared.elements)
