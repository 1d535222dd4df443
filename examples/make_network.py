"""Write the example network: a small residual CNN with seeded weights, as float and as int8.

Usage: python examples/make_network.py

The float file is what an exporter leaves: batch norms, explicit padding, a computed reshape.
"""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import rewrite
from rewrite.engine.ort import ort  # noqa: F401  (first, so that telemetry is off)

# isort: split
from onnxruntime import quantization  # noqa: TID251

HERE = Path(__file__).parent
SHAPE = (1, 3, 32, 32)
CLASSES = 10


class Network:
    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def constant(self, name: str, data: object, dtype: type = np.float32) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(data, dtype), name))
        return name

    def node(self, op: str, name: str, *inputs: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def conv(self, name: str, x: str, ins: int, outs: int, kernel: int, stride: int = 1) -> str:
        if stride > 1 and kernel > 1:
            pads = self.constant(f"{name}.pads", [0, 0, 0, 0, 0, 0, 1, 1], np.int64)
            x, border = self.node("Pad", f"{name}.pad", x, pads), 0
        else:
            border = kernel // 2
        spread = (2 / (ins * kernel * kernel)) ** 0.5
        w = self.constant(f"{name}.w", self.rng.normal(0, spread, (outs, ins, kernel, kernel)))
        x = self.node("Conv", name, x, w, strides=[stride] * 2, pads=[border] * 4)
        ranges = {"gamma": (0.5, 1), "beta": (-0.2, 0.2), "mean": (-0.2, 0.2), "var": (0.7, 1.3)}
        norm = [self.constant(f"{name}.{k}", self.rng.uniform(*r, outs)) for k, r in ranges.items()]
        return self.node("BatchNormalization", f"{name}.norm", x, *norm)

    def block(self, name: str, x: str, ins: int, outs: int, stride: int) -> str:
        y = self.node("Relu", f"{name}.relu1", self.conv(f"{name}.conv1", x, ins, outs, 3, stride))
        y = self.conv(f"{name}.conv2", y, outs, outs, 3)
        skip = x if ins == outs else self.conv(f"{name}.skip", x, ins, outs, 1, stride)
        return self.node("Relu", f"{name}.relu2", self.node("Add", f"{name}.add", y, skip))

    def build(self) -> onnx.ModelProto:
        x = self.node("Relu", "stem.relu", self.conv("stem", "x", 3, 16, 3))
        x = self.node("MaxPool", "pool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        x = self.block("block2", self.block("block1", x, 16, 16, 1), 16, 32, 2)
        x = self.node("GlobalAveragePool", "mean", x)
        batch = self.node("Shape", "batch", x, end=1)
        flat = self.node("Concat", "flat", batch, self.constant("rest", [-1], np.int64), axis=0)
        x = self.node("Reshape", "features", x, flat)
        w = self.constant("fc.w", self.rng.normal(0, 0.25, (CLASSES, 32)))
        b = self.constant("fc.b", self.rng.normal(0, 0.1, CLASSES))
        self.node("Identity", "y", self.node("Gemm", "fc", x, w, b, transB=1))
        inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, SHAPE)]
        outputs = [helper.make_tensor_value_info("y", TensorProto.FLOAT, (1, CLASSES))]
        graph = helper.make_graph(self.nodes, "net", inputs, outputs, self.weights)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])


class Rows(quantization.CalibrationDataReader):
    def __init__(self, samples: np.ndarray) -> None:
        self.feeds = ({"x": row[None]} for row in samples)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def main() -> None:
    model = Network().build()
    onnx.save(model, HERE / "net.onnx")
    samples = np.random.default_rng(1).standard_normal((8, *SHAPE[1:])).astype(np.float32)
    np.savez(HERE / "net.npz", x=samples[:1])
    np.save(HERE / "net.npy", samples[:1])
    np.savez(HERE / "net.calib.npz", x=samples)
    with tempfile.TemporaryDirectory() as scratch:
        folded = rewrite.apply(model).model
        for node in folded.graph.node:
            node.ClearField("metadata_props")
        onnx.save(folded, Path(scratch, "folded.onnx"))
        quantization.quantize_static(
            Path(scratch, "folded.onnx"),
            HERE / "net.int8.onnx",
            Rows(samples),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )


if __name__ == "__main__":
    main()
