"""Signs that a match must show near its root, which are far cheaper to read than to match.

A probe reads one kind of sign off all values at one depth below the root, whichever input leads to
them. So a missing sign rules a match out, and a present one promises nothing.
"""

from collections.abc import Hashable, Iterable
from enum import IntEnum, auto
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.constants import HeldTensor, tensor_of
from rewrite.engine.graph.op_inference import signature_of
from rewrite.engine.graph.sizes import shape_of
from rewrite.engine.language import operators
from rewrite.engine.language import patterns as p
from rewrite.engine.language.dtypes import FAMILIES
from rewrite.engine.language.values import Array, kind
from rewrite.engine.ops.registry import entry_of
from rewrite.engine.ops.schemas import NEWEST, described, plain
from rewrite.engine.rewriting.pattern_summary import heads, ops_of
from rewrite.engine.rewriting.view import attribute_of, base_op, for_expressions, op_of

MAX_DEPTH = 4
MAX_WIDTH = 64  # values at one depth; past it, every sign is taken to be there

_PRECISIONS = [dtype.numpy() for dtype in FAMILIES["floating"]]
_RESPELT = ("axis", "training_mode")  # a node matches these with values that it does not state


class Kind(IntEnum):
    OP = auto()  # of the value's producer
    CONSTANT = auto()
    DTYPE = auto()
    SIZE = auto()
    ELEMENT = auto()
    ATTRIBUTE = auto()


class Probe(NamedTuple):
    depth: int
    kind: Kind
    position: int = 0  # in a shape, a constant or a list
    attribute: tuple[p.Op, str] | None = None


Signs = frozenset[Hashable]
Demands = dict[Probe, list[Signs]]  # the probe must read one sign of each set

_demands: WeakKeyDictionary[p.Node, Demands] = WeakKeyDictionary()
_below: WeakKeyDictionary[p.Input, dict[int, Demands]] = WeakKeyDictionary()  # by depth


def demands(root: p.Node) -> Demands:
    """What the node that `root` matches must show, beside its own op."""
    if (found := _demands.get(root)) is None:
        found = _demands[root] = _of_node(root, 0)
        found.pop(Probe(0, Kind.OP), None)
    return found


def _of_value(pattern: p.Input, depth: int) -> Demands:
    if depth not in (known := _below.setdefault(pattern, {})):
        options = sorted(heads(pattern), key=lambda head: type(head) is p.Node)
        known[depth] = _either(_of_head(head, depth) for head in options)
    return known[depth]


def _of_node(pattern: p.Node, depth: int) -> Demands:
    ops = frozenset(map(base_op, ops_of([pattern]) or ()))
    found: Demands = {Probe(depth, Kind.OP): [ops]} if ops else {}
    for name, wanted in pattern.attributes.items() if len(ops) == 1 else ():
        if name not in _RESPELT and described(min(ops)):  # else a meaning may give a default
            found |= _items(Probe(depth, Kind.ATTRIBUTE, 0, (min(ops), name)), wanted)
    moved = not ops or any(entry_of(op).moved for op in ops)
    for position, part in enumerate(pattern.inputs if depth < MAX_DEPTH else ()):
        for probe, sets in _of_value(part, depth + 1).items():
            # In an old opset, a constant input may stand for an attribute.
            if probe.kind is Kind.OP or probe.depth > depth + 1 or not (moved and position):
                found[probe] = list(dict.fromkeys([*found.get(probe, ()), *sets]))
    return found


def _of_head(head: p.Input, depth: int) -> Demands:
    found: Demands = {}
    if isinstance(head, p.Node):
        return _of_node(head, depth)
    if isinstance(head, p.Literal) or (isinstance(head, p.Tensor) and head.const):
        found[Probe(depth, Kind.CONSTANT)] = [frozenset([True])]
    if isinstance(head, p.Literal):
        found |= _items(Probe(depth, Kind.ELEMENT), head.value)
    elif isinstance(head, p.Tensor):
        if head.dtypes:
            found[Probe(depth, Kind.DTYPE)] = [head.dtypes]
        found |= _items(Probe(depth, Kind.SIZE), head.shape or ())
    return found


def _either(options: Iterable[Demands]) -> Demands:
    shared: Demands | None = None
    for option in options:
        if shared is None:
            shared = option
        else:
            shared = {
                key: [sets[0] | option[key][0]] for key, sets in shared.items() if key in option
            }
        if not shared:
            break
    return shared or {}


def _items(probe: Probe, wanted: p.Datum) -> Demands:
    items = wanted if isinstance(wanted, tuple) else (wanted,)
    placed = enumerate(takewhile(lambda item: not isinstance(item, p.BindMany), items))
    return {
        probe._replace(position=position): [_spellings(item)]
        for position, item in placed
        if isinstance(item, int | float) and abs(item) < 1e300
    }


@lru_cache(maxsize=4096)
def _spellings(number: float) -> Signs:
    """A literal matches a constant in the constant's own precision."""
    exact = np.asarray(float(number))
    with np.errstate(all="ignore"):
        return frozenset(float(exact.astype(dtype)) for dtype in _PRECISIONS)


class Surroundings:
    """Reads the probes at one node."""

    def __init__(self, node: ir.Node) -> None:
        self._levels: list[Iterable[ir.Value] | None] = [node._outputs[:1]]

    def read(self, probe: Probe) -> list[Hashable] | None:
        """None if any sign may be there."""
        if (values := self._level(probe.depth)) is None:
            return None
        match probe.kind:
            case Kind.OP:
                return list(map(op_of, _producers(values)))
            case Kind.CONSTANT:
                return [tensor_of(value) is not None for value in values]
            case Kind.DTYPE:
                return [getattr(value.type, "elem_type", None) for value in values]
            case Kind.SIZE:
                return _numbers(map(shape_of, values), probe.position)
            case Kind.ELEMENT:
                tensors = [tensor for value in values if (tensor := tensor_of(value)) is not None]
                if any(type(tensor) is not HeldTensor for tensor in tensors):
                    return None
                return _numbers((tensor.numpy() for tensor in tensors), probe.position)
        assert probe.attribute is not None
        op, name = probe.attribute
        nodes = (node for node in _producers(values) if op_of(node) == op)
        return _numbers((_attribute(node, name) for node in nodes), probe.position)

    def _level(self, depth: int) -> Iterable[ir.Value] | None:
        levels = self._levels
        while len(levels) <= depth:
            below: list[ir.Value | None] = []
            for node in _producers(levels[-1] or ()):
                below += node._inputs[: MAX_WIDTH + 1]
            wide = levels[-1] is None or len(below) > MAX_WIDTH
            levels.append(None if wide else set(filter(None, below)))
        return levels[depth]


def _producers(values: Iterable[ir.Value]) -> list[ir.Node]:
    return [node for value in values if (node := value._producer) is not None]


def _attribute(node: ir.Node, name: str) -> Any:
    if (stated := node.attributes.get(name)) is None:
        return operators.attempt(attribute_of, signature_of(node, NEWEST).call, name)
    return None if stated.is_ref() else for_expressions(plain(stated))


def _numbers(sources: Iterable[Any], position: int) -> list[Hashable]:
    """The number at `position` in each source that has one there."""
    found: list[Hashable] = []
    for source in sources:
        item, at = source, position
        if isinstance(item, list):
            item, at = item[at] if at < len(item) else None, 0
        if isinstance(item, Array):
            item = item.data
        if isinstance(item, np.ndarray):
            if at < item.size and kind(item.dtype):
                found.append(float(item.flat[at]))
        elif isinstance(item, int | float):
            found.append(float(item))
    return found
