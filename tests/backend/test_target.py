"""What rules/targets/ says."""

import ctypes
import platform

import pytest

from rewrite.backend import target
from rewrite.backend.target import ISAS, for_any_cpu, target_for
from rewrite.backend.tensorize import available
from rewrite.backend.tensorize.library import float_products


@pytest.mark.parametrize("isa", ISAS)
def test_a_target_has_what_its_instructions_need(isa):
    found = target_for(isa)
    for each in available(found):
        assert set(each.requires) <= ISAS[isa]
        assert each.vector_bytes == found.vector_bytes
    assert float_products(found).intrinsic.name in found.instructions


@pytest.mark.parametrize("isa", ISAS)
def test_a_cpu_with_just_a_targets_features_gets_that_target(isa, monkeypatch):
    monkeypatch.setattr(target, "cpu_features", lambda: ISAS[isa])
    assert target_for().isa == isa


def test_a_named_target_takes_nothing_more_into_an_object(monkeypatch):
    everything = ISAS["avx512vnni"] | ISAS["avxvnni"] | {"avx512vbmi"}
    monkeypatch.setattr(target, "cpu_features", lambda: everything)
    assert target_for().features == ISAS["avx512vnni"] | {"avx512vbmi"}
    assert for_any_cpu(target_for()).features == ISAS["avx512vnni"]


@pytest.mark.skipif(platform.system() != "Linux", reason="only Linux has getauxval")
def test_an_arm_cpu_is_known_by_its_capabilities(monkeypatch):
    neoverse_n1 = {16: 0x10119FFF, 26: 0}
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(ctypes, "CFUNCTYPE", lambda *_: lambda _: neoverse_n1.__getitem__)
    found = target.cpu_features.__wrapped__()
    assert ISAS["aarch64-dotprod"] <= found
    assert not found & {"i8mm", "sve"}
