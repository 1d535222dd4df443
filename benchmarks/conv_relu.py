"""Float convolution and ReLU: fused against unfused, and against the peers.

Usage: python -m benchmarks.conv_relu [--seconds S]

The first three times are of our kernels alone. The others are of whole calls on NCHW arrays, so
they include each runtime's changes of layout. All outputs are checked against ONNX Runtime.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import onnx

import rewrite
from benchmarks.layers import Layer, check, checked_runner, kernel_seconds, layer_model, print_row
from rewrite.backend import peers
from rewrite.backend.target import cpu_name

LAYERS = [
    Layer(3, 64, 56, 64),
    Layer(1, 256, 56, 512, 2),
    Layer(3, 256, 56, 256, 1, 32),
    Layer(3, 512, 56, 512, 2, 32),
    Layer(1, 64, 56, 64),
    Layer(1, 256, 56, 64),
    Layer(1, 256, 56, 256),
    Layer(1, 512, 28, 512),
]


def kernel_times(layer, seconds):
    """Of the bare convolution, the fused kernel, and the convolution followed by a lone ReLU."""
    runs = [layer_model(layer, relu=relu) for relu in (False, True)]
    runs = [(checked_runner(model, feeds), feeds) for model, feeds in runs]
    (sums,) = runs[0][0].run(None, runs[0][1])
    kind = f"float{list(sums.shape)}"
    text = f'<ir_version: 10, opset_import: ["" : 18]> g ({kind} x) => ({kind} y) {{ y = Relu(x) }}'
    runs.append((checked_runner(onnx.parser.parse_model(text), {"x": sums}), {"x": sums}))
    bare, fused, relu = kernel_seconds(runs, seconds)
    return bare, fused, bare + relu


def call_times(layer, seconds):
    model, feeds = layer_model(layer, channels_last=False)
    session = rewrite.Session(model, placement="qualifying")
    runs = {"rewrite": lambda given: session.run(None, given)}
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(model, path := Path(scratch, "layer.onnx"))
        runs |= {peer: peers.PEERS[peer](path, 1) for peer in peers.installed_peers()}
    for run in runs.values():
        check(run(feeds), model, feeds)
    return [timing.median for timing in peers.interleaved(runs, feeds, seconds).values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each time")
    seconds = parser.parse_args().seconds
    header = ["kernel, in, size, out, stride, groups", "bare", "fused", "unfused", "rewrite"]
    header += [*peers.installed_peers(), "fused over bare", "speed over the faster peer"]
    print(f"{cpu_name()}, one thread. Times in microseconds.\n")
    print_row(*header)
    print_row(*["---"] * len(header))
    costs, speeds = [], []
    for layer in LAYERS:
        bare, fused, unfused = kernel_times(layer, seconds)
        ours, *theirs = call_times(layer, seconds)
        costs.append(fused / bare)
        speeds.append(min(theirs) / ours)
        times = (f"{time * 1e6:.0f}" for time in (bare, fused, unfused, ours, *theirs))
        print_row(layer, *times, f"{costs[-1] - 1:+.1%}", f"{speeds[-1]:.2f}x")
    cost, speed = map(statistics.geometric_mean, (costs, speeds))
    print_row("geometric mean", *[""] * (len(header) - 3), f"{cost - 1:+.1%}", f"{speed:.2f}x")


if __name__ == "__main__":
    main()
