"""How far a quantized model's outputs lie from the float model's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.constants import Array
from rewrite.engine.verify.oracle import CannotRun, Feed
from rewrite.engine.workbench.check.running import Runnable
from rewrite.engine.workbench.check.verify import Step
from rewrite.grammar.errors import RewriteError

MEASURED_SAMPLES = 32

Results = list[list[Any]]  # by sample, then by output


@dataclass(frozen=True)
class Drift:
    """How far one output lies from the float model's, over all samples."""

    relative_l2: float
    max_abs: float
    same_top: float | None  # for class scores: the share of rows whose largest stays so


def spread(samples: Sequence[Feed]) -> Sequence[Feed]:
    return samples[:: -(-len(samples) // MEASURED_SAMPLES)]


def results(model: ir.Model, what: str, samples: Sequence[Feed], step: Step) -> Results:
    found = []
    try:
        runnable = Runnable(model)
        for number, feed in enumerate(samples, 1):
            step(f"running the {what} model: {number}/{len(samples)}")
            found.append(runnable.run(feed))
    except CannotRun as error:
        raise RewriteError(f"ONNX Runtime cannot run the {what} model: {error}") from error
    return found


def drifts(model: ir.Model, want: Results, got: Results) -> dict[str, Drift]:
    """By name, for the outputs that are numbers and have the same shape in both models."""
    found = {}
    for index, output in enumerate(model.graph.outputs):
        pairs = [(a[index], b[index]) for a, b in zip(want, got, strict=True)]
        if all(_comparable(a, b) for a, b in pairs):
            found[output.name or ""] = _drift(pairs)
    return found


def _comparable(a: Any, b: Any) -> bool:
    return isinstance(a, np.ndarray) and a.dtype.kind in "fiub" and a.shape == b.shape


def _drift(pairs: list[tuple[Array, Array]]) -> Drift:
    a, b = (np.concatenate(side, axis=None, dtype=float) for side in zip(*pairs, strict=True))
    finite = np.isfinite(a) & np.isfinite(b)
    gap = np.abs(a[finite] - b[finite])
    same_top = None
    if all(x.ndim == 2 and x.shape[1] > 1 and len(x) for x, _ in pairs):
        same_top = float(np.concatenate([x.argmax(1) == y.argmax(1) for x, y in pairs]).mean())
    whole = float(np.linalg.norm(a[finite])) or 1.0
    return Drift(float(np.linalg.norm(gap)) / whole, float(gap.max(initial=0)), same_top)
