"""Evaluate a `rewrite:` into new nodes and constants, which are not yet part of the graph."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.editor import Editor
from rewrite.engine.graph.walk import is_used, producers_first
from rewrite.engine.language import patterns as p
from rewrite.engine.language import values as v
from rewrite.engine.language.evaluate import Locals, Scope
from rewrite.engine.language.patterns import Op
from rewrite.engine.language.rule import Kind, Rewrite
from rewrite.engine.language.schemas import names_an_op
from rewrite.engine.language.values import Array, Overflow, Ref, Unknown
from rewrite.engine.ops import schemas
from rewrite.engine.rewriting.emit import MAX_INPUTS, emit, stated_outputs
from rewrite.engine.rewriting.literals import role, sharing_type, type_for
from rewrite.engine.rewriting.match import Match
from rewrite.engine.rewriting.miss import Refused
from rewrite.engine.rewriting.reorder import reorder
from rewrite.engine.rewriting.unroll import unroll
from rewrite.grammar import syntax as s
from rewrite.grammar.errors import RewriteError

MAX_TYPINGS = 64
_REMAKE: dict[str, Callable[..., None]] = {"unroll": unroll, "reorder": reorder}


@dataclass(frozen=True)
class _Branch:
    graph: ir.Graph


class Parts(list[Ref]):
    """The outputs of a Split. If there is only one, they also stand for that."""


class Builder(Scope):
    """After `build`, `replacements` maps old values to new ones, which `nodes` compute."""

    def __init__(self, editor: Editor, match: Match) -> None:
        super().__init__(match.names(), match.rule.lets, len(match.nodes))
        self.editor, self.match = editor, match
        self.nodes: list[ir.Node] = []
        self.replacements: dict[ir.Value, ir.Value] = {}
        self.branch: ir.Graph | None = None  # the subgraph that takes the root's place, if so
        self.forebears: dict[ir.Node, ir.Node] = {}  # new nodes that stand for one old node each
        self.remade = False  # whether `unroll` or `reorder` chose the replacements
        self._outputs: dict[s.Syntax, int] = {}
        self._made: dict[s.Syntax, Any] = {}
        # A value such as `Where(c, 1, 0)` has its type from literals alone. Like them, it takes the
        # type of what it meets: this makes it again.
        self._untyped: dict[ir.Value, Callable[[ir.DataType], Ref]] = {}

    def build(self, action: Rewrite) -> None:
        for line in action.lines:
            self._line(line)
            if self.remade and (len(action.lines) > 1 or line.targets):
                raise RewriteError("unroll and reorder are a whole rewrite", line.span)
        for value in reversed(self._untyped):
            node = value.producer()
            if node and not value.uses() and value not in self.replacements.values():
                self.nodes.remove(node)
                self.editor.discard([node])

    def _line(self, line: s.Line) -> None:
        groups: list[list[ir.Value | None] | None]
        if line.targets:
            groups = [self._replaced_by(target) for target in line.targets]
            old = [value for group in groups for value in group or ()]
            names = [s.name_of(target).text for target in line.targets]
            lists = sum(isinstance(target, s.Star) for target in line.targets)
        else:
            groups, names, lists = [old := self._roots()], [], 0
        own = bool(names) and old == [None] and not lists
        wanted = len(old)
        for name in names[:0:-1]:  # optional outputs that nothing reads are not made
            if self.match.bindings.get(name, ()) is not None:
                break
            wanted -= 1
        pending = [line.value] if None not in groups and not own else []
        while pending:  # a call in this position makes as many outputs as the line replaces
            self._outputs[tree := pending.pop()] = wanted
            pending += [tree.then, tree.otherwise] if isinstance(tree, s.Conditional) else []
        result = self.value(line.value)
        if isinstance(result, _Branch):
            self._take(result.graph, line)
            return
        if self.remade:
            return
        if own:
            self._assign(names[0], result)
            return
        many = lists or len(old) > 1 or (not names and self.match.rule.readers)
        listed = isinstance(result, list) and (many or any(isinstance(x, Ref) for x in result))
        new = list(result) if listed else [result]
        if not names and len(new) == 1 < len(old):
            old = self._named_output() or old
        elif len(new) == wanted:
            new += [None] * (len(old) - wanted)
        spare = len(new) - len(old)
        if spare < 0 or (spare and None not in groups):
            raise Unknown(f"the rewrite gives {len(new)} value(s) in place of {len(old)}")
        groups = [[None] * spare if each is None else each for each in groups] if names else [old]
        for target, group in zip(line.targets or [None], groups, strict=True):
            assert group is not None
            taken, new = new[: len(group)], new[len(group) :]
            for before, after in zip(group, taken, strict=True):
                if before is not None and after is not None:
                    self.replacements[before] = self._result(after, before, line)
            if target:
                self._assign(s.name_of(target).text, taken if type(target) is s.Star else taken[0])

    def _take(self, branch: ir.Graph, line: s.Line) -> None:
        root = self.match.root
        if root.op_type != "If" or not any(a.value is branch for a in root.attributes.values()):
            raise RewriteError("inline takes a branch of the If on the last line", line.span)
        self.branch = branch

    def _replaced_by(self, target: s.Target) -> list[ir.Value | None] | None:
        """The matched values that a name stands for; None for a list that is the rewrite's own."""
        bound = self.match.bindings.get(s.name_of(target).text)
        if isinstance(target, s.Star) and bound is None:
            return None
        refs = bound if isinstance(bound, list) else [bound]
        values: list[ir.Value | None] = [getattr(each, "value", None) for each in refs]
        inside = {None, *(value for node in self.match.nodes for value in node.outputs)}
        if not inside.issuperset(values):
            message = "only a value that a matched node computes can be replaced"
            raise RewriteError(message, self.match.rule.written.entries["rewrite"].span)
        return values

    def _roots(self) -> list[ir.Value | None]:
        """What a bare last line replaces."""
        match = self.match
        if readers := match.rule.readers:
            return [each.value for each in match.bindings[readers.results]]
        if not (binds := getattr(match.rule.pattern, "outputs", ())):
            return [match.value]
        outputs = list(match.root.outputs)
        if not any(isinstance(bind, p.BindMany) for bind in binds):
            del outputs[len(binds) :]
            while outputs[1:] and type(binds[len(outputs) - 1]) is p.BindIfRead:
                if is_used(outputs[-1]):
                    break
                outputs.pop()
        return [*outputs]

    def _named_output(self) -> list[ir.Value | None]:
        """The one output of the root that has a name, if there is just one."""
        binds = getattr(self.match.rule.pattern, "outputs", ())
        named = [x for bind in binds if (x := self.match.bindings.get(bind.name)) is not None]
        return [named[0].value] if len(named) == 1 and isinstance(named[0], Ref) else []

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

    def _call(self, tree: s.Call, local: Locals) -> Any:
        """The argument of a named expression is one node, however often that reads it."""
        if local or not names_an_op(tree.callee.text):
            return super()._call(tree, local)
        if tree not in self._made:
            self._made[tree] = super()._call(tree, local)
        return self._made[tree]

    def call(self, tree: s.Call, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        callee = tree.callee.text
        if callee == "inline":
            return _Branch(*arguments, *keywords.values())
        if callee in _REMAKE:
            self.remade = True
            return _REMAKE[callee](self, *arguments, **keywords)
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
        single = (x[0] if isinstance(x, Parts) and len(x) == 1 else x for x in arguments)
        given = [x if x is None or isinstance(x, Ref) else v.array(x) for x in single]
        if tree not in self._outputs and (count := stated_outputs(op, given, keywords)):
            return Parts(self.node(op, given, keywords, count))
        count = self._outputs.get(tree, 1)
        schema = schemas.today(op)
        made = min(max(count, schema.min_output), schema.max_output) if schema else count
        if meaning := self.editor.meanings.get(op):
            outputs = self._defined_node(op, given, keywords, min(count, meaning.outputs))
        else:
            outputs = self.node(op, given, keywords, made)[:count]
        return outputs[0] if len(outputs) == 1 else outputs

    def _defined_node(
        self, op: Op, given: list[Any], keywords: dict[str, Any], count: int
    ) -> list[Ref]:
        """A literal takes the type of another input, if the op's meaning allows that."""
        dtypes = dict.fromkeys([*(x.value.dtype for x in given if isinstance(x, Ref)), None])
        options = [dtypes if x is not None and self._is_untyped(x) else [None] for x in given]
        for typing in islice(product(*options), MAX_TYPINGS):
            with suppress(Refused, Overflow):
                return self.node(op, list(map(self._as, given, typing)), keywords, count)
        return self.node(op, given, keywords, count)

    def node(self, op: Op, given: list[Any], keywords: dict[str, Any], count: int) -> list[Ref]:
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
            return self.node(op, inputs, keywords | value, 1)[0]

        if count == 1 and deciding and all(map(self._is_untyped, deciding)):
            self._untyped[node.outputs[0]] = again
        return [Ref(value, self.editor) for value in node.outputs]

    def standard(
        self, name: str, inputs: Iterable[Any], stated: dict[str, Any], count: int = 1
    ) -> list[ir.Value]:
        """`node`, for inputs that are values of the graph or plain numbers."""
        given = [
            Ref(x, self.editor) if isinstance(x, ir.Value) else x if x is None else v.array(x)
            for x in inputs
        ]
        return [each.value for each in self.node(("", name), given, stated, count)]

    def take_in(self, nodes: Iterable[ir.Node]) -> None:
        """Count these among the matched nodes."""
        whole = producers_first([*self.match.nodes, *nodes])
        self.match = replace(self.match, nodes=tuple(whole))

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
        trees = [*rule.statements, *rule.lets.values()]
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
