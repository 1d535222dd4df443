"""Run the manual. Each page runs from top to bottom, in a folder with a copy of examples/.

`sh`: each line runs, and exits 0 unless it ends in a comment such as `# exits 1`.
`python`: the blocks of a page run in one namespace.
`yaml`, `onnxtxt`, `c`: saved under the name in their first line, `# NAME.yaml`, for a later block.
`text output`: each line, but for `...`, is part of a line that the block before printed.
`text`, `json`: do not run.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from rewrite.engine.ort import ort
from tests.support import ROOT, run_cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^( *)```([^\n]*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


@dataclass
class Block:
    where: str
    kind: str
    text: str


def blocks(page):
    text = page.read_text("utf-8")
    for found in FENCE.finditer(text):
        line = text.count("\n", 0, found.start()) + 1
        yield Block(f"{page.name}:{line}", found[2].strip(), textwrap.dedent(found[3]))


def run_line(line, capsys):
    """A plain call of `rewrite` runs in this process, which saves its start-up."""
    words = shlex.split(line, comments=True)
    if words[0] == "rewrite" and not re.search(r"[|&;<>$*`]", line.partition(" # ")[0]):
        outcome = run_cli(capsys, *words[1:])
        return outcome.code, outcome.out + outcome.err
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", line],
        env={**os.environ, "PATH": path},
        capture_output=True,
        text=True,
        timeout=300,
    )
    return done.returncode, done.stdout + done.stderr


def run_shell(block, capsys):
    printed = ""
    for line in map(str.strip, block.text.replace("\\\n", " ").splitlines()):
        if line and not line.startswith("#"):
            code, output = run_line(line, capsys)
            stated = re.search(r" # .*\bexits (\d+)", line)
            assert code == (int(stated[1]) if stated else 0), f"{block.where}: {line}\n{output}"
            printed += output
    return printed


def run_page(page, capsys):
    namespace, printed, unused = {"__name__": "manual"}, "", {}
    for block in blocks(page):
        if block.kind in ("sh", "python"):
            unused = {name: where for name, where in unused.items() if name not in block.text}
        match block.kind:
            case "sh":
                printed = run_shell(block, capsys)
            case "python":
                exec(compile(block.text, block.where, "exec"), namespace)
                printed = capsys.readouterr().out
            case "yaml" | "onnxtxt" | "c":
                named = re.match(r"(?:#|//) ([\w-]+(\.\w+)+)\n", block.text)
                assert named, f"{block.where}: name the file in its first line, as # mine.yaml"
                assert named[1] not in unused, f"{unused.get(named[1])}: no command uses this file"
                Path(named[1]).write_text(block.text, "utf-8")
                unused[named[1]] = block.where
            case "text output":
                for line in block.text.splitlines():
                    shown = " ".join(line.split()) in re.sub(" +", " ", printed)
                    assert shown or line.strip() == "...", f"{block.where}: {line}\n{printed}"
            case "json":
                json.loads(block.text)
            case _:
                assert block.kind == "text", f"{block.where}: cannot run a '{block.kind}' block"
    assert not unused, f"no command uses these files: {unused}"


@each_page
def test_page_runs(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("onnxruntime.InferenceSession", ort.InferenceSession)  # a page replaces it
    monkeypatch.setattr("rewrite.engine.fuzz.mend.search.DEFAULT_CASES", 25)  # on each of its seeds
    run_page(page, capsys)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text("utf-8")))
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pytest.mark.parametrize(
    "text",
    [
        "```sh\nrewrite apply missing.onnx -o out.onnx\n```",
        "```sh\nrewrite --version  # exits 1\n```",
        "```sh\nfalse | cat\n```",
        "```sh\nrewrite --version\n```\n```text output\nsomething else\n```",
        "```yaml\n# never.yaml\nrules: []\n```",
        "```python\nassert 1 == 2\n```",
        "```bash\ntrue\n```",
    ],
)
def test_a_wrong_page_fails(text, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (page := tmp_path / "page.md").write_text(text)
    with pytest.raises(AssertionError):
        run_page(page, capsys)
