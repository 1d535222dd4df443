"""What the machine allows this process: cores and memory."""

import errno
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path, PurePosixPath

from rewrite.grammar.errors import RewriteError

MEMBERSHIP = Path("/proc/self/cgroup")
CPUS = Path("/sys/devices/system/cpu")
CGROUPS = Path("/sys/fs/cgroup")

# How ONNX Runtime, protobuf, the dynamic linker and `threading` say that they got no memory.
_NO_MEMORY = re.compile(
    "bad_alloc|Failed to allocate memory|Cannot allocate memory|Arena alloc failed"
    "|failed to map segment|can't start new thread"
)


def allowed_cpus() -> frozenset[int]:
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """How many threads can work at once, under the CPU affinity and any cgroup's quota."""
    return min([len(allowed_cpus()), *_quotas()])


def physical_cores() -> int:
    """Likewise, but a core counts once however many hardware threads it has."""
    lists = (CPUS / f"cpu{cpu}/topology/thread_siblings_list" for cpu in allowed_cpus())
    return min([len({each.read_text() if each.exists() else each for each in lists}), *_quotas()])


@cache
def _quotas() -> list[int]:
    """In whole cores, of this process's cgroup and each above it, in versions 1 and 2."""
    quotas = []
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = PurePosixPath(name.lstrip("/"))
        for level in (group, *group.parents):  # a container sees its own group as the top
            folder = CGROUPS / ("cpu" if controllers else "") / level
            with suppress(OSError, ValueError):  # no such group, or a quota of "max"
                quota, period = (int(n) for f in files for n in (folder / f).read_text().split())
                quotas += [math.ceil(quota / period)] if quota > 0 else []
    return quotas


class OutOfMemory(RewriteError, MemoryError):
    """Callers may catch it as either."""


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, RewriteError):  # its text may be the user's
        cause = error.__cause__ or error.__context__
        return isinstance(error, MemoryError) or (cause is not None and is_out_of_memory(cause))
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM or bool(_NO_MEMORY.search(str(error.args)))
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))


@contextmanager
def reporting_memory() -> Iterator[None]:
    """Turn any library's way of running out of memory into one error."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OutOfMemory) or not is_out_of_memory(error):
            raise
        detail = " ".join(str(error).split())[-200:]
        message = "out of memory: the model needs more memory than there is"
        raise OutOfMemory(f"{message} ({detail})" if detail else message) from error
