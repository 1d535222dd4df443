"""The steps between two versions of an op that are not simply compatible."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.constants import array_of
from rewrite.engine.graph.schemas import InvalidNode
from rewrite.engine.graph.sizes import elements_of, shape_of
from rewrite.engine.graph.walk import is_used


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

    def move(self, name: str, index: int, dtype: Any = np.int64) -> None:
        """Turn an attribute into an input."""
        value = self.take(name)
        if value is not None and value != ():
            self.set_input(index, self.constant(value, dtype))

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


Step = Callable[[Upgrade], None]
UPGRADES: dict[tuple[str, int], Step] = {}


def _step(version: int, ops: str) -> Callable[[Step], Step]:
    def register(step: Step) -> Step:
        UPGRADES.update({(op, version): step for op in ops.split()})
        return step

    return register


@_step(9, "Scan")
def _batched_scan(up: Upgrade) -> None:
    raise InvalidNode("its batch axis has no counterpart after opset 8")


@_step(9, "BatchNormalization")
def _spatial(up: Upgrade) -> None:
    if not up.take("spatial", 1):
        raise InvalidNode("spatial=0 has no counterpart after opset 8")


@_step(14, "BatchNormalization")
def _batch_statistics(up: Upgrade) -> None:
    if any(value.name != "" for value in up.node.outputs[1:]):
        raise InvalidNode("its training outputs changed in opset 14")
    up.node.resize_outputs(1)


@_step(9, "Upsample")
def _upsample_scales(up: Upgrade) -> None:
    up.move("scales", 1, np.float32)


@_step(10, "Upsample")
def _upsample(up: Upgrade) -> None:
    up.node.op_type = "Resize"
    up.node.meta["enlarges"] = True
    if up.get("mode") == "bilinear":
        up.set(mode="linear")


@_step(11, "Resize")
def _resize(up: Upgrade) -> None:
    scales, no_region = up.input(1), up.constant([], np.float32)
    mapping = {"coordinate_transformation_mode": "asymmetric"}
    up.set(**mapping)
    if up.get("mode", "nearest") == "nearest":
        # The old op rounds down along the axes that it enlarges, and up along those it shrinks.
        factors = np.ones(1) if up.node.meta.pop("enlarges", False) else array_of(scales)
        if factors is not None and not factors.min() < 1 < factors.max():
            up.set(nearest_mode="floor" if factors.min() >= 1 else "ceil")
        else:
            one = up.constant(1, np.float32)
            shrinking, scales = (up.before(op, [scales, one]) for op in ("Min", "Max"))
            up.set(nearest_mode="floor")
            up.after(0, "Resize", no_region, shrinking, nearest_mode="ceil", **mapping)
    up.set_input(2, scales)
    up.set_input(1, no_region)


@_step(13, "Resize")
def _resize_optional_inputs(up: Upgrade) -> None:
    if up.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        raise InvalidNode("tf_half_pixel_for_nn has no counterpart after opset 12")
    sized = len(up.node.inputs) > 3 and up.node.inputs[3] is not None
    if sized and shape_of(up.input(3)) != [0]:
        up.set_input(2, None)
    else:
        up.node.resize_inputs(3)
    if up.get("coordinate_transformation_mode") != "tf_crop_and_resize":
        up.set_input(1, None)


@_step(10, "Slice")
def _slice(up: Upgrade) -> None:
    for index, name in enumerate(("starts", "ends", "axes"), 1):
        up.move(name, index)


@_step(10, "TopK")
def _top_k(up: Upgrade) -> None:
    up.set_input(1, up.constant([up.take("k")]))


@_step(10, "Dropout")
def _dropout_mask(up: Upgrade) -> None:
    if len(up.node.outputs) > 1 and is_used(up.node.outputs[1]):
        raise InvalidNode("its mask changed type in opset 10")
    up.node.resize_outputs(1)


@_step(12, "Dropout")
def _dropout_ratio(up: Upgrade) -> None:
    if len(up.node.outputs) > 1 and is_used(up.node.outputs[1]):
        raise InvalidNode("runtimes fill its mask differently before opset 12")
    up.move("ratio", 1, np.float32)


@_step(11, "Clip")
def _clip(up: Upgrade) -> None:
    up.move("min", 1, up.dtype().numpy())
    up.move("max", 2, up.dtype().numpy())


@_step(11, "Pad")
def _pad(up: Upgrade) -> None:
    up.move("pads", 1)
    if value := up.take("value"):
        up.set_input(2, up.constant(value, up.dtype().numpy()))


@_step(11, "Scatter")
def _scatter(up: Upgrade) -> None:
    up.node.op_type = "ScatterElements"


@_step(13, "Squeeze Unsqueeze ReduceSum")
@_step(18, "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin")
@_step(18, "ReduceProd ReduceSumSquare")
def _axes(up: Upgrade) -> None:
    up.move("axes", 1)


@_step(13, "Split")
def _split_sizes(up: Upgrade) -> None:
    up.move("split", 1)


@_step(18, "Split")
def _split_count(up: Upgrade) -> None:
    if len(up.node.inputs) < 2 or up.node.inputs[1] is None or elements_of(up.input(1)) == []:
        up.node.resize_inputs(1)
        up.set(num_outputs=len(up.node.outputs))


@_step(13, "Softmax LogSoftmax Hardmax")
def _softmax(up: Upgrade) -> None:
    """The old ops work on all the axes from `axis` on, the new ones on that axis alone."""
    x, axis = up.input(0), up.get("axis", 1)
    shape = shape_of(x)
    if axis == -1 or (shape is not None and all(size == 1 for size in shape[axis:][1:])):
        up.set(axis=axis)
        return
    up.set(axis=1)
    original = up.before("Shape", [x])
    up.set_input(0, up.before("Flatten", [x], axis=axis))
    up.after(0, "Reshape", original, **({"allowzero": 1} if up.opset >= 14 else {}))


@_step(16, "RoiAlign")
def _roi_align(up: Upgrade) -> None:
    up.set(coordinate_transformation_mode="output_half_pixel")


@_step(20, "GridSample")
def _grid_sample(up: Upgrade) -> None:
    up.set(mode=up.get("mode", "bilinear").removeprefix("bi"))


@_step(20, "DFT")
def _fourier_axis(up: Upgrade) -> None:
    up.set_input(2, up.constant(up.take("axis", 1)))


@_step(21, "GroupNormalization")
def _group_normalization(up: Upgrade) -> None:
    """Scale and bias were one a group, and become one a channel."""
    groups = up.get("num_groups")
    channels = up.before("Shape", [up.input(0)], start=1, end=2)
    each = up.before("Div", [channels, up.constant([groups])])
    table = up.before("Concat", [up.constant([groups]), each], axis=0)
    for index in (1, 2):
        column = up.before("Reshape", [up.input(index), up.constant([-1, 1])])
        repeated = up.before("Expand", [column, table])
        up.set_input(index, up.before("Reshape", [repeated, up.constant([-1])]))
