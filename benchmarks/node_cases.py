"""Rewrite every ONNX node test case that ONNX Runtime passes, and check its expected outputs.

Usage, from the repository's root: python -m benchmarks.node_cases [--only TEXT]
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass

import onnx

from rewrite.engine.graph.prepare import convert_opset
from rewrite.engine.io.files import load_model, to_proto
from rewrite.engine.language.load import load_rules
from rewrite.engine.language.rule import RuleSet
from rewrite.engine.pipeline import optimise
from tests.node_cases import NodeCase, passing_cases, with_constant_inputs, with_dynamic_sizes

OPSET = 23


def as_given(case: NodeCase) -> onnx.ModelProto | None:
    return case.model


def converted(case: NodeCase) -> onnx.ModelProto | None:
    opset = next((entry.version for entry in case.model.opset_import if not entry.domain), 0)
    batched_scan = opset == 8 and any(node.op_type == "Scan" for node in case.model.graph.node)
    if not 7 <= opset < OPSET or batched_scan:
        return None
    return to_proto(convert_opset(load_model(case.model), OPSET))


@dataclass(frozen=True)
class Variant:
    title: str
    rules: tuple[str, ...]
    model: Callable[[NodeCase], onnx.ModelProto | None]


VARIANTS = (
    Variant("as given", ("fold",), as_given),
    Variant("as given", ("fold", "fuse"), as_given),
    Variant("as given", ("fold", "fuse", "lower"), as_given),
    Variant("inputs made constant", ("fold",), with_constant_inputs),
    Variant("sizes made dynamic", ("fold", "fuse", "lower"), with_dynamic_sizes),
    Variant(f"raised to opset {OPSET}", ("fold",), converted),
)


def failure(case: NodeCase, model: onnx.ModelProto, rules: RuleSet) -> str | None:
    try:
        result = to_proto(optimise(load_model(model), rules))
        onnx.checker.check_model(result)
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    return case.failure(result)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose name holds this")
    only = parser.parse_args().only
    cases = [case for case in passing_cases() if only in case.name]
    print("| cases | rules | run | passed |\n| --- | --- | ---: | ---: |")
    failed = 0
    for variant in VARIANTS:
        rules = load_rules(variant.rules)
        run = passed = 0
        for case in cases:
            model = variant.model(case)
            if model is None:
                continue
            reason = failure(case, model, rules)
            # A case that we reshaped counts only if ONNX Runtime still passes it.
            if reason and variant.model is not converted and case.failure(model):
                continue
            run += 1
            passed += reason is None
            if reason:
                print(f"{case.name}, {variant.title}, {variant.rules}: {reason}", file=sys.stderr)
        failed += run - passed
        print(f"| {variant.title} | {' + '.join(variant.rules)} | {run} | {passed} |", flush=True)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
