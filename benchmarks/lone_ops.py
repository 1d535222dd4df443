"""Single ops on row-major tensors beside ONNX Runtime, where no neighbour chooses the layout.

Usage: python -m benchmarks.lone_ops [TEXT] [--seconds S]

TEXT picks the rows that have it. Exits 1 if an output is wrong.
"""

import argparse
import sys

import numpy as np
import onnx

import rewrite
from benchmarks.models import print_row
from rewrite.backend import peers
from rewrite.backend.target import cpu_name


def pool(kind, taps, stride, pad=0, rank=2):
    window = f"kernel_shape={[taps] * rank}, strides={[stride] * rank}, pads={[pad] * 2 * rank}"
    return f"{kind}Pool<{window}>(x)"


# A node, the shape of x, and that of the weights w.
CASES = [
    (pool("Max", 2, 2), (1, 3, 512, 512), None),
    (pool("Max", 3, 2, 1), (1, 3, 512, 512), None),
    (pool("Max", 3, 1, 1), (1, 1, 512, 512), None),
    (pool("Max", 3, 2, 1), (1, 64, 112, 112), None),
    (pool("Max", 13, 1, 6), (1, 256, 20, 20), None),
    (pool("Max", 31, 1, 15), (1, 2, 256, 256), None),
    (pool("Max", 4, 4, rank=1), (4, 2, 16000), None),
    (pool("Average", 2, 2), (1, 3, 512, 512), None),
    (pool("Average", 3, 1, 1), (1, 64, 56, 56), None),
    (pool("Average", 8, 8), (1, 4, 512, 512), None),
    (pool("Average", 7, 1), (1, 512, 7, 7), None),
    (pool("Average", 32, 32), (1, 16, 128, 128), None),
    (pool("Average", 25, 1, 12, rank=1), (8, 7, 720), None),
    ("GlobalAveragePool(x)", (1, 3, 512, 512), None),
    ("GlobalMaxPool(x)", (1, 1280, 7, 7), None),
    ("Conv(x, w)", (1, 64, 56, 56), (256, 64, 1, 1)),
    ("Conv(x, w)", (1, 256, 56, 56), (64, 256, 1, 1)),
    ("Conv(x, w)", (1, 512, 14, 14), (512, 512, 1, 1)),
    ("Conv(x, w)", (1, 16, 112, 112), (24, 16, 1, 1)),
]


def compare(node, shape, weights, seconds):
    """Our time, theirs, and the distance between the outputs."""
    random = np.random.default_rng(0)
    header = '<ir_version: 10, opset_import: ["" : 18]>'
    model = onnx.parser.parse_model(
        f"{header} g (float{list(shape)} x) => (float[] y) {{ y = {node} }}"
    )
    if weights:
        w = random.standard_normal(weights, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    sessions = (
        rewrite.Session(model, placement="qualifying"),
        peers.fastest_session(model.SerializeToString(), 1),
    )
    runs = {n: lambda feeds, each=each: each.run(None, feeds) for n, each in enumerate(sessions)}
    feeds = {"x": random.standard_normal(shape, np.float32)}
    error = peers.relative_error(*(run(feeds) for run in runs.values()))
    return *(each.median for each in peers.interleaved(runs, feeds, seconds).values()), error


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", default="")
    parser.add_argument("--seconds", type=float, default=0.1, help="for each runtime and row")
    options, errors = parser.parse_args(), []
    print(f"{cpu_name()}, one thread.\n")
    print_row(["node", "x", "rewrite, µs", "onnxruntime, µs", "speed"])
    print_row(["---"] * 5)
    for node, shape, weights in (case for case in CASES if options.text in case[0]):
        ours, theirs, error = compare(node, shape, weights, options.seconds)
        errors.append(error)
        print_row(
            [node, list(shape), f"{ours * 1e6:.0f}", f"{theirs * 1e6:.0f}", f"{theirs / ours:.2f}x"]
        )
    sys.exit("an output is wrong" if max(errors, default=0) > 1e-5 else None)


if __name__ == "__main__":
    main()
