"""Fuzz rules in processes of their own, several at once, each within limits of time and memory.

ONNX Runtime can crash on an odd graph. A campaign is deterministic, so after a crash it is
started again, and told to leave out the step that crashed.
"""

import ctypes
import faulthandler
import gc
import multiprocessing
import os
import resource
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Generic, TypeVar

from rewrite.engine.fuzz import signatures
from rewrite.engine.fuzz.campaign import Task, fuzz_rule
from rewrite.engine.fuzz.report import Report
from rewrite.engine.fuzz.trial import Checkpoint
from rewrite.engine.ort import ort
from rewrite.grammar.errors import RewriteError

MOST_CRASHES, MOST_HANGS = 25, 3
STEP_SECONDS = 30  # of CPU time
MOST_BYTES = 4 << 30  # beyond what a worker inherits

_OUT_OF_MEMORY = 12  # an exit code
_PROCESSES = multiprocessing.get_context("fork")

T = TypeVar("T")
Progress = Callable[[int], object]


@dataclass(frozen=True)
class Work(Generic[T]):
    """`run` does a task, and tells how far it is. `given_up` has that, and why it could not."""

    run: Callable[[Task, Checkpoint, Progress], T]
    given_up: Callable[[Task, int, str], T]


class _Worker(Generic[T]):
    def __init__(
        self, work: Work[T], task: Task, crashed: frozenset[int] = frozenset(), hangs: int = 0
    ) -> None:
        self.work, self.task, self.crashed, self.hangs = work, task, crashed, hangs
        self.parent = os.getpid()
        self.step = _PROCESSES.RawValue(ctypes.c_int, 0)
        self.cases = _PROCESSES.RawValue(ctypes.c_int, 0)
        self.results, sender = _PROCESSES.Pipe(duplex=False)
        self.process = _PROCESSES.Process(target=self._work, args=(sender,), daemon=True)
        self.process.start()
        sender.close()

    def _work(self, sender: Connection) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        self.results.close()
        faulthandler.disable()
        gc.freeze()  # collecting the parent's objects would copy every page that holds one
        gc.set_threshold(10_000)  # a few cases, whose dead cycles are then still in the CPU cache
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        _limit_memory()
        ort.set_default_logger_severity(4)
        signal.setitimer(signal.ITIMER_PROF, STEP_SECONDS)
        result: T | RewriteError
        try:
            result = self.work.run(self.task, self._checkpoint, self._count)
        except RewriteError as error:
            result = error
        except MemoryError:
            os._exit(_OUT_OF_MEMORY)
        with suppress(BrokenPipeError):
            sender.send(result)

    def _checkpoint(self) -> bool:
        if os.getppid() != self.parent:  # it was killed, and could not end its workers
            os._exit(0)
        self.step.value += 1
        signal.setitimer(signal.ITIMER_PROF, STEP_SECONDS)
        return self.step.value not in self.crashed

    def _count(self, cases: int) -> None:
        self.cases.value = min(cases, self.task.cases)

    def outcome(self) -> "T | _Worker[T]":
        """Its result, or the worker that takes over after a crash."""
        try:
            result: T | RewriteError = self.results.recv()
        except EOFError:
            self.process.join()
            code = self.process.exitcode
            hangs = self.hangs + (code == -signal.SIGPROF)
            if code != 1 and len(self.crashed) < MOST_CRASHES and hangs < MOST_HANGS:
                return _Worker(self.work, self.task, self.crashed | {self.step.value}, hangs)
            reason = {
                -signal.SIGPROF: f"steps of its test keep taking over {STEP_SECONDS} seconds",
                _OUT_OF_MEMORY: f"its test keeps needing over {MOST_BYTES >> 20} MB",
            }.get(code or 0, f"its test keeps stopping with exit code {code}")
            return self.work.given_up(self.task, self.cases.value, reason)
        finally:
            self.stop()
        if isinstance(result, RewriteError):
            raise result
        return result

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.results.close()


@contextmanager
def _interrupt_put_off() -> Iterator[None]:
    """Python drops a KeyboardInterrupt that is raised in one of the hooks around a fork."""
    usual = signal.getsignal(signal.SIGINT)
    if not callable(usual) or threading.current_thread() is not threading.main_thread():
        yield
        return
    arrived: list[int] = []
    signal.signal(signal.SIGINT, lambda number, _: arrived.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if arrived:
            signal.raise_signal(signal.SIGINT)


def _limit_memory() -> None:
    inherited = 0
    with suppress(OSError):  # only Linux tells
        inherited = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY or soft > inherited + MOST_BYTES:
        resource.setrlimit(resource.RLIMIT_DATA, (inherited + MOST_BYTES, hard))


def _unsupported(task: Task, cases: int, reason: str) -> Report:
    return Report(task.rule.name, "unsupported", cases, reason)


def fuzz_rules(
    tasks: Sequence[Task], jobs: int = 1, on_progress: Progress = lambda _: None
) -> Iterator[Report]:
    """A report for each task, in order. `on_progress` is told the cases done in all."""
    return in_workers(Work(fuzz_rule, _unsupported), tasks, jobs, on_progress)


def in_workers(
    work: Work[T], tasks: Sequence[Task], jobs: int, on_progress: Progress
) -> Iterator[T]:
    signatures.warm_up()
    waiting = list(enumerate(tasks))[::-1]
    running: dict[int, _Worker[T]] = {}
    finished: dict[int, T] = {}
    done = 0
    try:
        for turn in range(len(tasks)):
            while turn not in finished:
                while waiting and len(running) < jobs:
                    index, task = waiting.pop()
                    with _interrupt_put_off():
                        running[index] = _Worker(work, task)
                ready = wait([worker.results for worker in running.values()], timeout=0.2)
                for index in [i for i, worker in running.items() if worker.results in ready]:
                    with _interrupt_put_off():
                        if isinstance(outcome := running.pop(index).outcome(), _Worker):
                            running[index] = outcome
                        else:
                            finished[index] = outcome
                            done += tasks[index].cases
                on_progress(done + sum(worker.cases.value for worker in running.values()))
            yield finished.pop(turn)
    finally:
        for worker in running.values():
            worker.stop()
