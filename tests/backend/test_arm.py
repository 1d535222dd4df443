"""Code for Arm, linked by a cross compiler and run under qemu. `make test-arm` runs all of it."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

import rewrite
from rewrite.backend import jit
from rewrite.backend.export.folder import compile_model
from rewrite.backend.export.refusals import NotNative
from rewrite.backend.runtime import team
from rewrite.backend.runtime.machine import machine
from rewrite.backend.target import ISAS, target_for
from rewrite.backend.tensorize import available, check_compiles
from rewrite.backend.tensorize.probe import hold_to_declaration, lone_kernel
from tests.backend.contraction.cases import (
    BYTES,
    SEEDS,
    convolutions,
    convolve,
    full_range,
    model_of,
    products,
)
from tests.backend.export.linking import arm, arm_listing
from tests.backend.runtime.agreement import hazard_mismatch, named_if_it_runs, opened
from tests.backend.tensorize.declared import TILE, declare, rule_file
from tests.node_cases import passing_cases
from tests.support import EXAMPLES, HAZARDS, parse

TARGETS = {"aarch64": "smlal", "aarch64-dotprod": "sdot", "aarch64-i8mm": "usmmla"}
OLDEST_CPUS = {"aarch64": "cortex-a53", "aarch64-dotprod": "cortex-a76", "aarch64-i8mm": "max"}
OTHER_SIZES = "is not compiled for these sizes"  # where a session would plan again
BEST = target_for("aarch64-i8mm")
slow, each_target = pytest.mark.slow, pytest.mark.parametrize("target", TARGETS)


@pytest.fixture(scope="module", autouse=True)
def _tools():
    arm().require()


class Emulated:
    """Stands in for a session."""

    def __init__(self, folder, model, isa, cpu="max", threads=1, rules=()):
        self.made = compile_model(model, folder, isa, threads, "model", {}, rules, None, None)
        self.program = arm(cpu).link(folder)

    def run(self, _, feed, flags=()):
        if len(feed) > len(self.made.inputs):
            pytest.skip("an initializer that is also an input is compiled as a constant")
        inputs = [feed[port.name] for port in self.made.inputs]
        return self.program.run(inputs, len(self.made.outputs), flags)

    def mnemonics(self):
        return {mnemonic for _, mnemonic, _ in arm_listing(self.program.folder)}


def fuzzed(intrinsic, folder):
    (folder / "kernel.s").write_text(jit.assembly(lone_kernel(intrinsic), BEST))
    sources = "kernel.s", Path(__file__).with_name("lone_kernel.c")
    program = arm().link(folder, sources, ["-march=armv8.6-a"])

    def run(*arrays):
        for name, array in zip("abc", arrays, strict=True):
            array.tofile(folder / name)
        assert program.call(len(arrays[0]), *"abc").returncode == 0
        return np.fromfile(folder / "a", arrays[0].dtype).reshape(arrays[0].shape)

    return hold_to_declaration(intrinsic, run, 2000, 0)


def test_every_arm_target_is_here():
    assert {isa for isa in ISAS if "neon" in ISAS[isa]} == TARGETS.keys()
    assert all(set(available(target_for(isa))) <= set(available(BEST)) for isa in TARGETS)


@pytest.mark.parametrize("intrinsic", available(BEST), ids=lambda each: each.name)
def test_an_instruction_does_what_it_declares(intrinsic, tmp_path):
    finding = fuzzed(intrinsic, tmp_path)
    assert (finding.verdict, finding.cases) == ("passed", 2000)


@slow
@pytest.mark.parametrize(
    "changes",
    [
        {"computes": "acc[j, i] += int32(a[i, k]) * int32(b[j, k])"},
        {"emit": "llvm.aarch64.neon.ummla.v4i32.v16i8(acc, a, b)"},
    ],
)
def test_a_wrong_tile_is_refuted(changes, tmp_path):
    check_compiles(wrong := declare(**TILE | changes))
    assert fuzzed(wrong, tmp_path).verdict == "refuted"


@pytest.mark.parametrize(
    "target", [pytest.param(isa, marks=[slow] * (isa != BEST.isa)) for isa in TARGETS]
)
def test_the_example_gives_what_it_does_here(target, tmp_path):
    model, feed = EXAMPLES / "net.int8.onnx", {"x": np.load(EXAMPLES / "net.npy")}
    there = Emulated(tmp_path, model, target, OLDEST_CPUS[target], threads=2)
    np.testing.assert_array_equal(there.run(None, feed), opened(model).run(None, feed))
    assert TARGETS[target] in there.mnemonics()


@pytest.mark.parametrize(
    ("target", "cpu", "feature"),
    [
        pytest.param("aarch64-dotprod", "cortex-a53", "dotprod", marks=slow),
        ("aarch64-i8mm", "neoverse-n1", "i8mm"),
    ],
)
def test_a_cpu_that_lacks_the_target_gets_an_error(target, cpu, feature, tmp_path):
    model = parse("g (float[N] x) => (float[N] y) { y = Relu(x) }")
    done = Emulated(tmp_path, model, target, cpu).program.call("model.weights", "x.npy", "y.npy")
    assert done.returncode == 2
    assert done.stderr == f"this CPU cannot run code for {target}: it lacks {feature}\n"


def test_the_team_orders_its_memory():
    """An emulator keeps its host's order, so this looks for each acquire and release instead."""
    leader, worker = (jit.assembly(each(BEST), BEST) for each in (machine, team.hire))
    step = r"\s+(?:\w+\s.*\s+){1,3}?"
    for text in (leader, worker):
        assert re.search(rf"ldaxr.*{step}stlxr", text)  # EPOCH and SLEEPERS, and a claim
        assert re.search(rf"ldxr.*{step}stlxr", text)  # DONE is released
        assert re.search(r"\sldar\s", text)  # DONE and EPOCH are acquired
    assert re.search(r"stlr\s+xzr", leader)  # BUSY is released


@slow
@pytest.mark.parametrize("threads", [2, 5])
def test_threads_agree_over_many_runs(threads, tmp_path):
    model, feed = EXAMPLES / "net.int8.onnx", {"x": np.load(EXAMPLES / "net.npy")}
    there = Emulated(tmp_path, model, "aarch64-dotprod", threads=threads)
    found = there.run(None, feed, ["--repeat", 50])
    np.testing.assert_array_equal(found, opened(model).run(None, feed))


def with_constants(nodes, feeds, constants, dynamic):
    model = model_of(nodes, feeds, dynamic)
    model.graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in constants.items())
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", 6, None))
    return model


@slow
@each_target
@settings(max_examples=15)
@given(convolutions(), BYTES, BYTES, SEEDS, st.sampled_from([(), (0, 2)]))
def test_a_convolution_is_exact(target, tmp_path_factory, case, x_type, w_type, seed, dynamic):
    (x_shape, w_shape, attrs), random = case, np.random.default_rng(seed)
    x, w = full_range(random, x_type, x_shape), full_range(random, w_type, w_shape)
    zeros = {
        "xz": full_range(random, x_type, ()),
        "wz": full_range(random, w_type, ()) * (seed % 2),
    }
    nodes = [("ConvInteger", ["x", "w", "xz", "wz"], "y", attrs)]
    model = with_constants(nodes, {"x": x}, {"w": w} | zeros, {"x": dynamic})
    (y,) = Emulated(tmp_path_factory.mktemp("conv"), model, target).run(None, {"x": x})
    wanted = convolve(x.astype(int) - zeros["xz"], w.astype(int) - zeros["wz"], **attrs)
    np.testing.assert_array_equal(y, wanted)


@slow
@each_target
@settings(max_examples=10)
@given(products(), BYTES, BYTES, SEEDS, st.booleans(), st.booleans())
def test_a_product_is_exact(target, tmp_path_factory, shapes, x_type, w_type, seed, fed, varies):
    random = np.random.default_rng(seed)
    x, w = full_range(random, x_type, shapes[0]), full_range(random, w_type, shapes[1])
    feeds, constants = ({"x": x, "w": w}, {}) if fed else ({"x": x}, {"w": w})
    dynamic = {"x": range((x.ndim - 1) * varies)[-1:]}
    model = with_constants([("MatMulInteger", ["x", "w"], "y", {})], feeds, constants, dynamic)
    (y,) = Emulated(tmp_path_factory.mktemp("product"), model, target).run(None, feeds)
    np.testing.assert_array_equal(y, x.astype(int) @ w)


@slow
def test_a_users_tile_is_compiled_from_here(tmp_path):
    unsigned = TILE | {
        "operands": "int32[2, 2] acc, uint8[2, 8] a, uint8[2, 8] b",
        "emit": "llvm.aarch64.neon.ummla.v4i32.v16i8(acc, a, b)",
    }
    model, feed = EXAMPLES / "net.int8.onnx", {"x": np.load(EXAMPLES / "net.npy")}
    there = Emulated(tmp_path, model, BEST.isa, rules=[rewrite.Rules.parse(rule_file(**unsigned))])
    np.testing.assert_array_equal(there.run(None, feed), opened(model).run(None, feed))
    assert "ummla" in there.mnemonics()


@slow
@pytest.mark.parametrize("type", ["uint8", "int8"])
def test_quantizing_and_tables_give_the_bytes_that_they_do_here(type, tmp_path):
    model = parse(
        f"""g (float[N] x) => ({type}[N] q, {type}[N] y)
        <float s = {{0.05}}, {type} z = {{3}}> {{
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  t = Tanh(d)
        y = QuantizeLinear(t, s, z) }}""",
        19,
    )
    edges = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e9, -1e9, -0.0]
    feed = {"x": np.float32([*edges, *np.arange(-600, 600) * 0.025, *edges])}
    found = Emulated(tmp_path, model, "aarch64").run(None, feed)
    np.testing.assert_array_equal(found, opened(model).run(None, feed))


@slow
@pytest.mark.parametrize(
    ("path", "target"),
    [(path, isa) for path in HAZARDS for isa in TARGETS if "qdq" in path.stem or isa == BEST.isa],
    ids=lambda each: getattr(each, "stem", each),
)
def test_a_hazard_agrees(path, target, tmp_path):
    try:
        assert hazard_mismatch(path, target, opener=partial(Emulated, tmp_path)) is None
    except NotNative:
        with pytest.raises(NotNative):
            rewrite.compile(path, tmp_path, target="avx2")
        pytest.skip("it needs ONNX Runtime on x86 too")
    except AssertionError as error:
        if OTHER_SIZES not in str(error):
            raise
        pytest.skip("an object refuses these sizes, for which a session plans again")


@slow
@each_target
def test_a_sample_of_the_node_cases_passes(target, tmp_path):
    found, refused = {}, []
    for n, case in enumerate(passing_cases(every=3)[list(TARGETS).index(target) :: 4]):
        try:
            there = Emulated(tmp_path, named_if_it_runs(case) if n % 2 else case.model, target)
            found[case.name] = case.mismatch(there.run(None, case.feed))
        except NotNative:
            continue
        except AssertionError as error:
            if OTHER_SIZES not in str(error):
                raise
            refused.append(case.name)
    assert {name: why for name, why in found.items() if why} == {}
    assert len(found) > max(50, 10 * len(refused)), refused
