"""The machine code by which threads share out a phase's tasks.

The calling thread leads: it deals each thread a run of tasks, and starts on its own. A thread that
has finished takes over what others have not begun. So nobody ever waits for a thread that is not
running, unless it is in the middle of a task, and on a busy machine the leader works alone.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from layerkit.compiler.emit.builder import Function
from layerkit.compiler.emit.frame import Slot, read, write
from layerkit.compiler.schedule.plan import Plan
from layerkit.compiler.target import Target

# A team is an array of 64-bit words. Words that different threads write lie far apart.
SPACING = 16
SIZE, STOP, YIELD = 0, 1, 2  # threads; set to dismiss the helpers; the system's yield function
PHASE, FRAME, UNFINISHED = SPACING, SPACING + 1, 2 * SPACING
HANDS = 3 * SPACING  # for each thread: how many of its tasks are not begun, and where they end

SPINS_BEFORE_YIELDING = 200

TRIAL_CYCLES = 1_000_000
TRIALS_APART = 100  # in lengths of a trial
SURE_GAIN_CYCLES = 3_000_000  # a step this long is quicker with the team, wherever the cores are

_FIELDS = f"""\
  %size = load i64, ptr %team
  %phase.at = getelementptr i64, ptr %team, i64 {PHASE}
  %frame.at = getelementptr i64, ptr %team, i64 {FRAME}
  %unfinished.at = getelementptr i64, ptr %team, i64 {UNFINISHED}
  %hands = getelementptr i64, ptr %team, i64 {HANDS}"""


def team_words(threads: int) -> int:
    return HANDS + threads * SPACING


@contextmanager
def team_if_faster(function: Function, plan: Plan) -> Iterator[str]:
    """Wrap one step, and give the team that it should use, or a null pointer.

    How quickly two cores exchange data depends on which two they are, and in a virtual machine
    that changes from minute to minute. So every so often, time a few steps each way.
    """
    team, value = read(function, Slot.TEAM, "ptr"), function.value
    if not plan.threaded or plan.cycles > SURE_GAIN_CYCLES:
        yield team
        return
    # On AArch64, LLVM's own counters are always 0, or are closed to programs.
    timer = 'call i64 @llvm.read_volatile_register.i64(metadata !{!"cntvct_el0"})'
    clock = timer if plan.target.is_arm else "call i64 @llvm.readcyclecounter()"
    trial, count = 2 + int(TRIAL_CYCLES / plan.cycles), read(function, Slot.STEPS_TIMED)
    turn = value(f"urem i64 {count}, {trial * TRIALS_APART}")
    alone, with_team = read(function, Slot.TIME_ALONE), read(function, Slot.TIME_WITH_TEAM)
    margin = value(f"lshr i64 {alone}, 4")
    won = value(f"icmp ule i64 {with_team}, {function.subtract(alone, margin)}")
    # The team's trial comes second, when the helpers have had time to wake.
    on_trial = value(f"icmp ult i64 {turn}, {2 * trial}")
    teams_turn = value(f"icmp uge i64 {turn}, {trial}")
    shares = value(f"select i1 {on_trial}, i1 {teams_turn}, i1 {won}")
    start = function.fresh(clock)
    yield value(f"select i1 {shares}, ptr {team}, ptr null")
    time = function.subtract(function.fresh(clock), start)
    with function.when(value(f"icmp ne ptr {team}, null")):
        write(function, Slot.STEPS_TIMED, function.add(count, 1))
        for slot, best, first in (
            (Slot.TIME_ALONE, alone, 0),
            (Slot.TIME_WITH_TEAM, with_team, trial),
        ):
            since = function.subtract(turn, first)
            with function.when(value(f"icmp ult i64 {since}, {trial}")):
                is_first, least = value(f"icmp eq i64 {since}, 0"), function.least(best, time)
                write(function, slot, value(f"select i1 {is_first}, i64 {time}, i64 {least}"))


def team_functions(target: Target) -> str:
    pause = "call void @llvm.x86.sse2.pause()" if target.is_x86 else ""
    return f"""
define internal void @wait(ptr %team, i64 %spins) #0 {{
  %long = icmp ugt i64 %spins, {SPINS_BEFORE_YIELDING}
  br i1 %long, label %give_way, label %spin
spin:
  {pause}
  ret void
give_way:
  %yield.at = getelementptr i64, ptr %team, i64 {YIELD}
  %yield = load ptr, ptr %yield.at
  call i32 %yield()
  ret void
}}

define internal void @work(ptr %team, i64 %me) #0 {{
entry:
{_FIELDS}
  br label %choose_hand
choose_hand:
  %owner = phi i64 [%me, %entry], [%next, %next_hand]
  %hand = getelementptr [{SPACING} x i64], ptr %hands, i64 %owner
  br label %look
look:
  %left = load atomic i64, ptr %hand monotonic, align 8
  %none = icmp eq i64 %left, 0
  br i1 %none, label %next_hand, label %claim
claim:
  %fewer = sub i64 %left, 1
  %swap = cmpxchg ptr %hand, i64 %left, i64 %fewer acquire monotonic
  %mine = extractvalue {{i64, i1}} %swap, 1
  br i1 %mine, label %run, label %look
run:
  ; The phase cannot end before this task does, so only now is it safe to read which it is.
  %end.at = getelementptr i64, ptr %hand, i64 1
  %end = load i64, ptr %end.at
  %task = sub i64 %end, %left
  %phase = load ptr, ptr %phase.at
  %frame = load ptr, ptr %frame.at
  call void %phase(ptr %frame, i64 %task, i64 %me)
  atomicrmw sub ptr %unfinished.at, i64 1 release
  br label %look
next_hand:
  %after = add i64 %owner, 1
  %wraps = icmp eq i64 %after, %size
  %next = select i1 %wraps, i64 0, i64 %after
  %round = icmp eq i64 %next, %me
  br i1 %round, label %done, label %choose_hand
done:
  ret void
}}

define internal void @share(ptr %team, ptr %phase, ptr %frame, i64 %tasks) #0 {{
entry:
{_FIELDS}
  store ptr %phase, ptr %phase.at
  store ptr %frame, ptr %frame.at
  store atomic i64 %tasks, ptr %unfinished.at monotonic, align 8
  br label %deal
deal:
  ; From the last thread to the leader, who thus gets the larger share of an odd number.
  %threads = phi i64 [%size, %entry], [%owner, %deal]
  %end = phi i64 [%tasks, %entry], [%start, %deal]
  %owner = sub i64 %threads, 1
  %count = udiv i64 %end, %threads
  %start = sub i64 %end, %count
  %hand = getelementptr [{SPACING} x i64], ptr %hands, i64 %owner
  %end.at = getelementptr i64, ptr %hand, i64 1
  store i64 %end, ptr %end.at
  store atomic i64 %count, ptr %hand release, align 8
  %dealt = icmp eq i64 %owner, 0
  br i1 %dealt, label %join_in, label %deal
join_in:
  call void @work(ptr %team, i64 0)
  br label %check
check:
  %spins = phi i64 [0, %join_in], [%more, %idle]
  %unfinished = load atomic i64, ptr %unfinished.at acquire, align 8
  %finished = icmp eq i64 %unfinished, 0
  br i1 %finished, label %done, label %idle
idle:
  call void @wait(ptr %team, i64 %spins)
  %more = add i64 %spins, 1
  br label %check
done:
  ret void
}}

define internal void @help(ptr %team, i64 %me) #0 {{
entry:
  %stop.at = getelementptr i64, ptr %team, i64 {STOP}
  %hands = getelementptr i64, ptr %team, i64 {HANDS}
  %hand = getelementptr [{SPACING} x i64], ptr %hands, i64 %me
  br label %check
check:
  %spins = phi i64 [0, %entry], [0, %busy], [%more, %idle]
  %left = load atomic i64, ptr %hand monotonic, align 8
  %none = icmp eq i64 %left, 0
  br i1 %none, label %idle, label %busy
busy:
  call void @work(ptr %team, i64 %me)
  br label %check
idle:
  call void @wait(ptr %team, i64 %spins)
  %more = add i64 %spins, 1
  %stop = load atomic i64, ptr %stop.at monotonic, align 8
  %go_on = icmp eq i64 %stop, 0
  br i1 %go_on, label %check, label %done
done:
  ret void
}}
"""
