"""Builds a small network layer by layer, as exporters and quantizers write them."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

OPSETS = {"": 23, "ai.onnx.ml": 3, "com.microsoft": 1}
_STEP = np.float32(1 / 32)  # of quantized activations


class Network:
    """One float input, `x`. With `quantized`, products read int8 through DequantizeLinear."""

    def __init__(self, *shape: int, quantized: bool = False) -> None:
        self._random = np.random.default_rng(0)
        self._quantized, self._numbers = quantized, itertools.count()
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self.feeds = {"x": self.noise(*shape)}
        self.x = self.rounded("x")

    def noise(self, *shape: int) -> NDArray[np.float32]:
        return self._random.random(shape, np.float32) * 2 - 1

    def node(self, op: str, *inputs: Any, **attributes: Any) -> str:
        return self.nodes(op, 1, *inputs, **attributes)[0]

    def nodes(self, op: str, results: int, *inputs: Any, **attributes: Any) -> list[str]:
        """An input is a value's name, or else the contents of a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        number = next(self._numbers)
        outputs = [f"v{number}.{n}" for n in range(results)]
        domain, _, op = op.rpartition(".")
        self._nodes.append(
            helper.make_node(op, names, outputs, outputs[0], None, domain, **attributes)
        )
        return outputs

    def rounded(self, x: str) -> str:
        if not self._quantized:
            return x
        grid = _STEP, np.uint8(128)
        return self.node("DequantizeLinear", self.node("QuantizeLinear", x, *grid), *grid)

    def conv(self, x: str, *weights: int, stride: int = 1, group: int = 1) -> str:
        window = weights[2:]
        return self.node(
            "Conv",
            x,
            self._weights(weights, math.prod(weights[1:])),
            self.noise(weights[0]),
            strides=[stride] * len(window),
            pads=[size // 2 for size in window] * 2,
            group=group,
        )

    def dense(self, x: str, depth: int, width: int) -> str:
        product = self.node("MatMul", x, self._weights((depth, width), depth))
        return self.node("Add", product, self.noise(width))

    def dynamic_dense(self, x: str, depth: int, width: int) -> str:
        data, scale, zero = self.nodes("DynamicQuantizeLinear", 3, x)
        sums = self.node("MatMulInteger", data, self._bytes((depth, width)), zero)
        scale = self.node("Mul", scale, _unit(depth))
        product = self.node("Mul", self.node("Cast", sums, to=TensorProto.FLOAT), scale)
        return self.node("Add", product, self.noise(width))

    def block_dense(self, x: str, depth: int, width: int) -> str:
        codes = self._bytes((width, depth // 32, 16)).view(np.uint8)
        scales = np.full(width * depth // 32, _unit(depth) * 8)
        sizes = {"K": depth, "N": width, "bits": 4, "block_size": 32}
        return self.node("com.microsoft.MatMulNBits", x, codes, scales, **sizes)

    def loop(self, trips: int, x: str, layer: Callable[[str], str]) -> str:
        """`layer` adds the body's nodes to this network, and keeps the shape."""
        first, name = len(self._nodes), f"loop{len(self._nodes)}"
        results = self.node("Identity", f"{name}.go"), layer(f"{name}.x")
        kinds = {"i": TensorProto.INT64, "go": TensorProto.BOOL, "x": TensorProto.FLOAT}
        inputs = [
            helper.make_tensor_value_info(f"{name}.{key}", kind, None if key == "x" else [])
            for key, kind in kinds.items()
        ]
        outputs = [onnx.ValueInfoProto(name=each) for each in results]
        body = helper.make_graph(self._nodes[first:], name, inputs, outputs)
        del self._nodes[first:]
        return self.node("Loop", np.int64(trips), np.True_, x, body=body)

    def relu(self, x: str) -> str:
        return self.rounded(self.node("Relu", x))

    def model(self, *outputs: str) -> onnx.ModelProto:
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, self.feeds["x"].shape)
        results = [onnx.ValueInfoProto(name=y) for y in outputs]
        graph = helper.make_graph(self._nodes, "probe", [x], results, self._constants)
        opsets = [helper.make_opsetid(*each) for each in OPSETS.items()]
        return helper.make_model(graph, ir_version=11, opset_imports=opsets)

    def _weights(self, shape: tuple[int, ...], depth: int) -> Any:
        if self._quantized:
            return self.node("DequantizeLinear", self._bytes(shape), _unit(depth))
        return self.noise(*shape) / np.float32(math.sqrt(depth))

    def _bytes(self, shape: tuple[int, ...]) -> NDArray[np.int8]:
        """Bell-shaped, as trained weights are; some kernels depend on their sums being small."""
        values = self._random.standard_normal(shape, np.float32) * 24
        return np.clip(values, -127, 127).astype(np.int8)

    def _constant(self, data: Any) -> str:
        name = f"c{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(data), name))
        return name


def _unit(depth: int) -> np.float32:
    """The scale of int8 weights at which a product's results are as large as its operands."""
    return np.float32(1 / 32 / math.sqrt(depth))
