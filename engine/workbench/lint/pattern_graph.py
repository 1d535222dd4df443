"""A graph that has the form of a pattern, for ops that the fuzzer cannot construct."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from rewrite.engine.graph.walk import FUSED_DOMAIN
from rewrite.engine.language import patterns as p
from rewrite.engine.language.rule import Rule

SKELETON = "skeleton"  # the name of such a graph
_OPSET = 23
_MAX_NODES = 100


def pattern_graph(rule: Rule) -> onnx.ModelProto | None:
    """It need not run, and the rule's guards need not hold on it."""
    builder = _Builder()
    try:
        result = builder.value(rule.pattern)
    except (OverflowError, TypeError, ValueError):
        return None
    outputs = [helper.make_empty_tensor_value_info(result)]
    graph = helper.make_graph(builder.nodes, SKELETON, builder.inputs, outputs, builder.constants)
    domains = {"", *(node.domain for node in builder.nodes)}
    imports = [helper.make_opsetid(domain, 1 if domain else _OPSET) for domain in sorted(domains)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


class _Builder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._names: dict[object, str] = {}

    def value(self, pattern: p.Input) -> str:
        match pattern:
            case p.Named() | p.Use() | p.Choice() | p.Output():
                return self.value(p.parts(pattern)[0 if isinstance(pattern, p.Choice) else -1])
            case p.Optional():
                return ""
            case p.Rest():
                return self.value(pattern.tensor)
        key = pattern.name if isinstance(pattern, p.Tensor) and pattern.name else pattern
        if key not in self._names:
            if len(self._names) > _MAX_NODES:
                raise OverflowError
            self._names[key] = f"v{len(self._names)}"
            self._define(pattern, self._names[key])
        return self._names[key]

    def _define(self, pattern: p.Tensor | p.Literal | p.Node, name: str) -> None:
        if isinstance(pattern, p.Node):
            plain = (op for op in pattern.ops if op[0] != FUSED_DOMAIN)  # those need a body
            domain, op = next(plain, ("", "Relu"))
            if "body" in pattern.attributes:
                raise ValueError("a subgraph cannot be made up")
            attributes = {key: _instance(each) for key, each in pattern.attributes.items()}
            inputs = [self.value(each) for each in pattern.inputs]
            node = helper.make_node(op, inputs, [name], domain=domain)
            node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
            self.nodes.append(node)
        elif isinstance(pattern, p.Literal):
            dtype = np.int64 if isinstance(pattern.value, tuple) else np.float32
            data = np.array(_instance(pattern.value), dtype)
            self.constants.append(numpy_helper.from_array(data, name))
        else:
            kind = min(pattern.dtypes or [onnx.TensorProto.FLOAT])
            shape = (
                [2] if pattern.shape is None else np.array(_instance(pattern.shape), int).tolist()
            )
            if pattern.const:
                data = np.full(shape, 3, helper.tensor_dtype_to_np_dtype(kind))
                self.constants.append(numpy_helper.from_array(data, name))
            else:
                self.inputs.append(helper.make_tensor_value_info(name, kind, shape))


def _instance(datum: p.Datum) -> object:
    match datum:
        case p.Bind() | p.BindMany():
            return 2
        case p.Near():
            return datum.value
        case p.OneOf():
            return _instance(datum.options[0])
        case tuple():
            return [_instance(each) for each in datum]
    return datum
