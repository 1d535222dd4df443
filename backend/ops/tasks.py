"""The split of work into tasks, and the `Kernel` that a recipe becomes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from rewrite.backend import body as graph
from rewrite.backend.codegen.addressing import Arguments, Slot
from rewrite.backend.codegen.builder import Builder, Frame
from rewrite.backend.codegen.program import Program
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.kernel import Kernel, Param
from rewrite.backend.layout import Layout
from rewrite.backend.sizes import exceeds
from rewrite.backend.target import Target
from rewrite.engine.graph.symbols import Size, maximum, minimum

Layouts = Mapping[graph.Value, Layout]

_LEAST_SHARED = 24_000  # element operations, about 3 microseconds
_TASKS_A_THREAD = 4


class Recipe(Protocol):
    """A frozen dataclass of all that a kernel's IR depends on. Its str() is the loop nest."""

    def emit(self, b: Builder, frame: Frame) -> None: ...

    def __hash__(self) -> int: ...


@dataclass(frozen=True)
class Share:
    """Units of work, dealt evenly to the tasks. Neither count is compiled in."""

    units: Slot
    tasks: Slot

    @staticmethod
    def of(arguments: Arguments, units: Size, tasks: Size) -> "Share":
        return Share(arguments.add(Param(units)), arguments.add(Param(tasks)))

    def bounds(self, frame: Frame) -> tuple[Value, Value]:
        units, tasks = frame.args[self.units.index], frame.args[self.tasks.index]
        return frame.first * units // tasks, frame.end * units // tasks

    @contextmanager
    def each(self, b: Builder, frame: Frame, sizes: Sequence[Index]) -> Iterator[list[Index]]:
        """Loop over this call's units, as coordinates in a grid of `sizes`."""
        with b.loop(*self.bounds(frame)) as loop:
            yield b.unravel(loop.index, sizes)

    def pieces(
        self,
        b: Builder,
        frame: Frame,
        sizes: Sequence[Index],
        length: int,
        visit: Callable[[tuple[Index, ...], Index], object],
    ) -> None:
        """With units that cut the last size into pieces, visit each one's origin and length."""
        *outer, width = sizes
        count = (width + length - 1) // length
        with self.each(b, frame, [*outer, count]) as (*row, piece):
            if isinstance(count, int) and count == 1:
                visit((*row, 0), width)
            else:
                start = piece * length
                visit((*row, start), b.minimum(b.index(width - start), length))


def task_count(units: Size, cost: Size, target: Target) -> Size:
    """`cost` counts operations on elements."""
    if target.threads == 1:
        return 1
    most = 1 + exceeds(cost, _LEAST_SHARED - 1) * (_TASKS_A_THREAD * target.threads - 1)
    return minimum(maximum(units, 1), most)


def make_kernel(
    name: str, recipe: Recipe, arguments: Arguments, target: Target, **details: Any
) -> Kernel:
    args = tuple(arguments.items)

    def generate() -> str:
        b = Builder(target)
        with b.kernel(args) as frame:
            recipe.emit(b, frame)
        return b.module()

    return Kernel(name, recipe, generate, args, recipe.__str__, **details)


def lanes_for(target: Target, *programs: Program) -> int:
    """A register's worth of bytes or shorts if nothing is wider; else as many as it has floats."""
    widest = max(step.type.itemsize for program in programs for step in program.steps)
    return target.vector_bytes // min(widest, 4)


def unroll_for(program: Program) -> int:
    """Four vectors fill a packed store, and hide a short program's loop overhead."""
    packs = any(program.steps[number].op in ("quantize", "lookup") for number, _ in program.stored)
    return 4 if packs or len(program.steps) <= 24 else 1
