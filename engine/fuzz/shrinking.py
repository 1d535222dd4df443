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
from rewrite.engine.fuzz.construction import HIGHEST, LONG, NoInstance, construct
from rewrite.engine.fuzz.trial import Refuted
from rewrite.engine.fuzz.unfolding import NotDrawable
from rewrite.engine.language.rule import Rule
from rewrite.engine.ops.call import is_plain
from rewrite.engine.verify.oracle import Array

_GRAPHS_TRIED, _NUMBERS_TRIED = 450, 200
_USUAL_OPSET = 18
_LARGE = 16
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


def at_its_onset(rule: Rule, failure: Failure, test: Test, random: Random) -> Failure:
    """Only its large numbers are brought down, to where the fault begins."""
    (graphs := _Graphs(rule, failure, test, random, stretched=False)).bisect()
    return graphs.best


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
        self.left: float = _GRAPHS_TRIED

    def smallest(self) -> Failure:
        idle = 0
        while self.left > 0 and idle < 3:
            before = self.best
            self.bisect()
            for share in (1.0, 1.0, 1.0, 0.5, 0.5, 0.5, 0.25, 0.25):
                self._try(self._forgetting(share))
            for key in list(self.best.decisions):
                for value in _simpler(key, self.best.decisions.get(key)):
                    if self._try({**self.best.decisions, key: value}):
                        break
            idle = idle + 1 if self.best is before else 0
        return self.best

    def bisect(self) -> None:
        for key, value in list(self.best.decisions.items()):
            if type(value) is int and value > _LARGE and _is_magnitude(key):
                low = 0
                while self.left > 0 and (high := self.best.decisions.get(key, 0)) - low > 1:
                    middle = (
                        (low + high) // 2 if high < 8 * (low + 1) else math.isqrt(high * (low + 1))
                    )
                    decisions = {**self.best.decisions, key: middle}
                    if not (self._try(decisions) or self._try(decisions, afresh=True)):
                        low = middle
                    elif self.best.decisions.get(key, 0) >= high:
                        break

    def _forgetting(self, share: float) -> Decisions:
        """The decisions without some ranks and sizes, which are then made small."""
        forgotten = ("size", "rank") if self.random.random() < 0.5 else ("size",)
        return {
            key: value
            for key, value in self.best.decisions.items()
            if not any(word in key[-2:] for word in forgotten)
            or self.random.random() >= share
            or (type(value) is int and value > _LARGE and share < 1)
        }

    def _try(self, decisions: Decisions, afresh: bool = False) -> bool:
        """With `afresh` its contents are new, and as extreme as they can be."""
        if (left := self.left) <= 0:
            return False
        self.left = left - _effort(self.best.case)
        keys, feed = self.best.case.keys, self.best.refuted.feed
        preferred = {**decisions, **{keys[name]: array for name, array in feed.items()}}
        if afresh:
            preferred = {key: x for key, x in decisions.items() if key[-1] != "data"}
            preferred |= HIGHEST
        preferred["style", "roomy"] = 0
        choices = Choices(Random(self.random.random()), preferred, simplest=True)
        feeds = 8 if _effort(self.best.case) < 2 else 3
        try:
            case = write_case(construct(self.rule, choices, stretched=self.stretched), feeds=feeds)
        except (NoInstance, NotDrawable):
            return False
        if weight(case) >= weight(self.best.case) or not (refuted := self.test(case)):
            return False
        self.best = Failure(case, refuted, choices.made)
        return True


def _effort(case: Case) -> float:
    """How many tries of a small case one of this case is worth."""
    return 1 + weight(case) / 100_000


def _is_magnitude(key: Key) -> bool:
    return key[0] not in ("style", "opset") and key[-1] not in ("dtype", "op")


def _simpler(key: Key, value: Any) -> list[Any]:
    if key == ("opset",):
        return [_USUAL_OPSET] if value != _USUAL_OPSET else []
    if isinstance(value, str):
        return [None]  # left to be decided afresh
    if not isinstance(value, int) or key in (("style", "roomy"), LONG):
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
    left, effort = float(_NUMBERS_TRIED), _effort(failure.case)
    for name in (*feed, *constants):
        array = contents(best.case, name)
        if (
            not is_plain(array.dtype)
            or array.dtype == bool
            or (name in constants and array.dtype == np.int64)
        ):
            continue
        places: list[Any] = [...]
        places += np.ndindex(array.shape) if 1 < array.size <= _FEW else ()
        for place in places:
            for simpler in _plainer(array, place):
                if (left := left - effort) < 0:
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
