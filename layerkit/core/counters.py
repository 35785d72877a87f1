"""Random bits that are a function of a counter, so that both engines draw the same."""

from collections.abc import Callable
from contextvars import ContextVar

import numpy as np

from layerkit.core.config import Configurable
from layerkit.core.errors import whole_number
from layerkit.core.parameter import Array, Parameter
from layerkit.core.random import generator, shared_stream
from layerkit.core.sandbox import seen, trusted

# While a model is exported, this draws in place of the counters, which a file could not advance.
DRAWN_BY: ContextVar[Callable[[tuple[int, ...]], Array] | None] = ContextVar("drawn", default=None)


class SeedGenerator(Configurable):
    """Gives `lk.random` new numbers at each draw. In a layer's attribute, it is saved with it."""

    def __init__(self, seed: int | None = None, name: str | None = None) -> None:
        self.seed, self.name = seed, name
        self.state = Parameter(new_stream(seed), "seed_generator_state", trainable=False)


def stream_for(seed: SeedGenerator | int | None) -> Parameter:
    if isinstance(seed, SeedGenerator):
        return seed.state
    if seed is None:
        return seen(shared_stream())
    return Parameter(new_stream(seed))


def new_stream(seed: int | None = None) -> Array:
    """Return the two counters from which `random_bits` starts."""
    seed = None if seed is None else whole_number("seed", seed, minimum=0)
    return generator(seed).integers(2**32, size=2, dtype=np.uint32)


@trusted
def random_bits(stream: Parameter, shape: tuple[int, ...]) -> Array:
    """Draw uniform uint32 numbers by hashing each position with the stream, and advance it.

    These are ordinary array operations, so both engines draw the same numbers.
    """
    if (draw := DRAWN_BY.get()) and type(stream.value) is not np.ndarray:
        return draw(shape)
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
