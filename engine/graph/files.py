"""Loading and saving models."""

import os
from pathlib import Path

import onnx
import onnx_ir as ir

from rewrite.engine.atomic import atomic_write
from rewrite.engine.graph.walk import collector_paused, root_graphs, sort_graph


def load_model(source: str | os.PathLike[str] | onnx.ModelProto) -> ir.Model:
    if isinstance(source, onnx.ModelProto):
        proto = onnx.ModelProto()
        proto.CopyFrom(source)
    elif Path(source).suffix == ".onnxtxt":
        proto = onnx.parser.parse_model(Path(source).read_text("utf-8-sig"))
    else:
        proto = onnx.load(source)
    with collector_paused():
        model = ir.serde.deserialize_model(proto)
        for graph in root_graphs(model):
            sort_graph(graph)
    if model.ir_version < 4:
        model.graph.inputs[:] = [v for v in model.graph.inputs if not v.is_initializer()]
        model.ir_version = 4
    return model


def to_proto(model: ir.Model) -> onnx.ModelProto:
    return ir.serde.serialize_model(model)


def save_model(model: ir.Model, path: Path) -> None:
    with atomic_write(path) as file:
        file.write(to_proto(model).SerializeToString())
