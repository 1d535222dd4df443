"""The wording of each way in which a pattern can fail to fit."""

from typing import Any

import onnx_ir as ir

from rewrite.engine.graph.sizes import shape_of
from rewrite.engine.graph.walk import is_used
from rewrite.engine.language import patterns as p
from rewrite.engine.language.values import Array, Unknown, describe
from rewrite.engine.rewriting.miss import Cause, Miss, label
from rewrite.engine.rewriting.view import View
from rewrite.grammar.errors import Span

_ANY_TEXT = "in a name, * stands for any text"


def _miss(cause: Cause, span: Span, node: ir.Node, reason: str, mend: str) -> Miss:
    return Miss(cause, span, node, lambda: reason, mend)


def distinct(misses: tuple[Miss, ...]) -> tuple[Miss, ...]:
    """A part of a pattern that is reached twice misses only once."""
    return tuple({(miss.cause, miss.span, miss.reason): miss for miss in misses}.values())


def other_op(pattern: p.Node, root: ir.Node, value: ir.Value) -> Miss:
    wanted = pattern.span.words.partition("(")[0]
    if (node := value.producer()) is None:
        source = "an input of the graph" if value.is_graph_input() else "a constant"
        return _miss(Cause.OP, pattern.span, root, f"'{value.name}' is {source}, no {wanted}", "")
    found = p.op_name((node.domain, node.op_type))
    if (node.domain, node.op_type) in pattern.ops:
        reason = f"'{value.name}' is output {(value.index() or 0) + 1} of its {found}"
        return _miss(Cause.OUTPUTS, pattern.span, node, reason, f"name them: a, b = {found}(...)")
    mend = f"allow both: {wanted}(...) | {found}(...)"
    return _miss(Cause.OP, pattern.span, node, f"this is {found}, not {wanted}", mend)


def not_constant(pattern: p.Tensor | p.Literal, root: ir.Node, value: ir.Value) -> Miss:
    if value.const_value is not None:
        reason = f"'{value.name}' is also an input of the graph, so callers may override it"
        mend = "remove it from the graph's inputs"
    else:
        source = f"computed by {label(node)}" if (node := value.producer()) else "an input"
        reason, mend = (
            f"'{value.name}' is {source}",
            "match it without 'const', or match its producer",
        )
    return _miss(Cause.CONSTANT, pattern.span, root, reason, mend)


def other_constant(pattern: p.Literal, root: ir.Node, constant: Array) -> Miss:
    reason = f"the constant is {constant}, not {pattern.span.words}"
    return _miss(
        Cause.LITERAL, pattern.span, root, reason, "write near(...), or 'const c' and a guard"
    )


def other_dtype(pattern: p.Tensor, root: ir.Node, value: ir.Value) -> Miss:
    dtype = describe(value.dtype) if isinstance(value.type, ir.TensorType) else "of no known type"
    return _miss(Cause.DTYPE, pattern.span, root, f"'{value.name}' is {dtype}", "widen the type")


def other_shape(pattern: p.Tensor, root: ir.Node, value: ir.Value) -> Miss:
    shape = shape_of(value)
    found = "an unknown rank" if shape is None else f"the shape {describe(shape)}"
    mend = "widen the shape, or fix dynamic sizes with --input-shape"
    return _miss(Cause.SHAPE, pattern.span, root, f"'{value.name}' has {found}", mend)


def other_value_name(pattern: p.Tensor, root: ir.Node, value: ir.Value) -> Miss:
    return _miss(Cause.NAME, pattern.span, root, f"the value is called '{value.name}'", _ANY_TEXT)


def other_name(pattern: p.Node, node: ir.Node) -> Miss:
    reason = f"the node is called '{node.name}'" if node.name else "the node has no name"
    return _miss(Cause.NAME, pattern.span, node, reason, _ANY_TEXT)


def other_reader(readers: p.Readers, root: ir.Node, value: ir.Value, other: ir.Node | None) -> Miss:
    how = f"is also read by {label(other)}" if other else "is an output of the graph"
    mend = "allow that reader too, or write readers(...) to take those that fit"
    return _miss(Cause.READER, readers.span, root, f"'{value.name}' {how}", mend)


def conflict(pattern: p.Input, node: ir.Node, name: str, first: Any, second: Any) -> Miss:
    name = name.partition("#")[0]
    reason = f"'{name}' would be both {describe(first)} and {describe(second)}"
    return _miss(Cause.CONFLICT, pattern.span, node, reason, "use two names")


def boundary(pattern: p.Node, node: ir.Node, root: ir.Node) -> Miss:
    if node.graph is not root.graph:
        between = "the border of a subgraph"
    else:
        between = "a pin" if node.meta.get("pin") != root.meta.get("pin") else "a fusion's border"
    reason = f"{between} lies between {label(node)} and {label(root)}"
    return _miss(Cause.BOUNDARY, pattern.span, node, reason, "")


def old_form(pattern: p.Node, view: View) -> Miss:
    mend = "raise the model's opset with --opset" if "opset" in view.problem else "try --inline"
    return _miss(Cause.FORM, pattern.span, view.node, view.problem, mend)


def missing_input(pattern: p.Input, node: ir.Node, position: int) -> Miss:
    reason = f"{node.op_type} has no input {position + 1}"
    return _miss(Cause.INPUTS, pattern.span, node, reason, f"write {pattern.span.words}?")


def extra_input(pattern: p.Node, node: ir.Node, value: ir.Value) -> Miss:
    reason = f"{node.op_type} has the extra input '{value.name}'"
    return _miss(Cause.INPUTS, pattern.span, node, reason, "add an optional input, as in b?")


def other_outputs(pattern: p.Node, node: ir.Node) -> Miss:
    read = sum(map(is_used, node.outputs))
    reason = f"{node.op_type} has {len(node.outputs)} output(s), and {read} of them are read"
    mend = f"name them all: *ys = {node.op_type}(...)"
    return _miss(Cause.OUTPUTS, pattern.span, node, reason, mend)


def other_attribute(pattern: p.Node, node: ir.Node, name: str, actual: Any) -> Miss:
    span = pattern.attribute_spans[name]
    found = f"unknown: {actual}" if isinstance(actual, Unknown) else describe(actual)
    return _miss(Cause.ATTRIBUTE, span, node, f"{name} is {found}", f"bind it: {name}={name[0]}")


def unmentioned(pattern: p.Node, node: ir.Node, name: str, actual: Any) -> Miss:
    reason = f"{name} is {describe(actual)}, and the rule does not mention it"
    mend = f"add {name}={name[0]} to bind it, or **attrs to bind all the rest"
    return _miss(Cause.UNMENTIONED, pattern.span, node, reason, mend)
