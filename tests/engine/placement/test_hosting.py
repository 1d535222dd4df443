"""Session runs the plan."""

import numpy as np
import pytest

import rewrite
from rewrite.engine.ort import plain_session
from tests.engine.placement.kit import NPU, graph, plan, where, written
from tests.support import ROOT

SETS = ["fold", "fuse", "lower", "place"]
FEEDS = {"x": np.random.default_rng(0).random((2, 2, 512), np.float32)}


def mixed():
    """A cheap op, then a product, between ops that have no kernel."""
    text = """g (float[2, 2, 512] x) => (float[2, 2, 512] y) <int64[2] n = {2, 1}> {
        a = ReverseSequence(x, n) cheap = Neg(a) b = ReverseSequence(cheap, n)
        heavy = Conv<pads=[3, 3]>(b, v) back = Conv(heavy, w) y = ReverseSequence(back, n) }"""
    return graph(text, v=(512, 2, 7), w=(2, 512, 1))


def devices(model, **options):
    session = rewrite.Session(model, **options)
    (wanted,) = plain_session(model.SerializeToString()).run(None, FEEDS)
    np.testing.assert_allclose(session.run(None, FEEDS)[0], wanted, rtol=1e-4)
    return {node: each.device for each in session.dispatches for node in each.name.split(" + ")}


@pytest.mark.parametrize(
    ("strategy", "cheap"), [("optimal", "host"), ("faster", "native"), ("qualifying", "native")]
)
def test_a_session_follows_the_plan_of_the_built_in_set(strategy, cheap):
    found = devices(mixed(), placement=strategy)
    assert found == where(plan(mixed(), SETS, placement=strategy))
    assert (found["cheap"], found["heavy"], found["b"]) == (cheap, "native", "host")


def test_a_users_costs_come_before_the_built_in_ones(tmp_path):
    rule = "rules: [{name: slow, match: 'Conv(x, w, **_)', place: native, cost: 1}]"
    rules = [written(tmp_path, "mine.yaml", rule), NPU]
    assert set(devices(mixed(), rules=rules).values()) == {"host"}


@pytest.mark.parametrize(("node", "device"), [("heavy", "host"), ("cheap", "native")])
def test_a_pin_in_the_model_holds(tmp_path, node, device):
    pins = written(tmp_path, "p.yaml", f"nodes: {{{node}: {device}}}")
    assert devices(rewrite.apply(mixed(), SETS, pin=pins).model)[node] == device


def test_a_model_that_needs_no_hand_over_stays_native():
    model = graph("g (float[2, 2, 512] x) => (float[2, 2, 512] y) { y = Neg(x) }")
    assert devices(model) == {"y": "native"}


def test_the_built_in_costs_keep_an_int8_network_native_and_count_as_assumed():
    placed = plan(ROOT / "examples/net.int8.onnx", SETS)
    assert set(where(placed).values()) == {"native"}
    assert {about["costs"] for about in placed["devices"].values()} == {"assumed"}
