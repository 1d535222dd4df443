"""Run models of any size in ONNX Runtime, as written, and with repeatable random ops."""

import zlib
from collections import Counter
from typing import Any

import onnx_ir as ir

from rewrite.engine.graph.constants import byte_size
from rewrite.engine.graph.prepare import inline_functions
from rewrite.engine.graph.walk import nested_graphs, nested_nodes, root_graphs
from rewrite.engine.io.atomic import scratch_folder
from rewrite.engine.io.files import save_model, to_proto
from rewrite.engine.io.loading import ORIGIN
from rewrite.engine.ort import plain_session
from rewrite.engine.resources import is_out_of_memory, usable_cores
from rewrite.engine.verify.oracle import CannotRun, Feed, one_line

LARGE_BYTES = 8 << 20

_RANDOM = (
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Bernoulli", "Multinomial"),
)


def weight_bytes(model: ir.Model) -> int:
    total = 0
    for graph in (graph for root in root_graphs(model) for graph in nested_graphs(root)):
        literals = (node.attributes.get("value") for node in graph if node.op_type == "Constant")
        tensors = [*graph.initializers.tensors(), *(a.value for a in literals if a and a.value)]
        total += sum(map(byte_size, tensors))
    return total


def copy_of(model: ir.Model) -> ir.Model:
    """A model that can be edited on its own. It shares the weights."""
    copy = model.clone()
    if ORIGIN in model.meta:
        copy.meta[ORIGIN] = model.meta[ORIGIN]
    return copy


def random_nodes(model: ir.Model) -> list[ir.Node]:
    return [node for root in root_graphs(model) for node in nested_nodes(root) if _draws(node)]


def _draws(node: ir.Node) -> bool:
    trains = node.op_type == "Dropout" and len(node.inputs) == 3
    return not node.domain and (trains or node.op_type in _RANDOM)


def seeded_alike(first: ir.Model, second: ir.Model) -> tuple[ir.Model, ir.Model]:
    """Copies whose random ops draw the same numbers. They pair up by name, or else in order."""
    if not random_nodes(first) and not random_nodes(second):
        return first, second
    copies = copy_of(first), copy_of(second)
    for copy in copies:
        inline_functions(copy)
    old, new = ({node.outputs[0].name for node in random_nodes(copy)} for copy in copies)
    for copy in copies:
        unpaired: Counter[str] = Counter()
        for node in random_nodes(copy):
            key = node.outputs[0].name
            if key not in old or key not in new:
                unpaired[node.op_type] += 1
                key = f"{node.op_type} {unpaired[node.op_type]}"
            seed = zlib.crc32(str(key).encode()) % 2**24
            kind = ir.AttrInt64 if node.op_type == "Dropout" else ir.AttrFloat32
            if "seed" not in node.attributes:
                node.attributes["seed"] = kind("seed", seed)
    return copies


class Runnable:
    """Raises CannotRun. Each run starts the random ops from their seeds."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._inputs = {value.name for value in model.graph.inputs}
        self._session = None if random_nodes(model) else _session(model)

    def run(self, feed: Feed) -> list[Any]:
        session = self._session or _session(self._model)
        try:
            return list(session.run(None, {k: v for k, v in feed.items() if k in self._inputs}))
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise (MemoryError if is_out_of_memory(error) else CannotRun)(
                one_line(error)
            ) from error


def _session(model: ir.Model) -> Any:
    if weight_bytes(model) < LARGE_BYTES:
        return _open(to_proto(model).SerializeToString(), 1)
    with scratch_folder() as folder:
        save_model(model, path := folder / "model.onnx")
        return _open(str(path), min(8, usable_cores()))


def _open(source: bytes | str, threads: int) -> Any:
    try:
        return plain_session(source, threads)
    except Exception as error:
        raise (MemoryError if is_out_of_memory(error) else CannotRun)(one_line(error)) from error
