import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rewrite.cli import app, output
from tests.rulekit import rule
from tests.support import run_cli

REWRITE = str(Path(sys.executable).with_name("rewrite"))


def test_help_loads_no_heavy_library():
    heavy = {"numpy", "onnx", "onnx_ir", "onnxruntime", "llvmlite", "lark", "hypothesis", "scipy"}
    command = [sys.executable, "-X", "importtime", REWRITE, "apply", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--check" in done.stdout and "typer" in loaded
    assert not loaded & heavy


def test_version_and_completion(desk, monkeypatch):
    assert desk.run("--version").out.startswith("rewrite 0.")
    monkeypatch.setenv("_REWRITE_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "rewrite apply --che")
    monkeypatch.setenv("COMP_CWORD", "2")
    assert desk.run("").out.split() == ["--check"]


def test_piped_output_is_plain_and_survives_a_narrow_encoding(desk):
    desk.rules(rule("Relu(x)", "Max(x, 0)", name="größe"))
    done = subprocess.run(
        [REWRITE, "apply", "net.onnx", "-o", "out.onnx", "-r", "r.yaml"],
        env={**os.environ, "PYTHONIOENCODING": "ascii"},
        capture_output=True,
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert rb"gr\xf6\xdfe" in done.stdout and b"\x1b" not in done.stdout


def test_a_terminal_shows_progress_and_ctrl_c_is_clean(desk):
    Path("out.onnx").write_text("kept")
    before = set(Path().iterdir())
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [REWRITE, "apply", "net.onnx", "-o", "out.onnx", "--check"],
        stderr=theirs,
        env={**os.environ, "TERM": "xterm"},
    )
    os.close(theirs)
    shown = b""
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        while b"loading" not in shown:
            shown += terminal.read(4096)
        process.send_signal(signal.SIGINT)
        with pytest.raises(OSError):  # the terminal closes with the process
            while part := terminal.read(4096):
                shown += part
    assert process.wait() == 130
    assert b"Traceback" not in shown and b"\x1b[?25h" in shown  # the cursor is back
    assert set(Path().iterdir()) == before and Path("out.onnx").read_text() == "kept"


def test_an_interrupt_that_a_library_wraps_is_still_clean(desk, monkeypatch):
    def interrupted(arguments):
        raise ImportError("initialization failed") from KeyboardInterrupt()

    monkeypatch.setattr(app, "run", interrupted)
    assert desk.run("--version", code=130).err == ""


def test_a_piped_table_has_a_line_a_row_and_no_control_characters(capsys):
    output.print_table(["name", "count"], [["n" * 200, 1], ["a\n\x1b[2J[red]", 22]])
    lines = capsys.readouterr().out.splitlines()
    assert [line.split() for line in lines[1:]] == [["n" * 200, "1"], [r"a\n\x1b[2J[red]", "22"]]
    assert len(set(map(len, lines))) == 1


def test_bad_input_with_json_still_prints_one_object(capsys, tmp_path):
    outcome = run_cli(capsys, "apply", tmp_path / "no.onnx", "-o", tmp_path / "o.onnx", "--json")
    assert outcome.code == 2
    assert json.loads(outcome.out) == {"error": outcome.err.strip()}
    assert "no.onnx" in outcome.err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("apply net.onnx", "--output"),
        ("apply net.onnx -o o.onnx --chek", "--chek"),
        ("fuzz --cases none", "--cases"),
        ("aply", "aply"),
        ("apply net.onnx -o o\0.onnx", "NUL"),
        (f"apply net.onnx -o {'o' * 300}", "too long"),
        ("apply net.onnx -o o.onnx --placement optimal", "--placement"),
        ("apply net.onnx -o o.onnx --time-limit 0", "device file"),
    ],
    ids=range(8),
)
def test_usage_errors_are_json_too(desk, line, cause):
    assert cause in desk.json(line, code=2)["error"]
    assert not Path("o.onnx").exists()
