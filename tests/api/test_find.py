import pytest

import rewrite
from tests.support import EXAMPLES, ROOT, parse

NET = EXAMPLES / "net.onnx"


def test_matches_have_their_nodes_and_plain_bindings():
    pattern = (
        "y = BatchNormalization(Conv(x, const[M, *_] w, b?, strides=s, **rest), *_, epsilon=e)"
    )
    matches = rewrite.find(NET, pattern)
    assert len(matches) == 6 and len(repr(matches)) < 200
    assert (matches[0].nodes, matches[0].ops) == (
        ["stem", "stem.norm"],
        ["Conv", "BatchNormalization"],
    )
    assert matches[0].bindings == {
        "x": "x",
        "M": 16,
        "w": "stem.w",
        "b": None,
        "s": [1, 1],
        "y": "stem.norm",
        "rest": {"pads": [1, 1, 1, 1]},
        "e": 1e-5,
    }
    assert len(rewrite.find(NET, pattern, where=["s == [2, 2]", "M > 16"])) == 2


def test_it_looks_in_subgraphs_and_past_other_readers_and_gives_each_place_once():
    model = parse(
        """g (float[N,2] x, bool c) => (float[N,2] y, float[N,2] a) { a = Neg(x)  b = Add(a, a)
        y = If(c) <then_branch = t () => (float[N,2] p) { n = Neg(b)  p = Add(x, n) },
                   else_branch = e () => (float[N,2] q) { q = ReduceSum<axes = [1]>(b) }> }""",
        11,
    )
    found = rewrite.find(model, "Add(Neg([B, _] v), _)")
    assert [(m.nodes, m.bindings["B"]) for m in found] == [(["a", "b"], "N"), (["n", "p"], "N")]
    assert rewrite.find(model, "ReduceSum(_, axes)")[0].bindings == {"axes": [1]}
    assert rewrite.find(model, "Sin(x)") == []


def test_rule_files_lend_their_names_parameters_and_ops():
    vendor = ROOT / "tests/data/toolchain/vendor.yaml"
    model = rewrite.apply(NET, ["fold", vendor]).model
    pattern = "y = acme.ConvRelu(x, w, *_, **_)"
    options = {"where": ["kernel_fits(w)", "shape(y)[1] == 32"], "rules": vendor}
    assert len(rewrite.find(model, pattern, **options)) == 1
    assert not rewrite.find(model, pattern, **options, params={"max_kernel": 1})


@pytest.mark.parametrize(
    ("pattern", "where", "cause"),
    [
        ("Rleu(x)", (), "<pattern>:1:1: .* did you mean 'Relu'"),
        ("Relu(x", (), "<pattern>:1:"),
        ("", (), "<pattern>:1:"),
        ("x", (), "matches no node"),
        ("Relu(x)", "rank(z) == 2", "<where>:1:6: "),
    ],
)
def test_a_mistake_is_shown_in_the_pattern(pattern, where, cause):
    with pytest.raises(rewrite.RewriteError, match=cause):
        rewrite.find(NET, pattern, where=where)
