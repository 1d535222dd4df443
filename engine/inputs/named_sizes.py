"""Inputs in which two dynamic sizes of one name differ. ONNX Runtime does not refuse those."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.annotate import infer_shapes
from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.sizes import Size, Symbol, shape_of

MAX_CHANGES = 16


def sizes_apart(model: ir.Model, feed: Mapping[str, Array], least: int = 0) -> str:
    """Words for two sizes that the rules take to be equal, and that differ in `feed`; or ""."""
    infer_shapes(model)
    settled: dict[Size, tuple[int, str | None]] = {}
    for value in model.graph.inputs:
        shape = getattr(feed.get(value.name or ""), "shape", ())
        for size, actual in zip(shape_of(value) or (), shape, strict=False):
            first, where = settled.setdefault(size, (actual, value.name))
            if first != actual and min(first, actual) >= least and isinstance(size, Symbol):
                return (
                    f"input '{value.name}' has {size} = {actual}, but input '{where}' has {first}"
                )
    return ""


def with_one_size_changed(
    model: ir.Model, feeds: Sequence[Mapping[str, Array]]
) -> Iterator[Mapping[str, Array]]:
    """The smallest of `feeds`, with each size that shares its name, in turn, made larger or 1."""
    axes = [
        (value.name or "", axis, dim.value)
        for value in model.graph.inputs
        if type(value.type) is ir.TensorType and value.const_value is None
        for axis, dim in enumerate(value.shape or ())
        if not isinstance(dim, int)
    ]
    counts = Counter(size for _, _, size in axes)
    shared = [(name, axis) for name, axis, size in axes if counts[size] > 1]
    fit = [feed for feed in feeds if all(feed[name].shape[axis] > 1 for name, axis in shared)]
    if fit:
        feed = min(fit, key=lambda each: sum(each[name].size for name, _ in shared))
        for name, axis in itertools.islice(shared, MAX_CHANGES):
            for size in (feed[name].shape[axis] + 1, 1):
                yield {**feed, name: np.take(feed[name], np.arange(size), axis, mode="wrap")}
