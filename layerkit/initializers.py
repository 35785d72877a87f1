"""Initial values for weights. An initializer is any function of a shape and a dtype."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from layerkit.core import random
from layerkit.core.config import Configurable, resolve
from layerkit.core.errors import number, one_of
from layerkit.core.parameter import Array

Shape = tuple[int, ...]

# The standard deviation of a unit normal distribution that is cut off at ±2.
_TRUNCATED_STDDEV = math.sqrt(1 - 4 * math.exp(-2) / math.sqrt(2 * math.pi) / math.erf(2**0.5))


class Initializer(Configurable):
    """Subclasses define `values`."""

    def __call__(self, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        return np.asarray(self.values(tuple(shape)), dtype or "float32")

    def values(self, shape: Shape) -> Array:
        raise NotImplementedError(f"{type(self).__name__} must define values(shape).")


class Constant(Initializer):
    """`value` everywhere: one number, or an array."""

    def __init__(self, value: ArrayLike = 0.0) -> None:
        self.value = value

    def values(self, shape: Shape) -> Array:
        return np.full(shape, self.value)


class Zeros(Initializer):
    """All zeros."""

    def values(self, shape: Shape) -> Array:
        return np.zeros(shape)


class Ones(Initializer):
    """All ones."""

    def values(self, shape: Shape) -> Array:
        return np.ones(shape)


class Identity(Initializer):
    """The identity matrix times `gain`."""

    def __init__(self, gain: float = 1.0) -> None:
        self.gain = gain

    def values(self, shape: Shape) -> Array:
        if len(shape) != 2:
            raise ValueError(f"Identity makes matrices, not arrays of shape {shape}.")
        return self.gain * np.eye(shape[0], shape[1])


class RandomUniform(Initializer):
    """Uniform on [minval, maxval). A `seed` fixes the draw."""

    def __init__(self, minval: float = -0.05, maxval: float = 0.05, seed: int | None = None):
        self.minval, self.maxval, self.seed = minval, maxval, seed

    def values(self, shape: Shape) -> Array:
        return random.generator(self.seed).uniform(self.minval, self.maxval, shape)


class RandomNormal(Initializer):
    """Normal, with this `mean` and `stddev`.

    Args:
        seed: Fixes the draw.
    """

    def __init__(self, mean: float = 0.0, stddev: float = 0.05, seed: int | None = None) -> None:
        self.mean, self.stddev, self.seed = mean, stddev, seed

    def values(self, shape: Shape) -> Array:
        return random.generator(self.seed).normal(self.mean, self.stddev, shape)


class TruncatedNormal(RandomNormal):
    """Normal, drawn again where it falls more than twice `stddev` from the `mean`."""

    def values(self, shape: Shape) -> Array:
        generator = random.generator(self.seed)
        draws = generator.standard_normal(shape)
        while (outside := np.abs(draws) > 2).any():
            draws[outside] = generator.standard_normal(np.count_nonzero(outside))
        return self.mean + self.stddev * draws


class Orthogonal(Initializer):
    """A random matrix with orthonormal rows or columns, times `gain`. A `seed` fixes the draw."""

    def __init__(self, gain: float = 1.0, seed: int | None = None) -> None:
        self.gain, self.seed = gain, seed

    def values(self, shape: Shape) -> Array:
        if len(shape) < 2:
            raise ValueError(f"Orthogonal needs at least two axes, not the shape {shape}.")
        rows, columns = math.prod(shape[:-1]), shape[-1]
        tall = random.generator(self.seed).normal(size=(max(rows, columns), min(rows, columns)))
        q, r = np.linalg.qr(tall)
        q = q * np.sign(np.diag(r))
        return np.reshape(self.gain * (q.T if rows < columns else q), shape)


class VarianceScaling(Initializer):
    """Mean 0 and variance scale / n, where n counts a unit's inputs, its outputs, or their mean.

    Args:
        mode: "fan_in", "fan_out" or "fan_avg".
        distribution: "truncated_normal", "untruncated_normal" or "uniform".
        seed: Fixes the draw.
    """

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: int | None = None,
    ) -> None:
        one_of("mode", mode, "fan_in", "fan_out", "fan_avg")
        distributions = "truncated_normal", "normal", "untruncated_normal", "uniform"
        one_of("distribution", distribution, *distributions)
        self.scale = number("scale", scale)
        self.mode, self.distribution, self.seed = mode, distribution, seed

    def values(self, shape: Shape) -> Array:
        *window, inputs, outputs = shape if len(shape) > 1 else (math.prod(shape),) * 2
        fan = {"fan_in": inputs, "fan_out": outputs, "fan_avg": (inputs + outputs) / 2}[self.mode]
        stddev = math.sqrt(self.scale / max(1, fan * math.prod(window)))
        if self.distribution == "uniform":
            limit = math.sqrt(3) * stddev
            return RandomUniform(-limit, limit, self.seed).values(shape)
        if self.distribution == "untruncated_normal":
            return RandomNormal(0, stddev, self.seed).values(shape)
        return TruncatedNormal(0, stddev / _TRUNCATED_STDDEV, self.seed).values(shape)


class GlorotUniform(VarianceScaling):
    """Uniform with variance 2 / (inputs + outputs)."""

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(1.0, "fan_avg", "uniform", seed)


class GlorotNormal(VarianceScaling):
    """Truncated normal with variance 2 / (inputs + outputs)."""

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(1.0, "fan_avg", "truncated_normal", seed)


class HeUniform(VarianceScaling):
    """Uniform with variance 2 / inputs."""

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(2.0, "fan_in", "uniform", seed)


class HeNormal(VarianceScaling):
    """Truncated normal with variance 2 / inputs."""

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(2.0, "fan_in", "truncated_normal", seed)


class LecunUniform(VarianceScaling):
    """Uniform with variance 1 / inputs."""

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(1.0, "fan_in", "uniform", seed)


class LecunNormal(VarianceScaling):
    """Truncated normal with variance 1 / inputs."""

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(1.0, "fan_in", "truncated_normal", seed)


# Keras has these names too.
zeros, ones, constant, identity, orthogonal = Zeros, Ones, Constant, Identity, Orthogonal
random_uniform, random_normal, truncated_normal = RandomUniform, RandomNormal, TruncatedNormal
glorot_uniform, he_uniform, lecun_uniform = GlorotUniform, HeUniform, LecunUniform
glorot_normal, he_normal, lecun_normal = GlorotNormal, HeNormal, LecunNormal
variance_scaling = VarianceScaling

_NAMES: dict[str, Callable[[], Initializer]] = {
    "zeros": Zeros,
    "ones": Ones,
    "constant": Constant,
    "identity": Identity,
    "uniform": RandomUniform,
    "random_uniform": RandomUniform,
    "normal": RandomNormal,
    "random_normal": RandomNormal,
    "truncated_normal": TruncatedNormal,
    "orthogonal": Orthogonal,
    "variance_scaling": VarianceScaling,
    "glorot_uniform": GlorotUniform,
    "glorot_normal": GlorotNormal,
    "he_uniform": HeUniform,
    "he_normal": HeNormal,
    "lecun_uniform": LecunUniform,
    "lecun_normal": LecunNormal,
}


def get(identifier: Any) -> Callable[..., Array]:
    """Return the initializer for a name, an instance or a function."""
    if callable(identifier) and not isinstance(identifier, type):
        return identifier  # type: ignore[no-any-return]
    return resolve(identifier, Initializer, _NAMES)
