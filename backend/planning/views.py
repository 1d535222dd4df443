"""Ops that move no data: their results are other layouts of their input's memory."""

from dataclasses import dataclass
from itertools import accumulate

from rewrite.backend.body import Node, constant_ints
from rewrite.backend.layout import Layout
from rewrite.engine.graph.symbols import Size
from rewrite.engine.ops.call import Trait
from rewrite.engine.ops.registry import entry_of


@dataclass(frozen=True)
class View:
    offset: Size  # in elements, from the input's first
    layout: Layout


def is_view_op(name: str) -> bool:
    """Whether some of its nodes are views."""
    others = "Transpose", "Expand", "Slice", "Split", "Gather"
    return name in others or Trait.RESHAPES in entry_of(("", name)).traits


def lone_index(node: Node) -> int | None:
    """Of a Gather of one constant index."""
    found = constant_ints(node.input(1)) if node.operand(1).size == 1 else None
    return found[0] if found else None


def is_view(node: Node) -> bool:
    match node.op:
        case "Slice":
            return all(cut.step > 0 for cut in node.call.cuts())
        case "Gather":
            index, size = lone_index(node), node.operand(0).shape[node.attrs["axis"]]
            return index is not None and (not isinstance(size, int) or -size <= index < size)
    return is_view_op(node.op)


def views_of(node: Node, source: Layout) -> list[View] | None:
    """One view for each output; None if the input must be made row-major first."""
    shape = node.output.shape
    match node.op:
        case "Transpose":
            return [View(0, source.transposed(node.attrs["perm"]))]
        case "Expand":
            return [View(0, source.broadcast(shape))]
        case "Slice":
            cuts = list(zip(node.call.cuts(), source.strides, strict=True))
            strides = tuple(stride * (1 if cut.length == 1 else cut.step) for cut, stride in cuts)
            return [View(sum(cut.first * stride for cut, stride in cuts), Layout(shape, strides))]
        case "Split":
            step, axis = source.strides[node.attrs["axis"]], node.attrs["axis"]
            starts = accumulate((part.shape[axis] * step for part in node.outputs), initial=0)
            pairs = zip(starts, node.outputs, strict=False)
            return [View(start, Layout(part.shape, source.strides)) for start, part in pairs]
        case "Gather":
            axis, index = node.attrs["axis"], lone_index(node) or 0
            ones = (0,) * node.operand(1).rank
            strides = (*source.strides[:axis], *ones, *source.strides[axis + 1 :])
            place = index + source.shape[axis] if index < 0 else index
            return [View(place * source.strides[axis], Layout(shape, strides))]
    layout = source.reshaped(shape)
    return None if layout is None else [View(0, layout)]
