"""Run rules written inline on graphs written inline."""

import textwrap

import numpy as np
import onnx

from rewrite.engine.io.files import load_model, to_proto
from rewrite.engine.language.load import load_rules, parse_rules
from rewrite.engine.ort import plain_session
from rewrite.engine.pipeline import Options, rewrite_model
from tests.support import parse


def rule(match, action, name="r", **keys):
    """One item of `rules:`. `action` is a rewrite, or a whole line such as "fuse: F"."""
    key, text = (
        action.split(": ") if action.startswith(("fuse: ", "place: ")) else ("rewrite", action)
    )
    blocks = {"match": match, key: text} if key == "rewrite" else {"match": match}
    lines = [f"  - name: {name}"]
    lines += [f"    {k}: |\n{textwrap.indent(v, ' ' * 6)}" for k, v in blocks.items()]
    lines += [f"    {k}: {v}" for k, v in ({} if key == "rewrite" else {key: text}).items()]
    return "\n".join([*lines, *(f"    {k}: {v}" for k, v in keys.items())]) + "\n"


def rules(*items, header=""):
    return parse_rules(f"version: 1\n{header}\nrules:\n{''.join(items)}")


def run(graph, loaded, opset=18, same=True, **options):
    """The rewritten model and the report. Unless `same` is off, outputs are compared too."""
    before = parse(graph, opset) if isinstance(graph, str) else graph
    model = load_model(before)
    loaded = load_rules(loaded) if isinstance(loaded, list) else loaded
    report = rewrite_model(model, loaded, Options(**options))
    after = to_proto(model)
    onnx.checker.check_model(after, full_check=True)
    if same:
        for want, got in zip(outputs(before), outputs(after), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5, strict=True)
    return after, report


def outputs(model):
    rng = np.random.default_rng(0)
    feed = {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        shape = [dim.dim_value if dim.HasField("dim_value") else 3 for dim in tensor.shape.dim]
        data = rng.standard_normal(shape) if dtype.kind == "f" else rng.integers(0, 256, shape)
        feed[value.name] = np.asarray(data).astype(dtype)
    return plain_session(model.SerializeToString()).run(None, feed)


def bodies(model):
    """Each top-level node as its op, or a fused one as "Name(Op Op ...)"."""
    functions = {f.name: f for f in model.functions if f.domain == "rewrite"}
    return [
        f"{node.op_type}({' '.join(inner.op_type for inner in functions[node.op_type].node)})"
        if node.domain == "rewrite"
        else node.op_type
        for node in model.graph.node
    ]
