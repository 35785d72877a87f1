"""Whole numbers that depend on the lengths of a model's free axes."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

Length = Any  # an int or a `Size`. A program's shapes and index maps hold either.
Lengths = Mapping[str, int]  # the name of a free axis: its length


class Quotient(NamedTuple):
    """Rounded down, as a stride does to a length."""

    dividend: "Size"
    divisor: int

    def __str__(self) -> str:
        return f"(({self.dividend})//{self.divisor})"


Factors = tuple[str | Quotient, ...]


@dataclass(frozen=True)
class Size:
    """A polynomial in free lengths and quotients. A result that is constant is an int instead.

    It has no order and is no index, so code that needs a fixed number fails on it.
    """

    terms: tuple[tuple[Factors, int], ...]

    def __add__(self, other: Length) -> Length:
        return _sum([*self.terms, *_terms(other)])

    def __mul__(self, other: Length) -> Length:
        return _sum((f + g, a * b) for f, a in self.terms for g, b in _terms(other))

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Length) -> Length:
        return self + -1 * other

    def __rsub__(self, other: Length) -> Length:
        return self * -1 + other

    def __floordiv__(self, divisor: int) -> Length:
        whole = _sum((factors, count // divisor) for factors, count in self.terms)
        rest = self - whole * divisor
        if not isinstance(rest, Size):
            return whole
        # One spelling for each number: a quotient of a quotient is a single one.
        match [term for term in rest.terms if term[0]]:
            case [((Quotient(dividend, inner) as quotient,), 1)]:
                return whole + (dividend + (rest - atom(quotient)) * inner) // (inner * divisor)
        return whole + atom(Quotient(rest, divisor))

    def __str__(self) -> str:
        products = (
            "*".join(map(str, factors if count == 1 and factors else (count, *factors)))
            for factors, count in reversed(self.terms)
        )
        return "+".join(products).replace("+-", "-")


def atom(factor: str | Quotient) -> Size:
    return Size((((factor,), 1),))


def _terms(length: Length) -> tuple[tuple[Factors, int], ...]:
    return length.terms if isinstance(length, Size) else (((), int(length)),)


def _sum(terms: Iterable[tuple[Factors, int]]) -> Length:
    counts = Counter[Factors]()
    for factors, count in terms:
        counts[tuple(sorted(factors, key=str))] += count
    kept = [term for term in counts.items() if term[1]]
    if not any(factors for factors, _ in kept):
        return counts[()]
    return Size(tuple(sorted(kept, key=lambda term: list(map(str, term[0])))))


def any_free(lengths: Iterable[Length]) -> bool:
    return any(isinstance(length, Size) for length in lengths)


def value_at(length: Length, lengths: Lengths) -> int:
    def of(factor: str | Quotient) -> int:
        if isinstance(factor, str):
            return lengths[factor]
        return value_at(factor.dividend, lengths) // factor.divisor

    return sum(count * math.prod(map(of, factors)) for factors, count in _terms(length))


def factors_in(length: Length) -> Iterator[str | Quotient]:
    """The free lengths and the quotients that it is made of, at any depth."""
    for factors, _ in _terms(length):
        for factor in factors:
            yield factor
            if isinstance(factor, Quotient):
                yield from factors_in(factor.dividend)


def when_long(length: Length) -> int:
    """Its value when all free axes are very long, by which sizes can be ranked."""
    return value_at(length, {name: 2**40 for name in factors_in(length) if isinstance(name, str)})
