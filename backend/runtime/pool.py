"""The process's worker threads, and the call into the machine."""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache

import numpy as np

from rewrite.backend import jit
from rewrite.backend.runtime import machine
from rewrite.backend.runtime.memory import address, allocate
from rewrite.backend.target import target_for
from rewrite.engine.resources import allowed_cpus, usable_cores

_libc = ctypes.CDLL(None)
_POINTER, _I64 = ctypes.c_void_p, ctypes.c_int64


class _Team:
    """Workers that live until the CPUs that the process may use change."""

    def __init__(self, threads: int, cpus: frozenset[int]) -> None:
        self.cpus = cpus
        self.busy = threading.Lock()
        block = allocate(machine.CLAIMS + threads * machine.LINE)
        self._words = block.view(np.int64)
        self._words[machine.THREADS // 8] = threads
        self.address = address(block)
        self._mutex, self._wake = (
            _POINTER(self.address + at) for at in (machine.MUTEX, machine.WAKE)
        )
        _libc.pthread_mutex_init(self._mutex, None)
        _libc.pthread_cond_init(self._wake, None)
        self._loop = jit.load(machine.WORKER_LOOP, target_for("generic"), None, _POINTER, _I64)
        for number in range(1, threads):  # each inherits the caller's affinity
            name = f"rewrite-worker-{number}"
            threading.Thread(target=self._work, args=(number,), name=name, daemon=True).start()

    def _work(self, number: int) -> None:
        self._loop(self.address, number)

    def dismiss(self) -> None:
        """A run that is under way still ends: its caller takes the shares that nobody claims."""
        _libc.pthread_mutex_lock(self._mutex)
        self._words[machine.STOP // 8] = 1
        _libc.pthread_mutex_unlock(self._mutex)
        _libc.pthread_cond_broadcast(self._wake)


_teams: dict[int, _Team] = {}
# A child has none of the threads. Their memory may stay, but not the belief that they exist.
os.register_at_fork(after_in_child=_teams.clear)


def cores_used(threads: int) -> int:
    return min(threads, usable_cores())


def run_machine(
    program: tuple[int, int, int, int], start: int, threads: int, times: int | None
) -> int:
    """`program` has the addresses of the code, the arguments, the kernels and the registers.

    While another caller has the team, this one works alone rather than wait or crowd the cores.
    """
    team = _team(threads) if threads > 1 else None
    if team is None or not team.busy.acquire(blocking=False):
        return _machine()(*program, start, None, times)
    try:
        return _machine()(*program, start, team.address, times)
    finally:
        team.busy.release()


def _team(wanted: int) -> _Team | None:
    cpus, threads = allowed_cpus(), cores_used(wanted)
    if threads == 1:
        return None
    team = _teams.get(threads)
    if team is None or team.cpus != cpus:
        with jit.LOCK:
            if threads in _teams:
                _teams[threads].dismiss()
            team = _teams[threads] = _Team(threads, cpus)
    return team


@cache
def _machine() -> Callable[..., int]:
    types = *[_POINTER] * 4, _I64, _POINTER, _POINTER
    function: Callable[..., int] = jit.load(machine.MACHINE, target_for("generic"), _I64, *types)
    return function
