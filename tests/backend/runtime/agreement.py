"""Whether `Session` agrees with unoptimised ONNX Runtime."""

import copy

import numpy as np

import rewrite
from rewrite.engine.ort import plain_session
from tests import judge
from tests.support import parse


def with_named_sizes(model):
    """Each size of each input gets a name of its own."""
    model = copy.deepcopy(model)
    del model.graph.value_info[:]
    for value in model.graph.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    given = {tensor.name for tensor in model.graph.initializer}
    for value in (each for each in model.graph.input if each.name not in given):
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            dim.dim_param = f"{value.name}_{axis}"
    return model


def named_if_it_runs(case):
    """ONNX Runtime needs the sizes of a few node cases."""
    named = with_named_sizes(case.model)
    return case.model if case.failure(named) else named


def hazard_mismatch(path, isa, named=False, opener=None):
    """The judge's trials and tolerances, with a session in the place of a rewritten model."""
    model = judge._load(path)
    oracle = plain_session(model.SerializeToString())
    session = (opener or opened)(with_named_sizes(model) if named else path, isa=isa)
    for trial in range(judge.TRIALS):
        feed = judge._feed(model, trial)
        runs = [runtime.run(None, feed) for runtime in (oracle, oracle, session, session)]
        for output, *found in zip(model.graph.output, *runs, strict=True):
            if isinstance(found[0], np.ndarray) and found[0].dtype != found[2].dtype:
                return f"{output.name} is {found[2].dtype}"
            if reason := judge._differs(judge._step(model.graph, output.name), *found):
                return f"{reason} (output {output.name}, trial {trial})"
    return None


def opened(text, opset=18, **options):
    model = parse(text, opset) if isinstance(text, str) else text
    return rewrite.Session(model, **{"placement": "qualifying", **options})


def agreeing(text, *feeds, opset=18, **options):
    """A session that has given the oracle's outputs for each of `feeds`."""
    model = parse(text, opset) if isinstance(text, str) else text
    session, oracle = opened(model, **options), plain_session(model.SerializeToString())
    for feed in feeds:
        for have, want in zip(session.run(None, feed), oracle.run(None, feed), strict=True):
            assert_same(have, want)
    return session


def assert_same(have, want):
    if isinstance(want, list):
        for pair in zip(have, want, strict=True):
            assert_same(*pair)
    elif isinstance(want, dict):
        assert list(have) == list(want)
        assert_same(*(np.float32(list(each.values())) for each in (have, want)))
    elif want.dtype.kind == "f":
        np.testing.assert_allclose(have, want, rtol=1e-4, atol=1e-5, strict=True)
    else:
        np.testing.assert_array_equal(have, want, strict=True)


def devices(session):
    return [dispatch.device for dispatch in session.dispatches]


def programs(session):
    return len(session._runner.executables)


def kinds(session):
    return [kind for dispatch in session.dispatches for kind in dispatch.kinds]


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)
