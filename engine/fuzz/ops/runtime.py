"""What ONNX Runtime knows about ops: the schemas of its own, and the kernels that it has."""

from collections import defaultdict
from functools import cache
from typing import Any

import onnx
from onnx.defs import OpSchema

from rewrite.engine.language import schemas
from rewrite.engine.ort import ort

NEWEST = 1 << 30


@cache
def schema_at(name: str, opset: int = NEWEST) -> OpSchema | None:
    """The schema of an op, named as in a rule, in a model of that standard opset."""
    op = schemas.split_op(name)
    return _own_schema(name) if op[0] else schemas.at_opset(op, opset)


@cache
def _own_schema(name: str) -> OpSchema | None:
    theirs = _own_schemas().get(name)
    if theirs is None:
        return None

    def formals(listed: Any) -> list[OpSchema.FormalParameter]:
        return [
            OpSchema.FormalParameter(
                each.name,
                each.typeStr,
                param_option=getattr(OpSchema.FormalParameterOption, each.option.name),
                is_homogeneous=each.isHomogeneous,
            )
            for each in listed
        ]

    attributes = [
        OpSchema.Attribute(key, getattr(OpSchema.AttrType, each.type.name), required=True)
        if each.required or not each._default_value
        else OpSchema.Attribute(key, onnx.AttributeProto.FromString(each._default_value))
        for key, each in theirs.attributes.items()
    ]
    return OpSchema(
        theirs.name,
        theirs.domain,
        theirs.since_version,
        inputs=formals(theirs.inputs),
        outputs=formals(theirs.outputs),
        type_constraints=[
            (each.type_param_str, each.allowed_type_strs, "") for each in theirs.type_constraints
        ],
        attributes=attributes,
    )


@cache
def _own_schemas() -> dict[str, Any]:
    listed = ort.capi._pybind_state.get_all_operator_schema()
    return {f"{each.domain}.{each.name}": each for each in listed if each.domain}


def kernel_types(domain: str, name: str, version: int) -> list[dict[str, list[str]]]:
    """For each CPU kernel of that version of an op, the types that it takes, by type variable."""
    return [types for versions, types in _kernels()[domain, name] if version in versions]


@cache
def _kernels() -> dict[tuple[str, str], list[tuple[range, dict[str, list[str]]]]]:
    found = defaultdict(list)
    for kernel in ort.capi._pybind_state.get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider":
            first, last = kernel.version_range
            # A kernel with no last version serves only the version that it starts at.
            versions = range(first, first + 1 if last >= NEWEST else last + 1)
            found[kernel.domain, kernel.op_name].append((versions, kernel.type_constraints))
    return found
