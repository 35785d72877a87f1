"""The source of every seed."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from layerkit.core.errors import whole_number

_generator: np.random.Generator | None = None
_scoped: ContextVar[np.random.Generator | None] = ContextVar("generator", default=None)


def set_random_seed(seed: int) -> None:
    """Fix initial weights, shuffling and dropout for the models that are made next.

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
