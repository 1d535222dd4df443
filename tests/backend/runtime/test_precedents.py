"""Repeated layers share a lowering at new shapes, but never each other's constants."""

import numpy as np
import onnx

from rewrite.backend.runtime import planner
from tests.backend.runtime.agreement import agreeing, floats
from tests.support import parse


def stacked(layer, constants, count=4):
    """`layer` takes x# to y#, and `constants` gives its constants for each number #."""
    lines = [layer.replace("#", str(n)).replace(f"y{n}", f"x{n + 1}") for n in range(count)]
    model = parse(f"g (float[N, 32] x0) => (float[?, 32] x{count}) {{ {' '.join(lines)} }}")
    for n in range(count):
        for name, array in constants(n).items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, f"{name}{n}"))
    return model


def feeds(*lengths):
    return [{"x0": floats(length, 32, seed=length)} for length in lengths]


def test_like_layers_are_lowered_once_and_keep_their_weights(monkeypatch):
    model = stacked(
        "p# = MatMul(x#, w#)  s# = Add(p#, b#)  t# = Tanh(s#)  y# = LayerNormalization(t#, b#)",
        lambda n: {"w": floats(32, 32, seed=n) / 6, "b": floats(32, seed=n)},
    )
    session = agreeing(model, *feeds(20, 33, 1, 7, 20, 2, 300))
    bodies, lower = [], planner.lower
    monkeypatch.setattr(planner, "lower", lambda *given: bodies.append(given) or lower(*given))
    session.run(None, *feeds(301))
    assert (len(session.dispatches), len(bodies)) == (8, 2)


def test_layers_whose_data_follows_from_their_sizes_are_right_at_every_size():
    model = stacked(
        """m# = ReduceMean(x#, axis#)  k# = Mul(m#, c#)  d# = Sub(x#, k#)
        g# = Pad(d#, pads#, c#)  y# = Slice(g#, two#, end#, axis#)""",
        lambda n: {
            "c": np.array(n, "f"),
            "axis": np.array([0]),
            "pads": np.array([n % 3, 0, 2 - n % 3, 0]),
            "two": np.array([2]),
            "end": np.array([10**9]),
        },
    )
    agreeing(model, *feeds(5, 9, 64, 5, 3, 1, 17))


def test_layers_of_one_shape_keep_their_own_scales():
    text = """g (float[N, 4, 8, 8] x) => (float[N, 4, 12, 12] a, float[N, 4, 12, 12] b)
        <float[4] less = {1, 1, 1.5, 1.5}, float[4] more = {1, 1, 1.6, 1.6}> {
        a = Resize<mode = "linear">(x, , less)  b = Resize<mode = "linear">(x, , more)
    }"""
    agreeing(text, *({"x": floats(batch, 4, 8, 8)} for batch in (2, 3, 4)))
