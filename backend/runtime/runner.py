"""A lowered model, ready to be called with named arrays."""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from rewrite.backend.runtime.executor import Executor
from rewrite.backend.runtime.host_runs import Side, choose_sides
from rewrite.backend.runtime.memory import return_freed_memory
from rewrite.backend.runtime.plan import CountedDispatch, Plan
from rewrite.backend.runtime.program import Reader, Slot, read_program
from rewrite.backend.runtime.signature import Signature
from rewrite.backend.target import Target
from rewrite.engine.graph.annotate import infer_shapes


class Runner:
    def __init__(
        self,
        model: ir.Model,
        target: Target,
        hosted: Collection[ir.Node] = (),
        inspect: bool = False,
    ) -> None:
        """Takes the weights out of `model`. The `hosted` nodes run on the host, kernel or not."""
        infer_shapes(model)
        self.signature = Signature(model.graph)
        self.target = target
        self.steps: list[CountedDispatch] = []  # of the last run
        self._program = read_program(model, hosted)
        for value in model.graph.initializers.values():
            value.const_value = None
        return_freed_memory()
        self._executor = Executor(self._program, target, inspect)
        self._plan_ahead()

    def run(
        self,
        names: Sequence[str] | None,
        feeds: Mapping[str, Any],
        seconds: list[float] | None = None,
    ) -> list[Any]:
        """The named outputs, which are the caller's to keep. `seconds` gets each step's time."""
        wanted = self.signature.wanted(names)
        slots = self._program.inputs
        values = {slots[name]: value for name, value in self.signature.arguments(feeds).items()}
        self.steps = self._executor.run(values, seconds)
        return [_result(self._program.outputs[name], values) for name in wanted]

    @property
    def plans(self) -> list[Plan]:
        return self._executor.plans

    @property
    def quantizes(self) -> bool:
        """Whether the model rounds to a grid, so that tiny differences can grow to whole steps."""
        ops = (operation.proto.op_type for operation in self._program.operations)
        return any(op.endswith("QuantizeLinear") or op.startswith("QLinear") for op in ops)

    def profile(
        self, feeds: Mapping[str, Any], runs: int = 9
    ) -> list[tuple[CountedDispatch, float]]:
        """Each step with its median time in seconds. Host nodes are run one at a time for this."""
        timings: list[list[float]] = []
        for _ in range(runs + 1):
            timings.append([])
            self.run(None, feeds, timings[-1])
        alike = [seconds for seconds in timings[1:] if len(seconds) == len(self.steps)]
        return list(zip(self.steps, map(float, np.median(alike, axis=0)), strict=True))

    def _plan_ahead(self) -> None:
        stand_ins = {}
        for name, parameter in self.signature.inputs.items():
            shape: Any = parameter.fixed_shape
            if parameter.dtype is None or shape is None:
                return
            if parameter.default is not None and parameter.default.shape != shape:
                return
            element = np.zeros((), parameter.dtype)
            stand_ins[self._program.inputs[name]] = np.broadcast_to(element, shape)
        self._executor.prepare(stand_ins)


def native_check(model: ir.Model) -> Callable[[ir.Node], bool]:
    """Whether a node of the main graph can run natively, judged by its ops and dtypes.

    Shape arithmetic counts as native. A generator may still refuse an attribute or a rank when it
    sees the shapes; that node then runs on the host.
    """
    reader = Reader(model, contents=False)
    operations = {node: reader.operations(node) for node in model.graph}
    sides = iter(choose_sides([operation for ops in operations.values() for operation in ops]))
    verdicts = {
        node: Side.HOST not in [next(sides) for _ in ops] for node, ops in operations.items()
    }
    return lambda node: verdicts.get(node, False)


def _result(slot: Slot, values: Mapping[Slot, Any]) -> Any:
    if slot.constant is not None:
        return np.array(slot.constant.constant)
    if slot.tensor is not None:
        return np.array(onnx.numpy_helper.to_array(slot.tensor))
    return values[slot] if slot.made_at >= 0 else copy.deepcopy(values[slot])
