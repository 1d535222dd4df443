"""Run a model one node at a time: at its declared types, in float64, or with ideal kernels."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper
from onnx_ir.passes.common import InlinePass

from rewrite.engine.ops.registry import call_on, reference
from rewrite.engine.ops.schemas import split_op
from rewrite.engine.verify.oracle import Array, CannotRun, Feed, Oracle

Values = dict[str, Array]
Inputs = Sequence[Array | None]
Adjust = Callable[[str, Array], Array]
_Opsets = tuple[tuple[str, int], ...]
_Signature = tuple[tuple[str, np.dtype[Any], bool], ...]  # True for a sequence of such tensors

# Float inputs that decide a shape. Off by one rounding, they would give another shape.
_STRUCTURAL = {"Resize": 1, "Upsample": 1, "Range": 0, "OneHot": 0}


def is_float(array: Array) -> bool:
    return array.dtype.kind == "f"


def widened(array: Array) -> Array:
    return array.astype(np.float64) if is_float(array) else array


class Stepwise:
    """Each method gives every tensor of the model by name, or raises CannotRun."""

    def __init__(self, model: onnx.ModelProto) -> None:
        if model.functions:
            model = ir.to_proto(InlinePass()(ir.from_proto(model)).model)
        self.graph = model.graph
        opsets = tuple((entry.domain, entry.version) for entry in model.opset_import)
        self._block = _Block(model.graph, opsets)

    def outputs(self, values: Values) -> list[Array]:
        return [values[name] for name in self._block.outputs]

    def declared(self, feed: Feed) -> Values:
        """In ONNX Runtime, with every value rounded to its type.

        A whole session may keep float16 values in float32 from one node to the next.
        """
        return self._run(feed, _Step.declared, lambda _, array: array)

    def ideal(self, feed: Feed) -> Values:
        """With each op computed in float64 and then rounded once, to its declared type."""
        return self._run(feed, _Step.ideal, lambda _, array: array)

    def float64(
        self, feed: Feed, source: Adjust | None = None, result: Adjust | None = None
    ) -> Values:
        """In float64 throughout.

        `source(name, array)` may move each float input and constant, and `result(op, array)`
        each node's first output.
        """
        fixed = {
            name
            for node in self.graph.node
            for name in node.input[_STRUCTURAL.get(node.op_type, len(node.input)) :]
        }

        def load(name: str, array: Array) -> Array:
            if source is not None and is_float(array) and name not in fixed:
                return source(name, array)
            return widened(array)

        def compute(step: _Step, inputs: Inputs) -> list[Array]:
            first, *rest = step.wide(inputs)
            return [first if result is None else result(step.op, first), *rest]

        return self._run(feed, compute, load)

    def _run(
        self, feed: Feed, compute: Callable[["_Step", Inputs], list[Array]], load: Adjust
    ) -> Values:
        values: dict[str, Any] = {
            name: np.asarray(load(name, array)) for name, array in feed.items()
        }

        def visit(block: _Block) -> list[Array]:
            for name, array in block.constants.items():
                if name not in feed:
                    values[name] = np.asarray(load(name, array))
            for step in block.steps:
                inputs = [values[name] if name else None for name in step.inputs]
                if step.op == "Constant":
                    results = [load(step.outputs[0], step.declared([])[0])]
                elif step.op == "If":
                    results = visit(step.branches[0 if values[step.inputs[0]].item() else 1])
                elif "Sequence" in step.op or any(isinstance(each, list) for each in inputs):
                    results = step.declared(inputs)  # moving tensors about rounds nothing
                else:
                    results = compute(step, inputs)
                for name, result in zip(step.outputs, results, strict=False):
                    values[name] = result if isinstance(result, list) else np.asarray(result)
            return [values[name] for name in block.outputs]

        with np.errstate(all="ignore"):
            visit(self._block)
        return {name: value for name, value in values.items() if not isinstance(value, list)}


class _Block:
    def __init__(self, graph: onnx.GraphProto, opsets: _Opsets) -> None:
        self.constants = {t.name: numpy_helper.to_array(t) for t in graph.initializer}
        self.steps = [_Step(node, opsets) for node in graph.node]
        self.outputs = [output.name for output in graph.output]


class _Step:
    """One node. Its inputs include the values that its subgraphs capture."""

    def __init__(self, node: onnx.NodeProto, opsets: _Opsets) -> None:
        standard = node.domain in ("", "ai.onnx")
        self.op = node.op_type if standard else f"{node.domain}.{node.op_type}"
        captured = sorted(set(_captures(node)))
        self.inputs = [*node.input, *captured]
        self.outputs = [name for name in node.output if name]
        self.attributes = {attribute.name: _plain(attribute) for attribute in node.attribute}
        branches = ("then_branch", "else_branch") if self.op == "If" else ()
        self.branches = [_Block(self.attributes[name], opsets) for name in branches]
        self._opsets, self._opset = opsets, dict(opsets).get(node.domain, 0)
        # Positional names let equal nodes share a session.
        own = [name and f"input:{index}" for index, name in enumerate(node.input)]
        results = [name and f"output:{index}" for index, name in enumerate(node.output)]
        self._names = (*own, *captured)
        anonymous = helper.make_node(node.op_type, own, results, domain=node.domain)
        anonymous.attribute.extend(node.attribute)
        self._node = anonymous.SerializeToString()

    def declared(self, inputs: Inputs) -> list[Array]:
        feed = self._feed(inputs)
        session = _session(self._node, self._opsets, _signature(feed))
        if isinstance(session, str):
            raise CannotRun(session)
        return session.run(feed)

    def ideal(self, inputs: Inputs) -> list[Array]:
        plain = self.declared(inputs)
        wide = self.wide([None if array is None else widened(array) for array in inputs])
        return [exact.astype(rounded.dtype) for exact, rounded in zip(wide, plain, strict=False)]

    def wide(self, inputs: Inputs) -> list[Array]:
        with suppress(NotImplementedError, CannotRun):
            call = call_on(
                split_op(self.op), self._opset, inputs, self.attributes, len(self.outputs)
            )
            results = list(map(widened, reference(call, inputs)))
            others = self.declared(inputs) if len(results) < len(self.outputs) else []
            return [*results, *others[len(results) :]]
        try:
            return [widened(array) for array in self.declared(inputs)]
        except CannotRun:
            narrow = [a.astype(np.float32) if a is not None and is_float(a) else a for a in inputs]
            return self._refined(inputs, [widened(array) for array in self.declared(narrow)])

    def _refined(self, inputs: Inputs, rough: list[Array]) -> list[Array]:
        """onnx.reference's float64 result. It gets some ops wrong, so it must be near `rough`."""
        if not any(map(is_float, rough)):
            return rough
        feed = self._feed(inputs)
        try:
            results = _reference(self._node, self._opsets, _signature(feed)).run(None, feed)
        except Exception:  # it raises whatever its numpy code happens to
            return rough
        return [
            fine if _near(fine, coarse) else coarse
            for fine, coarse in zip(map(widened, map(np.asarray, results)), rough, strict=True)
        ]

    def _feed(self, inputs: Inputs) -> Values:
        pairs = zip(self._names, inputs, strict=True)
        return {name: array for name, array in pairs if array is not None}


def _near(fine: Array, coarse: Array) -> bool:
    if (fine.shape, fine.dtype) != (coarse.shape, coarse.dtype) or not is_float(fine):
        return False
    return bool(np.allclose(fine, coarse, rtol=0, atol=1e-3 * np.abs(coarse).max(initial=0)))


def _plain(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _captures(node: onnx.NodeProto) -> Iterator[str]:
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        local = {"", *(v.name for v in graph.input), *(t.name for t in graph.initializer)}
        for inner in graph.node:
            yield from (name for name in (*inner.input, *_captures(inner)) if name not in local)
            local.update(inner.output)


def _signature(feed: Feed) -> _Signature:
    return tuple((name, _dtype(value), isinstance(value, list)) for name, value in feed.items())


def _dtype(value: Array | list[Array]) -> np.dtype[Any]:
    if not isinstance(value, list):
        return value.dtype
    if not value:
        raise CannotRun("an empty sequence does not show its type")
    return value[0].dtype


def _model(serialized: bytes, opsets: _Opsets, signature: _Signature) -> onnx.ModelProto:
    node = onnx.NodeProto.FromString(serialized)
    declare = {False: helper.make_tensor_value_info, True: helper.make_tensor_sequence_value_info}
    inputs = [
        declare[sequence](name, helper.np_dtype_to_tensor_dtype(dtype), None)
        for name, dtype, sequence in signature
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets]
    graph = helper.make_graph([node], "step", inputs, outputs)
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


@lru_cache(maxsize=512)
def _session(node: bytes, opsets: _Opsets, signature: _Signature) -> Oracle | str:
    """The session, or why there is none: refusals are worth remembering too."""
    try:
        return Oracle(_model(node, opsets, signature))
    except CannotRun as error:
        return str(error)


@lru_cache(maxsize=64)
def _reference(node: bytes, opsets: _Opsets, signature: _Signature) -> Any:
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(_model(node, opsets, signature))
