"""Which operations go to the host whatever their shapes, and how they gather into runs."""

from collections.abc import Sequence
from enum import Enum, auto

import onnx_ir as ir

from rewrite.backend import contraction, ops
from rewrite.backend.runtime.program import Operation, Slot, is_native_type
from rewrite.backend.runtime.views import VIEWS
from rewrite.engine.ops.call import Trait
from rewrite.engine.ops.registry import entry_of

# What ONNX Runtime can hand to Python and take back.
_PORTABLE = frozenset({ir.DataType.FLOAT16, ir.DataType.STRING})


class Side(Enum):
    NATIVE = auto()  # unless the kernel generators refuse it
    HOST = auto()
    EITHER = auto()  # shape arithmetic and views: no work, so it stays where its neighbours are


def is_pure(operation: Operation) -> bool:
    return operation.form is not None and Trait.RANDOM not in operation.form.entry.traits


def has_native_types(operation: Operation) -> bool:
    slots = (*operation.reads, *operation.writes)
    return all(slot.type is None or is_native_type(slot.type) for slot in slots)


def has_kernel(op: str) -> bool:
    return op in VIEWS or op in ops.OPS or op in contraction.OPS


def choose_sides(operations: Sequence[Operation]) -> list[Side]:
    sides = []
    planned: set[Slot] = set()  # follows from shapes and constants alone
    bound_until = -1
    for position, operation in enumerate(operations):
        op = operation.proto.op_type
        for slot in operation.writes:
            if not _is_portable(slot.type) and slot.last_use < len(operations):
                bound_until = max(bound_until, slot.last_use)
        if position <= bound_until or not is_pure(operation) or not has_native_types(operation):
            sides.append(Side.HOST)
        elif Trait.MEASURES in entry_of(("", op)).traits or all(
            s.is_constant or s in planned for s in operation.reads
        ):
            planned.update(operation.writes)
            sides.append(Side.EITHER)
        elif operation.call.on_host or not has_kernel(op):
            sides.append(Side.HOST)
        else:
            sides.append(Side.EITHER if op in VIEWS and op != "Gather" else Side.NATIVE)
    return sides


def host_run_end(sides: Sequence[Side], start: int) -> int:
    """Where the host stops, once it has been given the operation at `start`."""
    end = start + 1
    for position in range(end, len(sides)):
        if sides[position] is Side.NATIVE:
            break
        if sides[position] is Side.HOST:
            end = position + 1
    return end


def next_cut(operations: Sequence[Operation], start: int, end: int) -> int:
    """The first place up to `end` where one call ends and a host run may end too."""
    reach = start
    for position in range(start, end):
        if position > reach and operations[position].call is not operations[position - 1].call:
            return position
        bound = (slot for slot in operations[position].writes if not _is_portable(slot.type))
        reach = max([reach, *(slot.last_use for slot in bound)])
    return end


def _is_portable(kind: ir.TypeProtocol | None) -> bool:
    """Values such as bfloat16 and int4 have no numpy form, so they stay within one host run."""
    dtype = None if kind is None else kind.dtype
    return dtype is None or dtype in _PORTABLE or is_native_type(ir.TensorType(dtype))
