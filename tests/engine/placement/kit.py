"""Place graphs written inline."""

import numpy as np
from onnx import numpy_helper

import rewrite
from tests.support import ROOT, parse

NPU = ROOT / "examples/npu.yaml"


def graph(text, opset=18, **weights):
    """Nodes are named after their first output. Each keyword is a constant's shape."""
    model = parse(text, opset)
    rng = np.random.default_rng(0)
    for name, shape in weights.items():
        data = rng.random(shape, np.float32) / shape[0]
        model.graph.initializer.append(numpy_helper.from_array(data, name))
    for node in model.graph.node:
        node.name = node.name or node.output[0]
    return model


def device_file(folder, *rules, enter="1e-6", leave="1e-6", name="acc"):
    """One device. Each rule is (match, cost), or has more lines after those."""
    text = f"devices:\n  {name}:\n    in: {enter}\n    out: {leave}\nrules:\n"
    for number, (match, cost, *more) in enumerate(rules):
        place = [] if any(line.startswith("place:") for line in more) else [f"place: {name}"]
        lines = [f"match: {match}", f"cost: {cost}", *place, *more]
        text += f"  - name: {name}-{number}\n" + "".join(f"    {line}\n" for line in lines)
    return written(folder, f"{name}.yaml", text)


def written(folder, name, text):
    (folder / name).write_text(text, "utf-8")
    return folder / name


def plan(model, rules=NPU, **options):
    return rewrite.apply(model, rules, **options).placement


def where(placement):
    return {name: about["device"] for name, about in placement["nodes"].items()}


def sandwich():
    """A tiny Mul between two large products."""
    body = "a = MatMul(x, v) m = Mul(a, k) y = MatMul(m, w)"
    text = f"g (float[4, 4096] x) => (float[4, 4096] y) {{ {body} }}"
    return graph(text, v=(4096, 256), k=(256,), w=(256, 4096))
