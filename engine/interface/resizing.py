"""Change sizes that a model fixes: mend the nodes that hold them, and try the result.

No symbols are needed for that. A size that is freed is given a few other numbers instead, and what
then moves or stops fitting shows where the exporter baked it in.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import onnx_ir as ir

from rewrite.engine.graph.annotate import ANNOTATED
from rewrite.engine.graph.finish import finish_model
from rewrite.engine.graph.prepare import inline_functions
from rewrite.engine.graph.walk import dependants_of, nested_nodes
from rewrite.engine.inputs.generation import generate_inputs
from rewrite.engine.interface.baked_sizes import HOLDERS, find_mends
from rewrite.engine.interface.mend import Blocked, Mend, Shapes
from rewrite.engine.interface.trials import Untried, try_rows, try_sizes
from rewrite.engine.ops.upgrade import Upgrade
from rewrite.engine.rewriting.miss import label
from rewrite.grammar.errors import RewriteError

_SMALL_TRIAL = 4  # of `generate_inputs`: no dynamic size is 1
_MORE_ROWS = 7  # no multiple of what other sizes grow by


class Change(NamedTuple):
    input: str
    axis: int
    old: int
    new: int | str | None  # a number, or a dynamic size by its name

    @property
    def is_batch(self) -> bool:
        """Whether the rows along it must not affect each other."""
        return "batch" in str(self.new).lower() or (self.axis == 0 and self.old == 1)


def resize(model: ir.Model, changes: Sequence[Change]) -> tuple[dict[str, str], list[str]]:
    """Returns what was done to each node, and warnings. The declared shapes stay as they are."""
    if any(n.op_type in HOLDERS for f in model.functions.values() for n in nested_nodes(f.graph)):
        inline_functions(model)  # each call may need another mend
    old = _usual_shapes(model)
    original = _declaring(model, old)
    probes = [_changed(old, _probe(changes, larger)) for larger in (True, False)]
    try:
        if batches := [change for change in changes if change.is_batch]:
            more = [(change, change.old * _MORE_ROWS) for change in batches]
            find_mends(model, old, _changed(old, more), rows=True)
        mends = _mends_at_either(model, old, probes)
        mended = {label(node): mend.words for node, mend in mends.items()}
        for node, mend in mends.items():
            mend.edit(Upgrade(node, model.opset_imports[""]))
        model.meta[ANNOTATED] = False
        finish_model(model, prune=False)
        warnings = _try(original, _declaring(model, None), changes, old)
    except Blocked as blocked:
        sizes = ", ".join(
            f"axis {c.axis} of '{c.input}' from {c.old} to {'?' if c.new is None else c.new}"
            for c in changes
        )
        raise RewriteError(f"cannot change {sizes}: {blocked}") from None
    return mended, warnings


def _mends_at_either(model: ir.Model, old: Shapes, probes: list[Shapes]) -> dict[ir.Node, Mend]:
    """A table of positions sets an upper limit to a length, and strides a lower one."""
    try:
        return find_mends(model, old, probes[0])
    except Blocked:
        with suppress(Blocked):
            return find_mends(model, old, probes[1])
        raise


def _try(original: ir.Model, new: ir.Model, changes: Sequence[Change], old: Shapes) -> list[str]:
    try:
        if others := [change for change in changes if not change.is_batch]:
            probes = [_changed(old, _probe(others, larger)) for larger in (True, False)]
            try_sizes(original, new, [_declaring(original, shapes) for shapes in probes])
        if batches := {change.input: change.axis for change in changes if change.is_batch}:
            try_rows(original, new, batches)
    except Untried as why:
        return [f"the model was not tried at its new sizes: {why}"]
    return []


def _usual_shapes(model: ir.Model) -> Shapes:
    """The inputs' shapes, with a number for each size that is dynamic already."""
    shapes = {
        value.name or "": value.shape
        for value in model.graph.inputs
        if value.shape is not None and isinstance(value.type, ir.TensorType)
    }
    fixed = all(isinstance(size, int) and size >= 0 for shape in shapes.values() for size in shape)
    feed = {} if fixed else generate_inputs(model, _SMALL_TRIAL)
    return {
        name: feed[name].shape if name in feed else shape.numpy()
        for name, shape in shapes.items()
        if name in feed or shape.is_static()
    }


def _probe(changes: Sequence[Change], larger: bool) -> Iterable[tuple[Change, int]]:
    """A number for each. Sizes of different names get different ones."""
    ranks: dict[object, int] = {}
    for change in changes:
        if isinstance(change.new, int):
            yield change, change.new
        elif change.is_batch:
            yield change, change.old * _MORE_ROWS
        else:
            rank = ranks.setdefault(change.new or (change.axis, change.old), len(ranks))
            smaller = change.old >> rank + 1
            yield change, change.old * (rank + 2) if larger or smaller < 2 else smaller


def _changed(shapes: Shapes, sizes: Iterable[tuple[Change, int]]) -> Shapes:
    result = {name: list(shape) for name, shape in shapes.items()}
    for change, size in sizes:
        result[change.input][change.axis] = size
    return {name: tuple(shape) for name, shape in result.items()}


def _declaring(model: ir.Model, shapes: Shapes | None) -> ir.Model:
    """A copy whose inputs have these shapes, or any. What follows from them has only a rank."""
    copy = model.clone()
    for value in dependants_of(copy.graph, copy.graph.inputs):
        if shapes is not None and value.graph is copy.graph and value in copy.graph.inputs:
            value.shape = ir.Shape(shapes[value.name]) if value.name in shapes else value.shape
        elif value.shape is not None:
            value.shape = ir.Shape([None] * len(value.shape))
    return copy
