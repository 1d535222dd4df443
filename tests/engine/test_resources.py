"""CPU quotas, and memory that is short or may not be executed."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import rewrite
from rewrite.backend.runtime.pool import cores_used
from rewrite.engine import resources
from tests.support import ROOT, parse, run_cli

V1 = "4:memory:/\n3:cpu,cpuacct:/pod/box\n0::/\n"


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/\n", {"cpu.max": "150000 100000"}, 2),
        ("0::/\n", {"cpu.max": "max 100000"}, 64),
        ("0::/\n", {"cpu.max": "9900000 100000"}, 64),
        ("0::/a/b\n", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "20000 100000"}, 1),
        (V1, {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        (V1, {"cpu/pod/cpu.cfs_quota_us": "-1", "cpu/pod/cpu.cfs_period_us": "100000"}, 64),
        (None, {}, 64),
    ],
)
def test_a_cgroups_quota_limits_the_cores(tmp_path, monkeypatch, membership, files, cores):
    for name, text in {**files, **({"self": membership} if membership else {})}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(resources, "MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(resources, "CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "allowed_cpus", lambda: frozenset(range(64)))
    monkeypatch.setattr(resources, "_quotas", resources._quotas.__wrapped__)
    assert resources.usable_cores() == cores_used(100) == cores


VAST = "g (float[1] x) => (float[?] y) <int64[1] n = {281474976710656}> { y = Expand(x, n) }"


@pytest.mark.parametrize("dtype", ["float", "float16"])  # on a kernel, and on the host
def test_a_result_that_no_memory_holds(dtype):
    feed = {"x": np.ones(1, np.float32 if dtype == "float" else dtype)}
    with pytest.raises(rewrite.RewriteError, match="more memory than there is"):
        rewrite.Session(parse(VAST.replace("float", dtype)), placement="qualifying").run(None, feed)


@pytest.mark.parametrize("command", ["run M", "verify M M", "apply M -o O --check"])
def test_commands_say_that_memory_is_short(tmp_path, monkeypatch, capsys, command):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(VAST), "M")
    outcome = run_cli(capsys, *command.split())
    assert outcome.code == 2 and "more memory than there is" in outcome.err


@pytest.mark.parametrize("call", [rewrite.apply, rewrite.Session])
def test_weights_that_no_memory_holds(call):
    model = parse("g (float x) => (float y) { s = ReduceSum<keepdims=0>(k) y = Mul(x, s) }")
    tensor = model.graph.sparse_initializer.add(dims=[2**48])
    tensor.values.CopyFrom(onnx.numpy_helper.from_array(np.ones(1, "f"), "k"))
    tensor.indices.CopyFrom(onnx.numpy_helper.from_array(np.zeros(1, np.int64)))
    with pytest.raises(rewrite.RewriteError, match="more memory than there is"):
        call(model)


@pytest.mark.slow
def test_executable_memory_that_is_denied():
    script = """if 1:
        import ctypes, sys
        if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE, as systemd sets it
            sys.exit(77)
        from rewrite.cli.main import main
        main()"""
    arguments = "run", ROOT / "examples/net.onnx", "--placement", "qualifying"
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True)
    if done.returncode == 77:
        pytest.skip("this system cannot deny executable memory")
    assert done.returncode == 2 and b"need executable memory" in done.stderr
