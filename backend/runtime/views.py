"""Ops that move no data: their results are other layouts of their input's memory."""

from dataclasses import dataclass

from rewrite.backend.body import Node, constant_ints
from rewrite.backend.layout import Layout
from rewrite.engine.ops.call import Trait
from rewrite.engine.ops.registry import ENTRIES

_RESHAPES = frozenset(op[1] for op, entry in ENTRIES.items() if Trait.RESHAPES in entry.traits)
VIEWS = _RESHAPES | {"Transpose", "Expand", "Slice", "Split", "Gather"}


@dataclass(frozen=True)
class View:
    offset: int  # in elements, from the input's first
    layout: Layout


def is_view(node: Node) -> bool:
    match node.op:
        case "Slice":
            return all(step > 0 for step in constant_ints(node.input(4)) or ())
        case "Gather":
            index, size = node.operand(1), node.operand(0).shape[node.attrs["axis"]]
            found = constant_ints(index) if index.size == 1 else None
            return found is not None and -size <= found[0] < size
    return node.op in VIEWS


def views_of(node: Node, source: Layout) -> list[View] | None:
    """One view for each output; None if the input must be made row-major first."""
    shape = node.output.shape
    match node.op:
        case "Transpose":
            return [View(0, source.transposed(node.attrs["perm"]))]
        case "Expand":
            return [View(0, source.broadcast(shape))]
        case "Slice":
            return [_sliced(node, source)]
        case "Split":
            axis, start, views = node.attrs["axis"], 0, []
            for part in node.outputs:
                views.append(View(start * source.strides[axis], Layout(part.shape, source.strides)))
                start += part.shape[axis]
            return views
        case "Gather":
            axis, (index,) = node.attrs["axis"], constant_ints(node.operand(1)) or ()
            ones = (0,) * node.operand(1).rank
            strides = (*source.strides[:axis], *ones, *source.strides[axis + 1 :])
            return [View(index % source.shape[axis] * source.strides[axis], Layout(shape, strides))]
    layout = source.reshaped(shape)
    return None if layout is None else [View(0, layout)]


def _sliced(node: Node, source: Layout) -> View:
    starts = constant_ints(node.input(1)) or ()
    axes = constant_ints(node.input(3)) or range(len(starts))
    steps = constant_ints(node.input(4)) or [1] * len(starts)
    offset, strides = 0, list(source.strides)
    for start, axis, step in zip(starts, axes, steps, strict=True):
        size = source.shape[axis]
        offset += slice(start, None).indices(size)[0] * strides[axis]
        strides[axis] *= min(step, size)
    return View(offset, Layout(node.output.shape, tuple(strides)))
