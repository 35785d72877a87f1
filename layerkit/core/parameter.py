"""An array that outlives a step: a weight, a moving average, a counter."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike, NDArray

from layerkit.core.trees import mapped

Array = NDArray[Any]

CACHE_LINE = 64


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return zeros that start on a cache line, where vector loads are fastest."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


# If set, it gives what `value` reads. That is how gradients find the weights.
READER: ContextVar[Callable[["Parameter"], Any] | None] = ContextVar("reader", default=None)


class Parameter(NDArrayOperatorsMixin):
    """A named array, `value`, and the gradient of the loss with respect to it, `grad`.

    In arithmetic and in NumPy's functions it stands for its value.

    Attributes:
        array: The memory behind `value`. It never moves: assigning to `value` copies into it. So
            machine code that holds its address always sees the current numbers.
    """

    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__

    def __init__(self, value: ArrayLike, name: str = "parameter", trainable: bool = True) -> None:
        self.name = name
        self.trainable = trainable
        self.move_to(np.asarray(value))
        self._grad: Array | None = None

    def move_to(self, initial: Array) -> None:
        """Take new memory, with these contents and their dtype. No machine code may have run."""
        self.array = aligned_zeros(initial.shape, initial.dtype)
        self.array[...] = initial

    @property
    def value(self) -> Array:
        reader = READER.get()
        return self.array if reader is None else reader(self)

    @value.setter
    def value(self, new: ArrayLike) -> None:
        if new is not self.value:  # `value += step` has already written in place
            self.assign(new)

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
        return self.array.shape

    @property
    def ndim(self) -> int:
        return self.array.ndim

    @property
    def T(self) -> Array:
        return self.value.T

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    def assign(self, new: ArrayLike) -> None:
        """Overwrite the value with an array of the same shape."""
        if np.shape(new) != self.shape:
            raise ValueError(
                f"'{self.name}' has shape {self.shape}, so it cannot take a value of shape "
                f"{np.shape(new)}."
            )
        self.value[...] = unwrapped(new)

    def assign_add(self, change: ArrayLike) -> None:
        self.assign(self.value + change)

    def assign_sub(self, change: ArrayLike) -> None:
        self.assign(self.value - change)

    def clear_grad(self) -> None:
        """Release the gradient. It is zero when next read."""
        self._grad = None

    def numpy(self) -> Array:
        """Return a copy of the value."""
        return self.array.copy()

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array(self.value, dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        result = self.__array_function__(getattr(ufunc, method), (), args, options)
        return self if options.get("out", (None,))[0] is self else result

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return function(*mapped(unwrapped, args), **mapped(unwrapped, options))

    def __getitem__(self, key: Any) -> Any:
        return self.value[key].copy()

    def __float__(self) -> float:
        return float(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __reduce__(self) -> tuple[Any, ...]:
        return _remade, (type(self), self.array, self.name, self.trainable)

    def __repr__(self) -> str:
        return f"<Parameter '{self.name}' shape={self.shape} dtype={self.dtype}>"


def unwrapped(thing: Any) -> Any:
    """Return a parameter's value, and anything else as it is."""
    return thing.value if isinstance(thing, Parameter) else thing


def _remade(kind: type[Parameter], *arguments: Any) -> Parameter:
    Parameter.__init__(made := kind.__new__(kind), *arguments)
    return made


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
        return type(self), (self.array, self.name, self.neutral), {"share": self.share}
