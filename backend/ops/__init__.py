"""Kernels for all but convolutions and matrix products."""

from collections.abc import Callable, Sequence

from rewrite.backend.body import Body, Node
from rewrite.backend.codegen.expressions import Refusal
from rewrite.backend.codegen.translate import ELEMENTWISE
from rewrite.backend.kernel import Kernel, Unsupported
from rewrite.backend.ops import (
    attention,
    concat,
    depth_to_space,
    dynamic_quantization,
    gather,
    normalization,
    pooling,
    reduction,
    remap,
    resize,
    scan,
)
from rewrite.backend.ops.elementwise import copy, lower_elementwise
from rewrite.backend.ops.tasks import Layouts
from rewrite.backend.target import Target

__all__ = ["OPS", "copy", "lower"]

_ANCHORS: dict[str, Callable[[Body, Node, Layouts, Target], list[Kernel]]] = {
    **dict.fromkeys(reduction.OPS, reduction.lower_reduction),
    **dict.fromkeys(("Softmax", "LogSoftmax"), normalization.lower_softmax),
    **dict.fromkeys(normalization.NORMALIZATIONS, normalization.lower_normalization),
    **dict.fromkeys(("MaxPool", "AveragePool"), pooling.lower_pool),
    **dict.fromkeys(("Gather", "GatherElements", "GatherND"), gather.lower_gather),
    **dict.fromkeys(remap.OPS, remap.lower_remap),
    **dict.fromkeys(("ArgMax", "ArgMin"), scan.lower_search),
    **dict.fromkeys(depth_to_space.OPS, depth_to_space.lower_block_move),
    "Attention": attention.lower_attention,
    "Concat": concat.lower_concat,
    "Resize": resize.lower_resize,
    "CumSum": scan.lower_cumulative_sum,
    "DynamicQuantizeLinear": dynamic_quantization.lower_dynamic_quantization,
}
OPS = ELEMENTWISE | frozenset(_ANCHORS)


def lower(body: Body, layouts: Layouts, target: Target) -> Sequence[Kernel] | Unsupported:
    """Kernels for at most one anchor, with any elementwise work before and after it."""
    anchors = [node for node in body.nodes if node.op not in ELEMENTWISE]
    try:
        match anchors:
            case []:
                return lower_elementwise(body, layouts, target)
            case [anchor] if anchor.op in OPS:
                return _ANCHORS[anchor.op](body, anchor, layouts, target)
    except Refusal as refusal:
        return Unsupported(str(refusal))
    return Unsupported(f"no one kernel does {' and '.join(node.op for node in anchors)}")
