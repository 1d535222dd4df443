"""Try a declared instruction on its own: does it compile, and does it do what it says?"""

import ctypes
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Literal

import llvmlite.binding as llvm
import numpy as np

from rewrite.backend import jit
from rewrite.backend.body import Array
from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.types import Type
from rewrite.backend.kernel import Kernel, Upcoming
from rewrite.backend.target import architecture_of, cpu_features, is_x86, target_for
from rewrite.backend.target_files import known_features
from rewrite.backend.tensorize.intrinsic import Intrinsic
from rewrite.grammar.errors import RewriteError, did_you_mean

TRIAL_SECONDS = 60
_TRIAL = Path(__file__).with_name("trial_compile.py")
_SIGNATURE = (ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)

# What `lone_kernel` leaves in the first of its three arrays.
Run = Callable[[Array, Array, Array], Array]


@dataclass(frozen=True)
class Finding:
    name: str
    verdict: Literal["passed", "refuted", "unsupported"]
    cases: int
    detail: str = ""  # the counterexample, or what the CPU lacks


def lone_kernel(intrinsic: Intrinsic) -> Kernel:
    """Task n applies the instruction to the nth vectors of three arrays, in place in the first."""
    addresses = (Upcoming("address"),) * 3

    def generate() -> str:
        b = Builder("generic")
        types = [intrinsic.vector, *map(intrinsic.factor_type, intrinsic.factors)]
        with b.kernel(addresses) as frame, b.loop(frame.first, frame.end) as case:
            places = zip(types, frame.args, strict=True)
            values = [b.load(type, array, case.index * type.lanes) for type, array in places]
            b.store(intrinsic.apply(b, *values), frame.args[0], case.index * intrinsic.lanes)
        return b.module()

    features = frozenset(intrinsic.requires)
    return Kernel(intrinsic.name, ("lone", intrinsic), generate, addresses, features=features)


def check_compiles(intrinsic: Intrinsic, triple: str | None = None) -> None:
    """Raise a RewriteError unless LLVM turns it into plain instructions, given what it requires."""
    triple = triple or _triple_for(intrinsic)
    features = ",".join(f"+{feature}" for feature in intrinsic.requires)
    if objection := _trial(str(lone_kernel(intrinsic).generate()), triple, features):
        raise RewriteError(f"cannot emit '{intrinsic.name}': {objection}", intrinsic.span)


def _triple_for(intrinsic: Intrinsic) -> str:
    """Of the architecture that has the features which it requires."""
    known = {name: set(features) for name, features in known_features().items()}
    if is_x86():
        known["x86_64"] |= llvm.get_host_cpu_features().keys()
    everything = sorted(set().union(*known.values()))
    for feature in intrinsic.requires:
        if feature not in everything:
            message = f"unknown CPU feature '{feature}'{did_you_mean(feature, everything)}"
            raise RewriteError(message, intrinsic.span)
    having = [name for name, features in known.items() if features.issuperset(intrinsic.requires)]
    if not having:
        message = f"no architecture has all of {', '.join(intrinsic.requires)}"
        raise RewriteError(message, intrinsic.span)
    here = str(llvm.get_process_triple())
    is_here = not intrinsic.requires or architecture_of(here) in having
    return here if is_here else f"{having[0]}-unknown-linux-gnu"


@cache
def _trial(text: str, triple: str, features: str) -> str:
    command = [sys.executable, "-P", str(_TRIAL), triple, features]
    try:
        done = subprocess.run(
            command, input=text, capture_output=True, text=True, timeout=TRIAL_SECONDS
        )
    except subprocess.TimeoutExpired:
        return f"LLVM took over {TRIAL_SECONDS} seconds"
    if done.returncode:
        return "LLVM can't compile it; check the arguments' types, and that 'requires:' is complete"
    return done.stdout


def fuzz_intrinsic(intrinsic: Intrinsic, cases: int = 200, seed: int = 0) -> Finding:
    """Run the instruction against `computes:`, on random operands rich in their types' limits."""
    check_compiles(intrinsic)
    if missing := sorted(set(intrinsic.requires) - cpu_features()):
        return Finding(intrinsic.name, "unsupported", 0, f"this CPU lacks {', '.join(missing)}")
    return hold_to_declaration(intrinsic, partial(_run_here, intrinsic), cases, seed)


def hold_to_declaration(intrinsic: Intrinsic, run: Run, cases: int, seed: int) -> Finding:
    """Here each factor has a row for every lane, even where lanes share theirs."""
    random = np.random.default_rng(seed)
    shape = cases, intrinsic.lanes, intrinsic.depth
    total = _draw(random, intrinsic.accumulator.element, shape[:2])
    factors = [_draw(random, factor.element, shape) for factor in intrinsic.factors]
    for operand, array in zip(intrinsic.factors, factors, strict=True):
        array[:] = array[:, intrinsic.rows_read(operand)]
    run = partial(_without_repeats, intrinsic, run)
    wrong = _wrong_lanes(intrinsic, run, total, *factors)
    if not wrong.any():
        return Finding(intrinsic.name, "passed", cases)
    case, lane = (int(at) for at in np.argwhere(wrong)[0])
    operands = [array[case : case + 1].copy() for array in (total, *factors)]
    detail = _counterexample(intrinsic, run, operands, lane)
    return Finding(intrinsic.name, "refuted", case + 1, detail)


def _draw(random: np.random.Generator, type: Type, shape: tuple[int, ...]) -> Array:
    if type.is_float:
        plain = random.standard_normal(shape) * 10.0 ** random.integers(-3, 4, shape)
        notable: list[float] = [0, 1, -1, np.inf, -np.inf, np.nan]
        share = 0.1
    else:
        low, high = type.limits
        plain = random.integers(low, high, shape, endpoint=True)
        notable, share = [low, low, high, high, 0, 1], 0.5
    chosen = np.where(random.random(shape) < share, random.choice(notable, shape), plain)
    return chosen.astype(type.dtype)


def _without_repeats(intrinsic: Intrinsic, run: Run, total: Array, *factors: Array) -> Array:
    if intrinsic.tile is not None:
        firsts = (np.unique(intrinsic.rows_read(each), True)[1] for each in intrinsic.factors)
        factors = tuple(x.take(lanes, axis=1) for x, lanes in zip(factors, firsts, strict=True))
    return run(total, *factors)


def _run_here(intrinsic: Intrinsic, total: Array, first: Array, second: Array) -> Array:
    result = total.copy()
    table = np.array([array.ctypes.data for array in (result, first, second)], np.int64)
    function = jit.load(lone_kernel(intrinsic), target_for("generic"), *_SIGNATURE)
    function(table.ctypes.data, 0, len(total), None)
    return result


def _declared(intrinsic: Intrinsic, total: Array, first: Array, second: Array) -> Array:
    """Integers wrap at 32 bits; floats are summed in float64."""
    wide = np.float64 if total.dtype.kind == "f" else np.int64
    products = first.astype(wide) * second.astype(wide)
    if saturation := intrinsic.saturation:
        sums = products.reshape(*total.shape, -1, saturation.products).sum(-1)
        products = np.clip(sums, *saturation.to.limits)
    result: Array = (total + products.sum(-1)).astype(total.dtype)
    return result


def _wrong_lanes(
    intrinsic: Intrinsic, run: Run, total: Array, first: Array, second: Array
) -> Array:
    with np.errstate(all="ignore"):
        actual = run(total, first, second)
        declared = _declared(intrinsic, total, first, second)
        wrong: Array = actual != declared
        if total.dtype.kind == "f":  # one rounding is allowed for each multiply and each add
            size = np.abs(total) + np.abs(first * second).sum(-1)
            allowed = intrinsic.depth * 2 * np.finfo(np.float32).eps * size
            close = np.isfinite(size) & (np.abs(actual - declared) <= allowed)
            wrong &= ~close & ~(np.isnan(actual) & np.isnan(declared))
    return wrong


def _counterexample(intrinsic: Intrinsic, run: Run, operands: list[Array], lane: int) -> str:
    """Zero what the fault does not need, and show the lane that it is in."""
    names = [operand.name for operand in (intrinsic.accumulator, *intrinsic.factors)]
    parts = [operands[0][0], *(f[0, :, k] for f in operands[1:] for k in range(intrinsic.depth))]
    for part in parts:
        kept = part.copy()
        part[:] = 0
        if not _wrong_lanes(intrinsic, run, *operands)[0, lane]:
            part[:] = kept
    shown = ", ".join(f"{n} = {a[0, lane].tolist()}" for n, a in zip(names, operands, strict=True))
    with np.errstate(all="ignore"):
        actual, declared = run(*operands)[0, lane], _declared(intrinsic, *operands)[0, lane]
    return f"in lane {lane}, with {shown}, it gives {actual} but 'computes:' gives {declared}"
