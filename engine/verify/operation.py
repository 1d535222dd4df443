"""One node, ready to be computed on its own: in ONNX Runtime, or in float64."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from rewrite.engine.graph.constants import tensor_of
from rewrite.engine.graph.walk import nested_graphs, subgraphs
from rewrite.engine.ops.registry import call_on, output_count, reference
from rewrite.engine.ops.schemas import plain
from rewrite.engine.ort import ort
from rewrite.engine.verify.distance import is_float, widened
from rewrite.engine.verify.oracle import CannotRun, Oracle, refusals

# An array, a list of them for a sequence, or an OrtValue for a type that numpy lacks.
Data = Any
Opsets = tuple[tuple[str, int], ...]
_Signature = tuple[tuple[str, int, bool], ...]  # name, element type, and True for a sequence
_Run = Callable[[Mapping[str, Data]], list[Data]]

_NOT_IN_NUMPY = ("bfloat16", "float8", "float4", "int4", "int2")


class Operation:
    """Its `inputs` include the values that the node's subgraphs capture. Raises CannotRun.

    Equal nodes share a session. One that draws numbers, or holds weights, should not be `shared`.
    """

    def __init__(self, node: ir.Node, opsets: Opsets, shared: bool = True) -> None:
        self.node, self._opsets = node, opsets
        self.inputs = [*node.inputs, *(captured := captured_values(node))]
        self.outputs = [value for value in node.outputs if value.name != ""]
        self._names = [f"input:{index}" if v else "" for index, v in enumerate(node.inputs)]
        self._names += [value.name or "" for value in captured]
        self._packed = _packed(node, self._names)
        own = cache(partial(_session, constants=self._packed))
        self._session = _shared_session if shared and not self._packed else own

    @cached_property
    def _serialized(self) -> bytes:
        node = self.node
        results = ["" if v.name == "" else f"output:{i}" for i, v in enumerate(node.outputs)]
        proto = helper.make_node(node.op_type, self._names[: len(node.inputs)], results)
        proto.domain = node.domain
        proto.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
        return proto.SerializeToString()

    def declared(self, inputs: Sequence[Data]) -> list[Data]:
        """In ONNX Runtime, at the types of `inputs`."""
        listed = zip(self._names, self.inputs, inputs, strict=True)
        given = [each for each in listed if each[2] is not None and each[0] not in self._packed]
        signature = tuple((name, _dtype(v, data), type(data) is list) for name, v, data in given)
        run = self._session(self._serialized, self._opsets, signature)
        if isinstance(run, str):
            raise CannotRun(run)
        return run({name: data for name, _, data in given})

    def float64(self, inputs: Sequence[Data]) -> list[Data]:
        """By the op's reference; else in ONNX Runtime, in doubles if it has them."""
        inputs = list(map(widened, inputs))
        node, opset = self.node, dict(self._opsets).get(self.node.domain, 0)
        stated = {name: plain(attribute) for name, attribute in node.attributes.items()}
        if all(data is None or isinstance(data, np.ndarray) for data in inputs):
            with suppress(NotImplementedError, CannotRun):
                call = call_on(
                    (node.domain, node.op_type), opset, inputs, stated, output_count(node)
                )
                results = list(map(widened, reference(call, inputs)))
                others = self.declared(inputs) if len(results) < len(self.outputs) else []
                return [*results, *others[len(results) :]]
        try:
            return list(map(widened, self.declared(inputs)))
        except CannotRun:
            narrow = [data.astype(np.float32) if is_float(data) else data for data in inputs]
            return self._refined(inputs, list(map(widened, self.declared(narrow))))

    def _refined(self, inputs: Sequence[Data], rough: list[Data]) -> list[Data]:
        """onnx.reference's float64 result. It gets some ops wrong, so it must be near `rough`."""
        if not any(map(is_float, rough)):
            return rough
        feed = {name: data for name, data in zip(self._names, inputs, strict=True) if name}
        try:
            results = _reference(self._serialized, self._opsets, tuple(feed)).run(None, feed)
        except Exception:  # it raises whatever its numpy code happens to
            return rough
        pairs = zip(map(widened, map(np.asarray, results)), rough, strict=True)
        return [fine if _near(fine, coarse) else coarse for fine, coarse in pairs]


def captured_values(node: ir.Node) -> list[ir.Value]:
    """The outer values that the node's subgraphs read."""
    own = [graph for body in subgraphs(node) for graph in nested_graphs(body)]
    read = (value for graph in own for inner in graph for value in inner.inputs)
    return [value for value in dict.fromkeys(read) if value and value.graph not in own]


def _packed(node: ir.Node, names: Sequence[str]) -> dict[str, ir.TensorProtocol]:
    """ONNX Runtime's own ops compute differently unless their weights are constants."""
    pairs = zip(names, node.inputs if node.domain else (), strict=False)
    found = {name: tensor for name, value in pairs if value and (tensor := tensor_of(value))}
    return found if 1 << 14 < sum(tensor.nbytes for tensor in found.values()) < 1 << 30 else {}


def _near(fine: Data, coarse: Data) -> bool:
    if not (is_float(fine) and is_float(coarse)) or fine.shape != coarse.shape:
        return False
    return bool(np.allclose(fine, coarse, rtol=0, atol=1e-3 * np.abs(coarse).max(initial=0)))


def _dtype(value: ir.Value | None, data: Data) -> int:
    if type(data) is list:  # an empty sequence does not show its type
        return _dtype(None, data[0]) if data else int((value and value.dtype) or ir.DataType.FLOAT)
    if isinstance(data, np.ndarray):
        return _element_type(data.dtype)
    with refusals():
        return int(data.element_type())


_element_type = cache(helper.np_dtype_to_tensor_dtype)


def _model(serialized: bytes, opsets: Opsets, signature: _Signature) -> onnx.ModelProto:
    node = onnx.NodeProto.FromString(serialized)
    declare = {False: helper.make_tensor_value_info, True: helper.make_tensor_sequence_value_info}
    inputs = [declare[sequence](name, dtype, None) for name, dtype, sequence in signature]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets]
    graph = helper.make_graph([node], "node", inputs, outputs)
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


def _session(
    node: bytes,
    opsets: Opsets,
    signature: _Signature,
    constants: Mapping[str, ir.TensorProtocol] | None = None,
) -> _Run | str:
    """What runs the node, or why nothing does: refusals are worth remembering too."""
    model = _model(node, opsets, signature)
    for name, tensor in (constants or {}).items():
        model.graph.initializer.append(numpy_helper.from_array(tensor.numpy(), name))
    try:
        oracle = Oracle(model)
    except CannotRun as error:
        return str(error)
    kept = [
        any(map(each.type.__contains__, _NOT_IN_NUMPY)) for each in oracle.session.get_outputs()
    ]

    def run_keeping_values(feed: Mapping[str, Data]) -> list[Data]:
        wrap = ort.OrtValue.ortvalue_from_numpy
        with refusals():
            given = {k: wrap(v.copy()) if isinstance(v, np.ndarray) else v for k, v in feed.items()}
            results = oracle.session.run_with_ort_values(None, given)
        return [each if keep else each.numpy() for each, keep in zip(results, kept, strict=True)]

    return run_keeping_values if any(kept) else oracle.run


_shared_session = lru_cache(maxsize=512)(_session)


@lru_cache(maxsize=64)
def _reference(node: bytes, opsets: Opsets, names: tuple[str, ...]) -> Any:
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(_model(node, opsets, tuple((name, 0, False) for name in names)))
