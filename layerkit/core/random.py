"""The source of every seed."""

from __future__ import annotations

import functools
import random
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from layerkit.core.errors import whole_number
from layerkit.core.parameter import Array, Parameter

_generator: np.random.Generator | None = None
_scoped: ContextVar[np.random.Generator | None] = ContextVar("generator", default=None)
_scoped_stream: ContextVar[Parameter | None] = ContextVar("stream", default=None)


def set_random_seed(seed: int) -> None:
    """Fix initial weights, shuffling and dropout for the models that are made next.

    As in Keras, this also seeds Python's and NumPy's global generators.
    """
    global _generator
    seed = whole_number("seed", seed, minimum=0)
    _generator = np.random.default_rng(seed)
    _shared_stream().array[...] = _stream_start(seed)  # in place, as machine code may hold it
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


def shared_stream() -> Parameter:
    """Return the counters behind draws of `lk.random` that are given no seed."""
    return _scoped_stream.get() or _shared_stream()


@functools.cache
def _shared_stream() -> Parameter:
    return Parameter(_stream_start(None), "shared_stream", trainable=False)


def _stream_start(seed: int | None) -> Array:
    return np.random.default_rng(seed if seed is None else [seed, 2]).integers(
        2**32, size=2, dtype=np.uint32
    )


@contextmanager
def isolated(seed: int) -> Iterator[None]:
    """Share another generator for a while, without affecting other threads or later draws."""
    token = _scoped.set(np.random.default_rng(seed))
    stream = _scoped_stream.set(Parameter(_stream_start(seed), "shared_stream", trainable=False))
    try:
        yield
    finally:
        _scoped_stream.reset(stream)
        _scoped.reset(token)
