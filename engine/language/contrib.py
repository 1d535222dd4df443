"""The attributes of ONNX Runtime's own ops, for which ONNX has no schemas."""

from functools import cache
from typing import NamedTuple

import onnx
import onnx_ir as ir

from rewrite.engine.graph.contrib import CONTRIB_DOMAIN
from rewrite.engine.language.patterns import Op
from rewrite.engine.ort import op_schemas


class Formal(NamedTuple):
    kind: str  # such as "INT" or "FLOATS"
    default: ir.Attr | None


def op_names() -> list[str]:
    return [each.name for each in op_schemas() if each.domain == CONTRIB_DOMAIN]


@cache
def formal_attributes(op: Op) -> dict[str, Formal] | None:
    """None for an op that the installed ONNX Runtime does not define."""
    known = op_schemas() if op[0] == CONTRIB_DOMAIN else ()
    if not (versions := [each for each in known if (each.domain, each.name) == op]):
        return None
    newest = max(versions, key=lambda each: each.since_version)
    return {
        name: Formal(formal.type.name, _default(formal._default_value))
        for name, formal in newest.attributes.items()
    }


def _default(serialized: bytes) -> ir.Attr | None:
    if not serialized:
        return None
    return ir.serde.deserialize_attribute(onnx.AttributeProto.FromString(serialized))
