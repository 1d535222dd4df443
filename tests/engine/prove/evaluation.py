"""Gives a term its value in plain Python, so that an encoding can be held against numpy."""

import itertools
import math
import operator
from functools import reduce

import numpy as np
from scipy import special

from rewrite.engine.prove.lazy.reductions import Reductions
from rewrite.engine.prove.logic import floats
from rewrite.engine.prove.logic.paths import path
from rewrite.engine.prove.logic.terms import Term

HEADS = {
    "not": operator.not_,
    "*": lambda *factors: math.prod(factors),
    "div": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "digits": lambda major, base, minor: major * base + minor,
    "to_int": math.floor,
    ">=": lambda gap: gap >= 0,
    "=": operator.eq,
}
IEEE = {
    "fp.add RNE": np.add,
    "fp.mul RNE": np.multiply,
    "fp.div RNE": np.divide,
    "fp.sqrt RNE": np.sqrt,
    "fp.neg": np.negative,
    "fp.abs": np.abs,
    "fp.isNaN": np.isnan,
    "fp.eq": np.equal,
    "fp.lt": np.less,
    "fp.leq": np.less_equal,
    "fp.roundToIntegral RTN": np.floor,
    "fp.roundToIntegral RTP": np.ceil,
    "fp.roundToIntegral RNE": np.rint,
    "fp.to_real": float,
    **dict.fromkeys(["widen", "narrow", "of integer"], lambda x: x),
}
REAL_FUNCTIONS = {"inverse": np.reciprocal, "erf": special.erf}


class Open(Exception):
    """The term has an unknown in it, so the encoding claims nothing."""


class Evaluation:
    def __init__(self, given):
        """`given` has a function for each name of an unknown."""
        self._given, self._values = given, {}

    def __call__(self, x):
        if type(x) is not Term:
            return x if isinstance(x, int) else float(x)
        if x.serial not in self._values:
            found = self._value(x)
            if x.sort in floats.DTYPES:
                found = np.array(found).astype(floats.DTYPES[x.sort].numpy())[()]
            self._values[x.serial] = found
        return self._values[x.serial]

    def _value(self, x):
        match x.head:
            case "ite":
                return self(x.args[1] if self(x.args[0]) else x.args[2])
            case "and":
                return all(map(self, x.args))
            case "float":
                return floats.value_of(x)
        args = list(map(self, x.args))
        match x.head:
            case "+":
                return self(x.data[0]) + sum(map(operator.mul, map(self, x.data[1]), args))
            case "fp":
                return IEEE[x.data](*args)
            case "apply":
                return self._applied(x.data[0], args)
        return HEADS[x.head](*args)

    def _applied(self, name, args):
        if name in self._given:
            return self._given[name](*args)
        if name.startswith("either zero"):
            return True
        if name == "power of floats":
            return np.power(*args)
        if fold := path().store(Reductions).folds.get(name):
            places = itertools.product(*(range(self(size)) for size in fold.extents))
            parts = [self(fold.body(place)) for place in places]
            join = {"add": operator.add, "multiply": operator.mul}.get(fold.join)
            if not parts:
                return {"add": 0, "multiply": 1}.get(fold.join, math.nan)
            return reduce(join or getattr(np, fold.join), parts)
        if name in ("exp", "log", "inverse"):  # a softmax's terms are not shifted, and can be huge
            return (REAL_FUNCTIONS.get(name) or getattr(np, name))(np.longdouble(*args))
        if args and (function := REAL_FUNCTIONS.get(name) or getattr(np, name, None)):
            return float(function(*map(float, args)))
        raise Open(name)
