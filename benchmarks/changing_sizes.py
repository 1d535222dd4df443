"""Jobs whose sizes change with every call, beside ONNX Runtime, interleaved, outputs checked.

Usage: python -m benchmarks.changing_sizes [JOB...] [--threads N]... [--long]

A JOB is a model in $REWRITE_MODELS (see make_models.py). Each request is timed once, so every size
is met for the first time. --long adds a decoder's prefill and its steps after a long past.
Exits 1 if a result is further off than the docs allow.
"""

import argparse
import statistics
import sys
import time
import timeit

import numpy as np
import onnx

import rewrite
from benchmarks.decoding import Decoding, divergence
from benchmarks.models import MODELS, print_row, sample_input
from rewrite.backend import peers
from rewrite.backend.runtime.memory import allocate
from rewrite.backend.target import cpu_name
from rewrite.engine.ort import plain_session

DECODERS = ["smollm", "smollm.int8", "smollm.q4", "smollm.gqa", "distilgpt2", "distilgpt2.int8"]
PROMPT, STEPS, TURN, LONG_PAST = 24, 48, 8, 2000
PREFILLS = 16, 63, 250, 1024


def sentences(random):
    sample = sample_input("minilm")
    for batch, length in random.permutation(
        [(b, n) for b in (1, 2, 3, 4) for n in range(4, 65, 5)]
    ):
        yield {name: np.resize(x[0, :length], (batch, length)) for name, x in sample.items()}


def images(random):
    (name,) = sample_input("resnet18")
    for height, width in random.integers(96, 320, (24, 2), endpoint=True):
        yield {name: random.standard_normal((1, 3, height, width), np.float32)}


def phrases(random):
    """Without noise, so that results can be compared."""
    letters = sample_input("piper")["input"][0]
    for length in random.permutation(range(10, 81, 7)):
        ids, scales = random.choice(letters, (1, length)), np.float32([0, 1, 0])
        yield {"input": ids, "input_lengths": np.array([length]), "scales": scales}


STREAMS = {"minilm.int8": sentences, "resnet18": images, "piper": phrases}


def source_of(name):
    path = MODELS / f"{name}.onnx"
    if STREAMS.get(name) is not images:
        return str(path)
    model = onnx.load(path)
    del model.graph.value_info[:]
    for axis, size in ((2, "height"), (3, "width")):
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = size
    return model.SerializeToString()


def opened(source, threads, isa):
    return rewrite.Session(source, threads=threads, isa=isa), peers.fastest_session(source, threads)


def native_share(session):
    return f"{sum(d.device == 'native' for d in session.dispatches)} of {len(session.dispatches)}"


def serve(name, threads, options):
    source, seconds, errors = source_of(name), np.zeros(2), [[], []]
    sessions, oracle = opened(source, threads, options.isa), plain_session(source)
    first, *requests = STREAMS[name](np.random.default_rng(0))
    for session in sessions:
        session.run(None, first)
    for number, feed in enumerate(requests):
        wanted = oracle.run(None, feed) if number % 4 == 0 else None
        for side in (0, 1) if number % 2 else (1, 0):
            began = time.perf_counter()
            outputs = sessions[side].run(None, feed)
            seconds[side] += time.perf_counter() - began
            errors[side] += [peers.relative_error(outputs, wanted)] if wanted else []
    ours, theirs = map(max, errors)
    note = f"error {ours:.1e} against {theirs:.1e}"
    yield name, seconds / len(requests), native_share(sessions[0]), note, ours <= 2 * theirs + 1e-4


def in_turns(texts, tokens):
    """The median seconds of a step."""
    for start in range(0, len(tokens), TURN):
        for text in texts:
            for token in tokens[start : start + TURN]:
                text.step([token])
    return np.array([statistics.median(text.seconds[-len(tokens) :]) for text in texts])


def generate(name, threads, options):
    sessions = opened(source_of(name), threads, options.isa)
    tokens = np.resize(sample_input(name)["input_ids"], max(PREFILLS)).tolist()
    truth = Decoding(peers.fastest_session(source_of(name.partition(".")[0]), threads))
    texts = [Decoding(session) for session in sessions]
    for text in (truth, *texts):
        text.step(tokens[:PROMPT])
    in_turns([truth], tokens[PROMPT : PROMPT + STEPS])
    seconds = in_turns(texts, tokens[PROMPT : PROMPT + STEPS])
    ours, theirs = (divergence(text.logits, truth.logits) for text in texts)
    speed = bytes_multiplied(sessions[0]) / seconds[0] / 1e9
    note = f"{speed:.1f} GB/s; divergence {ours:.1e} against {theirs:.1e}"
    yield name, seconds, native_share(sessions[0]), note, ours <= 1.5 * theirs + 1e-6
    for length in (*PREFILLS, 0) if options.long else ():
        texts = [Decoding(session, 0 if length else LONG_PAST) for session in sessions]
        for text in texts if length else ():
            text.step(tokens[:length])
        seconds = [text.seconds[0] for text in texts] if length else in_turns(texts, tokens[:16])
        apart = divergence(*(text.logits for text in texts))
        label = f"prefill of {length}" if length else f"past of {LONG_PAST}"
        fine = apart <= 1e-4 or theirs > 1e-4  # only float models can be held to each other
        yield f"{name}, {label}", seconds, native_share(sessions[0]), f"{apart:.1e} apart", fine


def bytes_multiplied(session):
    """The packed weights that the last run's products read."""
    calls = session._runner.executables[0].calls
    steps = (step for step in session._runner.steps if step.integer_ops + step.float_ops)
    return sum(calls[at].weight_bytes for step in steps for at in step.instructions if at in calls)


def read_bandwidth():
    """Bytes a second, for one thread that goes through memory far larger than the caches."""
    words = allocate(512 << 20).view(np.int32)
    words[:] = 1
    return words.nbytes / min(timeit.repeat(words.max, number=1, repeat=5))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=[*DECODERS, *STREAMS])
    parser.add_argument("--threads", type=int, action="append")
    parser.add_argument("--long", action="store_true")
    parser.add_argument("--isa")
    options, wrong = parser.parse_args(), []
    print(f"{cpu_name()}. One core reads memory at {read_bandwidth() / 1e9:.1f} GB/s.\n")
    print_row(["job", "threads", "rewrite, ms", "onnxruntime, ms", "speed", "native", "check"])
    print_row(["---"] * 7)
    for threads in options.threads or (1, 2):
        for name in options.jobs:
            rows = (serve if name in STREAMS else generate)(name, threads, options)
            for label, (ours, theirs), native, note, fine in rows:
                times = f"{ours * 1e3:.1f}", f"{theirs * 1e3:.1f}", f"{theirs / ours:.2f}x"
                print_row([label, threads, *times, native, note])
                wrong += [] if fine else [label]
    sys.exit(f"too far off: {', '.join(wrong)}" if wrong else None)


if __name__ == "__main__":
    main()
