"""This CPU's arithmetic peak, measured with multiply-adds that wait for nothing."""

import ctypes
import time
from functools import cache

import numpy as np

from rewrite.backend import jit
from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.values import Value
from rewrite.backend.kernel import Kernel, Upcoming
from rewrite.backend.runtime.memory import address, allocate
from rewrite.backend.target import Target, target_for
from rewrite.backend.tensorize import Intrinsic, available

_TRIPS = 20_000
_TRIALS = 200


@cache
def peak_ops(isa: str, integer: bool) -> float:
    """Operations a second on one core, with the best instruction that is exact for all operands.

    A multiply-add is two.
    """
    target = target_for(isa)
    exact = (each for each in available(target) if each.saturation is None)
    intrinsic = next(each for each in exact if each.vector.is_integer == integer)
    chains = 12 if target.registers < 32 else 20
    pointer, number = ctypes.c_void_p, ctypes.c_int64
    kernel = _kernel(intrinsic, chains, target)
    function = jit.load(kernel, target, ctypes.c_int32, pointer, number, number, pointer)
    zeros = allocate(chains * target.vector_bytes)
    table = np.array([address(zeros)], np.int64)
    best = float("inf")
    for _ in range(_TRIALS):
        began = time.perf_counter()
        function(address(table), 0, _TRIPS, None)
        best = min(best, time.perf_counter() - began)
    return _TRIPS * chains * 2 * intrinsic.lanes * intrinsic.depth / best


def _kernel(intrinsic: Intrinsic, chains: int, target: Target) -> Kernel:
    args, vector = (Upcoming("address"),), intrinsic.vector
    register = "v" if target.architecture == "x86_64" else "w"

    def generate() -> str:
        b = Builder(target)

        def hidden(x: Value) -> Value:
            """Or LLVM would hoist the products out of the loop."""
            return b.emit(x.type, f'call {x.type} asm sideeffect "", "={register},0"({x})')

        with b.kernel(args) as frame:
            (memory,) = frame.args
            x, w = (b.load(intrinsic.factor_type(each), memory) for each in intrinsic.factors)
            starts = [b.load(vector, memory, n * vector.lanes) for n in range(chains)]
            with b.loop(frame.first, frame.end, carry=[x, *starts]) as loop:
                x, *totals = loop.carried
                for n, total in enumerate(totals):
                    totals[n] = intrinsic.apply(b, total, x := hidden(x), w)
                loop.carried = [x, *totals]
            for n, total in enumerate(loop.carried[1:]):
                b.store(total, memory, n * vector.lanes)
        return b.module()

    return Kernel("peak", ("peak", intrinsic), generate, args)
