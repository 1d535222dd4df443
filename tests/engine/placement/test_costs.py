"""Legality, costs, the three strategies, and what a plan says of itself."""

import onnx
import pytest

import rewrite
from rewrite.engine.placement.request import ASSUMED_SIZE
from tests.engine.placement.kit import NPU, device_file, graph, plan, sandwich, where, written

RELU = "g (float[8] x) => (float[8] y) { y = Relu(x) }"


def test_a_tiny_mul_between_host_ops_stays_on_the_host():
    text = "g (float[4, 256] x) => (float[4, 256] y) { a = Sin(x) m = Mul(a, k) y = Cos(m) }"
    model = graph(text, k=(256,))
    assert where(plan(model)) == {"a": "host", "m": "host", "y": "host"}
    assert where(plan(model, placement="qualifying")) == {"a": "host", "m": "npu", "y": "host"}
    assert plan(model)["nodes"]["a"]["reason"] == "no rule puts Sin on npu"


def test_the_same_mul_between_large_products_goes_with_them():
    best, greedy = plan(sandwich()), plan(sandwich(), placement="faster")
    assert where(best) == {"a": "npu", "m": "npu", "y": "npu"}
    assert where(greedy) == {"a": "npu", "m": "host", "y": "npu"}
    assert best["totals"] == greedy["totals"]
    assert best["seconds"] == best["totals"]["optimal"] < greedy["seconds"]
    assert best["nodes"]["m"]["reason"].startswith("host would save")
    assert [(t["tensor"], t["from"], t["to"], t["bytes"]) for t in best["transfers"]] == [
        ("x", "host", ["npu"], 65536),
        ("y", "npu", ["host"], 65536),
    ]
    products = 2 * (5e-6 + 2 * 8 * 4096 * 256 / 2e12)  # four rows are a tile of eight
    moves = 4e-6 + 65536 / 8e9 + 65536 / 4e9
    assert best["seconds"] == pytest.approx(products + 5e-6 + 1024 / 2e10 + moves)
    assert best["devices"]["npu"]["costs"] == "assumed"


def test_an_illegal_node_is_neither_priced_nor_placed(tmp_path):
    rules = device_file(tmp_path, ("y = Relu(float[N] x)", "-1", "where: N > 8"))
    about = plan(graph(RELU), rules, placement="qualifying")["nodes"]["y"]
    assert (about["device"], list(about["costs"])) == ("host", ["host"])
    assert "`N > 8` is false, with N = 8" in about["reason"]


def test_a_guard_assumes_no_size(tmp_path):
    rules = device_file(tmp_path, ("y = Relu(float[N] x)", "0", "where: N < 1000"))
    model = graph(RELU.replace("8", "n"))
    assert where(plan(model, rules, placement="qualifying")) == {"y": "host"}
    fixed = plan(model, rules, placement="qualifying", input_shapes={"x": [8]})
    assert (where(fixed), fixed["assumptions"]) == ({"y": "acc"}, [])


@pytest.mark.parametrize(
    ("shapes", "sizes"), [(None, [1, 128]), ({"x": [3, 7]}, [3, 7])], ids=["default", "given"]
)
def test_dynamic_sizes_are_assumed_and_stated(tmp_path, shapes, sizes):
    rules = device_file(tmp_path, ("y = Relu(x)", "size(y)"))
    text = "g (float[b, n] x) => (float[b, m] y) { c = Concat<axis=1>(x, x) y = Relu(c) }"
    result = rewrite.apply(graph(text), rules, assume_shapes=shapes)
    assert result.placement["nodes"]["y"]["costs"]["acc"] == 2 * sizes[0] * sizes[1]
    assert result.placement["assumptions"] == [f"input 'x' is {sizes}"]
    assert result.model.graph.input[0].type.tensor_type.shape.dim[1].dim_param == "n"


def test_sizes_are_followed_through_pads_in_a_matrix(tmp_path):
    model = graph("""g (float[b, n] x) => (float[b, m] y)
        <int64[2] zeros = {0, 0}, int64[2] square = {2, 2}, int64[1] flat = {4}> {
        s = Shape(x) c = Concat<axis=0>(zeros, s) r = Reshape(c, square) t = Transpose(r)
        pads = Reshape(t, flat) p = Pad(x, pads) y = Relu(p) }""")
    rules = device_file(tmp_path, ("y = Relu(x)", "size(y)"))
    placed = plan(model, rules, assume_shapes={"x": [3, 7]})
    assert placed["nodes"]["y"]["costs"]["acc"] == 3 * (3 + 7 + 7)


def test_a_size_that_depends_on_the_data_is_stated(tmp_path):
    model = graph("g (float[8] x) => (int64[1, n] y) { z = NonZero(x) y = Abs(z) }")
    placed = plan(model, device_file(tmp_path, ("y = Abs(x)", "size(y)")))
    assert placed["nodes"]["y"]["costs"]["acc"] == 128
    assert placed["assumptions"] == ["sizes that only a run can tell, in 'z', are 128"]


def test_the_nodes_of_one_match_move_together(tmp_path):
    rules = device_file(tmp_path, ("Relu(Neg(x))", "1e-9"), enter="0", leave="0")
    text = "g (float[8] x) => (float[8] y) { a = Neg(x) b = Relu(a) c = Sin(b) y = Relu(c) }"
    placed = plan(graph(text), rules)
    assert where(placed) == {"a": "acc", "b": "acc", "c": "host", "y": "host"}
    assert placed["devices"]["acc"]["seconds"] == pytest.approx(1e-9)
    assert "moves with 'b' by the rule 'acc-0'" in placed["nodes"]["a"]["reason"]


def test_a_host_rule_replaces_the_estimate(tmp_path):
    rules = device_file(tmp_path, ("Relu(x)", "2"), ("Relu(x)", "3", "place: host"))
    assert plan(graph(RELU), rules)["nodes"]["y"]["costs"] == {"host": 3, "acc": 2}


def test_a_fused_node_costs_what_its_ops_do():
    loose, fused = (plan(sandwich(), sets) for sets in ([NPU], ["fuse", NPU]))
    assert len(fused["nodes"]) < len(loose["nodes"])
    assert fused["seconds"] == pytest.approx(loose["seconds"])


def test_a_fused_node_is_opened_if_only_its_anchor_can_go():
    text = "g (float[64, 512] x) => (float[64, 512] y) { a = MatMul(x, w) y = Sin(a) }"
    result = rewrite.apply(graph(text, w=(512, 512)), ["fuse", NPU])
    placed = [(about["op"], about["device"]) for about in result.placement["nodes"].values()]
    assert placed == [("MatMul", "npu"), ("Sin", "host")]
    onnx.checker.check_model(result.model, full_check=True)


def test_what_a_branch_reads_must_come_back(tmp_path):
    model = graph("""g (float[8] x, bool c) => (float[8] y) { a = Relu(x)
        y = If<then_branch = t () => (float[8] p) { p = Neg(a) },
               else_branch = e () => (float[8] q) { q = Abs(x) }>(c) }""")
    placed = plan(model, device_file(tmp_path, ("Relu(x)", "0")), placement="qualifying")
    assert [(t["tensor"], t["to"]) for t in placed["transfers"]] == [
        ("x", ["acc"]),
        ("a", ["host"]),
    ]


def test_nodes_without_a_name_or_with_the_same_are_told_apart():
    model = graph("g (float[8] x) => (float[8] y) { a = Relu(x) b = Relu(a) y = Relu(b) }")
    for node, name in zip(model.graph.node, ["", "twin", "twin"], strict=True):
        node.name = name
    result = rewrite.apply(model, NPU)
    assert list(result.placement["nodes"]) == [node.name for node in result.model.graph.node]
    assert len(result.placement["nodes"]) == 3


def test_an_empty_graph_costs_nothing():
    assert plan(graph("g (float[8] x) => (float[8] x) { }"))["seconds"] == 0


BAD = ["-1e-6", "inf", "inf - inf", "1 / 0", "shape(x)", "x", "size(x) > 1", "dtype(x)", "none"]
BAD += ['1 * "a"', "sqrt(-1)", "1e308 * 10", "10 ** 400"]


@pytest.mark.parametrize("cost", BAD)
def test_a_bad_cost_names_the_rule_and_the_node(tmp_path, cost):
    model = graph(RELU.replace("y = ", "[victim] y = "))
    with pytest.raises(rewrite.RewriteError, match=r"acc\.yaml:8:.*'victim'.*rule 'acc-0'"):
        plan(model, device_file(tmp_path, ("Relu(x)", cost)))


def test_a_bad_transfer_names_the_device_and_the_tensor(tmp_path):
    rules = device_file(tmp_path, ("Relu(x)", "0"), leave="1 - bytes(t)")
    with pytest.raises(rewrite.RewriteError, match=r"'out:' of the device 'acc' for 'y'.* is -31"):
        plan(graph(RELU), rules)


@pytest.mark.parametrize(
    ("devices", "message"),
    [
        ("npu: {in: 0}", "'out"),
        ("npu: {in: 0, out: bytes(u)}", "'u'"),
        ("npu: {in: 0, out: 0, costs: guessed}", "not 'guessed'"),
        ("npu: {in: 0, out: 0, cost: assumed}", "did you mean 'costs'"),
        ("host: {in: 0, out: 1}", "the host charges no 'out:'"),
        ("'a;b': {in: 0, out: 0}", "a device's name"),
        ("npux: {in: 0, out: 0}", "unknown device 'npu'; the devices are host, npux"),
    ],
)
def test_a_bad_device_is_refused(tmp_path, devices, message):
    rule = "{name: r, match: Relu(x), place: npu, cost: 0}"
    rules = written(tmp_path, "d.yaml", f"devices:\n  {devices}\nrules:\n  - {rule}\n")
    with pytest.raises(rewrite.RewriteError, match=message):
        plan(graph(RELU), rules)


def test_a_users_file_is_not_built_in_for_its_path(tmp_path, monkeypatch):
    (tmp_path / "rules/place").mkdir(parents=True)
    written(tmp_path, "rules/place/a.yaml", "devices: {npu: {in: 0, out: 0, costs: measured}}")
    monkeypatch.chdir(tmp_path)
    assert plan(graph(RELU), "rules/place/a.yaml")["devices"]["npu"]["costs"] == "measured"


@pytest.mark.parametrize(("limit", "passes"), [("five", 5), ("given", ASSUMED_SIZE)])
def test_a_loop_costs_its_body_for_every_pass(tmp_path, limit, passes):
    text = f"""g (float[8] x, int64 given) => (float[8] y) <int64 five = {{5}}, bool go = {{1}}> {{
        y = Loop({limit}, go, x) <body = b (int64 i, bool c, float[8] h) => (bool c, float[8] z) {{
            a = Sin(h)  z = Cos(a) }}> }}"""
    rules = device_file(tmp_path, ("y = Loop(*_, **_)", "1000 * operations(y) + nodes_run(y)"))
    cost = plan(graph(text), rules, placement="qualifying")["nodes"]["y"]["costs"]["acc"]
    assert cost == 1000 * 16 * passes + 2 * passes + 1
