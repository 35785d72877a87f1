"""Finds the formula behind a number, from its values in recordings at several lengths."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from layerkit.program.program import UnsupportedError
from layerkit.saving.to_onnx.sizes import Length, Lengths, Size, atom, factors_in, value_at

Values = tuple[int, ...]  # one for each recording
SPARE_RECORDINGS = 2  # with as many unknowns as recordings, anything would fit


class NoFormulaError(UnsupportedError):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what} in a way that a file cannot follow")


class Fitter:
    """Explains each number by those before it. Equal values always get the same formula."""

    def __init__(self, probes: Sequence[Lengths]) -> None:
        self.probes = probes
        self.known: dict[Values, Size] = {}
        self._evaluated: dict[Length, Values] = {}
        for name in probes[0]:
            self.note(atom(name))

    def note(self, length: Length) -> None:
        """Have later numbers be explained by this one too."""
        if isinstance(length, Size):
            self.known.setdefault(self._values(length), length)

    def note_products(self, shape: Sequence[Length]) -> None:
        """Reshapes merge axes, and means count the elements of several."""
        free = [length for length in shape if isinstance(length, Size)]
        for count in range(2, len(free) + 1):
            for chosen in itertools.combinations(free, count):
                self.note(math.prod(chosen))

    def fit(self, numbers: Sequence[int]) -> Length:
        values = tuple(map(int, numbers))
        if len(set(values)) == 1:
            return values[0]
        if values not in self.known:
            found = next((g for g in self._guesses(values) if self._values(g) == values), None)
            if found is None:
                raise NoFormulaError("has a size or a number that depends on a free length")
            self.known[values] = found
        return self.known[values]

    def _values(self, length: Length) -> Values:
        if length not in self._evaluated:
            self._evaluated[length] = tuple(value_at(length, probe) for probe in self.probes)
        return self._evaluated[length]

    def _guesses(self, values: Values) -> Iterator[Length]:
        """The simplest come first."""
        for own, size in self.known.items():
            low, high = own.index(min(own)), own.index(max(own))
            if low != high:
                slope = (values[high] - values[low]) // (own[high] - own[low])
                yield slope * (size - own[0]) + values[0]
        for (left, a), (right, b) in itertools.permutations(self.known.items(), 2):
            for sign in 1, -1:
                rests = {v - x - sign * y for v, x, y in zip(values, left, right, strict=True)}
                if len(rests) == 1:
                    yield a + sign * b + rests.pop()
        yield self._weighted_sum(values)
        spacing = math.gcd(*(value - values[0] for value in values))
        for scale in dict.fromkeys((1, spacing, -spacing)):
            counts = [(value - values[0]) // scale for value in values]
            for own, size in reversed(self.known.items()):
                for quotient in _quotients(size, own, counts):
                    yield scale * quotient + values[0]

    def _weighted_sum(self, values: Values) -> Length:
        """The nearest sum of multiples of lengths and quotients, as joining arrays makes."""
        factors = dict.fromkeys(f for size in self.known.values() for f in factors_in(size))
        parts = [1, *map(atom, factors)][: len(values) - SPARE_RECORDINGS]
        weights = np.linalg.lstsq(np.transpose([self._values(p) for p in parts]), values)[0]
        return sum(round(weight) * part for weight, part in zip(weights, parts, strict=True))


def _quotients(size: Size, own: Values, counts: Sequence[int]) -> Iterator[Length]:
    """Each `(size + shift) // divisor` that gives the counts."""
    reach, rise = max(own) - min(own), max(counts) - min(counts)
    if min(own) < 0:  # ONNX rounds a negative quotient up
        return
    divisors = range(max(2, reach // (rise + 1)), reach // max(rise - 1, 1) + 2)
    for divisor in sorted(divisors[:64], key=lambda each: abs(each * rise - reach)):
        shifts = [count * divisor - value for count, value in zip(counts, own, strict=True)]
        least, most = max(shifts), min(shifts) + divisor - 1
        if least <= most:  # from the middle, a recording where it steps halves the doubt
            yield (size + (least + most) // 2) // divisor
