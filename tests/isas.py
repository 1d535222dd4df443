"""The fixture `isa`, and how a test's cases are spread over the instruction sets.

Each case compiles kernels, so `make test` gives it one set, and `make test-isas` all of them.
"""

import os
import zlib
from collections import defaultdict

import pytest
from hypothesis import HealthCheck, settings

from rewrite.backend.target import ISAS, runnable_isas
from tests.backend.emulation import cpu_with

IN_FULL = bool(os.environ.get("TEST_EVERY_ISA"))
# Between them, these have every kind of x86 kernel. See `make test-arm` for Arm's.
_USUAL = ["avx512vnni", "avx512bw", "avx2", "generic", runnable_isas()[0]]
_ALL = [name for name in ISAS if "neon" not in ISAS[name] or name in runnable_isas()]
TESTED = os.environ.get("TEST_ISAS", "").split() or (_ALL if IN_FULL else [*dict.fromkeys(_USUAL)])


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.spread) for name in TESTED])
def isa(request):
    with cpu_with(request.param):
        yield request.param


def drawing(cases):
    """Hypothesis's settings for a test that takes `isa`. The sets draw different cases."""
    checks = [HealthCheck.too_slow, HealthCheck.function_scoped_fixture]
    return settings(max_examples=cases if IN_FULL else -(-cases // 2), suppress_health_check=checks)


def pytest_configure(config):
    config.addinivalue_line("markers", "spread: a case on one of the instruction sets")
    config.addinivalue_line("markers", "same_with_vnni: avx512vnni has the kernels of avx512bw")


def pytest_collection_modifyitems(items):
    """Keep the fewest items that have each of a test's cases, and each set, once."""
    dropped = {item for item in items if item.get_closest_marker("spread") and not IN_FULL}
    tests = defaultdict(lambda: defaultdict(list))
    for item in filter(dropped.__contains__, items):
        isa = item.callspec.params["isa"]
        if isa != "avx512vnni" or not item.get_closest_marker("same_with_vnni"):
            tests[item.nodeid.partition("[")[0]][isa].append(item)
    for name, by_isa in tests.items():
        rows, start = list(by_isa.values()), zlib.crc32(name.encode())
        for turn in range(max(len(rows), *map(len, rows))):
            row = rows[(start + turn) % len(rows)]
            dropped.discard(row[turn % len(row)])
    items[:] = [item for item in items if item not in dropped]
