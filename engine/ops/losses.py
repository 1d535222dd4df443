"""Losses of a classifier."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rewrite.engine.ops.drawing import ABSENT, POSITIVE, rank_from
from rewrite.engine.ops.others import Inferred

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode


class Loss(Inferred, ops="NegativeLogLikelihoodLoss"):
    roles = {2: "positive"}

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        rank_from(op.x, 2)
        batch, classes, *others = (size.within(POSITIVE) for size in op.x.dims())
        (labels := op.required(1)).has(batch, *others)
        op.keep_within(labels, 0, classes.get() - 1)
        op.offer("ignore_index", {ABSENT: 2.0, 0: 1.0, 1: 1.0, -100: 0.5})
        for weights in op.given(2):
            weights.has(classes)
        op.y.has(*labels.dims() * (op.offer("reduction", ("mean", "sum", "none")) == "none"))
        for logarithms in op.outputs[1:]:
            logarithms.like(op.x)


Loss.variant("SoftmaxCrossEntropyLoss", output_counts=(1, 1, 2))
