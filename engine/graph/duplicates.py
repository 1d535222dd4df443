"""Finds the earlier twin of a node or a constant, in the same graph."""

import hashlib
from collections.abc import Hashable

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.constants import tensor_of
from rewrite.engine.graph.node_checks import attributes_key
from rewrite.engine.graph.walk import region
from rewrite.engine.io.storage import StoredTensor

# Larger constants are told apart by a sample first, and are not read at all if they are external.
SMALL_BYTES = 1024
_SAMPLES = 64


class Duplicates:
    def __init__(self) -> None:
        self._nodes: dict[Hashable, ir.Node] = {}
        self._constants: dict[Hashable, ir.Value] = {}
        self._keys: dict[ir.Node | ir.Value, list[Hashable]] = {}

    def twin_node(self, node: ir.Node) -> ir.Node | None:
        """Another node that computes the same. If there is none, `node` is noted for later."""
        key = _node_key(node)
        twin = self._nodes.get(key)
        if twin is node:
            return None
        if twin is not None and twin.graph is not None and _node_key(twin) == key:
            return twin
        self.forget(node)
        self._nodes[key] = node
        self._keys[node] = [key]
        return None

    def twin_constant(self, value: ir.Value) -> ir.Value | None:
        """Another constant of the same dtype, shape and bytes."""
        tensor = tensor_of(value)
        if tensor is None or tensor.dtype == ir.DataType.STRING or value in self._keys:
            return None
        kind = (value.graph, tensor.dtype, tuple(tensor.shape.numpy()))
        if tensor.nbytes <= SMALL_BYTES:
            return self._note(value, (kind, tensor.tobytes()))
        if type(tensor) is StoredTensor:
            return self._note(value, (kind, tensor.file, tensor.offset))
        flat = tensor.numpy().reshape(-1)
        similar = self._note(value, (kind, "sample", flat[:: flat.size // _SAMPLES].tobytes()))
        if similar is None:
            return None
        if len(self._keys[similar]) == 1:
            self._note(similar, (kind, "digest", _digest(similar)))
        return self._note(value, (kind, "digest", _digest(value)))

    def forget(self, item: ir.Node | ir.Value) -> None:
        table = self._nodes if type(item) is ir.Node else self._constants
        for key in self._keys.pop(item, ()):
            if table.get(key) is item:
                del table[key]

    def _note(self, value: ir.Value, key: Hashable) -> ir.Value | None:
        first = self._constants.setdefault(key, value)
        if first is not value:
            return first
        self._keys.setdefault(value, []).append(key)
        return None


def _node_key(node: ir.Node) -> Hashable:
    attributes = node._attributes.data
    return (
        region(node),
        node._domain,
        node._op_type,
        node._overload,
        node._inputs,
        attributes_key(attributes.values()) if attributes else None,
        tuple([value._name == "" for value in node._outputs]),
    )


def _digest(value: ir.Value) -> bytes:
    tensor = tensor_of(value)
    assert tensor is not None
    return hashlib.sha256(np.ascontiguousarray(tensor.numpy()).view(np.uint8).data).digest()
