import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from rewrite.engine.graph.symbols import Symbol, broadcast, maximum, minimum, nonnegative, same
from tests.graphs import size_at

N, M = Symbol.named("N"), Symbol.named("M")
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (operator.floordiv, operator.floordiv),
    (operator.mod, operator.mod),
    (minimum, min),
    (maximum, max),
]
trees = st.recursive(
    st.sampled_from(["N", "M"]) | st.integers(-4, 6),
    lambda inner: st.tuples(st.sampled_from(OPERATIONS), inner, inner),
    max_leaves=7,
)


def compute(tree, leaves, which):
    if isinstance(tree, tuple):
        return tree[0][which](compute(tree[1], leaves, which), compute(tree[2], leaves, which))
    return leaves.get(tree, tree)


@settings(max_examples=400)
@given(trees, trees, st.integers(0, 7), st.integers(0, 7))
def test_symbolic_arithmetic_agrees_with_integers(first, second, n, m):
    sizes = {"N": n, "M": m}
    try:
        a, b = (compute(tree, sizes, 1) for tree in (first, second))
    except ZeroDivisionError:
        return
    x, y = (compute(tree, {"N": N, "M": M}, 0) for tree in (first, second))
    assert size_at(x, sizes) in (a, None)
    assert a >= 0 or not nonnegative(x)
    assert same(x, y) in (None, a == b)


def test_equal_polynomials_are_one_symbol():
    assert (N + 1) * (N - 1) == N * N - 1
    assert hash(N * M) == hash(M * N)
    assert N * M * 12 // (M * 4) == 3 * N
    assert N - N == 0
    assert str(2 * N * M - 3) == "2*M*N - 3"


def test_unknown_sizes_are_never_equal():
    assert same(N, M) is None
    assert same(Symbol.fresh(), Symbol.fresh()) is None
    assert same(N, 0) is None
    assert same(N, -1) is False
    assert same(N + 1, N) is False


def test_a_name_is_not_read_as_an_expression():
    assert Symbol.named("N + 1") != N + 1
    assert Symbol.named("N'*'M") != N * M


def test_broadcasting():
    assert broadcast(N, 1) == N
    assert broadcast(N, 4) == 4
    assert broadcast(N, M) not in (N, M)
    assert broadcast(broadcast(N, M), N) == broadcast(M, N)
    assert broadcast(N, minimum(N, 512)) == N


def test_expressions_stay_small():
    size = N
    for _ in range(2000):
        size = (size * size + M) // 3
    assert len(str(size)) < 2000
