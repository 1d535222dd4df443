"""Which rules could match at a node, so that those that cannot cost nothing."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence, Set
from dataclasses import dataclass, field
from functools import cache

import onnx_ir as ir

from rewrite.engine.language import patterns as p
from rewrite.engine.language.rule import Rule
from rewrite.engine.rewriting.pattern_summary import ops_of, outline
from rewrite.engine.rewriting.prechecks import MAX_WIDTH, Kind, Probe, Surroundings, demands
from rewrite.engine.rewriting.view import base_op, op_of

_ANY_OP = ("", "")
_FEEDING = Probe(1, Kind.OP)


@dataclass
class _Sieve:
    """Sets of root patterns, as bits: those that ask something of `probe`, and those by sign."""

    probe: Probe
    asking: int = 0
    content: dict[Hashable, int] = field(default_factory=dict)

    def sifted(self, left: int, signs: Iterable[Hashable] | None) -> int:
        """With None, any sign may be there."""
        if signs is None:
            return left
        passing = ~self.asking
        for sign in signs:
            passing |= self.content.get(sign, 0)
        return left & passing


@dataclass
class _Table:
    """For one root op: the rule of each root pattern, and the sieves, the cheapest first."""

    numbers: list[int]
    sieves: list[_Sieve]
    by_feeding: dict[Hashable, tuple[int, list[_Sieve]]] = field(default_factory=dict)

    def after(self, feeding: Iterable[p.Op] | None) -> tuple[int, list[_Sieve]]:
        """The roots that these ops can feed, and the other sieves that those need."""
        left = (1 << len(self.numbers)) - 1
        for sieve in self.sieves:
            left = sieve.sifted(left, feeding) if sieve.probe == _FEEDING else left
        return left, [x for x in self.sieves if x.asking & left and x.probe != _FEEDING]


class RuleIndex:
    """Rules by their root op, sifted all at once by the signs that they need near the root.

    Rules that need an op which is not `present` in the graph are left out.
    """

    def __init__(self, rules: Sequence[Rule], present: Set[p.Op]) -> None:
        self._roots: dict[p.Op, list[tuple[int, p.Node]]] = defaultdict(list)
        self._tables: dict[p.Op, _Table] = {}
        self.reach = 0
        missing = cache(lambda ops: present.isdisjoint(map(base_op, ops)))
        for number, rule in enumerate(rules):
            shape = outline(rule)
            if any(map(missing, shape.needs)):
                continue
            self.reach = max(self.reach, shape.reach)
            for root in shape.roots:
                for op in ops_of([root]) or [_ANY_OP]:
                    self._roots[base_op(op)].append((number, root))

    def candidates(self, node: ir.Node) -> list[int]:
        """The positions of the rules to try at `node`, some perhaps twice."""
        op, inputs = op_of(node), node._inputs
        table = self._tables.get(op) or self._table(op)
        if not table.numbers:
            return []
        # Most rules fall at the ops that feed the node, of which a model has few combinations.
        feeding = None
        if len(inputs) <= MAX_WIDTH:
            feeding = tuple([op_of(x._producer) for x in inputs if x and x._producer])
        if (start := table.by_feeding.get(feeding)) is None:
            start = table.by_feeding[feeding] = table.after(feeding)
        left, sieves = start
        around = Surroundings(node) if sieves else None
        for sieve in sieves:
            assert around is not None
            if left & sieve.asking and not (left := sieve.sifted(left, around.read(sieve.probe))):
                return []
        found = []
        while left:
            found.append(table.numbers[position := left.bit_length() - 1])
            left ^= 1 << position
        return found

    def _table(self, op: p.Op) -> _Table:
        roots = self._roots[op] + self._roots[_ANY_OP]
        numbers, patterns = [number for number, _ in roots], [root for _, root in roots]
        self._tables[op] = _Table(numbers, _sieves(patterns))
        return self._tables[op]


def anchored(rule: Rule, nodes: Collection[ir.Node]) -> Collection[ir.Node]:
    """Those from which a recursive pattern's own ops lead back to an op that it cannot lack."""
    shape = outline(rule)
    if shape.anchors is None or shape.ops is None:
        return nodes
    ops, anchors = set(map(base_op, shape.ops)), set(map(base_op, shape.anchors))
    readers: dict[ir.Node, list[ir.Node]] = {node: [] for node in nodes}
    pending, found = list(nodes), []
    while pending:
        if (op := op_of(node := pending.pop())) in anchors:
            found.append(node)
        elif op in ops:
            for source in (x._producer for x in node._inputs if x and x._producer):
                pending += [source] * (source not in readers)
                readers.setdefault(source, []).append(node)
    while found:
        found += readers.pop(found.pop(), ())
    return [node for node in nodes if node not in readers]


def _sieves(roots: Sequence[p.Node]) -> list[_Sieve]:
    """The cheapest first."""
    sieves: dict[tuple[Probe, int], _Sieve] = {}
    for position, root in enumerate(roots):
        for probe, sets in demands(root).items():
            for count, signs in enumerate(sets):
                if (sieve := sieves.get((probe, count))) is None:
                    sieve = sieves[probe, count] = _Sieve(probe)
                sieve.asking |= 1 << position
                for sign in signs:
                    sieve.content[sign] = sieve.content.get(sign, 0) | 1 << position
    return sorted(sieves.values(), key=lambda sieve: (sieve.probe.kind.value, sieve.probe.depth))
