"""The shapes that a model declares for the results of plugin ops, as far as they can be believed.

Nothing else tells them. But a declaration goes stale when someone edits the model's inputs, so its
sizes are taken only while all other declarations agree with what is inferred.
"""

from collections.abc import Mapping
from functools import cache

import onnx_ir as ir

from rewrite.engine.graph.meanings import meanings_of
from rewrite.engine.graph.sizes import Fact, Symbol, fact_of, shape_of
from rewrite.engine.graph.walk import FUSED_DOMAIN, nested_nodes
from rewrite.engine.ops.schemas import Op, history
from rewrite.engine.ort import op_schemas


class Declarations:
    def __init__(self, model: ir.Model) -> None:
        self.plugins = plugin_nodes(model)
        sizes = (size for value in model.graph.inputs for size in fact_of(value).shape or ())
        self._dynamic = {size for size in sizes if isinstance(size, Symbol)}
        self._stale = False

    def settle(self, node: ir.Node, value: ir.Value, inferred: Fact) -> Fact:
        """What to record for an output, whose shape is still as the model declares it."""
        declared = value.shape
        if declared is None:
            return inferred
        if node not in self.plugins:
            if inferred.shape is not None:
                self._stale |= len(declared) != len(inferred.shape) or any(
                    isinstance(own, int) and own != size and self._is_certain(size)
                    for own, size in zip(declared, inferred.shape, strict=False)
                )
            return inferred
        if type(value.type) is not ir.TensorType:
            return inferred
        shapes = (shape_of(each) for each in node.inputs if each is not None)
        batched = any(shape and shape[0] in self._dynamic for shape in shapes)
        doubted = [
            isinstance(size, int) and (self._stale or size < 0 or (batched and not axis))
            for axis, size in enumerate(declared)
        ]
        sizes = [None if doubt else size for doubt, size in zip(doubted, declared, strict=True)]
        if any(doubted) and not value.is_graph_output():
            value.shape = ir.Shape(sizes)  # the next reading would lack the evidence
        return Fact(value.dtype, tuple(map(self._size, sizes)))

    def _is_certain(self, size: int | Symbol) -> bool:
        return isinstance(size, int) or size in self._dynamic

    def _size(self, size: int | ir.SymbolicDim | None) -> int | Symbol:
        """A name means something only if an input has it."""
        if isinstance(size, int):
            return size
        named = Symbol.named(size.value) if size is not None and size.value else None
        return named if named is not None and named in self._dynamic else Symbol.fresh()


def follow(model: ir.Model, sizes: Mapping[str | None, int | ir.SymbolicDim]) -> None:
    """Put in the declarations what the inputs' named sizes have become."""
    for value in (value for node in plugin_nodes(model) for value in node.outputs):
        if value.shape is not None:
            names = [None if isinstance(size, int) else size.value for size in value.shape]
            pairs = zip(names, value.shape, strict=True)
            value.shape = ir.Shape([sizes.get(name, n) if name else n for name, n in pairs])


def plugin_nodes(model: ir.Model) -> set[ir.Node]:
    """The nodes whose op is defined by neither ONNX, ONNX Runtime, the model nor a rule file."""
    own = {key[:2] for key in model.functions} | meanings_of(model).keys()
    return {
        node
        for node in nested_nodes(model.graph)
        if _is_foreign(op := (node.domain, node.op_type)) and op not in own
    }


@cache
def _is_foreign(op: Op) -> bool:
    return op[0] != FUSED_DOMAIN and not history(op) and op not in _runtime_ops()


@cache
def _runtime_ops() -> set[Op]:
    return {(schema.domain, schema.name) for schema in op_schemas()}
