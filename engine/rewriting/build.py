"""Evaluate a `rewrite:` into new nodes and constants, which are not yet part of the graph."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.editor import Editor
from rewrite.engine.language import schemas
from rewrite.engine.language import values as v
from rewrite.engine.language.check_expression import target_name
from rewrite.engine.language.evaluate import Scope
from rewrite.engine.language.patterns import Op
from rewrite.engine.language.rule import Kind, Rewrite
from rewrite.engine.language.values import Array, Overflow, Ref, Unknown
from rewrite.engine.rewriting.emit import emit
from rewrite.engine.rewriting.match import Match
from rewrite.grammar import syntax as s
from rewrite.grammar.errors import RewriteError

MAX_INPUTS = 10_000  # of a new node, unless the matched ones had as many

_WHOLE_TYPES = (ir.DataType.INT64, ir.DataType.UINT8, ir.DataType.INT32)
_LAST_RESORT = {
    "f": ir.DataType.FLOAT,
    "i": ir.DataType.FLOAT,
    "b": ir.DataType.BOOL,
    "": ir.DataType.STRING,
}


@dataclass(frozen=True)
class _Branch:
    graph: ir.Graph


class Builder(Scope):
    """After `build`, `replacements` maps old values to new ones, which `nodes` compute."""

    def __init__(self, editor: Editor, match: Match) -> None:
        super().__init__(match.names(), match.rule.lets, len(match.nodes))
        self.editor, self.match = editor, match
        self.nodes: list[ir.Node] = []
        self.replacements: dict[ir.Value, ir.Value] = {}
        self.branch: ir.Graph | None = None  # the subgraph that takes the root's place, if so
        self._outputs: dict[s.Syntax, int] = {}

    def build(self, action: Rewrite) -> None:
        for line in action.lines:
            self._line(line)

    def _line(self, line: s.Line) -> None:
        names = [target_name(target) for target in line.targets]
        starred = any(isinstance(target, s.Star) for target in line.targets)
        old: list[ir.Value | None] = self._replaced_by(names, starred)
        pending = [line.value]
        while pending:  # a call in this position makes as many outputs as the line replaces
            self._outputs[tree := pending.pop()] = len(old)
            pending += [tree.then, tree.otherwise] if isinstance(tree, s.Conditional) else []
        result = self.value(line.value)
        if isinstance(result, _Branch):
            root = self.match.root
            if root.op_type != "If" or not any(
                a.value is result.graph for a in root.attributes.values()
            ):
                raise RewriteError("inline takes a branch of the If on the last line", line.span)
            self.branch = result.graph
            return
        listed = isinstance(result, list) and (starred or any(isinstance(x, Ref) for x in result))
        new = result if listed or (len(old) > 1 and isinstance(result, list)) else [result]
        if len(new) != len(old):
            if len(names) == 1 and old[0] is None:
                self._assign(names[0], result)
                return
            raise Unknown(f"the rewrite gives {len(new)} value(s) in place of {len(old)}")
        for before, after in zip(old, new, strict=True):
            if before is not None and after is not None:
                self.replacements[before] = self._result(after, before, line)
        for name, after in zip(names, [new] if starred else new, strict=False):
            self._assign(name, after)

    def _replaced_by(self, names: list[str], starred: bool) -> list[ir.Value | None]:
        """The matched values that a line replaces; None for a name that is only the rewrite's."""
        bound = self.match.bindings
        if starred:
            return [each.value for each in bound.get(names[0], ())]
        if names:
            values = [getattr(bound.get(name), "value", None) for name in names]
            inner = [x for x in values if x is not None and x.producer() not in self.match.nodes]
            if inner:
                message = "only a value that a matched node computes can be replaced"
                raise RewriteError(message, self.match.rule.written.entries["rewrite"].span)
            return values
        named = len(getattr(self.match.rule.pattern, "outputs", ()))
        if not named:
            return [self.match.value]
        many = schemas.has_variadic_outputs((self.match.root.domain, self.match.root.op_type))
        return list(self.match.root.outputs[: None if many or named == 1 else named])

    def _assign(self, name: str, value: Any) -> None:
        # A `let` speaks of the matched values, so it is computed before a name changes meaning.
        if name in self.names:
            for let in self.lets:
                self._lookup(let)
        self.names[name] = value

    def _result(self, value: Any, old: ir.Value, line: s.Line) -> ir.Value:
        if isinstance(value, Ref):
            return value.value
        if old.dtype is None:
            raise Unknown(f"the type of '{old.name}' is unknown")
        try:
            return self._constant(v.array(value), old.dtype, old.name or "c")
        except (TypeError, ValueError) as error:
            raise RewriteError(f"this is no value of a graph: {error}", line.span) from None

    def call(self, tree: s.Call, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        callee = tree.callee.text
        if callee == "inline":
            return _Branch(*arguments, *keywords.values())
        if (variable := self.match.rule.variables.get(callee)) and variable.kind == Kind.OP:
            if (op := self.names[callee]) is None:
                raise Unknown(f"{callee} belongs to an alternative that did not match")
        elif schemas.names_an_op(callee):
            op = schemas.split_op(callee)
        else:
            return super().call(tree, arguments, keywords)
        if len(arguments) > MAX_INPUTS and len(arguments) > sum(
            len(n.inputs) for n in self.match.nodes
        ):
            message = f"'{self.match.rule.name}' grows a node past {MAX_INPUTS} inputs"
            raise RewriteError(message, tree.span)
        count = self._outputs.get(tree, 1)
        node = emit(self.editor, op, self._inputs(op, arguments), keywords, count, self.match.root)
        self.nodes.append(node)
        outputs = [Ref(value, self.editor) for value in node.outputs]
        return outputs[0] if count == 1 else outputs

    def _inputs(self, op: Op, arguments: list[Any]) -> list[ir.Value | None]:
        """The arguments as values: what was computed becomes a constant of the type `op` needs."""
        given = [x if x is None or isinstance(x, Ref) else v.array(x) for x in arguments]
        stem = self.match.value.name or "c"
        return [
            self._constant(each, _type_for(op, position, given), f"{stem}.{_role(op, position)}")
            if isinstance(each, Array)
            else (each.value if each else None)
            for position, each in enumerate(given)
        ]

    def _constant(self, value: Array, dtype: ir.DataType, hint: str) -> ir.Value:
        data = v.convert(value, dtype.numpy())
        if dtype.is_floating_point() and not np.isfinite(data).all() and not self._had_infinity():
            raise Overflow("a computed constant is not finite")
        return self.editor.new_constant(data, hint)

    def _had_infinity(self) -> bool:
        """Whether the rule's text or its matched constants are not all finite either."""
        rule = self.match.rule
        trees = [*getattr(rule.action, "lines", ()), *rule.lets.values()]
        if any(isinstance(t, s.Name) and t.text == "inf" for tree in trees for t in s.walk(tree)):
            return True
        bound = [
            y for x in self.match.bindings.values() for y in (x if isinstance(x, list) else [x])
        ]
        constants = [
            v.array(each).data
            for each in bound
            if isinstance(each, Array)
            or (isinstance(each, Ref) and self.editor.is_constant(each.value))
        ]
        return any(v.kind(x.dtype) == "f" and not np.isfinite(x).all() for x in constants)


def _role(op: Op, position: int) -> str:
    schema = schemas.today(op)
    return schemas.input_name(schema, position) if schema else str(position)


def _type_for(op: Op, position: int, given: list[Any]) -> ir.DataType:
    """The dtype of a computed input: that of the inputs which share its type, or its own."""
    schema, constant = schemas.today(op), given[position]
    variable, allowed = (
        schemas.formal_input(schema, position) if schema else ("", frozenset(ir.DataType))
    )
    if len(allowed) == 1:
        return next(iter(allowed))
    peers = [
        each
        for at, each in enumerate(given)
        if schema and each is not None and schemas.formal_input(schema, at)[0] == variable
    ]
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
