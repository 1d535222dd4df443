"""Parts of a model that the IR has no form for, carried so that they are written as they came."""

from dataclasses import dataclass, field

import onnx
import onnx_ir as ir

from rewrite.engine.graph.names import defined_values
from rewrite.grammar.errors import RewriteError

KEPT = "rewrite.kept"  # the key of a `Kept` in `model.meta`
SHARDING = "rewrite.sharding"  # the key of a NodeProto with device_configurations in `node.meta`


class RawString(bytes):
    """An item of a list of strings that is not UTF-8. onnx_ir writes what `encode` returns."""

    def encode(self, *_: str) -> bytes:
        return bytes(self)


class MapType(ir.OpaqueType):
    """A map, or a sequence or optional of maps. Its `name` is as ONNX Runtime spells it."""

    def __init__(self, proto: onnx.TypeProto) -> None:
        super().__init__(None, type_name(proto))
        self.proto = onnx.TypeProto.FromString(proto.SerializeToString())


def type_proto(kind: ir.TypeProtocol) -> onnx.TypeProto:
    return kind.proto if isinstance(kind, MapType) else ir.serde.serialize_type(kind)


def holds_map(kind: onnx.TypeProto) -> bool:
    while (which := kind.WhichOneof("value")) in ("sequence_type", "optional_type"):
        kind = getattr(kind, which).elem_type
    return kind.HasField("map_type")


def type_name(kind: onnx.TypeProto) -> str:
    """Such as "seq(map(int64,tensor(float)))"."""
    match which := kind.WhichOneof("value"):
        case "tensor_type" | "sparse_tensor_type":
            return f"{which.removesuffix('_type')}({_dtype_name(getattr(kind, which).elem_type)})"
        case "sequence_type":
            return f"seq({type_name(kind.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({type_name(kind.optional_type.elem_type)})"
        case "map_type":
            entries = kind.map_type
            return f"map({_dtype_name(entries.key_type)},{type_name(entries.value_type)})"
    return "unknown"


def _dtype_name(number: int) -> str:
    return ir.DataType(number).name.lower()


@dataclass
class Kept:
    fields: onnx.ModelProto = field(default_factory=onnx.ModelProto)
    trained: dict[str, list[str]] = field(default_factory=dict)  # see `trained_values`

    def trained_values(self, graph: ir.Graph) -> dict[str, list[str]]:
        """The values of `graph` that training reads or updates, each with the ops that read it."""
        names: set[str] = set()
        for info in self.fields.training_info:
            names.update(e.key for e in (*info.initialization_binding, *info.update_binding))
            names.update(e.value for e in info.update_binding)
            names.update(_names_read(info.algorithm))
        values = (value for value in defined_values(graph) if value.name in names) if names else ()
        return {v.name or "": sorted(use.node.op_type for use in v.uses()) for v in values}

    def check(self, graph: ir.Graph) -> None:
        now = self.trained_values(graph)
        for name in (name for name, readers in self.trained.items() if now.get(name) != readers):
            raise RewriteError(
                f"the model's training_info relies on '{name}', which was rewritten; "
                "clear training_info to rewrite the model for inference"
            )


def _names_read(graph: onnx.GraphProto) -> set[str]:
    bodies = (body for node in graph.node for a in node.attribute for body in (a.g, *a.graphs))
    return {name for node in graph.node for name in node.input}.union(*map(_names_read, bodies))
