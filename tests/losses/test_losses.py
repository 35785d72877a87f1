import math

import numpy as np
import pytest

import layerkit as lk
from layerkit import losses
from layerkit.core import special


@pytest.mark.parametrize(
    ("name", "y_true", "expected"),
    [
        ("mse", [[0, 1]], 0.0625),
        ("mae", [[0, 1]], 0.25),
        ("huber", [[3, 1]], (2.25 + 0.03125) / 2),
        ("poisson", [[0, 2]], (1 - 2 * math.log(0.75)) / 2),
        ("kld", [[0.5, 0.5]], 0.5 * math.log(2) + 0.5 * math.log(2 / 3)),
        ("binary_crossentropy", [[0, 1]], -math.log(0.75)),
        ("categorical_crossentropy", [[1, 0]], math.log(4)),
        ("sparse_categorical_crossentropy", [0], math.log(4)),
    ],
)
def test_value(name, y_true, expected):
    assert losses.get(name)(y_true, [[0.25, 0.75]]) == pytest.approx(expected, rel=1e-6)


def test_logits_and_probabilities_agree():
    logits, y = np.array([[0.3, -1.0, 2.0]]), [[0, 1, 0]]
    for kind, squash in (
        (losses.BinaryCrossentropy, special.sigmoid),
        (losses.CategoricalCrossentropy, special.softmax),
    ):
        assert kind(from_logits=True)(y, logits) == pytest.approx(kind()(y, squash(logits)))


def test_a_column_is_aligned_with_a_vector_and_nothing_else_is():
    assert losses.MeanSquaredError()([1, 2], [[1], [2]]) == 0
    with pytest.raises(ValueError, match=r"\(2,\).*\(2, 2\)"):
        losses.MeanSquaredError()([1, 2], np.ones((2, 2)))


@pytest.mark.parametrize(
    ("name", "y_true"),
    [("categorical_crossentropy", [[1, 0]]), ("sparse_categorical_crossentropy", [0])],
)
@pytest.mark.parametrize("scale", [1, 1e-9, 1e6])
def test_scores_are_divided_by_their_sum_before_clipping(name, y_true, scale):
    scores = np.array([[9.0, 1.0]]) * scale
    for measure in losses.get(name), lk.metrics.get(name), getattr(losses, name):
        assert measure(y_true, scores) == pytest.approx(-math.log(0.9))


def test_a_softplus_head_learns_the_digits(engine):
    (x, y), (x_test, y_test) = lk.datasets.digits.load_data()
    lk.utils.set_random_seed(0)
    hidden = [lk.layers.Flatten(), lk.layers.Dense(128, "relu")]
    model = lk.Sequential([*hidden, lk.layers.Dense(10, "softplus", bias_initializer="ones")])
    model.compile("adam", "sparse_categorical_crossentropy", engine=engine)
    model.fit(x / 16, y, epochs=30, verbose=0)
    assert (model.predict(x_test / 16).argmax(axis=1) == y_test).mean() > 0.95


def test_one_sample_weight_serves_every_row():
    assert losses.MeanSquaredError()([0, 0], [1, 3], sample_weight=2.0) == 10
    assert lk.metrics.TruePositives()([1, 1], [0.9, 0.8], sample_weight=2.0) == 4
    with pytest.raises(ValueError, match=r"shape \(\) or \(2,\)"):
        losses.MeanSquaredError()([0, 0], [1, 3], sample_weight=[1, 2, 3])
