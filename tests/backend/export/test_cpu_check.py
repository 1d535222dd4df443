"""An object asks the CPU itself."""

import ctypes

import llvmlite.binding as llvm
import pytest

import rewrite
from rewrite.backend import jit
from rewrite.backend.codegen.types import PTR
from rewrite.backend.export.cpu_check import define_cpu_check
from rewrite.backend.export.routines import Routines
from rewrite.backend.target import ISAS, is_x86, target_for
from rewrite.backend.target_files import known_features
from tests.backend.export.linking import HERE, Toolchain, compiled

pytestmark = pytest.mark.skipif(not is_x86(), reason="these are x86's features")
RELU = "g (float[N] x) => (float[N] y) { y = Relu(x) }"


def lacking(feature):
    b, target = Routines(), target_for("generic")
    define_cpu_check(b, target.triple, [feature])
    with b.routine("ask", PTR, public=True):
        b.give(b.c("lacking_feature", PTR))
    with jit.Linking(target) as linking:
        code = linking.object_file(b.module(), {}, {})
    return jit.Library(["ask"], [code]).function(0, ctypes.c_char_p)()


def test_it_finds_the_features_that_llvm_finds():
    has = llvm.get_host_cpu_features()
    for feature in known_features()["x86_64"]:
        assert lacking(feature) == (None if has[feature] else feature.encode())


def test_it_can_ask_for_all_that_targets_need():
    for target in map(target_for, ISAS):
        assert target.features <= known_features()[target.architecture].keys()
    with pytest.raises(rewrite.RewriteError, match="cannot ask a CPU for sgx"):
        lacking("sgx")


@pytest.mark.parametrize(
    ("toolchain", "feature"),
    [(HERE, "avx512vnni"), (Toolchain(emulator=("qemu-x86_64", "-cpu", "qemu64")), "ssse3")],
    ids=["here", "without-avx"],
)
def test_a_cpu_that_lacks_the_target_gets_an_error(toolchain, feature, tmp_path):
    if toolchain is HERE and target_for().features & {"avx512f", feature} != {"avx512f"}:
        pytest.skip("this CPU lacks more, or nothing")
    program = toolchain.link(compiled(RELU, tmp_path, target="avx512vnni"))
    done = program.call("model.weights", "x.npy", "y.npy")
    assert done.returncode == 2
    assert done.stderr == f"this CPU cannot run code for avx512vnni: it lacks {feature}\n"
    assert "usage" in program.call().stderr
