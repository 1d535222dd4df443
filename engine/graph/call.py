"""One use of an op, as the shape and element rules see it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import onnx_ir as ir

from rewrite.engine.graph.sizes import Dims, Fact, Size

# A shape or a vector in which None stands for an entry that nothing is known about.
Partial: TypeAlias = Sequence[Size | None]


class Undecided(Exception):
    """A rule needs something that is not known."""


@dataclass(frozen=True)
class Call:
    op_type: str
    opset: int
    inputs: Sequence[Fact | None]
    attributes: Mapping[str, ir.Attr]
    outputs: int
    floats: Mapping[int, tuple[float, ...]]  # small float constants, by input

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def fact(self, index: int) -> Fact:
        fact = self.inputs[index] if index < len(self.inputs) else None
        if fact is None:
            raise Undecided
        return fact

    def shape(self, index: int = 0) -> Dims:
        shape = self.fact(index).shape
        if shape is None:
            raise Undecided
        return shape

    def elements(self, index: int) -> Dims:
        elements = self.fact(index).elements
        if elements is None:
            raise Undecided
        return elements

    def partial(self, index: int) -> Partial:
        """The elements of a scalar or a vector of known length, known or not."""
        fact = self.fact(index)
        if fact.elements is not None:
            return fact.elements
        match fact.shape:
            case ():
                return [None]
            case (int(length),) if length <= 1024:
                return [None] * length
        raise Undecided

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes[name].value if name in self.attributes else default

    def sizes(self, name: str, index: int) -> Dims | None:
        """A list that is an attribute in old opsets and an input in new ones; None if absent."""
        if name in self.attributes:
            return tuple(self.attributes[name].value)
        return self.elements(index) if self.has(index) else None

    def ints(self, name: str, index: int) -> list[int] | None:
        sizes = self.sizes(name, index)
        return None if sizes is None else [known(size) for size in sizes]


def known(size: Size | None) -> int:
    if not isinstance(size, int):
        raise Undecided
    return size


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Undecided
    return axis % rank
