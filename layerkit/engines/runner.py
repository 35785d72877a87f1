"""Runs one step over many batches. This is the one place that chooses between the engines.

"auto" keeps an account for each shape of batch. The work done on that shape pays in, at the time it
would take on NumPy, and recording and compiling are paid from it. So they never cost much more than
NumPy would have, beyond a small allowance that lets a small model compile at once.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Literal
from weakref import WeakSet

import numpy as np

from layerkit.core.errors import CompileError, CompileWarning
from layerkit.core.parameter import Array
from layerkit.engines import numpy_engine
from layerkit.engines.cost import Cost
from layerkit.engines.step import Step

if TYPE_CHECKING:
    from layerkit.engines.native_engine import Code, Part
    from layerkit.engines.recording import Recording

EngineChoice = Literal["auto", "numpy", "native"]

# Seconds that may be spent before any work has paid for them, and the least work worth a program.
TERMS = {"training": (0.25, 0.03), "evaluation": (0.05, 0.03), "prediction": (0.15, 0.0)}
MOST_SHAPES = 4096

_WARNED_ABOUT: WeakSet[object] = WeakSet()


@dataclass
class _Account:
    cost: Cost
    steps: float = 0
    rows: float = 0
    spent: float = 0
    refusals: int = 0
    largest: Recording | None = None  # `cost` is that of this one
    recordings: dict[int, Recording | CompileError] = field(default_factory=dict)  # by rows


class Runner:
    """Keep one for each step: it remembers the machine code.

    Data arrays may have any numeric dtype and any strides, and may be memory-mapped. They are
    read in place and never changed.

    Attributes:
        engine: The one that ran the last full batch.
    """

    def __init__(self, step: Step, choice: EngineChoice, purpose: str, guess: Cost) -> None:
        self.step, self.choice, self.guess, self.engine = step, choice, guess, "numpy"
        self._allowance, self._least_work = TERMS[purpose]
        self._accounts: dict[tuple[Hashable, int], _Account] = {}
        self._shortcuts: dict[Hashable, Callable[[Sequence[Array]], list[Array] | None]] = {}
        self._native: Any = None  # the module, once it is imported
        self._refusal: CompileError | None = None

    def forget(self) -> None:
        """Record again, because the step's function has changed in a way that no guard covers."""
        self._shortcuts.clear()
        for account in self._accounts.values():
            account.recordings.clear()

    def expect(self, data: Sequence[Array], order: Array, size: int, steps_so_far: int = 0) -> None:
        """Announce what `accumulate` will get. It counts at once, however the calls are cut.

        Args:
            steps_so_far: A new runner counts these too, so that a model which was saved and loaded
                compiles at the same step as one that was not.
        """
        if self.choice == "numpy":
            return
        (passes, rows), is_first = order.shape, not self._accounts
        steps, rest = divmod(rows, size)
        main = self._account(data, size if steps else rest)
        count = passes * -(-rows // size) + is_first * steps_so_far
        main.steps, main.rows = main.steps + count, main.rows + count * min(size, rows)
        if steps and rest:
            if (short := self._account(data, rest)) is not main:
                short.steps, short.rows = short.steps + passes, short.rows + passes * rest
            self._recording(main, data, size)  # both now, so that they are always paid for first
            self._recording(short, data, rest)

    def is_settled(self, data: Sequence[Array], order: Array, size: int) -> bool:
        """Whether more epochs of these rows would all run on the engines of the last one."""
        sizes = {min(size, order.shape[1]), order.shape[1] % size} - {0}
        found = [self._account(data, each).recordings.get(each) for each in sizes]
        if self.choice == "numpy" or any(isinstance(each, CompileError) for each in found):
            return True
        return all(getattr(each, "codes", None) for each in found)

    def accumulate(
        self, data: Sequence[Array], order: Array, size: int, start: Sequence[Array] = ()
    ) -> list[Array]:
        """Run the step on batches of rows, and sum each of its results in float64.

        Args:
            order: Row numbers, int64, of shape (passes, rows). Each pass is cut into batches of
                `size`, of which the last may be short.
            start: Sums from an earlier part of the first pass, to carry on from.

        Returns:
            Each result's sums, or its rows if it is unsummed, with a leading axis of passes.
        """
        steps, rest = divmod(order.shape[1], size)
        full = self._summing(data, size, len(data[0]) >= 2 * size) if steps else None
        short = self._summing(data, rest, False) if rest else None
        if steps and rest and bool(full) != bool(short) and len(order) == 1:
            first, engine = self.accumulate(data, order[:, :-rest], size, start), self.engine
            count = len(first) - self.step.unsummed
            last = self.accumulate(data, order[:, -rest:], size, [s[0] for s in first[:count]])
            self.engine = engine
            return last[:count] + list(
                map(np.hstack, zip(first[count:], last[count:], strict=True))
            )
        if (full or not steps) and (short or not rest):
            self.engine, codes = "native", [code for code in (full, short) if code]
            return self._native.accumulate(codes, self.step.unsummed, data, order, start)  # type: ignore[no-any-return]
        return self._on_numpy(numpy_engine.accumulate, data, order, size, start)

    def collect(self, data: Sequence[Array], size: int) -> list[Array]:
        """Run the step on all rows in order, and join each of its results along the rows."""
        key: Hashable = size
        for array in data:
            key = key, array.shape, array.dtype
        shortcut = self._shortcuts.get(key)
        if shortcut is None or (results := shortcut(data)) is None:
            parts, holds = self._collecting(data, size)
            if not parts:
                return self._on_numpy(numpy_engine.collect, data, size)
            if len(self._shortcuts) >= MOST_SHAPES:
                self._shortcuts.clear()
            may_keep = len(self._shortcuts) < 32 or len(data[0]) <= 8
            shortcut = self._shortcuts[key] = self._native.shortcut(parts, data, holds, may_keep)
            results = shortcut(data) or self._native.collect(parts, data)
        self.engine = "native"
        return results

    def _on_numpy(self, run: Any, *arguments: Any) -> list[Array]:
        self.engine, refusal, self._refusal = "numpy", self._refusal, None
        results: list[Array] = run(self.step, *arguments)
        # Only now, because bad input also fails to record, and has an error of its own.
        if refusal and (cause := refusal.part or self) not in _WARNED_ABOUT:
            _WARNED_ABOUT.add(cause)
            warnings.warn(f"{refusal} Using the slower NumPy engine.", CompileWarning, stacklevel=2)
        return results

    def _summing(self, data: Sequence[Array], rows: int, many_steps: bool) -> Code | None:
        account = self._account(data, rows)
        recording = self._recording(account, data, rows)
        if recording is None:
            return None
        return self._code(account, recording, data, many_steps, self.step.unsummed)

    def _collecting(self, data: Sequence[Array], size: int) -> tuple[list[Part], Any]:
        """Return the parts that cover the rows, if all have code, and the check of their guards."""
        rows, account = len(data[0]), self._account(data, 0)  # all row counts share their code
        account.steps, account.rows = account.steps + -(-rows // size), account.rows + rows
        checks: set[Callable[[], bool]] = set()

        def recording(rows: int) -> Recording | None:
            if found := self._recording(account, data, rows):
                checks.add(found.guards.hold)
            return found

        if not recording(min(size, rows)):
            return [], None
        from layerkit.engines.sizes import parts_for

        parts = []
        for each, steps, first_row in parts_for(rows, size, recording):
            if not (code := self._code(account, each, data, each.rows >= 64, None)):
                return [], None
            parts.append((code, steps, first_row))
        return parts, checks.pop() if len(checks) == 1 else lambda: all(each() for each in checks)

    def _account(self, data: Sequence[Array], rows: int) -> _Account:
        form = tuple([(array.shape[1:], array.dtype) for array in data])
        if (account := self._accounts.get((form, rows))) is None:
            if len(self._accounts) >= MOST_SHAPES:
                self._accounts.clear()
            # The first two sizes are most likely an epoch's full batches and its short last one.
            is_second = [other for other, _ in list(self._accounts)[:2]] == [form]
            account = next(iter(self._accounts.values())) if is_second else _Account(self.guess)
            self._accounts[form, rows] = account
        return account

    def _pays(self, account: _Account, seconds: float) -> bool:
        """Whether to spend this long on the account's shape. If so, it is charged."""
        if self.choice == "auto":
            work = account.cost.on_numpy(account.steps, account.rows)
            owed = max(account.spent + seconds - work, 0)
            is_slight = self.guess.on_numpy(account.steps, account.rows) < self._least_work
            if is_slight or owed > self._allowance:
                return False
            account.spent, self._allowance = account.spent + seconds - owed, self._allowance - owed
        return self.choice != "numpy" and self._start_native()

    def _start_native(self) -> bool:
        if self._native is None:
            # Imported here, so that a program that stays on NumPy never loads the compiler.
            from layerkit.compiler.runtime.jit import why_unavailable
            from layerkit.engines import native_engine

            if not (reason := why_unavailable()):
                self._native = native_engine
            elif self.choice == "native":
                raise CompileError(f"The native engine is not available: {reason}.")
            else:
                self.choice = "numpy"
        return self._native is not None

    def _recording(self, account: _Account, data: Sequence[Array], rows: int) -> Recording | None:
        old = account.recordings.get(rows)
        if old is not None and old.guards.hold():
            return None if isinstance(old, CompileError) else old
        # A higher price for recording again keeps a step that always changes mostly on NumPy.
        price = account.cost.recording * (1 if old is None else 6) * 4**account.refusals
        if not self._pays(account, price):
            return None
        from layerkit.engines.recording import record

        if len(account.recordings) >= MOST_SHAPES:
            account.recordings.clear()
        try:
            new = record(self.step.function, self._native.batch_of(data, rows))
        except CompileError as error:
            self._give_up(account, rows, error)
            return None
        if old is not None and not isinstance(old, CompileError):
            new.follow(old)
        if (largest := account.largest) and largest.guards.covers(new.guards):
            new.guards = largest.guards
        if largest is None or rows >= largest.rows:
            account.largest, account.cost = new, Cost.of_program(new.program, new.is_derived)
            self.guess = self.guess._replace(recording=account.cost.recording)
        account.recordings[rows] = new
        return new

    def _code(
        self, account: _Account, recording: Recording, data: Any, many: bool, unsummed: int | None
    ) -> Code | None:
        pays = partial(self._pays, account, account.cost.compiling)
        try:
            return self._native.code_for(recording, data, many, unsummed, pays)  # type: ignore[no-any-return]
        except CompileError as error:
            error.guards = recording.guards
            self._give_up(account, recording.rows, error)
            return None

    def _give_up(self, account: _Account, rows: int, error: CompileError) -> None:
        if self.choice == "native":
            account.recordings.pop(rows, None)
            raise error.__cause__ if type(error.__cause__) is ValueError else error
        error.__cause__ = error.__context__ = error.__traceback__ = None  # they hold the copies
        account.recordings[rows] = self._refusal = error
        account.refusals += 1
