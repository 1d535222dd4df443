"""ScatterND, and NonZero, which finds its indices. Each goes through its elements in order."""

import math
from dataclasses import dataclass

from rewrite.backend.body import Body, Node
from rewrite.backend.codegen.addressing import Arguments, Number, Slot, resolve
from rewrite.backend.codegen.builder import Builder, Frame
from rewrite.backend.codegen.expressions import Refusal
from rewrite.backend.codegen.primitives import combine
from rewrite.backend.codegen.translate import element_type
from rewrite.backend.codegen.types import BOOL, I64, Type
from rewrite.backend.codegen.values import Index
from rewrite.backend.kernel import Kernel, Read, Write
from rewrite.backend.layout import Layout
from rewrite.backend.ops.gather import checked_index
from rewrite.backend.ops.tasks import Layouts, make_kernel
from rewrite.backend.target import Target
from rewrite.engine.graph.symbols import product

COUNT = "NonZero count"  # the op that tells a NonZero's size, before its result has a place
_JOINS = {"none": None, "add": "add", "mul": "mul", "max": "max", "min": "min"}


@dataclass(frozen=True)
class Scattering:
    """Copies the data, and then writes `rows` rows of `width` updates over it."""

    type: Type
    join: str | None
    size: Number
    rows: Number
    width: Number
    limits: tuple[Number, ...]
    tensors: tuple[Slot, ...]  # the data, the indices, the updates and the result

    def emit(self, b: Builder, frame: Frame) -> None:
        data, indices, updates, result = (frame.args[slot.index] for slot in self.tensors)
        size, rows, width = (resolve(frame.args, n) for n in (self.size, self.rows, self.width))
        with b.when(b.compare("!=", data, result)):
            b.memcpy(result, data, size * self.type.itemsize)
        with b.loop(0, rows) as row:
            place: Index = 0
            for n, limit in enumerate(resolve(frame.args, each) for each in self.limits):
                given = b.load(I64, indices, row.index * len(self.limits) + n)
                place = place * limit + checked_index(b, given, limit)
            vector = self.type.x(1 if width == 1 else b.lanes)
            with b.loop(0, width, vector.lanes) as at:
                left = width - at.index
                new = b.load(vector, updates, row.index * width + at.index)
                if self.join:
                    new = combine(self.join, b.load(vector, result, place * width + at.index), new)
                b.store(new, result, place * width + at.index, left)

    def __str__(self) -> str:
        return f"copy the data\nfor each index: check it, {self.join or 'store'}"


def lower_scatter(body: Body, node: Node, layouts: Layouts, target: Target) -> list[Kernel]:
    data, indices, updates = map(node.operand, range(3))
    join, limits, arguments = _JOINS[node.attrs["reduction"]], node.call.indexed(), Arguments()
    if len(body.nodes) > 1 or (join and data.dtype.kind == "b"):
        raise Refusal("ScatterND with other work, or that joins truth values")
    sizes = data.size, product(indices.shape[:-1]), product(data.shape[len(limits) :])
    reads = [Read(value, Layout.dense(value.shape)) for value in (data, indices, updates)]
    write = Write(node.output, Layout.dense(data.shape), (data,))
    size, rows, width = (arguments.number(n, n != 1) for n in sizes)
    recipe = Scattering(
        element_type(data.dtype),
        join,
        size,
        rows,
        width,
        tuple(arguments.number(limit, True) for limit in limits),
        (*map(arguments.add, reads), arguments.add(write)),
    )
    faults = ("an index of ScatterND is out of range",)
    return [make_kernel(node.op, recipe, arguments, target, faults=faults)]


@dataclass(frozen=True)
class Search:
    """Counts the elements that are not zero; given their `count`, it writes their coordinates."""

    type: Type
    sizes: tuple[Number, ...]
    count: Number | None
    data: Slot
    result: Slot

    def emit(self, b: Builder, frame: Frame) -> None:
        data, result = frame.args[self.data.index], frame.args[self.result.index]
        sizes = [resolve(frame.args, size) for size in self.sizes]
        with b.loop(0, math.prod(sizes), carry=[b.index(0)]) as loop:
            (found,), present = loop.carried, b.convert(b.load(self.type, data, loop.index), BOOL)
            if self.count is not None:
                with b.when(present):
                    for axis, place in enumerate(b.unravel(loop.index, sizes)):
                        b.store(
                            b.index(place), result, axis * resolve(frame.args, self.count) + found
                        )
            loop.carried = [found + b.convert(present, I64)]
        if self.count is None:
            b.store(loop.carried[0], result)

    def __str__(self) -> str:
        work = "count it" if self.count is None else "store its place"
        return f"for each element that is not zero: {work}"


def lower_search(body: Body, node: Node, layouts: Layouts, target: Target) -> list[Kernel]:
    x, y, arguments = node.operand(0), node.output, Arguments()
    if len(body.nodes) > 1:
        raise Refusal("NonZero with other work")
    recipe = Search(
        element_type(x.dtype),
        tuple(arguments.number(size, True) for size in x.shape),
        None if node.op == COUNT else arguments.number(y.shape[1], True),
        arguments.add(Read(x, Layout.dense(x.shape))),
        arguments.add(Write(y, Layout.dense(y.shape))),
    )
    return [make_kernel(node.op, recipe, arguments, target)]


KERNELS = {"ScatterND": lower_scatter, "NonZero": lower_search, COUNT: lower_search}
