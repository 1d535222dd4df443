"""Turns the solver's reason to doubt a rule into models and inputs, for ONNX Runtime to judge."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx_ir import DataType

from rewrite.engine.fuzz.cases import Case
from rewrite.engine.fuzz.dtypes import CARRIERS, DTYPES
from rewrite.engine.ops import schemas
from rewrite.engine.prove.attributes import Token, parts_of
from rewrite.engine.prove.equality import is_thorough
from rewrite.engine.prove.graph import Node, Value, graph
from rewrite.engine.prove.lazy.arrays import Lazy
from rewrite.engine.prove.lazy.dtypes import Type
from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.paths import path
from rewrite.engine.prove.logic.solver import solver
from rewrite.engine.prove.logic.terms import Formula, Term

_OPSET, _IR_VERSION = 23, 11
_LONGEST = 3, 300, 1 << 22  # the sizes that are asked for, in turn
_MOST_ELEMENTS = 1 << 22
_STEPS = 1_000_000


def witnesses(against: Sequence[Formula]) -> list[Case]:
    """Matches on the current path for which `against` may all hold. They are only guesses."""
    whole = graph()
    nodes = [node for node in whole.nodes if node.matched]
    question = [*map(path().resolved, against), *path().knowledge.hypotheses]
    names = {each.name for each in whole.leaves}
    mentioned = t.subterms(*question, *path().knowledge.as_assumed)
    reads = [x for x in mentioned if x.head == "apply" and x.data[0] in names]
    sizes = [size for each in whole.leaves for size in each.dims.slots]
    wanted = [*sizes, *(each.dims.rank for each in (*whole.leaves, *whole.replaced))]
    wanted += [part for read in reads for part in (read, *read.args)]
    wanted += [part for node in nodes for part in parts_of(list(node.stated.made().values()))[1]]
    terms = list({x.serial: x for x in map(path().resolved, wanted) if type(x) is Term}.values())
    for longest in _LONGEST:
        small = [t.at_least(longest, path().resolved(size)) for size in sizes]
        for exact in (True, False) if is_thorough(question) else (False,):
            solvable = [x for x in terms if exact or x.sort in (t.BOOL, t.INT, t.REAL)]
            found = solver(exact).solve([*question, *small], solvable, _STEPS)
            if found is False:
                break
            if found is not None:
                solution = dict(zip((x.serial for x in solvable), found, strict=True))
                return list(_Writer(solution, reads).cases(nodes))
    return []


class _Writer:
    def __init__(self, solution: dict[int, Any], reads: list[Term]) -> None:
        self._solution, self._reads = solution, reads
        self._random = np.random.default_rng(0)
        self._names: dict[int, str] = {}

    def _number(self, x: Formula) -> Any:
        x = path().resolved(x)
        return (self._solution.get(x.serial) or 0) if type(x) is Term else x

    def _is_solved(self, x: Formula) -> bool:
        return type(x := path().resolved(x)) is not Term or x.serial in self._solution

    def _shape(self, value: Value) -> list[int]:
        sizes = list(map(self._number, value.dims.slots))
        return sizes[len(sizes) - self._number(value.dims.rank) :]

    def _name(self, value: Value | None) -> str:
        if value is None:
            return ""
        own = value.name if value.name.isidentifier() else f"t{len(self._names)}"
        taken = own in self._names.values()
        return self._names.setdefault(id(value), own + f"_{len(self._names)}" * taken)

    def cases(self, nodes: list[Node]) -> Iterator[Case]:
        """The elements that the solver says nothing of are random in one, and alike in another."""
        whole = graph()
        leaves = [x for x in whole.leaves if any(x is y for node in nodes for y in node.inputs)]
        if sum(math.prod(self._shape(each)) for each in leaves) > _MOST_ELEMENTS:
            return
        made = [self._node(node) for node in nodes]
        outputs = [
            _info(self._name(x), _usual(x.dtype), [None] * self._number(x.dims.rank))
            for x in whole.replaced
        ]
        imports = {"": _OPSET} | {node.op[0]: 1 for node in nodes if node.op[0]}
        for alike in (False, True):
            arrays = {self._name(each): self._array(each, alike) for each in leaves}
            fixed = [self._name(x) for x in leaves if x.constant or _usual(x.dtype) in CARRIERS]
            feed = {name: array for name, array in arrays.items() if name not in fixed}
            inputs = [_info(k, DataType.from_numpy(x.dtype), x.shape) for k, x in feed.items()]
            constants = [numpy_helper.from_array(arrays[name], name) for name in fixed]
            model = helper.make_model(
                helper.make_graph(made, "case", inputs, outputs, constants),
                opset_imports=[helper.make_opsetid(*each) for each in imports.items()],
                ir_version=_IR_VERSION,
            )
            yield Case(model, (feed,))

    def _array(self, value: Value, alike: bool) -> Any:
        shape, dtype = self._shape(value), _usual(value.dtype).numpy()
        if value.example is not None:
            return np.broadcast_to(value.example, shape).astype(dtype)
        own = [x for x in self._reads if x.data[0] == value.name and self._is_solved(x)]
        places = [(tuple(map(self._number, x.args))[len(x.args) - len(shape) :], x) for x in own]
        known = {
            place: _stored(self._number(read), dtype)
            for place, read in places
            if all(0 <= i < size for i, size in zip(place, shape, strict=True))
        }
        array = np.array(self._random.integers(1, 10, shape)).astype(dtype)
        if alike:
            array[...] = next(iter(known.values()), 0)
        for place, element in known.items():
            array[place] = element
        return array

    def _node(self, node: Node) -> onnx.NodeProto:
        inputs, outputs = (list(map(self._name, each)) for each in (node.inputs, node.outputs))
        made = helper.make_node(node.op[1], inputs, outputs, domain=node.op[0] or None)
        stated = node.stated.made()
        for name, value in stated.items():
            idle = name == "pads" and stated.get("auto_pad", "NOTSET") != "NOTSET"
            if value is not None and not isinstance(value, Token) and not idle:
                kind = schemas.attribute_kind(node.stated.formals[name])
                number = getattr(onnx.AttributeProto, kind)
                made.attribute.append(helper.make_attribute(name, self._plain(value), None, number))
        return made

    def _plain(self, value: Any) -> Any:
        match value:
            case tuple():
                return list(map(self._plain, value))
            case Type():
                return int(_usual(value))
            case Lazy() if value.dims.slots:
                element = _stored(self._number(value.at()), _usual(value.dtype).numpy())
                return numpy_helper.from_array(element.reshape(1))
            case Lazy():
                return float(self._number(value.at()))
        return self._number(value)


_info = helper.make_tensor_value_info


def _usual(dtype: Type) -> DataType:
    return max(sorted(dtype.options), key=lambda each: DTYPES.get(each, 0))


def _stored(number: Any, dtype: np.dtype[Any]) -> Any:
    with np.errstate(all="ignore"):
        return np.array(number if isinstance(number, int) else float(number)).astype(dtype)
