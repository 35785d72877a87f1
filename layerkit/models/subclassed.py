"""What differs for a subclass of `Model`, above all for one that is no graph but defines `call`."""

import inspect
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, Self, TypeVar

from layerkit.core import trees
from layerkit.core.config import Config, custom_object_scope, deserialize, serialize, sharing
from layerkit.core.errors import NotBuiltError
from layerkit.core.members import members
from layerkit.core.parameter import Parameter
from layerkit.core.sandbox import is_recording, on_originals
from layerkit.graph.topology import Topology, rebuild
from layerkit.layers import Layer
from layerkit.layers.base.symbolic import Application, is_tensor, tensors_of
from layerkit.losses import Loss
from layerkit.models import ends
from layerkit.models.network import Network

T = TypeVar("T")

# Attributes that lead to layers, weights or metrics, but not as their owner.
_BOOKKEEPING = {
    *("topology", "recipe", "history", "_ends", "_graph", "_pass", "_stack", "_final_loss"),
    *("_objective", "_predictor", "_saved_run", "_compiled", "_compile_arguments"),
}
# Further attributes that the model sets, and that its classes do not declare.
_TAKEN = _BOOKKEEPING | {"name", "built", "past", "shuffler", "_weights", "_counters", "_dtype"}


class Subclassed(Network):
    """Without inputs and outputs, it is a plain layer, around which `ends.py` puts a graph."""

    _signature: Config | None = None  # of the first argument that `call` was given

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Only for users' classes, since it slows every assignment.
        if not _is_built_in(cls) and cls.__setattr__ is object.__setattr__:
            cls.__setattr__ = _refusing_clashes(cls)  # type: ignore[method-assign]

    def _start(self, inputs: Any, outputs: Any) -> None:
        self._is_graph = inputs is not None or outputs is not None
        if self._is_graph:
            super()._start(inputs, outputs)
        elif _is_built_in(type(self)):
            raise TypeError("A model needs `inputs` and `outputs`, or a subclass with `call`.")
        else:
            self._set_ends(None)

    def _set_topology(self, topology: Topology | None) -> None:
        if self._has_own_forward():
            raise TypeError(
                f"{type(self).__name__} is a graph of layers, so its `call` or `forward` would be "
                "ignored. Subclass lk.Model without inputs and outputs, and hold the graph in it."
            )
        super()._set_topology(topology)

    def _has_own_forward(self) -> bool:
        return inspect.unwrap(type(self).forward) is not inspect.unwrap(Network.forward)

    def require_topology(self) -> Topology:
        if self._ends or self._is_graph:
            return super().require_topology()
        if not self._has_own_forward():
            raise NotBuiltError(
                f"{type(self).__name__} must define `call` or, to train or evaluate without it, "
                "`train_step` and `test_step`."
            )
        if self._signature is None and self.built and not self._other_shapes:
            self._signature = ends.signature_of(tensors_of(self._input_shape))
        if self._signature is None:
            raise NotBuiltError(f"'{self.name}' is not built yet. Call `build`, or give it data.")
        self._set_ends(topology := ends.around(self, self._signature))
        self.input_columns, self.target_columns = self._signature.get("columns", (None, None))
        return topology

    def _saved_signature(self) -> Config | None:
        if self._ends and self._signature:
            return self._signature | {"columns": [self.input_columns, self.target_columns]}
        return self._signature

    def build(self, input_shape: Any) -> None:
        """Make the weights, for inputs of this shape."""
        # Where a subclass calls this from its own `build`, its layers may not exist yet.
        if not self.built and type(self).build is Subclassed.build:
            self.built, self._input_shape = True, input_shape
            self.require_topology()

    def ensure_built(self, input_shape: Any, **other_shapes: Any) -> None:
        is_first = not self.built and not self._is_graph
        if is_first and type(self).build is Subclassed.build:  # the call will build its layers
            self.built, self._input_shape = True, input_shape
        super().ensure_built(input_shape, **other_shapes)
        if is_first and self._dtype:
            self._convert(self._dtype)

    def _set_dtype(self, dtype: str) -> None:
        if self._is_graph:
            return super()._set_dtype(dtype)
        Layer._set_dtype(self, dtype)
        self._signature = self._saved_signature()
        self._set_ends(None)

    def _connect(self, application: Application) -> Any:
        return (Network if self._is_graph else Layer)._connect(self, application)

    def _results(self, args: Any, options: Any) -> Any:
        return (Network if self._is_graph else Layer)._results(self, args, options)

    @property
    def layers(self) -> list[Layer]:
        """A graph's layers or, for a model with `call`, those that it holds."""
        return super().layers if self._is_graph else self.sublayers()

    def _holds_parts(self) -> bool:
        """Whether the layers and the weights in its attributes are its own."""
        return not self._is_graph

    def sublayers(self) -> list[Layer]:
        held = self._members(Layer) if self._holds_parts() else []
        found = dict.fromkeys([*(self.layers if self._is_graph else ()), *held])
        return [layer for layer in found if not isinstance(layer, Loss)]

    @on_originals
    def own_weights(self) -> list[Parameter]:
        return super().own_weights() if self._holds_parts() else list(self._weights)

    def _members(self, kind: type[T]) -> list[T]:
        attributes = {name: value for name, value in vars(self).items() if name not in _BOOKKEEPING}
        return members(SimpleNamespace(**attributes), kind)

    def get_config(self) -> Config:
        if not self._is_graph:
            return Layer.get_config(self)
        if not self._holds_parts():
            return super().get_config()
        # Only its constructor can make the other parts again.
        given = self._current_arguments()
        plain = {name: value for name, value in given.items() if not _holds_tensors(value)}
        with sharing():
            more = {"arguments": serialize(plain), "takes_ends": len(plain) < len(given)}
            return super().get_config() | more

    @classmethod
    def from_config(cls, config: Config, custom_objects: Mapping[str, Any] | None = None) -> Self:
        """Make a model with the same architecture, and new weights."""
        if not config.keys() >= {"inputs", "layers"}:
            with custom_object_scope(custom_objects):
                return super(Network, cls).from_config(config)
        if "takes_ends" not in config:
            return super().from_config(config, custom_objects)
        structure = deserialize(config, custom_objects)
        given, is_chain = structure["arguments"], "nodes" not in structure
        if structure["takes_ends"] and not is_chain:
            given |= zip(("inputs", "outputs"), rebuild(structure), strict=True)
        model = cls(**given)
        if is_chain:  # to which layers may have been added since
            model._set_structure(structure)
        model.name, model._trainable = structure["name"], structure["trainable"]
        return model

    def __getstate__(self) -> dict[str, Any]:
        if not self._is_graph:
            loose = {"_ends": None, "_graph": None, "_signature": self._saved_signature()}
            return Layer.__getstate__(self) | loose
        given = getattr(self, "_arguments", {}) if self._holds_parts() else {}
        # Tensors cannot be pickled, so a loose one stands for each.
        arguments = {
            k: (tensors_of(()), None) if _holds_tensors(v) else v for k, v in given.items()
        }
        return super().__getstate__() | {"_arguments": arguments}

    def __setstate__(self, state: dict[str, Any]) -> None:
        (Network if "_structure" in state else Layer).__setstate__(self, state)


def _is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("layerkit.")


def _refusing_clashes(cls: Any) -> Callable[..., None]:
    taken = _TAKEN.union(*(vars(base) for base in cls.__mro__ if _is_built_in(base)))

    def assign(self: Any, name: str, value: Any) -> None:
        if not is_recording() and name in taken and _holds_layers(value):
            raise AttributeError(
                f"{type(self).__name__} cannot keep a layer in `{name}`, which lk.Model uses "
                "itself. Give the attribute another name."
            )
        super(cls, self).__setattr__(name, value)

    return assign


def _holds_layers(value: Any) -> bool:
    items = list(value.values()) if isinstance(value, dict) else value
    items = items if isinstance(items, list | tuple) else [items]
    return any(isinstance(item, Layer) and not isinstance(item, Loss) for item in items)


def _holds_tensors(value: Any) -> bool:
    return any(map(is_tensor, trees.leaves(value)))
