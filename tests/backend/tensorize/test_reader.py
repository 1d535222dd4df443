import pytest

from rewrite.backend.tensorize import read_intrinsics
from rewrite.grammar.errors import RewriteError
from tests.backend.tensorize.declared import TILE, declare, section


def test_loops_and_their_extents_come_from_the_operands():
    intrinsic = declare()
    assert (intrinsic.lane_loop, intrinsic.lanes, intrinsic.depth) == ("i", 8, 4)
    assert intrinsic.requires == ("avx512vnni", "avx512vl")


@pytest.mark.parametrize(
    ("changes", "message", "marked"),
    [
        ({"emits": "acc"}, "did you mean 'emit'", "emits"),
        ({"name": "a b"}, "a name is", "a b"),
        ({"requires": '["avx2,+x"]'}, "name a CPU feature", '"avx2,+x"'),
        ({"operands": "int32[8] acc, uint8[4] a"}, "three operands", None),
        ({"operands": "int32[8] acc, unit8[8, 4] a, int8[8, 4] b"}, "'uint8'", "unit8"),
        ({"operands": "int32[8] acc, uint8[N, 4] a, int8[8, 4] b"}, "whole number", "N"),
        ({"operands": "int32[8] acc, uint8[8, 2] a, int8[8, 4] b"}, "but 2 before", "k"),
        ({"operands": "int16[8] acc, uint8[8, 4] a, int8[8, 4] b"}, "int32 or float", None),
        ({"operands": "int32[0] acc, uint8[0, 4] a, int8[0, 4] b"}, "4, 8 or 16", None),
        ({"operands": "int32[8] acc, uint8[8, 3] a, int8[8, 3] b"}, "1, 2, 4 or 8", None),
        ({"operands": "int32[8] acc, float[8, 2] a, int8[8, 2] b"}, "can't be accumulated", None),
        ({"computes": "acc[i] += a[i, k] * int32(b[i, k])"}, "write int32", "a[i, k]"),
        ({"computes": "acc[i] += int32(a[i, k]) + int32(b[i, k])"}, "one product", None),
        ({"computes": "acc[i] += int32(a[i, k]) * int32(a[i, k])"}, "appears once", None),
        ({"computes": "acc[i] += int32(a[i, k]) * int32(b[i, j])"}, "at most one loop", None),
        ({"computes": "acc[i] += int32(a[i]) * int32(b[i, k])"}, "2 subscripts", "a[i]"),
        ({"saturates": "{products: 3, to: int16}"}, "one of 1, 2, 4", "3"),
        ({"cost": "0"}, "'cost' must be one of 1, 2", "0"),
        ({"by_lane": "a"}, "true, false", "a"),
        (TILE | {"computes": "acc[i, j] += int32(a[i, k]) * int32(b[i, k])"}, "loop 'j'", None),
        (TILE | {"operands": "int32[1, 4] acc, int8[1, 8] a, int8[4, 8] b"}, "2 or more", None),
        (TILE | {"emit": "acc + sum(int32(broadcast(a)))"}, "share no factor", "broadcast"),
        ({"emit": "system(acc)"}, "only LLVM intrinsics", "system"),
        ({"emit": "abort()"}, "may use only", "abort()"),
        ({"emit": 'llvm.abs("text")'}, "may use only", '"text"'),
        ({"emit": "acc + a"}, r"int32\[8\] and uint8\[32\]", "acc + a"),
        ({"emit": "a"}, "but the accumulator is", "a"),
        ({"emit": "acc + c"}, "not among the operands", "c"),
        ({"emit": "acc + as_int32(int8(300))"}, "300 is no int8", "300"),
        ({"emit": " + ".join(["acc"] * 70)}, "limit of 64 steps", None),
    ],
)
def test_a_mistake_is_named_and_marked(changes, message, marked):
    with pytest.raises(RewriteError, match=message) as caught:
        declare(**changes)
    assert str(caught.value).startswith("mine.yaml:")
    assert marked in (None, caught.value.span.text)


def test_a_name_is_declared_once():
    with pytest.raises(RewriteError, match=r"already declared at mine\.yaml:3:11"):
        read_intrinsics([section(), section()])
