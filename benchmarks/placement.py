"""Session under each placement and ONNX Runtime, interleaved, beside the time that a plan predicts.

Usage: python -m benchmarks.placement [NAME...] [--devices FILE] [--seconds S] [--threads N]

FILE is what `rewrite calibrate` wrote; without it the built-in costs hold. A NAME is one of
mixed_models.py, or a model in $REWRITE_MODELS (see make_models.py). `silero-vad` needs the package
of that name. ONNX Runtime has its optimisations on. Exits 1 if outputs differ.
"""

import argparse
import sys
from functools import partial

import onnx

import rewrite
from benchmarks.mixed_models import BUILT, FETCHED, one_op
from benchmarks.models import MODELS, print_row, sample_input
from rewrite.backend import peers
from rewrite.backend.planning.compiler import native_check
from rewrite.backend.target import cpu_name
from rewrite.engine.io.files import load_model
from rewrite.engine.language.load import load_rules
from rewrite.engine.ort import on_cpu, ort, plain_session
from rewrite.engine.pipeline import Options, optimise, place_model
from rewrite.engine.placement.pins import PIN_KEY
from rewrite.engine.placement.request import ASSUMED_SIZE, STRATEGIES, Request

SAMPLES_A_FRAME = 256  # of a Piper voice, whose number of frames only a run can tell
TOLERANCE = {False: 1e-3, True: 0.1}  # relative; by whether the model is quantized


def source(name):
    if name in (made := BUILT | FETCHED):
        return made[name]()
    return onnx.load(MODELS / f"{name}.onnx"), sample_input(name)


def predicted(model, devices, feeds, size):
    shapes = {name: array.shape for name, array in feeds.items()}
    request = Request("optimal", None, shapes, size, native_check=native_check)
    rules = load_rules(["place", *devices])
    return place_model(optimise(load_model(model)), rules, Options(placement=request)).seconds


def sessions_of(model, options):
    settings = ort.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = options.threads, 4
    settings.add_session_config_entry("session.force_spinning_stop", "1")  # between runs only
    opened = partial(rewrite.Session, rules=options.devices, threads=options.threads)
    pinned = onnx.ModelProto.FromString(serialized := model.SerializeToString())
    for node in pinned.graph.node:
        node.metadata_props.add(key=PIN_KEY, value="host")
    sessions = {"ONNX Runtime": on_cpu(serialized, settings), "host": opened(pinned)}
    return sessions | {strategy: opened(model, placement=strategy) for strategy in STRATEGIES}


def compare(name, options):
    """The table's row, and whether every placement's outputs are right."""
    model, feeds = source(name)
    wanted = plain_session(model.SerializeToString()).run(None, feeds)
    size = wanted[0].size // SAMPLES_A_FRAME if name == "piper" else ASSUMED_SIZE
    prediction = predicted(model, options.devices, feeds, int(feeds.get("trips", size)))
    sessions = sessions_of(model, options)
    runs = {key: partial(session.run, None) for key, session in sessions.items()}
    _, *errors = (peers.relative_error(run(feeds), wanted) for run in runs.values())
    least, its_feeds = one_op(1)
    runs["the call"] = lambda _, run=rewrite.Session(least).run: run(None, its_feeds)  # noqa: B008
    timings = peers.interleaved(runs, feeds, options.seconds).values()
    theirs, *others, optimal, call = (timing.median for timing in timings)
    devices = [dispatch.device for dispatch in sessions["optimal"].dispatches]
    row = [
        name,
        *(f"{seconds * 1e3:.3g}" for seconds in (theirs, *others, optimal)),
        f"{theirs / optimal:.2f}x",
        f"{optimal / min(others) - 1:+.0%}",
        f"{devices.count('native')} of {len(devices)}",
        f"{(prediction + call) / optimal - 1:+.0%}",
    ]
    return row, max(errors) <= TOLERANCE["int8" in name]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*BUILT, "piper-durations", "piper"])
    parser.add_argument("--devices", action="append", default=[])
    parser.add_argument("--seconds", type=float, default=0.6, help="for each placement and row")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()

    timed = ("ONNX Runtime", "all on the host", *STRATEGIES)
    header = ["model", *(f"{name}, ms" for name in timed), "speed over ONNX Runtime"]
    header += ["time over the best other", "native", "prediction's error"]
    costs = "calibrated" if options.devices else "built-in"
    print(f"{cpu_name()}, threads = {options.threads}, {costs} costs.\n")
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
