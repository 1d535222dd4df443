"""Elementwise functions of one tensor, activations among them."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir
from onnx.defs import OpSchema

from rewrite.engine.fuzz.solver import check
from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.symbols import nonnegative
from rewrite.engine.graph.walk import is_used
from rewrite.engine.ops.call import Call, InvalidNode, Partial, Trait, Undecided, floating
from rewrite.engine.ops.drawing import ABSENT, FLAG
from rewrite.engine.ops.elementwise import Elementwise, elementwise
from rewrite.engine.ops.upgrade import Upgrade

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode

_EXACT = Trait.NEVER_ROUNDS | Trait.ROUNDS_ONCE
_POSITIVE = {0: "positive"}


def _special(name: str) -> Callable[[Array], Any]:
    """scipy takes long to import, and rewriting never needs it."""
    return lambda x: getattr(importlib.import_module("scipy.special"), name)(x)


sigmoid, _normal = _special("expit"), _special("ndtr")


def gelu(x: Array, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return x * sigmoid(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))
    return x * _normal(x)


def _elu(x: Array, alpha: float) -> Any:
    return np.where(x > 0, x, alpha * np.expm1(x))


def _shrink(x: Array, bias: float, lambd: float) -> Any:
    floating(x)
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0))


def _is_infinite(x: Array, detect_negative: int, detect_positive: int) -> Any:
    return np.isinf(x) & np.where(x < 0, bool(detect_negative), bool(detect_positive))


elementwise("Abs", np.abs, _EXACT, carries=[0], on_sizes=lambda a: a if nonnegative(a) else None)
elementwise("Neg", np.negative, _EXACT, carries=[0], on_sizes=operator.neg)
elementwise("Not", np.logical_not, _EXACT, on_sizes=lambda a: 1 - a if a in (0, 1) else None)
elementwise("BitwiseNot", np.invert, _EXACT)
elementwise("Floor", np.floor, _EXACT)
elementwise("Ceil", np.ceil, _EXACT)
elementwise("Round", np.rint, Trait.NEVER_ROUNDS)
elementwise("Sign", np.sign, Trait.NEVER_ROUNDS)
elementwise("IsNaN", np.isnan, Trait.NEVER_ROUNDS)
elementwise(
    "IsInf",
    _is_infinite,
    Trait.NEVER_ROUNDS,
    choices={"detect_negative": FLAG, "detect_positive": FLAG},
)
elementwise("Reciprocal", np.reciprocal, Trait.ROUNDS_ONCE)
elementwise("Sqrt", np.sqrt, Trait.ROUNDS_ONCE, roles=_POSITIVE)
elementwise("Exp", np.exp)
elementwise("Expm1", np.expm1)
elementwise("Log", np.log, roles=_POSITIVE)
elementwise("Log1p", np.log1p, roles=_POSITIVE)
elementwise("Erf", _special("erf"))
elementwise("Sin", np.sin)
elementwise("Cos", np.cos)
elementwise("Tan", np.tan)
elementwise("Asin", np.arcsin)
elementwise("Acos", np.arccos)
elementwise("Atan", np.arctan)
elementwise("Sinh", np.sinh)
elementwise("Cosh", np.cosh)
elementwise("Tanh", np.tanh)
elementwise("Asinh", np.arcsinh)
elementwise("Acosh", np.arccosh, roles=_POSITIVE)
elementwise("Atanh", np.arctanh)

elementwise("Relu", lambda x: np.maximum(x, 0), Trait.NEVER_ROUNDS | Trait.QUANTIZABLE, common=True)
elementwise("LeakyRelu", lambda x, alpha: np.where(x < 0, alpha * x, x), Trait.QUANTIZABLE)
elementwise("ThresholdedRelu", lambda x, alpha: np.where(x > alpha, x, 0), Trait.NEVER_ROUNDS)
elementwise("Elu", _elu)
elementwise("Selu", lambda x, alpha, gamma: gamma * _elu(x, alpha), since=6)
elementwise("Celu", lambda x, alpha: np.where(x >= 0, x, alpha * np.expm1(x / alpha)))
elementwise("Gelu", gelu, choices={"approximate": ("none", "tanh")})
elementwise("Sigmoid", sigmoid, Trait.QUANTIZABLE)
elementwise("HardSigmoid", lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1))
elementwise("Swish", lambda x, alpha: x * sigmoid(alpha * x))
elementwise("HardSwish", lambda x: x * np.clip(x / 6 + 0.5, 0, 1))
elementwise("Softplus", lambda x: np.logaddexp(x, 0))
elementwise("Softsign", lambda x: x / (1 + np.abs(x)))
elementwise("Mish", lambda x: x * np.tanh(np.logaddexp(x, 0)))
elementwise("Shrink", _shrink)


class Clip(Elementwise, ops="Clip"):
    traits = Elementwise.traits | Trait.NEVER_ROUNDS | Trait.QUANTIZABLE
    moved = {"min": 1, "max": 2}

    def demoted(self, schema: OpSchema) -> str:
        top = np.finfo(np.float32).max
        ordered = self.stated.get("min", -top) <= self.stated.get("max", top)
        return "" if ordered else "takes no bounds that cross"

    def shapes(self) -> list[Partial]:
        self.single(1, 2)
        if self.promoted.keys() == {1, 2}:
            self.require(self.promoted[1] <= self.promoted[2], "its bounds cross")
        return [self.dims()]

    def values(self, x: Array, low: Array | None = None, high: Array | None = None) -> Any:
        """A bound that is left out is the type's finite limit."""
        limits: Any = (np.finfo if x.dtype.kind == "f" else np.iinfo)(x.dtype)
        x = np.maximum(x, limits.min if low is None else low.reshape(()))
        return np.minimum(x, limits.max if high is None else high.reshape(()))

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.like(op.x)
        for bound in op.given(1, 2):
            bound.has()


def _without_mask(up: Upgrade) -> None:
    if len(up.node.outputs) > 1 and is_used(up.node.outputs[1]):
        raise InvalidNode("its mask has another type or other contents before opset 12")
    up.node.resize_outputs(1)


class Dropout(Call, ops="Dropout"):
    traits = Trait.RANDOM | Trait.NEVER_ROUNDS
    since, drawn_since = 7, 10
    moved = {"ratio": 1}
    upgrades = {10: _without_mask, 12: _without_mask}
    steering = (1, 2)
    output_counts = (1, 1, 2)

    @classmethod
    def promoted_type(cls, position: int, data: Any) -> Any:
        return ir.DataType.FLOAT

    def is_pure(self) -> bool:
        """It is the identity, except in training."""
        with suppress(Undecided):
            return not self.outdated and not any(self.numbers(2) or ())
        return False

    def shapes(self) -> list[Partial]:
        return [self.dims()] * 2

    def values(self, x: Array, *_: Array) -> Any:
        if self.outputs > 1 or not self.is_pure():
            raise NotImplementedError
        return x

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        for output in op.outputs:
            output.like(op.x)
        for ratio in op.given(1):
            ratio.has()
            check(0 <= op.pick(ratio.item(0), (0.0, 0.5, 0.25)) < 1)
        op.offer("seed", {ABSENT: 2.0, 7: 1.0})
        for training in op.given(2):
            training.has()
            op.pick(training.item(0).within(FLAG), FLAG)
