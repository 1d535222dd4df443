"""Matrix products, and the recurrent layers that repeat them."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from rewrite.engine.fuzz.solver import Variable, check
from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.symbols import Size, product, same
from rewrite.engine.ops.call import (
    PRODUCT,
    Call,
    Partial,
    Trait,
    Undecided,
    count,
    floating,
    with_size,
)
from rewrite.engine.ops.drawing import (
    FLAG,
    MODEST,
    POSITIVE,
    SOME_AXES,
    broadcast_sizes,
    fits_into,
    one_element,
)
from rewrite.engine.ops.others import Inferred
from rewrite.engine.ops.quantization import QLINEAR_ROLES, qlinear_grids
from rewrite.engine.ops.reordering import Order, Reordered

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode
    from rewrite.engine.fuzz.sketch import Value


def _summed(op: DrawnNode, left: Variable, right: Variable) -> None:
    left.set(right)
    if op.name not in ("MatMul", "Gemm"):  # with no terms, ONNX Runtime leaves the result unwritten
        left.within(POSITIVE)


def _product(op: DrawnNode, a: Value, b: Value) -> None:
    left = op.pick(a.rank.within(SOME_AXES), {1: 1.0, 2: 4.0, 3: 2.5, 4: 1.2})
    right = op.pick(b.rank.within(SOME_AXES), {1: 1.0, 3: 1.0, 4: 0.4, left: 2.0, 2: 4.0})
    _summed(op, a.dim(-1), b.dim(-min(right, 2)))
    batch = max(left, right, 2) - 2
    kept = [*a.dims()[-2:-1], *b.dims()[1:][-1:]]
    op.y.has(*map(op.y.dim, range(batch)), *kept)
    broadcast_sizes(op, [a.dims()[:-2], b.dims()[:-2]], op.y.dims()[:batch])


class MatMul(Call, ops="MatMul"):
    traits = Trait.TRANSPOSABLE
    common = True
    passes = PRODUCT
    weights: ClassVar[int] = 1

    def summed(self) -> tuple[int, Size]:
        return -1, self.dims(self.weights)[-2:][0]

    def channel_axis(self) -> int:
        return -1

    def shapes(self) -> list[Partial]:
        a, b = self.dims(), self.dims(self.weights)
        self.require(a and b)
        self.equal(a[-1], b[-min(len(b), 2)])
        return [[*self.broadcast(a[:-2], b[:-2]), *a[-2:-1], *b[1:][-1:]]]

    def operations(self, results: int) -> int:
        return 2 * results * count(self.dims()[-1:])

    def values(self, a: Array, b: Array) -> Any:
        return a @ b

    def reordered(self, order: Order) -> Reordered:
        self.require(self.rank(self.weights) == 2)
        return self.leaving(order, [self.rank() - 1])

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        _product(op, op.x, op.required(1))


class MatMulInteger(MatMul, ops="MatMulInteger"):
    roles = {0: "quantized", 1: "quantized", 2: "zero point", 3: "zero point"}

    def shapes(self) -> list[Partial]:
        with suppress(Undecided):
            self.at_least(product(self.dims()[-1:]), 1)  # else the result is left unwritten
            self.single(2)
            for zero in self.given(3):
                b = self.dims(1)
                columns = b[-1:] if len(b) == 2 else with_size(b, len(b) - 2, 1)
                self.matches(zero, zero if zero in ((), (1,)) else columns)
        return super().shapes()

    def values(self, a: Array, b: Array, a_zero: Any = None, b_zero: Any = None) -> Any:
        return centred(a, a_zero) @ centred(b, b_zero)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        b = op.required(1)
        _product(op, op.x, b)
        for zero in op.given(2):
            one_element(op, zero)
        for zero in op.given(3):
            if b.rank.get() == 2 and op.decide("per column", {False: 2.0, True: 1.0}):
                zero.has(b.dim(1))
            else:
                one_element(op, zero)


def centred(x: Array, zero: Array | None) -> Array:
    """Integers less their zero point."""
    if zero is None:
        return x.astype(np.int32)
    result: Array = x.astype(np.int32) - (zero.reshape(()) if zero.size == 1 else zero)
    return result


class QLinearMatMul(MatMul, ops="QLinearMatMul"):
    traits = Trait.QUANTIZES
    weights = 3
    roles = QLINEAR_ROLES
    values = Call.values

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        b = op.required(3)
        op.y.dtype.set(op.x.dtype)
        _product(op, op.x, b)
        qlinear_grids(op, b.dim(-1))
        check(b.rank.get() == 2 or op.required(4).size() == 1)


def multiply_matrices(op: DrawnNode, a: Value, b: Value) -> None:
    for matrix in (a, b, op.y):
        matrix.rank.set(2)
    flip_a, flip_b = int(bool(op.get("transA"))), int(bool(op.get("transB")))
    _summed(op, a.dim(1 - flip_a), b.dim(flip_b))
    op.y.has(a.dim(flip_a), b.dim(1 - flip_b))


class Gemm(Call, ops="Gemm"):
    passes = PRODUCT
    weights: ClassVar[int] = 1
    roles = {2: "addend"}
    choices = {"transA": {0: 2.0, 1: 1.0}, "transB": FLAG}

    def summed(self) -> tuple[int, Size]:
        return int(not self["transA"]), self.dims(self.weights)[1 - self.channel_axis()]

    def channel_axis(self) -> int:
        return int(not self["transB"])

    def shapes(self) -> list[Partial]:
        a, b = self.dims(), self.dims(self.weights)
        self.require(len(a) == len(b) == 2)
        (rows, depth), (summed, columns) = (
            a[:: -1 if self["transA"] else 1],
            b[:: -1 if self["transB"] else 1],
        )
        self.equal(depth, summed)
        with suppress(Undecided):
            for addend in self.given(2 * self.weights):
                self.fits(addend, [rows, columns])
        return [[rows, columns]]

    def operations(self, results: int) -> int:
        return 2 * results * count(self.dims()[:1] if self["transA"] else self.dims()[-1:])

    def values(self, a: Array, b: Array, c: Array | None = None) -> Any:
        floating(a)
        y = self["alpha"] * ((a.T if self["transA"] else a) @ (b.T if self["transB"] else b))
        return y if c is None or not self["beta"] else y + self["beta"] * c

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        multiply_matrices(op, op.x, op.required(1))
        for addend in op.given(2):
            fits_into(op, addend, op.y.dims())


_EQUATIONS = (
    *("ij->ji", "ij->i", "ii->i", "ijk->ikj", "i,i->", "i,j->ij", "ij,jk->ik", "ij,kj->ik"),
    *("ij,ij->ij", "bij,bjk->bik", "bij,jk->bik", "bhid,bhjd->bhij", "ij,jk,kl->il"),
    *("ij,j->i", "i,ij->j", "jk,bij->bik", "ji,jk->ik", "bij,j->bij", "bij,bj->bi", "ij,jk->ki"),
    *("ji", "ii", "ij,jk", "jk,ki", "i,i", "ij,ij->", "ijk->ik", "ijk->ji", "ij->ij", "i"),
    *("iij->j", "ij,i->ij", "ij,ji->ij", "i,ij->ij"),
    *("...ij->...ji", "...ij,...jk->...ik", "...ij,jk->...ik", "...i,...i", "ij, jk -> ik"),
)


class Einsum(Call, ops="Einsum"):
    passes = PRODUCT
    choices = {"equation": _EQUATIONS}

    def labels(self) -> tuple[list[list[str]], list[str]]:
        """Of each operand's axes, and of the result's. Those of an ellipsis are numbers."""
        operands, arrow, result = self["equation"].replace(" ", "").partition("->")
        terms = operands.split(",")
        self.require(len(terms) == len(self.inputs), "its equation does not fit")
        spans = [self.rank(at) - len(term) + 3 for at, term in enumerate(terms) if "..." in term]
        self.require(len(set(spans)) <= 1, "its ellipses stand for different numbers of axes")
        batch = [str(axis) for axis in range(max(spans, default=0))]

        def spelt(term: str) -> list[str]:
            before, dots, after = term.partition("...")
            self.require(re.fullmatch("[a-zA-Z]*", before + after), "its equation does not fit")
            return [*before, *(batch if dots else ()), *after]

        once = sorted(
            letter for letter in operands if letter.isalpha() and operands.count(letter) == 1
        )
        self.require(
            arrow or "".join(once).islower() or not once, "runtimes order capitals differently"
        )
        self.require(not (arrow and batch) or "..." in result, "it sums over an ellipsis")
        return list(map(spelt, terms)), spelt(result) if arrow else [*batch, *once]

    def extents(self) -> dict[str, Size]:
        found: dict[str, Size] = {}
        for at, term in enumerate(self.labels()[0]):
            self.require(len(term) == self.rank(at), "its equation does not fit")
            for label, size in zip(term, self.dims(at), strict=True):
                first = found.setdefault(label, size)
                self.require(same(first, size) is not False, "it stretches a size of 1")
                found[label] = self.sizing.stretched(first, size)
        return found

    def shapes(self) -> list[Partial]:
        extents, result = self.extents(), self.labels()[1]
        self.require(len(set(result)) == len(result) and set(result) <= extents.keys())
        return [[extents[label] for label in result]]

    def operations(self, results: int) -> int:
        if len(self.inputs) < 2 or self.opacity():
            return super().operations(results)
        return 2 * max(results, count(self.extents().values()))

    def values(self, *operands: Array) -> Any:
        (terms, result), order = self.labels(), list(self.extents())
        pairs = ((x, list(map(order.index, term))) for x, term in zip(operands, terms, strict=True))
        return np.einsum(*(each for pair in pairs for each in pair), list(map(order.index, result)))

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        fitting = [each for each in _EQUATIONS if each.count(",") == len(op.inputs) - 1]
        equation = op.pick(op.scalar("equation"), fitting).replace(" ", "")
        operands, arrow, result = equation.partition("->")
        if not arrow:
            once = (
                letter for letter in operands if letter.isalpha() and operands.count(letter) == 1
            )
            result = "..." * ("..." in operands) + "".join(sorted(once))
        batch = "012"[: op.decide("batch axes", range(3))] if "..." in operands else ""
        terms = f"{operands},{result}".replace("...", batch).split(",")
        check(len(terms) == len(op.inputs) + 1)
        sizes: dict[str, Variable] = {}
        for term, value in zip(terms, [*op.given(), op.y], strict=True):
            value.has(
                *(sizes.setdefault(letter, value.dim(axis)) for axis, letter in enumerate(term))
            )


class Det(Inferred, ops="Det"):
    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.x.rank.within(SOME_AXES[1:])
        op.x.dim(-1).within(range(1, 34)).set(op.x.dim(-2))
        op.y.has(*op.x.dims()[:-2])


_ACTIVATIONS = {"Tanh": 2.0, "Sigmoid": 2.0, "Relu": 2.0, "Softsign": 1.0, "LeakyRelu": 1.0}
_ACTIVATIONS |= {"HardSigmoid": 1.0}


class Recurrent(Call, ops="LSTM GRU RNN"):
    passes = PRODUCT
    since = 7
    choices = {
        "hidden_size": (1, 2, 3),
        "direction": {"forward": 2.0, "reverse": 1.0, "bidirectional": 1.0},
        "linear_before_reset": FLAG,
    }
    output_counts = (1, 2, 3)

    def shapes(self) -> None:
        return None

    def operations(self, results: int) -> int:
        return 2 * count(self.dims()[:2]) * sum(map(count, self.given(1, 2)))

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        hidden = op.scalar("hidden_size").within(MODEST).get()
        ways = 2 if op.get("direction") == "bidirectional" else 1
        gates = hidden * {"LSTM": 4, "GRU": 3, "RNN": 1}[op.name]
        op.x.rank.set(3)
        steps, batch, features = (size.within(POSITIVE) for size in op.x.dims())
        steps.within(MODEST)
        op.required(1).has(ways, gates, features)
        op.required(2).has(ways, gates, hidden)
        for bias in op.given(3):
            bias.has(ways, 2 * gates)
        for peepholes in op.given(7):
            peepholes.has(ways, 3 * hidden)
        op.y.has(steps, ways, batch, hidden)
        for state in (*op.given(5, 6), *op.outputs[1:]):
            state.has(ways, batch, hidden)
        if op.name == "LSTM":
            op.offer("input_forget", {0: 4.0, 1: 1.0})
        count = ways * {"LSTM": 3, "GRU": 2, "RNN": 1}[op.name]
        if functions := op.stated_list("activations", [count]):
            functions.length.set(count)
            for function in functions.variables():
                op.pick(function, _ACTIVATIONS)
        for name in ("activation_alpha", "activation_beta"):
            factors = op.stated_list(name, [count] if functions else [])
            for factor in factors.variables() if factors else ():
                op.pick(factor, (0.25, 0.5, 1))
        for lengths in op.given(4):
            lengths.has(batch)
            op.keep_within(lengths, 1, steps.get())
