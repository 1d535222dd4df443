"""Turn a rule's pattern into one graph structure: pick its alternatives and make its nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from onnx.defs import OpSchema

from rewrite.engine.fuzz.choices import Key
from rewrite.engine.fuzz.meanings import DrawnDefined, DrawnMeaning
from rewrite.engine.fuzz.node import DrawnNode, drawable, drawable_ops, schema_at
from rewrite.engine.fuzz.sketch import Sketch, Value
from rewrite.engine.fuzz.solver import check
from rewrite.engine.graph.walk import FUSED_DOMAIN
from rewrite.engine.language import patterns as p
from rewrite.engine.language.defined_ops import attribute_kinds, ops_made
from rewrite.engine.language.rule import Rewrite, Rule
from rewrite.engine.ops import schemas
from rewrite.engine.ops.call import Trait
from rewrite.engine.ops.registry import entry_of
from rewrite.engine.ops.sequences import MAKERS, READERS

_ANY = ("", "Any")
_MANY = 130  # inputs, outputs or readers
_RECURSIONS = 7  # after which a recursive pattern takes its way out


class NotDrawable(Exception):
    def __init__(self, op: p.Op) -> None:
        super().__init__(op)
        self.op = op


@dataclass
class Frame:
    """The names and values of the rule itself, or of one use of a named pattern."""

    use: p.Use | None = None
    caller: Frame | None = None
    path: Key = ()
    names: dict[str, Any] = field(default_factory=dict)
    built: dict[p.Input, Any] = field(default_factory=dict)

    def home(self, name: str) -> Frame:
        frame = self
        while frame.use and frame.caller and name not in frame.use.fresh:
            frame = frame.caller
        return frame


@dataclass(frozen=True)
class Demand:
    """What a part of the pattern asks of a value or an op."""

    pattern: p.Tensor | p.Literal | p.Node
    subject: Any
    frame: Frame


def can_make(op: p.Op, rule: Rule) -> bool:
    """A fused node gets any body, which is fair unless a rewrite relies on what its name means."""
    if op in rule.defined:
        return all(can_make(each, rule) for each in ops_made(rule.defined[op].rule))
    if op[0] == FUSED_DOMAIN:
        return p.is_open(op) or not isinstance(rule.action, Rewrite)
    return op == _ANY or drawable(p.op_name(op))


@cache
def _extent(pattern: p.Pattern) -> tuple[bool, int]:
    """Whether a pattern recurses, and how many nodes it has."""
    parts = list(p.walk(pattern))
    recurses = any(isinstance(part, p.Use) and part.recursive for part in parts)
    return recurses, sum(isinstance(part, p.Node) for part in parts)


@cache
def _named_once(rule: Rule) -> dict[str, p.Named]:
    parts = p.walk(rule.pattern, *rule.others)
    named = [(part.tensor.name, part) for part in parts if isinstance(part, p.Named)]
    counts = Counter(name for name, _ in named)
    return {name: part for name, part in named if name and counts[name] == 1}


class Unfolding:
    """Raises Conflict if the alternatives that it picks do not go together."""

    def __init__(self, rule: Rule, sketch: Sketch) -> None:
        self.rule = rule
        self.sketch = sketch
        self.choices = sketch.choices
        self.top = Frame()
        self.ops: list[DrawnNode] = []  # each after those that it reads
        self.nodes: list[DrawnNode] = []  # the same, and those of defined ops
        self.hidden: set[DrawnNode] = set()  # inside a meaning
        self.demands: list[Demand] = []
        self.labels: dict[Value, str] = {}
        self.unread: set[Value] = set()
        self.called: dict[Value | DrawnNode, tuple[str, ...]] = {}
        self.taken: set[tuple[object, object]] = set()  # parts of the pattern, and how each went
        self._readers: list[Frame] = []
        self._recursions = 0
        self._open: set[p.Named] = set()
        if rule.readers:
            self.root = self._each_reader(rule.readers)
        else:
            self.root = self.value(rule.pattern, self.top, ("root",))
        check(self.root.computed)
        for index, other in enumerate(rule.others):
            self.value(other, self.top, ("line", index))

    def _each_reader(self, readers: p.Readers) -> Value:
        use = p.Use(readers.span, readers.results, readers.shared, set(readers.own))
        count = self._count(("readers",), (2, 1, *range(3, _MANY)), (3.0, 1.0, 2.0, 0.5))
        self._readers = [Frame(use, self.top, ("reader", index)) for index in range(count)]
        results = [self.value(self.rule.pattern, frame, frame.path) for frame in self._readers]
        self.top.names[readers.results] = results
        return results[0]

    def _count(self, key: Key, legal: Sequence[int], usual: Sequence[float]) -> int:
        weights = self.sketch.counts(legal, usual)
        counts = [count for count in legal if count in weights]
        return self.choices.choose(key, counts, [weights[count] for count in counts])

    def gather(self) -> None:
        """Once the readers' names are bound, make a list of each."""
        for name in self.rule.readers.own if self.rule.readers else ():
            self.top.names[name] = [frame.names.get(name) for frame in self._readers]

    def value(self, pattern: p.Pattern, frame: Frame, key: Key) -> Value:
        while frame.use and frame.caller and pattern in frame.use.arguments:
            frame = frame.caller
        if isinstance(pattern, p.Use | p.Choice | p.Tensor):
            value: Value = self._build(pattern, frame, key)
            return value
        if pattern not in frame.built:
            frame.built[pattern] = self._build(pattern, frame, key)
        built: Value | DrawnNode = frame.built[pattern]
        return built.y if isinstance(built, DrawnNode) else built

    def _build(self, pattern: p.Pattern, frame: Frame, key: Key) -> Any:
        match pattern:
            case p.Tensor():
                return self.fit(pattern, self._variable(pattern, frame, key), frame)
            case p.Literal():
                value = self.sketch.value(key)
                value.must_be_constant, value.listed = True, isinstance(pattern.value, tuple)
                self.demands.append(Demand(pattern, value, frame))
                return value
            case p.Named():
                self._open.add(pattern)
                value = self.value(pattern.pattern, frame, key)
                self._open.discard(pattern)
                return self.fit(pattern.tensor, value, frame)
            case p.Choice():
                self.taken.add((pattern, option := self._option(pattern, key)))
                return self.value(option, frame, (*key, "|"))
            case p.Output():
                return self._outputs_named(pattern.node, pattern.name, frame, key)
            case p.Use():
                self._recursions += pattern.recursive
                check(self._recursions < 10 * _RECURSIONS)
                return self.value(pattern.body, Frame(pattern, frame, key), key)
            case p.Node():
                return self._node(pattern, frame, key)

    def _outputs_named(self, node: p.Node, name: str, frame: Frame, key: Key) -> Any:
        self.value(node, frame, key)
        check(bound := frame.home(name).names.get(name))
        return bound

    def _option(self, choice: p.Choice, key: Key) -> p.Pattern:
        options = sorted(choice.options, key=_extent)
        check(options)
        ways_on = sum(_extent(option)[0] for option in options)
        if ways_on in (0, len(options)):
            return self.choices.choose((*key, "option"), options)
        onward = 2.0 * max(0.0, 1 - self._recursions / _RECURSIONS) / ways_on
        weights = [
            onward if _extent(option)[0] else 1 / (len(options) - ways_on) for option in options
        ]
        return self.choices.choose((*key, "option"), options, weights)

    def _variable(self, tensor: p.Tensor, frame: Frame, key: Key) -> Value:
        if tensor.name is None:
            return self.sketch.value(key)
        home = frame.home(tensor.name)
        if tensor.name in home.names:
            check(isinstance(home.names[tensor.name], Value))
            bound: Value = home.names[tensor.name]
            return bound
        definition = _named_once(self.rule).get(tensor.name)
        if definition and definition not in self._open:  # read before the place that names it
            return self.value(definition, home, key)
        return self.sketch.value((*home.path, tensor.name))

    def fit(self, tensor: p.Tensor, value: Value, frame: Frame) -> Value:
        self._bind(tensor.name, value, frame)
        if tensor.called:
            self.called[value] = tensor.called
        if tensor.const:
            check(not value.computed)
            value.must_be_constant = True
        if tensor.dtypes is not None or tensor.shape is not None:
            self.demands.append(Demand(tensor, value, frame))
        return value

    def _bind(self, name: str | None, thing: Any, frame: Frame) -> None:
        if name is not None:
            check(frame.home(name).names.setdefault(name, thing) == thing)
            if isinstance(thing, Value):
                self.labels.setdefault(thing, name.partition("#")[0])

    def _node(self, node: p.Node, frame: Frame, key: Key) -> DrawnNode:
        ops = node.ops or (_ANY,)
        wanted = self.choices.choose((*key, "listed op"), ops) if ops[1:] else ops[0]
        self.taken.add((node, wanted))
        name = self._op_name(node, wanted, key)
        least, most = self._input_counts(name)
        entry = entry_of(schemas.split_op(name))
        arities = entry.input_counts or range(least, min(most, _MANY) + 1)
        wanted_at = {
            at: not left_out
            for number, group in enumerate(entry.left_out)
            for left_out in [self.choices.chance((*key, "left out", number), 0.4)]
            for at in group
        }
        inputs: list[Value | None] = []
        for index, part in enumerate(node.inputs):
            later = node.inputs[index + 1 :]
            match part:
                case p.Rest():
                    fixed = len(inputs) + sum(not isinstance(each, p.Rest) for each in later)
                    last = not any(isinstance(each, p.Rest) for each in later)
                    counts = [n - fixed for n in arities if n >= fixed]
                    counts = counts if last else [n for n in range(3) if n <= max([0, *counts])]
                    rest = self._rest(part, frame, (*key, index), counts)
                    if not part.tensor.name:
                        inputs += self._with_gaps(rest, name, len(inputs), wanted_at, (*key, index))
                    else:
                        inputs += rest
                case p.Optional():
                    required = wanted_at.get(len(inputs), len(inputs) < least or None)
                    inputs.append(self._optional(part.pattern, frame, (*key, index), required))
                case _:
                    inputs.append(self.value(part, frame, (*key, index)))
        op = self.made(node, name, inputs, frame, key)
        if wanted[0] == FUSED_DOMAIN:
            op.fused = "Fused" if p.is_open(wanted) else wanted[1]
        elif not node.ops and not node.attributes and self.choices.chance((*key, "fused"), 0.1):
            op.fused = "Fused"
        check(not op.fused or not (op.entry.has_bodies or name in MAKERS))
        if node.called:
            self.called[op] = node.called
        if node.label:
            self._bind(node.label, name, self.top)
        return op

    def _with_gaps(
        self, values: list[Value], name: str, first: int, wanted_at: dict[int, bool], key: Key
    ) -> list[Value | None]:
        """`*_` also stands for optional inputs that are left out before one that is given."""
        schema = schema_at(name)
        optional = _optional_inputs(schema) if schema and not schema.domain else frozenset()
        kept: list[Value | None] = [*values]
        for at, value in enumerate(values, first):
            may_lack = at in optional and value is not values[-1]
            lacks = may_lack and self.choices.chance((*key, at, "gap"), 0.3)
            if not wanted_at.get(at, not lacks):
                self.sketch.values.remove(value)
                self.demands = [each for each in self.demands if each.subject is not value]
                kept[at - first] = None
        return kept

    def _input_counts(self, name: str) -> tuple[int, int]:
        if defined := self.rule.defined.get(schemas.split_op(name)):
            least, most = p.input_counts(p.parts(defined.rule.pattern))
            return max(least, 1), most or 1 << 30
        schema = schema_at(name)
        assert schema is not None
        return schema.min_input, schema.max_input

    def made(
        self, node: p.Node, name: str, inputs: list[Value | None], frame: Frame, key: Key
    ) -> DrawnNode:
        while inputs and inputs[-1] is None:
            inputs.pop()
        least, most = self._input_counts(name)
        check(least <= len(inputs) <= most)
        for at, value in enumerate(inputs):
            maker = READERS.get(name) if at == 0 else None
            if value and maker and not value.computed:
                self._make_container(value, maker)
            check(not value or MAKERS.get(value.producer) == maker)
        if len(inputs) == 2 and Trait.COMMUTATIVE in entry_of(("", name)).traits:
            inputs = inputs[:: -1 if self.choices.chance((*key, "swapped"), 0.3) else 1]
        kinds = attribute_kinds(schemas.split_op(name), self.rule.defined)
        free = kinds if node.rest else node.attributes
        op: DrawnNode
        if defined := self.rule.defined.get(schemas.split_op(name)):
            op = DrawnDefined(
                self.sketch,
                key,
                name,
                inputs,
                [],
                free,
                defined=defined,
                kinds=kinds,
                frame=Frame(),
            )
            op.outputs = self._outputs(node, name, frame, key, DrawnMeaning(self, op).outputs())
        else:
            outputs = self._outputs(node, name, frame, key)
            self.ops.append(op := DrawnNode(self.sketch, key, name, inputs, outputs, free))
        for output in op.outputs:
            output.sources = tuple(op.given())
        if name == "If":
            op.captured = self.sketch.value((*key, "captured"))
        self.nodes.append(op)
        self.demands.append(Demand(node, op, frame))
        return op

    def _make_container(self, value: Value, maker: str) -> None:
        """A sequence or an optional that the pattern only reads is made by a node before it."""
        check(not value.must_be_constant)
        count = (
            self.choices.choose((*value.key, "members"), (1, 2, 3)) if maker != "Optional" else 1
        )
        members = [self.sketch.value((*value.key, "member", at)) for at in range(count)]
        value.producer, value.sources = maker, tuple(members)
        self.ops.append(op := DrawnNode(self.sketch, value.key, maker, [*members], [value], ()))
        self.nodes.append(op)

    def _op_name(self, node: p.Node, wanted: p.Op, key: Key) -> str:
        if node.label in self.top.names:
            chosen: str = self.top.names[node.label]
            return chosen
        if not can_make(wanted, self.rule):
            raise NotDrawable(wanted)
        if wanted in self.rule.defined or drawable(p.op_name(wanted)):
            return p.op_name(wanted)
        names = _fitting_any(node)
        common = [name for name in names if entry_of(("", name)).common]
        if common and not self.choices.chance((*key, "rare"), 0.75):
            return self.choices.choose((*key, "common op"), common)
        check(names)
        return self.choices.choose((*key, "op"), names)

    def _outputs(
        self, node: p.Node, name: str, frame: Frame, key: Key, given: Sequence[Value] = ()
    ) -> list[Value]:
        counts = (len(given),) if given else entry_of(schemas.split_op(name)).output_counts
        binds = list(node.outputs)
        while binds[1:] and self._is_left_out(binds[-1], (*key, "output", len(binds))):
            self._bind(binds.pop().name, None, frame)
        singles = sum(isinstance(bind, p.Bind) for bind in binds)
        count = singles or counts[0]
        if singles < len(binds) or not binds:
            most = schema.max_output if (schema := schema_at(name)) else max(counts)
            counts = tuple(n for n in counts if singles <= n <= most) or (singles,)
            count = counts[0]
            if counts[1:]:
                count = self.choices.choose((*key, "outputs"), counts, [1.0] * len(counts))
            if name == "Split" and singles < len(binds):
                more = self._count((*key, "more outputs"), range(_MANY), [4.0])
                count = max(count, more)
        outputs = [*given[:count]]
        outputs += [self.sketch.value((*key, "output", at)) for at in range(len(outputs), count)]
        for output in outputs:
            output.producer = name
        spare = count - singles
        cuts = range(spare + 1) if len(binds) - singles > 1 else [spare]
        first = self.choices.choose((*key, "cut"), cuts, [1.0] * len(cuts)) if cuts[1:] else spare
        lengths, left = [spare - first, first], outputs[::-1]
        for bind in binds:
            if isinstance(bind, p.BindMany):
                self._bind(bind.name, [left.pop() for _ in range(lengths.pop())], frame)
            elif self._is_left_out(bind, (*key, "unread", len(left))) and count > 1:
                self.unread.add(left.pop())
                self._bind(bind.name, None, frame)
            else:
                self._bind(bind.name, left.pop(), frame)
        return outputs

    def _is_left_out(self, bind: p.Bind | p.BindMany, key: Key) -> bool:
        return isinstance(bind, p.BindIfRead) and (bind.refused or self.choices.chance(key, 0.3))

    def _optional(
        self, pattern: p.Pattern, frame: Frame, key: Key, needed: bool | None
    ) -> Value | None:
        """`needed` is None where chance decides."""
        if isinstance(pattern, p.Choice) and not pattern.options:
            return None
        name = pattern.name if isinstance(pattern, p.Tensor) else None
        if name and name in frame.home(name).names:
            present = frame.home(name).names[name] is not None
        else:
            present = self.choices.chance((*key, "present"), 0.6) if needed is None else needed
        self.taken.add((pattern, present))
        if present:
            return self.value(pattern, frame, key)
        self._bind(name, None, frame)
        return None

    def _rest(self, rest: p.Rest, frame: Frame, key: Key, counts: list[int]) -> list[Value]:
        name = rest.tensor.name
        if rest.source:
            return list(self._outputs_named(rest.source, name or "", frame, key))
        if name and name in frame.home(name).names:
            values: list[Value] = frame.home(name).names[name]
        else:
            check(counts)
            weights = (1.0, 1.0, 0.5, 0.2) if len(counts) > 9 else [1.0] * len(counts)
            count = self._count((*key, "count"), counts, weights)
            values = [self.sketch.value((*key, "each", index)) for index in range(count)]
            self._bind(name, values, frame)
        each = p.Tensor(rest.span, None, rest.tensor.const, rest.tensor.dtypes, rest.tensor.shape)
        return [self.fit(each, value, frame) for value in values]


@cache
def _optional_inputs(schema: OpSchema) -> frozenset[int]:
    optional = OpSchema.FormalParameterOption.Optional
    return frozenset(at for at, formal in enumerate(schema.inputs) if formal.option == optional)


@cache
def _fitting_any(node: p.Node) -> list[str]:
    """The ops of the table that can have this node's inputs, outputs and attributes."""
    least = sum(not isinstance(part, p.Optional | p.Rest) for part in node.inputs)
    unbounded = any(isinstance(part, p.Rest) for part in node.inputs)

    def fits(name: str) -> bool:
        if (schema := schema_at(name)) is None or schema.domain or name in MAKERS | READERS:
            return False
        attributes = schemas.attributes_of(schema)
        required = {key for key, formal in attributes.items() if formal.required}
        return (
            least <= schema.max_input
            and (unbounded or len(node.inputs) >= schema.min_input)
            and sum(type(bind) is p.Bind for bind in node.outputs)
            <= max(entry_of(schemas.split_op(name)).output_counts)
            and node.attributes.keys() <= attributes.keys()
            and (node.rest is not None or required <= node.attributes.keys())
        )

    return sorted(filter(fits, drawable_ops()))
