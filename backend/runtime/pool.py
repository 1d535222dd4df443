"""The process's worker threads, and the call into the native dispatch loop."""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache

import numpy as np

from rewrite.backend import jit
from rewrite.backend.runtime import loop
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
        block = allocate(loop.CLAIMS + threads * loop.LINE)
        self._words = block.view(np.int64)
        self._words[loop.THREADS // 8] = threads
        self.address = address(block)
        self._mutex, self._wake = (_POINTER(self.address + at) for at in (loop.MUTEX, loop.WAKE))
        _libc.pthread_mutex_init(self._mutex, None)
        _libc.pthread_cond_init(self._wake, None)
        code = jit.load(loop.WORKER_LOOP, target_for("generic"))
        self._loop = ctypes.CFUNCTYPE(None, _POINTER, _I64)(code)
        for number in range(1, threads):  # each inherits the caller's affinity
            name = f"rewrite-worker-{number}"
            threading.Thread(target=self._work, args=(number,), name=name, daemon=True).start()

    def _work(self, number: int) -> None:
        self._loop(self.address, number)

    def dismiss(self) -> None:
        """A run that is under way still ends: its caller takes the shares that nobody claims."""
        _libc.pthread_mutex_lock(self._mutex)
        self._words[loop.STOP // 8] = 1
        _libc.pthread_mutex_unlock(self._mutex)
        _libc.pthread_cond_broadcast(self._wake)


_teams: dict[int, _Team] = {}
# A child has none of the threads. Their memory may stay, but not the belief that they exist.
os.register_at_fork(after_in_child=_teams.clear)


def cores_used(threads: int) -> int:
    return min(threads, usable_cores())


def run_launches(
    launches: int, count: int, scratch: int, scratch_step: int, threads: int, times: int | None
) -> int:
    """Run `count` launches with no Python between them; see `loop` for the result.

    While another caller has the team, this one works alone rather than wait or crowd the cores.
    """
    team = _team(threads) if threads > 1 else None
    if team is None or not team.busy.acquire(blocking=False):
        return _dispatch_loop()(launches, count, scratch, scratch_step, None, times)
    try:
        return _dispatch_loop()(launches, count, scratch, scratch_step, team.address, times)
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
def _dispatch_loop() -> Callable[..., int]:
    code = jit.load(loop.DISPATCH_LOOP, target_for("generic"))
    return ctypes.CFUNCTYPE(_I64, _POINTER, _I64, _POINTER, _I64, _POINTER, _POINTER)(code)
