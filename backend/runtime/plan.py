"""A stretch of the program, made ready to run natively at one set of shapes."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from rewrite.backend.body import Array, Body
from rewrite.backend.kernel import Kernel
from rewrite.backend.layout import Layout
from rewrite.backend.runtime.program import Slot

ARENA, NUMBER = -2, -1


@dataclass(frozen=True)
class Dispatch:
    """One step of a run."""

    name: str  # of a node of the lowered model
    device: Literal["native", "host"]
    kinds: tuple[str, ...]  # its kernels' labels, or the ops that the host runs


@dataclass(frozen=True)
class CountedDispatch:
    """A dispatch, with what a profile says of it."""

    dispatch: Dispatch
    integer_ops: int = 0
    float_ops: int = 0
    # Only on request, since a kernel's recipes keep the unpacked weights alive.
    kernels: tuple[Kernel, ...] = field(default=(), repr=False)
    bodies: tuple[Body, ...] = field(default=(), repr=False)  # that the kernels were made from


@dataclass(frozen=True)
class Port:
    """Where a tensor that enters or leaves a plan lies in the arena."""

    slot: Slot
    offset: int
    dtype: np.dtype[Any]
    layout: Layout
    # The slots of `Plan.arguments` that point into it, if it may as well lie outside the arena.
    pointers: Array | None = None


@dataclass(frozen=True, eq=False)
class Plan:
    """It holds no address, so another process can take it over."""

    end: int  # the position in the program at which it stops
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    known: dict[Slot, Array]  # outputs that were worked out while planning
    kernels: tuple[str, ...]  # each launch's digest
    launches: Array  # a row for each: its first argument's index, and its tasks
    arguments: Array
    bases: Array  # what each argument is an offset in: an index in `constants`, ARENA or NUMBER
    arena_bytes: int
    scratch_bytes: int  # for each thread
    steps: tuple[CountedDispatch, ...]
    step_of_launch: tuple[int, ...]
    faults: tuple[tuple[str, ...], ...]  # for each launch
    constants: tuple[Array, ...]  # the memory that `arguments` point into
