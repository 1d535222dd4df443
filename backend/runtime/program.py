"""An executable that is linked into this process. Several threads may run it at once."""

import secrets
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from rewrite.backend import jit
from rewrite.backend.body import Array
from rewrite.backend.runtime.executable import Executable, HostPart
from rewrite.backend.runtime.host import HostSession
from rewrite.backend.runtime.machine import ENTROPY
from rewrite.backend.runtime.memory import address
from rewrite.backend.runtime.pool import run_machine
from rewrite.backend.runtime.workspace import Workspace
from rewrite.grammar.errors import RewriteError


class Unexpected(Exception):
    """The plan has taken for granted what does not hold for these sizes."""

    def __init__(self, place: str, sizes: Mapping[str, int]) -> None:
        super().__init__(place, sizes)
        self.place, self.sizes = place, sizes


class LinkedProgram:
    def __init__(self, executable: Executable, threads: int) -> None:
        self.executable, self._threads = executable, threads
        self._library = jit.Library(executable.kernels, executable.objects)
        self._kernels = np.array(self._library.addresses, np.int64)
        tables = executable.instructions, executable.arguments, self._kernels
        self._tables = tuple(map(address, tables))
        self._end = len(executable.instructions) - 1
        self._hosts = {
            at: HostSession(part.model.tobytes, part.nodes, threads)
            for at, part in executable.hosts.items()
        }
        self._idle: list[Workspace] = []
        self.registers = executable.registers  # as the last run left them

    def run(self, values: dict[str, Any], seconds: Array | None = None) -> dict[str, Any]:
        """Adds what it makes to the inputs. `seconds` gets the time of each instruction.

        Raises Unexpected or OtherRank before any kernel has met such sizes.
        """
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(self.executable, self._threads)
        try:
            self._run(workspace, values, seconds)
            self.registers = workspace.registers
            return values | workspace.outputs()
        finally:
            self._idle.append(workspace)

    def _run(self, workspace: Workspace, values: dict[str, Any], seconds: Array | None) -> None:
        executable, registers, at = self.executable, workspace.registers, 0
        workspace.receive(executable.inputs, values)
        workspace.offer_outputs()
        if executable.is_random:
            registers[ENTROPY] = secrets.randbits(62)
        stamps = None if seconds is None else np.zeros((self._end + 1, 2), np.int64)
        tables: Any = (*self._tables, workspace.address)
        while True:
            status, stop = divmod(
                run_machine(tables, at, self._threads, None if stamps is None else address(stamps)),
                1 << 32,
            )
            if seconds is not None and stamps is not None:
                seconds[at:stop] = np.diff(stamps[at : stop + 1], axis=0) @ np.array([1, 1e-9])
            if stop == self._end:
                return
            if need := executable.needs.get(at := stop):
                workspace.grow(need.block, int(registers[need.size]))
            elif part := executable.hosts.get(stop):
                began = time.perf_counter()
                self._on_host(self._hosts[stop], part, workspace, values)
                if seconds is not None:
                    seconds[stop] = time.perf_counter() - began
                at += 1
            elif guard := executable.guards.get(stop):
                raise Unexpected(
                    guard.place, {k: int(registers[n]) for k, n in guard.sizes.items()}
                )
            elif call := executable.calls.get(stop):
                name = executable.dispatches[call.dispatch][0]
                raise RewriteError(f"node '{name}': {call.faults[status - 1]}")
            else:
                raise MemoryError("the products of these sizes overflow 64 bits")

    def _on_host(
        self, session: HostSession, part: HostPart, workspace: Workspace, values: dict[str, Any]
    ) -> None:
        for name in part.done:
            values.pop(name, None)
        lent = {outlet.name: workspace.lent(outlet) for outlet in part.given}
        feeds = {name: lent[name] if name in lent else values[name] for name in part.inputs}
        if part.outputs:
            values.update(
                zip(
                    part.outputs,
                    session.run(part.outputs, {**feeds, **part.constants}),
                    strict=True,
                )
            )
        workspace.receive(part.results, values)
