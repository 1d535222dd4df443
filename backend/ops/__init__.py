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
    generators,
    normalization,
    pooling,
    reduction,
    remap,
    resize,
    scan,
    scatter,
)
from rewrite.backend.ops.elementwise import copy, lower_elementwise
from rewrite.backend.ops.scatter import COUNT
from rewrite.backend.ops.tasks import Layouts
from rewrite.backend.target import Target
from rewrite.engine.ops.call import Undecided

__all__ = ["COUNT", "OPS", "TAKE_EMPTY", "copy", "lower", "lower_elementwise"]

_ANCHORS: dict[str, Callable[[Body, Node, Layouts, Target], list[Kernel]]] = {
    **attention.KERNELS,
    **concat.KERNELS,
    **depth_to_space.KERNELS,
    **dynamic_quantization.KERNELS,
    **gather.KERNELS,
    **generators.KERNELS,
    **normalization.KERNELS,
    **pooling.KERNELS,
    **reduction.KERNELS,
    **remap.KERNELS,
    **resize.KERNELS,
    **scan.KERNELS,
    **scatter.KERNELS,
}
TAKE_EMPTY = frozenset([*concat.KERNELS, *scatter.KERNELS])  # inputs without elements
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
    except Undecided:
        return Unsupported("only the run can tell what steers it")
    return Unsupported(f"no one kernel does {' and '.join(node.op for node in anchors)}")
