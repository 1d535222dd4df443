"""The plain stand-ins, held against the real instructions where the CPU has them."""

from contextlib import nullcontext

import numpy as np
import pytest

from rewrite.backend import jit
from rewrite.backend.body import Body, Value
from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.types import F32, I8, I16, I32, U8
from rewrite.backend.kernel import Kernel, Read, Write
from rewrite.backend.layout import Layout
from rewrite.backend.target import ISAS, cpu_features, runnable_isas, target_for
from rewrite.backend.tensorize import builtin_intrinsics
from tests.backend.contraction.cases import full_range
from tests.backend.emulation import MEANINGS, emulating
from tests.backend.harness import Prepared
from tests.backend.ops.support import grid, model_of, sample
from tests.backend.runtime.agreement import opened

CASES = 500
EDGES = [0, -0.0, np.inf, -np.inf, np.nan, 0.5, 1.5, -2.5, 2**31, -(2**31), 1e-42, 3e38, -149, 128]
ALL_LANES = [(F32.x(16), 0), (I16, -1), (I32, 4)]
ZMM = {F32: F32.x(16), I32: I32.x(16), I16: I16.x(32), I8: I8.x(64), U8: U8.x(64)}
# name: feature, result, operands, immediates
INTRINSICS = {
    "mask.cvtps2dq.512": ("avx512f", I32, [F32], [(I32.x(16), 0), *ALL_LANES[1:]]),
    "packssdw.512": ("avx512bw", I16, [I32, I32], []),
    "packsswb.512": ("avx512bw", I8, [I16, I16], []),
    "packuswb.512": ("avx512bw", U8, [I16, I16], []),
    "pmaddubs.w.512": ("avx512bw", I16, [U8, I8], []),
    "pshuf.b.512": ("avx512bw", U8, [U8, U8], []),
    "vpermi2var.qi.512": ("avx512vbmi", U8, [U8, U8, U8], []),
    "permvar.sf.512": ("avx512f", F32, [F32, I32], []),
    "mask.reduce.ps.512": ("avx512dq", F32, [F32], [(I32, 8), *ALL_LANES]),
    "mask.scalef.ps.512": ("avx512f", F32, [F32, F32], ALL_LANES),
    "mask.range.ps.512": ("avx512dq", F32, [F32, F32], [(I32, 0b1010), *ALL_LANES]),
}


def operand(rng, type):
    shape = CASES, type.lanes
    if not type.is_float:
        return full_range(rng, type.dtype, shape) >> rng.choice([0, type.bits // 2], shape)
    plain = rng.standard_normal(shape) * 10.0 ** rng.integers(-2, 4, shape)
    return np.where(rng.random(shape) < 0.3, rng.choice(EDGES, shape), plain)


def assert_alike(name, features, result, types, emit):
    if missing := set(features) - cpu_features():
        pytest.skip(f"this CPU lacks {', '.join(missing)}")
    rng = np.random.default_rng(0)
    inputs = [Value.of(operand(rng, type).astype(type.dtype)) for type in types]
    output = Value(result.dtype, (CASES, result.lanes))
    reads = (Read(value, Layout.dense(value.shape)) for value in inputs)
    args = *reads, Write(output, Layout.dense(output.shape))

    def generate():
        b = Builder("generic")
        with b.kernel(args) as frame, b.loop(0, CASES) as case:
            places = zip(types, frame.args, strict=False)
            values = [b.load(type, array, case.index * type.lanes) for type, array in places]
            b.store(emit(b, *values), frame.args[-1], case.index * result.lanes)
        return b.module()

    kernel, found = Kernel(name, name, generate, args, features=frozenset(features)), []
    for context in (nullcontext(), emulating("avx512vnni")):
        with context:
            prepared = Prepared(Body((), (output,)), (kernel,), target_for("generic"), {})
            prepared.run()
            found += prepared.outputs()
    np.testing.assert_array_equal(found[1], found[0])


@pytest.mark.parametrize("name", INTRINSICS)
def test_an_intrinsic(name):
    feature, result, operands, immediates = INTRINSICS[name]

    def emit(b, *values):
        constants = (b.const(*each) for each in immediates)
        return b.call(f"llvm.x86.avx512.{name}", ZMM[result], *values, *constants)

    assert_alike(name, [feature], ZMM[result], [ZMM[each] for each in operands], emit)


def test_every_meaning_is_held_against_its_intrinsic():
    assert all(any(part in name for name in INTRINSICS) for part in MEANINGS)


@pytest.mark.parametrize(
    "intrinsic", [each for each in builtin_intrinsics() if each.requires], ids=lambda i: i.name
)
def test_a_declared_instruction(intrinsic):
    types = [intrinsic.vector, *map(intrinsic.factor_type, intrinsic.factors)]

    def emit(b, *values):
        return intrinsic.apply(b, *values)

    assert_alike(intrinsic.name, intrinsic.requires, intrinsic.vector, types, emit)


@pytest.mark.skipif("avx2" not in runnable_isas(), reason="this CPU has nothing to emulate")
def test_a_session_gives_the_same_bits_and_runs_nothing_wider_than_avx2(monkeypatch):
    rng, isa = np.random.default_rng(0), runnable_isas()[0]
    text = """x = DequantizeLinear(q, s, z)  v = DequantizeLinear(w, s, z)  p = MatMul(x, v)
              k = QuantizeLinear(p, s, z)  d = DequantizeLinear(k, s, z)  g = Gelu(d)
              y = Softmax(g)"""
    feeds = {"q": sample(rng, (3, 8), "u1")}
    model = model_of(text, feeds, grid("", 0.005, 128) | {"w": sample(rng, (8, 35), "u1")})
    real = opened(model).run(None, feeds)
    compiled_for, module_of = [], jit.module_of
    monkeypatch.setattr(
        jit, "module_of", lambda *given: compiled_for.append(given[-1]) or module_of(*given)
    )
    with emulating(isa):
        np.testing.assert_array_equal(opened(model).run(None, feeds), real)
    assert compiled_for
    assert all(features <= ISAS["avx2"] for features in compiled_for)
