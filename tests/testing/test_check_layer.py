"""`check_layer` passes a user's right layer, and names each way of breaking the contract."""

import numpy as np
import pytest

from benchmarks.planted_bugs import faulty
from layerkit import layers, losses
from layerkit.testing import GradientError, check_layer
from tests.samples import Gain


class LogCosh(losses.Loss):
    def forward(self, y_true, y_pred):
        self.error = y_pred - y_true
        return (np.log(np.exp(self.error) + np.exp(-self.error)) - np.log(2).item()).sum(axis=-1)

    def backward(self, dy):
        return dy[:, None] * np.tanh(self.error)


@pytest.mark.parametrize(
    "factory", [Gain, LogCosh, lambda: layers.Conv2D(2, 3), lambda: layers.Embedding(5, 2)]
)
def test_one_line_is_enough(factory):
    check_layer(factory)


class InPlace(layers.Identity):
    backward = layers.Identity.backward

    def forward(self, x, training=False):
        x += 1
        return x


class SpoilsDy(layers.Tanh):
    def backward(self, dy):
        dy *= 1 - self.y * self.y
        return dy


class Promotes(layers.Identity):
    backward = layers.Identity.backward

    def forward(self, x, training=False):
        return x + np.zeros(x.shape)


class Centers(layers.Layer):
    def forward(self, x, training=False):
        return x - x.mean(axis=0)

    def backward(self, dy):
        return self.forward(dy)


class Unsaved(layers.Identity):
    def build(self, input_shape):
        self.offset = np.random.default_rng().random()

    def forward(self, x, training=False):
        return x + self.offset


class Branches(layers.Identity):
    def forward(self, x, training=False):
        return x if x.max() < 1e9 else x + 1


class KnowsItsEngine(layers.Identity):
    def forward(self, x, training=False):
        tiny = np.finfo(x.dtype).tiny
        return x + (x * 0 + tiny) / 4 / tiny  # machine code flushes subnormal numbers


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (InPlace, "forward modifies its input"),
        (SpoilsDy, "backward modifies dy"),
        (Promotes, "float64, but the layer computes in float32"),
        (Centers, "depends on another row"),
        (layers.BatchNormalization, "mixes_rows=True"),
        (Unsaved, "saving and loading"),
    ],
)
def test_a_breach_is_named(factory, message):
    with pytest.raises(AssertionError, match=message):
        check_layer(factory)


@pytest.mark.parametrize(
    ("factory", "message"), [(Branches, "native_examples=0"), (KnowsItsEngine, "engines disagree")]
)
def test_the_engines_must_agree_unless_numpy_is_enough(factory, message):
    pytest.importorskip("llvmlite", reason="the native engine needs llvmlite")
    check_layer(factory, native_examples=0)
    with pytest.raises(AssertionError, match=message):
        check_layer(factory, native_examples=1)


def test_a_failure_shrinks_to_the_smallest_shape():
    with pytest.raises(GradientError) as caught:
        check_layer(faulty(layers.Tanh, dx=lambda g, *_: g * (np.arange(g.shape[1]) < 2)))
    assert "Shapes: [(1, 3)]" in caught.value.__notes__
