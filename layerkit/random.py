"""Random arrays that compile, and are the same on both engines.

`seed` is a `SeedGenerator`, a number for the same array each time, or None for a generator that
`set_random_seed` resets, and that is not saved with any model.
"""

import functools
import math
from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from layerkit.core import special
from layerkit.core.counters import SeedGenerator, new_stream, random_bits, stream_for
from layerkit.core.errors import number, whole_number
from layerkit.core.parameter import Array
from layerkit.core.sandbox import trusted
from layerkit.layers.base.tape import current_tape, plainly
from layerkit.ops.creating import as_array, cast, followed
from layerkit.program.tracer.stand_in import StandIn

__all__ = [
    "SeedGenerator",
    "categorical",
    "dropout",
    "new_stream",
    "normal",
    "randint",
    "random_bits",
    "truncated_normal",
    "uniform",
]

Seed = SeedGenerator | int | None
Shape = Sequence[int]

_LEVELS = 2**23  # with half a level added, each is exact in float32
_MIDDLE = 0.375  # in powers of u itself, the quantile's terms would cancel in float32


@trusted
def uniform(
    shape: Shape, minval: Any = 0.0, maxval: Any = 1.0, dtype: Any = None, seed: Seed = None
) -> Any:
    """Numbers between minval and maxval."""
    shares = _draw(shape, dtype, seed)
    low, high = _typed_like(shares, minval, maxval)
    return shares * (high - low) + low


@trusted
def normal(
    shape: Shape, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Seed = None
) -> Any:
    """Normally distributed numbers."""
    return _scaled(_draw(shape, dtype, seed, _quantile), mean, stddev)


@trusted
def truncated_normal(
    shape: Shape, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Seed = None
) -> Any:
    """The same, within two standard deviations of the mean."""
    tail = NormalDist().cdf(-2)
    draws = _draw(shape, dtype, seed, lambda p: _quantile(tail + p * (1 - 2 * tail)))
    return _scaled(draws, mean, stddev)


@trusted
def randint(shape: Shape, minval: Any, maxval: Any, dtype: Any = "int32", seed: Seed = None) -> Any:
    """Whole numbers from minval up to, but not including, maxval."""
    if (dtype := np.dtype(dtype or "int32")).kind not in "iu":
        raise ValueError(f"randint needs an integer dtype, not {dtype}. See uniform.")
    if any(as_array(bound).dtype.kind not in "iu" for bound in (minval, maxval)):
        raise ValueError("minval and maxval must be whole numbers.")
    minval, maxval = (cast(b, "int64") if not isinstance(b, int) else b for b in (minval, maxval))
    if not isinstance(span := maxval - minval, StandIn):  # which may have no value yet
        if np.any((span < 1) | (span > 2**31)):
            raise ValueError(f"maxval - minval must be between 1 and 2**31, not {span}.")
        if np.any((minval < np.iinfo(dtype).min) | (maxval - 1 > np.iinfo(dtype).max)):
            raise ValueError(f"Numbers from {minval} to {maxval} do not fit in {dtype}.")
    bits = _given(plainly(_bits, shape, seed))
    return ((bits.astype(np.int64) * span >> 32) + minval).astype(dtype)


@trusted
def categorical(logits: Any, num_samples: int, dtype: Any = "int32", seed: Seed = None) -> Any:
    """Draw class numbers, of shape (..., num_samples), from logits of shape (..., classes)."""
    reach = np.cumsum(special.softmax(as_array(logits)), axis=-1)[..., None, :]
    shares = _draw((*reach.shape[:-2], num_samples, 1), reach.dtype, seed)
    return (shares * reach[..., -1:] > reach).sum(axis=-1).astype(dtype or "int32")


@trusted
def dropout(inputs: Any, rate: float, noise_shape: Any = None, seed: Seed = None) -> Any:
    """Set each element to 0 with probability `rate`, and divide the others by 1 - rate."""
    x, rate = as_array(inputs), number("rate", rate, below=1)
    sizes = noise_shape or x.shape
    pairs = zip(reversed(sizes), reversed(x.shape), strict=False)
    if len(sizes) > x.ndim or any(size not in (None, 1, length) for size, length in pairs):
        raise ValueError(f"noise_shape={noise_shape} does not fit inputs of shape {x.shape}.")
    shape = [size or x.shape[axis] for axis, size in enumerate(sizes, -len(sizes))]
    return np.where(_draw(shape, "float32", seed) >= rate, x * (1 / (1 - rate)), 0)


def _typed_like(draws: Any, *values: Any) -> list[Any]:
    return [x if type(x) in (int, float) else cast(x, draws.dtype) for x in values]


def _scaled(draws: Any, mean: Any, stddev: Any) -> Any:
    mean, stddev = _typed_like(draws, mean, stddev)
    return draws * stddev + mean


def _bits(shape: Shape, seed: Seed) -> Array:
    if not isinstance(shape, list | tuple) or None in shape:
        raise ValueError(f"`shape` must be a tuple of numbers, not {shape!r}. Draw inside a layer.")
    sizes = tuple(whole_number("shape", size, minimum=0) for size in shape)
    return random_bits(stream_for(seed), sizes).reshape(sizes)


def _draw(shape: Shape, dtype: Any, seed: Seed, shaping: Callable[[Array], Array] = abs) -> Any:
    """Return `shaping` of uniform numbers, which are never 0 or 1."""
    if (dtype := np.dtype(dtype or "float32")).kind != "f":
        raise ValueError(f"These numbers need a float dtype, not {dtype}. See randint.")

    def draw() -> Array:
        levels = (_bits(shape, seed) >> np.uint32(9)).astype(np.int32)
        wide = np.promote_types(dtype, np.float32)  # float16 cannot count that far
        return shaping((levels.astype(wide) + 0.5) * (1 / _LEVELS)).astype(dtype, copy=False)

    return _given(plainly(draw))


def _given(array: Array) -> Any:
    if (tape := current_tape()) and tape.call:
        return tape.call.keep(followed(array))
    return followed(array)


def _quantile(p: Array) -> Any:
    """Invert the normal distribution function, to 1e-5."""
    u = 1 / np.sqrt(2 - 2 * np.log(np.minimum(p, 1 - p)))
    offset = u - _MIDDLE
    *others, total = _quantile_coefficients()
    for coefficient in reversed(others):
        total = total * offset + coefficient
    return np.where(p < 0.5, -total / u, total / u)


@functools.cache
def _quantile_coefficients() -> Any:
    def scaled(u: Any) -> Any:
        return np.array([-each * NormalDist().inv_cdf(math.exp(1 - 0.5 / each**2)) for each in u])

    ends = [1 / math.sqrt(2 - 2 * math.log(p)) for p in (0.5 / _LEVELS, 0.5)]
    fit = Chebyshev.interpolate(lambda v: scaled(v + _MIDDLE), 9, np.subtract(ends, _MIDDLE))
    return fit.convert(kind=Polynomial).coef.tolist()
