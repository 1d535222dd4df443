"""Make a failing case small: first its decisions, then the numbers in it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from random import Random
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from rewrite.engine.fuzz.cases import Case, write_case
from rewrite.engine.fuzz.choices import Choices, Decisions, Key
from rewrite.engine.fuzz.construction import NoInstance, construct
from rewrite.engine.fuzz.trial import Refuted
from rewrite.engine.fuzz.unfolding import NotDrawable
from rewrite.engine.language.rule import Rule
from rewrite.engine.verify.oracle import Array

_GRAPHS_TRIED, _NUMBERS_TRIED = 450, 200
_USUAL_OPSET = 18
_FEW = 64  # elements in an array that are worth simplifying one by one


@dataclass(frozen=True)
class Failure:
    case: Case
    refuted: Refuted
    decisions: Decisions  # empty for a case that was not constructed


Test = Callable[[Case], Refuted | None]


def shrink(rule: Rule, failure: Failure, test: Test, random: Random, stretched: bool) -> Failure:
    if failure.decisions:
        failure = _Graphs(rule, failure, test, random, stretched).smallest()
    return _simplest_numbers(failure, test)


def weight(case: Case) -> float:
    """How much there is to read."""
    graph = case.model.graph
    shapes = [tuple(tensor.dims) for tensor in graph.initializer]
    shapes += [array.shape for array in case.feeds[0].values()]
    shapes += case.shapes
    types = [value.type.tensor_type for value in graph.input]
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    return (
        10 * (len(graph.node) + len(graph.output) + len(case.model.functions))
        + sum(2 + math.prod(shape) + sum(shape) + 3 * (0 in shape) for shape in shapes)
        + sum(2 + 0.1 * sum(map(abs, attribute.ints)) for attribute in attributes)
        + sum(not dim.HasField("dim_value") for each in types for dim in each.shape.dim)
        + 0.5 * sum(each.elem_type != onnx.TensorProto.FLOAT for each in types)
        + 3 * (case.model.opset_import[0].version != _USUAL_OPSET)
    )


class _Graphs:
    """Builds the case again with simpler decisions, and keeps what is lighter and still fails."""

    def __init__(self, rule: Rule, failure: Failure, test: Test, random: Random, stretched: bool):
        self.rule = rule
        self.best = failure
        self.test = test
        self.random = random
        self.stretched = stretched
        self.left = _GRAPHS_TRIED

    def smallest(self) -> Failure:
        idle = 0
        while self.left > 0 and idle < 3:
            before = self.best
            for share in (1.0, 1.0, 1.0, 0.5, 0.5, 0.5, 0.25, 0.25):
                self._try(self._forgetting(share))
            for key in list(self.best.decisions):
                for value in _simpler(key, self.best.decisions.get(key)):
                    if self._try({**self.best.decisions, key: value}):
                        break
            idle = idle + 1 if self.best is before else 0
        return self.best

    def _forgetting(self, share: float) -> Decisions:
        """The decisions without some ranks and sizes, which are then made small."""
        forgotten = ("size", "rank") if self.random.random() < 0.5 else ("size",)
        return {
            key: value
            for key, value in self.best.decisions.items()
            if not any(word in key[-2:] for word in forgotten) or self.random.random() >= share
        }

    def _try(self, decisions: Decisions) -> bool:
        if (left := self.left) <= 0:
            return False
        self.left = left - 1
        keys, feed = self.best.case.keys, self.best.refuted.feed
        preferred = {**decisions, **{keys[name]: array for name, array in feed.items()}}
        preferred["style", "roomy"] = 0
        choices = Choices(Random(self.random.random()), preferred, simplest=True)
        try:
            case = write_case(construct(self.rule, choices, stretched=self.stretched), feeds=8)
        except (NoInstance, NotDrawable):
            return False
        if weight(case) >= weight(self.best.case) or not (refuted := self.test(case)):
            return False
        self.best = Failure(case, refuted, choices.made)
        return True


def _simpler(key: Key, value: Any) -> list[Any]:
    if key == ("opset",):
        return [_USUAL_OPSET] if value != _USUAL_OPSET else []
    if isinstance(value, str):
        return [None]  # left to be decided afresh
    if not isinstance(value, int) or key == ("style", "roomy"):
        return []
    if key[-1] == "dtype":
        return [onnx.TensorProto.FLOAT] if value != onnx.TensorProto.FLOAT else []
    if isinstance(value, bool):
        return [False] if value else []
    least = int(key[-2:-1] == ("size",))
    smaller = dict.fromkeys([least, 1, 2, abs(value) // 2, abs(value) - 1])
    return [n for n in smaller if least <= n < abs(value) or (value == 0 and n == least == 1)]


def _simplest_numbers(failure: Failure, test: Test) -> Failure:
    feed = failure.refuted.feed
    best = replace(failure, case=replace(failure.case, feeds=(feed,), shapes=()))
    constants = [t.name for t in best.case.model.graph.initializer if t.name not in feed]
    left = _NUMBERS_TRIED
    for name in (*feed, *constants):
        array = contents(best.case, name)
        if array.dtype.kind not in "fiu" or (name in constants and array.dtype == np.int64):
            continue
        places: list[Any] = [...]
        places += np.ndindex(array.shape) if 1 < array.size <= _FEW else ()
        for place in places:
            for simpler in _plainer(array, place):
                if (left := left - 1) < 0:
                    return best
                if refuted := test(case := _with_contents(best.case, name, simpler)):
                    best, array = Failure(case, refuted, best.decisions), simpler
                    break
    return best


def _plainer(array: Array, place: Any) -> Iterator[Array]:
    """`array` with rounder numbers at `place`, the roundest first."""
    part = np.asarray(array[place])
    options = [np.ones_like(part), np.zeros_like(part)]
    if array.dtype.kind != "u":
        options.append(-np.ones_like(part))
    if any(np.array_equal(part, option) for option in options):
        return
    if array.dtype.kind == "f" and part.size <= _FEW:
        for digits in (1, 3):
            rounded = [float(f"{number:.{digits}g}") for number in part.ravel().tolist()]
            with np.errstate(over="ignore"):
                options.append(np.array(rounded).astype(array.dtype).reshape(part.shape))
    for option in options:
        if np.array_equal(part, option, equal_nan=True):
            return
        changed = array.copy()
        changed[place] = option
        yield changed


def contents(case: Case, name: str) -> Array:
    if name in case.feeds[0]:
        return case.feeds[0][name]
    return next(numpy_helper.to_array(t) for t in case.model.graph.initializer if t.name == name)


def _with_contents(case: Case, name: str, array: Array) -> Case:
    if name in case.feeds[0]:
        return replace(case, feeds=({**case.feeds[0], name: array},))
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for tensor in model.graph.initializer:
        if tensor.name == name:
            tensor.CopyFrom(numpy_helper.from_array(array, name))
    return replace(case, model=model)
