"""Computes one standard op on constants.

numpy serves the ops that only move data or that IEEE 754 rounds exactly. The rest go to ONNX
Runtime, so a folded value is the one that the unfolded model would have computed.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from rewrite.engine.graph.constants import Array, tensor_from

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Abs": np.abs,
    "Sqrt": np.sqrt,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Equal": np.equal,
    "Less": np.less,
    "Greater": np.greater,
    "Not": np.logical_not,
    "And": np.logical_and,
    "Or": np.logical_or,
}
# These give no element that their inputs or attributes lack.
MOVES = frozenset(
    {"Concat", "ConstantOfShape", "Expand", "Flatten", "Gather", "Identity", "Pad", "Reshape"}
    | {"Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze", "Where"}
)


def evaluate(
    node: ir.Node, opset: int, inputs: Sequence[Array | None], shape: tuple[int, ...] | None
) -> list[Array] | None:
    """The outputs, or None if they are undefined. `shape` is the first one's, if it is known."""
    arrays = [array for array in inputs if array is not None]
    if _is_undefined(node, arrays):
        return None
    if shape is not None and opset >= 7:
        try:
            with np.errstate(all="ignore"):
                result = _with_numpy(node, arrays, shape)
        except (ValueError, IndexError):
            return None
        if result is not None:
            return [np.asarray(result)]
    return _with_runtime(node, opset, inputs)


def _is_undefined(node: ir.Node, arrays: Sequence[Array]) -> bool:
    """Whether the op would trap, or give what the hardware happens to."""
    if node.op_type in ("Div", "Mod") and arrays[1].dtype.kind in "iu":
        a, b = arrays
        overflows = b.dtype.kind == "i" and (b == -1).any() and (a == np.iinfo(a.dtype).min).any()
        return bool(overflows or not b.all())
    target = node.outputs[0].dtype
    if node.op_type in ("Cast", "CastLike") and target is not None and target.is_integer():
        source = arrays[0]
        if source.dtype.kind == "f" and source.size:
            return not target.min - 1 < float(source.min()) <= float(source.max()) < target.max + 1
    return False


def _with_numpy(node: ir.Node, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array | None:
    x, attributes = arrays[0], node.attributes
    match node.op_type:
        case "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" | "Identity":
            return x.reshape(shape)
        case "Transpose":
            return x.transpose(attributes.get_ints("perm"))
        case "Expand":
            return np.broadcast_to(x, shape)
        case "ConstantOfShape":
            fill = attributes.get_tensor("value")
            return np.full(shape, np.float32(0) if fill is None else fill.numpy().reshape(()))
        case "Concat":
            return np.concatenate(arrays, attributes.get_int("axis", 1))
        case "Gather":
            return np.asarray(np.take(x, arrays[1], attributes.get_int("axis", 0)), x.dtype)
        case "Where":
            return np.where(x, arrays[1], arrays[2])
    if x.dtype.kind not in "biuf" or x.dtype.isbuiltin != 1:
        return None
    result: Array | None = None
    match node.op_type:
        case "Cast" | "CastLike" if (dtype := node.outputs[0].dtype) is not None:
            target = dtype.numpy()
            # ONNX Runtime reaches float16 by way of float32, which rounds twice.
            twice = target == np.float16 and x.dtype != np.float32
            if target.kind in "biuf" and target.isbuiltin == 1 and not twice:
                result = x.astype(target)
        case "Div" if x.dtype.kind == "f":
            result = x / arrays[1]
        case "Div":
            result = (x - np.fmod(x, arrays[1])) // arrays[1]  # truncates toward zero
        case "Reciprocal":
            result = np.reciprocal(x)
        case "Sum" if len(arrays) <= 2:
            result = reduce(np.add, arrays)
        case op if op in _ARITHMETIC:
            result = _ARITHMETIC[op](*arrays)
    return result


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
        if array.dtype.kind in "biuf" and array.dtype.isbuiltin == 1:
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
