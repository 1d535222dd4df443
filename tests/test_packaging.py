"""The distribution works away from the checkout, and the demo runs."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.support import ROOT

SOURCES = ("api", "backend", "cli", "engine", "grammar", "rules")


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def project(tmp_path):
    copy = tmp_path / "project"
    for folder in SOURCES:
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    return copy


def as_wheel(project):
    call(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=project)
    return str(next((project / "dist").glob("*.whl")))


def as_git_url(project):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "test"]):
        call("git", *command, cwd=project)
    return f"git+{project.as_uri()}"


@pytest.mark.parametrize("source", [as_wheel, pytest.param(as_git_url, marks=pytest.mark.slow)])
def test_an_installed_copy_applies_and_runs(source, project, tmp_path):
    target = tmp_path / "installed"
    flags = "--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--target", target
    call(sys.executable, "-m", "pip", "install", *flags, source(project))
    for folder in SOURCES[1:]:
        for path in (project / folder).rglob("*.*"):
            assert (target / "rewrite" / path.relative_to(project)).exists()

    # -S skips the hook that points `rewrite` at the checkout; the dependencies are still found.
    paths = os.pathsep.join([str(target), sysconfig.get_path("purelib")])
    options = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": paths}}
    program = sys.executable, "-S", target / "bin/rewrite"
    model = ROOT / "examples/net.int8.onnx"
    assert "fuse-conv" in call(*program, "apply", model, "-o", "o.onnx", "-r", "fuse", **options)
    assert " 0 on the host" in call(
        *program, "run", "o.onnx", "--placement", "qualifying", **options
    )


def test_the_links_for_static_tools_mirror_the_package():
    wanted = {path.name: path for path in (ROOT / "api").glob("*.*") if path.is_file()}
    wanted |= {folder: ROOT / folder for folder in SOURCES[1:]}
    links = set((ROOT / ".imports/rewrite").iterdir()) - {ROOT / ".imports/rewrite/__pycache__"}
    assert {link.name: link.resolve() for link in links} == wanted


@pytest.mark.slow
def test_the_demo_runs(tmp_path):
    printed = call(sys.executable, ROOT / "examples/demo.py", cwd=tmp_path)
    assert "check passed" in printed
    assert " 0 on the host" in printed
