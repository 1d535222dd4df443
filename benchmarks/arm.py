"""Models compiled for Arm: their results under qemu, and what their inner loops are made of.

Usage: python -m benchmarks.arm [NAME...] [--target NAME]... [--no-run]

A NAME is a model in $REWRITE_MODELS (see make_models.py). The tools are those of `make test-arm`.
An inner loop is one with no branch inside that has an integer multiply-add of the target. Loops
are counted once each, however often they run. No time is reported, since qemu's says nothing.
"""

import argparse
import re
import statistics
import tempfile
from pathlib import Path

import numpy as np

import rewrite
from benchmarks.models import MODELS, print_row, sample_input
from rewrite.backend.target import ISAS
from tests.backend.export.linking import arm, arm_listing

USUAL = [f"{name}.int8" for name in ("resnet18", "resnet50", "mobilenetv2", "minilm")]
MULTIPLY = re.compile(r"smlal2?|(s|us|su)dot|u?smmla")
BRANCH = re.compile(r"b|b\.\w+|[ct]bn?z|ret")
COLUMNS = "model", "target", "against this CPU", "multiplies", "inner loops", "share: all, median"


def inner_loops(listing):
    """The mnemonics of each."""
    straight = []
    for address, mnemonic, operands in listing:
        straight.append((address, mnemonic))
        if BRANCH.fullmatch(mnemonic):
            goal = re.search(r"(\w+) <", operands)
            if goal and straight[0][0] <= (start := int(goal[1], 16)) < address:
                yield [each for at, each in straight if at >= start]
            straight = []


def shares(listing):
    loops = [(len(loop), list(filter(MULTIPLY.fullmatch, loop))) for loop in inner_loops(listing)]
    loops = [(size, found) for size, found in loops if found]
    kinds = ", ".join(sorted({kind for _, found in loops for kind in found}))
    pooled = sum(len(found) for _, found in loops) / sum(size for size, _ in loops)
    median = statistics.median(len(found) / size for size, found in loops)
    return kinds, str(len(loops)), f"{pooled:.0%}, {median:.0%}"


def difference(found, wanted):
    if all(map(np.array_equal, found, wanted)):
        return "same bits"
    pairs = zip(found, wanted, strict=True)
    return f"relative L2 {max(np.linalg.norm(x - y) / np.linalg.norm(y) for x, y in pairs):.0e}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=USUAL)
    parser.add_argument("--target", action="append", choices=ISAS)
    parser.add_argument("--no-run", action="store_true")
    options = parser.parse_args()

    print_row(COLUMNS)
    print_row(["---"] * len(COLUMNS))
    for name in options.names:
        path, feeds = MODELS / f"{name}.onnx", sample_input(name)
        if not options.no_run:
            session = rewrite.Session(path, placement="qualifying")
            inputs = [feeds[arg.name] for arg in session.get_inputs()]
            wanted = session.run(None, feeds)
        for target in options.target or [isa for isa in reversed(ISAS) if "neon" in ISAS[isa]]:
            with tempfile.TemporaryDirectory() as top:
                rewrite.compile(path, folder := Path(top), target=target)
                result = "not run"
                if not options.no_run:
                    result = difference(arm().link(folder).run(inputs, len(wanted)), wanted)
                print_row([name, target, result, *shares(arm_listing(folder))])


if __name__ == "__main__":
    main()
