"""A team of worker threads, in LLVM IR. It serves sessions and compiled objects alike.

A launch with several tasks is cut into one share for each thread. The caller publishes it under a
new epoch, does share 0, and then does any share that its worker has not claimed yet. So a worker
that is asleep or has lost its core delays nothing.

Plain memory passes between threads over three pairs of a release and an acquire, which is all that
Arm orders: EPOCH from the caller to the workers, DONE back, and BUSY from one caller to the next.
"""

from string import Template

from rewrite.backend.kernel import Kernel
from rewrite.backend.target import Target

# Byte offsets in a team's block. What different threads write lies in different cache lines.
EPOCH, LAUNCH, TEAM_SCRATCH, TEAM_STEP, THREADS, STOP, PROCESS = range(0, 56, 8)
DONE, STATUS = 128, 136
SLEEPERS, BUSY = 256, 320
MUTEX = 384
WAKE = 512
CLAIMS = 640  # a line for each thread, led by the last epoch whose share has been taken
LINE = 128
WORKER_ID, WORKER_TEAM, WORKER_NUMBER = 8, 16, 24  # in that line

SPINS_BEFORE_SLEEP = 20_000  # about half a millisecond
SPINS_BEFORE_YIELD = 5_000

_PAUSES = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.isb(i32 15)",  # `yield` takes no time on most cores
}

_SHARED = """
%Launch = type { ptr, ptr, i64 }
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()
declare i32 @getpid()

define internal ptr @at(ptr %base, i64 %offset) alwaysinline {
  %p = getelementptr i8, ptr %base, i64 %offset
  ret ptr %p
}

define internal ptr @line(ptr %team, i64 %thread) alwaysinline {
  %lines = mul i64 %thread, $LINE
  %offset = add i64 %lines, $CLAIMS
  %line = call ptr @at(ptr %team, i64 %offset)
  ret ptr %line
}

; A forked child has the team's memory, but not its threads, and its locks may be held for ever.
define internal i1 @is_here(ptr %team) {
  %process.p = call ptr @at(ptr %team, i64 $PROCESS)
  %process = load i32, ptr %process.p
  %own = call i32 @getpid()
  %same = icmp eq i32 %process, %own
  ret i1 %same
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
  %claim = call ptr @line(ptr %team, i64 %share)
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

_LEADING = """
; The team, which is now the caller's alone. Null if it is busy, or was left behind by a fork.
define internal ptr @borrow(ptr %team) {
entry:
  %none = icmp eq ptr %team, null
  br i1 %none, label %alone, label %ask
ask:
  %here = call i1 @is_here(ptr %team)
  br i1 %here, label %claim, label %alone
claim:
  %busy = call ptr @at(ptr %team, i64 $BUSY)
  %swap = cmpxchg ptr %busy, i64 0, i64 1 acquire monotonic
  %won = extractvalue { i64, i1 } %swap, 1
  %borrowed = select i1 %won, ptr %team, ptr null
  ret ptr %borrowed
alone:
  ret ptr null
}

define internal void @give_back(ptr %team) {
entry:
  %none = icmp eq ptr %team, null
  br i1 %none, label %leave, label %release
release:
  %busy = call ptr @at(ptr %team, i64 $BUSY)
  store atomic i64 0, ptr %busy release, align 8
  br label %leave
leave:
  ret void
}

define internal i32 @together(ptr %team, ptr %launch, ptr %scratch, i64 %step) {
entry:
  %scratch.p = call ptr @at(ptr %team, i64 $TEAM_SCRATCH)
  store ptr %scratch, ptr %scratch.p
  %step.p = call ptr @at(ptr %team, i64 $TEAM_STEP)
  store i64 %step, ptr %step.p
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
"""

_WORKER = """
define internal ptr @work(ptr %line) {
entry:
  %team.p = call ptr @at(ptr %line, i64 $WORKER_TEAM)
  %team = load ptr, ptr %team.p
  %thread.p = call ptr @at(ptr %line, i64 $WORKER_NUMBER)
  %thread = load i64, ptr %thread.p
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
  ret ptr null
}
"""

_DISMISSING = """
declare i32 @pthread_join(i64, ptr)
declare i32 @pthread_mutex_destroy(ptr)
declare i32 @pthread_cond_destroy(ptr)
declare void @free(ptr)

; Ends the threads numbered below `hired`, but for 0, which stands for the caller.
define internal void @dismiss(ptr %team, i64 %hired) {
entry:
  %mutex = call ptr @at(ptr %team, i64 $MUTEX)
  %signal = call ptr @at(ptr %team, i64 $WAKE)
  %here = call i1 @is_here(ptr %team)
  br i1 %here, label %tell, label %leave
tell:
  %stop.p = call ptr @at(ptr %team, i64 $STOP)
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i64 1, ptr %stop.p seq_cst, align 8
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_broadcast(ptr %signal)
  br label %next
next:
  %thread = phi i64 [1, %tell], [%following, %join]
  %more = icmp ult i64 %thread, %hired
  br i1 %more, label %join, label %destroy
join:
  %line = call ptr @line(ptr %team, i64 %thread)
  %id.p = call ptr @at(ptr %line, i64 $WORKER_ID)
  %id = load i64, ptr %id.p
  call i32 @pthread_join(i64 %id, ptr null)
  %following = add i64 %thread, 1
  br label %next
destroy:
  call i32 @pthread_cond_destroy(ptr %signal)
  call i32 @pthread_mutex_destroy(ptr %mutex)
  br label %leave
leave:
  call void @free(ptr %team)
  ret void
}
"""

# Returns a team of so many threads, the caller's included, or null if the system refuses them.
_HIRE = """
declare i32 @posix_memalign(ptr, i64, i64)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_setname_np(i64, ptr)
@name = private constant [15 x i8] c"rewrite-worker\\00"

define ptr @kernel(i64 %threads) {
entry:
  %place = alloca ptr
  %lines = mul i64 %threads, $LINE
  %size = add i64 %lines, $CLAIMS
  %refusal = call i32 @posix_memalign(ptr %place, i64 $LINE, i64 %size)
  %granted = icmp eq i32 %refusal, 0
  br i1 %granted, label %prepare, label %fail
prepare:
  %team = load ptr, ptr %place
  call void @llvm.memset.p0.i64(ptr %team, i8 0, i64 %size, i1 false)
  %threads.p = call ptr @at(ptr %team, i64 $THREADS)
  store i64 %threads, ptr %threads.p
  %process.p = call ptr @at(ptr %team, i64 $PROCESS)
  %process = call i32 @getpid()
  store i32 %process, ptr %process.p
  %mutex = call ptr @at(ptr %team, i64 $MUTEX)
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  %signal = call ptr @at(ptr %team, i64 $WAKE)
  call i32 @pthread_cond_init(ptr %signal, ptr null)
  br label %next
next:
  %thread = phi i64 [1, %prepare], [%following, %started]
  %more = icmp ult i64 %thread, %threads
  br i1 %more, label %start, label %leave
start:
  %line = call ptr @line(ptr %team, i64 %thread)
  %team.p = call ptr @at(ptr %line, i64 $WORKER_TEAM)
  store ptr %team, ptr %team.p
  %thread.p = call ptr @at(ptr %line, i64 $WORKER_NUMBER)
  store i64 %thread, ptr %thread.p
  %id.p = call ptr @at(ptr %line, i64 $WORKER_ID)
  %error = call i32 @pthread_create(ptr %id.p, ptr null, ptr @work, ptr %line)
  %runs = icmp eq i32 %error, 0
  br i1 %runs, label %started, label %undo
started:
  %id = load i64, ptr %id.p
  $naming
  %following = add i64 %thread, 1
  br label %next
undo:
  call void @dismiss(ptr %team, i64 %thread)
  br label %fail
fail:
  ret ptr null
leave:
  ret ptr %team
}
"""

# No run may have the team.
_DISMISS = """
define void @kernel(ptr %team) {
  %threads.p = call ptr @at(ptr %team, i64 $THREADS)
  %threads = load i64, ptr %threads.p
  call void @dismiss(ptr %team, i64 %threads)
  ret void
}
"""


def _module(text: str, target: Target) -> str:
    naming = "call i32 @pthread_setname_np(i64 %id, ptr @name)" if "linux" in target.triple else ""
    return Template(_SHARED + text).substitute(
        {name: value for name, value in globals().items() if isinstance(value, int)},
        pause=_PAUSES.get(target.architecture, ""),
        naming=naming,
    )


def leading(target: Target) -> str:
    """What a caller does with a team: `borrow`, `together` and `give_back`."""
    return _module(_LEADING, target)


def hire(target: Target) -> Kernel:
    return Kernel("hire", "hire", lambda: _module(_WORKER + _DISMISSING + _HIRE, target), ())


def dismiss(target: Target) -> Kernel:
    return Kernel("dismiss", "dismiss", lambda: _module(_DISMISSING + _DISMISS, target), ())
