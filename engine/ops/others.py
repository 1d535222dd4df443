"""Ops of which little is said: their shapes are as ONNX infers them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from onnx_ir import DataType

from rewrite.engine.ops.call import PRODUCT, Call, InvalidNode, Partial, Trait
from rewrite.engine.ops.drawing import one_element
from rewrite.engine.ops.upgrade import Upgrade

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode


class Inferred(Call):
    def shapes(self) -> None:
        return None


class Random(Call, ops="RandomNormal RandomUniform RandomNormalLike RandomUniformLike Bernoulli"):
    traits = Trait.RANDOM

    def shapes(self) -> list[Partial]:
        self.require(min(self["shape"] or [0]) >= 0)
        return [self.dims() if self.inputs else self["shape"]]


class If(Inferred, ops="If"):
    """The shapes of control flow follow from its subgraphs; see `graph.inference`."""

    traits = Trait.NEVER_ROUNDS
    output_counts = (1, 1, 2)
    drawn_since = 11

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        assert op.captured is not None
        one_element(op, op.x)
        op.captured.dtype.set(DataType.FLOAT)
        for output in op.outputs:
            output.dtype.set(DataType.FLOAT)
            output.like(op.captured)


def _batched_scan(up: Upgrade) -> None:
    raise InvalidNode("its batch axis has no counterpart after opset 8")


def _grid_sample(up: Upgrade) -> None:
    up.set(mode=up.get("mode", "bilinear").removeprefix("bi"))


def _fourier_axis(up: Upgrade) -> None:
    up.set_input(2, up.constant(up.take("axis", 1)))


Inferred.variant("Constant", traits=Trait.NEVER_ROUNDS, passes=0)
Inferred.variant("Loop", traits=Trait.NEVER_ROUNDS, steering=(0,))
Inferred.variant("Scan", traits=Trait.NEVER_ROUNDS, since=9, upgrades={9: _batched_scan})
Inferred.variant("Multinomial", traits=Trait.RANDOM)
Inferred.variant("Compress Unique", traits=Trait.DATA_SHAPED | Trait.NEVER_ROUNDS)
Inferred.variant("BitCast", traits=Trait.CONVERTS)
Inferred.variant("GridSample", since=20, upgrades={20: _grid_sample})
Inferred.variant("DFT", passes=PRODUCT, since=20, upgrades={20: _fourier_axis}, steering=(1, 2))
Inferred.variant("STFT", passes=PRODUCT, steering=(1, 3))
Inferred.variant("BlackmanWindow HammingWindow HannWindow MelWeightMatrix", steering=(0, 1))
Inferred.variant("AffineGrid CenterCropPad Col2Im", steering=(1, 2))
Inferred.variant("DeformConv", passes=PRODUCT, weights=1)
Inferred.variant("Det NonMaxSuppression ReverseSequence TensorScatter")
Inferred.variant("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss GeGLU SwiGLU LogCumSumExp")
Inferred.variant("RegexFullMatch StringConcat StringNormalizer StringSplit TfIdfVectorizer")
