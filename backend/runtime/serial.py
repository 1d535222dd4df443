"""An executable as JSON, with its arrays beside it."""

import json
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import onnx

from rewrite.backend.body import Array
from rewrite.backend.runtime.executable import (
    Executable,
    Guard,
    HostPart,
    Inlet,
    KernelCall,
    Need,
    Outlet,
    WholeModel,
)
from rewrite.backend.runtime.signature import Metadata, NodeArg, Parameter, Signature

_RECORDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        Executable,
        Guard,
        HostPart,
        Inlet,
        KernelCall,
        Metadata,
        Need,
        NodeArg,
        Outlet,
        Parameter,
        Signature,
        WholeModel,
    )
}


def to_parts(executable: Executable) -> list[bytes | memoryview]:
    """The JSON comes first."""
    parts: list[bytes | memoryview] = [b""]

    def part(data: bytes | memoryview) -> int:
        parts.append(data)
        return len(parts) - 1

    def written(item: Any) -> Any:
        match item:
            case np.ndarray() if item.dtype.kind in "OSU" or not item.dtype.isbuiltin:
                return {"tensor": part(onnx.numpy_helper.from_array(item).SerializeToString())}
            case np.ndarray():
                data = np.ascontiguousarray(item).reshape(-1).view(np.uint8).data
                return {"array": [part(data), item.dtype.name, item.shape]}
            case bytes():
                return {"bytes": part(item)}
            case dict():
                return {"dict": [[key, written(value)] for key, value in item.items()]}
            case _ if type(item).__name__ in _RECORDS:
                values = (
                    item
                    if isinstance(item, tuple)
                    else (getattr(item, f.name) for f in fields(item))
                )
                return {type(item).__name__: list(map(written, values))}
            case list() | tuple():
                return list(map(written, item))
        return item

    parts[0] = json.dumps(written(executable)).encode()
    return parts


def from_parts(parts: Sequence[Array]) -> Executable:
    """Its arrays lie in `parts`."""

    def read(tagged: dict[str, Any]) -> Any:
        ((kind, value),) = tagged.items()
        match kind:
            case "tensor":
                return onnx.numpy_helper.to_array(
                    onnx.TensorProto.FromString(parts[value].tobytes())
                )
            case "array":
                return parts[value[0]].view(value[1]).reshape(value[2])
            case "bytes":
                return parts[value].tobytes()
        return dict(value) if kind == "dict" else _RECORDS[kind](*value)

    executable: Executable = json.loads(parts[0].tobytes(), object_hook=read)
    return executable
