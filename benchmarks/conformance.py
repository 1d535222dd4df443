"""ONNX's node cases and the hazards through `Session`, on this architecture's instruction sets.

Usage: python -m benchmarks.conformance [--isa ISA]... [--every N] [--only TEXT] [--named]

Only the cases that ONNX Runtime itself passes count. A set that this CPU lacks is emulated.
With --named, all sizes of all inputs are symbolic. Exits 1 if any fails.
"""

import argparse
import sys

from rewrite.backend.target import ISAS, runnable_isas
from tests.backend.emulation import cpu_with
from tests.backend.runtime.agreement import (
    hazard_mismatch,
    named_if_it_runs,
    opened,
)
from tests.isas import TESTED
from tests.node_cases import passing_cases
from tests.support import HAZARDS


def run_case(case, isa, named):
    """Why the case fails, if it does, and whether all of it ran natively."""
    try:
        session = opened(named_if_it_runs(case) if named else case.model, isa=isa)
        outputs = session.run(None, case.feed)
    except Exception as error:
        return f"{type(error).__name__}: {error}"[:300], False
    return case.mismatch(outputs), all(d.device == "native" for d in session.dispatches)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--isa", action="append", choices=ISAS)
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--only", default="")
    parser.add_argument("--named", action="store_true")
    options = parser.parse_args()
    cases = [case for case in passing_cases(options.every) if options.only in case.name]
    hazards = [path for path in HAZARDS if options.only in path.name]
    failures = []
    print("| instruction set | hazards | node cases | of which fully native |\n|---|---|---|---|")
    for isa in options.isa or TESTED:
        label = isa if isa in runnable_isas() else f"{isa}, emulated"
        with cpu_with(isa):
            bad_hazards = [
                (p.stem, why) for p in hazards if (why := hazard_mismatch(p, isa, options.named))
            ]
            results = [(case.name, *run_case(case, isa, options.named)) for case in cases]
        bad_cases = [(name, why) for name, why, _ in results if why]
        native = sum(is_native for _, why, is_native in results if not why)
        print(
            f"| {label} | {len(hazards) - len(bad_hazards)} of {len(hazards)} "
            f"| {len(cases) - len(bad_cases)} of {len(cases)} | {native} |",
            flush=True,
        )
        failures += [f"{isa}: {name}: {why}" for name, why in bad_hazards + bad_cases]
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
