"""The runtime's own native code: the dispatch loop, the workers' loop, and memory fills.

A launch with several tasks is cut into one share for each thread. The caller publishes it under a
new epoch, does share 0, and then does any share that its worker has not claimed yet. So a worker
that is asleep or has lost its core delays nothing.
"""

import time
from string import Template

from rewrite.backend.kernel import Kernel, Param, Read, Write
from rewrite.backend.target import is_x86

# Byte offsets in a team's block. What different threads write lies in different cache lines.
EPOCH, LAUNCH, SCRATCH, SCRATCH_STEP, THREADS, STOP = range(0, 48, 8)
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
  %base.p = call ptr @at(ptr %team, i64 $SCRATCH)
  %base = load ptr, ptr %base.p
  %step.p = call ptr @at(ptr %team, i64 $SCRATCH_STEP)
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

# Returns 0, or (the failed launch's index << 32 | its status). `team` and `times` may be null.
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

define i64 @kernel(ptr %launches, i64 %count, ptr %scratch, i64 %step, ptr %team, ptr %times) {
entry:
  %manned = icmp ne ptr %team, null
  br i1 %manned, label %brief, label %head
brief:
  %scratch.p = call ptr @at(ptr %team, i64 $SCRATCH)
  store ptr %scratch, ptr %scratch.p
  %step.p = call ptr @at(ptr %team, i64 $SCRATCH_STEP)
  store i64 %step, ptr %step.p
  br label %head
head:
  %index = phi i64 [0, %entry], [0, %brief], [%next, %check]
  call void @stamp(ptr %times, i64 %index)
  %more = icmp ult i64 %index, %count
  br i1 %more, label %choose, label %leave
choose:
  %launch = getelementptr %Launch, ptr %launches, i64 %index
  %tasks.p = getelementptr %Launch, ptr %launch, i64 0, i32 2
  %tasks = load i64, ptr %tasks.p
  %several = icmp ugt i64 %tasks, 1
  %parallel = and i1 %several, %manned
  br i1 %parallel, label %shared, label %alone
shared:
  %shared.status = call i32 @together(ptr %team, ptr %launch, ptr %scratch)
  br label %check
alone:
  %alone.status = call i32 @call(ptr %launch, i64 0, i64 1, ptr %scratch)
  br label %check
check:
  %status = phi i32 [%shared.status, %shared], [%alone.status, %alone]
  %next = add i64 %index, 1
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %head, label %fail
fail:
  %where = shl i64 %index, 32
  %what = zext i32 %status to i64
  %both = or i64 %where, %what
  ret i64 %both
leave:
  ret i64 0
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
    return Template(text).substitute(
        numbers,
        pause="call void @llvm.x86.sse2.pause()" if is_x86() else "",
        CLOCK=time.CLOCK_MONOTONIC,
        FILL_BYTES=_FILL_BYTES_A_TASK,
    )


DISPATCH_LOOP = Kernel("dispatch loop", "dispatch loop", lambda: _module(_SHARED + _DISPATCH), ())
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
        tasks=-(-size // _FILL_BYTES_A_TASK),
    )
