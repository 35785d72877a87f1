import math

import numpy as np
import pytest

from layerkit import losses, special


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


def test_a_plain_function_is_refused_with_advice():
    with pytest.raises(TypeError, match="subclass Loss"):
        losses.get(lambda y_true, y_pred: y_pred)
