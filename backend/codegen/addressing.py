"""How a kernel finds its arguments, and a tensor's elements from its loop coordinates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Generic, TypeVar

from rewrite.backend.body import Shape
from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.kernel import Arg, Param
from rewrite.backend.layout import Layout
from rewrite.engine.graph.symbols import Size, Symbol, product

Groups = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Slot:
    """One of a kernel's arguments."""

    index: int


Number = int | Slot
"""A size or a stride: compiled in, or passed at run time."""


class Arguments:
    """Collects `Kernel.args` while a kernel is planned."""

    def __init__(self) -> None:
        self.items: list[Arg] = []

    def add(self, arg: Arg) -> Slot:
        self.items.append(arg)
        return Slot(len(self.items) - 1)

    def number(self, value: Size, passed: bool = False) -> Number:
        """With `passed`, not even a fixed number is compiled in, so that kernels are shared."""
        return self.add(Param(value)) if passed or isinstance(value, Symbol) else value


Plan = TypeVar("Plan")


class Parameters(Generic[Plan]):
    """The symbols of a plan, which is a frozen dataclass, as the first arguments of its kernel."""

    def __init__(self, plan: Plan) -> None:
        slots: dict[Symbol, Slot] = {}
        self.key = _mapped(plan, Symbol, lambda size: slots.setdefault(size, Slot(len(slots))))
        self.args = tuple(map(Param, slots))

    def bound(self, args: Sequence[Value]) -> tuple[Plan, Sequence[Value]]:
        """The plan with a value for each symbol, and the other arguments."""
        return _mapped(self.key, Slot, lambda slot: args[slot.index]), args[len(self.args) :]


def _mapped(part: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    if isinstance(part, kind):
        return change(part)
    if type(part) is tuple:
        return tuple(_mapped(each, kind, change) for each in part)
    if not getattr(part, "has_sizes", False):
        return part
    changed = {each.name: _mapped(getattr(part, each.name), kind, change) for each in fields(part)}
    return replace(part, **changed)


def resolve(slots: Sequence[Value], number: Number) -> Index:
    return number if isinstance(number, int) else slots[number.index]


@dataclass(frozen=True)
class Walk:
    """For each loop coordinate, the strides of the runs of axes that it counts through.

    Usually that is one run. If there are more, `sizes` says how to take the coordinate apart.
    """

    strides: tuple[tuple[Number, ...], ...]
    sizes: tuple[tuple[Number, ...], ...]

    @property
    def step(self) -> Number:
        """From one lane of a vector to the next."""
        return self.strides[-1][-1]

    def offset(self, b: Builder, slots: Sequence[Value], coordinates: Sequence[Index]) -> Index:
        total: Index = 0
        for coordinate, strides, sizes in zip(coordinates, self.strides, self.sizes, strict=True):
            parts = b.unravel(coordinate, [0, *(resolve(slots, size) for size in sizes)])
            for part, stride in zip(parts, strides, strict=True):
                if stride != 0:
                    total = total + part * resolve(slots, stride)
        return total


@dataclass(frozen=True)
class Space:
    """A shape and the loops over it: each counts through a group of axes, the vector loop last."""

    shape: Shape
    groups: Groups

    @property
    def extents(self) -> list[Size]:
        return [product(self.shape[axis] for axis in group) for group in self.groups]

    @property
    def order(self) -> list[int]:
        """All axes, from outermost to innermost."""
        listed = [axis for group in self.groups for axis in group]
        return [axis for axis in range(len(self.shape)) if axis not in listed] + listed

    def sizes(self, arguments: Arguments) -> tuple[Number, ...]:
        return tuple(map(arguments.number, self.extents))

    def runs(self, layout: Layout, group: Sequence[int]) -> list[tuple[list[int], Size]]:
        """The group's axes in runs that step evenly through `layout`, each with its stride."""
        runs: list[tuple[list[int], Size]] = []
        for axis in group:
            size, stride = self.shape[axis], layout.strides[axis]
            if runs and (size == 1 or runs[-1][1] == size * stride):
                runs[-1] = [*runs[-1][0], axis], runs[-1][1] if size == 1 else stride
            elif size != 1:
                runs.append(([axis], stride))
        return runs or [([], 0)]

    def walk(self, layout: Layout, arguments: Arguments) -> Walk:
        """`layout` must have this space's shape."""
        strides, sizes = [], []
        for group in self.groups:
            runs = self.runs(layout, group)
            strides.append(tuple(arguments.number(step) for _, step in runs))
            inner = Space(self.shape, tuple(tuple(axes) for axes, _ in runs[1:]))
            sizes.append(inner.sizes(arguments))
        return Walk(tuple(strides), tuple(sizes))


def merged_axes(order: Sequence[int], layouts: Sequence[Layout]) -> Groups:
    """Join neighbours in `order` that all layouts step through evenly. Axes of size 1 vanish."""
    groups: list[tuple[int, ...]] = []
    shape = layouts[0].shape
    for axis in order:
        if shape[axis] == 1:
            continue
        if groups and all(
            each.strides[groups[-1][-1]] == each.strides[axis] * shape[axis] for each in layouts
        ):
            groups[-1] += (axis,)
        else:
            groups.append((axis,))
    return tuple(groups)
