"""Writes inferred types and shapes onto a model's values.

Only the main graph's inputs and the constants are believed. Shapes that a model declares anywhere
else are often stale, and runtimes do not enforce them; for the one exception, see `plugins`.
"""

from collections import Counter, defaultdict

import onnx_ir as ir

from rewrite.engine.graph.inference import Inference, Scope, common, static_part
from rewrite.engine.graph.op_inference import Draft
from rewrite.engine.graph.plugins import Declarations
from rewrite.engine.graph.sizes import (
    UNKNOWN,
    Fact,
    KnownShape,
    Symbol,
    declared_size,
    fact_of,
    record,
    tensor_fact,
)
from rewrite.engine.graph.walk import (
    FUSED_DOMAIN,
    callers_first,
    collector_paused,
    nested_nodes,
    subgraphs,
)
from rewrite.engine.ops.call import InvalidNode
from rewrite.engine.ops.schemas import at_opset

ANNOTATED = "rewrite.annotated"  # the key in `model.meta`

# Names that exporters give to every dynamic size alike.
_PLACEHOLDERS = frozenset(
    {"?", "*", "-1", "none", "null", "unk", "unknown", "dyn", "dynamic", "any"}
)


def infer_shapes(model: ir.Model) -> None:
    """Annotate every value, or only the new ones if the model has been through here before."""
    again = model.meta.get(ANNOTATED, False) and all(
        value.shape is None or type(value.shape) is KnownShape for value in model.graph.inputs
    )
    annotator = Annotator(model)
    with collector_paused():
        if not again:
            _annotate_inputs(model.graph)
            if (declarations := Declarations(model)).plugins:
                annotator.declarations = declarations
        annotator.graph(model.graph, Scope(model.opset_imports), again)
        _annotate_functions(model, annotator)
    model.meta[ANNOTATED] = True


class Annotator:
    def __init__(self, model: ir.Model) -> None:
        self._functions = model.functions
        self.inference = Inference(model)
        self.declarations: Declarations | None = None

    def graph(self, graph: ir.Graph, scope: Scope, only_new: bool = False) -> None:
        for value in graph.initializers.values():
            if only_new and type(value.shape) is KnownShape:
                continue
            if value.const_value is not None and not value.is_graph_input():
                record(value, tensor_fact(value.const_value))
        for node in graph:
            if only_new and all(type(value.shape) is KnownShape for value in node.outputs):
                continue
            for value, draft in zip(node._outputs, self._drafts(node, scope), strict=True):
                declared = draft.shape is None and not self._has_a_schema(node, scope)
                fact = draft.complete()
                if self.declarations:
                    fact = self.declarations.settle(node, value, fact)
                record(value, fact, keep_declared=declared)
            self.bodies(node, scope)

    def bodies(self, node: ir.Node, scope: Scope) -> None:
        for body in subgraphs(node):
            facts = self.inference.body_inputs(node, body, scope)
            for value, fact in zip(body.inputs, facts, strict=True):
                record(value, fact)
            self.graph(body, scope)

    def refresh(self, node: ir.Node, scope: Scope) -> list[ir.Value]:
        """Infer `node` again, after its inputs changed, and return the values now known better."""
        drafts = list(zip(node.outputs, self._drafts(node, scope), strict=True))
        for body in subgraphs(node):
            facts = self.inference.body_inputs(node, body, scope)
            drafts += [(v, static_part(f)) for v, f in zip(body.inputs, facts, strict=True)]
            scope.facts.clear()
        changed = []
        for value, draft in drafts:
            prior = fact_of(value)
            if tuple(draft) != prior and (fact := draft.complete(prior)) != prior:
                record(value, fact)
                changed.append(value)
        return changed

    def _has_a_schema(self, node: ir.Node, scope: Scope) -> bool:
        schema = at_opset((node.domain, node.op_type), scope.opsets.get(node.domain))
        return schema is not None or node.op_identifier() in self._functions

    def _drafts(self, node: ir.Node, scope: Scope) -> list[Draft]:
        try:
            return list(self.inference.node(node, scope))
        except InvalidNode:
            return [Draft()] * len(node.outputs)
        finally:
            scope.facts.clear()


def _annotate_inputs(graph: ir.Graph) -> None:
    """Sizes of one name are equal, unless the name is a placeholder or one input has it twice."""
    doubtful: set[str | None] = set()
    for value in graph.inputs:
        names = Counter(dim.value for dim in value.shape or () if not isinstance(dim, int))
        doubtful.update(
            name for name, count in names.items() if count > 1 or str(name).lower() in _PLACEHOLDERS
        )
    for value in graph.inputs:
        if value.shape is None:
            continue
        sizes = tuple(
            Symbol.fresh()
            if not isinstance(dim, int) and dim.value in doubtful
            else declared_size(dim)
            for dim in value.shape
        )
        record(value, Fact(None, sizes if type(value.type) is ir.TensorType else None))


def _annotate_functions(model: ir.Model, annotator: Annotator) -> None:
    """A function's body is annotated with what all its calls have in common."""
    if all(function.domain == FUSED_DOMAIN for function in model.functions.values()):
        return
    calls: dict[ir.OperatorIdentifier, list[ir.Node]] = defaultdict(list)
    for node in nested_nodes(model.graph):
        calls[node.op_identifier()].append(node)
    for function in callers_first(model):
        if function.domain != FUSED_DOMAIN:
            for value in function.inputs:
                value.type = value.shape = None
            for node in nested_nodes(function.graph):
                for value in node.outputs:
                    value.type = value.shape = None
            for index, value in enumerate(function.inputs):
                facts = [_argument(call, index) for call in calls[function.identifier()]]
                record(value, static_part(common(facts)).complete())
            annotator.graph(function.graph, Scope(function.opset_imports))
        for node in nested_nodes(function.graph):
            calls[node.op_identifier()].append(node)


def _argument(call: ir.Node, index: int) -> Fact:
    value = call.inputs[index] if index < len(call.inputs) else None
    return UNKNOWN if value is None else fact_of(value)
