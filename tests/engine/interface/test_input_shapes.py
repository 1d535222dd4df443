import numpy as np
import onnx
import pytest

import rewrite
from tests.engine.placement.kit import graph
from tests.graphs import floats, run
from tests.support import ops, parse

DYNAMIC = (
    "g (float[N,3] x) => (float[M,3] y, int64[2] s) { y = Concat<axis = 0>(x, x) s = Shape(y) }"
)


def sizes(value):
    return [dim.dim_param or dim.dim_value or None for dim in value.type.tensor_type.shape.dim]


def shaped(model, shape, rules=()):
    result = rewrite.apply(model, rules, input_shapes={"x": shape})
    onnx.checker.check_model(result.model, full_check=True)
    assert not result.warnings
    return result.model


def ints(*numbers):
    return f"Constant<value = int64[{len(numbers)}] {{{', '.join(map(str, numbers))}}}>()"


def model_of(shape, rank, body, opset=18, **weights):
    dims = ",".join("?" * rank)
    return graph(f"g (float{list(shape)} x) => (float[{dims}] y) {{ {body} }}", opset, **weights)


def test_fixed_sizes_reach_the_outputs():
    model = shaped(parse(DYNAMIC), [4, "_"], ["fold"])
    assert ops(model) == ["Concat", "Constant"] and sizes(model.graph.output[0]) == [8, 3]


@pytest.mark.parametrize(
    ("declared", "wanted", "result"),
    [
        ("N,3", ["batch", "_"], ["batch", 3]),
        ("1,3", ["batch", "_"], ["batch", 3]),
        ("N,3", ["_", 5], ["N", 5]),
        ("2,3", [None, "?"], [None, None]),
    ],
)
def test_named_kept_and_changed_sizes(declared, wanted, result):
    model = shaped(
        parse(f"g (float[{declared}] x) => (float[{declared}] y) {{y = Neg(x)}}"), wanted
    )
    assert sizes(model.graph.input[0]) == sizes(model.graph.output[0]) == result


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ({"X": [1, 3]}, "no input 'X'; did you mean 'x'"),
        ({"x": [3]}, r"declares \[N,3\], which has another rank"),
        ({"x": [-1, 3]}, "negative"),
        ({"x": ["a b", 3]}, "'a b' is no number, name"),
    ],
)
def test_shapes_that_do_not_fit(shapes, cause):
    with pytest.raises(rewrite.RewriteError, match=cause):
        rewrite.apply(parse(DYNAMIC), input_shapes=shapes)


def baked(n):
    """As exported at a batch of `n`: the input's shape, the output's rank, the nodes."""
    rows = ", ".join(str(row * 6 + at) for row in range(n) for at in (5, 0, 2))
    return {
        "flatten": ((n, 4, 3), 2, f"s = {ints(n, -1)} r = Reshape(x, s) y = MatMul(r, w)"),
        "merged-heads": (
            (n, 5, 12),
            3,
            f"""t = Transpose<perm = [1, 0, 2]>(x)  a = {ints(5 * n, 12)}  f = Reshape(t, a)
            m = MatMul(f, w)  b = {ints(5, n, 12)}  u = Reshape(m, b)
            c = {ints(5, 3 * n, 4)}  h = Reshape<allowzero = 1>(u, c)  p = Softmax<axis = 0>(h)
            v = Reshape(p, b)  y = Transpose<perm = [1, 0, 2]>(v)""",
        ),
        "windows": (
            (n, 4, 6),
            3,
            f"""a = {ints(-1, 2, 6)}  r = Reshape(x, a)  p = Softmax<axis = 1>(r)
            b = {ints(n, -1, 3)}  y = Reshape(p, b)""",
        ),
        "class-token": (
            (n, 3, 12),
            3,
            f"s = {ints(n, 1, 1)}  t = Expand(token, s)  y = Concat<axis = 1>(t, x)",
        ),
        "fill": ((n, 12), 2, f"s = {ints(n, 1)} t = Tile(row, s) e = Expand(x, s) y = Add(e, t)"),
        "slice": ((n, 6), 2, f"a = {ints(0, 1)}  b = {ints(n, 4)}  y = Slice(x, a, b)"),
        "resize": ((n, 1, 2, 2), 4, f"s = {ints(n, 1, 4, 3)}  y = Resize(x, , , s)"),
        "picks": (
            (n, 6),
            2,
            f"""a = {ints(-1)}  f = Reshape(x, a)
            i = Constant<value = int64[{n},3] {{{rows}}}>()  y = Gather(f, i)""",
        ),
        "units": (
            (n, 6),
            4,
            f"a = {ints(-1)}  f = Reshape(x, a)  b = {ints(n, 1, 1, 6)}  y = Reshape(f, b)",
        ),
        "state": (
            (n, 3, 12),
            2,
            f"""t = Transpose<perm = [1, 0, 2]>(x)  s = {ints(1, n, 4)}  z = ConstantOfShape(s)
            all, h = RNN<hidden_size = 4>(t, gate, again, , , z)  r = {ints(n, 4)}
            y = Reshape(h, r)""",
        ),
        "loop": (
            (n, 12),
            2,
            f"""three = Constant<value_int = 3>()
            y = Loop(three, , x) <body = b (int64 i, bool go, float[{n},12] v)
              => (bool on, float[{n},12] out) {{
              on = Identity(go)  a = {ints(n, 3, 4)}  r = Reshape(v, a)  p = Softmax(r)
              c = {ints(n, 12)}  f = Reshape(p, c)  out = Add(f, x) }}>""",
        ),
        "branch": (
            (n, 12),
            3,
            f"""yes = Constant<value = bool {{1}}>()  y = If(yes) <
            then_branch = t () => (float[{n},3,4] a) {{ s = {ints(n, 3, 4)}  a = Reshape(x, s) }},
            else_branch = e () => (float[{n},3,4] b) {{ u = {ints(n, 3, -1)}  b = Reshape(x, u) }}>
            """,
        ),
    }


WEIGHTS = {
    "w": (12, 12),
    "token": (1, 1, 12),
    "row": (1, 12),
    "gate": (1, 4, 12),
    "again": (1, 4, 4),
}


def assert_treats_each_row_alike(before, after, shape, times=4):
    x = floats(shape[0] * times, *shape[1:])
    want = np.concatenate([run(before, x=rows)[0] for rows in np.split(x, times)])
    np.testing.assert_allclose(run(after, x=x)[0], want, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("old", "new"), [(1, "n"), (2, "batch"), (1, 4), (2, 8)])
@pytest.mark.parametrize("kind", baked(1))
def test_a_baked_batch_size_is_mended(kind, old, new):
    shape, rank, body = baked(old)[kind]
    before = model_of(shape, rank, body, **WEIGHTS)
    after = shaped(before, [new, *shape[1:]], ["fold"] if old == 1 else [])
    assert_treats_each_row_alike(before, after, shape)


def test_a_batch_is_freed_beside_a_dynamic_length_in_a_function_of_an_old_opset():
    before = parse(f"""<ir_version: 8, opset_import: ["" : 9, "my" : 1]>
        g (float[1,L,6] x) => (float[1,L,2,3] y) {{ y = my.Heads(x) }}
        <domain: "my", opset_import: ["" : 9]> Heads (v) => (out) {{
          c = Slice<starts = [0], ends = [1]>(v)  s = Shape(c)  one = {ints(1)}  l = Gather(s, one)
          h = {ints(-1, 3)}  t = Concat<axis = 0>(one, l, h)  out = Reshape(c, t) }}""")
    after = shaped(before, ["batch", "_", "_"])
    assert sizes(after.graph.output[0]) == ["batch", "L", 2, 3]
    assert_treats_each_row_alike(before, after, (1, 7, 6))


@pytest.mark.parametrize("shape", [["n", "_", "h", "w"], [2, "_", 6, 10]])
def test_image_sizes_are_merged_and_found_again(shape):
    def made(n, h, w):
        body = f"""a = {ints(n, 3, h * w)}  r = Reshape(x, a)  p = Softmax(r)
            b = {ints(n, 3, h // 2, 2, w)}  u = Reshape(p, b)  m = ReduceMax<axes = [3]>(u)
            c = {ints(n, 3, h // 2, w)}  v = Reshape(m, c)
            s = {ints(n, 3, h, w)}  y = Resize(v, , , s)"""
        return model_of((n, 3, h, w), 4, body, 17)

    x = floats(2, 3, 6, 10)
    np.testing.assert_array_equal(run(shaped(made(1, 4, 4), shape), x=x), run(made(2, 6, 10), x=x))


@pytest.mark.parametrize(
    ("shape", "wanted", "body", "cause"),
    [
        ((1, 12), (1, 8), "y = MatMul(x, w)", r"MatMul 'y' .* shapes \[1, 8\], \[12, 12\]"),
        ((12, 12), ("n", 12), "y = Add(x, w)", "Add 'y' .* 'w' is made for a size of 12"),
        ((1, 12), (1, 5), f"s = {ints(3, 4)} y = Reshape(x, s)", "'y' .* does not divide up"),
        ((1, 1, 3), ("n", 1, 3), f"a = {ints(0)} y = Squeeze(x, a)", "Squeeze 'y' prevents it"),
        ((1, 3), ("n", 3), "m = ReduceMean(x) y = Sub(x, m)", "ReduceMean 'm' .* no row for each"),
        (
            (1, 3),
            ("n", 3),
            "a = Neg(x)  z = Constant<value_int = 0>()  c = CumSum(a, z)  y = Exp(c)",
            "CumSum 'c' prevents it: it does not treat each row",
        ),
        ((1, 12), (1, 4), f"i = {ints(9)} y = Gather<axis = 1>(x, i)", "fails: .* Name:'y'"),
    ],
)
def test_the_node_that_prevents_a_change_is_named(shape, wanted, body, cause):
    with pytest.raises(rewrite.RewriteError, match=f"cannot change axis .*{cause}"):
        shaped(model_of(shape, 2, body, w=(12, 12)), wanted)


def test_rows_may_affect_each_other_along_what_is_no_batch():
    after = shaped(model_of((4, 3), 2, "y = Softmax<axis = 0>(x)"), ["points", 3])
    np.testing.assert_allclose(run(after, x=floats(9, 3))[0].sum(0), 1, rtol=1e-6)


def test_a_model_that_cannot_run_gets_a_warning_and_no_stale_shape():
    model = parse("""<ir_version: 10, opset_import: ["" : 18, "my" : 1]>
        g (float[1,2] x) => (float[1,2] y) <float[1,2] t> { t = my.Op(x)  y = Neg(t) }""")
    result = rewrite.apply(model, input_shapes={"x": ["n", 2]})
    assert "was not tried at its new sizes" in result.warnings[0]
    assert not any(
        1 in sizes(v) for v in (*result.model.graph.output, *result.model.graph.value_info)
    )


@pytest.mark.parametrize("op", ["Add", "MatMul", "Concat<axis = 1>"])
def test_dynamic_sizes_cannot_be_fixed_against_each_other(op):
    model = parse(f"g (float[A,B] x, float[C,D] u) => (float[?,?] y) {{ y = {op}(x, u) }}")
    assert rewrite.apply(model, input_shapes={"x": [3, 3], "u": [3, "_"]}).model
    with pytest.raises(rewrite.RewriteError, match=r"'u' as \[2,D\]: the .* 'y' prevents it"):
        rewrite.apply(model, input_shapes={"x": [3, 3], "u": [2, "_"]})
