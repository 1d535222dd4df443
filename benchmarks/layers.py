"""ResNet-50's convolutions one by one, in int8 and float, on every instruction set.

Usage: python -m benchmarks.layers [--isa ISA]... [--seconds S]

Each layer is a model of its own, with bias, ReLU and padding, and its output is checked against
ONNX Runtime. GOPS count the plain algorithm, so Winograd's and the skipping of padded taps can
take a layer past the peak. The weights use all of int8, and the data is mostly small, as in a
trained network: without VNNI the speed depends on that.
"""

import argparse
import statistics
import time
from typing import NamedTuple

import numpy as np
import onnx

from rewrite.backend import peers
from rewrite.backend.peak import peak_ops
from rewrite.backend.runtime.opening import open_model
from rewrite.backend.target import cpu_name, runnable_isas
from rewrite.engine.ort import plain_session


class Layer(NamedTuple):
    kernel: int
    inputs: int
    size: int
    outputs: int
    stride: int = 1
    groups: int = 1

    @property
    def result_size(self):
        return (self.size - 1) // self.stride + 1

    @property
    def products(self):
        return self.kernel**2 * self.inputs // self.groups

    @property
    def ops(self):
        return 2 * self.products * self.outputs * self.result_size**2

    def __str__(self):
        return ", ".join(map(str, self))


def resnet50_layers():
    layers, size, inputs = [Layer(7, 3, 224, 64, 2)], 56, 64
    for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        layers += [Layer(1, inputs, size, width), Layer(1, inputs, size, 4 * width, stride)]
        layers.append(Layer(3, width, size, width, stride))
        size, inputs = size // stride, 4 * width
        layers += [Layer(1, width, size, inputs), Layer(1, inputs, size, width)]
        layers.append(Layer(3, width, size, width))
    return list(dict.fromkeys(layers))


def layer_model(layer, quantized=False, relu=True, channels_last=True):
    """A model and its input. Channels-last is how layers meet inside a network."""
    random = np.random.default_rng(0)
    shape = layer.outputs, layer.inputs // layer.groups, layer.kernel, layer.kernel
    weights = random.standard_normal(shape, np.float32)
    constants = {"w": weights, "b": random.standard_normal(layer.outputs, np.float32)}
    x = random.exponential(1 / 25, (1, layer.inputs, layer.size, layer.size)).clip(0, 1).astype("f")
    attrs = f"strides={[layer.stride] * 2}, pads={[layer.kernel // 2] * 4}, group={layer.groups}"
    steps, extra = [f"Conv<{attrs}>(#, w, b)"] + ["Relu(#)"] * relu, ""
    if quantized:
        x, scales = np.rint(255 * x).astype(np.uint8), np.abs(weights).max((1, 2, 3)) / 127
        constants = {
            "wq": np.rint(weights / scales[:, None, None, None]).astype(np.int8),
            "ws": scales,
            "bq": random.integers(-999, 999, layer.outputs, np.int32),
            "bs": scales * np.float32(1 / 255),
            "xs": np.float32(1 / 255),
            "ys": np.float32(layer.products**0.5 / 1024),
            "zero": np.uint8(0),
        }
        steps = ["DequantizeLinear(#, xs, zero)", *steps, "QuantizeLinear(#, ys, zero)"]
        extra = "w = DequantizeLinear<axis=0>(wq, ws) b = DequantizeLinear<axis=0>(bq, bs)"
    result = [1, layer.outputs, layer.result_size, layer.result_size]
    if channels_last:
        x, result = np.ascontiguousarray(x.transpose(0, 2, 3, 1)), [1, *result[2:], result[1]]
        steps = ["Transpose<perm=[0, 3, 1, 2]>(#)", *steps, "Transpose<perm=[0, 2, 3, 1]>(#)"]
    lines = "\n".join(f"v{n + 1} = {step.replace('#', f'v{n}')}" for n, step in enumerate(steps))
    kind = "uint8" if quantized else "float"
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 18]>\n'
        f"layer ({kind}{list(x.shape)} v0) => ({kind}{result} v{len(steps)}) {{ {extra} {lines} }}"
    )
    tensors = (onnx.numpy_helper.from_array(np.asarray(a), name) for name, a in constants.items())
    model.graph.initializer.extend(tensors)
    return model, {"v0": x}


def check(outputs, model, feeds):
    wanted = plain_session(model.SerializeToString()).run(None, feeds)
    if outputs[0].dtype == np.uint8:
        assert np.abs(outputs[0].astype(int) - wanted[0]).max() <= 1, "over one step off"
    else:
        assert peers.relative_error(outputs, wanted) < 1e-5, "the result is wrong"


def checked_runner(model, feeds, isa=None):
    runner = open_model(model, isa=isa, placement="qualifying")
    check(runner.run(None, feeds), model, feeds)
    assert all(step.dispatch.device == "native" for step in runner.steps)
    return runner


def kernel_seconds(runs, seconds):
    """The least time in native code of each (runner, feeds), taken in turns. So is the peak's."""
    best = [float("inf")] * len(runs)
    end = time.perf_counter() + seconds * len(runs)
    while time.perf_counter() < end:
        for number, (runner, feeds) in enumerate(runs):
            best[number] = min(best[number], sum(t for _, t in runner.profile(feeds, runs=1)))
    return best


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--isa", action="append")
    parser.add_argument("--seconds", type=float, default=0.05, help="for each kernel")
    options = parser.parse_args()
    isas = options.isa or runnable_isas()
    peaks = {isa: peak_ops(isa, True) for isa in isas}

    print(f"{cpu_name()}, one thread. Cells: int8 GOPS, share of peak, int8 over float.\n")
    heads = (f"{isa}, peak {peaks[isa] / 1e9:.0f}" for isa in isas)
    print_row("kernel, in, size, out, stride, groups", *heads)
    print_row(*["---"] * (len(isas) + 1))

    def cell(isa, speed, gain):
        return f"{speed / 1e9:.0f}, {speed / peaks[isa]:.0%}, {gain:.1f}x"

    found = {isa: [] for isa in isas}
    for layer in resnet50_layers():
        models = [layer_model(layer, quantized) for quantized in (True, False)]
        for isa in isas:
            runs = [(checked_runner(model, feeds, isa), feeds) for model, feeds in models]
            integer, floating = kernel_seconds(runs, options.seconds)
            found[isa].append((layer.ops / integer, floating / integer))
        print_row(layer, *(cell(isa, *found[isa][-1]) for isa in isas))
    means = {isa: map(statistics.geometric_mean, zip(*found[isa], strict=True)) for isa in isas}
    print_row("geometric mean", *(cell(isa, *means[isa]) for isa in isas))


if __name__ == "__main__":
    main()
