"""The base class of layers, losses and models."""

from __future__ import annotations

import copy
import enum
import functools
import inspect
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from layerkit import initializers, regularizers
from layerkit.config import Config, Configurable, snake_case
from layerkit.errors import one_of
from layerkit.layers import probing, restoring
from layerkit.layers.symbolic import Node, Shape, Tensor, is_several, only_or_all
from layerkit.parameter import Array, Parameter, Statistic, members

_name_counters: defaultdict[str, itertools.count[int]] = defaultdict(itertools.count)


class Promise(enum.Flag):
    """Optional facts about a layer's passes. A subclass that overrides a pass inherits none."""

    NONE = 0
    ENDS_IN_ACTIVATION = enum.auto()  # `forward` ends by applying the layer `self.activation`
    SUMS_BATCH_BY_EINSUM = enum.auto()  # every weight gradient is a `lk.einsum` that sums "..."
    READS_NEEDS_DX = enum.auto()  # `backward` may return None when `self.needs_dx` is false
    SIGMOID = enum.auto()  # is the sigmoid or, for a loss, can work from a sigmoid's input
    SOFTMAX = enum.auto()  # the same for the softmax


class Layer(Configurable):
    """A function of a batch, with its own derivative.

    A subclass creates weights in `build`, caches on `self` in `forward`, and in `backward` adds to
    each weight's `grad` and returns the gradient for its input.
    """

    __slots__ = ("nodes",)
    nodes: list[Node]

    promises: ClassVar[Promise] = Promise.NONE
    needs_dx = True
    index_limit: int | None = None  # set by a layer whose input is row numbers of a table

    _cache_names: frozenset[str] = frozenset()
    _state_names: frozenset[str] = frozenset()
    _input_shape: Any = None
    _has_run = False  # machine code may hold the addresses of its weights

    def __init__(
        self,
        *,
        name: str | None = None,
        trainable: bool = True,
        dtype: DTypeLike | None = None,
        input_shape: Sequence[int | None] | None = None,
        input_dim: int | None = None,
    ) -> None:
        self.nodes = []
        self.name = name or _next_name(type(self).__name__)
        self.built = False
        self._trainable = trainable
        self._dtype = None if dtype is None else float_dtype(dtype)
        self._declared_shape = (input_dim,) if input_dim else input_shape
        self._weights: list[Parameter] = []
        self._counters: list[Parameter] = []

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if {"forward", "backward"} & vars(cls).keys() and "promises" not in vars(cls):
            cls.promises = Promise.NONE
        if "build" in vars(cls):
            cls.build = _marking_built(cls.build)  # type: ignore[method-assign]

    def build(self, input_shape: Any) -> None:
        """Create the weights. The shape starts with None, for the batch."""
        self.built, self._input_shape = True, input_shape

    def forward(self, x: Any, training: bool = False) -> Any:
        """Return the output for a batch, and cache what `backward` needs."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(x, training=False).")

    def backward(self, dy: Any) -> Any:
        """Given the gradient for the output, add to `grad`s and return the one for the input."""
        raise NotImplementedError(f"{type(self).__name__} must define backward(dy).")

    def __call__(self, inputs: Any, training: bool | None = None) -> Any:
        """Connect the layer to symbolic tensors, or run `forward` on arrays. Builds if needed."""
        takes_list = is_several(inputs)
        items = list(inputs) if takes_list else [inputs]
        if any(isinstance(item, Tensor) for item in items):
            return self._connect(Node(self, items, takes_list, training))
        arrays = [x if hasattr(x, "__array_function__") else np.asarray(x) for x in items]
        shapes = [(None, *x.shape[1:]) for x in arrays]
        self.ensure_built(shapes if takes_list else shapes[0])
        if self.index_limit is None:
            arrays = [x.astype(self.dtype, copy=False) for x in arrays]
        return self.forward(arrays if takes_list else arrays[0], training=bool(training))

    def ensure_built(self, input_shape: Any) -> None:
        """Call `build`, unless that has been done."""
        self.require_initialized()
        if not self.built:
            self.build(input_shape)

    def require_initialized(self) -> None:
        """Refuse a subclass whose constructor skipped this one."""
        if not hasattr(self, "nodes"):
            raise TypeError(f"{type(self).__name__}.__init__ must call super().__init__().")

    def _connect(self, node: Node) -> Any:
        self.require_initialized()
        if not all(isinstance(tensor, Tensor) for tensor in node.inputs):
            raise TypeError(f"'{self.name}' was given a mixture of symbolic tensors and values.")
        if any(tensor.dtype == "float64" for tensor in node.inputs):
            for member in self.family():
                if not member.built:
                    member._dtype = member._dtype or "float64"
        shapes = [tensor.shape for tensor in node.inputs]
        input_shape = shapes if node.takes_list else shapes[0]
        self.ensure_built(input_shape)
        node.outputs = [Tensor(s, self.dtype, node) for s in self._output_shapes(input_shape)]
        self.nodes.append(node)
        return only_or_all(node.outputs)

    def compute_output_shape(self, input_shape: Any) -> Any:
        """Return the shape of the output, which is found by trying `forward` on a copy."""
        self.ensure_built(input_shape)
        return only_or_all(self._output_shapes(input_shape))

    def _output_shapes(self, input_shape: Any) -> list[Shape]:
        if budget := restoring.BUDGET.get():
            budget.admit_call(self, input_shape)
        return [probing.output_shape(self, input_shape)]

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
        self._weights.append(Parameter(self._initial(shape, initializer, dtype), name, trainable))
        if regularizer is not None:
            setattr(self, f"{name}_regularizer", regularizers.get(regularizer))
        return self._weights[-1]

    def _add_statistic(self, shape: Shape, initializer: Any, neutral: int, name: str) -> Statistic:
        statistic = Statistic(self._initial(shape, initializer, None), name, neutral)
        self._weights.append(statistic)
        self._counters.append(statistic.share)
        return statistic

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

    def sublayers(self) -> list[Layer]:
        """Return the layers that this one holds in attributes, lists or dictionaries."""
        return members(self, Layer)

    def family(self) -> list[Layer]:
        """Return this layer and every layer inside it, each once."""
        found = [self]
        for sublayer in self.sublayers():
            found += sublayer.family()
        return found if len(found) < 3 else list(dict.fromkeys(found))

    def own_weights(self) -> list[Parameter]:
        """Return the weights that are not a sublayer's."""
        found = dict.fromkeys(self._weights + members(self, Parameter))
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
        return self.weights + [counter for layer in self.family() for counter in layer._counters]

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
        return sum(weight.storage.size for weight in self.weights)

    @property
    def dtype(self) -> str:
        return self._dtype or "float32"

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
        for layer in changing:
            layer._dtype = dtype
            for weight in layer.own_weights():
                if weight.dtype.kind == "f":
                    weight.storage = Parameter(weight.storage.astype(dtype)).storage

    @property
    def input(self) -> Any:
        """The symbolic input of the first application."""
        return only_or_all(self._first_node().inputs)

    @property
    def output(self) -> Any:
        """The symbolic output of the first application."""
        return only_or_all(self._first_node().outputs)

    def _first_node(self) -> Node:
        if not self.nodes:
            raise AttributeError(f"'{self.name}' has not been called on a symbolic tensor yet.")
        return self.nodes[0]

    def get_config(self) -> Config:
        config = super().get_config()
        common = {"name": self.name, "trainable": self.trainable, "dtype": self._dtype}
        return config | common

    @classmethod
    def from_config(cls, config: Config) -> Self:
        # A user's constructor need not accept these three, so they are set afterwards.
        common = {key: config[key] for key in ("name", "trainable", "dtype") if key in config}
        required = _required_arguments(cls)
        layer = super().from_config(
            {key: value for key, value in config.items() if key not in common or key in required}
        )
        layer.name = common.get("name") or layer.name
        layer._trainable = common.get("trainable", True)
        if common.get("dtype"):
            layer._convert(float_dtype(common["dtype"]))
        return layer

    def __getstate__(self) -> dict[str, Any]:
        state = {k: v for k, v in vars(self).items() if k != "_has_run"}
        state |= dict.fromkeys(self._cache_names & state.keys())
        return state | {"_arguments": getattr(self, "_arguments", {})}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._arguments = vars(self).pop("_arguments")
        self.nodes = []

    def __repr__(self) -> str:
        return f"<{type(self).__name__} '{self.name}'>"


def float_dtype(dtype: DTypeLike) -> str:
    """Return the name of a dtype that layers can compute in."""
    name = np.dtype(dtype).name
    one_of("dtype", name, "float32", "float64")
    return name


def _required_arguments(cls: type) -> set[str]:
    parameters = inspect.signature(cls).parameters.values()
    return {p.name for p in parameters if p.default is p.empty}


def _next_name(class_name: str) -> str:
    base = snake_case(class_name)
    count = next(_name_counters[base])
    return f"{base}_{count}" if count else base


def _marking_built(build: Callable[[Any, Any], None]) -> Callable[..., None]:
    @functools.wraps(build)
    def build_and_mark(self: Layer, input_shape: Any) -> None:
        build(self, input_shape)
        self.built, self._input_shape = True, input_shape

    return build_and_mark
