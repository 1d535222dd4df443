"""Session under each placement, interleaved in one process, beside the time that its plan predicts.

Usage: python -m benchmarks.placement [NAME...] [--devices FILE] [--seconds S]

FILE is what `rewrite calibrate` wrote; without it the built-in costs hold. A NAME is a model in
$REWRITE_MODELS (see make_models.py), `piper-durations` for the part of the Piper voice that times
its phonemes, or `chain` for host-only ops between cheap native ones. Exits 1 if outputs differ.
"""

import argparse
import sys
from functools import partial

import numpy as np
import onnx

import rewrite
from benchmarks.models import MODELS, print_row, sample_input
from rewrite.apply_rules import native_check
from rewrite.backend import peers
from rewrite.backend.target import cpu_name
from rewrite.engine.io.files import load_model, to_proto
from rewrite.engine.language.load import load_rules
from rewrite.engine.ort import plain_session
from rewrite.engine.pipeline import Options, optimise, place_model
from rewrite.engine.placement.pins import PIN_KEY
from rewrite.engine.placement.request import ASSUMED_SIZE, STRATEGIES, Request

USUAL = ["piper", "piper-durations", "chain", "resnet18.int8", "mobilenetv2.int8", "minilm.int8"]
SAMPLES_A_FRAME = 256  # of a Piper voice, whose number of frames only a run can tell
TOLERANCE = {False: 1e-3, True: 0.1}  # relative; by whether the model is quantized


def chain():
    """Twelve times a ReverseSequence, which has no kernel, and then two cheap ops that have."""
    layer = "r{0} = ReverseSequence(v{0}, n) a{0} = Add(r{0}, v{0}) v{1} = Softmax(a{0})"
    body = " ".join(layer.format(n, n + 1) for n in range(12))
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 18]>'
        "chain (float[8, 4, 256] v0) => (float[8, 4, 256] v12) <int64[4] n = {8, 6, 4, 2}>"
        f"{{ {body} }}"
    )
    return model, {"v0": np.random.default_rng(0).random((8, 4, 256), np.float32)}


def piper_durations():
    """The flows of the duration predictor, fed with what the text encoder gives them."""
    voice = onnx.shape_inference.infer_shapes(onnx.load(MODELS / "piper.onnx"))
    known = {value.name for value in voice.graph.value_info}
    first = next(n for n in voice.graph.node if n.name.startswith("/dp/") and n.op_type == "Conv")
    last = next(n for n in voice.graph.node if n.op_type == "Exp" and n.name.count("/") == 1)
    assert {first.input[0], last.output[0]} <= known
    extract = onnx.utils.Extractor(voice).extract_model
    feeds = sample_input("piper")
    encoder = extract(list(feeds), [first.input[0]])
    (text,) = plain_session(encoder.SerializeToString()).run(None, feeds)
    feeds[first.input[0]] = text
    return extract(list(feeds), [last.output[0]]), feeds


def source(name):
    if name in (made := {"chain": chain, "piper-durations": piper_durations}):
        return made[name]()
    return onnx.load(MODELS / f"{name}.onnx"), sample_input(name)


def predicted(lowered, devices, feeds, size):
    shapes = {name: array.shape for name, array in feeds.items()}
    request = Request("optimal", None, shapes, size, native_check=native_check)
    rules = load_rules(["place", *devices])
    return place_model(load_model(lowered), rules, Options(placement=request)).seconds


def compare(name, options):
    """The table's row, and whether every placement's outputs are right."""
    model, feeds = source(name)
    wanted = plain_session(model.SerializeToString()).run(None, feeds)
    lowered = to_proto(optimise(load_model(model)))
    size = wanted[0].size // SAMPLES_A_FRAME if name == "piper" else ASSUMED_SIZE
    prediction = predicted(lowered, options.devices, feeds, size)
    sessions = {s: rewrite.Session(lowered, placement=s, rules=options.devices) for s in STRATEGIES}
    for node in lowered.graph.node:
        node.metadata_props.add(key=PIN_KEY, value="host")
    sessions = {"host": rewrite.Session(lowered, placement="qualifying"), **sessions}
    runs = {key: partial(session.run, None) for key, session in sessions.items()}
    error = max(peers.relative_error(run(feeds), wanted) for run in runs.values())
    times = {key: t.median for key, t in peers.interleaved(runs, feeds, options.seconds).items()}
    devices = [dispatch.device for dispatch in sessions["optimal"].dispatches]
    row = [
        name,
        *(f"{seconds * 1e3:.3g}" for seconds in times.values()),
        f"{times['optimal'] / min(t for key, t in times.items() if key != 'optimal') - 1:+.0%}",
        f"{devices.count('native')} of {len(devices)}",
        f"{prediction * 1e3:.3g}",
        f"{prediction / times['optimal'] - 1:+.0%}",
    ]
    return row, error <= TOLERANCE["int8" in name]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=USUAL)
    parser.add_argument("--devices", action="append", default=[])
    parser.add_argument("--seconds", type=float, default=0.6, help="for each placement and row")
    options = parser.parse_args()

    header = ["model", *(f"{name}, ms" for name in ("all on the host", *STRATEGIES))]
    header += ["optimal over the best other", "native", "predicted, ms", "over measured"]
    print(f"{cpu_name()}, one thread, {'calibrated' if options.devices else 'built-in'} costs.\n")
    print_row(header)
    print_row(["---"] * len(header))
    wrong = []
    for name in options.names:
        row, right = compare(name, options)
        print_row(row)
        wrong += [] if right else [name]
    sys.exit(f"wrong outputs: {', '.join(wrong)}" if wrong else None)


if __name__ == "__main__":
    main()
