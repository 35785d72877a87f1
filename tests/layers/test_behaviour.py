import pickle

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers
from tests.samples import Gain


def test_dense_works_on_the_last_axis():
    dense, x = layers.Dense(2, "relu", bias_initializer="ones"), np.ones((2, 3, 4))
    y = dense(x)
    kernel, bias = dense.get_weights()
    np.testing.assert_allclose(y, np.maximum(x @ kernel + bias, 0), atol=1e-6)


def test_dropout_drops_its_share_and_only_in_training():
    dropout, x = layers.Dropout(0.25, seed=0), np.ones((200, 200))
    first, second = dropout(x, training=True), dropout(x, training=True)
    np.testing.assert_allclose(np.unique(first), [0, 4 / 3])
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.01)
    assert (first != second).any()
    assert (dropout(x) == 1).all()
    assert dropout.weights == []


def test_batch_normalization_tracks_statistics_except_of_a_lone_row_or_when_frozen():
    layer = layers.BatchNormalization(momentum=0.5)
    np.testing.assert_allclose(layer([[0.0], [4.0]], training=True), [[-1], [1]], atol=1e-3)
    layer([[100.0]], training=True)
    layer.trainable = False
    layer([[7.0], [9.0]], training=True)
    assert [weight.item() for weight in layer.get_weights()] == [1, 0, 2, 4]


def test_normalization_adapts_in_chunks_and_only_shifts_a_constant_feature(monkeypatch):
    monkeypatch.setattr(lk.core.checks, "CHUNK_ELEMENTS", 16)
    data = np.column_stack([np.random.default_rng(0).normal(1000, 3, 100), np.full(100, 0.1)])
    layer = layers.Normalization()
    layer.adapt(data)
    np.testing.assert_allclose(layer(data).mean(axis=0), 0, atol=1e-4)
    np.testing.assert_allclose(layer(data).std(axis=0), [1, 0], atol=1e-4)
    assert layer([[1000, 1.1]])[0, 1] == pytest.approx(1)


def test_output_shapes_are_found_without_touching_the_layer():
    layer = layers.BatchNormalization()
    assert layer(lk.Input((None, 3))).shape == (None, None, 3)
    assert not layer.moving_mean.value.any()
    assert not hasattr(layer, "standard")
    assert Gain()(lk.Input((5,))).shape == (None, 5)


def test_caches_are_not_pickled():
    layer = Gain()
    layer(lk.Input((2,)))
    layer(np.ones((10_000, 2)))
    assert len(pickle.dumps(layer)) < 2000


def test_set_weights_is_all_or_nothing():
    dense = layers.Dense(2)
    dense.build((None, 3))
    with pytest.raises(ValueError, match=r"\(3, 2\), \(2,\).*\(3, 2\), \(3,\)"):
        dense.set_weights([np.zeros((3, 2)), np.zeros(3)])
    assert dense.kernel.value.all()


class Forgetful(layers.Layer):
    def __init__(self):
        pass


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: layers.Dense(0), "units"),
        (lambda: layers.Dense(2, "rleu"), "no activation 'rleu'"),
        (lambda: layers.Dense(2, kernel_constraint=None), "kernel_constraint"),
        (lambda: layers.LeakyReLU(alpha=0.1), r"LeakyReLU\(\).*'alpha'"),
        (lambda: lk.Model(), "or a subclass with `call`"),
        (lambda: layers.subtract([lk.Input((2,))] * 3), "two inputs, not 3"),
        (lambda: layers.dot([lk.Input((2,)), lk.Input((1,))]), "sizes 2 and 1"),
        (lambda: layers.Dropout(1), "rate"),
        (lambda: layers.Dense(2, dtype="float16"), "float32"),
        (lambda: lk.Input(4), r"\(4,\)"),
        (lambda: layers.concatenate([lk.Input(s) for s in [(1, 1), (1,), (1,)]]), "cannot take"),
        (lambda: layers.Add()(lk.Input((2,))), "takes a list"),
        (lambda: lk.Input((2,)) + lk.Input((3,)), r"\(None, 2\), \(None, 3\)"),
        (lambda: layers.Reshape((5,))(lk.Input((4,))), r"\(None, 4\)"),
        (lambda: np.percentile(lk.Input((4,)), 5), "put the code in a Layer"),
        (lambda: Forgetful()(lk.Input((4,))), r"super\(\).__init__"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mistake()


def test_layer_normalization_has_a_weight_for_each_position_of_its_axes():
    layer = layers.LayerNormalization(axis=[1, 3])
    layer.build((None, 2, 4, 3))
    assert layer.gamma.shape == (2, 3)


@pytest.mark.parametrize("wrap", [lambda table: table, lambda table: [table]])
def test_an_embedding_starts_from_given_weights_which_stay_out_of_its_config(wrap, tmp_path):
    table = np.arange(6.0).reshape(3, 2)
    embedding = layers.Embedding(3, 2, weights=wrap(table), trainable=False)
    assert "weights" not in embedding.get_config()
    lk.Sequential([lk.Input((2,)), embedding]).save(tmp_path / "model.lk")
    loaded = lk.models.load_model(tmp_path / "model.lk")
    np.testing.assert_array_equal(loaded.predict(np.array([[2, 0]])), [table[[2, 0]]])
    with pytest.raises(ValueError, match=r"\(4, 2\).*\(3, 2\)"):
        layers.Embedding(4, 2, weights=wrap(table))


def test_variables_divide_into_the_trainable_and_the_rest():
    model = lk.Sequential([lk.Input((2,)), layers.BatchNormalization(), layers.Dropout(0.5)])
    assert model.trainable_variables == model.variables[:2]
    assert model.non_trainable_variables == model.variables[2:]
    assert len(model.non_trainable_variables) > len(model.non_trainable_weights)
