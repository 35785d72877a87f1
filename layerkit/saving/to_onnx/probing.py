"""Chooses the lengths at which to record, until one program explains every recording."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from layerkit.core.errors import CompileError
from layerkit.core.parameter import Parameter
from layerkit.engines.recording import Recording
from layerkit.program.program import Program, UnsupportedError
from layerkit.program.rows import batch_axes
from layerkit.saving.to_onnx import formulas
from layerkit.saving.to_onnx.agreement import agree
from layerkit.saving.to_onnx.fitting import Fitter, NoFormulaError
from layerkit.saving.to_onnx.generalise import generalise, specialise
from layerkit.saving.to_onnx.sizes import Lengths, Quotient, factors_in, value_at

BATCH = "batch"
ROWS = 251, 257, 100, 37
# Probes go up to three quarters of the first of these that the model takes. A table of positions
# may be short, and all of it is recorded otherwise than a slice of it.
LIMITS = 512, 256, 128, 64, 32, 16, 8, 4096, 1024
FAR = 4099, 1021
SHORT = 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128
PROBES_PER_AXIS = 10
ROUNDS = 12
PROBES_PER_PERIOD = 32
EMPTY = "it makes an empty array"  # the tracer says so when a slice needs a longer axis

Record = Callable[[Lengths], Recording]


class RowsMatterError(UnsupportedError):
    def __init__(self) -> None:
        super().__init__("mixes the rows of a batch, or changes its own state when it predicts")


class General(NamedTuple):
    program: Program  # its first inputs are the parameters
    parameters: list[Parameter]


def for_any_lengths(record: Record, axes: Sequence[str]) -> General:
    """Return the program for any batch, and any lengths of these other axes that `record` takes.

    Axes that must be equally long get the name of the first of them.
    """
    prober = _Prober(record, axes)
    prober.require_rows_apart()
    prober.spread_out()
    for _ in range(ROUNDS):
        fitter = Fitter(list(prober.found.values()))
        general = General(generalise(prober.programs(), fitter), prober.parameters)
        if not prober.pin_down(fitter):
            prober.require_same_when_short(general)
            return general
    raise NoFormulaError("has a size that depends on a free length")


class _Prober:
    def __init__(self, record: Record, axes: Sequence[str]) -> None:
        self.record, self.axes = record, axes
        self.recordings: dict[tuple[int, ...], Recording | None] = {}
        self.found: dict[Recording, Lengths] = {}  # those that the formulas must fit
        self.longest = self._longest()
        self.name_of = self._equal_axes()
        self.names = list(dict.fromkeys(self.name_of.values()))
        self.usual = {BATCH: ROWS[0]} | dict.fromkeys(self.names, self.longest)
        self.parameters = self._required(self.usual).parameters

    def _required(self, lengths: Lengths) -> Recording:
        return self._attempt(self._of_axes(lengths)) or self.record(self._of_axes(lengths))

    def _of_axes(self, lengths: Lengths) -> Lengths:
        return {BATCH: lengths[BATCH]} | {a: lengths[name] for a, name in self.name_of.items()}

    def _attempt(self, lengths: Lengths) -> Recording | None:
        """None if the model does not take these lengths, which are given for every axis."""
        key = lengths[BATCH], *(lengths[axis] for axis in self.axes)
        if key not in self.recordings:
            try:
                recording = self.record(lengths)
            except CompileError as error:
                # What cannot be recorded may still run on NumPy, and the file might differ from it.
                if isinstance(error.__cause__, UnsupportedError) and EMPTY not in str(error):
                    raise
                self.recordings[key] = None
            else:
                program = formulas.expand(recording.program)
                self.recordings[key] = replace(recording, program=program)
        return self.recordings[key]

    def _longest(self) -> int:
        def takes(length: int) -> bool:
            return bool(self._attempt({BATCH: ROWS[0]} | dict.fromkeys(self.axes, length)))

        return next((n for n in LIMITS if takes(n) and takes(n * 3 // 4)), LIMITS[0]) * 3 // 4

    def _equal_axes(self) -> dict[str, str]:
        """Split off the fewest axes that may have a length of their own, again and again."""
        alike = {BATCH: ROWS[0]} | dict.fromkeys(self.axes, self.longest)
        others = self.longest * 2 // 3, self.longest * 4 // 3
        left, name_of = list(self.axes), dict[str, str]()
        while left:
            groups = (g for n in range(1, len(left)) for g in itertools.combinations(left, n))
            free = (
                g for g in groups if any(self._attempt(alike | dict.fromkeys(g, n)) for n in others)
            )
            group = next(free, tuple(left))
            name_of |= dict.fromkeys(group, group[0])
            left = [axis for axis in left if axis not in group]
        return name_of

    def _add(self, lengths: Lengths) -> bool:
        recording = self._attempt(self._of_axes(lengths))
        if recording is None or recording in self.found:
            return False
        if list(map(id, recording.parameters)) != list(map(id, self.parameters)):
            raise NoFormulaError("chooses its weights by a free length")
        self.found[recording] = lengths
        return True

    def programs(self) -> list[Program]:
        return [recording.program for recording in self.found]

    def require_rows_apart(self) -> None:
        first, second = (self._required(self.usual | {BATCH: n}).program for n in ROWS[:2])
        if batch_axes(first, second) is None:
            raise RowsMatterError

    def spread_out(self) -> None:
        """Record at so many unrelated lengths that no formula fits them by chance."""
        for rows in ROWS:
            self._add(self.usual | {BATCH: rows})
        wanted, generator = len(self.found) + PROBES_PER_AXIS * len(self.names), random.Random(0)
        unit = 1  # a model that halves and doubles a length takes only some multiples
        for _ in range(4 * wanted):
            if len(self.found) >= wanted:
                break
            least, most = max(self.longest // 4 // unit, 2), self.longest // unit
            lengths = {name: unit * generator.randint(least, most) for name in self.names}
            is_taken = self._add({BATCH: generator.randint(2, 300)} | lengths)
            if not is_taken and 8 * unit <= self.longest:
                unit *= 2
        for name in self.names:
            for less in 1, 2:  # in case multiples were not needed
                self._add(self.usual | {name: self.longest - less})
            if len({lengths[name] for lengths in self.found.values()}) < 3:
                raise UnsupportedError(f"takes too few lengths of '{name}' for that to be free")
            any(self._add(self.usual | {name: far}) for far in FAR)

    def pin_down(self, fitter: Fitter) -> bool:
        """Record through a period of each quotient. Return whether any of that was new."""
        factors = dict.fromkeys(f for size in fitter.known.values() for f in factors_in(size))
        steps = (self._period(each) for each in factors if isinstance(each, Quotient))
        return sum(map(self._add, itertools.chain.from_iterable(steps))) > 0

    def _period(self, quotient: Quotient) -> Iterator[Lengths]:
        """Both sides of a step, which fix the quotient, and each remainder, which sets padding."""

        def value(length: int, name: str) -> int:
            return value_at(quotient.dividend, self.usual | {name: length}) // quotient.divisor

        for name in self.names:
            line = range(self.longest, 2, -1)
            steps = (n for n in line if value(n, name) != value(n - 1, name))
            if top := next(steps, None):
                bottom = next(steps, top - 1)
                gap = -((bottom - top) // PROBES_PER_PERIOD)
                for length in top, *range(top - 1, bottom - 1, -gap):
                    yield self.usual | {name: length}

    def require_same_when_short(self, general: General) -> None:
        """An axis of length 1 is recorded in other operations, so here values are compared."""
        for short in self._short_lengths():
            recording = self._attempt(self._of_axes(short))
            if recording and not agree(
                specialise(general.program, short), general.parameters, recording
            ):
                raise UnsupportedError(f"computes in another way at the lengths {short}")

    def _short_lengths(self) -> Iterator[Lengths]:
        alike = ({BATCH: 1} | dict.fromkeys(self.names, n) for n in SHORT)
        taken = (lengths for lengths in alike if self._attempt(self._of_axes(lengths)))
        shortest = list(itertools.islice(taken, 3 if self.names else 1))
        yield from shortest
        if shortest:
            for name in self.names:
                yield shortest[-1] | {BATCH: 2, name: shortest[0][name]}
