"""A graph of layers that is itself a layer. `Model` adds training to it."""

from collections.abc import Callable, Mapping
from typing import Any, Self

from numpy.typing import DTypeLike

from layerkit.core import checks, trees
from layerkit.core.config import Config, deserialize, serialize, sharing
from layerkit.core.errors import NotBuiltError
from layerkit.graph.graph import Graph
from layerkit.graph.topology import Topology, in_order, rebuild
from layerkit.layers import Layer
from layerkit.layers.base import mask_table, restoring
from layerkit.layers.base.calling import as_arrays
from layerkit.layers.base.symbolic import (
    Application,
    Shape,
    Tensor,
    is_several,
    is_tensor,
    listed,
    only_or_all,
)
from layerkit.layers.base.tape import current_tape
from layerkit.losses import Loss
from layerkit.models import summary


class Network(Layer):
    """The layers between some symbolic inputs and outputs.

    Args:
        dtype: "float32" or "float64". By default, float64 only if an input or a layer is.
    """

    _cache_names = frozenset({"_pass"})
    _untracked = frozenset(
        {"inputs", "outputs", "layers", "metrics", "losses", "loss", "optimizer"}
    )
    _composes = True
    _is_graph = True
    _ends: Topology | None = None  # what `fit` and `predict` run, which is usually `topology`

    def __init__(
        self,
        inputs: Any = None,
        outputs: Any = None,
        name: str | None = None,
        trainable: bool = True,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        self.topology: Topology | None = None
        self._start(inputs, outputs)
        if not trainable:
            self.trainable = False

    def _start(self, inputs: Any, outputs: Any) -> None:
        self._set_topology(Topology(inputs, outputs))

    def _set_topology(self, topology: Topology | None) -> None:
        self.topology, self.built = topology, topology is not None
        if topology is None:
            return self._set_ends(None)
        for layer in topology.layers:
            if isinstance(layer, Loss):
                raise ValueError(f"The loss '{layer.name}' can only end a Sequential model.")
        if self._dtype is None and any(layer.dtype == "float64" for layer in topology.layers):
            self._dtype = "float64"
        for layer in topology.layers:
            layer._convert(self.dtype)
            self._share_policy(layer.family() if self._dtype == "float32" else ())
        self._set_ends(topology)

    def _set_ends(self, topology: Topology | None) -> None:
        self._ends = topology
        if topology:
            self._graph = Graph(topology, self.dtype)

    def require_topology(self) -> Topology:
        """Return the inputs and the outputs with what lies between, or say how to get them."""
        if self._ends is None:
            raise NotBuiltError(
                f"'{self.name}' is not built yet. Start it with lk.Input(shape), call "
                "build((None, *shape)), or give it data."
            )
        return self._ends

    def _set_dtype(self, dtype: str) -> None:
        super()._set_dtype(dtype)
        self._set_topology(self.topology)

    @property
    def layers(self) -> list[Layer]:
        return list(self.require_topology().layers)

    def get_layer(self, name: str | None = None, index: int | None = None) -> Layer:
        """Return a layer by its name or by its position in `layers`."""
        if (name is None) == (index is None):
            raise ValueError("Give either `name` or `index`.")
        layers = self.layers
        if index is not None and -len(layers) <= index < len(layers):
            return layers[index]
        for layer in layers:
            if layer.name == name:
                return layer
        names = [layer.name for layer in layers]
        raise ValueError(f"There is no layer {name or index!r}. The layers are {names}.")

    @property
    def inputs(self) -> list[Tensor]:
        return list(self.require_topology().inputs.tensors)

    @property
    def outputs(self) -> list[Tensor]:
        return list(self.require_topology().outputs.tensors)

    @property
    def input(self) -> Any:
        return self.require_topology().inputs.pack(self.inputs)

    @property
    def output(self) -> Any:
        return self.require_topology().outputs.pack(self.outputs)

    @property
    def input_shape(self) -> Any:
        return self.require_topology().inputs.pack([tensor.shape for tensor in self.inputs])

    @property
    def output_shape(self) -> Any:
        return self.require_topology().outputs.pack([tensor.shape for tensor in self.outputs])

    @property
    def input_columns(self) -> list[list[str] | None] | None:
        """For each input, the columns of the data frame it was trained on, here or elsewhere."""
        found = [tensor.known_columns() for tensor in self.inputs] if self._ends else []
        return found if any(found) else None

    @input_columns.setter
    def input_columns(self, columns: list[list[str] | None] | None) -> None:
        tensors = self.inputs if self._ends or columns else []
        for tensor, names in zip(tensors, columns or [None] * len(tensors), strict=True):
            tensor.name_columns(names)

    @property
    def target_columns(self) -> list[list[str] | None] | None:
        """For each output, the columns of the data frame of targets that it was trained on."""
        found = [tensor.target_columns for tensor in self.outputs] if self._ends else []
        return found if any(found) else None

    @target_columns.setter
    def target_columns(self, columns: list[list[str] | None] | None) -> None:
        tensors = self.outputs if self._ends or columns else []
        for tensor, names in zip(tensors, columns or [None] * len(tensors), strict=True):
            tensor.target_columns = names

    def _connect(self, application: Application) -> Any:
        outputs = super()._connect(application)
        for outer, inner in zip(application.inputs, self.inputs, strict=True):
            if inner not in outer.inner:
                outer.inner.append(inner)
        for outer, inner in zip(application.outputs, self.outputs, strict=True):
            outer.target_columns = inner.target_columns
        return outputs

    def forward(self, x: Any, training: bool = False) -> Any:
        topology = self.require_topology()
        inputs = x if isinstance(x, list) else in_order(x, topology.inputs.names, "x")
        done = self._graph.forward(inputs, training)
        if not current_tape().follows:
            self._pass = done
        return topology.outputs.pack([done.values[output] for output in self._graph.outputs])

    def _taken(self, tensor: Tensor) -> tuple[int | None, ...]:
        """Return the shape that this input must have inside another model or layer."""
        return tensor.shape

    def _fitted(self, inputs: Any) -> Any:
        """Check the shapes of arrays that derived code passes. A last axis of 1 may be left out."""
        names, arrays = self.require_topology().inputs.names, []
        is_listed = is_several(inputs) and len(inputs) == len(names)
        items = inputs if is_listed else in_order(inputs, names, "x")
        for item, tensor in zip(items, self.inputs, strict=True):
            array = as_arrays(item, None, True)
            if not array.ndim or not (shape := checks.fit_shape(array.shape, self._taken(tensor))):
                raise ValueError(f"'{self.name}' takes {tensor.shape}, but got {array.shape}.")
            array = array if shape == array.shape else array.reshape(shape)
            arrays.append(mask_table.hand_over(item, array))
        return only_or_all(arrays)

    def backward(self, dy: Any) -> Any:
        topology, graph = self.require_topology(), self._graph
        gradients = graph.at_outputs(in_order(dy, topology.outputs.names, "dy"))
        return topology.inputs.pack(graph.input_gradients(self._pass, gradients))

    def nest(self, inputs: Any, training: bool | None) -> Any:
        """Apply this whole graph to symbolic tensors, as one layer of another."""
        if isinstance(inputs, Mapping):
            inputs = in_order(inputs, self.require_topology().inputs.names, "The input")
        items = listed(inputs)
        application = Application(self, (only_or_all(items),), None, training)
        self._connect(application)
        return self.require_topology().outputs.pack(application.outputs)

    def _results(self, args: Any, options: Any) -> Any:
        if budget := restoring.BUDGET.get():
            budget.admit_call(self, args, options)
        tensors, topology = trees.leaves(args), self.require_topology()
        given, expected = ([tensor.shape for tensor in each] for each in (tensors, self.inputs))
        taken = map(self._taken, self.inputs)
        if len(given) != len(expected) or not all(map(_fits, given, taken)):
            raise ValueError(
                f"'{self.name}' takes input of shape {only_or_all(expected)}, not "
                f"{only_or_all(given)}."
            )
        found = {
            own: Tensor(shape, own.dtype) for own, shape in zip(self.inputs, given, strict=True)
        }
        for each in topology.applications if given != expected else ():
            results = each.layer._results(*trees.filled(each.form, map(found.get, each.inputs)))
            found.update(zip(each.outputs, trees.split(results, is_tensor)[1], strict=True))
        floats = self._graph.float_outputs
        dtypes = [self.dtype if n in floats else None for n in self._graph.outputs]
        pairs = zip(self.outputs, dtypes, strict=True)
        return only_or_all([Tensor(found.get(t, t).shape, dtype or t.dtype) for t, dtype in pairs])

    def summary(
        self,
        *,
        print_fn: Callable[[str], object] = print,
        expand_nested: bool = False,
        show_trainable: bool = False,
    ) -> None:
        """Print each layer with its output shape, its number of weights, and what feeds it."""
        for line in summary.lines(self, expand_nested, show_trainable):
            print_fn(line)

    def _structure(self) -> dict[str, Any]:
        """Return the layers, and plain data that says how they are joined."""
        return self.require_topology().describe()

    def _set_structure(self, structure: dict[str, Any]) -> None:
        self._set_topology(Topology(*rebuild(structure)))

    def get_config(self) -> Config:
        with sharing():
            structure: Config = serialize(self._structure())
        dtype = self._dtype and self.dtype_policy.name
        return {"name": self.name, "trainable": self.trainable, "dtype": dtype} | structure

    @classmethod
    def from_config(cls, config: Config, custom_objects: Mapping[str, Any] | None = None) -> Self:
        """Make a model with the same architecture, and new weights."""
        structure = deserialize(config, custom_objects)
        network = cls.__new__(cls)
        Layer.__init__(network, name=structure["name"], trainable=structure["trainable"])
        network._take_dtype(structure["dtype"])
        network._set_structure(structure)
        return network

    def __repr__(self) -> str:
        state = f"{self.count_params():,} weights" if self.built else "not built"
        if self._ends:
            state = f"{self.input_shape} to {self.output_shape}, {self.count_params():,} weights"
        count = f"{len(self.layers)} layer" + "s" * (len(self.layers) != 1)
        return f"<{type(self).__name__} '{self.name}': {count}, {state}>"

    def __getstate__(self) -> dict[str, Any]:
        # Tensors link to each other in a chain as long as the model, too deep for pickle.
        dropped = dict.fromkeys(["topology", "_ends", "_graph"])
        columns = self.input_columns, self.target_columns
        added = {"_structure": self._structure(), "_columns": columns}
        return super().__getstate__() | dropped | added

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._set_structure(vars(self).pop("_structure"))
        self.input_columns, self.target_columns = vars(self).pop("_columns")


def _fits(shape: Shape, expected: Shape) -> bool:
    return len(shape) == len(expected) and all(
        wanted in (None, size) for size, wanted in zip(shape, expected, strict=True)
    )
