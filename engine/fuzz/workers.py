"""Fuzz rules in processes of their own, several at once.

ONNX Runtime can crash on an odd graph. A campaign is deterministic, so after a crash it is
started again, and told to leave out the step that crashed.
"""

import ctypes
import faulthandler
import gc
import multiprocessing
import resource
import signal
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait

from rewrite.engine.fuzz import signatures
from rewrite.engine.fuzz.campaign import Task, fuzz_rule
from rewrite.engine.fuzz.report import Report
from rewrite.grammar.errors import RewriteError

MOST_CRASHES = 25
STEP_SECONDS = 60  # of CPU time
MOST_BYTES = 8 << 30

_PROCESSES = multiprocessing.get_context("fork")


class _Worker:
    def __init__(self, task: Task, crashed: frozenset[int] = frozenset()) -> None:
        self.task = task
        self.crashed = crashed
        self.step = _PROCESSES.RawValue(ctypes.c_int, 0)
        self.cases = _PROCESSES.RawValue(ctypes.c_int, 0)
        self.results, sender = _PROCESSES.Pipe(duplex=False)
        self.process = _PROCESSES.Process(target=self._work, args=(sender,), daemon=True)
        self.process.start()
        sender.close()

    def _work(self, sender: Connection) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        faulthandler.disable()
        gc.freeze()  # collecting the parent's objects would copy every page that holds one
        gc.set_threshold(10_000)  # a few cases, whose dead cycles are then still in the CPU cache
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
        try:
            sender.send(fuzz_rule(self.task, self._checkpoint, self._count))
        except RewriteError as error:
            sender.send(error)

    def _checkpoint(self) -> bool:
        self.step.value += 1
        signal.setitimer(signal.ITIMER_PROF, STEP_SECONDS)
        return self.step.value not in self.crashed

    def _count(self, cases: int) -> None:
        self.cases.value = min(cases, self.task.cases)

    def outcome(self) -> "Report | _Worker":
        """Its report, or the worker that takes over after a crash."""
        try:
            result: Report | RewriteError = self.results.recv()
        except EOFError:
            self.process.join()
            if self.process.exitcode == 1 or len(self.crashed) == MOST_CRASHES:
                reason = f"its test keeps stopping with exit code {self.process.exitcode}"
                return Report(self.task.rule.name, "unsupported", self.cases.value, reason)
            return _Worker(self.task, self.crashed | {self.step.value})
        finally:
            self.stop()
        if isinstance(result, RewriteError):
            raise result
        return result

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.results.close()


def fuzz_rules(
    tasks: Sequence[Task], jobs: int = 1, on_progress: Callable[[int], object] = lambda _: None
) -> Iterator[Report]:
    """A report for each task, in order. `on_progress` is told the cases done in all."""
    signatures.warm_up()
    waiting = list(enumerate(tasks))[::-1]
    running: dict[int, _Worker] = {}
    finished: dict[int, Report] = {}
    done = 0
    try:
        for turn in range(len(tasks)):
            while turn not in finished:
                while waiting and len(running) < jobs:
                    index, task = waiting.pop()
                    running[index] = _Worker(task)
                ready = wait([worker.results for worker in running.values()], timeout=0.2)
                for index in [i for i, worker in running.items() if worker.results in ready]:
                    if isinstance(outcome := running.pop(index).outcome(), Report):
                        finished[index] = outcome
                        done += tasks[index].cases
                    else:
                        running[index] = outcome
                on_progress(done + sum(worker.cases.value for worker in running.values()))
            yield finished.pop(turn)
    finally:
        for worker in running.values():
            worker.stop()
