"""Which rules could match at a node, so that those that cannot cost nothing."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence, Set
from itertools import product
from weakref import WeakKeyDictionary

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.constants import array_of
from rewrite.engine.language import patterns as p
from rewrite.engine.language import schemas
from rewrite.engine.language.dtypes import FAMILIES
from rewrite.engine.language.operators import beside
from rewrite.engine.language.rule import Rule
from rewrite.engine.language.values import array, kind, stored
from rewrite.engine.rewriting.outline import heads, ops_of, outline
from rewrite.engine.rewriting.view import base_op, op_of

_ANY_OP = ("", "")
_MAX_SIGNS = 16
_PRECISIONS = [stored(np.zeros((), dtype.numpy())) for dtype in FAMILIES["floating"]]


class RuleIndex:
    """Rules by their root op and by one thing that an input must be: an op's result, or a number.

    Rules that need an op which is not `present` in the graph are left out.
    """

    def __init__(self, rules: Sequence[Rule], present: Set[p.Op]) -> None:
        self._table: dict[p.Op, dict[Hashable, list[int]]] = defaultdict(lambda: defaultdict(list))
        self._reads_numbers: set[p.Op] = set()
        self.reach = 0
        for number, rule in enumerate(rules):
            shape = outline(rule)
            if any(present.isdisjoint(map(base_op, ops)) for ops in shape.needs):
                continue
            self.reach = max(self.reach, shape.reach)
            for op, sign in _entries(rule):
                self._table[op][sign].append(number)
                if isinstance(sign, float):
                    self._reads_numbers.add(op)

    def candidates(self, node: ir.Node) -> Iterator[int]:
        """The positions of the rules to try at `node`, some perhaps twice."""
        for op in (op_of(node), _ANY_OP):
            if (by_sign := self._table.get(op)) is None:
                continue
            yield from by_sign.get(None, ())
            for value in filter(None, node.inputs):
                if producer := value.producer():
                    yield from by_sign.get(op_of(producer), ())
                if op in self._reads_numbers and (data := array_of(value)) is not None:
                    if data.size and kind(data.dtype):
                        yield from by_sign.get(float(data.flat[0]), ())


_known_entries: WeakKeyDictionary[Rule, set[tuple[p.Op, Hashable]]] = WeakKeyDictionary()


def _entries(rule: Rule) -> set[tuple[p.Op, Hashable]]:
    if rule not in _known_entries:
        entries = _known_entries[rule] = set()
        for root in outline(rule).roots:
            ops = [base_op(op) for op in ops_of([root]) or [_ANY_OP]]
            entries.update(product(ops, _signs(root, ops)))
    return _known_entries[rule]


def _signs(root: p.Node, own: list[p.Op]) -> Set[Hashable]:
    """Things of which one input must be one; {None} if the pattern does not say."""
    for wanted in root.inputs:
        ops = ops_of(heads(wanted))
        if ops and len(ops) <= _MAX_SIGNS:
            return set(map(base_op, ops))
    if not any(op == _ANY_OP or op[1] in schemas.MOVED for op in own):  # inputs may be attributes
        for wanted in root.inputs:
            if isinstance(wanted, p.Literal) and isinstance(number := wanted.value, int | float):
                if abs(number) < 1e300:
                    with np.errstate(all="ignore"):
                        return {float(array(beside(number, each)).data) for each in _PRECISIONS}
    return {None}
