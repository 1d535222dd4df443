"""The process's teams of worker threads, and the call into the machine."""

import ctypes
import os
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

from rewrite.backend import jit
from rewrite.backend.kernel import Kernel
from rewrite.backend.runtime import team
from rewrite.backend.runtime.machine import machine
from rewrite.backend.target import Target, target_for
from rewrite.engine.resources import allowed_cpus, usable_cores

_POINTER, _I64 = ctypes.c_void_p, ctypes.c_int64
_TYPES: dict[Callable[[Target], Kernel], tuple[Any, ...]] = {
    machine: (_I64, *[_POINTER] * 4, _I64, _POINTER, _POINTER),
    team.hire: (_POINTER, _I64),
    team.dismiss: (None, _POINTER),
}


class _Team:
    """Its workers inherit the caller's affinity, and end once no run holds this object."""

    def __init__(self, threads: int, cpus: frozenset[int]) -> None:
        self._hire, dismiss = _native(team.hire), _native(team.dismiss)  # the workers' code
        self.cpus, self.address = cpus, self._hire(threads)
        if not self.address:
            raise MemoryError(f"cannot start {threads} threads")
        weakref.finalize(self, dismiss, self.address).atexit = False


_teams: dict[int, _Team] = {}
os.register_at_fork(after_in_child=_teams.clear)  # a child has none of the threads


def cores_used(threads: int) -> int:
    return min(threads, usable_cores())


def run_machine(
    program: tuple[int, int, int, int], start: int, threads: int, times: int | None
) -> int:
    """`program` has the addresses of the code, the arguments, the kernels and the registers."""
    held = _team(threads) if threads > 1 else None
    stop: int = _native(machine)(*program, start, held and held.address, times)
    return stop


def _team(wanted: int) -> _Team | None:
    cpus, threads = allowed_cpus(), cores_used(wanted)
    if threads == 1:
        return None
    found = _teams.get(threads)
    if found is None or found.cpus != cpus:
        found = _teams[threads] = _Team(threads, cpus)
    return found


@cache
def _native(routine: Callable[[Target], Kernel]) -> Any:
    target = target_for("generic")
    return jit.load(routine(target), target, *_TYPES[routine])
