"""Which nodes to quantize."""

from collections.abc import Collection

import onnx_ir as ir

from rewrite.engine.graph.constants import tensor_of
from rewrite.engine.graph.sizes import shape_of
from rewrite.engine.graph.walk import nested_nodes
from rewrite.engine.ops.call import Trait
from rewrite.engine.ops.registry import call_of, entry_of, has_trait
from rewrite.engine.ops.schemas import NEWEST
from rewrite.engine.ops.windows import Windowed
from rewrite.grammar.errors import RewriteError, did_you_mean


def choose_nodes(model: ir.Model, exclude: Collection[str]) -> list[ir.Node]:
    """Products with constant weights, and the ops that carry maps between convolutions.

    Softmax, norms, masks and a transformer's residual stream lose too much in 8 bits.
    """
    known = {key for node in nested_nodes(model.graph) for key in (node.name or "", node.op_type)}
    for name in exclude:
        if name not in known:
            hint = did_you_mean(name, known)
            raise RewriteError(f"--exclude: the folded model has no node or op '{name}'{hint}")
    chosen = []
    maps: set[ir.Value] = set()
    for node in nested_nodes(model.graph):
        if has_trait(node, Trait.QUANTIZES) or has_trait(node, Trait.DEQUANTIZES):
            what = f"{node.op_type} '{node.name}'"
            raise RewriteError(f"the model is quantized already: it has the {what}")
        if node.outputs[0].dtype != ir.DataType.FLOAT:
            continue
        follows = not maps.isdisjoint(node.inputs)
        if channel_axis(node) is None:
            wanted = follows and has_trait(node, Trait.QUANTIZABLE)
            maps.update(node.outputs if follows and _stays_a_map(node) else ())
        else:
            wanted = node.inputs[1] is not None and tensor_of(node.inputs[1]) is not None
            maps.update(() if is_matrix_product(node) else node.outputs)
        if wanted and node.name not in exclude and node.op_type not in exclude:
            chosen.append(node)
    return chosen


def channel_axis(node: ir.Node) -> int | None:
    """None for all but convolutions and matrix products."""
    return call_of(node, NEWEST).channel_axis()


def is_matrix_product(node: ir.Node) -> bool:
    entry = entry_of((node.domain, node.op_type))
    return entry.weights is not None and not issubclass(entry, Windowed)


def _stays_a_map(node: ir.Node) -> bool:
    """A feature map ends where it is normalised, or laid out as tokens or as a vector."""
    entry = entry_of((node.domain, node.op_type))
    permutes = Trait.MOVES in entry.traits and not entry.steering and len(node.inputs) == 1
    if permutes or Trait.RESHAPES in entry.traits:
        return len(shape_of(node.outputs[0]) or ()) > 3
    return Trait.QUANTIZABLE in entry.traits or entry.passes <= 1
