"""Whole models beside ONNX Runtime and OpenVINO, interleaved in one process, outputs checked.

Usage: python -m benchmarks.models [NAME...] [--threads N]... [--seconds S] [--placement P]

A NAME is a model in $REWRITE_MODELS (see make_models.py). An error is the relative L2 distance
from unoptimised ONNX Runtime. Exits 1 if ours is over twice the peers'.
"""

import argparse
import os
import statistics
import sys
from pathlib import Path

import numpy as np

import rewrite
from rewrite.backend import peers
from rewrite.backend.target import cpu_name

MODELS = Path(os.environ.get("REWRITE_MODELS", "~/.cache/rewrite-models")).expanduser()
USUAL = ["resnet18.int8", "resnet50.int8", "mobilenetv2.int8", "minilm.int8", "resnet50"]


def sample_input(name):
    return dict(np.load(MODELS / f"{name.partition('.')[0]}.npz"))


def compare(name, threads, options):
    """Our speed over the faster peer's, whether our error is fine, and the table's row."""
    path, feeds = MODELS / f"{name}.onnx", sample_input(name)
    session = rewrite.Session(path, threads=threads, isa=options.isa, placement=options.placement)
    runs = {"rewrite": lambda given: session.run(None, given)}
    runs |= {peer: peers.PEERS[peer](path, threads) for peer in peers.installed_peers()}
    wanted = peers.open_oracle(path)(feeds)
    error, *errors = (peers.relative_error(run(feeds), wanted) for run in runs.values())
    ours, *theirs = peers.interleaved(runs, feeds, options.seconds).values()
    speed = min(timing.median for timing in theirs) / ours.median
    native = sum(dispatch.device == "native" for dispatch in session.dispatches)
    row = [
        name,
        threads,
        *(f"{t.median * 1e3:.2f} ±{t.spread / 2:.0%}" for t in (ours, *theirs)),
        f"{speed:.2f}x",
        f"{native} of {len(session.dispatches)}",
        *(f"{e:.1e}" for e in (error, *errors)),
    ]
    return speed, error <= 2 * max(errors), row


def print_row(cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=USUAL)
    parser.add_argument("--threads", type=int, action="append")
    parser.add_argument("--seconds", type=float, default=1.5, help="for each runtime and row")
    parser.add_argument("--placement", default="qualifying")
    parser.add_argument("--isa")
    options = parser.parse_args()

    runtimes = ["rewrite", *peers.installed_peers()]
    header = ["model", "threads", *(f"{name}, ms" for name in runtimes), "over the faster peer"]
    header += ["native", *(f"{name}, error" for name in runtimes)]
    print(f"{cpu_name()}. {peers.caveat() or ''}\n")
    print_row(header)
    print_row(["---"] * len(header))
    speeds, inexact = {}, []
    for threads in options.threads or (1, 2):
        for name in options.names:
            speed, fine, row = compare(name, threads, options)
            speeds.setdefault(threads, []).append(speed)
            inexact += [] if fine else [name]
            print_row(row)
    print()
    for threads, found in speeds.items():
        print(f"Geometric mean, threads = {threads}: {statistics.geometric_mean(found):.2f}x")
    sys.exit(f"error over twice the peers': {', '.join(inexact)}" if inexact else None)


if __name__ == "__main__":
    main()
