"""Make a node that is written in today's form of its op, in the form of the model's opset."""

from typing import Any

import numpy as np
import onnx_ir as ir
from onnx.defs import OpSchema

from rewrite.engine.graph.editor import Editor
from rewrite.engine.graph.sizes import fact_of, shape_of
from rewrite.engine.graph.walk import FUSED_DOMAIN
from rewrite.engine.language import operators
from rewrite.engine.language import values as v
from rewrite.engine.language.dtypes import DTYPES
from rewrite.engine.language.functions import FUNCTIONS
from rewrite.engine.language.patterns import Op, op_name
from rewrite.engine.ops import schemas
from rewrite.engine.ops.call import InvalidNode, Trait
from rewrite.engine.ops.registry import entry_of
from rewrite.engine.ops.schemas import NEWEST
from rewrite.engine.rewriting.miss import Cause, Refused
from rewrite.engine.rewriting.view import for_expressions

MAX_INPUTS = 10_000  # of a new node, unless the matched ones had as many

Inputs = list[ir.Value | None]
Attributes = dict[str, Any]


class _Unfit(Exception):
    """This version of the op cannot say it."""


def emit(
    editor: Editor, op: Op, inputs: Inputs, attributes: Attributes, outputs: int, near: ir.Node
) -> ir.Node:
    """A detached node. Raises Refused if it is invalid, or needs a newer opset."""
    attributes = {name: value for name, value in attributes.items() if value is not None}
    schema = None
    if versions := schemas.history(op):
        opset = editor.opset(near, op[0]) or versions[-1].since_version
        schema = schemas.at_opset(op, opset)
        _complete(versions[-1], inputs, attributes, outputs)
        try:
            inputs, attributes = _in_form(editor, op, schema, inputs, attributes)
        except _Unfit as unfit:
            for newer in (each for each in versions if each.since_version > opset):
                try:
                    _in_form(editor, op, newer, inputs, attributes)
                except _Unfit:
                    continue
                reason = f"at opset {opset}, {op_name(op)} {unfit}"
                raise Refused(Cause.OPSET, reason, None if op[0] else newer.since_version) from None
            raise Refused(Cause.INVALID, f"{op_name(op)} {unfit}") from None
    if op[0] == FUSED_DOMAIN and (*op, "") not in editor.model.functions:
        raise Refused(Cause.INVALID, f"there is no function {op_name(op)}; 'fuse:' makes one")
    kinds = editor.meanings[op].attribute_kinds if op in editor.meanings else {}
    made = [_attribute(op, k, x, schema, kinds.get(k, "")) for k, x in attributes.items()]
    try:
        return editor.new_node(*op, inputs, made, outputs, near)
    except InvalidNode as error:
        raise Refused(Cause.INVALID, f"the new {op_name(op)} is invalid: {error}") from None


def stated_outputs(op: Op, given: list[Any], attributes: Attributes) -> int | None:
    """The number of outputs, for a Split whose sizes or attributes say it."""
    if (today := schemas.today(op)) is None or "num_outputs" not in schemas.attributes_of(today):
        return None
    stated = FUNCTIONS["size"].run(given[1]) if any(given[1:]) else attributes.get("num_outputs")
    if stated is not None and not 0 < (stated := v.integer(stated)) <= MAX_INPUTS:
        raise Refused(Cause.INVALID, f"the new {op[1]} would have {stated} outputs")
    return stated


def _complete(today: OpSchema, inputs: Inputs, attributes: Attributes, outputs: int) -> None:
    if "num_outputs" in schemas.attributes_of(today) and not any(inputs[1:]):
        attributes.setdefault("num_outputs", outputs)
    if "pads" in attributes and attributes.get("auto_pad", "NOTSET") != "NOTSET":
        if any(v.integers(attributes.pop("pads"))):
            raise Refused(Cause.INVALID, f"the new {today.name} has both pads and auto_pad")


def _in_form(
    editor: Editor, op: Op, schema: OpSchema | None, inputs: Inputs, attributes: Attributes
) -> tuple[Inputs, Attributes]:
    today, entry = schemas.today(op), entry_of(op)
    assert today is not None
    if schema is None or schema.deprecated or schema.since_version < entry.since:
        raise _Unfit("does not exist in this form")
    inputs, attributes, known = list(inputs), dict(attributes), schemas.attributes_of(schema)
    if "num_outputs" not in known:
        attributes.pop("num_outputs", None)
    for name in [name for name in attributes if name not in known]:
        if name not in schemas.attributes_of(today) or not operators.equal(
            attributes.pop(name), for_expressions(schemas.defaults_of(today)[name])
        ):
            raise _Unfit(f"has no attribute '{name}'")
    for name, position in entry.moved.items():
        if name in known and position < len(inputs) and (value := inputs[position]) is not None:
            attributes[name], inputs[position] = _as_attribute(editor, name, value), None
    if "starts" in known and len(inputs) == 5 and inputs[4]:  # such a Slice has no steps
        steps = editor.constant(inputs[4])
        inputs[4] = None if steps is not None and (steps == 1).all() else inputs[4]
    while inputs and inputs[-1] is None:
        inputs.pop()
    if not schema.min_input <= len(inputs) <= schema.max_input:
        raise _Unfit(f"cannot take {len(inputs)} inputs")
    for position, value in enumerate(inputs):
        if value is not None and isinstance(value.type, ir.TensorType):
            if value.type.dtype not in schemas.formal_input(schema, position)[1]:
                raise _Unfit(f"cannot take {v.describe(value.type.dtype)} as input {position + 1}")
    if Trait.COMMUTATIVE in entry.traits and schema.max_input > 2 and schema.since_version < 8:
        shapes = [shape_of(value) for value in dict.fromkeys(inputs) if value is not None]
        if any(shape is None or shape != shapes[0] for shape in shapes[1:]):
            raise _Unfit("does not broadcast")
    if schema is not today and not op[0]:
        _demote(op, schema, inputs, attributes)
    return inputs, attributes


def _as_attribute(editor: Editor, name: str, value: ir.Value) -> Any:
    if (data := editor.constant(value)) is None:
        raise _Unfit(f"needs a constant for '{name}'")
    if data.dtype == np.float64 and (data.astype(np.float32) != data).any():
        raise _Unfit(f"holds '{name}' in single precision")
    return v.stored(data)


def _demote(op: Op, schema: OpSchema, inputs: Inputs, attributes: Attributes) -> None:
    facts = [None if value is None else fact_of(value) for value in inputs]
    stated = {name: _plain(op, name, value, schema) for name, value in attributes.items()}
    call = entry_of(op)(op, NEWEST, facts, stated)
    if problem := call.demoted(schema):
        raise _Unfit(problem)
    attributes.clear()
    attributes.update({name: for_expressions(value) for name, value in stated.items()})


def _plain(op: Op, name: str, value: Any, schema: OpSchema) -> Any:
    return schemas.plain(_attribute(op, name, value, schema))


def _attribute(op: Op, name: str, value: Any, schema: OpSchema | None, kind: str = "") -> ir.Attr:
    schema = schema or schemas.described(op)
    formal = schemas.attributes_of(schema).get(name) if schema else None
    kind = schemas.attribute_kind(formal) if formal else kind or _guess_kind(value)
    match kind:
        case "INT":
            named = isinstance(value, str) and value in DTYPES
            return ir.AttrInt64(name, int(DTYPES[value]) if named else _whole(value))
        case "INTS":
            return ir.AttrInt64s(name, [_whole(item) for item in v.items(value)])
        case "FLOAT":
            return ir.AttrFloat32(name, _single(value))
        case "FLOATS":
            return ir.AttrFloat32s(name, [_single(item) for item in v.items(value)])
        case "STRING" if isinstance(value, str | bytes):
            return ir.Attr(name, ir.AttributeType.STRING, value)
        case "STRINGS" if isinstance(value, list) and all(isinstance(x, str) for x in value):
            return ir.AttrStrings(name, value)
        case "TENSOR":
            whole = v.array(value)
            literal = np.dtype(np.float32) if whole.data.dtype.kind == "f" else whole.data.dtype
            data = v.convert(whole, literal if whole.dtype is None else whole.dtype)
            if op == ("", "ConstantOfShape"):
                data = data.reshape(1)
            return ir.AttrTensor(name, ir.Tensor(np.asarray(data, order="C")))
        case "GRAPH" if isinstance(value, ir.Graph):
            raise Refused(Cause.UNKNOWN, f"the subgraph '{name}' cannot move to a new node")
    raise TypeError(f"'{name}' is of kind {kind.lower()}, which {v.describe(value)} is not")


def _whole(value: Any) -> int:
    return int(v.array(v.integer(value)).data)  # refuses what is over 63 bits


def _single(value: Any) -> float:
    return float(v.scalar(v.stored(v.convert(v.array(value), np.dtype(np.float32)))))


def _guess_kind(value: Any) -> str:
    """For an op without a schema, the value tells the kind of attribute."""
    if isinstance(value, ir.Graph):
        return "GRAPH"
    data = v.array(value).data
    kind = {"f": "FLOAT", "": "STRING"}.get(v.kind(data.dtype), "INT")
    return kind + "S" if isinstance(value, list) else "TENSOR" if data.ndim else kind
