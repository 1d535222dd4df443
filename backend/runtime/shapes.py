"""The dtypes and shapes of a node's results, and its attributes spelt out for those shapes.

Kernels trust these shapes with memory, so they come from the actual inputs, never from what a
model declares. What cannot be vouched for is left to the host, which runs it or says what is wrong.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import onnx

from rewrite.backend.body import Shape, Value
from rewrite.backend.runtime.forms import Form, newest_schema

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NATIVE_DTYPES = frozenset(map(np.dtype, ["bool", "float32", "float64", *_INTEGERS]))
_CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "QLinearConv": 3}  # the weight
_POOLS = ("MaxPool", "AveragePool", "LpPool")

Operand = tuple[np.dtype[Any], Shape, bytes | None] | None


@dataclass(frozen=True)
class Typed:
    attrs: Mapping[str, Any]
    results: tuple[tuple[np.dtype[Any], Shape], ...]


def infer(form: Form, inputs: Sequence[Value | None], outputs: int) -> Typed | None:
    """`inputs` must be constant at the form's `shape_operands`."""
    operands: list[Operand] = []
    for position, value in enumerate(inputs):
        if value is None:
            operands.append(None)
        elif value.constant is not None and position in form.shape_operands:
            operands.append((value.dtype, value.shape, value.constant.tobytes()))
        else:
            operands.append((value.dtype, value.shape, None))
    return _infer(form, tuple(operands), outputs)


@lru_cache(maxsize=8192)
def _infer(form: Form, operands: tuple[Operand, ...], outputs: int) -> Typed | None:
    shapes = [None if operand is None else operand[1] for operand in operands]
    attrs = _explicit(form, shapes)
    if attrs is None or not _consistent(form.op, attrs, shapes):
        return None
    names = [f"x{n}" if operand else "" for n, operand in enumerate(operands)]
    node = onnx.NodeProto(op_type=form.op, input=names, output=[f"y{n}" for n in range(outputs)])
    node.attribute.extend(form.attributes)
    types, contents = {}, {}
    for name, operand in zip(names, operands, strict=True):
        if operand is not None:
            dtype, shape, raw = operand
            code = onnx.helper.np_dtype_to_tensor_dtype(dtype)
            types[name] = onnx.helper.make_tensor_type_proto(code, shape)
            if raw is not None:
                contents[name] = onnx.TensorProto(data_type=code, dims=shape, raw_data=raw)
    try:
        found = onnx.shape_inference.infer_node_outputs(
            newest_schema(form.op), node, types, contents
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return None
    results = []
    for name in node.output:
        tensor = found.get(name, onnx.TypeProto()).tensor_type
        sizes = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim]
        if not tensor.HasField("shape") or not tensor.elem_type or min(sizes, default=0) < 0:
            return None
        results.append((onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type), tuple(sizes)))
    if form.op == "Reshape" and math.prod(results[0][1]) != math.prod(shapes[0] or ()):
        return None
    if any(dtype not in NATIVE_DTYPES for dtype, _ in results):
        return None
    return Typed(attrs, tuple(results))


def _explicit(form: Form, shapes: Sequence[Shape | None]) -> dict[str, Any] | None:
    attrs = dict(form.attrs)
    x = shapes[0] if shapes and shapes[0] else ()
    if attrs.get("axis", 0) < 0:
        attrs["axis"] += len(x) + (form.op == "OneHot")
    if form.op == "Transpose":
        attrs.setdefault("perm", tuple(reversed(range(len(x)))))
    if form.op in _CONVOLUTIONS:
        kernel = (shapes[_CONVOLUTIONS[form.op]] or ())[2:]
        if attrs.setdefault("kernel_shape", kernel) != kernel:
            return None
    if form.op in _CONVOLUTIONS or form.op in _POOLS:
        return _explicit_window(form.op, attrs, x[2:])
    return attrs


def _explicit_window(op: str, attrs: dict[str, Any], sizes: Shape) -> dict[str, Any] | None:
    rank = len(sizes)
    kernel = attrs.get("kernel_shape", ())
    strides = attrs.setdefault("strides", (1,) * rank)
    dilations = attrs.setdefault("dilations", (1,) * rank)
    if not len(kernel) == len(strides) == len(dilations) == rank > 0:
        return None
    if min(*kernel, *strides, *dilations) < 1 or "output_shape" in attrs:
        return None
    extents = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    mode = attrs.pop("auto_pad")
    if mode in ("SAME_UPPER", "SAME_LOWER"):
        totals = [(n - 1) // s * s + e - n for n, s, e in zip(sizes, strides, extents, strict=True)]
        # Runtimes disagree about these; the host's answer is the one that users have seen.
        if op == "ConvTranspose" or min(totals) < -1 or (op in _POOLS and max(dilations) > 1):
            return None
        small = [max(total, 0) // 2 for total in totals]
        large = [(total + 1) // 2 for total in totals]
        attrs["pads"] = (*small, *large) if mode == "SAME_UPPER" else (*large, *small)
    elif mode == "VALID" or "pads" not in attrs:
        attrs["pads"] = (0,) * (2 * rank)
    pads = attrs["pads"]
    if len(pads) != 2 * rank or min(pads) < 0:
        return None
    fits = all(n + pads[a] + pads[a + rank] >= extents[a] for a, n in enumerate(sizes))
    return attrs if fits or op == "ConvTranspose" else None


def _consistent(op: str, attrs: Mapping[str, Any], shapes: Sequence[Shape | None]) -> bool:
    """The demands on operands that ONNX's own inference does not check."""
    rest = [*shapes[1:], None, None]
    x: Shape = (shapes[0] if shapes else None) or ()
    w: Shape = rest[0] or ()
    bias = rest[1]
    match op:
        case "Conv" | "ConvInteger":
            group = attrs["group"]
            fits = group > 0 and x[1] == w[1] * group and w[0] % group == 0
            return fits and (op != "Conv" or bias in (None, w[:1]))
        case "ConvTranspose":
            return x[1] == w[0] and bias in (None, (w[1] * attrs["group"],))
        case "Gemm" if len(x) == len(w) == 2:
            m, k = x[::-1] if attrs["transA"] else x
            depth, n = w[::-1] if attrs["transB"] else w
            return k == depth and _stretches(bias, (m, n))
        case "LayerNormalization" | "RMSNormalization" | "PRelu":
            return all(_stretches(shape, x) for shape in rest)
        case "BatchNormalization" | "InstanceNormalization" | "GroupNormalization":
            return all(shape in (None, x[1:2]) for shape in rest)
        case "QuantizeLinear" | "DequantizeLinear" if not attrs["block_size"]:
            along = x[attrs["axis"] : attrs["axis"] + 1]
            return all(shape in (None, (), (1,), along) for shape in rest)
        case "Clip":
            return all(shape in (None, (), (1,)) for shape in rest)
    return True


def _stretches(shape: Shape | None, to: Shape) -> bool:
    """Whether `shape` broadcasts to `to` and leaves it as it is."""
    if shape is None:
        return True
    pairs = zip(reversed(shape), reversed(to), strict=False)
    return len(shape) <= len(to) and all(n in (1, size) for n, size in pairs)
