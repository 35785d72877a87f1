"""Runs one step over many batches. This is the one place that chooses between the engines."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal
from weakref import WeakSet

import numpy as np

from layerkit.core.errors import CompileError, CompileWarning
from layerkit.core.parameter import Array
from layerkit.engines import numpy_engine
from layerkit.engines.accounts import MOST_SHAPES, Account, Accounts, form_of
from layerkit.engines.cost import Cost
from layerkit.engines.lengths import REGULAR_STEPS, Lengths, deserves_its_own
from layerkit.engines.step import Step

if TYPE_CHECKING:
    from layerkit.engines.journals import Entries
    from layerkit.engines.native_engine import Code, Part
    from layerkit.engines.recording import Recording

EngineChoice = Literal["auto", "numpy", "native"]

ANY_ROWS = 0  # predictions of all row counts share their code, and so their account

_WARNED_ABOUT: WeakSet[object] = WeakSet()


class Runner:
    """Keep one for each step: it remembers the machine code.

    Data arrays may have any numeric dtype and any strides, and may be memory-mapped. They are
    read in place and never changed.

    Attributes:
        engine: The one that ran the last full batch.
    """

    def __init__(self, step: Step, choice: EngineChoice, purpose: str, guess: Cost) -> None:
        self.step, self.choice, self.engine = step, choice, "numpy"
        self.accounts, self._lengths = Accounts(purpose, guess), Lengths()
        self._shortcuts: dict[Hashable, Callable[[Sequence[Array]], list[Array] | None]] = {}
        self._native: Any = None  # the module, once it is imported
        self._refusal: CompileError | None = None

    def forget(self) -> None:
        """Record again, because the step's function has changed in a way that no guard covers."""
        self._shortcuts.clear()
        for account in self.accounts.opened.values():
            account.recordings.clear()

    def expect(self, data: Sequence[Array], order: Array, size: int, steps_so_far: int = 0) -> None:
        """Announce what `accumulate` will get. It counts at once, however the calls are cut.

        Args:
            steps_so_far: A new runner counts these too, so that a model which was saved and loaded
                compiles at the same step as one that was not.
        """
        if self.choice == "numpy":
            return
        (passes, rows), form, is_first = order.shape, form_of(data), not self.accounts.opened
        steps, rest = divmod(rows, size)
        main = self.accounts.of(form, size if steps else rest)
        main.is_regular |= passes * steps >= REGULAR_STEPS
        count = passes * -(-rows // size) + is_first * steps_so_far
        self._pay_in(main, min(size, rows), count, count * min(size, rows))
        if steps and rest:
            short = self.accounts.of(form, rest)
            short.is_regular |= main.is_regular
            self._pay_in(short, rest, *[(short is not main) * passes * n for n in (1, rest)])
            self._recording(main, size)  # both now, so that they are always paid for first
            self._recording(short, rest)

    def is_settled(self, data: Sequence[Array], order: Array, size: int) -> bool:
        """Whether more epochs of these rows would all run on the engines of the last one."""
        sizes = {min(size, order.shape[1]), order.shape[1] % size} - {0}
        found = [self.accounts.of(form_of(data), each).recordings.get(each) for each in sizes]
        if self.choice == "numpy" or any(isinstance(each, CompileError) for each in found):
            return True
        return all(getattr(each, "codes", None) for each in found)

    def journals(self, data: Sequence[Array], order: Array, size: int) -> Entries:
        """Return the tables whose changes `accumulate` will note, on any part of these rows."""
        steps, rest = divmod(order.shape[1], size)
        if self._lengths.vary and self._padding(data, order.shape[1], size, False):
            return {}
        codes = [self._summing(data, size, len(data[0]) >= 2 * size)] if steps else []
        codes += [self._summing(data, rest, False)] if rest else []
        first, last = (code.journals if code else {} for code in (codes[0], codes[-1]))
        return {table: entry for table, entry in first.items() if table in last}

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
        if self._lengths.vary and (step := self._padding(data, order.shape[1], size, False)):
            self.engine = "native"
            return numpy_engine.accumulate(step, data, order, size, start)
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

    def aimed(self, data: Sequence[Array]) -> tuple[Any, ...] | None:
        """If one batch of these rows has code, return its guards and `shortcuts.aimed`."""
        from layerkit.engines import shortcuts

        recording: Any = self.accounts.of(form_of(data), rows := len(data[0])).recordings.get(rows)
        if code := getattr(recording, "codes", {}).get(shortcuts.usual_form(data)):
            return recording.guards.hold, *shortcuts.aimed(code, data)
        return None

    def collect(
        self, data: Sequence[Array], size: int, check: Callable[[], None] | None = None
    ) -> list[Array]:
        """Run the step on all rows in order, and join each of its results along the rows.

        Args:
            check: Refuses data that is not finite. It is left out if machine code finds none.
        """
        key: Hashable = size
        for array in data:
            key = key, array.shape, array.dtype
        shortcut = None if check else self._shortcuts.get(key)
        if shortcut is None or (results := shortcut(data)) is None:
            rows, account = len(data[0]), self.accounts.of(form_of(data), ANY_ROWS)
            self._pay_in(account, rows % size or size, -(-rows // size), rows, True)
            step = self._padding(data, rows, size, True) if self._lengths.vary else None
            parts, holds = ([], bool) if step else self._collecting(account, data, size)
            if check and parts and all(code.finds_nan for code, _, _ in parts):
                self.engine = "native"
                return self._native.collect_or_check(parts, data, check)  # type: ignore[no-any-return]
            if check:
                check()
            if step:
                self.engine = "native"
                return numpy_engine.collect(step, data, size)
            if not parts:
                return self._on_numpy(numpy_engine.collect, data, size)
            from layerkit.engines import shortcuts

            if len(self._shortcuts) >= MOST_SHAPES:
                self._shortcuts.clear()
            may_keep = len(self._shortcuts) < 32 or len(data[0]) <= 8
            shortcut = self._shortcuts[key] = shortcuts.shortcut(parts, data, holds, may_keep)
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
        account = self.accounts.of(form_of(data), rows)
        recording = self._recording(account, rows)
        if recording is None:
            return None
        return self._code(account, recording, data, many_steps, self.step.unsummed)

    def _collecting(
        self, account: Account, data: Sequence[Array], size: int
    ) -> tuple[list[Part], Any]:
        """Return the parts that cover the rows, if all have code, and the check of their guards."""
        rows = len(data[0])
        checks: set[Callable[[], bool]] = set()

        def recording(rows: int) -> Recording | None:
            if found := self._recording(account, rows):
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

    def _pay_in(
        self, account: Account, size: int, steps: int, rows: int, collects: bool = False
    ) -> None:
        """Count work for its own shape, and for the one that it can be padded to."""
        account.add(steps, rows)
        self._lengths.note(account.form, size)
        if self._lengths.vary and (longer := self._longer(account, size, collects)[0]) != account:
            longer.add(steps, rows)

    def _longer(self, account: Account, rows: int, collects: bool) -> tuple[Account, int]:
        form, more = self._lengths.rounded(account, rows)
        return self.accounts.of(form, ANY_ROWS if collects else more), more

    def _padding(self, data: Sequence[Array], rows: int, size: int, collects: bool) -> Step | None:
        """Return the step as machine code that other lengths share, if it is to run so."""
        runs = {}
        for count in {min(size, rows), rows % size} - {0}:
            account = self.accounts.of(form_of(data), ANY_ROWS if collects else count)
            runs[count] = self._padded(account, count, collects)
            if runs[count] is None:
                return None
        return self.step._replace(function=lambda batch: runs[len(batch[0])](batch))

    def _padded(self, account: Account, rows: int, collects: bool) -> Any:
        while True:
            longer, more = self._longer(account, rows, collects)
            if longer is account or deserves_its_own(account, longer):
                return None
            try:
                return self._padded_to(longer, more, account, rows, collects)
            except CompileError:  # which its own shape may not meet
                account.misfits += 1

    def _padded_to(
        self, longer: Account, more: int, account: Account, rows: int, collects: bool
    ) -> Any:
        if not (twin := self._record(longer, more, longer)):
            return None
        # Other lengths are recorded only once there is code for them to share.
        longer.is_paid = longer.is_paid or self._pays(longer, longer.cost.compiling)
        if not longer.is_paid or not (own := self._record(account, rows, longer)):
            return None
        unsummed = None if collects else self.step.unsummed
        zeros = [np.zeros(*each) for each in self._native.batch_of(longer.form, more)]
        pays = partial(self._pays, longer, longer.cost.compiling * any(longer.shared.values()))
        general = own.padded_like(twin, longer.shared)
        code = self._native.code_for(general, zeros, False, unsummed, pays)
        return code and partial(self._native.run_padded, code, own.program, zeros, unsummed)

    def _pays(self, account: Account, seconds: float) -> bool:
        """Whether to spend this long on the account's shape. If so, it is charged."""
        if self.choice == "auto" and not self.accounts.charge(account, seconds):
            return False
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

    def _recording(self, account: Account, rows: int) -> Recording | None:
        try:
            return self._record(account, rows, account)
        except CompileError as error:
            self._give_up(account, rows, error)
            return None

    def _record(self, account: Account, rows: int, payer: Account) -> Recording | None:
        old = account.recordings.get(rows)
        if old is not None and old.guards.hold():
            return None if isinstance(old, CompileError) else old
        # A higher price for recording again keeps a step that always changes mostly on NumPy.
        price = account.cost.recording * (1 if old is None else 6) * 4**account.refusals
        if not self._pays(payer, price):
            return None
        from layerkit.engines.recording import record

        if len(account.recordings) >= MOST_SHAPES:
            account.recordings.clear()
        new = record(self.step.function, self._native.batch_of(account.form, rows))
        if old is not None and not isinstance(old, CompileError):
            new.follow(old)
        if (largest := payer.largest) and largest.guards.covers(new.guards):
            new.guards = largest.guards
        if account.largest is None or rows >= account.largest.rows:
            account.largest, account.cost = new, Cost.of_program(new.program, new.is_derived)
            self.accounts.guess = self.accounts.guess._replace(recording=account.cost.recording)
        account.recordings[rows] = new
        return new

    def _code(
        self, account: Account, recording: Recording, data: Any, many: bool, unsummed: int | None
    ) -> Code | None:
        pays = partial(self._pays, account, account.cost.compiling)
        try:
            return self._native.code_for(recording, data, many, unsummed, pays)  # type: ignore[no-any-return]
        except CompileError as error:
            error.guards = recording.guards
            self._give_up(account, recording.rows, error)
            return None

    def _give_up(self, account: Account, rows: int, error: CompileError) -> None:
        if self.choice == "native":
            account.recordings.pop(rows, None)
            raise error.__cause__ if type(error.__cause__) is ValueError else error
        error.__cause__ = error.__context__ = error.__traceback__ = None  # they hold the copies
        account.recordings[rows] = self._refusal = error
        account.refusals += 1
