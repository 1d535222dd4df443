"""ONNX's op schemas by name and opset, and the checks of a written call against them."""

from collections import defaultdict
from functools import cache

import onnx.defs
import onnx_ir as ir
from onnx.defs import OpSchema

from rewrite.engine.language.dtypes import DTYPES
from rewrite.engine.language.patterns import Op, op_name
from rewrite.grammar import syntax
from rewrite.grammar.errors import RewriteError, Span, did_you_mean

FUSED_DOMAIN = "rewrite"

# Attributes of older opsets that are inputs today: {op: {attribute: the input's position}}.
_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
MOVED: dict[str, dict[str, int]] = {
    **{f"Reduce{name}": {"axes": 1} for name in _REDUCTIONS},
    "Clip": {"min": 1, "max": 2},
    "Dropout": {"ratio": 1},
    "Pad": {"pads": 1, "value": 2},
    "Slice": {"starts": 1, "ends": 2, "axes": 3},
    "Split": {"split": 1},
    "Squeeze": {"axes": 1},
    "TopK": {"k": 1},
    "Unsqueeze": {"axes": 1},
    "Upsample": {"scales": 1},
}

COMMUTATIVE = frozenset(
    ("", name)
    for name in (
        *("Add", "Mul", "And", "Or", "Xor", "Equal", "Max", "Min", "Sum", "Mean"),
        *("BitwiseAnd", "BitwiseOr", "BitwiseXor"),
    )
)


@cache
def _histories() -> dict[Op, list[OpSchema]]:
    found: dict[Op, list[OpSchema]] = defaultdict(list)
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        found[schema.domain, schema.name].append(schema)
    return dict(found)


def history(op: Op) -> list[OpSchema]:
    """Every version of `op`, oldest first; empty for a domain that ONNX does not define."""
    return _histories().get(op, [])


def standard_ops() -> list[str]:
    return [name for domain, name in _histories() if not domain]


def today(op: Op) -> OpSchema | None:
    return next(reversed(history(op)), None)


@cache
def at_opset(op: Op, opset: int) -> OpSchema | None:
    return next((s for s in reversed(history(op)) if s.since_version <= opset), None)


@cache
def attributes_of(schema: OpSchema) -> dict[str, OpSchema.Attribute]:
    """`schema.attributes`, which ONNX would otherwise build anew at each read."""
    return dict(schema.attributes)


def attribute_kind(formal: OpSchema.Attribute) -> str:
    """Such as "INT" or "FLOATS"."""
    return formal.type.name  # type: ignore[attr-defined, no-any-return]  # ONNX's stub lacks it


@cache
def formal_input(schema: OpSchema, position: int) -> tuple[str, frozenset[ir.DataType]]:
    """The type variable of an input, and the element types that it allows."""
    formal = schema.inputs[min(position, len(schema.inputs) - 1)]
    names = (text.removeprefix("tensor(").removesuffix(")") for text in formal.types)
    return formal.type_str, frozenset(DTYPES[name] for name in names if name in DTYPES)


@cache
def input_name(schema: OpSchema, position: int) -> str:
    return schema.inputs[min(position, len(schema.inputs) - 1)].name


@cache
def has_variadic_outputs(op: Op) -> bool:
    schema = today(op)
    return bool(schema and schema.outputs[-1].option == OpSchema.FormalParameterOption.Variadic)


def names_an_op(callee: str) -> bool:
    """Capitalised and dotted calls are nodes; the others are functions or named patterns."""
    return callee[0].isupper() or "." in callee


def split_op(text: str) -> Op:
    domain, _, name = text.rpartition(".")
    return "" if domain == "ai.onnx" else domain, name


def resolve_op(callee: syntax.Name, also: tuple[str, ...] = ()) -> Op:
    """The op that `callee` names. `also` are other names worth suggesting for a misspelling."""
    domain, name = op = split_op(callee.text)
    if name == "Any" or history(op):
        return op
    if known := [other for where, other in _histories() if where == domain]:
        hint = did_you_mean(name, [*known, *also])
        raise RewriteError(f"unknown op '{callee.text}'{hint}", callee.span)
    return op


def check_input_count(op: Op, least: int, most: int | None, span: Span) -> None:
    """A call that gives between `least` and `most` inputs must be able to fit the schema."""
    schema = today(op)
    if schema and (least > schema.max_input or (most is not None and most < schema.min_input)):
        optional = OpSchema.FormalParameterOption.Optional
        variadic = OpSchema.FormalParameterOption.Variadic
        names = ", ".join(
            "*" * (each.option == variadic) + each.name + "?" * (each.option == optional)
            for each in schema.inputs
        )
        given = least if least > schema.max_input else most
        raise RewriteError(f"{op_name(op)} takes the inputs ({names}), not {given}", span)


def check_output_count(op: Op, count: int, span: Span) -> None:
    if (schema := today(op)) and count > schema.max_output:
        message = f"{op_name(op)} has at most {schema.max_output} output(s), not {count}"
        raise RewriteError(message, span)


def check_attribute(op: Op, name: syntax.Name) -> OpSchema.Attribute | None:
    if (schema := today(op)) is None:
        return None
    known = attributes_of(schema)
    if name.text in known:
        return known[name.text]
    hint = did_you_mean(name.text, known)
    if (position := MOVED.get(op[1], {}).get(name.text)) is not None:
        hint = f"; today it is input {position + 1}, and written so it serves older opsets too"
    raise RewriteError(f"{op_name(op)} has no attribute '{name.text}'{hint}", name.span)
