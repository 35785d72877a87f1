"""A graph of layers that is itself a layer. `Model` adds training to it."""

from collections.abc import Callable, Mapping
from typing import Any, Self

from numpy.typing import DTypeLike

from layerkit.core.config import Config, deserialize, serialize, sharing
from layerkit.core.errors import NotBuiltError
from layerkit.core.parameter import Parameter
from layerkit.graph.graph import Graph
from layerkit.graph.topology import Topology, in_order, rebuild
from layerkit.layers import Layer
from layerkit.layers.base import restoring
from layerkit.layers.base.symbolic import Application, Shape, Tensor, listed, only_or_all
from layerkit.layers.base.weights import float_dtype
from layerkit.losses import Loss
from layerkit.models import summary


class Network(Layer):
    """The layers between some symbolic inputs and outputs.

    Args:
        dtype: "float32" or "float64". By default, float64 only if an input or a layer is.
    """

    _cache_names = frozenset({"_pass"})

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
        if inputs is None and outputs is None:
            raise TypeError(
                "A model needs `inputs` and `outputs`: layerkit has no models that define `call`. "
                "Call the layers on lk.Input(shape), and pass both ends to lk.Model."
            )
        self._set_topology(Topology(inputs, outputs))

    def _set_topology(self, topology: Topology | None) -> None:
        self.topology, self.built = topology, topology is not None
        if topology is None:
            return
        for layer in topology.layers:
            if isinstance(layer, Loss):
                raise ValueError(f"The loss '{layer.name}' can only end a Sequential model.")
        if self._dtype is None and any(layer.dtype == "float64" for layer in topology.layers):
            self._dtype = "float64"
        for layer in topology.layers:
            layer._convert(self.dtype)
        self.graph = Graph(topology, self.dtype)

    def require_topology(self) -> Topology:
        """Return the topology, or say how to get one."""
        if self.topology is None:
            raise NotBuiltError(
                f"'{self.name}' is not built yet. Start it with lk.Input(shape), call "
                "build((None, *shape)), or give it data."
            )
        return self.topology

    def _set_dtype(self, dtype: str) -> None:
        super()._set_dtype(dtype)
        self._set_topology(self.topology)

    @property
    def layers(self) -> list[Layer]:
        return list(self.require_topology().layers)

    def sublayers(self) -> list[Layer]:
        return self.layers

    def own_weights(self) -> list[Parameter]:
        return list(self._weights)  # a search would also find the optimizer's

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
        found = [tensor.known_columns() for tensor in self.inputs] if self.topology else []
        return found if any(found) else None

    @input_columns.setter
    def input_columns(self, columns: list[list[str] | None] | None) -> None:
        tensors = self.inputs if self.topology else []
        for tensor, names in zip(tensors, columns or [None] * len(tensors), strict=True):
            tensor.name_columns(names)

    @property
    def target_columns(self) -> list[list[str] | None] | None:
        """For each output, the columns of the data frame of targets that it was trained on."""
        found = [tensor.target_columns for tensor in self.outputs] if self.topology else []
        return found if any(found) else None

    @target_columns.setter
    def target_columns(self, columns: list[list[str] | None] | None) -> None:
        tensors = self.outputs if self.topology else []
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
        self._pass = self.graph.forward(inputs, training)
        return topology.outputs.pack([self._pass.values[output] for output in self.graph.outputs])

    def backward(self, dy: Any) -> Any:
        topology, graph = self.require_topology(), self.graph
        gradients = graph.at_outputs(in_order(dy, topology.outputs.names, "dy"))
        return topology.inputs.pack(graph.input_gradients(self._pass, gradients))

    def nest(self, inputs: Any, training: bool | None) -> Any:
        """Apply this whole graph to symbolic tensors, as one layer of another."""
        if isinstance(inputs, Mapping):
            inputs = in_order(inputs, self.require_topology().inputs.names, "The input")
        items = listed(inputs)
        application = Application(self, items, len(items) > 1, training)
        self._connect(application)
        return self.require_topology().outputs.pack(application.outputs)

    def _output_shapes(self, input_shape: Any) -> list[Shape]:
        if budget := restoring.BUDGET.get():
            budget.admit_call(self, input_shape)
        given = input_shape if isinstance(input_shape, list) else [input_shape]
        expected = [tensor.shape for tensor in self.inputs]
        if len(given) != len(expected) or not all(map(_fits, given, expected)):
            raise ValueError(
                f"'{self.name}' takes input of shape {only_or_all(expected)}, not {input_shape}."
            )
        if given == expected:
            return [tensor.shape for tensor in self.outputs]
        shapes = dict(zip(self.inputs, given, strict=True))
        for application in self.require_topology().applications:
            sources = [shapes[tensor] for tensor in application.inputs]
            results = application.layer._output_shapes(
                sources if application.takes_list else sources[0]
            )
            shapes.update(zip(application.outputs, results, strict=True))
        return [shapes[tensor] for tensor in self.outputs]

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
        return {"name": self.name, "trainable": self.trainable, "dtype": self._dtype} | structure

    @classmethod
    def from_config(cls, config: Config, custom_objects: Mapping[str, Any] | None = None) -> Self:
        """Make a model with the same architecture, and new weights."""
        structure = deserialize(config, custom_objects)
        network = cls.__new__(cls)
        Layer.__init__(network, name=structure["name"], trainable=structure["trainable"])
        network._dtype = structure["dtype"] and float_dtype(structure["dtype"])
        network._set_structure(structure)
        return network

    def __repr__(self) -> str:
        state = "not built"
        if self.built:
            state = f"{self.input_shape} to {self.output_shape}, {self.count_params():,} weights"
        count = f"{len(self.layers)} layer" + "s" * (len(self.layers) != 1)
        return f"<{type(self).__name__} '{self.name}': {count}, {state}>"

    def __getstate__(self) -> dict[str, Any]:
        # Tensors link to each other in a chain as long as the model, too deep for pickle.
        dropped: Config = {"topology": None, "graph": None, "_arguments": {}}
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
