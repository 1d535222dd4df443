import re
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewrite.backend import ops
from tests.backend.harness import Fault, prepare, run_body
from tests.backend.ops.support import (
    check,
    grid,
    model_of,
    sample,
    scrambled,
    seeds,
    widths,
)
from tests.isas import drawing

pytestmark = pytest.mark.same_with_vnni

shapes = st.lists(widths, min_size=1, max_size=4).filter(lambda shape: np.prod(shape) < 40_000)
few = drawing(7)
CLOSE = {"rtol": 2e-5, "atol": 2e-5}


def anyhow(rng, feeds, isa, may_vary=True):
    """Any layouts, with sizes compiled in or not. `may_vary` can list the axes."""
    layouts = scrambled(rng, feeds)
    return {"isa": isa, "layouts": layouts, "dynamic": rng.random() < 0.5 and may_vary}


def quantized(call):
    return f"x = DequantizeLinear(q, xs, xz) r = {call} y = QuantizeLinear(r, ys, yz)"


@few
@given(shape=shapes, rng=seeds, op=st.sampled_from(["Softmax", "LogSoftmax", "LpNormalization"]))
def test_softmax(isa, shape, rng, op):
    feeds = {"x": 10 * sample(rng, shape), "m": sample(rng, shape[-1:])}
    text = f"a = Add(x, m) s = {op}<axis={rng.integers(len(shape))}>(a) y = Mul(s, m)"
    check(text, feeds, **anyhow(rng, feeds, isa), **CLOSE)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_softmax_of_infinities(isa, op):
    nan, inf = np.nan, np.inf
    x = np.float32([[-inf] * 3, [1, nan, 2], [inf, 1, 2], [-inf, 0, 1], [3e38, -3e38, 0]])
    check(f"y = {op}(x)", {"x": x}, isa=isa, **CLOSE)


@few
@given(shape=shapes, rng=seeds, op=st.sampled_from(["Layer", "RMS"]), bias=st.booleans())
def test_normalization(isa, shape, rng, op, bias):
    axis = rng.integers(len(shape))
    feeds = {"x": sample(rng, shape), "r": sample(rng, shape)}
    constants = {"g": sample(rng, shape[axis:]), "b": sample(rng, shape[axis:])}
    inputs = "a, g, b" if bias and op == "Layer" else "a, g"
    text = f"a = Add(x, r) n = {op}Normalization<axis={axis}, epsilon=0.01>({inputs}) y = Relu(n)"
    check(text, feeds, constants, outputs="y a", **anyhow(rng, feeds, isa, range(axis)), **CLOSE)


def test_instance_and_batch_normalization(isa):
    rng = np.random.default_rng(0)
    feeds = {"x": sample(rng, (2, 5, 7, 9)), "w": sample(rng, 5)}
    constants = {name: abs(sample(rng, 5)) for name in "gbmv"}
    text = """n = InstanceNormalization(x, g, b)  k = BatchNormalization(n, g, b, m, v)
              y = BatchNormalization(k, w, b, m, v)"""
    check(text, feeds, constants, isa=isa, **CLOSE)


@drawing(10)
@given(shape=shapes, rng=seeds, op=st.sampled_from(["Sum", "Mean", "Max", "Min"]))
def test_reductions(isa, shape, rng, op):
    axes = np.flatnonzero(rng.random(len(shape)) < 0.5)
    feeds = {"x": sample(rng, shape)}
    text = f"e = Exp(x) r = Reduce{op}<keepdims={rng.integers(2)}>(e{', a' * bool(axes.size)})"
    check(f"{text} y = Neg(r)", feeds, {"a": axes}, **anyhow(rng, feeds, isa), **CLOSE)


@pytest.mark.parametrize(("op", "dtype"), [("Sum", "i8"), ("Max", "u1"), ("Prod", "f8")])
def test_reductions_of_other_types(isa, op, dtype):
    x = np.random.default_rng(0).integers(1, 4, (5, 19)).astype(dtype)
    for axis in (0, 1):
        check(f"y = Reduce{op}(x, a)", {"x": x}, {"a": [axis]}, isa=isa)


@pytest.mark.parametrize(
    "call", ["MaxPool<kernel_shape=[1, 3]>(x)", "GlobalMaxPool(x)", "ReduceMax(x, a)"]
)
def test_a_maximum_passes_on_nan_wherever_it_is(isa, call):
    """ONNX Runtime's answer depends on the place and the window, so numpy is the judge."""
    x = np.float32([*product([np.nan, np.inf, -np.inf, 1], repeat=3)])[None, :, None]
    model = model_of(f"y = {call}", {"x": x}, {"a": [3]})
    (found,) = run_body(model, {"x": x}, ops.lower, isa=isa)
    np.testing.assert_array_equal(found, x.max(3, keepdims=True))


@pytest.mark.parametrize("shape", [(1, 3_000_001), (300_001, 3)])
def test_long_sums_keep_their_precision(shape):
    feeds = {"x": np.full(shape, 0.1, "f4")}
    model = model_of("y = ReduceMean(x, a)", feeds, {"a": [np.argmax(shape)]})
    np.testing.assert_allclose(run_body(model, feeds, ops.lower)[0], 0.1, rtol=2e-5)


@few
@given(shape=shapes, rng=seeds, op=st.sampled_from(["ArgMax", "ArgMin", "CumSum"]))
def test_scans(isa, shape, rng, op):
    feeds = {"x": rng.integers(-3, 3, shape).astype(rng.choice(["f4", "i8"]))}
    axis, first, second = rng.integers([len(shape), 2, 2])
    call = f"{op}<axis={axis}, keepdims={first}, select_last_index={second}>(x)"
    if op == "CumSum":
        call = f"CumSum<exclusive={first}, reverse={second}>(x, a)"
    check(f"r = {call} y = Neg(r)", feeds, {"a": axis}, **anyhow(rng, feeds, isa))


@drawing(10)
@given(rng=seeds, channels=widths, rank=st.integers(1, 3), op=st.sampled_from(["Max", "Average"]))
def test_pooling(isa, rng, channels, rank, op):
    taps, strides, dilations = (rng.integers(1, top, rank) for top in (7, 4, rng.choice([2, 3])))
    pads = rng.integers(0, np.tile(taps, 2))
    sizes = taps * dilations + rng.integers(0, 5, rank)
    feeds = {"x": sample(rng, (rng.integers(1, 3), channels, *sizes))}
    attributes = (
        f"kernel_shape={taps.tolist()}, strides={strides.tolist()}, pads={pads.tolist()}, "
        f"dilations={dilations.tolist()}, ceil_mode={rng.integers(2)}"
    ) + f", count_include_pad={rng.integers(2)}" * (op == "Average")
    check(f"p = {op}Pool<{attributes}>(x) y = Abs(p)", feeds, **anyhow(rng, feeds, isa), **CLOSE)


@few
@given(rng=seeds, rank=st.integers(1, 2), op=st.sampled_from(["Max", "Average"]))
def test_pooling_of_few_channels_goes_along_the_rows(isa, rng, rank, op):
    taps, dilations = rng.integers(1, 5, rank), rng.integers(1, 3, rank)
    pads, sizes = rng.integers(0, np.tile(taps, 2)), [8, rng.integers(100, 170)][-rank:]
    feeds = {"x": sample(rng, (2, 1 if isa == "generic" else rng.integers(1, 3), *sizes))}
    attributes = (
        f"kernel_shape={taps.tolist()}, pads={pads.tolist()}, dilations={dilations.tolist()}, "
        f"strides={rng.integers(1, 7, rank).tolist()}, ceil_mode={rng.integers(2)}"
    ) + f", count_include_pad={rng.integers(2)}" * (op == "Average")
    text = f"p = {op}Pool<{attributes}>(x) y = Abs(p)"
    check(text, feeds, **anyhow(rng, feeds, isa), **CLOSE)
    (kernel,) = prepare(model_of(text, feeds), feeds, ops.lower, isa=isa).kernels
    assert "columns" in kernel.loops()


@pytest.mark.parametrize(
    ("call", "scale", "steps"),
    [
        ("MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(x)", 0.1, 0),
        ("MaxPool<kernel_shape=[2, 2]>(x)", -0.2, 0),
        ("AveragePool<kernel_shape=[3, 3]>(x)", 0.1, 0),
        ("GlobalAveragePool(x)", 0.3, 1),
        ("Concat<axis=1>(x, x)", 0.2, 0),
    ],
)
def test_quantized_anchors(isa, call, scale, steps):
    feeds = {"q": sample(np.random.default_rng(0), (1, 70, 7, 7), "uint8")}
    check(quantized(call), feeds, grid("x", scale, 99) | grid("y", 0.1, 99), isa=isa, atol=steps)


@drawing(6)
@given(
    rng=seeds,
    channels=widths,
    op=st.sampled_from(["SpaceToDepth<", "DepthToSpace<", 'DepthToSpace<mode="CRD", ']),
)
def test_moving_blocks(isa, rng, channels, op):
    side, rows, columns = rng.integers(1, [4, 5, 20])
    spread = np.array([1, 1, side, side] if op[0] == "S" else [1, side * side, 1, 1])
    feeds = {"x": sample(rng, spread * [2, channels, rows, columns])}
    check(f"y = {op}blocksize={side}>(x)", feeds, **anyhow(rng, feeds, isa))


@drawing(4)
@given(shape=shapes, rng=seeds, dtype=st.sampled_from(["u1", "i1"]))
def test_the_mean_of_bytes(isa, shape, rng, dtype):
    feeds = {"q": sample(rng, shape, dtype)}
    constants = grid("", -0.25, sample(rng, (), dtype), dtype) | {"a": [rng.integers(len(shape))]}
    text = f"x = DequantizeLinear(q, s, z) y = ReduceMean<keepdims={rng.integers(2)}>(x, a)"
    check(text, feeds, constants, **anyhow(rng, feeds, isa), rtol=2e-7)


@few
@given(shape=shapes, rng=seeds, shift=st.sampled_from([0, 9, -9]))
def test_dynamic_quantization(isa, shape, rng, shift):
    feeds = {"x": sample(rng, shape) + np.float32(shift)}
    text = "a = Neg(x) y, s, z = DynamicQuantizeLinear(a)"
    check(text, feeds, outputs="y s z", **anyhow(rng, feeds, isa))


@pytest.mark.parametrize(
    "x",
    [[0, 0], [np.nan, 2], [np.inf, 1], [-np.inf, 1], [3e-38, -1e-38], [3e38, -1e37], [3e38, -3e38]],
)
def test_dynamic_quantization_of_odd_ranges(isa, x):
    check("y, s, z = DynamicQuantizeLinear(x)", {"x": np.float32(x)}, outputs="y s z", isa=isa)


@few
@given(shape=shapes, rng=seeds, dtype=st.sampled_from(["?", "u1", "f4", "i8"]))
def test_concat(isa, shape, rng, dtype):
    axis = rng.integers(len(shape))
    parts = [sample(rng, [*shape[:axis], n, *shape[axis + 1 :]], dtype) for n in (1, 3, 17)]
    feeds = {"a": parts[0], "b": parts[2]}
    text = f"y = Concat<axis={axis}>(a, k, b, a)"
    check(text, feeds, {"k": parts[1]}, **anyhow(rng, feeds, isa))


@few
@given(shape=shapes, rng=seeds, op=st.sampled_from(["Gather", "GatherElements", "GatherND"]))
def test_gathering(isa, shape, rng, op):
    axis = rng.integers(len(shape))
    sizes = np.array(shape[axis : axis + rng.integers(1, 3)] if op == "GatherND" else shape[axis])
    grids = {
        "Gather": rng.integers(1, 4, rng.integers(3)).tolist(),
        "GatherElements": rng.integers(1, np.add(shape, 1)).tolist(),
        "GatherND": [*shape[:axis], 3, sizes.size],
    }
    feeds = {"q": sample(rng, shape, "i1"), "i": np.asarray(rng.integers(-sizes, sizes, grids[op]))}
    attribute = "batch_dims" if op == "GatherND" else "axis"
    text = f"g = {op}<{attribute}={axis}>(q, i) y = DequantizeLinear(g, s, z)"
    may_vary = range(axis + 1) if op == "GatherND" else True  # but not the length of its tuples
    check(text, feeds, grid("", 0.1, 3, "i1"), **anyhow(rng, feeds, isa, may_vary))


@pytest.mark.parametrize("index", [5, -6, 2**63 - 1, -(2**63)])
def test_an_index_out_of_range_is_reported(index):
    feeds = {"i": np.int64([0, index])}
    model = model_of("y = Gather(x, i)", feeds, {"x": np.zeros((5, 3), "f4")})
    with pytest.raises(Fault, match=r"out of range: it must be in \[-5, 4\]"):
        run_body(model, feeds, ops.lower, guard=True)


@few
@given(shape=shapes, rng=seeds, mode=st.sampled_from(["constant", "edge", "reflect", "wrap"]))
def test_padding(isa, shape, rng, mode):
    sizes = np.tile(shape, 2)
    pads = rng.integers(-(sizes // 3) * (mode == "constant"), np.minimum(sizes, 4))
    feeds = {"x": sample(rng, shape), "v": np.array(7, "f4")}
    text = f'a = Abs(x) r = Pad<mode="{mode}">(a, p, v) y = Neg(r)'
    check(text, feeds, {"p": pads}, **anyhow(rng, feeds, isa))


@drawing(4)
@given(shape=shapes, rng=seeds)
def test_tiles_and_reversing_slices(isa, shape, rng):
    feeds, steps = {"x": sample(rng, shape, "i4")}, rng.choice([-2, -1, 1, 3], len(shape))
    check("y = Tile(x, r)", feeds, {"r": abs(steps) % 2 + 1}, **anyhow(rng, feeds, isa))
    starts, axes = rng.integers(-np.array(shape), shape), np.arange(len(shape))
    constants = {"b": starts, "e": steps * 99, "a": axes, "s": steps}
    check("y = Slice(x, b, e, a, s)", feeds, constants, **anyhow(rng, feeds, isa))


@few
@given(
    rng=seeds,
    transform=st.sampled_from(["asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"]),
    rounding=st.sampled_from(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
    mode=st.sampled_from(["nearest", "linear"]),
)
def test_resize(isa, rng, transform, rounding, mode):
    feeds = {"x": sample(rng, (2, 19, *rng.integers(2, 12, 2)))}
    constants = {"s": np.float32([1, 1, *rng.choice([0.5, 1, 1.5, 2, 3], 2)])}
    constants["n"] = np.int64([2, 19, *rng.integers(1, 20, 2)])
    attributes = f'coordinate_transformation_mode="{transform}", nearest_mode="{rounding}"'
    attributes += f', mode="{mode}"'
    text = f"y = Resize<{attributes}>(x, {rng.choice([', s', ', , n'])})"
    # Without a kernel: `n` on a dynamic batch, and a slight enlargement of a dynamic size.
    may_vary = (2, 3) if text.endswith("n)") else 1.5 not in constants["s"]
    options = anyhow(rng, feeds, isa, may_vary)
    check(text, feeds, constants, **options, **(CLOSE if mode == "linear" else {}))


@drawing(10)
@given(rng=seeds, queries=widths, keys=widths, depth=widths, width=widths)
def test_attention(isa, rng, queries, keys, depth, width):
    batch, shared, group = rng.integers(1, 3, 3)
    feeds = {
        "q": sample(rng, (batch, shared * group, queries, depth)),
        "k": sample(rng, (batch, shared, keys, depth)),
        "v": sample(rng, (batch, shared, keys, width)),
    }
    attributes = f"is_causal={rng.integers(2)}, softcap={rng.choice([0.0, 0.0, 2.0])}"
    if rng.random() < 0.4:
        feeds = {n: x.swapaxes(1, 2).reshape(batch, x.shape[2], -1) for n, x in feeds.items()}
        attributes += f", q_num_heads={shared * group}, kv_num_heads={shared}"
    shape = [(queries, keys), (batch, 1, 1, keys), (batch, shared * group, queries, keys)]
    feeds["m"] = sample(rng, shape[rng.integers(3)], rng.choice(["f4", "?"]))
    inputs = rng.choice(["p, k, v", "p, k, v, e", "p, k, v, e"])
    text = f"p = Neg(q) e = Expand(m, s) a = Attention<{attributes}>({inputs}) y = Neg(a)"
    if "e" not in inputs:
        text = text.replace("e = Expand(m, s)", "")
    options = anyhow(rng, feeds, isa)
    options["dynamic"] = options["dynamic"] and (0, feeds["q"].ndim - 2)  # heads are compiled in
    check(text, feeds, {"s": [queries, keys]}, **options, **CLOSE)


def test_attention_on_rows_that_are_all_masked(isa):
    lowest, inf = np.finfo("f4").min, np.inf
    mask = np.float32([[lowest] * 2, [-inf] * 2, [-1e38] * 2, [lowest, 0], [np.nan, 0]])
    rng = np.random.default_rng(0)
    feeds = {"q": sample(rng, (1, 1, 5, 4)), "k": sample(rng, (1, 1, 2, 4)), "m": mask}
    check("y = Attention(q, k, k, m)", feeds, isa=isa, **CLOSE)


def banded(queries, keys, window, filler):
    """A causal mask over a past, with a window."""
    seen = np.tri(queries, keys, keys - queries, bool) & ~np.tri(
        queries, keys, keys - queries - window, bool
    )
    return seen if filler is None else np.where(seen, 0, filler).astype("f4")


@drawing(5)
@given(rng=seeds, filler=st.sampled_from([None, -np.inf, -3e38, -1e4, -60.0]))
def test_attention_leaves_out_only_keys_that_count_for_nothing(isa, rng, filler):
    queries, keys = rng.choice([5, 33, 100]), rng.choice([100, 141])
    mask = np.stack([banded(queries, keys, rng.choice([3, 40, 999]), filler) for _ in "ab"])
    mask[1, rng.integers(queries)] = mask[1, 0, -1]  # a query that sees nothing, or all alike
    if filler in (-1e4, -60.0):  # scores would round beside it
        mask[1, :, 0] = 0
    feeds = {"q": sample(rng, (2, 4, queries, 9)), "k": sample(rng, (2, 2, keys, 9))}
    text = f"y = Attention<is_causal = {int(filler != -1e4 and rng.random() < 0.3)}>(q, k, k, m)"
    check(text, feeds | {"m": mask[:, None]}, isa=isa, **CLOSE)


@pytest.mark.parametrize(("name", "number"), [("k", 1e6), ("v", np.nan), ("m", np.nan)])
def test_attention_heeds_a_masked_key_that_shows_through(isa, name, number):
    rng = np.random.default_rng(0)
    feeds = {each: np.abs(sample(rng, (1, 1, 100, 4))) for each in "qkv"}
    feeds["m"] = banded(100, 100, 100, -1e4)
    feeds[name][(0, -1) if name == "m" else (0, 0, -1, 0)] = number
    assert "mask survey" in [
        kernel.name
        for kernel in prepare(model_of("y = Attention(q, k, v, m)", feeds), feeds, isa=isa).kernels
    ]
    check("y = Attention(q, k, v, m)", feeds, isa=isa, **CLOSE)


@pytest.mark.slow
def test_attention_with_wide_heads_and_many_keys(isa):
    rng = np.random.default_rng(0)
    feeds = {"q": sample(rng, (1, 2, 3, 2100)), "k": sample(rng, (1, 2, 300, 2100))}
    check("y = Attention(q, k, k)", feeds, isa=isa, **CLOSE)


@pytest.mark.parametrize(
    ("isa", "wanted", "unwanted"),
    [
        ("avx512vnni", r"vpackuswb\s+%zmm", "vdivps"),
        ("avx512bw", r"vpackuswb\s+%zmm", "vpermb"),
        ("avx2", r"vpackuswb\s+%ymm", "zmm"),
        ("generic", "div", "ymm"),
    ],
)
def test_each_instruction_set_quantizes_in_its_own_registers(isa, wanted, unwanted):
    feeds = {"x": np.zeros((4, 128), "f4")}
    model = model_of("p = Softmax(x) y = QuantizeLinear(p, s, z)", feeds, grid("", 0.1, 9))
    assembly = prepare(model, feeds, ops.lower, isa=isa).assembly()
    assert re.search(wanted, assembly)
    assert unwanted not in assembly
