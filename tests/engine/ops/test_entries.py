"""Every entry, held against ONNX Runtime. `make test-ops` draws many more nodes than the gate."""

import os
import re
from contextlib import closing, suppress
from functools import cache
from random import Random

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import rewrite
from rewrite.backend.planning.compiler import native_check
from rewrite.engine.graph.annotate import infer_shapes
from rewrite.engine.graph.sizes import fact_of
from rewrite.engine.graph.symbols import substituted
from rewrite.engine.io.files import load_model
from rewrite.engine.language.load import load_rules
from rewrite.engine.ops import schemas
from rewrite.engine.ops.call import Trait
from rewrite.engine.ops.registry import ENTRIES, call_of, entry_of, reference
from rewrite.engine.ops.sequences import MAKERS, READERS
from rewrite.engine.pipeline import FOR_THE_BACKEND, optimise
from rewrite.engine.verify.oracle import why_refused
from tests.engine.ops.nodes import CRASHED, Runtime, drawn, examples

NODES = int(os.environ.get("REWRITE_TEST_NODES", 3))  # of each op
SEED = int(os.environ.get("REWRITE_TEST_SEED", 0))
# These take sequences or subgraphs; tests of the graph and of the rules have them.
APART = {*MAKERS, *READERS, "If", "Constant"}


@pytest.fixture(scope="module")
def runtime():
    with closing(Runtime()) as opened:
        yield opened


def test_each_op_that_the_runtime_runs_has_an_entry():
    run = {op for op in schemas.histories() if not op[0] and op in schemas._kernels()}
    assert run - ENTRIES.keys() <= {("", "ImageDecoder")}


@pytest.mark.parametrize("op", [op for op in ENTRIES if op[1] not in APART], ids=lambda op: op[1])
def test_entry(op, runtime):
    if not (entry_of(op).can_be_drawn() or op in examples()) or not schemas.described(op, 28):
        pytest.skip("neither its entry nor ONNX's cases give a node of it")
    random = Random(f"{op} {SEED}")
    faults, turn = {}, random.randrange(3)
    for number in range(NODES):
        node = drawn(op, random)
        steering = entry_of(op).steering
        truth = runtime.run(node.model(steering), node.feed(steering))
        if not isinstance(truth, str):
            checks = [
                shapes,
                values,
                folding,
                *([kernels], [named_kernels], [])[(number + turn) % 3],
            ]
            faults |= {f"{check.__name__}: {node}": check(node, truth) for check in checks}
        elif number % 3 == 0 and truth != CRASHED:
            faults[f"refusal: {node}"] = refusal(node, truth)
    assert not any(faults.values()), "\n".join(f"{k}\n  {v}" for k, v in faults.items() if v)


def shapes(node, truth):
    """What is claimed, at fixed sizes and at named ones, is what the runtime gives."""
    sizes = {f"{x}_{axis}": n for x, a in node.feed().items() for axis, n in enumerate(a.shape)}
    steering = entry_of(node.op).steering
    for constant, named in ((steering, False), (steering, True), ((), False)):
        if named and node.op[1] == "Attention" and _call(node).opacity():
            continue  # the runtime does not check that keys and values go together
        model = load_model(node.model(constant, named))
        infer_shapes(model)
        for value, want in zip(model.graph.outputs, truth, strict=True):
            # The rows of a Loop that never runs have whatever sizes the runtime knows of.
            if not isinstance(want, np.ndarray) or (node.op[1] == "Loop" and not want.size):
                continue
            fact = fact_of(value)
            if fact.shape is not None and len(fact.shape) != want.ndim:
                return f"{fact.shape} is claimed for {want.shape}"
            claims = [*zip(fact.shape or (), want.shape, strict=False)]
            for size, real in [*claims, *zip(fact.elements or (), want.flat, strict=False)]:
                found = substituted(
                    size, lambda atom: None if atom.operands else sizes.get(atom.text)
                )
                if isinstance(found, int) and found != real:
                    return f"{fact} is claimed for {want.shape}"
    return None


def _call(node):
    model = load_model(node.model(entry_of(node.op).steering))
    return call_of(model.graph[0], model.opset_imports[node.op[0]])


def _exact(node):
    """The references' results in float64, or None where the op's results mean nothing."""
    wide = [x.astype(float) if x is not None and x.dtype.kind == "f" else x for x in node.inputs]
    with suppress(NotImplementedError):
        return reference(_call(node), wide)
    return None


def _is_arbitrary(node):
    call = _call(node)
    return not (call.is_pure() and call.is_defined(*node.inputs))


def _differs(node, have, want):
    if not isinstance(want, np.ndarray):
        return None
    if have.shape != want.shape:
        return f"shape {have.shape} for {want.shape}"
    arrays = [x for x in (want, *node.inputs) if x is not None and x.dtype.kind == "f"]
    if want.dtype.kind == "f":
        # Sums cancel, so the error goes with the largest number that takes part.
        eps = max(float(np.finfo(x.dtype).eps) for x in [*arrays, np.float32(0)])
        largest = sorted(float(np.abs(x[np.isfinite(x)]).max(initial=1)) for x in arrays)
        moves = Trait.NEVER_ROUNDS in entry_of(node.op).traits
        slack = 0 if moves else 32 * eps * largest[-1]
        with np.errstate(all="ignore"):
            have = have.astype(want.dtype).astype(float)
            ok = np.isclose(have, want, 0 if moves else 32 * eps, slack, equal_nan=True)
        if not moves:  # overflow may come a step sooner or later
            ok |= ~np.isfinite(want)
    elif Trait.QUANTIZES in entry_of(node.op).traits:
        ok = np.abs(have.astype(int) - want) <= 1
    else:
        ok = have.astype(want.dtype) == want
    return None if np.all(ok) else f"{have[~ok][:3]} for {want[~ok][:3]}"


def _first_difference(node, results, truth):
    pairs = zip(results, truth, strict=False)
    return next(filter(None, (_differs(node, *pair) for pair in pairs)), None)


def values(node, truth):
    return None if _is_arbitrary(node) else _first_difference(node, _exact(node) or (), truth)


def folding(node, truth):
    folded = rewrite.apply(node.model(range(len(node.inputs))), []).model.graph
    found = {n.output[0]: n.attribute[0].t for n in folded.node if n.op_type == "Constant"}
    if len(found) < node.outputs or any(
        t.data_type == onnx.TensorProto.STRING for t in found.values()
    ):
        return None
    results = [numpy_helper.to_array(found[each.name]) for each in folded.output]
    return _first_difference(node, results, truth)


def _session(node, named=False):
    steering = entry_of(node.op).steering
    session = rewrite.Session(node.model(steering, named), placement="qualifying")
    return session, session.run(None, node.feed(steering))


def kernels(node, truth, named=False):
    """`Session` gives the runtime's results, natively where `native(y)` says so."""
    try:
        session, results = _session(node, named)
    except rewrite.RewriteError as error:
        return str(error)
    devices = {dispatch.device for dispatch in session.dispatches}
    if _call(node).opacity():
        return "it is opaque, but has a kernel" if "native" in devices and not named else None
    if not named and "host" in devices and _is_said_to_be_native(node):
        return "it is said to be native, but runs on the host"
    if not _is_arbitrary(node) and (difference := _first_difference(node, results, truth)):
        return difference
    return None


def named_kernels(node, truth):
    if why_refused(load_model(node.model(entry_of(node.op).steering, True))):
        return None  # in the runtime, some ops need fixed sizes
    return kernels(node, truth, named=True)


def _is_said_to_be_native(node):
    model = optimise(load_model(node.model(entry_of(node.op).steering)), _backend_rules())
    return all(map(native_check(model), model.graph))


@cache
def _backend_rules():
    return load_rules(FOR_THE_BACKEND)


def refusal(node, complaint):
    """What the runtime takes for invalid gets an error from `Session` too."""
    with suppress(rewrite.RewriteError):
        session, _ = _session(node)
        valid = "NOT_IMPLEMENTED|ParseData|GetRatioOrDefault"  # ONNX ignores an unused ratio
        if session.dispatches and not re.search(valid, complaint):
            return complaint[-160:]
    return None
