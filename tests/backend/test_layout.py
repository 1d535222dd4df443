import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from rewrite.backend.layout import Layout


def offsets(layout):
    grids = np.indices(layout.shape)
    return sum((grid * step for grid, step in zip(grids, layout.strides, strict=True)), np.int64(0))


@st.composite
def layouts(draw):
    shape = draw(st.lists(st.integers(1, 4), max_size=4))
    room = [n + draw(st.sampled_from([0, 0, 0, 1])) for n in shape]
    strides = Layout.dense(room, draw(st.permutations(range(len(shape))))).strides
    return Layout(tuple(shape), tuple(s * draw(st.sampled_from([1, 1, 1, 0])) for s in strides))


@settings(max_examples=300)
@given(layouts(), st.data())
def test_a_reshape_is_a_view_exactly_when_numpy_needs_no_copy(layout, data):
    left, shape = math.prod(layout.shape), []
    for _ in range(data.draw(st.integers(0, 3))):
        shape.append(data.draw(st.sampled_from([n for n in range(1, left + 1) if left % n == 0])))
        left //= shape[-1]
    shape.append(left)
    memory = np.zeros(layout.span, np.uint8)
    array = np.ndarray(layout.shape, np.uint8, memory, 0, layout.strides)
    view = layout.reshaped(shape)
    assert (view is not None) == np.shares_memory(array.reshape(shape), memory)
    if view is not None:
        assert (offsets(view).ravel() == offsets(layout).ravel()).all()


@given(layouts())
def test_dense_means_that_every_element_of_the_span_is_used_once(layout):
    assert layout.is_dense == (sorted(offsets(layout).ravel()) == list(range(layout.span)))
