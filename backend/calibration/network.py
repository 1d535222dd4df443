"""Builds a small network layer by layer, as exporters and quantizers write them."""

import math
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

OPSET = 23
_STEP = np.float32(1 / 32)  # of quantized activations


class Network:
    """One float input, `x`. With `quantized`, products read int8 through DequantizeLinear."""

    def __init__(self, *shape: int, quantized: bool = False) -> None:
        self._random = np.random.default_rng(0)
        self._quantized = quantized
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
        outputs = [f"v{len(self._nodes)}.{n}" for n in range(results)]
        self._nodes.append(helper.make_node(op, names, outputs, outputs[0], **attributes))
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
        product = self.node("Mul", self.node("Cast", sums, to=onnx.TensorProto.FLOAT), scale)
        return self.node("Add", product, self.noise(width))

    def relu(self, x: str) -> str:
        return self.rounded(self.node("Relu", x))

    def model(self, *outputs: str) -> onnx.ModelProto:
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.feeds["x"].shape)
        results = [helper.make_tensor_value_info(y, onnx.TensorProto.FLOAT, None) for y in outputs]
        graph = helper.make_graph(self._nodes, "probe", [x], results, self._constants)
        return helper.make_model(
            graph, ir_version=11, opset_imports=[helper.make_opsetid("", OPSET)]
        )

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
