"""A convolution of an image that is all padding."""

import numpy as np
import pytest
from onnx import helper

import rewrite
from rewrite.engine.ops.registry import call_on, reference
from rewrite.engine.ort import plain_session
from tests.engine.ops.nodes import Node


@pytest.mark.parametrize(("op", "dtype"), [("Conv", np.float32), ("ConvInteger", np.uint8)])
@pytest.mark.parametrize("image", [(0,), (0, 3), (2, 0), (0, 0), (1, 0, 2)])
@pytest.mark.parametrize("kernel", [1, 2])
def test_the_reference_the_runtime_and_a_session_agree(op, dtype, image, kernel):
    third = np.array([3, 4] if op == "Conv" else 5, dtype)
    inputs = np.ones((2, 2, *image), dtype), np.ones((2, 1, *[kernel] * len(image)), dtype), third
    stated = {"group": 2, "pads": (1,) * len(image) + (2,) * len(image)}
    attributes = {name: helper.make_attribute(name, value) for name, value in stated.items()}
    node = Node(("", op), 18, inputs, attributes, 1)
    (want,) = reference(call_on(node.op, 18, inputs, stated, 1), inputs)
    model, feed = node.model([1, 2]), node.feed([1, 2])
    sessions = [plain_session(model.SerializeToString())]
    sessions += [rewrite.Session(model, placement="qualifying")] * (image == (0, 3))
    for session in sessions:
        np.testing.assert_array_equal(session.run(None, feed)[0], want)
