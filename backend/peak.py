"""This CPU's arithmetic peak, measured with multiply-adds that wait for nothing."""

import ctypes
import time
from functools import cache

from rewrite.backend import jit
from rewrite.backend.kernel import Kernel
from rewrite.backend.runtime.memory import address, allocate
from rewrite.backend.target import Target, is_x86, target_for

_TRIPS = 20_000
_TRIALS = 200


@cache
def peak_ops(isa: str, integer: bool) -> float:
    """Operations a second on one core; a multiply-add is two."""
    target = target_for(isa)
    chains = 12 if target.registers < 32 else 20
    kind, step, ops = _step(target, integer)
    kernel = Kernel("peak", ("peak", integer), lambda: _module(kind, step, chains), ())
    function = jit.load(kernel, target, None, ctypes.c_void_p, ctypes.c_int64)
    zeros = allocate(chains * target.vector_bytes)
    best = float("inf")
    for _ in range(_TRIALS):
        began = time.perf_counter()
        function(address(zeros), _TRIPS)
        best = min(best, time.perf_counter() - began)
    return _TRIPS * chains * ops / best


def _step(target: Target, integer: bool) -> tuple[str, str, int]:
    """The accumulator's type, the IR that takes %a# to %z#, and the operations in that."""
    lanes = target.vector_bytes // 4
    if not integer:
        kind = f"<{lanes} x float>"
        call = f"call {kind} @llvm.fmuladd.v{lanes}f32({kind} %x, {kind} %x, {kind} %a#)"
        return kind, f"%z# = {call}", 2 * lanes
    kind = f"<{lanes} x i32>"
    if not is_x86():
        return kind, f"%p# = mul {kind} %a#, %x\n%z# = add {kind} %p#, %x", 2 * lanes
    # Assembly, so that LLVM cannot hoist the products out of the loop.
    if target.isa == "avx512vnni":
        call = f'call {kind} asm sideeffect "vpdpbusd $2, $2, $0", "=v,0,v"({kind} %a#, {kind} %x)'
        return kind, f"%z# = {call}", 8 * lanes
    # The exact sequence for full-range operands: 16-bit products, summed in pairs.
    # It is also what LLVM makes of the portable products.
    text = "movdqa $1, $0; pmaddwd $1, $0" if target.isa == "generic" else "vpmaddwd $1, $1, $0"
    products = f'call {kind} asm sideeffect "{text}", "=v,v"({kind} %x)'
    return kind, f"%p# = {products}\n%z# = add {kind} %p#, %a#", 4 * lanes


def _module(kind: str, step: str, chains: int) -> str:
    def each(text: str) -> str:
        return "\n".join(text.replace("#", str(chain)) for chain in range(chains))

    place = f"%at# = getelementptr {kind}, ptr %memory, i64 #"
    return f"""
define void @kernel(ptr %memory, i64 %trips) {{
entry:
  %x = load {kind}, ptr %memory
  {each(place)}
  {each(f"%first# = load {kind}, ptr %at#")}
  br label %loop
loop:
  %trip = phi i64 [0, %entry], [%next, %loop]
  {each(f"%a# = phi {kind} [%first#, %entry], [%z#, %loop]")}
  {each(step)}
  %next = add i64 %trip, 1
  %more = icmp ult i64 %next, %trips
  br i1 %more, label %loop, label %leave
leave:
  {each(f"store {kind} %z#, ptr %at#")}
  ret void
}}
"""
