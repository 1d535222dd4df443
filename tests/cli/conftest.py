import json
import shlex
import shutil
from pathlib import Path

import onnx
import pytest

from tests.rulekit import rule
from tests.support import ROOT, parse, run_cli


class Desk:
    """A user's folder, which starts with the example files in it."""

    def __init__(self, capsys):
        self._capsys = capsys

    def model(self, text, name="m.onnx", opset=18):
        onnx.save(parse(text, opset), name)

    def rules(self, *items, name="r.yaml"):
        Path(name).write_text("rules:\n" + "".join(items), "utf-8")

    def rule(self, match, action, **keys):
        self.rules(rule(match, action, **keys))

    def run(self, line, code=0):
        outcome = run_cli(self._capsys, *shlex.split(line))
        assert outcome.code == code, outcome.out + outcome.err
        return outcome

    def json(self, line, code=0):
        return json.loads(self.run(f"{line} --json", code).out)


@pytest.fixture
def desk(tmp_path, monkeypatch, capsys):
    for path in (ROOT / "examples").glob("n*.*"):
        shutil.copy(path, tmp_path)
    monkeypatch.chdir(tmp_path)
    return Desk(capsys)
