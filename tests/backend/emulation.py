"""Run the kernels of an instruction set on a CPU that lacks it.

The generators see a CPU that has it, and write their usual IR. Only the calls of x86 intrinsics and
of declared instructions change, into calls of plain functions. LLVM splits the wide vectors.
Of Arm, that covers the contractions alone; `test_arm.py` runs the real code.
"""

import math
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial, reduce
from operator import add
from unittest.mock import patch

from rewrite.backend import jit, target
from rewrite.backend.codegen.instructions import Instructions
from rewrite.backend.codegen.types import F32, F64, I8, I16, I32, I64, U8
from rewrite.backend.codegen.values import Value
from rewrite.backend.target_files import descriptions
from rewrite.backend.tensorize import Intrinsic

_CPU = target.cpu_features()
_PLAIN = target.target_for("avx2" if "avx2" in target.runnable_isas() else "generic")
_compiled, _call, _apply = jit.compiled, Instructions.call, Intrinsic.apply


def cpu_with(isa):
    """A context in which `isa` runs: for real if it can."""
    return nullcontext() if target.ISAS[isa] <= _CPU else emulating(isa)


@contextmanager
def emulating(isa):
    """Inside, the CPU seems to have just `isa`. Open a session, and run it, inside."""
    features = target.ISAS[isa].union(descriptions()[isa].get("optional", ()))
    with (
        patch.object(target, "cpu_features", lambda: features),
        patch.object(jit, "compiled", _compiled_plainly),
    ):
        yield


def _compiled_plainly(kernel, wanted, symbol):
    def generate():
        with (
            patch.object(Instructions, "call", _call_plainly),
            patch.object(Intrinsic, "apply", _apply_plainly),
        ):
            return kernel.generate()

    key = "emulated", jit.digest_of(kernel, wanted)
    plain = replace(kernel, key=key, generate=generate, features=frozenset())
    return _compiled(plain, _PLAIN, symbol)


def _call_plainly(b, name, result, *arguments, pure=True):
    if not name.startswith("llvm.x86."):  # every such CPU fuses, and a quotient relies on it
        return _call(b, name.replace("llvm.fmuladd", "llvm.fma"), result, *arguments, pure=pure)
    spelt = name.replace("pmadd.ub", "pmaddubs")  # as AVX-512 spells it
    (meaning,) = (meaning for part, meaning in MEANINGS.items() if part in spelt)
    immediates = (f"{each.number}" for each in arguments if each.type.lanes == 1)
    return _outlined(b, ".".join([name, *immediates]), meaning, result, arguments)


def _apply_plainly(intrinsic, b, total, *factors):
    if not intrinsic.requires:
        return _apply(intrinsic, b, total, *factors)
    typed = (b.bitcast(x, each.element) for x, each in zip(factors, intrinsic.factors, strict=True))
    meaning = partial(_computes, intrinsic)
    return _outlined(b, intrinsic.name, meaning, intrinsic.vector, [total, *typed])


def _outlined(b, name, meaning, result, arguments):
    """Out of line, a module compiles each meaning once. Immediates keep their numbers."""
    name = f"plain.{name}"
    if name not in b.declarations:
        inner = Instructions(b.target)
        parameters = [Value(inner, each.type, inner.fresh()) for each in arguments]
        given = (
            inner.const(each.type, each.number) if each.type.lanes == 1 else parameter
            for each, parameter in zip(arguments, parameters, strict=True)
        )
        value = meaning(inner, *given)
        head = f"define internal {result} @{name}({', '.join(map(str, parameters))})"
        lines = [f"{head} noinline nounwind memory(none) {{", *inner.lines, f"  ret {value}", "}"]
        b.declarations |= inner.declarations | {name: "\n".join(lines)}
    return _call(b, name, result, *arguments)


def _computes(intrinsic, b, total, first, second):
    """What the declaration says under `computes:` and `saturates:`."""
    first, second = (b.convert(x, total.type.element) for x in (first, second))
    if intrinsic.tile:
        steps, rows = range(intrinsic.depth), map(intrinsic.rows_read, intrinsic.factors)
        first, second = (
            b.shuffle(x, None, [row * len(steps) + k for row in own for k in steps])
            for x, own in zip((first, second), rows, strict=True)
        )
    if total.type.is_float and intrinsic.depth == 1:
        return b.fma(first, second, total)

    def summed(x, count):
        return reduce(
            add, (b.shuffle(x, None, range(k, x.type.lanes, count)) for k in range(count))
        )

    terms = first * second
    if saturation := intrinsic.saturation:
        terms = b.clamp(summed(terms, saturation.products), *saturation.to.limits)
    return total + summed(terms, terms.type.lanes // intrinsic.lanes)


def _to_int32(b, x, *_):
    whole = b.intrinsic("roundeven", x)
    return b.convert(b.select(b.abs(whole) < 2.0**31, whole, -(2.0**31)), I32)


def _pack(element, b, x, y):
    """Each 128 bits of the result has that part of x, then of y, saturated."""
    lanes, part = x.type.lanes, 128 // x.type.bits
    starts = (start + side for start in range(0, lanes, part) for side in (0, lanes))
    both = b.shuffle(x, y, [start + n for start in starts for n in range(part)])
    return b.convert(b.clamp(both, *element.limits), element)


def _pair_sums(b, x, w):
    terms = b.convert(b.bitcast(x, U8), I32) * b.convert(b.bitcast(w, I8), I32)
    even, odd = (b.shuffle(terms, None, range(start, terms.type.lanes, 2)) for start in (0, 1))
    return b.convert(b.clamp(even + odd, *I16.limits), I16)


def _picked(b, table, indices):
    result = b.const(table.type.x(indices.type.lanes), 0)
    for lane in range(indices.type.lanes):
        item = b.extract(table, b.convert(b.extract(indices, lane), I64))
        result = b.insert(result, item, lane)
    return result


def _shuffle_bytes(b, table, indices):
    parts = b.vector(U8, [lane & ~15 for lane in range(indices.type.lanes)])
    return b.select(indices < 128, _picked(b, table, (indices & 15) + parts), 0)


def _fraction(b, x, control, *_):
    assert control.number == 8, "to the nearest whole number"
    return b.select(b.compare("==", b.abs(x), math.inf), 0.0, x - b.intrinsic("roundeven", x))


def _scale(b, x, n, *_):
    """x * 2^floor(n). An infinite n decides the result even for a NaN."""
    exponent = b.convert(b.minimum(b.maximum(b.intrinsic("floor", n), -300.0), 300.0), I64)
    finite = b.convert(b.convert(x, F64) * b.bitcast((exponent + 1023) << 52, F64), F32)
    end = b.maximum(0.0, n)
    infinite = b.select(b.compare("!=", x, x), end, x * end)
    return b.select(b.abs(n) < math.inf, finite, infinite)


def _smaller_magnitude(b, x, y, control, *_):
    assert control.number == 0b1010, "the smaller magnitude, without its sign"
    return b.intrinsic("minnum", b.abs(x), b.abs(y))


# By a part of the intrinsic's name, for every width. Masks are taken to be full.
MEANINGS = {
    "ps2dq": _to_int32,
    "packssdw": partial(_pack, I16),
    "packsswb": partial(_pack, I8),
    "packuswb": partial(_pack, U8),
    "pmaddubs": _pair_sums,
    "pshuf.b": _shuffle_bytes,
    "vpermi2var.qi": lambda b, low, at, high: _picked(b, b.concat([low, high]), at & 127),
    "permvar.sf": lambda b, table, at: _picked(b, table, at & 15),
    "reduce.ps": _fraction,
    "scalef.ps": _scale,
    "range.ps": _smaller_magnitude,
}
