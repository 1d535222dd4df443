"""The element type of what a `rewrite:` computes rather than reads from the graph."""

from typing import Any

import onnx_ir as ir

from rewrite.engine.language import values as v
from rewrite.engine.language.patterns import Op
from rewrite.engine.language.values import Array, Ref, Unknown
from rewrite.engine.ops import schemas

_WHOLE_TYPES = (ir.DataType.INT64, ir.DataType.UINT8, ir.DataType.INT32)
_LAST_RESORT = {
    "f": ir.DataType.FLOAT,
    "i": ir.DataType.FLOAT,
    "b": ir.DataType.BOOL,
    "": ir.DataType.STRING,
}


def sharing_type(op: Op, position: int | None, given: list[Any]) -> list[int]:
    """The inputs that have the type of the input at `position` or, for None, of the output."""
    if (schema := schemas.today(op)) is None:
        return []
    variable = (
        schema.outputs[0].type_str
        if position is None
        else schemas.formal_input(schema, position)[0]
    )
    return [
        at
        for at, each in enumerate(given)
        if each is not None and schemas.formal_input(schema, at)[0] == variable
    ]


def role(op: Op, position: int) -> str:
    schema = schemas.today(op)
    return schemas.input_name(schema, position) if schema else str(position)


def type_for(op: Op, position: int, given: list[Any]) -> ir.DataType:
    """The dtype of a computed input: that of the inputs which share its type, or its own."""
    schema, constant = schemas.today(op), given[position]
    allowed = schemas.formal_input(schema, position)[1] if schema else frozenset(ir.DataType)
    if len(allowed) == 1:
        return next(iter(allowed))
    peers = [given[at] for at in sharing_type(op, position, given)]
    values = [each.value for each in peers if isinstance(each, Ref)]
    if values:
        if known := next((value.dtype for value in values if value.dtype is not None), None):
            return known
        if constant.dtype is None:
            raise Unknown(f"the type of '{values[0].name}' is unknown")
    arrays = [each for each in (*peers, constant) if isinstance(each, Array)]
    choices = [ir.DataType.from_numpy(each.dtype) for each in arrays if each.dtype is not None]
    kind = "f" if any(v.kind(x.data.dtype) == "f" for x in arrays) else v.kind(constant.data.dtype)
    choices += _WHOLE_TYPES if kind == "i" else ()
    first = given[0].value.dtype if isinstance(given[0], Ref) else None
    if kind in ("f", "i") and first is not None and first.is_floating_point():
        choices.append(first)
    choices.append(_LAST_RESORT[kind])
    return next((each for each in choices if each in allowed), min(allowed, default=choices[0]))
