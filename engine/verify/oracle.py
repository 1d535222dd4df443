"""The oracle: ONNX Runtime with its optimisations off, on models of any size."""

import re
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from rewrite.engine.graph.constants import byte_size
from rewrite.engine.graph.node_checks import Purity
from rewrite.engine.graph.prepare import inline_functions
from rewrite.engine.graph.walk import nested_graphs, nested_nodes, root_graphs
from rewrite.engine.io.atomic import scratch_folder
from rewrite.engine.io.files import save_model, to_proto
from rewrite.engine.ops.schemas import at_opset, attribute_kind, attributes_of
from rewrite.engine.ort import plain_options, plain_session
from rewrite.engine.resources import is_out_of_memory, usable_cores
from rewrite.engine.rewriting.meanings import spelt_out

Array = NDArray[Any]
Feed = Mapping[str, Array]

LARGE_BYTES = 8 << 20  # of weights


class CannotRun(Exception):
    """ONNX Runtime refuses a model, or fails on an input."""

    @property
    def lacks_kernel(self) -> bool:
        """The model is valid, but an op of it is not implemented for its types."""
        return "NOT_IMPLEMENTED" in str(self)


class Oracle:
    """A model, loaded so that each node runs as written. Raises CannotRun.

    Every model that is judged comes in here. `model` is what runs, and what an `Evaluator` takes.
    """

    def __init__(self, model: ir.Model | onnx.ModelProto) -> None:
        self.model = model = spelt_out(model) if isinstance(model, ir.Model) else model
        self.session = _open(model)
        self._restarts = isinstance(model, ir.Model) and bool(random_nodes(model))

    def run(self, feed: Feed) -> list[Array]:
        """The model's outputs, in order. Random ops start from their seeds in each run."""
        session = _open(self.model) if self._restarts else self.session
        with refusals():
            return list(session.run(None, dict(feed)))


def _open(model: ir.Model | onnx.ModelProto) -> Any:
    if isinstance(model, ir.Model) and weight_bytes(model) >= LARGE_BYTES:
        with scratch_folder() as folder:
            save_model(model, path := folder / "model.onnx")
            with refusals():
                return plain_session(str(path), min(8, usable_cores()))
    proto = to_proto(model) if isinstance(model, ir.Model) else model
    options = plain_options()
    options.enable_cpu_mem_arena = False  # an evaluator keeps a session for each kind of node
    with refusals():
        return plain_session(proto.SerializeToString(), options=options)


@contextmanager
def refusals() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise (MemoryError if is_out_of_memory(error) else CannotRun)(one_line(error)) from error


def one_line(error: Exception) -> str:
    """The message without the C++ file and signature that ONNX Runtime puts before its cause."""
    return re.sub(r"/\S+\.(?:h|cc):\d+ [^(]*\(.*?\) ", "", " ".join(str(error).split()))[:400]


def why_refused(model: ir.Model) -> str:
    """Why ONNX Runtime cannot load `model`; "" if it can. No weight is read."""
    bare = model.clone()
    for value in list(bare.graph.initializers.values()):
        if (tensor := value.const_value) is not None and tensor.size > 1024:
            bare.graph.initializers.pop(value.name or "")
            value.dtype, value.shape = tensor.dtype, ir.Shape(tensor.shape.numpy())
            value.const_value = None
            bare.graph.inputs.extend([] if value.is_graph_input() else [value])
    try:
        Oracle(bare)
    except CannotRun as error:
        return str(error)
    return ""


def weight_bytes(model: ir.Model) -> int:
    total = 0
    for graph in (graph for root in root_graphs(model) for graph in nested_graphs(root)):
        literals = (node.attributes.get("value") for node in graph if node.op_type == "Constant")
        tensors = [*graph.initializers.tensors(), *(a.value for a in literals if a and a.value)]
        total += sum(map(byte_size, tensors))
    return total


def flattened(model: ir.Model) -> ir.Model:
    """A copy without functions. It shares the weights."""
    inline_functions(copy := model.clone())
    return copy


def random_nodes(model: ir.Model) -> dict[ir.Node, ir.AttributeType]:
    """The nodes that draw numbers, each with the type of its seed."""
    is_pure, found = Purity(model), {}
    for root in root_graphs(model):
        for node in nested_nodes(root):
            schema = at_opset((node.domain, node.op_type), root.opset_imports.get(node.domain))
            seed = schema and attributes_of(schema).get("seed")
            if seed and not is_pure(node, root.opset_imports):
                found[node] = ir.AttributeType[attribute_kind(seed)]
    return found


def seeded_alike(first: ir.Model, second: ir.Model) -> tuple[ir.Model, ir.Model]:
    """Copies whose random ops draw the same numbers. They pair up by name, or else in order."""
    if not random_nodes(first) and not random_nodes(second):
        return first, second
    copies = flattened(first), flattened(second)
    old, new = ({node.outputs[0].name for node in random_nodes(copy)} for copy in copies)
    for copy in copies:
        unpaired: Counter[str] = Counter()
        for node, kind in random_nodes(copy).items():
            key = node.outputs[0].name
            if key not in old or key not in new:
                unpaired[node.op_type] += 1
                key = f"{node.op_type} {unpaired[node.op_type]}"
            seed = zlib.crc32(str(key).encode()) % 2**24
            node.attributes.setdefault("seed", ir.Attr("seed", kind, seed))
    return copies
