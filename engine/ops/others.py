"""Ops of which little is said: their shapes are as ONNX infers them."""

from rewrite.engine.ops.call import Call, Trait


class Inferred(Call):
    def shapes(self) -> None:
        return None


class Constant(Inferred, ops="Constant"):
    """A rule sees its value as any other constant."""

    traits = Trait.NEVER_ROUNDS
    passes = 0


Inferred.variant("GeGLU LogCumSumExp")
