import numpy as np
import pytest

from rewrite.engine.language.rule import Tolerance
from rewrite.engine.verify.comparison import Broken, Comparison, Holds, Void
from rewrite.engine.verify.contracts import lopsided
from rewrite.engine.verify.oracle import CannotRun, Oracle
from tests.support import parse

CONSTANTS = (
    "<float three = {3}, float third = {0.33333334}, float rough = {0.3333}, float two = {2},"
    " float one = {1}, float zero = {0}, float tenth = {0.1}, float step = {0.5}>"
)


def check(contract, old, new, x, result="float", dtype="float"):
    def oracle(body):
        return Oracle(parse(f"g ({dtype}[N] x) => ({result}[M] y) {CONSTANTS} {{ {body} }}"))

    feed = {"x": np.array(x, {"float": np.float32, "float16": np.float16}[dtype])}
    return Comparison(oracle(old), oracle(new), contract).check(feed)


def test_exact_allows_nan_and_the_other_zero():
    x = [np.nan, np.inf, -0.0]
    assert check("exact", "y = Add(x, zero)", "y = Identity(x)", x) == Holds()


def test_exact_tells_nan_from_a_number():
    finding = check("exact", "y = Sub(x, x)", "y = Sign(x)", [0, np.inf])
    assert finding == Broken("y[1] was nan and becomes 1.0")


@pytest.mark.parametrize(
    ("contract", "factor", "expected"),
    [
        ("exact", "third", Broken),
        ("rounding", "third", Holds),
        ("rounding", "rough", Broken),
        (Tolerance(1e-3, 0), "rough", Holds),
        (Tolerance(1e-5, 0), "rough", Broken),
        (Tolerance(0, 0.01), "rough", Holds),
    ],
)
def test_a_reciprocal(contract, factor, expected):
    finding = check(contract, "y = Div(x, three)", f"y = Mul(x, {factor})", range(20))
    assert isinstance(finding, expected)


@pytest.mark.parametrize(
    ("contract", "factor", "expected"),
    [("exact", "third", Broken), ("rounding", "third", Holds), ("rounding", "rough", Broken)],
)
def test_values_are_followed_through_a_sequence(contract, factor, expected):
    old = """twice = Concat<axis = 0>(x, x)  parts = SequenceConstruct(twice, x)
        last = Constant<value_int = 1>()  part = SequenceAt(parts, last)  y = Div(part, three)"""
    assert isinstance(check(contract, old, f"y = Mul(x, {factor})", range(20)), expected)


def test_rounding_allows_what_cancellation_explains():
    old, new = "y = Sub(x, one)", "a = Mul(x, tenth) b = Sub(a, tenth) y = Div(b, tenth)"
    x = 1 + np.arange(200) * 2.0**-23
    assert check("rounding", old, new, x) == Holds()
    assert isinstance(check("exact", old, new, x), Broken)


@pytest.mark.parametrize(("x", "expected"), [(np.finfo("f").max, Holds), (3e38, Broken)])
def test_only_the_largest_numbers_may_round_to_infinity(x, expected):
    new = "a = Mul(x, two) y = Div(a, two)"
    assert isinstance(check("rounding", "y = Identity(x)", new, [x]), expected)


def test_a_large_element_does_not_hide_the_error_of_a_small_one():
    new = "a = Sub(third, rough) y = Add(x, a)"
    assert isinstance(check("rounding", "y = Identity(x)", new, [1e3, 1e-3]), Broken)


def test_a_power_of_a_negative_base_is_still_judged():
    assert isinstance(check("rounding", "y = Pow(x, two)", "y = Abs(x)", [-3]), Broken)


@pytest.mark.parametrize("old", ["y = Log(x)", "a = Div(one, x) y = Div(one, a)"])
def test_rounding_promises_nothing_where_the_original_overflows(old):
    assert isinstance(check("rounding", old, "y = Add(x, one)", [0]), Void)


def test_an_approximate_kernel_is_no_fault_of_the_rule():
    old = "n = Neg(x) e = Exp(n) d = Add(e, one) y = Div(one, d)"
    assert not isinstance(check("rounding", old, "y = Sigmoid(x)", [-30, -17, -12]), Broken)


def test_a_session_that_skips_float16_roundings_is_no_fault_of_the_rule():
    old, new = "a = Mul(x, x) y = Sub(a, x)", "a = Mul(x, x) b = Transpose(a) y = Sub(b, x)"
    finding = check("exact", old, new, np.linspace(0.9, 1.1, 50), "float16", "float16")
    assert not isinstance(finding, Broken)


def test_another_shape_breaks_every_contract():
    finding = check(Tolerance(1, 1), "y = Identity(x)", "y = Concat<axis = 0>(x, x)", [1])
    assert finding == Broken("y had shape [1] and gets [2]")


@pytest.mark.parametrize("tail", ["y = Identity(q)", "y = DequantizeLinear(q, step)"])
def test_quantized_counts_single_steps_and_refuses_two(tail):
    def shifted(op, by):
        old = f"q = QuantizeLinear(x, step) {tail}"
        new = f"a = {op}(x, {by}) q = QuantizeLinear(a, step) {tail}"
        return check("quantized", old, new, [3, 4], "uint8" if "Identity" in tail else "float")

    assert shifted("Add", "step") == Holds(up=2)
    assert shifted("Sub", "step") == Holds(down=2)
    assert isinstance(shifted("Add", "one"), Broken)


def test_lopsided():
    assert lopsided(5, 5) == 1
    assert lopsided(10, 0) == pytest.approx(2 / 1024)


def test_a_missing_kernel_is_told_from_an_invalid_model():
    with pytest.raises(CannotRun) as valid:
        Oracle(parse("g (double[1] x) => (double[1] y) { y = Erf(x) }"))
    with pytest.raises(CannotRun) as invalid:
        Oracle(parse("g (bool[1] x) => (bool[1] y) { y = Erf(x) }"))
    assert valid.value.lacks_kernel
    assert not invalid.value.lacks_kernel


@pytest.mark.parametrize(("addend", "expected"), [("b", Holds), ("off", Broken)])
def test_an_original_in_doubles_has_an_error_of_its_own(addend, expected):
    def oracle(body):
        constants = "<double a = {-6.944730356764187}, double[2] b = {0, 1.001}"
        constants += ", double[2] off = {0, 1.0010000001}>"
        return Oracle(
            parse(f"g (double x) => (double[2] y) {constants} {{ {body} y = Softmax(t) }}")
        )

    old, new = oracle("s = Add(x, a) t = Add(s, b)"), oracle(f"s = Add(a, {addend}) t = Add(x, s)")
    findings = [Comparison(old, new, "rounding").check({"x": np.array(-x)}) for x in (40.0, 1e3)]
    assert all(isinstance(finding, expected) for finding in findings)


def test_an_error_gives_its_cause_and_no_source_file():
    model = parse("g (float[N] x) => (float[2] y) <int64[1] s = {2}> { y = Reshape(x, s) }")
    with pytest.raises(CannotRun, match="cannot be reshaped") as caught:
        Oracle(model).run({"x": np.zeros(3, np.float32)})
    assert "reshape_helper" not in str(caught.value)


def test_what_a_max_pool_makes_of_nan_refutes_nothing():
    def oracle(body):
        return Oracle(parse(f"g (float[1, 1, 3] x) => (float[1, 1, 2] y) {{ {body} }}"))

    old = oracle("t, where = MaxPool<kernel_shape = [2]>(x) y = Relu(t)")
    new = oracle("t = Relu(x) y = MaxPool<kernel_shape = [2]>(t)")
    feed = {"x": np.array([[[1, np.nan, 1]]], np.float32)}
    assert not isinstance(Comparison(old, new, "exact").check(feed), Broken)


@pytest.mark.parametrize(("shift", "expected"), [(1000, Void), (1024, Broken)])
def test_digits_that_both_norms_lose_are_excused_and_a_wrong_shift_is_not(shift, expected):
    def oracle(scale, shift, factor):
        return Oracle(
            parse(f"""g (float[1,1,1] x) => (float[1,1,1] y)
            <float[1] s = {{{scale}}}, float[1] b = {{{shift}}}, float c = {{{factor}}}>
            {{ n = InstanceNormalization<epsilon = 0.0066>(x, s, b) y = Mul(n, c) }}""")
        )

    comparison = Comparison(oracle(1000, 1, 1000), oracle(1000000, shift, 1), "rounding")
    assert isinstance(comparison.check({"x": np.full((1, 1, 1), -1000, np.float32)}), expected)


def test_an_excuse_is_needed_only_for_the_elements_in_dispute():
    """The kernels differ in the last row, and float64 itself rounds in the first."""
    graph = "g (float[2, 2] x) => (float[2, 2] y) <int64[1] a = {1}> "
    bodies = "{t = ReduceLogSumExp(x, a) y = Sub(x, t)}", "{y = LogSoftmax(x)}"
    comparison = Comparison(*(Oracle(parse(graph + each)) for each in bodies), "rounding")
    feed = {"x": np.float32([[43.633804, 8.31067], [0, -7.19]])}
    (want,) = comparison.original.run(feed)
    got = want + np.float32([[0, 0], [5e-6, 0]])
    assert isinstance(comparison.check(feed, [want], [got]), Void)
