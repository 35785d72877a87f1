"""Writes one function of LLVM IR as text, with loops, and without repeating a computation."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

Integer = int | str  # a number known now, or the name of an i64 that is known at run time


@dataclass
class Carried:
    """Values that one turn of a loop hands to the next, and the last turn to the code after it."""

    type: str
    values: list[str]


class Function:
    def __init__(self) -> None:
        self.lines = ["entry:"]
        self.block = "entry"
        self.count = 0
        self.known: dict[str, str] = {}  # results that are available here, by their instruction

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def fresh(self, instruction: str) -> str:
        """The result of an instruction that has to run again even if it ran before."""
        name = f"%{self._name('v')}"
        self.lines.append(f"  {name} = {instruction}")
        return name

    def value(self, instruction: str) -> str:
        if instruction not in self.known:
            self.known[instruction] = self.fresh(instruction)
        return self.known[instruction]

    def start_afresh(self) -> None:
        """Begin a block that reuses no result. LLVM takes quadratic time on one that is long."""
        self.known = {}
        self.do(f"br label %{(label := self._name('next'))}")
        self._start(label)

    def scratch(self, size: int) -> str:
        name = f"%{self._name('scratch')}"
        self.lines.insert(1, f"  {name} = alloca [{size} x i8], align 64")
        return name

    def text(self) -> str:
        return "\n".join(["{", *self.lines, "  ret void", "}"])

    def add(self, a: Integer, b: Integer) -> Integer:
        if isinstance(a, int) and isinstance(b, int):
            return a + b
        return b if a == 0 else a if b == 0 else self.value(f"add nsw i64 {a}, {b}")

    def subtract(self, a: Integer, b: Integer) -> Integer:
        return self.add(a, -b) if isinstance(b, int) else self.value(f"sub nsw i64 {a}, {b}")

    def times(self, a: Integer, factor: int) -> Integer:
        if isinstance(a, int):
            return a * factor
        return 0 if factor == 0 else a if factor == 1 else self.value(f"mul nsw i64 {a}, {factor}")

    def bits(self, a: Integer, mask: int) -> Integer:
        return a & mask if isinstance(a, int) else self.value(f"and i64 {a}, {mask}")

    def least(self, a: Integer, b: Integer) -> Integer:
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b)
        return self.value(f"call i64 @llvm.smin(i64 {a}, i64 {b})")

    def offset(self, pointer: str, type_name: str, count: Integer) -> str:
        if count == 0:
            return pointer
        return self.value(f"getelementptr {type_name}, ptr {pointer}, i64 {count}")

    def prefetch(self, pointer: str, level: int) -> None:
        """Ask for a cache line to be brought to this level of cache. Any address is safe."""
        self.do(f"call void @llvm.prefetch(ptr {pointer}, i32 0, i32 {4 - level}, i32 1)")

    @contextmanager
    def when(self, condition: str, carried: Carried | None = None) -> Iterator[None]:
        carried = carried or Carried("", [])
        then, end = self._name("then"), self._name("end")
        self.do(f"br i1 {condition}, label %{then}, label %{end}")
        skipped_from, unchanged, known = self.block, list(carried.values), dict(self.known)
        self._start(then)
        yield
        self.do(f"br label %{end}")
        taken_from, self.known = self.block, known
        self._start(end)
        carried.values = [
            self.fresh(f"phi {carried.type} [{old}, %{skipped_from}], [{new}, %{taken_from}]")
            for old, new in zip(unchanged, carried.values, strict=True)
        ]

    @contextmanager
    def apart(self, define: Callable[[str], str]) -> Iterator[None]:
        """Make a function of what is written here. From outside it may use buffers and integers."""
        outside = self.lines, self.block, self.known
        self.lines, self.block, self.known = ["entry:"], "entry", {}
        yield
        body = self.text()
        self.lines, self.block, self.known = outside
        own = set(re.findall(r"(%\w+) =", body))
        used = dict.fromkeys(re.findall(r"%(?:[biv]\d+|scratch\d+|task|time)", body))
        arguments = ", ".join(
            f"{'ptr noalias' if name[1] in 'bs' else 'i64'} {name}"
            for name in used
            if name not in own
        )
        self.do(f"call void {define(f'({arguments}) #0 {body}')}({arguments})")

    def loop(
        self,
        start: Integer,
        stop: Integer,
        step: int = 1,
        carried: Carried | None = None,
        *,
        unroll: bool = False,
        may_be_empty: bool = False,
    ) -> Iterator[Integer]:
        """Use as `for i in loop(...)`: what the body writes becomes the body of the loop."""
        if isinstance(start, int) and isinstance(stop, int):
            if unroll or stop - start <= step:
                yield from range(start, stop, step)
                return
        elif may_be_empty:
            with self.when(self.value(f"icmp slt i64 {start}, {stop}"), carried):
                yield from self.loop(start, stop, step, carried)
            return
        carried = carried or Carried("", [])
        head, end = self._name("loop"), self._name("end")
        self.do(f"br label %{head}")
        entered_from = self.block
        self._start(head)
        initial, known = [start, *carried.values], dict(self.known)
        index, *carried.values = names = [f"%{self._name('i')}" for _ in initial]
        yield index
        following = self.fresh(f"add nsw i64 {index}, {step}")
        again = self.fresh(f"icmp slt i64 {following}, {stop}")
        self.do(f"br i1 {again}, label %{head}, label %{end}")
        types = ["i64", *[carried.type] * len(carried.values)]
        phis = [
            f"  {name} = phi {kind} [{old}, %{entered_from}], [{new}, %{self.block}]"
            for name, kind, old, new in zip(
                names, types, initial, [following, *carried.values], strict=True
            )
        ]
        after_label = self.lines.index(f"{head}:") + 1
        self.lines[after_label:after_label] = phis
        self.known = known
        self._start(end)

    def _name(self, prefix: str) -> str:
        self.count += 1
        return f"{prefix}{self.count}"

    def _start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label
