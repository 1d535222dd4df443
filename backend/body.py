"""The little typed graph that kernels are made from: one dispatch, over symbolic sizes.

Nodes are in today's form of their ops, with every attribute spelt out; see `Call.explicit`.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rewrite.engine.graph.symbols import Size, product

Array = NDArray[Any]
Shape = tuple[Size, ...]


@dataclass(frozen=True, eq=False)
class Blocks:
    """A matrix of floats as (code - zero) * scale. So many rows share a scale and a zero."""

    codes: Callable[[], Array]  # uint8, as [row, column]
    bits: int
    rows: int
    scales: Array  # as [block, column]
    zeros: Array  # likewise, or one for all


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor. Values compare by identity, and neighbouring bodies share them."""

    dtype: np.dtype[Any]
    shape: Shape
    constant: Array | None = field(default=None, repr=False)
    name: str = ""  # users' text: for messages only
    # In place of `constant`, for weights that only a matrix product reads.
    blocks: Blocks | None = field(default=None, repr=False)
    # Keep here what is slow to find out about a constant.
    facts: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    @staticmethod
    def of(array: Array, name: str = "") -> "Value":
        return Value(array.dtype, array.shape, array, name=name)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(frozen=True, eq=False)
class Node:
    op: str
    inputs: tuple[Value | None, ...]  # None: an optional input left out
    outputs: tuple[Value, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    call: Any = None  # its entry's `Call`, which has read the inputs that steer it

    def input(self, index: int) -> Value | None:
        """An optional input."""
        return self.inputs[index] if index < len(self.inputs) else None

    def operand(self, index: int) -> Value:
        """A required input."""
        value = self.inputs[index]
        assert value is not None
        return value

    @property
    def output(self) -> Value:
        return self.outputs[0]


@dataclass(frozen=True, eq=False)
class Body:
    """Nodes in order, and those of their results that must reach memory.

    Its kernels run only if some output has elements, and then every input has, but for ops that
    `TAKE_EMPTY` inputs. No node has only constant inputs, except a fill.
    """

    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]

    @cached_property
    def _producers(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    @cached_property
    def operands(self) -> tuple[Value, ...]:
        """All that the body reads from outside, constants too, in order of first use."""
        read = dict.fromkeys(value for node in self.nodes for value in node.inputs)
        return tuple(v for v in read if v is not None and v not in self._producers)

    @cached_property
    def inputs(self) -> tuple[Value, ...]:
        """The operands that are known only at run time."""
        return tuple(value for value in self.operands if value.constant is None)

    def producer(self, value: Value | None) -> Node | None:
        return None if value is None else self._producers.get(value)

    def readers(self, value: Value) -> list[Node]:
        return [node for node in self.nodes if value in node.inputs]

    def replacing(self, node: Node, *nodes: Node) -> "Body":
        at = self.nodes.index(node)
        return Body((*self.nodes[:at], *nodes, *self.nodes[at + 1 :]), self.outputs)

    def part(self, nodes: Iterable[Node]) -> "Body":
        """Some of the nodes as a body, whose outputs are all that the rest or the caller needs."""
        chosen = set(nodes)
        needed = {v for node in self.nodes if node not in chosen for v in node.inputs}
        needed.update(self.outputs)
        kept = tuple(node for node in self.nodes if node in chosen)
        return Body(kept, tuple(v for node in kept for v in node.outputs if v in needed))

    def __str__(self) -> str:
        return "+".join(node.op for node in self.nodes)


def constant_ints(value: Value | None) -> Sequence[int] | None:
    """The elements of a constant such as axes or pads; None if it is absent or not constant."""
    if value is None or value.constant is None:
        return None
    return [int(element) for element in value.constant.ravel()]
