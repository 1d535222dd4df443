"""The schemas of ONNX's ops and of ONNX Runtime's own, and the kernels that it has for them."""

from collections import defaultdict
from functools import cache
from typing import Any, TypeAlias

import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from rewrite.engine.ort import op_schemas, ort

Op: TypeAlias = tuple[str, str]  # the domain and the name

CONTRIB_DOMAIN = "com.microsoft"
STRAYS = (("", "SimplifiedLayerNormalization"),)  # its own too, though in ONNX's domain
NEWEST = 1 << 30  # as an opset


def split_op(text: str) -> Op:
    domain, _, name = text.rpartition(".")
    return "" if domain == "ai.onnx" else domain, name


@cache
def histories() -> dict[Op, list[OpSchema]]:
    found: dict[Op, list[OpSchema]] = defaultdict(list)
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        found[schema.domain, schema.name].append(schema)
    return dict(found)


def history(op: Op) -> list[OpSchema]:
    """Every version of `op`, oldest first; empty for an op that ONNX does not define."""
    return histories().get(op, [])


@cache
def at_opset(op: Op, opset: int | None) -> OpSchema | None:
    return next((s for s in reversed(history(op)) if s.since_version <= (opset or 0)), None)


def today(op: Op) -> OpSchema | None:
    return at_opset(op, NEWEST)


@cache
def described(op: Op, opset: int = NEWEST) -> OpSchema | None:
    """ONNX's schema, or for one of its own ops, ONNX Runtime's."""
    theirs = contrib_ops(op[0]).get(op[1]) if op[0] == CONTRIB_DOMAIN or op in STRAYS else None
    if theirs is None:
        return at_opset(op, opset)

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
        OpSchema.Attribute(key, getattr(OpSchema.AttrType, each.type.name), required=each.required)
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
def contrib_ops(domain: str = CONTRIB_DOMAIN) -> dict[str, Any]:
    listed = sorted(op_schemas(), key=lambda each: each.since_version)
    return {each.name: each for each in listed if each.domain == domain}


@cache
def attributes_of(schema: OpSchema) -> dict[str, OpSchema.Attribute]:
    """`schema.attributes`, which ONNX would otherwise build anew at each read."""
    return dict(schema.attributes)


def attribute_kind(formal: OpSchema.Attribute) -> str:
    """Such as "INT" or "FLOATS"."""
    return formal.type.name  # type: ignore[attr-defined, no-any-return]  # ONNX's stub lacks it


@cache
def defaults_of(schema: OpSchema) -> dict[str, Any]:
    """Every attribute's default, or None."""
    return {
        name: plain(ir.serde.deserialize_attribute(each.default_value))
        if each.default_value.type
        else None
        for name, each in attributes_of(schema).items()
    }


def plain(attribute: ir.Attr) -> Any:
    """A number, a string, a tuple of those, an array or a graph."""
    value = attribute.value
    if attribute.type is ir.AttributeType.TENSOR:
        return value.numpy()
    return tuple(value) if type(value) is list else value


@cache
def formal_input(schema: OpSchema, position: int) -> tuple[str, frozenset[ir.DataType]]:
    """The type variable of an input, and the element types that it allows."""
    formal = schema.inputs[min(position, len(schema.inputs) - 1)]
    names = {text.removeprefix("tensor(").removesuffix(")") for text in formal.types}
    return formal.type_str, frozenset(each for each in ir.DataType if each.name.lower() in names)


@cache
def input_name(schema: OpSchema, position: int) -> str:
    return schema.inputs[min(position, len(schema.inputs) - 1)].name


@cache
def has_variadic_outputs(op: Op) -> bool:
    schema = today(op)
    return bool(schema and schema.outputs[-1].option == OpSchema.FormalParameterOption.Variadic)


def kernel_types(domain: str, name: str, version: int) -> list[dict[str, list[str]]]:
    """For each CPU kernel of that version of an op, the types that it takes, by type variable."""
    return [types for versions, types in _kernels().get((domain, name), ()) if version in versions]


def has_lost_its_kernel(name: str, opset: int) -> bool:
    """Whether ONNX Runtime runs this standard op at some opsets, but not at `opset`."""
    schema = at_opset(("", name), opset)
    if schema is None:
        return opset >= _retired().get(name, NEWEST)
    if ("", name) not in _kernels() or schema.deprecated:
        return False
    return not (kernel_types("", name, schema.since_version) or schema.has_function)  # type: ignore[attr-defined]


@cache
def _retired() -> dict[str, int]:
    """The opset at which it stops running each op that ONNX has dropped, such as ImageScaler."""
    return {op.name: op.since_version for op in op_schemas() if op.deprecated and not op.domain}


@cache
def _kernels() -> dict[Op, list[tuple[range, dict[str, list[str]]]]]:
    found = defaultdict(list)
    for kernel in ort.capi._pybind_state.get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider":
            first, last = kernel.version_range
            # A kernel with no last version serves only the version that it starts at.
            versions = range(first, first + 1 if last >= NEWEST else last + 1)
            found[kernel.domain, kernel.op_name].append((versions, kernel.type_constraints))
    return dict(found)
