"""Inference of types and shapes through nodes, subgraphs and function calls. It edits nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from rewrite.engine.graph.constants import literal_tensor, tensor_of
from rewrite.engine.graph.meanings import meanings_of
from rewrite.engine.graph.op_inference import Draft, signature_of
from rewrite.engine.graph.sizes import UNKNOWN, Fact, fact_of, tensor_fact
from rewrite.engine.graph.walk import nested_nodes, subgraphs
from rewrite.engine.ops.call import InvalidNode
from rewrite.engine.ops.registry import output_count
from rewrite.engine.ops.schemas import at_opset

# Deeper loops get no shapes for their carried values, since each level multiplies the work.
MAX_LOOP_DEPTH = 3
# Calls that one node may expand to before the rest are left unknown.
MAX_CALLS = 10_000


@dataclass
class Scope:
    """Where a node stands. Values that `facts` lacks are taken as they are annotated."""

    opsets: Mapping[str, int]
    facts: dict[ir.Value, Fact] = field(default_factory=dict)
    tensors: dict[ir.Value, ir.TensorProtocol] = field(default_factory=dict)
    arguments: Mapping[str, ir.Attr] | None = None  # of the enclosing call, if it is known
    loop_depth: int = 0
    in_call: bool = False  # the annotations of a function's body belong to no one call

    def fact(self, value: ir.Value) -> Fact:
        if fact := self.facts.get(value):
            return fact
        return UNKNOWN if self.in_call and tensor_of(value) is None else fact_of(value)

    def tensor(self, value: ir.Value) -> ir.TensorProtocol | None:
        return self.tensors[value] if value in self.tensors else tensor_of(value)


def common(facts: Sequence[Fact]) -> Draft:
    """What holds for a value that may be any one of these."""
    first = facts[0]
    kind = first.type if all(fact.type == first.type for fact in facts) else None
    shapes = [fact.shape for fact in facts if fact.shape is not None]
    if len(shapes) < len(facts) or len({len(shape) for shape in shapes}) > 1:
        return Draft(kind)
    columns = zip(*shapes, strict=True)
    return Draft(kind, tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in columns))


def static_part(fact: Fact | Draft) -> Draft:
    """`fact` without its symbols, which mean nothing outside one iteration or call."""
    if fact.shape is None:
        return Draft(fact.type)
    return Draft(fact.type, tuple(size if isinstance(size, int) else None for size in fact.shape))


class Inference:
    def __init__(self, model: ir.Model) -> None:
        self._functions, self._meanings = model.functions, meanings_of(model)
        self._call_depth = 0
        self._calls = 0

    def node(self, node: ir.Node, scope: Scope) -> Sequence[Draft]:
        """What is known of the outputs. Raises InvalidNode if the op rejects its inputs."""
        attributes = node._attributes.data and _resolved(node, scope)
        drafts: Sequence[Draft] = ()
        if self._functions and (function := self._functions.get(node.op_identifier())):
            drafts = self._call(function, node, attributes, scope)
        elif attributes is None:
            drafts = self._without_attributes(node, scope)
        elif node._domain and (meaning := self._meanings.get((node.domain, node.op_type))):
            inputs = [(scope.fact(x), scope.tensor(x)) if x else None for x in node.inputs]
            drafts = meaning.infer(inputs, list(attributes.values()), output_count(node))
        elif node._op_type in ("Constant", "If", "Loop", "Scan") and not node.domain:
            drafts = self._special(node, attributes, scope)
        elif not (attributes and subgraphs(node)):
            drafts = self._op(node, attributes, scope)
        missing = len(node._outputs) - len(drafts)
        return drafts if missing == 0 else [*drafts, *[Draft()] * missing][: len(node.outputs)]

    def graph(self, graph: ir.Graph, inputs: Sequence[Fact], scope: Scope) -> list[Fact]:
        """Infer every value of `graph` into `scope`, and return the facts of its outputs."""
        for index, value in enumerate(graph.inputs):
            scope.facts[value] = inputs[index] if index < len(inputs) else UNKNOWN
        for node in graph:
            try:
                drafts = self.node(node, scope)
            except InvalidNode:
                drafts = [Draft()] * len(node.outputs)
            for value, draft in zip(node.outputs, drafts, strict=True):
                declared = UNKNOWN
                if draft.type is None and not scope.in_call:
                    declared = Fact(_declared_type(value))
                scope.facts[value] = draft.complete(declared)
        return [scope.fact(value) for value in graph.outputs]

    def body_inputs(self, node: ir.Node, body: ir.Graph, scope: Scope) -> list[Fact]:
        """What holds for the inputs of a node's subgraph on every iteration."""
        facts = [Fact(_declared_type(value)) for value in body.inputs]
        if not node.domain and node.op_type in ("Loop", "Scan"):
            attributes = _resolved(node, scope)
            if attributes is not None and (found := self._iterate(node, attributes, scope)):
                return [
                    Fact(fact.type or declared.type, fact.shape)
                    for fact, declared in zip(found[0], facts, strict=True)
                ]
        return facts

    def _op(
        self, node: ir.Node, attributes: Mapping[str, ir.Attr], scope: Scope
    ) -> Sequence[Draft]:
        opset = scope.opsets.get(node._domain, 0)
        if scope.facts or scope.tensors or scope.in_call:
            return signature_of(node, opset, attributes, scope.fact, scope.tensor).drafts()
        return signature_of(node, opset, attributes).drafts()

    def _without_attributes(self, node: ir.Node, scope: Scope) -> Sequence[Draft]:
        """The dtype of a node whose attributes differ from call to call, if they cannot set it."""
        schema = at_opset((node.domain, node.op_type), scope.opsets.get(node.domain))
        if schema is None or not node.inputs or node.inputs[0] is None or subgraphs(node):
            return ()
        same_type = schema.outputs[0].type_str == schema.inputs[0].type_str
        return [Draft(scope.fact(node.inputs[0]).type)] if same_type else ()

    def _call(
        self,
        function: ir.Function,
        node: ir.Node,
        attributes: Mapping[str, ir.Attr] | None,
        scope: Scope,
    ) -> Sequence[Draft]:
        self._calls = self._calls + 1 if self._call_depth else 0
        if self._calls > MAX_CALLS:
            return ()
        inner = Scope(function.opset_imports, loop_depth=scope.loop_depth, in_call=True)
        if attributes is not None:
            defaults = {k: a for k, a in function.attributes.items() if a.value is not None}
            inner.arguments = {**defaults, **attributes}
        for formal, actual in zip(function.inputs, node.inputs, strict=False):
            if actual is not None and (tensor := scope.tensor(actual)) is not None:
                inner.tensors[formal] = tensor
        inputs = [UNKNOWN if value is None else scope.fact(value) for value in node.inputs]
        self._call_depth += 1
        try:
            return [Draft(*fact) for fact in self.graph(function.graph, inputs, inner)]
        finally:
            self._call_depth -= 1

    def _special(
        self, node: ir.Node, attributes: Mapping[str, ir.Attr], scope: Scope
    ) -> Sequence[Draft]:
        if node.op_type == "Constant":
            tensors = [literal_tensor(attribute) for attribute in attributes.values()]
            if len(tensors) == 1 and tensors[0] is not None:
                return [Draft(*tensor_fact(tensors[0]))]
            return self._op(node, attributes, scope)
        if node.op_type == "If":
            branches = [self.graph(body, [], scope) for body in subgraphs(node)]
            return [common(facts) for facts in zip(*branches, strict=False)]
        found = self._iterate(node, attributes, scope)
        return found[1] if found else ()

    def _iterate(
        self, node: ir.Node, attributes: Mapping[str, ir.Attr], scope: Scope
    ) -> tuple[list[Fact], list[Draft]] | None:
        """The facts of a Loop's or Scan's body inputs, and of its outputs."""
        body = attributes["body"].as_graph()
        given = [UNKNOWN if value is None else scope.fact(value) for value in node.inputs]
        if len(given) != len(body.inputs) or scope.opsets.get("", 0) < 9:
            return None
        before: list[Fact] = []
        after: list[Fact] = []
        if node.op_type == "Loop":
            # ONNX Runtime gives these two the rank that the body declares.
            before = [Fact(ir.DataType.INT64), Fact(ir.DataType.BOOL)]
            if body.inputs[0].shape == []:
                before[0] = Fact(ir.DataType.INT64, ())
            carried, skipped = given[2:], 1
        else:
            count = attributes["num_scan_inputs"].as_int()
            axes = attributes["scan_input_axes"].value if "scan_input_axes" in attributes else ()
            carried, skipped = given[: len(given) - count], 0
            for index, fact in enumerate(given[len(carried) :]):
                after.append(_one_step(fact, axes[index] if index < len(axes) else 0))
        if len(body.outputs) < skipped + len(carried):
            return None

        # Assume that the carried shapes stay, and weaken whatever an iteration then changes.
        deep = scope.loop_depth >= MAX_LOOP_DEPTH
        assumed = [Draft(fact.type, None if deep else fact.shape) for fact in carried]
        inner = replace(scope, loop_depth=scope.loop_depth + 1)
        while True:
            states = [draft.complete() for draft in assumed]
            results = self.graph(body, [*before, *states, *after], inner)[skipped:]
            weaker = [_still_true(*pair) for pair in zip(assumed, results, strict=False)]
            if weaker == assumed:
                break
            assumed = weaker
            for inner_node in nested_nodes(body):  # an edited body may be out of order
                for value in inner_node.outputs:
                    scope.facts.pop(value, None)
        stacked = [static_part(fact) for fact in results[len(carried) :]]
        if "scan_output_axes" in attributes:
            stacked = [Draft(draft.type) for draft in stacked]
        stacked = [Draft(d.type, None if d.shape is None else (None, *d.shape)) for d in stacked]
        return [*before, *states, *after], [*assumed, *stacked]


def _still_true(assumed: Draft, result: Fact) -> Draft:
    if assumed.shape is None or result.shape is None or len(assumed.shape) != len(result.shape):
        return Draft(assumed.type if result.type in (None, assumed.type) else None)
    pairs = zip(assumed.shape, result.shape, strict=True)
    return Draft(assumed.type, tuple(a if a == b else None for a, b in pairs))


def _one_step(fact: Fact, axis: int) -> Fact:
    if fact.shape is None or not -len(fact.shape) <= axis < len(fact.shape):
        return Fact(fact.type)
    axis %= len(fact.shape)
    return Fact(fact.type, fact.shape[:axis] + fact.shape[axis + 1 :])


def _declared_type(value: ir.Value) -> ir.DataType | ir.TypeProtocol | None:
    return value.dtype if type(value.type) is ir.TensorType else value.type


def _resolved(node: ir.Node, scope: Scope) -> Mapping[str, ir.Attr] | None:
    """The node's attributes with references followed; None if the caller is unknown."""
    attributes = node.attributes.data
    if not attributes or not any(attribute.is_ref() for attribute in attributes.values()):
        return attributes
    if scope.arguments is None:
        return None
    resolved = {}
    for name, attribute in attributes.items():
        if attribute.ref_attr_name is None:
            resolved[name] = attribute
        elif given := scope.arguments.get(attribute.ref_attr_name):
            resolved[name] = ir.Attr(name, given.type, given.value)
    return resolved
