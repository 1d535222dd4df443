"""The time that placing takes on the host and the example NPU, by the size and form of the graph.

Usage: python -m benchmarks.placement_scale [NODES...]

It covers matching, costs, all three strategies and the reasons, but not reading the model.
"""

import argparse
import random
import time
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from benchmarks.make_chain import make_chain
from benchmarks.models import print_row
from rewrite.backend.target import cpu_name
from rewrite.engine.io.files import load_model
from rewrite.engine.language.load import load_rules
from rewrite.engine.pipeline import Options, place_model

NPU = Path(__file__).parent.parent / "examples/npu.yaml"
WIDTH = 128


def random_graph(nodes, reach):
    """Products, cheap ops and host-only ones, each reading among the `reach` values before it."""
    rng, values, body = random.Random(0), ["x"], []
    for number in range(nodes):
        other = rng.choice(values[-reach:])
        op, inputs = rng.choice(
            [("MatMul", ["w"]), ("Add", [other]), ("Mul", [other]), ("Relu", []), ("Sin", [])]
        )
        body.append(helper.make_node(op, [values[-1], *inputs], [f"v{number}"]))
        values.append(f"v{number}")
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [64, WIDTH])
        for name in ("x", values[-1])
    )
    weights = [numpy_helper.from_array(np.eye(WIDTH, dtype=np.float32), "w")]
    graph = helper.make_graph(body, "random", [x], [y], weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])


FORMS = {
    "chain": make_chain,
    "skips of up to 8": lambda nodes: random_graph(nodes, 8),
    "skips of up to 1,000": lambda nodes: random_graph(nodes, 1000),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", nargs="*", type=int, default=[10_000, 100_000])
    counts = parser.parse_args().nodes
    rules = load_rules([NPU])
    place_model(load_model(random_graph(200, 200)), rules, Options())  # imports the solver

    header = ["graph", *(f"{count:,} nodes, s" for count in counts), "last over first", "gap"]
    print(f"{cpu_name()}\n")
    print_row(header)
    print_row(["---"] * len(header))
    for name, make in FORMS.items():
        times, gaps = [], []
        for count in counts:
            model = load_model(make(count))
            start = time.process_time()
            gaps.append(place_model(model, rules, Options()).gap)
            times.append(time.process_time() - start)
        print_row([name, *(f"{t:.2f}" for t in times), f"{times[-1] / times[0]:.1f}x", max(gaps)])


if __name__ == "__main__":
    main()
