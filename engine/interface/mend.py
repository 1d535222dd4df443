"""What mending one node works with, and gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.constants import Array, array_of, tensor_from
from rewrite.engine.graph.extract import extract
from rewrite.engine.graph.inference import Scope
from rewrite.engine.graph.sizes import Dims, Fact, fact_of, tensor_fact
from rewrite.engine.graph.walk import sources_of
from rewrite.engine.ops.upgrade import Upgrade
from rewrite.engine.rewriting.miss import label
from rewrite.engine.verify.oracle import CannotRun, Oracle

Shapes: TypeAlias = Mapping[str | None, tuple[int, ...]]  # of a model's inputs


class Blocked(Exception):
    """The sizes cannot be changed."""

    @staticmethod
    def by(node: ir.Node, why: str) -> "Blocked":
        return Blocked(f"{label(node)} prevents it: {why}")


@dataclass(frozen=True)
class Mend:
    words: str
    edit: Callable[[Upgrade], None]
    # What inference is to take for granted until the edit is made.
    inputs: Mapping[ir.Value, Fact] = field(default_factory=dict)
    result: Dims | None = None


@dataclass(frozen=True)
class Worlds:
    """A model's values, at the old sizes of its inputs and at the new."""

    model: ir.Model
    old: Scope
    new: Scope
    varying: set[ir.Value]  # all that depend on any input

    def shapes(self, value: ir.Value | None) -> tuple[Dims, Dims]:
        """Both are empty if the rank is unknown, or not the same."""
        old, new = (value and scope.fact(value).shape for scope in (self.old, self.new))
        return (old, new) if old and new and len(old) == len(new) else ((), ())

    def moved(self, value: ir.Value | None) -> dict[int, tuple[int, int]]:
        """The old and the new size of each axis that is known to change."""
        pairs = enumerate(zip(*self.shapes(value), strict=True))
        return {at: (a, b) for at, (a, b) in pairs if type(a) is int and type(b) is int and a != b}

    def contents(self, value: ir.Value) -> Array | None:
        """Of a value that is computed from constants, and from sizes that stay fixed."""
        if (data := array_of(value)) is not None:
            return data
        sizes: dict[ir.Value, Array] = {
            each: np.array(fact.elements, each.dtype and each.dtype.numpy()).reshape(fact.shape)  # type: ignore[arg-type]
            for each in sources_of([value])
            if each in self.varying and (fact := fact_of(each)).elements is not None
            if fact == self.new.fact(each) and all(type(n) is int for n in fact.elements)
        }
        if value in sizes:
            return sizes[value]
        needed = [each for each in sources_of([value], stop=sizes) if each not in sizes]
        if any(each.is_graph_input() for each in needed):
            return None
        nodes = dict.fromkeys(filter(None, (each.producer() for each in needed)))
        part = extract(self.model, list(nodes), [value])
        named = {each.name: data for each, data in sizes.items()}
        try:
            return Oracle(part).run({v.name or "": named[v.name] for v in part.graph.inputs})[0]
        except CannotRun:
            return None


def vector(numbers: object) -> Fact:
    return tensor_fact(tensor_from(np.array(numbers, np.int64)))


def size_of(edit: Upgrade, value: ir.Value, axis: int) -> ir.Value:
    """Nodes that give a size at run time, as a vector of one."""
    return entry_of(edit, edit.before("Shape", [value]), axis)


def entry_of(edit: Upgrade, entries: ir.Value, at: int) -> ir.Value:
    return edit.before("Gather", [entries, edit.constant([at])])


def scaled(edit: Upgrade, size: ir.Value, above: int, below: int) -> ir.Value:
    common = int(np.gcd(above, below))
    for op, number in (("Mul", above // common), ("Div", below // common)):
        size = size if number == 1 else edit.before(op, [size, edit.constant([number])])
    return size
