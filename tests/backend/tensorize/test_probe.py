from dataclasses import replace

import pytest

from rewrite.backend.target import cpu_features, target_for
from rewrite.backend.tensorize import available, builtin_intrinsics, check_compiles, fuzz_intrinsic
from rewrite.grammar.errors import RewriteError
from tests.backend.tensorize.declared import PAIRS, PORTABLE, SHARED_DATA, TILE, declare, section

needs_avx2 = pytest.mark.skipif("avx2" not in cpu_features(), reason="this CPU lacks avx2")


@pytest.mark.parametrize("intrinsic", builtin_intrinsics(), ids=lambda each: each.name)
def test_a_builtin_instruction_does_what_it_declares(intrinsic):
    finding = fuzz_intrinsic(intrinsic)
    if finding.verdict == "unsupported":
        pytest.skip(finding.detail)
    assert (finding.verdict, finding.cases) == ("passed", 200)


@needs_avx2
def test_vpmaddubsw_declared_exact_is_refuted_by_one_pair():
    finding = fuzz_intrinsic(declare(**PAIRS))
    assert finding.verdict == "refuted"
    assert "acc = 0" in finding.detail
    assert "gives 32767 but" in finding.detail or "gives -32768 but" in finding.detail


@needs_avx2
def test_a_refuted_instruction_is_never_used():
    with pytest.raises(RewriteError, match="does not do what it declares"):
        available(replace(target_for(), intrinsics=(section(**PAIRS),)))


FLOATS = {
    "requires": "[]",
    "operands": "float[4] acc, float a, float[4] b",
    "computes": "acc[i] += a * b[i]",
}


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        (SHARED_DATA, "passed"),
        (FLOATS | {"emit": "acc + broadcast(a) * b"}, "passed"),
        (FLOATS | {"emit": "acc + broadcast(a) * b * float(1.00001)"}, "refuted"),
        (PORTABLE | {"operands": "int32[8] acc, uint8[8, 4] a, uint8[8, 4] b"}, "passed"),
        (PORTABLE | {"emit": "acc + sum(int32(as_int8(a)) * int32(b))"}, "refuted"),
    ],
)
def test_verdicts(changes, verdict):
    assert fuzz_intrinsic(declare(**changes)).verdict == verdict


@pytest.mark.skipif("xop" in cpu_features(), reason="this CPU has XOP")
def test_an_instruction_that_the_cpu_lacks_is_unsupported():
    finding = fuzz_intrinsic(declare(**PORTABLE | {"requires": "[xop]"}))
    assert (finding.verdict, finding.detail) == ("unsupported", "this CPU lacks xop")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"emit": "llvm.x86.avx512.vpdpbsud.256(acc, a, b)"}, "has no intrinsic"),
        ({"emit": "llvm.x86.avx512.vpdpbusd.256(acc, a)"}, "cannot emit 'mine'"),
        ({"emit": "llvm.x86.avx512.vpdpbusd.512(acc, a, b)"}, "cannot emit 'mine'"),
        ({"requires": "[avx2]"}, "'requires:' is complete"),
        ({"emit": "llvm.trap()"}, "cannot emit 'mine'"),
        (FLOATS | {"emit": "llvm.sin.v4f32(acc)"}, "call of a library function"),
        ({"requires": "[avx512vni]"}, "did you mean 'avx512vnni'"),
        ({"requires": "[avx2, dotprod]"}, "no architecture has all of avx2, dotprod"),
        (TILE | {"requires": "[dotprod]"}, "'requires:' is complete"),
    ],
)
def test_what_would_abort_llvm_or_leave_it_is_an_error(changes, message):
    with pytest.raises(RewriteError, match=message):
        check_compiles(declare(**changes))


@needs_avx2
def test_an_instruction_of_this_architecture_is_an_error_for_another():
    words = {"requires": "[]", "operands": "int32[4] acc, int16[4, 2] a, int16[4, 2] b"}
    own = section(**words, emit="acc + llvm.x86.sse2.pmadd.wd(a, b)")
    with pytest.raises(RewriteError, match="cannot emit 'mine'"):
        available(target_for("aarch64", intrinsics=(own,)))
