"""An executable that is linked into this process. Several threads may run it at once."""

import secrets
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rewrite.backend import jit
from rewrite.backend.body import Array
from rewrite.backend.runtime.executable import Executable, HostPart
from rewrite.backend.runtime.host import HostSession, HostSettings
from rewrite.backend.runtime.machine import ENTROPY
from rewrite.backend.runtime.memory import address
from rewrite.backend.runtime.pool import run_machine
from rewrite.backend.runtime.workspace import Outlets, Workspace
from rewrite.grammar.errors import RewriteError

_STATUS = 1 << 32  # the machine returns its position, plus a kernel's status times this


class Unexpected(Exception):
    """The plan has taken for granted what does not hold for these sizes."""

    def __init__(self, place: str, sizes: Mapping[str, int]) -> None:
        super().__init__(place, sizes)
        self.place, self.sizes = place, sizes


class _Pause(NamedTuple):
    part: HostPart
    session: HostSession
    given: Outlets
    held: list[str]  # the inputs that are not `given`


class LinkedProgram:
    def __init__(self, executable: Executable, host: HostSettings) -> None:
        self.executable, self._threads = executable, host.threads
        self._library = jit.Library(executable.kernels, executable.objects)
        self._kernels = np.array(self._library.addresses, np.int64)
        tables = executable.instructions, executable.arguments, self._kernels
        self._tables = tuple(map(address, tables))
        self._end = len(executable.instructions) - 1
        self._pauses = {
            at: _Pause(
                part,
                HostSession(part.model.tobytes, host.without(part.withheld), part.nodes),
                Outlets(part.given),
                list(set(part.inputs).difference(outlet.name for outlet in part.given)),
            )
            for at, part in executable.hosts.items()
        }
        self._idle: list[tuple[Workspace, Any]] = []  # each with all that the machine is given
        self.registers = executable.registers  # as the last run left them

    def run(self, values: dict[str, Any], seconds: Array | None = None) -> None:
        """Adds what it makes to the inputs. `seconds` gets the time of each instruction.

        Raises Unexpected or OtherRank before any kernel has met such sizes.
        """
        executable = self.executable
        try:
            workspace, tables = idle = self._idle.pop()
        except IndexError:
            workspace = Workspace(executable, self._threads)
            workspace, tables = idle = workspace, (*self._tables, workspace.address)
        try:
            workspace.receive(executable.inputs, values)
            if workspace.given_away:
                workspace.offer_outputs()
            if executable.is_random:
                workspace.registers[ENTROPY] = secrets.randbits(62)
            at = 0
            if seconds is not None:
                self._run_timed(workspace, tables, values, seconds)
            else:
                while (stop := run_machine(tables, at, self._threads, None)) != self._end:
                    at = self._serve(stop, workspace, values)
            self.registers = workspace.registers
            workspace.deliver(values)
        finally:
            self._idle.append(idle)

    def _run_timed(
        self, workspace: Workspace, tables: Any, values: dict[str, Any], seconds: Array
    ) -> None:
        stamps, at = np.zeros((self._end + 1, 2), np.int64), 0
        while True:
            stop = run_machine(tables, at, self._threads, address(stamps))
            end = stop % _STATUS
            seconds[at:end] = np.diff(stamps[at : end + 1], axis=0) @ np.array([1, 1e-9])
            if stop == self._end:
                return
            began = time.perf_counter()
            at = self._serve(stop, workspace, values)
            seconds[end] = time.perf_counter() - began

    def _serve(self, stop: int, workspace: Workspace, values: dict[str, Any]) -> int:
        """Do what the machine has stopped for. Returns where it goes on."""
        if pause := self._pauses.get(stop):
            part, session, given, held = pause
            for name in part.done:
                values.pop(name, None)
            feeds = dict(part.constants)
            for name in held:
                feeds[name] = values[name]
            workspace.lend(given, feeds)
            if part.outputs:
                values.update(zip(part.outputs, session.run(part.outputs, feeds), strict=True))
            workspace.receive(part.results, values)
            return stop + 1
        executable, registers = self.executable, workspace.registers
        status, at = divmod(stop, _STATUS)
        if need := executable.needs.get(at):
            workspace.grow(need.block, int(registers[need.size]))
            return at
        if guard := executable.guards.get(at):
            raise Unexpected(guard.place, {k: int(registers[n]) for k, n in guard.sizes.items()})
        if call := executable.calls.get(at):
            name = executable.dispatches[call.dispatch][0]
            raise RewriteError(f"node '{name}': {call.faults[status - 1]}")
        raise MemoryError("the products of these sizes overflow 64 bits")
