"""What an entry's `upgrades` work with, to bring a node to a newer version of its op."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from rewrite.engine.ops.call import ENTRIES, InvalidNode


@dataclass(frozen=True)
class Upgrade:
    """A node of the main graph or its subgraphs. Nodes added around it are of the final `opset`."""

    node: ir.Node
    opset: int

    def get(self, name: str, default: Any = None) -> Any:
        attribute = self.node.attributes.get(name)
        return default if attribute is None else attribute.value

    def take(self, name: str, default: Any = None) -> Any:
        value = self.get(name, default)
        self.node.attributes.pop(name, None)
        return value

    def set(self, **attributes: Any) -> None:
        for attribute in ir.convenience.convert_attributes(attributes):
            self.node.attributes.add(attribute)

    def input(self, index: int) -> ir.Value:
        value = self.node.inputs[index]
        assert value is not None
        return value

    def set_input(self, index: int, value: ir.Value | None) -> None:
        if value is not None or index < len(self.node.inputs):
            self.node.resize_inputs(max(index + 1, len(self.node.inputs)))
            self.node.replace_input_with(index, value)

    def move(self, name: str) -> None:
        """Turn one of the entry's `moved` attributes into an input."""
        entry, value = ENTRIES["", self.node.op_type], self.take(name)
        if value is None or value == ():
            return
        position = entry.moved[name]
        dtype = entry.promoted_type(position, self.input(0).dtype) or self.dtype()
        listed = [value] if isinstance(value, int) else value
        self.set_input(position, self.constant(listed, dtype.numpy()))

    def constant(self, value: Any, dtype: Any = np.int64) -> ir.Value:
        with np.errstate(over="ignore"):
            tensor = ir.Tensor(np.array(value, dtype))
        result = self.before("Constant", [], value=tensor)
        result.dtype = tensor.dtype
        return result

    def before(self, op_type: str, inputs: Sequence[ir.Value], **attributes: Any) -> ir.Value:
        node = ir.node(op_type, inputs, attributes, name="")
        self.node.prepend(node)
        return node.outputs[0]

    def after(self, index: int, op_type: str, *others: ir.Value, **attributes: Any) -> None:
        """Pass an output through one more op, whose result takes its place."""
        old = self.node.outputs[index]
        node = ir.node(op_type, [None, *others], attributes, name="")
        new = node.outputs[0]
        new.name, new.type, new.shape, new.doc_string = (
            old.name,
            old.type,
            old.shape,
            old.doc_string,
        )
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        old.name, old.type, old.shape = f"{old.name}_raw", None, None
        node.replace_input_with(0, old)
        self.node.append(node)

    def dtype(self) -> ir.DataType:
        dtype = self.input(0).dtype
        if dtype is None:
            raise InvalidNode("the type of its input is unknown")
        return dtype
