import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewrite.engine.graph.editor import Editor
from rewrite.engine.graph.sizes import elements_of, same, shape_of
from tests.graphs import assert_same_results, edit, floats, named, run, shape_text, size_at, tidied
from tests.support import ops, parse

HEADS = """
g (float[B,S,384] x) => (float[?,?,?] y)
<int64 zero = {0}, int64 one = {1}, int64[1] axes = {0}, int64[2] heads = {12, 32},
 int64[3] flat = {0, 0, -1}>
{
  shape = Shape(x)
  b = Gather(shape, zero)
  s = Gather(shape, one)
  b1 = Unsqueeze(b, axes)
  s1 = Unsqueeze(s, axes)
  target = Concat<axis = 0>(b1, s1, heads)
  split = Reshape(x, target)
  y = Reshape(split, flat)
}"""


def test_shape_chains_keep_their_symbols():
    editor = edit(HEADS)
    assert str(elements_of(named(editor, "target"))) == "[B, S, 12, 32]"
    assert shape_text(editor, "split") == "[B, S, 12, 32]"
    assert shape_text(editor, "y") == "[B, S, 384]"


def test_a_static_size_of_a_dynamic_shape_folds():
    model = tidied("""g (float[B,8] x) => (int64 y) <int64 i = {1}>
        { s = Shape(x) y = Gather(s, i) }""")
    assert ops(model) == ["Constant"]
    assert run(model, x=floats(3, 8)) == [8]


def test_the_exported_form_of_expand():
    editor = edit("""g (float[B,1] x, float[B,S] like) => (float[?,?] y)
        <int64[1] i = {1}, int64[1] keep = {-1}, int64[1] one = {1}> {
          shape = Shape(like)
          s = Gather(shape, i)
          wanted = Concat<axis = 0>(keep, s)
          kept = Equal(wanted, keep)
          target = Where(kept, one, wanted)
          y = Expand(x, target)
        }""")
    assert shape_text(editor, "y") == "[B, S]"


@pytest.mark.parametrize("dims", [("", ""), ("?", "?"), ("N", "N"), (-1, -1), (None, None)])
def test_sizes_that_only_look_equal(dims):
    model = parse("""g (float[1,1] x) => (int64[1] y)
        { a = Shape<end = 1>(x) b = Shape<start = 1>(x) y = Sub(a, b) }""")
    model.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("x", 1, dims))
    assert same(*shape_of(named(edit(model), "x"))) is None
    assert run(tidied(model), x=floats(5, 2)) == [3]


def test_a_placeholder_name_joins_no_two_inputs():
    editor = edit('g (float["None",N] a, float["None",N] b) => (float[?,?] y) { y = Add(a, b) }')
    a, b = shape_of(named(editor, "a")), shape_of(named(editor, "b"))
    assert list(map(same, a, b)) == [None, True]


def test_declared_inner_and_output_shapes_are_not_believed():
    text = """g (float[N,3] x) => (float[1,3] y, int64[2] a, int64[2] b) <float[1,3] r>
        { r = Relu(x) y = Neg(r) a = Shape(r) b = Shape(y) }"""
    model = tidied(text)
    assert_same_results(parse(text), model, x=floats(4, 3))
    assert list(model.graph.output) == list(parse(text).graph.output)


def test_an_unknown_op_keeps_its_declared_type_and_an_undeclared_one_gives_no_shape():
    editor = edit("""<ir_version: 8, opset_import: ["" : 17, "mine" : 1]>
        g (float[N] x) => (float[N] y) <float[N, 7] r> {
          r = mine.Op(x) s = mine.Op(r) y = Neg(s) }""")
    assert shape_of(named(editor, "y")) is None
    assert named(editor, "r").dtype == ir.DataType.FLOAT
    assert named(editor, "r").shape == ["N", 7]


def test_an_overridable_shape_is_not_followed():
    editor = edit("""g (float[6] x, int64[2] s) => (float[?,?] y) <int64[2] s = {2, 3}>
        { y = Reshape(x, s) }""")
    assert shape_text(editor, "y") == "[?, ?]"


def test_loop_carried_shapes_may_vary():
    text = """g (float[1,3] x, int64 n) => (float[?,3] y, float[1,3] z, int64[?,2] seen) {
      y, z, seen = Loop(n, , x, x) <body = b (int64 i, bool c, float[1,3] grows, float[1,3] stays)
          => (bool more, float[?,3] longer, float[1,3] next, int64[2] shape) {
        more = Identity(c)
        longer = Concat<axis = 0>(grows, stays)
        next = Neg(stays)
        shape = Shape(grows)
      }>
    }"""
    editor = edit(text)
    shapes = [shape_text(editor, name) for name in ("grows", "stays", "y", "z", "seen")]
    assert shapes == ["[?, 3]", "[1, 3]", "[?, 3]", "[1, 3]", "[?, 2]"]
    assert_same_results(parse(text), tidied(text), x=floats(1, 3), n=np.array(3))


def test_an_if_gives_what_its_branches_share():
    editor = edit("""g (float[N,3] x, bool c) => (float[?,?] y) {
      y = If(c) <then_branch = a () => (float[?,?] t) { t = Neg(x) },
                 else_branch = b () => (float[?,?] e) { e = Concat<axis = 1>(x, x) }>
    }""")
    assert shape_text(editor, "y") == "[N, ?]"


def test_each_call_has_its_own_attributes_and_unknowns():
    editor = edit("""<ir_version: 8, opset_import: ["" : 17, "local" : 1]>
        g (float[2,3] x, float[2,3] z) => (float[?,?] a, float[?,?] b, int64[?,?] c, int64[?,?] d) {
          a = local.Turn<order = [1, 0]>(x)
          b = local.Turn(x)
          c = local.Find(x)
          d = local.Find(z)
        }
        <domain: "local", opset_import: ["" : 17]>
        Turn <order: ints = [0, 1]> (p) => (q) { q = Transpose<perm: ints = @order>(p) }
        <domain: "local", opset_import: ["" : 17]>
        Find (v) => (w) { w = NonZero(v) }""")
    assert [shape_text(editor, name) for name in "abpq"] == ["[3, 2]", "[2, 3]", "[2, 3]", "None"]
    assert named(editor, "q").dtype == ir.DataType.FLOAT
    assert same(shape_of(named(editor, "c"))[1], shape_of(named(editor, "d"))[1]) is None


def test_sizes_that_onnx_reads_as_zero():
    text = """g (float[B,H,S,8] q, float[B,H,T,8] k) => (float[?,?,?,?] y, float[?,?,?,?] scores)
        { y, , , scores = Attention(q, k, k) }"""
    editor = edit(text, opset=23)
    assert shape_text(editor, "y") == "[B, H, S, 8]"
    assert shape_text(editor, "scores") == "[B, H, S, T]"


def test_a_slope_or_a_mask_decides_a_dynamic_size_that_may_stretch_to_it():
    text = """g (float[2,N] x, float[1,3] slope, float[B,1,S,8] q, float[2,1,1,S] mask)
        => (float[?,?] y, float[?,?,?,?] z) { y = PRelu(x, slope)  z = Attention(q, q, q, mask) }"""
    editor = edit(text, opset=23)
    assert [shape_text(editor, name) for name in "yz"] == ["[2, 3]", "[2, 1, S, 8]"]


def test_shapes_pass_through_the_quantizers_own_ops():
    editor = edit("""<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1]>
        g (uint8[N,4,5,5] x) => (uint8[?,?] y) <float s = {0.1}, uint8 z = {3}> {
          a = com.microsoft.QLinearAdd(x, s, z, x, s, z, s, z)
          c = com.microsoft.QLinearConcat<axis = 1>(s, z, a, s, z, x, s, z)
          p = com.microsoft.QLinearGlobalAveragePool<channels_last = 0>(c, s, z, s, z)
          y = Flatten(p)
        }""")
    assert shape_text(editor, "y") == "[N, 8]"


def test_a_second_editor_keeps_the_same_unknowns():
    editor = edit("g (float[3] x) => (int64[1,?] y) { y = NonZero(x) }")
    before = shape_of(named(editor, "y"))
    assert shape_of(named(Editor(editor.model), "y")) == before


def check_against_runtime(body, constants, opset, length):
    """Each size inferred for `y`, from a static or a named length, is the one that it has."""
    text = f"g (float[1,1,L] x) => (float[?,?,?] y) <{constants}> {{ {body} }}"
    try:
        (y,) = run(parse(text, opset), x=floats(1, 1, length))
    except Exception:
        return
    for dim in ("L", length):
        shape = shape_of(named(edit(text.replace("1,L]", f"1,{dim}]"), opset), "y"))
        for size, actual in zip(shape or y.shape, y.shape, strict=True):
            assert size_at(size, {"L": length}) in (actual, None), (dim, shape)


@settings(max_examples=400)
@given(st.data())
def test_window_shapes_agree_with_onnx_runtime(data):
    op = data.draw(st.sampled_from(["MaxPool", "AveragePool", "LpPool", "Conv", "ConvTranspose"]))
    kernel, stride, dilation = (data.draw(st.integers(1, top)) for top in (4, 4, 2))
    pads = [data.draw(st.integers(0, kernel - 1)) for _ in range(2)]
    mode = data.draw(st.sampled_from(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    attributes = f"kernel_shape = [{kernel}], strides = [{stride}], dilations = [{dilation}], "
    attributes += f"pads = {pads}" if mode == "NOTSET" else f'auto_pad = "{mode}"'
    if op.endswith("Pool"):
        body = f"y = {op}<{attributes}, ceil_mode = {data.draw(st.integers(0, 1))}>(x)"
    else:
        body = f"y = {op}<{attributes}>(x, w)"
    weight = f"float[1,1,{kernel}] w = {{{', '.join('1' * kernel)}}}"
    opset, length = data.draw(st.sampled_from([19, 22])), data.draw(st.integers(1, 11))
    check_against_runtime(body, weight, opset, length)


BOUNDS = st.integers(-9, 9) | st.sampled_from([2**63 - 1, -(2**63) + 1, 2**31 - 1, -(2**31)])


@settings(max_examples=300)
@given(BOUNDS, BOUNDS, st.sampled_from([1, 1, 2, 3, -1, -2]), st.integers(0, 6))
def test_slices_agree_with_onnx_runtime(start, end, step, length):
    values = {"a": start, "b": end, "axis": 2, "step": step}
    constants = ", ".join(f"int64[1] {name} = {{{value}}}" for name, value in values.items())
    check_against_runtime("y = Slice(x, a, b, axis, step)", constants, 18, length)
    text = f"""g (float[2,3,4] x) => (int64[?] y) <{constants}, int64[1] first = {{0}}>
        {{ s = Shape(x) y = Slice(s, a, b, first, step) }}"""
    elements = elements_of(named(edit(text), "y"))
    assert elements in (None, run(parse(text), x=floats(2, 3, 4))[0].tolist())


@settings(max_examples=100)
@given(st.sampled_from([0.1, 0.3, 0.5, 0.6, 0.7, 1.1, 1.3, 2.0, 3.0]), st.integers(1, 40))
def test_resizes_agree_with_onnx_runtime(scale, length):
    scales = f"float[3] scales = {{1.0, 1.0, {scale}}}"
    check_against_runtime("y = Resize(x, , scales)", scales, 18, length)


def test_sizes_are_padded_with_zeros():
    editor = edit("""g (float[B, 3] x) => (int64[4] y) <int64[2] pads = {1, 1}>
        { s = Shape(x) y = Pad(s, pads) }""")
    assert str(elements_of(named(editor, "y"))) == "[0, B, 3, 0]"
