"""All that is known of a defined op comes from building its meaning, as a `rewrite:` is built."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import onnx
import onnx_ir as ir

from rewrite.engine.graph.annotate import ANNOTATED
from rewrite.engine.graph.constants import tensor_of
from rewrite.engine.graph.editor import FOLDING, MERGING, Editor
from rewrite.engine.graph.meanings import MEANINGS, Input, meanings_of
from rewrite.engine.graph.op_inference import Draft
from rewrite.engine.graph.prepare import convert_opset, inline_functions
from rewrite.engine.graph.sizes import Dims, Fact, Symbol, fact_of, record
from rewrite.engine.graph.symbols import product, unknowns
from rewrite.engine.graph.walk import nested_nodes, root_graphs
from rewrite.engine.language.defined_ops import Defined, attribute_kinds, ops_made
from rewrite.engine.language.patterns import Op
from rewrite.engine.language.rule import DefinedOp, Rewrite
from rewrite.engine.language.values import Unknown
from rewrite.engine.ops.call import Call, InvalidNode, Partial, Trait, Undecided
from rewrite.engine.ops.registry import call_of, entry_of
from rewrite.engine.ops.schemas import NEWEST, history, plain
from rewrite.engine.rewriting.build import Builder
from rewrite.engine.rewriting.matcher import Matcher
from rewrite.engine.rewriting.miss import Cause, Refused, label
from rewrite.grammar.errors import RewriteError


def attach(model: ir.Model, defined: Defined) -> None:
    """Let `model` know what these ops mean."""
    known = {op: each.defined for op, each in _attached(model).items()}
    if defined and known != defined:
        model.graph.meta[MEANINGS] = _Workshop(defined).meanings
        model.meta[ANNOTATED] = False


def spelt_out(model: ir.Model, like: ir.Model | None = None) -> ir.Model:
    """`model` or, if it has ops that it or `like` knows a meaning for, a copy with those."""
    meanings = {**_attached(like or model), **_attached(model)}
    if not _defined_nodes(model, meanings):
        return model
    (copy := model.clone()).graph.meta[MEANINGS] = meanings
    spell_out(copy)
    return copy


def spell_out(model: ir.Model) -> None:
    """Put the meaning in the place of each defined op. The opset rises if a meaning needs that."""
    meanings = _attached(model)
    while pending := _defined_nodes(model, meanings):
        if any(_defined_nodes_in(each.graph, meanings) for each in model.functions.values()):
            inline_functions(model)  # a meaning may need the constants that the caller gives
            continue
        editor, needed = Editor(model, (FOLDING, MERGING)), 0
        editor.tidy()
        for node in filter(editor.alive, pending):
            needed = max(needed, _replace(editor, node, meanings[node.domain, node.op_type]))
            editor.tidy()
        editor.finish()
        if needed:
            convert_opset(model, needed)
    model.graph.meta.pop(MEANINGS, None)


def _replace(editor: Editor, node: ir.Node, meaning: "Meaning") -> int:
    """Returns the opset that must come first, if one must."""
    try:
        builder = meaning.build(editor, node)
    except (Refused, Unknown) as error:
        if isinstance(error, Refused) and error.opset:
            return error.opset
        span = meaning.defined.rule.written.entries["means"].span
        raise RewriteError(f"{label(node)} cannot be spelt out: {error}", span) from None
    for number, each in enumerate(builder.nodes):
        last = each is builder.nodes[-1]
        each.name = node.name if last or not node.name else f"{node.name}/{each.op_type}_{number}"
        each.metadata_props.update(node.metadata_props)
        each.meta.update(node.meta)
    old, new = list(builder.replacements), list(builder.replacements.values())
    if not editor.replace(old, new, builder.nodes, node):
        raise RewriteError(f"the meaning of {label(node)} gives none of the outputs that are read")
    return 0


def _attached(model: ir.Model) -> dict[Op, "Meaning"]:
    return {op: each for op, each in meanings_of(model).items() if isinstance(each, Meaning)}


def _defined_nodes(model: ir.Model, ops: Mapping[Op, object]) -> list[ir.Node]:
    found = (node for graph in root_graphs(model) for node in _defined_nodes_in(graph, ops))
    return [node for node in found if node.op_identifier() not in model.functions] if ops else []


def _defined_nodes_in(graph: ir.Graph, ops: Mapping[Op, object]) -> list[ir.Node]:
    return [node for node in nested_nodes(graph) if (node.domain, node.op_type) in ops]


class _Workshop:
    """An empty model of the newest opset, beside which meanings are built to be looked at."""

    def __init__(self, defined: Defined) -> None:
        self.defined = defined
        self.meanings = {op: Meaning(each, self) for op, each in defined.items()}

    @cached_property
    def editor(self) -> Editor:
        graph = ir.Graph([], [], nodes=[], opset_imports={"": onnx.defs.onnx_opset_version()})
        graph.meta[MEANINGS] = self.meanings
        return Editor(ir.Model(graph, ir_version=onnx.IR_VERSION))

    def is_pure(self, op: Op) -> bool:
        if op in self.defined:
            return all(map(self.is_pure, ops_made(self.defined[op].rule)))
        return bool(history(op)) and Trait.RANDOM not in entry_of(op).traits


class _Spelling(Builder):
    """Its result is a value for each output of the signature, of which a node may have fewer."""

    outputs = 1

    def _roots(self) -> list[ir.Value | None]:
        return [*self.match.root.outputs, *[None] * self.outputs][: self.outputs]


class Meaning:
    def __init__(self, defined: DefinedOp, workshop: _Workshop) -> None:
        self.defined, self._workshop = defined, workshop
        self.outputs = defined.outputs
        self.is_pure = workshop.is_pure(defined.op)
        self.attribute_kinds: Mapping[str, str] = attribute_kinds(defined.op, workshop.defined)

    def build(self, editor: Editor, node: ir.Node) -> Builder:
        """Detached nodes that compute what `node` does. Raises Refused or Unknown."""
        rule = self.defined.rule
        if not (matches := Matcher(editor, rule).matches(node)):
            nearest = Matcher(editor, rule, lenient=True).matches(node)[0].misses[0]
            why = f"it does not fit {rule.pattern.span.words}: {nearest.reason}"
            raise Refused(Cause.INVALID, why)
        for name in sorted(self.defined.required - node.attributes.keys()):
            raise Refused(Cause.INVALID, f"it needs the attribute '{name}'")
        if len(node.outputs) > self.outputs:
            raise Refused(Cause.INVALID, f"it has at most {self.outputs} output(s)")
        builder = _Spelling(editor, matches[0])
        builder.outputs = self.outputs
        assert isinstance(rule.action, Rewrite)
        try:
            builder.build(rule.action)
        except (Refused, Unknown):
            editor.discard(builder.nodes)
            raise
        return builder

    @contextmanager
    def apart(
        self, inputs: Sequence[Input | None], attributes: Sequence[ir.Attr], outputs: int
    ) -> Iterator[Builder]:
        """The meaning of such a node, built from stand-ins for its inputs."""
        values = [None if x is None else _stand_in(*x, at) for at, x in enumerate(inputs)]
        node = ir.Node(*self.defined.op, values, attributes, num_outputs=outputs)
        editor = self._workshop.editor
        builder = self.build(editor, node)
        try:
            yield builder
        finally:
            editor.discard(builder.nodes)

    def infer(
        self, inputs: Sequence[Input | None], attributes: Sequence[ir.Attr], outputs: int
    ) -> Sequence[Draft]:
        try:
            with self.apart(inputs, attributes, outputs) as builder:
                results = map(builder.replacements.get, builder.match.root.outputs)
                facts = [Fact() if value is None else fact_of(value) for value in results]
        except Refused as refusal:
            raise InvalidNode(str(refusal)) from None
        except Unknown:
            return ()
        sizes = (n for x in inputs if x for n in (*(x[0].shape or ()), *(x[0].elements or ())))
        given = set[Symbol]().union(*map(unknowns, sizes))

        def outside(dims: Dims | None) -> Partial | None:
            """An unknown that arose inside is a new one each time."""
            return dims and tuple(size if unknowns(size) <= given else None for size in dims)

        return [Draft(fact.type, outside(fact.shape), outside(fact.elements)) for fact in facts]

    def call(self, node: ir.Node, fact: Callable[[ir.Value], Fact] = fact_of) -> Call:
        stated = {k: plain(a) for k, a in node.attributes.items() if not a.is_ref()}
        facts = [None if value is None else fact(value) for value in node.inputs]
        call = _DefinedCall(self.defined.op, 1, facts, stated, len(node.outputs))
        inputs = [(fact(x), tensor_of(x)) if x else None for x in node.inputs]
        call.use = _Use(self, inputs, list(node.attributes.values()))
        return call

    def inner_call(self, node: ir.Node) -> Call:
        inner = self._workshop.meanings.get((node.domain, node.op_type))
        return inner.call(node) if inner else call_of(node, NEWEST)


def _stand_in(fact: Fact, tensor: ir.TensorProtocol | None, position: int) -> ir.Value:
    value = ir.Value(name=f"input {position + 1}", const_value=tensor)
    record(value, fact)
    return value


@dataclass(frozen=True)
class _Use:
    meaning: Meaning
    inputs: Sequence[Input | None]
    attributes: Sequence[ir.Attr]


class _DefinedCall(Call):
    use: _Use

    def default(self, name: str) -> Any:
        """Its own, or that of the op which is given the other attributes."""
        defined = self.use.meaning.defined
        if name in defined.defaults or name not in self.use.meaning.attribute_kinds:
            return defined.defaults.get(name)
        for call, _ in self._inner():
            if call.op in defined.passes_on:
                return call.default(name)
        raise Undecided("its meaning cannot be built")

    def operations(self, results: int) -> int:
        counts = [call.operations(_elements(fact) or results) for call, fact in self._inner()]
        return sum(counts) or super().operations(results)

    def _inner(self) -> list[tuple[Call, Fact]]:
        meaning, use = self.use.meaning, self.use
        with (
            suppress(Refused, Unknown),
            meaning.apart(use.inputs, use.attributes, self.outputs) as builder,
        ):
            return [(meaning.inner_call(node), fact_of(node.outputs[0])) for node in builder.nodes]
        return []


def _elements(fact: Fact) -> int | None:
    total = None if fact.shape is None else product(fact.shape)
    return total if isinstance(total, int) else None
