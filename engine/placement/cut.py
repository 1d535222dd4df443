"""The cheapest plan for the host and one device, as a minimum cut that SciPy finds."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from rewrite.engine.placement.problem import HOST, Chosen, Problem

_UNITS = 1 << 29  # SciPy counts flow in 32 bits
_ROUNDS = 3
_NEGLIGIBLE = 1e-15  # of the plan's cost


def is_cut(problem: Problem) -> bool:
    """Whether there is one device, and no node has two ways onto it or onto the host."""
    devices = {each.device for options in problem.choices for each in options} - {HOST}
    return len(devices) <= 1 and all(
        len({each.device for each in options}) == len(options) for options in problem.choices
    )


def cheapest(problem: Problem, ceiling: float) -> Chosen:
    """The source's side is the device. Some plan is known that costs less than `ceiling`."""
    count = len(problem.choices)
    source, sink = count, count + 1
    device = max(each.device for options in problem.choices for each in options)
    edges: list[tuple[int, int, float]] = []
    for node, options in enumerate(problem.choices):
        costs = {each.device: each.seconds / len(each.nodes) for each in options}
        gain = costs.get(HOST, np.inf) - costs.get(device, np.inf)
        edges.append((source, node, gain) if gain > 0 else (node, sink, -gain))
        for first in (each.nodes[0] for each in options if each.nodes[0] != node):
            edges += [(node, first, np.inf), (first, node, np.inf)]
    vertices = count + 2
    for tensor in problem.tensors:
        producer, *readers = (sink if n < 0 else n for n in (tensor.producer, *tensor.readers))
        leaves = enters = readers[0]
        if len(readers) > 1:  # each price is paid once, however many readers are cut off
            leaves, enters, vertices = vertices, vertices + 1, vertices + 2
            edges += [(leaves, reader, np.inf) for reader in readers]
            edges += [(reader, enters, np.inf) for reader in readers]
        edges.append((producer, leaves, tensor.leave[device]))
        edges.append((enters, producer, tensor.enter[device]))
    tails, heads, seconds = zip(*edges, strict=True)
    ends = np.array(tails, np.int32), np.array(heads, np.int32)
    capacities = csr_array((np.minimum(seconds, ceiling), ends), shape=(vertices, vertices))
    side = _source_side(capacities, source, sink, ceiling)
    return [
        next(each for each in options if (each.device != HOST) == side[node])
        for node, options in enumerate(problem.choices)
    ]


def _source_side(left: csr_array, source: int, sink: int, ceiling: float) -> NDArray[np.bool_]:
    """Each round sends flow in whole units, and the next takes up what rounding left over."""
    gap = ceiling
    for _ in range(_ROUNDS):
        unit = 2 * gap / _UNITS
        whole = left.copy()
        whole.data = np.clip(left.data / unit, 0, _UNITS)
        whole = whole.astype(np.int32)
        flow = maximum_flow(whole, source, sink).flow
        side = np.zeros(left.shape[0], bool)
        side[breadth_first_order((whole - flow) > 0, source, return_predecessors=False)] = True
        left = left - flow * unit
        gap = float(left[side][:, ~side].sum())
        if gap <= _NEGLIGIBLE * ceiling:
            break
    return side
