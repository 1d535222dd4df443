"""Follow sizes through small integer matrices, once every size is a number.

Inference follows them only through vectors, and exporters arrange pads in a matrix.
"""

import math
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.evaluate import evaluate
from rewrite.engine.graph.inference import Scope
from rewrite.engine.graph.sizes import Fact
from rewrite.engine.ops.call import Trait
from rewrite.engine.ops.registry import has_trait

_MAX_TABLE = 64  # elements


def follow_table(node: ir.Node, scope: Scope, tables: dict[ir.Value, Array]) -> None:
    """Call it once `scope` has the facts of the outputs. `tables` keeps the matrices."""
    if not has_trait(node, Trait.MOVES) or len(node.outputs) != 1:
        return
    fact = scope.fact(node.outputs[0])
    shape = static_shape(fact)
    if fact.type != ir.DataType.INT64 or shape is None or math.prod(shape) > _MAX_TABLE:
        return
    if _contents(node.outputs[0], scope, tables) is not None:
        return
    inputs = {value: _contents(value, scope, tables) for value in node.inputs if value is not None}
    if any(each is None for each in inputs.values()):
        return
    arrays = [None if value is None else inputs[value] for value in node.inputs]
    if results := evaluate(node, scope.opsets[""], arrays):
        tables[node.outputs[0]] = results[0]
        if len(shape) <= 1:
            scope.facts[node.outputs[0]] = fact._replace(elements=tuple(map(int, results[0].flat)))


def _contents(value: ir.Value, scope: Scope, tables: Mapping[ir.Value, Array]) -> Array | None:
    fact = scope.fact(value)
    if fact.type != ir.DataType.INT64:
        return None
    if fact.elements is not None and all(isinstance(each, int) for each in fact.elements):
        return np.array(fact.elements, np.int64).reshape(static_shape(fact) or ())
    return tables.get(value)


def static_shape(fact: Fact) -> tuple[int, ...] | None:
    if fact.shape is None:
        return None
    sizes = [size for size in fact.shape if isinstance(size, int) and size >= 0]
    return tuple(sizes) if len(sizes) == len(fact.shape) else None
