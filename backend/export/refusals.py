"""Says what keeps a model from being compiled: all that a session would leave to ONNX Runtime."""

from collections import defaultdict

import onnx_ir as ir

from rewrite.backend.export.calls import shown
from rewrite.backend.export.interface import TYPES
from rewrite.backend.planning.operations import Operation, Slot
from rewrite.backend.planning.schedule import Schedule
from rewrite.backend.planning.tracing import NATIVE_TYPES, Side, has_kernel
from rewrite.engine.graph.walk import subgraphs
from rewrite.grammar.errors import RewriteError

_MOST_LISTED = 8  # of one cause
_IN_CONSEQUENCE = "it reads a value whose type or rank is unknown"


class NotNative(RewriteError):
    """`causes` has, for each cause, the nodes, inputs and outputs that it holds for."""

    causes: dict[str, list[str]]


def require_native(schedule: Schedule) -> None:
    causes: defaultdict[str, dict[str, None]] = defaultdict(dict)
    operations, trace = schedule.operations, schedule.trace
    types = TYPES if schedule.target.has_halves else TYPES & NATIVE_TYPES
    for name, slot in operations.inputs.items():
        if slot.dtype in types and trace.entering[slot] is None:
            causes["its rank is not declared; --input-shape gives it one"][f"input '{name}'"] = None
    for kind, slots in (("input", operations.inputs), ("output", operations.outputs)):
        for name, slot in slots.items():
            if slot.type is not None and slot.dtype not in types:
                causes[_unheld(slot, schedule)][f"{kind} '{name}'"] = None
    explained = set()
    pairs = list(zip(operations.listed, trace.steps, strict=True))
    for operation, step in sorted(pairs, key=lambda pair: pair[1].side is not Side.HOST):
        if (site := operation.site) in schedule.hosted and site not in explained:
            explained.add(site)
            refusal = schedule.refusals.get(site, "no kernel takes it")
            cause = _cause(operation, schedule, types) if step.side is Side.HOST else refusal
            causes[cause][f"node '{site.name}' ({site.node.op_type})"] = None
    if causes:
        ordered = sorted(causes, key=lambda cause: cause == _IN_CONSEQUENCE)
        raise _refusal({cause: list(causes[cause]) for cause in ordered})


def _cause(operation: Operation, schedule: Schedule, types: frozenset[ir.DataType]) -> str:
    if subgraphs(operation.node):
        return "control flow has no kernel"
    if not has_kernel(operation):
        return f"{'.'.join(filter(None, operation.op))} has no kernel"
    for slot in (*operation.reads, *operation.writes):
        if slot.type is not None and slot.dtype not in types:
            return _unheld(slot, schedule)
    if any(schedule.trace.value(slot) is None for slot in operation.reads):
        return _IN_CONSEQUENCE
    return f"the kernels of {operation.node.op_type} do not take these attributes or operands"


def _unheld(slot: Slot, schedule: Schedule) -> str:
    if slot.dtype is None:
        return "kernels take only tensors, and no sequences, maps or optionals"
    where = f" for {schedule.target.isa}" if slot.dtype in TYPES else ""
    return f"kernels{where} do not take {slot.dtype.name.lower()}"


def _refusal(causes: dict[str, list[str]]) -> NotNative:
    lines = ["the model cannot be compiled, since parts of it need ONNX Runtime:"]
    for cause, places in causes.items():
        lines.append(f"  {shown(cause)}")
        lines += (f"    {shown(place)}" for place in places[:_MOST_LISTED])
        lines += [f"    and {len(places) - _MOST_LISTED:,} more"] * (len(places) > _MOST_LISTED)
    error = NotNative("\n".join(lines))
    error.causes = causes
    return error
