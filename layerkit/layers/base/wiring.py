"""The part of a layer that is built, called, joined to others and described."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Self
from weakref import WeakValueDictionary

from numpy.typing import DTypeLike

from layerkit.core import trees
from layerkit.core.config import Config, snake_case
from layerkit.core.parameter import Parameter
from layerkit.core.precision import MIXED
from layerkit.core.sandbox import is_recording, trusted
from layerkit.layers.base import calling, mask_table, probing, restoring, wrapping
from layerkit.layers.base.symbolic import Application, is_tensor, only_or_all, tensors_of
from layerkit.layers.base.tape import TAPE, Call, current_tape
from layerkit.layers.base.weights import Weighted, float_dtype
from layerkit.program.eager import entering
from layerkit.program.scope import unfollowed

_name_counters: defaultdict[str, itertools.count[int]] = defaultdict(itertools.count)
_serial_numbers = itertools.count()


class Wired(Weighted):
    # Slots, so that `vars()` shows only what the layer computes with.
    __slots__ = ("_applications", "_last_added", "_last_call")
    _applications: WeakValueDictionary[int, Application]  # weak, so that dropped models are freed

    _last_call: Call
    build: Callable[..., None]
    forward: Callable[..., Any]
    call: Callable[..., Any]
    index_limit: int | None = None  # set by a layer whose input is row numbers of a table

    _cache_names: frozenset[str] = frozenset()  # `probing` finds these three
    _cache_dicts: frozenset[str] = frozenset()
    _state_names: frozenset[str] = frozenset()
    _input_shape: Any = None
    _other_shapes: dict[str, Any]
    _composes = False  # whether `forward` only calls other layers, so that a tape can look inside
    supports_masking = False  # whether its output has the mask of its input
    _has_mask_rule = False  # whether it overrides `compute_mask`
    _makes_masks = False  # whether to ask `compute_mask` even if no input has a mask
    _needs_mask = True  # whether a lost mask is an error, if it takes one
    _holds_mask_maker = False  # whether masks may start inside it
    _fixed_arguments = 0  # how many of the first arrays `backward` returns no gradient for

    def __init__(
        self,
        *,
        name: str | None = None,
        trainable: bool = True,
        dtype: DTypeLike | None = None,
        input_shape: Sequence[int | None] | None = None,
        input_dim: int | None = None,
    ) -> None:
        super().__init__(name or next_name(type(self).__name__), trainable, dtype)
        self._declared_shape = (input_dim,) if input_dim else input_shape
        self.built, self._other_shapes = False, {}
        if not is_recording():
            self._applications, self._serial_number = WeakValueDictionary(), next(_serial_numbers)
            # Again, since a notebook may assign methods to a finished class.
            wrapping.wrap_methods(type(self), Wired)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        owner = next((each for each in cls.__mro__ if "compute_mask" in vars(each)), Wired)
        cls._has_mask_rule = owner is not Wired
        if not owner.__module__.startswith("layerkit."):
            cls._makes_masks = True
        if "build" in vars(cls):
            cls.build = _marking_built(cls.build)
        wrapping.wrap_methods(cls, Wired)

    def __call__(self, *args: Any, **options: Any) -> Any:
        """Connect the layer to symbolic tensors, or run it on arrays. Builds it if need be."""
        self.require_initialized()
        by_call = wrapping.defines_call(self)
        method = self.call if by_call else self.forward
        given = calling.sorted_out(self.name, method, args, options)
        args, options = mask_table.hand_over(given, entering(given, False))
        training = options.pop("training", None)
        if any(map(is_tensor, trees.leaves((args, options)))):
            first = list(args[0]) if isinstance(args[0], tuple) and not by_call else args[0]
            return self._connect(Application(self, (first, *args[1:]), options, training))
        dtype = self.dtype if self.index_limit is None else None
        x = calling.as_arrays(args[0], dtype, by_call or self._composes)
        args = mask_table.hand_over(args[0], x), *args[1:]
        self._build_for(args, options)
        if training is None and (tape := current_tape()):
            training = tape.training
        if training is not None or not by_call:  # otherwise `call` has its own default
            options["training"] = bool(training)
        return self.forward(*args, **options)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        """Return the output's mask, given the first argument and its mask. None is no mask."""
        return mask if self.supports_masking else None

    def _build_for(self, args: Any, options: Any) -> None:
        if not self.built:
            method = self.call if wrapping.defines_call(self) else self.forward
            (shape,), others = calling.shapes_for(self.build, method, args, options)
            self.ensure_built(shape, **others)

    def ensure_built(self, input_shape: Any, **other_shapes: Any) -> None:
        """Call `build`, unless that has been done."""
        self.require_initialized()
        if not self.built:
            _apart(self.build, input_shape, **other_shapes)
            if self._dtype == "float64":  # and so are the layers that it has just made
                _apart(self._convert, self._dtype)

    def require_initialized(self) -> None:
        """Refuse a subclass whose constructor skipped this one."""
        if not hasattr(self, "_trainable"):
            raise TypeError(f"{type(self).__name__}.__init__ must call super().__init__().")

    def _connect(self, application: Application) -> Any:
        args, options = trees.filled(application.form, application.inputs)
        values = [leaf for leaf in trees.leaves(application.form) if hasattr(leaf, "shape")]
        if any(isinstance(value, Parameter) for value in values):
            raise TypeError(
                f"'{self.name}' was given a weight beside a symbolic tensor, so no layer would "
                "hold it. Compute with it in a Layer of your own."
            )
        if values and wrapping.own_backward(self):
            raise TypeError(f"'{self.name}' was given a mixture of symbolic tensors and values.")
        if any(tensor.dtype == "float64" for tensor in application.inputs):
            for member in self.family():
                if not member.built:
                    member._dtype = member._dtype or "float64"
        self._build_for(args, options)
        results = self._results(args, options)
        application.outputs = trees.split(results, is_tensor)[1]
        for tensor in application.outputs:
            tensor.application = application
        self._applications[next(_serial_numbers)] = application
        return results

    def compute_output_shape(self, input_shape: Any) -> Any:
        """Return the shape of the output, which is found by trying `forward` on a copy."""
        self.ensure_built(input_shape)
        return trees.mapped(
            lambda t: getattr(t, "shape", None), self._results((tensors_of(input_shape),), {})
        )

    def _results(self, args: Any, options: Any) -> Any:
        """Return new tensors for what `forward` gives, where its arguments hold tensors."""
        if budget := restoring.BUDGET.get():
            budget.admit_call(self, args, options)
        return probing.results(self, args, options)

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
        dtype = self._dtype and self.dtype_policy.name
        return super().get_config() | {"trainable": self.trainable, "dtype": dtype}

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
        if dtype := common.get("dtype"):
            layer._convert("float32" if dtype == MIXED else float_dtype(dtype))
            layer._take_dtype(dtype)
            layer._share_policy(layer.family())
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


@trusted
def _apart(build: Callable[..., None], /, *args: Any, **options: Any) -> None:
    """Building is no part of the pass that asks for it."""
    token = TAPE.set(None)
    try:
        with unfollowed():
            build(*args, **options)
    finally:
        TAPE.reset(token)


@trusted
def next_name(class_name: str) -> str:
    base = snake_case(class_name)
    count = 0 if is_recording() else next(_name_counters[base])
    return f"{base}_{count}" if count else base


def _marking_built(build: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(build)
    def build_and_mark(self: Wired, input_shape: Any, **other_shapes: Any) -> None:
        build(self, input_shape, **other_shapes)
        self.built, self._input_shape, self._other_shapes = True, input_shape, other_shapes
        if any(each._makes_masks for each in self.family() if each is not self):
            self._holds_mask_maker = True

    return build_and_mark
