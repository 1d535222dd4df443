"""Which rules could match at a node, so that those that cannot cost nothing."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence, Set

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
from rewrite.engine.rewriting.view import op_of

_ANY_OP = ("", "")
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
            if any(ops.isdisjoint(present) for ops in shape.needs):
                continue
            self.reach = max(self.reach, shape.reach)
            for root in shape.roots:
                for op in ops_of([root]) or [_ANY_OP]:
                    op = op_of(ir.Node(*op, [])) if op[0] == schemas.FUSED_DOMAIN else op
                    for sign in _signs(root, op):
                        self._table[op][sign].append(number)
                        if isinstance(sign, int | float):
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


def _signs(root: p.Node, op: p.Op) -> Set[Hashable]:
    """Things of which one input must be one; {None} if the pattern does not say."""
    for wanted in root.inputs:
        ops = ops_of(heads(wanted))
        if ops and all(domain != schemas.FUSED_DOMAIN for domain, _ in ops):
            return ops
    if op != _ANY_OP and op[1] not in schemas.MOVED:  # whose inputs may be attributes
        for wanted in root.inputs:
            if isinstance(wanted, p.Literal) and isinstance(number := wanted.value, int | float):
                if abs(number) < 1e300:
                    with np.errstate(all="ignore"):
                        return {float(array(beside(number, each)).data) for each in _PRECISIONS}
    return {None}
