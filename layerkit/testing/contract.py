"""`check_layer`: everything that a model expects of a layer or a loss, over drawn inputs."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from hypothesis import HealthCheck, Phase, assume, given, note, settings
from hypothesis import strategies as st

from layerkit import models, optimizers
from layerkit.compiler.runtime.jit import why_unavailable
from layerkit.core import random
from layerkit.core.config import Configurable
from layerkit.core.errors import CompileError, whole_number
from layerkit.core.members import members
from layerkit.core.parameter import Array
from layerkit.layers import Input, Layer, Rescaling
from layerkit.layers.base.symbolic import listed
from layerkit.losses import Loss
from layerkit.testing import strategies
from layerkit.testing.gradients import KinkError, check_gradients
from layerkit.testing.subjects import subject_for

Property = Callable[[Layer, Any, Any], None]  # takes the layer, x and, for a loss, the targets


def check_layer(
    factory: Callable[[], Layer] | st.SearchStrategy[Layer],
    *,
    shapes: strategies.Shapes | None = None,
    inputs: st.SearchStrategy[Any] | None = None,
    mixes_rows: bool = False,
    examples: int = 30,
    native_examples: int = 3,
) -> None:
    """Check a layer's or a loss's gradients, dtypes, purity, saving and compiling.

    Args:
        factory: Makes a new layer: a class, a function or a strategy.
        shapes: A shape or a strategy for them. By default, small ones with the fewest axes that
            the layer takes. Shapes that it refuses with a ValueError are passed over.
        inputs: A strategy for x, in place of `shapes`. For a loss, for (y_pred, y_true).
        mixes_rows: Whether in training a row's output may depend on other rows.
        native_examples: How many cases to compile. Use 0 for a layer that only runs on NumPy.
    """
    __tracebackhide__ = True
    if isinstance(factory, Layer):
        raise TypeError(f"Pass a function that makes the layer, such as {type(factory).__name__}.")
    made = factory if isinstance(factory, st.SearchStrategy) else st.builds(lambda: factory())

    def search(count: int, *properties: Property) -> None:
        __tracebackhide__ = True

        @settings(
            max_examples=count,
            deadline=None,
            derandomize=True,
            phases=set(settings().phases) - {Phase.explain},
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        )
        @given(st.data())
        def layer_keeps_its_contract(data: st.DataObject) -> None:
            with random.isolated(data.draw(strategies.seeds, label="seed")):
                layer = data.draw(made, label="layer")
                case = data.draw(_cases(layer, shapes) if inputs is None else inputs, label="input")
                x, y = case if isinstance(layer, Loss) else (case, None)
                if y is None:
                    sizes = [(None, *array.shape[1:]) for array in listed(x)]
                    shape = sizes if isinstance(x, list) else sizes[0]
                    assume(strategies.accepts(layer, shape))
                    layer = layer.astype("float64")
                    layer.compute_output_shape(shape)  # which builds its sublayers too
                note(f"Shapes: {[array.shape for array in listed(x)]}")
                note(f"Arguments: {layer.get_config()}")
                for holds in properties:
                    holds(layer, x, y)

        layer_keeps_its_contract()

    def rows(layer: Layer, x: Any, y: Any) -> None:
        for training in (False,) if mixes_rows else (False, True):
            _rows_are_independent(layer, x, y, training)

    search(whole_number("examples", examples), _arguments_survive, _gradients, _stays_float32, rows)
    search(min(examples, 3), _survives_saving)
    if whole_number("native_examples", native_examples, 0) and not why_unavailable():
        search(native_examples, _engines_agree)


def _cases(layer: Layer, shapes: strategies.Shapes | None) -> st.SearchStrategy[Any]:
    if isinstance(layer, Loss):
        return strategies.loss_batches(
            layer, strategies.shapes(2, min_side=2) if shapes is None else shapes, ties=True
        )
    if shapes is None:
        ranks = (n for n in range(2, 6) if strategies.accepts(layer, (None, *[6] * (n - 1))))
        if (rank := next(ranks, None)) is None:
            raise ValueError(
                f"'{layer.name}' takes none of the usual shapes. Give `shapes` or `inputs`."
            )
        shapes = strategies.shapes(rank, max_side=6)
    return strategies.batches(shapes, layer.index_limit, ties=True)


def _gradients(layer: Layer, x: Any, y: Any) -> None:
    try:
        check_gradients(layer, x, y)
    except KinkError:
        note("This x lies on kinks, so only the values near it were checked.")


def _arguments_survive(layer: Layer, x: Any, y: Any) -> None:
    for training in True, False:
        twin = layer.astype("float64")
        originals = listed(x) if y is None else [y, x]
        arrays = [array.copy() for array in originals]
        if isinstance(twin, Loss):
            twin.ensure_built((None, *x.shape[1:]))
            output = twin.forward(*arrays)
        else:
            output = twin.forward(arrays if isinstance(x, list) else arrays[0], training=training)
        _require(all(map(np.array_equal, arrays, originals)), layer, "forward modifies its input")
        upstream = np.random.default_rng(0).normal(size=np.shape(output))
        twin.backward(dy := upstream.copy())
        _require(np.array_equal(dy, upstream), layer, "backward modifies dy")
        _require(all(map(np.array_equal, arrays, originals)), layer, "backward modifies the input")


def _stays_float32(layer: Layer, x: Any, y: Any) -> None:
    for training in True, False:
        subject = subject_for(layer.astype("float32"), x, y, training)
        subject.gradients(np.ones_like(subject.outputs()))  # refuses any other dtype


def _rows_are_independent(layer: Layer, x: Any, y: Any, training: bool) -> None:
    subject = subject_for(layer.astype("float64"), x, y, training)
    rows = len(subject.inputs[0])
    before = subject.outputs().reshape(rows, -1)
    for changed, kept in (0, -1), (-1, 0):
        originals = subject.fresh_inputs()
        for index, array in enumerate(subject.inputs):
            array[changed] = array[changed] * 0.9 if index in subject.moving else array[kept]
        after = subject.outputs().reshape(rows, -1)
        advice = "Pass mixes_rows=True if that is meant" if training else "It must not in inference"
        fault = f"one row's output depends on another row. {advice}"
        _require(rows == 1 or _close(before[kept], after[kept]), layer, fault)
        for array, original in zip(subject.inputs, originals, strict=True):
            array[...] = original


class _Shift(Layer):
    """Adds a weight that starts at zero. A training step moves it by the input's gradient."""

    def build(self, input_shape: Any) -> None:
        self.shift = self.add_weight(input_shape[1:], "zeros", name="shift")

    def forward(self, x: Array, training: bool = False) -> Any:
        return x + self.shift.value

    def backward(self, dy: Array) -> Any:
        self.shift.grad += dy.sum(axis=0)
        return dy


def _model_around(layer: Layer, x: Any, y: Any, engine: Any) -> tuple[models.Model, Array]:
    """Return a compiled float64 model that holds a copy of the layer, and targets for it."""
    layer = layer.astype("float64")
    inputs = [Input(array.shape[1:], dtype="float64") for array in listed(x)]
    looks_up = any(member.index_limit for member in layer.family())
    shifted = inputs if looks_up else [_Shift()(tensor) for tensor in inputs]
    output = shifted if isinstance(x, list) else shifted[0]
    if not isinstance(layer, Loss):
        output = Rescaling(1.0)(layer(output))  # hides the activation from the loss's checks
        y = np.random.default_rng(0).normal(size=(len(listed(x)[0]), *output.shape[1:]))
    model = models.Model(inputs, output)
    model.compile(optimizers.SGD(0.01), layer if isinstance(layer, Loss) else "mse", engine=engine)
    return model, y


def _behaviour(model: models.Model, x: Any, y: Array) -> dict[str, Any]:
    results = {"prediction": model.predict(x), "training loss": model.train_on_batch(x, y)}
    return results | {
        f"{v.name} ({i}) after a step": v.numpy() for i, v in enumerate(model.variables)
    }


def _survives_saving(layer: Layer, x: Any, y: Any) -> None:
    model, targets = _model_around(layer, x, y, "numpy")
    parts = [part for member in layer.family() for part in (member, *members(member, Configurable))]
    classes = {kind.__name__: kind for kind in (_Shift, *map(type, parts))}
    with tempfile.TemporaryDirectory() as folder:
        try:
            model.save(path := Path(folder, "model.lk"))
            loaded = models.load_model(path, custom_objects=classes)
        except (TypeError, ValueError) as error:
            raise AssertionError(f"'{layer.name}' fails in saving and loading: {error}") from error
    expected, found = _behaviour(model, x, targets), _behaviour(loaded, x, targets)
    for name, value in expected.items():
        fault = f"the {name} differs after saving and loading. Keep state in weights"
        _require(name in found and np.array_equal(value, found[name]), layer, fault)


def _engines_agree(layer: Layer, x: Any, y: Any) -> None:
    (reference, targets), (compiled, _) = (
        _model_around(layer, x, y, e) for e in ("numpy", "native")
    )
    try:
        found = _behaviour(compiled, x, targets)
    except CompileError as error:
        raise AssertionError(f"{error} Pass native_examples=0 if NumPy is enough.") from error
    for name, value in _behaviour(reference, x, targets).items():
        _require(_close(value, found[name]), layer, f"the engines disagree about the {name}")


def _close(expected: Any, found: Any) -> bool:
    return bool(np.allclose(found, expected, rtol=0, atol=1e-9 * np.abs(expected).max() + 1e-12))


def _require(holds: bool, layer: Layer, fault: str) -> None:
    if not holds:
        raise AssertionError(f"{type(layer).__name__} '{layer.name}': {fault}.")
