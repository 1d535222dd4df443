"""Evaluate a `rewrite:` into new nodes and constants, which are not yet part of the graph."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.editor import Editor
from rewrite.engine.language import values as v
from rewrite.engine.language.check_expression import target_name
from rewrite.engine.language.evaluate import Scope
from rewrite.engine.language.patterns import Op
from rewrite.engine.language.rule import Kind, Rewrite
from rewrite.engine.language.schemas import names_an_op
from rewrite.engine.language.values import Array, Overflow, Ref, Unknown
from rewrite.engine.ops import schemas
from rewrite.engine.rewriting.emit import emit
from rewrite.engine.rewriting.literals import role, sharing_type, type_for
from rewrite.engine.rewriting.match import Match
from rewrite.grammar import syntax as s
from rewrite.grammar.errors import RewriteError

MAX_INPUTS = 10_000  # of a new node, unless the matched ones had as many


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
        # A value such as `Where(c, 1, 0)` has its type from literals alone. Like them, it takes the
        # type of what it meets: this makes it again.
        self._untyped: dict[ir.Value, Callable[[ir.DataType], Ref]] = {}

    def build(self, action: Rewrite) -> None:
        for line in action.lines:
            self._line(line)
        for value in reversed(self._untyped):
            node = value.producer()
            if node and not value.uses() and value not in self.replacements.values():
                self.nodes.remove(node)
                self.editor.discard([node])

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
        if not names and len(new) == 1:
            old = self._wanted(old)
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

    def _wanted(self, outputs: list[ir.Value | None]) -> list[ir.Value | None]:
        """The one output of the root that is not `_`, if there is just one; else all."""
        binds = getattr(self.match.rule.pattern, "outputs", ())
        if len(binds) != len(outputs):
            return outputs
        named = [value for value, bind in zip(outputs, binds, strict=True) if bind.name]
        return named if len(named) == 1 else outputs

    def _assign(self, name: str, value: Any) -> None:
        # A `let` speaks of the matched values, so it is computed before a name changes meaning.
        if name in self.names:
            for let in self.lets:
                self._lookup(let)
        self.names[name] = value

    def _result(self, value: Any, old: ir.Value, line: s.Line) -> ir.Value:
        if isinstance(value, Ref):
            typed: Ref = self._as(value, old.dtype)
            return typed.value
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
        elif names_an_op(callee):
            op = schemas.split_op(callee)
        else:
            return super().call(tree, arguments, keywords)
        if len(arguments) > MAX_INPUTS and len(arguments) > sum(
            len(n.inputs) for n in self.match.nodes
        ):
            message = f"'{self.match.rule.name}' grows a node past {MAX_INPUTS} inputs"
            raise RewriteError(message, tree.span)
        given = [x if x is None or isinstance(x, Ref) else v.array(x) for x in arguments]
        count = self._outputs.get(tree, 1)
        schema = schemas.today(op)
        made = min(max(count, schema.min_output), schema.max_output) if schema else count
        outputs = self._node(op, given, keywords, made)[:count]
        return outputs[0] if len(outputs) == 1 else outputs

    def _node(self, op: Op, given: list[Any], keywords: dict[str, Any], count: int) -> list[Ref]:
        if not _finite(keywords) and not self._had_infinity():
            raise Overflow("a computed attribute is not finite")
        node = emit(self.editor, op, self._inputs(op, given), keywords, count, self.match.root)
        self.nodes.append(node)
        sources = sharing_type(op, None, given)
        fill = keywords.get("value") if op == ("", "ConstantOfShape") else None
        deciding = [given[at] for at in sources] if fill is None else [v.array(fill)]

        def again(dtype: ir.DataType) -> Ref:
            inputs = [self._as(x, dtype) if at in sources else x for at, x in enumerate(given)]
            value = {} if fill is None else {"value": self._as(deciding[0], dtype)}
            return self._node(op, inputs, keywords | value, 1)[0]

        if count == 1 and deciding and all(map(self._is_untyped, deciding)):
            self._untyped[node.outputs[0]] = again
        return [Ref(value, self.editor) for value in node.outputs]

    def _is_untyped(self, value: Ref | Array) -> bool:
        return value.value in self._untyped if isinstance(value, Ref) else value.dtype is None

    def _as(self, value: Any, dtype: ir.DataType | None) -> Any:
        """An untyped value in the type `dtype`; any other as it is."""
        if dtype is None or not self._is_untyped(value):
            return value
        if isinstance(value, Array):
            return Array(value.data, dtype.numpy())
        return value if value.value.dtype == dtype else self._untyped[value.value](dtype)

    def _inputs(self, op: Op, given: list[Any]) -> list[ir.Value | None]:
        """The arguments as values: what was computed becomes a constant of the type `op` needs."""
        given = list(given)
        for position, each in enumerate(given):
            if isinstance(each, Ref) and self._is_untyped(each):
                peers = (given[at] for at in sharing_type(op, position, given))
                typed = [x for x in peers if isinstance(x, Ref) and not self._is_untyped(x)]
                given[position] = self._as(each, typed[0].value.dtype if typed else None)
        stem = self.match.value.name or "c"
        return [
            self._constant(each, type_for(op, position, given), f"{stem}.{role(op, position)}")
            if isinstance(each, Array)
            else (each.value if each else None)
            for position, each in enumerate(given)
        ]

    def _constant(self, value: Array, dtype: ir.DataType, hint: str) -> ir.Value:
        data = v.convert(value, dtype.numpy())
        if not _finite(v.stored(data)) and not self._had_infinity():
            raise Overflow("a computed constant is not finite")
        return self.editor.new_constant(data, hint)

    def _had_infinity(self) -> bool:
        """Whether the rule's text or its matched constants are not all finite either."""
        rule = self.match.rule
        trees = [*getattr(rule.action, "lines", ()), *rule.lets.values()]
        if any(isinstance(t, s.Name) and t.text == "inf" for tree in trees for t in s.walk(tree)):
            return True
        return not _finite(self.match.bindings)


def _finite(value: Any) -> bool:
    """Whether every float and constant in `value`, or in its lists and attributes, is finite."""
    if isinstance(value, list | dict):
        return all(map(_finite, value.values() if isinstance(value, dict) else value))
    if isinstance(value, float | Array) or (
        isinstance(value, Ref) and value.editor.is_constant(value.value)
    ):
        data = v.array(value).data
        return v.kind(data.dtype) != "f" or bool(np.isfinite(data).all())
    return True
