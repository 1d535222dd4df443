"""Judge a rewrite of a graph that draws random numbers, as a Dropout in training does."""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from random import Random

import numpy as np
import onnx
import onnx_ir as ir

from rewrite.engine.io.files import to_proto
from rewrite.engine.ops.call import Trait
from rewrite.engine.ops.registry import entry_of
from rewrite.engine.verify.comparison import Broken, Finding, Holds, Void
from rewrite.engine.verify.oracle import Array, CannotRun, Feed, Oracle, random_nodes, seeded_alike

RUNS = 400
_SHIFT = RUNS // 4  # two fair samples lie further apart in fewer than 1 in 10**10 elements
_WATCHED = 512  # elements of each output


@dataclass(frozen=True)
class Seeded:
    original: onnx.ModelProto
    rewritten: onnx.ModelProto


def seeded(original: onnx.ModelProto, rewritten: onnx.ModelProto) -> Seeded | None:
    """Copies that give the same in each campaign; None if the original draws no numbers."""
    nodes = [*original.graph.node, *(n for each in original.functions for n in each.node)]
    if not any(Trait.RANDOM in entry_of((n.domain, n.op_type)).traits for n in nodes):
        return None
    models = [ir.from_proto(copy.deepcopy(each)) for each in (original, rewritten)]
    return Seeded(*map(to_proto, seeded_alike(*models))) if random_nodes(models[0]) else None


def alike_in_distribution(original: Oracle, rewritten: Oracle, feed: Feed) -> Finding:
    """Each element takes the same values about as often. Which ones go together is not judged.

    The runs of one session have consecutive seeds, for which some elements hardly vary. So what
    they show counts only once a session for each run, which is far slower, shows it too.
    """
    quick = _compared(original, rewritten, feed, lambda oracle: [oracle] * RUNS)
    return _compared(original, rewritten, feed, _reseeded) if isinstance(quick, Broken) else quick


def _reseeded(oracle: Oracle) -> Iterator[Oracle]:
    assert isinstance(oracle.model, onnx.ModelProto)
    model, random = ir.from_proto(copy.deepcopy(oracle.model)), Random(0)
    nodes = random_nodes(model)
    for _ in range(RUNS):
        for node, kind in nodes.items():
            node.attributes["seed"] = ir.Attr("seed", kind, random.getrandbits(24))
        yield Oracle(to_proto(model))


def _compared(
    original: Oracle, rewritten: Oracle, feed: Feed, repeated: Callable[[Oracle], Iterable[Oracle]]
) -> Finding:
    try:
        before = _sorted_runs(repeated(original), feed)
    except (CannotRun, ValueError) as error:
        return Void(f"the original cannot run: {error}")
    try:
        after = _sorted_runs(repeated(rewritten), feed)
    except (CannotRun, ValueError) as error:
        return Broken(f"the result does not run: {error}")
    for output, old, new in zip(original.session.get_outputs(), before, after, strict=True):
        if (old.dtype, old.shape) != (new.dtype, new.shape):
            return Broken(f"{output.name} gets another type or size")
        noise = np.sqrt(np.finfo(old.dtype).eps) if old.dtype.kind == "f" else 0
        old, new = (np.nan_to_num(x.astype(float), nan=np.finfo(float).max) for x in (old, new))
        with np.errstate(all="ignore"):
            room = noise * np.maximum(np.abs(old), 1)
            far = (new[_SHIFT:] < (old - room)[:-_SHIFT]) | (new[:-_SHIFT] > (old + room)[_SHIFT:])
        if far.any():
            return Broken(f"{output.name} is random, and takes other values over {RUNS} runs")
    return Holds()


def _sorted_runs(oracles: Iterable[Oracle], feed: Feed) -> list[Array]:
    runs = ([each.flat[:_WATCHED] for each in oracle.run(feed)] for oracle in oracles)
    return [np.sort(np.stack(column), 0) for column in zip(*runs, strict=True)]
