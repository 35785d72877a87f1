"""`lk.ops` gives what `keras.ops` gives: on arrays, in layers and on symbolic tensors."""

import functools
import inspect

import numpy as np
import pytest

import layerkit as lk
from layerkit import ops
from tests.ops.calls import ALL, GROUPS, SORTING, X, as_function
from tests.parity.quick import quick_jax  # noqa: F401

keras = pytest.importorskip("keras")
jax = pytest.importorskip("jax")
pytestmark = pytest.mark.usefixtures("quick_jax")

TOLERANCE = {"rtol": 2e-5, "atol": 2e-6}
MODELS = GROUPS | {"sorting": SORTING}
NOT_EXPORTED = {"sorting": "argsort"}


def public(module):
    found = vars(module).items()
    return {name for name, item in found if getattr(item, "__module__", "").startswith("layerkit")}


def test_every_op_has_a_case():
    images = {
        f"image.{name}"
        for name, item in inspect.getmembers(ops.image, callable)
        if item.__module__ == "layerkit.ops"
    }
    assert public(ops) | images == {call.partition("(")[0] for call in ALL}
    assert all(getattr(ops.nn, name) is getattr(ops, name) for name in ops.nn.__all__)


@pytest.mark.parametrize("call", ALL)
def test_on_plain_arrays(call):
    found, expected = (as_function(each, [call])(X) for each in (ops, keras.ops))
    for ours, theirs in zip(map(np.asarray, found), map(np.asarray, expected), strict=True):
        assert (ours.shape, ours.dtype.kind) == (theirs.shape, theirs.dtype.kind)
        assert ours.dtype.kind != "f" or ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, **TOLERANCE)


def side_by_side(ops, group):
    """Return a function with all of a group's results in one row."""
    results = as_function(ops, MODELS[group])
    widths = [part[0].size for part in as_function(lk.ops, MODELS[group])(X)]
    # Equal weights would hide a gradient that goes to the wrong place.
    weights = np.random.default_rng(0).uniform(0.05, 0.2, sum(widths)).astype(np.float32)

    def joined(x):
        rows = [ops.reshape(part, (-1, n)) for part, n in zip(results(x), widths, strict=True)]
        return ops.concatenate([ops.cast(row, "float32") for row in rows], axis=1) * weights

    return joined


@functools.cache
def on_keras(group):
    def results(x):
        y, backward = jax.vjp(side_by_side(keras.ops, group), x)
        return y, backward(keras.ops.ones_like(y))[0]

    return jax.jit(results)(X)


def in_a_lambda(group, engine):
    joined = side_by_side(ops, group)
    layer = lk.layers.Lambda(lambda x: joined(x) + 0 * x[:, 0, :1])  # logic alone is flat
    model = lk.Sequential([lk.Input(X.shape[1:]), layer])
    model.compile(engine=engine)
    return model


@pytest.mark.parametrize("group", MODELS)
def test_values_and_gradients_in_a_layer(group, engine):
    model, (y, dx) = in_a_lambda(group, engine), on_keras(group)
    if (group, engine) == ("sorting", "native"):
        with pytest.raises(lk.CompileError, match="argsort"):
            model.predict(X)
        return
    np.testing.assert_allclose(model.predict(X), y, **TOLERANCE)
    np.testing.assert_allclose(model.input_gradients(X), dx, **TOLERANCE)


@pytest.mark.parametrize("group", MODELS)
def test_symbolic_tensors_make_a_model_that_saves_and_exports(group, tmp_path):
    inputs = lk.Input(X.shape[1:])
    lk.Model(inputs, side_by_side(ops, group)(inputs)).save(tmp_path / "model.lk")
    model, (expected, _) = lk.models.load_model(tmp_path / "model.lk"), on_keras(group)
    np.testing.assert_allclose(model(X), expected, **TOLERANCE)
    pytest.importorskip("onnxruntime")
    from tests.saving.runtime import assert_exports

    if group in NOT_EXPORTED:
        with pytest.raises(ValueError, match=NOT_EXPORTED[group]):
            model.export(tmp_path / "model.onnx")
    else:
        assert_exports(model, X, tmp_path / "model.onnx")
