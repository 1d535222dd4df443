"""The engine's builder, on terms: it evaluates a `rewrite:` into the new nodes of a proof."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from rewrite.engine.language import patterns as p
from rewrite.engine.language import values as v
from rewrite.engine.language.dtypes import DTYPES
from rewrite.engine.language.rule import DefinedOp, Kind, Rewrite
from rewrite.engine.language.schemas import names_an_op
from rewrite.engine.language.values import Unknown
from rewrite.engine.ops import schemas
from rewrite.engine.ops.schemas import Op
from rewrite.engine.prove import constants as c
from rewrite.engine.prove.attributes import SINGLE, Passed, Token
from rewrite.engine.prove.constants import Constant, constant
from rewrite.engine.prove.expressions import Expressions
from rewrite.engine.prove.graph import Unproved, Value, graph
from rewrite.engine.prove.lazy.dtypes import Type, as_type
from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.paths import Unsupported, path
from rewrite.engine.prove.nodes import add_node
from rewrite.engine.rewriting.build import Builder, Parts
from rewrite.engine.rewriting.literals import sharing_type, type_for
from rewrite.engine.rewriting.match import Match
from rewrite.grammar import syntax as s


class Building(Expressions, Builder):
    """After `build`, `replacements` maps values of the match to new ones."""

    def __init__(self, match: Match) -> None:
        super().__init__(None, match)  # type: ignore[arg-type]
        self._stands_for: Value | None = None  # what the current line replaces, if it is bare

    def _line(self, line: s.Line) -> None:
        replaced = [] if line.targets else self._roots()
        self._stands_for = replaced[0] if len(replaced) == 1 else None
        super()._line(line)

    def _roots(self) -> list[Any]:
        """A matched node has no outputs after the last that is read."""
        binds = getattr(self.match.rule.pattern, "outputs", ())
        if any(isinstance(bind, p.BindIfRead) for bind in binds):
            read = [at for at, x in enumerate(binds) if self.match.bindings.get(x.name or "")]
            if any(not x.name and not getattr(x, "refused", False) for x in binds):
                raise Unsupported("an output without a name stands beside an optional one")
            return [*self.match.root.outputs[: max(read, default=0) + 1]]
        return super()._roots()

    def call(self, tree: s.Call, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        callee, rule = tree.callee.text, self.match.rule
        if (variable := rule.variables.get(callee)) and variable.kind == Kind.OP:
            if (op := self.names[callee]) is None:
                raise Unknown(f"{callee} belongs to an alternative that did not match")
        elif names_an_op(callee):
            op = schemas.split_op(callee)
        else:
            return super().call(tree, arguments, keywords)
        single = (x[0] if isinstance(x, Parts) and len(x) == 1 else x for x in arguments)
        given = [x if x is None or isinstance(x, Value) else constant(x) for x in single]
        if op in rule.defined:
            return self._meaning(rule.defined[op], given, keywords)
        if (schema := schemas.described(op)) is None:
            raise Unsupported(f"{p.op_name(op)} has no entry and no meaning")
        count, parts = self._outputs.get(tree, 1), None
        if tree not in self._outputs and "num_outputs" in schemas.attributes_of(schema):
            sizes = given[1] if given[1:] else None
            parts = keywords.get("num_outputs") if sizes is None else constant(sizes).data.size
        if parts is not None:
            count = path().concrete(c.integer(parts))
        attributes = {k: _attribute(op, k, x) for k, x in keywords.items() if x is not None}
        meets = self._stands_for if tree in self._outputs else None
        inputs: list[Any] = [
            _stored(op, at, given, meets) if type(x) is Constant else x
            for at, x in enumerate(given)
        ]
        made = min(max(count, schema.min_output), schema.max_output)
        outputs = add_node(op, inputs, _without_idle_pads(attributes), made).outputs[:count]
        return Parts(outputs) if parts is not None else outputs[0] if count == 1 else outputs

    def _meaning(self, defined: DefinedOp, given: list[Any], keywords: dict[str, Any]) -> Any:
        """The values that a defined op gives, from the lines of its meaning."""
        pattern, names = defined.rule.pattern, dict[str, Any]()
        assert isinstance(pattern, p.Node) and isinstance(defined.rule.action, Rewrite)
        left = list(given)
        for each in pattern.inputs:
            tensor = each.pattern if isinstance(each, p.Optional) else each
            value: Any = left.pop(0) if left else None
            if (
                not isinstance(tensor, p.Tensor)
                or tensor.shape
                or getattr(value, "dtype", 0) is None
            ):
                raise Unsupported(f"there is no encoding of the inputs of {defined.rule.name}")
            if type(value) is Constant and value.dtype is not None:
                value = _value(value, value.dtype)
            fits = (
                isinstance(each, p.Optional)
                if value is None
                else value.constant or not tensor.const
            )
            if not fits or (
                value and tensor.dtypes and not value.dtype.split(tensor.dtypes.__contains__)
            ):
                raise Unproved(f"the inputs of the new {defined.rule.name} may not fit")
            names[tensor.name or "_"] = value
        others = {k: x for k, x in keywords.items() if x is not None}
        for name, default in defined.defaults.items():
            if isinstance(value := others.pop(name, c.from_attribute(default)), Passed):
                raise Unsupported(f"`**attrs` gives '{name}' to {defined.rule.name}")
            floating = isinstance(default, float) or isinstance(value, float)
            names[name] = c.from_attribute(_single(value)) if floating else value
        if (
            any(left)
            or (others and not pattern.rest)
            or any(names[x] is None for x in defined.required)
        ):
            raise Unproved(f"the new {defined.rule.name} does not fit its definition")
        names[(pattern.rest and pattern.rest.name) or "_"] = others
        rule = replace(defined.rule, defined=self.match.rule.defined)
        inner = Building(replace(self.match, rule=rule, bindings=names))
        *lines, last = rule.action.lines  # type: ignore[union-attr]
        for line in lines:
            inner._line(line)
        return inner.value(last.value)

    def _result(self, value: Any, old: Any, line: s.Line) -> Any:
        return value if isinstance(value, Value) else _value(constant(value), old.dtype)


def _value(computed: Constant, dtype: Type) -> Value:
    data = c.converted(computed, dtype)
    value = Value("a new constant", dtype, data.dims, lambda: data)
    value.constant = True
    return value


def _stored(op: Op, position: int, given: Sequence[Any], meets: Value | None) -> Value:
    """A computed input, in the type that `literals.type_for` gives it."""
    own, schema = given[position], schemas.described(op)
    assert schema is not None
    variable, allowed = schemas.formal_input(schema, position)
    if op[0]:
        raise Unsupported(f"there is no encoding of a computed input of {p.op_name(op)}")
    if len(allowed) == 1:
        return _value(own, Type(allowed))
    peers = [given[at] for at in sharing_type(op, position, list(given))]
    typed = [x for x in peers if isinstance(x, Value)] or [x for x in peers if x.dtype is not None]
    if typed and (isinstance(typed[0], Value) or typed[0].dtype.split(allowed.__contains__)):
        return _value(own, typed[0].dtype)
    if variable == schema.outputs[0].type_str and not typed:
        if meets is None:
            raise Unsupported(f"the type of the new {op[1]} depends on what it meets")
        return _value(own, meets.dtype)

    def stand_in(x: Any) -> Any:
        if not isinstance(x, Constant):
            return x and v.Ref(ir.Value(type=ir.TensorType(x.dtype.settle())), None)  # type: ignore[arg-type]
        data: Any = np.zeros((), {"bool": bool, "integer": int}.get(x.data.dtype.family(), float))
        return v.Array(data, None if x.dtype is None else x.dtype.settle().numpy())

    if (
        not typed
        and all(x.data.dtype.family() == "integer" for x in peers)
        and DataType.INT64 in allowed
    ):
        return _value(own, as_type(DataType.INT64))
    return _value(own, as_type(type_for(op, position, list(map(stand_in, given)))))


def _single(value: Any) -> Any:
    data = constant(value).data
    return c.converted(
        Constant(
            c.scalar(Constant(data, None)) if not data.dtype.is_(SINGLE) else data.reshape(()), None
        ),
        SINGLE,
    )


def _attribute(op: Op, name: str, value: Any) -> Any:
    """As an entry reads it."""
    schema = schemas.described(op)
    formal = schemas.attributes_of(schema).get(name) if schema else None
    if isinstance(value, Passed | Token) or formal is None:
        return value
    match schemas.attribute_kind(formal):
        case "INT" if isinstance(value, Type) or (isinstance(value, str) and value in DTYPES):
            dtype = value if isinstance(value, Type) else as_type(DTYPES[value])
            return dtype if name == "to" else int(dtype.settle())
        case "INT":
            return (
                as_type(DataType(path().concrete(c.integer(value))))
                if name == "to"
                else c.integer(value)
            )
        case "INTS":
            return tuple(c.integers(value))
        case "FLOAT":
            return _single(value)
        case "STRING" if isinstance(value, str):
            return value
        case "TENSOR" if op == ("", "ConstantOfShape") and constant(value).dtype is not None:
            fill = constant(value)
            return c.converted(fill, fill.dtype).reshape(1)  # type: ignore[arg-type]
    raise Unsupported(f"there is no encoding of the attribute '{name}'")


def _without_idle_pads(attributes: dict[str, Any]) -> dict[str, Any]:
    """As `emit` does it."""
    mode, pads = attributes.get("auto_pad", "NOTSET"), attributes.get("pads")
    if (
        pads is not None
        and (mode.source.value("auto_pad") if type(mode) is Passed else mode) != "NOTSET"
    ):
        pads = pads.source.value("pads") if type(pads) is Passed else pads
        graph().oblige(
            t.every(t.equal(n, 0) for n in pads), "a new node has both pads and auto_pad"
        )
        del attributes["pads"]
    return attributes
