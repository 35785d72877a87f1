"""Writes what ties the kernels together: phases, the batch loop and the entry points."""

import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import groupby

from layerkit.compiler.emit.builder import Function, Integer
from layerkit.compiler.emit.expressions import Index, locate
from layerkit.compiler.emit.frame import Slot, read, write
from layerkit.compiler.emit.kernel import Written, write_kernel
from layerkit.compiler.emit.loops import at
from layerkit.compiler.emit.team import team_functions, team_if_faster
from layerkit.compiler.emit.transpose import transpose_function
from layerkit.compiler.schedule.kernels import Buffer, Kernel, Steps
from layerkit.compiler.schedule.phases import Phase
from layerkit.compiler.schedule.plan import Plan
from layerkit.compiler.schedule.prefetch import Prefetch, lines_per_row
from layerkit.core.parameter import CACHE_LINE
from layerkit.program.indexing import identity


def write_module(plan: Plan) -> str:
    return _ModuleWriter(plan).text()


def _in_turn(name: str, phase: Phase) -> str:
    function = Function()
    first = function.times("%run", phase.run)
    for task in function.loop(first, function.least(function.add(first, phase.run), phase.tasks)):
        function.do(f"call void {name}(ptr %frame, i64 {task}, i64 %thread)")
    return function.text()


class _ModuleWriter:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.names: dict[str, str] = {}  # by the function's text, so that equal kernels are one
        self.kernels: dict[Hashable, Written] = {}

    def text(self) -> str:
        plan, target = self.plan, self.plan.target
        entry_points = [
            f"define void @one_pass(ptr %frame, i64 %pass) #0 {self._one_pass()}",
            f"define void @run(ptr %frame) #0 {self._run()}",
        ]
        if plan.threaded:
            function = Function()
            with self._flushing_denormals(function):
                function.do("call void @help(ptr %team, i64 %me)")
            entry_points.append(f"define void @serve(ptr %team, i64 %me) #0 {function.text()}")
            entry_points.append(team_functions(target))
        for name in sorted(set(re.findall(r"@(transpose\w*\.\w+)", "".join(self.names)))):
            self.names[transpose_function(name, plan.vectors.width)] = name
        bits = 8 * target.vector_bytes
        return "\n\n".join(
            [
                f'target triple = "{target.triple}"',
                *(f"define internal void @{name}{text}" for text, name in self.names.items()),
                *entry_points,
                f'attributes #0 = {{ nounwind "min-legal-vector-width"="{bits}" }}',
            ]
        )

    def _define(self, prefix: str, text: str) -> str:
        return "@" + self.names.setdefault(text, f"{prefix}{len(self.names)}")

    def _run(self) -> str:
        function = Function()
        with self._flushing_denormals(function):
            for number in function.loop(0, read(function, Slot.PASSES)):
                function.do(f"call void @one_pass(ptr %frame, i64 {number})")
                then = read(function, Slot.THEN, "ptr")
                with function.when(function.value(f"icmp ne ptr {then}, null")):
                    frame = read(function, Slot.THEN_FRAME, "ptr")
                    function.do(f"call void {then}(ptr {frame}, i64 {number})")
        return function.text()

    def _one_pass(self) -> str:
        function, plan = Function(), self.plan
        write(function, Slot.PASS, "%pass")
        done = function.value(f"mul i64 %pass, {read(function, Slot.ROWS_PER_PASS)}")
        first_row = function.add(done, read(function, Slot.FIRST_ROW))
        for phase in plan.before:
            self._phase(function, phase, read(function, Slot.TEAM, "ptr"))
        steps = read(function, Slot.STEPS)
        for step in function.loop(0, steps):
            row = function.add(first_row, function.times(step, plan.rows))
            write(function, Slot.ROW, row)
            if plan.prefetch:
                more = function.least(function.subtract(steps, function.add(step, 1)), 1)
                write(function, Slot.AHEAD, function.times(more, plan.rows))
            with team_if_faster(function, plan) as team:
                for phase in plan.phases:
                    self._phase(function, phase, team)
                    function.start_afresh()
        for phase in plan.after:
            self._phase(function, phase, read(function, Slot.TEAM, "ptr"))
        return function.text()

    def _phase(self, function: Function, phase: Phase, team: str) -> None:
        name = self._define("phase", f"(ptr %frame, i64 %task, i64 %thread) #0 {self._task(phase)}")

        runs = -(-phase.tasks // phase.run)
        if phase.run > 1:
            name = self._define(
                "run", f"(ptr %frame, i64 %run, i64 %thread) #0 {_in_turn(name, phase)}"
            )

        def alone() -> None:
            for task in function.loop(0, runs):
                function.do(f"call void {name}(ptr %frame, i64 {task}, i64 0)")

        if not phase.threaded:
            return alone()
        with function.when(function.value(f"icmp eq ptr {team}, null")):
            alone()
        with function.when(function.value(f"icmp ne ptr {team}, null")):
            function.do(f"call void @share(ptr {team}, ptr {name}, ptr %frame, i64 {runs})")

    def _task(self, phase: Phase) -> str:
        function, steps = Function(), phase.steps or Steps(1, False)
        length = phase.window or steps.count
        for turn in function.loop(0, steps.count, length):
            start = function.subtract(phase.first_window, turn) if phase.first_window else turn
            stop = function.least(function.add(start, length), steps.count)
            for is_inside, run in groupby(phase.kernels, lambda kernel: bool(kernel.steps)):
                kernels = list(run)
                for time in function.loop(start, stop) if is_inside else [start]:
                    if is_inside and steps.reverse:
                        time = function.subtract(function.add(start, function.add(stop, -1)), time)
                    for kernel in kernels:
                        self._call(function, kernel, phase, time, start)
        return function.text()

    def _call(
        self, function: Function, kernel: Kernel, phase: Phase, time: Integer, window: Integer
    ) -> None:
        prefetch, define = self.plan.prefetch, partial(self._define, "kernel")
        is_host = prefetch is not None and kernel is prefetch.host
        key = kernel.form(), phase.first_window, is_host
        if key not in self.kernels:
            self.kernels[key] = write_kernel(kernel, phase, self.plan.vectors, define, is_host)
        name, tiles = self.kernels[key]
        if prefetch and is_host:
            self.names[self._prefetch(prefetch, phase, tiles)] = "prefetch"
        pointers = []
        for buffer in (each.memory for each in kernel.buffers):
            pointer = self._pointer(function, buffer, phase)
            if (axis := self.plan.arena.window_axis.get(buffer)) is not None:
                back = -buffer.layout.strides[axis] * buffer.dtype.itemsize
                pointer = function.offset(pointer, "i8", function.times(window, back))
            pointers.append(f", ptr {pointer}")
        function.do(f"call void {name}(ptr %frame, i64 %task, i64 {time}{''.join(pointers)})")
        function.start_afresh()

    def _prefetch(self, prefetch: Prefetch, phase: Phase, tiles: int) -> str:
        """The function that asks for one tile's share of the next step's rows."""
        function, rows = Function(), self.plan.rows
        ahead = read(function, Slot.AHEAD)
        for table in prefetch.tables:
            row_bytes, per_row = (
                table.layout.strides[0] * table.dtype.itemsize,
                lines_per_row(table),
            )
            total = rows * per_row if prefetch.order else table.bytes // CACHE_LINE
            each_needs_all = any(table in k.buffers and k not in phase.split for k in phase.kernels)
            share = -(-total // (tiles if each_needs_all else tiles * phase.tasks))
            earlier_tiles = 0 if each_needs_all else function.times("%task", tiles)
            first = function.times(function.add(earlier_tiles, "%tile"), share)
            start, stop = (
                self._pointer(function, table, phase),
                function.least(function.add(first, share), total),
            )
            order = prefetch.order and self._pointer(function, prefetch.order, phase)
            for line in function.loop(first, stop, may_be_empty=True):
                row, within = ahead, line
                if order:
                    number = function.add(ahead, function.value(f"udiv i64 {line}, {per_row}"))
                    row = function.value(f"load i64, ptr {function.offset(order, 'i64', number)}")
                    within = function.value(f"urem i64 {line}, {per_row}")
                place = function.add(
                    function.times(row, row_bytes), function.times(within, CACHE_LINE)
                )
                function.prefetch(function.offset(start, "i8", place), level=2)
        return f"(ptr %frame, i64 %task, i64 %tile) #0 {function.text()}"

    def _pointer(self, function: Function, buffer: Buffer, phase: Phase) -> str:
        if buffer.position is not None:
            pointer = read(function, Slot.INPUTS + buffer.position, "ptr")
            for slot, size in (
                (Slot.ROW, buffer.port.row_bytes),
                (Slot.PASS, buffer.port.pass_bytes),
            ):
                if size:
                    pointer = function.offset(
                        pointer, "i8", function.times(read(function, slot), size)
                    )
            return pointer
        arena = self.plan.arena
        offset: Integer = arena.offsets[buffer]
        if buffer in arena.task_axis:
            # The kernel counts from the start of the whole axis, so point before the chunk.
            start = at({}, arena.task_axis[buffer], Index(function.times("%task", phase.chunk)))
            where, panel = identity(len(buffer.shape)), self.plan.vectors.panel
            skipped, _ = locate(function, buffer.layout, where, start, panel)
            own = function.times("%thread", arena.task_bytes)
            own = function.subtract(own, function.times(skipped, buffer.dtype.itemsize))
            offset = function.add(
                own, arena.offsets[buffer] + arena.shared_bytes + arena.task_bytes
            )
        return function.offset(read(function, Slot.ARENA, "ptr"), "i8", offset)

    @contextmanager
    def _flushing_denormals(self, function: Function) -> Iterator[None]:
        """Treat the tiniest floats as 0. Decaying averages reach them, and they are very slow."""
        if self.plan.target.is_x86:
            old, new = function.scratch(4), function.scratch(4)
            function.do(f"call void @llvm.x86.sse.stmxcsr(ptr {old})")
            mode = function.fresh(f"or i32 {function.fresh(f'load i32, ptr {old}')}, {0x8040}")
            function.do(f"store i32 {mode}, ptr {new}")
            function.do(f"call void @llvm.x86.sse.ldmxcsr(ptr {new})")
            yield
            function.do(f"call void @llvm.x86.sse.ldmxcsr(ptr {old})")
        elif self.plan.target.is_arm:
            old = function.fresh("call i64 @llvm.aarch64.get.fpcr()")
            mode = function.fresh(f"or i64 {old}, {1 << 24}")
            function.do(f"call void @llvm.aarch64.set.fpcr(i64 {mode})")
            yield
            function.do(f"call void @llvm.aarch64.set.fpcr(i64 {old})")
        else:
            yield
