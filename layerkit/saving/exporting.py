"""Writing what a model predicts as an ONNX file, by tracing it as the native engine does."""

import bisect
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from layerkit.core.counters import DRAWN_BY
from layerkit.core.errors import CompileError, import_extra
from layerkit.core.parameter import Array
from layerkit.core.precision import exactly
from layerkit.engines.recording import Recording, record
from layerkit.layers.base.tape import Tape
from layerkit.layers.rnn import stateful_layers
from layerkit.models.model import Model
from layerkit.program.indexing import Shape
from layerkit.program.program import Node, UnsupportedError
from layerkit.program.tracer import Signature
from layerkit.program.tracer.stand_in import StandIn
from layerkit.saving.atomic import FilePath, replacing
from layerkit.saving.to_onnx.sizes import Lengths

if TYPE_CHECKING:
    from layerkit.saving.to_onnx.probing import General


def export_onnx(model: Model, filepath: FilePath) -> None:
    """Write a file that computes `model.predict` for any rows, and any length of a free axis.

    Raises:
        ValueError: If ONNX cannot express the model. An earlier file is then left as it is.
    """
    import_extra("onnx", "onnx")
    from layerkit.saving.to_onnx.translate import translate

    if stateful := stateful_layers([model]):
        raise ValueError(
            f"Cannot export '{model.name}': '{stateful[0].name}' is stateful, and an ONNX file "
            "keeps nothing between calls. Use `initial_state` and `return_state` instead."
        )
    topology = model.require_topology()
    inputs = topology.inputs.names
    outputs = [f"{name}_output" if name in inputs else name for name in topology.outputs.names]
    try:
        with exactly():
            program, parameters = _general_program(model)
        owners = {w: layer.name for layer in model.family() for w in layer.own_weights()}
        weights = [(f"{owners.get(p, model.name)}/{p.name}", p.value) for p in parameters]
        exported = translate(model.name, program, weights, inputs, outputs)
    except (CompileError, UnsupportedError) as error:
        raise ValueError(f"Cannot export '{model.name}': {str(error).rstrip('.')}.") from error
    with replacing(filepath) as file:
        file.write(exported.SerializeToString())


def _general_program(model: Model) -> "General":
    try:
        return _trace(model, model._graph.predict)
    except UnsupportedError as error:
        raise UnsupportedError(_blamed(model, error)) from error


def _trace(model: Model, forward: Callable[[list[Array]], list[Array]]) -> "General":
    from layerkit.saving.to_onnx.probing import BATCH, for_any_lengths

    shapes: list[list[str | int]] = [
        [BATCH, *(n or f"{name}_axis_{axis}" for axis, n in enumerate(x.shape[1:], 1))]
        for name, x in zip(model.require_topology().inputs.names, model.inputs, strict=True)
    ]
    declared = [np.dtype(x.dtype) for x in model.inputs]
    dtypes = [np.dtype(model.dtype) if dtype.kind == "f" else dtype for dtype in declared]

    def record_at(lengths: Lengths) -> Recording:
        fixed = (tuple(lengths[n] if isinstance(n, str) else n for n in shape) for shape in shapes)
        return _record(forward, list(zip(fixed, dtypes, strict=True)))

    free = [n for shape in shapes for n in shape[1:] if isinstance(n, str)]
    return for_any_lengths(record_at, free)


def _record(forward: Callable[[list[Array]], list[Array]], batch: Signature) -> Recording:
    """Record a pass in which random bits come from the runtime's own generator."""
    numbers = itertools.count()

    def draw(shape: Shape) -> Any:
        shares: Any = StandIn(Node("random", (), shape, np.dtype(np.float32), next(numbers)))
        return (shares * 2.0**32).astype(np.uint32)

    token = DRAWN_BY.set(draw)
    try:
        return record(forward, batch)
    finally:
        DRAWN_BY.reset(token)


def _blamed(model: Model, error: UnsupportedError) -> str:
    """Name the first layer with which the model fails in this way."""
    operations = model._graph.operations

    def fails(last: int) -> bool:
        def forward(batch: list[Array]) -> list[Array]:
            with Tape(for_backward=False):
                values = model._graph.forward(batch, False, operations[: last + 1]).values
            return [values[each] for done in operations[: last + 1] for each in done.results]

        try:
            _trace(model, forward)
        except UnsupportedError as found:
            return type(found) is type(error)
        return False

    if not operations:
        return str(error)
    layer = operations[bisect.bisect(range(len(operations) - 1), False, key=fails)].layer
    return f"{type(layer).__name__} '{layer.name}' {error}"
