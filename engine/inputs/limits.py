"""What a model does with an input, as far as that limits the values and sizes it can take."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import onnx_ir as ir

from rewrite.engine.graph.sizes import Size
from rewrite.engine.ops.call import Call, Opaque, Trait, Undecided
from rewrite.engine.ops.registry import call_of

_KEEP_AXES = Trait.ELEMENTWISE, Trait.QUANTIZES, Trait.DEQUANTIZES
_CARRY = Trait.MOVES, Trait.ELEMENTWISE, Trait.CONVERTS
_MAX_FOLLOWED = 256


@dataclass
class Limits:
    """`bounds` are the sizes that the input indexes; None is one that is not known."""

    bounds: list[Size | None] = field(default_factory=list)
    shifted: bool = False  # arithmetic lies between the input and an index
    counts: bool = False
    divides: bool = False


def limits_of(model: ir.Model, source: ir.Value) -> Limits:
    limits = Limits()
    queue, seen = [(source, False)], {source}
    for value, shifted in queue:
        for node, call, index in _readers(model, value):
            if index == call.indices:
                limits.bounds += _indexed_sizes(call)
                limits.shifted |= shifted
            elif index in call.steering:
                limits.counts = True
            elif call.roles.get(index) == "divisor":
                limits.divides = True
            elif any(trait in call.traits for trait in _CARRY):
                keeps = call.traits & (Trait.NEVER_ROUNDS | Trait.CONVERTS)
                for result in node.outputs:
                    is_new = result not in seen and len(seen) < _MAX_FOLLOWED
                    if is_new and result.dtype != ir.DataType.BOOL:
                        seen.add(result)
                        queue.append((result, shifted or not keeps))
    return limits


def forced_sizes(model: ir.Model, source: ir.Value) -> dict[int, int]:
    """By axis, the sizes that weights demand, though the input declares them dynamic."""
    rank = len(source.shape or ())
    forced = {}
    queue = [source]
    for value in queue:
        for node, call, index in _readers(model, value):
            if index == 0 and call.weights is not None:
                with suppress(Undecided, IndexError):
                    axis, size = call.summed()
                    if isinstance(size, int):
                        forced[range(rank)[axis]] = size
            elif any(trait in call.traits for trait in _KEEP_AXES) and len(queue) < 8:
                queue += [v for v in node.outputs if v.shape is not None and len(v.shape) == rank]
    return forced


def _readers(model: ir.Model, value: ir.Value) -> Iterator[tuple[ir.Node, Call, int]]:
    """The uses of `value`, looking into local functions."""
    for node, index in value.uses():
        function = model.functions.get(node.op_identifier())
        if function is None:
            yield node, call_of(node, model.opset_imports.get(node.domain)), index
        elif index < len(function.inputs):
            yield from _readers(model, function.inputs[index])


def _indexed_sizes(call: Call) -> Sequence[Size | None]:
    try:
        return call.indexed()
    except (Undecided, Opaque):
        return [None]
