"""Matrix products, attention and recurrent layers."""

from onnx_ir import DataType

from rewrite.engine.fuzz.ops.elementwise import FLAG, broadcast, fits_into, one_element
from rewrite.engine.fuzz.ops.layout import equal_products
from rewrite.engine.fuzz.ops.table import Op, constrains
from rewrite.engine.fuzz.ops.windows import QLINEAR_ROLES, qlinear_grids
from rewrite.engine.fuzz.sketch import ABSENT, Value
from rewrite.engine.fuzz.solver import Variable, check

_POSITIVE = range(1, 1 << 16)


def _summed(op: Op, left: Variable, right: Variable) -> None:
    left.set(right)
    if op.name not in ("MatMul", "Gemm"):  # with no terms, ONNX Runtime leaves the result unwritten
        left.within(range(1, 1 << 24))


def _product(op: Op, a: Value, b: Value) -> None:
    left = op.pick(a.rank.within(range(1, 7)), {1: 1.0, 2: 4.0, 3: 2.5, 4: 1.2})
    right = op.pick(b.rank.within(range(1, 7)), {1: 1.0, 3: 1.0, 4: 0.4, left: 2.0, 2: 4.0})
    _summed(op, a.dim(-1), b.dim(-min(right, 2)))
    batch = max(left, right, 2) - 2
    kept = [*a.dims()[-2:-1], *b.dims()[1:][-1:]]
    op.y.has(*map(op.y.dim, range(batch)), *kept)
    broadcast(op, [a.dims()[:-2], b.dims()[:-2]], op.y.dims()[:batch])


@constrains("MatMul")
def _matmul(op: Op) -> None:
    _product(op, op.x, op.required(1))


@constrains(
    "MatMulInteger", roles={0: "quantized", 1: "quantized", 2: "zero point", 3: "zero point"}
)
def _matmul_integer(op: Op) -> None:
    b = op.required(1)
    _product(op, op.x, b)
    for zero in op.given(2):
        one_element(op, zero)
    for zero in op.given(3):
        if b.rank.get() == 2 and op.decide("per column", {False: 2.0, True: 1.0}):
            zero.has(b.dim(1))
        else:
            one_element(op, zero)


@constrains("QLinearMatMul", roles=QLINEAR_ROLES)
def _qlinear_matmul(op: Op) -> None:
    b = op.required(3)
    op.y.dtype.set(op.x.dtype)
    _product(op, op.x, b)
    qlinear_grids(op, b.dim(-1))
    check(b.rank.get() == 2 or op.required(4).size() == 1)


def multiply_matrices(op: Op, a: Value, b: Value) -> None:
    for matrix in (a, b, op.y):
        matrix.rank.set(2)
    flip_a, flip_b = int(bool(op.get("transA"))), int(bool(op.get("transB")))
    _summed(op, a.dim(1 - flip_a), b.dim(flip_b))
    op.y.has(a.dim(flip_a), b.dim(1 - flip_b))


@constrains("Gemm", roles={2: "addend"}, transA={0: 2.0, 1: 1.0}, transB=FLAG)
def _gemm(op: Op) -> None:
    multiply_matrices(op, op.x, op.required(1))
    for addend in op.given(2):
        fits_into(op, addend, op.y.dims())


_EQUATIONS = (
    *("ij->ji", "ij->i", "ii->i", "ijk->ikj", "i,i->", "i,j->ij", "ij,jk->ik", "ij,kj->ik"),
    *("ij,ij->ij", "bij,bjk->bik", "bij,jk->bik", "bhid,bhjd->bhij", "ij,jk,kl->il"),
)


@constrains("Einsum", equation=_EQUATIONS)
def _einsum(op: Op) -> None:
    operands, arrow, result = op.get("equation").replace(" ", "").partition("->")
    terms = [*operands.split(","), result]
    check(arrow and len(terms) == len(op.inputs) + 1 and "." not in operands)
    sizes: dict[str, Variable] = {}
    for term, value in zip(terms, [*op.given(), op.y], strict=True):
        value.has(*(sizes.setdefault(letter, value.dim(axis)) for axis, letter in enumerate(term)))


@constrains("Attention", is_causal={0: 3.0, 1: 1.0})
def _attention(op: Op) -> None:
    q, k, v = op.x, op.required(1), op.required(2)
    check(not op.given(4, 5, 6) and len(op.outputs) == 1)
    for value in (k, v, op.y):
        value.dtype.set(q.dtype)
        value.rank.set(q.rank)
        value.dim(0).set(q.dim(0))

    def size(name: str) -> Variable:
        return op.sketch.solver.variable((*op.key, name), op.sketch.mixed((1, 2, 3)), _POSITIVE)

    heads, shared, queries, keys, depth, width = map(size, ("H", "G", "S", "T", "E", "V"))
    op.post(equal_products, op, [shared, size("H / G")], [heads])
    layouts = [(q, heads, queries, depth), (k, shared, keys, depth), (v, shared, keys, width)]
    split = op.pick(q.rank.within((3, 4)), (3, 4)) == 4
    op.scalar("q_num_heads").set(ABSENT if split else heads)
    op.scalar("kv_num_heads").set(ABSENT if split else shared)
    for value, count, length, each in [*layouts, (op.y, heads, queries, width)]:
        if split:
            value.has(q.dim(0), count, length, each)
        else:
            value.dim(1).set(length)
            op.post(equal_products, op, [count, each], [value.dim(2)])
    for mask in op.given(3):
        check(mask.dtype.get() in (q.dtype.get(), DataType.BOOL))
        mask.rank.within(range(2, 5))
        op.post(fits_into, op, mask, [q.dim(0), heads, queries, keys])
        mask.dim(-2).set(queries)
        mask.dim(-1).set(keys)


@constrains(
    *("LSTM", "GRU", "RNN"),
    outputs=(1, 2),
    hidden_size=(1, 2, 3),
    direction={"forward": 2.0, "reverse": 1.0, "bidirectional": 1.0},
    linear_before_reset=FLAG,
)
def _recurrent(op: Op) -> None:
    check(not op.input(4))
    hidden = op.scalar("hidden_size").within(_POSITIVE).get()
    ways = 2 if op.get("direction") == "bidirectional" else 1
    gates = hidden * {"LSTM": 4, "GRU": 3, "RNN": 1}[op.name]
    op.x.rank.set(3)
    steps, batch, features = (size.within(_POSITIVE) for size in op.x.dims())
    op.required(1).has(ways, gates, features)
    op.required(2).has(ways, gates, hidden)
    for bias in op.given(3):
        bias.has(ways, 2 * gates)
    for peepholes in op.given(7):
        peepholes.has(ways, 3 * hidden)
    op.y.has(steps, ways, batch, hidden)
    for state in (*op.given(5, 6), *op.outputs[1:]):
        state.has(ways, batch, hidden)
