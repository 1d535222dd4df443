"""The public surface as a list of facts: Python names and arguments, flags, and JSON keys."""

import contextlib
import inspect
import io
import json
import re
import tempfile
from pathlib import Path

import numpy as np
import onnx

import rewrite
import rewrite.testing
from rewrite.cli.main import main

RELEASED = Path(__file__).parent / "data/released"
FILES = {
    "m.onnxtxt": """<ir_version: 8, opset_import: ["" : 17]> g (float[1,2] x) => (float[1,2] y)
        <float[2,2] w = {1, -2, 3, 4}> { i = Identity(x) p = MatMul(i, w)
        r = Relu(p) y = Exp(r) }""",
    "wrong.yaml": "rules:\n  - {name: wrong, match: Relu(x), rewrite: Neg(x)}\n",
    "broken.yaml": "rules:\n  - {name: broken, match: Rleu(x), rewrite: x}\n",
}
COMMANDS = (
    "apply m.onnxtxt -o o.onnx --check -r fold -r NPU --placement qualifying",
    "apply m.onnxtxt -o o.onnx --check -r wrong.yaml --forbid Exp",
    "apply missing.onnx -o o.onnx",
    "bench m.onnxtxt --against none --seconds 0.01",
    "bisect m.onnxtxt -r wrong.yaml",
    "fuzz wrong.yaml --cases 5",
    "lint broken.yaml",
    "quantize m.onnxtxt --calibration x.npz -o q.onnx",
    "rules wrong.yaml",
    "verify m.onnxtxt m.onnxtxt",
)
# The keys of these objects are the names of rules, ops, nodes and the like.
BY_NAME = re.compile(
    r"\.(fired|mechanisms|ops\.\w+|needs_opset|remaining|quantized|outputs|runtimes"
    r"|placement\.(nodes|devices|nodes\.\*\.costs))$"
)


def python_names():
    model = onnx.parser.parse_model(FILES["m.onnxtxt"])
    session = rewrite.Session(model)
    session.run(None, {"x": np.ones((1, 2), "f")})
    things = {
        "rewrite": rewrite,
        "testing": rewrite.testing,
        "Session": session,
        "Result": rewrite.apply(model),
        "NodeArg": session.get_inputs()[0],
        "Dispatch": session.dispatches[0],
    }
    for owner, thing in things.items():
        public = (name for name in dir(thing) if not name.startswith("_"))
        for name in getattr(thing, "__all__", public):
            yield f"{owner}.{name}"
            if callable(member := getattr(thing, name)):
                for place, each in enumerate(inspect.signature(member).parameters.values()):
                    default = "" if each.default is each.empty else f"={each.default!r}"
                    position = "" if each.kind is each.KEYWORD_ONLY else f" at {place}"
                    yield f"{owner}.{name}({each.name}{default}){position}"


def flags():
    listing = _printed("--help")[1].partition("Commands:")[2]
    for command in ["", *re.findall(r"^  (\w+)", listing, re.M)]:
        for spelt in re.findall(
            r"^  (-[-\w]+(?:, -[-\w]+)*)", _printed(f"{command} --help")[1], re.M
        ):
            yield from (f"rewrite {command} {flag}" for flag in spelt.split(", "))


def json_keys():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, text in {**FILES, "NPU": (RELEASED / "npu.yaml").read_text()}.items():
            Path(name).write_text(text)
        np.savez("x.npz", x=np.float32([[1, 2], [-1, 0.5]]))
        for line in COMMANDS:
            code, text = _printed(f"{line} --json")
            yield f"{line} exits {code}"
            yield from _keys(json.loads(text), f"{line.split()[0]} --json ")


def _keys(value, path):
    if isinstance(value, list):
        for item in value:
            yield from _keys(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield (inner := f"{path}.{'*' if BY_NAME.search(path) else key}")
            yield from _keys(item, inner)


def _printed(line):
    code = 0
    with contextlib.redirect_stdout(io.StringIO()) as text:
        try:
            main(line.split())
        except SystemExit as stop:
            code = stop.code or 0
    return code, text.getvalue()


PARTS = {part.__name__: part for part in (python_names, flags, json_keys)}

if __name__ == "__main__":
    print(json.dumps({name: sorted(set(part())) for name, part in PARTS.items()}, indent=1))
