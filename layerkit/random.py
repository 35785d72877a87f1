"""The source of every seed, and random bits that are a function of a counter."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from layerkit.errors import whole_number
from layerkit.parameter import Array, Parameter

_generator: np.random.Generator | None = None
_scoped: ContextVar[np.random.Generator | None] = ContextVar("generator", default=None)


def set_random_seed(seed: int) -> None:
    """Fix initial weights, shuffling, splits and dropout for the models that are made next.

    As in Keras, this also seeds Python's and NumPy's global generators.
    """
    global _generator
    seed = whole_number("seed", seed, minimum=0)
    _generator = np.random.default_rng(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002


def generator(seed: int | None = None) -> np.random.Generator:
    """Return a new generator for a seed, or without one the generator that everything shares."""
    global _generator
    if seed is not None:
        return np.random.default_rng(seed)
    if scoped := _scoped.get():
        return scoped
    if _generator is None:
        _generator = np.random.default_rng()
    return _generator


@contextmanager
def isolated(seed: int) -> Iterator[None]:
    """Share another generator for a while, without affecting other threads or later draws."""
    token = _scoped.set(np.random.default_rng(seed))
    try:
        yield
    finally:
        _scoped.reset(token)


def new_stream(seed: int | None = None) -> Array:
    """Return the two counters from which `random_bits` starts."""
    return generator(seed).integers(2**32, size=2, dtype=np.uint32)


def random_bits(stream: Parameter, shape: tuple[int, ...]) -> Array:
    """Draw uniform uint32 numbers by hashing each position with the stream, and advance it.

    These are ordinary array operations, so both engines draw the same numbers.
    """
    stream.value += np.array([0x9E3779B9, 0x7F4A7C15], np.uint32)
    keys = _scramble(stream.value, np.uint32(0))
    keys ^= keys >> np.uint32(16)
    position, stride = keys[:1], 1
    for trailing, size in enumerate(reversed(shape)):
        offsets = np.arange(size, dtype=np.uint32) * np.uint32(stride % 2**32)
        position = position + offsets.reshape(size, *[1] * trailing)
        stride *= size
    return _scramble(position, keys[1:])


def _scramble(bits: Array, key: Array | np.uint32) -> Array:
    # Two rounds of shift and multiply, with the multipliers of MurmurHash3's finaliser.
    mixed: Array = bits ^ (bits >> np.uint32(16))
    mixed *= np.uint32(0x85EBCA6B)
    mixed ^= mixed >> np.uint32(13)
    mixed += key
    mixed *= np.uint32(0xC2B2AE35)
    return mixed
