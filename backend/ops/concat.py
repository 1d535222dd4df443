"""Concat: each input goes through the body on its own, into its part of the result."""

from dataclasses import dataclass, replace

from rewrite.backend import body as graph
from rewrite.backend.body import Body, Node
from rewrite.backend.codegen.addressing import Arguments, Slot
from rewrite.backend.codegen.builder import Builder, Frame
from rewrite.backend.codegen.expressions import Refusal
from rewrite.backend.codegen.program import Formulas
from rewrite.backend.kernel import Kernel, Param, Write
from rewrite.backend.layout import Layout
from rewrite.backend.ops.anchor_planner import AnchorPlanner
from rewrite.backend.ops.elementwise import Map, flat_space
from rewrite.backend.ops.tasks import Layouts, make_kernel, task_count
from rewrite.backend.sizes import typical
from rewrite.backend.target import Target
from rewrite.engine.graph.symbols import Size

_MOST_INPUTS = 128


@dataclass(frozen=True)
class Concatenation:
    parts: tuple[tuple[Map, Slot], ...]  # the slot has the part's start, in bytes
    result: Slot

    def emit(self, b: Builder, frame: Frame) -> None:
        for mapping, start in self.parts:
            args = list(frame.args)
            args[start.index] = b.offset(args[self.result.index], args[start.index])
            mapping.emit(b, replace(frame, args=args))

    def __str__(self) -> str:
        return "\n".join(str(mapping) for mapping, _ in self.parts)


def lower_concat(body: Body, node: Node, layouts: Layouts, target: Target) -> list[Kernel]:
    (result, *others), axis = body.outputs, node.attrs["axis"]
    inputs = [node.operand(n) for n in range(len(node.inputs))]
    if others or result.shape != node.output.shape:
        raise Refusal("Concat with several results, or broadcast")
    if len(inputs) > _MOST_INPUTS:
        raise Refusal(f"Concat of more than {_MOST_INPUTS} inputs")
    order = AnchorPlanner(body, layouts, target).order(
        max(inputs, key=lambda value: typical(value.size))
    )
    layout = Layout.dense(result.shape, order)
    tasks = task_count(result.size, result.size, target)
    arguments, parts = Arguments(), []
    start: Size = 0
    for value in (each for each in inputs if each.size != 0):
        part = graph.Value(result.dtype, value.shape)
        nodes = body.replacing(node, Node("Identity", (value,), node.outputs)).nodes
        formulas = Formulas(Body((*nodes, Node("Identity", (result,), (part,))), (part,)), [part])
        window = Layout(part.shape, layout.strides)
        space = flat_space(part, order, [window, *formulas.layouts(part.shape, layouts)])
        program = formulas.plan(space, layouts, arguments, {part: window}, in_place=False)
        if program.faults:
            raise Refusal("Concat with an integer division")
        slot = program.stored[0][1].slot
        arguments.items[slot.index] = Param(start * layout.strides[axis] * result.dtype.itemsize)
        parts.append((Map.plan(program, space, arguments, tasks, target), slot))
        start += value.shape[axis]
    recipe = Concatenation(tuple(parts), arguments.add(Write(result, layout)))
    return [make_kernel("concat", recipe, arguments, target, tasks=tasks)]


KERNELS = {"Concat": lower_concat}
