"""Find the ways in which a rule's pattern fits at a node.

Each part of a pattern is matched on its own, into a list of partial matches, and the lists of
siblings are joined where their bindings agree. A result depends on nothing above it, so it can be
remembered, and recursive patterns take linear time even through diamonds.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice, permutations
from operator import or_
from typing import Any

import onnx_ir as ir

from rewrite.engine.graph.constants import tensor_of
from rewrite.engine.graph.editor import Editor
from rewrite.engine.graph.sizes import shape_of
from rewrite.engine.graph.walk import region
from rewrite.engine.language import operators
from rewrite.engine.language import patterns as p
from rewrite.engine.language.rule import Place, Rule
from rewrite.engine.language.values import Array, Attributes, Ref, Unknown, array
from rewrite.engine.ops.call import Trait
from rewrite.engine.rewriting import reasons
from rewrite.engine.rewriting.match import Match
from rewrite.engine.rewriting.match_data import Bindings, agree, fit
from rewrite.engine.rewriting.match_outputs import bound_outputs
from rewrite.engine.rewriting.miss import Miss
from rewrite.engine.rewriting.pattern_summary import outline
from rewrite.engine.rewriting.view import View, op_of, view_of
from rewrite.engine.rewriting.work import work

MAX_WAYS = 256  # partial matches kept for one value; the largest stay
MAX_LENIENT_WAYS = 8
MAX_PERMUTED = 4  # inputs of a commutative op that are tried in every order
_MAX_DEPTH = 24  # nodes on the Python stack before a deeper part is solved on its own


@dataclass(slots=True)
class _Part:
    """It is never changed."""

    bindings: Bindings
    nodes: int = 0  # a set, as bits that index `Matcher._nodes`
    misses: tuple[Miss, ...] = ()


_EMPTY = [_Part({})]
_Found = tuple[_Part, ir.Value, tuple[ir.Node, ...]]  # as `Match` has them


class _Deeper(Exception):
    """Asks for `args`, a pattern and a node, to be matched first."""


class Matcher:
    """Matches one rule. It remembers what it saw, so `forget` that when the graph changes.

    A `lenient` matcher overlooks whatever does not fit and lists it in `Match.misses`, the nearest
    miss first. `banned` nodes are matched only as values.
    """

    def __init__(
        self, editor: Editor, rule: Rule, lenient: bool = False, banned: Collection[ir.Node] = ()
    ) -> None:
        self.editor, self.rule, self.outline = editor, rule, outline(rule)
        self._lenient, self._banned = lenient, banned
        self._places = isinstance(rule.action, Place)
        self._readers = {} if lenient or self._places else self.outline.readers
        self._memo: dict[tuple[p.Node, ir.Node] | tuple[p.Use, ir.Value], list[_Part]] = {}
        self._bits: dict[ir.Node, int] = {}
        self._nodes: list[ir.Node] = []
        self._region: Hashable = None
        self._root: ir.Node | None = None
        self._depth = 0

    def forget(self) -> None:
        """Call this once the graph has changed."""
        self._region = None

    def matches(self, root: ir.Node) -> list[Match]:
        """Every match whose last line is `root`, the longest first. Guards are not looked at."""
        here = root.graph if self._places else region(root)
        if not self.outline.recursive or here != self._region:
            self._memo, self._bits, self._nodes, self._region = {}, {}, [], here
        found: list[_Found]
        found = [(part, value, (root,)) for value, part in self._at(self.rule.pattern, root)]
        for line in self.rule.others:
            found = [more for each in found for more in self._with_line(line, *each)][:MAX_WAYS]
        if readers := self.rule.readers:
            found = [more for each in found for more in self._with_readers(readers, *each)]
        if len(found) > 1:
            found.sort(key=lambda each: _rank(each[0]))
        return [
            Match(self.rule, value, roots, self._members(part.nodes), part.bindings, part.misses)
            for part, value, roots in found
        ]

    def _at(self, pattern: p.Pattern, root: ir.Node) -> list[tuple[ir.Value, _Part]]:
        self._root = root
        several = len(root.outputs) > 1 and any(
            isinstance(each, p.Output) for each in p.walk(pattern, stop=self.outline.roots)
        )
        return [
            (value, part)
            for value in (root.outputs if several else root.outputs[:1])
            for part in self._solve(pattern, value)
            if part.nodes
        ]

    def _solve(self, pattern: p.Pattern, value: ir.Value) -> list[_Part]:
        pending: list[tuple[Any, ...]] = []
        while True:
            self._depth = 0
            try:
                if not pending:
                    return self._value(pattern, value)
                self._node(*pending[-1])
                pending.pop()
            except _Deeper as deeper:
                pending.append(deeper.args)

    def _with_line(
        self, line: p.Pattern, part: _Part, value: ir.Value, roots: tuple[ir.Node, ...]
    ) -> Iterator[_Found]:
        """Extend a match by a line that the root does not lead to, found from a shared value."""
        bound = (
            part.bindings.get(each.name or "")
            for each in p.walk(line)
            if isinstance(each, p.Tensor | p.Output)
        )
        shared = [each.value for each in bound if isinstance(each, Ref)]
        level = [min(shared, key=self.editor.is_constant)] if shared else []
        for node in self._downstream(level, self._members(part.nodes)):
            for _, other in self._at(line, node):
                for joined in self._join([part], [other], line, node):
                    yield joined, value, (*roots, node)

    def _downstream(self, level: list[ir.Value], but: Iterable[ir.Node] = ()) -> Iterator[ir.Node]:
        """The readers of these values, then theirs, as far as a match can reach."""
        seen = set(but)
        for _ in range(self.outline.reach):
            readers: dict[ir.Node, None] = {}
            for reader in (reader for each in level for reader, _ in each._uses):
                readers[reader] = None
                if reader not in seen:
                    seen.add(reader)
                    yield reader
            level = [output for reader in readers for output in reader.outputs]

    def _with_readers(
        self, readers: p.Readers, part: _Part, value: ir.Value, roots: tuple[ir.Node, ...]
    ) -> Iterator[_Found]:
        """Extend the match of the first reader that fits by the others. They have no match."""
        shared = part.bindings.get(readers.value)
        if part.misses:
            yield part, value, roots
        if part.misses or not isinstance(shared, Ref):
            return
        common = {name: each for name, each in part.bindings.items() if name not in readers.own}
        members: dict[ir.Node, tuple[ir.Value, _Part]] = {}
        for node in self._downstream([shared.value]):
            ways = [(value, part)] if node is roots[0] else self._at(self.rule.pattern, node)
            for result, way in sorted(ways, key=lambda pair: _rank(pair[1])):
                alike = (agree(x, common[k]) for k, x in way.bindings.items() if k in common)
                if not way.misses and readers.value in way.bindings and all(alike):
                    members[node] = result, way
                    break
            if members and roots[0] not in members:
                return
        if not members:
            return
        nodes = reduce(or_, (way.nodes for _, way in members.values()))
        common[readers.results] = [Ref(result, self.editor) for result, _ in members.values()]
        for name in readers.own:
            common[name] = [way.bindings.get(name) for _, way in members.values()]
        whole = [_Part(common, nodes)]
        if readers.complete:
            inside = set(self._members(nodes))
            other = next((each for each, _ in shared.value._uses if each not in inside), None)
            if other or shared.value.is_graph_output():
                misses = self._fail(reasons.other_reader, readers, roots[0], shared.value, other)
                whole = [replace(whole[0], misses=each.misses) for each in misses]
        yield from ((each, value, (*members, *roots[1:])) for each in whole)

    def _members(self, nodes: int) -> tuple[ir.Node, ...]:
        if nodes + 1 == 1 << len(self._nodes):
            return tuple(self._nodes)
        bits = bin(nodes)[:1:-1]
        return tuple(node for node, bit in zip(self._nodes, bits, strict=False) if bit == "1")

    def _fail(self, reason: Callable[..., Miss], *about: Any) -> list[_Part]:
        return [_Part({}, 0, (reason(*about),))] if self._lenient else []

    def _join(self, left: list[_Part], right: list[_Part], at: p.Input, node: Any) -> list[_Part]:
        if left is _EMPTY or right is _EMPTY:
            return right if left is _EMPTY else left
        joined = []
        for a in left:
            for b in right:
                misses, both = a.misses + b.misses, b.bindings | a.bindings
                overlap = len(both) < len(a.bindings) + len(b.bindings)
                for name in a.bindings.keys() & b.bindings.keys() if overlap else ():
                    if not agree(first := a.bindings[name], second := b.bindings[name]):
                        if not self._lenient:
                            break
                        about = at, node or self._root, name, first, second
                        misses += self._fail(reasons.conflict, *about)[0].misses
                else:
                    misses = misses and reasons.distinct(misses)
                    joined.append(_Part(both, a.nodes | b.nodes, misses))
        return self._best(joined) if len(joined) > MAX_LENIENT_WAYS else joined

    def _best(self, parts: list[_Part]) -> list[_Part]:
        most = MAX_LENIENT_WAYS if self._lenient else MAX_WAYS
        return parts if len(parts) <= most else sorted(parts, key=_rank)[:most]

    def _value(self, pattern: p.Pattern, value: ir.Value) -> list[_Part]:
        match pattern:
            case p.Node():
                return self._output(pattern, None if not pattern.ops else 0, value)
            case p.Tensor():
                return self._tensor(pattern, value)
            case p.Use():
                if value._producer is self._root:
                    return self._use(pattern, value)
                if (parts := self._memo.get((pattern, value))) is None:
                    parts = self._memo[pattern, value] = self._use(pattern, value)
                return parts
            case p.Named():
                inner = self._value(pattern.pattern, value)
                own = inner and self._tensor(pattern.tensor, value)
                return self._join(inner, own, pattern, value.producer())
            case p.Choice():
                return self._choice(pattern, value)
            case p.Output():
                return self._named_output(pattern, value)
            case p.Literal():
                bindings: Bindings = {}
                if not self.editor.is_constant(value):
                    return self._fail(reasons.not_constant, pattern, self._root, value)
                if fit(pattern.value, constant := array(Ref(value, self.editor)), bindings):
                    return [_Part(bindings)]
                return self._fail(reasons.other_constant, pattern, self._root, constant)

    def _choice(self, choice: p.Choice, value: ir.Value) -> list[_Part]:
        node, parts = value._producer, []
        for each in choice.options:
            if (
                type(each) is not p.Node
                or self._lenient
                or (node and _is_one_of(node, each.op_set))
            ):
                parts += self._value(each, value)
        return self._best(parts)

    def _tensor(self, pattern: p.Tensor, value: ir.Value) -> list[_Part]:
        bindings: Bindings = {pattern.name: Ref(value, self.editor)} if pattern.name else {}
        reason: Callable[..., Miss] | None = None
        if pattern.const and tensor_of(value) is None:
            reason = reasons.not_constant
        elif pattern.dtypes and getattr(value.type, "elem_type", None) not in pattern.dtypes:
            reason = reasons.other_dtype
        elif pattern.shape is not None and not fit(pattern.shape, shape_of(value), bindings):
            reason = reasons.other_shape
        elif pattern.called and not p.fits_name(value.name, pattern.called):
            reason = reasons.other_value_name
        if reason:
            return [
                replace(x, bindings=bindings)
                for x in self._fail(reason, pattern, self._root, value)
            ]
        return [_Part(bindings)] if bindings else _EMPTY

    def _use(self, use: p.Use, value: ir.Value) -> list[_Part]:
        """Forget the use's own names. Of a recursion's equal matches only the longest is kept."""
        parts = self._value(use.body, value)
        if len(parts) < 2 and not use.fresh:
            return parts
        kept: dict[Hashable, _Part] = {}
        for part in sorted(parts, key=_rank):
            outer = {name: each for name, each in part.bindings.items() if name not in use.fresh}
            key = frozenset((name, _identity(each)) for name, each in outer.items())
            kept.setdefault(
                (key, use.recursive or part.nodes), _Part(outer, part.nodes, part.misses)
            )
        return list(kept.values())

    def _output(self, pattern: p.Node, index: int | None, value: ir.Value) -> list[_Part]:
        node = value._producer
        if (
            node is None
            or not _is_one_of(node, pattern.op_set)
            or index not in (None, value._index)
        ):
            return self._fail(reasons.other_op, pattern, self._root, value)
        return self._node(pattern, node)

    def _named_output(self, pattern: p.Output, value: ir.Value) -> list[_Part]:
        ways = self._output(pattern.node, None, value)
        fitting = [
            part
            for part in ways
            if pattern.name not in part.bindings  # it was overlooked
            or getattr(part.bindings[pattern.name], "value", None) is value
        ]
        return fitting or self._fail(reasons.other_op, pattern.node, self._root, value)

    def _node(self, pattern: p.Node, node: ir.Node) -> list[_Part]:
        if node is self._root:
            return self._new_node(pattern, node)
        if (parts := self._memo.get((pattern, node))) is None:
            if self._depth >= _MAX_DEPTH:
                raise _Deeper(pattern, node)
            self._depth += 1
            parts = [] if self._is_read_elsewhere(pattern, node) else self._new_node(pattern, node)
            self._depth -= 1
            self._memo[pattern, node] = parts
        return parts

    def _is_read_elsewhere(self, pattern: p.Node, node: ir.Node) -> bool:
        """Ends a recursion early, at a node whose other reader would block the match anyway."""
        if (readers := self._readers.get(pattern)) is None:
            return False
        return any(
            value.is_graph_output() or any(op_of(each) not in readers for each, _ in value.uses())
            for value in node.outputs
        ) and bool(work(node))

    def _new_node(self, pattern: p.Node, node: ir.Node) -> list[_Part]:
        if (node.graph if self._places else region(node)) != self._region or node in self._banned:
            return self._fail(reasons.boundary, pattern, node, self._root)
        view = view_of(self.editor, node)
        # Placing a node, whatever its attributes, does not depend on what the op means.
        blind = self._places and not pattern.attributes and pattern.rest is not None
        parts = (
            self._fail(reasons.old_form, pattern, view) if view.problem and not blind else _EMPTY
        )
        if pattern.called and not p.fits_name(node.name, pattern.called):
            parts = self._join(parts, self._fail(reasons.other_name, pattern, node), pattern, node)
        if parts:
            if 1 < len(view.inputs) <= MAX_PERMUTED and Trait.COMMUTATIVE in view.call.traits:
                orders = dict.fromkeys(permutations(view.inputs))
                ways = [way for order in orders for way in self._inputs(pattern, node, 0, order)]
            else:
                ways = self._inputs(pattern, node, 0, view.inputs)
            parts = self._join(parts, self._best(ways), pattern, node)
        parts = parts and self._join(parts, self._attributes(pattern, view), pattern, node)
        if parts and (pattern.outputs or len(node._outputs) != 1):
            parts = self._join(parts, self._outputs(pattern, view), pattern, node)
        if parts and node not in self._bits:
            self._bits[node] = 1 << len(self._nodes)
            self._nodes.append(node)
        return [_Part(part.bindings, part.nodes | self._bits[node], part.misses) for part in parts]

    def _inputs(
        self, pattern: p.Node, node: ir.Node, start: int, values: Sequence[ir.Value | None]
    ) -> list[_Part]:
        """Match the pattern's inputs from `start` on with `values`."""
        parts, used = _EMPTY, 0
        for position in range(start, len(pattern.inputs)):
            wanted = pattern.inputs[position]
            if isinstance(wanted, p.Rest):
                ways = self._rest(pattern, node, position, values[used:])
                return self._join(parts, ways, pattern, node)
            value = values[used] if used < len(values) else None
            used += 1
            if type(wanted) is p.Tensor and value is not None:
                ways = self._tensor(wanted, value)
            elif isinstance(wanted, p.Optional):
                ways = self._absent(wanted) if value is None else self._value(wanted.pattern, value)
                ways = ways or self._fail(reasons.extra_input, pattern, node, value)
            elif value is None:
                ways = self._fail(reasons.missing_input, wanted, node, position)
            else:
                ways = self._value(wanted, value)
            if not (parts := self._join(parts, ways, wanted, node)):
                return parts
        if used < len(values) and (extra := next(filter(None, values[used:]), None)):
            ways = self._fail(reasons.extra_input, pattern, node, extra)
            return self._join(parts, ways, pattern, node)
        return parts

    def _absent(self, optional: p.Optional) -> list[_Part]:
        """A name used twice is absent in both places or in neither."""
        name = optional.pattern.name if isinstance(optional.pattern, p.Tensor) else None
        return [_Part({name: None})] if name else _EMPTY

    def _rest(
        self, pattern: p.Node, node: ir.Node, position: int, values: Sequence[ir.Value | None]
    ) -> list[_Part]:
        rest, later = pattern.inputs[position], pattern.inputs[position + 1 :]
        assert isinstance(rest, p.Rest)
        most = max(0, len(values) - sum(not isinstance(x, p.Rest | p.Optional) for x in later))
        fixed = not any(isinstance(each, p.Rest | p.Optional) for each in later)
        ways: list[_Part] = []
        for count in [most] if fixed else range(most + 1):
            if after := self._inputs(pattern, node, position + 1, values[count:]):
                ways += self._join(self._many(rest, node, values[:count]), after, rest, node)
            if len(ways) >= MAX_WAYS:
                break
        return ways

    def _many(self, rest: p.Rest, node: ir.Node, values: Sequence[ir.Value | None]) -> list[_Part]:
        name, tensor = rest.tensor.name, rest.tensor
        refs = [value and Ref(value, self.editor) for value in values]
        parts = [_Part({name: refs})] if name else _EMPTY
        if rest.source:
            if not values or values[0] is None:
                return self._fail(reasons.missing_input, rest, node, 0)
            return self._join(parts, self._output(rest.source, None, values[0]), rest, node)
        if tensor.const or tensor.dtypes or tensor.shape is not None:
            each = p.Tensor(tensor.span, None, tensor.const, tensor.dtypes, tensor.shape)
            for value in filter(None, values):
                parts = self._join(parts, self._tensor(each, value), rest, node)
        return parts

    def _attributes(self, pattern: p.Node, view: View) -> list[_Part]:
        bindings: Bindings = {}
        misses: list[_Part] = []
        for name, wanted in pattern.attributes.items():
            if type(wanted) is p.Bind and wanted.name is None:
                continue
            actual = operators.attempt(view.attribute, name)
            if isinstance(actual, Unknown) or not _fits(wanted, view, name, actual, bindings):
                if not self._lenient:
                    return []
                misses += self._fail(reasons.other_attribute, pattern, view.node, name, actual)
        others = {key: x for key, x in view.attributes.items() if key not in pattern.attributes}
        if pattern.rest is None:
            for name in (name for name in others if not view.at_default(name)):
                if not self._lenient:
                    return []
                misses += self._fail(reasons.unmentioned, pattern, view.node, name, others[name])
        elif pattern.rest.name:
            bindings[pattern.rest.name] = Attributes(others, view.attribute)
        if pattern.label:
            bindings[pattern.label] = view.node.domain, view.node.op_type
        if not bindings and not misses:
            return _EMPTY
        return [_Part(bindings, 0, tuple(part.misses[0] for part in misses))]

    def _outputs(self, pattern: p.Node, view: View) -> list[_Part]:
        ways = list(islice(bound_outputs(pattern, view, self.editor), MAX_WAYS))
        if ways == [{}]:
            return _EMPTY
        return list(map(_Part, ways)) or self._fail(reasons.other_outputs, pattern, view.node)


def _fits(wanted: p.Datum, view: View, name: str, actual: Any, bindings: Bindings) -> bool:
    if type(wanted) is p.Bind and wanted.name not in bindings:
        return fit(wanted, actual, bindings)
    options = p.OneOf((wanted,))  # keeps a failed spelling from leaving bindings
    return any(fit(options, each, bindings) for each in view.call.spellings(name, actual))


def _is_one_of(node: ir.Node, ops: frozenset[p.Op]) -> bool:
    domain = node._domain
    if not ops or (domain, node._op_type) in ops or (domain, "Any") in ops:
        return True
    return domain != "" and op_of(node) in ops


def _rank(part: _Part) -> tuple[bool, int, int]:
    """Whole matches first, the longest of them first; then the nearest misses."""
    size = part.nodes.bit_count()
    return bool(part.misses), len(part.misses) - size, len(part.misses)


def _identity(bound: Any) -> Hashable:
    match bound:
        case Ref():
            return bound.value
        case list():
            return tuple(map(_identity, bound))
        case dict():
            return tuple((key, _identity(each)) for key, each in bound.items())
        case Array():
            return bound.data.shape, bound.data.tobytes()
    return bound if isinstance(bound, Hashable) else id(bound)
