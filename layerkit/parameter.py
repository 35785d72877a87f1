"""An array that outlives a step: a weight, a moving average, a counter."""

import math
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from layerkit import changes

Array = NDArray[Any]
T = TypeVar("T")

CACHE_LINE = 64


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return zeros that start on a cache line, where vector loads are fastest."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


class Parameter:
    """A named array, `value`, and the gradient of the loss with respect to it, `grad`.

    The memory behind `value` never moves: assigning to `value` copies into it. So machine code
    that holds its address always sees the current numbers.
    """

    def __init__(self, value: ArrayLike, name: str = "parameter", trainable: bool = True) -> None:
        initial = np.asarray(value)
        self.name = name
        self.trainable = trainable
        self.storage = aligned_zeros(initial.shape, initial.dtype)
        self.storage[...] = initial
        # While a step is traced, this is an array that records what is done to it.
        self.stand_in: Array | None = None
        self._grad: Array | None = None

    @property
    def value(self) -> Array:
        return self.storage if self.stand_in is None else self.stand_in

    @value.setter
    def value(self, new: ArrayLike) -> None:
        if new is not self.value:  # `value += step` has already written in place
            self.assign(new)

    @property
    def grad(self) -> Array:
        if self._grad is None:
            traced = self.stand_in is not None
            self._grad = np.zeros_like(self.value) if traced else np.zeros(self.shape, self.dtype)
        return self._grad

    @grad.setter
    def grad(self, new: Array) -> None:
        self._grad = new

    @property
    def trainable(self) -> bool:
        return self._trainable

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self._trainable = trainable
        changes.note()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.storage.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.storage.dtype

    def assign(self, new: ArrayLike) -> None:
        """Overwrite the value with an array of the same shape."""
        if np.shape(new) != self.shape:
            raise ValueError(
                f"'{self.name}' has shape {self.shape}, so it cannot take a value of shape "
                f"{np.shape(new)}."
            )
        self.value[...] = new

    def clear_grad(self) -> None:
        """Release the gradient. It is zero when next read."""
        self._grad = None

    def numpy(self) -> Array:
        """Return a copy of the value."""
        return self.storage.copy()

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"{self} is not an array. Use its `.value`, or `.numpy()` for a copy.")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.storage, self.name, self.trainable)

    def __repr__(self) -> str:
        return f"<Parameter '{self.name}' shape={self.shape} dtype={self.dtype}>"


class Statistic(Parameter):
    """A mean or a variance that is measured from data, and holds `neutral` until it has been.

    Attributes:
        share: How much of a moving average comes from data: 0 at first, and 1 once it is assigned.
    """

    def __init__(self, value: ArrayLike, name: str, neutral: float) -> None:
        super().__init__(value, name, trainable=False)
        self.neutral = neutral
        self.share = Parameter(np.zeros(self.shape), f"{name}_share", trainable=False)

    def assign(self, new: ArrayLike) -> None:
        super().assign(new)
        self.share.value[...] = 1

    def known_share(self) -> Array:
        """Return `share`, with 1 where an initializer or a direct write has put another value."""
        share = self.share.value
        return np.where((share == 0) & (self.value != self.neutral), 1, share)

    def move_towards(self, measured: Array, momentum: float) -> None:
        """Take a step of an exponential average, in which the neutral value has no part."""
        share = self.known_share() * momentum + (1 - momentum)
        rate = ((1 - momentum) / np.where(share > 0, share, 1)).astype(self.dtype)
        self.value[...] = self.value * (1 - rate) + measured * rate
        self.share.value = share

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.storage, self.name, self.neutral), {"share": self.share}


def members(owner: object, kind: type[T]) -> list[T]:
    """Return the objects of one kind in an object's attributes, and in its lists and dicts."""
    found: list[T] = []
    _gather(vars(owner).values(), kind, found)
    return found


_CONTAINERS = frozenset({list, tuple, dict})


def _gather(values: Any, kind: type[T], found: list[T]) -> None:
    for value in values:
        if isinstance(value, kind):
            found.append(value)
        elif type(value) in _CONTAINERS and value:
            _gather(value.values() if type(value) is dict else value, kind, found)
