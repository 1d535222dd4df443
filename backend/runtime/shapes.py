"""The dtypes and shapes of a node's results, and its attributes spelt out for those shapes.

Kernels trust these shapes with memory, so they come from the actual inputs, never from what a
model declares. What an op's entry does not model is left to the host.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from rewrite.backend.body import Array, Shape, Value
from rewrite.engine.graph.op_inference import infer_op
from rewrite.engine.graph.sizes import Fact
from rewrite.engine.ops.call import Entry, InvalidNode, Opaque, Undecided
from rewrite.engine.ops.registry import entry_of
from rewrite.engine.ops.schemas import plain

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NATIVE_DTYPES = frozenset(map(np.dtype, ["bool", "float32", "float64", *_INTEGERS]))


@dataclass(frozen=True, eq=False)
class Form:
    """What a standard node does, apart from what it is wired to. Equal nodes share one."""

    op: str
    opset: int
    attributes: tuple[onnx.AttributeProto, ...]

    @property
    def entry(self) -> Entry:
        return entry_of(("", self.op))


@dataclass(frozen=True)
class Typed:
    attrs: Mapping[str, Any]
    promoted: Mapping[int, Array]  # the attributes that are inputs today, by position
    results: tuple[tuple[np.dtype[Any], Shape], ...]


Operand = tuple[np.dtype[Any], Shape, bytes | None] | None


def infer(form: Form, inputs: Sequence[Value | None], outputs: int) -> Typed | None:
    """`inputs` must be constant where they steer the op."""
    operands: list[Operand] = []
    for position, value in enumerate(inputs):
        array = value.constant if value and position in form.entry.steering else None
        raw = None if array is None else array.tobytes()
        operands.append(None if value is None else (value.dtype, value.shape, raw))
    return _infer(form, tuple(operands), outputs)


@lru_cache(maxsize=8192)
def _infer(form: Form, operands: tuple[Operand, ...], outputs: int) -> Typed | None:
    facts = tuple(each and Fact(ir.DataType.from_numpy(each[0]), each[1]) for each in operands)
    contents = {
        at: np.frombuffer(each[2], each[0]).reshape(each[1])
        for at, each in enumerate(operands)
        if each and each[2] is not None
    }
    attributes = {each.name: ir.serde.deserialize_attribute(each) for each in form.attributes}
    stated = {name: plain(attribute) for name, attribute in attributes.items()}
    call = form.entry(("", form.op), form.opset, facts, stated, outputs, contents)
    try:
        shapes: Any = (call.checked_shapes() or ())[:outputs]
        drafts = infer_op(call.op, form.opset, facts, attributes, outputs, contents)
        attrs = call.explicit()
    except (Opaque, Undecided, InvalidNode):
        return None
    dtypes = [d.type.numpy() for d in drafts if isinstance(d.type, ir.DataType)]
    if call.outdated or not len(shapes) == len(dtypes) == outputs:
        return None
    if any(None in shape for shape in shapes) or not NATIVE_DTYPES.issuperset(dtypes):
        return None
    return Typed(attrs, call.promoted, tuple(zip(dtypes, map(tuple, shapes), strict=True)))
