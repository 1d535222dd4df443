"""Nodes that `fold` leaves, and how fast ONNX Runtime runs what `fold` and `fuse` write.

Usage: python -m benchmarks.node_counts [MODEL[@OPSET]...] [--seconds S] [--slack F]

A MODEL is a name in $REWRITE_MODELS (see make_models.py), or a file with its input in an .npz
beside it. Constants are not counted. The error is the largest relative L2 distance from the
original, optimisations off; a model with an attention mask is also fed a batch row of padding.
Times are relative to the original's, with ONNX Runtime's optimisations on, on one thread.
Exits 1 if an output differs, or runs slower by more than the slack in two of three measurements.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

import rewrite
from benchmarks.models import MODELS, print_row
from rewrite.backend import peers
from rewrite.backend.target import cpu_name

USUAL = [
    *("resnet18", "resnet50", "mobilenetv2", "vit", "vit@23", "minilm", "minilm@23"),
    *("resnet18.int8", "mobilenetv2.int8", "minilm.int8"),
]
SETS = {"fold": ["fold"], "fuse": ["fold", "fuse"]}
TOLERANCE = 1e-4
FEWEST_ROUNDS = 5


def count(graph):
    attributes = (attribute for node in graph.node for attribute in node.attribute)
    inner = sum(count(each.g) for each in attributes if each.type == each.GRAPH)
    return inner + sum(node.op_type != "Constant" for node in graph.node)


def feeds_for(path):
    sample = dict(np.load(path.with_name(f"{path.name.partition('.')[0]}.npz")))
    if "attention_mask" not in sample:
        return [sample]
    padded = {name: np.concatenate([rows[:1]] * 3) for name, rows in sample.items()}
    padded["attention_mask"][1] = 0
    padded["attention_mask"][2, 5:] = 0
    return [sample, padded]


def errors(original, paths, feeds):
    def results(path):
        return list(map(peers.open_oracle(path), feeds))

    wanted = results(original)
    return [peers.relative_error(results(path), wanted) for path in paths]


def relative_times(original, paths, feed, seconds):
    """Each round runs every model once, so a ratio within it is free of slow drift."""
    runs = [peers.open_onnxruntime(path, 1) for path in (original, *paths)]

    def timed(run):
        began = time.perf_counter()
        run(feed)
        return time.perf_counter() - began

    for run in runs:
        run(feed)
    rounds, end = [], time.perf_counter() + seconds
    while len(rounds) < FEWEST_ROUNDS or time.perf_counter() < end:
        first, *others = map(timed, runs)
        rounds.append([each / first for each in others])
    return medians(rounds)


def medians(rows):
    return [statistics.median(column) for column in zip(*rows, strict=True)]


def measure(name, seconds, slack, folder):
    """The node counts before and after each of SETS, the largest error, and the times."""
    model, _, opset = name.partition("@")
    original = Path(model) if model.endswith(".onnx") else MODELS / f"{model}.onnx"
    counts, paths = [count(onnx.load(original, load_external_data=False).graph)], []
    for label, rules in SETS.items():
        result = rewrite.apply(original, rules, opset=int(opset) if opset else None).model
        counts.append(count(result.graph))
        paths.append(Path(folder, f"{label}.onnx"))
        onnx.save(result, paths[-1])
    feeds = feeds_for(original)
    times = relative_times(original, paths, feeds[0], seconds)
    if max(times) > 1 + slack:  # where a session's weights land in memory is worth a few percent
        again = [relative_times(original, paths, feeds[0], seconds) for _ in range(2)]
        times = medians([times, *again])
    return counts, max(errors(original, paths, feeds)), times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=USUAL)
    parser.add_argument("--seconds", type=float, default=2, help="of timing for each row")
    parser.add_argument("--slack", type=float, default=0.03, help="for the noise of timing")
    options = parser.parse_args()

    header = ["model", "nodes", *(f"after {label}" for label in SETS), "error"]
    header += [f"time after {label}" for label in SETS]
    print(f"{cpu_name()}\n")
    print_row(header)
    print_row(["---"] * len(header))
    faults = []
    for name in options.names:
        with tempfile.TemporaryDirectory() as folder:
            counts, error, times = measure(name, options.seconds, options.slack, folder)
        print_row([name, *counts, f"{error:.0e}", *(f"{ratio:.2f}x" for ratio in times)])
        faults += [f"{name} differs"] * (error > TOLERANCE)
        faults += [f"{name} runs slower"] * (max(times) > 1 + options.slack)
    sys.exit("; ".join(faults) or None)


if __name__ == "__main__":
    main()
