"""An array that outlives a step: a weight, a moving average, a counter."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array = NDArray[Any]

CACHE_LINE = 64


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return zeros that start on a cache line, where vector loads are fastest."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


class _Assigned:
    """Makes `=` copy into the array. Having no `__get__`, it reads as quickly as any attribute."""

    def __set__(self, parameter: "Parameter", new: ArrayLike) -> None:
        if new is not parameter.value:  # `value += step` has already written in place
            parameter.assign(new)


class Parameter:
    """A named array, `value`, and the gradient of the loss with respect to it, `grad`.

    The memory behind `value` never moves: assigning to `value` copies into it. So machine code
    that holds its address always sees the current numbers.
    """

    value: Array = _Assigned()  # type: ignore[assignment]

    def __init__(self, value: ArrayLike, name: str = "parameter", trainable: bool = True) -> None:
        self.name = name
        self.trainable = trainable
        self.move_to(np.asarray(value))
        self._grad: Array | None = None

    def move_to(self, initial: Array) -> None:
        """Take new memory, with these contents and their dtype. No machine code may have run."""
        vars(self)["value"] = aligned_zeros(initial.shape, initial.dtype)
        self.value[...] = initial

    @property
    def grad(self) -> Array:
        if self._grad is None:
            value = self.value
            is_real = type(value) is np.ndarray  # and no stand-in. `zeros` is quicker.
            self._grad = np.zeros(value.shape, value.dtype) if is_real else np.zeros_like(value)
        return self._grad

    @grad.setter
    def grad(self, new: Array) -> None:
        self._grad = new

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.value.dtype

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
        return self.value.copy()

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"{self} is not an array. Use its `.value`, or `.numpy()` for a copy.")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.value, self.name, self.trainable)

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
        return type(self), (self.value, self.name, self.neutral), {"share": self.share}
