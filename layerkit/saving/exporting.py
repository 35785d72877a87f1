"""Writing what a model predicts as an ONNX file, by tracing it as the native engine does."""

import bisect
from collections.abc import Callable

import numpy as np

from layerkit.compiler.program import Program, UnsupportedError
from layerkit.compiler.rows import BatchAxes, batch_axes
from layerkit.errors import CompileError, import_extra
from layerkit.models.model import Model
from layerkit.parameter import Array, Parameter
from layerkit.saving.atomic import FilePath, replacing
from layerkit.saving.to_onnx import formulas
from layerkit.training.predictor import make_step
from layerkit.training.step import LAYER_LOCK
from layerkit.training.tracing import Recorder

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
        with LAYER_LOCK:
            program, axes, parameters = _trace(model, model.predictor().forward)
            if axes is None:
                raise UnsupportedError(_why_rows_matter(model))
            owners = {w: layer.name for layer in model.family() for w in layer.own_weights()}
            weights = [(f"{owners.get(p, model.name)}/{p.name}", p.storage) for p in parameters]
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
    step = make_step(forward, model.graph.layers)
    parameters = list(step.parameters())
    recorder = Recorder(step, parameters)
    first, second = (
        formulas.expand(recorder.program([((rows, *shape), dtype) for shape, dtype in examples]))
        for rows in PROBE_ROWS
    )
    return first, batch_axes(first, second), parameters


def _why_rows_matter(model: Model) -> str:
    """Name the first layer with which the model stops treating each row alone."""
    operations = model.graph.operations

    def fails(last: int) -> bool:
        def forward(batch: list[Array]) -> list[Array]:
            values = model.graph.forward(batch, False, operations=operations[: last + 1])
            return [values[operation.result] for operation in operations[: last + 1]]

        return _trace(model, forward)[1] is None

    layer = operations[bisect.bisect(range(len(operations) - 1), False, key=fails)].layer
    return (
        f"{type(layer).__name__} '{layer.name}' mixes the rows of a batch, merges the batch axis "
        "with another, or changes its own state when it predicts"
    )
