"""Compiled models as C programs: their results, speed, start, size and memory. Linux only.

Usage: python -m benchmarks.compiled [NAME...] [--threads N] [--seconds S] [--target NAME]

A NAME is a model in $REWRITE_MODELS (see make_models.py). The object is timed in this process, in
turns with a session on the model. All else is measured on `run.c`, in an empty environment.
Exits 1 unless that gives the session's results, bit for bit.
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import rewrite
from benchmarks.models import MODELS, print_row, sample_input
from rewrite.backend import peers
from rewrite.backend.target import cpu_name

NETWORKS = "resnet18", "resnet50", "mobilenetv2", "minilm"
USUAL = [*(name + kind for name in NETWORKS for kind in ("", ".int8")), "smollm.q4"]
STARTS = 11
COLUMNS = (
    *("model", "same bits", "ms a run", "over the session", "first result, ms"),
    *("object, KB", "weights, MB", "arena, MB", "peak memory, MB"),
)


def feeds_for(name, session):
    """A decoder gets one token, after a past of 24."""
    if not name.startswith("smollm"):
        return sample_input(name)
    known = {"input_ids": [[100]], "attention_mask": [[1] * 25], "position_ids": [[24]]}
    past = np.random.default_rng(0).standard_normal((1, 3, 24, 64), np.float32)
    return {arg.name: np.array(known.get(arg.name, past)) for arg in session.get_inputs()}


def arena_bytes(session):
    """All the blocks that its last run needed, the outputs' too."""
    program = session._runner._variants[0].program
    return sum(int(program.registers[need.size]) for need in program.executable.needs.values())


def whole_process(words, folder):
    began = time.perf_counter()
    subprocess.run(words, cwd=folder, env={}, check=True)
    return time.perf_counter() - began


def peak_bytes(words, folder):
    """Not from getrusage, which counts the parent's memory as well."""
    program, *paths = words
    peak = 0
    repeating = [program, "--repeat", "20", *paths]
    with subprocess.Popen(repeating, cwd=folder, env={}, stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{child.pid}/status").read_text())
            peak = int(found[1]) << 10 if found else peak
            time.sleep(0.002)
    return peak


def measure(name, folder, options):
    path, threads = MODELS / f"{name}.onnx", options.threads
    rewrite.compile(path, folder, target=options.target, threads=threads)
    linking = "cc", "run.c", "model.o", "-lm", "-lpthread", "-o", "run"
    subprocess.run(linking, cwd=folder, check=True)
    session = rewrite.Session(path, threads=threads, isa=options.target, placement="qualifying")
    feeds = feeds_for(name, session)
    wanted = session.run(None, feeds)
    files = [f"{n}.npy" for n in range(len(feeds) + len(wanted))]
    for file, arg in zip(files, session.get_inputs(), strict=False):
        np.save(folder / file, feeds[arg.name])
    words = ["./run", "model.weights", *files]
    start = statistics.median(whole_process(words, folder) for _ in range(STARTS))
    same = all(map(np.array_equal, (np.load(folder / f) for f in files[len(feeds) :]), wanted))
    sessions = {"object": rewrite.Session(folder, threads=threads), "session": session}
    runs = {key: partial(each.run, None) for key, each in sessions.items()}
    ours, theirs = peers.interleaved(runs, feeds, options.seconds).values()
    code, weights = ((folder / file).stat().st_size for file in ("model.o", "model.weights"))
    memory = weights, arena_bytes(session), peak_bytes(words, folder)
    times = f"{ours.median * 1e3:.2f}", f"{theirs.median / ours.median:.2f}x", f"{start * 1e3:.0f}"
    sizes = f"{code / 1e3:.0f}", *(f"{size / 1e6:.1f}" for size in memory)
    print_row([name, "yes" if same else "no", *times, *sizes])
    return same


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=USUAL)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=2, help="for each side of a row")
    parser.add_argument("--target")
    options = parser.parse_args()

    print(f"{cpu_name()}, threads = {options.threads}\n")
    print_row(COLUMNS)
    print_row(["---"] * len(COLUMNS))
    with tempfile.TemporaryDirectory() as top:
        wrong = [name for name in options.names if not measure(name, Path(top, name), options)]
    sys.exit(f"other results than the session's: {', '.join(wrong)}" if wrong else None)


if __name__ == "__main__":
    main()
