"""Which rules could match at a node, so that those that cannot cost nothing."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import onnx_ir as ir

from rewrite.engine.language import patterns as p
from rewrite.engine.language.rule import Rule
from rewrite.engine.rewriting.pattern_summary import ops_of, outline
from rewrite.engine.rewriting.prechecks import Demands, Probe, Surroundings, demands
from rewrite.engine.rewriting.view import base_op, op_of

_ANY_OP = ("", "")

_demands: WeakKeyDictionary[p.Node, Demands] = WeakKeyDictionary()


@dataclass
class _Sieve:
    """Sets of root patterns, as bits: those that ask something of `probe`, and those by sign."""

    probe: Probe
    asking: int = 0
    content: dict[Hashable, int] = field(default_factory=dict)


class RuleIndex:
    """Rules by their root op, sifted all at once by the signs that they need near the root.

    Rules that need an op which is not `present` in the graph are left out.
    """

    def __init__(self, rules: Sequence[Rule], present: Set[p.Op]) -> None:
        self._roots: dict[p.Op, list[tuple[int, p.Node]]] = defaultdict(list)
        self._tables: dict[p.Op, tuple[list[int], list[_Sieve]]] = {}
        self.reach = 0
        for number, rule in enumerate(rules):
            shape = outline(rule)
            if any(present.isdisjoint(map(base_op, ops)) for ops in shape.needs):
                continue
            self.reach = max(self.reach, shape.reach)
            for root in shape.roots:
                for op in ops_of([root]) or [_ANY_OP]:
                    self._roots[base_op(op)].append((number, root))

    def candidates(self, node: ir.Node) -> Iterator[int]:
        """The positions of the rules to try at `node`, some perhaps twice."""
        numbers, sieves = self._table(op_of(node))
        left = (1 << len(numbers)) - 1
        around = Surroundings(node)
        for sieve in sieves:
            if left & sieve.asking and (signs := around.read(sieve.probe)) is not None:
                passing = ~sieve.asking
                for sign in signs:
                    passing |= sieve.content.get(sign, 0)
                if not (left := left & passing):
                    return
        while left:
            yield numbers[position := left.bit_length() - 1]
            left ^= 1 << position

    def _table(self, op: p.Op) -> tuple[list[int], list[_Sieve]]:
        if op not in self._tables:
            roots = self._roots[op] + self._roots[_ANY_OP]
            self._tables[op] = [number for number, _ in roots], _sieves([root for _, root in roots])
        return self._tables[op]


def _sieves(roots: Sequence[p.Node]) -> list[_Sieve]:
    """The cheapest first."""
    sieves: dict[tuple[Probe, int], _Sieve] = {}
    for position, root in enumerate(roots):
        if root not in _demands:
            _demands[root] = demands(root)
        for probe, sets in _demands[root].items():
            for count, signs in enumerate(sets):
                if (sieve := sieves.get((probe, count))) is None:
                    sieve = sieves[probe, count] = _Sieve(probe)
                sieve.asking |= 1 << position
                for sign in signs:
                    sieve.content[sign] = sieve.content.get(sign, 0) | 1 << position
    return sorted(sieves.values(), key=lambda sieve: (sieve.probe.kind.value, sieve.probe.depth))
