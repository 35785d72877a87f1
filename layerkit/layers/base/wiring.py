"""The part of a layer that is built, called, joined to others and described."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike

from layerkit.core.config import Config, snake_case
from layerkit.core.sandbox import TRUSTED, is_recording
from layerkit.layers.base import probing, restoring, tape
from layerkit.layers.base.symbolic import Application, Shape, Tensor, is_several, only_or_all
from layerkit.layers.base.weights import Weighted, float_dtype

_name_counters: defaultdict[str, itertools.count[int]] = defaultdict(itertools.count)
_serial_numbers = itertools.count()


class Wired(Weighted):
    # Slots, so that `vars()` shows only what the layer computes with.
    __slots__ = ("_applications", "_last_call")
    _applications: WeakValueDictionary[int, Application]  # weak, so that dropped models are freed

    build: Callable[..., None]
    forward: Callable[..., Any]
    index_limit: int | None = None  # set by a layer whose input is row numbers of a table

    _cache_names: frozenset[str] = frozenset()  # `probing` finds these three
    _cache_dicts: frozenset[str] = frozenset()
    _state_names: frozenset[str] = frozenset()
    _input_shape: Any = None

    def __init__(
        self,
        *,
        name: str | None = None,
        trainable: bool = True,
        dtype: DTypeLike | None = None,
        input_shape: Sequence[int | None] | None = None,
        input_dim: int | None = None,
    ) -> None:
        super().__init__(name or _next_name(type(self).__name__), trainable, dtype)
        self._applications, self._serial_number = WeakValueDictionary(), next(_serial_numbers)
        self._declared_shape = (input_dim,) if input_dim else input_shape
        self.built = False
        if not is_recording():  # again, since a notebook may assign methods to a finished class
            self._put_on_tape()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "build" in vars(cls):
            cls.build = _marking_built(cls.build)
        cls._put_on_tape()

    @classmethod
    def _put_on_tape(cls) -> None:
        for name, wrap in ("forward", tape.pushing), ("backward", tape.popping):
            owner = next(base for base in cls.__mro__ if name in vars(base))
            method = vars(owner)[name]
            holder = owner if issubclass(owner, Wired) else cls  # a mixin is left as it is
            if inspect.isfunction(method) and method not in TRUSTED:
                setattr(holder, name, wrap(method, vars(owner).get("squashing")))

    def __call__(self, inputs: Any, training: bool | None = None) -> Any:
        """Connect the layer to symbolic tensors, or run `forward` on arrays. Builds if needed."""
        takes_list = is_several(inputs)
        items = list(inputs) if takes_list else [inputs]
        if any(isinstance(item, Tensor) for item in items):
            return self._connect(Application(self, items, takes_list, training))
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
        if not hasattr(self, "_trainable"):
            raise TypeError(f"{type(self).__name__}.__init__ must call super().__init__().")

    def _connect(self, application: Application) -> Any:
        self.require_initialized()
        if not all(isinstance(tensor, Tensor) for tensor in application.inputs):
            raise TypeError(f"'{self.name}' was given a mixture of symbolic tensors and values.")
        if any(tensor.dtype == "float64" for tensor in application.inputs):
            for member in self.family():
                if not member.built:
                    member._dtype = member._dtype or "float64"
        shapes = [tensor.shape for tensor in application.inputs]
        input_shape = shapes if application.takes_list else shapes[0]
        self.ensure_built(input_shape)
        application.outputs = [
            Tensor(s, self.dtype, application) for s in self._output_shapes(input_shape)
        ]
        self._applications[next(_serial_numbers)] = application
        return only_or_all(application.outputs)

    def compute_output_shape(self, input_shape: Any) -> Any:
        """Return the shape of the output, which is found by trying `forward` on a copy."""
        self.ensure_built(input_shape)
        return only_or_all(self._output_shapes(input_shape))

    def _output_shapes(self, input_shape: Any) -> list[Shape]:
        if budget := restoring.BUDGET.get():
            budget.admit_call(self, input_shape)
        return [probing.output_shape(self, input_shape)]

    @property
    def input(self) -> Any:
        """The symbolic input of the first application."""
        return only_or_all(self._first_application().inputs)

    @property
    def output(self) -> Any:
        """The symbolic output of the first application."""
        return only_or_all(self._first_application().outputs)

    def _first_application(self) -> Application:
        for application in self._applications.values():
            return application
        raise AttributeError(f"'{self.name}' is in no model, and made no tensor that still exists.")

    def get_config(self) -> Config:
        return super().get_config() | {"trainable": self.trainable, "dtype": self._dtype}

    def _current_arguments(self) -> Config:
        return super()._current_arguments() | {"name": self.name}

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
        state |= dict.fromkeys((self._cache_names - self._cache_dicts) & state.keys())
        return state | {"_arguments": getattr(self, "_arguments", {})}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._arguments = vars(self).pop("_arguments")
        self._applications = WeakValueDictionary()


def _required_arguments(cls: type) -> set[str]:
    parameters = inspect.signature(cls).parameters.values()
    return {p.name for p in parameters if p.default is p.empty}


def _next_name(class_name: str) -> str:
    base = snake_case(class_name)
    count = next(_name_counters[base])
    return f"{base}_{count}" if count else base


def _marking_built(build: Callable[[Any, Any], None]) -> Callable[..., None]:
    @functools.wraps(build)
    def build_and_mark(self: Wired, input_shape: Any) -> None:
        build(self, input_shape)
        self.built, self._input_shape = True, input_shape

    return build_and_mark
