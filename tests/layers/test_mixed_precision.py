"""Under mixed_bfloat16, the factors of matrix products are rounded, on both engines."""

import copy

import ml_dtypes
import numpy as np
import pytest

import layerkit as lk
from layerkit import layers
from layerkit.core.precision import bfloat16

RNG = np.random.default_rng(0)


@pytest.fixture
def mixed():
    lk.mixed_precision.set_global_policy("mixed_bfloat16")
    yield
    lk.mixed_precision.set_global_policy("float32")


def rounded(x):
    return np.float32(x).astype(ml_dtypes.bfloat16).astype(np.float64)


def test_rounding_is_that_of_bfloat16():
    bits = RNG.integers(0, 2**32, 100_000, np.uint32)
    ties, special = bits & 0xFFFF0000 | 0x8000, np.uint32([0x7FFFFFFF, 0xFF800000, 0x7F7FFFFF, 0])
    x = np.concatenate([bits, ties, special]).view(np.float32)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(bfloat16(x), x.astype(ml_dtypes.bfloat16).astype("f"))


class Own(layers.Layer):
    def __init__(self, units):
        super().__init__()
        self.units = units

    def build(self, shape):
        self.kernel = self.add_weight((shape[-1], self.units))

    def call(self, x):
        return x @ self.kernel


@pytest.mark.parametrize("make", [Own, lambda units: layers.Dense(units, use_bias=False)])
@pytest.mark.parametrize("sizes", [(40, 64, 70), (33, 65, 17), (1, 3, 1), (17, 300, 9)])
def test_all_three_products_are_rounded(make, sizes, engine, mixed):
    rows, width, units = sizes
    lk.utils.set_random_seed(0)
    model = lk.Sequential([lk.Input((width,)), make(units)])
    model.compile("sgd", lambda y_true, y_pred: (y_true * y_pred).sum(-1), engine=engine)
    rng = np.random.default_rng(1)
    x, dy = (rng.standard_normal((rows, n), np.float32) for n in (width, units))
    (kernel,) = model.get_weights()
    found = model.predict(x), rows * model.gradients(x, dy)[0], rows * model.input_gradients(x, dy)
    for ours, (a, b) in zip(found, [(x, kernel), (x.T, dy), (dy, kernel.T)], strict=True):
        np.testing.assert_allclose(ours, rounded(a) @ rounded(b), atol=2e-5)
        assert abs(ours - a @ b).max() > 5e-5 and ours.dtype == np.float32


STACKS = {
    "convolution": lambda: [layers.Conv1D(16, 3, 2), layers.Conv1D(17, 4, padding="same")],
    "lstm": lambda: [layers.LSTM(24, return_sequences=True), layers.GRU(17)],
    "normalization": lambda: [layers.Dense(32), layers.BatchNormalization(), layers.Dense(20)],
}


@pytest.mark.parametrize("cpu", ["", "x86-64"])
@pytest.mark.parametrize("name", STACKS)
def test_the_engines_agree_far_better_than_the_precisions(name, cpu, monkeypatch):
    if cpu and not pytest.importorskip("layerkit.compiler.target").current_target().is_x86:
        pytest.skip("needs an x86 processor")
    monkeypatch.setenv("LAYERKIT_CPU", cpu)
    x = np.random.default_rng(0).standard_normal((18, 21, 10), np.float32)

    def gradient(dtype, engine):
        lk.utils.set_random_seed(0)
        model = lk.Sequential([lk.Input((21, 10)), *STACKS[name]()], dtype=dtype)
        model.compile("sgd", "mse", engine=engine)
        return np.concatenate(model.gradients(x, np.ones_like(model(x))), axis=None)

    exact, ours = gradient("float32", "numpy"), gradient("mixed_bfloat16", "numpy")
    between_engines = np.linalg.norm(gradient("mixed_bfloat16", "native") - ours)
    assert 10 * between_engines < np.linalg.norm(ours - exact) < 0.02 * np.linalg.norm(exact)


def test_a_layer_keeps_the_policy_that_it_was_made_under(mixed, tmp_path):
    attention, last = layers.MultiHeadAttention(2, 4), layers.Dense(2, dtype="float32")
    lk.mixed_precision.set_global_policy("float32")
    inputs = lk.Input((5, 8))
    model = lk.Model(inputs, last(attention(inputs, inputs)))
    model.save(tmp_path / "m.lk")
    x = RNG.normal(size=(3, 5, 8))
    for policy in "float32", "mixed_bfloat16":
        lk.mixed_precision.set_global_policy(policy)
        loaded, clone = lk.models.load_model(tmp_path / "m.lk"), lk.models.clone_model(model)
        for each in model, loaded, clone, copy.deepcopy(model):
            each.set_weights(model.get_weights())
            assert each.layers[-2].query_dense.dtype_policy.compute_dtype == "bfloat16"
            assert each.layers[-1].dtype_policy == "float32"
            np.testing.assert_array_equal(each(x), model(x))


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
@pytest.mark.parametrize("dtype", ["float32", "mixed_bfloat16"])
def test_a_config_keeps_a_dtype_that_was_given(dtype, policy, mixed):
    lk.mixed_precision.set_global_policy(policy)
    config = layers.LSTM(3, dtype=dtype).get_config()
    twin = layers.LSTM.from_config(config)
    assert config["dtype"] == twin.get_config()["dtype"] == dtype
    lk.Sequential([lk.Input((2, 4)), twin], dtype=policy)  # which does not overrule it
    assert {layer.dtype_policy for layer in twin.family()} == {dtype}


def test_checks_and_exports_do_not_round(mixed, tmp_path):
    x = RNG.standard_normal((3, 8), np.float32)
    lk.testing.check_gradients(layers.Dense(4, "tanh"), x)
    assert "bfloat16" not in lk.testing.derive_backward(Own(4), x)
    model = lk.Sequential([lk.Input((8,)), Own(4)])
    model.export(tmp_path / "m.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "m.onnx")
    (found,) = session.run(None, {session.get_inputs()[0].name: x})
    np.testing.assert_allclose(found, x @ model.get_weights()[0], atol=1e-6)


@pytest.mark.parametrize("dtypes", [("float32", "mixed_bfloat16"), ("mixed_bfloat16", "float32")])
def test_a_dtype_holds_for_the_parts_of_a_layer(dtypes):
    inner, outer = dtypes

    class Building(layers.Layer):
        def build(self, shape):
            self.layer = layers.GRU(3, dtype=inner)

        def call(self, x):
            return self.layer(x)

    wrapper = layers.Bidirectional(layers.LSTM(3, dtype=inner), dtype=outer)
    model = lk.Sequential([lk.Input((2, 4)), layers.LSTM(3, dtype=inner)], dtype=outer)
    building = Building(dtype=outer)
    building(np.ones((1, 2, 4)))
    for layer in wrapper.forward_layer, model.layers[0], building.layer:
        assert {part.dtype_policy for part in layer.family()} == {inner}


def test_other_policies_are_refused():
    with pytest.raises(ValueError, match="mixed_bfloat16"):
        lk.mixed_precision.set_global_policy("mixed_float16")
