"""The worker pool, and sessions that are shared."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest

from rewrite.engine.resources import usable_cores
from rewrite.grammar.errors import RewriteError
from tests.backend.runtime.agreement import floats, opened
from tests.support import ROOT, parse

two_cpus = pytest.mark.skipif(usable_cores() < 2, reason="needs two CPUs")


def layers():
    """Large enough to be shared among threads, with a host op in the middle."""
    model = parse("""g (float[N, 256] x) => (float[N, 256] y) {
        a = MatMul(x, w)  b = Tanh(a)  c = MatMul(b, w)
        d = Einsum<equation = "ij,jk->ik">(c, w)  y = MatMul(d, w)
    }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(floats(256, 256) / 16, "w"))
    return model


def workers():
    """Their thread ids."""
    found = []
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # some other thread has just ended
            found += [int(task.name)] * ((task / "comm").read_text() == "rewrite-worker\n")
    return found


def cpu_seconds(thread):
    return int(Path(f"/proc/self/task/{thread}/schedstat").read_text().split()[0]) / 1e9


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_callers_share_a_session_and_keep_their_results(threads):
    inputs = [{"x": floats(60 + n % 7, 256, seed=n)} for n in range(40)]
    alone = opened(layers())
    wanted = [alone.run(None, feed)[0] for feed in inputs]
    session = opened(layers(), threads=threads)
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(lambda feed: session.run(None, feed)[0], inputs * 3))
    for have, want in zip(results, wanted * 3, strict=True):
        np.testing.assert_allclose(have, want, atol=1e-5)


@two_cpus
def test_workers_persist_and_sleep_when_idle():
    session = opened(layers(), threads=2)
    session.run(None, {"x": floats(512, 256)})
    time.sleep(0.1)
    before = {worker: cpu_seconds(worker) for worker in workers()}
    time.sleep(0.2)
    assert before
    assert all(cpu_seconds(worker) - used < 0.01 for worker, used in before.items())
    session.run(None, {"x": floats(512, 256)})
    time.sleep(0.1)
    assert set(workers()) == before.keys()
    assert any(cpu_seconds(worker) > used for worker, used in before.items())


@two_cpus
def test_a_fault_on_any_thread_is_reported_and_then_forgotten():
    text = "g (float[50, 256] t, int64[4000] i) => (float[4000, 256] y) { y = Gather(t, i) }"
    session = opened(text, threads=2)
    table, indices = floats(50, 256), np.arange(4000) % 50
    for place in (0, 3999) * 5:
        wrong = indices.copy()
        wrong[place] = 50
        with pytest.raises(RewriteError, match="out of"):
            session.run(None, {"t": table, "i": wrong})
        assert (session.run(None, {"t": table, "i": indices})[0] == table[indices]).all()


def in_a_new_process(script):
    preamble = f"import os, sys, numpy as np\nfrom {__name__} import *\n"
    done = subprocess.run(
        [sys.executable, "-c", preamble + script], cwd=ROOT, timeout=120, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()


@two_cpus
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_pool_respects_affinity_and_survives_a_fork():
    in_a_new_process("""
cpus = os.sched_getaffinity(0)
feed = {"x": floats(300, 256)}
os.sched_setaffinity(0, {min(cpus)})
session = opened(layers(), threads=2)
want = session.run(None, feed)[0]
assert not workers()
os.sched_setaffinity(0, cpus)
assert np.allclose(session.run(None, feed)[0], want, atol=1e-5)
assert [os.sched_getaffinity(worker) for worker in workers()] == [cpus]

if child := os.fork():
    assert np.allclose(session.run(None, feed)[0], want, atol=1e-5)
    assert os.waitpid(child, 0)[1] == 0
else:
    assert np.allclose(session.run(None, feed)[0], want, atol=1e-5)
    assert session.run(None, {"x": floats(77, 256)})[0].shape == (77, 256)
    assert len(workers()) == 1
""")
