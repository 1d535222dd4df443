import numpy as np
import onnx
import pytest

from rewrite.engine.graph.prepare import (
    convert_opset,
    inline_functions,
    without_kernels,
)
from rewrite.engine.io.files import load_model, to_proto
from rewrite.grammar.errors import RewriteError
from tests.graphs import assert_same_results, floats, run
from tests.support import ops, parse

CONSTANTS = """float[4] up = {1, 1, 1.5, 2.5}, float[4] down = {1, 1, 0.6, 0.4}, float[0] none = {},
  float[4] mixed = {1, 1, 1.5, 0.6},
    int64[4] sizes = {2, 4, 3, 7}, float[4] c = {1, 2, 3, 4}, float[2] pair = {2, 3},
    int64[1,1,1,2] index = {1, 0}, float[1,1,1,2] update = {8, 9},
    float[1,4] box = {0.5, 1, 3, 4}, int64[1] batch = {1},
    float[2,1,1,2] grid = {0.1, 0.3, -0.7, 0.2}"""
OLD_FORMS = [
    (7, "y = BatchNormalization<spatial = 1>(x, c, c, c, c)"),
    (7, 'y = Upsample<scales = [1.0, 1.0, 2.0, 1.5], mode = "linear">(x)'),
    (9, "y = Upsample(x, up)"),
    (10, "y = Resize(x, up)"),
    (10, "y = Resize(x, down)"),
    (10, "computed = Abs(up) y = Resize(x, computed)"),
    (10, "computed = Abs(down) y = Resize(x, computed)"),
    (10, "y = Resize(x, mixed)"),
    (10, 'y = Resize<mode = "linear">(x, down)'),
    (11, "y = Resize(x, none, none, sizes)"),
    (11, "y = Resize(x, none, up)"),
    (7, "y = Slice<starts = [1], ends = [-1], axes = [3]>(x)"),
    (7, "y = Slice<starts = [1], ends = [2]>(x)"),
    (7, "y, i = TopK<k = 2>(x)"),
    (7, "y, mask = Dropout<ratio = 0.3>(x)"),
    (7, "y = Clip<max = 0.5>(x)"),
    (7, "y = Clip<min = -0.5>(x)"),
    (7, "y = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 1.5>(x)"),
    (7, 'y = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], mode = "edge">(x)'),
    (9, "y = Scatter<axis = 3>(x, index, update)"),
    (7, "u = Unsqueeze<axes = [1]>(x) y = Squeeze<axes = [1]>(u)"),
    (7, "s = ReduceSum<axes = [1]>(x) y = ReduceMean<axes = [2]>(s)"),
    (7, "y = ReduceMax(x)"),
    (7, "y, z = Split<axis = 1, split = [1, 3]>(x)"),
    (7, "z, y = Split<axis = 1>(x)"),
    (7, "y = Softmax(x)"),
    (11, "y = LogSoftmax<axis = -2>(x)"),
    (11, "y = Hardmax<axis = 0>(x)"),
    (11, "y = Softmax<axis = 3>(x)"),
    (10, "y = RoiAlign<output_height = 2, output_width = 2>(x, box, batch)"),
    (16, 'y = GridSample<mode = "bicubic">(x, grid)'),
    (17, "r = ReduceMax<axes = [3]>(x) y = DFT(r)"),
    (18, "y = GroupNormalization<num_groups = 2>(x, pair, pair)"),
]


@pytest.mark.parametrize(("opset", "body"), OLD_FORMS)
def test_raising_the_opset_keeps_the_meaning(opset, body):
    original = parse(
        f"g (float[N,4,5,6] x) => (float[?,?,?,?] y) <{CONSTANTS}> {{ {body} }}", opset
    )
    x = floats(2, 4, 5, 6)
    for target in (target for target in (10, 11, 13, 18, 21, 23) if target > opset):
        result = to_proto(convert_opset(load_model(original), target))
        assert result.opset_import[0].version == target
        onnx.checker.check_model(result, full_check=True)
        if without_kernels(load_model(original), target):
            with pytest.raises(Exception, match="NOT_IMPLEMENTED"):
                run(result, x=x)
            continue
        np.testing.assert_allclose(run(result, x=x), run(original, x=x), rtol=1e-6, atol=1e-6)


FUNCTIONS = """<ir_version: 8, opset_import: ["" : 17, "local" : 1]>
g (float[2,3] x, bool c) => (float[?,?] a, float[?,?] b, float[2,3] d) {
  a = local.Outer<along = [1]>(x, c)
  b = local.Outer(x, c)
  d = local.Leak(x)
}
<domain: "local", opset_import: ["" : 17, "local" : 1]>
Outer <along> (p, c) => (q) {
  q = If(c) <then_branch = t () => (float[?,?] m) { m = local.Mean<axes: ints = @along>(p) },
             else_branch = e () => (float[?,?] n) { n = local.Leak<slope = 0.1>(p) }>
}
<domain: "local", opset_import: ["" : 17]>
Mean <axes> (p) => (q) { q = ReduceMean<axes: ints = @axes>(p) }
<domain: "local", opset_import: ["" : 17]>
Leak <slope: float = 0.5> (p, top) => (q) {
  l = LeakyRelu<alpha: float = @slope>(p)
  q = Clip(l, , top)
}"""


def assert_same_functions(model):
    result = to_proto(model)
    onnx.checker.check_model(result, full_check=True)
    for flag in (True, False):
        assert_same_results(parse(FUNCTIONS), result, x=floats(2, 3), c=np.array(flag))
    return result


def test_inlining_fills_in_attributes_defaults_and_absent_inputs():
    model = load_model(parse(FUNCTIONS))
    inline_functions(model)
    result = assert_same_functions(model)
    assert ops(result) == ["If", "If", "LeakyRelu", "Clip"]
    assert not result.functions
    assert [entry.domain for entry in result.opset_import] == [""]


def test_inlining_can_keep_a_domain():
    model = load_model(parse(FUNCTIONS))
    inline_functions(model, keep_domain="local")
    assert len(assert_same_functions(model).functions) == 3


def test_raising_the_opset_inlines_only_functions_whose_ops_changed():
    result = assert_same_functions(convert_opset(load_model(parse(FUNCTIONS)), 21))
    assert [(f.name, f.opset_import[0].version) for f in result.functions] == [("Leak", 21)]


def test_inlining_that_would_explode_is_refused():
    header = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'
    functions = [
        f"{header} F{i} (p) => (q) {{ a = local.F{i + 1}(p) q = local.F{i + 1}(a) }}"
        for i in range(40)
    ]
    model = load_model(
        parse(f"""<ir_version: 8, opset_import: ["" : 17, "local" : 1]>
        g (float x) => (float y) {{ y = local.F0(x) }}
        {" ".join(functions)} {header} F40 (p) => (q) {{ q = Neg(p) }}""")
    )
    with pytest.raises(RewriteError, match="would give over"):
        inline_functions(model)


@pytest.mark.parametrize(
    ("body", "opset", "target", "cause"),
    [
        ("y = Softmax(x)", 13, 11, "cannot lower the opset from 13 to 11: Softmax"),
        ("y = Relu(x)", 13, 999, "opset 999 is not one of"),
        ("a, y = Dropout(x)", 9, 13, "Dropout node that makes 'a'.*mask has another type"),
    ],
)
def test_conversions_that_cannot_be_done(body, opset, target, cause):
    model = load_model(parse(f"g (float[1] x) => (float[?] y) {{ {body} }}", opset))
    with pytest.raises(RewriteError, match=cause):
        convert_opset(model, target)


def test_the_opset_is_lowered_if_no_op_changed():
    model = load_model(parse("g (float x) => (float y) { y = Relu(x) }", 18))
    assert convert_opset(model, 14).opset_imports == {"": 14}
