"""Compares the code for two batch sizes, and writes the numbers that differ as formulas."""

import ast
import math
from fractions import Fraction
from typing import Any

from layerkit.program.program import UnsupportedError

_VARIES = "it depends on the batch size in a way that has no simple formula"


def for_any_batch(one: Any, other: Any, sizes: tuple[int, int], rows: str) -> Any:
    """Merge two syntax trees. `rows` is the code for the batch size."""
    if type(one) is not type(other) or (isinstance(one, list) and len(one) != len(other)):
        raise UnsupportedError(_VARIES)
    if isinstance(one, list):
        return [for_any_batch(a, b, sizes, rows) for a, b in zip(one, other, strict=True)]
    if isinstance(one, ast.Constant) and one.value != other.value:
        return ast.parse(_formula((one.value, other.value), sizes, rows), mode="eval").body
    if isinstance(one, ast.AST):
        for name, part in ast.iter_fields(one):
            setattr(one, name, for_any_batch(part, getattr(other, name), sizes, rows))
    elif one != other:
        raise UnsupportedError(_VARIES)
    return one


def _formula(values: tuple[Any, Any], sizes: tuple[int, int], rows: str) -> str:
    if not all(isinstance(value, int | float) and value for value in values):
        raise UnsupportedError(_VARIES)
    is_whole = all(isinstance(value, int) for value in values)
    for power, pattern in (
        (1, "{}"),
        (2, "{} ** 2"),
        (-1, "1 / {}"),
        (0.5, "{} ** 0.5"),
        (-0.5, "{} ** -0.5"),
    ):
        first, second = (value / size**power for value, size in zip(values, sizes, strict=True))
        if math.isclose(first, second, rel_tol=1e-13):
            factor = f"{first:.15g}"
            if power == -1:
                return f"{factor} / {rows}"
            return f"{factor} * " * (factor != "1") + pattern.format(rows)
    if is_whole:
        slope = Fraction(values[1] - values[0], sizes[1] - sizes[0])
        offset = values[0] - slope * sizes[0]
        if slope.denominator == 1 and abs(offset) < abs(slope) * sizes[0] / 2:
            sign = "-" if offset < 0 else "+"
            return f"{slope} * " * (slope != 1) + f"{rows} {sign} {abs(offset)}"
    raise UnsupportedError(_VARIES)
