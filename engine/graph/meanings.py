"""What a graph knows of the ops that rule files define. `rewriting.meanings` supplies it."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

import onnx_ir as ir

from rewrite.engine.graph.sizes import Fact, fact_of
from rewrite.engine.ops.call import Call
from rewrite.engine.ops.schemas import Op

if TYPE_CHECKING:
    from rewrite.engine.graph.op_inference import Draft

MEANINGS = "rewrite.meanings"  # the key in the main graph's `meta`, which a clone keeps

Input = tuple[Fact, ir.TensorProtocol | None]  # with its contents, if it is a constant


class Meaning(Protocol):
    outputs: int
    is_pure: bool
    attribute_kinds: Mapping[str, str]

    def infer(
        self, inputs: Sequence[Input | None], attributes: Sequence[ir.Attr], outputs: int
    ) -> "Sequence[Draft]":
        """Raises InvalidNode."""

    def call(self, node: ir.Node, fact: Callable[[ir.Value], Fact] = fact_of) -> Call:
        """As the entry of a standard op gives it."""


def meanings_of(model: ir.Model) -> Mapping[Op, Meaning]:
    meanings: Mapping[Op, Meaning] = model.graph.meta.get(MEANINGS, {})
    return meanings
