"""Helpers for tests that edit, infer or run small graphs."""

import numpy as np
import onnx

from rewrite.engine.graph.editor import Editor
from rewrite.engine.graph.names import defined_values
from rewrite.engine.graph.sizes import shape_of
from rewrite.engine.graph.walk import nested_graphs, root_graphs
from rewrite.engine.io.files import load_model, to_proto
from rewrite.engine.ort import plain_session
from tests.support import parse


def edit(text, opset=18, disabled=()):
    return Editor(load_model(parse(text, opset) if isinstance(text, str) else text), disabled)


def finished(editor):
    editor.tidy()
    editor.finish()
    proto = to_proto(editor.model)
    onnx.checker.check_model(proto, full_check=True)
    return proto


def tidied(text, opset=18, disabled=()):
    return finished(edit(text, opset, disabled))


def named(editor, name):
    graphs = (graph for root in root_graphs(editor.model) for graph in nested_graphs(root))
    return next(value for graph in graphs for value in defined_values(graph) if value.name == name)


def shape_text(editor, name):
    return str(shape_of(named(editor, name)))


def run(proto, **feed):
    return plain_session(proto.SerializeToString()).run(None, feed)


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def assert_same_results(before, after, **feed):
    for want, have in zip(run(before, **feed), run(after, **feed), strict=True):
        np.testing.assert_array_equal(have, want, strict=True)


def size_at(size, sizes):
    """The value of a size when its named dimensions are `sizes`; None if it has unnamed ones."""
    functions = {
        "floordiv": lambda a, b: a // b,
        "mod": lambda a, b: a % b,
        "broadcast": lambda *all_sizes: next((size for size in all_sizes if size != 1), 1),
    }
    return None if "?" in str(size) else eval(str(size), functions | sizes)
