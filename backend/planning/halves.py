"""Kernels that read float16 where it lies, and write a cache so, which spares it two copies."""

from collections.abc import Callable, Sequence

import numpy as np

from rewrite.backend import contraction
from rewrite.backend.body import Body, Node, Value
from rewrite.backend.kernel import Kernel, Unsupported
from rewrite.backend.planning.operations import Site
from rewrite.backend.planning.schedule import Schedule

_HALF = np.dtype(np.float16)

Lower = Callable[[Body], Sequence[Kernel] | Unsupported]


def on_halves(body: Body, site: Site, schedule: Schedule, lower: Lower) -> Sequence[Kernel] | None:
    """None if the body touches no such tensor, or no kernel takes it with the casts."""
    read = {value: half for value in body.inputs if (half := schedule.half_of(value))}
    joined = {node.output for node in body.nodes if node.op == "Concat"} & schedule.half_outputs
    written = {value: Value(_HALF, value.shape) for value in body.outputs if value in joined}
    if not (read or written) or any(node.op in contraction.OPS for node in body.nodes):
        return None
    nodes = [Node("Cast", (half,), (value,)) for value, half in read.items()]
    nodes += [*body.nodes, *(Node("Cast", (value,), (half,)) for value, half in written.items())]
    kernels = lower(Body(tuple(nodes), tuple(written.get(value, value) for value in body.outputs)))
    if isinstance(kernels, Unsupported):
        return None
    for value, half in written.items():
        schedule.keep_narrow(value, half, site)
    return kernels
