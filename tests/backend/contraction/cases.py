"""Models of one contraction, and what they give in exact arithmetic."""

import numpy as np
from hypothesis import strategies as st
from onnx import helper

from rewrite.backend import contraction
from rewrite.backend.target import Core
from rewrite.backend.target_files import descriptions
from tests.backend.harness import run_body

BALANCED, LOAD_BOUND = (Core(**descriptions()[isa]["core"]) for isa in ("avx2", "avx512bw"))
SEEDS = st.integers(0, 2**32)
BYTES = st.sampled_from([np.uint8, np.int8])


def model_of(nodes, feeds, dynamic=None):
    """`nodes` are (op, inputs, output, attributes); `dynamic` has the varying axes of inputs."""
    inputs = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(array.dtype),
            [
                f"{name}{a}" if a in (dynamic or {}).get(name, ()) else n
                for a, n in enumerate(array.shape)
            ],
        )
        for name, array in feeds.items()
    ]
    made = [helper.make_node(op, names, [out], **attrs) for op, names, out, attrs in nodes]
    graph = helper.make_graph(
        made, "g", inputs, [helper.make_empty_tensor_value_info(nodes[-1][2])]
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)])


def run(nodes, feeds, constants, dynamic=None, **options):
    model = model_of(nodes, feeds, dynamic)
    return run_body(model, feeds, contraction.lower, constants=constants, guard=True, **options)[0]


def full_range(random, dtype, shape, limit=None):
    """Half of the elements are at the ends of the range, where pair sums would saturate."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if limit:
        low, high = (low + high + 1) // 2 - limit, (low + high + 1) // 2 + limit
    plain = random.integers(low, high, shape, endpoint=True)
    return np.where(random.random(shape) < 0.5, random.choice([low, high], shape), plain).astype(
        dtype
    )


def whole_floats(random, shape):
    """Small whole numbers, whose sums are exact in any order."""
    return random.integers(-8, 9, shape).astype(np.float32)


def convolve(x, w, strides, dilations, pads, group):
    """In float64, which is exact here."""
    rank = x.ndim - 2
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    reach = [(k - 1) * d + 1 for k, d in zip(w.shape[2:], dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, tuple(range(2, x.ndim)))
    windows = windows[:, :, *(slice(None, None, step) for step in (*strides, *dilations))]
    out = windows.shape[2 : 2 + rank]
    windows = windows.reshape(len(x), group, w.shape[1], np.prod(out), -1)
    grouped = w.astype(np.float64).reshape(group, -1, w.shape[1], windows.shape[-1])
    return np.einsum("ngcpk,gock->ngop", windows, grouped).reshape(len(x), len(w), *out)


@st.composite
def convolutions(draw):
    """The shapes of the input and the weights, and the attributes."""
    rank = draw(st.sampled_from([2, 2, 1]))
    group, inputs, outputs = draw(
        st.one_of(
            st.tuples(st.just(1), st.integers(1, 40), st.integers(1, 80)),
            st.tuples(st.just(1), st.integers(1, 4), st.integers(1, 40)),
            st.tuples(st.integers(2, 90), st.just(1), st.just(1)),
            st.tuples(st.integers(2, 4), st.integers(1, 9), st.integers(1, 20)),
            st.tuples(
                st.sampled_from([4, 8, 16]), st.integers(1, 9), st.sampled_from([1, 2, 4, 8])
            ),
        )
    )

    def each(numbers, count=rank):
        return [draw(st.sampled_from(numbers)) for _ in range(count)]

    taps, strides, dilations = each([3, 1, 2, 3, 5, 7]), each([1, 1, 2, 3]), each([1, 1, 1, 2])
    pads = each([1, 0, 1, 2, 4], 2 * rank)
    if draw(st.integers(0, 5)) == 5:
        taps, strides, pads = [1] * rank, [1] * rank, [0] * 2 * rank
    least = [(taps[a] - 1) * dilations[a] + 1 - pads[a] - pads[a + rank] for a in range(rank)]
    size = [max(1, n) + draw(st.integers(0, 23)) for n in least]
    attrs = {"strides": strides, "dilations": dilations, "pads": pads, "group": group}
    return (draw(st.integers(1, 2)), group * inputs, *size), (group * outputs, inputs, *taps), attrs


@st.composite
def products(draw):
    """The shapes of two operands of MatMul."""
    rows, depth, columns = (draw(st.integers(1, most)) for most in (35, 70, 90))
    batches = [((), ()), ((2,), ()), ((3,), (3,)), ((2, 1), (3,)), ((), (2,)), ((2, 3), (2, 1))]
    left, right = draw(st.sampled_from(batches))
    shapes = [(*left, rows, depth), (*right, depth, columns)]
    for side in draw(st.sampled_from([(), (), (), (), (0,), (1,), (0, 1)])):
        shapes[side] = (depth,)
    return shapes
