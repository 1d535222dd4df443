"""Which instruction a kernel is built on, and why."""

import re
from dataclasses import replace

import numpy as np
import pytest

from rewrite.backend import contraction
from rewrite.backend.target import target_for
from rewrite.backend.tensorize import builtin_intrinsics, library
from tests.backend.contraction.cases import convolve, full_range, model_of, run, whole_floats
from tests.backend.emulation import cpu_with, emulating
from tests.backend.harness import body_of, prepare
from tests.backend.tensorize.declared import PORTABLE, SHARED_DATA, TILE, declare, section

BUILTIN = {each.name: each for each in builtin_intrinsics()}


def convolution(dtype=np.uint8, limit=None, channels=24, group=1, size=9):
    random = np.random.default_rng(0)
    x_shape, w_shape = (1, channels, size, size), (channels, channels // group, 3, 3)
    attrs = {"strides": [1, 1], "dilations": [1, 1], "pads": [1] * 4, "group": group}
    if dtype == np.float32:
        op, x, w = "Conv", whole_floats(random, x_shape), whole_floats(random, w_shape)
    else:
        x, w = full_range(random, dtype, x_shape), full_range(random, np.int8, w_shape, limit)
        op = "ConvInteger"
    return [(op, ["x", "w"], "y", attrs)], {"x": x}, {"w": w}


def assembly(case, target):
    nodes, feeds, constants = case
    model = model_of(nodes, feeds)
    return prepare(model, feeds, contraction.lower, constants=constants, target=target).assembly()


def assert_exact(case, target):
    nodes, feeds, constants = case
    expected = convolve(feeds["x"], constants["w"], **nodes[0][3])
    np.testing.assert_array_equal(run(*case, target=target), expected)


def why_unused(intrinsic, case, target=None):
    nodes, feeds, constants = case
    body = body_of(model_of(nodes, feeds), feeds, constants)
    return contraction.why_unused(intrinsic, body, target or target_for("avx512vnni"))


@pytest.mark.parametrize(
    ("isa", "options", "present", "absent"),
    [
        ("avx512vnni", {}, "vpdpbusd.*zmm", "vpmadd"),
        ("avx512vnni", {"dtype": np.int8}, "vpdpbusd.*zmm", "vpmadd"),
        ("avx512vnni", {"group": 24}, "vpdpbusd.*zmm", "vpmadd"),
        ("avx512vnni", {"channels": 64, "size": 28}, "vpdpwssd.*zmm", "vpdpbusd"),
        ("avx512bw", {"limit": 64}, "vpmaddubsw.*zmm", "vpdp"),
        ("avx512bw", {"limit": 65}, "vpmaddwd.*zmm", "vpmaddubsw"),
        ("avx2", {"limit": 64}, "vpmaddubsw.*ymm", "zmm"),
        ("avx2", {}, "vpmaddwd.*ymm", "vpmaddubsw"),
        ("avx512bw", {"dtype": np.float32}, r"vfmadd\d+ps.*zmm", "vmulps"),
        ("avx2", {"dtype": np.float32}, r"vfmadd\d+ps.*ymm", "zmm"),
        ("generic", {}, "pmaddwd|smull|smlal", "ymm"),
        ("avxvnni", {}, r"{vex}\s+vpdpbusd.*ymm", "zmm|vpmadd"),
        ("aarch64", {}, r"smlal.*\.h\[3\]", "dot"),
        ("aarch64", {"dtype": np.float32}, r"fmla.*\.s\[3\]", "fmul"),
        ("aarch64-dotprod", {}, r"\ssdot.*\.4b\[3\]", "smlal|mmla"),
        ("aarch64-i8mm", {}, "usmmla", "dot"),
        ("aarch64-i8mm", {"dtype": np.int8}, r"\ssmmla", "usmmla"),
        ("aarch64-i8mm", {"group": 24}, "usdot", "mmla"),
    ],
)
def test_the_assembly_has_the_instruction(isa, options, present, absent):
    text = assembly(convolution(**options), target_for(isa))
    assert re.search(present, text)
    assert not re.search(absent, text)


@pytest.mark.parametrize("isa", ["avx512vnni", "avx2"])
@pytest.mark.parametrize("options", [{}, {"group": 24}])
def test_256_bit_vnni_takes_only_a_declaration(isa, options):
    with cpu_with("avx512vnni"):
        target = replace(target_for(isa), intrinsics=(section(),))
        text = assembly(convolution(**options), target)
        assert_exact(convolution(**options), target)
    assert re.search("vpdpbusd.*ymm", text)
    assert not re.search("vpdp.*zmm", text)


WORDS = PORTABLE | {"operands": "int32[4] acc, int16[4, 2] a, int16[4, 2] b"}


@pytest.mark.parametrize(("changes", "used"), [(WORDS, "mine"), (SHARED_DATA, "i16-generic")])
def test_winograd_is_built_on_a_users_instruction_or_stands_beside_it(changes, used):
    target = replace(target_for("generic"), intrinsics=(section(**changes),))
    case = nodes, feeds, constants = convolution(channels=64, size=28)
    (kernel,) = prepare(model_of(nodes, feeds), feeds, constants=constants, target=target).kernels
    assert re.search(f"(?s)Winograd.*{used}", kernel.loops())
    assert_exact(case, target)


@pytest.mark.parametrize(
    ("operands", "options"),
    [
        pytest.param("int32[2, 2] acc, int8[2, 8] a, uint8[2, 8] b", {}, marks=pytest.mark.slow),
        pytest.param("int32[4, 2] acc, uint8[4, 4] a, int8[2, 4] b", {}, marks=pytest.mark.slow),
        ("int32[4, 2] acc, int8[4, 4] a, uint8[2, 4] b", {}),
        ("int32[2, 4] acc, int16[2, 2] a, int16[4, 2] b", {"channels": 64, "size": 14}),
    ],
)
def test_any_shape_of_tile_serves(operands, options, monkeypatch):
    """No CPU has most of these, so they run as their `computes:` says."""
    tile = declare(**TILE | {"operands": operands, "requires": "[avx2]", "emit": "acc"})
    monkeypatch.setattr(library, "available", lambda _: (tile,))
    with emulating("avx2"):
        assert_exact(convolution(**options), target_for("avx2"))


@pytest.mark.parametrize(
    "changes",
    [
        SHARED_DATA,
        SHARED_DATA | {"by_lane": "true"},
        SHARED_DATA | {"computes": "acc[i] += int32(b[i, k]) * int32(a[k])"},
        PORTABLE | {"operands": "int32[4] acc, int8[4, 8] a, int8[4, 8] b"},
        PORTABLE | {"operands": "int32[4] acc, uint8[4, 2] a, uint8[4, 2] b"},
        PORTABLE | {"operands": "int32[4] acc, int32[4, 1] a, int16[4, 1] b"},
    ],
)
@pytest.mark.parametrize("group", [1, 24])
def test_blocking_and_packing_follow_from_any_declaration(changes, group):
    target = replace(target_for("generic"), intrinsics=(section(**changes),))
    case = convolution(group=group)
    assert group > 1 or why_unused(declare(**changes), case, target) is None
    assert_exact(case, target)


def test_weights_that_vary_are_packed_for_more_steps_than_lanes():
    random = np.random.default_rng(0)
    feeds = {"x": full_range(random, np.uint8, (3, 19)), "w": full_range(random, np.int8, (19, 6))}
    with cpu_with("aarch64-i8mm"):
        found = run([("MatMulInteger", ["x", "w"], "y", {})], feeds, {}, isa="aarch64-i8mm")
    np.testing.assert_array_equal(found, feeds["x"].astype(int) @ feeds["w"])


FLOAT_PAIRS = {
    "requires": "[]",
    "operands": "float[4] acc, float[4, 2] a, float[4, 2] b",
    "computes": "acc[i] += a[i, k] * b[i, k]",
    "emit": "acc + sum(a * b)",
}
UNSIGNED_WORDS = PORTABLE | {"operands": "int32[4] acc, uint16[4, 2] a, uint16[4, 2] b"}


@pytest.mark.parametrize(
    ("intrinsic", "options", "reason"),
    [
        (BUILTIN["fma-16-avx512"], {}, "operand 'acc' is float, but the result is summed in int32"),
        (BUILTIN["dot-16x4-u8i8-avx512bw"], {}, "saturate at int16.*within -64 to 64 would fit"),
        (BUILTIN["dot-8x2-i16-avx2"], {}, "it fits.*'dot-16x4-u8i8-vnni' comes first"),
        (BUILTIN["dot-16x4-u8i8-vnni"], {"channels": 64, "size": 28}, "Winograd"),
        (declare(**SHARED_DATA), {"group": 24}, "cover 'group'.*fit if 'i' indexed 'a'"),
        (declare(**TILE), {"group": 24}, "channels of a tile share their input"),
        (declare(**UNSIGNED_WORDS), {}, "operand 'a' is uint16, which can't hold the input"),
        (
            declare(**FLOAT_PAIRS),
            {"dtype": np.float32, "channels": 7},
            "'input channel' has 7 steps.*a multiple of 2 would fit",
        ),
        (declare(**FLOAT_PAIRS), {"dtype": np.float32, "group": 24}, "'row tap' has 3 steps"),
    ],
)
def test_a_misfit_is_explained(intrinsic, options, reason):
    assert re.search(reason, why_unused(intrinsic, convolution(**options)))


def test_an_instruction_beyond_the_instruction_set_is_explained():
    vnni = BUILTIN["dot-16x4-u8i8-vnni"]
    assert why_unused(vnni, convolution()) is None
    assert "requires avx512vnni" in why_unused(vnni, convolution(), target_for("avx2"))


@pytest.mark.parametrize("weight", [28, 29, 127, -128])
@pytest.mark.parametrize("isa", [None, "generic"])
def test_winograd_is_exact_at_the_greatest_sums(weight, isa):
    """F(4, 3) keeps 26 bits of a sum, which 512 x 9 x 255 x 28 fills and a weight of 29 exceeds."""
    nodes, _, _ = convolution()
    feeds = {"x": np.full((1, 512, 20, 20), 255, np.uint8)}
    assert_exact((nodes, feeds, {"w": np.full((32, 512, 3, 3), weight, np.int8)}), target_for(isa))
