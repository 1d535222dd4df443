"""Make inner values the inputs or the outputs, and drop what is then not needed."""

from collections.abc import Collection, Sequence

import onnx_ir as ir

from rewrite.engine.graph.annotate import ANNOTATED, infer_shapes
from rewrite.engine.graph.finish import finish_model
from rewrite.engine.graph.names import Names, defined_values
from rewrite.engine.graph.walk import (
    ANNOTATION,
    describe,
    drop_inputs,
    is_used,
    nested_nodes,
    reads,
    sources_of,
    subgraphs,
)
from rewrite.engine.interface.lookup import values_named
from rewrite.grammar.errors import RewriteError

_MAX_NAMED = 8


def cut_outputs(model: ir.Model, names: Sequence[str], also_keep: Collection[str] = ()) -> None:
    """The inputs that they do not need go too, but for those in `also_keep`."""
    graph = model.graph
    graph.outputs[:] = _typed(model, values_named(graph, names, "cut at"))
    kept = [value for value in defined_values(graph) if value.name in also_keep]
    _drop_unneeded(model, kept)
    graph.inputs[:] = [value for value in graph.inputs if is_used(value) or value in kept]
    _finish(model)


def cut_inputs(model: ir.Model, names: Sequence[str]) -> None:
    """They become all the inputs, but for initializers that callers may override."""
    graph = model.graph
    values = _typed(model, values_named(graph, names, "cut at"))
    needed = sources_of(graph.outputs, stop=values)
    if lost := [v for v in graph.inputs if v in needed and not (v in values or v.is_initializer())]:
        raise _without_inputs(graph, values, lost)
    for value in (value for value in values if value not in needed and not value.is_graph_input()):
        raise RewriteError(f"cannot cut at '{value.name}': no output would depend on it")
    unused = Names(value.name for value in defined_values(graph))
    inputs = [_as_input(graph, value, unused) for value in values]
    optional = [v for v in graph.inputs if v in needed and v not in values]
    graph.inputs[:] = [*inputs, *optional]
    _drop_unneeded(model)
    _finish(model)


def _typed(model: ir.Model, values: list[ir.Value]) -> list[ir.Value]:
    """With their inferred types and shapes or, where none is inferred, the declared ones."""
    declared = [value.shape for value in values]
    infer_shapes(model)
    for value, shape in zip(values, declared, strict=True):
        if value.type is None and (node := value.producer()):
            raise RewriteError(
                f"cannot cut at '{value.name}': the type that {describe(node)} gives it is not "
                "known; declare it in the model's value_info, or define the op in a rule file"
            )
        if value.shape is None:
            value.shape = shape
    return values


def _as_input(graph: ir.Graph, value: ir.Value, names: Names) -> ir.Value:
    if value.is_graph_input():
        return value
    name, value.name = value.name, names.fresh("cut")  # its node may have other results to give
    new = ir.Value(name=name, type=value.type, shape=value.shape, doc_string=value.doc_string)
    value.replace_all_uses_with(new, replace_graph_outputs=True)
    return new


def _drop_unneeded(model: ir.Model, kept: Sequence[ir.Value] = ()) -> None:
    graph = model.graph
    needed = sources_of([*graph.outputs, *kept])
    dead = [node for node in graph if not any(value in needed for value in node.outputs)]
    for node in dead:
        for each in (node, *(inner for body in subgraphs(node) for inner in nested_nodes(body))):
            drop_inputs(each)
    graph.remove(dead)
    annotated = {name for value in needed for name in value.meta.get(ANNOTATION, {}).values()}
    for name, value in list(graph.initializers.items()):
        if value not in needed and name not in annotated:
            del graph.initializers[name]


def _finish(model: ir.Model) -> None:
    model.meta[ANNOTATED] = False
    finish_model(model)


def _without_inputs(graph: ir.Graph, cut: list[ir.Value], lost: list[ir.Value]) -> RewriteError:
    """Names what would complete the cut: the values that cross it."""
    behind = set(cut)
    for node in graph:
        if not behind.isdisjoint(reads(node)):
            behind.update(node.outputs)
    before = set(lost)
    for node in graph:
        if not before.isdisjoint(reads(node)):
            before.update(value for value in node.outputs if value not in cut)
    output = next(value for value in graph.outputs if value in before)
    sources = sources_of([output], stop=cut)
    wanted = _listed([value for value in lost if value in sources])
    message = f"the cut leaves the output '{output.name}' without its input {wanted}"
    if output not in behind:
        return RewriteError(f"{message}; cut at that too, or cut the outputs to leave it out")
    crossing = {
        value: node
        for node in reversed(graph)
        if any(each in behind and each in sources and each not in cut for each in node.outputs)
        for value in reads(node)
        if value in before and value not in behind
    }
    first = [*crossing.values()][-1]
    return RewriteError(
        f"{message}, which reaches {describe(first)}; also cut at {_listed([*crossing][::-1])}"
    )


def _listed(values: list[ir.Value]) -> str:
    more = len(values) - _MAX_NAMED
    names = ", ".join(f"'{value.name}'" for value in values[:_MAX_NAMED])
    return f"{names} and {more} more" if more > 0 else names
