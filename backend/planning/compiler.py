"""The steps of planning, put together."""

from collections.abc import Callable, Collection

import onnx_ir as ir

from rewrite.backend.planning.assembly import Inspection, assemble
from rewrite.backend.planning.operations import Operations
from rewrite.backend.planning.planner import plan
from rewrite.backend.planning.schedule import Schedule
from rewrite.backend.runtime.executable import NO_PINS, Pins
from rewrite.backend.runtime.runner import Planned
from rewrite.backend.runtime.signature import Signature
from rewrite.backend.target import Target, target_for
from rewrite.engine.graph.walk import collector_paused


class Compiler:
    """For one lowered model. What it tells the placement is what it will do."""

    def __init__(
        self, model: ir.Model, target: Target, pins: Pins = NO_PINS, inspect: bool = False
    ) -> None:
        self._model, self._target, self._pins, self._inspect = model, target, pins, inspect
        self._unplaced: Schedule | None = None

    def native_check(self, _: object = None) -> Callable[[ir.Node], bool]:
        """Whether a node of the main graph runs natively, if all do that can."""
        self._unplaced = self._unplaced or self._plan(())
        hosted, graph = {site.node for site in self._unplaced.hosted}, self._model.graph
        return lambda node: node.graph is graph and node not in hosted

    def compiled(self, hosted: Collection[ir.Node] = ()) -> Planned:
        """The `hosted` nodes run on the host, kernel or not. The model loses its weights."""
        schedule, self._unplaced = None if hosted else self._unplaced, None
        schedule = schedule or self._plan(hosted)
        inspection = Inspection({}, {}) if self._inspect else None
        executable = assemble(schedule, Signature.of(self._model), inspection)
        return Planned(executable, *inspection or ())

    def _plan(self, hosted: Collection[ir.Node]) -> Schedule:
        with collector_paused():
            return plan(Operations(self._model, hosted), self._target, self._pins, self._inspect)


def native_check(model: ir.Model) -> Callable[[ir.Node], bool]:
    """For this CPU."""
    return Compiler(model, target_for()).native_check()
