"""The elementwise work after an anchor, done on its accumulators before they leave registers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rewrite.backend.body import Body, Value
from rewrite.backend.codegen import values
from rewrite.backend.codegen.addressing import Arguments, Space
from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.emitter import Emitter, Row
from rewrite.backend.codegen.expressions import Refusal
from rewrite.backend.codegen.program import Formulas, Program
from rewrite.backend.kernel import Arg, Unsupported
from rewrite.backend.layout import Layout

__all__ = ["Emitter", "Row", "Tail", "plan_tail"]


@dataclass(frozen=True)
class Tail:
    args: tuple[Arg, ...]  # the Writes come last
    key: Program

    def bind(self, b: Builder, slots: Sequence[values.Value]) -> Emitter:
        """`slots` starts with the values of `args`."""
        return Emitter(b, self.key, slots)

    def __str__(self) -> str:
        return str(self.key)


def plan_tail(
    body: Body,
    source: Value,
    layout: Layout,
    layouts: Mapping[Value, Layout],
    axes: Sequence[Sequence[int]],
    outputs: Sequence[Value] | None = None,
) -> Tail | Unsupported:
    """Plan how `outputs`, by default the body's, are made from `source` and stored in `layout`.

    `axes` has a group of the source's axes for each loop coordinate, the vector loop's last.
    """
    outputs = body.outputs if outputs is None else outputs
    space = Space(source.shape, tuple(map(tuple, axes)))
    arguments = Arguments()
    try:
        formulas = Formulas(body, outputs, [source])
        program = formulas.plan(space, layouts, arguments, dict.fromkeys(outputs, layout))
    except Refusal as refusal:
        return Unsupported(str(refusal))
    if program.faults:
        return Unsupported("a tail can't report an integer division by zero")
    return Tail(tuple(arguments.items), program)
