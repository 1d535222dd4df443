"""float64 kernels, for ops that ONNX Runtime has only in float32 or only approximates.

Each takes the node's inputs (None for an absent one) and its attributes by name.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from scipy import special

from rewrite.engine.verify.oracle import Array

Kernel = Callable[..., Any]


def _last(x: Array, index: Iterable[int | slice]) -> Array:
    """`x[..., *index]`"""
    key: Any = (..., *index)
    part: Array = x[key]
    return part


def _windows(
    x: Array, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Iterator[tuple[tuple[int, ...], Array]]:
    """For each tap of the kernel, a view of the elements of `x` that it meets."""
    spans = [n - (k - 1) * d for n, k, d in zip(x.shape[2:], kernel, dilations, strict=True)]
    for tap in np.ndindex(*kernel):
        steps = zip(tap, dilations, spans, strides, strict=True)
        yield tap, _last(x, (slice(t * d, t * d + span, s) for t, d, span, s in steps))


def _geometry(
    sizes: Sequence[int], kernel: Sequence[int], attributes: dict[str, Any]
) -> tuple[list[int], list[int], list[tuple[int, int]]]:
    """Strides, dilations, and the padding before and after each spatial axis."""
    n = len(kernel)
    strides = attributes.get("strides", [1] * n)
    dilations = attributes.get("dilations", [1] * n)
    pads = attributes.get("pads", [0] * 2 * n)
    mode = attributes.get("auto_pad", "NOTSET")
    if not mode.startswith("SAME"):
        return strides, dilations, list(zip(pads[:n], pads[n:], strict=True))
    totals = [
        max(0, (-(-size // s) - 1) * s + (k - 1) * d + 1 - size)
        for size, k, s, d in zip(sizes, kernel, strides, dilations, strict=True)
    ]
    return strides, dilations, [_halves(total, mode) for total in totals]


def _halves(total: int, mode: str) -> tuple[int, int]:
    small, large = total // 2, total - total // 2
    return (small, large) if mode == "SAME_UPPER" else (large, small)


def _per_channel(values: Array, rank: int, axis: int = 1) -> Array:
    return values.reshape([-1 if i == axis % rank else 1 for i in range(rank)])


def _conv(x: Array, w: Array, b: Array | None = None, group: int = 1, **attributes: Any) -> Array:
    strides, dilations, pads = _geometry(x.shape[2:], w.shape[2:], attributes)
    padded = np.pad(x, [(0, 0), (0, 0), *pads])
    grouped = w.reshape(group, w.shape[0] // group, *w.shape[1:])
    y: Any = 0.0
    for tap, window in _windows(padded, w.shape[2:], strides, dilations):
        split = window.reshape(len(x), group, w.shape[1], *window.shape[2:])
        y = y + np.einsum("ngc...,gmc->ngm...", split, _last(grouped, tap))
    result: Array = y.reshape(len(x), len(w), *y.shape[3:])
    return result if b is None else result + _per_channel(b, x.ndim)


def _conv_transpose(
    x: Array, w: Array, b: Array | None = None, group: int = 1, **attributes: Any
) -> Array:
    if "output_shape" in attributes or attributes.get("auto_pad", "").startswith("SAME"):
        raise NotImplementedError
    kernel = w.shape[2:]
    strides, dilations, pads = _geometry(x.shape[2:], kernel, attributes)
    axes = zip(x.shape[2:], kernel, strides, dilations, strict=True)
    full = [(n - 1) * s + (k - 1) * d + 1 for n, k, s, d in axes]
    y = np.zeros((len(x), group * w.shape[1], *full))
    split = x.reshape(len(x), group, len(w) // group, *x.shape[2:])
    grouped = w.reshape(group, len(w) // group, *w.shape[1:])
    for tap, window in _windows(y, kernel, strides, dilations):
        product = np.einsum("ngc...,gcm->ngm...", split, _last(grouped, tap))
        window += product.reshape(window.shape)
    extra = attributes.get("output_padding", [0] * len(kernel))
    y = np.pad(y, [(0, 0), (0, 0), *((0, more) for more in extra)])
    y = _last(y, (slice(lo, n - hi) for (lo, hi), n in zip(pads, y.shape[2:], strict=True)))
    return y if b is None else y + _per_channel(b, x.ndim)


def _pooled(
    x: Array, border: float, beyond: float, kernel_shape: list[int], **attributes: Any
) -> list[Array]:
    """What each tap meets: `border` in the padding, and `beyond` where a window overhangs it."""
    strides, dilations, pads = _geometry(x.shape[2:], kernel_shape, attributes)
    padded = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=border)
    if attributes.get("ceil_mode"):
        overhang = []
        for n, k, s, d, (_, after) in zip(
            padded.shape[2:], kernel_shape, strides, dilations, pads, strict=True
        ):
            room = n - (k - 1) * d - 1
            more = -room % s
            # A last window that would start in the padding is dropped.
            overhang.append((0, more if room + more < n - after else 0))
        padded = np.pad(padded, [(0, 0), (0, 0), *overhang], constant_values=beyond)
    return [window for _, window in _windows(padded, kernel_shape, strides, dilations)]


def _average_pool(x: Array, count_include_pad: int = 0, **attributes: Any) -> Any:
    counts = sum(_pooled(np.ones_like(x), count_include_pad, 0, **attributes))
    return sum(_pooled(x, 0, 0, **attributes)) / counts


def _max_pool(x: Array, **attributes: Any) -> Any:
    """Beside a NaN, ONNX Runtime's result depends on the NaN's place in the window."""
    if x.dtype.kind != "f":
        raise NotImplementedError
    return np.max(_pooled(x, -np.inf, -np.inf, **attributes), axis=0)


def _spatial(x: Array) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


def _layer_norm(
    x: Array, scale: Array, b: Array | None = None, axis: int = -1, epsilon: float = 1e-5, **_: Any
) -> tuple[Array, Array, Array]:
    axes = tuple(range(axis % x.ndim, x.ndim))
    mean = x.mean(axes, keepdims=True)
    inverse = 1 / np.sqrt(np.square(x - mean).mean(axes, keepdims=True) + epsilon)
    return (x - mean) * inverse * scale + (0 if b is None else b), mean, inverse


def _rms_norm(x: Array, scale: Array, axis: int = -1, epsilon: float = 1e-5, **_: Any) -> Any:
    axes = tuple(range(axis % x.ndim, x.ndim))
    return x / np.sqrt(np.square(x).mean(axes, keepdims=True) + epsilon) * scale


def _instance_norm(x: Array, scale: Array, b: Array, epsilon: float = 1e-5) -> Array:
    return _layer_norm(x, _per_channel(scale, x.ndim), _per_channel(b, x.ndim), 2, epsilon)[0]


def _local_response(
    x: Array, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Any:
    squares = np.pad(np.square(x), [(0, 0), ((size - 1) // 2, size // 2), (0, 0), (0, 0)])
    total = sum(squares[:, start : start + x.shape[1]] for start in range(size))
    return x / (bias + alpha / size * total) ** beta


def _gelu(x: Array, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return x * special.expit(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))
    return x * special.ndtr(x)


def _power(x: Array, y: Array) -> Any:
    if x.dtype.kind != "f":
        raise NotImplementedError
    # A whole exponent that is off by one rounding must not turn a negative base into NaN.
    whole = np.rint(y)
    signed = np.power(-1.0, whole) * np.power(np.abs(x), y)
    return np.where((x < 0) & np.isclose(y, whole, rtol=1e-3, atol=0), signed, np.power(x, y))


def _cast(x: Array, to: int, **_: Any) -> Array:
    if onnx.helper.tensor_dtype_to_np_dtype(to).kind != "f":
        raise NotImplementedError
    return x.astype(np.float64)


def _grid(values: Array, x: Array, axis: int = 1, block_size: int = 0, **_: Any) -> Array:
    """A scale or zero point, shaped to broadcast against `x`."""
    if block_size:
        return values.repeat(block_size, axis).take(range(x.shape[axis]), axis)
    return values.reshape(()) if values.size == 1 else _per_channel(values, x.ndim, axis)


def _quantize(x: Array, scale: Array, zero: Array | None = None, **attributes: Any) -> Any:
    if zero is None:
        dtype = attributes.get("output_dtype") or onnx.TensorProto.UINT8
        zero = np.zeros(scale.shape, onnx.helper.tensor_dtype_to_np_dtype(dtype))
    limits = np.iinfo(zero.dtype)
    steps = np.rint(x / _grid(scale, x, **attributes)) + _grid(zero, x, **attributes)
    return np.clip(steps, limits.min, limits.max).astype(zero.dtype)


def _dequantize(x: Array, scale: Array, zero: Array | None = None, **attributes: Any) -> Any:
    offset = 0 if zero is None else _grid(zero, x, **attributes)
    return (x.astype(np.float64) - offset) * _grid(scale, x, **attributes)


def _elu(x: Array, alpha: float = 1.0) -> Any:
    return np.where(x > 0, x, alpha * np.expm1(x))


KERNELS: dict[str, Kernel] = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "AveragePool": _average_pool,
    "Cast": _cast,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "DequantizeLinear": _dequantize,
    "Elu": _elu,
    "Erf": special.erf,
    "Exp": np.exp,
    "Gelu": _gelu,
    "GlobalAveragePool": lambda x: x.mean(_spatial(x), keepdims=True),
    "GlobalMaxPool": lambda x: x.max(_spatial(x), keepdims=True),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "InstanceNormalization": _instance_norm,
    "LRN": _local_response,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda x, alpha=0.01: np.where(x < 0, alpha * x, x),
    "Log": np.log,
    "MaxPool": _max_pool,
    "Mean": lambda *xs: sum(xs) / len(xs),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "PRelu": lambda x, slope: np.where(x < 0, slope * x, x),
    "Pow": _power,
    "QuantizeLinear": _quantize,
    "RMSNormalization": _rms_norm,
    "Selu": lambda x, alpha=1.6732632423543772, gamma=1.0507009873554805: gamma * _elu(x, alpha),
    "Sigmoid": special.expit,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Swish": lambda x, alpha=1.0: x * special.expit(alpha * x),
    "Tan": np.tan,
    "Tanh": np.tanh,
    "ThresholdedRelu": lambda x, alpha=1.0: np.where(x > alpha, x, 0.0),
}
