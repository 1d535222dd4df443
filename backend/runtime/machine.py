"""The runtime's own native code: the machine that runs a program, and fills.

A program is a list of instructions of four int64 words, over registers; see `Opcode`. The machine
knows nothing of graphs or shapes. Where it cannot go on, it returns its position.
"""

import time
from enum import IntEnum
from string import Template

from rewrite.backend.kernel import Kernel, Param, Read, Write
from rewrite.backend.runtime import team
from rewrite.backend.sizes import ceil_div
from rewrite.backend.target import Target


class Opcode(IntEnum):
    """An instruction is (opcode, n, a, b), and R the registers."""

    ADD = 0  # R[n] = R[a] + R[b], and likewise up to EITHER; an overflow stops the machine
    MULTIPLY = 1
    DIVIDE = 2  # rounds down; by less than 1 it gives 0
    MODULO = 3
    MINIMUM = 4
    MAXIMUM = 5
    EITHER = 6  # R[a] or R[b]
    CHECK = 7  # stop unless R[a] >= R[b]
    LOAD = 8  # R[n] = the int64 number b at the address R[a]
    STORE = 9  # the int64 number n at the address R[a] = R[b]
    LAUNCH = 10  # kernel n with R[a] tasks. At b the table has a count, then (register, addend)s
    PAUSE = 11


# Registers with a fixed meaning. ARGUMENTS holds the first of those in which a launch's are put.
ZERO, SCRATCH, SCRATCH_STEP, THREADS_USED, ENTROPY, ARGUMENTS, FIRST_FREE = range(7)

_FILL_BYTES_A_TASK = 256 << 10

# Returns the position at which it stopped, plus (a kernel's status << 32). While another caller
# has the team `pool`, this one works alone rather than wait or crowd the cores. `pool` and `times`
# may be null; `times` gets a timespec for each instruction.
_DISPATCH = """
declare i32 @clock_gettime(i32, ptr)

define internal void @stamp(ptr %times, i64 %index) {
  %wanted = icmp ne ptr %times, null
  br i1 %wanted, label %read, label %leave
read:
  %time = getelementptr { i64, i64 }, ptr %times, i64 %index
  call i32 @clock_gettime(i32 $CLOCK, ptr %time)
  br label %leave
leave:
  ret void
}

declare { i64, i1 } @llvm.sadd.with.overflow.i64(i64, i64)
declare { i64, i1 } @llvm.smul.with.overflow.i64(i64, i64)
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)

define internal i64 @word(ptr %words, i64 %index) alwaysinline {
  %p = getelementptr i64, ptr %words, i64 %index
  %word = load i64, ptr %p
  ret i64 %word
}

define internal void @put(ptr %words, i64 %index, i64 %word) alwaysinline {
  %p = getelementptr i64, ptr %words, i64 %index
  store i64 %word, ptr %p
  ret void
}

define internal i32 @launch(ptr %function, i64 %tasks, ptr %row, ptr %R, ptr %team) {
entry:
  %record = alloca %Launch
  %first = call i64 @word(ptr %R, i64 $ARGUMENTS)
  %args = getelementptr i64, ptr %R, i64 %first
  %count = load i64, ptr %row
  br label %gather
gather:
  %index = phi i64 [0, %entry], [%next, %gather]
  %pair = getelementptr { i64, i64 }, ptr %row, i64 %index
  %register = call i64 @word(ptr %pair, i64 1)
  %addend = call i64 @word(ptr %pair, i64 2)
  %base = call i64 @word(ptr %R, i64 %register)
  %argument = add i64 %base, %addend
  call void @put(ptr %args, i64 %index, i64 %argument)
  %next = add i64 %index, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %gather, label %choose
choose:
  %one = insertvalue %Launch poison, ptr %function, 0
  %two = insertvalue %Launch %one, ptr %args, 1
  %all = insertvalue %Launch %two, i64 %tasks, 2
  store %Launch %all, ptr %record
  %place = call i64 @word(ptr %R, i64 $SCRATCH)
  %scratch = inttoptr i64 %place to ptr
  %several = icmp ugt i64 %tasks, 1
  %manned = icmp ne ptr %team, null
  %parallel = and i1 %several, %manned
  br i1 %parallel, label %shared, label %alone
shared:
  %step = call i64 @word(ptr %R, i64 $SCRATCH_STEP)
  %shared.status = call i32 @together(ptr %team, ptr %record, ptr %scratch, i64 %step)
  ret i32 %shared.status
alone:
  %status = call i32 %function(ptr %args, i64 0, i64 %tasks, ptr %scratch)
  ret i32 %status
}

define i64 @kernel(ptr %code, ptr %table, ptr %kernels, ptr %R, i64 %from, ptr %pool, ptr %times) {
entry:
  %team = call ptr @borrow(ptr %pool)
  br label %fetch
fetch:
  %at = phi i64 [%from, %entry], [%following, %next]
  call void @stamp(ptr %times, i64 %at)
  %instruction = getelementptr [4 x i64], ptr %code, i64 %at
  %opcode = load i64, ptr %instruction
  %n = call i64 @word(ptr %instruction, i64 1)
  %a = call i64 @word(ptr %instruction, i64 2)
  %b = call i64 @word(ptr %instruction, i64 3)
  %x = call i64 @word(ptr %R, i64 %a)
  switch i64 %opcode, label %binary [
    i64 $Opcode_LOAD, label %load
    i64 $Opcode_LAUNCH, label %wanted
    i64 $Opcode_PAUSE, label %stop
  ]
binary:
  %y = call i64 @word(ptr %R, i64 %b)
  switch i64 %opcode, label %divide [
    i64 $Opcode_ADD, label %add
    i64 $Opcode_MULTIPLY, label %multiply
    i64 $Opcode_MINIMUM, label %minimum
    i64 $Opcode_MAXIMUM, label %maximum
    i64 $Opcode_EITHER, label %either
    i64 $Opcode_CHECK, label %check
    i64 $Opcode_STORE, label %store
  ]
add:
  %sum = call { i64, i1 } @llvm.sadd.with.overflow.i64(i64 %x, i64 %y)
  br label %exact
multiply:
  %product = call { i64, i1 } @llvm.smul.with.overflow.i64(i64 %x, i64 %y)
  br label %exact
exact:
  %pair = phi { i64, i1 } [%sum, %add], [%product, %multiply]
  %number = extractvalue { i64, i1 } %pair, 0
  %overflow = extractvalue { i64, i1 } %pair, 1
  br i1 %overflow, label %stop, label %set
divide:
  %usual = icmp sgt i64 %y, 0
  br i1 %usual, label %quotient, label %set
quotient:
  %truncated = sdiv i64 %x, %y
  %remainder = srem i64 %x, %y
  %below = ashr i64 %remainder, 63
  %floor = add i64 %truncated, %below
  %missing = and i64 %below, %y
  %modulo = add i64 %remainder, %missing
  %divides = icmp eq i64 %opcode, $Opcode_DIVIDE
  %part = select i1 %divides, i64 %floor, i64 %modulo
  br label %set
minimum:
  %least = call i64 @llvm.smin.i64(i64 %x, i64 %y)
  br label %set
maximum:
  %most = call i64 @llvm.smax.i64(i64 %x, i64 %y)
  br label %set
either:
  %none = icmp eq i64 %x, 0
  %some = select i1 %none, i64 %y, i64 %x
  br label %set
load:
  %source = inttoptr i64 %x to ptr
  %loaded = call i64 @word(ptr %source, i64 %b)
  br label %set
set:
  %result = phi i64 [%number, %exact], [0, %divide], [%part, %quotient], [%least, %minimum],
                    [%most, %maximum], [%some, %either], [%loaded, %load]
  call void @put(ptr %R, i64 %n, i64 %result)
  br label %next
store:
  %target = inttoptr i64 %x to ptr
  call void @put(ptr %target, i64 %n, i64 %y)
  br label %next
check:
  %holds = icmp sge i64 %x, %y
  br i1 %holds, label %next, label %stop
wanted:
  %any = icmp sgt i64 %x, 0
  br i1 %any, label %run, label %next
run:
  %address = call i64 @word(ptr %kernels, i64 %n)
  %function = inttoptr i64 %address to ptr
  %row = getelementptr i64, ptr %table, i64 %b
  %status = call i32 @launch(ptr %function, i64 %x, ptr %row, ptr %R, ptr %team)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %next, label %fail
next:
  %following = add i64 %at, 1
  br label %fetch
fail:
  %what = zext i32 %status to i64
  %high = shl i64 %what, 32
  %both = or i64 %high, %at
  br label %stop
stop:
  %answer = phi i64 [%at, %fetch], [%at, %exact], [%at, %check], [%both, %fail]
  call void @give_back(ptr %team)
  ret i64 %answer
}
"""

# args: the element, the destination, the element's bytes, the destination's bytes.
_SPLAT = """
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare i64 @llvm.umin.i64(i64, i64)

define i32 @kernel(ptr %args, i64 %first, i64 %end, ptr %scratch) {
entry:
  %record = load { ptr, ptr, i64, i64 }, ptr %args
  %element = extractvalue { ptr, ptr, i64, i64 } %record, 0
  %tensor = extractvalue { ptr, ptr, i64, i64 } %record, 1
  %width = extractvalue { ptr, ptr, i64, i64 } %record, 2
  %total = extractvalue { ptr, ptr, i64, i64 } %record, 3
  %low = mul i64 %first, $FILL_BYTES
  %beyond = mul i64 %end, $FILL_BYTES
  %high = call i64 @llvm.umin.i64(i64 %beyond, i64 %total)
  %size = sub i64 %high, %low
  %start = getelementptr i8, ptr %tensor, i64 %low
  call void @llvm.memcpy.p0.p0.i64(ptr %start, ptr %element, i64 %width, i1 false)
  br label %grow
grow:
  ; Copy what is filled onto what is not, in pieces that stay in the first-level cache.
  %filled = phi i64 [%width, %entry], [%further, %grow]
  %left = sub i64 %size, %filled
  %doubled = call i64 @llvm.umin.i64(i64 %filled, i64 %left)
  %piece = call i64 @llvm.umin.i64(i64 %doubled, i64 8192)
  %to = getelementptr i8, ptr %start, i64 %filled
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %start, i64 %piece, i1 false)
  %further = add i64 %filled, %piece
  %more = icmp ult i64 %further, %size
  br i1 %more, label %grow, label %leave
leave:
  ret i32 0
}
"""


def _module(text: str) -> str:
    numbers = {name: value for name, value in globals().items() if isinstance(value, int)}
    numbers |= {f"Opcode_{each.name}": each.value for each in Opcode}
    return Template(text).substitute(
        numbers, CLOCK=time.CLOCK_MONOTONIC, FILL_BYTES=_FILL_BYTES_A_TASK
    )


def machine(target: Target) -> Kernel:
    return Kernel("machine", "machine", lambda: team.leading(target) + _module(_DISPATCH), ())


def splat(element: Read, tensor: Write) -> Kernel:
    """Fills memory with one element. One routine serves every dtype and shape."""
    width = tensor.value.dtype.itemsize
    size = tensor.layout.span * width
    return Kernel(
        "splat",
        "splat",
        lambda: _module(_SPLAT),
        (element, tensor, Param(width), Param(size)),
        loops=lambda: f"fill {size} bytes",
        tasks=ceil_div(size, _FILL_BYTES_A_TASK),
    )
