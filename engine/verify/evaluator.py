"""Run a model one node at a time, in an arithmetic of the caller's choice."""

import itertools
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.annotate import infer_shapes
from rewrite.engine.graph.constants import tensor_of
from rewrite.engine.graph.walk import nested_nodes, subgraphs
from rewrite.engine.ops.registry import entry_of
from rewrite.engine.verify.operation import Data, Operation, captured_values
from rewrite.engine.verify.oracle import Array, CannotRun, Feed, Oracle, flattened, random_nodes

Watch = Callable[[ir.Value, Data], Data]  # sees each value; its readers get what it returns


class Arithmetic:
    """ONNX Runtime's, with every value rounded to its type. Override what you need.

    A whole session differs: it may keep float16 values in float32 from one node to the next.
    """

    def compute(self, operation: Operation, inputs: Sequence[Data]) -> list[Data]:
        return operation.declared(inputs)

    def adjust(self, value: ir.Value, array: Array) -> Array:
        """May move an input, a constant or a node's result. Never asked for one that is a size."""
        return array


class Evaluator:
    """It steps into functions, branches and loops, and keeps only the values that are yet read."""

    def __init__(self, oracle: Oracle) -> None:
        model = oracle.model if isinstance(oracle.model, ir.Model) else ir.from_proto(oracle.model)
        self.model = model = flattened(model) if model.functions else model
        self.opsets = tuple(model.opset_imports.items())
        self.random = random_nodes(model)
        self.sizes = _deciding_shapes(model)
        self.operation = cache(lambda node: Operation(node, self.opsets))
        self.last_reader = {
            value: node for node in model.graph for value in (*node.inputs, *captured_values(node))
        }

    def run(
        self, feed: Feed, arithmetic: Arithmetic | None = None, watch: Watch | None = None
    ) -> list[Data]:
        """The model's outputs. Raises CannotRun."""
        run = _Run(self, arithmetic or Arithmetic(), watch or (lambda _, data: data))
        with np.errstate(all="ignore"):
            for value in self.model.graph.inputs:
                if value.name in feed or value.const_value is None:
                    run.define(value, feed.get(value.name or ""))
            return run.graph(self.model.graph)


class _Run:
    def __init__(self, evaluator: Evaluator, arithmetic: Arithmetic, watch: Watch) -> None:
        self.evaluator, self.arithmetic, self.watch = evaluator, arithmetic, watch
        self.values: dict[ir.Value, Data] = {}
        self.random = {
            node: Operation(node, evaluator.opsets, shared=False) for node in evaluator.random
        }

    def define(self, value: ir.Value, data: Data) -> None:
        if isinstance(data, np.ndarray) and value not in self.evaluator.sizes:
            data = np.asarray(self.arithmetic.adjust(value, data))
        self.values[value] = self.watch(value, data)

    def read(self, value: ir.Value | None) -> Data:
        if value is not None and value not in self.values:
            if (tensor := value.const_value or tensor_of(value)) is None:
                raise CannotRun(f"'{value.name}' is read before it is made")
            if tensor.dtype.numpy().isbuiltin == 1 and tensor.dtype != ir.DataType.STRING:
                self.define(value, tensor.numpy())
            else:  # ONNX Runtime takes these only in its own form
                literal = ir.node("Constant", [], {"value": tensor})
                self.define(
                    value, *Operation(literal, self.evaluator.opsets, shared=False).declared([])
                )
        return value and self.values[value]

    def graph(self, graph: ir.Graph, arguments: Sequence[Data] = ()) -> list[Data]:
        for value, data in zip(graph.inputs, arguments, strict=False):
            self.values[value] = self.watch(value, data)
        for node in graph:
            if not node.inputs and tensor_of(node.outputs[0]) is not None:
                continue
            operation = self.random.get(node) or self.evaluator.operation(node)
            control = None if node.domain else _CONTROL.get(node.op_type)
            results = control and control(self, node, *map(self.read, node.inputs))
            if results is None:
                results = self.arithmetic.compute(operation, [*map(self.read, operation.inputs)])
            for value, data in zip(operation.outputs, results, strict=False):
                self.define(value, data)
            for done in filter(None, operation.inputs):
                if self.evaluator.last_reader.get(done) is node and not done.is_graph_output():
                    self.values.pop(done, None)
        return [self.read(value) for value in graph.outputs]

    def branch(self, node: ir.Node, condition: Array) -> list[Data]:
        return self.graph(node.attributes["then_branch" if condition else "else_branch"].value)

    def loop(self, node: ir.Node, count: Data, going: Data, *state: Data) -> list[Data] | None:
        """None for no iteration: only ONNX Runtime knows the shapes of the empty results."""
        (body,), rows = subgraphs(node), []
        going = np.array(True) if going is None else going
        for number in itertools.count() if count is None else range(count.item()):
            if not going:
                break
            index = np.full([1] * len(body.inputs[0].shape or ()), number, np.int64)
            going, *results = self.graph(body, [index, going, *state])
            state = tuple(results[: len(state)])
            rows.append(results[len(state) :])
        return [*state, *map(np.stack, zip(*rows, strict=True))] if rows else None

    def scan(self, node: ir.Node, *inputs: Data) -> list[Data] | None:
        """None unless it runs forwards along first axes, at least once."""
        (body,), rows = subgraphs(node), []
        kept = len(inputs) - node.attributes["num_scan_inputs"].as_int()
        if len(node.attributes) > 2 or self.evaluator.model.opset_imports[""] < 9:
            return None
        state = list(inputs[:kept])
        for row in zip(*inputs[kept:], strict=True):
            results = self.graph(body, [*state, *map(np.asarray, row)])
            state = results[:kept]
            rows.append(results[kept:])
        return [*state, *map(np.stack, zip(*rows, strict=True))] if rows else None


_CONTROL: dict[str, Callable[..., list[Data] | None]] = {
    "If": _Run.branch,
    "Loop": _Run.loop,
    "Scan": _Run.scan,
}


def _deciding_shapes(model: ir.Model) -> set[ir.Value]:
    """Floats that steer an op. Off by one rounding, they would give another shape."""
    stack: list[ir.Value | None] = [
        value
        for node in nested_nodes(model.graph)
        for index, value in enumerate(node.inputs)
        if index in entry_of((node.domain, node.op_type)).steering
        if value and not (value.dtype and value.dtype.is_integer())
    ]
    found: set[ir.Value] = set()
    if stack:
        infer_shapes(model)
    while stack:
        value = stack.pop()
        if value and value not in found and value.dtype and value.dtype.is_floating_point():
            found.add(value)
            if (node := value.producer()) and not subgraphs(node):
                stack += node.inputs
    return found
