"""An anchor as loops over `result[...] += data[...] * weights[...]`, for matching instructions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from rewrite.backend.codegen.types import Type


@dataclass(frozen=True)
class Loop:
    name: str
    extent: int


@dataclass(frozen=True)
class Access:
    """An operand, and how many elements each loop that indexes it steps over."""

    label: str  # for messages, such as "the input"
    element: Type
    strides: Mapping[str, int]


@dataclass(frozen=True)
class Nest:
    """Loops that index `result` are parallel; the others are summed. Weights are packed, so their
    strides say only which loops index them."""

    loops: tuple[Loop, ...]
    result: Access
    data: Access
    weights: Access
    weight_zero: int | None  # the one zero point of all the weights, if it is that simple
    weight_range: Callable[[], tuple[int, int]]  # the least and greatest weight that can occur

    @property
    def parallel(self) -> list[Loop]:
        return [loop for loop in self.loops if loop.name in self.result.strides]

    @property
    def summed(self) -> list[Loop]:
        return [loop for loop in self.loops if loop.name not in self.result.strides]
