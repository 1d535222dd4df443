"""Finds the entry of an op, and reads nodes through it. Importing a family enters its ops."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.constants import Array, tensor_of
from rewrite.engine.graph.sizes import Fact, fact_of
from rewrite.engine.ops import (  # noqa: F401
    arithmetic,
    attention,
    casts,
    contrib,
    contrib_attention,
    contrib_norms,
    control,
    convolutions,
    fills,
    indexing,
    joins,
    losses,
    normalisations,
    others,
    pools,
    products,
    quantization,
    random_numbers,
    reductions,
    reshapes,
    resize,
    rotary,
    sampling,
    schemas,
    selections,
    sequences,
    signals,
    slices,
    texts,
    unary,
)
from rewrite.engine.ops.call import ENTRIES, Call, Entry, Opaque, Trait, Undecided
from rewrite.engine.ops.schemas import Op
from rewrite.engine.ort import op_schemas

__all__ = [
    "ENTRIES",
    "call_of",
    "call_on",
    "entry_of",
    "has_trait",
    "ops_with",
    "output_count",
    "reference",
    "steering_contents",
]

_MOST_STEERING = 64  # elements
_NAMED_TRAITS = {
    name: Trait[name.upper()] for name in ("elementwise", "commutative", "moves", "transposable")
}


def entry_of(op: Op) -> Entry:
    return ENTRIES.get(op, Call)


def has_trait(node: ir.Node, trait: Trait) -> bool:
    wanted = trait._value_  # a Flag's own `in` takes four times as long
    return ENTRIES.get((node._domain, node._op_type), Call).traits._value_ & wanted == wanted


def ops_with(name: str) -> list[Op]:
    """The standard ops that ONNX Runtime knows and that have the trait `name`, if it is one."""
    if (trait := _NAMED_TRAITS.get(name)) is None:
        return []
    found = (op for op, entry in ENTRIES.items() if not op[0] and trait in entry.traits)
    known = {each.name for each in op_schemas() if not each.domain}
    return [op for op in found if op[1] in known and not schemas.history(op)[-1].deprecated]


def call_of(node: ir.Node, opset: int | None, fact: Callable[[ir.Value], Fact] = fact_of) -> Call:
    """Attributes that refer to those of a function's call are left out."""
    op = node.domain, node.op_type
    entry = entry_of(op)
    stated = {k: schemas.plain(a) for k, a in node.attributes.data.items() if not a.is_ref()}
    inputs = [None if value is None else fact(value) for value in node.inputs]
    contents = steering_contents(entry, node.inputs, inputs, tensor_of)
    return entry(op, opset or 0, inputs, stated, output_count(node), contents)


def call_on(
    op: Op, opset: int, arrays: Sequence[Array | None], stated: Mapping[str, Any], outputs: int
) -> Call:
    """The call of an op on these arrays."""
    entry = entry_of(op)
    inputs = [None if a is None else Fact(_dtype(a.dtype), a.shape) for a in arrays]
    contents = {at: a for at, a in enumerate(arrays) if a is not None and at in entry.steering}
    return entry(op, opset, inputs, dict(stated), outputs, contents)


def reference(call: Call, arrays: Sequence[Array | None]) -> list[Array]:
    """The results, with floats unrounded. Raises NotImplementedError if there are none."""
    inputs = dict(enumerate(arrays)) | call.promoted
    last = max((at for at, array in inputs.items() if array is not None), default=-1)
    try:
        if call.outdated:
            raise Opaque(call.outdated)
        call.checked_shapes()
        with np.errstate(all="ignore"):
            results = call.values(*map(inputs.get, range(last + 1)))
    except (Opaque, Undecided, IndexError, ValueError) as error:
        raise NotImplementedError(str(error)) from error
    return list(map(np.asarray, results if isinstance(results, list) else [results]))


def steering_contents(
    entry: Entry,
    values: Sequence[ir.Value | None],
    facts: Sequence[Fact | None],
    tensor: Callable[[ir.Value], ir.TensorProtocol | None],
) -> dict[int, Array]:
    """The small constants that steer a node, where its facts do not hold their elements."""
    found = {}
    for at in entry.steering:
        if at < len(values) and (value := values[at]) and (fact := facts[at]):
            constant = tensor(value) if fact.elements is None else None
            if constant is not None and constant.size <= _MOST_STEERING:
                found[at] = constant.numpy()
    return found


def output_count(node: ir.Node) -> int:
    """Without the blank ones at the end."""
    outputs = len(node._outputs)
    while outputs > 1 and node.outputs[outputs - 1].name == "":
        outputs -= 1
    return outputs


@cache
def _dtype(kind: np.dtype[Any]) -> ir.DataType:
    return ir.DataType.STRING if kind.kind in "OSU" else ir.DataType.from_numpy(kind)
