"""A stretch of the program, made ready to run natively at one set of shapes."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from rewrite.backend.body import Array
from rewrite.backend.kernel import Kernel
from rewrite.backend.layout import Layout
from rewrite.backend.runtime.program import Slot


@dataclass(frozen=True)
class Dispatch:
    """One step of a run."""

    name: str
    device: Literal["native", "host"]
    nodes: tuple[str, ...]  # of the lowered model; several where a kernel takes them together
    kinds: tuple[str, ...]  # its kernels' labels, or the ops that the host runs


@dataclass(frozen=True)
class Step:
    """A dispatch, with what a profile says of it."""

    dispatch: Dispatch
    integer_ops: int = 0
    float_ops: int = 0
    # Only on request, since a kernel's recipes keep the unpacked weights alive.
    kernels: tuple[Kernel, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Port:
    """Where a tensor that enters or leaves a plan lies in the arena."""

    slot: Slot
    offset: int
    dtype: np.dtype[Any]
    layout: Layout
    # The slots of `Plan.arguments` that point into an input, if nothing else needs its place.
    pointers: Array | None = None


@dataclass(frozen=True, eq=False)
class Plan:
    end: int  # the position in the program at which it stops
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    known: dict[Slot, Array]  # outputs that were worked out while planning
    launches: Array  # a row for each kernel: its address, its first argument's index, its tasks
    arguments: Array
    in_arena: Array  # which arguments are offsets in the arena
    arena_bytes: int
    scratch_bytes: int  # for each thread
    steps: tuple[Step, ...]
    step_of_launch: tuple[int, ...]
    faults: tuple[tuple[str, ...], ...]  # for each launch
    constants: tuple[Array, ...]  # the memory that `arguments` point into
