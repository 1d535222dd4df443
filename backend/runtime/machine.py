"""The runtime's own native code: the machine that runs a program, the workers' loop, and fills.

A program is a list of instructions of four int64 words, over registers; see `Opcode`. The machine
knows nothing of graphs or shapes. Where it cannot go on, it returns its position.

A launch with several tasks is cut into one share for each thread. The caller publishes it under a
new epoch, does share 0, and then does any share that its worker has not claimed yet. So a worker
that is asleep or has lost its core delays nothing.
"""

import time
from enum import IntEnum
from string import Template

from rewrite.backend.kernel import Kernel, Param, Read, Write
from rewrite.backend.sizes import ceil_div
from rewrite.backend.target import is_x86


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

# Byte offsets in a team's block. What different threads write lies in different cache lines.
EPOCH, LAUNCH, TEAM_SCRATCH, TEAM_STEP, THREADS, STOP = range(0, 48, 8)
DONE, STATUS = 128, 136
SLEEPERS = 256
MUTEX = 384
WAKE = 512
CLAIMS = 640  # for each thread, the last epoch whose share has been taken
LINE = 128

SPINS_BEFORE_SLEEP = 20_000  # about half a millisecond
SPINS_BEFORE_YIELD = 5_000
_FILL_BYTES_A_TASK = 256 << 10

_SHARED = """
%Launch = type { ptr, ptr, i64 }
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()
declare i32 @clock_gettime(i32, ptr)

define internal ptr @at(ptr %base, i64 %offset) alwaysinline {
  %p = getelementptr i8, ptr %base, i64 %offset
  ret ptr %p
}

define internal void @relax() alwaysinline {
  $pause
  ret void
}

define internal i32 @call(ptr %launch, i64 %share, i64 %shares, ptr %scratch) {
  %record = load %Launch, ptr %launch
  %function = extractvalue %Launch %record, 0
  %args = extractvalue %Launch %record, 1
  %tasks = extractvalue %Launch %record, 2
  ; Rounded up, so that share 0, which starts first, is never the smaller.
  %round = sub i64 %shares, 1
  %before = mul i64 %tasks, %share
  %low = add i64 %before, %round
  %high = add i64 %low, %tasks
  %first = udiv i64 %low, %shares
  %end = udiv i64 %high, %shares
  %empty = icmp eq i64 %first, %end
  br i1 %empty, label %skip, label %work
work:
  %status = call i32 %function(ptr %args, i64 %first, i64 %end, ptr %scratch)
  ret i32 %status
skip:
  ret i32 0
}

; Do `share` of the launch of `epoch` as `thread`, unless another thread has claimed it.
define internal void @attempt(ptr %team, i64 %epoch, i64 %share, i64 %thread) {
  %line = mul i64 %share, $LINE
  %offset = add i64 %line, $CLAIMS
  %claim = call ptr @at(ptr %team, i64 %offset)
  %previous = sub i64 %epoch, 1
  %swap = cmpxchg ptr %claim, i64 %previous, i64 %epoch acq_rel acquire
  %won = extractvalue { i64, i1 } %swap, 1
  br i1 %won, label %work, label %leave
work:
  %launch.p = call ptr @at(ptr %team, i64 $LAUNCH)
  %launch = load ptr, ptr %launch.p
  %threads.p = call ptr @at(ptr %team, i64 $THREADS)
  %threads = load i64, ptr %threads.p
  %base.p = call ptr @at(ptr %team, i64 $TEAM_SCRATCH)
  %base = load ptr, ptr %base.p
  %step.p = call ptr @at(ptr %team, i64 $TEAM_STEP)
  %step = load i64, ptr %step.p
  %skip = mul i64 %step, %thread
  %scratch = call ptr @at(ptr %base, i64 %skip)
  %status = call i32 @call(ptr %launch, i64 %share, i64 %threads, ptr %scratch)
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %report, label %count
report:
  %status.p = call ptr @at(ptr %team, i64 $STATUS)
  store atomic i32 %status, ptr %status.p monotonic, align 4
  br label %count
count:
  %done = call ptr @at(ptr %team, i64 $DONE)
  %ignored = atomicrmw add ptr %done, i64 1 release
  br label %leave
leave:
  ret void
}
"""

# Returns the position at which it stopped, plus (a kernel's status << 32). `team` and `times` may
# be null; `times` gets a timespec for each instruction.
_DISPATCH = """
define internal i32 @together(ptr %team, ptr %launch, ptr %scratch) {
entry:
  %launch.p = call ptr @at(ptr %team, i64 $LAUNCH)
  store ptr %launch, ptr %launch.p
  %threads.p = call ptr @at(ptr %team, i64 $THREADS)
  %threads = load i64, ptr %threads.p
  %epoch.p = call ptr @at(ptr %team, i64 $EPOCH)
  %previous = atomicrmw add ptr %epoch.p, i64 1 seq_cst
  %epoch = add i64 %previous, 1
  %sleepers.p = call ptr @at(ptr %team, i64 $SLEEPERS)
  %sleepers = load atomic i64, ptr %sleepers.p seq_cst, align 8
  %asleep = icmp ne i64 %sleepers, 0
  br i1 %asleep, label %wake, label %own
wake:
  %mutex = call ptr @at(ptr %team, i64 $MUTEX)
  %signal = call ptr @at(ptr %team, i64 $WAKE)
  call i32 @pthread_mutex_lock(ptr %mutex)
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_broadcast(ptr %signal)
  br label %own
own:
  %ours = call i32 @call(ptr %launch, i64 0, i64 %threads, ptr %scratch)
  %others = sub i64 %threads, 1
  %due = mul i64 %others, %epoch
  %done.p = call ptr @at(ptr %team, i64 $DONE)
  %early = load atomic i64, ptr %done.p acquire, align 8
  %behind = icmp ne i64 %early, %due
  br i1 %behind, label %help, label %leave
help:
  %share = phi i64 [1, %own], [%next, %help]
  call void @attempt(ptr %team, i64 %epoch, i64 %share, i64 0)
  %next = add i64 %share, 1
  %more = icmp ult i64 %next, %threads
  br i1 %more, label %help, label %wait
wait:
  %spins = phi i64 [0, %help], [%again, %spin], [0, %yield]
  %done = load atomic i64, ptr %done.p acquire, align 8
  %finished = icmp eq i64 %done, %due
  br i1 %finished, label %leave, label %spin
spin:
  call void @relax()
  %again = add i64 %spins, 1
  %patient = icmp ult i64 %again, $SPINS_BEFORE_YIELD
  br i1 %patient, label %wait, label %yield
yield:
  call i32 @sched_yield()
  br label %wait
leave:
  %status.p = call ptr @at(ptr %team, i64 $STATUS)
  %theirs = load atomic i32, ptr %status.p monotonic, align 4
  %failed = icmp ne i32 %theirs, 0
  br i1 %failed, label %clear, label %fine
clear:
  store atomic i32 0, ptr %status.p monotonic, align 4
  ret i32 %theirs
fine:
  ret i32 %ours
}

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
  %scratch.p = call ptr @at(ptr %team, i64 $TEAM_SCRATCH)
  store ptr %scratch, ptr %scratch.p
  %step = call i64 @word(ptr %R, i64 $SCRATCH_STEP)
  %step.p = call ptr @at(ptr %team, i64 $TEAM_STEP)
  store i64 %step, ptr %step.p
  %shared.status = call i32 @together(ptr %team, ptr %record, ptr %scratch)
  ret i32 %shared.status
alone:
  %status = call i32 %function(ptr %args, i64 0, i64 %tasks, ptr %scratch)
  ret i32 %status
}

define i64 @kernel(ptr %code, ptr %table, ptr %kernels, ptr %R, i64 %from, ptr %team, ptr %times) {
entry:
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
  ret i64 %both
stop:
  ret i64 %at
}
"""

_WORKER = """
define void @kernel(ptr %team, i64 %thread) {
entry:
  %epoch.p = call ptr @at(ptr %team, i64 $EPOCH)
  %stop.p = call ptr @at(ptr %team, i64 $STOP)
  %sleepers = call ptr @at(ptr %team, i64 $SLEEPERS)
  %mutex = call ptr @at(ptr %team, i64 $MUTEX)
  %signal = call ptr @at(ptr %team, i64 $WAKE)
  br label %watch
watch:
  %seen = phi i64 [0, %entry], [%epoch, %work], [%seen, %spin], [%seen, %yield], [%seen, %woken]
  %spins = phi i64 [0, %entry], [0, %work], [%again, %spin], [%again, %yield], [0, %woken]
  %epoch = load atomic i64, ptr %epoch.p acquire, align 8
  %fresh = icmp ne i64 %epoch, %seen
  br i1 %fresh, label %work, label %spin
work:
  call void @attempt(ptr %team, i64 %epoch, i64 %thread, i64 %thread)
  br label %watch
spin:
  call void @relax()
  %again = add i64 %spins, 1
  %since = urem i64 %again, $SPINS_BEFORE_YIELD
  %eager = icmp ne i64 %since, 0
  br i1 %eager, label %watch, label %yield
yield:
  ; It may have been woken on the caller's own core.
  call i32 @sched_yield()
  %patient = icmp ult i64 %again, $SPINS_BEFORE_SLEEP
  br i1 %patient, label %watch, label %doze
doze:
  call i32 @pthread_mutex_lock(ptr %mutex)
  %lay = atomicrmw add ptr %sleepers, i64 1 seq_cst
  %latest = load atomic i64, ptr %epoch.p seq_cst, align 8
  %stop = load atomic i64, ptr %stop.p seq_cst, align 8
  %idle = icmp eq i64 %latest, %seen
  %needed = icmp eq i64 %stop, 0
  %rest = and i1 %idle, %needed
  br i1 %rest, label %sleep, label %woken
sleep:
  call i32 @pthread_cond_wait(ptr %signal, ptr %mutex)
  br label %woken
woken:
  %rose = atomicrmw sub ptr %sleepers, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br i1 %needed, label %watch, label %leave
leave:
  ret void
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
        numbers,
        pause="call void @llvm.x86.sse2.pause()" if is_x86() else "",
        CLOCK=time.CLOCK_MONOTONIC,
        FILL_BYTES=_FILL_BYTES_A_TASK,
    )


MACHINE = Kernel("machine", "machine", lambda: _module(_SHARED + _DISPATCH), ())
WORKER_LOOP = Kernel("worker loop", "worker loop", lambda: _module(_SHARED + _WORKER), ())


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
