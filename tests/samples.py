"""Small models, data and users' layers that several test files share."""

import numpy as np

import layerkit as lk
from layerkit import layers


class Gain(layers.Layer):
    def build(self, input_shape):
        self.gain = self.add_weight(shape=(input_shape[-1],), initializer="ones", name="gain")

    def forward(self, x, training=False):
        self.x = x
        return x * self.gain.value

    def backward(self, dy):
        self.gain.grad += np.einsum("bi,bi->i", dy, self.x)
        return dy * self.gain.value


class Apply(layers.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, training=False):
        return self.function(x)


def blobs(rows=60):
    """Four features, and labels of three classes that are easy to tell apart."""
    labels = np.arange(rows) % 3
    x = np.random.default_rng(0).normal(size=(rows, 4)) + 2 * np.eye(3, 4)[labels]
    return x.astype(np.float32), labels


def line(rows=40):
    x = np.random.default_rng(0).normal(size=(rows, 4)).astype(np.float32)
    return x, x @ np.float32([1, -2, 0.5, 0])


def classifier(*hidden, engine="numpy", optimizer=None, **options):
    lk.utils.set_random_seed(0)
    model = lk.Sequential(
        [lk.Input((4,)), layers.Dense(8, "tanh"), *hidden, layers.Dense(3, "softmax")]
    )
    options.setdefault("metrics", ["accuracy"])
    model.compile(
        optimizer or lk.optimizers.Adam(0.02),
        "sparse_categorical_crossentropy",
        engine=engine,
        **options,
    )
    return model


def regressor(*hidden, engine="numpy", optimizer="sgd", loss="mse", **options):
    lk.utils.set_random_seed(0)
    model = lk.Sequential([lk.Input((4,)), *hidden, layers.Dense(1)])
    model.compile(optimizer, loss, engine=engine, **options)
    return model


def assert_same_weights(first, second):
    first, second = (w if isinstance(w, list) else w.get_weights() for w in (first, second))
    for a, b in zip(first, second, strict=True):
        np.testing.assert_array_equal(a, b)
