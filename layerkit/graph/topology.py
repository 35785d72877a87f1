"""Which layers lie between some inputs and some outputs, and in what order."""

import itertools
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

from layerkit.core import trees
from layerkit.core.trees import HOLE
from layerkit.layers import RNN, Input, InputLayer, Layer
from layerkit.layers.base.symbolic import Application, Tensor, listed


class Ports:
    """A model's inputs or its outputs: one tensor, a list of them, or a dict."""

    def __init__(self, tensors: Any, what: str) -> None:
        self.keys = list(tensors) if isinstance(tensors, Mapping) else None
        self.tensors: list[Tensor] = listed(tensors)
        if not self.tensors or not all(isinstance(tensor, Tensor) for tensor in self.tensors):
            raise TypeError(
                f"`{what}` must be symbolic tensors, from lk.Input or from calling layers on one, "
                f"not {tensors!r}."
            )
        self.is_ordered = isinstance(tensors, OrderedDict)
        self.names: list[str] = self.keys or _numbered([tensor.name for tensor in self.tensors])

    def as_keras_lists(self, items: list[Tensor]) -> list[Tensor]:
        """Reorder one item for each tensor as Keras does, which sorts a plain dict by its keys."""
        if not self.keys or self.is_ordered:
            return items
        by_key = dict(zip(self.keys, items, strict=True))
        return [by_key[key] for key in sorted(self.keys)]

    def pack(self, items: list[Any]) -> Any:
        """Arrange one item for each tensor as the tensors were given."""
        if self.keys:
            return dict(zip(self.keys, items, strict=True))
        return items[0] if len(items) == 1 else items


Arrangement = Callable[[Ports, list[Tensor]], list[Tensor]]


def as_given(ports: Ports, items: list[Tensor]) -> list[Tensor]:
    return items


def in_order(items: Any, names: list[str], what: str) -> list[Any]:
    """Return one item for each name, from a dict, a list or, for one name, the item itself."""
    if isinstance(items, Mapping):
        if items.keys() != set(names):
            raise ValueError(f"{what} has the keys {list(items)}, but the model's are {names}.")
        return [items[name] for name in names]
    if len(names) == 1:
        return [items]
    if not isinstance(items, list | tuple) or len(items) != len(names):
        raise ValueError(f"{what} must be a list or a dict with one item for each of {names}.")
    return list(items)


class Topology:
    """The applications of layers that lead from the inputs to the outputs.

    Attributes:
        applications: Each comes after the applications that feed it.
        layers: In Keras's order, which is also the order of the weights.
    """

    def __init__(self, inputs: Any, outputs: Any) -> None:
        self.inputs, self.outputs = Ports(inputs, "inputs"), Ports(outputs, "outputs")
        self._given = set(self.inputs.tensors)
        if len(self._given) < len(self.inputs.tensors):
            raise ValueError("The same tensor occurs twice in `inputs`.")
        self.applications, _ = self._search(as_given)
        self.layers = self.layers_in_order(Ports.as_keras_lists)
        for name, count in Counter(layer.name for layer in self.layers).items():
            if count > 1:
                raise ValueError(f"{count} layers are named '{name}'. Give each its own name.")
        self._size_stateful_layers()

    def _size_stateful_layers(self) -> None:
        """Tell them the batch size, if an input has one."""
        sizes = {size for tensor in self.inputs.tensors if (size := _batch_size(tensor))}
        if len(sizes) > 1:
            raise ValueError(f"The inputs have different batch sizes: {sorted(sizes)}.")
        for size in sizes:
            for member in (member for layer in self.layers for member in layer.family()):
                if isinstance(member, RNN) and member.stateful:
                    member.keep_states_for(size)

    def _search(self, arrange: Arrangement) -> tuple[list[Application], list[Layer]]:
        """Walk depth first from the outputs, with a stack, so that depth has no limit."""
        finished: list[Application] = []
        seen: set[Application] = set()
        discovered: list[Layer] = []
        pending: list[Tensor | Application] = [*arrange(self.outputs, self.outputs.tensors)[::-1]]
        while pending:
            item = pending.pop()
            if isinstance(item, Application):
                finished.append(item)
            elif item in self._given:
                discovered += (
                    [item.application.layer]
                    if isinstance(item.application.layer, InputLayer)
                    else []
                )
            elif isinstance(item.application.layer, InputLayer):
                raise ValueError(f"The outputs depend on '{item.name}', which is not in `inputs`.")
            elif item.application not in seen:
                seen.add(item.application)
                discovered.append(item.application.layer)
                inner, sources = (
                    getattr(item.application.layer, "topology", None),
                    item.application.inputs,
                )
                sources = arrange(inner.inputs, sources) if isinstance(inner, Topology) else sources
                pending += [item.application, *reversed(sources)]
        return finished, list(dict.fromkeys(discovered))

    def layers_in_order(self, arrange: Arrangement) -> list[Layer]:
        """Return the layers farthest from the outputs first. `arrange` decides the ties."""
        applications, discovered = self._search(arrange)
        distance: dict[Application | Layer, int] = {}
        for application in reversed(applications):
            steps = distance[application.layer] = max(
                distance.get(application, 0), distance.get(application.layer, 0)
            )
            for tensor in application.inputs:
                source = (
                    tensor.application if tensor.application.inputs else tensor.application.layer
                )
                distance[source] = max(distance.get(source, 0), steps + 1)
        return sorted(discovered, key=lambda layer: -distance.get(layer, 0))

    def describe(self) -> dict[str, Any]:
        """Return the layers, and plain data from which `rebuild` connects them again.

        Tensors are numbered: the inputs first, and then the outputs of each application.
        """
        layers = [layer for layer in self.layers if not isinstance(layer, InputLayer)]
        position = {layer: index for index, layer in enumerate(layers)}
        tensors = self.inputs.tensors + [
            t for application in self.applications for t in application.outputs
        ]
        number = {tensor: index for index, tensor in enumerate(tensors)}
        return {
            "inputs": [
                {"shape": list(tensor.shape[1:]), "dtype": tensor.dtype, "name": tensor.name}
                | ({"batch_size": size} if (size := _batch_size(tensor)) else {})
                for tensor in self.inputs.tensors
            ],
            "input_keys": self.inputs.keys,
            "layers": layers,
            "nodes": [
                {
                    "layer": position[application.layer],
                    "inputs": [number[tensor] for tensor in application.inputs],
                    "takes_list": isinstance(application.form[0][0], list),
                    "training": application.training,
                }
                | ({} if _is_plain(application) else {"arguments": application.form})
                for application in self.applications
            ],
            "outputs": [number[tensor] for tensor in self.outputs.tensors],
            "output_keys": self.outputs.keys,
            "ordered_dicts": [self.inputs.is_ordered, self.outputs.is_ordered],
        }


def rebuild(description: Mapping[str, Any]) -> tuple[Any, ...]:
    """Connect the layers as `Topology.describe` says, and return the inputs and the outputs."""
    inputs = [Input(**arguments) for arguments in description["inputs"]]
    tensors = list(inputs)
    for entry in description["nodes"]:
        sources = [tensors[index] for index in entry["inputs"]]
        plain: Any = ([HOLE] * len(sources) if entry["takes_list"] else HOLE,), {}
        args, options = trees.filled(entry.get("arguments", plain), sources)
        layer = description["layers"][entry["layer"]]
        application = Application(layer, args, options, entry["training"])
        application.layer._connect(application)
        tensors += application.outputs
    outputs = [tensors[index] for index in description["outputs"]]
    kinds = [OrderedDict if flag else dict for flag in description.get("ordered_dicts", (0, 0))]
    keys = description["input_keys"], description["output_keys"]
    return tuple(map(_keyed, kinds, keys, (inputs, outputs)))


def _batch_size(tensor: Tensor) -> int | None:
    layer = tensor.application.layer
    return layer.batch_size if isinstance(layer, InputLayer) else None


def _is_plain(application: Application) -> bool:
    """Whether the layer was given one tensor, or one list of them, and nothing else."""
    (first, *others), options = application.form
    items = first if type(first) is list else [first]
    return not others and not options and all(item is HOLE for item in items)


def _keyed(kind: type, keys: list[str] | None, tensors: list[Tensor]) -> Any:
    return kind(zip(keys, tensors, strict=True)) if keys else tensors


def _numbered(names: list[str]) -> list[str]:
    """Tell apart the outputs that come from one layer."""
    counters = {name: itertools.count() for name in names}
    repeats = [next(counters[name]) for name in names]
    return [f"{name}_{n}" if n else name for name, n in zip(names, repeats, strict=True)]
