"""What changed in the ops up to opset 7. A model that is older is brought there as it is loaded."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.constants import array_of
from rewrite.engine.graph.sizes import shape_of
from rewrite.engine.graph.walk import is_used
from rewrite.engine.ops.call import InvalidNode
from rewrite.engine.ops.upgrade import Upgrade

# Attributes that told a runtime how to work, or allowed what is now always allowed.
HINTS = ("consumed_inputs", "output_sequence", "broadcast")


def _rank(up: Upgrade, index: int) -> int:
    if (shape := shape_of(up.input(index))) is None:
        raise InvalidNode(f"the rank of input {index + 1} is unknown")
    return len(shape)


def _constant(up: Upgrade, index: int) -> list[int]:
    if (array := array_of(up.input(index))) is None:
        raise InvalidNode(f"input {index + 1} is no constant")
    return [int(each) for each in array.flat]


def _lay_from(up: Upgrade, axis: int) -> None:
    """The second input's axes began at `axis` of the first; now they end at its last."""
    whole, own = _rank(up, 0), _rank(up, 1)
    if own and (axes := list(range(own, whole - axis % max(1, whole)))):
        inputs, stated = ([up.constant(axes)], {}) if up.opset >= 13 else ([], {"axes": axes})
        up.set_input(1, up.before("Unsqueeze", [up.input(1), *inputs], **stated))


def _broadcast(up: Upgrade) -> None:
    if (axis := up.take("axis")) is not None and up.get("broadcast"):
        _lay_from(up, axis)


def _slope_of_channels(up: Upgrade) -> None:
    if _rank(up, 1) == 1 and shape_of(up.input(1)) != [1]:
        _lay_from(up, 1)


def _for_inference(up: Upgrade) -> None:
    """Exporters left the flag out of models for inference, and runtimes read them so."""
    if not up.take("is_test", 1) or any(map(is_used, up.node.outputs[1:])):
        raise InvalidNode("it is in training mode")
    up.node.resize_outputs(1)


def _defaults(up: Upgrade, **old: float) -> None:
    up.set(**{name: up.get(name, value) for name, value in old.items()})


def _type_by_number(up: Upgrade) -> None:
    if (name := up.take("to").upper()) not in ir.DataType.__members__:
        raise InvalidNode(f"there is no type {name!r}")
    up.set(to=int(ir.DataType[name]))


def _whole_power(up: Upgrade) -> None:
    if (power := up.take("p", 2.0)) % 1:
        raise InvalidNode(f"p={power} is no whole number")
    up.set(p=int(power))


def _direction(up: Upgrade) -> None:
    if up.get("direction") == "foward":  # as the schema spelt it
        up.take("direction")


def _pads(up: Upgrade) -> None:
    up.set(pads=up.take("paddings"))


def _target(up: Upgrade) -> None:
    up.set_input(1, up.constant(up.take("shape", ())))


def _parts(up: Upgrade) -> None:
    if any(up.node.inputs[1:]):
        up.set(split=_constant(up, 1))
    up.node.resize_inputs(1)


def _repeats(up: Upgrade) -> None:
    repeats, tiles, axis = np.ones(_rank(up, 0), np.int64), _constant(up, 1), _constant(up, 2)
    if len(tiles) != 1 or len(axis) != 1 or not -len(repeats) <= axis[0] < len(repeats):
        raise InvalidNode("it needs one number of tiles, and one axis of its input")
    repeats[axis] = tiles
    up.node.resize_inputs(2)
    up.set_input(1, up.constant(repeats))


def _scales(up: Upgrade) -> None:
    up.set(scales=[1.0, 1.0, up.take("height_scale"), up.take("width_scale")])
    if up.get("mode") == "bilinear":
        up.set(mode="linear")


_BINARY = ("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less")

# By op and by the opset that changed it.
CHANGES: dict[tuple[str, int], Callable[[Upgrade], None]] = {
    **{(name, 7): _broadcast for name in _BINARY},
    ("BatchNormalization", 7): _for_inference,
    ("Cast", 6): _type_by_number,
    ("Concat", 4): partial(_defaults, axis=1),
    ("Dropout", 7): _for_inference,
    ("GlobalLpPool", 2): _whole_power,
    ("GRU", 3): _direction,
    ("LpPool", 2): _whole_power,
    ("Pad", 2): _pads,
    ("PRelu", 7): _slope_of_channels,
    ("Reshape", 5): _target,
    ("Selu", 6): partial(_defaults, alpha=1.6732, gamma=1.0507),
    ("Split", 2): _parts,
    ("Tile", 6): _repeats,
    ("Upsample", 7): _scales,
}
