"""`np.einsum`, with the plan cached and contractions sent to BLAS."""

import functools
import math
import string
from collections.abc import Callable
from typing import Any

import numpy as np

from layerkit.core.parameter import Array
from layerkit.core.precision import ROUNDED, bfloat16, is_matrix_product, rounding
from layerkit.core.sandbox import trusted
from layerkit.core.unused import DROPPED_BY, is_unused

Shapes = tuple[tuple[int, ...], ...]

_LARGEST_COPY = 2**20  # elements


@trusted
def einsum(subscripts: str, *arrays: Any) -> Array:
    """Evaluate an Einstein sum.

    Unlike NumPy's, it can sum over `...`: "...i,...o->io" adds up every leading axis.
    Inside a layer of mixed precision, it rounds the factors of a matrix product.
    """
    try:
        shapes = tuple([array.shape for array in arrays])
    except AttributeError:
        return einsum(subscripts, *[a if hasattr(a, "shape") else np.asarray(a) for a in arrays])
    rounds = ROUNDED.get() in ("einsum", "all") and all(a.dtype == np.float32 for a in arrays)
    explicit, plan = _plan(subscripts, shapes, rounds)
    if DROPPED_BY.get() and is_unused():
        return None  # type: ignore[return-value]
    for array in arrays:
        if type(array) is not np.ndarray:
            return rounding("all" if rounds else "none", np.einsum, explicit, *arrays)  # type: ignore[no-any-return]
    return plan(*arrays)


@functools.lru_cache(maxsize=1024)
def _plan(subscripts: str, shapes: Shapes, rounds: bool) -> tuple[str, Callable[..., Array]]:
    terms, output = spell_out(subscripts, shapes)
    explicit = f"{','.join(terms)}->{output}"
    if len(terms) > 2:
        operands = [np.broadcast_to(0.0, shape) for shape in shapes]
        path, _ = np.einsum_path(explicit, *operands, optimize="greedy")
        return explicit, functools.partial(np.einsum, explicit, optimize=path)
    product = _as_matrix_product(terms, output, shapes) if len(terms) == 2 else None
    if product and len(shapes[0]) > 2 and math.prod(shapes[0]) > _LARGEST_COPY:
        return explicit, functools.partial(_in_pieces, terms, output, rounds)
    plan = product or functools.partial(np.einsum, explicit)
    if rounds and is_matrix_product(terms, output):
        return explicit, lambda a, b: plan(bfloat16(a), bfloat16(b))
    return explicit, plan


def _in_pieces(terms: list[str], output: str, rounds: bool, a: Array, b: Array) -> Array:
    """Split a's outermost long axis, because making a matrix of a sliding window copies it."""
    letter, length = next((c, n) for c, n in zip(terms[0], a.shape, strict=True) if n > 1)
    rows = max(1, _LARGEST_COPY * length // a.size)

    def piece(first: int) -> Array:
        part = slice(first, first + rows)
        x, y = (
            array[tuple(part if own == letter else slice(None) for own in term)]
            for array, term in zip((a, b), terms, strict=True)
        )
        _, plan = _plan(f"{','.join(terms)}->{output}", (x.shape, y.shape), rounds)
        return plan(x, y)  # which splits again if one row is still too large

    pieces = map(piece, range(0, length, rows))
    if letter in output:
        return np.concatenate(list(pieces), axis=output.index(letter))
    return functools.reduce(np.add, pieces)


def spell_out(subscripts: str, shapes: Shapes) -> tuple[list[str], str]:
    """Give every axis a letter, those under `...` and those of an implicit output included."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(shapes):
        raise ValueError(f"'{subscripts}' names {len(terms)} arrays, but got {len(shapes)}.")
    if not arrow:
        once = [letter for letter in inputs if letter.isalpha() and inputs.count(letter) == 1]
        output = "..." + "".join(sorted(once))
    hidden = [
        len(shape) - len(t.replace("...", "")) for t, shape in zip(terms, shapes, strict=True)
    ]
    if any(n < 0 or (n and "..." not in term) for n, term in zip(hidden, terms, strict=True)):
        raise ValueError(f"'{subscripts}' does not fit arrays of shapes {shapes}.")
    spare = "".join(c for c in string.ascii_letters if c not in subscripts)[: max(hidden)]
    terms = [t.replace("...", spare[len(spare) - n :]) for t, n in zip(terms, hidden, strict=True)]
    return terms, output.replace("...", spare)


def _as_matrix_product(
    terms: list[str], output: str, shapes: Shapes
) -> Callable[[Array, Array], Array] | None:
    """Return the sum as one `matmul` between rearrangements, if it is a matrix product."""
    a, b = terms
    size = dict(zip(a + b, shapes[0] + shapes[1], strict=True))
    stacked = [c for c in output if c in a and c in b]
    rows = [c for c in output if c in a and c not in b]
    columns = [c for c in output if c in b and c not in a]
    summed = [c for c in a if c in b and c not in output]
    produced = stacked + rows + columns
    if not (
        summed
        and (rows or columns)
        and all(len(set(term)) == len(term) for term in (a, b, output))
        and set(a + b + output) == set(produced + summed)
        and tuple(size[c] for c in a) == shapes[0]
    ):
        return None

    def as_matrices(term: str, first: list[str], second: list[str]) -> Callable[[Array], Array]:
        axes = [term.index(c) for c in stacked + first + second]
        groups = [*([c] for c in stacked), first, second]
        shape = [math.prod(size[c] for c in group) for group in groups]
        return lambda array: array.transpose(axes).reshape(shape)

    if len(rows) == len(columns) == len(summed) == 1 and output == rows[0] + columns[0]:
        flip_a, flip_b = a[0] in summed, b[1] in summed
        return lambda x, y: (x.T if flip_a else x) @ (y.T if flip_b else y)
    left, right = as_matrices(a, rows, summed), as_matrices(b, summed, columns)
    unfolded = [size[c] for c in produced]
    order = [produced.index(c) for c in output]
    return lambda x, y: (left(x) @ right(y)).reshape(unfolded).transpose(order)
