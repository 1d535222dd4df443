"""The little typed graph that kernels are made from: one dispatch, at concrete shapes.

Nodes are standard ONNX ops, always in the newest opset's form:

- what was once an attribute (Clip's bounds, a reduction's axes, Pad's pads) is a constant input;
- attributes have their defaults filled in; strings are `str`, lists are tuples;
- `axis` is not negative, and Transpose has its `perm`;
- convolutions and pools have explicit `kernel_shape`, `strides`, `dilations` and `pads`,
  and no `auto_pad`;
- Softmax and LogSoftmax work along one axis.
"""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor. Values compare by identity, and neighbouring bodies share them."""

    dtype: np.dtype[Any]
    shape: Shape
    constant: Array | None = field(default=None, repr=False)
    # The axes whose sizes may differ in a later run. A kernel that takes them, and the strides
    # that follow from them, as `Param`s is compiled once for all sizes.
    varying: frozenset[int] = frozenset()
    name: str = ""  # users' text: for messages only
    # Lives as long as the session's constant. Keep here what is slow to find out about it.
    facts: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    @staticmethod
    def of(array: Array, name: str = "") -> "Value":
        return Value(array.dtype, array.shape, array, name=name)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(frozen=True, eq=False)
class Node:
    op: str
    inputs: tuple[Value | None, ...]  # None: an optional input left out
    outputs: tuple[Value, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)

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

    No value is empty, and no node has only constant inputs, except a DequantizeLinear or a fill.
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

    @cached_property
    def structure(self) -> Hashable:
        """Ops, attributes, dtypes and wiring, for a kernel's key. No shapes, no contents."""
        numbers = {value: n for n, value in enumerate((*self.operands, *self._producers))}
        return (
            tuple((value.dtype.str, value.constant is None) for value in numbers),
            tuple(
                (
                    node.op,
                    tuple(None if value is None else numbers[value] for value in node.inputs),
                    tuple((name, _plain(attr)) for name, attr in sorted(node.attrs.items())),
                )
                for node in self.nodes
            ),
            tuple(numbers[value] for value in self.outputs),
        )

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


def _plain(attr: Any) -> Hashable:
    if isinstance(attr, np.ndarray):
        return attr.dtype.name, attr.shape, attr.tobytes()
    return repr(attr)
