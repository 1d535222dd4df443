"""The contract between the code that generates kernels and the runtime that calls them.

`rewrite.backend.contraction` and `rewrite.backend.ops` each offer `lower(body, layouts, target)`,
which gives `Unsupported`, or kernels that run in order and write all of `body.outputs`.

It is called once for all sizes, some of which are symbols. It generates no IR and packs nothing.
It chooses the layout of each output, and may ask for another layout of an input, which costs a
copy. So does an output that is not as `layouts` has it, if it has it.
A body that both refuse is split and offered again, piece by piece; a single op that both
refuse runs on the host. Reshapes, transposes, slices, splits and expands are views, and need none.
Among variants for a few rows and for many, those that do not apply have no tasks.

A kernel's module defines

    i32 @kernel(ptr %args, i64 %first_task, i64 %end_task, ptr %scratch)

`args` has one 8-byte slot for each of `Kernel.args`. The kernel does the tasks from `first_task`
up to `end_task` and returns 0, or n to report `Kernel.faults[n - 1]`. Tasks run in any order on
any thread, usually as one contiguous range for each thread. A kernel has ended on all threads
before the next begins. `scratch` is the calling thread's own, and holds nothing on entry.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Literal

from rewrite.backend.body import Array, Value
from rewrite.backend.layout import Layout
from rewrite.backend.sizes import exceeds
from rewrite.engine.graph.symbols import Size

ENTRY = "kernel"
ALIGNMENT = 64  # of every `Write`, `Packed` and scratch; a `Read` is aligned only to its element
SLACK = 64  # bytes after every argument's last element that may be read, but never written


@dataclass(frozen=True)
class Read:
    """The address of a tensor's first element. The runtime copies it if its layout differs."""

    value: Value  # an operand of the body, constant or not, or what an earlier kernel wrote
    layout: Layout


@dataclass(frozen=True)
class Write:
    """The address at which to put a tensor. Gaps in the layout may be overwritten."""

    value: Value  # an output of the body, or a new Value for a later kernel of the same lowering
    layout: Layout
    # Inputs whose elements are each read only just before the same element is written. If one has
    # this layout and element size and nothing else needs it, both arguments get the same address.
    over: tuple[Value, ...] = ()


@dataclass(frozen=True)
class Packed:
    """The address of data derived from constants, made once.

    `key` and the contents of `sources` must determine what `make` returns.
    """

    key: Hashable
    sources: tuple[Value, ...]  # constants
    make: Callable[[], Array]


@dataclass(frozen=True)
class Param:
    """An i64 that is not compiled in, such as a row count or a stride."""

    value: Size


@dataclass(frozen=True)
class Upcoming:
    """The largest `Packed` of the next kernel that has any, to prefetch. Both are 0 if none has."""

    part: Literal["address", "bytes"]


@dataclass(frozen=True)
class Entropy:
    """An i64 that differs from run to run, and from one kernel to the next."""


Arg = Read | Write | Packed | Param | Upcoming | Entropy


@dataclass(frozen=True)
class Kernel:
    name: str  # a short label, such as "conv 3x3 int8"
    # With the target, it must determine the IR. Its repr() names the entry in the kernel cache, so
    # build it of numbers, strings, tuples and frozen dataclasses of those: no sets, no arrays.
    # Keys that are equal, as 1 and 1.0 are, may share their code.
    key: Hashable
    generate: Callable[[], object]  # an llvmlite module or IR text; not called if the cache has it
    args: tuple[Arg, ...]
    loops: Callable[[], str] = str  # the loop nest, for people
    tasks: Size = 1  # 1 keeps the other threads out, which is best under about 3 microseconds
    scratch: Size = 0  # bytes for each thread
    ops: Size = 0  # of the plain algorithm: two for each multiply-add
    integer: bool = False  # whether `ops` count against the int8 peak rather than the float one
    faults: tuple[str, ...] = ()  # such as "an index is out of range"
    features: frozenset[str] = frozenset()  # of `Target.available`, needed beyond the target's own
    # Its inner loops hold nothing for LLVM to hoist, so it gets a few passes and not all of -O2,
    # which halves its compile time.
    hoisted: bool = False


@dataclass(frozen=True)
class Unsupported:
    reason: str


def variants(size: Size, limit: int, small: list[Kernel], large: list[Kernel]) -> list[Kernel]:
    """The `small` kernels where `size` is at most `limit`, and else the `large` ones."""
    beyond = exceeds(size, limit)
    return [
        replace(kernel, tasks=kernel.tasks * chosen, ops=kernel.ops * chosen)
        for kernels, chosen in ((small, 1 - beyond), (large, beyond))
        for kernel in (kernels if chosen != 0 else ())
    ]
