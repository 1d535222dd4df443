"""The checks of a call in a rule against its op's schema."""

from onnx.defs import OpSchema

from rewrite.engine.language.patterns import op_name
from rewrite.engine.ops.registry import entry_of
from rewrite.engine.ops.schemas import (
    STRAYS,
    Op,
    attributes_of,
    histories,
    history,
    split_op,
    today,
)
from rewrite.grammar import syntax
from rewrite.grammar.errors import RewriteError, Span, did_you_mean


def standard_ops() -> list[str]:
    return [name for domain, name in histories() if not domain]


def names_an_op(callee: str) -> bool:
    """Capitalised and dotted calls are nodes; the others are functions or named patterns."""
    return callee[0].isupper() or "." in callee


def resolve_op(callee: syntax.Name, also: tuple[str, ...] = ()) -> Op:
    """The op that `callee` names. `also` are other names worth suggesting for a misspelling."""
    domain, name = op = split_op(callee.text)
    if name == "Any" or history(op) or op in STRAYS:
        return op
    if known := [other for where, other in histories() if where == domain]:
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


def check_attribute(op: Op, name: syntax.Name, otherwise: str = "") -> OpSchema.Attribute | None:
    if (schema := today(op)) is None:
        return None
    known = attributes_of(schema)
    if name.text in known:
        return known[name.text]
    hint = did_you_mean(name.text, known) or otherwise
    if (position := entry_of(op).moved.get(name.text)) is not None:
        hint = f"; today it is input {position + 1}, and written so it serves older opsets too"
    raise RewriteError(f"{op_name(op)} has no attribute '{name.text}'{hint}", name.span)
