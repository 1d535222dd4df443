"""What tests in every folder share."""

from dataclasses import dataclass
from pathlib import Path

import onnx

from rewrite.cli.main import main

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
HAZARDS = sorted((ROOT / "tests/data/hazards").glob("*.onnxtxt"))
RULE_SAMPLES = ROOT / "tests/data/rule-samples"


def parse(text, opset=18):
    """A model from ONNX text; the header may be left out."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}]>\n'
    return onnx.parser.parse_model(text if "opset_import" in text else header + text)


def ops(model):
    """The op types of the main graph, in order."""
    return [node.op_type for node in model.graph.node]


@dataclass
class Outcome:
    code: int
    out: str
    err: str


def run_cli(capsys, *arguments):
    """Run `rewrite` in this process."""
    code = 0
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stop:
        code = stop.code or 0
    return Outcome(code, *capsys.readouterr())
