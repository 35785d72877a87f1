"""Keeps compiled loops, and points them at arrays."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence

import numpy as np

from layerkit.compiler.emit.frame import Slot
from layerkit.compiler.emit.module import write_module
from layerkit.compiler.loops import Loop
from layerkit.compiler.runtime.jit import MachineCode
from layerkit.compiler.runtime.threads import thread_count, with_team
from layerkit.compiler.schedule.plan import make_plan
from layerkit.compiler.target import Target, current_target
from layerkit.core.parameter import Array, aligned_zeros

MOST_KEPT = 32  # each holds about a megabyte
WORTH_WAKING_CYCLES = 300_000  # a shorter call is over before a helper has woken


class Executable:
    """A loop's machine code. It holds no arrays, so any number of models can share it."""

    def __init__(self, loop: Loop, target: Target, threads: int = 2) -> None:
        plan = make_plan(loop, target, threads)
        code = MachineCode(write_module(plan), target)
        self.run = code.function("run", 1)
        self.one_pass = code.address("one_pass")
        self.serve = code.function("serve", 2) if plan.threaded else None
        self.cycles = plan.cycles
        self.arena_size = plan.arena.size
        self.constants = [(at, b.constant) for b, at in plan.arena.offsets.items() if b.constant]
        self.inputs = len(loop.ports)


_KEPT: OrderedDict[Hashable, Executable] = OrderedDict()


def executable_for(loop: Loop) -> Executable:
    """Compile the loop, unless an equal one was compiled lately."""
    target, threads = current_target(), max(thread_count(), 2)
    key = (loop.program.key(), *loop[1:], target, threads)
    _KEPT[key] = executable = _KEPT.pop(key, None) or Executable(loop, target, threads)
    if len(_KEPT) > MOST_KEPT:
        _KEPT.popitem(last=False)
    return executable


class Frame:
    """One use of an executable: its working memory, and the arrays that it reads and writes.

    The caller vouches that each array has the dtype, shape and strides that were compiled for, and
    keeps it alive. One thread at a time may use a frame.
    """

    def __init__(self, executable: Executable, state: Sequence[Array]) -> None:
        self.executable = executable
        self.threads = thread_count() if executable.serve else 1
        self.arena = aligned_zeros((executable.arena_size(self.threads),), np.uint8)
        for offset, contents in executable.constants:
            self.arena[offset : offset + len(contents)] = np.frombuffer(contents, np.uint8)
        words = aligned_zeros((Slot.INPUTS + executable.inputs,), np.uintp)
        self.address = words.ctypes.data
        self.words = words.data  # a memoryview, which is quicker to write to
        self.words[Slot.ARENA] = self.arena.ctypes.data
        self.state: Sequence[Array | None] = [None] * len(state)
        self.hold(state)
        self.then: Frame | None = None
        self.wants_team = False

    def hold(self, state: Sequence[Array]) -> None:
        """Take these as the first inputs, which stay from one run to the next."""
        if state is not self.state:
            for slot, (old, new) in enumerate(zip(self.state, state, strict=True), Slot.INPUTS):
                if new is not old:
                    self.words[slot] = new.ctypes.data
            self.state = state

    def aim(
        self,
        addresses: Sequence[int],
        steps: int,
        first_row: int = 0,
        passes: int = 1,
        rows_per_pass: int = 0,
        then: "Frame | None" = None,
    ) -> None:
        """Say what `run` is to do. `then` is an aimed frame that follows each pass."""
        words = self.words
        for slot, address in enumerate(addresses, Slot.INPUTS + len(self.state)):
            words[slot] = address
        words[Slot.STEPS], words[Slot.FIRST_ROW] = steps, first_row
        words[Slot.PASSES], words[Slot.ROWS_PER_PASS] = passes, rows_per_pass
        words[Slot.THEN] = then.executable.one_pass if then else 0
        words[Slot.THEN_FRAME] = then.address if then else 0
        words[Slot.TEAM] = 0
        self.then = then
        work = self.executable.cycles * steps * passes
        self.wants_team = self.threads > 1 and work > WORTH_WAKING_CYCLES

    def run(self) -> None:
        if self.wants_team and self.executable.serve:
            with_team(self.executable.serve, self.threads, self._lead)
        else:
            self.executable.run(self.address)

    def _lead(self, team: int) -> None:
        self.words[Slot.TEAM] = team
        if self.then and self.then.threads == self.threads:
            self.then.words[Slot.TEAM] = team
        self.executable.run(self.address)
