"""Follow new input sizes through a graph, and find the nodes that still hold the old ones."""

from collections.abc import Callable, Sequence
from functools import partial

import onnx_ir as ir

from rewrite.engine.graph.annotate import infer_shapes
from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.inference import Inference, Scope
from rewrite.engine.graph.op_inference import Draft
from rewrite.engine.graph.sizes import Dims, Fact
from rewrite.engine.graph.tables import follow_table
from rewrite.engine.graph.walk import dependants_of, subgraphs
from rewrite.engine.interface import baked_operands as operands
from rewrite.engine.interface.baked_reshapes import Regrouping
from rewrite.engine.interface.mend import Blocked, Mend, Shapes, Worlds
from rewrite.engine.ops.call import InvalidNode, Opaque, Trait, Undecided
from rewrite.engine.ops.registry import has_trait

_Mender = Callable[[ir.Node], Mend | None]

HOLDERS = frozenset(["Reshape", "Gather", "GatherND", *operands.MENDERS])


def find_mends(
    model: ir.Model, old: Shapes, new: Shapes, rows: bool = False
) -> dict[ir.Node, Mend]:
    """Edits nothing. Raises Blocked; with `rows`, also at a node that loses the batch."""
    infer_shapes(model)
    graph = model.graph
    before, after = Scope(model.opset_imports), Scope(model.opset_imports)
    worlds = Worlds(model, before, after, dependants_of(graph, graph.inputs))
    changed = [value for value in graph.inputs if old.get(value.name) != new.get(value.name)]
    _AtFixedSizes(model).infer(graph, old, before)
    mending = _Mending(worlds, dependants_of(graph, changed))
    mending.infer(graph, new, after)
    if rows:
        _check_rows_stay(worlds, changed)
    return mending.mends


def _check_rows_stay(worlds: Worlds, batches: list[ir.Value]) -> None:
    graph = worlds.model.graph
    data = dependants_of(graph, batches, lambda node: not has_trait(node, Trait.MEASURES))
    for node in graph:
        first = next((value for value in node.inputs if worlds.moved(value)), None)
        shapes = [(worlds.old.fact(v).shape, worlds.new.fact(v).shape) for v in node.outputs]
        same = all(_is_fixed(old) and old == new for old, new in shapes)
        lends_type = node.op_type == "CastLike"
        if same and first in data and data.issuperset(node.outputs) and not lends_type:
            raise Blocked.by(node, "its result has no row for each row of the batch")


class _AtFixedSizes(Inference):
    def __init__(self, model: ir.Model) -> None:
        super().__init__(model)
        self._tables: dict[ir.Value, Array] = {}

    def infer(self, graph: ir.Graph, shapes: Shapes, scope: Scope) -> None:
        facts = [
            Fact(value.dtype, shapes[value.name]) if value.name in shapes else scope.fact(value)
            for value in graph.inputs
        ]
        self.graph(graph, facts, scope)

    def node(self, node: ir.Node, scope: Scope) -> Sequence[Draft]:
        drafts = super().node(node, scope)
        if len(drafts) != 1 or drafts[0].type != ir.DataType.INT64 or scope.in_call:
            return drafts
        self._tables.pop(result := node.outputs[0], None)
        scope.facts[result] = drafts[0].complete()
        follow_table(node, scope, self._tables)
        return [drafts[0]._replace(elements=scope.facts[result].elements)]


class _Mending(_AtFixedSizes):
    """Infers each node as it will be once it is mended."""

    def __init__(self, worlds: Worlds, reached: set[ir.Value]) -> None:
        super().__init__(worlds.model)
        self._worlds, self._reached = worlds, reached
        self.mends: dict[ir.Node, Mend] = {}
        regrouping = Regrouping(worlds)
        self._menders: dict[str, _Mender] = {
            **{op: partial(mender, worlds) for op, mender in operands.MENDERS.items()},
            "Reshape": regrouping.reshape,
            **dict.fromkeys(("Gather", "GatherND"), regrouping.gather),
            "Flatten": regrouping.flatten,
        }

    def node(self, node: ir.Node, scope: Scope) -> Sequence[Draft]:
        if scope.in_call or self._reached.isdisjoint(node.outputs):
            return super().node(node, scope)
        if (mend := self._mend(node)) is None:
            return self._checked(node, scope)
        self.mends[node] = mend
        if mend.result is not None:
            return [Draft(self._worlds.old.fact(node.outputs[0]).type, mend.result)]
        own = {value: scope.fact(value) for value in mend.inputs}
        scope.facts.update(mend.inputs)
        try:
            return self._checked(node, scope)
        finally:
            scope.facts.update(own)

    def _mend(self, node: ir.Node) -> Mend | None:
        try:
            if has_trait(node, Trait.ELEMENTWISE):
                return operands.broadcasting(self._worlds, node)
            mender = None if node.domain else self._menders.get(node.op_type)
            return mender(node) if mender else None
        except (Opaque, Undecided):  # it stays as it is, for inference or a run to judge
            return None

    def _checked(self, node: ir.Node, scope: Scope) -> Sequence[Draft]:
        try:
            drafts = super().node(node, scope)
        except InvalidNode:
            drafts = [Draft()] * len(node.outputs)
        shapes = [scope.fact(value).shape for value in node.inputs if value is not None]
        had_shape = self._worlds.old.fact(node.outputs[0]).shape is not None
        certain = node.graph is self._worlds.model.graph  # a branch may be for other sizes
        if had_shape and certain and drafts[0].shape is None and all(map(_is_fixed, shapes)):
            if not subgraphs(node):
                listed = ", ".join(str(list(shape or ())) for shape in shapes)
                raise Blocked.by(node, f"it cannot take inputs of the shapes {listed}")
        return drafts


def _is_fixed(shape: Dims | None) -> bool:
    return shape is not None and all(isinstance(size, int) for size in shape)
