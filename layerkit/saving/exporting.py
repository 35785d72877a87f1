"""Writing what a model predicts as an ONNX file, by tracing it as the native engine does."""

import bisect
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from layerkit.core.counters import DRAWN_BY
from layerkit.core.errors import CompileError, import_extra
from layerkit.core.parameter import Array, Parameter
from layerkit.engines.recording import Recording, record
from layerkit.layers.base.tape import Tape
from layerkit.models.model import Model
from layerkit.program.indexing import Shape
from layerkit.program.program import Node, Program, UnsupportedError
from layerkit.program.rows import BatchAxes, batch_axes
from layerkit.program.tracer import Signature
from layerkit.program.tracer.stand_in import StandIn
from layerkit.saving.atomic import FilePath, replacing
from layerkit.saving.to_onnx import formulas

PROBE_ROWS = 251, 257  # what differs between traces at these batch sizes is the batch axis


def export_onnx(model: Model, filepath: FilePath) -> None:
    """Write a file that computes `model.predict` for any number of rows.

    Raises:
        ValueError: If ONNX cannot express the model. An earlier file is then left as it is.
    """
    import_extra("onnx", "onnx")
    from layerkit.saving.to_onnx.translate import translate

    topology = model.require_topology()
    inputs = topology.inputs.names
    outputs = [f"{name}_output" if name in inputs else name for name in topology.outputs.names]
    try:
        program, axes, parameters = _trace(model, model._graph.predict)
        if axes is None:
            raise UnsupportedError(_why_rows_matter(model))
        owners = {w: layer.name for layer in model.family() for w in layer.own_weights()}
        weights = [(f"{owners.get(p, model.name)}/{p.name}", p.value) for p in parameters]
        exported = translate(model.name, program, axes, weights, inputs, outputs)
    except (CompileError, UnsupportedError) as error:
        raise ValueError(f"Cannot export '{model.name}': {str(error).rstrip('.')}.") from error
    with replacing(filepath) as file:
        file.write(exported.SerializeToString())


def _trace(
    model: Model, forward: Callable[[list[Array]], list[Array]]
) -> tuple[Program, BatchAxes | None, list[Parameter]]:
    examples = []
    for tensor in model.inputs:
        shape = tuple(length for length in tensor.shape[1:] if length is not None)
        if shape != tensor.shape[1:]:
            raise UnsupportedError(
                f"its input '{tensor.name}' has shape {tensor.shape}, and only the batch axis may "
                "be free. Export lk.Sequential([lk.Input(fixed_shape), model]) instead"
            )
        dtype = np.dtype(tensor.dtype)
        examples.append((shape, np.dtype(model.dtype) if dtype.kind == "f" else dtype))
    recordings = [_record(forward, [((n, *s), dtype) for s, dtype in examples]) for n in PROBE_ROWS]
    first, second = (formulas.expand(recording.program) for recording in recordings)
    return first, batch_axes(first, second), recordings[0].parameters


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


def _why_rows_matter(model: Model) -> str:
    """Name the first layer with which the model stops treating each row alone."""
    operations = model._graph.operations

    def fails(last: int) -> bool:
        def forward(batch: list[Array]) -> list[Array]:
            with Tape(for_backward=False):
                values = model._graph.forward(batch, False, operations[: last + 1]).values
            return [values[operation.result] for operation in operations[: last + 1]]

        return _trace(model, forward)[1] is None

    layer = operations[bisect.bisect(range(len(operations) - 1), False, key=fails)].layer
    return (
        f"{type(layer).__name__} '{layer.name}' mixes the rows of a batch, merges the batch axis "
        "with another, or changes its own state when it predicts"
    )
