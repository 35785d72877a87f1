"""The part of a layer that owns weights and sublayers, and has a dtype."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from layerkit import initializers, regularizers
from layerkit.core.config import Configurable
from layerkit.core.counters import SeedGenerator
from layerkit.core.errors import one_of
from layerkit.core.members import members
from layerkit.core.parameter import Array, Parameter, Statistic
from layerkit.core.precision import MIXED, Policy, global_policy
from layerkit.core.sandbox import is_recording, on_originals
from layerkit.layers.base import restoring
from layerkit.layers.base.symbolic import Shape

T = TypeVar("T")


class Variable(Parameter):
    """A weight from a value, or from an initializer and a shape. Floats become float32."""

    def __init__(
        self,
        initializer: Any,
        shape: Sequence[int] | None = None,
        dtype: DTypeLike | None = None,
        trainable: bool = True,
        *,
        name: str | None = None,
    ) -> None:
        if isinstance(initializer, str) or callable(initializer):
            if shape is None:
                raise ValueError("A Variable that is made by an initializer needs a `shape`.")
            initializer = initializers.get(initializer)(tuple(shape), dtype=dtype or "float32")
        value = np.asarray(initializer, dtype)
        if shape is not None and value.shape != tuple(shape):
            raise ValueError(f"The value has shape {value.shape}, not {tuple(shape)}.")
        value = value.astype("float32") if dtype is None and value.dtype.kind == "f" else value
        super().__init__(value, name or "variable", trainable and value.dtype.kind == "f")


class Weighted(Configurable):
    __slots__ = ()
    _has_run = False  # machine code may hold the addresses of its weights
    _is_mixed = False  # whether it rounds the factors of its products

    def __init__(self, name: str, trainable: bool, dtype: DTypeLike | None) -> None:
        self.name, self._trainable = name, trainable
        self._take_dtype(dtype)
        self._weights: list[Parameter] = []
        self._counters: list[Parameter] = []

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "build" in vars(cls):
            cls.build = _adopting(cls.build)  # type: ignore[attr-defined]

    def _take_dtype(self, dtype: DTypeLike | None) -> None:
        is_mixed = isinstance(dtype, str) and dtype == MIXED
        self._dtype = None if dtype is None else "float32" if is_mixed else float_dtype(dtype)
        self._is_mixed = global_policy() == MIXED if dtype is None else is_mixed

    def _constructed(self) -> None:
        if hasattr(self, "_trainable"):  # a skipped constructor is reported later
            self._adopt_parts(())
            self._share_policy(self.family() if self._dtype and not is_recording() else ())

    def _share_policy(self, layers: Sequence[Weighted], earlier: Collection[Weighted] = ()) -> None:
        """A layer that has a dtype or was there earlier keeps its policy, and so do its parts."""
        settled = (x for x in layers if x is not self and (x._dtype or x in earlier))
        kept = {part for layer in settled for part in layer.family()}
        for layer in layers:
            if layer not in kept and layer._is_mixed != self._is_mixed:
                if layer._has_run:
                    raise ValueError(
                        f"'{layer.name}' has already run in {layer.dtype_policy}, so it cannot "
                        f"join a {self.dtype_policy} model. Make it anew, and copy its weights."
                    )
                layer._is_mixed = self._is_mixed

    def _adopt_parts(self, earlier: Collection[Weighted]) -> None:
        """Freeze new sublayers if this layer is frozen, and widen variables if it is float64."""
        for layer in () if self._trainable else self.family():
            if layer not in earlier:
                layer._trainable = False
        for weight in self.own_weights() if self._dtype == "float64" else ():
            if isinstance(weight, Variable) and weight.dtype == "float32":
                weight.move_to(weight.array.astype("float64"))

    def add_weight(
        self,
        shape: Sequence[int] = (),
        initializer: Any = "glorot_uniform",
        dtype: DTypeLike | None = None,
        trainable: bool = True,
        regularizer: Any = None,
        name: str | None = None,
    ) -> Parameter:
        """Create a weight. Its regularizer is kept in the attribute `<name>_regularizer`."""
        if name is None or any(weight.name == name for weight in self._weights):
            name = f"{name or 'weight'}_{len(self._weights)}"
        weight = Parameter(self._initial(shape, initializer, dtype), name, trainable)
        self._take(weight, initializer)
        if regularizer is not None:
            setattr(self, f"{name}_regularizer", regularizers.get(regularizer))
        return weight

    def _add_statistic(self, shape: Shape, initializer: Any, neutral: int, name: str) -> Statistic:
        statistic = Statistic(self._initial(shape, initializer, None), name, neutral)
        self._take(statistic, initializer)
        self._counters.append(statistic.share)
        return statistic

    def _take(self, weight: Parameter, initializer: Any) -> None:
        self._weights.append(weight)
        if budget := restoring.BUDGET.get():
            budget.skipped_initializers[weight] = initializer

    def _initial(self, shape: Sequence[int], initializer: Any, dtype: DTypeLike | None) -> Array:
        if None in shape:
            raise ValueError(f"'{self.name}' needs a known size for each axis of {tuple(shape)}.")
        dtype = dtype or self.dtype
        if budget := restoring.BUDGET.get():
            budget.admit_weight(shape)
            return np.zeros(shape, dtype)
        value = np.asarray(initializers.get(initializer)(tuple(shape), dtype=dtype), dtype)
        if value.shape != tuple(shape):
            raise ValueError(f"An initializer of '{self.name}' gave {value.shape}, not {shape}.")
        return value

    def add_counter(self, value: ArrayLike, name: str) -> Parameter:
        """Create state that is saved with the model but is none of its `weights`."""
        self._counters.append(Parameter(value, name, trainable=False))
        return self._counters[-1]

    def sublayers(self) -> list[Any]:
        """Return the layers that this one holds in attributes, and in containers there."""
        return self._members(Weighted)

    @on_originals
    def family(self) -> list[Any]:
        """Return this layer and every layer inside it, each once."""
        found: dict[Weighted, None] = {}
        pending = [self]
        while pending:
            if (layer := pending.pop()) not in found:
                found[layer] = None
                pending += reversed(layer.sublayers())
        return list(found)

    @on_originals
    def own_weights(self) -> list[Parameter]:
        """Return the weights that are not a sublayer's."""
        found = dict.fromkeys(self._weights + self._members(Parameter))
        return [weight for weight in found if weight not in self._counters]

    @property
    def weights(self) -> list[Parameter]:
        return list(dict.fromkeys(w for layer in self.family() for w in layer.own_weights()))

    @property
    def trainable_weights(self) -> list[Parameter]:
        unfrozen = (w for layer in self.family() if layer.trainable for w in layer.own_weights())
        return list(dict.fromkeys(weight for weight in unfrozen if weight.trainable))

    @property
    def non_trainable_weights(self) -> list[Parameter]:
        trainable = set(self.trainable_weights)
        return [weight for weight in self.weights if weight not in trainable]

    @property
    def variables(self) -> list[Parameter]:
        """The weights, and then the counters, such as dropout's."""
        counters = [counter for layer in self.family() for counter in layer._counters]
        return self.weights + counters + self._streams()

    @on_originals
    def _streams(self) -> list[Parameter]:
        found = (each for layer in self.family() for each in layer._members(SeedGenerator))
        return list(dict.fromkeys(generator.state for generator in found))

    def _members(self, kind: type[T]) -> list[T]:
        return members(self, kind)

    def _penalties(self) -> list[tuple[Parameter, regularizers.Regularizer]]:
        """Return each trainable weight that has a regularizer, with that."""
        found = dict(self._regularized())
        return [(w, regularizers.get(found[w])) for w in self.trainable_weights if w in found]  # type: ignore[misc]

    @on_originals
    def _regularized(self) -> list[tuple[Parameter, Any]]:
        return [
            (weight, penalty)
            for layer in self.family()
            for weight in layer.own_weights()
            if (penalty := vars(layer).get(f"{weight.name}_regularizer"))
        ]

    @property
    def trainable_variables(self) -> list[Parameter]:
        return self.trainable_weights

    @property
    def non_trainable_variables(self) -> list[Parameter]:
        trainable = set(self.trainable_weights)
        return [variable for variable in self.variables if variable not in trainable]

    @property
    def trainable(self) -> bool:
        return self._trainable

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        for layer in self.family():
            layer._trainable = bool(trainable)

    def get_weights(self) -> list[Array]:
        """Return a copy of each weight."""
        return [weight.numpy() for weight in self.weights]

    def set_weights(self, values: Sequence[ArrayLike]) -> None:
        """Overwrite every weight or, if a value does not fit, none."""
        weights = self.weights
        arrays = [np.asarray(value) for value in values]
        expected, given = [w.shape for w in weights], [array.shape for array in arrays]
        if given != expected:
            raise ValueError(f"'{self.name}' has weights of shapes {expected}, but got {given}.")
        arrays = [array.astype(w.dtype) for array, w in zip(arrays, weights, strict=True)]
        for weight, array in zip(weights, arrays, strict=True):
            weight.assign(array)

    def count_params(self) -> int:
        """Return how many numbers the weights hold."""
        return sum(weight.array.size for weight in self.weights)

    @property
    def dtype(self) -> str:
        return self._dtype or "float32"

    @property
    def dtype_policy(self) -> Policy:
        """Either "mixed_bfloat16" or the same as `dtype`."""
        return Policy(MIXED if self._is_mixed and self.dtype == "float32" else self.dtype)

    def astype(self, dtype: DTypeLike) -> Self:
        """Return a deep copy that computes in another dtype."""
        twin = copy.deepcopy(self)
        twin._convert(float_dtype(dtype))
        return twin

    def _convert(self, dtype: str) -> None:
        changing = [layer for layer in self.family() if layer.dtype != dtype]
        for layer in changing:
            if layer._has_run:
                raise ValueError(
                    f"'{layer.name}' has already run in {layer.dtype}, so it cannot join a {dtype} "
                    f"model. Use a copy: .astype('{dtype}')."
                )
        for layer in reversed(changing):
            layer._set_dtype(dtype)

    def _set_dtype(self, dtype: str) -> None:
        self._dtype = dtype
        for weight in self.own_weights():
            if weight.dtype.kind == "f":
                weight.move_to(weight.array.astype(dtype))


def _adopting(build: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(build)
    def build_and_adopt(self: Weighted, /, *args: Any, **options: Any) -> None:
        if is_recording() or not hasattr(self, "_trainable"):
            return build(self, *args, **options)
        is_usual = self._trainable and self._is_mixed == (global_policy() == MIXED)
        earlier = set(() if is_usual else self.family())  # some may have been unfrozen
        build(self, *args, **options)
        self._adopt_parts(earlier)
        self._share_policy(() if is_usual else self.family(), earlier)

    return build_and_adopt


def float_dtype(dtype: DTypeLike) -> str:
    """Return the name of a dtype that layers can compute in."""
    name = np.dtype(dtype).name
    one_of("dtype", name, "float32", "float64")
    return name
