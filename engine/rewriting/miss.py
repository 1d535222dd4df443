"""Why a rule did not fire at a node."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

import onnx_ir as ir

from rewrite.grammar.errors import Span


class Cause(StrEnum):
    OP = "another op"
    INPUTS = "other inputs"
    OUTPUTS = "other outputs"
    UNMENTIONED = "an attribute that the rule does not mention"
    ATTRIBUTE = "another attribute value"
    CONSTANT = "not a constant"
    DTYPE = "another dtype"
    SHAPE = "another shape"
    NAME = "another name"
    LITERAL = "another constant"
    CONFLICT = "one name for two things"
    BOUNDARY = "a boundary"
    FORM = "an older form of the op"
    OPAQUE = "a corner of the op that is not modelled"
    GUARD = "a guard"
    ASSUMPTION = "an assumption that is false"
    DYNAMIC = "a guard that a dynamic size leaves undecided"
    UNKNOWN = "something unknown"
    OVERFLOW = "a constant that overflows"
    OPSET = "too old an opset"
    INVALID = "an invalid result"
    MISMATCH = "a result of another shape or dtype"
    READER = "another reader"
    UNCHANGED = "nothing to change"


@dataclass(frozen=True)
class Miss:
    cause: Cause
    span: Span  # the place in the rule
    node: ir.Node
    words: Callable[[], str]  # read `reason` before the graph changes
    mend: str = ""
    opset: int | None = None  # for Cause.OPSET: the oldest that would do
    blockers: frozenset[ir.Node] = frozenset()  # the nodes that a shorter match must leave out

    @property
    def reason(self) -> str:
        return self.words()


class Refused(Exception):
    """Raised while a replacement is built."""

    def __init__(self, cause: Cause, reason: str, opset: int | None = None) -> None:
        super().__init__(reason)
        self.cause = cause
        self.opset = opset


def label(node: ir.Node) -> str:
    """How messages refer to a node."""
    return f"{node.op_type} '{node.name or node.outputs[0].name}'"
