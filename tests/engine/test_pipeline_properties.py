"""Random graphs through whole rule sets and through `Session`, against the oracle."""

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, given, note, settings

import rewrite
from rewrite.engine.verify.comparison import Broken, Comparison
from rewrite.engine.verify.contracts import Float64
from rewrite.engine.verify.evaluator import Evaluator
from rewrite.engine.verify.oracle import Oracle
from tests.networks import matches_of, networks

GRAPHS = {"networks": networks(), "matches": matches_of("fold", "fuse")}


def examples(count):
    return settings(max_examples=count, suppress_health_check=list(HealthCheck))


def check_rewriting(case, sets):
    note(onnx.printer.to_text(case.model))
    result = rewrite.apply(case.model, sets)
    note(f"{result.fired}\n{onnx.printer.to_text(result.model)}")
    onnx.checker.check_model(result.model, full_check=True)
    quantized = any(node.op_type.startswith("Q") for node in case.model.graph.node)
    comparison = Comparison(
        Oracle(case.model), Oracle(result.model), "quantized" if quantized else "rounding"
    )
    for feed in case.feeds:
        assert not isinstance(finding := comparison.check(feed), Broken), (finding, feed)
    again = rewrite.apply(result.model, sets)
    assert not again.fired
    assert again.model == result.model


def check_session(case):
    note(f"{onnx.printer.to_text(case.model)}\n{case.feeds[0]}")
    feed, oracle = case.feeds[0], Oracle(case.model)
    want, evaluator, values = oracle.run(feed), Evaluator(oracle), []
    got = rewrite.Session(case.model, placement="qualifying").run(None, feed)
    assert [(a.dtype, a.shape) for a in got] == [(a.dtype, a.shape) for a in want]
    exact = evaluator.run(feed, Float64(), lambda _, data: values.append(data) or data)
    if not all(np.isfinite(array).all() for array in values):
        return
    # Kernels approximate and reorder, so they are held to the size of what they work on.
    random = np.random.default_rng(0)

    class Shaken(Float64):
        def adjust(self, value, array):
            if array.dtype.kind != "f" or (value.producer() and value.producer().inputs):
                return array
            return array + 1e-6 * np.abs(array).max(initial=0) * random.standard_normal(array.shape)

    moved = [evaluator.run(feed, Shaken()) for _ in range(4)]
    for have, theirs, true, *others in zip(got, want, exact, *moved, strict=True):
        noise = np.fmax.reduce([abs(np.float64(other) - true) for other in (theirs, *others)])
        bound = 16 * noise + 1e-5 * abs(true) + 1e-6
        assert not (~(abs(np.float64(have) - true) <= bound)).any(), (have, true)


@pytest.mark.slow
@pytest.mark.parametrize("sets", [["fold"], ["fold", "fuse"]], ids="+".join)
@pytest.mark.parametrize("graphs", GRAPHS)
def test_rewriting_keeps_results_and_reaches_a_fixed_point(graphs, sets):
    @examples(40)
    @given(GRAPHS[graphs])
    def holds(case):
        check_rewriting(case, sets)

    holds()


@examples(25)
@given(networks())
def test_a_session_agrees_with_the_oracle(case):
    check_session(case)
