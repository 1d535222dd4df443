"""What a user asks to have changed, and the order in which that is done."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from rewrite.engine.graph.annotate import ANNOTATED
from rewrite.engine.interface.cuts import cut_inputs, cut_outputs
from rewrite.engine.interface.input_shapes import Changes, WantedShapes, set_input_shapes
from rewrite.engine.interface.renames import rename


@dataclass(frozen=True)
class Surgery:
    cut_inputs: Sequence[str] = ()
    cut_outputs: Sequence[str] = ()
    freeze: bool = False
    input_shapes: WantedShapes = field(default_factory=dict)
    renames: Mapping[str, str] = field(default_factory=dict)


def operate(model: ir.Model, surgery: Surgery) -> Changes:
    """In place. Names are those of the model as it came, though a shape may use a new one."""
    old_names = {new: old for old, new in surgery.renames.items()}
    taken = {value.name for value in model.graph.inputs}.union(surgery.cut_inputs)
    shapes = {
        name if name in taken else old_names.get(name, name): sizes
        for name, sizes in surgery.input_shapes.items()
    }
    if surgery.freeze:
        freeze(model)
    if surgery.cut_outputs:
        cut_outputs(model, surgery.cut_outputs, also_keep=[*surgery.cut_inputs, *shapes])
    changes = Changes()
    if surgery.cut_inputs:
        inputs = {value.name for value in model.graph.inputs}
        # The shape of an input that is cut away still decides those at the cut.
        if any(name in inputs and name not in surgery.cut_inputs for name in shapes):
            changes = set_input_shapes(model, {n: shapes.pop(n) for n in [*shapes] if n in inputs})
        cut_inputs(model, surgery.cut_inputs)
    changes += set_input_shapes(model, shapes)
    if surgery.cut_outputs and not surgery.cut_inputs:
        cut_outputs(model, surgery.cut_outputs)
    rename(model, surgery.renames)
    return changes


def freeze(model: ir.Model) -> None:
    """Initializers that callers could override become constants."""
    model.graph.inputs[:] = [value for value in model.graph.inputs if not value.is_initializer()]
    model.meta[ANNOTATED] = False
