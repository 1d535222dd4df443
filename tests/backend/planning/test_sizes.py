"""One program serves every size, with each of its buffers against an inaccessible page."""

import gc
import itertools
import mmap
from pathlib import Path

import numpy as np
import onnx
import pytest

import rewrite
from rewrite.backend.kernel import ALIGNMENT
from rewrite.backend.planning.schedule import Schedule
from rewrite.backend.runtime import workspace
from rewrite.engine.ort import plain_session
from tests.backend.harness import guarded
from tests.backend.runtime.agreement import agreeing, devices, floats, opened, programs
from tests.isas import IN_FULL
from tests.support import ROOT, parse

SIZES = 0, 1, 1, 2, 3, 4, 5, 7, 16, 17, 33, 70
INTS = "int64 zero = {0}, int64 one = {1}, int64[1] a0 = {0}, int64[1] a1 = {1}, int64[1] a2 = {2}"
GRID = "float s = {0.125}, uint8 z = {120}"

# The inputs, the nodes, and the shapes of the weights.
MODELS = {
    "convolutions": (
        "float[N, 3, H, W] x",
        """a = Conv<pads = [3, 3, 3, 3], strides = [2, 2]>(x, stem)  b = Relu(a)
        c = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(b)
        d = Conv<pads = [1, 1, 1, 1]>(c, w)  e = Add(d, c)
        f = Conv<pads = [1, 1, 1, 1], group = 64>(e, deep)  y = Conv<strides = [2, 2]>(f, point)""",
        {"stem": (64, 3, 7, 7), "w": (64, 64, 3, 3), "deep": (64, 1, 3, 3), "point": (9, 64, 1, 1)},
    ),
    "planes": (
        "float[N, 24, H, W] x",
        "a = Conv(x, w, b)  y = Relu(a)",
        {"w": (40, 24, 1, 1), "b": (40,)},
    ),
    "wide pools": (
        "float[N, 3, H, W] x",
        """a = AveragePool<kernel_shape = [5, 7], pads = [2, 3, 2, 3], strides = [1, 2]>(x)
        b = Conv<pads = [1, 1, 1, 1]>(a, w)
        y = MaxPool<kernel_shape = [5, 5], pads = [2, 2, 2, 2]>(b)""",
        {"w": (70, 3, 3, 3)},
    ),
    "bytes": (
        "float[N, 8, H, W] x",
        """q = QuantizeLinear(x, s, z)  a = ConvInteger<pads = [1, 1, 1, 1]>(q, i8w, z)
        b = Cast<to = 1>(a)  y = GlobalAveragePool(b)""",
        {"i8w": (20, 8, 3, 3)},
    ),
    "sound": (
        "float[N, 6, T] x",
        """a = ConvTranspose<strides = [4], pads = [2, 2]>(x, up)  b = LeakyRelu(a)
        c = Conv<dilations = [3], pads = [6, 6]>(b, w)  d = Add(c, a)  y = Tanh(d)""",
        {"up": (6, 20, 8), "w": (20, 20, 5)},
    ),
    "attention over a past": (
        "float[B, 2, S, 8] q, float[B, 2, S, 8] k, float[B, 2, P, 8] past",
        """all = Concat<axis = 2>(past, k)  t = Transpose<perm = [0, 1, 3, 2]>(all)
        scores = MatMul(q, t)  scaled = Mul(scores, s)  p = Softmax(scaled)  y = MatMul(p, all)""",
        {},
    ),
    "products": (
        "float[M, K] x, float[K, N] v, float[M, 160] u",
        "a = MatMul(x, v)  b = MatMul(u, w)  y = Concat<axis = 1>(a, b)",
        {"w": (160, 900)},
    ),
    "rows": (
        "float[A, B, C] x",
        """m = ReduceSum(x, a1)  d = Sub(x, m)  e = Softmax<axis = 0>(d)  f = CumSum(e, one)
        t = Transpose<perm = [2, 0, 1]>(f)  y = LogSoftmax(t)""",
        {},
    ),
    "masks": (
        "float[B, S] x",
        """shape = Shape(x)  n = Gather(shape, one)  r = Range(zero, n, one)  c = Unsqueeze(r, a1)
        below = LessOrEqual(r, c)  e = Unsqueeze(x, a1)  y = Where(below, e, s)""",
        {},
    ),
    "cuts": (
        "float[A, B, C] x",
        """start = Constant<value = int64[1] {-4}>()  end = Constant<value = int64[1] {69}>()
        a = Slice(x, start, end, a2)
        pads = Constant<value = int64[6] {0, 1, 2, 1, 0, 3}>()  b = Pad(a, pads, s)
        twice = Constant<value = int64[3] {1, 2, 1}>()  y = Tile(b, twice)""",
        {},
    ),
    "resizing": (
        "float[N, 5, H, W] x",
        """by = Constant<value = float[4] {1, 1, 2, 2}>()  a = Resize<mode = "linear">(x, "", by)
        y = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(a)""",
        {},
    ),
    "results": (
        "float[A, B] x",
        """kept = Greater(x, s)  at = NonZero(kept)  t = Transpose(at)  v = GatherND(x, t)
        n = Neg(v)  y = ScatterND(x, t, n)""",
        {},
    ),
}


def model_of(inputs, nodes, weights):
    model = parse(f"g ({inputs}) => (float[] y) <{INTS}, {GRID}> {{ {nodes} }}")
    for name, shape in weights.items():
        array = floats(*shape) / np.float32(np.prod(shape[1:]) ** 0.5)
        array = (array * 100).astype(np.int8) if name.startswith("i8") else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


@pytest.fixture
def guard_pages(monkeypatch):
    finish, sides = Schedule.finish, itertools.cycle(["start", "end", "end"])

    def apart(schedule):
        finish(schedule)
        for buffer in schedule.buffers:
            buffer.outside = True

    def allocate(size):
        block, start = guarded(size, next(sides))
        return block[start - start % ALIGNMENT :][: max(size, 1)]

    monkeypatch.setattr(Schedule, "finish", apart)
    monkeypatch.setattr(workspace, "allocate", allocate)


@pytest.mark.usefixtures("guard_pages")
@pytest.mark.parametrize("name", MODELS)
def test_drawn_sizes_agree_with_the_oracle(isa, name):
    model, random = model_of(*MODELS[name]), np.random.default_rng(0)
    session, oracle = opened(model, isa=isa, threads=2), plain_session(model.SerializeToString())
    shapes, native = {each.name: each.shape for each in session.get_inputs()}, 0
    for trial in range(trials := 200 if IN_FULL else 25):
        sizes = {size: int(random.choice(SIZES)) for each in shapes.values() for size in each}
        sizes |= {size: size for size in sizes if isinstance(size, int)}
        sizes |= {"N": sizes["N"] % 4} if "N" in shapes.get("x", ()) else {}
        feed = {k: floats(*map(sizes.get, shape), seed=trial) for k, shape in shapes.items()}
        for variant in session._runner._variants:
            variant.program._idle.clear()  # so that each buffer has just its size
        try:
            (want,) = oracle.run(None, feed)
        except Exception:
            assert 0 in sizes.values()
            continue
        (have,) = session.run(None, feed)
        np.testing.assert_allclose(have, want, 1e-4, 1e-4, err_msg=str(sizes), strict=True)
        native += set(devices(session)) <= {"native"}
        assert set(devices(session)) <= {"native"} or 0 in sizes.values(), sizes
    assert native > trials // 2
    assert programs(session) == 1


SUM = "g (float[A, B] x, float[C, D] z) => (float[] y) { s = Add(x, z)  y = Tanh(s) }"


def test_a_size_of_one_that_broadcasts_gets_a_program_of_its_own():
    shapes = [((2, 3), (2, 3)), ((1, 3), (4, 3)), ((5, 6), (5, 6)), ((1, 9), (7, 9))]
    session = agreeing(SUM, *({"x": floats(*a), "z": floats(*b)} for a, b in shapes))
    assert (programs(session), devices(session)) == (2, ["native"])


def test_sizes_that_contradict_each_other_are_refused_by_the_node_that_needs_them():
    with pytest.raises(rewrite.RewriteError, match=r"Add.*broadcast"):
        opened(SUM).run(None, {"x": floats(2, 3), "z": floats(2, 4)})


@pytest.mark.parametrize("size", [1 << 24, 1 << 40, (1 << 63) - 1, -3])
def test_sizes_that_no_memory_holds_are_refused(size):
    text = "g (int64[3] s, float[1] x) => (float[] y) { e = Expand(x, s)  y = Exp(e) }"
    session = opened(text)
    with pytest.raises(rewrite.RewriteError, match=r"memory|Expand"):
        session.run(None, {"s": np.full(3, size), "x": floats(1)})
    assert session.run(None, {"s": np.full(3, 2), "x": floats(1)})[0].shape == (2, 2, 2)


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def test_memory_is_flat_over_ten_thousand_shapes():
    session, data = opened(model_of(*MODELS["masks"])), floats(100, 100)
    session.run(None, {"x": data})
    before = resident_bytes()
    for rows, columns in itertools.product(range(1, 101), repeat=2):
        session.run(None, {"x": data[:rows, :columns]})
    assert resident_bytes() - before < 8 << 20


def test_a_closed_session_frees_its_kernels():
    def is_code(address):
        lines = (line.split() for line in Path("/proc/self/maps").read_text().splitlines())
        spans = (span.split("-") for span, access, *_ in lines if "x" in access)
        return any(int(low, 16) <= address < int(high, 16) for low, high in spans)

    with agreeing(SUM, {"x": floats(2, 3), "z": floats(2, 3)}) as session:
        (address,) = session._runner._variants[0].program._library.addresses
        assert is_code(address)
    assert not is_code(address)
    with pytest.raises(rewrite.RewriteError, match="closed"):
        session.run(None, {})


def test_pads_beside_auto_pad_get_an_error():
    path = ROOT / "tests/data/refusals/conv-valid-with-pads.onnxtxt"
    with pytest.raises(rewrite.RewriteError, match="pads"):
        rewrite.Session(path).run(None, {"x": floats(1, 3, 512, 512)})
