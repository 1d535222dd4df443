"""How far a quantized model's outputs lie from the float model's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from rewrite.engine.verify.distance import measure
from rewrite.engine.verify.models import Progress
from rewrite.engine.verify.oracle import CannotRun, Feed, Oracle
from rewrite.grammar.errors import RewriteError

FAR_OFF = 0.1  # in relative L2; twice what the usual image networks lose
MEASURED_SAMPLES = 32

Results = list[list[Any]]  # by sample, then by output


@dataclass(frozen=True)
class Drift:
    """How far one output lies from the float model's, over all samples."""

    relative_l2: float | None  # none if it has another shape, or does not stay finite
    max_abs: float | None
    same_top: float | None  # for class scores: the share of rows whose largest stays so
    far_off: bool


def spread(samples: Sequence[Feed]) -> Sequence[Feed]:
    return samples[:: -(-len(samples) // MEASURED_SAMPLES)]


def results(model: ir.Model, what: str, samples: Sequence[Feed], step: Progress) -> Results:
    found = []
    try:
        oracle = Oracle(model)
        for number, feed in enumerate(samples, 1):
            step(f"running the {what} model: {number}/{len(samples)}")
            found.append(oracle.run(feed))
    except CannotRun as error:
        raise RewriteError(f"ONNX Runtime cannot run the {what} model: {error}") from error
    return found


def drifts(model: ir.Model, want: Results, got: Results) -> dict[str, Drift]:
    names = (value.name or "" for value in model.graph.outputs)
    columns = zip(names, zip(*want, strict=True), zip(*got, strict=True), strict=True)
    return {name: _drift(old, new) for name, old, new in columns}


def _drift(old: Sequence[Any], new: Sequence[Any]) -> Drift:
    error, same_top = measure(list(old), list(new)), None
    if error.problem:
        return Drift(None, None, None, far_off=True)
    if isinstance(old[0], np.ndarray) and old[0].dtype.kind in "fiub":
        error = measure(np.concatenate(old, axis=None), np.concatenate(new, axis=None))
        if all(x.ndim == 2 and x.shape[1] > 1 and len(x) for x in old):
            tops = (np.concatenate([x.argmax(1) for x in side]) for side in (old, new))
            same_top = float(np.equal(*tops).mean())
    return Drift(error.l2, error.absolute, same_top, error.l2 > FAR_OFF)
