"""Run a model whose sizes were changed, since inference cannot see every place that held them."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.walk import dependants_of, nested_nodes, reads
from rewrite.engine.inputs.generation import generate_inputs
from rewrite.engine.interface.mend import Blocked
from rewrite.engine.ops.call import Trait
from rewrite.engine.ops.registry import has_trait
from rewrite.engine.verify.evaluator import Evaluator
from rewrite.engine.verify.operation import Data
from rewrite.engine.verify.oracle import CannotRun, Feed, Oracle, random_nodes
from rewrite.grammar.errors import RewriteError

MAX_ELEMENTS = 1 << 22  # of all inputs
_TRIALS = (0, 5, 4)  # of `generate_inputs`: of like magnitudes, and with zeros in their masks
_ROUNDING = 1e-4  # in relative L2
_COARSE = 0.3  # of the distance between two rows, where values have 16 bits or fewer


class Untried(Exception):
    """Says why the model cannot be tried."""


def try_sizes(original: ir.Model, new: ir.Model, probes: Sequence[ir.Model]) -> None:
    """`new` must run on the inputs of one of `probes`. Raises Blocked or Untried."""
    oracle, failures = _opened(new, original), []
    for probe in probes:
        try:
            oracle.run(_feed(probe))
            return
        except CannotRun as error:
            failures.append(error)
    _results(original, [_feed(original)])
    raise Blocked(f"the model then fails: {failures[0]}")


def try_rows(original: ir.Model, new: ir.Model, axes: Mapping[str, int]) -> None:
    """Several batches at once must give what `original` gives for each. Raises as `try_sizes`."""
    first, *others = (_feed(original, trial) for trial in _TRIALS)
    feeds = [first, *({**first, **{n: each[n] for n in axes if n in each}} for each in others)]
    stacked = {
        name: np.concatenate([feed[name] for feed in feeds], axes[name]) if name in axes else data
        for name, data in first.items()
    }
    wanted, oracle = _results(original, feeds), _opened(new, original)
    try:
        results = oracle.run(stacked)
    except CannotRun as error:
        raise Blocked(f"the model then fails: {error}") from None
    if random_nodes(original):
        raise Untried("it draws random numbers, so its rows cannot be compared")
    coarse = _is_coarse(original)
    for output, got, rows in zip(
        new.graph.outputs, results, zip(*wanted, strict=True), strict=True
    ):
        if not _agrees(got, rows, coarse):
            node = _first_to_mix(original, oracle, feeds, stacked, output.name or "", coarse)
            raise Blocked.by(node, "it does not treat each row of a batch as it treated the one")


def _feed(model: ir.Model, trial: int = 0) -> Feed:
    shapes = [value.shape for value in model.graph.inputs if value.const_value is None]
    if sum(math.prod(s.numpy()) for s in shapes if s and s.is_static()) > MAX_ELEMENTS:
        raise Untried(f"its inputs have over {MAX_ELEMENTS:,} elements")
    try:
        return generate_inputs(model, trial)
    except RewriteError as error:
        raise Untried(error.message) from None


def _results(original: ir.Model, feeds: Sequence[Feed]) -> list[list[Data]]:
    try:
        return list(map(Oracle(original).run, feeds))
    except CannotRun as error:
        raise Untried(f"ONNX Runtime cannot run the original: {error}") from None


def _opened(new: ir.Model, original: ir.Model) -> Oracle:
    try:
        return Oracle(new)
    except CannotRun as error:
        _results(original, [])
        raise Blocked(f"the model then fails: {error}") from None


def _is_coarse(model: ir.Model) -> bool:
    short = ir.DataType.FLOAT16, ir.DataType.BFLOAT16
    return any(
        has_trait(node, Trait.QUANTIZES) or any(value.dtype in short for value in node.outputs)
        for node in nested_nodes(model.graph)
    )


def _agrees(got: Data, rows: Sequence[Data], coarse: bool) -> bool:
    """Whether `got` holds all of `rows` along one axis, in turns of any length, or equals each."""
    if not isinstance(got, np.ndarray) or not all(isinstance(row, np.ndarray) for row in rows):
        return True  # sequences and maps are not compared
    shape, count = rows[0].shape, len(rows)
    if any(row.shape != shape for row in rows) or got.ndim != len(shape):
        return False
    if got.shape == shape:
        return _close([got] * count, rows, coarse)
    for axis, size in enumerate(shape):
        if got.shape == (*shape[:axis], size * count, *shape[axis + 1 :]):
            before = math.prod(shape[:axis])
            turns = (before * outer for outer in range(1, size + 1) if size % outer == 0)
            return not got.size or any(
                _close(got.reshape(outer, count, -1).swapaxes(0, 1), rows, coarse)
                for outer in turns
            )
    return False


def _close(got: Any, rows: Sequence[Data], coarse: bool) -> bool:
    have, want = (np.stack([row.ravel() for row in each]) for each in (got, rows))
    if want.dtype == object:
        return bool((have == want).all())
    have, want = (np.nan_to_num(each.astype(float), posinf=0, neginf=0) for each in (have, want))
    allowed = _ROUNDING * np.linalg.norm(want) + coarse * _COARSE * np.linalg.norm(want - want[0])
    return bool(np.linalg.norm(have - want) <= allowed)


def _first_to_mix(
    original: ir.Model, new: Oracle, feeds: list[Feed], stacked: Feed, output: str, coarse: bool
) -> ir.Node:
    """Walks back from a wrong output, for as long as some input is wrong too."""
    one, many = Evaluator(Oracle(original)), Evaluator(new)
    rows, got = [_values(one, feed) for feed in feeds], _values(many, stacked)
    graph = many.model.graph
    data = dependants_of(graph, graph.inputs, lambda node: not has_trait(node, Trait.MEASURES))

    def is_wrong(value: ir.Value) -> bool:
        known = value in data and all(value.name in each for each in (got, *rows))
        return known and not _agrees(got[value.name], [row[value.name] for row in rows], coarse)

    node = next(value for value in graph.outputs if value.name == output).producer()
    assert node is not None
    while earlier := next((v.producer() for v in reads(node) if is_wrong(v)), None):
        node = earlier
    return node


def _values(evaluator: Evaluator, feed: Feed) -> dict[str | None, Data]:
    found: dict[str | None, Data] = {}

    def keep(value: ir.Value, data: Data) -> Data:
        if value.producer() and value.graph is evaluator.model.graph:
            found[value.name] = data
        return data

    with suppress(CannotRun):
        evaluator.run(feed, watch=keep)
    return found
