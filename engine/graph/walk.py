"""Walking nested graphs, and putting their nodes in order.

What runs for each node reads the fields behind onnx_ir's properties, at a third of their cost.
"""

import gc
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from graphlib import TopologicalSorter

import onnx_ir as ir

from rewrite.grammar.errors import RewriteError

FUSED_DOMAIN = "rewrite"
MAX_CALL_DEPTH = 64
# In `value.meta`: the initializers that the graph's quantization annotation names for the value.
ANNOTATION = "quant_parameter_tensor_names"

_GRAPH, _GRAPHS = ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS


@contextmanager
def collector_paused() -> Iterator[None]:
    """Building a large graph frees nothing, so the cycle collector would only rescan it."""
    if was_on := gc.isenabled():  # else another thread's pause may end just before we disable
        gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def subgraphs(node: ir.Node) -> Sequence[ir.Graph]:
    found: list[ir.Graph] = []
    for attribute in node._attributes.data.values():
        kind = attribute._type
        if kind is _GRAPH and attribute.value is not None:
            found.append(attribute.value)
        elif kind is _GRAPHS and attribute.value is not None:
            found.extend(attribute.value)
    return found


def nested_nodes(graph: ir.Graph) -> Iterator[ir.Node]:
    """Each node of `graph`, followed by the nodes of its subgraphs."""
    for node in graph:
        yield node
        if node._attributes.data:
            for body in subgraphs(node):
                yield from nested_nodes(body)


def nested_graphs(graph: ir.Graph) -> Iterator[ir.Graph]:
    yield graph
    for node in graph:
        for body in subgraphs(node) if node._attributes.data else ():
            yield from nested_graphs(body)


def root_graphs(model: ir.Model) -> list[ir.Graph]:
    return [model.graph, *(function.graph for function in model.functions.values())]


def reads(node: ir.Node) -> list[ir.Value]:
    """The node's distinct inputs, and what its subgraphs take from its own graph."""
    values = list(node.inputs)
    for body in subgraphs(node) if node.attributes else ():
        inner = [*body.outputs, *(value for each in body.all_nodes() for value in each.inputs)]
        values += [value for value in inner if value is not None and value.graph is node.graph]
    return [value for value in dict.fromkeys(values) if value is not None]


def sources_of(values: Iterable[ir.Value], stop: Collection[ir.Value] = ()) -> dict[ir.Value, None]:
    """`values` and all that they are computed from, back to `stop`; what is read comes first."""
    found: dict[ir.Value, None] = {}
    seen: set[ir.Node] = set()
    pending = [(value, False) for value in values]
    while pending:
        value, is_ready = pending.pop()
        node = None if is_ready or value in stop else value.producer()
        if node is None or node in seen:
            found[value] = None
        else:
            seen.add(node)
            pending += [(value, True), *((each, False) for each in reads(node))]
    return found


def dependants_of(
    graph: ir.Graph, values: Iterable[ir.Value], through: Callable[[ir.Node], bool] = lambda _: True
) -> set[ir.Value]:
    """`values` and all that is computed from them in a sorted graph, in its subgraphs too."""
    found = set(values)

    def visit(graph: ir.Graph) -> None:
        for node in graph:
            bodies = subgraphs(node)
            inner = (value for body in bodies for each in body.all_nodes() for value in each.inputs)
            given = (value for body in bodies for value in body.outputs)
            if not found.isdisjoint([*node.inputs, *inner, *given]) and through(node):
                found.update(node.outputs, *(body.inputs for body in bodies))
                for body in bodies:
                    visit(body)

    visit(graph)
    return found


def region(node: ir.Node) -> Hashable:
    """Nodes of different regions are never matched together."""
    if (meta := node._metadata) is None:  # `meta` would make a store for each node looked at
        return node._graph, None, None
    return node._graph, meta.data.get("group"), meta.data.get("pin")


def reader_count(value: ir.Value) -> int:
    # `uses()` copies its result, which is quadratic for a constant that every layer reads.
    return len(value._uses)


def is_used(value: ir.Value) -> bool:
    return bool(value._uses) or value._is_graph_output


def move_input(node: ir.Node, index: int, value: ir.Value) -> None:
    """`replace_input_with`, without a Python step for each of the other inputs."""
    inputs = node._inputs
    if (old := inputs[index]) is not None:
        del old._uses[node, index]  # type: ignore[arg-type]
    node._inputs = (*inputs[:index], value, *inputs[index + 1 :])
    value._add_usage(node, index)


def drop_inputs(node: ir.Node) -> None:
    """`resize_inputs(0)` in linear time."""
    for index, value in enumerate(node._inputs):
        if value is not None:
            del value._uses[node, index]  # type: ignore[arg-type]  # a Usage is a slow tuple
    node._inputs = ()


def describe(node: ir.Node) -> str:
    """A node as an error message names it."""
    if node.name:
        return f"{node.op_type} node '{node.name}'"
    made = next((value.name for value in node.outputs if value.name), None)
    return f"the {node.op_type} node that makes '{made}'" if made else f"a {node.op_type} node"


def producers_first(nodes: Sequence[ir.Node]) -> list[ir.Node]:
    among = set(nodes)
    needs = {n: [p for x in n.inputs if x and (p := x.producer()) and p in among] for n in nodes}
    return list(TopologicalSorter(needs).static_order())


def sort_graph(graph: ir.Graph) -> None:
    """Put producers before readers, in subgraphs too, moving as little as possible."""
    done: dict[ir.Node, None] = {}
    moved = False
    for node in graph:
        bodies = subgraphs(node)
        for body in bodies:
            sort_graph(body)
        if node in done:
            continue
        for producer in _producers(node, graph) if bodies else _own_producers(node, graph):
            if producer not in done:
                moved = True
                _visit(node, graph, done)
                break
        done[node] = None
    if moved:
        graph.extend(done)


def _visit(start: ir.Node, graph: ir.Graph, done: dict[ir.Node, None]) -> None:
    path = {start: _producers(start, graph)}
    while path:
        node = next(reversed(path))
        producer = next((other for other in path[node] if other not in done), None)
        if producer is None:
            done[path.popitem()[0]] = None
        elif producer in path:
            raise RewriteError(f"the graph has a cycle: {describe(producer)} reads its own result")
        else:
            path[producer] = _producers(producer, graph)


def _own_producers(node: ir.Node, graph: ir.Graph) -> list[ir.Node]:
    return [
        producer
        for value in node._inputs
        if value is not None and (producer := value._producer) and producer._graph is graph
    ]


def _producers(node: ir.Node, graph: ir.Graph) -> Iterator[ir.Node]:
    """The nodes of `graph` whose results `node` or its subgraphs read."""
    yield from _own_producers(node, graph)
    for body in subgraphs(node):
        for inner in body:
            yield from _producers(inner, graph)


def callers_first(model: ir.Model) -> list[ir.Function]:
    """The functions that the main graph reaches, each after all that call it."""
    finished: dict[ir.Function, None] = {}
    path: list[ir.Function] = []

    def visit(graph: ir.Graph) -> None:
        for node in nested_nodes(graph):
            function = model.functions.get(node.op_identifier())
            if function is None or function in finished:
                continue
            if function in path:
                raise RewriteError(f"the function '{function.name}' calls itself")
            if len(path) == MAX_CALL_DEPTH:
                raise RewriteError(f"functions call each other more than {MAX_CALL_DEPTH} deep")
            path.append(function)
            visit(function.graph)
            finished[path.pop()] = None

    if model.functions:
        visit(model.graph)
    return list(reversed(finished))
