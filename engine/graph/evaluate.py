"""Computes one standard op on constants.

The reference serves the ops that only move data or that IEEE 754 rounds exactly. The rest go to
ONNX Runtime, so a folded value is the one that the unfolded model would have computed.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import onnx
import onnx_ir as ir

from rewrite.engine.graph.constants import Array, tensor_from
from rewrite.engine.ops.call import is_plain
from rewrite.engine.ops.registry import call_on, output_count, reference
from rewrite.engine.ops.schemas import plain


def evaluate(node: ir.Node, opset: int, inputs: Sequence[Array | None]) -> list[Array] | None:
    """The outputs, or None if they are undefined."""
    stated = {name: plain(attribute) for name, attribute in node.attributes.items()}
    call = call_on(("", node.op_type), opset, inputs, stated, output_count(node))
    if not call.is_defined(*inputs):
        return None
    if call.is_exact(*inputs):
        with suppress(NotImplementedError), np.errstate(all="ignore"):
            results, dtype = reference(call, inputs), call.dtype()
            return results if dtype is None else [results[0].astype(dtype.numpy())]
    return _with_runtime(node, opset, inputs)


def _with_runtime(node: ir.Node, opset: int, inputs: Sequence[Array | None]) -> list[Array] | None:
    from rewrite.engine.ort import plain_session

    names = ["" if array is None else f"i{index}" for index, array in enumerate(inputs)]
    outputs = [f"o{i}" if value.name != "" else "" for i, value in enumerate(node.outputs)]
    model = onnx.ModelProto(ir_version=10, opset_import=[onnx.helper.make_opsetid("", opset)])
    proto = model.graph.node.add(op_type=node.op_type, input=names, output=outputs)
    for attribute in node.attributes.values():
        ir.serde.serialize_attribute_into(proto.attribute.add(), attribute)
    for name in filter(None, outputs):
        model.graph.output.add(name=name)
    feed = {}
    for name, array in zip(names, inputs, strict=True):
        if array is None:
            continue
        tensor = tensor_from(array)
        if is_plain(array.dtype):
            feed[name] = tensor.numpy()
            model.graph.input.append(
                onnx.helper.make_tensor_value_info(name, tensor.dtype, array.shape)
            )
        else:
            tensor.name = name
            ir.serde.serialize_tensor_into(model.graph.initializer.add(), tensor)
    try:
        results = iter(plain_session(model.SerializeToString()).run(None, feed))
    except Exception:  # ONNX Runtime's errors share no base class; the node stays as it is
        return None
    return [next(results) if name else np.empty(0) for name in outputs]
