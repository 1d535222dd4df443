"""Nodes that `fold` leaves, and how fast ONNX Runtime runs what `fold` and `fuse` write.

Usage: python -m benchmarks.node_counts [MODEL[@OPSET]...] [--peers PYTHON] [--seconds S]

A MODEL is a name in $REWRITE_MODELS (see make_models.py and make_decoders.py), or a file with its
input in an .npz beside it. `--peers` names an interpreter that has onnxslim, onnxsim and
onnxscript. Constants are not counted. The error is the largest relative L2 distance from the
original, optimisations off; a model with an attention mask is also fed padding.
CPU times are relative to the original's, with ONNX Runtime's optimisations on, on one thread.
A decoder is timed on one token after 32. Exits 1 if a peer leaves fewer nodes, an output differs,
or a result runs slower by more than the slack in two of three measurements.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

import rewrite
from benchmarks.decoding import HEAD_WIDTH
from benchmarks.models import MODELS, print_row
from rewrite.backend import peers
from rewrite.backend.target import cpu_name

USUAL = [
    *("resnet18", "resnet50", "mobilenetv2", "vit", "vit@23", "minilm", "minilm@23"),
    *("distilbert", "whisper", "resnet18.int8", "resnet50.int8", "mobilenetv2.int8", "minilm.int8"),
    *("smollm", "smollm.int8", "smollm.q4", "smollm.gqa"),
]
SIMPLIFIERS = {
    "onnxslim": "import onnxslim; onnx.save(onnxslim.slim(onnx.load(old)), new)",
    "onnxsim": "import onnxsim; onnx.save(onnxsim.simplify(onnx.load(old))[0], new)",
    "onnxscript": "import onnxscript.optimizer as o; onnx.save(o.optimize(onnx.load(old)), new)",
    "ONNX Runtime, basic": """import onnxruntime as ort
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
options.optimized_model_filepath, options.log_severity_level = new, 3
ort.InferenceSession(old, options, ["CPUExecutionProvider"])""",
}
PAST = 32
SETS = {"fold": ["fold"], "fuse": ["fold", "fuse"]}
TOLERANCE = 1e-4
FEWEST_ROUNDS = 5


def count(graph):
    attributes = (attribute for node in graph.node for attribute in node.attribute)
    inner = sum(count(each.g) for each in attributes if each.type == each.GRAPH)
    return inner + sum(node.op_type != "Constant" for node in graph.node)


def left_by(script, python, original, folder):
    result = Path(folder, "peer.onnx")
    start = (
        "import os, sys, onnx; os.environ['ORT_DISABLE_TELEMETRY'] = '1'; _, old, new = sys.argv"
    )
    command = [python, "-c", f"{start}\n{script}", original, result]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return count(onnx.load(result).graph)


def decoder_feed(inputs, tokens, past):
    feed = {
        "input_ids": tokens,
        "attention_mask": np.ones((1, past + tokens.size), np.int64),
        "position_ids": past + np.arange(tokens.size)[None],
    }
    random = np.random.default_rng(0)
    for each in inputs:
        if each.name not in feed:
            _, heads, _, width = (dim.dim_value for dim in each.type.tensor_type.shape.dim)
            shape = (1, heads, past, width or HEAD_WIDTH)
            feed[each.name] = random.standard_normal(shape, np.float32)
    return {each.name: feed[each.name] for each in inputs}


def feeds_for(path, inputs):
    sample = dict(np.load(path.with_name(f"{path.name.partition('.')[0]}.npz")))
    if any(each.name.startswith("past_key_values.") for each in inputs):
        prompt = sample["input_ids"].reshape(1, -1)
        return [decoder_feed(inputs, prompt[:, :1], PAST), decoder_feed(inputs, prompt, 0)]
    if "attention_mask" not in sample:
        return [sample]
    if inputs[0].type.tensor_type.shape.dim[0].dim_value:
        half = sample["attention_mask"].copy()
        half[:, 5:] = 0
        return [sample, sample | {"attention_mask": half}]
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
        began = time.process_time()
        run(feed)
        return time.process_time() - began

    for run in runs * 2:  # ONNX Runtime lays out its memory again in the second run
        run(feed)
    rounds, end = [], time.perf_counter() + seconds
    while len(rounds) < FEWEST_ROUNDS or time.perf_counter() < end:
        first, *others = map(timed, runs)
        rounds.append([each / first for each in others])
    return medians(rounds)


def medians(rows):
    return [statistics.median(column) for column in zip(*rows, strict=True)]


def measure(original, opset, seconds, slack, folder):
    """The node counts before and after each of SETS, the largest error, and the times."""
    graph = onnx.load(original, load_external_data=False).graph
    counts, paths, feeds = [count(graph)], [], feeds_for(original, graph.input)
    for label, rules in SETS.items():
        result = rewrite.apply(original, rules, opset=int(opset) if opset else None).model
        counts.append(count(result.graph))
        paths.append(Path(folder, f"{label}.onnx"))
        onnx.save(result, paths[-1])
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
    parser.add_argument("--peers", metavar="PYTHON")
    options = parser.parse_args()

    simplifiers = SIMPLIFIERS if options.peers else {}
    header = ["model", "nodes", *simplifiers, *(f"after {label}" for label in SETS), "error"]
    header += [f"time after {label}" for label in SETS]
    print(f"{cpu_name()}\n")
    print_row(header)
    print_row(["---"] * len(header))
    faults = []
    for name in options.names:
        model, _, opset = name.partition("@")
        original = Path(model) if model.endswith(".onnx") else MODELS / f"{model}.onnx"
        with tempfile.TemporaryDirectory() as folder:
            counts, error, times = measure(original, opset, options.seconds, options.slack, folder)
            theirs = [
                "" if opset else left_by(script, options.peers, original, folder)
                for script in simplifiers.values()
            ]
        ratios = (f"{ratio:.2f}x" for ratio in times)
        print_row([name, counts[0], *theirs, *counts[1:], f"{error:.0e}", *ratios])
        faults += [f"a peer leaves less of {name}"] * any(n and n < counts[1] for n in theirs)
        faults += [f"{name} differs"] * (error > TOLERANCE)
        faults += [f"{name} runs slower"] * (max(times) > 1 + options.slack)
    sys.exit("; ".join(faults) or None)


if __name__ == "__main__":
    main()
