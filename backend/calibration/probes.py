"""The networks that are timed: each kind of op, from sizes where only its start counts to large."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from rewrite.backend.calibration.network import Network

Built = tuple[Network, str]  # with its output
Layer = Callable[[Network, str, int, int], str]  # keeps the shape [1, rows, columns]


@dataclass(frozen=True)
class Probe:
    build: Callable[[], Built]
    alternates: bool = False  # also timed with every other node on the host


def _residual(channels: int, size: int, quantized: bool) -> Built:
    net = Network(1, channels, size, size, quantized=quantized)
    x = net.x
    for _ in range(2):
        y = net.relu(net.conv(x, channels, channels, 3, 3))
        x = net.relu(net.node("Add", net.rounded(net.conv(y, channels, channels, 3, 3)), x))
    return net, x


def _bottleneck(narrow: int, wide: int, size: int, quantized: bool) -> Built:
    net = Network(1, narrow, size, size, quantized=quantized)
    x = net.x
    for _ in range(3):
        x = net.relu(net.conv(net.relu(net.conv(x, wide, narrow, 1, 1)), narrow, wide, 1, 1))
    return net, x


def _inverted(channels: int, size: int, window: int, quantized: bool) -> Built:
    net = Network(1, channels, size, size, quantized=quantized)
    x, wide = net.x, 4 * channels
    for _ in range(3):
        y = net.relu(net.conv(x, wide, channels, 1, 1))
        y = net.relu(net.conv(y, wide, 1, window, window, group=wide))
        x = net.rounded(net.node("Add", net.rounded(net.conv(y, channels, wide, 1, 1)), x))
    return net, x


def _depthwise(channels: int, size: int, window: int, quantized: bool) -> Built:
    net = Network(1, channels, size, size, quantized=quantized)
    x = net.x
    for _ in range(4):
        x = net.relu(net.conv(x, channels, 1, window, window, group=channels))
    return net, x


def _strided(inputs: int, channels: int, size: int, window: int, quantized: bool) -> Built:
    net = Network(1, inputs, size, size, quantized=quantized)
    x = net.relu(net.conv(net.x, channels, inputs, window, window, stride=2))
    return net, net.relu(net.conv(x, 2 * channels, channels, 3, 3, stride=2))


def _pooled(channels: int, size: int, quantized: bool) -> Built:
    net = Network(1, channels, size, size, quantized=quantized)
    x = net.x
    for _ in range(4):
        x = net.rounded(net.node("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4))
    return net, x


def _perceptron(rows: int, narrow: int, wide: int, quantized: bool) -> Built:
    net = Network(rows, narrow, quantized=quantized)
    x = net.x
    for _ in range(2):
        x = net.relu(net.dense(net.relu(net.dense(x, narrow, wide)), wide, narrow))
    return net, x


def _dynamic(rows: int, narrow: int, wide: int) -> Built:
    net = Network(1, rows, narrow)
    x = net.x
    for _ in range(2):
        y = net.node("Gelu", net.dynamic_dense(x, narrow, wide))
        x = net.node("Add", net.dynamic_dense(y, wide, narrow), x)
    return net, x


def _waveform(channels: int, length: int, window: int) -> Built:
    net = Network(1, channels, length)
    x = net.x
    for _ in range(3):
        x = net.node("Add", net.conv(net.node("LeakyRelu", x), channels, channels, window), x)
    return net, x


def _upsampling(channels: int, length: int, stride: int) -> Built:
    net = Network(1, channels, length)
    weights = net.noise(channels, channels // 2, 2 * stride)
    return net, net.node("ConvTranspose", net.x, weights, strides=[stride], pads=[stride // 2] * 2)


def _attention(heads: int, length: int, depth: int) -> Built:
    net = Network(1, heads, length, depth)
    x = net.x
    for _ in range(3):
        x = net.node("Attention", x, net.x, net.x)
    return net, x


def _recurrent(gates: int, steps: int, batch: int, width: int) -> Built:
    net = Network(steps, batch, width)
    x = net.x
    for _ in range(2):
        weights = [net.noise(1, gates * width, width) / width for _ in range(2)]
        y = net.node(
            "LSTM" if gates == 4 else "GRU", net.node("Tanh", x), *weights, hidden_size=width
        )
        x = net.node("Reshape", y, [steps, batch, width])
    return net, x


def _looped(trips: int, rows: int, width: int) -> Built:
    net = Network(rows, width)
    y = net.loop(trips, net.node("Neg", net.x), lambda x: net.relu(net.dense(x, width, width)))
    return net, y


def _looped_image(channels: int, size: int) -> Built:
    net = Network(1, channels, size, size)
    return net, net.loop(3, net.x, lambda x: net.relu(net.conv(x, channels, channels, 3, 3)))


def _forest(rows: int, count: int, depth: int, as_maps: bool) -> Built:
    net = Network(rows, 16)
    trees, nodes = np.indices((count, 2 ** (depth + 1) - 1)).reshape(2, -1)
    inner = nodes < 2**depth - 1
    table = {
        "nodes_treeids": trees,
        "nodes_nodeids": nodes,
        "nodes_featureids": (trees + nodes) % 16,
        "nodes_values": net.noise(len(nodes)),
        "nodes_modes": np.where(inner, "BRANCH_LEQ", "LEAF"),
        "nodes_truenodeids": inner * (2 * nodes + 1),
        "nodes_falsenodeids": inner * (2 * nodes + 2),
        "target_treeids": trees[~inner],
        "target_nodeids": nodes[~inner],
        "target_ids": nodes[~inner] % 4,
        "target_weights": net.noise(count * 2**depth),
    }
    lists = {name: array.tolist() for name, array in table.items()}
    y = net.node("ai.onnx.ml.TreeEnsembleRegressor", net.node("Neg", net.x), n_targets=4, **lists)
    return net, net.node("ai.onnx.ml.ZipMap", y, classlabels_int64s=[0, 1, 2, 3]) if as_maps else y


def _ranking(rows: int, depth: int, width: int, kept: int) -> Built:
    net = Network(rows, depth)
    return net, net.nodes("TopK", 2, net.dense(net.x, depth, width), [kept])[0]


def _blocks(rows: int, narrow: int, wide: int) -> Built:
    net = Network(rows, narrow)
    return net, net.block_dense(net.block_dense(net.x, narrow, wide), wide, narrow)


def _separable(channels: int, length: int) -> Built:
    net = Network(1, channels, length)
    x = net.x
    for _ in range(3):
        x = net.conv(net.conv(x, channels, 1, 3, group=channels), channels, channels, 1)
    return net, x


def _scattered(rows: int, width: int) -> Built:
    net = Network(rows, width)
    x = net.x
    places = np.moveaxis(np.indices((rows, width))[:, ::-1], 0, -1)
    for _ in range(4):
        y = net.node("Tanh", net.dense(x, width, width))
        x = net.node("ScatterND", net.node("Neg", x), places, y)
    return net, x


def _interrupted(rows: int, width: int) -> Built:
    """Hand-overs as whole models have them: many, and with other work flushing the caches."""
    net = Network(1, rows, width)
    x = net.x
    for _ in range(8):
        x = _reversed(net, net.node("Tanh", net.dense(x, width, width)), rows, width)
    return net, x


def _stack(layer: Layer, rows: int, columns: int) -> Built:
    net = Network(1, rows, columns)
    x = net.x
    for _ in range(6):
        x = layer(net, x, rows, columns)
    return net, x


def _rotated(net: Network, x: str, rows: int, columns: int) -> str:
    return net.node("Concat", *net.nodes("Split", 2, x, axis=2, num_outputs=2)[::-1], axis=2)


def _turned(net: Network, x: str, rows: int, columns: int) -> str:
    return net.node("Reshape", net.node("Transpose", x, perm=[0, 2, 1]), [1, rows, columns])


def _reshaped(net: Network, x: str, rows: int, columns: int) -> str:
    y = net.node("Softmax", net.node("Reshape", x, [rows // 2, 2 * columns]))
    return net.node("Reshape", y, [1, rows, columns])


def _dequantized(net: Network, x: str, rows: int, columns: int) -> str:
    return net.node("DequantizeLinear", *net.nodes("DynamicQuantizeLinear", 3, x))


def _scaled(net: Network, x: str, rows: int, columns: int) -> str:
    return net.node("Abs", net.node("Sub", net.node("Mul", x, net.noise(columns)), net.x))


def _reversed(net: Network, x: str, rows: int, columns: int) -> str:
    return net.node("ReverseSequence", net.node("Add", x, net.x), np.ones(rows, np.int64))


def _picked(net: Network, x: str, rows: int, columns: int) -> str:
    order = np.argsort(net.noise(1, rows, columns))
    return net.node("GatherElements", x, order, axis=2)


_LAYERS: dict[str, Layer] = {
    "softmax": lambda net, x, *_: net.node("Softmax", x),
    "layer norm": lambda net, x, _, columns: net.node("LayerNormalization", x, net.noise(columns)),
    "mean": lambda net, x, *_: net.node("Sub", x, net.node("ReduceMean", x, [2])),
    "curves": lambda net, x, *_: net.node("Tanh", net.node("Gelu", net.node("Sigmoid", x))),
    "rows": lambda net, x, rows, _: net.node("Gather", x, np.argsort(net.noise(rows)), axis=1),
    "sums": lambda net, x, *_: net.node("CumSum", net.node("Tanh", x), np.int64(2)),
    "triangle": lambda net, x, *_: net.node("Trilu", net.node("Add", x, net.x)),
    "unit rows": lambda net, x, *_: net.node("LpNormalization", net.node("Add", x, net.x)),
    "reversal": _reversed,
    "arithmetic": _scaled,
    "elements": _picked,
    "concat": _rotated,
    "transpose": _turned,
    "reshape": _reshaped,
    "dynamic quantize": _dequantized,
}
_ALTERNATING = ("softmax", "layer norm", "mean")
_STACKS = [(4, 16), (48, 256), (320, 640)]

_EITHER_TYPE: dict[Callable[..., Built], list[tuple[int, ...]]] = {
    _residual: [(16, 4), (48, 48), (96, 24), (192, 12), (384, 6)],
    _bottleneck: [(16, 32, 4), (32, 96, 6), (48, 192, 48), (160, 640, 20), (384, 1536, 8)],
    _inverted: [(16, 80, 3), (48, 24, 5), (128, 10, 3)],
    _depthwise: [(16, 4, 3), (32, 6, 5), (64, 40, 3)],
    _strided: [(3, 16, 8, 3), (3, 48, 192, 7), (96, 128, 40, 3)],
    _pooled: [(16, 4), (48, 48)],
    _perceptron: [(2, 16, 32), (12, 48, 96), (1, 768, 1280), (96, 256, 1024), (160, 640, 1280)],
}
_FLOAT: dict[Callable[..., Built], list[tuple[int, ...]]] = {
    _dynamic: [(4, 16, 32), (64, 256, 768), (192, 512, 1280)],
    _waveform: [(16, 16, 3), (160, 96, 5), (96, 2000, 3), (48, 12000, 7)],
    _upsampling: [(16, 8, 2), (192, 200, 8), (48, 8000, 4)],
    _attention: [(2, 8, 16), (4, 48, 64), (8, 96, 32), (6, 256, 64)],
    _separable: [(16, 16), (128, 64), (96, 1500)],
    _blocks: [(1, 32, 64), (1, 768, 2048), (64, 512, 1024)],
    _scattered: [(2, 32), (16, 192)],
    _interrupted: [(2, 32), (2, 192), (4, 256), (16, 192)],
    _recurrent: [
        (4, 2, 1, 16),
        (4, 1, 1, 160),
        (4, 24, 1, 96),
        (4, 48, 1, 256),
        (4, 16, 12, 64),
        (3, 32, 2, 48),
        (3, 20, 16, 192),
    ],
    _looped: [(4, 1, 16), (40, 1, 32), (10, 1, 384), (6, 96, 192)],
    _looped_image: [(16, 8), (48, 24)],
    _forest: [(1, 10, 3, True), (4, 100, 5, False), (300, 40, 7, False), (400, 2, 2, True)],
    _ranking: [(1, 16, 64, 2), (8, 32, 4000, 4), (32, 16, 400, 100)],
}


def probes() -> Iterator[Probe]:
    for build, sizes in _EITHER_TYPE.items():
        for size in sizes:
            for quantized in (False, True):
                yield Probe(partial(build, *size, quantized), build is _pooled and size != sizes[0])
    for build, sizes in _FLOAT.items():
        for size in sizes:
            yield Probe(partial(build, *size))
    for name, layer in _LAYERS.items():
        for size in _STACKS:
            # Tiny networks stay in the first cache, and hand over faster than any model does.
            alternates = name in _ALTERNATING and size != _STACKS[0]
            yield Probe(partial(_stack, layer, *size), alternates)
