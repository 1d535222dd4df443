"""Draw a node of a defined op: the ops of its meaning constrain it, and are not written."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import onnx
import onnx_ir as ir

from rewrite.engine.fuzz.choices import Key
from rewrite.engine.fuzz.node import DrawnNode, schema_at
from rewrite.engine.fuzz.sketch import Row, Value
from rewrite.engine.fuzz.solver import Variable, check
from rewrite.engine.io.files import to_proto
from rewrite.engine.language import patterns as p
from rewrite.engine.language.check_datum import datum
from rewrite.engine.language.defined_ops import attribute_kinds
from rewrite.engine.language.rule import DefinedOp, Rule
from rewrite.engine.language.schemas import names_an_op
from rewrite.engine.ops import schemas
from rewrite.engine.ops.drawing import ABSENT
from rewrite.engine.rewriting.meanings import attach, spelt_out
from rewrite.grammar import syntax as s
from rewrite.grammar.errors import RewriteError

if TYPE_CHECKING:
    from rewrite.engine.fuzz.unfolding import Frame, Unfolding

DRAWN_KINDS = ("", "FLOAT", "INT", "INTS", "STRING")


def knowing(rule: Rule, model: ir.Model) -> ir.Model:
    attach(model, rule.defined)
    return model


def runnable(rule: Rule, model: onnx.ModelProto) -> onnx.ModelProto:
    """With meanings in the place of the defined ops. Raises RewriteError if one has none here."""
    if not rule.defined:
        return model
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    return to_proto(spelt_out(knowing(rule, ir.from_proto(copy))))


@dataclass(eq=False, kw_only=True)
class DrawnDefined(DrawnNode):
    defined: DefinedOp
    kinds: dict[str, str]
    frame: Frame  # has the attributes that the meaning passes on to an op
    takers: list[DrawnNode] = field(default_factory=list)  # of its `**attrs`

    def attribute_names(self) -> list[str]:
        return list(self.kinds)

    def attribute(self, name: str) -> Variable | Row | Value:
        if name in self.frame.names:
            self.attributes[name] = self.frame.names[name]
        return super().attribute(name)

    def _new_attribute(self, name: str) -> Variable | Row | Value:
        """One that the meaning only computes with."""
        sketch, key, kind = self.sketch, (*self.key, name), self.kinds.get(name)
        default = self.defined.defaults.get(name)
        if name in self.free and kind in ("FLOAT", ""):
            usual = default if sketch.choices.chance((*key, "unset"), 0.25) else None
            return self._real(key, "attribute", usual)
        if name in self.free and kind == "INTS":
            lengths = sketch.mixed([len(default or ()), 1, 2])
            length = sketch.solver.variable((*key, "length"), lengths)
            return Row(length, lambda at: sketch.solver.variable((*key, at), sketch.items))
        options = [] if default is None else [default]
        if name in self.free:
            parts = (part for line in self.defined.rule.statements for part in s.walk(line))
            words = [part.value for part in parts if isinstance(part, s.String)]
            options += [0, 1, 2, 3, -1] if kind == "INT" else words
        return sketch.solver.variable(key, sketch.mixed(options or [ABSENT]))

    def settle(self) -> None:
        for name in self.defined.defaults:
            self.post(self.stated, name)

    def stated(self, name: str) -> Any:
        match term := self.attribute(name):
            case Value():
                return term.array().item()
            case Row():
                return ABSENT if term.length.get() is ABSENT else tuple(term.get())
        return term.get()


class DrawnMeaning:
    """What a meaning computes from its inputs is stood in for by a constant that may not be it.

    A case in which that matters does not run, and is skipped.
    """

    def __init__(self, graph: Unfolding, node: DrawnDefined) -> None:
        self.graph, self.node = graph, node
        self.names: dict[str, Any] = {}
        signature = node.defined.rule.pattern
        assert isinstance(signature, p.Node)
        left = list(node.inputs)
        for at, part in enumerate(signature.inputs):
            if isinstance(part, p.Rest):
                count = len(left) - (len(signature.inputs) - at - 1)
                self.names[part.tensor.name or ""], left = left[:count], left[count:]
                continue
            tensor = part.pattern if isinstance(part, p.Optional) else part
            assert isinstance(tensor, p.Tensor)
            value = self.names[tensor.name or ""] = left.pop(0) if left else None
            if value:
                graph.fit(p.Tensor(tensor.span, None, *_asked(tensor)), value, node.frame)

    def outputs(self) -> list[Value]:
        results: Any = None
        for number, line in enumerate(self.node.defined.rule.statements):
            count = len(line.targets) or self.node.defined.outputs
            results = self._of(line.value, (*self.node.key, "means", number), count)
            results = results if isinstance(results, list) and count > 1 else [results]
            self.names.update(zip((s.name_of(x).text for x in line.targets), results, strict=False))
        check(all(isinstance(each, Value) and each.computed for each in results))
        return list(results)

    def _of(self, tree: s.Syntax, key: Key, outputs: int = 1) -> Any:
        match tree:
            case s.Name(text=name) if name in self.names or name.lower() == "none":
                return self.names.get(name)
            case s.Conditional(condition=s.Call(callee=s.Name(text="present"), arguments=(x,))):
                return self._of(tree.then if self._of(x, key) else tree.otherwise, key, outputs)
            case s.Conditional():
                branch = self.graph.choices.choose((*key, "if"), (tree.then, tree.otherwise))
                return self._of(branch, (*key, "|"), outputs)
            case s.Call() if names_an_op(tree.callee.text):
                results = self._node(tree, key, outputs)
                return results if outputs > 1 else results[0]
            case s.ListOf() if outputs > 1:
                return [self._of(item, (*key, at)) for at, item in enumerate(tree.items)]
        return tree  # a constant, which is made where a node reads it

    def _input(self, term: Any, key: Key) -> Value | None:
        if not isinstance(term, s.Syntax):
            check(term is None or isinstance(term, Value))
            return term  # type: ignore[no-any-return]
        names = [part.text for part in s.walk(term) if isinstance(part, s.Name)]
        inputs = [x for name in names if isinstance(x := self.names.get(name), Value)]
        if inputs and inputs[0].must_be_constant and isinstance(term, s.Binary | s.Unary):
            return inputs[0]
        pattern: p.Pattern = p.Tensor(term.span, const=True)
        if isinstance(literal := _literal(term), int | float | tuple):
            pattern = p.Literal(term.span, literal)
        value = self.graph.value(pattern, self.node.frame, key)
        if not inputs and not isinstance(term, s.ListOf):
            self.graph.fit(p.Tensor(term.span, shape=()), value, self.node.frame)
        return value

    def _node(self, call: s.Call, key: Key, outputs: int) -> list[Value]:
        inputs: list[Value | None] = []
        attributes: dict[str, p.Datum] = {}
        passes_on = False
        for at, argument in enumerate(call.arguments):
            if isinstance(argument, s.Keyword):
                attributes.update(self._attribute(argument.name.text, argument.value))
            elif isinstance(argument, s.DoubleStar):
                passes_on = True
            elif isinstance(argument, s.Star):
                check(isinstance(many := self._of(argument.value, (*key, at)), list))
                inputs += many
            else:
                inputs.append(self._input(self._of(argument, (*key, at)), (*key, at)))
        op, defined = schemas.split_op(call.callee.text), self.graph.rule.defined
        own = {*self.node.defined.defaults, *attributes}
        for name in attribute_kinds(op, defined) if passes_on else ():
            if name in self.node.free and name not in own:
                attributes[name] = p.Bind(name)
        check(op in defined or schema_at(call.callee.text))
        binds = (p.Bind(None),) * outputs
        pattern = p.Node(call.span, (op,), (), attributes, {}, None, outputs=binds)
        inner = self.graph.made(pattern, p.op_name(op), inputs, self.node.frame, key)
        self.graph.hidden.add(inner)
        self.node.takers += [inner] * passes_on
        return inner.outputs

    def _attribute(self, name: str, tree: s.Syntax) -> Iterator[tuple[str, p.Datum]]:
        defaults = self.node.defined.defaults
        if not isinstance(tree, s.Name) or tree.text not in defaults:
            literal = _literal(tree)
            yield name, p.Bind(None) if literal is None else literal
        elif tree.text in self.node.free:
            yield name, p.Bind(tree.text)
        elif defaults[tree.text] is not None:
            yield name, defaults[tree.text]


def _asked(tensor: p.Tensor) -> tuple[Any, ...]:
    return tensor.const, tensor.dtypes, tensor.shape


def _literal(tree: s.Syntax) -> p.Datum | None:
    def refuse(name: s.Name) -> p.Datum:
        raise RewriteError(name.text)

    with suppress(RewriteError):
        return datum(tree, refuse)
    return None
