"""Symbolic inputs and outputs for a model that defines `call`, so that it can be run as a graph."""

from collections.abc import Callable
from typing import Any

from layerkit.core import trees
from layerkit.core.config import Config
from layerkit.core.parameter import Array
from layerkit.graph.topology import Topology
from layerkit.layers import Input, Layer
from layerkit.layers.base.symbolic import Tensor, is_tensor


def signature_of(inputs: Any) -> Config:
    """Describe a model's argument in plain values: its nesting, shapes and dtypes."""
    form, arrays = trees.split(inputs, lambda leaf: hasattr(leaf, "shape"))
    names = [str(each.dtype) for each in arrays]
    dtypes = [None if "float" in name else name for name in names]  # None is the model's
    return {"form": form, "shapes": [list(each.shape[1:]) for each in arrays], "dtypes": dtypes}


def given(signature: Config, make: Callable[[list[Any], str | None], Any]) -> Any:
    """Return an argument that fits the signature, with `make(shape, dtype)` for each array."""
    return trees.filled(signature["form"], map(make, signature["shapes"], signature["dtypes"]))


def around(model: Layer, signature: Config) -> Topology:
    """Return a topology in which the model is the only layer."""
    inputs = given(signature, lambda shape, dtype: Input(shape, dtype=dtype or model.dtype))
    outputs = Layer.__call__(model, inputs)
    if not all(is_tensor(x) and x.shape[:1] == (None,) for x in trees.leaves(outputs)):
        raise ValueError(f"'{model.name}' must return arrays with a row for each example.")
    topology = Topology(*(x if isinstance(x, dict) else trees.leaves(x) for x in (inputs, outputs)))
    if not topology.outputs.keys:
        topology.outputs.names = [f"output_{n + 1}" for n in range(len(topology.outputs.names))]
    return topology


def widen(topology: Topology, arrays: list[Array]) -> None:
    """Let the axes in which these arrays differ have any length, if the model can take them."""
    (application,), inputs = topology.applications, topology.inputs.tensors
    tensors = [Tensor((None, *a.shape[1:]), t.dtype) for a, t in zip(arrays, inputs, strict=True)]
    results = application.layer._results(*trees.filled(application.form, tensors))
    for old, new in zip(
        inputs + topology.outputs.tensors, tensors + trees.leaves(results), strict=True
    ):
        old.shape = tuple(a if a == b else None for a, b in zip(old.shape, new.shape, strict=True))
